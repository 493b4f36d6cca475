"""How many slots a recording proves where it shows no limit."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.fit.slots.search import Stays
from cloudrudder.traces.columns import rows_by_number

Key = TypeVar("Key", bound=Hashable)
_UNNOTICED, _UNRECORDED = 0.02, 0.2
"""The mean wait that may be there, as a part of the mean stay: in any case, and with no leads."""
_BLURRED = 5
"""Steps of the clock. Shorter stays do not show which ran at once."""


def by_littles_law(stays: Stays, holder: Ints, rate: Floats, *, is_sampled: bool) -> dict[int, int]:
    """For the holders whose counts are hidden. `rate` is the stays a second that each stands for.

    The mean number under way is known all the same. So are the fewest slots that would carry it
    with no more waiting than the leads have room for.
    """
    durations, proven = stays.end - stays.start, {}
    for number, rows in rows_by_number(holder).items():
        mean = float(durations[rows].mean())
        if number >= 0 and mean > 0 and (is_sampled or mean < _BLURRED * stays.resolution):
            leads = stays.lead[rows][~np.isnan(stays.lead[rows])]
            room = max(leads.mean() / mean, _UNNOTICED) if len(leads) else _UNRECORDED
            load = float(rate[rows] @ durations[rows])
            proven[number] = _fewest_slots(load, min(room, _UNRECORDED))
    return proven


def _fewest_slots(load: float, wait: float) -> int:
    size = math.floor(load) + 1
    while mean_wait(load, size) > wait:
        size += 1
    return size


def mean_wait(load: float, size: int) -> float:
    """Erlang's, in mean stays."""
    if load <= 0 or load >= size:
        return math.inf if load > 0 else 0.0
    terms = np.cumsum(np.log(np.arange(size, 0, -1) / load))
    blocking = math.exp(-np.logaddexp.reduce(np.append(0, terms)))
    return blocking / (1 - load / size * (1 - blocking)) / (size - load)


def shared_by_siblings(
    own: Mapping[int, Slots], workload: Mapping[int, Key | None], is_new: Mapping[int, bool]
) -> dict[int, Slots]:
    """`own` is by replica of one service.

    The pods of one workload are set alike. Other siblings may differ, so a new one is only taken
    to be no worse than the worst of them.
    """
    together = defaultdict(list)
    for replica, slots in own.items():
        together[workload[replica]].append(slots)
    seasoned = [slots for replica, slots in own.items() if not is_new[replica]]
    shared = {}
    for replica, slots in own.items():
        models = [slots]
        if workload[replica] is not None:
            models = together[workload[replica]]
        elif is_new[replica] and seasoned:
            models = [slots, min(seasoned, key=_known)]
        most = max(models, key=lambda one: (_known(one), one.is_limit))
        shared[replica] = slots if slots.is_limit else most
    return shared


def _known(slots: Slots) -> float:
    return slots.size if slots.is_limit else slots.at_least
