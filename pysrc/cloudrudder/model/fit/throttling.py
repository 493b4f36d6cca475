"""A replica's processor limit, from the stalls that it causes.

A container that has used up its quota stalls until its period ends. A scan for the phase of those
periods finds candidates. Clients, timers and clocks have beats too, so a candidate must also make
the work in the intervals far more likely than any core count alone does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.engine.fitting import PERIOD, PeriodScan, QuotaProfile
from cloudrudder.model.fit.occupancy import Occupancy, at_once, whole_counts

_CLEAR_PHASE, _CLEAR_GAIN, _EXPECTED = 11.0, 12.0, 5.0
"""Log-likelihoods. The last stands for both where a flag or a sibling speaks of a limit."""
_PLAUSIBLE = 2.0
"""The log-likelihood falls by less than this within an estimate's interval."""
_LEAST_LIMIT = 0.04
_LEAKS = (0.003, 0.03, 0.1, 0.3)
"""Work that is in no span blurs a stall's start. What fits the last of these best is no stall."""
_FIRST_STEP, _HALVINGS = 0.04, 5
"""Of the search, as a part of the limit."""
_MOVES = np.array([0, -1, 1])
_OTHER_PHASES = (0.4 * PERIOD, 0.5 * PERIOD)
"""Any beat of 5, 10, 20, 25 or 50 ms looks the same from one of these."""
_JUMP = 0.003
_BINS = 50
_BEATS, _SCHEDULED = (0.2, 0.5, 1, 2, 3, 5, 10, 15, 30, 60), 0.3
_MOST_PASSING = 0.3
"""Of the usual rate: so many intervals may end in stalls. With more, only some were waiting."""


@dataclass(frozen=True, eq=False)
class Throttling:
    limit: float
    low: float
    """The least limit that the data allows."""
    cores: float
    stalls: Floats
    """A row for each: its start and its stop."""


class _Candidate(NamedTuple):
    """The arguments of `QuotaProfile.log_likelihood`."""

    cores: float
    limit: float
    phase: float = 0.0
    leak: float = 0.1


_Likelihood = Callable[[_Candidate], float]


def scan_periods(occupancy: Occupancy, cores: float) -> PeriodScan:
    """Stalls pass for too few cores, so more are tried if there is any sign of them."""
    profile = QuotaProfile(occupancy.start, occupancy.stop, occupancy.classes)
    scan = profile.scan(cores)
    if scan.score < _EXPECTED:
        return scan
    best = max(scan, profile.scan(2 * cores), key=lambda one: one.score)
    return best._replace(proven=scan.proven)


def find_throttling(
    occupancy: Occupancy, scan: PeriodScan, cores: float | None, *, is_expected: bool
) -> Throttling | None:
    """`cores` is the replica's count, if that is known."""
    if scan.score < (_EXPECTED if is_expected else _CLEAR_PHASE) or scan.limit < _LEAST_LIMIT:
        return None
    # On this clock, every period begins at a multiple of its length.
    drift = np.unwrap(scan.phases, period=PERIOD)
    start, stop = (t - np.interp(t, scan.times, drift) for t in (occupancy.start, occupancy.stop))
    stop = np.maximum(stop, start)
    whole = QuotaProfile(start, stop, occupancy.classes)
    # Where the phase jumps, nothing says just when it did.
    is_steady = np.pad(np.abs(np.diff(drift)) < _JUMP, 1, constant_values=True)
    rows = is_steady[scan.times.searchsorted(occupancy.start)]
    start, stop = start[rows], stop[rows]
    classes = np.unique(occupancy.classes[rows], return_inverse=True)[1]
    if not len(start):
        return None
    profile = QuotaProfile(start, stop, classes)
    likelihood = cache(lambda one: profile.log_likelihood(*one))
    counts = [cores] if cores else whole_counts(scan.limit, at_once(start, stop).max())
    best = _likeliest(likelihood, counts, scan.limit)

    rivals = [best._replace(phase=best.phase + shift) for shift in _OTHER_PHASES]
    unlimited = [cores] if cores else [*whole_counts(0, 2 * best.cores), scan.cores]
    rivals += [_Candidate(count, math.inf) for count in unlimited]
    timed = _likelihood_by_phase(start, stop, classes, unlimited)
    gain = likelihood(best) - max(timed, *map(likelihood, rivals))
    is_possible = best.leak < _LEAKS[-1] and best.limit >= _LEAST_LIMIT
    if not is_possible or gain < (_EXPECTED if is_expected else _CLEAR_GAIN):
        return None
    stalls = whole.stalls(best.cores, best.limit, best.phase)
    stalls += np.interp(stalls, scan.times - drift, drift)
    if not len(stalls) or _are_on_a_schedule(stalls, occupancy.start):
        return None
    ends = np.sort(occupancy.stop)
    first, last = np.searchsorted(ends, stalls.T)
    if (last - first).sum() > _MOST_PASSING * occupancy.rate * np.diff(stalls).sum():
        return None
    # Where something did end, the stall began later.
    stalls[:, 0] = np.where(last > first, ends[last - 1], stalls[:, 0])
    return Throttling(float(best.limit), _least_limit(likelihood, best), best.cores, stalls)


def _likeliest(likelihood: _Likelihood, counts: list[float], limit: float) -> _Candidate:
    """Of the core counts that fit about as well, it has the fewest."""
    found: list[_Candidate] = []
    for cores in counts:
        # With more cores, the same stalls mean that more was used.
        limits = (found[-1].limit if found else limit) * np.array([0.9, 1, 1.1, 1.2])
        usual = found[-1] if found else _Candidate(cores, limit)
        nearby = (usual._replace(cores=cores, limit=one) for one in limits.tolist())
        found.append(_climbed(likelihood, max(nearby, key=likelihood)))
        if len(found) > 1 and likelihood(found[-1]) < likelihood(found[-2]) + _PLAUSIBLE:
            return found[-2]
    return found[-1]


def _climbed(likelihood: _Likelihood, best: _Candidate) -> _Candidate:
    """A pattern search, since the likelihood has a cliff wherever an end enters a stall."""
    for step in (_FIRST_STEP / 2**halvings for halvings in range(_HALVINGS)):
        limits = best.limit * (1 + step * _MOVES)
        phases = best.phase + step * PERIOD / 4 * _MOVES
        nearby = [best._replace(limit=a, phase=b) for a, b in product(limits, phases)]
        best = max(nearby, key=likelihood)
        best = max([best._replace(leak=leak) for leak in _LEAKS], key=likelihood)
    return best


def _least_limit(likelihood: _Likelihood, best: _Candidate) -> float:
    least = likelihood(best) - _PLAUSIBLE
    limits = (best.limit * (1 - part) for part in (0.005, 0.01, 0.02, 0.04, 0.08))
    unlikely = (limit for limit in limits if likelihood(best._replace(limit=limit)) < least)
    return float(next(unlikely, 0.85 * best.limit))


def _likelihood_by_phase(start: Floats, stop: Floats, classes: Ints, counts: list[float]) -> float:
    """If intervals end at some phases more than at others whatever was used, as with a timer."""
    ends, edges = np.histogram(stop % PERIOD, _BINS, (0, PERIOD))
    speeds = (ends + 1) / (ends + 1).mean()
    clock = np.append(0, np.cumsum(speeds)) * PERIOD / _BINS
    start, stop = (t - t % PERIOD + np.interp(t % PERIOD, edges, clock) for t in (start, stop))
    profile = QuotaProfile(start, np.maximum(stop, start), classes)
    best = max(profile.log_likelihood(*_Candidate(count, math.inf)) for count in counts)
    # Each bin's speed is fitted, which gains up to 1 by chance.
    return best + float(ends @ np.log(speeds)) - _BINS


def _are_on_a_schedule(stalls: Floats, arrivals: Floats) -> bool:
    """Whether they keep a beat that the arrivals lack, as the pauses for a periodic task do."""

    def regularity(times: Floats, beat: float) -> float:
        return float(abs(np.exp(2j * np.pi * times / beat).mean()))

    least = _SCHEDULED + 2 / math.sqrt(len(stalls))
    return any(regularity(stalls[:, 1], b) - regularity(arrivals, b) > least for b in _BEATS)
