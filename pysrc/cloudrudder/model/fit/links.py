"""The network delays between replicas."""

import numpy as np

from cloudrudder.model.application.call_tree import Link
from cloudrudder.model.fit.samples import FEWEST_SAMPLES, fit_and_keep
from cloudrudder.model.fit.shapes import Shapes
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.columns import number_rows, rows_by_number


def fit_links(tree: Tree, shapes: Shapes) -> tuple[tuple[Link, ...], list[str]]:
    """Half of what a call took beyond its callee's span. Clocks are never compared."""
    visits, calls = tree.visits, tree.calls
    timed = shapes.is_awaited & calls.on_own_clock & (calls.callee >= 0) & ~calls.is_abandoned
    excess = calls.duration[timed] - visits.duration[calls.callee[timed]]
    one_way = np.maximum(excess, 0) / 2e9
    caller, callee = visits.replica[calls.visit[timed]], visits.replica[calls.callee[timed]]
    service = tree.service

    def end(replica: int, *, whole_service: bool) -> tuple[str, str | None]:
        owner, _, name = tree.replicas[replica]
        return owner, None if whole_service else name

    # Pairs of replicas with few calls fall back on the called replica, then on the two services.
    links, fitted = [], set()
    for any_caller, any_callee in ((True, True), (True, False), (False, False)):
        numbers, _ = number_rows(
            service[caller] if any_caller else caller, service[callee] if any_callee else callee
        )
        for rows in rows_by_number(numbers).values():
            identity = (rows[0], len(rows))
            if identity not in fitted and (any_callee or len(rows) >= FEWEST_SAMPLES):
                fitted.add(identity)
                source = end(caller[rows[0]], whole_service=any_caller)
                target = end(callee[rows[0]], whole_service=any_callee)
                links.append(Link(source, target, fit_and_keep(one_way[rows])))

    negative = int((excess < -tree.resolution).sum())
    if negative <= 0.01 * len(excess):
        return tuple(links), []
    return tuple(links), [
        f"In {negative:,} of {len(excess):,} calls the callee took longer than the caller waited. "
        "Their network delay is taken as zero."
    ]
