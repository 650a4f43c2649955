"""How the management API reads a request, and what each tag may do with it."""

import pytest

from harness.management import assert_has, escape
from harness.vhost import EVERYTHING

POLICY = {"pattern": "^p", "definition": {"max-length": 1}}
TAGS = ["management", "policymaker", "monitoring", "administrator"]


@pytest.mark.parametrize(
    ("method", "path", "body", "allowed"),
    [
        ("GET", "queues/{own}/q", None, TAGS),
        ("GET", "policies/{own}", None, TAGS),
        ("GET", "policies/{own}/p", None, ["policymaker", "administrator"]),
        ("PUT", "policies/{other}/p", POLICY, ["administrator"]),
        ("PUT", "operator-policies/{own}/p", POLICY, ["administrator"]),
        ("GET", "queues/{other}", None, ["administrator"]),
        ("GET", "bindings/{other}", None, ["administrator"]),
        ("PUT", "queues/{other}/q", {"durable": True}, []),
        ("DELETE", "queues/{other}/q", None, []),
        ("DELETE", "queues/{other}/q/contents", None, []),
        ("POST", "bindings/{other}/e/amq.direct/q/q", {}, []),
        ("GET", "vhost-limits/{other}", None, ["monitoring", "administrator"]),
        ("PUT", "vhost-limits/{own}/max-queues", {"value": 9}, ["administrator"]),
        ("PUT", "permissions/{own}/guest", EVERYTHING, ["administrator"]),
        ("GET", "topic-permissions", None, ["administrator"]),
        ("GET", "users/guest", None, ["administrator"]),
    ],
)
def test_what_each_tag_allows(vhost, api, method, path, body, allowed):
    other = vhost.sibling()
    vhost.queue("classic")
    other.queue("classic")
    vhost.policy(max_length=1)
    path = path.format(own=vhost, other=other)
    statuses = {tag: api.login(vhost.user(tag)).status(method, path, body) for tag in TAGS}
    assert [tag for tag in TAGS if statuses[tag] < 300] == allowed
    assert {status for status in statuses.values() if status >= 300} <= {401}


@pytest.mark.differs
@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "config/effective", None, 404, "does not serve"),
        ("PUT", "overview", {}, 405, "GET"),
        ("GET", "queues/{vhost}/%FF", None, 400, "UTF-8"),
        ("GET", "queues/{vhost}?unknown=1", None, 400, "'unknown'"),
        ("GET", "queues/{vhost}?page_size=1", None, 400, "needs 'page'"),
        ("GET", "queues/{vhost}?use_regex=true&name=(", None, 400, "regular expression"),
        ("GET", "queues/{vhost}/q?page=1", None, 400, "not a list"),
        ("DELETE", "queues/{vhost}/q?if_empty=true", None, 400, "'if_empty'"),
        ("DELETE", "queues/{vhost}/q?if-empty=yes", None, 400, "true or false"),
        ("DELETE", "queues/{vhost}/q?release=true", None, 400, "X-Warren-Owner"),
        ("DELETE", "vhosts/{vhost}?if-unused=true", None, 400, "'if-unused'"),
        ("PUT", "queues/{vhost}/new", {"auto-delete": True}, 400, "'auto-delete'"),
        ("PUT", "queues/{vhost}/new", {"exclusive": True}, 400, "'exclusive'"),
        ("PUT", "queues/{vhost}/new", {"node": "nowhere"}, 400, "'nowhere'"),
        ("PUT", "queues/{vhost}/new", {"durable": True, "type": "odd"}, 400, "unsupported queue type"),
        ("PUT", "queues/{vhost}/new", {"arguments": {"x-max-length": 2**63}}, 400, "64 signed bits"),
        ("PUT", "queues/{vhost}/new", {"arguments": {"k" * 256: 1}}, 400, "255 bytes"),
        ("PUT", "queues/{vhost}/new", [], 400, "JSON object"),
        ("PUT", "queues/{vhost}/new", {"arguments": {"a": "a" * 2**20}}, 413, "1048576 bytes"),
        ("PUT", "vhosts/{vhost}", {"tracing": True}, 400, "'tracing'"),
        ("PUT", "vhost-limits/{vhost}/max-channels", {"value": 1}, 400, "'max-channels'"),
        ("PUT", "users/new", {"password_hash": "c2hvcnQ=", "tags": ""}, 400, "password_hash"),
        ("PUT", "users/new", {"password": "a", "hashing_algorithm": "md5", "tags": ""}, 400, "sha256"),
        ("POST", "warren/found", {"cluster_id": "1" * 32, "nodes": []}, 400, "'nodes'"),
        ("POST", "warren/join", {"cluster_id": "short", "peers": ["127.0.0.1:1"]}, 400, "'short'"),
        ("POST", "warren/join", {"cluster_id": "1" * 32, "peers": ["no-port"]}, 400, "host:port"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(vhost, api, method, path, body, status, cause):
    vhost.queue("classic")
    response = api.request(method, path.format(vhost=vhost), body)
    assert response.status == status
    assert cause in response.json["reason"]
    assert api.names(f"queues/{vhost}/") == ["q"]


def test_a_body_may_repeat_the_url_and_spell_out_defaults(vhost, api):
    body = {"name": "q", "vhost": vhost.name, "durable": "true", "exclusive": False}
    api.put(f"queues/{vhost}/q", body)
    assert_has(vhost.describe(), {"durable": True, "auto_delete": False})


def test_limits_are_set_listed_and_cleared(vhost, api):
    user = vhost.user()
    for path, limit, subject in [
        (f"vhost-limits/{vhost}", "max-queues", {"vhost": vhost.name}),
        (f"user-limits/{user}", "max-channels", {"user": user}),
    ]:
        assert api.status("PUT", f"{path}/{limit}", {"value": 3}) == 204
        assert api.get(path) == [subject | {"value": {limit: 3}}]
        assert api.status("DELETE", f"{path}/{limit}") == 204
        assert api.get(path) == []


def test_the_life_of_a_topic_permission(vhost, api):
    user = vhost.user()
    path, body = f"topic-permissions/{vhost}/{user}", {"exchange": "amq.topic", "write": "^a", "read": ""}
    assert api.status("PUT", path, body) == 201
    shown = [body | {"user": user, "vhost": vhost.name}]
    assert api.get(path) == api.get(f"users/{user}/topic-permissions") == shown
    assert [api.status(method, path) for method in ("DELETE", "GET", "DELETE")] == [204, 404, 404]


@pytest.mark.differs
def test_each_binding_has_its_own_url_and_owner(vhost, api):
    vhost.queue("classic")
    base = f"bindings/{vhost}/e/amq.direct/q"
    bodies = [{"routing_key": key} for key in ("", "~", "..", "a b", "a+b", "é/%")]
    bodies += [{"arguments": {"a": number}} for number in (1, 2)]
    locations = [
        api.request("POST", f"{base}/q", body, x_warren_owner="a").headers["Location"] for body in bodies
    ]
    assert {f"q/{escape(binding['properties_key'])}" for binding in api.get(f"{base}/q")} == set(locations)
    for body, location in zip(bodies, locations, strict=True):
        assert_has(api.get(f"{base}/{location}"), body | {"warren_owner": "a"})
        assert api.status("DELETE", f"{base}/{location}", x_warren_owner="b") == 409
        assert api.status("DELETE", f"{base}/{location}", x_warren_owner="a") == 204
    assert api.get(f"{base}/q") == []


@pytest.mark.differs
def test_a_queue_says_where_each_setting_came_from(vhost):
    vhost.policy(max_length=5, message_ttl=9)
    vhost.policy(operator=True, message_ttl=7)
    vhost.queue("quorum", max_length=3)
    assert_has(
        vhost.describe()["warren_settings"],
        {
            "max-length": {"value": 3, "source": "argument"},
            "message-ttl": {"value": 7, "source": "operator_policy"},
            "delivery-limit": {"value": 20, "source": "default"},
        },
    )


def test_a_queue_starts_on_the_node_that_the_body_names(vhost, api):
    for number, node in enumerate(api.names("nodes")):
        api.put(f"queues/{vhost}/{number}", {"durable": True, "node": node})
        assert vhost.describe(str(number))["node"] == node


@pytest.mark.differs
def test_a_refused_vhost_deletion_spares_the_empty_queues(vhost, client, api):
    for name in "abc":
        vhost.queue("quorum", name)
    client.publish("c", "a")
    assert api.status("DELETE", f"vhosts/{vhost}?if-empty=true") == 400
    assert api.names(f"queues/{vhost}") == ["a", "b", "c"]
