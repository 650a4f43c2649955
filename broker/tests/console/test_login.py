"""Logging in and out, what each tag shows, and what the browser keeps."""

import re

import pytest
from playwright.sync_api import expect

COMMON = {"Overview", "Queues", "Streams", "Exchanges", "Policies", "Connections", "Channels", "Vhosts"}


def test_a_refused_login_says_why(visitor, vhost):
    visitor.submit_login(vhost.user("management"), "wrong")
    expect(visitor.page.get_by_role("alert")).to_contain_text("Wrong user name or password")
    visitor.submit_login(vhost.user(), "secret")
    expect(visitor.page.get_by_role("alert")).to_contain_text("no tag that allows the console")


def test_a_session_survives_a_reload_without_the_password_or_a_cookie(visitor, vhost, api):
    user, password, page = vhost.user_name(), "pässwörd:秘密", visitor.page
    api.put(f"users/{user}", {"password": password, "tags": "management"})
    visitor.log_in(user, password).visit("queues")
    page.reload()
    expect(visitor.title).to_have_text("Queues")
    kept = page.evaluate("({...sessionStorage, ...localStorage})")
    assert (list(kept), page.context.cookies()) == (["warren.token"], [])
    assert password not in kept["warren.token"]

    visitor.press("Log out", page.get_by_role("banner"))
    expect(page.get_by_label("User name")).to_be_focused()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_changed_password_ends_the_session(visitor, vhost, api):
    user = vhost.user("management")
    visitor.log_in(user).visit("queues")
    api.put(f"users/{user}", {"password": "new", "tags": "management"})
    visitor.page.evaluate("location.hash = '#/exchanges'")
    expect(visitor.page.get_by_role("alert")).to_contain_text("Your session has ended")


@pytest.mark.parametrize(
    ("tag", "more", "sets_policies"),
    [
        ("management", set(), False),
        ("policymaker", {"Links"}, True),
        ("monitoring", {"Nodes"}, False),
        ("administrator", {"Nodes", "Links", "Users", "Audit log", "Definitions"}, True),
    ],
)
def test_a_tag_shows_the_pages_that_work_for_it(visitor, vhost, tag, more, sets_policies):
    vhost.queue("quorum")
    refusals = []
    visitor.page.on("response", lambda it: it.status >= 400 and refusals.append(it.url))
    links = visitor.log_in(vhost.user(tag)).page.get_by_role("navigation", name="Pages").get_by_role("link")
    assert set(links.all_inner_texts()) == COMMON | more
    for link in links.all():
        visitor.visit(link.get_attribute("href").removeprefix("#/"))
        expect(visitor.title).to_have_text(link.inner_text())
    visitor.visit("policies")
    expect(visitor.main.get_by_role("button", name="Add policy")).to_have_count(int(sets_policies))
    visitor.visit("queues", vhost, "q", query="tab=settings")
    expect(visitor.main.get_by_role("button", name="Edit arguments")).to_have_count(int(sets_policies))
    visitor.visit("users")
    expect(visitor.title).to_have_text("Users" if "Users" in more else "Not allowed")
    assert refusals == []


def test_a_missing_permission_is_named_and_ends_no_session(visitor, vhost):
    vhost.queue("classic")
    visitor.log_in(vhost.user("management", configure="")).visit("queues", vhost, "q")
    visitor.press("Delete")
    visitor.press("Delete", visitor.dialog)
    expect(visitor.dialog.get_by_role("alert")).to_contain_text("configure access to queue 'q'")


def test_it_works_behind_a_path_prefix(visitor, vhost):
    root = visitor.url
    visitor.url += "broker/"
    visitor.page.route(
        re.compile(re.escape(visitor.url)),
        lambda route: route.fulfill(response=route.fetch(url=route.request.url.replace(visitor.url, root))),
    )
    vhost.queue("classic")
    visitor.log_in().visit("queues", vhost, "q")
    expect(visitor.figure("Ready")).to_have_text("0")
    visitor.page.unroute_all(behavior="wait")
