"""Every stream command against a user who lacks just the right for it, another vhost's user, and nobody."""

import struct
from contextlib import closing
from dataclasses import dataclass

import pytest

from harness.estate import NOTHING, all_but, for_super_stream, only
from harness.sources import stream_commands
from harness.stream_wire import FIRST, RESPONSE, Code, Key, StreamWire, sized
from harness.vhost import EVERYTHING
from harness.waiting import eventually
from harness.wire import plain_login

CORRELATION = bytes(4)
ONE_CHUNK = struct.pack(">H", 1)
STORED = 7


@dataclass(frozen=True)
class Row:
    key: Key
    fields: tuple
    needs: list[str]
    elsewhere: Code = Code.NO_STREAM
    """What a user with every right in an empty vhost gets."""
    changes: bool = False
    marks: tuple = ()


# RabbitMQ 4.2.5 checks less for these, or nothing.
STRICTER = (pytest.mark.differs,)

GUARDED = [
    Row(Key.DECLARE_PUBLISHER, (0, "p", "s"), ["write queue s"]),
    Row(Key.QUERY_SEQUENCE, ("p", "s"), ["read queue s"]),
    Row(Key.SUBSCRIBE, (0, "s", FIRST, ONE_CHUNK, {}), ["read queue s"]),
    Row(Key.QUERY_OFFSET, ("r", "busy"), ["read queue busy"]),
    Row(Key.RESOLVE_OFFSET, ("s", FIRST, {}), ["read queue s"], marks=(pytest.mark.since_4_3,)),
    Row(Key.STATS, ("s",), ["read queue s"]),
    Row(Key.METADATA, (["s"],), ["read|write queue s"], marks=STRICTER),
    Row(Key.ROUTE, ("0", "super"), ["write exchange super", "write queue super-0"], marks=STRICTER),
    Row(
        Key.PARTITIONS, ("super",), ["read|write exchange super", "read|write queue super-0"], marks=STRICTER
    ),
    Row(Key.CREATE, ("new", {}), ["configure queue new"], Code.OK, changes=True),
    Row(Key.DELETE, ("s",), ["configure queue s"], changes=True),
    Row(Key.CREATE_SUPER_STREAM, ("new", ["new-0"], ["0"], {}), for_super_stream("new"), Code.OK, True),
    Row(Key.DELETE_SUPER_STREAM, ("super",), for_super_stream("super"), changes=True),
]

# Whole frames of the other commands. The ids are the resident's.
UNANSWERED = {Key.STORE_OFFSET: ("r", "busy", struct.pack(">Q", STORED + 1))}
BY_ID = {
    Key.PUBLISH: (0, [bytes(8) + sized(b"x")]),
    Key.DELETE_PUBLISHER: (CORRELATION, 0),
    Key.CREDIT: (0, ONE_CHUNK),
    Key.UNSUBSCRIBE: (CORRELATION, 0),
    Key.CONSUMER_UPDATE | RESPONSE: (CORRELATION, struct.pack(">H", Code.OK), FIRST),
}
OWN_AFFAIRS = {
    Key.HEARTBEAT: (),
    Key.COMMAND_VERSIONS: (CORRELATION, []),
    Key.SASL_AUTHENTICATE: (CORRELATION, "PLAIN", sized(b"\0guest\0guest")),
    Key.CLOSE: (CORRELATION, struct.pack(">H", Code.OK), "done"),
}
OUT_OF_TURN = {
    Key.PEER_PROPERTIES: (CORRELATION, {}),
    Key.SASL_HANDSHAKE: (CORRELATION,),
    Key.TUNE: (bytes(8),),
    Key.OPEN: (CORRELATION, "/"),
    Key.CONFIRM: (0, [bytes(8)]),
    Key.PUBLISH_ERROR: (0, [bytes(10)]),
    Key.DELIVER: (0, bytes(48)),
    Key.METADATA_UPDATE: (struct.pack(">H", Code.STREAM_UNAVAILABLE), "busy"),
}
EVERY_COMMAND = {row.key: (CORRELATION, *row.fields) for row in GUARDED}
EVERY_COMMAND |= UNANSWERED | BY_ID | OWN_AFFAIRS | OUT_OF_TURN


@pytest.fixture(scope="module")
def resident(estate):
    wire = estate.stream_as_resident()
    wire.append(0, {1: b"a"})
    return wire


def stored_offset(wire):
    return wire.ask(Key.QUERY_OFFSET, "r", "busy").take("HQ")


@pytest.fixture
def state(estate, resident):
    estate.furnish_streams()
    resident.send(Key.STORE_OFFSET, "r", "busy", struct.pack(">Q", STORED))
    eventually(lambda: stored_offset(resident), (Code.OK, STORED))
    return lambda: (estate.state(), stored_offset(resident), resident.stats("busy"))


def connect(vhost, user):
    return closing(StreamWire(vhost.nodes[0].stream).open(vhost.name, user=user))


def attempt(wire, row):
    """The response's code, and whether it holds anything but zeros."""
    response = wire.ask(row.key, *row.fields)
    if row.key != Key.METADATA:
        return Code(response.take("H")), any(response.rest)
    nodes = [(response.take("H"), response.string(), response.take("I")) for _ in range(response.take("I"))]
    assert (response.take("I"), response.string()) == (1, "s")
    return Code(response.take("H")), bool(nodes)


def test_every_command_has_a_row():
    assert {key & ~RESPONSE for key in EVERY_COMMAND} == stream_commands()


@pytest.mark.parametrize("row", [pytest.param(row, id=row.key.name, marks=row.marks) for row in GUARDED])
def test_a_command_needs_exactly_its_permissions(estate, state, is_warren, row):
    before = state()
    for need in row.needs:
        estate.permit(all_but(need))
        # The first refusal is the same where nothing has that name, so it does not tell what exists.
        for vhost in (estate.vhost, estate.vacant) if need == row.needs[0] and is_warren else (estate.vhost,):
            with connect(vhost, estate.visitor) as wire:
                code, tells = attempt(wire, row)
                assert code == Code.ACCESS_REFUSED, need
                assert not tells or row.key == Key.RESOLVE_OFFSET, need
                assert wire.code(Key.UNSUBSCRIBE, 0) == Code.NO_SUBSCRIPTION
                assert wire.code(Key.DELETE_PUBLISHER, 0) == Code.NO_PUBLISHER

    with connect(estate.elsewhere, estate.stranger) as wire:
        assert attempt(wire, row)[0] == row.elsewhere
        wire.code(Key.DELETE, "new")
    assert state() == before

    estate.permit(only(row.needs))
    with connect(estate.vhost, estate.visitor) as wire:
        assert attempt(wire, row)[0] == Code.OK
    assert (state() != before) == row.changes


def test_storing_an_offset_needs_the_read_permission(estate, state, resident):
    def store(vhost, user):
        with connect(vhost, user) as wire:
            wire.send(Key.STORE_OFFSET, *UNANSWERED[Key.STORE_OFFSET])
            stored_offset(wire)

    estate.permit(all_but("read queue busy"))
    store(estate.vhost, estate.visitor)
    store(estate.elsewhere, estate.stranger)
    assert stored_offset(resident) == (Code.OK, STORED)
    estate.permit(only(["read queue busy"]))
    store(estate.vhost, estate.visitor)
    eventually(lambda: stored_offset(resident), (Code.OK, STORED + 1))


def test_an_id_means_nothing_on_another_connection(estate, state, resident):
    before = state()
    estate.permit(NOTHING)
    for vhost, user in [(estate.vhost, estate.visitor), (estate.elsewhere, estate.stranger)]:
        with connect(vhost, user) as wire:
            for key, fields in BY_ID.items():
                wire.send(key, *fields)
            assert wire.expect(Key.PUBLISH_ERROR).take("BIQH") == (0, 1, 0, Code.NO_PUBLISHER)
            assert wire.expect(Key.DELETE_PUBLISHER | RESPONSE).take("IH") == (0, Code.NO_PUBLISHER)
            assert wire.expect(Key.CREDIT | RESPONSE).take("HB") == (Code.NO_SUBSCRIPTION, 0)
            assert wire.expect(Key.UNSUBSCRIBE | RESPONSE).take("IH") == (0, Code.NO_SUBSCRIPTION)
            wire.send(Key.HEARTBEAT)
            wire.call(Key.COMMAND_VERSIONS, [])
            wire.call(Key.CLOSE, *OWN_AFFAIRS[Key.CLOSE][1:])
    assert state() == before
    resident.send(Key.CREDIT, *BY_ID[Key.CREDIT])
    resident.expect(Key.DELIVER)
    resident.append(0, {2: b"b"})


@pytest.mark.differs
def test_a_command_out_of_turn_ends_the_connection(estate, state):
    before = state()
    estate.permit(EVERYTHING)
    for key, fields in OUT_OF_TURN.items():
        with connect(estate.vhost, estate.visitor) as wire:
            wire.send(key, *fields)
            assert wire.expect(Key.CLOSE).take("IH")[1] == Code.UNKNOWN_FRAME
    assert state() == before


@pytest.mark.differs
@pytest.mark.parametrize("logged_in", [False, True])
def test_no_command_works_before_the_vhost_is_open(estate, state, logged_in):
    before = state()
    in_turn = {Key.HEARTBEAT, *([Key.TUNE, Key.OPEN] if logged_in else [Key.PEER_PROPERTIES])}
    for key in EVERY_COMMAND.keys() - in_turn:
        with closing(StreamWire(estate.vhost.nodes[0].stream)) as wire:
            if logged_in:
                assert wire.log_in() == Code.OK
                wire.expect(Key.TUNE)
            wire.send(key, *EVERY_COMMAND[key])
            assert wire.read() is None, key
    assert state() == before


def test_another_vhosts_administrator_can_neither_open_the_vhost_nor_become_its_user(estate):
    # Both at once, as each refusal comes after a delay.
    with (
        closing(StreamWire(estate.vhost.nodes[0].stream)) as opening,
        connect(estate.elsewhere, estate.stranger) as changing,
    ):
        changing.send(Key.SASL_AUTHENTICATE, *OWN_AFFAIRS[Key.SASL_AUTHENTICATE])
        assert opening.log_in("PLAIN", plain_login(estate.stranger)) == Code.OK
        opening.expect(Key.TUNE)
        opening.send(Key.TUNE | RESPONSE, struct.pack(">II", 1 << 20, 0))
        assert opening.code(Key.OPEN, estate.vhost.name) == Code.VHOST_REFUSED
        assert changing.expect(Key.SASL_AUTHENTICATE | RESPONSE).take("IH") == (0, Code.CANNOT_CHANGE_USER)
        assert opening.read() is changing.read() is None
