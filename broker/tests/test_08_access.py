"""Vhosts, users and permissions. The tables of every method and route are in `test_access_*.py`."""

import base64
import hashlib

import pytest
from pika.exceptions import ProbableAccessDeniedError, ProbableAuthenticationError

from harness.client import closes_channel, closes_connection
from harness.vhost import EVERYTHING
from harness.waiting import eventually

NOTHING = dict.fromkeys(EVERYTHING, "")


def test_patterns_are_unanchored(vhost):
    channel = vhost.connect(vhost.user(configure="der")).channel
    assert channel.queue_declare("orders", durable=True).method.queue == "orders"


def test_an_empty_pattern_matches_nothing_even_for_an_administrator(vhost):
    with closes_channel(403, "configure access to..."):
        vhost.connect(vhost.user("administrator", **NOTHING)).channel.queue_declare("q", durable=True)


@pytest.mark.parametrize("permission", EVERYTHING)
def test_any_permission_allows_a_passive_declare(vhost, permission):
    vhost.queue("classic")
    assert vhost.connect(vhost.user(**NOTHING | {permission: "q"})).has_queue("q")


def test_changed_permissions_reach_an_open_connection(vhost, api):
    vhost.queue("classic")
    user = vhost.user()
    client = vhost.connect(user)
    client.publish("q", "a")
    api.put(f"permissions/{vhost}/{user}", EVERYTHING | {"write": ""})
    client.channel.close()
    with closes_channel(403, "write access to..."):
        client.publish("q", "b")
    client.expect("q", "a")


def test_topic_permissions_limit_keys(vhost, api):
    vhost.queue("classic")
    user = vhost.user()
    api.put(
        f"topic-permissions/{vhost}/{user}", {"exchange": "amq.topic", "write": "^{username}", "read": "^a"}
    )
    client = vhost.connect(user)
    client.channel.queue_bind("q", "amq.topic", "a.#")
    client.publish(f"{user}.x", "a", "amq.topic")
    refusal = f"access to topic 'b' in {vhost.resource('amq.topic', 'exchange')} refused for user '{user}'"
    with closes_channel(403, f"write {refusal}"):
        client.publish("b", "a", "amq.topic")
    with closes_channel(403, f"read {refusal}"):
        client.channel.queue_bind("q", "amq.topic", "b")


def test_only_an_impersonator_may_name_another_user(vhost, client):
    vhost.queue("classic")
    with closes_channel(406, "user_id property set to 'other' but authenticated user was 'guest'"):
        client.publish("q", "a", user_id="other")
    vhost.connect(vhost.user("impersonator")).publish("q", "b", user_id="other")
    client.expect("q", "b")


def test_vhosts_share_nothing(vhost, client, kind):
    other = vhost.sibling()
    vhost.queue(kind)
    assert not other.home.has_queue("q")
    other.queue(kind)
    client.publish("q", "a")
    other.home.publish("q", "b")
    client.expect("q", "a")
    other.home.expect("q", "b")


def test_a_new_password_replaces_the_old_one(vhost, api):
    user = vhost.user()
    api.put(f"users/{user}", {"password": "pässword 2", "tags": ""})
    assert vhost.connect(user, "pässword 2").connection.is_open
    with pytest.raises(ProbableAuthenticationError):
        vhost.connect(user)


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_an_imported_hash_logs_in(vhost, api, algorithm):
    user = vhost.user()
    hashed = base64.b64encode(b"salt" + hashlib.new(algorithm, b"saltimported").digest()).decode()
    body = {"password_hash": hashed, "hashing_algorithm": f"rabbit_password_hashing_{algorithm}", "tags": ""}
    api.put(f"users/{user}", body)
    assert vhost.connect(user, "imported").connection.is_open


def test_passwords_are_stored_as_salted_hashes(vhost, api):
    first, second = (base64.b64decode(api.get(f"users/{vhost.user()}")["password_hash"]) for _ in range(2))
    assert first != second
    assert first[4:] == hashlib.sha256(first[:4] + b"secret").digest()


def test_deleting_a_user_closes_its_connections(vhost, api):
    user = vhost.user()
    connection = vhost.connect(user).connection
    api.delete(f"users/{user}")
    with closes_connection(320, f"user '{user}' is deleted"):
        eventually(lambda: connection.is_closed, True, connection.process_data_events)
    with pytest.raises(ProbableAuthenticationError):
        vhost.connect(user)


def test_deleting_a_vhost_closes_its_connections_and_removes_its_contents(vhost, client, api, kind):
    vhost.queue(kind)
    vhost.policy(max_length=5)
    client.publish("q", "a")
    api.delete(f"vhosts/{vhost}")
    with closes_connection(320, "..."):
        eventually(lambda: client.connection.is_closed, True, client.connection.process_data_events)
    api.put(f"vhosts/{vhost}", {})
    assert api.names(f"queues/{vhost}") == api.names(f"policies/{vhost}") == []


def test_removing_permissions_refuses_new_connections(vhost, api):
    user = vhost.user()
    api.delete(f"permissions/{vhost}/{user}")
    with pytest.raises(ProbableAccessDeniedError):
        vhost.connect(user)


@pytest.mark.parametrize(("user", "password"), [(None, ""), ("guest", "wrong"), ("nobody", "guest")])
def test_http_needs_credentials(api, user, password):
    assert api.login(user, password).status("GET", "overview") == 401


def test_a_manager_sees_only_its_own_vhosts(vhost, api):
    other = vhost.sibling()
    vhost.queue("classic", "mine")
    other.queue("classic", "theirs")
    manager = api.login(vhost.user("management", **NOTHING))
    assert manager.names("vhosts") == [vhost.name]
    assert manager.names("queues") == ["mine"]
    assert manager.status("GET", f"queues/{other}/theirs") == 401


def test_a_user_limit_caps_connections(vhost, api):
    user = vhost.user()
    api.put(f"user-limits/{user}/max-connections", {"value": 1})
    vhost.connect(user)
    with pytest.raises(ProbableAccessDeniedError, match=r"530.*user connection limit \(1\) is reached"):
        vhost.connect(user)


def test_a_user_limit_caps_channels(vhost, api):
    user = vhost.user()
    api.put(f"user-limits/{user}/max-channels", {"value": 1})
    connection = vhost.connect(user).connection
    connection.channel()
    with closes_connection(530, "number of channels opened for user ..."):
        connection.channel()
