"""Spear: Z. Hu, J. Tu and B. Li, ICDCS 2019.

Observation: the use of each resource at ten moments ahead. Then for each visible ready task whether
it fits, its duration, its b-level, its children, its demands and its b-loads; all within 0..1.
Action: a visible task that fits, or the last option, which waits for the next task to end.
Reward: minus the time waited.
Episode end: terminated once the job is done.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import in_rows
from cloudrudder.envs.settings import Amount, Count, Finite, Fraction, Positive, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.envs.systems.inputs.jobs.files import JobSet, read_jobs
from cloudrudder.envs.systems.inputs.jobs.graphs import EXECUTORS, MOST_STAGES, Job, require_room
from cloudrudder.envs.systems.inputs.jobs.queries import generated_jobs
from cloudrudder.errors import InputError, option

Budget = Annotated[int, Meta(ge=0, le=10**6)]
GREEDY = ("graphene", "critical-path", "tetris", "sjf")
_USUAL_CAPACITY, _WIDE_STRANDS = 20, 3


def _cure(resource: str) -> str:
    return "raise it with " + option("set", {"capacity": f"{{{resource}=N}}"})


@dataclass(frozen=True)
class Search:
    budget: Budget = setting(1000, "Simulations for the first decision, and 1/d of it for the d-th")
    least_budget: Budget = setting(100, "For any decision. With both at 0, a policy acts alone")
    exploration: Amount = setting(0.1, "The weight of the confidence bound, in greedy makespans")


@dataclass(frozen=True)
class Cuts:
    cuts: Annotated[tuple[Fraction, ...], Meta(min_length=1)] = setting(
        (0.2, 0.4, 0.6, 0.8), "Parts of the longest task from which one is long. Each makes a plan"
    )


@dataclass(frozen=True)
class Blend:
    size: Finite = setting(1.0, "The weight of a task's share of the resources, beside its level")
    length: Finite = setting(0.0, "That of its duration")
    children: Finite = setting(0.0, "That of its children")
    budget: Budget = setting(0, "As for tree-search. With more than 0, the rule guides that search")
    least_budget: Budget = setting(0, "Likewise")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    graphs: Literal["layered", "wide", "queries"] = setting("layered", "What is generated")
    tasks: Annotated[int, Meta(ge=1, le=MOST_STAGES)] = setting(100, "Of a layered or wide graph")
    jobs: JobSet | None = setting(
        None, "Files of job graphs to draw from instead", read=read_jobs, store=JobSet.stored
    )
    capacity: dict[str, Positive] | None = setting(
        None, "By resource, such as {cpu = 8}. Else the file's, or 20 of each"
    )
    visible: Annotated[int, Meta(ge=1, le=MOST_STAGES)] = setting(15, "Ready tasks to choose from")
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count | None = setting(None, "Steps in an episode at most: two for each task")

    def __post_init__(self) -> None:
        if not self._cluster[1]:
            raise InputError("DagPacking, capacity: name a resource, such as {cpu = 8}.")

    @property
    def _cluster(self) -> tuple[tuple[Job, ...], dict[str, float]]:
        if self.jobs:
            return self.jobs.jobs, self.jobs.cluster(self.capacity or {}, _cure, _USUAL_CAPACITY)
        jobs = generated_jobs(22, 0) if self.graphs == "queries" else ()
        usual = dict.fromkeys([EXECUTORS] if jobs else ["cpu", "memory"], float(_USUAL_CAPACITY))
        require_room(jobs, capacity := usual if self.capacity is None else self.capacity, _cure)
        return jobs, capacity

    def arguments(self) -> dict[str, Any]:
        jobs, capacity = self._cluster
        return {
            "capacity": np.array(list(capacity.values()), float),
            "jobs": [job.arguments(job.demands(list(capacity))) for job in jobs],
            "tasks": self.tasks,
            "strands": _WIDE_STRANDS if self.graphs == "wide" else 1,
            "visible": self.visible,
            "has_features": self.observe == "features",
        } | ({"horizon": self.horizon} if self.horizon else {})

    def feature_owners(self) -> Ints | None:
        return in_rows(self.visible + 1, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        return {
            "graphene": Baseline(
                "In the order of a plan that places the long tasks first", parameters=Cuts()
            ),
            "critical-path": Baseline("The ready task that fits and has the longest path after it"),
            "tetris": Baseline("The one whose demand has the largest product with what is free"),
            "sjf": Baseline("The shortest"),
            "blend": Baseline("The best by its path and its size together", parameters=Blend()),
            "tree-search": Baseline("Spear's search, with random rollouts", parameters=Search()),
        }

    def tuning(self) -> dict[str, dict[str, Any]]:
        return {"spear": {}}

    def usual_episodes(self) -> int:
        return 30


SYSTEM = system.System(
    "DagPacking",
    "One job graph in the least time (Spear)",
    Settings(),
    terminates=True,
    family="packing",
)
