"""For `make rabbitmq-link-tests`. Here `vhost` is in a real RabbitMQ, and `far` in Warren."""

from contextlib import closing

import pytest

from harness.client import Client
from harness.links import Collector, await_shovel, federate, local, publish_numbers, remote, set_shovel
from harness.lone_node import lone_node
from harness.management import Management
from harness.manual import run_page
from harness.waiting import eventually


@pytest.fixture(autouse=True)
def only_on_warren(is_warren):
    assert not is_warren, "run this through broker/tests/rabbitmq"


@pytest.fixture(params=["warren pulls", "rabbitmq pulls"])
def ends(request, vhost, far):
    """The vhost that has the link, and the other."""
    return (far, vhost) if request.param == "warren pulls" else (vhost, far)


def listen(home, *keys):
    home.home.channel.exchange_declare("e", "topic", durable=True)
    home.queue("classic", "out")
    for key in keys:
        home.home.channel.queue_bind("out", "e", key)


def await_binding(home, key):
    eventually(
        lambda: key in [it["routing_key"] for it in home.api.get(f"exchanges/{home}/e/bindings/source")]
    )


@pytest.mark.parametrize("direction", ["from rabbitmq", "to rabbitmq"])
def test_a_shovel_loses_nothing_when_cut(vhost, far, cable_to, direction):
    cable = cable_to(vhost)
    source, destination = (vhost, far) if direction == "from rabbitmq" else (far, vhost)
    source.queue("quorum")
    destination.queue("quorum", "out")
    publish_numbers(source.home, "q", range(2000))
    uris = {vhost: remote(vhost, cable.address), far: local(far)}
    cable.cut_after(500_000)
    set_shovel(far, uris[source], uris[destination], src_prefetch_count=200, src_delete_after="queue-length")
    Collector(destination.connect(), "out").expect_all(range(2000))
    await_shovel(far, None)
    source.home.expect_ready("q", 0)
    assert cable.cuts == 1


def test_what_rabbitmq_cannot_route_is_kept(vhost, far):
    far.queue("quorum")
    listen(vhost, "q")
    far.home.publish("q", "a")
    set_shovel(far, local(far), remote(vhost), dest_queue=None, dest_exchange="e", dest_exchange_key="late")
    await_shovel(far, "terminated", "no route")
    vhost.home.channel.queue_bind("out", "e", "late")
    vhost.home.expect("out", "a")


def test_rabbitmqs_own_shovel_reads_from_warren(vhost, far):
    far.queue("quorum")
    vhost.queue("classic", "out")
    far.home.publish("q", "abc")
    set_shovel(vhost, remote(far), local(vhost))
    vhost.home.expect("out", "abc")


def test_a_federated_exchange_loses_nothing_when_cut(ends, cable_to):
    home, upstream = ends
    cable = cable_to(upstream)
    listen(home, "k")
    federate(home, remote(upstream, cable.address), prefetch_count=100)
    await_binding(upstream, "k")
    cable.cut_after(300_000)
    publish_numbers(upstream.home, "k", range(1500), "e")
    Collector(home.connect(), "out").expect_all(range(1500))
    assert cable.cuts == 1


def test_a_ring_through_both_carries_bindings_and_makes_no_copies(ends):
    ring = [ends[0], ends[1], ends[0].sibling()]
    for number, home in enumerate(ring):
        listen(home, f"only{number}", "all")
    for home, upstream in zip(ring, ring[1:] + ring[:1], strict=True):
        federate(home, remote(upstream), max_hops=5)
    for number, home in enumerate(ring):
        await_binding(home, f"only{(number + 1) % 3}")
    ring[2].home.publish("only0", "a", "e")
    (message,) = ring[0].home.expect("out", "a")
    assert [it["vhost"] for it in message.headers["x-received-from"]] == [ring[1].name, ring[2].name]
    for letter, origin in zip("bcd", ring, strict=True):
        origin.home.publish("all", letter, "e")
        for home in ring:
            home.home.expect("out", letter)


def test_a_federated_queue_waits_for_a_consumer(ends):
    home, upstream = ends
    for it in ends:
        it.queue("classic")
    upstream.home.publish("q", "abc")
    federate(home, remote(upstream), "queues")
    upstream.home.expect_ready("q", 3)
    home.connect().consume("q", auto_ack=True).expect("abc")


def test_the_page_on_migrating_moves_users_policies_and_backlogs(vhost, tmp_path):
    other, user = vhost.sibling(), vhost.user("management", read="^orders$")
    vhost.policy(pattern="^orders$", delivery_limit=7)
    vhost.policy("cap", ".*", operator=True, max_length=100_000)
    set_shovel(other, local(other), local(other), src_queue="idle", dest_queue="idle too")
    backlogs = {(vhost, "orders"): 3000, (vhost, "a b/c"): 500, (vhost, "empty"): 0, (other, "orders"): 40}
    for (home, name), count in backlogs.items():
        home.queue("quorum" if name == "orders" else "classic", name)
        publish_numbers(home.home, name, range(count))
    vhost.queue("stream", "log")
    vhost.home.channel.queue_bind("orders", "amq.topic", "order.*")

    def counts(api):
        shown = {(it["vhost"], it["name"]): it.get("messages") for it in api.get("queues")}
        return {(home, name): shown.get((home.name, name)) for home, name in backlogs}

    eventually(lambda: counts(vhost.api), backlogs)
    eventually(lambda: all("messages" in it for it in vhost.api.get("queues") if it["type"] != "stream"))
    (work := tmp_path / "work").mkdir()
    with lone_node(tmp_path / "warren") as node:
        old = vhost.nodes[0]
        settings = {
            "OLD_API": f"http://guest:guest@{old.http}/api",
            "OLD_AMQP": f"amqp://guest:guest@{old.amqp}",
        }
        run_page("migrating.md", work, settings | {"WARREN_URL": f"http://{node.http}"})
        api = Management(node.http)
        assert counts(api) == backlogs
        eventually(lambda: set(counts(vhost.api).values()), {0})
        orders = api.get(f"queues/{vhost}/orders")
        assert (orders["type"], orders["effective_policy_definition"]) == (
            "quorum",
            {"delivery-limit": 7, "max-length": 100_000},
        )
        with closing(Client(node.amqp, vhost.name, user, "secret")) as application:
            application.publish("order.new", ["3000"], "amq.topic")
            collector = Collector(application, "orders")
            collector.expect_all(range(3001))
            assert collector.numbers == list(range(3001))
