"""Setting links: what is refused, who may reach what, and where passwords go."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.links import await_shovel, federate, local, remote, set_shovel, shovel, shovel_value
from harness.lone_node import lone_node
from harness.management import Management
from harness.tls import Certificates, tls_node
from harness.vhost import EVERYTHING, Vhost
from harness.waiting import eventually

PASSWORD = "a-password-that-must-not-show"


def refusal(api, home, value, component="shovel"):
    response = api.request("PUT", f"parameters/{component}/{home}/s", value)
    assert response.status == 400
    return response.json["reason"]


def ctl(api, *arguments):
    command = [Path(os.environ["WARREN_BIN"]).with_name("warrenctl"), *map(str, arguments)]
    return subprocess.check_output(command, env={"WARREN_URL": f"http://{api.address}"}, text=True)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"src_protocol": "amqp10"}, "'src-protocol'"),
        ({"dest_address": "a"}, "'dest-address'"),
        ({"src_delete_after_duration": 5}, "'src-delete-after-duration'"),
        ({"src_exchange": "e"}, "'src-exchange'"),
        ({"src_exchange_key": "k"}, "'src-exchange-key'"),
        ({"ack_mode": "sometimes"}, "'ack-mode'"),
        ({"ack_mode": "no-ack", "src_delete_after": 1}, "'src-delete-after'"),
        ({"src_prefetch_count": 70_000}, "'src-prefetch-count'"),
        ({"dest_publish_properties": {"colour": "red"}}, "'colour'"),
    ],
)
def test_a_key_that_would_not_be_honoured_is_named(vhost, api, keys, named):
    assert named in refusal(api, vhost, shovel_value(local(vhost), local(vhost), **keys))


def test_upstreams_sets_and_policies_are_checked(vhost, api):
    assert "'uri'" in refusal(api, vhost, {"value": {}}, "federation-upstream")
    assert "'ha-policy'" in refusal(
        api, vhost, {"value": {"uri": "amqp://", "ha-policy": "all"}}, "federation-upstream"
    )
    assert "'upstream'" in refusal(api, vhost, {"value": [{}]}, "federation-upstream-set")
    assert "twice" in refusal(api, vhost, {"value": [{"upstream": "a"}] * 2}, "federation-upstream-set")
    maker, trusting = api.login(vhost.user("policymaker")), {"uri": "amqp://", "trust-user-id": True}
    assert "'trust-user-id'" in refusal(maker, vhost, {"value": trusting}, "federation-upstream")
    for definition in [
        {"federation-upstream": "a", "federation-upstream-set": "b"},
        {"federation-upstream-pattern": "a"},
    ]:
        assert api.status("PUT", f"policies/{vhost}/p", {"pattern": "", "definition": definition}) == 400


def test_an_owner_hears_of_changes_and_an_unchanged_value_restarts_nothing(vhost, api):
    path, value = f"parameters/shovel/{vhost}/s", shovel_value(local(vhost), local(vhost))
    assert api.status("PUT", path, value, x_warren_owner="ns/one") == 201
    assert api.status("PUT", path, value, x_warren_owner="ns/two") == 409
    await_shovel(vhost, "running")
    since, cursor = shovel(vhost)["warren_since"], api.get("warren/changes")["cursor"]
    api.put(path, {"value": dict(reversed(value["value"].items()))})
    assert (shovel(vhost).get("warren_since"), api.get("warren/changes")["cursor"]) == (since, cursor)
    set_shovel(vhost, local(vhost), local(vhost), src_prefetch_count=1)
    assert "ns/one" in json.dumps(api.get(f"warren/changes/{cursor}"))
    assert api.get(path)["warren_owner"] == "ns/one"
    assert api.status("DELETE", f"{path}?release=true", x_warren_owner="ns/one") == 204
    assert "warren_owner" not in api.get(path)


def test_a_password_is_never_shown_and_a_mask_is_never_stored(vhost, api):
    user, path = vhost.user(), f"parameters/shovel/{vhost}/s"
    set_shovel(vhost, remote(vhost, account=f"{user}:{PASSWORD}"), local(vhost))
    await_shovel(vhost, "terminated", "ACCESS_REFUSED")
    told = [
        api.get(it) for it in (path, "parameters", "shovels", "definitions", "connections", "warren/audit")
    ]
    told.append(refusal(api, vhost, shovel_value(f"amqp://{user}:1/{PASSWORD}@127.0.0.1", local(vhost))))
    assert PASSWORD not in json.dumps(told) + "".join(node.log.read_text() for node in vhost.nodes)
    eventually(
        lambda: (
            "set_parameter" in [it["action"] for it in api.get("warren/audit") if it["vhost"] == vhost.name]
        )
    )

    masked = {"value": api.get(path)["value"] | {"dest-queue": "other"}}
    assert "another user" in refusal(api.login(vhost.user("policymaker")), vhost, masked)
    api.put(path, masked)
    api.put(f"users/{user}", {"password": PASSWORD, "tags": ""})
    await_shovel(vhost, "running")
    exported = api.get(f"definitions/{vhost}")
    api.delete(path)
    assert "real password" in refusal(api, vhost, masked)
    assert "real password" in api.post(f"definitions/{vhost}", exported).json["warnings"][0]
    assert api.status("GET", path) == 404


def test_a_policymaker_has_only_its_own_rights(vhost, api, client):
    name, other = vhost.user("policymaker", read="^q$"), vhost.sibling()
    maker, here = api.login(name), local(vhost)
    assert "no access to vhost" in refusal(maker, vhost, shovel_value(local(other), here))
    assert "may not act as" in refusal(maker, vhost, shovel_value(f"amqp://{other.user()}@/{vhost}", here))
    assert "names files" in refusal(
        maker, vhost, shovel_value("amqps://127.0.0.1:1?cacertfile=/ca.pem", here)
    )
    for source, queue, state, reason in [
        (remote(other), "q", "terminated", "loopback only"),
        (here, "private", "terminated", "ACCESS_REFUSED"),
        (here, "q", "running", ""),
    ]:
        maker.put(f"parameters/shovel/{vhost}/s", shovel_value(source, here, src_queue=queue))
        await_shovel(vhost, state, reason)
    exported = api.get(f"definitions/{vhost}")
    api.delete(f"parameters/shovel/{vhost}/s")
    api.post(f"definitions/{vhost}", exported)
    await_shovel(vhost, "running")
    api.delete(f"permissions/{vhost}/{name}")
    await_shovel(vhost, "terminated", "no access to vhost")
    assert api.status("PUT", "users/(link)", {"password": "secret", "tags": ""}) == 400


def test_link_hosts_confine_a_vhost(vhost, api, far):
    path, here, other = f"warren/vhosts/{vhost}/link-hosts", local(vhost), vhost.sibling()
    assert api.status("PUT", path, {"hosts": ["amqp://a"]}) == 400
    api.put(path, {"hosts": []})
    assert api.get(f"vhosts/{vhost}")["warren_link_hosts"] == []
    assert "not among the link hosts" in refusal(api, vhost, shovel_value(remote(far), here))
    assert "may not open vhost" in refusal(api, vhost, shovel_value(local(other), here))
    assert "needs the password" in refusal(api, vhost, shovel_value(f"amqp://guest@/{vhost}", here))

    api.put(path, {"hosts": [far.nodes[0].amqp, vhost.nodes[0].amqp]})
    assert "names files" in refusal(
        api, vhost, shovel_value(f"amqps://{far.nodes[0].amqp}?cacertfile=/ca.pem", here)
    )
    for source, state, reason in [
        (remote(other, account=f"{other.user()}:secret"), "terminated", "may not open vhost"),
        (remote(vhost), "terminated", "loopback only"),
        (remote(vhost, account=f"{vhost.user()}:secret"), "running", ""),
        (remote(far), "running", ""),
    ]:
        set_shovel(vhost, source, here)
        await_shovel(vhost, state, reason)
    api.put(path, {"hosts": [vhost.nodes[0].amqp]})
    await_shovel(vhost, "terminated", "not among the link hosts")
    far.home.expect_consumers("q", 0)
    api.delete(path)
    await_shovel(vhost, "running")
    assert "warren_link_hosts" not in api.get(f"vhosts/{vhost}")


def test_tls_is_verified_and_a_tls_only_node_reaches_itself(vhost, client, tmp_path):
    certificates = Certificates(tmp_path)
    identity = tmp_path / "client.pem"
    certificates.ca.issue_cert(
        "client.test", common_name="guest"
    ).private_key_and_cert_chain_pem.write_to_path(identity)
    inner = {"vhost": "/", "component": "shovel", "name": "in"} | shovel_value(
        "amqp://", "amqp://", src_queue="in", dest_queue="q"
    )
    definitions = {
        "users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
        "vhosts": [{"name": "/"}],
        "permissions": [{"user": "guest", "vhost": "/"} | EVERYTHING],
        "queues": [{"vhost": "/", "name": "in"}],
        "parameters": [inner],
    }
    (tmp_path / "definitions.json").write_text(json.dumps(definitions))
    settings = certificates.settings | {
        "WARREN_TLS_ONLY": "true",
        "WARREN_TLS_CLIENT_CA": str(certificates.ca_file),
        "WARREN_TLS_CERTIFICATE_LOGIN": "true",
        "WARREN_DEFINITIONS": str(tmp_path / "definitions.json"),
    }
    with tls_node(tmp_path / "node", **settings) as node:
        with node.amqp(certificates.client()) as connection:
            connection.channel().basic_publish("", "in", "a")
        address, trust = f"127.0.0.1:{node.ports['amqp-tls']}", f"cacertfile={certificates.ca_file}"
        for source, state, reason in [
            (f"guest:guest@{address}", "terminated", "certificate"),
            (f"guest:guest@{address}?{trust}&server_name_indication=other.test", "terminated", "certificate"),
            (f"guest:guest@{address}?{trust}", "running", ""),
            (f"guest:guest@{address}?verify=verify_none", "running", ""),
            (
                f"{address}?{trust}&certfile={identity}&keyfile={identity}&auth_mechanism=external",
                "running",
                "",
            ),
        ]:
            set_shovel(vhost, f"amqps://{source}", local(vhost))
            await_shovel(vhost, state, reason)
        assert client.take("out").text == "a"


def test_definitions_at_the_start_do_not_repeat_a_finished_shovel(tmp_path):
    once = shovel_value("amqp://", "amqp://", src_delete_after="queue-length")
    definitions = {
        "users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
        "vhosts": [{"name": "/"}],
        "permissions": [{"user": "guest", "vhost": "/"} | EVERYTHING],
        "parameters": [{"vhost": "/", "component": "shovel", "name": "s"} | once],
        "queues": [{"vhost": "/", "name": "q", "arguments": {"x-queue-type": "quorum"}}],
    }
    (file := tmp_path / "definitions.json").write_text(json.dumps(definitions))
    for is_first in [True, False]:
        with lone_node(tmp_path / "node", WARREN_DEFINITIONS=str(file)) as node:
            api = Management(node.http)
            eventually(lambda api=api: api.get("shovels"), [])
            assert api.status("DELETE", "queues/%2F/out") == (204 if is_first else 404)


def test_a_backup_keeps_passwords_hosts_and_what_has_finished(far, tmp_path):
    with ExitStack() as stack:
        old, new = (stack.enter_context(lone_node(tmp_path / name)) for name in ("old", "new"))
        home = Vhost([old], stack)
        home.api.put(f"warren/vhosts/{home}/link-hosts", {"hosts": ["127.0.0.1"]})
        set_shovel(home, remote(far), local(home))
        once = shovel_value(local(home), local(home), src_delete_after=0)
        assert home.api.status("PUT", f"parameters/shovel/{home}/once", once, x_warren_owner="ns/once") == 201
        await_shovel(home, "finished", name="once")
        ctl(home.api, "backup", tmp_path / "backup")
        exported = [it for it in home.api.get("definitions")["vhosts"] if it["name"] == home.name]
        home.api = Management(new.http)
        ctl(home.api, "restore", tmp_path / "backup")
        await_shovel(home, "running")
        assert shovel(home, "once")["state"] == "finished"
        assert (
            home.api.get(f"vhosts/{home}")["warren_link_hosts"]
            == exported[0]["warren_link_hosts"]
            == ["127.0.0.1"]
        )


def test_the_command_line_shows_restarts_and_deletes_links(vhost, api, far):
    ctl(api, "enable", "rabbitmq_shovel", "rabbitmq_shovel_management", "rabbitmq_federation")
    value = shovel_value(local(vhost), local(vhost))["value"]
    ctl(api, "set_parameter", "-p", vhost, "shovel", "s", json.dumps(value))
    ctl(api, "set_parameter", "-p", vhost, "federation-upstream-set", "set", '[{"upstream": "up"}]')
    await_shovel(vhost, "running")
    federate(vhost, remote(far), "queues")

    def status(verb):
        (link,) = json.loads(ctl(api, "--formatter", "json", verb, "-p", vhost))
        return link

    assert "running" in ctl(api, "shovel_status") and "running" in ctl(api, "federation_status")
    before = status("shovel_status"), status("federation_status")
    ctl(api, "restart_shovel", "-p", vhost, "s")
    ctl(api, "restart_federation_link", before[1]["id"])
    for verb, old in zip(["shovel_status", "federation_status"], before, strict=True):
        eventually(lambda verb=verb, old=old: status(verb).get("warren_since", 0) > old["warren_since"])
    ctl(api, "delete_shovel", "-p", vhost, "s")
    assert shovel(vhost) == {}
