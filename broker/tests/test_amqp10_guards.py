"""Permissions, limits, quotas, alarms and the management API, for AMQP 1.0 connections."""

import os
import time
from contextlib import ExitStack

import pytest
from rabbitmq_amqp_python_client import AmqpMessageRejectedException, symbol
from rabbitmq_amqp_python_client.qpid.proton import Described

from harness.amqp10 import Amqp10
from harness.amqp10_wire import Amqp10Wire, composite, data, encode, section
from harness.lone_node import lone_node
from harness.management import assert_has, escape
from harness.tls import Certificates, tls_node
from harness.vhost import EVERYTHING, Vhost
from harness.waiting import eventually
from test_alarms import FILLABLE, fill_memory

OWN_NODE = pytest.mark.skipif("WARREN_BIN" not in os.environ, reason="needs a node of its own")
UNAUTHORIZED = "amqp:unauthorized-access"


@pytest.fixture
def start(tmp_path):
    def start(**settings):
        return Amqp10(Vhost([stack.enter_context(lone_node(tmp_path, **settings))], stack), stack)

    with ExitStack() as stack:
        yield start


def connection_of(api, user):
    eventually(lambda: len(api.get(f"connections/username/{user}")), 1)
    return f"connections/{escape(api.get(f'connections/username/{user}')[0]['name'])}"


def publish_anonymously(wire, **properties):
    wire.sender(None)
    wire.transfer(encode(composite("properties", to="/queues/q", **properties)) + data(b"a"))


@pytest.mark.parametrize(
    "lacking, attempt",
    [
        ("write", lambda wire: wire.attach_sender("/queues/q")),
        ("write", publish_anonymously),
        ("read", lambda wire: wire.attach_receiver("/queues/q")),
        ("read", lambda wire: wire.attach_receiver("/topic/a")),
        ("configure", lambda wire: wire.attach_sender("/queue/new")),
        ("configure", lambda wire: publish_anonymously(wire, user_id=b"guest")),
    ],
)
def test_links_need_permission(vhost, amqp10, client, lacking, attempt):
    vhost.queue("classic")
    wire = amqp10.wire(vhost.user(**{lacking: ""}))
    attempt(wire)
    assert wire.failure() == UNAUTHORIZED
    client.expect_ready("q", 0)


def test_topic_permissions_apply(vhost, amqp10, api):
    user = vhost.user()
    api.put(f"topic-permissions/{vhost}/{user}", {"exchange": "amq.topic", "write": "^mine$", "read": ""})
    wire = amqp10.wire(user)
    wire.sender("/exchange/amq.topic")
    assert wire.publish(encode(composite("properties", subject="mine")) + data(b"a")).kind == "released"
    wire.transfer(encode(composite("properties", subject="theirs")) + data(b"a"))
    assert wire.failure() == UNAUTHORIZED


@pytest.mark.parametrize(
    "lacking, method, path, body",
    [
        ("configure", "PUT", "/queues/new", {}),
        ("configure", "DELETE", "/queues/q", None),
        ("read", "DELETE", "/queues/q/messages", None),
        ("configure", "PUT", "/exchanges/new", {}),
        (
            "write",
            "POST",
            "/bindings",
            {"source": "amq.direct", "destination_queue": "q", "binding_key": "", "arguments": {}},
        ),
    ],
)
def test_management_needs_permission(vhost, amqp10, client, lacking, method, path, body):
    vhost.queue("classic")
    client.publish("q", "a")
    wire = amqp10.wire(vhost.user(**{lacking: ""}))
    wire.request(method, path, body)
    assert wire.failure() == UNAUTHORIZED
    client.expect("q", "a")


@pytest.mark.differs
def test_a_vhost_needs_permission(vhost, amqp10):
    wire = amqp10.dial()
    assert wire.log_in(vhost.user(permitted=False), "secret") == 0
    answer = wire.open(vhost.name)
    assert (answer if answer.kind == "close" else wire.expect("close")).error.condition == "amqp:not-allowed"


@pytest.mark.differs
def test_losing_rights_ends_a_consumer_and_then_the_connection(vhost, amqp10, api, client):
    vhost.queue("quorum")
    client.publish("q", "a")
    user = vhost.user()
    wire = amqp10.wire(user)
    wire.receiver("/queues/q", credit=5)
    wire.expect("transfer")
    api.put(f"permissions/{vhost}/{user}", EVERYTHING | {"read": ""})
    assert wire.failure() == UNAUTHORIZED
    client.expect("q", "a")
    api.delete(f"users/{user}")
    assert wire.failure() == "amqp:connection:forced"


@pytest.mark.differs
def test_limits_count_connections_and_sessions_across_nodes(vhost, amqp10, api):
    user = vhost.user()
    api.put(f"user-limits/{user}/max-connections", {"value": 2})
    api.put(f"user-limits/{user}/max-channels", {"value": 2})
    assert vhost.connect(user, node=0).channel.is_open
    wire, surplus = amqp10.wire(user), amqp10.dial()
    assert surplus.log_in(user, "secret") == 0
    surplus.open(vhost.name)
    assert surplus.failure() == "amqp:not-allowed"
    wire.send("begin", channel=1, next_outgoing_id=0, incoming_window=1, outgoing_window=1)
    assert wire.failure() == "amqp:not-allowed"


def test_the_api_shows_sessions_and_closes_the_connection(vhost, amqp10, api, client):
    vhost.queue("classic")
    client.publish("q", "a")
    user = vhost.user()
    wire = amqp10.wire(user)
    wire.sender("/queues/q")
    wire.receiver("/queues/q", credit=3)
    wire.expect("transfer")
    connection = connection_of(api, user)
    assert_has(api.get(connection), {"protocol": "AMQP 1-0", "vhost": vhost.name, "auth_mechanism": "PLAIN"})
    [session] = api.get(f"{connection}/sessions")
    assert_has(session, {"channel_number": 0, "outgoing_unsettled_deliveries": 1})
    assert_has(session["incoming_links"][0], {"link_name": "link-0", "target_address": "/queues/q"})
    assert_has(session["outgoing_links"][0], {"queue_name": "q", "credit": 2, "send_settled": False})
    api.delete(connection)
    wire.expect("close")


@pytest.mark.differs
def test_a_full_vhost_rejects_and_a_fast_publisher_loses_nothing_by_leaving(vhost, amqp10, api, client):
    vhost.queue("quorum")
    api.put(f"vhost-limits/{vhost}/max-publish-rate", {"value": 20})
    wire, began = amqp10.wire(), time.monotonic()
    wire.sender("/queues/q")
    for _ in range(50):
        wire.transfer(data(b"a"), settled=True)
    wire.send("close")
    wire.expect("close")
    assert time.monotonic() - began > 1
    client.expect_ready("q", 50)
    api.put(f"vhost-limits/{vhost}/max-stored-bytes", {"value": 10})
    with pytest.raises(AmqpMessageRejectedException, match="quota"):
        amqp10.publish("/queues/q", "b")


@pytest.mark.differs
def test_annotations_have_a_limit(vhost, amqp10, client):
    vhost.queue("quorum")
    client.publish("q", "a")
    wire = amqp10.wire()
    wire.receiver("/queues/q", credit=2)
    for key in ("x-first", "x-second"):
        wire.settle(wire.expect("transfer"), "modified", annotations={symbol(key): "v" * 10_000})
    assert wire.failure() == "amqp:resource-limit-exceeded"
    assert set(client.expect("q", "a")[0].headers) == {"x-first", "x-acquired-count"}


@OWN_NODE
def test_an_alarm_holds_publishes_and_the_same_session_goes_on_consuming(start):
    amqp10 = start(**FILLABLE)
    vhost, user = amqp10.vhost, amqp10.vhost.user()
    vhost.queue("quorum")
    vhost.home.publish("q", "a")
    wire = amqp10.wire(user)
    wire.sender("/queues/q")
    wire.receiver("/queues/q")
    ballast = fill_memory(vhost)
    eventually(lambda: vhost.api.get("nodes")[0]["mem_alarm"])
    wire.transfer(data(b"b" * 100_000))
    eventually(lambda: vhost.api.get(connection_of(vhost.api, user))["state"], "blocked")
    wire.grant(1)
    wire.settle(wire.expect("transfer"), "accepted")
    eventually(lambda: vhost.describe()["messages"], 0)
    assert vhost.api.get(connection_of(vhost.api, user))["state"] == "blocked"
    ballast.close()
    assert wire.expect("disposition").state.kind == "accepted"


@OWN_NODE
def test_purging_can_need_configure_and_is_audited_and_traffic_is_counted(start):
    amqp10 = start(WARREN_PURGE_NEEDS_CONFIGURE="true")
    vhost = amqp10.vhost
    vhost.queue("classic")
    amqp10.publish("/queues/q", "ab")
    reader = amqp10.wire(vhost.user(configure=""))
    reader.request("DELETE", "/queues/q/messages", None)
    assert reader.failure() == UNAUTHORIZED
    assert amqp10.connection.management().purge_queue("q") == 2
    assert [it["user"] for it in vhost.api.get("warren/audit") if it["action"] == "purge_queue"] == ["guest"]
    assert_has(vhost.api.get("overview")["message_stats"], {"publish": 2, "confirm": 2})


@OWN_NODE
def test_anonymous_can_be_turned_off_guessing_is_slowed_and_silence_ends_a_connection(start):
    amqp10 = start(WARREN_ANONYMOUS_LOGIN_USER="none", WARREN_HEARTBEAT_SECONDS="1")
    silent, wire, user = amqp10.wire(), amqp10.dial(), amqp10.vhost.user()
    assert (wire.log_in("", "", "ANONYMOUS"), wire.mechanisms) == (1, {"PLAIN"})
    began = time.monotonic()
    assert {amqp10.dial().log_in(user, f"guess {n}") for n in range(13)} == {1}
    assert time.monotonic() - began > 1
    assert set(silent.reader.read()) <= {0, 2, 8}


@OWN_NODE
def test_a_certificate_logs_in_over_tls(tmp_path):
    files = Certificates(tmp_path)
    settings = {"WARREN_TLS_CLIENT_CA": str(files.ca_file), "WARREN_TLS_CERTIFICATE_LOGIN": "true"}
    with tls_node(tmp_path / "node", **files.settings | settings) as node, ExitStack() as stack:
        address = f"127.0.0.1:{node.ports['amqp-tls']}"
        wires = [Amqp10Wire(address, files.client(name)) for name in ("guest", "nobody", None)]
        for wire in wires:
            stack.callback(wire.close)
        assert [wire.log_in("", "", "EXTERNAL") for wire in wires] == [0, 1, 1]
        wires[0].open(None)
        wires[0].begin()


def attach_management(wire, handle, role):
    ends = {end: composite(end, address="/management") for end in ("source", "target")}
    wire.send("attach", name="pair", handle=handle, role=role, initial_delivery_count=0, **ends)
    return wire.expect("attach")


def ask(wire, message_id):
    wire.transfer(encode(composite("properties", message_id=message_id, to="/x", subject="GET")) + data(b""))


@OWN_NODE
def test_a_response_that_has_begun_outlasts_another_link_of_its_name(vhost, amqp10):
    wire = amqp10.wire(window=1, max_frame_size=512)
    attach_management(wire, 0, False)
    attach_management(wire, 2, True)
    wire.first_count = attach_management(wire, 1, True).initial_delivery_count
    wire.grant(2)
    ask(wire, "long" * 120)
    pieces = [next(frame for frame in iter(wire.read, None) if frame.kind == "transfer")]
    wire.send("detach", handle=2, closed=True)
    ask(wire, "short")
    wire.window = 10
    wire.flow()
    while b"short" not in pieces[-1].payload:
        pieces += [frame for frame in [wire.read()] if frame.kind == "transfer"]
    assert [bool(piece.more) for piece in pieces] == [True, False, False]
    ask(wire, "x" * 600)
    assert wire.failure() == "amqp:invalid-field"


@OWN_NODE
@pytest.mark.parametrize("capability", ["rabbitmq:volatile-queue", "temporary-queue"])
def test_a_link_that_leaves_at_once_leaves_no_queue(vhost, amqp10, api, capability):
    wire = amqp10.wire()
    for _ in range(200):
        wire.attach_receiver(None, settled=True, dynamic=True, capabilities=symbol(capability))
        wire.send("detach", handle=1, closed=True)
    for _ in range(200):
        wire.expect("attach")
        wire.expect("detach")
    wire.receiver(None, dynamic=True)
    eventually(lambda: len(api.get(f"queues/{vhost}")), 1)


@OWN_NODE
def test_settling_late_is_no_way_past_a_quota(vhost, amqp10, api, client):
    vhost.queue("classic")
    client.publish("q", ["a" * 100])
    api.put(f"vhost-limits/{vhost}/max-stored-bytes", {"value": 10})
    wire = amqp10.wire()
    wire.sender("/queues/q")
    assert wire.publish(data(b"b")).kind == "rejected"
    wire.transfer(data(b"c")[:3], more=True)
    wire.transfer(data(b"c")[3:], settled=True)
    wire.flow(handle=0, delivery_count=2, link_credit=0, echo=True)
    wire.expect("flow")
    client.expect_ready("q", 1)
    api.delete(f"vhost-limits/{vhost}/max-stored-bytes")
    client.expect_ready("q", 2)


@OWN_NODE
def test_a_user_id_of_another_type_is_refused(vhost, amqp10, client):
    vhost.queue("classic")
    wire = amqp10.wire()
    wire.sender("/queues/q")
    wire.transfer(encode(composite("properties", user_id=Described(symbol("x"), b"boss"))) + data(b"a"))
    assert wire.failure() == "amqp:invalid-field"
    client.expect_ready("q", 0)


@OWN_NODE
def test_annotations_that_shrink_messages_do_not_stall_their_consumer(vhost, amqp10):
    vhost.queue("quorum")
    wire, key = amqp10.wire(), symbol("x-note")
    wire.sender("/queues/q")
    for _ in range(40):
        assert wire.publish(section(0x72, {key: "v" * 100_000}) + data(b"a")).kind == "accepted"
    wire.receiver("/queues/q", credit=80)
    for _ in range(80):
        transfer = wire.expect("transfer")
        if len(transfer.payload) > 100_000:
            wire.settle(transfer, "modified", annotations={key: "v"})
        else:
            wire.settle(transfer, "accepted")
    eventually(lambda: vhost.describe()["messages"], 0)


@OWN_NODE
def test_one_disposition_annotates_only_so_many_scattered_deliveries(vhost, amqp10, client):
    vhost.queue("classic")
    client.publish("q", ["a"] * 300)
    wire = amqp10.wire()
    wire.receiver("/queues/q", credit=300)
    for transfer in [wire.expect("transfer") for _ in range(300)][::2]:
        wire.settle(transfer, "accepted")
    state = composite("modified", annotations={symbol("x-note"): "v" * 10_000})
    wire.send("disposition", role=True, first=0, last=299, settled=True, state=state)
    assert wire.failure() == "amqp:resource-limit-exceeded"
    client.expect_ready("q", 150)
