"""examples/links.yaml: both kinds between two clusters, one-off shovels, and what confines links."""

import json

import pytest
from pika.exceptions import UnroutableError

from harness import operator
from harness.broker import Broker, publish, take
from harness.drift import change, wait_restored
from harness.kube import OPERATOR, ROOT, KubectlError, condition, operator_namespace, reference
from harness.manifests import Topology, resource, secret
from harness.waiting import eventually, eventually_equal

local = Topology("central")
SHOVEL, FEDERATION = local.shovel("outbox"), local.federation("branch")
LOGIN = "courier-user-credentials"


def uri_of(namespace):
    return namespace.secret(LOGIN)["uri"]


def status(namespace, item):
    return namespace.get(reference(item))["status"]


def wait_finished(namespace, shovel):
    eventually_equal(lambda: condition(namespace.get(reference(shovel)), "Ready").get("reason"), "Finished")


def fill(broker, queue, *bodies, vhost="/"):
    with broker.channel(vhost=vhost) as channel:
        channel.queue_declare(queue, durable=True)
        for body in bodies:
            publish(channel, "", queue, body)


@pytest.fixture(scope="module")
def central(module_namespace):
    namespace = module_namespace
    items = namespace.apply_file(ROOT / "examples/links.yaml")
    namespace.wait_ready(*(item for item in items if item["kind"] != "Shovel"))
    namespace.wait_not_ready(SHOVEL, "Reconciling", mentioning="outbox-uris")
    namespace.apply(secret("outbox-uris", srcUri=uri_of(namespace), destUri="amqp://"))
    namespace.wait_ready(SHOVEL)
    return Broker(namespace, "central")


@pytest.fixture(scope="module")
def branch(central):
    return Broker(central.namespace, "branch")


def assert_both_carry(branch, central, body):
    def route(channel):
        try:
            publish(channel, "prices", "tea", body)
        except UnroutableError:
            raise AssertionError("the binding has not reached the upstream") from None

    with branch.channel() as there, central.channel() as here:
        here.queue_declare("tea", durable=True)
        here.queue_bind("tea", "prices", "tea")
        publish(there, "", "outbox", body)
        eventually(lambda: route(there))
        assert (take(here, "inbox"), take(here, "tea")) == (body, body)


def test_both_kinds_carry_messages_and_traffic_writes_nothing(central, branch):
    namespace = central.namespace
    running = [{"type": "exchange", "name": "prices", "state": "running"}]
    eventually_equal(lambda: status(namespace, FEDERATION).get("links"), running)
    assert status(namespace, SHOVEL)["node"] == "central-server-0"
    before = namespace.find("shovels,federations")
    assert_both_carry(branch, central, b"first")

    def reconciles():
        return operator.total(operator.metrics(operator_namespace()), "reconciles_total", "Shovel")

    seen = reconciles()
    namespace.kubectl("annotate", "secret/outbox-uris", f"secret/{LOGIN}", "looked-at=again")
    eventually_equal(lambda: reconciles() > seen, True)
    assert namespace.find("shovels,federations") == before


def test_a_rotated_password_reaches_the_broker_and_nothing_else(central, branch):
    namespace, old = central.namespace, central.namespace.secret(LOGIN)
    old_hash = branch.api("users", old["username"])["password_hash"]
    namespace.kubectl("patch", f"secret/{LOGIN}", "--type=merge", "-p", '{"data": {"password": null}}')
    eventually_equal(lambda: uri_of(namespace) != old["uri"], True)
    eventually_equal(lambda: branch.api("users", old["username"])["password_hash"] != old_hash, True)
    change(branch, "DELETE", "connections", "username", old["username"])

    # The Federation reads the User's own Secret. The Shovel's is a copy, and is now wrong.
    assert namespace.wait_not_ready(SHOVEL, "Reconciling", mentioning="ACCESS")["reason"] == "LinkDown"
    failing = status(namespace, SHOVEL)
    assert failing["state"] == "error"
    namespace.apply(secret("outbox-uris", srcUri=uri_of(namespace), destUri="amqp://"))
    namespace.wait_ready(SHOVEL, FEDERATION)
    assert_both_carry(branch, central, b"second")

    shown = json.dumps([failing, namespace.find("shovels,federations,events"), central.api("parameters")])
    shown += operator_namespace().kubectl("logs", OPERATOR, "--tail=-1")
    shown += namespace.kubectl("logs", "central-server-0")
    assert old["password"] not in shown and namespace.secret(LOGIN)["password"] not in shown


def test_a_federation_that_cannot_connect_says_why(central):
    namespace = central.namespace
    upstream = local.federation("wrong", reconnectDelay=1)
    policy = local.policy("wrong", pattern="^amq.fanout$", definition={"federation-upstream": "wrong"})
    namespace.apply(secret("wrong", uri=uri_of(namespace).replace("%2F", "absent")))
    namespace.apply_ready(upstream)
    assert status(namespace, upstream)["state"] == "unused"
    namespace.apply(policy)
    namespace.wait_not_ready(upstream, "Reconciling", mentioning="absent")
    (link,) = status(namespace, upstream)["links"]
    assert (link["name"], link["state"]) == ("amq.fanout", "error")
    namespace.kubectl("delete", "secret/wrong")
    namespace.delete(upstream, policy)
    assert central.api("parameters", "federation-upstream", "/", "wrong") is None


def test_drift_is_repaired(central, branch):
    other = {"value": {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}}
    change(central, "PUT", "parameters", "shovel", "/", "outbox", body=other)
    change(central, "DELETE", "parameters", "federation-upstream", "/", "branch")
    wait_restored(central.namespace, SHOVEL, "changed")
    wait_restored(central.namespace, FEDERATION, "missing")
    assert central.api("parameters", "shovel", "/", "outbox")["value"]["src-queue"] == "outbox"
    assert_both_carry(branch, central, b"third")


def test_a_one_off_runs_once_until_it_is_applied_anew(central, branch):
    namespace, uri = central.namespace, uri_of(central.namespace)
    once = local.shovel("once", srcQueue="backlog", destQueue="moved", srcDeleteAfter="2")
    cut = local.shovel("cut", uriSecret={"name": "once"}, srcQueue="idle", destQueue="moved", deleteAfter="1")
    fill(branch, "backlog", b"1", b"2", b"3", b"4", b"5")
    namespace.apply(secret("once", srcUri=uri, destUri="amqp://"), once, cut)
    wait_finished(namespace, once)
    namespace.wait_ready(cut)

    for name in "once", "cut":
        change(central, "DELETE", "parameters", "shovel", "/", name)
    namespace.apply(secret("once", srcUri=f"{uri}?heartbeat=20", destUri="amqp://"))
    assert namespace.wait_not_ready(cut, "Stalled", mentioning="may have finished")["reason"] == "Interrupted"
    with pytest.raises(KubectlError, match="has finished"):
        namespace.patch(once, srcDeleteAfter="3")
    assert status(namespace, once)["state"] == "finished"
    assert [it["name"] for it in central.api("parameters", "shovel")] == ["outbox"]
    branch.wait_for_depth("backlog", 3)

    namespace.delete(once, cut)
    namespace.apply(once)
    wait_finished(namespace, once)
    central.wait_for_depth("moved", 4)
    namespace.delete(once)


def test_what_cannot_be_honoured_is_refused_by_name(central):
    namespace = central.namespace
    for field, value in {"srcProtocol": "amqp10", "destProperties": {"a": 1}, "srcExchange": "e"}.items():
        with pytest.raises(KubectlError, match=field):
            namespace.apply(local.shovel("odd", srcQueue="q", **{field: value}))
    odd = local.shovel("odd", srcQueue="q", destQueue="r", destPublishProperties={"colour": "red"})
    namespace.apply(secret("odd", srcUri="amqp://user:1/hunter2@branch", destUri="amqp://"), odd)
    assert "hunter2" not in namespace.wait_not_ready(odd, "Stalled", mentioning="srcUri")["message"]
    namespace.apply(secret("odd", srcUri="amqp://", destUri="amqp://"))
    namespace.wait_not_ready(odd, "Stalled", mentioning="spec.destPublishProperties")
    namespace.delete(odd)


def test_a_tenants_links_reach_only_what_the_owner_allows(central, branch, namespace):
    platform, remote = central.namespace, Topology("central", central.namespace.name)
    host, uri = branch.admin["host"], uri_of(platform)
    spec = {"rabbitmqClusterReference": {"name": "central"}, "namespaces": [platform.name, namespace.name]}
    shop = resource("Tenant", "shop", spec)
    platform.apply_ready(shop)
    assert central.api("vhosts", "shop")["warren_link_hosts"] == []

    fill(central, "private", b"not the tenant's")
    fill(branch, "feed", b"welcome")
    pull = remote.shovel("pull", vhost="shop", srcQueue="feed", destQueue="got", reconnectDelay=1)
    sideways = remote.shovel("sideways", vhost="shop", srcQueue="private", destQueue="got")
    elsewhere = remote.federation("elsewhere")
    kept = remote.federation("kept", vhost="shop", deletionPolicy="retain")
    namespace.apply(
        secret("pull", srcUri=uri, destUri="amqp:///shop"),
        secret("sideways", srcUri="amqp:///%2F", destUri="amqp:///shop"),
        secret("elsewhere", uri="amqp:///shop"),
        *(pull, sideways, elsewhere, kept),
    )
    namespace.wait_not_ready(pull, "Stalled", mentioning=f"{host}:5672 is not among")
    namespace.wait_not_ready(sideways, "Stalled", mentioning="may not open vhost '/'")
    namespace.wait_not_ready(elsewhere, "Stalled", mentioning="may use only 'shop'")
    namespace.wait_not_ready(kept, "Stalled", mentioning="spec.deletionPolicy")

    platform.patch(shop, linkHosts=[f"{host}:5672"])
    namespace.wait_ready(pull)
    central.wait_for_depth("got", 1, "shop")
    change(central, "DELETE", "warren", "vhosts", "shop", "link-hosts")
    wait_restored(platform, shop, "link hosts")
    assert central.api("vhosts", "shop")["warren_link_hosts"] == [f"{host}:5672"]
    central.wait_for_depth("private", 1)

    platform.patch(shop, linkHosts=[])
    eventually_equal(lambda: status(namespace, pull)["state"], "error")
    platform.patch(shop, namespaces=[platform.name])
    eventually_equal(lambda: central.api("parameters", "shovel", "shop"), [])


def test_a_listed_namespace_has_links_only_in_its_own_confined_vhosts(central, namespace):
    remote, allowed = Topology("central", central.namespace.name), "warrenmq.io/topology-allowed"
    annotate = ("annotate", "rabbitcluster/central")
    central.namespace.kubectl(*annotate, f"{allowed}-namespaces={namespace.name}")
    uris = {"uriSecret": {"name": "uris"}, "srcQueue": "a", "destQueue": "b"}
    shared = remote.shovel("shared", **uris)
    namespace.apply(secret("uris", srcUri="amqp:///own", destUri="amqp:///own"), shared)
    namespace.apply_ready(remote.vhost("own"), remote.shovel("own", vhost="own", **uris))
    namespace.wait_not_ready(shared, "Stalled", mentioning="is shared")
    assert central.api("vhosts", "own")["warren_link_hosts"] == []
    central.namespace.kubectl(*annotate, f"{allowed}-link-hosts=*.example.org")
    eventually_equal(lambda: central.api("vhosts", "own")["warren_link_hosts"], ["*.example.org"])
