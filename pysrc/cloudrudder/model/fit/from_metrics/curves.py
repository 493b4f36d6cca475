"""How a service's mean latency moved with the load, and what its calls account for."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.model.application.call_tree import Application, Call, Group, Wait
from cloudrudder.model.fit.from_metrics.loads import Loads
from cloudrudder.model.fit.from_metrics.use import Use
from cloudrudder.model.fit.from_metrics.work import Work

_FEWEST_REQUESTS, _MOST_GROUPS = 100, 12
_FEWEST_RUNS, _MOST_RUNS = 5, 16
_DRIFT, _USUAL_SPREAD = 0.004, 2.0
"""Of a mean latency: the error that no length of history removes, and that of one request."""
_INCIDENT = 3.0
"""A window that is so many times as slow as its band's median had another cause than the load."""


@dataclass(frozen=True, eq=False)
class Curve:
    """Of one pod, or of like pods together. Arrays are by band, of those that it saw."""

    members: list[int]
    """Among today's replicas of its service."""
    kind: tuple[str, float]
    """Its workload and its processor limit. Pods of a kind have the same limits."""
    bands: list[int]
    rate: Floats
    """Of each pod, and so is the next."""
    cores: Floats
    total: Floats
    """The rate of the whole service."""
    latency: Floats
    errors: Floats
    """Seconds."""
    most_cores: float
    """That any used in a window."""

    @property
    def work(self) -> Floats:
        return np.asarray(self.cores / self.rate)


@dataclass(frozen=True, eq=False)
class Peer:
    """What a visit to a service waits for."""

    name: str
    calls: float
    surely: float
    """Those of them whose time adds up. Parallel ones may hide behind each other."""
    delay: float
    """The mean time of a call to a dependency. NaN for a service."""
    variation: float
    """Its squared coefficient of variation, where that is known."""


def find_curves(work: Work, loads: Loads, in_calls: Floats) -> list[Curve]:
    use, groups = work.use, defaultdict[object, list[int]](list)
    kinds = [
        (workload, pod.main.limit) for workload, pod in zip(use.workloads, use.pods, strict=True)
    ]
    for member, row in enumerate(work.rows):
        saw_all = all((use.is_settled[row] & band.windows).any() for band in loads.bands)
        is_apart = saw_all and use.is_by_pod and len(work.rows) <= _MOST_GROUPS
        groups[row if is_apart else kinds[row]].append(member)
    curves = []
    for key, members in groups.items():
        kind = kinds[work.rows[members[0]]]
        pods = np.array([key in (row, own) for row, own in enumerate(kinds)])
        cells = [
            pods[:, None] & use.is_settled & (use.rate > 0) & band.windows for band in loads.bands
        ]
        seen = [j for j, own in enumerate(cells) if use.count(own) >= _FEWEST_REQUESTS]
        if seen and not work.failing[members].all():
            points = np.array([_point(use, cells[j], work.idle, in_calls) for j in seen])
            rate, cores, total, latency, errors = points.T
            most = float(use.cores[np.logical_or.reduce(cells)].max())
            curves.append(Curve(members, kind, seen, rate, cores, total, latency, errors, most))
    return curves


def _point(
    use: Use, cells: Mask, idle: float, in_calls: Floats
) -> tuple[float, float, float, float, float]:
    means = use.present[cells] / use.rate[cells]
    if not np.isnan(means).all():
        cells = cells.copy()
        cells[cells] = ~(means > _INCIDENT * np.nanmedian(means))
    rate, cores = use.mean(use.rate, cells), use.mean(use.cores, cells)
    timed = cells & ~np.isnan(use.present)
    latency = use.mean(use.present, timed) / use.mean(use.rate, timed)
    # Work and calls are measured on the same requests, so their luck is no error.
    rest = use.present - use.cores - use.rate * in_calls
    error = np.fmin(_scatter(use, use.present, timed), _scatter(use, rest, timed))
    error = np.nan_to_num(error, nan=_USUAL_SPREAD * latency / math.sqrt(use.count(cells)))
    total = use.mean(use.total, np.asarray(cells.any(axis=0)))
    error = math.hypot(error, _DRIFT * latency)
    return rate, max(cores - idle, 0.1 * cores), total if total > 0 else rate, latency, error


def _scatter(use: Use, present: Floats, cells: Mask) -> float:
    """The standard error of a mean time, from runs of windows, so that slow drift counts."""
    cells = cells & ~np.isnan(present)
    windows = np.flatnonzero(cells.any(axis=0))
    if (runs := min(len(windows), _MOST_RUNS)) < _FEWEST_RUNS:
        return math.nan
    run = np.arange(len(windows)) * runs // len(windows)
    seconds, counts = (
        np.bincount(run, (np.where(cells, table, 0).sum(axis=0) * use.seconds)[windows])
        for table in (present, use.rate)
    )
    excess = seconds - counts * seconds.sum() / counts.sum()
    return float(np.linalg.norm(excess) / counts.sum()) * math.sqrt(runs / (runs - 3))


def time_in_calls(peers: list[Peer], uses: Mapping[str, Use]) -> Floats:
    """By window: the time that a visit spends in the services that it calls."""
    seconds = np.zeros(len(next(iter(uses.values())).total))
    for peer in peers:
        if (use := uses.get(peer.name)) and (requests := use.service.requests):
            latency = requests.present / np.where(requests.rate > 0, requests.rate, np.nan)
            seconds += 0 if np.isnan(latency).all() else peer.surely * latency
    return seconds


def latencies_by_band(uses: Mapping[str, Use], loads: Loads) -> dict[str, Floats]:
    """By service. NaN where it is not known."""
    return {
        name: np.array([use.latency(one.windows) for one in loads.bands])
        for name, use in uses.items()
    }


def find_peers(
    application: Application, service: str, latencies: Mapping[str, Floats]
) -> list[Peer]:
    def seconds(call: Call | Wait) -> float:
        if isinstance(call, Wait):
            return call.delay.mean
        return float(np.nan_to_num(latencies.get(call.peer, np.zeros(1))).max())

    sums = defaultdict[str, Floats](lambda: np.zeros(4))
    for key, endpoint in application.endpoints.items():
        groups = [one for one in endpoint.steps if isinstance(one, Group) and one.mode != "async"]
        for group in groups if key[0] == service else ():
            part = application.flows[key] / application.visits[service]
            slowest = max(group.calls, key=lambda call: (1 - call.counts[0]) * seconds(call))
            for call in group.calls:
                surely = (
                    call.mean_count
                    if group.mode == "sequential"
                    else (1 - call.counts[0]) * (call is slowest)
                )
                moments = [math.nan, math.nan]
                if isinstance(call, Wait):
                    samples, mean = call.delay.samples, call.delay.mean
                    variation = (
                        1
                        if samples is None or not samples.any()
                        else samples.var() / samples.mean() ** 2
                    )
                    moments = [mean, mean**2 * (1 + variation)]
                sums[call.peer] += part * np.array(
                    [call.mean_count, surely, *np.multiply(moments, call.mean_count)]
                )
    return [
        Peer(name, calls, surely, first / calls, second * calls / first**2 - 1)
        for name, (calls, surely, first, second) in sums.items()
        if calls > 0
    ]
