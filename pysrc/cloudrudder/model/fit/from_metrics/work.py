"""Today's pods, and the processor time that a request takes on each.

A pod's use is a line in its rate. The slope is the work, and the rest it would use when idle.
"""

import math
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.model.engine.answers import NORMAL_95
from cloudrudder.model.fit.from_metrics.loads import WIDE_RANGE, Loads
from cloudrudder.model.fit.from_metrics.use import Use

_FEWEST_REQUESTS = 300
"""A pod with fewer takes its siblings' work."""
_USUAL_SPREAD, _DRIFT = 1.5, 0.015
_IDLE_NOISE = 0.04
"""Of the use at the lowest load. Idle use lowers the slope, so it has to be clear."""
_OTHER_CODE = 1.1
_FAILING, _UNEVEN = 0.1, 0.15
_OUTSIDE_THE_SPAN, _OVERHEAD = 3.0, 0.002
"""A request takes at most so many times its latency in processor, and so many seconds more."""


@dataclass(frozen=True, eq=False)
class Work:
    """Arrays are by today's replica."""

    use: Use
    rows: list[int]
    """Its pod, among those of the use."""
    seconds: Floats
    errors: Floats
    """Of their logarithms."""
    idle: float
    """Cores, in each pod."""
    failing: Floats
    """The share that it fails where its siblings do not, or 0."""
    is_split_in_doubt: bool

    @property
    def is_known(self) -> bool:
        return bool(self.use.service.workloads)


def todays_pods(use: Use, loads: Loads) -> tuple[list[int], float | None]:
    """The latest, if they are as many as at the peak. Else those, and when they ran."""
    served = np.nan_to_num(use.rate) > 0

    def at(windows: Mask) -> tuple[list[int], int]:
        candidates = np.flatnonzero(windows & served.any(axis=0))
        if not len(candidates):
            return [], 0
        # During a rollout, old and new pods are both seen.
        is_calm = (use.is_running == use.is_settled)[:, candidates].all(axis=0)
        last = (candidates[is_calm] if is_calm.any() else candidates)[-1]
        return np.flatnonzero(
            use.is_running[:, last] & served[:, windows].any(axis=1)
        ).tolist(), last

    latest, _ = at(loads.is_recorded & (loads.counts > 0))
    busiest, window = at(loads.today.windows)
    if len(latest) == len(busiest) or not busiest:
        return latest, None
    return busiest, float(loads.edges[window])


def find_work(use: Use, rows: list[int], loads: Loads, longest: float) -> Work:
    """`longest` is the mean time that a request takes here, or NaN."""
    is_todays = _of_todays_code(use, rows)
    failing = _failing(use, loads.counts > 0)
    cells = use.is_settled & (loads.counts > 0) & (failing == 0)[:, None]
    if (cells & is_todays[:, None]).any():
        cells &= is_todays[:, None]
    idle = _idle(use, cells, loads)
    if idle is None:
        # What no request could have taken is not theirs.
        most = _OUTSIDE_THE_SPAN * longest + _OVERHEAD
        idle = float(
            np.nan_to_num(max(use.mean(use.cores, cells) - most * use.mean(use.rate, cells), 0))
        )

    seconds, counts = [], []
    for row in rows:
        own = np.arange(len(use.pods)) == row
        choices = (own, np.equal(use.workloads, use.workloads[row]), np.ones_like(own))
        enough = (one for one in choices if use.count(cells & one[:, None]) >= _FEWEST_REQUESTS)
        chosen = cells & next(enough, choices[-1])[:, None]
        used, rate = use.mean(use.cores, chosen), use.mean(use.rate, chosen)
        seconds.append(max(used - idle, 0.1 * used) / rate if rate > 0 else 0.0)
        counts.append(max(use.count(chosen), 1))
    unevenness = _unexplained_unevenness(use, rows, loads)
    errors = np.hypot(_USUAL_SPREAD / np.sqrt(counts), np.hypot(_DRIFT, unevenness / NORMAL_95))
    is_in_doubt = bool(unevenness.max() > _UNEVEN)
    return Work(
        use, rows, np.array(seconds), np.minimum(errors, 0.5), idle, failing[rows], is_in_doubt
    )


def _unexplained_unevenness(use: Use, rows: list[int], loads: Loads) -> Floats:
    """Logarithms. Unless its requests are counted, a busier pod may be slower or be sent more."""
    if use.is_by_pod:
        return np.zeros(len(rows))
    used = np.array([use.mean(use.cores[row], loads.counts > 0) for row in rows])
    used = np.fmax(used, 1e-9)
    return np.asarray(np.abs(np.log(used / used.mean())))


def _of_todays_code(use: Use, rows: list[int]) -> Mask:
    """By pod."""
    todays = {use.pods[row].generation for row in rows}
    return np.array([pod.generation in todays for pod in use.pods])


def _failing(use: Use, windows: Mask) -> Floats:
    """By pod. One that fails at once would pass for the fastest."""
    failed, sent = (
        np.nansum((one * use.seconds)[:, windows], axis=1) for one in (use.failed, use.rate)
    )
    shares = failed / np.maximum(sent, 1)
    if not use.is_by_pod or (sent > 0).sum() < 2:
        return np.zeros(len(shares))
    return np.where((shares > shares[sent > 0].min() + _FAILING) & (failed >= 10), shares, 0.0)


def _idle(use: Use, cells: Mask, loads: Loads) -> float | None:
    """From the pods that saw the quietest band and the busiest. None if the loads are alike."""
    low, high = (cells & band.windows for band in (loads.bands[0], loads.bands[-1]))
    if (saw_both := low.any(axis=1, keepdims=True) & high.any(axis=1, keepdims=True)).any():
        low, high = low & saw_both, high & saw_both
    (quiet, least), (busy, most) = (
        (use.mean(use.rate, one), use.mean(use.cores, one)) for one in (low, high)
    )
    if not busy >= WIDE_RANGE * quiet:
        return None
    idle = least - quiet * (most - least) / (busy - quiet)
    noise = least * math.hypot(_IDLE_NOISE, 3 * _USUAL_SPREAD / math.sqrt(max(use.count(low), 1)))
    return min(idle, least) if idle > noise * busy / (busy - quiet) else 0.0


def with_other_code(work: Work, loads: Loads) -> Mask:
    """By window: whether pods ran whose code took other work, or which had another limit."""
    use, windows = work.use, np.zeros(len(loads.rate), bool)
    generations = np.array([pod.generation for pod in use.pods])
    for generation in set(generations[~_of_todays_code(use, work.rows)]):
        own = generations == generation
        pod, cells = int(own.argmax()), own[:, None] & use.is_settled & (loads.counts > 0)
        kin = [i for i, row in enumerate(work.rows) if use.workloads[row] == use.workloads[pod]]
        kin = kin or list(range(len(work.rows)))
        expected = work.idle + work.seconds[kin].mean() * use.mean(use.rate, cells)
        is_alike = expected / _OTHER_CODE <= use.mean(use.cores, cells) <= expected * _OTHER_CODE
        if not is_alike or use.pods[pod].main.limit != use.pods[work.rows[kin[0]]].main.limit:
            windows |= use.is_running[own].any(axis=0)
    return windows
