import pytest

from chaos.checker import Count, Violation, check
from chaos.history import (
    Acked,
    Confirmed,
    Copy,
    Delivered,
    Note,
    Published,
    QueueType,
    Refused,
    Subscribed,
)

QUORUM, CLASSIC, STREAM = QueueType.QUORUM, QueueType.CLASSIC, QueueType.STREAM
A, B, C = (Copy("p", number, 0) for number in (1, 2, 3))
A_AGAIN = Copy("p", 1, 1)
OTHER = Copy("other", 1, 0)

any_type = pytest.mark.parametrize("kind", QueueType)
any_queue = pytest.mark.parametrize("kind", [QUORUM, CLASSIC])


def published(*copies, on="channel"):
    return [Published("q", copy, 7, on) for copy in copies]


def confirmed(*copies):
    return [Confirmed("q", copy) for copy in copies]


def stored(*copies, on="channel"):
    """Published together, then confirmed."""
    return published(*copies, on=on) + confirmed(*copies)


def subscribed(session="c", **options):
    return [Subscribed("q", session, **options)]


def got(*copies, by="c", at=0, checksum=7, flagged=False):
    return [Delivered("q", by, copy, checksum, flagged, offset) for offset, copy in enumerate(copies, at)]


def acked(session="c"):
    return [Acked("q", session)]


def judge(kind, *parts, drained=True):
    return check({"q": kind}, [event for part in parts for event in part], drained)["q"]


def violations(kind, *parts, **options):
    verdict = judge(kind, *parts, **options)
    counts = {violation: verdict.counts[violation] for violation in Violation if verdict.counts[violation]}
    assert len(verdict.violations) == sum(counts.values())
    return counts


@any_type
def test_a_clean_history_is_only_counted(kind):
    verdict = judge(kind, stored(A, B, C), [Note("FAULT")], subscribed(), got(A, B, C), acked())
    assert +verdict.counts == {Count.CONFIRMED: 3, Count.DELIVERED: 3}
    assert verdict.violations == []


@any_type
def test_a_confirmed_message_that_never_comes_is_lost(kind):
    verdict = judge(kind, stored(A, B, C), subscribed(), got(A, C))
    assert verdict.counts[Violation.LOST] == 1
    assert verdict.violations == ["lost: p/2/0 was confirmed and never delivered"]


@any_type
def test_nothing_is_called_lost_in_a_queue_that_was_not_drained(kind):
    assert violations(kind, stored(A), drained=False) == {}


@any_type
@pytest.mark.parametrize("answer", [[], [Refused("q", A)]])
@pytest.mark.parametrize("arrivals", [[], [A]])
def test_an_unconfirmed_message_may_come_or_not(kind, answer, arrivals):
    assert violations(kind, published(A), answer, subscribed(), got(*arrivals)) == {}


@any_type
def test_a_republish_is_counted_apart_from_duplicates(kind):
    verdict = judge(kind, published(A), stored(A_AGAIN, on="next"), subscribed(), got(A, A_AGAIN))
    assert verdict.violations == []
    assert (verdict.counts[Count.RESENT], verdict.counts[Count.REPUBLISHED]) == (1, 1)


@any_type
def test_an_earlier_attempt_does_not_stand_in_for_the_confirmed_one(kind):
    assert violations(kind, published(A), stored(A_AGAIN), subscribed(), got(A)) == {Violation.LOST: 1}


@any_type
def test_one_publish_that_comes_twice_is_duplicated(kind):
    assert violations(kind, stored(A, B), subscribed(), got(A, B, A)) == {Violation.DUPLICATED: 1}


@any_queue
def test_two_consumers_that_get_a_message_as_new_are_a_duplicate(kind):
    history = stored(A), subscribed(), subscribed("d"), got(A), got(A, by="d")
    assert violations(kind, *history) == {Violation.DUPLICATED: 1}


@any_queue
@pytest.mark.parametrize("order", [1, -1], ids=["after the first", "before a frozen node wakes"])
def test_a_flagged_redelivery_is_counted_apart_from_duplicates(kind, order):
    deliveries = (got(A) + got(A, by="d", flagged=True))[::order]
    verdict = judge(kind, stored(A), subscribed(), subscribed("d"), deliveries)
    assert verdict.violations == []
    assert verdict.counts[Count.REDELIVERED] == 1


@any_queue
def test_a_message_whose_first_delivery_went_astray_is_neither_lost_nor_reordered(kind):
    assert violations(kind, stored(A, B), subscribed(), got(B), got(A, flagged=True)) == {}


def test_an_ack_that_may_not_have_arrived_allows_a_redelivery():
    first = stored(A, B), subscribed(prefetch=2), got(A), acked(), got(B)
    assert violations(QUORUM, *first, subscribed("d"), got(A, by="d", flagged=True)) == {}


@pytest.mark.parametrize(("kind", "expected"), [(QUORUM, {Violation.DUPLICATED: 1}), (CLASSIC, {})])
def test_an_ack_that_made_room_is_final_in_a_quorum_queue(kind, expected):
    first = stored(A, B), subscribed(prefetch=1), got(A), acked(), got(B)
    assert violations(kind, *first, subscribed("d"), got(A, by="d", flagged=True)) == expected
    assert violations(kind, *first, acked(), got(A, flagged=True)) == expected


def test_an_older_session_may_show_a_redelivery_after_the_ack():
    first = stored(A, B), subscribed("old"), subscribed(prefetch=1), got(A, flagged=True), acked(), got(B)
    assert violations(QUORUM, *first, got(A, by="old", flagged=True)) == {}


@any_type
def test_a_channels_order_must_hold(kind):
    assert violations(kind, stored(A, B, C), subscribed(), got(A, C, B)) == {Violation.REORDERED: 1}


@any_type
def test_what_was_confirmed_comes_before_what_anyone_published_later(kind):
    history = stored(A), stored(OTHER, on="another"), subscribed(), got(OTHER, A)
    assert violations(kind, *history) == {Violation.REORDERED: 1}


@any_type
def test_publishes_that_overlap_on_two_channels_have_no_order(kind):
    history = published(A), stored(OTHER, on="another"), confirmed(A), subscribed(), got(OTHER, A)
    assert violations(kind, *history) == {}


@any_type
def test_what_an_old_connection_left_unconfirmed_may_come_late(kind):
    history = published(A), stored(A_AGAIN, B, on="next"), subscribed(), got(A_AGAIN, B, A)
    assert violations(kind, *history) == {}


@any_queue
def test_consumers_that_run_together_have_no_order(kind):
    assert violations(kind, stored(A, B), subscribed(), subscribed("d"), got(B), got(A, by="d")) == {}


@any_queue
def test_order_holds_from_one_consumer_to_a_later_one(kind):
    history = stored(A, B), subscribed(), got(B), subscribed("d"), got(A, by="d")
    assert violations(kind, *history) == {Violation.REORDERED: 1}


@any_type
def test_other_bytes_are_damage(kind):
    assert violations(kind, stored(A), subscribed(), got(A, checksum=8)) == {Violation.DAMAGED: 1}


@any_type
def test_a_body_without_a_name_is_damage(kind):
    assert violations(kind, subscribed(), got(None)) == {Violation.DAMAGED: 1}


@any_type
def test_a_message_from_nowhere_was_never_published(kind):
    assert violations(kind, stored(A), subscribed(), got(A, B)) == {Violation.NEVER_PUBLISHED: 1}


def test_a_message_in_the_wrong_queue_is_lost_from_one_and_never_published_to_the_other():
    events = [*stored(A), Subscribed("r", "c"), Delivered("r", "c", A, 7)]
    verdicts = check({"q": QUORUM, "r": QUORUM}, events)
    assert verdicts["q"].counts[Violation.LOST] == verdicts["r"].counts[Violation.NEVER_PUBLISHED] == 1


def test_readers_of_a_stream_each_get_everything_from_where_they_start():
    readers = subscribed(), got(A, B, C), subscribed("d", offset=1), got(B, C, by="d", at=1)
    assert violations(STREAM, stored(A, B, C), *readers) == {}


def test_a_named_publishers_repeat_must_be_dropped():
    sent = published(A), stored(A), subscribed()
    verdict = judge(STREAM, *sent, got(A))
    assert +verdict.counts == {Count.CONFIRMED: 1, Count.RESENT: 1, Count.DELIVERED: 1}
    assert violations(STREAM, *sent, got(A, A)) == {Violation.DUPLICATED: 1}


def test_a_reader_must_not_skip_what_another_has_read():
    readers = subscribed(), got(A, B, C), subscribed("d"), got(A, by="d"), got(C, by="d", at=2)
    assert violations(STREAM, stored(A, B, C), *readers) == {Violation.LOST: 1}


def test_a_reader_must_not_get_an_offset_twice():
    assert violations(STREAM, stored(A, B), subscribed(), got(A, B), got(B, at=1)) == {
        Violation.DUPLICATED: 1
    }


def test_an_offset_holds_the_same_message_for_every_reader():
    history = published(A), published(OTHER), subscribed(), got(A), subscribed("d"), got(OTHER, by="d")
    assert violations(STREAM, *history) == {Violation.DAMAGED: 1}
