"""Julia's `Name()` is the system that Python gives by default."""

from dataclasses import astuple

import numpy as np
import pytest

from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import baseline_player
from cloudrudder.envs.system import Settings
from cloudrudder.envs.table import BUILT_IN
from cloudrudder.envs.task import Task

ONLY_ALIKE = {"DataCenterCFD", "SparkScheduling"}
"""Python has a fitted model for one, and NumPy's random numbers for the other."""
MOST_STEPS = 20_000


@pytest.fixture(params=BUILT_IN)
def tasks(request):
    in_python = Task.named(request.param)
    return in_python, Task(in_python.system, Settings())  # which passes Julia no keyword


def played(task, name, baseline):
    batch = Batch(task, 2)
    batch.reset([0, 1])
    baseline_player(batch, name, baseline).play(min(task.outline.horizon, MOST_STEPS))
    return batch


def test_the_spaces_the_horizon_and_the_metrics_are_the_same(tasks):
    np.testing.assert_equal(*(astuple(task.outline) for task in tasks))


def test_a_baseline_earns_the_same_from_the_same_seed(tasks):
    plain = {name: one for name, one in tasks[0].baselines.items() if not one.settings}
    for name in {next(iter(plain)), "random"}:
        ours, theirs = (played(task, name, plain[name]) for task in tasks)
        if tasks[0].system.name not in ONLY_ALIKE:
            assert theirs.totals == pytest.approx(ours.totals, rel=1e-9)
            assert theirs.observations == pytest.approx(ours.observations, rel=1e-6)
        elif name != "random":
            assert theirs.totals[:, 0].sum() == pytest.approx(ours.totals[:, 0].sum(), rel=0.5)
