"""Makes the README's picture: `make screenshot`."""

import os
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from math import sin
from pathlib import Path

from harness.client import Client
from harness.cluster import warren_nodes
from harness.console import Console, chromium
from harness.management import Management

TRAFFIC_SECONDS = 125
QUEUES = {"orders": "order.*", "invoices": "order.paid", "emails": "#", "refunds": "refund.*"}


def furnish(api):
    api.put("cluster-name", {"name": "shop"})
    api.put("exchanges/%2F/shop", {"type": "topic", "durable": True})
    for name, key in QUEUES.items():
        kind = "classic" if name == "emails" else "quorum"
        body = {"durable": True, "arguments": {"x-queue-type": kind}}
        owner = {"x_warren_owner": f"shop/Queue/{name}"} if kind == "quorum" else {}
        assert api.status("PUT", f"queues/%2F/{name}", body, **owner) == 201
        api.post(f"bindings/%2F/e/shop/q/{name}", {"routing_key": key})


def trade(node, is_over):
    client = Client(node.amqp, "/", "guest", "guest")
    held = {name: [] for name in ("orders", "invoices", "emails")}
    client.channel.basic_qos(prefetch_count=150)
    for name, tags in held.items():
        client.channel.basic_consume(name, lambda _, method, *__, tags=tags: tags.append(method.delivery_tag))
    start = time.monotonic()
    while not is_over.wait(0.1):
        for number in range(round(14 + 9 * sin((time.monotonic() - start) / 11))):
            key = "order.paid" if number % 3 == 0 else "order.placed"
            client.channel.basic_publish("shop", key, f'{{"order": {number}, "total": "12.50"}}')
        client.channel.connection.process_data_events(0)
        for name, pace in {"orders": 14, "invoices": 4, "emails": 19}.items():
            for tag in held[name][:pace]:
                client.channel.basic_ack(tag)
            del held[name][:pace]
    client.close()


@contextmanager
def busy_cluster():
    with ExitStack() as stack:
        # In memory, so that what else fills the disk brings no warning into the picture.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        nodes = stack.enter_context(warren_nodes(os.environ["WARREN_BIN"], directory))
        furnish(Management(nodes[0].http))
        is_over = threading.Event()
        trader = threading.Thread(target=trade, args=(nodes[0], is_over))
        trader.start()
        stack.callback(trader.join)
        stack.callback(is_over.set)
        yield nodes


if __name__ == "__main__":
    with busy_cluster() as nodes, chromium() as browser:
        time.sleep(TRAFFIC_SECONDS)
        console = Console(browser.new_page(viewport={"width": 1360, "height": 750}), nodes[0].http)
        console.log_in().visit("queues")
        console.visit(query="span=120")
        console.page.screenshot(path=sys.argv[1])
