"""Which faults come when: a function of the seed alone. What they meet depends on timing too."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    KILL_ONE = "kill one"
    KILL_MAJORITY = "kill a majority"
    KILL_ALL = "kill all"
    POWER_CUT_ONE = "power cut, one"
    POWER_CUT_ALL = "power cut, all"
    FREEZE_ONE = "freeze one"
    FREEZE_MAJORITY = "freeze a majority"
    ISOLATE = "isolate one"
    SPLIT = "split"
    ONE_WAY = "one-way"
    BRIDGE = "bridge"
    FILL_ONE = "full disk, one"
    FILL_ALL = "full disk, all"


KILLS = (Kind.KILL_ONE, Kind.KILL_MAJORITY, Kind.KILL_ALL)
POWER_CUTS = (Kind.POWER_CUT_ONE, Kind.POWER_CUT_ALL)
FREEZES = (Kind.FREEZE_ONE, Kind.FREEZE_MAJORITY)
PARTITIONS = (Kind.ISOLATE, Kind.SPLIT, Kind.ONE_WAY, Kind.BRIDGE)
FILLS = (Kind.FILL_ONE, Kind.FILL_ALL)

OUTAGE_SECONDS = 65
"""Longer than a queue waits for a silent node before it takes back what that node's consumers hold."""
FAULTS_PER_OUTAGE = 100
STEPS_PER_BACKLOG = 6


@dataclass(frozen=True)
class Fault:
    kind: Kind
    seconds: float
    at_leader: bool
    seed: int


@dataclass(frozen=True)
class Step:
    faults: tuple[Fault, ...]
    """A second one begins while the first lasts."""
    heals_in_order: bool
    with_backlog: bool
    is_hurried: bool
    """It begins while the cluster is still recovering from the step before."""


def may_overlap(first: Kind, second: Kind) -> bool:
    """Whether the second still has something to break, and each can be healed alone."""
    if first in FILLS:
        return second in KILLS + FREEZES + PARTITIONS
    if first in PARTITIONS:
        return second in KILLS + POWER_CUTS + FREEZES
    if first in FREEZES:
        return second in KILLS + POWER_CUTS + PARTITIONS
    return first not in (Kind.KILL_ALL, Kind.POWER_CUT_ALL) and second in PARTITIONS


def plan(rng: random.Random, kinds: Sequence[Kind], count: int) -> list[Step]:
    """Each kind comes once before any comes again."""
    deck = _deal(rng, kinds)
    waiting = [next(deck) for _ in range(count)]
    outages = count // FAULTS_PER_OUTAGE
    steps: list[Step] = []
    while waiting:
        chosen = [waiting.pop(0)]
        if waiting and may_overlap(chosen[0], waiting[0]) and rng.random() < 0.5:
            chosen.append(waiting.pop(0))
        # The shortest go unnoticed, most bring an election, and a few outlast the broker's other timeouts.
        spans = [(0.1, 1.0), (1.5, 3.0), (5.0, 12.0)]
        weights = [30, 65, 5 if count > len(kinds) else 0]
        durations = [rng.uniform(*span) for span in rng.choices(spans, weights, k=len(chosen))]
        if outages and chosen[0] in (Kind.ISOLATE, Kind.FREEZE_ONE) and rng.random() < 0.3:
            outages, durations[0] = outages - 1, OUTAGE_SECONDS
        faults = tuple(
            Fault(kind, seconds, at_leader=rng.random() < 0.6, seed=rng.getrandbits(32))
            for kind, seconds in zip(chosen, durations, strict=True)
        )
        # A backlog needs a cluster that works, and a full disk makes its own.
        with_backlog = chosen[0] not in FILLS and len(steps) % STEPS_PER_BACKLOG == 0
        is_hurried = bool(steps) and chosen[0] not in FILLS and not with_backlog and rng.random() < 0.2
        steps.append(Step(faults, rng.random() < 0.5, with_backlog, is_hurried))
    return steps


def _deal(rng: random.Random, kinds: Sequence[Kind]) -> Iterator[Kind]:
    while True:
        yield from rng.sample(kinds, len(kinds))
