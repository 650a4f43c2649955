"""Exchanges, bindings and the trace."""

from playwright.sync_api import expect


def test_an_exchange_draws_and_traces_its_routes(console, vhost, api, client):
    vhost.graveyard("unrouted")
    console.visit("exchanges")
    console.press("Add exchange")
    console.fill({"Name": "shop", "Alternate exchange": "unrouted"})
    console.choose("topic")
    console.submit("Add")
    for queue, key in {"eu": "*.eu", "us": "*.us"}.items():
        vhost.queue("classic", queue)
        console.press("Add binding")
        console.fill({"To": queue, "Routing key": key})
        console.submit("Bind")
    picture = console.card("Routes")
    expect(picture.locator("a text")).to_have_text(["eu", "us", "unrouted", "shop"])

    for key, reached in {"order.us": "us", "order": "unrouted"}.items():
        console.fill({"Routing key": key}, console.main)
        console.press("Trace")
        expect(console.main.get_by_role("status")).to_contain_text(f"It reaches 1 queue: {reached}")
        expect(picture.locator(".taken a text")).to_have_text([reached])
    why = api.post(f"warren/exchanges/{vhost}/shop/trace", {"routing_key": "order"}).json["steps"][0][
        "bindings"
    ][0]
    expect(console.row(why["routing_key"], console.card("Where would a message go?"))).to_contain_text(
        why["reason"]
    )

    console.press("Publish")
    console.fill({"Routing key": "order.eu", "Payload": "a"})
    console.submit("Publish")
    client.expect("eu", "a")
    console.press("Delete")
    expect(console.dialog).to_contain_text("removes 2 bindings")
    console.submit("Delete")
    assert "shop" not in api.names(f"exchanges/{vhost}")


def test_the_default_exchange_has_a_page_and_an_unroutable_publish_says_so(console, vhost):
    console.visit("exchanges")
    console.main.get_by_role("link", name="amq.default").click()
    console.press("Publish")
    console.fill({"Routing key": "absent"})
    console.press("Publish", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("No queue took the message")
