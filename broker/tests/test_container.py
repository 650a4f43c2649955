"""The image's volumes and variables, and the Compose example. Docker itself is not used."""

import os
import subprocess

import pytest
import yaml

from harness.client import Client
from harness.container import ROOT, Container
from harness.management import Management

pytestmark = pytest.mark.differs
EXAMPLE = ROOT / "examples/compose"


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def test_the_compose_example_keeps_its_messages_in_a_new_container(volume, log):
    (service,) = yaml.safe_load((EXAMPLE / "compose.yaml").read_text())["services"].values()
    pairs = (entry.split(":")[:2] for entry in service["volumes"])
    mounts = {point: EXAMPLE / source if source[0] == "." else volume for source, point in pairs}
    variables = service["environment"]
    user, password, vhost = (variables[f"RABBITMQ_DEFAULT_{name}"] for name in ("USER", "PASS", "VHOST"))

    with Container(log, mounts, "first", **variables) as first:
        first.await_ready()
        first.ctl(*service["healthcheck"]["test"][2:])
        api = Management(first.node.http, user, password)
        assert api.names("vhosts") == [vhost]
        api.put(f"queues/{vhost}/orders", {"durable": True})
        assert api.get(f"queues/{vhost}/orders")["type"] == "quorum"
        client = Client(first.node.amqp, vhost, user, password)
        client.publish("orders", ["a"], delivery_mode=2)
        client.close()
        first.ctl("change_password", user, "changed")

    with Container(log, mounts, "second", **variables) as second:
        second.await_ready()
        assert "warren@second" in second.ctl("cluster_status")
        client = Client(second.node.amqp, vhost, user, "changed")
        client.expect("orders", "a")
        client.close()
        assert "has no effect" not in second.logged() and password not in second.logged()
    assert (volume / "warren/warrenctl.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("point", "identity"),
    [("warren", "identity"), ("rabbitmq", "warren/identity"), ("rabbitmq/mnesia", "warren/identity")],
)
def test_the_data_goes_to_the_volume_that_is_mounted(volume, log, point, identity):
    with Container(log, {f"/var/lib/{point}": volume}):
        assert (volume / identity).exists()


def test_data_in_warrens_own_place_is_kept_and_two_sets_are_refused(volume, log, tmp_path):
    (other := tmp_path / "other").mkdir()
    both = {"/var/lib/warren": volume, "/var/lib/rabbitmq": other}
    with Container(log, {"/var/lib/warren": volume}) as node:
        node.await_ready()
        node.ctl("add_vhost", "kept")
    with Container(log, both) as node:
        node.await_ready()
        assert "kept" in node.ctl("list_vhosts") and not list(other.iterdir())
    with Container(log, {"/var/lib/rabbitmq": other}):
        pass
    with pytest.raises(AssertionError, match="both /var/lib/warren and /var/lib/rabbitmq/warren"):
        Container(log, both).start()


@pytest.mark.parametrize("first", ["/var/lib/warren", "/var/lib/rabbitmq"])
def test_a_volume_that_is_mounted_elsewhere_keeps_its_node(volume, log, first):
    with Container(log, {first: volume}) as node:
        node.await_ready()
        node.ctl("add_vhost", "kept")
    for point in ("/var/lib/warren", "/var/lib/rabbitmq", "/var/lib/rabbitmq/mnesia"):
        with Container(log, {point: volume}) as node:
            node.await_ready()
            assert "kept" in node.ctl("list_vhosts"), point


@pytest.mark.parametrize("name", ["RABBITMQ_MNESIA_BASE", "RABBITMQ_MNESIA_DIR"])
def test_a_volume_that_only_rabbitmqs_variable_names_stops_the_start(name, tmp_path):
    command = [os.environ["WARREN_BIN"], "serve", "--check-config"]
    refused = subprocess.run(command, env={name: "/data"}, capture_output=True, text=True)
    assert refused.returncode != 0 and "WARREN_DATA_DIR" in refused.stderr
    subprocess.run(command, env={name: "/data", "WARREN_DATA_DIR": str(tmp_path)}, check=True)


def test_rabbitmqs_data_is_neither_harmed_nor_taken_for_imported(volume, log):
    old = volume / "mnesia/rabbit@old/schema.DAT"
    old.parent.mkdir(parents=True)
    old.write_text("theirs")
    mounts = {"/var/lib/rabbitmq": volume}
    with pytest.raises(AssertionError, match="rabbit@old holds RabbitMQ's data"):
        Container(log, mounts).start()
    assert [path.name for path in volume.iterdir()] == ["mnesia"]
    with Container(log, mounts, WARREN_BESIDE_RABBITMQ_DATA="true") as node:
        node.await_ready()
        assert "it is not imported" in node.logged()
    assert [path.read_text() for path in (volume / "mnesia").rglob("*") if path.is_file()] == ["theirs"]


def test_the_usual_files_are_read_in_order_and_the_others_named(volume, log):
    (volume / "conf.d").mkdir()
    for name, text in {
        "rabbitmq.conf": "cluster_name = main\ndefault_vhost = main",
        "conf.d/20-last.conf": "cluster_name = last",
        "conf.d/10-first.conf": "cluster_name = first",
        "conf.d/30-off.conf.bak": "cluster_name = off",
        "enabled_plugins": "[rabbitmq_management,rabbitmq_mqtt].",
    }.items():
        (volume / name).write_text(text)
    with Container(log, {"/etc/rabbitmq": volume}, RABBITMQ_ERLANG_COOKIE="crumbs") as node:
        node.await_ready()
        api = Management(node.node.http)
        assert (api.get("overview")["cluster_name"], api.names("vhosts")) == ("last", ["main"])
        assert "has no effect: rabbitmq_mqtt" in node.logged() and "RABBITMQ_ERLANG_COOKIE" in node.logged()
        assert "crumbs" not in node.logged()
    (volume / "advanced.config").write_text("[{rabbit, [{auth_backends, [rabbit_auth_backend_ldap]}]}].")
    with pytest.raises(AssertionError, match="advanced.config sets auth_backends"):
        Container(log, {"/etc/rabbitmq": volume}).start()
