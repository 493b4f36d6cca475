"""Rounds of search and simulation. Only a point that a simulation has checked is ever returned."""

import math
from dataclasses import replace

import numpy as np

from cloudrudder.planning.search.descent import search
from cloudrudder.planning.search.gains import without_idle_changes
from cloudrudder.planning.search.problem import Outcome, Problem

_EXACT_MARGIN, _MARGIN = 1e-6, 0.006
"""The search aims this far inside the limits, so that it need not land on them exactly."""
_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_HALVINGS = 3, 7, 4
_SMALLEST_GAIN = 0.008
"""A check is no more precise than this."""
_NEAR_THE_LIMIT = 0.985
_LITTLE_MORE = 1.3
_WORTH_A_CHECK = 1.25
"""The surrogate is not off by this factor."""


def verified_search(problem: Problem) -> Outcome:
    """The cheapest point found that meets the limits, or else the closest."""
    if problem.surrogate.is_exact:
        found = search(problem, _EXACT_MARGIN)
        best = replace(without_idle_changes(problem, found), is_converged=found.is_converged)
    else:
        best = _in_rounds(problem)
    return _or_a_plain_split(problem, best)


def _in_rounds(problem: Problem) -> Outcome:
    proposed, checked = search(problem, _MARGIN), []
    for _ in range(_MOST_ROUNDS):
        checked.append(problem.verified(without_idle_changes(problem, proposed).point))
        problem.learn(checked[-1].point)
        if problem.has_cost and len(checked) >= _FEWEST_ROUNDS and _straddle(*checked[-2:]):
            break  # they would swing about the limit, which interpolation reaches sooner
        here = problem.outcome(checked[-1].point)
        proposed = search(problem, _MARGIN, here.point)
        if not _promises_more(problem, here, proposed):
            break
    else:
        best = _up_to_the_limit(problem, checked)
        return replace(best, is_converged=not _promises_more(problem, best, proposed))
    best = _up_to_the_limit(problem, checked)
    return replace(best, is_converged=best.is_converged and proposed.is_converged)


def _or_a_plain_split(problem: Problem, best: Outcome) -> Outcome:
    """The search is local, so its result must also beat today's weights and even ones."""
    space, searched = problem.space, best
    for point in (space.today, 1 / space.choices):
        if not space.allows(point) or np.allclose(point, best.point, rtol=0, atol=1e-9):
            continue
        rough = problem.outcome(point)
        may_hold = rough.ratio < _WORTH_A_CHECK * max(best.ratio, 1)
        may_save = best.ratio > 1 or rough.cost < best.cost + (_WORTH_A_CHECK - 1) * abs(best.cost)
        if may_hold and may_save and (plain := problem.verified(point)).rank < best.rank:
            best = replace(plain, is_converged=best.is_converged)
    if best is searched or not problem.surrogate.is_cautious:
        return best
    # The search does not see the margin, which grows where a replica gets far more than it had.
    near = problem.varied()
    near.surrogate.adopt(problem.surrogate)
    near.space.high = np.clip(_LITTLE_MORE * best.point, space.low, space.high)
    point = search(near, _MARGIN).point
    if problem.outcome(point).rank >= problem.outcome(best.point).rank:
        return best
    modest = replace(problem.verified(point), is_converged=best.is_converged)
    return min(best, modest, key=lambda outcome: outcome.rank)


def _straddle(one: Outcome, other: Outcome) -> bool:
    inside, outside = sorted((one, other), key=lambda outcome: outcome.ratio)
    return inside.ratio <= 1 < outside.ratio and outside.cost < inside.cost


def _promises_more(problem: Problem, here: Outcome, proposed: Outcome) -> bool:
    if here.ratio <= 1 and problem.cost is not None and not problem.has_cost:
        return False  # any weights within the limits cost the same
    if here.ratio > 1 or not problem.has_cost:
        return (
            proposed.ratio <= 1 < here.ratio or proposed.ratio < (1 - _SMALLEST_GAIN) * here.ratio
        )
    return proposed.ratio <= 1 and proposed.cost < here.cost - _SMALLEST_GAIN * abs(here.cost)


def _up_to_the_limit(problem: Problem, checked: list[Outcome]) -> Outcome:
    """Where the rounds fell on both sides of a limit, close in on it along the line between."""
    inside = min(checked, key=lambda outcome: outcome.rank)
    # A collapse has no cost, so the fluid model says whether it lies on the cheaper side.
    missed = [
        replace(one, cost=problem.outcome(one.point).cost) if math.isinf(one.cost) else one
        for one in checked
        if one.ratio > 1
    ]
    cheaper = [one for one in missed if one.cost < inside.cost]
    if inside.ratio > 1 or not problem.has_cost or not cheaper:
        return inside
    outside = min(cheaper, key=lambda outcome: outcome.ratio)
    for _ in range(_MOST_HALVINGS):
        if inside.ratio > _NEAR_THE_LIMIT:
            break
        # Near overload it is the reciprocal of a latency that is linear in the shares.
        here, there, aim = 1 / (inside.ratio or 0.5), 1 / outside.ratio, 1 / (1 - _MARGIN)
        part = min(max((aim - here) / (there - here), 0.1), 0.9) if there else 0.5
        between = problem.verified(inside.point + part * (outside.point - inside.point))
        if between.ratio > 1:
            outside = between
        elif between.cost < inside.cost:
            inside = between
        else:
            break
    else:
        is_close = inside.cost - outside.cost <= _SMALLEST_GAIN * abs(inside.cost)
        return replace(inside, is_converged=is_close or inside.ratio > _NEAR_THE_LIMIT)
    return inside
