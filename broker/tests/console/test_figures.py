"""Charts, rates and the figures of nodes."""

import re

from playwright.sync_api import expect


def test_a_queue_shows_its_backlog_and_rates(console, vhost, client):
    vhost.queue("classic")
    client.publish("q", "abc")
    console.visit("queues", vhost, "q")
    expect(console.figure("Drains in")).to_have_text("no consumer")
    expect(console.card("Queued messages").get_by_role("listitem")).to_have_text(["Ready3", "Unacked0"])
    expect(console.card("Message rates").get_by_role("listitem")).to_have_text([re.compile(r"\d/s$")] * 4)


def test_samples_become_lines_and_the_pointer_reads_them(console):
    def with_known_samples(route):
        overview = route.fetch().json()
        samples = [
            {"sample": total, "timestamp": time} for total, time in [(900, 120_000), (300, 60_000), (0, 0)]
        ]
        overview["message_stats"]["publish_details"]["samples"] = samples
        for name in ("deliver_get", "ack", "redeliver"):
            del overview["message_stats"][f"{name}_details"]
        route.fulfill(json=overview)

    console.visit("queues")
    console.page.route("**/api/overview?*", with_known_samples)
    console.visit()
    chart = console.card("Message rates")
    expect(chart.locator(".line")).to_have_attribute("d", "M0.00,50.00L0.00,50.00L100.00,0.00")
    expect(chart.get_by_role("listitem").first).to_have_text("Published10/s")
    chart.get_by_role("img").hover(position={"x": 5, "y": 20})
    expect(chart.get_by_role("listitem").first).to_have_text("Published5/s")
    with console.page.expect_response(re.compile("lengths_age=86400")):
        console.press("1 day")
    console.page.unroute_all(behavior="wait")


def test_a_node_shows_where_its_memory_goes(console):
    console.visit("nodes")
    console.card("Health").get_by_role("link", name="node2").click()
    expect(console.card("Memory")).to_contain_text(re.compile(r"\d MiB"))
    expect(console.card("Details")).to_contain_text("amqp on 127.0.0.1")


def test_rebalancing_spreads_the_leaders(console, vhost):
    for name in "abc":
        vhost.queue("quorum", name)
    console.visit("nodes")
    console.press("Rebalance leaders")
    console.submit("Rebalance")
    for column in (3, 4, 5):
        cells = console.card("List of queues").locator(f"td:nth-child({column})")
        expect(cells.filter(has_text="leader")).to_have_count(1)
