"""Bounded queues, from refusals that come when the number under way is at its highest."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from cloudrudder.arrays import Ints, Mask
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.columns import rows_by_number
from cloudrudder.traces.requests.traffic import Traffic
from cloudrudder.traces.statuses import IS_BUSY

ANYWHERE = -1
"""The place of a refusal that left no span."""
_CHANCE = 1e-3
"""Of finding a bound where refusals come at random."""
_NEARLY_ALL = 0.8
_FEWEST_OCCASIONS = 5
"""A replica that stalls or restarts fails a crowd too, but all in one go."""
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


class Refusals(NamedTuple):
    """The masks mark those that a bound explains."""

    bounds: dict[tuple[str, str], int]
    """By peer and replica, which is empty for a dependency: how many may be served or wait."""
    by_call: Mask
    by_visit: Mask
    by_proxy: Mask
    """By visit of the traffic."""
    growing: list[str]
    """The peers whose other refusals follow the load."""


def find_refusals(traffic: Traffic, tree: Tree, is_bare: Mask, is_own_answer: Mask) -> Refusals:
    """`is_bare` marks failed calls that no visit served, and `is_own_answer` a proxy's failures.

    A visit that answers "busy" without a call of its own is a refusal too.
    """
    visits, calls, spans = tree.visits, tree.calls, traffic.spans
    has_called = np.bincount(calls.visit, ~calls.is_message, len(visits.start)) > 0
    is_shed = IS_BUSY[visits.status] & ~has_called & ~visits.is_refused
    by_call, by_visit, by_proxy = (np.zeros_like(one) for one in (is_bare, is_shed, is_own_answer))
    found = Refusals({}, by_call, by_visit, by_proxy, [])
    if traffic.is_sampled or not (is_bare.any() or is_shed.any() or is_own_answer.any()):
        return found

    # The wait for a worker comes before the callee's span, so only the caller's shows the queue.
    sent = visits.start[calls.visit] + calls.start
    traced = np.flatnonzero((calls.callee >= 0) & ~calls.is_message)
    arrival, length = visits.start.copy(), visits.duration.copy()
    arrival[calls.callee[traced]] = sent[traced]
    np.maximum.at(length, calls.callee[traced], calls.duration[traced])
    service, answered = tree.service[visits.replica], np.flatnonzero(is_own_answer)
    numbers = {name: number for number, name in enumerate(tree.names.services)}
    rows = traffic.visits.row[answered]
    behind = np.array([numbers.get(name, -1) for name in spans.names])[spans.service[rows]]
    for peer in np.unique(np.r_[calls.peer[is_bare], service[is_shed], behind[behind >= 0]]):
        bare, proxied = np.flatnonzero(is_bare & (calls.peer == peer)), behind == peer
        shed = np.flatnonzero(is_shed & (service == peer))
        if is_traced := peer < len(numbers):
            own = (service == peer) & ~is_shed
            stays = Stays(visits.replica[own], arrival[own], (arrival + length)[own])
        else:
            own = (calls.peer == peer) & ~is_bare
            stays = Stays(np.zeros(own.sum(), np.int64), sent[own], (sent + calls.duration)[own])
        unplaced = np.r_[sent[bare], spans.start[rows[proxied]] - spans.start[0]]
        refused_by = np.r_[np.full(len(unplaced), ANYWHERE), visits.replica[shed]]
        bounds = find_bounds(stays, np.r_[unplaced, arrival[shed]], refused_by)
        parts = np.split(bounds.is_explained, [len(bare), len(unplaced)])
        by_call[bare], by_proxy[answered[proxied]], by_visit[shed] = parts
        for place, most in bounds.most.items():
            found.bounds[tree.keys[place] if is_traced else (tree.peer_names[peer], "")] = most
        if bounds.follow_the_load:
            found.growing.append(tree.peer_names[peer])
    by_call[traced] = by_visit[calls.callee[traced]]
    return found


def find_bounds(stays: Stays, refused_at: Ints, refused_by: Ints) -> Bounds:
    """For one peer. Its places are its replicas."""
    arrivals, count = np.r_[refused_at, stays.arrival], len(refused_at)
    crowd, rarest = np.zeros(len(arrivals), np.int64), np.ones(count)
    highest, chances, met, let_in, turn = {}, {}, {}, {}, {}
    for place, own in rows_by_number(stays.place).items():
        came, went = np.sort(stays.arrival[own]), np.sort(stays.departure[own])
        under_way = (came.searchsorted(arrivals) - went.searchsorted(arrivals, "right")).clip(0)
        crowd += under_way
        let_in[place], turn[place] = under_way[count:][own], came.searchsorted(refused_at)
        highest[place] = 1 + int(let_in[place].max())
        chances[place] = np.cumsum(np.bincount(under_way)[::-1])[::-1] / len(arrivals)
        met[place] = under_way[:count] * np.isin(refused_by, (place, ANYWHERE))
        rarest = np.minimum(rarest, chances[place][met[place]])

    most = {}
    for place, own in met.items():
        # A refusal is put down to the replica that was the most unusually full. An answer on its
        # way back still counts as under way, so the highest may be one too many.
        full = own[(chances[place][own] == rarest) & (own >= max(highest[place] - 1, 1))]
        if len(full):
            size = int(np.sort(full)[(len(full) - 1) // 2])
            possible = np.isin(refused_by, (place, ANYWHERE)).sum()
            is_full = own >= size
            luck = scipy.special.bdtrc(is_full.sum() - 1, possible, chances[place][size])
            is_sharp = is_full.sum() >= _NEARLY_ALL * (
                is_full.sum() + (let_in[place] >= size).sum()
            )
            occasions = len(np.unique(turn[place][is_full]))
            if luck < _CHANCE / len(met) and is_sharp and occasions >= _FEWEST_OCCASIONS:
                most[place] = size
    if most:  # siblings are set up alike, unless they held more
        usual = int(np.median(list(most.values())))
        most = {place: usual for place in met if highest[place] <= usual + 1} | most
    is_explained = np.zeros(count, bool)
    for place, size in most.items():
        is_explained |= met[place] >= size
    if is_explained.sum() >= _NEARLY_ALL * count:
        return Bounds(most, np.ones(count, bool), follow_the_load=False)
    others = crowd[:count][~is_explained]
    excess = (others.mean() - crowd.mean()) * np.sqrt(len(others))
    return Bounds(most, is_explained, bool(excess > _STANDARD_ERRORS * crowd.std()))


def bounded(slots: Slots, most: int) -> Slots:
    """With room for `most`, served or waiting."""
    if not slots.is_limit:
        slots = Slots(min(slots.at_least or most, most), source="estimated")
    return replace(slots, queue=max(most - slots.size, 0))
