"""Limits on the number of connections, and on how long a handshake takes."""

import re
import struct
import time

import pytest
from pika import spec

from harness import churn
from harness.capped import MIB
from harness.churn import message, methods
from harness.crowd import at_once, read_all, read_until, trickle
from harness.limits import PROBE, refusal
from harness.stream_wire import RESPONSE, Code, Key, sized
from harness.tls import Certificates
from harness.waiting import eventually

pytestmark = [pytest.mark.differs, pytest.mark.patience(300)]


def fill_with_connections(crowd, count):
    clients, opened = [crowd.dial("amqp") for _ in range(count)], methods(spec.Channel.OpenOk())
    for client in clients:
        client.sendall(churn.AMQP_OPEN)
    for client in clients:
        read_until(client, opened)
    return clients


def expect_full(crowd, limit):
    reason = f"connection refused: node connection limit ({limit}) is reached"
    wire = crowd.wire()
    wire.socket.sendall(churn.AMQP_OPEN)
    assert refusal(wire) == f"NOT_ALLOWED - {reason}"
    stream = crowd.stream_wire()
    assert stream.log_in() == Code.OK
    stream.expect(Key.TUNE)
    assert stream.code(Key.OPEN, "/") == Code.VHOST_REFUSED
    assert reason.encode() in stream.expect(Key.CLOSE).rest
    wire.close()
    stream.close()


def is_let_in(crowd):
    wire = crowd.wire()
    wire.socket.sendall(churn.AMQP_OPEN)
    frames = [wire.read_raw() for _ in range(3)]
    wire.close()
    return frames[-1] == methods(spec.Connection.OpenOk(), channel=0)


def test_connections_leave_descriptors_for_the_disk(start):
    crowd = start(open_files=512)
    crowd.api.put("queues/%2F/q", {"durable": True})
    publisher = crowd.wire().open("/")
    clients = fill_with_connections(crowd, 302)
    expect_full(crowd, 304)
    flood = [crowd.dial(listener) for listener in ("amqp", "stream", "http", "metrics") * 300]
    publisher.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    for _ in range(20):
        publisher.socket.sendall(message(bytes(MIB), key="q"))
        publisher.expect(spec.Basic.Ack)
    eventually(lambda: any(crowd.node.data_dir.glob("*.segment")))
    assert crowd.node.descriptors() <= 512 - 100
    assert "cannot accept" not in crowd.node.logged()
    for client in [*flood, clients[0]]:
        client.close()
    eventually(lambda: is_let_in(crowd))


def test_the_limit_on_connections_can_be_set_and_tls_counts_twice(start, tmp_path):
    certificates = Certificates(tmp_path)
    twins = {f"WARREN_{name}_TLS_LISTEN": "127.0.0.1:0" for name in ("AMQP", "STREAM", "HTTP", "METRICS")}
    crowd = start(WARREN_MAX_CONNECTIONS="3", **certificates.settings, **twins)

    def encrypted(until):
        client = certificates.client().wrap_socket(crowd.dial("amqp-tls"), server_hostname="127.0.0.1")
        client.sendall(churn.AMQP_OPEN)
        read_until(client, until)
        return client

    with encrypted(methods(spec.Channel.OpenOk())), encrypted(b"node connection limit (3) is reached"):
        expect_full(crowd, 3)


def test_a_limit_that_the_descriptors_cannot_meet_is_refused(start):
    with pytest.raises(AssertionError, match="512 open files leaves room for 304"):
        start(open_files=512, WARREN_MAX_CONNECTIONS="305")


@pytest.mark.long
def test_ten_thousand_connections_work_by_default(crowd):
    clients = [client for _ in range(67) for client in fill_with_connections(crowd, 163)]
    assert len(clients) + 1 == 10_922
    expect_full(crowd, 10_922)
    lister = crowd.dial("http")
    lister.settimeout(None)
    lister.sendall(churn.http("GET /api/connections").replace(b"host:", b"connection: close\r\nhost:"))
    assert read_all(lister).count(b'"peer_port"') == 10_922
    crowd.api.put("queues/%2F/q", {"durable": True})
    for client in clients:
        client.sendall(methods(spec.Confirm.Select(nowait=True)) + message(b"hello", key="q"))
    for client in clients:
        client.settimeout(None)
        read_until(client, struct.pack(">HHQ", 60, 80, 1))


def test_handshakes_have_one_deadline(start, tmp_path):
    twins = {f"WARREN_{name}_TLS_LISTEN": "127.0.0.1:0" for name in ("AMQP", "STREAM", "HTTP", "METRICS")}
    crowd = start(**Certificates(tmp_path).settings, **twins)
    heartbeat = sized(struct.pack(">HH", Key.HEARTBEAT, 1))
    # Each of these steps comes well within ten seconds of the one before it.
    slow_steps = [
        churn.request(Key.PEER_PROPERTIES, {}),
        *[heartbeat] * 5,
        churn.request(Key.SASL_HANDSHAKE),
        *[heartbeat] * 5,
        churn.request(Key.SASL_AUTHENTICATE, "PLAIN", sized(b"\0guest\0guest")),
    ]
    slow_steps += (
        [heartbeat] * 5 + [churn.request(Key.TUNE | RESPONSE, bytes(8), correlation=b"")] + [heartbeat] * 7
    )

    def bytewise(script):
        return [bytes([byte]) for byte in script[:25]]

    scripts = [(listener, [b""] * 25) for listener in crowd.node.listeners] + [
        ("amqp", bytewise(churn.AMQP_OPEN)),
        ("stream", slow_steps),
        ("http", bytewise(PROBE)),
        ("metrics", bytewise(PROBE)),
        ("amqp-tls", bytewise(b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03" + bytes(32))),
    ]
    before = crowd.node.descriptors()
    silent = [crowd.dial(listener) for listener in ("amqp", "stream", "amqp-tls") * 500]

    def client(number):
        listener, pieces = scripts[number]
        began = time.monotonic()
        heard = trickle(crowd.dial(listener), pieces, 1)
        assert time.monotonic() - began > 9.5, listener
        assert listener not in ("http", "metrics") or re.search(b"(?s)408.*within 10s", heard)

    at_once(len(scripts), client)
    assert {read_all(client) for client in silent} == {b""}
    for client in silent:
        client.close()
    eventually(lambda: crowd.node.descriptors() <= before)
