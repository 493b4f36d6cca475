"""Whether a simulation shows queues that would grow without end, and where."""

from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.engine.simulator import Means, Runs

_SATURATED = 0.995
_CROWD = 20
"""Requests for each core."""
_FULL_SLOTS, _LEAST_GROWTH, _GROWTH_OF_MEAN = 0.98, 10, 0.3
_STORM_TIMEOUTS, _LEAST_STORM = 30, 100
_HOURS = 4
"""One hour without a storm may be luck."""


class Saturation(NamedTuple):
    processors: Floats
    """By replica: the part that was in use."""
    slots: Floats
    """Likewise by semaphore. From 1, its line grows."""
    is_swamped: Mask
    """By replica: whether the crowd on its processor grows."""


def find_saturation(application: Application, setting: Setting, means: Means) -> Saturation:
    cores = np.minimum(setting.cores, [replica.cpu_limit for replica in application.replicas])
    processors, computing = means.busy_cores / cores, means.in_flight.copy()
    semaphores = application.semaphores
    for semaphore, waiting in zip(semaphores, means.waiting, strict=True):
        if semaphore.kind == "workers":
            computing[semaphore.replica] -= waiting
    is_swamped = (processors > _SATURATED) & (computing > _CROWD * np.maximum(cores, 1))

    slots = means.busy_slots / [one.slots.size for one in semaphores]
    # In the long run a line is as often shorter at the end as longer.
    grows = means.growth > np.maximum(_GROWTH_OF_MEAN * means.waiting, _LEAST_GROWTH)
    grows &= (slots > _FULL_SLOTS) & np.isinf([one.slots.queue for one in semaphores])
    return Saturation(processors, np.where(grows, 1.0, np.minimum(slots, 0.999)), is_swamped)


def storm_size(application: Application, rate: float) -> float:
    """So many abandoned attempts at once are a collapse, and no bad moment."""
    if not application.timeouts:
        return np.inf
    calls = max(application.visits.values())
    return _LEAST_STORM + _STORM_TIMEOUTS * max(application.timeouts) * rate * calls


def runs_to_rule_out_a_storm(application: Application, runs: Runs) -> int:
    """Retries make two stable states, and it may take long to fall from one into the other."""
    is_near = runs.latencies.max() > min(application.timeouts, default=np.inf) / 2
    if not is_near or runs.has_tipped.any():
        return 0
    return int(np.ceil(len(runs.latencies) * _HOURS * 3600 / runs.seconds))
