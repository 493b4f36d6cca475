"""Takes the waits for slots out of a tree, so that they are fitted as neither work nor delay."""

from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.fit.shapes import Shapes, are_proxy_waits, find_shapes
from cloudrudder.model.fit.slots.connections import CallSearch
from cloudrudder.model.fit.slots.scene import Scene
from cloudrudder.model.fit.slots.workers import WorkerSearch
from cloudrudder.model.fit.tree import Tree

_MOST_OVERLAP = 0.05
"""Of a call. Holding its connection for longer must not make it overlap the next."""


@dataclass(frozen=True, eq=False)
class Unqueued:
    tree: Tree
    """Its calls last as long as they would have with no wait. Visits still include the waits."""
    shapes: Shapes
    spanned: Ints
    """By call: the nanoseconds from when it was sent until it was answered."""
    entry_wait: Floats
    """By visit: the estimated seconds before an entry's span, where nothing records them."""


def take_waits_out(scene: Scene, workers: WorkerSearch, found: CallSearch) -> Unqueued:
    tree, visits, calls = scene.tree, scene.tree.visits, scene.tree.calls
    places = workers.before, workers.inside, found.before, found.on_the_way, found.inside
    if not any(one.waits.any() for one in (*places, found.dependencies)):
        return Unqueued(tree, scene.shapes, calls.duration, np.zeros(len(visits.start)))

    # The wait for a worker lies in a proxy's queue, in the call, before the call, or nowhere.
    is_queue, for_worker = are_proxy_waits(tree, queues_only=True), workers.before.waits
    is_logged = np.bincount(calls.visit[is_queue], minlength=len(for_worker)) > 0
    on_the_way = np.where(calls.callee >= 0, (for_worker * ~is_logged)[calls.callee], 0)
    has_checkout = ~np.isnan(scene.checkouts.took)
    inside = for_worker[calls.visit] * is_queue + on_the_way * scene.is_timed
    inside += found.before.waits * has_checkout
    inside += found.on_the_way.waits + found.inside.waits + found.dependencies.waits
    before = found.before.waits * ~has_checkout + on_the_way * ~calls.on_own_clock
    earlier = _nanoseconds(np.minimum(before, scene.shapes.lead))

    # What a proxy's queue keeps of its time is already inside the visit.
    is_entry, is_called = visits.is_entry & ~is_logged, np.zeros(len(is_logged), bool)
    is_called[calls.callee[scene.is_timed]] = True
    opening = _nanoseconds(workers.before.overheads * ~is_logged * (is_entry | is_called))
    idle = np.where(has_checkout, calls.start + scene.checkouts.took - scene.checkouts.held_from, 0)
    closing = _nanoseconds(found.before.overheads + (found.before.overheads > 0) * idle / 1e9)
    visits = replace(visits, start=visits.start - opening, duration=visits.duration + opening)
    start = calls.start + opening[calls.visit]
    overlap = np.minimum(closing, (_MOST_OVERLAP * calls.duration).astype(np.int64))
    waiting = replace(calls, start=start - earlier, duration=calls.duration + earlier + overlap)
    shapes = find_shapes(replace(tree, visits=visits, calls=waiting))

    duration = np.maximum(calls.duration - _nanoseconds(inside), 0) + closing
    is_longer = scene.is_timed & (opening[calls.callee] > 0)
    duration = np.where(is_longer, np.maximum(duration, visits.duration[calls.callee]), duration)
    return Unqueued(
        replace(tree, visits=visits, calls=replace(calls, start=start, duration=duration)),
        _after(
            shapes,
            np.where(workers.inside.waits > 0, workers.stays.start + workers.inside.waits, 0),
        ),
        calls.duration,
        for_worker * is_entry,
    )


def _nanoseconds(seconds: Floats) -> Ints:
    return np.rint(1e9 * seconds).astype(np.int64)


def _after(shapes: Shapes, admitted: Floats) -> Shapes:
    """With no work before each visit had its worker."""
    intervals = shapes.intervals
    start = np.clip(admitted[intervals.visit], intervals.start, intervals.stop)
    return replace(shapes, intervals=replace(intervals, start=start))
