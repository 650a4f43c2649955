"""rabbitmq-amqp-python-client, used as applications use it."""

import os

import pytest
from rabbitmq_amqp_python_client import (
    AmqpMessageRejectedException,
    ClassicQueueSpecification,
    ConsumerOptions,
    ConsumerSettleStrategy,
    ExchangeSpecification,
    ExchangeToExchangeBindingSpecification,
    ExchangeToQueueBindingSpecification,
    ExchangeType,
    Message,
    MessageProperties,
    OffsetSpecification,
    QuorumQueueSpecification,
    StreamConsumerOptions,
    StreamFilterOptions,
    StreamSpecification,
    ValidationCodeException,
    symbol,
)
from rabbitmq_amqp_python_client.qpid.proton import ConnectionException
from rabbitmq_amqp_python_client.qpid.proton.utils import LinkDetached, SendException

from harness.management import assert_has
from harness.waiting import eventually

RELEASED = str(0x26)


@pytest.fixture
def management(amqp10):
    return amqp10.connection.management()


@pytest.mark.parametrize(
    "specify", [ClassicQueueSpecification, QuorumQueueSpecification, StreamSpecification]
)
def test_a_queue_is_declared_described_used_and_deleted(amqp10, management, specify):
    name, address = "a/b c", "a%2Fb%20c"
    for _ in range(2):
        management.declare_queue(specify(name, max_len_bytes=1 << 20))
    with pytest.raises(ValidationCodeException, match="ErrPreconditionFailed"):
        management.declare_queue(specify(name, max_len_bytes=1 << 21))
    info = management.queue_info(name)
    assert (info.name, info.is_durable, info.arguments["x-max-length-bytes"]) == (name, True, 1 << 20)
    assert specify.__name__.lower().startswith(info.queue_type.value)
    assert info.leader in list(info.members)

    inbox = amqp10.consume(address)
    amqp10.publish(f"/queues/{address}", "abc")
    inbox.expect("abc")
    inbox.consumer.close()
    management.delete_queue(name)
    with pytest.raises(ValidationCodeException, match="404"):
        management.queue_info(name)


def test_bindings_route_until_they_are_removed(amqp10, management):
    management.declare_queue(QuorumQueueSpecification("q"))
    management.declare_exchange(ExchangeSpecification("front", exchange_type=ExchangeType.fanout))
    management.declare_exchange(ExchangeSpecification("back", exchange_type=ExchangeType.topic))
    management.bind(ExchangeToExchangeBindingSpecification("front", "back"))
    # The path that the library gives for it names a queue.
    between = "/bindings/src=front;dste=back;key=;args="
    last = management.bind(ExchangeToQueueBindingSpecification("back", "q", "eu.#"))
    amqp10.publish("/exchanges/front/eu.paid", "ab")
    for unbind, address in [(None, "front/us"), (between, "front/eu"), (last, "back/eu")]:
        if unbind:
            management.unbind(unbind)
        with pytest.raises(SendException, match=RELEASED):
            amqp10.publish(f"/exchanges/{address}", "x")
    assert management.queue_info("q").message_count == 2
    assert management.purge_queue("q") == 2
    management.delete_exchange("front")
    with pytest.raises(LinkDetached, match="amqp:not-found"):
        amqp10.connection.publisher("/exchanges/front")


def test_bindings_are_listed_and_removed_by_their_arguments(vhost, client, management):
    vhost.queue("classic")
    for arguments in ({"a": 1}, {"b": "two"}):
        binding = {
            "source": "amq.headers",
            "destination_queue": "q",
            "binding_key": "k /",
            "arguments": arguments,
        }
        management.request(binding, "/bindings", "POST", [204])

    def listed():
        return management.request(None, "/bindings?src=amq.headers&dstq=q&key=k+%2F", "GET", [200]).body

    [first] = [it for it in listed() if it["arguments"] == {"a": 1}]
    management.request(None, first["location"], "DELETE", [204])
    assert [it["arguments"] for it in listed()] == [{"b": "two"}]


@pytest.mark.parametrize(
    "method, path, body, status",
    [
        ("PUT", "/queues/amq.mine", {}, 403),
        ("PUT", "/queues/a%0Ab", {}, 400),
        ("PUT", "/queues/q", {"colour": "red"}, 400),
        ("PUT", "/exchanges/e", {"type": "nonsense"}, 400),
        ("PUT", "/exchanges/", {}, 403),
        ("DELETE", "/exchanges/amq.direct", None, 403),
        ("DELETE", "/queues/missing", None, 200),
        (
            "POST",
            "/bindings",
            {"source": "no", "destination_queue": "no", "binding_key": "", "arguments": {}},
            400,
        ),
    ],
)
def test_management_answers_with_a_status(management, method, path, body, status):
    assert management.request(body, path, method, [status]).subject == str(status)


def test_an_exclusive_queue_ends_with_its_connection(amqp10, client):
    owner = amqp10.connect()
    owner.management().declare_queue(ClassicQueueSpecification("q", is_exclusive=True))
    with pytest.raises(LinkDetached, match="amqp:resource-locked"):
        amqp10.consume()
    owner.close()
    eventually(lambda: amqp10.vhost.api.names(f"queues/{amqp10.vhost}"), [])


def test_an_anonymous_sender_routes_each_message_by_its_address(vhost, amqp10, client):
    vhost.queue("classic")
    client.channel.queue_bind("q", "amq.direct", "k")
    publisher = amqp10.connection.publisher()
    publisher.publish(Message(b"a", address="/queues/q"))
    with pytest.raises(AmqpMessageRejectedException):
        publisher.publish(Message(b"x", address="/exchanges/missing/k"))
    with pytest.raises(SendException, match=RELEASED):
        publisher.publish(Message(b"x", address="/queues/missing"))
    publisher.publish(Message(b"b", address="/exchanges/amq.direct/k"))
    client.expect("q", "ab")


def test_a_full_queue_rejects(vhost, amqp10, client):
    vhost.queue("classic", max_length=1, overflow="reject-publish")
    with pytest.raises(AmqpMessageRejectedException):
        amqp10.publish("/queues/q", "ab")
    client.expect("q", "a")


def test_large_messages_cross_in_several_frames(vhost, amqp10, kind):
    vhost.queue(kind)
    bodies = [os.urandom(size) for size in (131_000, 131_072, 3 << 20, 1)]
    amqp10.publish("/queues/q", bodies)
    inbox = amqp10.consume()
    events = [inbox.take() for _ in bodies]
    assert [bytes(event.message.body) for event in events] == bodies


def test_accepted_is_gone_released_returns_and_rejected_is_dead(vhost, amqp10, client, kind):
    vhost.graveyard()
    vhost.queue(kind, dead_letter_exchange="dead")
    amqp10.publish("/queues/q", "abc")
    inbox = amqp10.consume()
    events = inbox.expect("abc")
    assert all(event.message.first_acquirer for event in events)
    for verb, event in zip(["accept", "requeue", "discard"], events, strict=True):
        inbox.settle(verb, event)
    [again] = inbox.expect("b")
    assert (again.message.first_acquirer, again.message.delivery_count) == (False, 0)
    inbox.consumer.close()
    client.expect("q", "b")
    assert client.expect("dead", "c")[0].headers["x-first-death-reason"] == "rejected"


@pytest.mark.parametrize("origin", ["1.0", "0-9-1"])
def test_annotations_stay_on_a_requeued_message_and_on_its_dead_letter(vhost, amqp10, client, origin):
    vhost.graveyard()
    vhost.queue("quorum", dead_letter_exchange="dead")
    amqp10.publish("/queues/q", "a") if origin == "1.0" else client.publish("q", "a")
    inbox = amqp10.consume()
    inbox.settle("requeue_with_annotations", inbox.take(), {symbol("x-opt-a"): "1", symbol("x-opt-b"): "1"})
    again = inbox.take()
    assert_has(dict(again.message.annotations), {"x-opt-a": "1", "x-opt-b": "1"})
    inbox.settle("discard_with_annotations", again, {symbol("x-opt-b"): "2"})
    [dead] = amqp10.consume("dead").expect("a")
    assert_has(dict(dead.message.annotations), {"x-opt-a": "1", "x-opt-b": "2", "x-first-death-queue": "q"})


def test_settled_deliveries_need_no_outcome(vhost, amqp10, client, kind):
    vhost.queue(kind)
    amqp10.publish("/queues/q", "abc" * 10)
    inbox = amqp10.consume(options=ConsumerOptions(ConsumerSettleStrategy.PreSettled))
    assert all(event.delivery.settled for event in inbox.expect("abc" * 10))
    inbox.consumer.close()
    client.publish("q", "z")
    client.expect("q", "z")


def test_direct_reply_to_reaches_the_requester_from_either_protocol(vhost, amqp10, client):
    vhost.queue("classic")
    replies = amqp10.consume(None, ConsumerOptions(ConsumerSettleStrategy.DirectReplyTo))
    amqp10.publish("/queues/q", "?", reply_to=replies.consumer.address)
    client.publish(client.take("q").properties.reply_to, "a")
    replies.expect("a")
    amqp10.connection.publisher().publish(Message(b"b", address=replies.consumer.address))
    replies.expect("b")


@pytest.mark.parametrize(
    "start, expected", [(OffsetSpecification.first, "abcd"), (2, "cd"), (OffsetSpecification.next, "d")]
)
def test_a_stream_is_read_from_an_offset(vhost, amqp10, start, expected):
    vhost.queue("stream")
    amqp10.publish("/queues/q", "abc")
    inbox = amqp10.consume(options=StreamConsumerOptions(start))
    amqp10.publish("/queues/q", "d")
    assert inbox.expect(expected)[-1].message.annotations["x-stream-offset"] == 3


@pytest.mark.parametrize(
    "wanted, expected",
    [
        ({"values": ["red"]}, "az"),
        ({"values": ["red"], "match_unfiltered": True}, "acz"),
        ({"message_properties": MessageProperties(subject="&p:order.")}, "abz"),
        ({"application_properties": {"total": 20}}, "bz"),
        ({"sql": "total / 2 > 7 AND p.subject LIKE '%.pa_d'"}, "bz"),
        ({"sql": "total IS NULL OR total NOT IN (10, 11)"}, "bcz"),
    ],
)
def test_a_stream_is_filtered(vhost, amqp10, wanted, expected):
    vhost.queue("stream")
    for body, colour, total in [("a", "red", 10), ("b", "blue", 20), ("c", None, 0), ("z", "red", 20)]:
        annotations = {symbol("x-stream-filter-value"): colour}
        more = {
            "subject": "order.paid",
            "application_properties": {"total": total},
            "annotations": annotations,
        }
        amqp10.publish("/queues/q", body, **more if colour else {})
    amqp10.consume(
        options=StreamConsumerOptions(OffsetSpecification.first, StreamFilterOptions(**wanted))
    ).expect(expected)


def test_a_wrong_password_is_refused(amqp10):
    with pytest.raises(ConnectionException, match="amqp:unauthorized-access"):
        amqp10.connect(amqp10.vhost.user(), "wrong")
