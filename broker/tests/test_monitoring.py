"""Metrics and logs. Each test starts a node of WARREN_BIN."""

import json
import os
from contextlib import ExitStack
from urllib.request import urlopen

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness.process import Process
from harness.vhost import Vhost

pytestmark = pytest.mark.differs
ODD = 'a"\\ é} 1'


@pytest.fixture
def process(tmp_path):
    settings = {
        "WARREN_DATA_DIR": str(tmp_path / "data"),
        "WARREN_LOG_FORMAT": "json",
        "WARREN_NODE_NAME": ODD,
    }
    with Process(os.environ["WARREN_BIN"], settings, tmp_path / "log") as started:
        started.await_ready()
        yield started


@pytest.fixture
def filled(process):
    with ExitStack() as cleanup:
        vhost = Vhost([process.node], cleanup)
        vhost.queue("quorum", ODD)
        vhost.queue("classic")
        vhost.home.publish(ODD, ["payload"] * 3)
        vhost.home.publish("q", ["payload"])
        vhost.home.take(ODD)
        yield vhost


def scrape(process, path):
    with urlopen(f"http://{process.listeners['metrics']}{path}") as answer:
        families = text_string_to_metric_families(answer.read().decode())
        return {
            (it.name, *sorted(it.labels.values())): it.value for family in families for it in family.samples
        }


def test_metrics_have_rabbitmqs_names(process, filled):
    totals = scrape(process, "/metrics")
    names = ["queues", "queue_messages_ready", "queue_messages_unacked", "connections"]
    assert [totals[f"rabbitmq_{name}",] for name in names] == [2, 3, 1, 1]
    assert totals["warren_fsync_seconds_count",] >= 4
    assert any(key[0] == "rabbitmq_identity_info" and ODD in key for key in totals)

    filled.api.put(f"vhost-limits/{filled}/max-stored-bytes", {"value": 5000})
    each = scrape(process, "/metrics/per-object")
    assert each["rabbitmq_queue_messages", ODD, filled.name] == 3
    assert each["rabbitmq_queue_messages_published_total", ODD, filled.name] == 3
    assert each["warren_vhost_limit", "max-stored-bytes", filled.name] == 5000


def test_the_log_is_json_and_says_who_viewed_but_not_what(process, filled):
    filled.api.post(f"warren/queues/{filled}/q/browse", {})
    lines = [json.loads(line) for line in process.logged().splitlines()]
    (view,) = [line for line in lines if line.get("action") == "view_messages"]
    assert (view["level"], view["user"], view["name"], view["detail"]) == ("INFO", "guest", "q", "1 messages")
    assert "payload" not in process.logged()
