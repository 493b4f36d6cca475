"""Decima: H. Mao, M. Schwarzkopf, S. B. Venkatakrishnan, Z. Meng and M. Alizadeh, SIGCOMM 2019.

Observation: nine numbers for each unfinished stage, and then the edges between those rows.
Action: the row of a schedulable stage, or the last option, which lets the executors on offer rest;
and the executors that the stage's job may then hold, less 1.
Reward: minus the time integral of the jobs present, over 100 s.
Episode end: terminated once every job is done.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import in_rows
from cloudrudder.envs.settings import Amount, Count, Finite, Positive, Whole, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.envs.systems.inputs.jobs.files import JobSet, read_jobs
from cloudrudder.envs.systems.inputs.jobs.graphs import EXECUTORS, LEVELS, MEMORY, Job
from cloudrudder.envs.systems.inputs.jobs.queries import generated_jobs
from cloudrudder.errors import InputError

Jobs = Annotated[int, Meta(ge=0, le=100_000)]
Some = Annotated[int, Meta(ge=1, le=1000)]
_STREAM_IN_SIGHT, _MOST_ROWS = 20, 200_000


@dataclass(frozen=True)
class Shares:
    exponent: Annotated[float, Meta(ge=-4, le=4)] | None = setting(
        None, "Of a job's work, in its share. Else it and overdraft are tuned"
    )
    overdraft: Annotated[float, Meta(ge=0)] = setting(
        float("inf"), "Executors stay with a job up to this many times its share"
    )


@dataclass(frozen=True)
class Gain:
    exponent: Finite = setting(1.0, "Of a job's work left, against the executors that it has")
    bulk: Finite = setting(0.3, "That of the stage's work for each executor")
    loyalty: Finite = setting(0.7, "The bonus of the job that the executor is at")
    readiness: Finite = setting(0.3, "That of a stage that can start at once")
    thrift: Finite = setting(2.0, "The weight of memory that would be left unused")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    executors: Some = setting(50, "In the cluster")
    batch: Jobs = setting(20, "Jobs that are there at the start")
    streamed: Jobs = setting(0, "Jobs that arrive later")
    interval: Positive = setting(25.0, "Mean seconds between those")
    jobs: JobSet | None = setting(
        None, "Files of job graphs to draw from", read=read_jobs, store=JobSet.stored
    )
    queries: Some = setting(22, "That are generated without `jobs`, each at seven sizes")
    query_seed: Whole = setting(0, "Of those queries, and of the memory that tasks need")
    memory_classes: tuple[Positive, ...] = setting(
        (), "The memory of equally many executors each, such as [0.25, 0.5, 0.75, 1]"
    )
    moving_delay: Amount = setting(2.0, "Seconds for an executor to go to another job")
    warmup: Amount = setting(1.0, "Seconds added to its first task there, where none is measured")
    visible: Some | None = setting(
        None, "Jobs of the largest size that the observation holds: the batch, or 20 of a stream"
    )
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count = setting(10**7, "Steps in an episode at most")

    def __post_init__(self) -> None:
        if self.batch + self.streamed == 0:
            raise InputError("SparkScheduling: there are no jobs. Raise batch or streamed.")
        if len(self.memory_classes) > self.executors:
            raise InputError("SparkScheduling: give no more memory_classes than executors.")
        most = {EXECUTORS: 1.0, MEMORY: max(self.memory_classes, default=np.inf)}
        for job in self.jobs.jobs if self.jobs else ():
            for stage in job.stages:
                for key in (key for key in most if stage.demand.get(key, 0) > most[key]):
                    cure = "raise memory_classes" if key == MEMORY else "give it a count"
                    raise InputError(
                        f"{job.place}, task {stage.name!r}: it needs {stage.demand[key]:g} of "
                        f"{key!r}, and a task can have {most[key]:g}. Lower its demand, or {cure}."
                    )

    @cached_property
    def _jobs(self) -> tuple[Job, ...]:
        return self.jobs.jobs if self.jobs else generated_jobs(self.queries, self.query_seed)

    @property
    def _in_sight(self) -> int:
        return self.visible or max(self.batch, _STREAM_IN_SIGHT if self.streamed else 0)

    def arguments(self) -> dict[str, Any]:
        classes = np.array(self.memory_classes or [1], float)
        visible = self._in_sight
        rows = visible * max(len(job.stages) for job in self._jobs)
        if rows > _MOST_ROWS:
            raise InputError(f"SparkScheduling: {rows:,} stages would be in sight. Lower visible.")
        random = np.random.default_rng(self.query_seed)
        has_needs = any(MEMORY in stage.demand for job in self._jobs for stage in job.stages)

        def arguments_of(job: Job) -> dict[str, Any]:
            count = len(job.stages)
            needs = job.demands([MEMORY])[0] if has_needs else classes.max() * random.random(count)
            demands = np.array([np.ones(count), needs if self.memory_classes else np.zeros(count)])
            return {"graph": job.arguments(demands)} | _durations(job)

        same = ("batch", "streamed", "interval", "moving_delay", "warmup", "horizon")
        return self.pick(*same) | {
            "jobs": [arguments_of(job) for job in self._jobs],
            "memories": np.sort(np.resize(np.sort(classes)[::-1], self.executors)),
            "visible": visible,
            "has_features": self.observe == "features",
            "rows": rows,
            "links": visible * max(len(job.edges) for job in self._jobs),
        }

    def feature_owners(self) -> Ints | None:
        return in_rows(self._in_sight + 1, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        rules = {
            "fair": Baseline("Equal shares. Executors stay with their job while it has work"),
            "fifo": Baseline("The oldest job takes all that it can use"),
            "weighted-fair": Baseline("Shares by a tuned power of work", parameters=Shares()),
            "sjf-cp": Baseline("The job with the least work, and its critical path first"),
            "tetris": Baseline("The stage that fills an executor's memory best"),
            "graphene": Baseline(
                "Tuned shares, tight packing, and stages in Graphene's order", parameters=Shares()
            ),
            "marginal-gain": Baseline(
                "Each executor to the job with little work left and few others", parameters=Gain()
            ),
        }
        by_stage = {"observe": "plain"} if self.observe == "features" else {}
        return {name: replace(rule, settings=by_stage) for name, rule in rules.items()}

    def tuning(self) -> dict[str, dict[str, Any]]:
        teacher = "graphene" if self.memory_classes else "weighted-fair"
        return {"decima": {"imitate": teacher} | ({"last_episodes": 1000} if self.streamed else {})}

    def usual_episodes(self) -> int:
        return max(2000 // (self.batch + self.streamed), 10)

    def variant(self) -> str:
        return "memory" if self.memory_classes else "stream" if self.streamed else "batch"


def _durations(job: Job) -> dict[str, Any]:
    """`SparkJob`'s table. Where nothing is measured, every task takes its stage's duration."""
    waves = [
        wave
        for stage in job.stages
        for level in stage.waves or [((), (stage.duration,), ())] * len(LEVELS)
        for wave in level
    ]
    counts = np.array([len(wave) for wave in waves])
    cells = np.column_stack([1 + np.cumsum(counts) - counts, counts])
    return {
        "cells": cells.reshape(len(job.stages), len(LEVELS), 3, 2).T,
        "samples": np.array([seconds for wave in waves for seconds in wave], float),
    }


SYSTEM = system.System(
    "SparkScheduling",
    "Executors for Spark jobs (Decima)",
    Settings(),
    terminates=True,
    family="spark",
)
