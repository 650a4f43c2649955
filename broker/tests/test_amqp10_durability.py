"""AMQP 1.0 messages, and the annotations that consumers gave them, through a restart and through a backup."""

import os
from contextlib import ExitStack
from uuid import UUID

import pytest
from rabbitmq_amqp_python_client.qpid.proton import Described, symbol, ubyte, ulong

from harness.amqp10 import Amqp10
from harness.amqp10_wire import composite, data, decode, encode, section
from harness.cluster import reserved_address
from harness.lone_node import lone_node
from harness.vhost import Vhost
from test_backup import carry, moved

pytestmark = pytest.mark.skipif("WARREN_BIN" not in os.environ, reason="needs nodes of its own")

HEAD = encode(composite("header", durable=True, priority=ubyte(4))) + section(0x72, {symbol("x-mine"): [1]})
# A conversion to AMQP 0-9-1 and back would change each of these.
BARE_MESSAGES = [
    encode(composite("properties", message_id=UUID(int=7), subject="s", correlation_id=ulong(1 << 63)))
    + section(0x74, {"id": UUID(int=8), "name": symbol("n")})
    + section(0x77, {"nested": [1, None, b"\xff"]}),
    data(b"first") + data(b"\0" * 50_000) + section(0x78, {symbol("x-sum"): b"\x01"}),
    section(0x76, [1, "two"]) + section(0x76, [3.0]),
]
FROM_FIRST = {symbol("offset"): Described(symbol("rabbitmq:stream-offset-spec"), "first")}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def source(stack, tmp_path):
    return Vhost([stack.enter_context(lone_node(tmp_path / "source"))], stack)


@pytest.fixture
def target(stack, tmp_path, source):
    return moved(source, stack.enter_context(lone_node(tmp_path / "target")))


def receive(vhost, stack, count, **source):
    wire = Amqp10(vhost, stack).wire()
    wire.receiver("/queues/q", credit=count, **source)
    return [wire.expect("transfer").payload for _ in range(count)]


def annotate(vhost, stack, kind):
    """Leaves the first of two messages in a new queue with annotations from two returns."""
    vhost.queue(kind)
    wire = Amqp10(vhost, stack).wire()
    wire.sender("/queues/q")
    assert wire.publish(HEAD + BARE_MESSAGES[0]).kind == "accepted"
    wire.receiver("/queues/q")
    for taken, annotations in enumerate([{"x-kept": UUID(int=9), "x-changed": 1}, {"x-changed": 2}]):
        wire.grant(1, taken)
        annotations = {symbol(key): value for key, value in annotations.items()}
        wire.settle(wire.expect("transfer"), "modified", annotations=annotations)
    # Nothing answers a disposition, but this is confirmed only once all before it is on disk.
    assert wire.publish(data(b"later")).kind == "accepted"


def expect_annotated(vhost, stack):
    annotated, later = receive(vhost, stack, 2)
    annotations = decode(decode(annotated)[1])[0].value
    assert [annotations.get(key) for key in ("x-mine", "x-kept", "x-changed")] == [[1], UUID(int=9), 2]
    assert annotated.endswith(BARE_MESSAGES[0])
    assert later.endswith(data(b"later")) and b"x-kept" not in later


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_a_restored_message_is_delivered_with_the_same_bytes(source, target, stack, tmp_path, kind):
    source.queue(kind)
    wire = Amqp10(source, stack).wire()
    wire.sender("/queues/q")
    for bare in BARE_MESSAGES:
        assert wire.publish(HEAD + bare).kind == "accepted"
    carry(source, target, tmp_path / "backup")
    start = {"filter": FROM_FIRST} if kind == "stream" else {}
    original, restored = (receive(vhost, stack, len(BARE_MESSAGES), **start) for vhost in (source, target))
    assert restored == original
    for payload, bare in zip(restored, BARE_MESSAGES, strict=True):
        assert payload.endswith(bare) and b"x-mine" in payload


def test_annotations_survive_a_backup(source, target, stack, tmp_path, kind):
    annotate(source, stack, kind)
    carry(source, target, tmp_path / "backup")
    expect_annotated(target, stack)


def test_annotations_survive_a_crash_and_then_another(stack, tmp_path, kind):
    listeners = {
        f"WARREN_{name}_LISTEN": stack.enter_context(reserved_address()) for name in ("AMQP", "HTTP")
    }
    running = stack.enter_context(ExitStack())
    vhost = Vhost([running.enter_context(lone_node(tmp_path, **listeners))], stack)
    annotate(vhost, stack, kind)
    # The first restart replays the log. The second reads the checkpoint that the first wrote.
    for _ in range(2):
        running.close()
        running.enter_context(lone_node(tmp_path, **listeners))
        expect_annotated(vhost, stack)
