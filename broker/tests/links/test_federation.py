"""Federated exchanges and queues between Warren's clusters."""

import pytest

from harness.cluster import await_cluster
from harness.links import Collector, await_links, federate, local, publish_numbers, remote, set_upstream
from harness.management import Management, assert_has
from harness.waiting import eventually


def listen(home, *keys, kind="classic"):
    home.home.channel.exchange_declare("e", "topic", durable=True)
    home.queue(kind, "out")
    for key in keys:
        home.home.channel.queue_bind("out", "e", key)


def keys_bound_by_links(home):
    bindings = home.api.get(f"exchanges/{home}/e/bindings/source")
    return sorted(it["routing_key"] for it in bindings if "x-bound-from" in it["arguments"])


@pytest.mark.parametrize("options", [{}, {"bind_nowait": True, "channel_use_mode": "single"}])
def test_bindings_go_up_and_messages_come_down(vhost, far, options):
    listen(vhost, "a.*")
    federate(vhost, remote(far), **options)
    assert (far.api.get(f"exchanges/{far}/e")["type"], keys_bound_by_links(far)) == ("topic", ["a.*"])
    far.home.publish("b.1", "x", "e")
    far.home.publish("a.1", "a", "e", user_id="guest")
    (message,) = vhost.home.expect("out", "a")
    assert (message.method.routing_key, message.properties.user_id) == ("a.1", None)
    stop = {"uri": f"amqp://{far.nodes[0].amqp}/{far}", "exchange": "e", "vhost": far.name}
    assert_has(message.headers["x-received-from"][0], stop)
    (link,) = vhost.api.get(f"federation-links/{vhost}")
    assert_has(
        link,
        {"type": "exchange", "exchange": "e", "upstream": "up", "uri": remote(far, account="guest:****")},
    )

    vhost.home.channel.queue_bind("out", "e", "b.*")
    vhost.home.channel.queue_unbind("out", "e", "a.*")
    eventually(lambda: keys_bound_by_links(far), ["b.*"])
    vhost.api.delete(f"policies/{vhost}/federation")
    eventually(lambda: (far.api.names(f"queues/{far}"), keys_bound_by_links(far)), ([], []))


def test_bindings_travel_as_far_as_max_hops_and_a_ring_makes_no_copies(vhost, far):
    ring = [vhost, far, vhost.sibling()]
    for number, home in enumerate(ring):
        listen(home, f"only{number}", "all")
    for home, upstream in zip(ring, ring[1:] + ring[:1], strict=True):
        federate(home, remote(upstream), max_hops=5, trust_user_id=True)
    eventually(lambda: keys_bound_by_links(ring[2]), ["all", "all", "only0", "only1"])
    ring[2].home.publish("only0", "a", "e", user_id="guest")
    (message,) = ring[0].home.expect("out", "a")
    assert (len(message.headers["x-received-from"]), message.properties.user_id) == (2, "guest")
    ring[2].home.publish("all", "bc", "e")
    for home in ring:
        home.home.expect("out", "bc")

    set_upstream(ring[0], remote(ring[1]), max_hops=1)
    eventually(lambda: keys_bound_by_links(ring[2]), ["all", "only1"])
    ring[2].home.publish("all", "d", "e")
    ring[1].home.expect("out", "d")
    ring[1].home.publish("all", "e", "e")
    ring[0].home.expect("out", "e")


def test_a_set_gives_a_link_for_each_member(vhost, far):
    other = vhost.sibling()
    listen(vhost, "#")
    set_upstream(vhost, remote(far), "one")
    set_upstream(vhost, local(other), "two")
    members = [{"upstream": "one", "exchange": "amq.topic"}, {"upstream": "two"}, {"upstream": "absent"}]
    vhost.api.put(f"parameters/federation-upstream-set/{vhost}/both", {"value": members})
    vhost.policy(pattern="^e$", apply_to="exchanges", federation_upstream_set="both")
    await_links(vhost, ["running"] * 2)
    far.home.publish("k", "a", "amq.topic")
    vhost.home.expect("out", "a")
    other.home.publish("k", "b", "e")
    vhost.home.expect("out", "b")
    vhost.policy(pattern="^e$", apply_to="exchanges", federation_upstream_set="all")
    assert [it["upstream_exchange"] for it in vhost.api.get(f"federation-links/{vhost}")] == ["e", "e"]


def test_an_exchange_loses_nothing_when_cut_and_forgets_what_was_unbound_meanwhile(vhost, far, cable_to):
    cable = cable_to(far)
    listen(vhost, "k", "old", kind="quorum")
    federate(vhost, remote(far, cable.address), prefetch_count=100, queue_type="quorum")
    cable.cut_after(500_000)
    publish_numbers(far.home, "k", range(2000), "e")
    eventually(lambda: cable.cuts, 1)
    cable.unplug()
    await_links(vhost, ["error"])
    assert len(vhost.api.get(f"federation-links/{vhost}/state/down")) == 1
    vhost.home.channel.queue_unbind("out", "e", "old")
    cable.is_plugged = True
    for first in range(2000, 4000, 100):
        publish_numbers(far.home, "k", range(first, first + 100), "e")
    Collector(vhost.connect(), "out").expect_all(range(4000))
    assert keys_bound_by_links(far) == ["k"]


def test_new_queue_settings_wait_for_the_backlog(vhost, far, cable_to):
    cable = cable_to(far)
    listen(vhost, "k")
    federate(vhost, remote(far, cable.address))
    cable.unplug()
    await_links(vhost, ["error"])
    far.home.publish("k", "ab", "e")
    set_upstream(vhost, remote(far), queue_type="quorum", message_ttl=60_000)
    vhost.home.expect("out", "ab")
    eventually(lambda: [it["type"] for it in far.api.get(f"queues/{far}")], ["quorum"])


def test_a_link_moves_when_its_node_is_killed(vhost, far, far_cluster):
    listen(far, "k", kind="quorum")
    federate(far, remote(vhost), prefetch_count=10)
    name = far.api.get(f"federation-links/{far}")[0]["node"]
    survivor = next(index for index, key in enumerate(far_cluster) if key != name)
    far.api = Management(far.nodes[survivor].http)
    publish_numbers(vhost.home, "k", range(1000), "e")
    far_cluster[name].kill()
    try:
        publish_numbers(vhost.home, "k", range(1000, 1500), "e")
        Collector(far.connect(node=survivor), "out").expect_all(range(1500))
        assert far.api.get(f"federation-links/{far}")[0]["node"] != name
    finally:
        far_cluster[name].start()
        await_cluster(far_cluster.values())


def test_a_queue_pulls_only_while_its_consumers_are_hungry(vhost, far, client, kind):
    vhost.queue(kind)
    far.queue(kind)
    publish_numbers(far.home, "q", range(300))
    federate(vhost, remote(far), "queues", prefetch_count=10)
    assert_has(far.describe(), {"messages": 300, "consumers": 0})
    consumer = client.consume("q", prefetch=5)
    first = consumer.wait(5)[0]
    assert (first.headers["x-original-routing-key"], first.headers["x-received-from"][0]["visit-count"]) == (
        "q",
        1,
    )
    eventually(lambda: [far.describe()[key] for key in ("consumers", "messages_unacknowledged")], [0, 0])
    assert far.describe()["messages"] >= 270
    consumer.channel.close()
    collector = Collector(client, "q")
    collector.expect_all(range(300))
    assert len(collector.numbers) == 300


def test_two_queues_that_pull_from_each_other_serve_whoever_consumes(vhost, far):
    for home, upstream in [(vhost, far), (far, vhost)]:
        home.queue("classic")
        federate(home, remote(upstream), "queues")
    far.home.publish("q", "ab")
    consumer = vhost.connect().consume("q", auto_ack=True)
    consumer.expect("ab")
    far.home.publish("q", "c")
    consumer.expect("abc")
    assert vhost.describe()["consumers"] == 1


def test_a_queue_loses_nothing_when_cut(vhost, far, client, cable_to):
    cable = cable_to(far)
    vhost.queue("quorum")
    far.queue("quorum")
    publish_numbers(far.home, "q", range(3000))
    federate(vhost, remote(far, cable.address), "queues", prefetch_count=200)
    cable.cut_after(600_000)
    Collector(client, "q").expect_all(range(3000))
    assert cable.cuts == 1


def test_a_stream_says_that_it_is_not_federated(vhost):
    vhost.queue("stream")
    set_upstream(vhost, local(vhost))
    vhost.policy(federation_upstream="up")
    assert "'federation-upstream' has no effect" in str(vhost.describe())
    assert vhost.api.get(f"federation-links/{vhost}") == []
