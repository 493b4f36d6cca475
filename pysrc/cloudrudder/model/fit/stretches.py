"""Cuts a recording into stretches of like rate. A short rush is a burst within its stretch."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING, Traffic
from cloudrudder.traces.requests.weights import effective_weight

SUSTAINED = 20.0
"""Seconds for which a rate must last to be the load, and not a burst."""
_BURST = 1.5
"""Times the rate around it."""
_MOST_BINS, _FEWEST_PER_BIN = 1500, 5
_EVIDENCE = 10.0
"""The gain in log-likelihood that a change of rate must bring. Chance rarely gives as much."""
LIKE_RATE = 0.85
"""A rate is like a higher one from this part of it on."""


@dataclass(frozen=True, eq=False)
class Period:
    """Some of a recording's time."""

    starts: Floats
    ends: Floats
    since: float
    """From when on its parts were chosen."""

    def index(self, times: Floats) -> Ints:
        """The part that each time lies in, or -1."""
        part = np.searchsorted(self.starts, times, side="right") - 1
        return np.where((part >= 0) & (times <= self.ends[part]), part, -1)

    def holds(self, times: Floats) -> Mask:
        return self.index(times) >= 0

    def rate(self, times: Floats, weights: Floats) -> float:
        """As the average request met it."""
        part = self.index(times)
        counts = np.bincount(part[part >= 0], weights[part >= 0], len(self.starts))
        return float(counts**2 @ (1 / (self.ends - self.starts)) / max(counts.sum(), 1e-300))


@dataclass(frozen=True, eq=False)
class Stretches:
    """Times are `Traffic.elapsed`. The other arrays are by bin, of a second or more."""

    edges: Floats
    number: Ints
    """Of the bin's stretch."""
    rate: Floats
    """The mean of its stretch."""
    burst: Floats
    """Its own rate over that, where the difference is more than chance."""

    @property
    def starts(self) -> Floats:
        return np.asarray(self.edges[:-1][np.diff(self.number, prepend=-1) > 0])

    @property
    def rates(self) -> Floats:
        """By stretch, as `starts`."""
        return self.rate[np.diff(self.number, prepend=-1) > 0]

    def highest_sustained(self, since: float = 0) -> float:
        recent = self.edges[1:] > since + 1e-9
        edges = self.edges[-1 - recent.sum() :]
        total = np.append(0, np.cumsum(self.rate[recent] * np.diff(edges)))
        span = min(SUSTAINED, edges[-1] - edges[0])
        later, earlier = (np.interp(edges + shift, edges, total) for shift in (span, -span))
        return float(np.maximum(later - total, total - earlier).max() / span)

    def busiest(self, since: float = 0) -> Period:
        """The stretches from then on that are about as busy as any, and enough to measure on."""
        starts, ends = np.maximum(self.starts, since), np.append(self.starts[1:], self.edges[-1])
        rates, seconds = self.rates, np.maximum(ends - starts, 0)
        order = np.argsort(-rates)
        is_enough = np.cumsum((rates * seconds)[order]) >= FEWEST_PER_RECORDING
        lowest = rates[order[is_enough.argmax()]] if is_enough.any() else 0
        is_chosen = rates >= min(LIKE_RATE * self.highest_sustained(since), lowest)
        is_chosen &= seconds > 1e-9
        return Period(starts[is_chosen], ends[is_chosen], since)


def find_stretches(traffic: Traffic) -> Stretches:
    times, weights = traffic.elapsed[traffic.is_wanted], traffic.weight[traffic.is_wanted]
    # What one recorded request counts for, so that counts scatter as Poisson's do.
    unit = effective_weight(weights)
    edges, numbers, rates, bursts = [np.zeros(1)], [np.full(1, -1)], [], []
    recording = traffic.recording_at(times)
    for position, (start, seconds) in enumerate(zip(traffic.starts, traffic.lengths, strict=True)):
        own = recording == position
        bins = int(np.clip(min(seconds, own.sum() / _FEWEST_PER_BIN), 1, _MOST_BINS))
        cuts, width = np.linspace(start, start + seconds, bins + 1), seconds / bins
        counts = np.histogram(np.clip(times[own], cuts[0], cuts[-1]), cuts, weights=weights[own])[0]
        number, level = _stretches_and_levels(counts / unit, round(SUSTAINED / width))
        mean = _means(counts / unit, number)
        edges.append(cuts[1:])
        numbers.append(numbers[-1][-1] + 1 + number)
        rates.append(mean * unit / width)
        bursts.append(np.divide(level, mean, out=np.ones(bins), where=mean > 0))
    return Stretches(*map(np.concatenate, (edges, numbers[1:], rates, bursts)))


def _stretches_and_levels(counts: Floats, sustained: int) -> tuple[Ints, Floats]:
    """By bin: its stretch, and the count that it was due."""
    span = int(np.clip(sustained, 1, len(counts)))
    fine = poisson_runs(counts, np.ones(len(counts)))
    level = _means(counts, fine)
    if span == len(counts):
        return np.zeros(span, np.int64), level
    # The highest level that lasts a whole span around each bin.
    lows = sliding_window_view(level, span).min(axis=1)
    lasting = sliding_window_view(np.pad(lows, span - 1), span).max(axis=1)
    if not (is_burst := level > _BURST * lasting).any():
        return fine, level
    return poisson_runs(counts * ~is_burst, 1.0 * ~is_burst), level


def _means(counts: Floats, part: Ints) -> Floats:
    return np.asarray((np.bincount(part, counts) / np.bincount(part))[part])


def poisson_runs(counts: Floats, exposure: Floats) -> Ints:
    """The likeliest runs of bins with one Poisson rate each, by dynamic programming."""
    steps = np.diff(2 * np.sqrt(counts[exposure > 0] + 3 / 8))
    # Arrivals that come in clumps scatter more. Steps in the rate are too few to move a median.
    dispersion = max(float(np.median(steps**2)) / 0.91, 1) if len(steps) > 10 else 1
    total, time = (np.append(0, np.cumsum(one)) for one in (counts / dispersion, exposure))
    best, before = np.zeros(len(total)), np.zeros(len(total), np.int64)
    for end in range(1, len(total)):
        count, length = total[end] - total[:end], time[end] - time[:end]
        scores = best[:end] + count * np.log((count + 1e-9) / (length + 1e-9)) - _EVIDENCE
        before[end] = scores.argmax()
        best[end] = scores[before[end]]
    is_first, end = np.zeros(len(counts), bool), len(counts)
    while end:
        is_first[end := before[end]] = True
    return np.cumsum(is_first, dtype=np.int64) - 1
