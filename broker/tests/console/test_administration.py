"""Users, vhosts, connections, nodes and definitions."""

import json
import os
from contextlib import ExitStack

from pika import spec
from playwright.sync_api import expect

from harness.cluster import await_cluster, member_settings
from harness.console import Console
from harness.management import Management, assert_has
from harness.process import Process


def test_a_user_from_its_form_to_its_deletion(console, vhost, api):
    name = vhost.user_name()
    console.visit("users")
    console.press("Add user")
    console.fill({"Name": name, "Password": "secret", "Repeat the password": "secret"})
    console.submit("Save")
    console.press("Set permission")
    console.fill({"Configure": "", "Write": "^shop$"})
    console.submit("Save")
    assert_has(api.get(f"permissions/{vhost}/{name}"), {"configure": "", "write": "^shop$", "read": ".*"})
    console.press("Set topic permission")
    console.submit("Save")
    console.press("Set limits")
    console.fill({"Channels": 9})
    console.submit("Save")

    api.put(f"users/{name}", {"password": "new", "tags": "", "warren_password_overlap_seconds": 600})
    console.press("Edit", console.main.locator(".heading"))
    console.choose("monitoring", "checkbox")
    console.submit("Save")
    for password in ("secret", "new"):
        assert api.login(name, password).get("whoami")["tags"] == ["monitoring"]
    assert api.get(f"users/{name}")["limits"] == {"max-channels": 9}

    for title, kind in {"Topic permissions": "topic-permissions", "Permissions": "permissions"}.items():
        assert len(api.get(f"users/{name}/{kind}")) == 1
        console.press("Remove", console.card(title))
        console.submit("Remove")
        assert api.get(f"users/{name}/{kind}") == []
    console.press("Delete")
    console.submit("Delete")
    assert name not in api.names("users")


def test_changing_ones_own_password_keeps_the_session(visitor, vhost, api):
    name = vhost.user("administrator")
    visitor.log_in(name).visit("users", name)
    visitor.press("Edit", visitor.main.locator(".heading"))
    visitor.fill({"Password": "new", "Repeat the password": "new"})
    visitor.submit("Save")
    visitor.visit("vhosts", vhost)
    expect(visitor.card("Permissions")).to_contain_text(name)
    assert api.login(name, "new").get("whoami")["tags"] == ["administrator"]


def test_a_vhost_from_its_form_to_its_deletion(console, vhost, api):
    name = f"{vhost}-new"
    console.visit("vhosts")
    console.press("Add vhost")
    console.fill({"Name": name, "Default queue type": "quorum"})
    console.submit("Save")
    console.press("Set limits")
    console.fill({"Queues": 5, "Stored bytes": 1000})
    console.submit("Save")
    expect(console.card("Limits")).to_contain_text("1,000")
    console.press("Set limits")
    console.fill({"Stored bytes": ""})
    console.submit("Save")
    assert api.get(f"vhost-limits/{name}")[0]["value"] == {"max-queues": 5}
    assert api.get(f"vhosts/{name}")["default_queue_type"] == "quorum"
    expect(console.page.get_by_label("Vhost of lists")).to_contain_text(name)
    console.press("Delete")
    console.fill({"Type its name to confirm": name})
    console.submit("Delete")
    assert name not in api.names("vhosts")


def test_a_consumer_leads_to_its_connection_and_channel(console, vhost, api):
    api.put(f"queues/{vhost}/q", {"durable": True})
    vhost.connect(client_properties={"connection_name": "billing"}).consume("q", 7, consumer_tag="worker")
    console.visit("queues", vhost, "q")
    console.row("worker").get_by_role("link", name="->").click()
    expect(console.card("Details")).to_contain_text("billing")
    console.card("Channels").get_by_role("link").click()
    expect(console.figure("Prefetch")).to_have_text("7")
    expect(console.card("Consumers")).to_contain_text("worker")


def test_a_closed_connection_is_told_the_reason(console, vhost):
    wire = vhost.wire().open(vhost.name)
    console.visit("connections")
    console.main.get_by_role("link").click()
    console.press("Close connection")
    console.fill({"Reason": "déploiement"})
    console.submit("Close")
    assert "déploiement" in wire.expect(spec.Connection.Close).reply_text


def test_definitions_go_from_one_vhost_to_another(console, vhost, api, tmp_path):
    other, file = vhost.sibling(), tmp_path / "definitions.json"
    vhost.queue("classic", max_length=2**53 + 1)
    console.visit("definitions")
    console.page.reload()
    console.fill({"Export from": vhost, "Import into": other}, console.main)
    with console.page.expect_download() as download:
        console.press("Download")
    download.value.save_as(file)
    console.main.get_by_label("File").set_input_files(file)
    console.press("Import…")
    console.submit("Import")
    assert other.describe()["arguments"] == vhost.describe()["arguments"]

    differing = tmp_path / "differing.json"
    differing.write_text(json.dumps({"queues": [{"name": "q", "durable": True}]}))
    console.main.get_by_label("File").set_input_files(differing)
    console.press("Import…")
    console.submit("Import")
    expect(console.main).to_contain_text("queues[0]")


def test_a_lost_node_shows_on_the_overview_and_in_the_placement(browser, tmp_path):
    with ExitStack() as stack:
        members = stack.enter_context(member_settings(tmp_path, 3))
        processes = [stack.enter_context(Process(os.environ["WARREN_BIN"], it)) for it in members]
        await_cluster(processes)
        Management(processes[0].node.http).put("queues/%2F/q", {"durable": True, "type": "quorum"})
        console = Console(
            stack.enter_context(browser.new_context()).new_page(), processes[0].node.http
        ).log_in()
        processes[2].kill()
        console.visit("nodes")
        cells = console.card("List of queues").get_by_role("cell")
        expect(cells).to_have_text(["q", "quorum", "leader", "replica", "not in sync"])
        for page in [(), ("nodes", "node2")]:
            console.visit(*page)
            expect(console.main).to_contain_text("node2 is out of contact.")
        processes[0].kill()
        expect(console.main.get_by_role("alert")).to_have_text("The broker does not answer.")
        expect(console.card("Details")).to_be_visible()
        assert console.faults == []
