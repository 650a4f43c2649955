"""Each limit on what a client sends, at the limit and just over it, against a node with 256 MiB."""

import base64
import re
import struct
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest
from pika import spec

from harness import churn
from harness.capped import CAP, MIB, capped_node
from harness.churn import message, methods
from harness.crowd import Crowd, allow_many_sockets, at_once, read_all, read_until, trickle
from harness.stream_wire import FIRST, RESPONSE, Code, Key, data_section, sized
from harness.tls import Certificates
from harness.vhost import EVERYTHING
from harness.waiting import eventually

pytestmark = [pytest.mark.differs, pytest.mark.patience(300)]

MANY = 50
FRAME_MAX = 131072
PROBE = b"GET /api/warren/health/ready HTTP/1.1\r\nhost: x\r\n"


@pytest.fixture
def start(tmp_path):
    allow_many_sockets()
    with ExitStack() as cleanup:
        crowds = []

        def start(**settings):
            crowds.append(Crowd(cleanup.enter_context(capped_node(tmp_path, **settings)), cleanup))
            return crowds[-1]

        yield start
        for crowd in crowds:
            crowd.assert_serves()
            print(f"peak: {crowd.node.peak_memory // MIB} MiB")


@pytest.fixture
def crowd(start):
    return start()


def refusal(wire, kind=spec.Connection.Close):
    """The text of the close that comes after any number of other replies."""
    while not isinstance(method := wire.read().method, spec.Connection.Close | spec.Channel.Close):
        pass
    assert isinstance(method, kind), method
    return method.reply_text


def settle(wire):
    wire.call(spec.Basic.Qos(), spec.Basic.QosOk)


def nested(depth):
    return {"n": nested(depth - 1)} if depth > 1 else {}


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


def test_the_costliest_bindings_still_route(crowd):
    wire = crowd.wire().open("/")
    wire.call(spec.Queue.Declare(queue="q", exclusive=True), spec.Queue.DeclareOk)
    wire.call(spec.Queue.Bind(0, "q", "amq.topic", "#." + "*." * 120 + "#.z"), spec.Queue.BindOk)
    wanted = {f"w{n}": None for n in range(8000)} | {"x-match": "any", "zz": 1}
    wire.call(spec.Queue.Bind(0, "q", "amq.headers", "", arguments=wanted), spec.Queue.BindOk)
    wire.socket.sendall(message(b"", "amq.topic", "a." * 127 + "z") + message(b"", "amq.topic", "a." * 127))
    present = {f"h{n}": None for n in range(15000)}
    for value in 1, 2:
        wire.socket.sendall(message(b"", "amq.headers", headers=present | {"zz": value}))
    assert wire.call(spec.Queue.Declare(queue="q", passive=True), spec.Queue.DeclareOk).message_count == 2
    wire.send(spec.Queue.Bind(0, "q", "amq.topic", "#.#.#"))
    assert "at most 2 are allowed" in refusal(wire, spec.Channel.Close)


@pytest.mark.parametrize(
    ("path", "fields", "field"),
    [
        ("policies/%2F/p", {"definition": {"max-length": 1}}, "pattern"),
        ("permissions/%2F/u", EVERYTHING, "read"),
        ("topic-permissions/%2F/u", {"exchange": "amq.topic", "read": ""}, "write"),
    ],
)
def test_patterns(crowd, path, fields, field):
    crowd.api.put("users/u", {"password": "p", "tags": ""})
    crowd.api.put("permissions/%2F/u", EVERYTHING)
    for fits, costly, limit in [
        ("a" * 4096, "a" * 4097, "at most 4096 bytes"),
        ("(?!x)" * 32, "(?!x)" * 33, "at most 32 look-arounds"),
        ("(?!x)((?=b)){31}", "(?:(?:((?=b)){9999}){9999}){9999}", "at most 8192 characters"),
        ("^((?!x).)*$", r"(b{900}\g<1>?\g<1>?)", "no subroutine call"),
    ]:
        crowd.api.put(path, fields | {field: fits})
        for answer in at_once(10, lambda _, it=costly: crowd.api.request("PUT", path, fields | {field: it})):
            assert answer.status == 400 and limit in answer.json["reason"], answer.body


def test_a_pattern_that_backtracks_without_end_is_no_match(crowd):
    crowd.api.put("policies/%2F/p", {"pattern": r"^(a|aa|(?=a)a)+\1b", "definition": {"max-length": 1}})
    crowd.api.put(f"queues/%2F/{'a' * 255}", {"durable": True})
    assert not crowd.api.get(f"queues/%2F/{'a' * 255}").get("policy")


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


def test_streams_in_a_metadata_query(crowd):
    names = [str(number) for number in range(4097)]

    def client(_):
        wire = crowd.stream_wire().open("/")
        assert wire.ask(Key.METADATA, names[:-1]).take("II") == (0, 4096)
        wire.send(Key.METADATA, bytes(4), names)
        assert b"at most 4096 streams" in wire.expect(Key.CLOSE).rest

    at_once(10, client)


def test_a_super_stream_cannot_multiply_its_arguments_past_the_limit(crowd):
    body = {"binding_keys": [str(key) for key in range(1000)], "arguments": {"a": [None] * 60_000}}
    answer = crowd.api.request("PUT", "warren/super-streams/%2F/s", body)
    assert answer.status == 400 and "WARREN_MAX_TOPOLOGY_BYTES" in answer.json["reason"]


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


LONG_TEXT = {"k": "v" * 60_000}


@pytest.mark.parametrize(
    ("declare", "at_least"),
    [
        (lambda name: spec.Queue.Declare(queue=name, durable=True, arguments=LONG_TEXT), 200),
        pytest.param(
            lambda name: spec.Queue.Bind(0, "q", "amq.direct", name, arguments={"a": [None] * 20_000}),
            20,
            marks=pytest.mark.long,
        ),
        pytest.param(
            lambda name: spec.Queue.Declare(queue=name, durable=True), 20_000, marks=pytest.mark.long
        ),
        pytest.param(
            lambda name: spec.Exchange.Declare(0, name, durable=True, arguments={"k": "v"}),
            50_000,
            marks=pytest.mark.long,
        ),
        pytest.param(lambda name: spec.Queue.Bind(0, "q", "amq.topic", name), 50_000, marks=pytest.mark.long),
        pytest.param(
            lambda name: spec.Queue.Bind(0, "q", "amq.topic", name + ".a" * 120), 4000, marks=pytest.mark.long
        ),
    ],
    ids=["long arguments", "many fields", "queues", "exchanges", "bindings", "long keys"],
)
@pytest.mark.patience(1200)
def test_the_topology_fits_the_node_and_a_restart(tmp_path, declare, at_least):
    script = methods(declare("########"))
    with capped_node(tmp_path) as node, ExitStack() as cleanup:
        crowd = Crowd(node, cleanup)
        crowd.api.put("queues/%2F/q", {"durable": True})

        def client(number):
            wire = crowd.wire().open("/")
            for made in range(100_000):
                wire.socket.sendall(script.replace(b"########", b"%02d%06d" % (number, made)))
                if b"PRECONDITION_FAILED" in (frame := wire.read_raw()):
                    assert b"limit of 89478485 bytes" in frame and b"WARREN_MAX_TOPOLOGY_BYTES" in frame
                    return made
            pytest.fail("there is no limit")

        made = sum(at_once(16, client))
        assert made >= at_least
        crowd.assert_serves()
        node.restart()
        print(f"{made} made, peak: {node.peak_memory // MIB} MiB")
        for path in "queues/%2F/q", "queues/%2F/00000000", "exchanges/%2F/00000000":
            crowd.api.status("DELETE", path)
        eventually(lambda: crowd.api.status("PUT", "exchanges/%2F/x", {"type": "direct"}), 201)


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


def amqp_login(crowd, user, password):
    wire = crowd.wire()
    answer = wire.log_in(response=f"\0{user}\0{password}".encode(), authentication_failure_close=True)
    wire.close()
    return isinstance(answer, spec.Connection.Tune)


def stream_login(crowd, user, password):
    return crowd.stream_wire().log_in(response=f"\0{user}\0{password}".encode()) == Code.OK


def http_login(crowd, user, password):
    return {200: True, 401: False}[crowd.api.login(user, password).status("GET", "whoami")]


LOGINS = [amqp_login, stream_login, http_login]


def test_guessing_is_slowed_and_locks_nobody_out(crowd):
    users = [login.__name__ for login in LOGINS]
    for user in users:
        crowd.api.put(f"users/{user}", {"password": "right", "tags": "management"})

    def guess_then_log_in(number):
        """Guesses over one protocol slow the others too."""
        guess, user = LOGINS[number], users[number]
        delayed = []

        def client(turn):
            if turn >= len(LOGINS):
                return guess(crowd, user, f"guess {turn}")
            eventually(lambda: crowd.node.logged().count(user) >= 20)
            began = time.monotonic()
            assert LOGINS[turn](crowd, user, "right")
            delayed.append(time.monotonic() - began)
            return LOGINS[turn](crowd, "guest", "guest")

        outcomes = at_once(MANY, client)
        assert outcomes == [True] * len(LOGINS) + [False] * (MANY - len(LOGINS))
        # Otherwise a guesser would take a moment's silence for a refusal, and hang up.
        assert min(delayed) >= 1

    at_once(len(LOGINS), guess_then_log_in)


def test_refused_clients_cannot_flood_the_log(crowd):
    for number in range(1000):
        login = base64.b64encode(b"guest:secret-%d" % number)
        with crowd.dial("http") as client:
            client.sendall(b"GET /api/whoami HTTP/1.1\r\nauthorization: Basic " + login + b"\r\n\r\n")
        with crowd.dial("amqp") as client:
            client.sendall(churn.log_in(f"secret-{number}"))
    assert amqp_login(crowd, "guest", "guest")
    lines = [line for line in crowd.node.logged().splitlines() if "login refused" in line]
    by_period_and_kind = Counter((line[:18], "amqp" in line) for line in lines)
    # Ten seconds of the clock can touch two of the node's periods.
    assert len(lines) >= 100 and max(by_period_and_kind.values()) <= 200
    assert "secret" not in crowd.node.logged()
