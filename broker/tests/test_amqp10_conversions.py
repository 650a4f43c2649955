"""Messages between AMQP 1.0, AMQP 0-9-1, the stream protocol and HTTP."""

import uuid

import pytest
from rabbitmq_amqp_python_client import OffsetSpecification, StreamConsumerOptions, symbol
from rstream import AMQPMessage, Producer, Properties

from harness.amqp10_wire import composite, data, encode, section
from harness.management import assert_has

ID = uuid.UUID("550e8400-e29b-41d4-a716-446655440000")
FIRST = StreamConsumerOptions(OffsetSpecification.first)
ANY_KIND = pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
# With a map in a wider form than it needs, a value for a body, and a footer.
BARE = (
    encode(composite("properties", message_id=ID, subject="s"))
    + b"\x00\x53\x74\xd1\x00\x00\x00\x09\x00\x00\x00\x02\xa1\x01k\x50\x07"
    + section(0x77, {"nested": [1, 2.5, None]})
    + section(0x78, {symbol("x-sum"): 1})
)


@ANY_KIND
def test_the_bare_message_keeps_its_bytes(vhost, amqp10, kind):
    vhost.queue(kind)
    wire = amqp10.wire()
    wire.sender("/queues/q")
    wire.receiver("/queues/q", credit=1)
    wire.transfer(encode(composite("header", durable=True)) + BARE, settled=True)
    assert wire.expect("transfer").payload.endswith(BARE)


def test_a_dead_letter_keeps_its_bytes_and_tells_of_its_death(vhost, amqp10, kind):
    vhost.graveyard()
    vhost.queue(kind, dead_letter_exchange="dead")
    wire = amqp10.wire()
    wire.sender("/queues/q")
    for _ in range(2):
        assert wire.publish(encode(composite("header", durable=True, ttl=1)) + BARE).kind == "accepted"
    wire.receiver("/queues/dead", credit=1)
    assert wire.expect("transfer").payload.endswith(BARE)
    dead = amqp10.consume("dead").take().message
    [death] = dead.annotations["x-opt-deaths"]
    assert_has(dict(death), {"queue": "q", "reason": "expired", "count": 1, "ttl": 1, "exchange": ""})
    assert (dead.ttl, dead.first_acquirer, dead.annotations["x-exchange"]) == (0, False, "dead")


@ANY_KIND
def test_from_1_0_to_0_9_1(vhost, amqp10, client, kind):
    vhost.queue(kind)
    client.channel.queue_bind("q", "amq.direct", "k")
    consumer = client.consume("q", prefetch=1)
    fields = {"id": ID, "correlation_id": "c", "reply_to": "/queues/a%20b", "content_type": "text/plain"}
    fields |= {"priority": 7, "ttl": 60, "creation_time": 1_700_000_000, "group_id": "g", "user_id": b"guest"}
    more = {
        "application_properties": {"n": 5, "s": "é"},
        "annotations": {symbol("x-a"): "b"},
    }
    amqp10.publish("/exchanges/amq.direct/k", "a", **fields | more)
    [message] = consumer.expect("a")
    expected = {"message_id": ID.urn, "correlation_id": "c", "reply_to": "a b", "content_type": "text/plain"}
    expected |= {"priority": 7, "expiration": "60000", "timestamp": 1_700_000_000, "app_id": "g"}
    assert_has(vars(message.properties), expected | {"delivery_mode": 2, "user_id": "guest"})
    assert_has(message.headers, {"n": 5, "s": "é", "x-a": "b"})
    assert (message.method.exchange, message.method.routing_key) == ("amq.direct", "k")


@ANY_KIND
def test_from_0_9_1_to_1_0(vhost, amqp10, client, kind):
    vhost.queue(kind)
    inbox = amqp10.consume()
    fields = {"message_id": ID.urn, "reply_to": "a b", "type": "t", "delivery_mode": 2, "expiration": "60000"}
    client.publish("q", "a", headers={"n": 5, "x-a": "b", "table": {"c": 1}}, app_id="g", **fields)
    message = inbox.expect("a")[0].message
    assert (message.id, message.reply_to, message.group_id) == (ID, "/queues/a%20b", "g")
    assert (message.durable, message.ttl, message.application_properties) == (True, 60, {"n": 5})
    expected = {"x-a": "b", "x-basic-type": "t", "x-exchange": "", "x-routing-key": "q"}
    assert dict(message.annotations) == expected | ({"x-stream-offset": 0} if kind == "stream" else {})


def test_a_value_crosses_0_9_1_as_encoded_sections(vhost, amqp10, client):
    vhost.queue("classic")
    wire, body = amqp10.wire(), section(0x77, ["a", 1])
    wire.sender("/queues/q")
    assert wire.publish(body).kind == "accepted"
    message = client.take("q", auto_ack=True)
    assert (message.body, message.properties.type) == (body, "amqp-1.0")
    client.publish("q", [message.body], type="amqp-1.0")
    assert amqp10.consume().take().message.body == ["a", 1]


def test_the_stream_protocol_reads_and_writes_the_same_messages(amqp10, streams):
    streams.create()
    amqp10.publish("/queues/q", "a", subject="s", application_properties={"n": 1})
    [read] = streams.read().wait(1)
    assert (bytes(read.body), read.properties.subject, read.application_properties) == (b"a", b"s", {b"n": 1})
    streams.open(Producer).send_wait("q", AMQPMessage(body=b"b", properties=Properties(subject="t")))
    assert [event.message.subject for event in amqp10.consume(options=FIRST).expect("ab")] == ["s", "t"]


def test_headers_and_further_keys_route_a_message(vhost, amqp10, client):
    for name in ("q", "copy"):
        vhost.queue("classic", name)
    client.channel.queue_bind("q", "amq.headers", "", {"n": 5})
    amqp10.publish("/exchanges/amq.headers", "a", application_properties={"n": 5})
    amqp10.publish("/queues/q", "b", annotations={symbol("x-cc"): ["copy"]})
    client.expect("q", "ab")
    assert client.expect("copy", "b")[0].headers["CC"] == ["copy"]


def test_a_dead_letter_is_routed_by_its_application_properties(vhost, amqp10, client):
    vhost.queue("classic", "dead")
    vhost.queue("quorum", dead_letter_exchange="amq.headers", message_ttl=0)
    client.channel.queue_bind("dead", "amq.headers", "", {"n": 5})
    amqp10.publish("/queues/q", "a", application_properties={"n": 5})
    assert client.expect("dead", "a")[0].headers["x-death"][0]["reason"] == "expired"


def test_http_shows_a_message_as_0_9_1(vhost, amqp10, api):
    vhost.queue("quorum")
    amqp10.publish("/queues/q", "a", application_properties={"n": 5})
    ask = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}
    [shown] = api.post(f"queues/{vhost}/q/get", ask).json
    assert (shown["payload"], shown["properties"]["headers"]["n"]) == ("a", 5)


@pytest.mark.differs
def test_properties_too_large_for_0_9_1_come_as_the_body(vhost, amqp10, client):
    vhost.queue("classic")
    wire, sent = amqp10.wire(), section(0x74, {f"k{n}": "" for n in range(14_000)}) + data(b"a")
    wire.sender("/queues/q")
    assert wire.publish(sent).kind == "accepted"
    assert client.take("q").body == sent


@pytest.mark.differs
def test_a_replayed_dead_letter_keeps_its_bytes_and_forgets_its_death(vhost, amqp10, api):
    vhost.graveyard()
    vhost.queue("quorum", dead_letter_exchange="dead")
    wire = amqp10.wire()
    wire.sender("/queues/q")
    assert wire.publish(BARE).kind == "accepted"
    wire.receiver("/queues/q", credit=2)
    wire.settle(wire.expect("transfer"), "rejected")
    vhost.home.expect_ready("dead", 1)
    assert api.post(f"warren/queues/{vhost}/dead/replay", {}).json["replayed"] == 1
    replayed = wire.expect("transfer").payload
    assert replayed.endswith(BARE) and b"x-warren-replay-count" in replayed and b"death" not in replayed
