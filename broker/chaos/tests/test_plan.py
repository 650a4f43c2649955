import random
from collections import Counter

import pytest

from chaos.plan import OUTAGE_SECONDS, Kind, may_overlap, plan

KINDS = list(Kind)


def faults(steps):
    return [fault for step in steps for fault in step.faults]


def test_a_seed_gives_one_plan():
    assert plan(random.Random(1), KINDS, 50) == plan(random.Random(1), KINDS, 50)
    assert plan(random.Random(1), KINDS, 50) != plan(random.Random(2), KINDS, 50)


@pytest.mark.parametrize("seed", range(10))
def test_a_short_plan_has_each_kind_once_and_no_long_fault(seed):
    planned = faults(plan(random.Random(seed), KINDS, len(KINDS)))
    assert Counter(fault.kind for fault in planned) == Counter(KINDS)
    assert max(fault.seconds for fault in planned) <= 3


@pytest.mark.parametrize("seed", range(10))
def test_a_long_plan_has_overlaps_backlogs_and_one_outage(seed):
    steps = plan(random.Random(seed), KINDS, 100)
    assert len(faults(steps)) == 100
    assert [fault.seconds for fault in faults(steps)].count(OUTAGE_SECONDS) == 1
    pairs = [[fault.kind for fault in step.faults] for step in steps if len(step.faults) > 1]
    assert pairs and all(may_overlap(*pair) for pair in pairs)
    assert any(step.with_backlog for step in steps) and any(step.is_hurried for step in steps)
