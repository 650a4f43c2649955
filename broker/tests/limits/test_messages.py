"""Limits on frames, messages and transactions."""

import re
import struct

import pytest
from pika import spec

from harness.capped import MIB
from harness.churn import message, methods
from harness.crowd import at_once
from harness.limits import MANY, nested, refusal
from harness.stream_wire import Code, Key, data_section

pytestmark = [pytest.mark.differs, pytest.mark.patience(300)]


FRAME_MAX = 131072


def settle(wire):
    wire.call(spec.Basic.Qos(), spec.Basic.QosOk)


def test_amqp_frames_and_messages(crowd):
    def header(size):
        return struct.pack(">HHQH", 60, 0, size, 0)

    def client(_):
        wire = crowd.wire().open("/")
        wire.publish("nowhere", bytes(FRAME_MAX - 8))
        settle(wire)
        wire.send(spec.Basic.Publish(routing_key="nowhere"))
        wire.send_frame(spec.FRAME_HEADER, header(16 * MIB + 1))
        too_long = refusal(wire, spec.Channel.Close)
        # The size alone is enough: the rest of the frame never comes.
        wire.socket.sendall(struct.pack(">BHI", spec.FRAME_BODY, 1, FRAME_MAX + 1))
        return too_long, refusal(wire)

    for too_long, too_wide in at_once(MANY, client):
        assert "larger than configured max size 16777216" in too_long
        assert re.match("FRAME_ERROR.*1310(72|64)", too_wide)
    wire = crowd.wire().open("/")
    wire.call(spec.Queue.Declare(queue="q", durable=True), spec.Queue.DeclareOk)
    wire.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    wire.socket.sendall(message(bytes(16 * MIB), key="q"))
    wire.expect(spec.Basic.Ack)


def test_stream_frames(crowd):
    assert crowd.stream_wire().open("/").code(Key.CREATE, "s", {}) == Code.OK

    def client(_):
        wire = crowd.stream_wire().open("/")
        wire.call(Key.DECLARE_PUBLISHER, 1, "", "s")
        wire.append(1, {1: bytes(MIB - 25 - len(data_section(b"")))})
        wire.socket.sendall(struct.pack(">I", MIB + 1) + b"\0\2\0\1")
        return wire.expect(Key.CLOSE).take("IH")[1]

    assert set(at_once(10, client)) == {Code.FRAME_TOO_LARGE}


def test_tables_nest_32_deep_and_arguments_have_64_kib(crowd):
    def client(number):
        wire = crowd.wire().open("/")
        for arguments in nested(32), {"k": "v" * (65536 - 7)}:
            bind = spec.Exchange.Bind(destination="amq.direct", source="amq.fanout", arguments=arguments)
            wire.call(bind, spec.Exchange.BindOk)
        wire.socket.sendall(message(b"", headers=nested(32)))
        bind.arguments["k"] += "v"
        wire.send(bind)
        too_large = refusal(wire, spec.Channel.Close)
        wire = crowd.wire().open("/")
        bind.arguments = nested(33)
        wire.socket.sendall(message(b"", headers=nested(33)) if number % 2 else methods(bind))
        return too_large, refusal(wire)

    for too_large, too_deep in at_once(MANY, client):
        assert "at most 65536 bytes" in too_large
        assert "32" in too_deep


def test_copies_of_a_message(crowd):
    for headers, fits in [
        ({"CC": ["k"] * 4095, "BCC": ["k" * 255]}, True),
        ({"CC": ["k"] * 4096, "BCC": ["k"]}, False),
        ({"CC": ["k" * 256]}, False),
    ]:
        wire = crowd.wire().open("/")
        wire.socket.sendall(message(b"", "amq.topic", headers=headers))
        if fits:
            settle(wire)
        else:
            assert "at most 4096 keys, of at most 255 bytes" in refusal(wire, spec.Channel.Close)


def test_streams_in_a_metadata_query(crowd):
    names = [str(number) for number in range(4097)]

    def client(_):
        wire = crowd.stream_wire().open("/")
        assert wire.ask(Key.METADATA, names[:-1]).take("II") == (0, 4096)
        wire.send(Key.METADATA, bytes(4), names)
        assert b"at most 4096 streams" in wire.expect(Key.CLOSE).rest

    at_once(10, client)


def fill_transaction(crowd, mebibytes):
    wire = crowd.wire().open("/")
    wire.call(spec.Tx.Select(), spec.Tx.SelectOk)
    piece = message(bytes(MIB // 16 - 300), key="q")
    for _ in range(16 * mebibytes):
        wire.socket.sendall(piece)
    wire.send(spec.Basic.Qos())
    return wire, wire.read().method


def test_transactions_on_a_node(crowd):
    crowd.api.put("queues/%2F/q", {"durable": True})
    too_much = f"PRECONDITION_FAILED - open transactions on this node exceed {56 * MIB} bytes"
    largest, answer = fill_transaction(crowd, 56)
    assert isinstance(answer, spec.Basic.QosOk)
    assert fill_transaction(crowd, 2)[1].reply_text == too_much
    usual, _ = fill_transaction(crowd, 1)
    for wire in usual, largest:
        wire.call(spec.Tx.Commit(), spec.Tx.CommitOk)
    assert fill_transaction(crowd, 57)[1].reply_text == too_much

    outcomes = at_once(20, lambda _: fill_transaction(crowd, 16))
    kept = [wire for wire, answer in outcomes if isinstance(answer, spec.Basic.QosOk)]
    assert len(kept) <= 3
    assert all("on this node exceed" in it.reply_text for wire, it in outcomes if wire not in kept)
    for wire in kept:
        wire.call(spec.Tx.Rollback(), spec.Tx.RollbackOk)
    assert isinstance(fill_transaction(crowd, 56)[1], spec.Basic.QosOk)
    assert crowd.api.get("queues/%2F/q")["messages"] == 57 * 16
