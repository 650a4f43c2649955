"""The tokens that the console keeps in place of a password, and the files that it is made of."""

import base64
from http.client import HTTPConnection

import pytest

from harness.lone_node import lone_node
from harness.management import Management

pytestmark = pytest.mark.differs


def open_session(api, user, password="secret"):
    return api.login(user, password).post("warren/session", None).json["token"]


def status(api, token, path="whoami", method="GET"):
    return api.login(None).status(method, path, authorization=f"Bearer {token}")


def test_a_token_works_on_every_node_with_its_users_present_tags(vhost, api):
    user = vhost.user("management")
    token = open_session(api, user)
    assert {status(Management(node.http), token) for node in vhost.nodes} == {200}
    assert status(api, token, "nodes") == 401
    api.put(f"users/{user}", {"password": "secret", "tags": "monitoring"})
    assert status(api, token, "nodes") == 200
    api.put(f"users/{user}", {"password": "secret", "tags": ""})
    assert status(api, token) == 401


def test_a_token_dies_with_its_password_or_its_user(vhost, api):
    user, body = vhost.user("management"), {"password": "new", "tags": "management"}
    token = open_session(api, user)
    api.put(f"users/{user}", body)
    assert status(api, token) == 401
    token = open_session(api, user, "new")
    api.delete(f"users/{user}")
    assert status(api, token) == 401
    api.put(f"users/{user}", body)
    assert status(api, token) == 401


def test_a_token_for_an_overlapping_password_ends_with_the_overlap(vhost, api):
    user, body = vhost.user("management"), {"password": "new", "tags": "management"}
    api.put(f"users/{user}", body | {"warren_password_overlap_seconds": 600})
    tokens = [open_session(api, user, password) for password in ("secret", "new")]
    assert [status(api, token) for token in tokens] == [200, 200]
    api.put(f"users/{user}", body)
    assert [status(api, token) for token in tokens] == [401, 200]


def test_a_token_cannot_be_altered_or_renewed(vhost, api):
    user, twin = vhost.user("management"), vhost.user_name()
    api.put(
        f"users/{twin}", {"password_hash": api.get(f"users/{user}")["password_hash"], "tags": "management"}
    )
    token = open_session(api, user)
    name, expiry, signature = token.split(".")
    twins_name = base64.urlsafe_b64encode(twin.encode()).decode().rstrip("=")
    for altered in [
        f"{twins_name}.{expiry}.{signature}",
        f"{name}.{expiry}0.{signature}",
        f"{name}.{expiry}.",
        "..",
    ]:
        assert status(api, altered) == 401
    assert status(api, token, "warren/session", "POST") == 401
    assert status(api, token) == 200


def test_a_node_with_no_cluster_secret_has_sessions_of_its_own(api, tmp_path):
    with lone_node(tmp_path) as node:
        lone = Management(node.http)
        token = open_session(lone, "guest", "guest")
        assert (status(lone, token), status(api, token)) == (200, 401)


def fetch(api, path, method="GET", **headers):
    connection = HTTPConnection(api.address)
    try:
        connection.request(method, path, headers=headers)
        return connection.getresponse()
    finally:
        connection.close()


def test_the_consoles_files_need_no_login_and_carry_their_guards(api):
    for path, kind in {"/": "text/html", "/main.js": "text/javascript", "/icon.svg": "image/svg+xml"}.items():
        response = fetch(api, path)
        assert (response.status, response.headers.get_content_type()) == (200, kind)
        assert response.headers["x-content-type-options"] == "nosniff"
        policy = response.headers["content-security-policy"].split("; ")
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)
        assert fetch(api, path, **{"if-none-match": response.headers["etag"]}).status == 304
    assert fetch(api, "/", "POST").status == 405
    assert {fetch(api, path).status for path in ("/../package.json", "/lib", "/%ff")} == {404}
