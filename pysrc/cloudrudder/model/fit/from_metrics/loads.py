"""The loads that the metrics saw. Windows of like rate are taken together, as a band."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.model.fit.stretches import SUSTAINED, poisson_runs
from cloudrudder.traces.columns import rows_by_number
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING

_MOST_BANDS, _NARROWEST_BAND = 6, 1.12
_LOWEST = 0.1
"""Of the highest rate. An idle system is slow for reasons of its own, such as cold caches."""
_LIKE_THE_PEAK, _ENOUGH_TODAY = 0.92, 2000
_WELL_MEASURED = 3000
_STEP = 1.1
WIDE_RANGE = 1.3
"""Loads that differ by less say nothing of how latency grows."""


@dataclass(frozen=True, eq=False)
class Band:
    windows: Mask
    rate: float
    """Of the entries, as the average request met it."""
    requests: float


@dataclass(frozen=True, eq=False)
class Loads:
    """Arrays are by window."""

    edges: Floats
    rate: Floats
    level: Floats
    """The rate without its noise, so that no window is in a band by luck. NaN if of no use."""
    is_recorded: Mask
    """The period that the model is to describe."""

    @cached_property
    def seconds(self) -> Floats:
        return np.diff(self.edges)

    @cached_property
    def counts(self) -> Floats:
        return np.where(np.isnan(self.level), 0, self.rate * self.seconds)

    def only(self, windows: Mask) -> "Loads":
        return Loads(self.edges, self.rate, np.where(windows, self.level, np.nan), self.is_recorded)

    def band(self, windows: Mask) -> Band:
        counts = self.counts[windows]
        return Band(windows, float(counts @ self.level[windows] / counts.sum()), counts.sum())

    def _busiest(self, requests: float) -> Mask:
        """The fewest recorded windows that have so many, and last long enough to be no burst."""
        rows = np.flatnonzero(self.is_recorded & (self.counts > 0))
        rows = rows[np.argsort(-self.level[rows], kind="stable")]
        is_enough = np.cumsum(self.counts[rows]) >= requests
        is_enough &= np.cumsum(self.seconds[rows]) >= SUSTAINED
        return np.isin(
            range(len(self.rate)), rows[: 1 + is_enough.argmax()] if is_enough.any() else rows
        )

    @cached_property
    def peak(self) -> float:
        """The highest sustained rate of the recorded period."""
        busiest = self._busiest(FEWEST_PER_RECORDING)
        return float(np.average(self.level[busiest], weights=self.seconds[busiest]))

    @cached_property
    def today(self) -> Band:
        lowest = min(_LIKE_THE_PEAK * self.peak, self.level[self._busiest(_ENOUGH_TODAY)].min())
        return self.band(self.is_recorded & (self.level >= lowest) & (self.counts > 0))

    @cached_property
    def bands(self) -> list[Band]:
        """From the quietest to the busiest."""
        rows = np.flatnonzero(self.level >= _LOWEST * np.nanmax(self.level))
        depths = np.log(self.level[rows].max() / self.level[rows])
        # They are narrower towards the top, where latency changes most.
        width = max(math.log(_NARROWEST_BAND) ** 0.7, 1.001 * depths.max() ** 0.7 / _MOST_BANDS)
        groups = rows_by_number((depths**0.7 / width).astype(np.int64)).values()
        bands = [self.band(np.isin(range(len(self.rate)), rows[own])) for own in groups][::-1]
        return [one for one in bands if one.requests >= FEWEST_PER_RECORDING] or [self.today]

    @property
    def quiet(self) -> Band:
        """The quietest band that is well measured. Its latency holds the least queueing."""
        enough = (one for one in self.bands if one.requests >= _WELL_MEASURED)
        return next(enough, max(self.bands, key=lambda one: one.requests))

    @property
    def has_range(self) -> bool:
        return self.bands[-1].rate >= WIDE_RANGE * self.bands[0].rate


def find_loads(edges: Floats, rate: Floats, is_recorded: Mask) -> Loads:
    """`rate` is NaN in a gap."""
    seconds, level = np.diff(edges), np.full(len(rate), np.nan)
    known = np.nan_to_num(rate)
    before, after = np.append(0, known[:-1]), np.append(known[1:], 0)
    # One in which the load steps has the latency of one side, and the rate of neither.
    noise = _STEP + 2 / np.sqrt(np.maximum(known * seconds, 1))
    is_mixed = (noise * np.minimum(before, after) < known) & (
        noise * known < np.maximum(before, after)
    )
    is_steady = (known > 0) & ~is_mixed
    if not (is_steady & is_recorded).any():
        is_steady = known > 0
    parts = np.cumsum(np.append(0, (np.diff(seconds) != 0) | np.diff(is_recorded)))
    for rows in rows_by_number(np.where(is_steady, parts, -1)).values():
        if is_steady[rows[0]]:
            run = poisson_runs(rate[rows] * seconds[rows], np.ones(len(rows)))
            level[rows] = (np.bincount(run, rate[rows]) / np.bincount(run))[run]
    return Loads(edges, rate, level, is_recorded)
