"""Each fault is a context: it begins on entry, and is healed on exit."""

import asyncio
import itertools
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import assert_never

from . import cluster
from .cluster import Node
from .history import Note, QueueType
from .network import CLIENTS, Cut, Network
from .plan import Kind
from .workload import Workload

REREAD_OFFSETS = 300


class Faults:
    def __init__(self, network: Network, workload: Workload) -> None:
        self._network, self._workload = network, workload
        self.with_segments = 0
        """How many faults began while a queue had messages in segment files."""

    def make(
        self, kind: Kind, nodes: Sequence[Node], rng: random.Random
    ) -> AbstractAsyncContextManager[None]:
        """The first of `nodes` is always among the victims."""
        half = len(nodes) // 2
        hosts = [node.host for node in nodes]
        match kind:
            case Kind.KILL_ONE | Kind.POWER_CUT_ONE:
                return self._killed(nodes[:1], loses_power=kind is Kind.POWER_CUT_ONE)
            case Kind.KILL_MAJORITY:
                return self._killed(nodes[: half + 1], loses_power=False)
            case Kind.KILL_ALL | Kind.POWER_CUT_ALL:
                return self._killed(nodes, loses_power=kind is Kind.POWER_CUT_ALL)
            case Kind.FREEZE_ONE:
                return self._frozen(nodes[:1])
            case Kind.FREEZE_MAJORITY:
                return self._frozen(nodes[: half + 1])
            case Kind.ISOLATE:
                return self._cut(_apart(hosts[:1], hosts[1:] + rng.choice([[], [], [CLIENTS]])))
            case Kind.SPLIT:
                return self._cut(_apart(hosts[:half], hosts[half:]))
            case Kind.BRIDGE:
                return self._cut(_apart(hosts[:half], hosts[half + 1 :]))
            case Kind.ONE_WAY:
                sources, targets = rng.sample([hosts[:1], hosts[1:]], 2)
                only_dialled = rng.random() < 0.7
                return self._cut([Cut(*pair, only_dialled) for pair in itertools.product(sources, targets)])
            case Kind.FILL_ONE:
                return self._full(nodes[:1], rng)
            case Kind.FILL_ALL:
                return self._full(nodes, rng)
            case _:
                assert_never(kind)

    async def _strike(self, text: str) -> None:
        self.with_segments += any(any(node.data.glob("*.segment")) for node in self._workload.nodes)
        await self._workload.flurry()
        self._workload.ledger.history.record(Note(f"FAULT {text}"))

    @asynccontextmanager
    async def _killed(self, nodes: Sequence[Node], loses_power: bool) -> AsyncIterator[None]:
        await self._strike(f"{'cut the power of' if loses_power else 'kill'} {_names(nodes)}")
        await cluster.kill(nodes)
        if loses_power:
            # In two steps: a command started during the first would inherit a descriptor of a disk.
            await asyncio.gather(*(asyncio.to_thread(node.disk.lose_unsynced) for node in nodes))
            await asyncio.gather(*(node.disk.mount_again() for node in nodes))
        yield
        for node in nodes:
            node.start()

    @asynccontextmanager
    async def _frozen(self, nodes: Sequence[Node]) -> AsyncIterator[None]:
        await self._strike(f"freeze {_names(nodes)}")
        for node in nodes:
            node.freeze(True)
        yield
        for node in nodes:
            node.freeze(False)

    @asynccontextmanager
    async def _cut(self, cuts: Sequence[Cut]) -> AsyncIterator[None]:
        names = {node.host: node.name for node in self._workload.nodes} | {CLIENTS: "clients"}
        links = (f"{names[cut.source]}>{names[cut.target]}{' (dialled)' * cut.only_dialled}" for cut in cuts)
        await self._strike(f"cut {', '.join(links)}")
        await self._network.cut(cuts)
        yield
        await self._network.mend(cuts)

    @asynccontextmanager
    async def _full(self, nodes: Sequence[Node], rng: random.Random) -> AsyncIterator[None]:
        """Also checks that the first node delivers a backlog of each type while its disk is full."""
        workload, victim = self._workload, nodes[0]
        classic = next(queue for queue in workload.of_type(QueueType.CLASSIC) if queue.home is victim)
        quorum = rng.choice(workload.of_type(QueueType.QUORUM))
        stream = rng.choice(workload.of_type(QueueType.STREAM))
        end = max(reader.next_offset for reader in stream.consumers)
        for queue in classic, quorum:
            await workload.build_backlog(queue)

        await self._strike(f"fill {_names(nodes)}")
        for node in nodes:
            node.disk.fill()
        filling = workload.spawn(_keep_full(nodes))
        # Otherwise the backlog could be gone before the node has run out of room.
        await cluster.until_disk_alarm(victim)
        for queue in classic, quorum:
            await workload.deliver_backlog(queue, victim)
        await workload.read(stream, victim, range(max(0, end - REREAD_OFFSETS), end))
        yield
        filling.cancel()
        for node in nodes:
            node.disk.free()


async def _keep_full(nodes: Sequence[Node]) -> None:
    """As a runaway log would, it also takes what the nodes free."""
    while True:
        await asyncio.sleep(0.1)
        for node in nodes:
            node.disk.fill()


def _apart(some: Sequence[str], others: Sequence[str]) -> list[Cut]:
    return [cut for a, b in itertools.product(some, others) for cut in (Cut(a, b), Cut(b, a))]


def _names(nodes: Sequence[Node]) -> str:
    return ", ".join(node.name for node in nodes)
