"""rabbitmqadmin v2, as it comes from crates.io. It fails on an answer that lacks a field of its types."""

import os
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness.cluster import named_nodes
from harness.streams import Streams
from harness.vhost import Vhost
from harness.waiting import eventually

PROGRAM = Path(os.environ["SUITES_DIR"]) / "rabbitmqadmin"

POLICY = """--apply-to queues --definition '{{"max-length": 9}}'"""
# Each command, and a part of what it prints.
STEPS = [
    ("vhosts declare --name {vhost} --default-queue-type quorum --description shop", ""),
    ("vhosts list", "shop"),
    ("users declare --name {user} --password secret --tags management", ""),
    ("--username {user} --password secret show overview", "RabbitMQ"),
    ("permissions declare --user {user} --configure ^a --write ^b --read ^c", ""),
    ("permissions list", "^b"),
    ("user_limits declare --user {user} --name max-channels --value 77", ""),
    ("user_limits list", "77"),
    ("vhost_limits declare --name max-queues --value 88", ""),
    ("vhost_limits list", "88"),
    ("exchanges declare --name events --type topic", ""),
    ("queues declare --name orders --type quorum", ""),
    ("streams declare --name log --expiration 1D", ""),
    ("bindings declare --source events --destination-type queue --destination orders --routing-key a.*", ""),
    ("bindings list", "a.*"),
    ("exchanges list", "events"),
    ("policies declare --name cap --pattern ^orders " + POLICY, ""),
    ("policies list_matching_object --name orders --type queues", "cap"),
    ("operator_policies declare --name ttl --pattern ^x " + POLICY, ""),
    ("parameters list --component operator_policy", "ttl"),
    ("""global_parameters set --name {vhost} --value '{{"region": "eu"}}'""", ""),
    ("global_parameters list", "region"),
    ("global_parameters clear --name {vhost}", ""),
    ("publish message --exchange events --routing-key a.b --payload hello", "routed successfully"),
    ("get messages --queue orders --ack-mode ack_requeue_true", "hello"),
    ("queues list", "orders"),
    ("queues show --name orders", "quorum"),
    ("streams list", "log"),
    ("queues purge --name orders", ""),
    ("connections list", "AMQP 0-9-1"),
    ("channels list", "{vhost}"),
    ("list consumers", "watcher"),
    ("list consumers", "stream.subid"),
    ("definitions export_from_vhost --file {file}", ""),
    ("queues delete --name orders", ""),
    ("definitions import_into_vhost --file {file}", ""),
    ("queues list", "orders"),
    ("definitions export --stdout", "{user}"),
    ("nodes list", "{node}"),
    ("nodes memory_breakdown_in_bytes --node {node}", "Metadata store"),
    ("auth_attempts stats --node {node}", "http"),
    ("show churn", "(re)declarations"),
    ("feature_flags enable_all", ""),
    ("feature_flags list", "rabbitmq_4.0.0"),
    ("plugins list_all", "rabbitmq_management"),
    ("health_check cluster_wide_alarms", "passed"),
    ("health_check node_is_quorum_critical", "passed"),
    ("health_check protocol_listener --protocol amqp", "passed"),
    ("queues rebalance", ""),
    ("vhosts enable_deletion_protection --name {vhost}", ""),
    ("vhosts disable_deletion_protection --name {vhost}", ""),
    ("users delete --name {user}", ""),
]


def test_every_group_of_commands(tmp_path):
    with ExitStack() as cleanup:
        vhost = Vhost(named_nodes(), cleanup)
        vhost.queue("classic")
        vhost.home.consume("q", consumer_tag="watcher")
        streams = Streams(vhost, cleanup)
        streams.create("busy")
        streams.read("busy")
        host, port = vhost.api.address.rsplit(":", 1)
        names = {"vhost": vhost, "user": vhost.user_name(), "file": tmp_path / "definitions.json"}
        names["node"] = vhost.api.get("overview")["node"]
        eventually(lambda: len(vhost.api.get(f"consumers/{vhost}")), 2)
        for step, expected in STEPS:
            command = [
                PROGRAM,
                "--host",
                host,
                "--port",
                port,
                "--vhost",
                vhost.name,
                *shlex.split(step.format(**names)),
            ]
            result = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True)
            assert result.returncode == 0, f"{step}: {result.stderr}"
            assert expected.format(**names) in result.stdout, step
