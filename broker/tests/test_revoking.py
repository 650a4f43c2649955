"""Taking a right away reaches the connections that are open, on every node."""

import json
from base64 import b64encode
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection

import pytest
from pika import spec
from pika.spec import Basic, Channel, Confirm, Connection, Tx

from harness.management import Management
from harness.stream_wire import Code, Key
from harness.vhost import EVERYTHING, Vhost
from harness.waiting import PATIENCE_SECONDS, eventually
from harness.wire import Wire

# RabbitMQ ends the connections of a deleted user or vhost, and leaves most others as they are.
NARROWED = pytest.param("narrowed", marks=pytest.mark.differs)
HOW = [NARROWED, pytest.param("removed", marks=pytest.mark.differs), "user deleted", "vhost deleted"]


@dataclass
class Subject:
    vhost: Vhost
    user: str
    wires: list[Wire]
    """One to each node."""

    def revoke(self, how, right):
        vhost, api = self.vhost, self.vhost.api
        match how:
            case "narrowed":
                api.put(f"permissions/{vhost}/{self.user}", EVERYTHING | {right: "^other$"})
            case "removed":
                api.delete(f"permissions/{vhost}/{self.user}")
            case "user deleted":
                api.delete(f"users/{self.user}")
            case "vhost deleted":
                api.delete(f"vhosts/{vhost}")

    def expect_ends(self, how):
        __tracebackhide__ = True
        ending = (Channel.Close, 403) if how == "narrowed" else (Connection.Close, 320)
        for wire in self.wires:
            close = wire.read().method
            if how == "vhost deleted" and isinstance(close, Basic.Cancel):
                close = wire.read().method
            assert (type(close), close.reply_code) == ending

    def expect_left(self, how, bodies):
        __tracebackhide__ = True
        if how != "vhost deleted":
            self.vhost.home.expect_consumers("q", 0)
            self.vhost.home.expect("q", bodies)


@pytest.fixture
def subject(vhost):
    vhost.queue("quorum")
    user = vhost.user("impersonator")
    wires = [vhost.wire(node).open(vhost.name, user=user) for node in range(len(vhost.nodes))]
    return Subject(vhost, user, wires)


def take_delivery(wire, kind=Basic.Deliver):
    wire.expect(kind)
    return [wire.read(), wire.read()][1].fragment


def properties(**given):
    return b"".join(spec.BasicProperties(**given).encode())


@pytest.mark.parametrize("how", HOW)
def test_a_publisher(subject, how):
    for wire in subject.wires:
        wire.call(Confirm.Select(), Confirm.SelectOk)
        wire.publish("q", b"a")
        wire.expect(Basic.Ack)
    subject.revoke(how, "write")
    if how == "narrowed":
        for wire in subject.wires:
            wire.publish("q", b"b")
    subject.expect_ends(how)
    subject.expect_left(how, "a" * len(subject.wires))


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize("state", ["idle", "at its prefetch limit", "cancelled", "after a get"])
def test_a_consumer_that_is_sent_nothing_ends_and_gives_back_what_it_holds(subject, how, state):
    held = "" if state == "idle" else "a" * len(subject.wires)
    subject.vhost.home.publish("q", held)
    for wire in subject.wires:
        wire.call(Basic.Qos(prefetch_count=1), Basic.QosOk)
        if state == "after a get":
            wire.send(Basic.Get(queue="q"))
            take_delivery(wire, Basic.GetOk)
            continue
        wire.call(Basic.Consume(queue="q", consumer_tag="c"), Basic.ConsumeOk)
        if held:
            take_delivery(wire)
        if state == "cancelled":
            wire.call(Basic.Cancel("c"), Basic.CancelOk)
    subject.revoke(how, "read")
    subject.expect_ends(how)
    subject.expect_left(how, held)


@pytest.mark.differs
@pytest.mark.parametrize("how", ["narrowed", "removed", "user deleted"])
@pytest.mark.parametrize("queue", ["q", "stream"])
def test_a_busy_consumer_gets_nothing_that_is_published_afterwards(subject, how, queue):
    subject.vhost.queue("stream", "stream")
    for wire in subject.wires:
        wire.call(Basic.Qos(prefetch_count=1000), Basic.QosOk)
        wire.call(Basic.Consume(queue=queue, no_ack=queue == "q"), Basic.ConsumeOk)
    unconfirmed = subject.vhost.connect().connection.channel()
    for _ in range(200):
        unconfirmed.basic_publish("", queue, b"before")
    subject.revoke(how, "read")
    subject.vhost.home.publish(queue, ["after"] * 6)
    for wire in subject.wires:
        while not isinstance(getattr(frame := wire.read(), "method", None), Channel.Close | Connection.Close):
            assert getattr(frame, "fragment", None) != b"after"
        assert frame.method.reply_code == (403 if how == "narrowed" else 320)


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize("right", ["write", "read"])
def test_an_open_transaction_commits_nothing(subject, how, right):
    held = "a" * len(subject.wires)
    subject.vhost.home.publish("q", held)
    for wire in subject.wires:
        wire.call(Tx.Select(), Tx.SelectOk)
        wire.send(Basic.Get(queue="q"))
        take_delivery(wire, Basic.GetOk)
        wire.send(Basic.Ack(1))
        wire.publish("q", b"b")
        wire.call(Basic.Qos(), Basic.QosOk)
    subject.revoke(how, right)
    if how == "narrowed":
        for wire in subject.wires:
            wire.send(Tx.Commit())
    subject.expect_ends(how)
    subject.expect_left(how, held)


@pytest.mark.differs
@pytest.mark.parametrize("staged", [False, True], ids=["publisher", "transaction"])
@pytest.mark.parametrize("lost", ["key", "CC", "BCC", "impersonator"])
def test_a_topic_permission_or_a_tag(subject, lost, staged):
    vhost = subject.vhost
    vhost.home.channel.queue_bind("q", "amq.topic", "#")
    given = {"user_id": "another"} if lost == "impersonator" else {"headers": {lost: ["lost"]}}

    def publish(wire):
        wire.publish("lost" if lost == "key" else "kept", b"a", properties(**given), exchange="amq.topic")

    for wire in subject.wires:
        wire.call(Tx.Select(), Tx.SelectOk)
        publish(wire)
        wire.call(Tx.Commit(), Tx.CommitOk)
        if staged:
            publish(wire)
            wire.call(Basic.Qos(), Basic.QosOk)
    if lost == "impersonator":
        vhost.api.put(f"users/{subject.user}", {"password": "secret", "tags": ""})
    else:
        topics = {"exchange": "amq.topic", "write": "^kept$", "read": ""}
        vhost.api.put(f"topic-permissions/{vhost}/{subject.user}", topics)
    for wire in subject.wires:
        wire.send(Tx.Commit()) if staged else publish(wire)
        assert wire.expect(Channel.Close).reply_code == (406 if lost == "impersonator" else 403)
    vhost.home.expect("q", "a" * len(subject.wires))


def test_a_change_that_takes_nothing_in_use_away_ends_nothing(subject):
    vhost = subject.vhost
    for wire in subject.wires:
        wire.call(Basic.Qos(prefetch_count=1), Basic.QosOk)
        wire.call(Basic.Consume(queue="q"), Basic.ConsumeOk)
    vhost.api.put(f"permissions/{vhost}/{subject.user}", {"configure": "", "write": "", "read": "^q$"})
    vhost.api.put(f"users/{subject.user}", {"password": "another", "tags": ""})
    vhost.home.publish("q", "a" * len(subject.wires))
    assert {take_delivery(wire) for wire in subject.wires} == {b"a"}


@pytest.mark.differs
@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize("right", ["write", "read"])
def test_a_stream_publisher_or_subscription(subject, how, right):
    vhost = subject.vhost
    vhost.queue("stream", "s")
    wires = [vhost.stream_wire(node).open(vhost.name, user=subject.user) for node in range(len(vhost.nodes))]
    for wire in wires:
        if right == "write":
            wire.call(Key.DECLARE_PUBLISHER, 0, "", "s")
        else:
            assert wire.subscribe(0, "s") == Code.OK
    subject.revoke(how, right)
    if how != "vhost deleted":
        vhost.home.publish("s", "a")
    for wire in wires:
        if how == "narrowed":
            wire.expect(Key.METADATA_UPDATE)
            wire.publish(0, {1: b"b"})
            assert wire.expect(Key.PUBLISH_ERROR).take("BIQH") == (0, 1, 1, Code.NO_PUBLISHER)
        else:
            assert {key for key, _ in iter(wire.read, None)} <= {Key.METADATA_UPDATE}
    if how != "vhost deleted":
        vhost.home.expect_consumers("s", 0)
        vhost.home.expect_ready("s", 1)


@pytest.mark.differs
@pytest.mark.parametrize("how", HOW[1:])
def test_an_idle_connection_ends_and_its_exclusive_queues_go(subject, how):
    vhost = subject.vhost
    streams = [
        vhost.stream_wire(node).open(vhost.name, user=subject.user) for node in range(len(vhost.nodes))
    ]
    subject.wires[0].call(spec.Queue.Declare(queue="own", exclusive=True), spec.Queue.DeclareOk)
    subject.revoke(how, None)
    subject.expect_ends(how)
    subject.wires[0].send(Connection.CloseOk(), 0)
    assert {wire.read() for wire in streams} == {None}
    eventually(lambda: vhost.api.status("GET", f"queues/{vhost}/own"), 404)


@pytest.mark.differs
@pytest.mark.parametrize("how", ["tags removed", "user deleted"])
def test_a_long_poll_that_is_under_way_tells_nothing(vhost, api, how):
    user = vhost.user("administrator")
    assert api.status("PUT", f"exchanges/{vhost}/e", x_warren_owner="an owner") == 201
    login = {"authorization": "Basic " + b64encode(f"{user}:secret".encode()).decode()}
    polls = [HTTPConnection(node.http, timeout=PATIENCE_SECONDS) for node in vhost.nodes]
    for node, poll in zip(vhost.nodes, polls, strict=True):
        poll.request("GET", f"/api/warren/changes/{api.get('warren/changes')['cursor']}", headers=login)
        Management(node.http).get("whoami")
    if how == "tags removed":
        api.put(f"users/{user}", {"password": "secret", "tags": "monitoring"})
    else:
        api.delete(f"users/{user}")
    api.delete(f"exchanges/{vhost}/e")
    for poll in polls:
        with closing(poll):
            response = poll.getresponse()
            answer = json.load(response)
            # On a slow machine a poll may have run out before the revocation.
            assert response.status == 401 or answer["owners"] == []
            poll.request("GET", "/api/users", headers=login)
            assert poll.getresponse().status == 401
