"""Editing a Queue: its arguments, and classic to quorum under traffic."""

import pytest

from harness.broker import Broker, publish, take
from harness.kube import KubectlError, reference
from harness.manifests import Topology, rabbit_cluster
from harness.traffic import Traffic
from harness.waiting import eventually, eventually_equal

topology = Topology("trio")


@pytest.fixture(scope="module")
def broker(module_namespace):
    module_namespace.apply_ready(rabbit_cluster("trio", replicas=3))
    return Broker(module_namespace, "trio")


def status(broker, queue):
    return broker.namespace.get(reference(queue))["status"]


def test_classic_becomes_quorum_under_traffic_and_outlives_its_first_node(broker):
    def queues(kind):
        return [topology.queue(name, type=kind) for name in ("busy", "backlog")]

    namespace, (busy, backlog) = broker.namespace, queues("classic")
    bindings = [topology.binding("amq.fanout", name) for name in ("busy", "backlog")]
    namespace.apply_ready(busy, backlog, *bindings)
    with Traffic(broker, "amq.fanout") as traffic:
        traffic.consume("busy")
        traffic.wait_for_progress()
        namespace.apply_ready(*queues("quorum"))
        for queue in (busy, backlog):
            assert (status(broker, queue)["type"], status(broker, queue)["members"]) == (
                "quorum",
                broker.nodes(3),
            )
        traffic.wait_for_progress()
        assert not traffic.interruptions
        so_far = list(traffic.received["busy"])
        assert so_far == list(range(1, len(so_far) + 1))

        first = status(broker, backlog)["leader"]
        namespace.kubectl("delete", f"pod/{first}", "--wait=false")
        eventually(lambda: check_leader_moved(broker, backlog, first))
        traffic.wait_for_progress()
        traffic.stop_publishing()
        traffic.consume("backlog")
        traffic.wait_for_every_confirmed_message()
    first_deliveries = list(dict.fromkeys(traffic.received["backlog"]))
    assert first_deliveries == sorted(first_deliveries)
    namespace.wait_ready(rabbit_cluster("trio"))


def check_leader_moved(broker, queue, first):
    assert status(broker, queue).get("leader") not in (None, first)


def test_arguments_change_in_place_and_status_counts_who_declares_the_old_ones(broker):
    namespace, old = broker.namespace, {"x-queue-type": "quorum", "x-max-length": 2}
    queue = topology.queue("edited", arguments=old)
    namespace.apply_ready(queue)
    with broker.channel() as channel:
        publish(channel, "", "edited", b"0")
    namespace.apply_ready(topology.queue("edited", arguments={"x-max-length": 10}))
    assert status(broker, queue)["outdated"] == {"connections": 0}

    with broker.channel() as channel:
        channel.queue_declare("edited", durable=True, arguments=old)
        for body in (b"1", b"2", b"3"):
            publish(channel, "", "edited", body)
        assert [take(channel, "edited") for _ in range(4)] == [b"0", b"1", b"2", b"3"]

        def connections():
            channel.connection.process_data_events()
            return status(broker, queue)["outdated"]["connections"]

        eventually_equal(connections, 1)
    eventually_equal(lambda: status(broker, queue)["outdated"]["connections"], 0)
    assert "lastDeclared" in status(broker, queue)["outdated"]
    assert "Restored" not in [event["reason"] for event in namespace.events(queue)]


def test_a_manifest_with_a_queues_earlier_arguments_does_not_adopt_and_edit_it(broker):
    def sized(length):
        return topology.queue("outgrown", arguments={"x-max-length": length}, deletionPolicy="retain")

    namespace = broker.namespace
    namespace.apply_ready(sized(1))
    namespace.apply_ready(sized(10))
    with broker.channel() as channel:
        for body in (b"1", b"2"):
            publish(channel, "", "outgrown", body)
    namespace.delete(sized(10))

    namespace.apply(sized(1))
    namespace.wait_not_ready(sized(1), "Stalled", mentioning="apply a spec that matches")
    assert broker.api("queues", "/", "outgrown")["arguments"]["x-max-length"] == 10
    namespace.apply_ready(sized(10))
    with broker.channel() as channel:
        assert [take(channel, "outgrown") for _ in range(2)] == [b"1", b"2"]


@pytest.mark.parametrize(
    ("before", "after", "field"),
    [
        ({"type": "quorum"}, {"type": "classic"}, "type"),
        ({"type": "classic"}, {"type": "stream"}, "type"),
        ({"type": "classic"}, {"type": "classic", "durable": False}, "durable"),
    ],
)
def test_the_api_server_refuses_an_impossible_edit_with_a_way_forward(broker, before, after, field):
    name = f"{before['type']}-to-{after['type']}"
    broker.namespace.apply_ready(topology.queue(name, **before))
    with pytest.raises(KubectlError, match=rf"spec\.{field}.*add a new Queue"):
        broker.namespace.apply(topology.queue(name, **after))


def test_a_conversion_that_the_broker_refuses_can_be_taken_back_or_corrected(broker):
    def ranked(kind):
        return topology.queue("ranked", type=kind, arguments={"x-max-priority": 5})

    namespace = broker.namespace
    for way_out in (ranked("classic"), topology.queue("ranked", type="quorum")):
        namespace.apply_ready(ranked("classic"))
        namespace.apply(ranked("quorum"))
        stalled = namespace.wait_not_ready(way_out, "Stalled", mentioning="spec.arguments.x-max-priority")
        assert "remove it in the same edit" in stalled["message"]
        namespace.apply_ready(way_out)
        assert status(broker, way_out)["type"] == way_out["spec"]["type"]
