"""The audit log, and the setting that guards purging."""

import json
import os
from contextlib import ExitStack

import pytest

from harness.client import closes_channel
from harness.cluster import await_cluster, member_settings
from harness.lone_node import lone_node
from harness.management import Management, assert_has
from harness.process import Process
from harness.vhost import EVERYTHING, Vhost

pytestmark = pytest.mark.differs


def deeds(api, **wanted):
    """Oldest first."""
    return [it for it in reversed(api.get("warren/audit")) if wanted.items() <= it.items()]


def test_views_purges_and_deletions_are_recorded_from_every_node_and_protocol(vhost, api, streams):
    user = vhost.user("management")
    own, client = api.login(user), vhost.connect(user)
    for name in "abc":
        vhost.queue("quorum", name)
    vhost.queue("stream", "s")
    client.publish("a", ["top secret"] * 3)
    own.post(f"warren/queues/{vhost}/a/browse", {})
    own.post(f"queues/{vhost}/a/get", {"ackmode": "ack_requeue_false", "count": 1})
    assert own.status("DELETE", f"queues/{vhost}/a?if-empty=true") == 400
    own.delete(f"queues/{vhost}/a/contents")
    client.channel.queue_purge("b")
    own.delete(f"queues/{vhost}/b")
    client.channel.queue_delete("c")
    client.channel.exchange_declare("e")
    client.channel.exchange_delete("e")
    client.channel.queue_delete(client.channel.queue_declare("", exclusive=True).method.queue)
    streams.admin.delete_stream("s")
    seen = deeds(api, user=user)
    assert sorted((it["action"], it["name"], it["protocol"], it["detail"]) for it in seen) == [
        ("delete_exchange", "e", "amqp", ""),
        ("delete_queue", "b", "http", "0 ready messages"),
        ("delete_queue", "c", "amqp", "0 ready messages"),
        ("purge_queue", "a", "http", "2 messages"),
        ("purge_queue", "b", "amqp", ""),
        ("take_messages", "a", "http", "1 messages"),
        ("view_messages", "a", "http", "3 messages"),
    ]
    assert {(it["vhost"], it["address"]) for it in seen} == {(vhost.name, "127.0.0.1")}
    assert len({it["node"] for it in seen}) == 2
    assert_has(deeds(api, vhost=vhost.name, name="s")[0], {"action": "delete_queue", "protocol": "stream"})
    assert "top secret" not in json.dumps(api.get("warren/audit"))


def test_changes_of_access_are_recorded_without_passwords(vhost, api):
    user = vhost.user(read="^r")
    for _ in range(2):
        api.put(f"users/{user}", {"password": "a new secret", "tags": "monitoring"})
    password_hash = api.get(f"users/{user}")["password_hash"]
    api.post("definitions", {"permissions": [{"vhost": vhost.name, "user": user} | EVERYTHING]})
    api.delete(f"permissions/{vhost}/{user}")
    api.delete(f"users/{user}")
    assert [(it["action"], it["detail"]) for it in deeds(api, name=user, user="guest")] == [
        ("add_user", "tags []"),
        ("set_permissions", 'configure ".*", write ".*", read "^r"'),
        ("change_user", 'new password; tags ["monitoring"]'),
        ("set_permissions", 'configure ".*", write ".*", read ".*"'),
        ("clear_permissions", ""),
        ("delete_user", ""),
    ]
    assert password_hash not in json.dumps(api.get("warren/audit"))
    assert api.get(f"warren/audit?name={user}&page=1&page_size=1")["items"][0]["action"] == "delete_user"


def test_the_log_outlasts_a_crash_and_says_whose_part_is_missing(tmp_path):
    with ExitStack() as stack:
        members = stack.enter_context(member_settings(tmp_path, 3))
        first, *others = [stack.enter_context(Process(os.environ["WARREN_BIN"], it)) for it in members]
        await_cluster([first, *others])
        Management(first.node.http).put("users/new", {"tags": ""})
        api = Management(others[0].node.http)
        assert [it["node"] for it in deeds(api, action="add_user")] == ["node0"]
        first.kill()
        assert [(it["action"], it["node"]) for it in deeds(api)] == [("entries_missing", "node0")]
        first.start()
        first.await_ready()
        assert [it["name"] for it in deeds(Management(first.node.http), action="add_user")] == ["new"]


def test_a_setting_makes_purging_need_configure(tmp_path):
    with lone_node(tmp_path, WARREN_PURGE_NEEDS_CONFIGURE="true") as node, ExitStack() as cleanup:
        vhost = Vhost([node], cleanup)
        vhost.queue("classic")
        vhost.home.publish("q", "a")
        user = vhost.user("management", configure="")
        with closes_channel(403, f"configure access to {vhost.resource()} refused for user '{user}'"):
            vhost.connect(user).channel.queue_purge("q")
        assert vhost.api.login(user).status("DELETE", f"queues/{vhost}/q/contents") == 401
        assert vhost.home.channel.queue_purge("q").method.message_count == 1
