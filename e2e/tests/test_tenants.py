"""examples/tenants.yaml beside a second tenant: Secrets, quotas, isolation and password rotation."""

import json
from contextlib import suppress

import pika
import pytest
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, NackError

from harness.broker import Broker, publish, take
from harness.kube import ROOT, condition, kubectl, reference
from harness.manifests import Topology, resource, secret
from harness.traffic import Traffic
from harness.waiting import eventually, eventually_equal

platform = Topology("shared")


def tenant(name, namespaces, **spec):
    spec |= {"rabbitmqClusterReference": {"name": "shared"}, "namespaces": [it.name for it in namespaces]}
    return resource("Tenant", name, spec)


def can_open(broker, login, vhost):
    with suppress(AMQPConnectionError), broker.channel(login, vhost):
        return True
    return False


@pytest.fixture(scope="module")
def shop(second_namespace):
    return second_namespace


@pytest.fixture(scope="module")
def broker(module_namespace, shop):
    example = (ROOT / "examples/tenants.yaml").read_text()
    example = example.replace("namespace: platform", f"namespace: {module_namespace.name}")
    example = example.replace("shop-prod", shop.name)
    kubectl("apply", "--filename=-", stdin=example)
    kubectl("wait", "--for=condition=Ready", "--timeout=180s", "--filename=-", stdin=example)
    return Broker(module_namespace, "shared")


@pytest.fixture(scope="module")
def remote(broker):
    """For resources outside the cluster's namespace."""
    return Topology("shared", broker.namespace.name)


def test_a_tenant_gets_a_vhost_and_secrets_that_reach_it(broker, shop):
    binding = shop.get("user.warrenmq.io/checkout")["status"]["binding"]["name"]
    assert shop.get(f"secret/{binding}")["type"] == "servicebinding.io/rabbitmq"
    login = shop.secret(binding)
    uri = pika.URLParameters(login["uri"])
    expected = {
        "type": "rabbitmq",
        "provider": "warren",
        "host": broker.admin["host"],
        "port": "5672",
        "vhost": "shop",
        "username": uri.credentials.username,
        "password": uri.credentials.password,
    }
    assert expected.items() <= login.items()
    assert (uri.host, uri.port, uri.virtual_host) == (login["host"], 5672, "shop")
    with broker.channel(login, "shop") as channel:
        publish(channel, "", "carts", b"cart")
    with broker.channel(shop.secret("shop-owner-user-credentials"), "shop") as channel:
        assert take(channel, "carts") == b"cart"

    queue = broker.api("queues", "shop", "carts")
    assert (queue["type"], queue["warren_settings"]["max-length"]["value"]) == ("quorum", 100000)
    assert broker.api("vhost-limits", "shop")[0]["value"] == {
        "max-connections": 50,
        "max-queues": 20,
        "max-stored-bytes": 256 << 20,
        "max-publish-rate": 1000,
    }


def test_a_tenant_at_its_quotas_holds_up_no_other(broker, namespace):
    quotas = {"connections": 1, "queues": 1, "storedBytes": "1Ki"}
    small = tenant("small", [namespace], quotas=quotas, deletionPolicy="delete")
    broker.namespace.apply_ready(small, platform.queue("steady"), platform.binding("amq.fanout", "steady"))
    login = namespace.secret("small-owner-user-credentials")
    with Traffic(broker, "amq.fanout") as traffic, broker.channel(login, "small") as channel:
        traffic.consume("steady")
        channel.queue_declare("only", durable=True)
        with pytest.raises(ChannelClosedByBroker, match="queue limit"):
            channel.connection.channel().queue_declare("second", durable=True)
        assert not can_open(broker, login, "small")
        publish(channel, "", "only", bytes(1024))
        with pytest.raises(NackError):
            publish(channel, "", "only", b"too much")
        traffic.wait_for_progress()
        assert take(channel, "only") == bytes(1024)
        traffic.stop_publishing()
        traffic.wait_for_every_confirmed_message()
        assert not traffic.interruptions

    broker.namespace.delete(small)
    assert broker.api("vhosts", "small") is None
    eventually_equal(lambda: broker.api("users", login["username"]), None)


def test_what_reaches_beyond_the_tenant_is_stalled_and_changes_nothing(broker, shop, remote):
    def contents():
        lists = ("users", "permissions", "topic-permissions", "policies", "operator-policies", "vhost-limits")
        named = ("vhosts", "queues", "exchanges", "bindings")
        return [broker.api(it) for it in lists] + [len(broker.api(it)) for it in named]

    def importing(name, username):
        shop.apply(secret(name, username=username, password="mine"))
        return remote.user(name, importCredentialsSecret={"name": name})

    def of_user(kind, name, user, **permissions):
        return resource(kind, name, cluster | {"vhost": "shop", "user": user, "permissions": permissions})

    # The platform's own account, under a name that looks like the tenant's.
    lookalike = f"{shop.name}.audit"
    broker.namespace.apply(secret("audit", username=lookalike, password="theirs"))
    broker.namespace.apply_ready(platform.user("audit", importCredentialsSecret={"name": "audit"}))
    cluster = {"rabbitmqClusterReference": {"name": "shared", "namespace": broker.namespace.name}}
    admin = broker.admin["username"]
    attempts = [
        remote.queue("elsewhere"),
        remote.exchange("elsewhere"),
        remote.binding("amq.direct", "amq.topic", destinationType="exchange"),
        remote.policy("elsewhere"),
        remote.super_stream("elsewhere"),
        remote.permission("checkout") | {"metadata": {"name": "elsewhere"}},
        remote.vhost("shop", limits={"queues": 1000}),
        remote.policy("limits", vhost="shop") | {"kind": "OperatorPolicy"},
        remote.user("boss", tags=["administrator"]),
        remote.user("watcher", tags=["management", "monitoring"]),
        importing("admin", admin),
        importing("lookalike", lookalike),
        of_user("Permission", "admin", admin, read=".*"),
        of_user("Permission", "lookalike", lookalike, read=".*"),
        of_user("TopicPermission", "admin", admin, exchange="amq.topic"),
    ]
    own_grant = resource("Tenant", "more", cluster | {"namespaces": [shop.name], "vhost": "/"})
    before = contents()
    shop.apply(*attempts, own_grant)

    def reasons():
        found = [condition(it, "Stalled") for it in shop.find(*map(reference, [*attempts, own_grant]))]
        return [it.get("status") == "True" and it["reason"] for it in found]

    eventually_equal(reasons, ["Forbidden"] * len(attempts) + ["InvalidSpec"])
    assert contents() == before
    shop.delete(*attempts, own_grant)
    assert contents() == before


def test_a_second_claim_on_a_vhost_gives_nothing_and_harms_nothing(broker, shop, remote, namespace):
    rival, queue = tenant("rival", [namespace], vhost="shop"), remote.queue("intruder", vhost="shop")
    broker.namespace.apply(rival)
    namespace.apply(queue)
    assert broker.namespace.wait_not_ready(rival, "Stalled", mentioning="/shop")["reason"] == "Conflict"
    namespace.wait_not_ready(queue, "Reconciling", mentioning="rival")
    broker.namespace.delete(rival)
    namespace.wait_not_ready(queue, "Stalled", mentioning="no Tenant names it")
    assert broker.api("queues", "shop", "intruder") is None
    assert broker.api("vhost-limits", "shop")[0]["value"]["max-queues"] == 20
    assert can_open(broker, shop.secret("checkout-user-credentials"), "shop")


def test_access_comes_and_goes_with_the_grant(broker, shop, remote, namespace):
    user, permission = remote.user("guest"), remote.permission("guest", vhost="lent")
    namespace.apply(user, permission)
    assert namespace.wait_not_ready(user, "Stalled", mentioning="Tenant")["reason"] == "NamespaceNotAllowed"
    lent = tenant("lent", [shop, namespace])
    broker.namespace.apply_ready(lent)
    namespace.wait_ready(user, permission)
    login = namespace.secret("guest-user-credentials")

    with broker.channel(login, login["vhost"]):
        broker.namespace.apply_ready(tenant("lent", [shop]))
        eventually_equal(lambda: broker.api("vhosts", "lent", "connections"), [])
    namespace.wait_not_ready(permission, "Stalled", mentioning="Tenant")
    assert not can_open(broker, login, "lent")
    namespace.delete(user)
    assert broker.api("users", login["username"]) is None

    owner = "permission.warrenmq.io/lent-owner"
    uid = shop.get(owner)["metadata"]["uid"]
    shop.kubectl("delete", owner, "--wait=false")
    eventually_equal(lambda: shop.get(owner)["metadata"]["uid"] != uid, True)

    broker.namespace.delete(lent)
    assert broker.api("vhosts", "lent") is None
    eventually_equal(lambda: broker.api("users", f"{shop.name}.lent-owner"), None)


def test_a_withdrawal_takes_effect_even_if_the_rest_of_the_edit_is_refused(broker, shop, remote, namespace):
    broker.namespace.apply_ready(tenant("hasty", [shop, namespace]))
    namespace.apply_ready(remote.user("guest"), remote.permission("guest", vhost="hasty"))
    login = namespace.secret("guest-user-credentials")
    assert can_open(broker, login, "hasty")

    flawed = tenant("hasty", [shop], queueDefaults={"max-length": "many"})
    broker.namespace.apply(flawed)
    broker.namespace.wait_not_ready(flawed, "Stalled", mentioning="max-length")
    assert not can_open(broker, login, "hasty")
    broker.namespace.delete(flawed)


def test_a_namespace_that_has_lost_a_vhost_cannot_delete_what_it_had_there(broker, shop, remote, namespace):
    kept, queue = tenant("kept", [namespace]), remote.queue("left", vhost="lost", deletionPolicy="delete")
    broker.namespace.apply_ready(kept, tenant("lost", [shop, namespace]))
    namespace.apply_ready(queue)
    broker.namespace.apply_ready(tenant("lost", [shop]))
    namespace.wait_not_ready(queue, "Stalled", mentioning="may use only 'kept'")
    namespace.delete(queue)
    assert broker.api("queues", "lost", "left")["name"] == "left"
    broker.namespace.delete(kept)


def test_the_annotation_gives_neither_privileges_nor_a_tenants_vhost(broker, shop, remote, namespace):
    own = [remote.vhost("listed"), remote.queue("own", vhost="listed"), remote.user("plain")]
    boss, intruder = remote.user("boss", tags=["administrator"]), remote.queue("intruder", vhost="shop")
    annotate = ("annotate", "rabbitcluster/shared")
    broker.namespace.kubectl(*annotate, "rabbitmq.com/topology-allowed-namespaces=*")
    try:
        namespace.apply_ready(*own)
        namespace.apply(boss, intruder)
        namespace.wait_not_ready(boss, "Stalled", mentioning="spec.tags")
        namespace.wait_not_ready(intruder, "Stalled", mentioning="belongs to Tenant")
        assert broker.api("queues", "shop", "intruder") is None
        assert broker.api("users", f"{namespace.name}.boss") is None
        namespace.delete(boss, intruder, *own)
    finally:
        broker.namespace.kubectl(*annotate, "rabbitmq.com/topology-allowed-namespaces-")


def test_a_rotation_keeps_the_old_password_until_it_is_revoked(broker, shop):
    name, user = "checkout-user-credentials", shop.get("user.warrenmq.io/checkout")
    old = shop.secret(name)
    shop.kubectl("patch", f"secret/{name}", "--type=merge", "-p", json.dumps({"data": {"password": None}}))

    def rotated():
        new = shop.secret(name)
        assert "password" in new and can_open(broker, new, "shop")
        return new

    new = eventually(rotated)
    assert new["password"] != old["password"] and new["password"] in new["uri"]
    assert can_open(broker, old, "shop")
    shop.patch(user, passwordOverlapSeconds=0)
    shop.wait_ready(user)
    assert not can_open(broker, old, "shop")
    assert can_open(broker, new, "shop")


def test_imported_credentials_are_followed_into_the_users_secret(broker, shop, remote):
    user = remote.user("billing", importCredentialsSecret={"name": "vault"}, vhost="shop")
    shop.apply(secret("vault", username=f"{shop.name}.first", password="p@ss"))
    shop.apply_ready(user)
    shop.apply(secret("vault", username=f"{shop.name}.second", password="w/rd"))
    expected = f"amqp://{shop.name}.second:w%2Frd@{broker.admin['host']}:5672/shop"
    eventually_equal(lambda: shop.secret("billing-user-credentials")["uri"], expected)
    assert broker.api("users", f"{shop.name}.first") is None
