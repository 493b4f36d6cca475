"""DeepRM: H. Mao, M. Alizadeh, I. Menache and S. Kandula, HotNets 2016.

Observation: the jobs in the slots, what is reserved in each step ahead, the backlog's length and
the time since the last arrival; as the published image, or as a list with the shortest job first.
Action: a slot, whose job is reserved as early as it fits; or the last option, which advances the
clock. So does an empty slot, or a job that fits nowhere.
Reward: on an advance, minus 1 / length for each job present, or minus their number.
Episode end: terminated once arrivals have ended and every job is done.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import Items, in_rows
from cloudrudder.envs.settings import Amount, Count, Fraction, Whole, setting
from cloudrudder.envs.system import Baseline
from cloudrudder.envs.systems.inputs.jobs.files import JobSet, read_jobs
from cloudrudder.envs.systems.inputs.jobs.graphs import as_one_job
from cloudrudder.errors import InputError

Some = Annotated[int, Meta(ge=1, le=1000)]
_LONGEST_JOB, _MOST_PIXELS = 15, 10**6

_REINFORCE = {
    "steps": 8_000_000,
    "copies": 200,
    "siblings": 10,
    "hidden": (20,),
    "activation": "relu",
    "normalize": False,
    "discount": 1,
    "learning_rate": 0.01,
    "rollout": 400,
    "imitate": "sjf",
    "imitation_steps": 50_000,
}


@dataclass(frozen=True)
class Packing:
    packing: Fraction = setting(0.5, "The weight of that product. The rest is that of shortness")


@dataclass(frozen=True)
class Patience:
    quiet: Whole = setting(4, "Steps without an arrival until it starts a long job")
    long: Amount = setting(5.0, "Steps over which a job is long")


@dataclass(frozen=True)
class PatientPacking(Packing, Patience):
    crowd: Count = setting(9, "Jobs in the slots from which it holds none")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    arrival_chance: Fraction = setting(
        0.7, "That a job arrives in a step. The load is 1.85 times it"
    )
    arrival_steps: Annotated[int, Meta(ge=1, le=10**6)] = setting(50, "In which jobs arrive")
    objective: Literal["slowdown", "completion"] = setting("slowdown", "What the reward sums")
    observe: Literal["compact", "image", "features"] = setting(
        "compact", "The form of the observation"
    )
    resources: Annotated[int, Meta(ge=1, le=100)] = setting(2, "Their number, without `jobs`")
    units: Some = setting(10, "Of each resource, unless `jobs` has a capacity")
    jobs: JobSet | None = setting(
        None,
        "A file of independent tasks to draw from, their durations in steps",
        read=read_jobs,
        store=JobSet.stored,
    )
    lookahead: Some = setting(20, "Steps within which a reservation must end")
    slots: Some = setting(10, "Jobs that are visible")
    backlog: Annotated[int, Meta(ge=0, le=10**5)] = setting(60, "Further jobs. More are dropped")
    drop_penalty: Amount = setting(0.0, "Of a job that is dropped")
    horizon: Count | None = setting(
        None, "Steps in an episode at most: 20 for each of arrival_steps, and 100"
    )

    def __post_init__(self) -> None:
        if not self.jobs and self.lookahead < _LONGEST_JOB:
            raise InputError(
                f"ResourcePacking: make lookahead {_LONGEST_JOB}, the longest job, or more."
            )
        for job in self.jobs.jobs if self.jobs else ():
            for stage in job.stages:
                place = f"{job.place}, task {stage.name!r}"
                if stage.parents or stage.count > 1:
                    raise InputError(
                        f"{place}: ResourcePacking takes no parents and no count. Use DagPacking."
                    )
                if stage.duration % 1 or stage.duration > self.lookahead:
                    raise InputError(
                        f"{place}: it lasts {stage.duration:g} steps. Use a whole number, up to "
                        f"lookahead, which is {self.lookahead}."
                    )
        if math.prod(self.observation_shape() or ()) > _MOST_PIXELS:
            raise InputError("ResourcePacking: the image would be too large. Use observe=compact.")

    @property
    def _capacity(self) -> dict[str, float]:
        if self.jobs:
            return self.jobs.cluster({}, 'give the file a "capacity" of {!r}'.format, self.units)
        return {str(resource): self.units for resource in range(self.resources)}

    def observation_shape(self) -> tuple[int, ...] | None:
        blocks = sum(map(math.ceil, self._capacity.values())) * (self.slots + 1)
        columns = blocks + math.ceil(self.backlog / self.lookahead) + 1
        return (self.lookahead, columns) if self.observe == "image" else None

    def arguments(self) -> dict[str, Any]:
        same = ("arrival_chance", "arrival_steps", "lookahead", "slots", "backlog", "drop_penalty")
        capacity = self._capacity
        arguments = self.pick(*same) | {
            "capacity": np.array(list(capacity.values()), float),
            "by_slowdown": self.objective == "slowdown",
            "is_image": self.observe == "image",
            "has_features": self.observe == "features",
            "horizon": self.horizon or 20 * self.arrival_steps + 100,
        }
        if self.jobs:
            whole = as_one_job(self.jobs.jobs, "jobs")
            arguments["jobs"] = whole.arguments(whole.demands(list(capacity)))
        return arguments

    def like_parts(self) -> Items | None:
        if self.observe == "image":
            return None
        return Items(in_rows(self.slots, len(self._capacity) + 3), in_rows(self.slots, 1))

    def feature_owners(self) -> Ints | None:
        return in_rows(self.slots + 1, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        return {
            "sjf": Baseline("The shortest job that fits now"),
            "packer": Baseline("The one whose demand has the largest product with what is free"),
            "tetris": Baseline("The best by both, in equal parts", parameters=Packing()),
            "patient-sjf": Baseline("Long jobs wait for 4 quiet steps", parameters=Patience()),
            "patient-packer": Baseline(
                "Tetris that holds long jobs, until the slots fill up",
                parameters=PatientPacking(packing=0.3),
            ),
        }

    def tuning(self) -> dict[str, dict[str, Any]]:
        return {"reinforce": _REINFORCE}

    def usual_episodes(self) -> int:
        return 200

    def variant(self) -> str:
        return self.objective


SYSTEM = system.System(
    "ResourcePacking",
    "Jobs that need several resources (DeepRM)",
    Settings(),
    terminates=True,
    family="packing",
)
