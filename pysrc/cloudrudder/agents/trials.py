"""The trials of a sweep: which there are, and running one wherever Ray puts it."""

import base64
import itertools
import math
import os
import pickle
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cloudrudder.agents.contenders import contender
from cloudrudder.agents.evaluate import compare
from cloudrudder.agents.learners.learner import Agent
from cloudrudder.agents.policy import to_bytes
from cloudrudder.agents.run import Run
from cloudrudder.agents.table import AGENTS
from cloudrudder.agents.train import complete
from cloudrudder.envs.settings import values_of
from cloudrudder.envs.task import Task
from cloudrudder.errors import CloudRudderError, InputError, option
from cloudrudder.units import parse_number

_MOST_CANDIDATES = 10_000


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs, since it may share no files with us."""

    env: str
    settings: bytes
    source: tuple[str, bytes] | None
    """The name and the content of a user's Julia file."""
    agent: str
    fixed: dict[str, Any]
    episodes: int
    evaluation_seed: int


def experiment_for(
    task: Task, agent: Agent, fixed: Mapping[str, Any], episodes: int, seed: int
) -> Experiment:
    file = Path(task.system.file)
    source = (file.name, file.read_bytes()) if task.system.file else None
    settings = pickle.dumps(task.stored_settings())
    return Experiment(task.system.name, settings, source, agent.name, dict(fixed), episodes, seed)


def candidates(
    task: Task,
    agent: Agent,
    fixed: Mapping[str, Any],
    grid: Mapping[str, Sequence[Any]],
    ranges: Mapping[str, Sequence[Any]],
    samples: int,
    seed: int,
) -> list[dict[str, Any]]:
    """Every point of the grid with each of the same draws from the ranges. All are checked."""
    keys = [key.replace("-", "_") for key in (*fixed, *grid, *ranges)]
    for key in {key for key in keys if keys.count(key) > 1}:
        among = f"{option('param')}, {option('grid')} and {option('range')}"
        raise InputError(f"{key} is given twice, among {among}. Keep one.")
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"{option('grid', key=key)}: give a list of values.")
    if math.prod(map(len, grid.values())) * (samples if ranges else 1) > _MOST_CANDIDATES:
        raise InputError(f"That is over {_MOST_CANDIDATES:,} candidates. Use a smaller grid.")
    random, defaults = np.random.default_rng(seed), values_of(agent.defaults)
    draws = [
        {
            key: _draw(key, ends, type(defaults.get(key.replace("-", "_"))), random)
            for key, ends in ranges.items()
        }
        for _ in range(samples if ranges else 1)
    ]
    found: list[dict[str, Any]] = []
    for point, drawn in itertools.product(itertools.product(*grid.values()), draws):
        varied = dict(zip(grid, point, strict=True)) | drawn
        checked = values_of(agent.tuned(task, {**fixed, **varied}))
        if (one := {key: checked[key] for key in keys[len(fixed) :]}) not in found:
            found.append(one)
    return found


def _draw(key: str, ends: Sequence[Any], kind: type, random: np.random.Generator) -> float:
    """On a logarithmic scale where the range spans a factor of 10 or more."""
    place = option("range", key=key)
    if isinstance(ends, str) or len(ends) != 2:
        raise InputError(f"{place}: give a low and a high value, such as 1e-4:1e-2.")
    low, high = (
        -parse_number(str(end)[1:], place, zero=True)
        if str(end)[:1] == "-"
        else parse_number(end, place, zero=True)
        for end in ends
    )
    if low >= high:
        raise InputError(f"{place}: give the low value first.")
    is_wide = 0 < 10 * low <= high
    value = low * (high / low) ** random.random() if is_wide else random.uniform(low, high)
    return round(value) if kind is int else float(f"{value:.3g}")


def run_trial(config: dict[str, Any], experiment: Experiment) -> dict[str, Any]:
    """Ray Tune's trainable. The policy travels back inside its result."""
    import ray

    os.environ.setdefault("JULIA_NUM_THREADS", "1")
    number, varied, seed = config["trial"]
    result = {"number": number, "node": ray.get_runtime_context().get_node_id()}
    with tempfile.TemporaryDirectory() as folder:
        reference = experiment.env
        if experiment.source:
            (file := Path(folder) / experiment.source[0]).write_bytes(experiment.source[1])
            reference = f"{file}:{experiment.env}"
        try:
            task = Task.named(reference, pickle.loads(experiment.settings))
            agent = AGENTS[experiment.agent]
            run = Run(task, agent, agent.tuned(task, experiment.fixed | varied), seed)
            complete(run, quiet=True)
            policy = run.policy()
            teams, episodes = [[contender(task, policy)]], experiment.episodes
            tested = compare(task, teams, episodes, experiment.evaluation_seed, quiet=True)
        except CloudRudderError as error:
            return result | {"failure": str(error)}
    return result | {
        "score": tested.returns.mean,
        "policy": base64.b64encode(to_bytes(policy)).decode(),
    }
