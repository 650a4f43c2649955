"""Streams and super streams in the management API."""

import pytest

from harness.management import assert_has
from harness.waiting import eventually


@pytest.fixture
def route(vhost):
    return f"stream/super-streams/{vhost}/s"


@pytest.fixture
def own_route(vhost):
    return f"warren/super-streams/{vhost}/s"


def orders(vhost):
    bindings = vhost.api.get(f"exchanges/{vhost}/s/bindings/source")
    return {
        it["destination"]: (it["routing_key"], it["arguments"]["x-stream-partition-order"]) for it in bindings
    }


def test_a_stream_is_on_every_node_and_counts_what_it_retains(vhost, client):
    vhost.queue("stream")
    client.publish("q", "abc")
    nodes = vhost.api.names("nodes")

    def shown():
        stream = vhost.describe()
        return [stream.get(field) for field in ("type", "state", "messages")], sorted(stream["online"])

    eventually(shown, (["stream", "running", 3], nodes))
    assert sorted(vhost.describe()["members"]) == nodes and vhost.describe()["leader"] in nodes
    assert vhost.api.status("DELETE", f"queues/{vhost}/q/contents") == 400


def test_a_vhost_can_default_to_streams(vhost, api):
    api.put(f"vhosts/{vhost}", {"default_queue_type": "stream"})
    api.put(f"queues/{vhost}/q", {"durable": True})
    assert vhost.describe()["type"] == "stream"


def test_a_stream_takes_the_first_policy_without_a_foreign_key(vhost):
    vhost.queue("stream")
    vhost.policy("own", apply_to="streams", max_age="1h")
    vhost.policy("foreign", priority=1, max_age="2h", max_length=1)
    vhost.policy("quorum", priority=2, apply_to="quorum_queues", max_length_bytes=1)
    eventually(lambda: vhost.describe().get("effective_policy_definition"), {"max-age": "1h"})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"partitions": 2}, {"s-0": ("0", 0), "s-1": ("1", 1)}),
        ({"binding-keys": "us, eu"}, {"s-us": ("us", 0), "s-eu": ("eu", 1)}),
    ],
)
def test_a_super_stream_is_made_once(vhost, api, route, body, expected):
    arguments = {"max-age": "1h", "max-length-bytes": "5000"}
    assert api.status("PUT", route, body | {"arguments": arguments}) == 204
    assert orders(vhost) == expected
    assert_has(vhost.describe(min(expected))["arguments"], {"x-max-age": "1h", "x-max-length-bytes": 5000})
    assert api.status("PUT", route, body) == 400


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"partitions": 0},
        {"partitions": "many"},
        {"partitions": 1, "binding-keys": "a"},
        {"binding-keys": "a,taken"},
        pytest.param({"partitions": 2**62}, marks=pytest.mark.since_4_3),
        pytest.param({"partitions": 1, "arguments": {"max-age": "soon"}}, marks=pytest.mark.differs),
        pytest.param({"partitions": 1, "arguments": {"max-length": 1}}, marks=pytest.mark.differs),
    ],
)
def test_a_refused_super_stream_leaves_nothing(vhost, api, route, body):
    vhost.queue("classic", "s-taken")
    assert api.status("PUT", route, body) == 400
    assert api.names(f"queues/{vhost}") == ["s-taken"]
    assert api.status("GET", f"exchanges/{vhost}/s") == 404


@pytest.mark.differs
@pytest.mark.parametrize(
    "rights", [{"configure": "^s$"}, {"configure": "^s-"}, {"write": "^s$"}, {"read": "^s-"}]
)
def test_making_and_deleting_take_rights_on_every_piece(vhost, api, route, own_route, rights):
    limited = api.login(vhost.user("management", **rights))
    assert limited.status("PUT", route, {"partitions": 1}) == 401
    assert limited.status("PUT", own_route, {"binding_keys": ["0"]}) == 401
    permitted = api.login(vhost.user("management"))
    permitted.put(route, {"partitions": 1})
    assert limited.status("DELETE", f"{route}?if-empty=true") == 401
    assert api.names(f"queues/{vhost}") == ["s-0"]
    assert [permitted.status("DELETE", route) for _ in range(2)] == [204, 404]
    assert api.names(f"queues/{vhost}") == []


@pytest.mark.differs
def test_leaders_are_spread_and_count_towards_their_nodes(vhost, api, route, own_route):
    nodes = api.names("nodes")
    api.put(route, {"partitions": len(nodes)})
    assert sorted(it["leader"] for it in api.get(own_route)["partitions"]) == nodes
    assert all(
        node["replicas"] >= len(nodes) and node["leaders"] for node in api.get("warren/cluster")["nodes"]
    )


@pytest.mark.differs
def test_new_retention_trims_a_partition_that_exists(vhost, api, client, own_route):
    arguments = {"x-stream-max-segment-size-bytes": 1}
    assert api.status("PUT", own_route, {"binding_keys": ["a"], "arguments": arguments}) == 201
    for body in "xyz":
        client.publish("a", body, "s")
    assert_has(vhost.describe("s-a"), {"messages": 3, "segments": 3, "committed_offset": 2})
    api.put(own_route, {"binding_keys": ["a", "b"], "arguments": arguments | {"x-max-length-bytes": 1}})
    assert orders(vhost) == {"s-a": ("a", 0), "s-b": ("b", 1)}
    eventually(lambda: vhost.describe("s-a")["warren_first_offset"], 2)
    refusal = api.request("PUT", own_route, {"binding_keys": ["a"]})
    assert refusal.status == 400 and "cannot shrink" in refusal.json["reason"]


@pytest.mark.differs
def test_one_message_spares_every_partition(vhost, api, client, route):
    api.put(route, {"partitions": 2})
    client.publish("1", "a", "s")
    refusal = api.request("DELETE", f"{route}?if-empty=true")
    assert (refusal.status, refusal.json["error"]) == (400, "not_empty")
    client.publish("0", "b", "s")
    assert [vhost.describe(name)["messages"] for name in ("s-0", "s-1")] == [1, 1]


@pytest.mark.differs
def test_an_owner_deletes_only_its_own_streams(vhost, api, own_route):
    assert api.status("PUT", own_route, {"binding_keys": ["a"]}, x_warren_owner="first") == 201
    vhost.queue("stream", "copy")
    vhost.home.channel.queue_bind("copy", "s", "a")
    assert api.status("DELETE", f"{own_route}?if-empty=true", x_warren_owner="second") == 409
    assert api.names(f"queues/{vhost}") == ["copy", "s-a"]
    assert api.status("DELETE", own_route, x_warren_owner="first") == 204
    assert api.names(f"queues/{vhost}") == ["copy"]


def test_a_streams_stored_offsets_are_shown(vhost, streams):
    streams.create()
    vhost.home.publish("q", "ab")
    streams.admin.store_offset("q", "reader", 1)
    path = f"stream/{vhost}/q/tracking"
    eventually(lambda: vhost.api.get(path)["offsets"], {"reader": 1})
    assert list(vhost.api.get(f"{path}?type=writer")) == ["writers"]
