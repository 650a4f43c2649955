"""The list of queues, and a queue's page."""

import re

from playwright.sync_api import expect


def test_the_server_pages_filters_and_sorts_the_list(console, vhost, api, client):
    names = [f"q{number:02}" for number in range(60)]
    api.post(f"definitions/{vhost}", {"queues": [{"name": name, "durable": True} for name in names]})
    client.publish("q55", "abc")
    console.visit("queues")
    links = console.main.get_by_role("link")
    expect(links).to_have_text(names[:50])
    console.press("Next")
    expect(links).to_have_text(names[50:])
    console.press("Ready")
    expect(links.first).to_have_text("q55")
    console.press("Name")
    console.main.get_by_role("searchbox").fill("^q.9")
    console.press("Regular expression")
    expect(links).to_have_text(names[9::10])
    console.page.reload()
    expect(links).to_have_text(names[9::10])
    console.visit("queues", query="page=9")
    expect(links).to_have_text(names[:50])


def test_a_queue_explains_its_settings_warnings_and_owner(console, vhost, api):
    body = {"durable": True, "arguments": {"x-queue-type": "quorum", "x-dead-letter-exchange": "absent"}}
    assert api.status("PUT", f"queues/{vhost}/q", body, x_warren_owner=f"{vhost}/Queue/q") == 201
    vhost.policy("limits", message_ttl=60_000)
    console.visit("queues")
    expect(console.row("quorum")).to_contain_text(re.compile("1 warning.*manifest"))
    console.visit("queues", vhost, "q", query="tab=settings")
    expect(console.main).to_contain_text(f"A manifest owns this: {vhost}/Queue/q")
    expect(console.main).to_contain_text("dead-letter-exchange 'absent' does not exist")
    for name, shown in {"message-ttl": "1 min.*policy limits", "delivery-limit": "20.*default"}.items():
        expect(console.row(name)).to_contain_text(re.compile(shown))
    expect(console.card("Replicas").get_by_role("definition")).to_have_text(["replica", "leader", "replica"])
    console.press("Delete")
    expect(console.dialog).to_contain_text("A manifest owns this")


def test_publishing_and_browsing_leave_the_messages_as_they_are(console, vhost, client):
    vhost.queue("quorum")
    console.visit("queues", vhost, "q", query="tab=messages")
    console.press("Publish")
    console.unfold()
    console.fill({"Payload": "first\nline", "Headers": '{"id": 9007199254740993}', "Message id": "m1"})
    console.submit("Publish")
    client.publish("q", [*"bcdefghij", b"\xff\x00"])
    console.press("Browse")
    messages = console.card("Messages").locator("details")
    expect(messages).to_have_count(10)
    messages.first.locator("summary").click()
    expect(messages.first).to_contain_text("id: 9007199254740993")
    console.press("Next")
    expect(messages.locator("pre")).to_have_text(["/wA="])
    first = client.take("q")
    assert (first.body, first.headers, first.method.redelivered) == (b"first\nline", {"id": 2**53 + 1}, False)
    assert (first.properties.message_id, first.properties.delivery_mode) == ("m1", 2)


def test_purging_and_deleting_ask_first(console, vhost, api, client):
    vhost.queue("classic")
    client.publish("q", "abc")
    console.visit("queues", vhost, "q")
    console.press("Delete")
    console.fill({"Type its name to confirm": "other"})
    console.press("Delete", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_have_text("Its name is q.")
    console.submit("Cancel")
    console.press("Purge")
    expect(console.dialog).to_contain_text("destroys 3 messages")
    console.page.keyboard.press("Enter")
    expect(console.dialog).to_have_count(0)
    assert vhost.describe()["messages"] == 3

    console.press("Purge")
    console.submit("Purge")
    expect(console.figure("Ready")).to_have_text("0")
    console.press("Delete")
    client.publish("q", "d")
    console.press("Delete", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("not empty")
    client.expect("q", "d")
    console.submit("Delete")
    expect(console.main).to_contain_text("There are no queues.")
    assert api.names(f"queues/{vhost}") == []


def test_names_and_payloads_stay_text(console, vhost, client):
    name = "<img src=x onerror=alert(1)> a/b?c#%2F&é"
    vhost.queue("classic", name)
    client.channel.queue_bind(name, "amq.topic", name)
    client.publish(name, [name], headers={name: {"href": name}})
    console.visit("queues")
    console.main.get_by_role("link", name=name).click()
    expect(console.title).to_have_text(name)
    console.main.get_by_role("link", name="Messages").click()
    console.press("Browse")
    expect(console.main.locator("pre")).to_have_text(name)
    expect(console.main.locator("img")).to_have_count(0)
    console.main.get_by_role("link", name="Routes").click()
    console.press("Unbind")
    console.submit("Unbind")
    expect(console.row("amq.topic")).to_have_count(0)

    refusal = console.page.evaluate(
        "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }"
    )
    assert refusal == "TypeError"
    console.faults[:] = [fault for fault in console.faults if "TrustedHTML" not in fault]


def test_a_super_stream_from_its_form_to_its_deletion(console, vhost, api, client):
    vhost.queue("classic", "not-a-stream")
    console.visit("streams")
    console.press("Add super stream")
    console.fill({"Name": "pay", "Or binding keys": "eu, us", "Keep for": "7D"})
    console.submit("Add")
    expect(console.card("Partitions").get_by_role("link")).to_have_text(["pay-eu", "pay-us"])
    assert vhost.describe("pay-us")["arguments"]["x-max-age"] == "7D"

    client.publish("us", "abc", exchange="pay")
    assert vhost.stream_wire().open(vhost.name).subscribe(0, "pay-us", credit=0) == 1
    console.visit("queues", vhost, "pay-us")
    expect(console.card("Positions of readers").get_by_role("link")).to_have_count(1)
    console.visit("queues", vhost, "pay-us", query="tab=messages")
    console.fill({"From offset": 1}, console.main)
    console.press("Browse")
    expect(console.main.locator("pre")).to_have_text(["b", "c"])

    console.visit("streams")
    expect(console.card("Streams").get_by_role("link")).to_have_text(["pay-eu", "pay-us"])
    console.card("Super streams").get_by_role("link").click()
    console.press("Delete")
    expect(console.dialog).to_contain_text("2 streams, with 3 messages")
    console.fill({"Type its name to confirm": "pay"})
    console.submit("Delete")
    assert api.names(f"queues/{vhost}") == ["not-a-stream"]
