"""Counts of messages, their rates and samples, and forecasts."""

import itertools
from contextlib import ExitStack

import pytest

from harness.lone_node import lone_node
from harness.management import Management, assert_has, escape, fields
from harness.vhost import Vhost
from harness.waiting import eventually


def expect_stats(observe, **expected):
    __tracebackhide__ = True
    eventually(lambda: fields(observe().get("message_stats", {}), expected), expected)


def test_messages_are_counted_by_queue_exchange_channel_and_vhost(vhost, api, kind):
    vhost.queue(kind)
    client = vhost.connect(vhost.user())
    client.channel.queue_bind("q", "amq.direct", "k")
    client.publish("k", "abc", "amq.direct")
    client.publish("none", "d", "amq.direct")
    client.take("q").nack(requeue=True)
    client.expect_ready("q", 3)
    client.take("q").ack()
    counted = {"publish": 3, "deliver_get": 2, "redeliver": 1, "ack": 1}
    expect_stats(vhost.describe, **counted)
    expect_stats(lambda: api.get(f"vhosts/{vhost}"), deliver_get=2, redeliver=1, ack=1)
    expect_stats(lambda: api.get(f"exchanges/{vhost}/amq.direct"), publish_in=4, publish_out=3)

    def channel():
        channels = api.get(f"vhosts/{vhost}/channels")
        return next((it for it in channels if it["user"] != "guest"), {})

    expect_stats(channel, **counted | {"publish": 4, "confirm": 4, "drop_unroutable": 1})
    path = f"connections/{escape(channel()['connection_details']['name'])}"
    eventually(lambda: min(api.get(path).get(name, 0) for name in ("recv_oct", "send_oct")) > 400)


def test_rates_and_samples_follow_the_traffic(vhost, api, client):
    vhost.queue("quorum")
    query = "lengths_age=60&lengths_incr=5&msg_rates_age=60&msg_rates_incr=5"

    def is_moving(path, lengths):
        client.publish("q", "a")
        shown = api.get(f"{path}?{query}")
        details = [
            shown.get("message_stats", {}).get("publish_details"),
            lengths(shown).get("messages_details"),
        ]
        return all(it and it["rate"] > 0 for it in details)

    eventually(lambda: is_moving(f"queues/{vhost}/q", lambda shown: shown))
    eventually(lambda: is_moving("overview", lambda shown: shown["queue_totals"]))
    samples = api.get(f"queues/{vhost}/q?{query}")["message_stats"]["publish_details"]["samples"]
    assert len(samples) == 13
    for later, earlier in itertools.pairwise(samples):
        assert (later["timestamp"] - earlier["timestamp"], later["sample"] >= earlier["sample"]) == (
            5000,
            True,
        )


@pytest.mark.differs
@pytest.mark.parametrize(
    "path",
    [
        "overview?lengths_age=60",
        "overview?lengths_age=86400&lengths_incr=1",
        "queues?msg_rates_age=0",
        "users?lengths_age=5",
    ],
)
def test_samples_that_cannot_be_given_are_refused(api, path):
    assert api.status("GET", path) == 400


@pytest.mark.differs
def test_a_backlog_has_a_time_to_drain_only_while_it_shrinks(vhost, client):
    vhost.queue("quorum")
    client.publish("q", "a" * 20)
    assert_has(vhost.describe(), {"warren_drain_seconds": None, "consumer_capacity": 0})

    def length_a_step_ago():
        shown = vhost.api.get(f"queues/{vhost}/q?lengths_age=5&lengths_incr=5")
        return shown["messages_details"]["samples"][-1]["sample"]

    eventually(length_a_step_ago, 20)
    assert vhost.describe()["warren_drain_seconds"] is None
    for _ in range(5):
        client.take("q").ack()
    eventually(lambda: vhost.describe()["messages"], 15)
    assert vhost.describe()["warren_drain_seconds"] > 0


@pytest.mark.differs
def test_consumer_capacity_falls_while_messages_wait(vhost, client, kind):
    vhost.queue(kind)
    consumer = client.consume("q", prefetch=1)
    client.publish("q", "a")
    consumer.expect("a")
    assert vhost.describe()["consumer_capacity"] == 1
    client.publish("q", "b")
    eventually(lambda: vhost.describe()["consumer_capacity"] < 0.9)


def test_a_consumer_shows_its_turn_and_its_arguments(vhost, api, client, kind):
    vhost.queue(kind, single_active_consumer=True)
    first = client.consume("q", consumer_tag="first", arguments={"x-priority": 5})
    client.consume("q", consumer_tag="second")

    def shown(consumers):
        return sorted(
            (it["consumer_tag"], it["active"], it["activity_status"], it["arguments"]) for it in consumers
        )

    both = [("first", True, "single_active", {"x-priority": 5}), ("second", False, "waiting", {})]
    eventually(lambda: shown(api.get(f"consumers/{vhost}")), both)
    first.cancel()
    eventually(lambda: shown(vhost.describe()["consumer_details"]), [("second", True, "single_active", {})])


@pytest.mark.differs
def test_a_node_counts_its_churn_and_logins_and_breaks_down_its_memory(tmp_path):
    with lone_node(tmp_path, WARREN_NODE_NAME="n") as node, ExitStack() as cleanup:
        vhost, api = Vhost([node], cleanup), Management(node.http)
        for name in "ab":
            vhost.queue("quorum", name)
        vhost.home.channel.queue_delete("b")
        vhost.home.publish("a", [b"x" * 20_000])
        vhost.home.close()
        churn = {"connection_created": 1, "connection_closed": 1, "channel_created": 1, "channel_closed": 1}
        churn |= {"queue_declared": 2, "queue_created": 2, "queue_deleted": 1}
        eventually(lambda: fields(api.get("overview")["churn_rates"], churn), churn)
        assert_has(api.get("overview")["object_totals"], {"connections": 0, "channels": 0})

        assert api.login("guest", "wrong").status("GET", "whoami") == 401
        attempts = {it["protocol"]: it for it in api.get("auth/attempts/n")}
        assert (attempts["amqp091"]["auth_attempts_succeeded"], attempts["http"]["auth_attempts_failed"]) == (
            1,
            1,
        )
        api.delete("auth/attempts/n")
        assert [it["auth_attempts"] for it in api.get("auth/attempts/n")] == [1]

        memory = api.get("nodes/n/memory")["memory"]
        assert (memory["queue_procs"], memory["quorum_queue_procs"] > 20_000) == (0, True)
        assert sum(it for it in memory.values() if isinstance(it, int)) == memory["total"]["rss"]


@pytest.mark.differs
def test_a_filling_disk_has_a_time_until_its_alarm(tmp_path):
    with lone_node(tmp_path / "data") as node, (tmp_path / "ballast").open("wb", buffering=0) as ballast:

        def seconds():
            ballast.write(bytes(1 << 20))
            return Management(node.http).get("nodes")[0]["warren_disk_alarm_seconds"]

        eventually(lambda: seconds() is not None)
    (tmp_path / "ballast").unlink()
