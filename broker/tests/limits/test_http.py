"""Limits on HTTP requests, answers and connections."""

import re
from collections import Counter
from contextlib import suppress

import pytest

from harness import churn
from harness.capped import MIB
from harness.crowd import at_once, trickle
from harness.limits import LONG_TEXT, MANY, PROBE, nested
from harness.waiting import eventually

pytestmark = [pytest.mark.differs, pytest.mark.patience(300)]


def test_http_bodies(crowd):
    def padded(size):
        return b'{"tags":[' + b'"",' * ((size - 14) // 3) + b'""]}'.ljust(5 + (size - 14) % 3)

    assert len(padded(MIB)) == MIB
    assert set(at_once(4, lambda _: crowd.api.status("PUT", "vhosts/%2F", padded(MIB)))) == {204}
    for answer in at_once(MANY, lambda _: crowd.api.request("PUT", "vhosts/%2F", padded(MIB + 1))):
        assert (answer.status, answer.json["reason"]) == (413, "the body has more than 1048576 bytes")
    chunked = crowd.dial("http")
    head = churn.http("PUT /api/vhosts/v").replace(b"content-length: 0", b"transfer-encoding: chunked")
    chunked.sendall(head + b"100001\r\n" + bytes(MIB + 1))
    assert chunked.recv(12) == b"HTTP/1.1 413"


def test_json_nests_as_deep_as_tables(crowd):
    crowd.api.put("exchanges/%2F/x", {"type": "direct", "arguments": nested(32)})
    for body, limit in [
        ({"type": "direct", "arguments": nested(33)}, "at most 32 deep"),
        (b'{"arguments":' + b"[" * 1_000_000, "at most 127 deep"),
    ]:
        for answer in at_once(10, lambda _, body=body: crowd.api.request("PUT", "exchanges/%2F/y", body)):
            assert answer.status == 400 and limit in answer.json["reason"]


def test_unfinished_http_bodies_share_a_limit(crowd):
    unfinished = churn.http("PUT /api/vhosts/v", "{}".ljust(MIB))
    clients = [crowd.dial("http") for _ in range(300)]
    for client in clients:
        client.sendall(unfinished[:-1])
    crowd.api.put("vhosts/small", {})
    for client in clients:
        # Those that were refused have been closed.
        with suppress(ConnectionError):
            client.sendall(b" ")
    answers = [client.recv(1000) for client in clients]
    refused = [answer for answer in answers if not answer.startswith(b"HTTP/1.1 20")]
    assert 0 < len(answers) - len(refused) <= 40
    assert all(b"the limit of 33554432 bytes" in answer for answer in refused)


@pytest.mark.parametrize("listener", ["http", "metrics"])
def test_http_heads(crowd, listener):
    def status(size):
        client = crowd.dial(listener)
        client.sendall((PROBE + b"padding: ").ljust(size - 4, b"x") + b"\r\n\r\n")
        return client.recv(12)[-3:]

    assert set(at_once(MANY, lambda _: status(32768))) == {b"200" if listener == "http" else b"404"}
    assert set(at_once(MANY, lambda _: status(100_000))) == {b"431"}


@pytest.mark.parametrize("listener", ["http", "metrics"])
def test_idle_http_connections_make_room(crowd, listener):
    before = crowd.node.descriptors()
    for _ in range(1500):
        crowd.dial(listener).sendall(PROBE)

    def answer():
        client = crowd.dial(listener)
        client.sendall(PROBE.replace(b"GET /api/warren/health/ready", b"GET " + path) + b"\r\n")
        return client.recv(12)

    path = b"/metrics" if listener == "metrics" else b"/api/warren/health/ready"
    assert answer() == b"HTTP/1.1 200"
    assert crowd.node.descriptors() <= before + 512


def test_busy_http_connections_are_kept_and_more_are_refused(start):
    crowd = start(open_files=256)
    unfinished = churn.http("PUT /api/vhosts/v", "{}").replace(b"host:", b"expect: 100-continue\r\nhost:")
    busy = []
    while True:
        client = crowd.dial("http")
        client.sendall(unfinished[:-2])
        if not (answer := client.recv(1000)).startswith(b"HTTP/1.1 100"):
            break
        busy.append(client)
        assert len(busy) <= 16
    assert b"503" in answer and b"HTTP connection limit (16) is reached" in answer
    for client in busy:
        client.sendall(b"{}")
        assert client.recv(11) == b"HTTP/1.1 20"
        client.close()
    eventually(lambda: crowd.api.status("GET", "whoami"), 200)


@pytest.mark.long
def test_http_bodies_and_later_requests_have_deadlines(crowd):
    slow_body, idle = crowd.dial("http"), crowd.dial("http")
    idle.sendall(PROBE + b"\r\n")
    slow_body.sendall(churn.http("PUT /api/vhosts/v", " " * 100)[:-100])
    assert re.search(b"(?s)408.*within 30s", trickle(slow_body, [b" "] * 50, 1))
    assert trickle(idle, [b"G"] * 50, 1).startswith(b"HTTP/1.1 200")


@pytest.mark.long
def test_unread_http_answers_share_the_limit(crowd):
    for number in range(140):
        crowd.api.put(f"exchanges/%2F/{number}", {"type": "direct", "arguments": LONG_TEXT})
    clients = [crowd.dial("http") for _ in range(40)]
    for client in clients:
        client.sendall(churn.http("GET /api/exchanges"))
    statuses = Counter(client.recv(12)[-3:] for client in clients)
    assert set(statuses) == {b"200", b"503"} and statuses[b"200"] < 10
    assert crowd.api.status("GET", "whoami") == 200
    for client in clients:
        client.close()
    eventually(lambda: crowd.api.status("GET", "exchanges"), 200)
