"""When each replica was computing, and under what load. Its cores and its work follow from that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.julia.extensions import Extension
from cloudrudder.model.engine.fitting import ShareLaw, SharingProfile
from cloudrudder.model.fit.survey import Survey
from cloudrudder.traces.columns import number_rows, rows_by_number

_QUICK = 0.1
"""Of the usual time."""
_ROUNDING = 1e-7
"""Seconds."""


@dataclass(frozen=True, eq=False)
class Occupancy:
    """The compute intervals of one replica, over all of its endpoints. Arrays are by interval."""

    rows: Ints
    """Among the survey's intervals."""
    start: Floats
    stop: Floats
    durations: Floats
    classes: Ints
    """One for each stage of each endpoint."""
    stretch: Ints
    weight: Floats
    """The real intervals that each stands for."""
    seconds: Floats
    """By stretch: how long the replica was there."""
    law: ShareLaw
    profile: SharingProfile
    random: np.random.Generator

    @cached_property
    def rate(self) -> float:
        return float(self.weight.sum() / max(self.seconds.sum(), 1e-9))

    @cached_property
    def population(self) -> float:
        return self.rate * float(self.durations.mean())

    @cached_property
    def clock_step(self) -> float:
        """The least time between two timestamps that differ."""
        steps = np.diff(np.unique(np.append(self.start, self.stop)))
        return float(steps[steps > _ROUNDING].min(initial=math.inf))

    def under_way(self, times: Floats) -> Floats:
        """By stretch: how many of these times, one per interval, are under way on average."""
        totals = np.bincount(self.stretch, self.weight * times, len(self.seconds))
        # A stretch that the replica barely saw says nothing.
        return np.asarray(totals / np.maximum(self.seconds, max(self.seconds.sum() / 100, 1e-9)))


def find_occupancies(
    survey: Survey, laws: Mapping[tuple[str, str], Extension | None]
) -> list[Occupancy]:
    """By replica."""
    tree, intervals, presence = survey.tree, survey.shapes.intervals, survey.presence
    visits, starts, found = tree.visits, survey.stretches.starts, []
    durations, edges = intervals.stop - intervals.start, np.append(starts, survey.traffic.seconds)
    has_failed = (tree.is_failed | visits.is_refused)[intervals.visit]
    for replica, own in rows_by_number(visits.replica[intervals.visit]).items():
        rows = _without_quick_failures(own, durations[own], has_failed[own])
        visit, start = intervals.visit[rows], intervals.start[rows]
        classes, _ = number_rows(visits.endpoint[visit], intervals.stage[rows])
        law = ShareLaw(laws.get(tree.keys[replica]))
        found.append(
            Occupancy(
                rows,
                start,
                intervals.stop[rows],
                durations[rows],
                classes,
                stretch=starts.searchsorted(visits.elapsed[visit], side="right") - 1,
                weight=visits.weight[visit],
                seconds=np.diff(np.clip(edges, presence.came[replica], presence.went[replica])),
                law=law,
                profile=SharingProfile(start, intervals.stop[rows], classes, law, seed=replica),
                random=np.random.default_rng(replica),
            )
        )
    return found


def at_once(start: Floats, stop: Floats) -> Ints:
    """How many intervals are under way just after each start, in their order."""
    done = np.searchsorted(np.sort(stop), np.sort(start), side="right")
    return np.asarray(np.maximum(np.arange(1, len(start) + 1) - done, 1))


def whole_counts(above: float, most: float) -> list[float]:
    """Core counts to try, about a quarter apart, up to the first that is at least `most`."""
    counts = [1.0]
    while counts[-1] < most or counts[-1] <= above:
        counts.append(counts[-1] + max(2 ** (math.floor(math.log2(counts[-1])) - 2), 1))
    return [count for count in counts if count > above]


def _without_quick_failures(rows: Ints, durations: Floats, has_failed: Mask) -> Ints:
    """A refusal takes as long in any crowd, which would pass for cores to spare."""
    if has_failed.all() or not has_failed.any():
        return rows
    is_quick: Mask = has_failed & (durations <= _QUICK * durations[~has_failed].mean())
    return rows[~is_quick]
