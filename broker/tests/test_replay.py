"""Sending dead letters back to the queues where they died."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness.cluster import member_settings
from harness.process import Process
from harness.vhost import Vhost
from harness.waiting import eventually

pytestmark = pytest.mark.differs


def furnish(vhost, kind, *origins, **arguments):
    vhost.queue(kind, "dead")
    for origin in origins:
        vhost.queue(kind, origin, dead_letter_exchange="", dead_letter_routing_key="dead", **arguments)


def kill(vhost, origin, bodies, **properties):
    client, before = vhost.home, vhost.describe("dead")["messages"]
    client.publish(origin, bodies, **properties)
    for _ in bodies:
        client.take(origin).reject(requeue=False)
    eventually(
        lambda: (vhost.describe("dead")["messages"], vhost.describe(origin)["messages"]),
        (before + len(bodies), 0),
    )


def step(vhost, api=None, **body):
    return (api or vhost.api).post(f"warren/queues/{vhost}/dead/replay", body).json


def counts(progress):
    return progress["replayed"], progress["skipped"], progress["failed"]


def test_a_dead_letter_returns_as_it_was_to_its_queue_alone(vhost, client, kind):
    furnish(vhost, kind, "q", "other")
    for queue in ("q", "other"):
        client.channel.queue_bind(queue, "amq.topic", "a.*")
    client.publish("a.b", "m", "amq.topic", headers={"own": 1}, priority=3, message_id="id")
    client.take("q").reject(requeue=False)
    client.expect_ready("dead", 1)
    progress = step(vhost)
    assert (counts(progress), progress["next"]) == ((1, 0, 0), None)
    (message,) = client.expect("q", "m")
    assert (message.method.exchange, message.method.routing_key) == ("amq.topic", "a.b")
    assert (message.properties.priority, message.properties.message_id) == (3, "id")
    assert message.headers == {
        "own": 1,
        "x-warren-replay-batch": progress["batch"],
        "x-warren-replay-count": 1,
    }
    client.expect("other", "m")
    assert vhost.describe("dead")["messages"] == 0


@pytest.mark.parametrize(
    ("wanted", "replayed", "left"),
    [
        ({"queue": "b"}, "3", "1245"),
        ({"routing_key": "a", "reason": "rejected"}, "124", "35"),
        ({"reason": "expired"}, "5", "1234"),
        ({"headers": {"tier": 7}}, "2", "1345"),
        ({"headers": {"tier": "7"}}, "", "12345"),
    ],
)
def test_a_filter_leaves_the_others_untouched(vhost, client, kind, wanted, replayed, left):
    furnish(vhost, kind, "a", "b")
    for origin, body, headers in [("a", "1", {}), ("a", "2", {"tier": 7}), ("b", "3", {}), ("a", "4", {})]:
        kill(vhost, origin, body, headers=headers)
    client.publish("a", "5", expiration="0")
    client.expect_ready("dead", 5)
    assert (
        counts(step(vhost, dry_run=True, **wanted))
        == counts(step(vhost, **wanted))
        == (len(replayed), len(left), 0)
    )
    client.expect(wanted.get("queue", "a"), replayed)
    assert not any(message.method.redelivered for message in client.expect("dead", left))


def test_steps_go_on_from_each_other_and_a_rate_bounds_each(vhost, client, kind):
    furnish(vhost, kind, "q")
    kill(vhost, "q", "abcde")
    first = step(vhost, limit=2)
    second = step(vhost, rate=2, batch=first["batch"], **{"from": first["next"]})
    assert [counts(first), counts(second)] == [(2, 0, 0)] * 2
    assert step(vhost, batch=first["batch"])["next"] is None
    assert {it.headers["x-warren-replay-batch"] for it in client.expect("q", "abcde")} == {first["batch"]}


def test_a_batch_replays_a_message_once_however_often_it_dies(vhost, client, kind):
    furnish(vhost, kind, "q", message_ttl=0)
    client.publish("q", "a")
    for batch, expected in [("one", (1, 0, 0)), ("one", (0, 1, 0)), ("two", (1, 0, 0))]:
        client.expect_ready("dead", 1)
        assert counts(step(vhost, batch=batch)) == expected
    assert client.expect("dead", "a")[0].headers["x-warren-replay-count"] == 2


def test_what_was_returned_is_replayed_and_what_a_consumer_holds_is_not(vhost, client, kind):
    furnish(vhost, kind, "q")
    kill(vhost, "q", "abc")
    returned, _held = client.take("dead"), client.take("dead")
    returned.nack(requeue=True)
    client.expect_ready("dead", 2)
    assert counts(step(vhost)) == (2, 1, 0)
    client.expect("q", "ac")


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 2}])
@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish"])
def test_what_its_origin_has_no_room_for_stays(vhost, api, client, kind, limit, overflow):
    furnish(vhost, kind, "full", "gone")
    kill(vhost, "full", "abcd")
    kill(vhost, "gone", "e")
    vhost.policy(pattern="^full$", overflow=overflow, **limit)
    api.delete(f"queues/{vhost}/gone")
    progress = step(vhost)
    assert counts(progress) == (2, 0, 3)
    assert progress["problems"] == [
        f"{vhost.resource('full')} is full",
        f"{vhost.resource('gone')} does not exist",
    ]
    client.expect("full", "ab")
    client.expect("dead", "cde")


def test_only_a_real_dead_letter_goes_and_only_where_its_replayer_may_write(vhost, api, client):
    furnish(vhost, "classic", "q")
    death = {"queue": "q", "reason": "rejected", "exchange": "", "routing-keys": ["q"]}
    client.publish("dead", "f", headers={"x-death": [death]})
    kill(vhost, "q", "a")
    progress = step(vhost, api.login(vhost.user("management", write="^dead$")))
    assert (counts(progress), progress["problems"]) == (
        (0, 1, 1),
        [f"no permission to write to {vhost.resource()}"],
    )
    client.expect("dead", "fa")


def test_a_replay_keeps_to_the_vhosts_rate_and_may_drain_a_full_vhost(vhost, api):
    furnish(vhost, "classic", "q")
    kill(vhost, "q", "ab")
    api.put(f"vhost-limits/{vhost}/max-publish-rate", {"value": 0})
    assert "max-publish-rate" in api.request("POST", f"warren/queues/{vhost}/dead/replay", {}).json["reason"]
    api.put(f"parameters/vhost-limits/{vhost}/limits", {"value": {"max-stored-bytes": 1}})
    assert counts(step(vhost)) == (2, 0, 0)


def test_replays_at_once_repeat_nothing(vhost, client, kind):
    furnish(vhost, kind, "q")
    kill(vhost, "q", "abcdefghijklmnopqrst")
    with ThreadPoolExecutor() as pool:
        steps = list(pool.map(lambda _: step(vhost, rate=100), range(4)))
    assert sum(progress["replayed"] for progress in steps) == 20
    assert [vhost.describe(queue)["messages"] for queue in ("q", "dead")] == [20, 0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"reason": "x"}, "'reason'"),
        ({"rate": 0}, "'rate'"),
        ({"from": "1"}, "'from'"),
        ({"batch": ""}, "'batch'"),
    ],
)
def test_a_mistake_is_named(vhost, api, body, cause):
    furnish(vhost, "classic")
    response = api.request("POST", f"warren/queues/{vhost}/dead/replay", body)
    assert (response.status, cause in response.json["reason"]) == (400, True)


def test_the_gaps_that_a_replay_leaves_outlast_a_crash(tmp_path, kind):
    with ExitStack() as stack:
        (settings,) = stack.enter_context(member_settings(tmp_path, 1))
        process = stack.enter_context(Process(os.environ["WARREN_BIN"], settings))
        process.await_ready()
        vhost = Vhost([process.node], ExitStack())
        furnish(vhost, kind, "a", "b")
        for origin, bodies in [("a", "1"), ("b", "23"), ("a", "4"), ("b", "5")]:
            kill(vhost, origin, bodies)
        assert counts(step(vhost, queue="b")) == (3, 2, 0)
        # The first start replays the log, and the second reads the checkpoint that the first wrote.
        for _ in range(2):
            process.kill()
            process.start()
            process.await_ready()
        vhost.nodes = [process.node]
        client = vhost.connect()
        client.expect("dead", "14")
        client.expect("b", "235")
