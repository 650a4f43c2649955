"""Parameters, the cluster's name, and a vhost's protection."""

import pytest
from pika import spec

from harness.lone_node import lone_node
from harness.management import Management, assert_has
from harness.wire import Wire

POLICY = {"pattern": "^q", "definition": {"max-length": 1}, "apply-to": "queues", "priority": 2}


def test_limits_and_operator_policies_are_parameters(vhost, api):
    limits, policy = f"parameters/vhost-limits/{vhost}/limits", f"parameters/operator_policy/{vhost}/p"
    assert api.status("PUT", limits, {"value": {"max-queues": 1, "max-connections": 2}}) == 201
    assert api.status("PUT", limits, {"value": {"max-queues": 3}}) == 204
    assert api.get(f"vhost-limits/{vhost}") == [{"vhost": vhost.name, "value": {"max-queues": 3}}]
    api.put(policy, {"value": POLICY})
    assert_has(api.get(f"operator-policies/{vhost}/p"), POLICY)
    assert api.get(policy) == {
        "vhost": vhost.name,
        "component": "operator_policy",
        "name": "p",
        "value": POLICY,
    }
    listed = [it["component"] for it in api.get("parameters") if it["vhost"] == vhost.name]
    assert sorted(listed) == ["operator_policy", "vhost-limits"]
    for path in (limits, policy):
        assert [api.status(method, path) for method in ("DELETE", "DELETE", "GET")] == [204, 404, 404]
    assert api.status("PUT", f"parameters/unknown/{vhost}/p", {"value": {}}) == 400


@pytest.mark.parametrize("value", [{"a": {"b": [1, "c"]}}, "text", 7])
def test_a_global_parameter_keeps_its_value(vhost, api, value):
    path, parameter = f"global-parameters/{vhost}", {"name": vhost.name, "value": value}
    assert [api.status("PUT", path, parameter) for _ in range(2)] == [201, 204]
    assert api.get(path) == parameter
    assert parameter in api.get("global-parameters")
    assert parameter in api.get("definitions")["global_parameters"]
    assert [api.status(method, path) for method in ("DELETE", "GET")] == [204, 404]
    api.post("definitions", {"global_parameters": [parameter]})
    assert api.get(path) == parameter
    api.delete(path)


@pytest.mark.differs
def test_clients_learn_the_clusters_name_and_tags(tmp_path):
    with lone_node(tmp_path) as node:
        api = Management(node.http)
        api.put("cluster-name", {"name": "orders"})
        api.put("global-parameters/cluster_tags", {"value": {"region": "eu"}})
        assert_has(api.get("overview"), {"cluster_name": "orders", "cluster_tags": {"region": "eu"}})
        wire = Wire(node.amqp)
        wire.socket.sendall(b"AMQP\x00\x00\x09\x01")
        assert wire.expect(spec.Connection.Start).server_properties["cluster_name"] == "orders"
        wire.close()
        for name, value in [("cluster_name", 1), ("cluster_name", "n" * 256), ("large", "v" * 16_384)]:
            assert api.status("PUT", f"global-parameters/{name}", {"value": value}) == 400
        statuses = [api.status("PUT", f"global-parameters/{number}", {"value": 1}) for number in range(127)]
        assert statuses == [201] * 126 + [400]


def test_a_protected_vhost_is_not_deleted(vhost, api, is_warren):
    vhost.queue("classic")
    api.post(f"vhosts/{vhost}/deletion/protection", {})
    api.put(f"vhosts/{vhost}", {"description": "new"})
    for query in ["", "?if-empty=true"][: 1 + is_warren]:
        assert api.status("DELETE", f"vhosts/{vhost}{query}") == 412
    assert api.names(f"queues/{vhost}") == ["q"]
    (exported,) = [it for it in api.get("definitions")["vhosts"] if it["name"] == vhost.name]
    api.delete(f"vhosts/{vhost}/deletion/protection")
    api.delete(f"vhosts/{vhost}")
    api.post("definitions", {"vhosts": [exported]})
    assert api.get(f"vhosts/{vhost}")["metadata"]["protected_from_deletion"]
    api.delete(f"vhosts/{vhost}/deletion/protection")


def test_a_hash_from_the_broker_logs_in(vhost, api):
    user = vhost.user_name()
    api.put(
        f"users/{user}", {"password_hash": api.get("auth/hash_password/secret")["ok"], "tags": "management"}
    )
    assert api.login(user).get("whoami")["name"] == user
