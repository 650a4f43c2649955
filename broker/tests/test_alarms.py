"""Memory and disk alarms. Each test starts a node of WARREN_BIN with a threshold of its own."""

import os
import struct
from contextlib import ExitStack

import pytest
from pika import frame, spec

from harness.lone_node import lone_node
from harness.stream_wire import Code, Key
from harness.vhost import Vhost
from harness.waiting import eventually

pytestmark = pytest.mark.skipif("WARREN_BIN" not in os.environ, reason="needs a node of its own")

MIB = 1 << 20
FILLABLE = {"WARREN_MEMORY_ALARM_BYTES": str(50 * MIB), "WARREN_MAX_MESSAGE_BYTES": str(64 * MIB)}
NOTIFIED = {"connection.blocked": True}


@pytest.fixture
def start(tmp_path):
    def start(**settings):
        return Vhost([stack.enter_context(lone_node(tmp_path, **settings))], stack)

    with ExitStack() as stack:
        yield start


def next_method(wire):
    while isinstance(got := wire.read(), frame.Heartbeat):
        pass
    return got.method


def fill_memory(vhost):
    """Returns a connection that makes the node hold 60 MiB of an unfinished message."""
    wire = vhost.wire().open(vhost.name)
    wire.send(spec.Basic.Publish(routing_key="nowhere"))
    wire.send_frame(spec.FRAME_HEADER, struct.pack(">HHQH", 60, 0, 64 * MIB, 0))
    for _ in range(60 * 16):
        wire.send_frame(spec.FRAME_BODY, b"x" * (MIB // 16))
    return wire


def test_a_memory_alarm_blocks_publishers_but_not_consumers_and_ends_by_itself(start):
    vhost = start(**FILLABLE)
    vhost.queue("quorum")
    vhost.home.publish("q", "a")
    ballast = fill_memory(vhost)
    eventually(lambda: vhost.api.get("nodes")[0]["mem_alarm"])

    publisher = vhost.wire().open(vhost.name, heartbeat=1, **NOTIFIED)
    publisher.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    publisher.publish("q", b"b")
    assert next_method(publisher).reason == "low on memory"
    # A silent client that is not blocked would be dropped before the last of these.
    for _ in range(7):
        assert isinstance(publisher.read(), frame.Heartbeat)
    vhost.home.expect("q", "a")

    ballast.close()
    assert isinstance(next_method(publisher), spec.Connection.Unblocked)
    assert isinstance(next_method(publisher), spec.Basic.Ack)
    vhost.home.expect("q", "b")


def test_a_disk_alarm_blocks_a_publisher_whose_departure_is_still_noticed(start):
    vhost = start(WARREN_DISK_ALARM_BYTES=str(1 << 60))
    vhost.queue("classic")
    eventually(lambda: vhost.api.get("nodes")[0]["disk_free_alarm"])

    publisher = vhost.wire().open(vhost.name, **NOTIFIED)
    publisher.call(spec.Basic.Consume(queue="q"), spec.Basic.ConsumeOk)
    # More than the node reads from a blocked connection.
    publisher.publish("q", bytes(100_000))
    assert next_method(publisher).reason == "low on disk"
    publisher.close()
    vhost.home.expect_consumers("q", 0)
    vhost.home.expect("q", "")


def test_a_memory_alarm_holds_stream_publishes_but_not_the_same_connections_credits(start):
    vhost = start(**FILLABLE)
    vhost.queue("stream")
    wire = vhost.stream_wire().open(vhost.name)
    wire.call(Key.DECLARE_PUBLISHER, 0, "", "q")
    wire.append(0, {1: b"a"})
    ballast = fill_memory(vhost)
    eventually(lambda: vhost.api.get("nodes")[0]["mem_alarm"])

    wire.publish(0, {2: b"b"})
    assert wire.subscribe(0, "q", credit=0) == Code.OK
    wire.send(Key.CREDIT, 0, struct.pack(">H", 1))
    wire.expect(Key.DELIVER)
    assert wire.stats("q")["committed_offset"] == 0
    assert [it["state"] for it in vhost.api.get("stream/connections")] == ["blocked"]

    ballast.close()
    assert wire.expect(Key.CONFIRM).take("BIQ") == (0, 1, 2)


def test_a_disk_alarm_refuses_a_new_stream_publisher(start):
    vhost = start(WARREN_DISK_ALARM_BYTES=str(1 << 60))
    vhost.queue("stream")
    eventually(lambda: vhost.api.get("nodes")[0]["disk_free_alarm"])
    wire = vhost.stream_wire().open(vhost.name)
    assert wire.code(Key.DECLARE_PUBLISHER, 0, "", "q") == Code.PRECONDITION_FAILED
    assert wire.subscribe(0, "q") == Code.OK
