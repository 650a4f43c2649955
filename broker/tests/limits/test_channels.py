"""Limits on channels, consumers and subscriptions."""

import struct

import pytest
from pika import spec

from harness import churn
from harness.capped import CAP
from harness.churn import methods
from harness.limits import refusal
from harness.stream_wire import FIRST, Code, Key

pytestmark = [pytest.mark.differs, pytest.mark.patience(300)]


def test_channels_on_a_connection(crowd):
    wire = crowd.wire().open("/", channel_max=2047)
    wire.socket.sendall(b"".join(methods(spec.Channel.Open(), channel=n) for n in range(2, 2049)))
    assert "(2047) has reached the negotiated channel_max (2047)" in refusal(wire)


def hoard_channels(wire):
    wire.open("/", channel_max=2047).socket.sendall(ALL_CHANNELS)
    return 2047 + 2047 // 64


def hoard_consumers(wire):
    wire.open("/").call(spec.Queue.Declare(exclusive=True), spec.Queue.DeclareOk)
    wire.socket.sendall(methods(spec.Basic.Consume()) * 8000)
    return 8001


def hoard_channel_numbers(wire):
    wire.open("/").send(spec.Channel.Open(), 65535)
    return 1025


def hoard_properties(wire):
    start_ok = spec.Connection.StartOk({"a": [None] * 8000}, "PLAIN", "\0guest\0guest", "en_US")
    wire.socket.sendall(
        churn.AMQP_OPEN.replace(churn.log_in(), b"AMQP\0\0\x09\1" + methods(start_ok, channel=0))
    )
    return 1993


ALL_CHANNELS = b"".join(methods(spec.Channel.Open(), channel=n) for n in range(2, 2048))


@pytest.mark.parametrize(
    "hoard",
    [
        hoard_channels,
        hoard_channel_numbers,
        hoard_properties,
        pytest.param(hoard_consumers, marks=pytest.mark.long),
    ],
)
def test_channels_and_consumers_on_a_node(crowd, hoard):
    crowd.api.put("queues/%2F/q", {"durable": True})
    limit, held, settled = CAP // 4096, 0, methods(spec.Basic.QosOk())
    while True:
        wire = crowd.wire()
        more = hoard(wire)
        wire.send(spec.Basic.Qos())
        while (frame := wire.read_raw()) != settled and b"is reached" not in frame:
            assert frame
        if frame != settled:
            break
        held += more
        assert held < limit
    assert b"node limit of channels and consumers (65536) is reached" in frame
    assert held <= limit * 7 // 8 < held + more + 1
    newcomer = crowd.wire().open("/")
    newcomer.call(spec.Basic.Consume(queue="q"), spec.Basic.ConsumeOk)


def test_stream_subscriptions_count_as_channels(crowd):
    assert crowd.stream_wire().open("/").code(Key.CREATE, "s", {}) == Code.OK
    # 32,000 empty properties, each of which takes far more than its four bytes once it is read.
    properties = struct.pack(">I", 32_000) + bytes(128_000)
    wire = crowd.stream_wire().open("/")
    codes = [wire.code(Key.SUBSCRIBE, id, "s", FIRST, b"\0\1", properties) for id in range(9)]
    assert codes == [Code.OK] * 7 + [Code.PRECONDITION_FAILED] * 2
    assert "node limit of channels and consumers (65536) is reached" in crowd.node.logged()
    assert wire.code(Key.UNSUBSCRIBE, 0) == Code.OK
    assert wire.code(Key.SUBSCRIBE, 0, "s", FIRST, b"\0\1", properties) == Code.OK
    assert crowd.stream_wire().open("/").subscribe(0, "s") == Code.OK
