"""Training on the fast model, the fault and the solver's check."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cloudrudder.agents.policy import Policy
from cloudrudder.agents.real_data import wrong_data
from cloudrudder.agents.run import Run
from cloudrudder.agents.table import AGENTS
from cloudrudder.agents.train import complete, train
from cloudrudder.airflow.julia_solver import JuliaSolver
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.room_file import read_room
from cloudrudder.airflow.weather import read_weather
from cloudrudder.arrays import Floats
from cloudrudder.envs.settings import Count
from cloudrudder.envs.task import Task
from cloudrudder.studies.datacenter_cfd.fault import (
    HOUR,
    Course,
    Stretch,
    learn_in_solver,
    run_through_fault,
)
from cloudrudder.studies.inputs import wrong_settings
from cloudrudder.studies.side_by_side import side_by_side

ENV, _AGENT, _OBSERVED = "DataCenterCFD", AGENTS["mixed-ppo"], {"observe": "racks"}
_STRETCH_STARTS = (1, 1.125, 0.25, 0.625, 1.5, 1.875)
"""Over the time of the fault."""
_FILTERS = {
    "shared": True,
    "hidden": (16,),
    "critic_hidden": (16,),
    "activation": "relu",
    "copies": 32,
    "batch_size": 256,
    "epochs": 3,
}
_LULEA_FILE = "lulea_smhi_2021.csv"
_LULEA = {"weather_start": "2021-07-02T01:00", "horizon": round(3.6 * 24 * HOUR)}
LEAD_IN = 60
"""Seconds at the start of a stretch, in which the solver's air gets moving."""


@dataclass(frozen=True)
class Settings:
    seeds: Count
    steps: Count
    """Of training, for each seed."""
    hours: Count = 24
    """Of an episode. The unbroken run has as many before the fault, and as many after it."""
    episodes: Count = 8
    fault_flow: float = 0.8
    stretches: Count = 6
    stretch: Count = 600
    """Seconds of each that the solver checks."""
    filter_steps: int = 400_000
    """Of training for the convolutional network."""
    solver_steps: int = 6000
    """For which the first seed goes on learning against the solver itself."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.stretches > 6 or self.stretch > 300 * self.hours or self.fault_flow > 1:
            raise wrong_settings(
                "use at most stretches=6, fault_flow=1, and 300 s of stretch for each hour"
            )


@dataclass(frozen=True)
class Outcome:
    """Of one seed."""

    policy: Policy
    courses: dict[str, Course]
    stretches: list[Stretch]
    in_solver: dict[str, float]
    """By policy, the reward per step against the solver. Only the first seed has any."""


def recorded_weather(data: Path) -> dict[str, Any]:
    """The settings for the days of the thesis's runs."""
    for home in (data / "datacenter" / "weather", data / "weather", data):
        if (home / _LULEA_FILE).is_file():
            return {"weather": read_weather(home / _LULEA_FILE)} | _LULEA
    raise wrong_data(
        data,
        f"{_LULEA_FILE} is not here. Give the folder that holds it; docs/development.md says "
        "where it is published",
    )


def stretch_starts(settings: Settings) -> list[int]:
    parts = sorted(_STRETCH_STARTS[: settings.stretches])
    return [round(part * settings.hours * HOUR) for part in parts]


def train_all(settings: Settings) -> tuple[list[Outcome], Policy]:
    """And the convolutional network's policy."""
    _AGENT.require()
    seeds = range(settings.seed, settings.seed + settings.seeds)
    param = _FILTERS | {"steps": settings.filter_steps}
    jobs: list[Callable[[], Any]] = [partial(_one_seed, settings, seed) for seed in seeds]
    jobs.append(partial(train, ENV, _AGENT.name, param=param, seed=settings.seed))
    *outcomes, filters = side_by_side(jobs)
    return outcomes, filters.policy


def _one_seed(settings: Settings, seed: int) -> Outcome:
    task, fault_at = Task.named(ENV, _OBSERVED), settings.hours * HOUR
    complete(run := Run(task, _AGENT, _AGENT.tuned(task, {"steps": settings.steps}), seed))
    policy = run.policy()
    faulty = task.changed({"fault_at": fault_at, "fault_flow": settings.fault_flow})
    starts = stretch_starts(settings) if seed == settings.seed else []
    stretches = [range(start + 1 - LEAD_IN, start + 1 + settings.stretch) for start in starts]
    learner: Any = run.learner
    in_solver = {}
    if starts:
        in_solver = learn_in_solver(copy.deepcopy(learner), task, seed, settings.solver_steps)
    return Outcome(
        policy, *run_through_fault(learner, faulty, seed, fault_at, stretches), in_solver
    )


def check_in_solver(outcome: Outcome) -> list[tuple[Floats, Floats]]:
    return side_by_side([partial(replay, stretch) for stretch in outcome.stretches])


def replay(stretch: Stretch) -> tuple[Floats, Floats]:
    """The inlets by second and rack, of the fast model and of the solver.

    The solver gets the loads and what the coolers blew. Its servers' fans and metal follow its own
    air once the lead-in is over.
    """
    room = read_room().sealed()
    solver = JuliaSolver(room, cut(room, at_full_flow=True), room.model)
    own, solved = solver.equipment, []
    for second, moment in enumerate(stretch):
        servers, coolers = moment["servers"], moment["coolers"]
        own.load[:] = servers["load"]
        own.supply[:], own.cooler_flow[:] = coolers["supply"], coolers["flow"]
        if second < LEAD_IN:
            own.flow[:], own.cpu[:], own.metal[:] = (servers[k] for k in ("flow", "cpu", "metal"))
        solver.advance()
        solved.append(own.inlet.copy())
    fitted = [moment["servers"]["inlet"] for moment in stretch]
    return room.by_rack(np.array(fitted[LEAD_IN:])), room.by_rack(np.array(solved[LEAD_IN:]))
