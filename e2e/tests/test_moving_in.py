"""A RabbitCluster's additionalConfig, and what `warrenctl convert` makes of RabbitMQ's files."""

import re

import pytest

from harness import operator
from harness.broker import Broker
from harness.clusters import uids
from harness.kube import ROOT, operator_namespace, reference
from harness.manifests import rabbit_cluster, secret
from harness.waiting import PATIENCE_SECONDS, eventually

DATA = ROOT / "broker/tests/data"
CONFIG = """
default_user = ops
default_pass = hunter2
default_permissions.configure = ^$$|^mine$
cluster_name = first
hipe_compile = true
"""


def test_additional_config_applies_and_the_rest_is_named(namespace):
    cluster = rabbit_cluster("tuned", rabbitmq={"additionalConfig": CONFIG})
    namespace.apply_ready(cluster)
    broker = Broker(namespace, "tuned")
    assert (broker.admin["username"], broker.admin["password"]) == ("ops", "hunter2")
    assert broker.api("overview")["cluster_name"] == "first"
    assert broker.api("permissions", "/", "ops")["configure"] == "^$$|^mine$"
    assert namespace.get(reference(cluster))["status"]["ignoredConfig"] == [
        "hipe_compile: it tunes the Erlang runtime"
    ]

    def warned():
        assert any(
            it["reason"] == "ConfigIgnored" and "hipe" in it["message"] for it in namespace.events(cluster)
        )

    eventually(warned)

    pods = uids(namespace)
    namespace.patch(cluster, rabbitmq={"additionalConfig": CONFIG + "auth_backends.1 = ldap"})
    namespace.wait_not_ready(cluster, "Stalled", "auth_backends.1")
    namespace.patch(cluster, rabbitmq={"additionalConfig": CONFIG + "default_pass = hunter2b"})
    namespace.wait_ready(cluster)
    status = namespace.get(reference(cluster))["status"]
    assert status["ignoredConfig"][0].startswith("default_pass: it only fills a new Secret")
    assert uids(namespace) == pods

    namespace.patch(cluster, rabbitmq={"additionalConfig": CONFIG + "cluster_name = second"})
    namespace.wait_ready(cluster)
    assert broker.api("overview")["cluster_name"] == "second"
    assert "hunter2" not in f"{status} {namespace.find('events,statefulsets,pods')}"


def test_a_cluster_loads_mounted_definitions(namespace):
    data = {"all.json": (DATA / "export-http.json").read_text()}
    mount = {"name": "rabbitmq", "volumeMounts": [{"name": "export", "mountPath": "/definitions"}]}
    pod = {"containers": [mount], "volumes": [{"name": "export", "secret": {"secretName": "export"}}]}
    namespace.apply(secret("export", **data))
    config = {"additionalConfig": "load_definitions = /definitions\ndefault_queue_type = stream"}
    override = {"statefulSet": {"spec": {"template": {"spec": pod}}}}
    namespace.apply_ready(rabbit_cluster("loaded", 3, rabbitmq=config, override=override))
    broker = Broker(namespace, "loaded")
    users = {user["name"] for user in broker.api("users")}
    assert users == {"App_1", "admin", "guest", broker.admin["username"]}
    assert broker.api("queues", "/", "no")["type"] == "classic"


def test_the_image_alone_uses_rabbitmqs_volume_and_variables(broker, namespace):
    model = broker.namespace.get("pod/shared-server-0")["spec"]
    variables = {
        "RABBITMQ_DEFAULT_USER": "app",
        "RABBITMQ_DEFAULT_PASS": "first",
        "RABBITMQ_DEFAULT_VHOST": "shop",
    }
    container = {field: model["containers"][0][field] for field in ("name", "image", "securityContext")} | {
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": "data", "mountPath": "/var/lib/rabbitmq"}],
        "readinessProbe": {
            "httpGet": {"path": "/api/warren/health/ready", "port": 15672},
            "periodSeconds": 1,
        },
    }
    volumes = [{"name": "data", "emptyDir": {}}]
    spec = {"containers": [container], "volumes": volumes, "securityContext": model["securityContext"]}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "lone"}, "spec": spec})
    namespace.kubectl("wait", "--for=condition=Ready", "pod/lone", f"--timeout={PATIENCE_SECONDS}s")
    assert "/var/lib/rabbitmq/warren" in namespace.kubectl("logs", "lone")
    namespace.kubectl("exec", "lone", "--", "rabbitmqctl", "change_password", "app", "second")
    assert namespace.kubectl("exec", "lone", "--", "rabbitmqctl", "-s", "list_vhosts") == "shop\n"


def convert_and_apply(broker, namespace, name, *flags):
    """With the image's own warrenctl."""
    command = ["exec", "--stdin", "shared-server-0", "--", "warrenctl", "convert", *flags]
    manifests = broker.namespace.kubectl(*command, stdin=(DATA / name).read_text())
    namespace.kubectl("apply", "--validate=strict", "--filename=-", stdin=manifests)
    namespace.wait_ready(*namespace.find("warren"))


def test_a_converted_export_gives_the_same_broker(broker):
    convert_and_apply(broker, broker.namespace, "export-http.json", "--cluster=shared")
    login = {"username": "admin", "password": "admin-secret"}
    assert broker.api("whoami", login=login)["tags"] == ["administrator"]
    assert broker.api("exchanges", "Shop/EU", "lost")["internal"] is True
    assert broker.api("queues", "Shop/EU", "Orders.New")["policy"] == "ttl"
    assert {"no", "1e3", "größe: #1"} < {queue["name"] for queue in broker.api("queues", "/")}
    (binding,) = broker.api("exchanges", "/", "by-header", "bindings", "source")
    awkward = {"on": "y", "day": "2024-01-01", "n": 1.5, "o": "0o7", "u": "1_000"}
    assert binding["arguments"] == awkward | {"x-match": "any"}


def test_converted_manifests_become_ready(broker, namespace):
    convert_and_apply(broker, namespace, "rabbitmq-operators.yaml")
    old = Broker(namespace, "old")
    assert old.api("exchanges", "shop", "events")["durable"] is False
    assert old.api("queues", "/", "clicks-1")["type"] == "stream"
    with old.channel({"username": "app", "password": "0123"}, "shop") as channel:
        channel.basic_publish("events", "", b"moved", mandatory=True)


@pytest.mark.parametrize("file", ["alerts.yaml", "dashboard.json"])
def test_the_operator_serves_the_metrics_that_the_chart_uses(broker, file):
    used = set(re.findall(r"warren_operator_(\w+)", (ROOT / "charts/warren/files" / file).read_text()))
    samples = operator.metrics(operator_namespace())
    assert used and used <= {name.split("{")[0] for name in samples}
    assert any(name.startswith("resources{") and 'state="Stalled"' in name for name in samples)


def test_the_pod_monitors_select_real_pods_and_ports(broker):
    template = (ROOT / "charts/warren/templates/podmonitor.yaml").read_text()
    selector = ",".join(map("=".join, re.findall(r"(app\.kubernetes\.io/\S+): (\S+)", template)))
    (pod,) = broker.namespace.find("pods", f"--selector={selector}")
    assert pod["metadata"]["labels"]["app.kubernetes.io/name"] == "shared"
    pods = [pod, *operator_namespace().find("pods", operator.OPERATOR)]
    ports = {port["name"] for it in pods for port in it["spec"]["containers"][0]["ports"]}
    assert set(re.findall(r"port: (\S+)", template)) - ports == {"prometheus-tls"}
