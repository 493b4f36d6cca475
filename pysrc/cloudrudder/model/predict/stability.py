"""Whether a simulation shows queues that would grow without end, and where."""

import math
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
_HOURS = 10
"""One hour without a storm may be luck."""
_SECTIONS, _SHORTEST_SECTION = 8, 50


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


def _amplification(application: Application) -> int:
    """The most by which timeouts can multiply the load."""
    attempts = (policy.attempts for policy in application.policies.values())
    return math.prod(attempts) if application.timeouts else 1


def has_tipped(application: Application, runs: Runs) -> bool:
    """Whether a run fell into a storm.

    Where queues are bounded or attempts are cancelled, abandoned work does not pile up. A storm is
    then a run that ends with most requests failing, at a rate at which hardly any need to.
    """
    if runs.has_tipped.any():
        return True
    size = runs.failed.shape[1] // _SECTIONS
    if _amplification(application) == 1 or size < _SHORTEST_SECTION:
        return False
    failed = runs.failed[:, -size * _SECTIONS :].reshape(-1, _SECTIONS, size).mean(axis=2)
    return bool(failed[:, -1].max() > 0.5 + failed.min())


def runs_to_rule_out_a_storm(application: Application, runs: Runs, peak: float) -> int:
    """Retries make two stable states, and it may take long to fall from one into the other.

    `peak` is the offered load. A storm lasts only if all the attempts together are too much.
    """
    amplification = _amplification(application)
    if amplification == 1 or peak * amplification < 1 or has_tipped(application, runs):
        return 0
    is_near = runs.latencies.max() > min(application.timeouts) / 2
    if not (is_near or runs.means(application).timeouts):
        return 0
    return int(np.ceil(len(runs.latencies) * _HOURS * 3600 / runs.seconds))
