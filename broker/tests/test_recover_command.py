"""`warrenctl recover`, against a cluster that has lost two of its three disks."""

import os
import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness.client import Client
from harness.cluster import await_cluster, member_settings
from harness.process import Process
from harness.waiting import eventually

pytestmark = pytest.mark.skipif("WARREN_BIN" not in os.environ, reason="needs a cluster of its own")


def recover(process, *flags):
    program = Path(os.environ["WARREN_BIN"]).with_name("warrenctl")
    command = [program, "--url", f"http://{process.node.http}", "recover", *flags]
    settings = {"WARREN_CLUSTER_SECRET": process.settings["WARREN_CLUSTER_SECRET"]}
    return subprocess.run(command, env=settings, capture_output=True, text=True)


def connect(process):
    return closing(Client(process.node.amqp, "/", "guest", "guest"))


def test_the_command_shows_what_is_lost_and_acts_only_on_the_exact_names(tmp_path):
    with ExitStack() as stack:
        first, second, survivor = processes = [
            stack.enter_context(Process(os.environ["WARREN_BIN"], settings, tmp_path / f"{index}.log"))
            for index, settings in enumerate(stack.enter_context(member_settings(tmp_path, 3)))
        ]
        await_cluster(processes)
        eventually(lambda: "nothing to recover" in recover(survivor).stdout)

        with connect(first) as client:
            client.channel.queue_declare("orders", durable=True, arguments={"x-queue-type": "quorum"})
            client.channel.queue_declare("local", durable=True, arguments={"x-queue-type": "classic"})
            # With the second node down, every confirm needs the survivor.
            second.kill()
            client.publish("orders", "abc")
        first.kill()
        for process in (first, second):
            shutil.rmtree(process.settings["WARREN_DATA_DIR"])

        eventually(lambda: "--give-up node0,node1" in recover(survivor).stdout)
        plan = recover(survivor).stdout
        assert "Queue 'orders' in vhost '/' goes on from node2" in plan
        assert "Queue 'local' in vhost '/' has no copy left" in plan
        assert recover(survivor, "--give-up", "node0").returncode != 0
        assert recover(survivor).stdout == plan

        assert "Recovered." in recover(survivor, "--give-up", "node0,node1").stdout
        first.start()
        first.await_ready()
        with connect(first) as client:
            client.expect("orders", "abc")
        survivor.assert_unharmed()
