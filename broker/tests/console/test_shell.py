"""The keyboard, themes, narrow windows and refreshing."""

from playwright.sync_api import expect


def test_a_queue_is_added_and_found_by_keyboard_alone(console, vhost):
    keyboard, name = console.page.keyboard, f"{vhost}-typed"
    keyboard.press("Control+k")
    keyboard.type("que")
    keyboard.press("Enter")
    add = console.main.get_by_role("button", name="Add queue")
    expect(add).to_be_visible()
    for key in ("Tab", "Enter", "Escape"):
        keyboard.press(key)
    expect(add).to_be_focused()
    keyboard.press("Enter")
    keyboard.type(name)
    for key in ("Tab", "Tab", "ArrowLeft", "Enter"):
        keyboard.press(key)
    expect(console.title).to_have_text(name)
    assert vhost.describe(name)["type"] == "classic"

    console.visit("exchanges")
    keyboard.type("/fanout")
    expect(console.main.get_by_role("link")).to_have_text(["amq.fanout"])
    expect(console.main.get_by_role("searchbox")).to_be_focused()
    keyboard.press("Control+k")
    keyboard.type(name)
    expect(console.dialog.get_by_role("option")).to_contain_text([name])
    keyboard.press("Enter")
    expect(console.title).to_have_text(name)


def test_the_theme_follows_the_system_until_one_is_chosen(console):
    page, light, dark = console.page, "rgb(245, 246, 247)", "rgb(15, 19, 22)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_no_page_is_wider_than_a_phone(console, vhost):
    name = "n" * 255
    vhost.queue("quorum", name)
    console.page.set_viewport_size({"width": 360, "height": 700})
    for page in [
        (),
        ("nodes",),
        ("queues",),
        ("streams",),
        ("links",),
        ("queues", vhost, name),
        ("exchanges", vhost, "amq.topic"),
    ]:
        console.visit(*page)
        assert console.page.evaluate("document.documentElement.scrollWidth") <= 360, page


def test_an_unknown_address_says_so(console, vhost):
    console.visit("queues", vhost, "absent")
    expect(console.main).to_contain_text("This does not exist")
    console.page.evaluate("location.hash = '#/queues/%zz/q'")
    expect(console.title).to_have_text("No such page")


def test_refreshing_keeps_what_is_typed_and_stops_in_a_hidden_tab(visitor, vhost, client):
    page = visitor.page
    vhost.queue("classic")
    page.clock.install()
    visitor.log_in().visit("queues", vhost, "q", query="tab=replay")
    field = visitor.main.get_by_label("Died in queue")
    field.fill("half typed")
    client.publish("q", "a")
    page.clock.run_for(5000)
    expect(visitor.figure("Ready")).to_have_text("1")
    expect(field).to_be_focused()
    expect(field).to_have_value("half typed")

    # A headless browser has no hidden tabs, so this stands in for one.
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true, writable: true});
        const send = fetch;
        window.polls = 0;
        window.fetch = (url, ...rest) => (polls += url.includes("bindings"), send(url, ...rest));
    }""")
    page.clock.run_for(600_000)
    assert page.evaluate("polls") == 0
    client.publish("q", "b")
    page.evaluate("document.hidden = false; document.dispatchEvent(new Event('visibilitychange'))")
    assert page.evaluate("polls") > 0
    expect(visitor.figure("Ready")).to_have_text("2")
