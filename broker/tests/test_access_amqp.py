"""Every AMQP method against a user who lacks just the right for it, another vhost's user, and nobody."""

import re
from contextlib import closing
from dataclasses import dataclass

import pytest
from pika import spec
from pika.spec import Access, Basic, Channel, Confirm, Connection, Exchange, Queue, Tx

from harness.estate import NOTHING, all_but, only
from harness.sources import amqp_methods
from harness.waiting import eventually
from harness.wire import Wire, plain_login


def name_of(method):
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", method.NAME).lower()


@dataclass(frozen=True)
class Row:
    method: object
    reply: type
    needs: list[str]
    variant: str = ""
    changes: bool = True
    marks: tuple = ()

    def param(self):
        return pytest.param(self, id=f"{name_of(self.method)} {self.variant}".strip(), marks=self.marks)


PASSIVE = {"variant": "passive", "changes": False, "marks": (pytest.mark.since_4_3,)}
BINDS_QUEUE = ["write queue q", "read exchange e"]
BINDS_EXCHANGE = ["write exchange e", "read exchange amq.direct"]

GUARDED = [
    Row(Exchange.Declare(exchange="new"), Exchange.DeclareOk, ["configure exchange new"]),
    Row(
        Exchange.Declare(exchange="new", arguments={"alternate-exchange": "e"}),
        Exchange.DeclareOk,
        ["configure exchange new", "read exchange new", "write exchange e"],
        "with an alternate exchange",
    ),
    Row(
        Exchange.Declare(exchange="e", passive=True),
        Exchange.DeclareOk,
        ["read|write|configure exchange e"],
        **PASSIVE,
    ),
    Row(Exchange.Delete(exchange="e"), Exchange.DeleteOk, ["configure exchange e"]),
    Row(Exchange.Bind(0, "e", "amq.direct", "new"), Exchange.BindOk, BINDS_EXCHANGE),
    Row(Exchange.Unbind(0, "e", "amq.direct", "bound"), Exchange.UnbindOk, BINDS_EXCHANGE),
    Row(Queue.Declare(queue="new", durable=True), Queue.DeclareOk, ["configure queue new"]),
    Row(
        Queue.Declare(queue="new", durable=True, arguments={"x-dead-letter-exchange": "e"}),
        Queue.DeclareOk,
        ["configure queue new", "read queue new", "write exchange e"],
        "with a dead-letter exchange",
    ),
    Row(Queue.Declare(queue="q", durable=True), Queue.DeclareOk, ["configure queue q"], "again", False),
    Row(Queue.Declare(queue="q", passive=True), Queue.DeclareOk, ["read|write|configure queue q"], **PASSIVE),
    Row(Queue.Bind(0, "q", "e", "new"), Queue.BindOk, BINDS_QUEUE),
    Row(Queue.Unbind(0, "q", "e", "bound"), Queue.UnbindOk, BINDS_QUEUE),
    Row(Queue.Purge(queue="q"), Queue.PurgeOk, ["read queue q"]),
    Row(Queue.Delete(queue="q"), Queue.DeleteOk, ["configure queue q"]),
    Row(Queue.Delete(queue="q\n"), Queue.DeleteOk, ["configure queue q"], "with a line break"),
    Row(Basic.Publish(0, "e", "bound"), Basic.Ack, ["write exchange e"]),
    Row(Basic.Publish(0, "", "q"), Basic.Ack, ["write exchange amq.default"], "to the default exchange"),
    Row(Basic.Get(queue="q", no_ack=True), Basic.GetOk, ["read queue q"]),
    Row(Basic.Consume(queue="q", consumer_tag="c"), Basic.ConsumeOk, ["read queue q"]),
    Row(Basic.Consume(queue="busy", consumer_tag="c"), Basic.ConsumeOk, ["read queue busy"], "stream", False),
]

# These need no permission, as they concern only what the sender's own channel has. The tags are the
# resident's. Each has its reply, or the code that closes the channel.
OWN_AFFAIRS = [
    (Basic.Ack(1), 406),
    (Basic.Nack(1, requeue=False), 406),
    (Basic.Reject(1, requeue=False), 406),
    (Basic.Cancel("c"), Basic.CancelOk),
    (Basic.Recover(requeue=True), Basic.RecoverOk),
    (Basic.RecoverAsync(requeue=True), None),
    (Basic.Qos(prefetch_count=1), Basic.QosOk),
    (Confirm.Select(), Confirm.SelectOk),
    (Tx.Select(), Tx.SelectOk),
    (Tx.Commit(), 406),
    (Tx.Rollback(), 406),
    (Access.Request(), Access.RequestOk),
    (Channel.Flow(True), Channel.FlowOk),
    (Channel.Close(200, "", 0, 0), Channel.CloseOk),
    (Connection.UpdateSecret("another", "renewal"), Connection.UpdateSecretOk),
    (Connection.Close(200, "", 0, 0), Connection.CloseOk),
]
TOLERATED = [Basic.CancelOk("c")]

# Out of turn on an open channel: the handshake's methods, and those that only a broker sends.
OUT_OF_TURN = [
    Connection.Start(server_properties={}),
    Connection.StartOk({}, "PLAIN", "\0guest\0guest"),
    Connection.Secure("x"),
    Connection.SecureOk("x"),
    Connection.Tune(),
    Connection.TuneOk(),
    Connection.Open("/"),
    Connection.OpenOk(),
    Connection.CloseOk(),
    Connection.Blocked(),
    Connection.Unblocked(),
    Connection.UpdateSecretOk(),
    Channel.Open(),
    Channel.OpenOk(),
    Channel.FlowOk(True),
    Channel.CloseOk(),
    Access.RequestOk(),
    Exchange.DeclareOk(),
    Exchange.DeleteOk(),
    Exchange.BindOk(),
    Exchange.UnbindOk(),
    Queue.DeclareOk("q", 0, 0),
    Queue.BindOk(),
    Queue.UnbindOk(),
    Queue.PurgeOk(0),
    Queue.DeleteOk(0),
    Basic.QosOk(),
    Basic.ConsumeOk("c"),
    Basic.Return(312, "", "e", "bound"),
    Basic.Deliver("c", 1, False, "e", "bound"),
    Basic.GetOk(1, False, "e", "bound", 0),
    Basic.GetEmpty(),
    Basic.RecoverOk(),
    Confirm.SelectOk(),
    Tx.SelectOk(),
    Tx.CommitOk(),
    Tx.RollbackOk(),
]
EVERY_METHOD = [row.method for row in GUARDED] + [it for it, _ in OWN_AFFAIRS] + TOLERATED + OUT_OF_TURN


@pytest.fixture(scope="module")
def resident(estate):
    return estate.consume_as_resident()


@pytest.fixture
def before(estate, resident):
    estate.furnish_queues()
    eventually(lambda: estate.vhost.home.channel.queue_declare("q", passive=True).method.consumer_count, 0)
    return estate.state()


def connect(vhost, user):
    # On the node that `Estate.state` asks, so that whatever a method set off comes before the question.
    return closing(Wire(vhost.nodes[0].amqp).open(vhost.name, user=user))


def send(wire, method):
    if isinstance(method, Basic.Publish):
        wire.publish(method.routing_key, b"b", exchange=method.exchange)
    else:
        wire.send(method, 0 if method.NAME.startswith("Connection") else 1)


def attempt(wire, method):
    wire.call(Confirm.Select(), Confirm.SelectOk)
    wire.call(Basic.Qos(prefetch_count=1), Basic.QosOk)
    send(wire, method)
    return wire.read().method


def test_every_method_has_a_row():
    assert {name_of(method) for method in EVERY_METHOD} == amqp_methods()


@pytest.mark.parametrize("row", [row.param() for row in GUARDED])
def test_a_method_needs_exactly_its_permissions(estate, before, row):
    for need in row.needs:
        rights, kind, name = need.split()
        estate.permit(all_but(need))
        # The same refusal where nothing has that name, so it does not tell what exists.
        for vhost in (estate.vhost, estate.vacant):
            with connect(vhost, estate.visitor) as wire:
                close = attempt(wire, row.method)
            refusal = f"{rights.split('|')[-1]} access to {vhost.resource(name, kind)} refused"
            assert isinstance(close, Channel.Close), need
            assert close.reply_text == f"ACCESS_REFUSED - {refusal} for user '{estate.visitor}'"
            assert close.reply_code == 403

    with connect(estate.elsewhere, estate.stranger) as wire:
        answer = attempt(wire, row.method)
    assert getattr(answer, "reply_code", 404) == 404 and not getattr(answer, "message_count", 0)
    assert not isinstance(answer, Basic.GetOk | Basic.ConsumeOk | Queue.PurgeOk)
    assert estate.state() == before

    for name in ("new", "q"):
        estate.elsewhere.home.channel.queue_delete(name)
    estate.elsewhere.home.channel.exchange_delete("new")
    estate.permit(only(row.needs))
    with connect(estate.vhost, estate.visitor) as wire:
        assert isinstance(attempt(wire, row.method), row.reply)
        eventually(lambda: estate.state() != before, row.changes)


def test_the_other_methods_reach_no_other_connection(estate, before, resident):
    estate.permit(NOTHING)
    for vhost, user in [(estate.vhost, estate.visitor), (estate.elsewhere, estate.stranger)]:
        for method, expected in OWN_AFFAIRS:
            with connect(vhost, user) as wire:
                send(wire, method)
                if expected is None:
                    wire.call(Basic.Qos(), Basic.QosOk)
                elif isinstance(expected, int):
                    assert wire.expect(Channel.Close).reply_code == expected
                else:
                    wire.expect(expected)
    assert estate.state() == before
    assert resident.call(Basic.Nack(1, requeue=True), Basic.Deliver).redelivered
    assert [resident.read(), resident.read()][1].fragment == b"h"


@pytest.mark.differs
def test_a_method_out_of_turn_ends_the_connection(estate, before):
    estate.permit(NOTHING)
    for method in OUT_OF_TURN:
        with connect(estate.vhost, estate.visitor) as wire:
            send(wire, method)
            assert wire.expect(Connection.Close).reply_code in (503, 504), method
    for method in TOLERATED:
        with connect(estate.vhost, estate.visitor) as wire:
            send(wire, method)
            wire.call(Basic.Qos(), Basic.QosOk)
    assert estate.state() == before


@pytest.mark.differs
@pytest.mark.parametrize("logged_in", [False, True])
def test_no_method_works_before_the_vhost_is_open(estate, before, logged_in):
    in_turn = Connection.TuneOk if logged_in else Connection.StartOk
    for method in (it for it in EVERY_METHOD if not isinstance(it, in_turn | Connection.Close)):
        with closing(Wire(estate.vhost.nodes[0].amqp)) as wire:
            wire.log_in() if logged_in else wire.start()
            send(wire, method)
            assert wire.expect(Connection.Close).reply_code in (503, 504), method
    assert estate.state() == before


def test_another_vhosts_administrator_cannot_open_the_vhost(estate):
    with closing(Wire(estate.vhost.nodes[0].amqp)) as wire:
        wire.log_in("PLAIN", plain_login(estate.stranger))
        wire.send(Connection.TuneOk(100, spec.FRAME_MAX_SIZE, 0), 0)
        close = wire.call(Connection.Open(estate.vhost.name), Connection.Close, 0)
    refusal = f"NOT_ALLOWED - access to vhost '{estate.vhost}' refused for user '{estate.stranger}'"
    assert (close.reply_code, close.reply_text) == (530, refusal)
