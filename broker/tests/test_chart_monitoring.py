"""The chart's alerts and dashboard, against a node's real metrics. It needs helm and promtool."""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from urllib.request import urlopen

import pytest
import yaml

from harness.container import ROOT
from harness.process import Process
from harness.tls import Certificates
from harness.vhost import Vhost
from harness.waiting import eventually

pytestmark = pytest.mark.differs
EVERYTHING = [f"{name}.enabled=true" for name in ("podMonitor", "prometheusRule", "grafanaDashboard")]
NODE = 'namespace="shop", warren_cluster="mq", pod="mq-server-0"'

# For each alert, its series while all is well and while it should fire, in promtool's notation.
CASES = {
    "WarrenNodeDown": {"up": ("1", "0")},
    "WarrenNodeWithoutMajority": {"warren_in_contact": ("1", "0")},
    "WarrenMemoryAlarm": {"warren_memory_alarm": ("0", "1")},
    "WarrenDiskAlarm": {"warren_disk_alarm": ("0", "1")},
    "WarrenDiskFilling": {"warren_disk_alarm_in_seconds": ("20000", "9000")},
    "WarrenSlowDisk": {
        "warren_fsync_seconds_sum": ("0+1", "0+20"),
        "warren_fsync_seconds_count": ("0+100",) * 2,
    },
    "WarrenFileDescriptorsLow": {
        "rabbitmq_process_open_fds": ("7", "9"),
        "rabbitmq_process_max_fds": ("10",) * 2,
    },
    "WarrenCertificateExpiring": {"warren_tls_certificate_expiry_timestamp_seconds": ("700000", "500000")},
    "WarrenReplicasBehind": {"warren_queue_members_behind": ("0", "2")},
    "WarrenDeadLettersStuck": {"warren_queue_dead_letters_stuck": ("0", "1")},
    "WarrenOperatorWithoutLeader": {"warren_operator_leader": ("1", "0")},
    "WarrenResourcesStalled": {"warren_operator_resources": ("0", "1")},
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def render(*values):
    flags = [f"--set={value}" for value in ("crds.install=false", *values)]
    items = yaml.safe_load_all(run("helm", "template", "w", ROOT / "charts/warren", *flags))
    return {(item["kind"], item["metadata"]["name"]): item for item in items if item}


@pytest.fixture(scope="module")
def chart():
    return render(*EVERYTHING)


@pytest.fixture
def rules(chart):
    return chart["PrometheusRule", "w-alerts"]["spec"]


@pytest.fixture
def queries(chart):
    panels = json.loads(chart["ConfigMap", "w-dashboard"]["data"]["warren.json"])["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def test_each_part_is_behind_its_value():
    plain = set(render())
    added = [{kind for kind, _ in set(render(value)) - plain} for value in EVERYTHING]
    assert added == [{"PodMonitor"}, {"PrometheusRule"}, {"ConfigMap"}]


def test_values_reach_the_objects():
    values = ["watchNamespaces={shop}", "podMonitor.labels.release=kp", "podMonitor.tlsConfig.serverName=mq"]
    chart = render(*EVERYTHING, *values, "prometheusRule.disabled={WarrenSlowDisk}")
    monitor = chart["PodMonitor", "w-brokers"]
    assert monitor["metadata"]["labels"]["release"] == "kp"
    assert monitor["spec"]["namespaceSelector"] == {"matchNames": ["shop"]}
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == "prometheus-tls"
    (group,) = chart["PrometheusRule", "w-alerts"]["spec"]["groups"]
    assert {rule["alert"] for rule in group["rules"]} == set(CASES) - {"WarrenSlowDisk"}
    with pytest.raises(AssertionError, match="there is no alert Typo"):
        render(*EVERYTHING, "prometheusRule.disabled={Typo}")


def test_each_alert_fires_when_it_should_and_not_before(rules, tmp_path):
    def case(alert, is_failing):
        labels = f'{{{NODE}, kind="Queue", state="Stalled"}}'
        series = [
            {"series": name + labels, "values": f"{it[is_failing]}x30"} for name, it in CASES[alert].items()
        ]
        expression = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
        checks = [
            {"expr": expression, "eval_time": time, "exp_samples": [{"labels": "{}", "value": count}]}
            for time, count in [("30s", 0), ("25m", int(is_failing))]
        ]
        return {"interval": "1m", "input_series": series, "promql_expr_test": checks}

    tests = [case(rule["alert"], it) for rule in rules["groups"][0]["rules"] for it in (False, True)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    assert f"{len(CASES)} rules found" in run("promtool", "check", "rules", "rules.yaml", cwd=tmp_path)
    assert "SUCCESS" in run("promtool", "test", "rules", "tests.yaml", cwd=tmp_path)


def test_the_dashboards_queries_parse(queries, tmp_path):
    rules = [
        {"record": f"q{n}", "expr": it.replace("$__rate_interval", "1m")} for n, it in enumerate(queries)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(queries)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.yaml")


def test_a_node_serves_every_metric_that_they_use(rules, queries, tmp_path):
    """The operator's are checked on Kubernetes."""
    text = " ".join(queries + [rule["expr"] for rule in rules["groups"][0]["rules"]])
    used = set(re.findall(r"\b(?:rabbitmq|warren)_(?!operator_|cluster\b)\w+", text))
    assert len(used) > 20
    # A disk of its own, which only this node fills.
    (data := tmp_path / "data").mkdir()
    mount = 'mount -t tmpfs -o size=2g data "$0" && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(data)]
    settings = {"WARREN_DATA_DIR": str(data), "PATH": os.environ["PATH"]} | Certificates(tmp_path).settings
    with (
        Process(os.environ["WARREN_BIN"], settings, tmp_path / "log", launcher) as process,
        ExitStack() as cleanup,
    ):
        process.await_ready()
        vhost = Vhost([process.node], cleanup)
        vhost.queue("quorum")

        def missing():
            # One of them is there only while the disk fills.
            vhost.home.publish("q", [b"x" * (1 << 20)])
            with urlopen(f"http://{process.listeners['metrics']}/metrics") as answer:
                return used - set(re.findall(r"^\w+", answer.read().decode(), re.MULTILINE))

        eventually(missing, set())
