"""The summary of a run."""

import statistics
from collections.abc import Sequence

from .checker import Count, Violation
from .history import QueueType
from .plan import Kind
from .trial import Outcome


def summary(outcomes: Sequence[Outcome]) -> str:
    return f"{_table(_faults(outcomes))}\n\n{_table(_messages(outcomes))}"


def _faults(outcomes: Sequence[Outcome]) -> list[list[object]]:
    sizes = sorted({outcome.node_count for outcome in outcomes})
    columns = [[each for each in outcomes if each.node_count == size] for size in sizes] + [list(outcomes)]
    recoveries = [[seconds for each in column for seconds in each.recoveries] or [0] for column in columns]
    return [
        ["Faults", *(f"{size} nodes" for size in sizes), "all"],
        *([kind, *(sum(each.faults[kind] for each in column) for column in columns)] for kind in Kind),
        ["total", *(sum(each.faults.total() for each in column) for column in columns)],
        ["  during another", *(sum(each.overlapping for each in column) for column in columns)],
        ["  at a leader", *(sum(each.at_leaders for each in column) for column in columns)],
        ["  with a queue in segments", *(sum(each.with_segments for each in column) for column in columns)],
        ["seconds to progress, median", *(f"{statistics.median(column):.1f}" for column in recoveries)],
        ["seconds to progress, longest", *(f"{max(column):.1f}" for column in recoveries)],
    ]


def _messages(outcomes: Sequence[Outcome]) -> list[list[object]]:
    verdicts = [pair for outcome in outcomes for pair in outcome.verdicts]
    rows: list[list[object]] = [["Messages", *QueueType, "all"]]
    names: list[Count | Violation] = [*Count, *Violation]
    for name in names:
        counts = [sum(each.counts[name] for kind, each in verdicts if kind is column) for column in QueueType]
        rows.append([name, *counts, sum(counts)])
    return rows


def _table(rows: Sequence[Sequence[object]]) -> str:
    return "\n".join(f"{name!s:<30}" + "".join(f"{cell!s:>10}" for cell in cells) for name, *cells in rows)
