"""Whether a move away from today's weights gains more than the noise of the fit could."""

import math
from bisect import bisect_left

import numpy as np

from cloudrudder.model.engine.answers import NORMAL_95
from cloudrudder.planning.search.problem import Outcome, Problem

_SMALLEST_GAIN = 1e-4
_PARTS_OF_THE_WAY = (0.5, 0.25)
_FEW_SERVICES, _MANY_SERVICES = 8, 30
_ROOMY = 0.99
_NORMAL_90 = 1.2816


def without_idle_changes(problem: Problem, best: Outcome) -> Outcome:
    """Give today's weights back to every service whose change does nothing for the aim."""
    space, allowed = problem.space, best.cost + _SMALLEST_GAIN * abs(best.cost)
    # Where weights are free, the aim is the lowest ratio.
    ratio = max(best.ratio, _ROOMY) if problem.has_cost else best.ratio * (1 + _SMALLEST_GAIN)

    def given_back(services: list[int], start: Outcome) -> Outcome | None:
        point = np.where(np.isin(space.service, services), space.today, start.point)
        if not space.allows(point):
            return None
        kept = problem.outcome(point)
        return kept if kept.ratio <= min(ratio, 1) and kept.cost <= allowed else None

    services = _maybe_idle(problem, best) if best.ratio <= 1 else []
    if len(services) > _MANY_SERVICES:
        # Trying each would take quadratic time, so the idlest go back together.
        count = bisect_left(
            range(len(services)), True, key=lambda n: not given_back(services[: n + 1], best)
        )
        return given_back(services[:count], best) or best
    for service in sorted(services):
        best = given_back([service], best) or best
    return best


def _maybe_idle(problem: Problem, best: Outcome) -> list[int]:
    """The idlest first. The slopes half way back rule most services out."""
    space = problem.space
    if len(space.services) <= _FEW_SERVICES:
        return list(range(len(space.services)))
    is_barred = (space.today >= problem.capacity) | ~space.within_bounds(space.today)
    may_return = space.sums(is_barred.astype(float)) == 0
    back = (space.today - best.point) * may_return[space.service]
    _, slopes = problem.with_slopes(best.point + back / 2, of_cost=problem.has_cost)
    has_room = problem.has_cost and best.ratio < _ROOMY
    slopes[0] /= abs(best.cost) or 1
    effects = np.max([space.sums(row * back) for row in slopes[: 1 if has_room else None]], axis=0)
    order = np.argsort(effects, kind="stable").tolist()
    return [one for one in order if may_return[one] and effects[one] <= _SMALLEST_GAIN]


def surest_move(problem: Problem, today: Outcome, best: Outcome) -> tuple[Outcome, str]:
    """`best`, a point part of the way there, or `today`, which meets the limits. And why.

    Both are verified, and so is the answer.
    """
    gain = (today.cost - best.cost) / (abs(today.cost) or 1)
    if best.ratio > 1 or gain <= _SMALLEST_GAIN:
        if not best.is_converged:
            return today, (
                "Today's setting meets the limit. The search ran out of steps before it found a "
                "better one."
            )
        if problem.inputs.ranges:
            return (
                today,
                "Today's replica counts and weights meet the limit, and no others do better.",
            )
        if problem.space.freedom == 0:
            return today, "Today's setting meets the limit, and there are no weights to choose."
        return today, "Today's weights meet the limit, and no others do better."
    unsure = (
        f"Today's weights meet the limit. The best others gain {gain:.1%}, which is within the "
        "uncertainty of the fit."
    )
    if gain <= _unmeasurable(problem):
        return today, unsure
    todays_costs = _redrawn_costs(problem, today)
    if _is_sure(problem, today, todays_costs, best):
        return best, ""
    for part in _PARTS_OF_THE_WAY:
        nearer = problem.verified(today.point + part * (best.point - today.point))
        if nearer.ratio <= 1 and _is_sure(problem, today, todays_costs, nearer):
            return nearer, (
                f"These go {part:.0%} of the way to the best weights, as far as the fit is sure "
                "of a gain. Record again with them to go further."
            )
    return today, unsure


def _chi_squared_95(freedom: int) -> float:
    """By Wilson and Hilferty, within 2.5%. Importing SciPy's would take longer than the search."""
    variance = 2 / (9 * freedom)
    return freedom * (1 - variance + NORMAL_95 * math.sqrt(variance)) ** 3


def _redrawn_costs(problem: Problem, outcome: Outcome) -> list[float]:
    settings = problem.predictor.redrawn(problem.setting(outcome.point))
    return [problem.outcome(outcome.point, setting).cost for setting in settings]


def _unmeasurable(problem: Problem) -> float:
    """Where the aim is a latency: the relative gain that the recording's own noise would hide.

    The draws vary only each replica's mean speed, but its few slowest samples make its tail.
    """
    calibration = problem.predictor.estimate.calibration
    if problem.cost is not None or calibration is None:
        return 0.0
    return float(calibration.measurement_errors(problem.surrogate.questions).min())


def _is_sure(problem: Problem, today: Outcome, todays_costs: list[float], moved: Outcome) -> bool:
    costs = zip(todays_costs, _redrawn_costs(problem, moved), strict=True)
    gains = [now - then for now, then in costs]
    if moved.cost >= today.cost:
        return False
    # The draws are on the fluid model, so they are held against its gain.
    gain = problem.outcome(today.point).cost - problem.outcome(moved.point).cost
    # A draw that overloads both points prefers neither.
    gains = [one for one in gains if not math.isnan(one)]
    if not gains:
        return True
    # The spread comes from a quantile, since a draw near overload would swamp a variance.
    # Guessed cores pull all draws one way, which is no scatter.
    low, middle = np.quantile(gains, [0.1, 0.5], method="lower").tolist()
    spread = max(min(gain, middle) - low, 0) / _NORMAL_90 if low > 0 else math.inf
    # The search has picked the luckiest of many directions, so the bar rises with their number
    # (Scheffé's method).
    return gain > math.sqrt(_chi_squared_95(problem.space.freedom)) * spread
