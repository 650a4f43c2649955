"""AMQP 1.0 frame by frame: flow control, outcomes, addresses, and bad input."""

import struct

import pytest
from rabbitmq_amqp_python_client.qpid.proton import UNDESCRIBED, Array, Data, Described, symbol, ulong

from harness.amqp10_wire import AMQP_HEADER, SASL_HEADER, composite, data, decode, encode, section
from harness.waiting import eventually

ANY_KIND = pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
TEMPORARY = Array(UNDESCRIBED, Data.SYMBOL, symbol("temporary-queue"))


def filters(**by_name):
    names = {
        "offset": "rabbitmq:stream-offset-spec",
        "values": "rabbitmq:stream-filter",
        "sql": "amqp:sql-filter",
    }
    return {
        symbol(f"{key}-filter"): Described(symbol(names.get(key, key)), it) for key, it in by_name.items()
    }


def from_start(kind):
    return {"filter": filters(offset="first")} if kind == "stream" else {}


def take(wire, bodies):
    transfers = [wire.expect("transfer") for _ in bodies]
    assert "".join(chr(it.payload[-1]) for it in transfers) == bodies
    return transfers


def failures(transfer):
    return decode(transfer.payload)[0].delivery_count or 0


@ANY_KIND
def test_credit_bounds_deliveries_and_a_drain_uses_up_the_rest(vhost, amqp10, client, kind):
    vhost.queue(kind)
    client.publish("q", "abcde")
    wire = amqp10.wire()
    wire.receiver("/queues/q", credit=2, **from_start(kind))
    take(wire, "ab")
    wire.grant(0, taken=2, echo=True)
    echo = wire.expect("flow")
    assert (wire.counted(echo), echo.link_credit) == (2, 0)
    assert kind == "stream" or echo.available == 3

    wire.grant(10, taken=2, drain=True)
    take(wire, "cde")
    drained = wire.expect("flow")
    assert (wire.counted(drained), drained.link_credit, drained.drain) == (12, 0, True)
    client.publish("q", "f")
    wire.grant(0, taken=12, echo=True)
    assert wire.counted(wire.expect("flow")) == 12
    wire.grant(1, taken=12)
    take(wire, "f")


@ANY_KIND
def test_a_drain_takes_a_backlog_of_many_megabytes(vhost, amqp10, client, kind):
    vhost.queue(kind)
    client.publish("q", [b"a" * 100_000] * 70)
    wire = amqp10.wire()
    wire.receiver("/queues/q", **from_start(kind))
    wire.grant(100, drain=True)
    take(wire, "a" * 70)
    assert wire.counted(wire.expect("flow")) == 100


@pytest.mark.parametrize("wanted", [{"values": "red"}, {"sql": "colour = 'red'"}])
def test_a_drain_ends_when_a_filter_passes_nothing(vhost, amqp10, client, wanted):
    vhost.queue("stream")
    client.publish("q", "abc")
    wire = amqp10.wire()
    wire.receiver("/queues/q", filter=filters(offset="first", **wanted))
    wire.grant(5, drain=True)
    assert wire.counted(wire.expect("flow")) == 5


def test_a_message_stops_at_the_session_window_and_goes_on(vhost, amqp10, client):
    vhost.queue("classic")
    body = bytes(range(256)) * 20
    client.publish("q", [body])
    wire = amqp10.wire(window=2, max_frame_size=1024)
    wire.receiver("/queues/q", credit=1)
    frames = [wire.expect("transfer"), wire.expect("transfer")]
    wire.attach_sender("/queues/q")
    wire.expect("attach")
    wire.flow(incoming_window=100)
    while frames[-1].more:
        frames.append(wire.expect("transfer"))
    assert max(it.size for it in frames) <= 1024
    assert b"".join(it.payload for it in frames).endswith(data(body))


def test_a_publisher_keeps_getting_credit_and_window(vhost, amqp10, client):
    vhost.queue("classic")
    wire, count, settled = amqp10.wire(), 5000, 0
    wire.attach_sender("/queues/q")
    wire.expect("attach")
    allowed = 0
    while settled < count:
        frame = wire.expect("flow", "disposition")
        if frame.kind == "flow":
            allowed = min(count, frame.delivery_count + frame.link_credit)
        else:
            assert frame.state.kind == "accepted"
            settled += (frame.last or frame.first) - frame.first + 1
        while wire.deliveries < allowed:
            wire.transfer(data(b"a"))
    client.expect_ready("q", count)


@pytest.mark.differs
def test_an_aborted_message_is_dropped(vhost, amqp10, client):
    vhost.queue("classic")
    wire = amqp10.wire()
    wire.sender("/queues/q")
    wire.transfer(data(b"x")[:4], more=True)
    wire.transfer(b"", aborted=True)
    wire.transfer(data(b"a")[:4], more=True)
    assert wire.publish(data(b"a")[4:]).kind == "accepted"
    client.expect("q", "a")


def test_one_disposition_settles_a_range_across_links(vhost, amqp10, client, kind):
    wire = amqp10.wire()
    for handle, name in enumerate("qr"):
        vhost.queue(kind, name)
        client.publish(name, "ab")
        wire.receiver(f"/queues/{name}", handle, credit=2)
        second = take(wire, "ab")[1]
    last = second.delivery_id
    wire.send(
        "disposition", role=True, first=last - 2, last=last - 1, settled=False, state=composite("accepted")
    )
    assert wire.expect("disposition").settled
    wire.send("end")
    wire.expect("end")
    client.expect("q", "a")
    client.expect("r", "b")


def test_only_a_failed_delivery_counts(vhost, amqp10, client):
    vhost.queue("quorum")
    client.publish("q", "a")
    wire = amqp10.wire()
    wire.receiver("/queues/q", credit=4)
    counts = []
    for outcome, fields in [
        ("released", {}),
        ("modified", {}),
        ("modified", {"failed": True}),
        ("accepted", {}),
    ]:
        [transfer] = take(wire, "a")
        counts.append(failures(transfer))
        wire.settle(transfer, outcome, **fields)
    assert counts == [0, 0, 0, 1]


def test_a_session_that_ends_fails_its_deliveries_and_a_link_that_detaches_does_not(vhost, amqp10, client):
    vhost.queue("quorum")
    client.publish("q", "a")
    counts = []
    for kind, fields in [("detach", {"handle": 1, "closed": True}), ("end", {}), ("close", {})]:
        wire = amqp10.wire()
        wire.receiver("/queues/q", credit=1)
        counts.append(failures(*take(wire, "a")))
        wire.send(kind, **fields)
        wire.expect(kind)
    assert counts == [0, 0, 1]


@pytest.mark.since_4_3
def test_the_delivery_limit_counts_failures_and_the_annotation_counts_every_return(vhost, amqp10, client):
    vhost.graveyard()
    vhost.queue("quorum", delivery_limit=1, dead_letter_exchange="dead")
    client.publish("q", "a")
    wire = amqp10.wire()
    wire.receiver("/queues/q", credit=10)
    for returns, failed in enumerate([False, False, True, True]):
        [transfer] = take(wire, "a")
        assert decode(decode(transfer.payload)[1])[0].value.get("x-acquired-count", 0) == returns
        wire.settle(transfer, "modified", failed=failed)
    assert client.expect("dead", "a")[0].headers["x-first-death-reason"] == "delivery_limit"


@pytest.mark.since_4_3
def test_a_single_active_consumer_hears_when_its_turn_comes(vhost, amqp10):
    vhost.queue("quorum", single_active_consumer=True)
    first, second = amqp10.wire(), amqp10.wire()
    for wire, is_active in [(first, True), (second, False)]:
        wire.receiver("/queues/q", credit=1)
        assert wire.expect("flow").properties == {"rabbitmq:active": is_active}
    first.close()
    assert second.expect("flow").properties == {"rabbitmq:active": True}


def test_deleting_a_queue_detaches_its_consumer(vhost, amqp10, client, kind):
    vhost.queue(kind)
    wire = amqp10.wire()
    wire.receiver("/queues/q", credit=1)
    client.channel.queue_delete("q")
    assert wire.failure() == "amqp:resource-deleted"


@pytest.mark.parametrize(
    "target, source",
    [
        ("q", "/queue/q"),
        ("/queue/q", "/amq/queue/q"),
        ("/queue", "q"),
        ("/topic/q", "/topic/*"),
        ("/exchange/amq.direct", "/exchange/amq.direct/q"),
    ],
)
def test_the_older_addresses(amqp10, target, source):
    wire = amqp10.wire()
    wire.sender(target, durable=1)
    wire.receiver(source, credit=1, durable=1)
    wire.transfer(encode(composite("properties", subject="q")) + data(b"a"), settled=True)
    take(wire, "a")


def test_a_dynamic_queue_ends_with_its_link(vhost, amqp10, api):
    wire = amqp10.wire()
    address = wire.receiver(None, credit=1, dynamic=True, capabilities=TEMPORARY).source.address
    amqp10.publish(address, "a")
    take(wire, "a")
    wire.send("detach", handle=1, closed=True)
    wire.expect("detach")
    eventually(lambda: api.names(f"queues/{vhost}"), [])


def test_heartbeats_come_as_often_as_the_client_asks(amqp10):
    wire = amqp10.wire(idle_time_out=1000)
    wire.socket.settimeout(3)
    assert [wire.read().kind for _ in range(3)] == ["heartbeat"] * 3


def test_sasl_is_required_and_may_be_anonymous(vhost, amqp10):
    bare = amqp10.dial()
    bare.socket.sendall(AMQP_HEADER)
    assert bare.reader.read(8) == SASL_HEADER
    wire = amqp10.dial()
    assert wire.log_in("", "", "ANONYMOUS") == 0
    assert wire.open(vhost.name).kind == "open"
    wire.begin()


def nested(depth):
    value = b"\x45"
    for _ in range(depth):
        value = b"\xd0" + struct.pack(">II", len(value) + 4, 1) + value
    return value


def attach_coordinator(wire):
    wire.send(
        "attach", name="t", handle=5, role=False, target=Described(ulong(0x30), []), initial_delivery_count=0
    )


def oversize(wire):
    for _ in range(135):
        wire.transfer(b"x" * 128_000, more=True)


BAD_INPUT = {
    "garbage": (lambda it: it.send_frame(b"\xff\xff"), "decode-error"),
    "huge frame": (
        lambda it: it.socket.sendall(struct.pack(">IBBH", 1 << 30, 2, 0, 0)),
        "connection:framing-error",
    ),
    "short frame": (
        lambda it: it.socket.sendall(struct.pack(">IBBH", 4, 2, 0, 0)),
        "connection:framing-error",
    ),
    "deep frame": (lambda it: it.send_frame(b"\x00\x53\x13" + nested(5000)), "decode-error"),
    "no session": (lambda it: it.send("end", channel=9), "illegal-state"),
    "second open": (lambda it: it.send("open", container_id="again"), "illegal-state"),
    "no such link": (lambda it: it.transfer(data(b"a"), handle=7), "session:unattached-handle"),
    "handle in use": (lambda it: it.attach_sender("/queues/q"), "session:handle-in-use"),
    "high handle": (lambda it: it.attach_sender("/queues/q", 1 << 20), "connection:framing-error"),
    "not a message": (lambda it: it.transfer(b"hello"), "decode-error"),
    "no body": (lambda it: it.transfer(encode(composite("header", durable=True))), "decode-error"),
    "deep body": (lambda it: it.transfer(b"\x00\x53\x77" + nested(5000)), "decode-error"),
    "late properties": (
        lambda it: it.transfer(data(b"a") + encode(composite("properties", user_id=b"x"))),
        "decode-error",
    ),
    "bad x-cc": (lambda it: it.transfer(section(0x72, {symbol("x-cc"): [1]}) + data(b"a")), "invalid-field"),
    "too large": (oversize, "link:message-size-exceeded"),
    "bad address": (lambda it: it.attach_sender("/exchanges/a/b/c", 5), "invalid-field"),
    "transaction": (attach_coordinator, "not-implemented"),
    "browsing": (lambda it: it.attach_receiver("/queues/q", mode=symbol("copy")), "not-implemented"),
    "filter on a queue": (
        lambda it: it.attach_receiver("/queues/q", filter=filters(sql="a")),
        "not-implemented",
    ),
    "unknown filter": (
        lambda it: it.attach_receiver("/queues/s", filter=filters(selector="a")),
        "not-implemented",
    ),
    "bad sql": (lambda it: it.attach_receiver("/queues/s", filter=filters(sql="a = ")), "invalid-field"),
}


@pytest.mark.differs
@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_is_named_and_harms_nothing(vhost, amqp10, client, case):
    vhost.queue("classic")
    vhost.queue("stream", "s")
    wire, (misbehave, condition) = amqp10.wire(), BAD_INPUT[case]
    wire.sender("/queues/q")
    misbehave(wire)
    assert wire.failure() == f"amqp:{condition}"
    amqp10.publish("/queues/q", "z")
    client.expect("q", "z")
