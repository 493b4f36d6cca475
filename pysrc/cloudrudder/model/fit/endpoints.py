"""Each endpoint's groups of calls, and the rate at which requests come to it from outside."""

from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.application.call_tree import (
    Call,
    Compute,
    Endpoint,
    EndpointKey,
    Group,
    Wait,
)
from cloudrudder.model.fit.demand import Demand
from cloudrudder.model.fit.samples import fit_and_keep
from cloudrudder.model.fit.shapes import SiteGroup
from cloudrudder.model.fit.stretches import Period
from cloudrudder.model.fit.survey import Survey
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.columns import rows_by_number


@dataclass(frozen=True, eq=False)
class EndpointOutline:
    """An endpoint but for its work, which depends on the core counts."""

    number: int
    """In the tree."""
    groups: list[tuple[int, Group]]
    """Each with the stage that it follows."""
    rate: float
    background_rate: float

    def with_work(self, computes: list[tuple[int, Compute]]) -> Endpoint:
        # The sort is stable, so each stage stays before the groups that follow it.
        steps: list[tuple[int, Compute | Group]] = [*computes, *self.groups]
        steps.sort(key=lambda pair: pair[0])
        return Endpoint(tuple(step for _, step in steps), self.rate, self.background_rate)


def outline_endpoints(survey: Survey, demand: Demand) -> dict[EndpointKey, EndpointOutline]:
    """The entries get the demand's rate in all, in the mix of its busiest stretches."""
    tree, busiest = survey.tree, survey.stretches.busiest(demand.since)
    rates, background_rates = _arrival_rates(tree, busiest, demand.rate)
    # A refusal says nothing of the calls that a request needs.
    is_served = ~tree.visits.is_refused
    is_served[tree.calls.visit] = True
    served = np.bincount(tree.visits.endpoint, is_served).astype(int)
    outlines = {}
    logical = survey.logical_calls
    # A site's calls are made by one endpoint, so any of their rows finds their visits.
    site = np.zeros(len(tree.calls.visit), np.int64)
    for rows in (rows for own in survey.shapes.groups for group in own for rows in group.sites):
        site[rows] = rows[0]
    callers = {
        first: logical.visit[own] for first, own in rows_by_number(site[logical.row]).items()
    }
    for n, (key, sites) in enumerate(zip(tree.endpoints, survey.shapes.groups, strict=True)):
        groups = [(group.stage, _fit_group(tree, group, callers, served[n])) for group in sites]
        outlines[key] = EndpointOutline(n, groups, float(rates[n]), float(background_rates[n]))
    return {key: outlines[key] for key in sorted(_needed(outlines, tree.failed))}


def _fit_group(tree: Tree, group: SiteGroup, callers: dict[int, Ints], visit_count: int) -> Group:
    """`callers` has the visit of each logical call, by its site's first row.

    `visit_count` is the number of visits to the calling endpoint, with or without calls.
    """
    calls: list[Call | Wait] = []
    for rows in group.sites:
        made = np.unique(callers.get(rows[0], rows[:0]), return_counts=True)[1]
        frequencies = np.bincount(made, minlength=2)
        frequencies[0] = visit_count - frequencies.sum()
        counts, target = tuple((frequencies / visit_count).tolist()), tree.calls.target[rows[0]]
        if target < len(tree.endpoints):
            calls.append(Call(tree.endpoints[target], counts))
        else:
            let_in = (
                rows if (is_refused := tree.calls.is_refused[rows]).all() else rows[~is_refused]
            )
            delay = fit_and_keep((tree.calls.duration[let_in] + tree.calls.unseen[let_in]) / 1e9)
            external = tree.externals[target - len(tree.endpoints)]
            calls.append(Wait(external.name, delay, counts, external.dependency))
    return Group(group.mode, tuple(calls), group.at_once)


def _needed(
    outlines: dict[EndpointKey, EndpointOutline], failed: frozenset[EndpointKey]
) -> set[EndpointKey]:
    """All but those that only failed requests reach, which the model takes as served."""
    working = {key[0] for key in outlines if key not in failed}
    pending = [
        key
        for key, outline in outlines.items()
        if key not in failed or outline.background_rate or key[0] not in working
    ]
    needed = set()
    while pending:
        needed.add(key := pending.pop())
        calls = (call for _, group in outlines[key].groups for call in group.calls)
        pending += {call.callee for call in calls if isinstance(call, Call)} - needed
    return needed


def _arrival_rates(tree: Tree, busiest: Period, rate: float) -> tuple[Floats, Floats]:
    """By endpoint: of entries, and of background. What the period lacks keeps its mean rate."""
    visits, count = tree.visits, len(tree.endpoints)
    is_busy, seconds = busiest.holds(visits.elapsed), (busiest.ends - busiest.starts).sum()

    def rates(endpoint: Ints, chosen: Mask) -> Floats:
        busy, ever = (
            np.bincount(endpoint[own], visits.weight[own], count)
            for own in (chosen & is_busy, chosen & (visits.elapsed >= busiest.since))
        )
        whole = max(visits.elapsed.max() - busiest.since, seconds)
        return np.asarray(np.where(busy > 0, busy / seconds, ever / whole), float)

    entries = rates(visits.wanted, visits.wanted >= 0)
    return entries * rate / entries.sum(), rates(visits.endpoint, visits.is_background)
