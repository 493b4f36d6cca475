"""What each pod of a service was sent, what it used, and how long it took, window by window."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from cloudrudder.arrays import Floats, Mask
from cloudrudder.metrics.requests import Requests
from cloudrudder.metrics.series import Timeline
from cloudrudder.metrics.services import Service
from cloudrudder.metrics.workloads import Pod
from cloudrudder.model.fit.from_metrics.histograms import Percentiles

_UNLIKELY = 0.01
_TAKING_TURNS, _FEWEST_WINDOWS = 0.35, 6
"""Of the scatter that chance would give the pods' counts."""


@dataclass(frozen=True, eq=False)
class Use:
    """Tables are [pod, window], and NaN where the pod did not run or was not scraped."""

    service: Service
    pods: list[Pod]
    workloads: list[str]
    """By pod."""
    seconds: Floats
    """By window, and so is the next."""
    total: Floats
    """Requests a second."""
    cores: Floats
    rate: Floats
    present: Floats
    """The mean number of requests under way. NaN also where nothing times them."""
    failed: Floats
    is_by_pod: bool
    """Whether the requests were counted so, and not shared out by the processor that each used."""

    @cached_property
    def is_running(self) -> Mask:
        """From its first window to its last, through any gap."""
        seen = ~np.isnan(self.cores) | (np.nan_to_num(self.rate) > 0)
        return np.asarray(
            np.maximum.accumulate(seen, 1) & np.maximum.accumulate(seen[:, ::-1], 1)[:, ::-1]
        )

    @cached_property
    def is_settled(self) -> Mask:
        """Without those in which it came or went, which it saw only a part of."""
        around = np.pad(self.is_running, ((0, 0), (1, 1)), "edge")
        known = ~np.isnan(self.cores + self.rate)
        inner = known & around[:, :-2] & around[:, 2:]
        return np.where(inner.any(axis=1, keepdims=True), inner, known)

    @property
    def includes_queueing(self) -> bool:
        """Whether its times hold the wait for a worker."""
        return bool(self.service.requests and self.service.requests.include_queueing)

    def mean(self, table: Floats, cells: Mask) -> float:
        """Over time and pods. NaN if there is no such cell."""
        cells = cells & ~np.isnan(table)
        seconds = np.broadcast_to(self.seconds, table.shape)[cells]
        return float(table[cells] @ seconds / seconds.sum()) if cells.any() else math.nan

    def count(self, cells: Mask) -> float:
        return float(np.nansum((self.rate * self.seconds)[cells]))

    def latency(self, windows: Mask) -> float:
        """The service's mean. NaN if nothing times it."""
        if not (requests := self.service.requests):
            return math.nan
        windows = windows & ~np.isnan(requests.present)
        return self.mean(requests.present, windows) / (
            self.mean(requests.rate, windows) or math.nan
        )

    def percentiles(self, windows: Mask) -> Percentiles | None:
        """With no levels where only the mean is known, and None where that is not."""
        requests, mean = self.service.requests, self.latency(windows)
        found = Percentiles.of(requests.histogram if requests else None, windows, mean)
        if found or not mean > 0:
            return found
        count = float(np.nansum((self.total * self.seconds)[windows]))
        return Percentiles(np.empty(0), np.empty(0), mean, count)

    def takes_turns(self, rows: list[int], windows: Mask) -> bool:
        """Whether these pods' counts are far more even than a random choice would leave them."""
        windows = windows & self.is_settled[rows].all(axis=0)
        windows &= self.is_running.sum(axis=0) == len(rows)
        counts = (self.rate * self.seconds)[rows][:, windows]
        counts = counts[counts.sum(axis=1) > 0]
        if not self.is_by_pod or len(counts) < 2 or counts.shape[1] < _FEWEST_WINDOWS:
            return False
        # From each window to the next, so that a change of the weights is one outlier.
        totals = np.maximum(counts.sum(axis=0), 1)
        shares, usual = counts / totals, counts.sum(axis=1)[:, None] / counts.sum()
        squares = (np.diff(shares) ** 2 / usual).sum(axis=0) / (1 / totals[1:] + 1 / totals[:-1])
        freedom = len(squares) * (len(counts) - 1)
        scatter = float(np.minimum(squares, 10 * len(counts)).sum())
        is_clear = scipy.special.chdtr(freedom, 2 * scatter) < 10 * _UNLIKELY
        return bool(is_clear and scatter < _TAKING_TURNS * freedom)


def find_use(timeline: Timeline, service: Service, total: Floats, traced: Mapping[Pod, int]) -> Use:
    """`total` stands in where nothing counts its requests. `traced` counts visits in the traces."""
    pods = service.pods
    workloads = [str(workload) for workload in service.workloads for _ in workload.pods]
    cores = np.reshape([timeline.total(pod.main.facts["cpu"]) for pod in pods], (-1, len(total)))
    parts = cores / _costs(cores, [traced.get(pod, 0) for pod in pods])[:, None]
    unknown = np.full(cores.shape, np.nan)
    if not (requests := service.requests):
        rate = _shared_out(total, parts)
        return Use(
            service, pods, workloads, timeline.seconds, total, cores, rate, unknown, unknown, False
        )

    tables, is_by_pod = np.full((3, *cores.shape), np.nan), True
    for report in requests.reports:
        own = replace(requests, reports=(report,))
        named = [str(workload) for workload in report.workloads]
        by_pod = _by_pod(own, pods)
        is_by_pod &= by_pod is not None
        if by_pod is None:
            among = np.where(np.isin(workloads, named or workloads)[:, None], parts, np.nan)
            by_pod = np.array(
                [_shared_out(one, among) for one in (own.rate, own.present, own.failed)]
            )
        tables = np.where(np.isnan(tables), by_pod, tables + np.nan_to_num(by_pod))
    rate, present, failed = tables
    total = requests.whole_rate
    # A pod that is sent nothing has no series.
    rate = np.where(np.isnan(rate) & ~np.isnan(cores + total), 0, rate)
    return Use(
        service, pods, workloads, timeline.seconds, total, cores, rate, present, failed, is_by_pod
    )


def without_pods(timeline: Timeline, service: Service) -> Use:
    """A service whose processor use is not known is one replica, which uses none."""
    assert service.requests
    requests = service.requests
    total = requests.whole_rate
    cores, rate, present, failed = np.array([0 * total, total, requests.present, requests.failed])[
        :, None
    ]
    pods = [Pod("", service.name)]
    return Use(service, pods, [""], timeline.seconds, total, cores, rate, present, failed, True)


def _by_pod(requests: Requests, pods: list[Pod]) -> Floats | None:
    rate = requests.by_pod("requests", pods)
    if rate is None or np.nansum(rate) < 0.9 * np.nansum(requests.rate):
        return None
    others = (requests.by_pod(fact, pods) for fact in ("seconds", "failed"))
    return np.array(
        [rate, *(np.full(rate.shape, np.nan) if one is None else one for one in others)]
    )


def _shared_out(total: Floats, parts: Floats) -> Floats:
    return np.asarray(total * parts / np.maximum(np.nansum(parts, axis=0), 1e-300))


def _costs(cores: Floats, visits: list[int]) -> Floats:
    """By pod: the processor that a request takes, relatively. Alike, unless the traces deny it."""
    costs, seen = np.ones(len(cores)), np.flatnonzero(visits)
    if len(seen) < 2 or not (together := ~np.isnan(cores[seen]).any(axis=0)).any():
        return costs
    counts, used = np.take(visits, seen), cores[seen][:, together].sum(axis=1) + 1e-12

    def fits(shares: Floats) -> bool:
        expected = counts.sum() * shares / shares.sum()
        return bool(
            scipy.special.chdtrc(len(seen) - 1, ((counts - expected) ** 2 / expected).sum())
            > _UNLIKELY
        )

    even = np.ones(len(seen))
    shares = used if fits(used) and not fits(even) else even if fits(even) else counts
    costs[seen] = used / used.sum() / (shares / shares.sum())
    return costs
