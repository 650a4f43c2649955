import argparse
import asyncio
import logging
import math
import os
import random
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .disks import why_no_ext4
from .network import Network
from .plan import POWER_CUTS, Kind, Step, plan
from .report import summary
from .system import Failure, command
from .trial import Outcome, Site, Trial

SCRATCH = Path("/run")
FAULTS_PER_CLUSTER = 100
"""Bounds the history, and the streams on their small disks."""
FIVE_NODE_KINDS = (Kind.KILL_MAJORITY, Kind.SPLIT, Kind.BRIDGE)
"""The short form repeats these on five nodes, where they take other shapes."""
FAILURES_SHOWN = 20


def _kind(name: str) -> Kind:
    if name.upper() not in Kind.__members__:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(Kind.__members__).lower()}")
    return Kind[name.upper()]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("broker/chaos/run")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--evidence", type=Path, required=True, help="where a failed run is kept")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: any")
    parser.add_argument("--nodes", type=int, nargs="+", choices=(3, 5), default=[3, 5])
    parser.add_argument("--kinds", type=_kind, nargs="+", help="default: all, such as kill_one and fill_all")
    parser.add_argument("--keep", action="store_true", help="keep the logs and history of a good run too")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--faults", type=int, default=200, help="in all (default: 200)")
    length.add_argument("--short", action="store_true", help="each kind once")
    arguments = parser.parse_args()
    if arguments.faults < len(arguments.nodes):
        parser.error("--faults must give each size of cluster at least one")
    return arguments


def _plans(arguments: argparse.Namespace, kinds: Sequence[Kind]) -> list[tuple[int, list[Step]]]:
    """The size and the steps of each cluster."""
    rng, sizes = random.Random(arguments.seed), arguments.nodes
    if arguments.short:
        decks = [kinds, *([kind for kind in kinds if kind in FIVE_NODE_KINDS] for _ in sizes[1:])]
        return [(size, plan(rng, deck, len(deck))) for size, deck in zip(sizes, decks, strict=True) if deck]
    sizes = sizes * math.ceil(arguments.faults / FAULTS_PER_CLUSTER / len(sizes))
    shares = [len(range(number, arguments.faults, len(sizes))) for number in range(len(sizes))]
    return [(size, plan(rng, kinds, share)) for size, share in zip(sizes, shares, strict=True)]


async def _run(arguments: argparse.Namespace) -> bool:
    started = time.monotonic()
    await command("mount", "-t", "tmpfs", "tmpfs", SCRATCH)
    network = Network()
    await network.create()
    kinds = arguments.kinds or list(Kind)
    disks = "ext4 on loop devices"
    if obstacle := await why_no_ext4(SCRATCH):
        if set(arguments.kinds or ()) & set(POWER_CUTS):
            raise Failure(f"a power cut needs ext4, but {obstacle}")
        kinds = [kind for kind in kinds if kind not in POWER_CUTS]
        disks = f"tmpfs, so there are no power cuts ({obstacle})"
    print(f"Seed {arguments.seed}. The disks are {disks}.", flush=True)

    site = Site(arguments.program, network, SCRATCH, has_ext4=not obstacle, keeps_evidence=arguments.keep)
    evidence = arguments.evidence / f"{time.strftime('%Y%m%d-%H%M%S')}-seed-{arguments.seed}"
    outcomes: list[Outcome] = []
    for number, (size, steps) in enumerate(_plans(arguments, kinds)):
        rng = random.Random(f"{arguments.seed}/{number}")
        trial = await Trial.prepare(site, size, rng, evidence / f"cluster{number}")
        outcomes.append(await trial.run(steps))
        if outcomes[-1].failures:
            break

    print(f"\n{summary(outcomes)}\n\nSeed {arguments.seed}, {time.monotonic() - started:.0f} s, on {disks}.")
    if failures := outcomes[-1].failures:
        print(*failures[:FAILURES_SHOWN], sep="\n")
        print(f"FAILED. The logs, the history and the data are in {evidence}")
        return False
    if arguments.keep:
        print(f"The logs and the history are in {evidence}")
    else:
        shutil.rmtree(evidence)
    return True


def main() -> None:
    arguments = _arguments()
    if os.getpid() != 1:
        sys.exit("this changes mounts and the network: use broker/chaos/run, which makes both private")
    # Process 1 ignores a signal that it has no handler for. Its exit ends all the rest.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: os._exit(128 + number))
    # The clients' libraries log each lost connection, which the history has too.
    logging.disable()
    try:
        sys.exit(0 if asyncio.run(_run(arguments)) else 1)
    except Failure as failure:
        sys.exit(str(failure))


main()
