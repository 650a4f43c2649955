"""Shovels and federation. Every link stays inside the tests' cluster."""

from playwright.sync_api import expect

from harness.management import assert_has
from harness.waiting import eventually


def test_a_shovel_from_its_form_to_its_deletion(console, vhost, api, client):
    vhost.queue("classic", "from")
    client.publish("from", "a")
    console.visit("links")
    console.press("Add shovel")
    console.fill({"Name": "<b>s", "Source URI": f"amqp:///{vhost}", "Source queue": "from"})
    console.fill({"Destination URI": "http://", "Destination queue": "to"})
    console.unfold()
    console.fill({"Prefetch": 7})
    console.press("Add", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("dest-uri")
    console.fill({"Destination URI": f"amqp:///{vhost}"})
    console.submit("Add")
    row = console.row("<b>s")
    expect(row).to_contain_text("running")
    expect(row.get_by_role("cell", name="1", exact=True)).to_be_visible()
    (shovel,) = api.get(f"parameters/shovel/{vhost}")
    assert_has(shovel["value"], {"src-queue": "from", "dest-queue": "to", "src-prefetch-count": 7})

    console.press("Delete", row)
    console.press("Cancel", console.dialog)
    assert api.names(f"parameters/shovel/{vhost}") == ["<b>s"]
    console.press("Delete", row)
    console.submit("Delete")
    assert api.names(f"parameters/shovel/{vhost}") == []


def test_a_one_off_to_an_exchange_moves_its_number(console, vhost, client):
    vhost.queue("classic", "from")
    vhost.queue("classic", "to")
    client.channel.queue_bind("to", "amq.direct", "key")
    for body in "abc":
        client.publish("from", body)
    console.visit("links")
    console.press("Add shovel")
    console.fill({"Name": "s", "Source URI": f"amqp:///{vhost}", "Source queue": "from"})
    console.fill({"Destination URI": f"amqp:///{vhost}", "Destination type": "exchange"})
    console.fill({"Destination exchange": "amq.direct", "Routing key": "key", "Stop": "count", "Messages": 2})
    console.submit("Add")
    eventually(lambda: [vhost.describe(name)["messages"] for name in ("from", "to")], [1, 2])


def test_a_failing_shovel_shows_its_owner_and_its_error_but_no_password(console, vhost, api):
    uri = f"amqp://nobody:hunter2@{vhost.nodes[0].amqp}/{vhost}"
    value = {"src-uri": uri, "src-queue": "a", "dest-uri": f"amqp:///{vhost}", "dest-queue": "b"}
    owner = {"X-Warren-Owner": "Shovel shop/s"}
    assert api.status("PUT", f"parameters/shovel/{vhost}/s", {"value": value}, **owner) == 201
    console.visit("links")
    row = console.row("nobody")
    expect(row).to_contain_text("ACCESS")
    expect(row).to_contain_text("manifest")
    assert "hunter2" not in console.page.content()
    console.press("Delete", row)
    expect(console.dialog).to_contain_text("Shovel shop/s")


def test_an_upstream_feeds_what_the_policy_form_points_at_it(console, vhost, api):
    console.visit("links", query="tab=federation")
    uris = {"good": f"amqp:///{vhost.sibling()}", "bad": f"amqp://nobody:hunter2@{vhost.nodes[0].amqp}"}
    for name, uri in uris.items():
        console.press("Add upstream")
        console.fill({"Name": name, "URI": uri, "Most hops": 2})
        console.submit("Add")
    assert api.get(f"parameters/federation-upstream/{vhost}/good")["value"]["max-hops"] == 2
    console.press("Add set")
    console.fill({"Name": "both", "Upstreams": "good, bad"})
    console.submit("Add")

    console.visit("policies")
    console.press("Add policy")
    console.fill({"Name": "p", "Pattern": "^amq.topic$", "Applies to": "exchanges"})
    console.fill({"Federate from": "federation-upstream", "Upstream": "good"})
    console.submit("Save")
    assert api.get(f"policies/{vhost}/p")["definition"] == {"federation-upstream": "good"}
    console.press("Edit", console.row("amq.topic"))
    expect(console.dialog.get_by_label("Upstream", exact=True)).to_have_value("good")
    console.fill({"Federate from": "federation-upstream-set", "Set of upstreams": "both"})
    console.submit("Save")
    assert api.get(f"policies/{vhost}/p")["definition"] == {"federation-upstream-set": "both"}

    console.visit("links", query="tab=federation")
    links = console.card("Links")
    expect(console.row("good", links)).to_contain_text("running")
    expect(console.row("bad", links)).to_contain_text("ACCESS")
    assert "hunter2" not in console.page.content()
    console.press("Delete", console.row("1 down"))
    console.submit("Delete")
    expect(console.row("bad", links)).to_have_count(0)
    assert api.names(f"parameters/federation-upstream/{vhost}") == ["good"]


def test_a_policymaker_sees_the_links_of_its_vhost(visitor, vhost, api):
    value = {
        "src-uri": f"amqp:///{vhost}",
        "src-queue": "a",
        "dest-uri": f"amqp:///{vhost}",
        "dest-queue": "b",
    }
    api.put(f"parameters/shovel/{vhost}/mine", {"value": value})
    visitor.log_in(vhost.user("policymaker")).visit("links")
    expect(visitor.row("mine")).to_contain_text("running")
