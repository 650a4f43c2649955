"""examples/orders.yaml, applied as docs/operator.md says and used as its application would."""

import re
import time

import pytest
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker

from harness.broker import Broker, publish, receive, take
from harness.kube import (
    OPERATOR,
    ROOT,
    WARREN_KINDS,
    backend,
    is_true,
    kubectl,
    operator_namespace,
    reference,
)
from harness.waiting import eventually, eventually_equal

EXAMPLE = str(ROOT / "examples/orders.yaml")


@pytest.fixture(scope="module")
def orders(module_namespace):
    module_namespace.kubectl("apply", "--filename", EXAMPLE)
    module_namespace.kubectl("wait", "--for=condition=Ready", "--timeout=180s", "--filename", EXAMPLE)
    return Broker(module_namespace, "orders")


@pytest.fixture(scope="module")
def app(orders):
    return orders.namespace.secret("orders-app-user-credentials")


def test_one_apply_turns_everything_ready(orders):
    resources = orders.namespace.find(WARREN_KINDS)
    assert len(resources) == 11
    for resource in resources:
        assert is_true(resource, "Ready")
        assert not is_true(resource, "Reconciling") and not is_true(resource, "Stalled")
        assert resource["status"]["observedGeneration"] == resource["metadata"]["generation"] == 1


def test_the_queue_is_replicated_and_has_its_policy(orders):
    queue = orders.api("queues", "orders", "orders.incoming")
    assert (queue["type"], queue["durable"], queue["policy"]) == ("quorum", True, "dead-letter")
    assert sorted(queue["members"]) == orders.nodes(3)
    assert queue["leader"] in queue["members"]


@pytest.mark.parametrize("forward", [False, True], ids=["service", "port-forward"])
def test_an_outside_client_publishes_and_consumes_with_the_generated_secret(orders, app, forward):
    with Broker(orders.namespace, "orders", forward=forward).channel(app, "orders") as channel:
        publish(channel, "orders", "order.created", b"carrots")
        method, _, body = next(channel.consume("orders.incoming", inactivity_timeout=60))
        assert body == b"carrots"
        assert method.routing_key == "order.created"
        channel.basic_ack(method.delivery_tag)
    orders.wait_for_depth("orders.incoming", 0, "orders")


def test_a_rejected_order_is_dead_lettered(orders, app):
    with orders.channel(app, "orders") as channel:
        publish(channel, "orders", "order.created", b"turnips")
        tag, _, _ = receive(channel, "orders.incoming")
        channel.basic_reject(tag, requeue=False)
        tag, properties, body = receive(channel, "orders.dead")
        channel.basic_ack(tag)
    (death,) = properties.headers["x-death"]
    assert (body, death["queue"], death["reason"]) == (b"turnips", "orders.incoming", "rejected")


def test_every_node_serves_the_queue(orders, app):
    nodes = orders.nodes(3)
    for sender, receiver in zip(nodes, nodes[1:] + nodes[:1], strict=True):
        with orders.channel(app, "orders", node=sender) as channel:
            publish(channel, "orders", "order.created", sender.encode())
        with orders.channel(app, "orders", node=receiver) as channel:
            assert take(channel, "orders.incoming") == sender.encode()


FORBIDDEN = {
    "declare a queue": lambda channel: channel.queue_declare("mine", durable=True),
    "delete its queue": lambda channel: channel.queue_delete("orders.incoming"),
    "delete its exchange": lambda channel: channel.exchange_delete("orders"),
    "read another queue": lambda channel: channel.basic_get("payroll"),
    "bind": lambda channel: channel.queue_bind("orders.dead", "orders", "#"),
    "publish elsewhere": lambda channel: publish(channel, "orders.dlx", "", b"forged"),
    "publish straight to a queue": lambda channel: publish(channel, "", "orders.dead", b"forged"),
}


@pytest.mark.parametrize("action", FORBIDDEN)
def test_the_restricted_user_cannot(orders, app, action):
    with orders.channel(app, "orders") as channel, pytest.raises(ChannelClosedByBroker) as refusal:
        FORBIDDEN[action](channel)
    assert refusal.value.reply_code == 403


def test_the_restricted_user_cannot_open_another_vhost(orders, app):
    with pytest.raises(AMQPConnectionError, match="NOT_ALLOWED"), orders.channel(app, "/"):
        pass


def test_the_restricted_user_cannot_manage(orders, app):
    with pytest.raises(RuntimeError, match=": 401 "):
        orders.api("users", login=app)


def test_there_is_no_guest(orders):
    guest = {"username": "guest", "password": "guest"}
    # A forwarded port arrives from the pod's loopback, where a guest would be let in.
    with (
        pytest.raises(AMQPConnectionError, match="ACCESS_REFUSED"),
        orders.channel(guest, node="orders-server-0"),
    ):
        pass


def test_the_children_exist(orders):
    namespace = orders.namespace
    assert namespace.get("statefulset/orders-server")["status"]["readyReplicas"] == 3
    claims = {claim["metadata"]["name"]: claim["status"]["phase"] for claim in namespace.find("pvc")}
    assert claims == {f"persistence-{node}": "Bound" for node in orders.nodes(3)}

    ports = {port["name"]: port["port"] for port in namespace.get("service/orders")["spec"]["ports"]}
    assert ports == {"amqp": 5672, "stream": 5552, "management": 15672, "prometheus": 15692}
    headless = namespace.get("service/orders-nodes")["spec"]
    assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)

    assert (orders.admin["host"], orders.admin["port"]) == (f"orders.{namespace.name}.svc", "5672")
    assert orders.admin["connection_string"].startswith("amqp://")

    def budget():
        (found,) = namespace.find("poddisruptionbudgets")
        return found["status"]["expectedPods"], found["status"]["disruptionsAllowed"]

    eventually_equal(budget, (3, 1))


def test_pods_are_not_root_and_cannot_write_their_image(orders):
    pods = orders.namespace.find("pods") + operator_namespace().find("pods", OPERATOR)
    assert len(pods) >= 4
    for pod in pods:
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
            security = pod["spec"]["securityContext"] | container["securityContext"]
            assert security["runAsNonRoot"] and security["readOnlyRootFilesystem"]
            assert security["allowPrivilegeEscalation"] is False
            assert security["capabilities"] == {"drop": ["ALL"]}


def test_warrenctl_is_in_the_image(orders):
    output = orders.namespace.kubectl("exec", "orders-server-0", "--", "warrenctl", "status")
    assert all(node in output for node in orders.nodes(3))
    assert (
        orders.namespace.kubectl("exec", "orders-server-0", "--", "rabbitmq-diagnostics", "-q", "ping") == ""
    )


def test_passwords_stay_in_secrets(orders, app):
    namespace = orders.namespace
    public = [
        namespace.kubectl("get", f"{WARREN_KINDS},statefulsets,pods,configmaps,events", "--output=json"),
        operator_namespace().kubectl("logs", OPERATOR, "--tail=-1"),
        *(namespace.kubectl("logs", node) for node in orders.nodes(3)),
    ]
    leaks = [text for text in public if app["password"] in text or orders.admin["password"] in text]
    assert len(leaks) == 0


def versions(namespace):
    kinds = f"{WARREN_KINDS},statefulsets,pods,pvc,services,secrets,configmaps,poddisruptionbudgets,events"
    return {reference(item): item["metadata"]["resourceVersion"] for item in namespace.find(kinds)}


def write_requests():
    """The API server's own count, which includes writes that changed nothing."""
    if backend() == "named":
        return None  # Other people, and other API servers, would be counted too.
    pattern = r'^apiserver_request_total\{.*group="warrenmq.io".*verb="(?:APPLY|PATCH|POST|PUT)".*\} (\S+)$'
    counts = re.findall(pattern, kubectl("get", "--raw=/metrics"), re.MULTILINE)
    assert counts
    return sum(map(float, counts))


@pytest.mark.alone
def test_nothing_is_written_at_rest_even_by_a_new_operator(orders, discarded):
    for earlier in discarded:
        earlier.remove()
    operator = operator_namespace()
    before = versions(orders.namespace), write_requests()

    # A new operator reconciles everything once, so the quiet that follows is not mere idleness.
    (lease,) = operator.find("leases")
    operator.kubectl("delete", "pods", OPERATOR)

    def a_new_operator_leads():
        holder = operator.get(reference(lease))["spec"].get("holderIdentity")
        assert holder and holder != lease["spec"]["holderIdentity"]

    eventually(a_new_operator_leads)
    time.sleep(15)  # An absence has no condition to wait on.
    assert (versions(orders.namespace), write_requests()) == before


def test_deleting_the_namespace_finishes_with_messages_queued(orders, app):
    with orders.channel(app, "orders") as channel:
        publish(channel, "orders", "order.created", b"left behind")
    orders.namespace.remove()
    assert kubectl("get", "namespace", orders.namespace.name, "--ignore-not-found") == ""
