"""What can be said of slots from means alone, where sampling or a coarse clock hides the counts.

Little's law gives the mean number in use, and Erlang's formula the wait at each size.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.fit.slots.search import Holders, Stays
from cloudrudder.traces.columns import rows_by_number

UNNOTICED, UNRECORDED = 0.02, 0.1
"""The mean wait that may be there, as a part of the mean stay: in a span, and before all spans."""
_BLURRED = 5
"""Steps of the clock. Shorter stays do not show which ran at once."""


def mean_waits(load: Floats | float, size: Floats | float) -> Floats:
    """Erlang's, in mean stays. The two are broadcast, and a size need not be whole."""
    offered = np.clip(load, 1e-300, np.multiply(size, 1 - 1e-12))
    blocking = np.exp(size * np.log(offered) - offered - scipy.special.gammaln(size + 1))
    blocking /= scipy.special.gammaincc(size + 1, offered)
    waits = blocking / (1 - offered / size * (1 - blocking)) / (size - offered)
    return np.where(np.less(load, size), waits * np.greater(load, 0), np.inf)


def mean_wait(load: float, size: int) -> float:
    return float(mean_waits(load, size))


def queueing_waits(
    load: Floats | float, size: Floats | float, arrivals: Floats | float, stays: float
) -> Floats:
    """The same for any squared coefficients of variation, of the gaps and of the stays.

    The formula is Allen and Cunneen's, with Krämer and Langenbach-Belz's factor for even arrivals.
    """
    busy, variation = np.clip(load / size, 1e-6, 1), arrivals + stays
    evenness = np.exp(-2 * (1 - busy) * (1 - np.minimum(arrivals, 1)) ** 2 / (3 * busy * variation))
    return np.asarray(np.minimum(mean_waits(load, size), 1e6) * variation / 2 * evenness)


def fewest_slots(
    load: Floats | float, arrivals: Floats | float, stays: float, longest_wait: float
) -> int:
    """That carry each of these loads. The wait is a mean, in mean stays."""
    size = math.floor(np.max(load)) + 1
    while (queueing_waits(load, size, arrivals, stays) > longest_wait).any():
        size += 1
    return size


def proven_on_average(stays: Stays, holders: Holders, rate: Floats, room: float) -> dict[int, int]:
    """The fewest slots that carry the load with no more waiting than the leads have room for.

    `rate` is the stays a second that each stands for, and `room` holds where there are no leads.
    """
    durations, proven = stays.end - stays.start, {}
    for number, rows in rows_by_number(holders.number).items():
        mean = float(durations[rows].mean())
        if number >= 0 and (holders.is_sampled or mean < _BLURRED * stays.resolution):
            leads, most = stays.lead[rows][~np.isnan(stays.lead[rows])], room
            if len(leads) and mean > 0:
                most = np.clip((leads.mean() - np.median(leads)) / mean, UNNOTICED, UNRECORDED)
            # Siblings may be sent requests in turn, and then each waits less than by chance.
            siblings = len(np.unique(holders.number[holders.family == holders.family[rows[0]]]))
            variation = min(float(durations[rows].var()) / mean**2, 1) if mean > 0 else 1
            load = float(rate[rows] @ durations[rows])
            proven[number] = fewest_slots(load, 1 / siblings, variation, most)
    return proven


def waits_before(stays: Stays, holders: Holders, rate: Floats) -> Floats:
    """By stay, at the given sizes. They come off the longest leads, as far as those have room."""
    durations, waits = stays.end - stays.start, np.zeros(len(rate))
    for rows, size in _given(holders):
        wait = mean_wait(float(rate[rows] @ durations[rows]), size) * durations[rows].mean()
        if len(led := rows[~np.isnan(stays.lead[rows])]):
            leads = np.sort(stays.lead[led])[::-1]
            above = (np.cumsum(leads) - leads * np.arange(1, len(led) + 1)) / len(led)
            longest = max(float(np.interp(wait, above, leads)), float(np.median(leads)))
            waits[led] = np.maximum(stays.lead[led] - longest, 0)
    return waits


def waits_inside(stays: Stays, holders: Holders, rate: Floats) -> Floats:
    """Likewise for stays that include their wait. Each loses the same part."""
    durations, waits = stays.end - stays.start, np.zeros(len(rate))
    for rows, size in _given(holders):
        if (present := float(rate[rows] @ durations[rows])) > 0:
            waits[rows] = durations[rows] * (1 - _in_use(present, size) / present)
    return waits


def _in_use(present: float, size: int) -> float:
    """The mean number of slots, where so many stays hold one or wait for one."""
    fullest = size * (1 - 1e-9)
    return float(
        scipy.optimize.brentq(lambda load: load * (1 + mean_wait(load, size)) - present, 0, fullest)
    )


def _given(holders: Holders) -> Iterator[tuple[Ints, int]]:
    for number, rows in rows_by_number(holders.number).items() if holders.given else ():
        if (size := holders.given.get(number, math.inf)) < math.inf:
            yield rows, int(size)
