"""Bounded queues, from refusals that come when the number under way is at its highest."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from cloudrudder.arrays import Ints, Mask
from cloudrudder.model.application.slots import Slots
from cloudrudder.traces.columns import rows_by_number

ANYWHERE = -1
"""The place of a refusal that left no span."""
_CHANCE = 1e-3
"""Of finding a bound where refusals come at random."""
_NEARLY_ALL = 0.8
_STANDARD_ERRORS = 4


class Stays(NamedTuple):
    """Of the requests that were let in, from when they were sent to their answer."""

    place: Ints
    arrival: Ints
    departure: Ints


@dataclass(frozen=True, eq=False)
class Bounds:
    most: dict[int, int]
    """By place: how many may be served or wait."""
    is_explained: Mask
    """By refusal."""
    follow_the_load: bool
    """Whether the others come in crowds too."""


def find_bounds(stays: Stays, refused_at: Ints, refused_by: Ints) -> Bounds:
    """For one peer. Its places are its replicas."""
    arrivals, count = np.r_[refused_at, stays.arrival], len(refused_at)
    rarest, crowd = np.full(count, np.inf), np.zeros(len(arrivals), np.int64)
    place, met = np.full(count, ANYWHERE), np.zeros(count, np.int64)
    highest, chances = {}, {}
    for number, own in rows_by_number(stays.place).items():
        came, went = np.sort(stays.arrival[own]), np.sort(stays.departure[own])
        under_way = np.maximum(
            came.searchsorted(arrivals) - went.searchsorted(arrivals, "right"), 0
        )
        crowd += under_way
        highest[number] = 1 + int(under_way[count:][own].max())
        chances[number] = np.cumsum(np.bincount(under_way)[::-1])[::-1] / len(arrivals)
        # A refusal is put down to the replica that was the most unusually full.
        chance = chances[number][under_way[:count]]
        is_its = np.isin(refused_by, (number, ANYWHERE)) & (chance < rarest)
        rarest[is_its], place[is_its], met[is_its] = (
            chance[is_its],
            number,
            under_way[:count][is_its],
        )

    most, is_explained = {}, np.zeros(count, bool)
    for number in highest:
        # An answer on its way back still counts here, so the highest may be one too many.
        if len(full := met[(place == number) & (met >= max(highest[number] - 1, 1))]):
            size = int(np.sort(full)[(len(full) - 1) // 2])
            is_full = (place == number) & (met >= size)
            candidates = np.isin(refused_by, (number, ANYWHERE)).sum()
            luck = bdtrc(is_full.sum() - 1, candidates, chances[number][size])
            if luck < _CHANCE / len(highest):
                most[number] = size
                is_explained |= is_full
    if most:
        usual = int(np.median(list(most.values())))
        most = {number: usual for number in highest if highest[number] <= usual + 1} | most
    if is_explained.mean() >= _NEARLY_ALL:
        return Bounds(most, np.ones(count, bool), follow_the_load=False)
    others = crowd[:count][~is_explained]
    excess = (others.mean() - crowd.mean()) * np.sqrt(len(others))
    return Bounds(most, is_explained, bool(excess > _STANDARD_ERRORS * crowd.std()))


def bounded(slots: Slots, most: int) -> Slots:
    """With room for `most`, served or waiting."""
    if not slots.is_limit:
        slots = Slots(min(slots.at_least or most, most), source="estimated")
    return replace(slots, queue=max(most - slots.size, 0))
