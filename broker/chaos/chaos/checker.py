"""Judges a history. It knows nothing of the faults: none of them excuses a violation."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from .history import Acked, Confirmed, Copy, Delivered, Event, Note, Published, QueueType, Refused, Subscribed


class Count(StrEnum):
    """What is legitimate."""

    CONFIRMED = "confirmed"
    REFUSED = "refused"
    DELIVERED = "deliveries"
    REDELIVERED = "flagged as redelivered"
    RESENT = "sent again by the client"
    REPUBLISHED = "stored again for that reason"


class Violation(StrEnum):
    LOST = "lost"
    """Confirmed and never delivered, or passed over by a stream's reader."""
    DUPLICATED = "duplicated"
    """One copy came twice without the flag, is at two offsets, or came back after its ack was committed."""
    REORDERED = "reordered"
    """Came after one that was published later in its sequence, or that was published after its confirm."""
    DAMAGED = "damaged"
    """Not the bytes that were published, or not what another reader found at that offset."""
    NEVER_PUBLISHED = "never published"


@dataclass
class Verdict:
    counts: Counter[Count | Violation] = field(default_factory=Counter)
    violations: list[str] = field(default_factory=list)

    def blame(self, violation: Violation, detail: str) -> None:
        self.counts[violation] += 1
        self.violations.append(f"{violation}: {detail}")


def check(
    queues: Mapping[str, QueueType], events: Iterable[Event], drained: bool = True
) -> dict[str, Verdict]:
    """A verdict for each queue. Unless they were `drained`, what was never delivered may still be in them."""
    checkers = {
        name: _StreamChecker() if kind is QueueType.STREAM else _QueueChecker(kind is QueueType.QUORUM)
        for name, kind in queues.items()
    }
    for position, event in enumerate(events):
        if not isinstance(event, Note):
            checkers[event.queue].take(position, event)
    return {name: checker.finish(drained) for name, checker in checkers.items()}


@dataclass
class _Sent:
    event: Published
    published_at: int
    confirmed_at: int | None = None


@dataclass
class _Front:
    """Of the copies that have come so far, the last published: in each sequence, and of all."""

    in_sequence: dict[str, _Sent] = field(default_factory=dict)
    of_all: _Sent | None = None

    def advance(self, sent: _Sent) -> _Sent | None:
        """Returns a copy that has come already, and had to come after `sent`."""
        rival = self.in_sequence.setdefault(sent.event.sequence, sent)
        if rival.published_at > sent.published_at:
            return rival
        self.in_sequence[sent.event.sequence] = sent
        if self.of_all is None or self.of_all.published_at < sent.published_at:
            self.of_all = sent
        if sent.confirmed_at is not None and sent.confirmed_at < self.of_all.published_at:
            return self.of_all
        return None


class _Checker:
    """What holds for every type of queue."""

    def __init__(self) -> None:
        self.verdict = Verdict()
        self.sent: dict[Copy, _Sent] = {}
        self.arrived: set[Copy] = set()

    def take(self, position: int, event: Event) -> None:
        counts = self.verdict.counts
        match event:
            case Published(copy=copy):
                counts[Count.RESENT] += copy.attempt > 0 or copy in self.sent
                self.sent.setdefault(copy, _Sent(event, position))
            case Confirmed(copy=copy) if self.sent[copy].confirmed_at is None:
                counts[Count.CONFIRMED] += 1
                self.sent[copy].confirmed_at = position
            case Refused():
                counts[Count.REFUSED] += 1
            case Delivered():
                counts[Count.DELIVERED] += 1

    def identify(self, delivery: Delivered) -> _Sent | None:
        if delivery.copy is None:
            self.verdict.blame(Violation.DAMAGED, f"{delivery.session} got a body that names no message")
            return None
        sent = self.sent.get(delivery.copy)
        if sent is None:
            self.verdict.blame(Violation.NEVER_PUBLISHED, f"{delivery.session} got {delivery.copy}")
            return None
        self.arrived.add(delivery.copy)
        if delivery.checksum != sent.event.checksum:
            self.verdict.blame(Violation.DAMAGED, f"{delivery.session} got {delivery.copy} with other bytes")
        return sent

    def finish(self, drained: bool) -> Verdict:
        messages = {(copy.publisher, copy.number) for copy in self.arrived}
        self.verdict.counts[Count.REPUBLISHED] = len(self.arrived) - len(messages)
        for copy, sent in self.sent.items():
            if drained and sent.confirmed_at is not None and copy not in self.arrived:
                self.verdict.blame(Violation.LOST, f"{copy} was confirmed and never delivered")
        return self.verdict


@dataclass
class _Consumer:
    subscribed_at: int
    prefetch: int
    front: _Front
    received: list[Copy | None] = field(default_factory=list)
    acked: int = 0


class _QueueChecker(_Checker):
    """Two connections may show deliveries in another order than the queue made them. So a delivery is
    compared only with those of its own session, and with those that were seen before that session began."""

    def __init__(self, commits_acks: bool) -> None:
        super().__init__()
        self.commits_acks = commits_acks
        self.consumers: dict[str, _Consumer] = {}
        self.front = _Front()
        self.first_session: dict[Copy, str] = {}
        self.settled: dict[Copy | None, tuple[int, str]] = {}

    def take(self, position: int, event: Event) -> None:
        super().take(position, event)
        match event:
            case Subscribed():
                front = replace(self.front, in_sequence=dict(self.front.in_sequence))
                self.consumers[event.session] = _Consumer(position, event.prefetch, front)
            case Acked():
                consumer = self.consumers[event.session]
                consumer.acked = len(consumer.received)
            case Delivered():
                self.consumers[event.session].received.append(event.copy)
                self.infer_settled(position, event.session)
                if sent := self.identify(event):
                    (self.redelivery if event.redelivered else self.first_delivery)(event.session, sent)

    def infer_settled(self, position: int, session: str) -> None:
        """An ack has no answer, but a delivery that needed its room in the prefetch shows that it counted."""
        consumer = self.consumers[session]
        made_room = len(consumer.received) - consumer.prefetch
        if self.commits_acks and consumer.prefetch and 0 < made_room <= consumer.acked:
            self.settled.setdefault(consumer.received[made_room - 1], (position, session))

    def redelivery(self, session: str, sent: _Sent) -> None:
        copy = sent.event.copy
        if copy in self.settled:
            settled_at, settler = self.settled[copy]
            if settler == session or settled_at < self.consumers[session].subscribed_at:
                self.verdict.blame(Violation.DUPLICATED, f"{session} got {copy}, which {settler} had settled")
                return
        self.verdict.counts[Count.REDELIVERED] += 1

    def first_delivery(self, session: str, sent: _Sent) -> None:
        copy = sent.event.copy
        if earlier := self.first_session.get(copy):
            self.verdict.blame(Violation.DUPLICATED, f"{earlier} and {session} both got {copy} as new")
            return
        self.first_session[copy] = session
        self.front.advance(sent)
        if rival := self.consumers[session].front.advance(sent):
            self.verdict.blame(Violation.REORDERED, f"{session} got {copy} after {rival.event.copy}")


class _StreamChecker(_Checker):
    """Puts the log together from what all readers saw."""

    def __init__(self) -> None:
        super().__init__()
        self.log: dict[int, Copy] = {}
        self.next_offset: dict[str, int] = {}

    def take(self, position: int, event: Event) -> None:
        super().take(position, event)
        match event:
            case Subscribed():
                self.next_offset[event.session] = event.offset
            case Delivered(session=session, offset=offset):
                self.follow(session, offset)
                if sent := self.identify(event):
                    known = self.log.setdefault(offset, sent.event.copy)
                    if known != event.copy:
                        detail = f"{session} got {event.copy} at offset {offset}, which held {known}"
                        self.verdict.blame(Violation.DAMAGED, detail)

    def follow(self, session: str, offset: int) -> None:
        expected = self.next_offset[session]
        if offset != expected:
            violation = Violation.LOST if offset > expected else Violation.DUPLICATED
            self.verdict.blame(violation, f"{session} got offset {offset} in place of {expected}")
        self.next_offset[session] = offset + 1

    def finish(self, drained: bool) -> Verdict:
        front = _Front()
        offsets: dict[Copy, int] = {}
        for offset, copy in sorted(self.log.items()):
            if offsets.setdefault(copy, offset) != offset:
                self.verdict.blame(Violation.DUPLICATED, f"{copy} is at offsets {offsets[copy]} and {offset}")
            elif rival := front.advance(self.sent[copy]):
                self.verdict.blame(
                    Violation.REORDERED, f"{copy} at offset {offset} follows {rival.event.copy}"
                )
        return super().finish(drained)
