"""The change feed, which names the owners of objects that someone else has changed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.management import Management
from harness.vhost import EVERYTHING
from harness.waiting import eventually

pytestmark = pytest.mark.differs

POLICY = {"pattern": "^nothing$", "definition": {"max-length": 1}}
TOPICS = {"exchange": "e", "write": "^a", "read": ""}


@pytest.fixture
def user(vhost, api):
    """Gives an object of every kind an owner of its own."""
    user = vhost.user_name()
    for owner, method, path, body in [
        ("vhost", "PUT", f"vhosts/{vhost}", {}),
        ("user", "PUT", f"users/{user}", {"password": "secret", "tags": ""}),
        ("permission", "PUT", f"permissions/{vhost}/{user}", EVERYTHING),
        ("topics", "PUT", f"topic-permissions/{vhost}/{user}", TOPICS),
        ("exchange", "PUT", f"exchanges/{vhost}/e", {"type": "topic"}),
        ("queue", "PUT", f"queues/{vhost}/q", {"durable": True}),
        ("binding", "POST", f"bindings/{vhost}/e/e/q/q", {"routing_key": "k"}),
        ("policy", "PUT", f"policies/{vhost}/p", POLICY),
        ("operator-policy", "PUT", f"operator-policies/{vhost}/p", POLICY),
    ]:
        assert api.status(method, path, body, x_warren_owner=f"{vhost} {owner}") < 300
    return user


def owners_since(vhost, cursor):
    """Asks another node than the one that gave the cursor."""
    changes = Management(vhost.nodes[0].http).get(f"warren/changes/{cursor}")
    assert not changes["everything"]
    return " ".join(owner.split()[1] for owner in changes["owners"] if owner.startswith(f"{vhost} "))


@pytest.mark.parametrize(
    ("method", "path", "body", "owners"),
    [
        ("DELETE", "bindings/{vhost}/e/e/q/q/k", None, "binding"),
        ("DELETE", "queues/{vhost}/q", None, "binding queue"),
        ("DELETE", "exchanges/{vhost}/e", None, "binding exchange"),
        ("DELETE", "users/{user}", None, "permission topics user"),
        (
            "DELETE",
            "vhosts/{vhost}",
            None,
            "binding exchange operator-policy permission policy queue topics vhost",
        ),
        ("PUT", "vhost-limits/{vhost}/max-queues", {"value": 5}, "vhost"),
        ("PUT", "users/{user}", {"password": "other", "tags": ""}, "user"),
        ("PUT", "topic-permissions/{vhost}/{user}", TOPICS | {"read": ".*"}, "topics"),
        ("PUT", "policies/{vhost}/p", POLICY | {"pattern": "^q$"}, "policy queue"),
        ("PUT", "warren/queues/{vhost}/q", {"durable": True, "arguments": {"x-max-length": 1}}, "queue"),
    ],
)
def test_a_change_names_exactly_the_owners_that_it_affects(vhost, api, user, method, path, body, owners):
    cursor = api.get("warren/changes")["cursor"]
    assert api.status(method, path.format(vhost=vhost, user=user), body) < 300
    assert owners_since(vhost, cursor) == owners


def test_a_poll_waits_past_changes_that_concern_no_other_owner(vhost, api, user):
    cursor = api.get("warren/changes")["cursor"]
    api.put(f"queues/{vhost}/unowned", {"durable": True})
    api.post(f"bindings/{vhost}/e/e/q/unowned", {"routing_key": "k"})
    assert api.status("DELETE", f"policies/{vhost}/p", x_warren_owner=f"{vhost} policy") == 204
    assert api.get("warren/changes")["cursor"] == cursor

    def follow():
        while not (owners := owners_since(vhost, cursor)):
            pass
        return owners

    with ThreadPoolExecutor() as pool:
        polling = pool.submit(follow)
        api.delete(f"operator-policies/{vhost}/p")
        assert polling.result() == "operator-policy"


def test_a_reader_that_cannot_be_placed_is_told_to_look_at_everything(api):
    start = api.get("warren/changes")
    count, checksum = map(int, start["cursor"].split("-"))
    assert start["everything"]
    assert api.get(f"warren/changes/{count}-{checksum ^ 1}")["everything"]
    assert api.status("GET", "warren/changes/yesterday") == 400


@pytest.mark.parametrize("route", ["changes", "queue-states"])
def test_only_an_administrator_reads_the_feed(vhost, api, route):
    assert api.login(vhost.user("monitoring")).status("GET", f"warren/{route}") == 401


def test_a_queue_state_follows_warnings_and_outdated_declarations_but_not_messages(vhost, api, client):
    def state():
        return api.get("warren/queue-states")["owners"][vhost.name]

    body = {"durable": True, "arguments": {"x-dead-letter-exchange": "dead"}}
    assert api.status("PUT", f"queues/{vhost}/q", body, x_warren_owner=vhost.name) == 201
    assert vhost.describe()["state"] == "running", "its leader is part of the state"
    first = api.get("warren/queue-states")
    client.publish("q", "a")
    assert "owners" not in Management(vhost.nodes[0].http).get(f"warren/queue-states/{first['digest']}")

    client.channel.exchange_declare("dead")
    assert api.get("warren/queue-states")["unowned_creations"] > first["unowned_creations"]
    routed = state()
    assert routed != first["owners"][vhost.name]
    api.put(f"warren/queues/{vhost}/q", {"durable": True})
    client.channel.queue_declare("q", **body)
    eventually(lambda: state() != routed, True)


def test_a_topic_permission_has_one_owner_until_it_is_released(vhost, api, user):
    path = f"topic-permissions/{vhost}/{user}"
    assert api.status("PUT", path, TOPICS, x_warren_owner="rival") == 409
    assert api.status("DELETE", f"{path}/e", x_warren_owner="rival") == 409
    assert api.status("PUT", path, TOPICS | {"exchange": "other"}, x_warren_owner="rival") == 201
    assert api.status("DELETE", f"{path}/e?release=true", x_warren_owner=f"{vhost} topics") == 204
    assert [found.get("warren_owner") for found in api.get(path)] == [None, "rival"]
