"""Searches a baseline's parameters on episodes that no test has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from cloudrudder.agents.benchmark.entrants import ENTRANTS, Entrant
from cloudrudder.agents.benchmark.tuned import keep_tuned
from cloudrudder.agents.contenders import contender
from cloudrudder.agents.evaluate import play_out
from cloudrudder.agents.seeds import TRAINING, first_seed
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.scenarios import scenario_of
from cloudrudder.envs.task import Task

_MEMBERS, _GENERATIONS = 5, 9
"""Of differential evolution. The members are for each parameter."""
_WIDE = 20
"""A range whose ends are further apart than this factor is searched on a logarithmic scale."""
_EPISODES = {
    "DataCenterCFD": 4,
    "PacketRouting": 12,
    **dict.fromkeys(("SessionRouting", "FlowScheduling", "VmTuning", "ClusterPower"), 24),
    **dict.fromkeys(("DataCenter", "SparkScheduling"), 32),
    **dict.fromkeys(("LoadBalancing", "DevicePower"), 64),
    **dict.fromkeys(("Autoscaling", "ResourcePacking"), 96),
    "VideoStreaming": 128,
    "DagPacking": 256,
}
"""On which each candidate is played."""


def tune_all(env: str) -> None:
    task = Task.named(env, scenario_of(env).training)
    searched = [one for one in ENTRANTS[env] if one.ranges]
    keep_tuned({env: {one.name: tune(task, one, _EPISODES[env]) for one in searched}})


def tune(task: Task, entrant: Entrant, episodes: int) -> dict[str, Any]:
    """The best that it finds. They are the baseline's defaults if nothing beats those."""
    own = task.changed(task.baselines[entrant.name].settings)
    known = dict[tuple[Any, ...], float]()
    fixed = {key: one for key, one in entrant.then.items() if "budget" not in key}

    def cost(param: Mapping[str, Any]) -> float:
        if (key := tuple(param.values())) not in known:
            (batch := Batch(own, episodes)).reset(first_seed(0, TRAINING) + np.arange(episodes))
            play_out(batch, contender(own, entrant.name, {**fixed, **param}))
            known[key] = -float(batch.outcomes[:, 0].mean())
        return known[key]

    def at(parts: Floats) -> dict[str, Any]:
        pairs = zip(entrant.ranges.items(), parts.tolist(), strict=True)
        return {key: _within(*ends, part) for (key, ends), part in pairs}

    def cost_at(parts: Floats) -> float:
        return cost(at(parts))

    found = scipy.optimize.differential_evolution(
        cost_at,
        scipy.optimize.Bounds([0] * len(entrant.ranges), [1] * len(entrant.ranges)),
        popsize=_MEMBERS,
        maxiter=_GENERATIONS,
        tol=0,
        polish=False,
        seed=0,
    )
    return min({}, at(found.x), key=cost)


def _within(low: float, high: float, part: float) -> float:
    value = low * (high / low) ** part if 0 < _WIDE * low < high else low + part * (high - low)
    return round(value) if isinstance(low, int) else float(f"{value:.3g}")
