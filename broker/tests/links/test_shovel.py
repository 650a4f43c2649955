"""What a shovel does with messages."""

import os
import socket
from contextlib import ExitStack
from urllib.request import urlopen

import pytest

from harness.cluster import await_cluster
from harness.links import (
    Collector,
    await_shovel,
    local,
    publish_numbers,
    remote,
    set_shovel,
    shovel,
    shovel_value,
)
from harness.lone_node import lone_node
from harness.management import Management, assert_has
from harness.vhost import Vhost
from harness.waiting import eventually


@pytest.mark.parametrize("mode", ["on-confirm", "on-publish", "no-ack"])
def test_messages_reach_another_cluster_in_order(vhost, far, client, mode):
    vhost.queue("quorum")
    far.queue("quorum", "out")
    publish_numbers(client, "q", range(500))
    set_shovel(vhost, local(vhost), remote(far), ack_mode=mode, src_prefetch_count=50)
    collector = Collector(far.connect(), "out")
    collector.expect_all(range(500))
    assert collector.numbers == list(range(500))
    eventually(lambda: (vhost.describe()["messages"], shovel(vhost)["forwarded"]), (0, 500))
    for node in vhost.nodes:
        shown = Management(node.http).get(f"shovels/vhost/{vhost}/s")
        assert_has(
            shown, {"state": "running", "src_queue": "q", "dest_uri": remote(far, account="guest:****")}
        )


def test_a_message_is_unchanged_however_odd(vhost, far, client):
    vhost.queue("classic")
    body, headers = os.urandom(3_000_000), {"z": b"\xff", "a": {"b": [1, None]}}
    client.publish("q", [body, b""], headers=headers, correlation_id=b"\xff\xfe", priority=3, user_id="guest")
    set_shovel(
        vhost, local(vhost), remote(far) + "?frame_max=8192", dest_queue_args={"x-queue-type": "quorum"}
    )
    await_shovel(vhost, "running")
    reader = far.connect()
    first, second = reader.take("out"), reader.take("out")
    assert (first.body == body, second.body, far.describe("out")["type"]) == (True, b"", "quorum")
    assert list(first.headers.items())[:2] == list(headers.items())
    assert_has(vars(first.properties), {"correlation_id": b"\xff\xfe", "priority": 3, "user_id": "guest"})


def test_links_take_turns_with_messages_larger_than_their_memory(tmp_path):
    with lone_node(tmp_path, WARREN_MEMORY_ALARM_BYTES=str(160 << 20)) as node, ExitStack() as stack:
        home = Vhost([node], stack)
        for name in "abcd":
            home.queue("classic", name)
            home.connect().publish(name, [b"x" * 12_000_000] * 2)
        for name in "abcd":
            set_shovel(home, local(home), local(home), name, src_queue=name)
        eventually(lambda: [shovel(home, name).get("forwarded") for name in "abcd"], [2] * 4)


def test_headers_and_properties_are_added_and_cc_makes_no_copy(vhost, client):
    vhost.queue("classic")
    client.publish("q", "a", headers={"CC": ["other"]}, app_id="old", type="kept")
    vhost.queue("classic", "other")
    more = {"dest_add_forward_headers": True, "add_timestamp_header": True}
    set_shovel(vhost, local(vhost), local(vhost), dest_publish_properties={"app_id": "new"}, **more)
    await_shovel(vhost, "running")
    message = client.take("out")
    assert (message.properties.app_id, message.properties.type) == ("new", "kept")
    assert_has(message.headers["x-shovelled"][0], {"shovel-name": "s", "src-queue": "q", "dest-queue": "out"})
    assert message.headers["x-shovelled-timestamp"] > 0 and message.headers["x-original-cc"] == ["other"]
    assert client.get("other") is None


def test_an_exchange_is_shovelled_through_an_outage_and_its_queue_goes_with_the_shovel(vhost, far, cable_to):
    cable, writer = cable_to(far), far.connect()
    vhost.queue("classic", "out")
    vhost.home.channel.queue_bind("out", "amq.direct", "eu.paid")
    ends = {"src_exchange": "amq.topic", "src_exchange_key": "eu.*", "dest_exchange": "amq.direct"}
    set_shovel(vhost, remote(far, cable.address), local(vhost), src_queue=None, dest_queue=None, **ends)
    await_shovel(vhost, "running")
    cable.unplug()
    await_shovel(vhost, "terminated", "source")
    writer.publish("us.paid", "x", "amq.topic")
    writer.publish("eu.paid", "ab", "amq.topic")
    cable.is_plugged = True
    vhost.home.expect("out", "ab")
    vhost.api.delete(f"shovels/vhost/{vhost}/s")
    eventually(lambda: far.api.names(f"queues/{far}"), [])


@pytest.mark.parametrize("obstacle", ["refuses", "no route", "NOT_FOUND", "source is lost too"])
def test_what_the_destination_does_not_take_outlasts_the_delivery_limit(
    vhost, far, client, cable_to, obstacle
):
    cable = cable_to(vhost)
    vhost.queue("quorum", delivery_limit=1)
    client.publish("q", "abcde")
    far.queue("classic", "out")
    channel = far.home.channel
    if obstacle != "NOT_FOUND":
        channel.exchange_declare("e", "fanout")
    if obstacle == "refuses":
        channel.queue_bind("out", "e")
        far.policy(pattern="^out$", max_length=0, overflow="reject-publish")
    set_shovel(vhost, remote(vhost, cable.address), remote(far), dest_queue=None, dest_exchange="e")
    await_shovel(vhost, "terminated", obstacle.replace("source is lost too", "no route"))
    if obstacle == "source is lost too":
        eventually(lambda: shovel(vhost)["pending"], 5)
        cable.unplug()
        eventually(lambda: shovel(vhost)["pending"], 1)
        cable.is_plugged = True
    assert vhost.describe()["messages"] == 5
    far.api.status("DELETE", f"policies/{far}/p")
    channel.exchange_declare("e", "fanout")
    channel.queue_bind("out", "e")
    eventually(lambda: vhost.describe()["messages"], 0)
    assert {message.text for message in iter(lambda: far.home.get("out"), None)} == set("abcde")
    await_shovel(vhost, "running")


def test_only_the_unroutable_among_equal_bodies_is_kept(vhost, client):
    vhost.queue("classic")
    vhost.queue("classic", "out")
    client.channel.queue_bind("out", "amq.headers", arguments={"to": "here"})
    for place in ["here", "nowhere", "here"]:
        client.publish("q", "a", headers={"to": place})
    set_shovel(vhost, local(vhost), local(vhost), dest_queue=None, dest_exchange="amq.headers")
    client.expect("out", "aa")
    eventually(lambda: vhost.describe()["messages"], 1)
    client.channel.queue_bind("out", "amq.headers", arguments={"to": "nowhere"})
    assert client.take("out").headers["to"] == "nowhere"


def test_a_message_that_is_too_large_stops_the_shovel_at_its_first_delivery(vhost, client, tmp_path):
    vhost.queue("quorum")
    client.publish("q", [bytes(200_000)])
    with ExitStack() as stack:
        home = Vhost([stack.enter_context(lone_node(tmp_path, WARREN_MAX_MESSAGE_BYTES="150000"))], stack)
        set_shovel(home, remote(vhost), local(home))
        await_shovel(home, "terminated", "waits to be restarted")
        eventually(lambda: home.api.get("connections"), [])
    assert client.take("q").method.redelivered


def test_a_deleted_destination_queue_is_declared_again(vhost, client):
    set_shovel(vhost, local(vhost), local(vhost))
    await_shovel(vhost, "running")
    client.channel.queue_delete("out")
    client.publish("q", "ab")
    eventually(lambda: client.has_queue("out"))
    client.expect("out", "ab")


@pytest.mark.parametrize("side", ["source", "destination"])
def test_nothing_is_lost_when_the_link_is_cut_under_load(vhost, far, cable_to, side):
    cable = cable_to(far)
    source, destination = (far, vhost) if side == "source" else (vhost, far)
    source.queue("quorum")
    destination.queue("quorum", "out")
    publish_numbers(source.home, "q", range(4000))
    uris = {far: remote(far, cable.address), vhost: local(vhost)}
    cable.cut_after(700_000)
    set_shovel(
        vhost, uris[source], uris[destination], src_prefetch_count=200, src_delete_after="queue-length"
    )
    eventually(lambda: cable.cuts, 1)
    cable.cut_after(700_000)
    await_shovel(vhost, None)
    assert (cable.cuts, source.describe()["messages"]) == (2, 0)
    Collector(destination.connect(), "out").expect_all(range(4000))


def test_a_shovel_moves_when_its_node_is_killed(vhost, far, far_cluster):
    far.queue("quorum")
    vhost.queue("quorum", "out")
    publish_numbers(far.home, "q", range(3000))
    vhost.policy(pattern="^out$", max_length=1000, overflow="reject-publish")
    set_shovel(far, local(far), remote(vhost), src_prefetch_count=100, src_delete_after="queue-length")
    await_shovel(far, "terminated", "refuses")
    name = shovel(far)["node"]
    far.api = Management(next(it for key, it in far_cluster.items() if key != name).node.http)
    vhost.api.delete(f"policies/{vhost}/p")
    far_cluster[name].kill()
    try:
        Collector(vhost.connect(), "out").expect_all(range(3000))
        await_shovel(far, None)
        assert far.describe()["messages"] == 0
    finally:
        far_cluster[name].start()
        await_cluster(far_cluster.values())


@pytest.mark.parametrize(
    ("limit", "moved", "left"), [(2, "ab", "cd"), ("queue-length", "abcd", ""), (0, "", "abcd")]
)
def test_a_one_off_moves_its_share_and_deletes_itself(vhost, client, kind, limit, moved, left):
    vhost.queue(kind)
    client.publish("q", "abcd")
    set_shovel(vhost, local(vhost), local(vhost), src_delete_after=limit)
    await_shovel(vhost, None)
    client.expect("out", moved)
    client.expect("q", left)
    assert vhost.api.get(f"parameters/shovel/{vhost}") == []


def test_an_owned_one_off_stays_finished(vhost, api, client):
    vhost.queue("classic")
    client.publish("q", "ab")
    user, path = vhost.user(), f"parameters/shovel/{vhost}/s"

    def put(password):
        value = shovel_value(
            remote(vhost, account=f"{user}:{password}"), local(vhost), delete_after="queue-length"
        )
        return api.status("PUT", path, value, x_warren_owner="ns/shovel")

    assert put("secret") == 201
    await_shovel(vhost, "finished")
    client.publish("q", "c")
    assert (put("secret"), put("rotated")) == (204, 204)
    assert api.status("DELETE", f"shovels/vhost/{vhost}/s/restart") == 409
    assert_has(shovel(vhost), {"state": "finished", "forwarded": 2, "warren_owner": "ns/shovel"})
    assert api.get(f"definitions/{vhost}")["parameters"] == []
    client.expect("q", "c")


def test_a_stream_is_resumed_where_it_was_cut(vhost, far, cable_to):
    cable = cable_to(far)
    far.queue("stream")
    far.home.publish("q", "ab")
    set_shovel(
        vhost, remote(far, cable.address), local(vhost), src_consumer_args={"x-stream-offset": "first"}
    )
    await_shovel(vhost, "running")
    vhost.home.expect("out", "ab")
    cable.unplug()
    await_shovel(vhost, "terminated")
    far.home.publish("q", "c")
    cable.is_plugged = True
    assert vhost.home.take("out").text == "c"


def test_any_uri_of_a_list_will_do_and_no_delay_means_no_second_try(vhost, far, cable_to):
    dead = cable_to(far)
    dead.unplug()
    set_shovel(vhost, [remote(far, dead.address), remote(far)], local(vhost), reconnect_delay=0)
    set_shovel(vhost, remote(far, dead.address), local(vhost), "once", reconnect_delay=0)
    await_shovel(vhost, "running")
    await_shovel(vhost, "terminated", dead.address, "once")
    dead.is_plugged = True
    vhost.api.delete(f"shovels/vhost/{vhost}/once/restart")
    await_shovel(vhost, "running", name="once")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak AMQP"),
        (b"\x01\x00\x00\x00\x00\x00\x05\x00\x0a\x00\x0a\x00\xce", "malformed"),
        (b"\x03\x00\x01\x00\x00\x00\x01a\xce", "out of turn"),
        (b"", "no answer in time"),
    ],
)
def test_a_peer_that_is_no_broker_is_reported(vhost, answer, reason):
    with socket.create_server(("127.0.0.1", 0)) as server:
        uri = f"amqp://127.0.0.1:{server.getsockname()[1]}?connection_timeout=1000"
        set_shovel(vhost, uri, local(vhost), reconnect_delay=0)
        with server.accept()[0] as peer:
            peer.sendall(answer)
            await_shovel(vhost, "terminated", reason)


def test_metrics_count_states_and_messages(far, far_cluster):
    far.queue("classic")
    far.home.publish("q", "abc")
    set_shovel(far, local(far), local(far))
    eventually(lambda: (shovel(far)["forwarded"], shovel(far)["state"]), (3, "running"))
    address = far_cluster[shovel(far)["node"]].listeners["metrics"]
    totals, each = (
        urlopen(f"http://{address}/metrics{path}").read().decode() for path in ("", "/per-object")
    )
    labels = f'kind="shovel",vhost="{far}",name="s",upstream=""'
    assert 'warren_links{kind="shovel",state="running"} 1' in totals
    assert f"warren_link_messages_forwarded_total{{{labels}}} 3" in each
