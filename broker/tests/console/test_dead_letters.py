"""Replaying dead letters, and the audit log that records it."""

import re

import pytest
from playwright.sync_api import expect


@pytest.fixture
def bury(vhost, client):
    vhost.graveyard()

    def bury(queue, bodies):
        vhost.queue("quorum", queue, dead_letter_exchange="dead")
        client.publish(queue, bodies)
        for _ in bodies:
            client.take(queue).reject(requeue=False)

    return bury


def start_replay(console, vhost, fields, count):
    console.visit("queues", vhost, "dead", query="tab=replay")
    console.fill(fields, console.main)
    console.press("Count matches")
    expect(console.card("Matches")).to_contain_text(f"{count} messages would be replayed")
    console.press("Replay…")
    console.submit("Replay")


def test_a_replay_takes_what_its_filter_and_limit_allow_and_is_audited(console, vhost, client, bury):
    bury("other", "xy")
    bury("q", "abc")
    client.expect_ready("dead", 5)
    start_replay(console, vhost, {"Reason": "rejected", "Died in queue": "q", "At most": 2}, 2)
    expect(console.card("Replay")).to_contain_text("Finished. Replayed 2 of 2.")
    batch = console.card("Replay").locator("code").inner_text()
    client.expect("q", "ab")
    client.expect("dead", "xyc")

    console.visit("audit", query="name=dead")
    expect(console.row(batch)).to_contain_text(re.compile(f"guest.*replay.*dead.*{vhost}"))


def test_a_replay_stops_and_resumes_under_one_batch(console, vhost, client, bury):
    bury("q", "abcd")
    client.expect_ready("dead", 4)
    steps = []

    def hold_the_first_step(route):
        if not route.request.post_data_json["dry_run"]:
            steps.append(route)
        if len(steps) != 1:
            route.continue_()

    console.page.route("**/replay", hold_the_first_step)
    with console.page.expect_request(lambda it: '"dry_run":false' in (it.post_data or "")):
        start_replay(console, vhost, {"Messages a second": 2}, 4)
    console.press("Stop")
    steps[0].continue_()
    expect(console.main.get_by_role("button", name="Resume")).to_be_visible()
    expect(console.card("Replay").get_by_role("progressbar")).to_have_attribute("value", "2")
    client.expect_ready("dead", 2)

    console.press("Resume")
    expect(console.card("Replay")).to_contain_text("Finished. Replayed 4 of 4.")
    batch = console.card("Replay").locator("code").inner_text()
    assert all(batch in message.headers.values() for message in client.expect("q", "abcd"))


def test_a_dead_letter_whose_queue_is_gone_is_explained(console, vhost, api, client, bury):
    bury("q", "a")
    client.expect_ready("dead", 1)
    api.delete(f"queues/{vhost}/q")
    console.visit("queues", vhost, "dead", query="tab=replay")
    console.press("Count matches")
    expect(console.card("Matches")).to_contain_text(f"{vhost.resource()} does not exist")
    expect(console.main.get_by_role("button", name="Replay…")).to_have_count(0)
