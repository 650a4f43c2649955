"""`warrenctl convert`. RabbitMQ 4.2.5 wrote the exports in data/, from one broker, in its three ways."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.differs
DATA = Path(__file__).with_name("data")
MANIFESTS, EXPORT = DATA / "rabbitmq-operators.yaml", DATA / "export-http.json"


class Converted:
    def __init__(self, *arguments, given=b"", code=0):
        command = [Path(os.environ["WARREN_BIN"]).with_name("warrenctl"), "convert", *arguments]
        done = subprocess.run(command, env={}, input=given, capture_output=True)
        self.remarks = done.stderr.decode()
        assert done.returncode == code, self.remarks
        self.items = list(yaml.safe_load_all(done.stdout))

    def specs(self, kind):
        return [item["spec"] for item in self.items if item["kind"] == kind]

    def spec(self, kind, name):
        (found,) = [spec for spec in self.specs(kind) if spec["name"] == name]
        return {
            field: value
            for field, value in found.items()
            if field not in ("name", "rabbitmqClusterReference")
        }


def definitions(**sections):
    return Converted("--cluster=mq", given=json.dumps(sections).encode())


@pytest.mark.parametrize("source", ["http", "rabbitmqctl", "vhost"])
def test_each_kind_of_export(source):
    done = Converted("--cluster=mq", DATA / f"export-{source}.json")
    vhost = {"defaultQueueType": "quorum", "tags": ["eu"], "limits": {"queues": 50}}
    assert done.spec("Vhost", "Shop/EU") == vhost
    queue = {"vhost": "Shop/EU", "type": "quorum", "durable": True, "arguments": {"x-delivery-limit": 5}}
    assert done.spec("Queue", "Orders.New") == queue
    assert done.spec("OperatorPolicy", "cap")["definition"] == {"max-length": 1000}
    assert {"eu.#", "010"} < {spec["routingKey"] for spec in done.specs("Binding")}
    names = [(item["kind"], item["metadata"]["name"]) for item in done.items]
    assert len(set(names)) == len(names) and all(re.fullmatch(r"mq(-[a-z0-9]+)+", name) for _, name in names)
    if source == "rabbitmqctl":
        assert "the file lacks the Exchange 'lost'" in done.remarks
    else:
        assert done.spec("Exchange", "lost")["internal"] is True


def test_users_keep_their_hashes_and_guest_stays_behind():
    done = Converted("--cluster=mq", "--strict", EXPORT, code=65)
    hashes = {user["name"]: user["password_hash"] for user in json.loads(EXPORT.read_text())["users"]}
    secrets = [item["stringData"] for item in done.items if item["kind"] == "Secret"]
    assert {it["username"]: it["passwordHash"] for it in secrets} == {
        it: hashes[it] for it in ("App_1", "admin")
    }
    assert len(done.specs("Permission")) == 3
    lost = re.findall(r"^not carried: (.*?): ", done.remarks, re.MULTILINE)
    assert sorted(lost) == ["User 'App_1'", "User 'guest'", "Vhost 'Shop/EU'"]
    assert not any(it in done.remarks for it in hashes.values())


def test_what_warren_lacks_is_listed_with_what_depends_on_it():
    home = {"vhost": "/"}
    done = definitions(
        users=[{"name": "old", "password_hash": "A" * 27 + "=", "tags": "monitoring, management"}],
        parameters=[home | {"component": "mqtt", "name": "s", "value": {"uri": "amqp://a:hunter2@b"}}],
        policies=[home | {"name": "ha", "pattern": "", "definition": {"ha-mode": "all"}}],
        exchanges=[home | {"name": "later", "type": "x-delayed-message"}],
        queues=[home | {"name": "amq.gen-1"}, home | {"name": "q", "durabel": True}],
        bindings=[home | {"source": "later", "destination": "q", "destination_type": "queue"}],
    )
    assert [item["kind"] for item in done.items] == ["Secret", "User", "Queue"]
    for named in [
        "its password",
        "mqtt 's'",
        "ha-mode",
        "x-delayed-message",
        "amq.gen-1",
        "durabel",
        "Binding",
    ]:
        assert named in done.remarks
    assert "hunter2" not in done.remarks


def parameter(component, name, value):
    return {"vhost": "/", "component": component, "name": name, "value": value}


ENDS = {"src-uri": ["amqp://a:hunter2@b", "amqp://a:x,y@c"], "dest-uri": "amqp://", "src-queue": "q"}


def test_links_are_carried_with_their_uris_in_secrets():
    settings = {"src-delete-after": 5, "dest-queue": "r", "dest-queue-args": {"x-queue-type": "quorum"}}
    done = definitions(
        parameters=[
            parameter("shovel", "far", ENDS | settings),
            parameter("federation-upstream", "far", {"uri": "amqp://a:hunter2@b", "message-ttl": 9}),
        ],
        policies=[{"vhost": "/", "name": "p", "pattern": "", "definition": {"federation-upstream": "far"}}],
    )
    secrets = {it["metadata"]["name"]: it["stringData"] for it in done.items if it["kind"] == "Secret"}
    shovel, upstream = done.spec("Shovel", "far"), done.spec("Federation", "far")
    uris = {"srcUri": "amqp://a:hunter2@b,amqp://a:x%2Cy@c", "destUri": "amqp://"}
    assert secrets[shovel.pop("uriSecret")["name"]] == uris
    assert secrets[upstream.pop("uriSecret")["name"]] == {"uri": "amqp://a:hunter2@b"}
    fields = {"srcQueue": "q", "srcDeleteAfter": "5", "destQueue": "r"}
    assert shovel == fields | {"vhost": "/", "destQueueArgs": {"x-queue-type": "quorum"}}
    assert upstream == {"vhost": "/", "messageTTL": 9}
    assert done.spec("Policy", "p")["definition"] == {"federation-upstream": "far"}
    assert done.remarks.startswith("check:") and "one-off" in done.remarks and "hunter2" not in done.remarks


@pytest.mark.parametrize(
    ("component", "value", "named", "is_carried"),
    [
        ("shovel", ENDS | {"dest-protocol": "amqp10"}, "only AMQP 0-9-1", False),
        ("shovel", ENDS | {"dest-exchange": "", "dest-exchange-key": "r"}, "empty destExchange", False),
        ("shovel", ENDS | {"reconnect-delay": 0}, "reconnect-delay", True),
        ("federation-upstream", {"uri": "amqp://a:hunter2@b", "bind-nowait": True}, "bind-nowait", True),
        ("federation-upstream", {"uri": "amqp://a:****@b"}, "its password", True),
        ("federation-upstream-set", [{"upstream": "far"}], "set_parameter", False),
    ],
)
def test_what_a_link_loses_is_named(component, value, named, is_carried):
    done = definitions(parameters=[parameter(component, "far", value)])
    assert done.remarks.startswith("not carried") and named in done.remarks and "hunter2" not in done.remarks
    assert bool(done.items) == is_carried


def test_manifests_keep_their_meaning():
    done = Converted(MANIFESTS)
    assert done.spec("Exchange", "events")["durable"] is False
    queue = done.spec("Queue", "audit")
    assert (queue["durable"], queue["deletionPolicy"]) == (True, "delete")
    assert done.spec("Vhost", "shop") == {"defaultQueueType": "quorum", "deletionPolicy": "delete"}
    assert done.spec("SuperStream", "clicks")["partitions"] == 2
    assert done.spec("Policy", "mirror")["definition"] == {"message-ttl": 60000}
    link = {"uriSecret": {"name": "uris"}}
    assert done.spec("Shovel", "drain") == link | {
        "srcQueue": "unsorted",
        "destQueue": "sorted",
        "srcPrefetchCount": 10,
    }
    assert done.spec("Federation", "origin") == link | {"prefetch-count": 5, "messageTTL": 60000}
    cluster = done.items[0]
    assert cluster["metadata"]["annotations"] == {"warrenmq.io/topology-allowed-namespaces": "shop"}
    assert set(cluster["spec"]) == {"replicas", "persistence", "resources", "rabbitmq", "override"}
    assert (cluster["kind"], cluster["spec"]["replicas"]) == ("RabbitCluster", 1)
    assert [it for it in yaml.safe_load_all(MANIFESTS.read_text()) if it["kind"] == "Secret"][0] in done.items
    lost = "image mqtt envConfig podManagementPolicy cluster_partition legacy-startup tracing ha-mode Shovel"
    lines = [line for line in done.remarks.splitlines() if line.startswith("not carried")]
    assert sorted(word for word in lost.split() for line in lines if word in line) == sorted(lost.split())
    assert len(lines) == len(lost.split())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("file", "flags"), [(MANIFESTS, []), (EXPORT, ["--cluster=mq"])])
def test_files_as_windows_saves_them(file, flags, encoding):
    comment = "// edited" if flags else "# edited"
    saved = f"{comment}\n{file.read_text()}\n\n".replace("\n", "  \r\n" if flags else "\r\n").encode(encoding)
    assert Converted(*flags, given=saved).items == Converted(*flags, file).items


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_list_from_kubectl_loses_what_the_api_server_added(dump):
    items = [it for it in yaml.safe_load_all(MANIFESTS.read_text()) if it["kind"] != "Secret"]
    for item in items:
        item["metadata"] |= {"uid": "1", "finalizers": ["deletion.finalizers.queues.rabbitmq.com"]}
        item["status"] = {"observedGeneration": 1}
    given = dump({"apiVersion": "v1", "kind": "List", "items": items}).encode()
    assert Converted(given=given).items == [it for it in Converted(MANIFESTS).items if it["kind"] != "Secret"]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (b"", "is empty"),
        (b'{"queues": [', "line 1"),
        (b"password: [hunter2\nb: 1", "not YAML"),
        (b"a: \xff", "UTF-8"),
        (b"[" * 100_000, "not YAML"),
        (b"just: words", "neither"),
        (b'{"queues": [{"name": "q"}]}', "--vhost"),
        (b'{"users": [{"name": 1}]}', "users[0]: 'name' must be text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_the_cause(given, named):
    done = Converted("--cluster=mq", given=given, code=65)
    assert named in done.remarks and "hunter2" not in done.remarks and not done.items
