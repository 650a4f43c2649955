"""The topology kinds: order, credentials, wrong manifests and conflicts."""

import base64
import hashlib

import pytest
from pika.exceptions import AMQPConnectionError

from harness.broker import Broker, publish, take
from harness.kube import ROOT, KubectlError, reference
from harness.manifests import Topology, rabbit_cluster, secret
from harness.waiting import eventually_equal

topology = Topology("shared")


def test_resources_applied_before_what_they_need_say_what_they_lack(namespace):
    hello = Topology("hello")
    binding = hello.binding("inbox", "letters", vhost="post", routingKey="letter")
    permission = hello.permission("clerk", vhost="post")
    queue = hello.queue("letters", vhost="post")
    policy = hello.policy("letters", vhost="post")
    exchange = hello.exchange("inbox", vhost="post")

    namespace.apply(binding, permission, queue, policy)
    namespace.wait_not_ready(queue, "Reconciling", mentioning="hello")
    namespace.apply_file(ROOT / "examples/single-node.yaml")
    namespace.wait_not_ready(queue, "Reconciling", mentioning="post")
    namespace.apply(hello.vhost("post"))
    namespace.wait_ready(queue, policy)
    namespace.wait_not_ready(binding, "Reconciling", mentioning="inbox")
    namespace.wait_not_ready(permission, "Reconciling", mentioning="clerk")
    namespace.apply(exchange, hello.user("clerk"))
    namespace.wait_ready(binding, permission)

    broker = Broker(namespace, "hello")
    with broker.channel(namespace.secret("clerk-user-credentials"), "post") as channel:
        publish(channel, "inbox", "letter", b"at last")
        assert take(channel, "letters") == b"at last"
    assert broker.api("queues", "post", "letters")["policy"] == "letters"


def can_log_in(broker, login):
    try:
        with broker.channel(login):
            return True
    except AMQPConnectionError as error:
        assert "ACCESS_REFUSED" in repr(error)
        return False


def test_imported_credentials_are_awaited_used_and_followed(broker):
    namespace = broker.namespace
    user = topology.user("imported", importCredentialsSecret={"name": "from-vault"})
    permission = topology.permission("imported")
    namespace.apply(user, permission)
    namespace.wait_not_ready(user, "Reconciling", mentioning="from-vault")

    first = {"username": "billing/eu #1", "password": "p@ss:wörd/%20"}
    namespace.apply(secret("from-vault", **first))
    namespace.wait_ready(user, permission)
    assert can_log_in(broker, first)
    assert namespace.get(reference(user))["status"]["username"] == first["username"]

    second = first | {"password": "rotated"}
    namespace.apply(secret("from-vault", **second))
    eventually_equal(lambda: can_log_in(broker, second), True)
    assert not can_log_in(broker, first)

    namespace.delete(user)
    assert not can_log_in(broker, second)
    assert "from-vault" in namespace.names("secrets")


def test_an_imported_password_hash_admits_its_password(broker):
    salt = b"salt"
    hashed = base64.b64encode(salt + hashlib.sha512(salt + b"open sesame").digest()).decode()
    broker.namespace.apply(secret("hashed", username="hashed", passwordHash=hashed))
    user = topology.user("hashed", importCredentialsSecret={"name": "hashed"})
    broker.namespace.apply_ready(user, topology.permission("hashed"))
    assert can_log_in(broker, {"username": "hashed", "password": "open sesame"})
    assert not can_log_in(broker, {"username": "hashed", "password": hashed})


def test_names_that_mean_something_in_a_url_stay_names(broker):
    vhost, name = "a/b ?#%2F", "../q é&x=1"
    queue = topology.queue("odd", name=name, vhost=vhost)
    broker.namespace.apply_ready(topology.vhost("odd", name=vhost), queue)
    assert broker.api("queues", vhost, name)["name"] == name
    broker.namespace.delete(queue)
    assert broker.api("queues", vhost, name) is None


def test_an_edited_policy_reaches_its_queue(broker):
    broker.namespace.apply_ready(topology.queue("capped"))
    for limit in (10, 20):
        broker.namespace.apply_ready(topology.policy("capped", definition={"max-length": limit}))
        assert broker.api("queues", "/", "capped")["effective_policy_definition"] == {"max-length": limit}


REFUSED = {
    "spec.replicas": rabbit_cluster("wrong", replicas=-1),
    "spec.persistence.storage": rabbit_cluster("wrong", persistence={"storage": "lots"}),
    "spec.rabbitmq.advancedConfig": rabbit_cluster("wrong", rabbitmq={"advancedConfig": "[]."}),
    "metadata.name": rabbit_cluster("wrong.name"),
    "spec.type": topology.queue("wrong", type="quorom"),
    "durable": topology.queue("wrong", durable=False),
    "spec.durabel": topology.exchange("wrong", durabel=True),
    "spec.destinationType": topology.binding("wrong", "wrong", destinationType="topic"),
    "spec.applyTo": topology.policy("wrong", applyTo="everything"),
    "spec.tags": topology.user("wrong", tags=["root"]),
    "userReference": topology.permission("wrong", user="both"),
    "spec.rabbitmqClusterReference": topology.vhost("wrong", rabbitmqClusterReference={}),
}


@pytest.mark.parametrize("field", REFUSED)
def test_a_wrong_manifest_is_refused_naming_the_field(module_namespace, field):
    with pytest.raises(KubectlError) as refusal:
        module_namespace.apply(REFUSED[field])
    assert field in str(refusal.value)


def test_an_immutable_field_cannot_be_edited(broker):
    broker.namespace.apply_ready(topology.queue("fixed"))
    with pytest.raises(KubectlError, match=r"spec\.name"):
        broker.namespace.apply(topology.queue("fixed", name="renamed"))


STALLED = {
    "x-max-length": (topology.queue, "arguments", {"x-max-length": "many"}, {"x-max-length": 5}),
    "ha-mode": (topology.policy, "definition", {"ha-mode": "all"}, {"max-length": 5}),
    "spec.pattern": (topology.policy, "pattern", "(unclosed", "^closed$"),
}


@pytest.mark.parametrize("field", STALLED)
def test_what_no_schema_can_check_is_stalled_naming_the_field_until_corrected(broker, field):
    build, key, wrong, right = STALLED[field]
    name = f"stalled-{field}"
    broker.namespace.apply(build(name, **{key: wrong}))
    broker.namespace.wait_not_ready(build(name), "Stalled", mentioning=field)
    broker.namespace.apply_ready(build(name, **{key: right}))


def test_a_second_claimant_reports_conflict_and_harms_nothing(broker):
    namespace = broker.namespace
    owner = topology.queue("owner", name="contested")
    rival = topology.queue("rival", name="contested", deletionPolicy="delete")
    namespace.apply_ready(owner)
    with broker.channel() as channel:
        publish(channel, "", "contested", b"mine")

    namespace.apply(rival)
    assert namespace.wait_not_ready(rival, "Stalled", mentioning="owner")["reason"] == "Conflict"
    namespace.delete(rival)
    namespace.wait_ready(owner)
    with broker.channel() as channel:
        assert take(channel, "contested") == b"mine"


def test_another_namespace_is_not_let_in_unless_granted(broker, namespace):
    elsewhere = {"name": "shared", "namespace": broker.namespace.name}
    visitor = topology.queue("visitor", rabbitmqClusterReference=elsewhere)
    namespace.apply(visitor)
    namespace.wait_not_ready(visitor, "Stalled", mentioning=namespace.name)
    assert broker.api("queues", "/", "visitor") is None

    grant = f"warrenmq.io/topology-allowed-namespaces={namespace.name}"
    broker.namespace.kubectl("annotate", "rabbitcluster/shared", grant)
    namespace.wait_ready(visitor)
    assert broker.api("queues", "/", "visitor")["type"] == "quorum"
