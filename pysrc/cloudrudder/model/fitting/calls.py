"""The groups of calls that each endpoint makes, and the network delays between replicas."""

from collections import defaultdict

import numpy as np

from cloudrudder.arrays import Ints
from cloudrudder.model.application import Call, Group, Link, Wait
from cloudrudder.model.fitting.samples import FEWEST_SAMPLES, fit_and_keep
from cloudrudder.model.fitting.shapes import Shapes, SiteGroup
from cloudrudder.model.fitting.tree import Tree
from cloudrudder.traces.columns import number_rows, rows_by_number

_MOSTLY = 0.9


def fit_group(tree: Tree, group: SiteGroup, visit_count: int) -> Group:
    """`visit_count` is the number of visits to the calling endpoint, with or without calls."""
    calls: list[Call | Wait] = []
    for rows in group.sites:
        frequencies = np.bincount(np.unique(tree.calls.visit[rows], return_counts=True)[1])
        frequencies[0] = visit_count - frequencies.sum()
        counts, target = tuple((frequencies / visit_count).tolist()), tree.calls.target[rows[0]]
        if target < len(tree.endpoints):
            calls.append(Call(tree.endpoints[target], counts))
        else:
            delay = fit_and_keep(tree.calls.duration[rows] / 1e9)
            calls.append(Wait(tree.externals[target - len(tree.endpoints)], delay, counts))
    return Group(group.mode, tuple(calls))


def fit_links(tree: Tree, shapes: Shapes) -> tuple[tuple[Link, ...], list[str]]:
    """Half of what a call took beyond its callee's span. Clocks are never compared."""
    visits, calls = tree.visits, tree.calls
    timed = shapes.is_awaited & calls.on_own_clock & (calls.callee >= 0)
    excess = calls.duration[timed] - visits.duration[calls.callee[timed]]
    one_way = np.maximum(excess, 0) / 2e9
    caller, callee = visits.replica[calls.visit[timed]], visits.replica[calls.callee[timed]]
    service = np.unique([name for name, _, _ in tree.replicas], return_inverse=True)[1]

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
                ends = (
                    end(caller[rows[0]], whole_service=any_caller),
                    end(callee[rows[0]], whole_service=any_callee),
                )
                links.append(Link(*ends, fit_and_keep(one_way[rows])))

    negative = int((excess < -tree.resolution).sum())
    if negative <= 0.01 * len(excess):
        return tuple(links), []
    return tuple(links), [
        f"In {negative:,} of {len(excess):,} calls the callee took longer than the caller waited. "
        "Their network delay is taken as zero."
    ]


def find_alternatives(
    tree: Tree, shapes: Shapes, visit_counts: Ints
) -> tuple[tuple[str, ...], ...]:
    """Services that are asked the same thing, and of which a request calls exactly one."""
    found = set()
    for groups, visit_count in zip(shapes.groups, visit_counts, strict=True):
        optional: dict[str, dict[str, Ints]] = defaultdict(dict)
        for rows in (rows for group in groups for rows in group.sites):
            target = tree.calls.target[rows[0]]
            if target < len(tree.endpoints) and len(rows) < visit_count:
                service, operation = tree.endpoints[target]
                optional[operation.replace(service, "")][service] = tree.calls.visit[rows]
        for callers in optional.values():
            _, calls = np.unique(np.concatenate(list(callers.values())), return_counts=True)
            if len(callers) > 1 and (calls == 1).sum() >= _MOSTLY * visit_count:
                found.add(tuple(sorted(callers)))
    return tuple(sorted(found))
