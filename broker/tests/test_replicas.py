"""Changing by hand which nodes hold and lead queues. Each test has a cluster of its own."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.cluster import await_cluster, member_settings
from harness.process import Process
from harness.vhost import Vhost
from harness.waiting import eventually

pytestmark = pytest.mark.differs
ALL = ["node0", "node1", "node2"]


@pytest.fixture
def processes(tmp_path):
    with ExitStack() as stack:
        members = stack.enter_context(member_settings(tmp_path, 3))
        started = [stack.enter_context(Process(os.environ["WARREN_BIN"], settings)) for settings in members]
        await_cluster(started)
        yield started


@pytest.fixture
def vhost(processes):
    with ExitStack() as cleanup:
        yield Vhost([process.node for process in processes], cleanup)


@pytest.fixture
def ctl(api):
    def run(*arguments, code=0):
        command = [
            Path(os.environ["WARREN_BIN"]).with_name("warrenctl"),
            "--formatter=json",
            *map(str, arguments),
        ]
        result = subprocess.run(
            command, env={"WARREN_URL": f"http://{api.address}"}, capture_output=True, text=True
        )
        assert result.returncode == code, result.stderr
        return result.stderr if code else json.loads(result.stdout)

    return run


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_queue_moves_member_by_member_and_keeps_its_messages(vhost, api, ctl, kind):
    vhost.queue(kind)
    vhost.home.publish("q", "abc")
    for verb, node, members in [
        ("delete_member", "node2", ["node0", "node1"]),
        ("delete_member", "node2", ["node0", "node1"]),
        ("delete_member", "node1", ["node0"]),
        ("add_member", "node2", ["node0", "node2"]),
        ("delete_member", "node0", ["node2"]),
    ]:
        ctl(verb, "-p", vhost, "q", node)
        shown = vhost.describe()
        assert (shown["members"], shown["warren_target_members"], shown["messages"]) == (
            members,
            len(members),
            3,
        )
    assert "only member" in ctl("delete_member", "-p", vhost, "q", "node2", code=65)
    (status,) = api.get(f"queues/quorum/{vhost}/q/status")
    assert (status["Node Name"], status["Raft State"], status["Membership"]) == ("node2", "leader", "voter")
    assert [it["payload"] for it in api.post(f"warren/queues/{vhost}/q/browse", {}).json["messages"]] == list(
        "abc"
    )


def test_a_node_is_shrunk_and_grown_and_a_policy_takes_over_again(vhost, ctl):
    for name in "abc":
        vhost.queue("quorum", name)

    def members():
        return [vhost.describe(name)["members"] for name in "abc"]

    ctl("shrink", "node1")
    assert members() == [["node0", "node2"]] * 3
    ctl("grow", "node1", "even", "--queue-pattern", "^a$")
    assert members() == [ALL, ["node0", "node2"], ["node0", "node2"]]
    vhost.policy(pattern="^b$", target_group_size=5)
    eventually(members, [ALL, ALL, ["node0", "node2"]])


def test_a_majority_is_not_given_away(vhost, processes, ctl):
    vhost.queue("quorum")
    processes[2].kill()
    eventually(lambda: vhost.describe()["online"], ["node0", "node1"])
    eventually(lambda: [node["running"] for node in vhost.api.get("nodes")], [True, True, False])
    assert "no majority without 'node1'" in ctl("delete_member", "-p", vhost, "q", "node1", code=65)
    critical = vhost.api.request("GET", "health/checks/node-is-quorum-critical")
    assert (critical.status, critical.json["status"]) == (503, "failed")
    assert "out of contact" in ctl("rebalance", code=69)


def test_rebalancing_evens_out_the_leaders(vhost, ctl):
    for number in range(6):
        vhost.queue("quorum", f"q{number}")
    eventually(lambda: [node["leaders"] for node in ctl("cluster_status")["nodes"]], [6, 0, 0])
    assert [node["leaders"] for node in ctl("rebalance", "quorum")] == [2, 2, 2]
