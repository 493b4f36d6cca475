"""Finds a step in the work of a request, as after a deploy. A model is of the newest code."""

from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.fit.replicas import FittedReplicas
from cloudrudder.model.fit.stretches import LIKE_RATE
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING

_MOST_BLOCKS, _FEWEST_BLOCKS, _SMALLEST_BLOCK = 200, 12, 50
_STANDARD_ERRORS = 5.5
_SLOWER, _FASTER = np.log(1.1), np.log(0.85)
_MORE_LOST = 0.05
_BUSY = 0.25
"""From this utilisation on, a service's own step counts, however little of the latency it is."""


@dataclass(frozen=True)
class Deploy:
    time: float
    """As `Traffic.elapsed`."""
    factor: float
    service: str
    """Empty for a step in the whole of a request."""
    load_rose: bool

    @property
    def ends_history(self) -> bool:
        """Whether earlier loads say nothing of what a higher one does.

        A step up may be the load's own doing if that rose too, and a step down may end a warm-up.
        """
        return self.factor > 1 and not self.load_rose

    @property
    def warning(self) -> str:
        what = f"work on {self.service}" if self.service else "work and waits"
        return (
            f"After {self.time:,.0f} s of the recording, a request's {what} changed by "
            f"{self.factor - 1:+.0%}, as after a deploy or a warm-up. The model is fitted to what "
            "came later."
        )


def last_deploy(tree: Tree, replicas: FittedReplicas, since: float) -> Deploy | None:
    visits, calls = tree.visits, tree.calls
    is_lost = (calls.callee < 0) & (calls.target < len(tree.endpoints))
    requests = np.flatnonzero(visits.is_entry & (visits.elapsed >= since))
    requests = requests[np.argsort(visits.elapsed[requests], kind="stable")]
    if (count := min(len(requests) // _SMALLEST_BLOCK, _MOST_BLOCKS)) < _FEWEST_BLOCKS:
        return None
    block = np.arange(len(requests)) * count // len(requests)
    starts = visits.elapsed[requests[block.searchsorted(np.arange(count))]]
    is_whole = ~np.isin(requests, visits.root[calls.visit[is_lost]])
    blocks = _Blocks(
        np.append(starts, visits.elapsed[requests[-1]]),
        np.bincount(block, is_whole) / np.bincount(block),
        fewest=max(-(-FEWEST_PER_RECORDING * count // len(requests)), 2),
    )
    entry = np.unique(visits.endpoint[requests], return_inverse=True)[1]

    def series(visit: Ints, seconds: Floats) -> Floats:
        """By block: the logarithm of these times, over what its mix of entries usually takes."""
        own = np.bincount(visits.root[visit], seconds, len(visits.root))[requests]
        usual = (np.bincount(entry, own) / np.bincount(entry))[entry]
        return np.log((np.bincount(block, own) + 1e-9) / (np.bincount(block, usual) + 1e-9))

    work, visit = np.zeros(len(visits.root)), np.arange(len(visits.root))
    for rows, stages in zip(tree.visits_of, replicas.stages, strict=True):
        work[rows] = stages.work.sum(axis=0)
    is_wait = (calls.target >= len(tree.endpoints)) & ~calls.is_message
    everything = series(
        np.append(visit, calls.visit[is_wait]), np.append(work, calls.duration[is_wait] / 1e9)
    )
    candidates, service = {"": everything}, tree.service[visits.replica]
    for number, (name, members) in enumerate(tree.names.services.items()):
        if replicas.utilization[list(members)].max() >= _BUSY and len(tree.names.services) > 1:
            candidates[name] = series(visit[service == number], work[service == number])

    steps = [
        Deploy(float(starts[step[0]]), float(np.exp(step[1])), name, blocks.load_rose(step[0]))
        for name, values in candidates.items()
        if (step := _last_step(values, blocks))
    ]
    return max(steps, key=lambda one: one.time, default=None)


@dataclass(frozen=True, eq=False)
class _Blocks:
    """Of equally many requests, in their order."""

    edges: Floats
    whole: Floats
    """The share of requests that lack no span."""
    fewest: int
    """So many must follow a step."""

    def _rate(self, first: int, end: int) -> float:
        return float((end - first) / (self.edges[end] - self.edges[first] + 1e-9))

    def load_rose(self, step: int) -> bool:
        return self._rate(0, step) < LIKE_RATE * self._rate(step, len(self.whole))

    def may_hide_work(self, first: int, step: int) -> bool:
        """Fewer spans pass for less work, and so does less load where the cores are not known."""
        before, after = self._rate(first, step), self._rate(step, len(self.whole))
        lost = self.whole[first:step].mean() - self.whole[step:].mean()
        return bool(after < LIKE_RATE * before or lost > _MORE_LOST)


def _last_step(values: Floats, blocks: _Blocks) -> tuple[int, float] | None:
    """The first block that is wholly past it, and its size. A spell that passes is no step."""
    noise, first, fewest = _noise(values), 0, blocks.fewest
    found: list[tuple[int, float]] = []
    settled = 0
    while len(rest := values[first:]) > fewest + 2:
        before = np.arange(1, len(rest) - fewest)
        after, sums = len(rest) - before, np.cumsum(rest)[before - 1]
        steps = (rest.sum() - sums) / after - sums / before
        scores = np.abs(steps) / (noise * np.sqrt(1 / before + 1 / after))
        best = int(scores.argmax())
        step, at = float(steps[best]), first + int(before[best])
        if scores[best] < _STANDARD_ERRORS:
            break
        later = float(np.median(values[at + 1 :]))
        lasts = (later - float(np.median(values[settled:at]))) / step > 0.5
        if step < 0 and found and found[-1][1] > 0:
            since = found[-2][0] if len(found) > 1 else 0
            if _FASTER < later - np.median(values[since : found[-1][0]]) < _SLOWER:
                found, lasts, settled = found[:-1], False, since
        if lasts and (step > _SLOWER or (step < _FASTER and not blocks.may_hide_work(first, at))):
            found.append((at + 1, step))
        first, settled = at + 1, at + 1 if lasts else settled
    return found[-1] if found else None


def _noise(values: Floats) -> float:
    """Of one block, from neighbours' differences, which a step hardly moves. Slow spells make
    neighbours alike, so those of several blocks are compared too."""
    estimates = [1e-3]
    for size in (1, 4):
        means = values[: len(values) // size * size].reshape(-1, size).mean(axis=1)
        if len(means) >= _FEWEST_BLOCKS:
            estimates.append(float(np.median(np.abs(np.diff(means)))) / 0.954 * np.sqrt(size))
    return max(estimates)
