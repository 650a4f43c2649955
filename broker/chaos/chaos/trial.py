"""One cluster, from its founding through a plan of faults to the verdict."""

import asyncio
import json
import random
import shutil
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import cluster
from .checker import Verdict, check
from .cluster import METADATA, Node
from .disks import Disk
from .faults import Faults
from .history import History, Note, QueueType
from .network import Network
from .plan import Fault, Kind, Step
from .system import Failure
from .workload import Workload

WAL_SIZES = (256 << 10, 2 << 20, 16 << 20)
"""Small logs roll over during faults. Each cluster has all three."""


@dataclass(frozen=True)
class Site:
    program: Path
    network: Network
    scratch: Path
    has_ext4: bool
    keeps_evidence: bool
    """Of a cluster that passed, too."""


@dataclass
class Outcome:
    node_count: int
    faults: Counter[Kind] = field(default_factory=Counter)
    overlapping: int = 0
    at_leaders: int = 0
    with_segments: int = 0
    recoveries: list[float] = field(default_factory=list)
    """Seconds from healing until every client had made progress."""
    verdicts: list[tuple[QueueType, Verdict]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class Trial:
    def __init__(self, site: Site, nodes: Sequence[Node], rng: random.Random, evidence: Path) -> None:
        self._site, self._nodes, self._rng, self._evidence = site, nodes, rng, evidence
        self._history = History()
        self._workload = Workload(nodes, self._history, random.Random(rng.random()))
        self._faults = Faults(site.network, self._workload)
        self._outcome = Outcome(len(nodes))
        self._is_drained = False

    @classmethod
    async def prepare(cls, site: Site, node_count: int, rng: random.Random, evidence: Path) -> "Trial":
        evidence.mkdir(parents=True)
        nodes = []
        for name in (f"n{number}" for number in range(node_count)):
            disk = Disk(site.scratch / evidence.name / name, site.has_ext4)
            await disk.create()
            nodes.append(Node(name, await site.network.add_host(), disk, evidence / f"{name}.log"))
        for number, node in enumerate(nodes):
            node.configure(site.program, nodes, WAL_SIZES[number % len(WAL_SIZES)], shards=rng.randint(1, 2))
        return cls(site, nodes, rng, evidence)

    async def run(self, steps: Sequence[Step]) -> Outcome:
        failures = self._outcome.failures
        asyncio.get_running_loop().set_exception_handler(self._stray_error)
        try:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(cluster.watch(self._nodes))
                try:
                    await self._go_through(steps, tasks)
                finally:
                    watching.cancel()
                    self._workload.stop()
        except* Failure as group:
            failures += map(str, group.exceptions)
        except* Exception as group:
            failures += ("".join(traceback.format_exception(error)) for error in group.exceptions)
        self._judge()
        await self._take_down()
        return self._outcome

    def _stray_error(self, _: object, context: dict[str, Any]) -> None:
        """From one of rstream's own tasks, which also fail when their connection is closed under them."""
        error = context.get("exception", context["message"])
        self._history.record(Note(f"in a client's library: {error!r}"))
        if isinstance(error, ValueError):
            self._outcome.failures.append(f"a stream client got a bad frame or checksum: {error}")

    async def _go_through(self, steps: Sequence[Step], tasks: asyncio.TaskGroup) -> None:
        for node in self._nodes:
            node.start()
        await cluster.until_settled(self._nodes)
        await self._workload.declare()
        self._workload.start(tasks)
        await self._workload.until_progress()
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            names = " + ".join(f"{fault.kind} ({fault.seconds:.1f} s)" for fault in step.faults)
            print(f"{len(self._nodes)} nodes, fault {self._outcome.faults.total() + 1}: {names}", flush=True)
            await self._take(step)
            if following and following.is_hurried:
                await asyncio.sleep(self._rng.uniform(0, 0.5))
            else:
                await self._recover()
        await self._workload.drain()
        self._is_drained = True
        await cluster.until_settled(self._nodes)

    async def _take(self, step: Step) -> None:
        if step.with_backlog:
            queues = self._workload.of_type(QueueType.QUORUM, QueueType.CLASSIC)
            await self._workload.build_backlog(self._rng.choice(queues))
        self._workload.hold_some()
        healers = []
        for fault in step.faults:
            healers.append((fault.kind, await self._begin(fault)))
            await asyncio.sleep(fault.seconds / 2)
            self._workload.move_some()
            await asyncio.sleep(fault.seconds / 2)
        self._outcome.overlapping += len(step.faults) > 1
        for number, (kind, healer) in enumerate(healers if step.heals_in_order else reversed(healers)):
            await asyncio.sleep(self._rng.uniform(0, 1.5) if number else 0)
            self._history.record(Note(f"HEAL {kind}"))
            await healer.aclose()
        self._workload.release()

    async def _begin(self, fault: Fault) -> AsyncExitStack:
        rng = random.Random(fault.seed)
        nodes = rng.sample(self._nodes, len(self._nodes))
        replicated = self._workload.of_type(QueueType.QUORUM, QueueType.STREAM)
        group = rng.choice([METADATA, *(queue.name for queue in replicated)])
        if fault.at_leader and (leader := await cluster.leader(nodes, group)):
            nodes.sort(key=lambda node: node is not leader)
            self._outcome.at_leaders += 1
        healer = AsyncExitStack()
        await healer.enter_async_context(self._faults.make(fault.kind, nodes, rng))
        self._outcome.with_segments = self._faults.with_segments
        self._outcome.faults[fault.kind] += 1
        return healer

    async def _recover(self) -> None:
        healed = time.monotonic()
        await self._workload.until_progress()
        self._outcome.recoveries.append(time.monotonic() - healed)
        self._history.record(Note("RECOVERED"))

    def _judge(self) -> None:
        types = {queue.name: queue.type for queue in self._workload.queues}
        for name, verdict in check(types, self._history.events, self._is_drained).items():
            self._outcome.verdicts.append((types[name], verdict))
            self._outcome.failures += verdict.violations
        self._outcome.failures += cluster.panics(self._nodes)

    async def _take_down(self) -> None:
        failures = self._outcome.failures
        if failures:
            for node in self._nodes:
                views = {
                    path: await node.ask(path, seconds=5) for path in ("warren/cluster", "queues", "nodes")
                }
                (self._evidence / f"{node.name}.json").write_text(json.dumps(views, indent=1))
        for node in self._nodes:
            if process := node.kill():
                process.wait()
        if failures or self._site.keeps_evidence:
            self._history.save(self._evidence / "history.jsonl")
        if failures:
            (self._evidence / "failures.txt").write_text("\n".join(failures) + "\n")
        for node in self._nodes:
            if not failures:
                await node.disk.remove()
            elif node.data.exists():
                try:
                    shutil.copytree(node.data, self._evidence / node.name)
                except shutil.Error:
                    failures.append(f"the files of {node.name} could not all be kept")
