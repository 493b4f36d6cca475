"""The event simulator. CloudRudder's `entry/simulation.jl` is its other side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cloudrudder import runtime
from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.errors import InputError
from cloudrudder.model.application.call_tree import Application, Call, Compute
from cloudrudder.model.engine.answers import Series
from cloudrudder.model.engine.network import branches
from cloudrudder.model.engine.replay import Replay
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.engine.visit_log import VisitLog
from cloudrudder.runtime.progress import Report

_SCALARS = 5
"""At the start of a row of means."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """The length of each run, and when its requests arrive. See `Traffic` in CloudRudder."""

    requests: int
    warmup: int = 0
    duration: float = math.inf
    times: Floats = field(default_factory=lambda: np.empty(0))
    rates: Floats = field(default_factory=lambda: np.empty(0))
    gaps: Floats = field(default_factory=lambda: np.empty(0))
    clients: int = 0
    think: float = 0.0
    most_abandoned: float = math.inf
    """Attempts under way that nobody waits for. With more, a run has tipped over, and ends."""


class Means(NamedTuple):
    """Over the measured time."""

    in_transit: float
    timeouts: float
    """Attempts given up in a second."""
    in_flight: Floats
    """By replica, as are the next two."""
    busy_cores: Floats
    rate: Floats
    busy_slots: Floats
    """By semaphore, as are the next two."""
    waiting: Floats
    growth: Floats
    """Of the number that wait, from the start of a run to its end."""
    critical: Floats
    """By branch: how much it held up its parallel step."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Each array has a row per run. Where a run ended early, the rest of its entries are 0."""

    arrivals: Floats
    latencies: Floats
    entries: Ints
    failed: Mask
    _means: Floats
    """See CloudRudder's `store_averages!`."""
    log: VisitLog | None = None
    """Of the first run."""

    @property
    def seconds(self) -> float:
        return float(self._means[:, 1].sum())

    @property
    def has_tipped(self) -> Mask:
        """By run."""
        return np.asarray(self._means[:, 4] > 0)

    @cached_property
    def ranked_latencies(self) -> Floats:
        """A request that failed is no faster than the slowest that was served."""
        if not self.failed.any():
            return self.latencies
        slowest = self.latencies.max(where=~self.failed & np.isfinite(self.latencies), initial=0)
        return np.where(self.failed, np.maximum(self.latencies, slowest), self.latencies)

    @cached_property
    def series(self) -> Series:
        return Series(self.ranked_latencies, self.entries)

    def means(self, application: Application) -> Means:
        row = np.average(self._means, axis=0, weights=self._means[:, 1])
        sizes = [len(application.replicas)] * 3 + [len(application.semaphores)] * 3
        return Means(float(row[2]), float(row[3]), *np.split(row[_SCALARS:], np.cumsum(sizes)))

    def joined(self, other: "Runs") -> "Runs":
        return Runs(
            np.vstack([self.arrivals, other.arrivals]),
            np.vstack([self.latencies, other.latencies]),
            np.vstack([self.entries, other.entries]),
            np.vstack([self.failed, other.failed]),
            np.vstack([self._means, other._means]),
        )


class Simulator:
    def __init__(self, application: Application, network: runtime.Handle, replay: Replay) -> None:
        arrays = (replay.roots, replay.first_rank, replay.ranks, replay.first_call, replay.calls)
        self.handle = runtime.Handle("create_simulator", *arrays, owner=network)
        places = len(application.replicas) + len(application.semaphores)
        self._width = _SCALARS + 3 * places + len(branches(application))
        self.events = _events_per_request(application)

    def run(
        self,
        settings: Setting | Sequence[Setting],
        seeds: Sequence[int],
        schedule: Schedule,
        *,
        spans: bool = False,
        report: Report | None = None,
    ) -> Runs:
        """One run per seed, with one setting for all or one for each. Threads change nothing."""
        count, shape = len(seeds), (len(seeds), schedule.requests)
        each = [settings] * count if isinstance(settings, Setting) else settings
        rows, numbers = np.array([one.packed() for one in each]), np.array(seeds, np.int64)
        results = np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int64)
        failed, means = np.zeros(shape, np.uint8), np.empty((count, self._width))
        loop = schedule.most_abandoned, schedule.clients, schedule.think
        logged = runtime.Handle("create_log") if spans else None
        plan = np.array(
            [schedule.warmup, schedule.duration, *loop, logged.number if logged else 0], float
        )
        inputs = rows, numbers, plan, schedule.times, schedule.rates, schedule.gaps
        arrays = *inputs, *results, failed, means

        def tell(*_: object) -> None:
            if report:
                report(_part_done(results[0], schedule.duration), "of the requests")

        if runtime.call_in_slices("start_runs", *arrays, owner=self.handle, report=tell):
            raise InputError(
                "The simulation was stopped with 4 million calls under way at once. "
                "Lower the rate, or shorten the overload."
            )
        log = None
        if logged:
            logged.call("read_log", values := np.empty(logged.call("read_log", np.empty(0))))
            log = VisitLog(values)
        return Runs(*results, failed.view(bool), means, log)


def _part_done(arrivals: Floats, duration: float) -> float:
    """By a sample of the times that the runs have filled in so far."""
    some = arrivals.ravel()[:: max(arrivals.size // 10_000, 1)]
    return max(np.count_nonzero(some) / len(some), float(some.max()) / duration)


def _events_per_request(application: Application) -> float:
    """Roughly, to size runs by."""
    events, per_call = 1.0, 2 * bool(application.links)
    for key, flow in application.flows.items():
        for step in application.endpoints[key].steps:
            if isinstance(step, Compute):
                events += flow
                continue
            for call in step.calls:
                events += flow * call.mean_count * (per_call if isinstance(call, Call) else 1)
    return events
