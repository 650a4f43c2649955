"""Prints how long the console takes with 20,000 queues: `make console-speed`."""

from statistics import median

import pytest
from playwright.sync_api import expect

from harness.console import Console
from harness.lone_node import lone_node
from harness.management import Management

QUEUES = 20_000
ROUNDS = 5
PAGES = {
    "overview": "",
    "queues": "queues",
    "queues, page 200": "queues?page=200",
    "queues by length": "queues?sort=-messages_ready",
    "queues filtered": "queues?name=1234",
    "one queue": "queues/%2F/queue-12345",
    "streams": "streams",
    "nodes": "nodes",
}
# Timed inside the page, from the change of address to the frame after the data is drawn.
TIMED_VISIT = """target => new Promise(done => {
    const start = performance.now();
    const check = () => {
        if (document.querySelector("main").ariaBusy === "true") return;
        removeEventListener("redraw", check);
        requestAnimationFrame(() => done(performance.now() - start));
    };
    addEventListener("hashchange", () => addEventListener("redraw", check), {once: true});
    location.hash = target;
})"""


@pytest.mark.long
@pytest.mark.patience(900)
def test_every_page_opens_with_many_queues(browser, tmp_path):
    with lone_node(tmp_path) as node, browser.new_context() as context:
        for first in range(0, QUEUES, 500):
            queues = [{"name": f"queue-{number:05}", "durable": True} for number in range(first, first + 500)]
            Management(node.http).post("definitions/%2F", {"queues": queues})
        console = Console(context.new_page(), node.http).log_in()
        expect(console.figure("Queues")).to_have_text(f"{QUEUES:,}")
        for label, target in PAGES.items():
            times = []
            for _ in range(ROUNDS):
                console.visit("definitions")
                times.append(console.page.evaluate(TIMED_VISIT, f"#/{target}"))
                expect(console.main.get_by_role("alert")).to_have_count(0)
            print(f"{label}: {median(times):.0f} ms")
        assert console.faults == []
