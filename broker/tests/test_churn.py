"""Connections and temporary queues come and go, and leave nothing behind. `make churn` runs 100,000."""

import os
from contextlib import suppress
from dataclasses import dataclass

import pytest

from harness.capped import MIB, capped_cluster
from harness.churn import LASTING_STREAM, churn
from harness.management import Management
from harness.waiting import eventually

pytestmark = pytest.mark.differs

CHOSEN_ROUNDS = int(os.environ.get("CHURN_ROUNDS", 0))
SHORT_ROUNDS = {1: 1500, 3: 300}
WAL_BYTES = MIB
# Both are the same for any number of rounds.
AT_REST = 12 * MIB
MEMORY_SLACK = 4 * MIB


@dataclass
class Holdings:
    memory: int
    descriptors: int
    files: list[str]
    disk: int

    @classmethod
    def of(cls, node):
        sizes = {}
        for path in node.data_dir.iterdir():
            with suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_blocks * 512
        files = sorted(name for name in sizes if not name.startswith(("wal-", "audit")))
        return cls(node.memory(), node.descriptors(), files, sum(sizes.values()))


def come_to_rest(nodes):
    for node in nodes:
        api = Management(node.node.http)
        eventually(lambda api=api: api.names("queues"), [LASTING_STREAM])
        eventually(lambda api=api: api.get("connections") + api.get("consumers"), [])
        assert [binding for binding in api.get("bindings") if binding["source"]] == []
        assert [name for name in api.names("exchanges") if name.startswith("churn")] == []
        eventually(lambda node=node: [name for name in Holdings.of(node).files if "queue" in name], [])
        # A quiet node gives freed memory back. Until it has, that could hide a leak.
        eventually(lambda node=node: max(node.memory(), AT_REST), AT_REST)
    return [Holdings.of(node) for node in nodes]


@pytest.mark.parametrize("count", [1, 3], ids=["one node", "through a node of three"])
@pytest.mark.patience(600 + CHOSEN_ROUNDS // 20)
def test_churn_leaks_nothing(tmp_path, count):
    rounds = CHOSEN_ROUNDS or SHORT_ROUNDS[count]
    warm_up = max(300, rounds // 10)
    # glibc keeps up to 8 MiB that is free at the end of each further arena, which would blur the comparison.
    with capped_cluster(tmp_path, count, WARREN_WAL_BYTES=str(WAL_BYTES), MALLOC_ARENA_MAX="1") as nodes:
        entry = nodes[-1].node
        stream = {"durable": True, "arguments": {"x-queue-type": "stream"}}
        Management(entry.http).put(f"queues/%2F/{LASTING_STREAM}", stream)
        churn(entry, range(warm_up))
        warm = come_to_rest(nodes)
        churn(entry, range(warm_up, warm_up + rounds))
        for node, before, after in zip(nodes, warm, come_to_rest(nodes), strict=True):
            print(f"{node.data_dir.name}: peak {node.peak_memory}\n  before: {before}\n  after:  {after}")
        for node, before in zip(nodes, warm, strict=True):
            expect_no_more(node, before)


def expect_no_more(node, before):
    def excess():
        now = Holdings.of(node)
        excesses = {
            "memory": now.memory - before.memory - MEMORY_SLACK,
            "descriptors": now.descriptors - before.descriptors,
            "files": len(set(now.files) - set(before.files)),
            "logs": len(list(node.data_dir.glob("wal-*"))) - 2,
            "audit": sum(path.stat().st_size for path in node.data_dir.glob("audit*")) - 2 * MIB - 4096,
            # A log file grows past its size by the write that fills it, and is then reused.
            "disk": now.disk - before.disk - 32 * MIB,
        }
        return {name: amount for name, amount in excesses.items() if amount > 0}

    eventually(excess, {})
