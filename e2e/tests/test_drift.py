"""What is deleted or changed in the broker comes back, and the kinds that narrow what applications may do.

A Ready resource is otherwise checked only after eight minutes, which is longer than any test waits. So these
pass only through the change feed.
"""

import json

import pytest
from pika.exceptions import ChannelClosedByBroker, NackError

from harness.broker import publish, take
from harness.drift import change, wait_restored
from harness.kube import KubectlError
from harness.manifests import Topology, resource
from harness.waiting import eventually_equal

topology = Topology("shared")
REFERENCE = {"rabbitmqClusterReference": {"name": "shared"}}


def operator_policy(name, **spec):
    defaults = {"name": name, "pattern": f"^{name}$", "definition": {"max-length": 1000}}
    return resource("OperatorPolicy", name, REFERENCE | defaults | spec)


def topic_permission(user, vhost="/", **patterns):
    spec = {
        "vhost": vhost,
        "userReference": {"name": user},
        "permissions": {"exchange": "amq.topic"} | patterns,
    }
    return resource("TopicPermission", user, REFERENCE | spec)


def versions(namespace):
    return {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in namespace.find("warren")}


def test_a_deleted_vhost_returns_with_all_that_was_in_it(broker):
    namespace, within = broker.namespace, {"vhost": "lost"}
    items = [
        topology.vhost("lost"),
        topology.permission("lost", **within),
        topic_permission("lost", **within, write="^mine"),
        topology.exchange("lost", **within),
        topology.queue("lost", **within),
        topology.binding("lost", "lost", **within),
        topology.policy("lost", **within),
        operator_policy("lost", **within),
    ]
    namespace.apply_ready(topology.user("lost"), *items)
    change(broker, "DELETE", "vhosts", "lost")
    for item in items:
        wait_restored(namespace, item, "was missing")
    with broker.channel(namespace.secret("lost-user-credentials"), "lost") as channel:
        publish(channel, "lost", "", b"routed")
        assert take(channel, "lost") == b"routed"


def test_a_binding_that_an_application_removes_returns(broker):
    binding = topology.binding("amq.direct", "unbound", routingKey="k")
    broker.namespace.apply_ready(topology.queue("unbound"), binding)
    with broker.channel() as channel:
        channel.queue_unbind("unbound", "amq.direct", "k")
        wait_restored(broker.namespace, binding, "was missing")
        publish(channel, "amq.direct", "k", b"routed")
        assert take(channel, "unbound") == b"routed"


def test_a_binding_returns_with_the_queue_that_an_application_declares_again(broker):
    binding = topology.binding("amq.direct", "theirs", routingKey="theirs")
    with broker.channel() as channel:
        channel.queue_declare("theirs", durable=True)
        broker.namespace.apply_ready(binding)
        channel.queue_delete("theirs")
    broker.namespace.wait_not_ready(binding, "Reconciling", mentioning="theirs")
    with broker.channel() as channel:
        channel.queue_declare("theirs", durable=True)
    wait_restored(broker.namespace, binding, "was missing")
    assert [
        found["routing_key"] for found in broker.api("bindings", "/", "e", "amq.direct", "q", "theirs")
    ] == ["theirs"]


def test_changed_objects_are_changed_back_and_nothing_else_is_written(broker):
    namespace = broker.namespace
    username = f"{namespace.name}.changed"
    vhost, user = topology.vhost("changed", limits={"queues": 7}), topology.user("changed")
    queue = topology.queue("changed", arguments={"x-max-length": 5})
    permission, policy = topology.permission("changed"), topology.policy("changed")
    namespace.apply_ready(vhost, user, queue, permission, policy)
    before = versions(namespace)

    nothing = {"configure": "", "write": "", "read": ""}
    for item, path, body in [
        (vhost, ("vhost-limits", "changed", "max-queues"), {"value": 99}),
        (user, ("users", username), {"password": "guessable", "tags": ""}),
        (permission, ("permissions", "/", username), nothing),
        (policy, ("policies", "/", "changed"), {"pattern": "^$", "definition": {"max-length": 1}}),
        (queue, ("warren", "queues", "/", "changed"), {"durable": True}),
    ]:
        change(broker, "PUT", *path, body=body)
        wait_restored(namespace, item, "had been changed")

    assert broker.api("vhost-limits", "changed")[0]["value"] == {"max-queues": 7}
    shown = broker.api("queues", "/", "changed")
    assert (shown["arguments"]["x-max-length"], shown["policy"]) == (5, "changed")
    with broker.channel(namespace.secret("changed-user-credentials")) as channel:
        publish(channel, "", "changed", b"allowed")
    # An edited queue starts to count outdated declarations.
    queue_uid = namespace.get("queue/changed")["metadata"]["uid"]
    assert versions(namespace) | {queue_uid: None} == before | {queue_uid: None}


def test_a_queue_status_follows_a_warning_that_another_object_ends(broker):
    def warnings():
        return json.dumps(broker.namespace.get("queue/warned")["status"].get("warnings"))

    broker.namespace.apply_ready(topology.queue("warned", arguments={"x-dead-letter-exchange": "graves"}))
    assert "graves" in warnings()
    with broker.channel() as channel:
        channel.exchange_declare("graves")
    eventually_equal(warnings, "null")


def test_an_operator_policy_bounds_a_queue_until_it_is_deleted(broker):
    policy = operator_policy("bounded", definition={"max-length": 1, "overflow": "reject-publish"})
    queue = topology.queue("bounded", type="classic", arguments={"x-max-length": 100})
    broker.namespace.apply_ready(queue, policy)
    with broker.channel() as channel:
        publish(channel, "", "bounded", b"fits")
        with pytest.raises(NackError):
            publish(channel, "", "bounded", b"too many")
        broker.namespace.delete(policy)
        publish(channel, "", "bounded", b"fits now")


def test_an_operator_policy_takes_only_what_is_for_queues_and_operators(broker):
    with pytest.raises(KubectlError, match=r"spec\.applyTo"):
        broker.namespace.apply(operator_policy("wrong", applyTo="exchanges"))
    policy = operator_policy("wrong", definition={"dead-letter-exchange": "d"})
    broker.namespace.apply(policy)
    broker.namespace.wait_not_ready(policy, "Stalled", mentioning="spec.definition.dead-letter-exchange")


def test_a_topic_permission_narrows_routing_keys_until_it_is_deleted(broker):
    namespace, topics = broker.namespace, topic_permission("narrow", write=r"^eu\.")
    namespace.apply_ready(topics, topology.user("narrow"), topology.permission("narrow"))
    login = namespace.secret("narrow-user-credentials")
    with broker.channel(login) as channel:
        channel.basic_publish("amq.topic", "eu.orders", b"")
        with pytest.raises(ChannelClosedByBroker, match=r"access to topic 'us\.orders'"):
            channel.basic_publish("amq.topic", "us.orders", b"")
    with pytest.raises(KubectlError, match=r"spec\.permissions\.exchange"):
        namespace.apply(topic_permission("narrow", exchange="other"))
    namespace.delete(topics)
    with broker.channel(login) as channel:
        channel.basic_publish("amq.topic", "us.orders", b"")
