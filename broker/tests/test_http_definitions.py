"""Exporting and importing definitions."""

import json
import os

import pytest

from harness.lone_node import lone_node
from harness.management import Management, assert_has

SECTIONS = ["vhosts", "users", "permissions", "topic_permissions", "parameters"]
SECTIONS += ["policies", "exchanges", "queues", "bindings"]
QUEUE = {"name": "q", "durable": True, "auto_delete": False, "arguments": {}}


@pytest.fixture
def owner(vhost, api):
    """Fills the vhost with one of everything."""
    user = vhost.user("management", read="^q$")
    api.put(f"vhosts/{vhost}", {"description": "é", "tags": "a,b", "default_queue_type": "quorum"})
    vhost.queue("quorum", max_length=5)
    vhost.queue("stream", "s")
    vhost.policy(message_ttl=60_000)
    vhost.policy("cap", operator=True, max_length=3)
    api.put(f"exchanges/{vhost}/e", {"type": "headers", "durable": True})
    api.post(f"bindings/{vhost}/e/e/q/q", {"arguments": {"x-match": "any", "a": 1}})
    api.post(f"bindings/{vhost}/e/amq.topic/e/e", {"routing_key": "a.#"})
    api.put(f"vhost-limits/{vhost}/max-queues", {"value": 9})
    api.put(f"user-limits/{user}/max-channels", {"value": 8})
    api.put(f"topic-permissions/{vhost}/{user}", {"exchange": "amq.topic", "write": "^a", "read": ""})
    return user


def canonical(item):
    return json.dumps(item, sort_keys=True)


def share_of(definitions, *names):
    def is_ours(item):
        return item.get("vhost", item.get("name")) in names

    return {name: sorted(filter(is_ours, definitions[name]), key=canonical) for name in SECTIONS}


def test_an_export_brings_back_a_deleted_vhost_and_user(vhost, api, owner):
    before = share_of(api.get("definitions"), vhost.name, owner)
    assert [len(before[name]) for name in SECTIONS] == [1, 1, 2, 1, 2, 1, 1, 2, 2]
    api.delete(f"vhosts/{vhost}")
    api.delete(f"users/{owner}")
    for _ in range(2):
        assert api.status("POST", "definitions", before) == 204
    assert share_of(api.get("definitions"), vhost.name, owner) == before
    assert api.login(owner).get("whoami")["name"] == owner


@pytest.mark.skipif("WARREN_BIN" not in os.environ, reason="it starts a node of WARREN_BIN")
def test_this_brokers_export_opens_in_warren(vhost, api, owner, tmp_path):
    """Against RabbitMQ, with WARREN_BIN set, this moves a real export across."""
    exported = api.get("definitions")
    with lone_node(tmp_path) as node:
        warren = Management(node.http)
        assert warren.status("POST", "definitions", exported) in (200, 204)
        assert warren.login(owner).get("whoami")["tags"] == ["management"]
        queue = warren.get(f"queues/{vhost}/q")
        assert_has(queue, {"type": "quorum", "policy": "p", "operator_policy": "cap"})
        assert_has(warren.get(f"vhosts/{vhost}"), {"description": "é", "default_queue_type": "quorum"})
        assert warren.get(f"vhost-limits/{vhost}")[0]["value"] == {"max-queues": 9}
        assert warren.get(f"user-limits/{owner}")[0]["value"] == {"max-channels": 8}
        assert len(warren.get(f"bindings/{vhost}")) == 4
        warren.put("vhosts/copy", {})
        warren.post("definitions/copy", api.get(f"definitions/{vhost}"))
        assert warren.names("queues/copy") == ["q", "s"]


def test_one_vhosts_export_fills_another(vhost, api, owner):
    exported, other = api.get(f"definitions/{vhost}"), vhost.sibling()
    assert "users" not in exported
    assert "vhost" not in exported["queues"][0]
    api.post(f"definitions/{other}", exported)
    copied = api.get(f"definitions/{other}")
    for name in ("policies", "exchanges", "queues", "bindings"):
        assert sorted(copied[name], key=canonical) == sorted(exported[name], key=canonical)


@pytest.mark.differs
def test_an_existing_queue_is_kept_with_a_warning(vhost, api, client):
    vhost.queue("classic")
    client.publish("q", "a")
    answer = api.post(f"definitions/{vhost}", {"queues": [QUEUE | {"arguments": {"x-max-length": 0}}]})
    (warning,) = answer.json["warnings"]
    assert warning.startswith("queues[0]: the existing one is kept")
    client.expect("q", "a")


@pytest.mark.differs
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"bindings": [{"source": "none", "destination": "q", "destination_type": "queue"}]}, "bindings[0]"),
        ({"policies": [{"name": "p", "pattern": "", "definition": {"ha-mode": "all"}}]}, "ha-mode"),
        ({"parameters": [{"name": "s", "component": "mqtt", "value": {}}]}, "'mqtt'"),
        ({"parameters": [{"name": "s", "component": "shovel", "value": {}}]}, "'src-uri'"),
        ({"exchanges": [{"name": "e", "durabel": True}]}, "'durabel'"),
        ({"exchanges": {"name": "e"}}, "must be a list"),
        ({"exchanges": ["e"]}, "exchanges[0]"),
        ({"exchange": []}, "'exchange'"),
    ],
)
def test_a_file_with_a_mistake_changes_nothing(vhost, api, mistake, cause):
    response = api.request("POST", f"definitions/{vhost}", {"queues": [QUEUE]} | mistake)
    assert (response.status, cause in response.json["reason"]) == (400, True), response.body
    assert api.names(f"queues/{vhost}") == []


@pytest.mark.differs
def test_a_file_may_be_large_and_saved_on_windows(vhost, api):
    queues = [QUEUE | {"name": f"q{number}"} for number in range(300)]
    text = json.dumps({"queues": queues, "bindings": None}, indent=600).replace("\n", "\r\n")
    assert len(text) > 2**20
    assert api.status("POST", f"definitions/{vhost}", text.encode("utf-8-sig")) == 204
    assert len(api.names(f"queues/{vhost}")) == 300


@pytest.mark.differs
def test_an_imported_guest_stays_on_loopback(tmp_path):
    with lone_node(tmp_path, RABBITMQ_DEFAULT_USER="admin", RABBITMQ_DEFAULT_PASS="secret") as node:
        api = Management(node.http).login("admin")
        answer = api.post("definitions", {"users": [{"name": "guest", "password": "guest"}]})
        assert answer.json == {"warnings": ["users[0]: guest may log in from loopback only"]}


@pytest.mark.differs
def test_an_import_keeps_the_limits_that_it_does_not_name(vhost, api):
    api.put(f"vhost-limits/{vhost}/max-stored-bytes", {"value": 5000})
    limits = {"component": "vhost-limits", "name": "limits", "value": {"max-queues": 3}}
    api.post(f"definitions/{vhost}", {"parameters": [limits]})
    assert api.get(f"vhost-limits/{vhost}")[0]["value"] == {"max-queues": 3, "max-stored-bytes": 5000}
