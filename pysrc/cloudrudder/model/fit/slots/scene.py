"""What the searches for workers and for connections both read."""

import re
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.application.limits import GivenLimits
from cloudrudder.model.fit.shapes import Shapes, find_shapes
from cloudrudder.model.fit.slots.search import Stays
from cloudrudder.model.fit.tree import CallTable, Tree
from cloudrudder.traces.requests.traffic import Traffic

_CONNECT = re.compile(r"(^|\.)(connect|getConnection|acquire)$")
"""As the instrumentations of SQLAlchemy, node-postgres, JDBC and pgx name a pool's checkout."""


@dataclass(frozen=True, eq=False)
class Checkouts:
    """By call. Times are nanoseconds."""

    took: Floats
    """The span in which its connection was got, or NaN if there is none."""
    held_from: Ints
    held_until: Ints
    """On the clock of `CallTable.start`. A connection may be kept for further calls."""
    is_further: Mask


@dataclass(frozen=True, eq=False)
class Scene:
    traffic: Traffic
    tree: Tree
    """A checkout is part of the call that follows it."""
    checkouts: Checkouts
    given: GivenLimits

    @cached_property
    def shapes(self) -> Shapes:
        return find_shapes(self.tree)

    @cached_property
    def recording(self) -> Ints:
        """By visit."""
        return self.traffic.recording_at(self.tree.visits.elapsed)

    @cached_property
    def recorded(self) -> Ints:
        """By visit: the nanoseconds of its span."""
        spans, rows = self.traffic.spans, self.traffic.visits.row[self.traffic.in_window]
        return spans.end[rows] - spans.start[rows]

    @cached_property
    def is_timed(self) -> Mask:
        """By call: whether the caller's own span covers all of the callee's."""
        calls = self.tree.calls
        return calls.on_own_clock & (calls.callee >= 0) & ~(calls.is_message | calls.is_abandoned)

    def stays(self, start: Ints, end: Ints, kind: Ints, lead: Floats | None = None) -> Stays:
        """From nanoseconds."""
        lead = np.full(len(start), np.nan) if lead is None else lead / 1e9
        return Stays(start / 1e9, end / 1e9, kind, lead, max(self.tree.resolution, 1000) / 1e9)


def set_scene(traffic: Traffic, tree: Tree, given: GivenLimits) -> Scene:
    calls, count = tree.calls, len(tree.calls.visit)
    end = calls.start + calls.duration
    took, held_from, held_until = np.full(count, np.nan), calls.start.copy(), end.copy()
    is_further, is_external = np.zeros(count, bool), calls.target >= len(tree.endpoints)
    is_named = np.array([bool(_CONNECT.search(name)) for name in traffic.spans.names])
    is_checkout = is_external & is_named[calls.operation] & ~calls.has_failed
    if not is_checkout.any():
        return Scene(traffic, tree, Checkouts(took, held_from, held_until, is_further), given)

    # The calls to its peer that follow a checkout one by one use its connection.
    order = np.lexsort((calls.start, calls.visit))
    this, before = order[1:], order[:-1]
    has_no_peer = np.array([not one.dependency for one in tree.externals])
    follows = (calls.visit[this] == calls.visit[before]) & is_external[this] & ~is_checkout[this]
    follows &= calls.start[this] + tree.resolution >= end[before]
    is_bare = is_checkout & has_no_peer[np.maximum(calls.target - len(tree.endpoints), 0)]
    follows &= (calls.peer[this] == calls.peer[before]) | is_bare[before]
    follows = np.append(False, follows)
    head = order[np.maximum.accumulate(np.where(follows, 0, np.arange(count)))]
    is_using = follows & is_checkout[head]
    is_first = is_using & (np.roll(order, 1) == head)
    is_further[order[is_using & ~is_first]] = True
    np.maximum.at(held_until, head[is_using], end[order[is_using]])

    first, checkout = order[is_first], head[is_first]
    took[first], held_from[first] = calls.duration[checkout], end[checkout]
    held_until[first] = held_until[checkout]
    start, duration = calls.start.copy(), calls.duration.copy()
    start[first] -= calls.duration[checkout]
    duration[first] += calls.duration[checkout]
    kept = np.setdiff1d(np.arange(count), checkout)
    calls = replace(calls, start=start, duration=duration)
    calls = CallTable(*(getattr(calls, one.name)[kept] for one in fields(calls)))
    checkouts = Checkouts(took[kept], held_from[kept], held_until[kept], is_further[kept])
    return Scene(traffic, replace(tree, calls=calls), checkouts, given)
