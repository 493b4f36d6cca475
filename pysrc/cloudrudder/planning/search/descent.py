"""The search on the fluid model: first into the limits, then down the cost along them.

Each step minimises a model that is linear but for a diagonal curvature, whose shape is that of the
queues and whose size is learned for each service from the last step. So a step's time is linear in
the number of shares. A replica's capacity is a bound on its share. A step that overloads what
replicas have in common, such as a node, is refused like any that goes uphill.
"""

from dataclasses import replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.engine.step import separable_step
from cloudrudder.planning.search.problem import Outcome, Problem

_HIGHEST_UTILIZATION = 0.999
_MOST_STEPS = 300
_PENALTY = 1e3
"""The most that breaking a limit can be worth, in costs of the start."""
_REMEMBERED = 5
"""A step may go uphill, but not above the worst of this many before it."""
_FEW_SHARES = 40


def search(problem: Problem, margin: float, start: Floats | None = None) -> Outcome:
    """The cheapest point that is `margin` inside the limits, or else the one closest to them."""
    space = problem.space
    if space.freedom == 0:
        return problem.outcome(space.today)
    high = np.clip(_HIGHEST_UTILIZATION * problem.capacity, space.low, space.high)
    # Every replica of a service equally busy: if this is overloaded, everything is.
    level = problem.outcome(problem.level)
    if not np.isfinite(level.ratio) or (space.sums(high) < 1).any():
        return level

    # Neither the cost nor a percentile is convex in the shares, so there are several starts.
    starts = [level.point if start is None else start]
    if start is None and space.freedom <= _FEW_SHARES:
        starts.append(space.nearest(space.today, 0.9 * high + 0.1 * level.point))
    found = []
    for point in [one for one in starts if np.isfinite(problem.outcome(one).ratio)] or [
        level.point
    ]:
        found.append(_Descent(problem, high, margin, lowers_cost=False).run(point))
        if problem.has_cost and found[-1].ratio <= 1:
            found.append(_Descent(problem, high, margin, lowers_cost=True).run(found[-1].point))
    return min(found, key=lambda outcome: outcome.rank)


class _Descent:
    """Lowers the highest ratio, or the cost with a penalty on the highest excess of a ratio."""

    def __init__(self, problem: Problem, high: Floats, margin: float, *, lowers_cost: bool) -> None:
        self._problem, self._space, self._high = problem, problem.space, high
        self._margin, self._lowers_cost, self._scale = margin, lowers_cost, 1.0

    def run(self, start: Floats) -> Outcome:
        problem, service = self._problem, self._space.service
        here, slopes = problem.with_slopes(start, of_cost=self._lowers_cost)
        self._scale = abs(here.cost) or 1.0
        best, recent, weight = here, [here], 0.0 if self._lowers_cost else 1.0
        stiffness = self._first_stiffness(here.point, slopes)
        for _ in range(_MOST_STEPS):
            if problem.has_cost and not self._lowers_cost and self._excess(best) < 0:
                break
            shape = self._shape(here.point)
            step, multipliers = self._step(here, slopes, stiffness[service] * shape)
            if self._lowers_cost:
                weight = max(1.5 * multipliers[1:].sum(), weight / 2)
            if self._is_done(here, slopes, step, weight):
                break
            there, new_slopes = problem.with_slopes(
                self._normalised(here.point + step), of_cost=self._lowers_cost
            )
            best = min(best, there, key=self._rank)
            if not self._merit(there, weight) < max(self._merit(one, weight) for one in recent):
                stiffness = 4 * stiffness
                continue
            change = multipliers @ (new_slopes - slopes)
            bent, expected = (self._space.sums(step * v) for v in (change, shape * step))
            measured = np.divide(bent, expected, out=stiffness.copy(), where=expected > 1e-20)
            stiffness = np.clip(measured, stiffness / 3, 10 * stiffness)
            here, slopes, recent = there, new_slopes, [*recent, there][-_REMEMBERED:]
        else:
            return replace(best, is_converged=False)
        return best

    def _excess(self, outcome: Outcome) -> float:
        return float(np.log(outcome.ratio)) + self._margin

    def _rank(self, outcome: Outcome) -> tuple[float, float]:
        if not self._lowers_cost:
            return 0, outcome.ratio
        return max(self._excess(outcome) - self._margin / 4, 0), outcome.cost

    def _merit(self, outcome: Outcome, weight: float) -> float:
        if not self._lowers_cost or outcome.ratio == np.inf:
            return self._excess(outcome)
        return outcome.cost / self._scale + weight * max(self._excess(outcome), 0)

    def _shape(self, point: Floats) -> Floats:
        bending, space = self._problem.bending(point), self._space
        usual = np.exp(space.sums(np.log(bending + 1e-9))[space.service] / space.choices)
        return np.asarray(bending + 0.2 * usual)

    def _first_stiffness(self, point: Floats, slopes: Floats) -> Floats:
        """So that the first step moves shares by about a third of an even one."""
        space = self._space
        pull = np.abs(slopes[1:]).sum(axis=0) + self._lowers_cost * np.abs(slopes[0]) / self._scale
        return space.sums(3 * pull * space.choices + 1e-9) / space.sums(self._shape(point))

    def _step(self, here: Outcome, slopes: Floats, curvature: Floats) -> tuple[Floats, Floats]:
        """The step, and how much each row of `slopes` counts in it."""
        point, space = here.point, self._space
        room = np.minimum(self._high - point, 0.7 * (self._problem.capacity - point))
        step, multipliers = separable_step(
            gradient=self._lowers_cost * slopes[0] / self._scale,
            curvature=curvature,
            low=np.minimum(space.low - point, 0),
            high=np.maximum(room, 0),
            group_ends=space.ends,
            # In place of the cost, the first row is the level below which ratios do not matter.
            levels=np.append(0 if self._lowers_cost else -1e3, np.log(here.ratios) + self._margin),
            slopes=np.vstack([np.zeros_like(point), slopes[1:]]),
            penalty=_PENALTY if self._lowers_cost else 1.0,
        )
        multipliers[0] = self._lowers_cost / self._scale
        return step, multipliers

    def _is_done(self, here: Outcome, slopes: Floats, step: Floats, weight: float) -> bool:
        expected = Outcome(
            here.point, here.cost + slopes[0] @ step, here.ratios * np.exp(slopes[1:] @ step)
        )
        gain = self._merit(here, weight) - self._merit(expected, weight)
        is_outside = self._lowers_cost and self._excess(here) > self._margin / 4
        return bool(np.abs(step).max() < 1e-12 or (gain < self._margin / 300 and not is_outside))

    def _normalised(self, point: Floats) -> Floats:
        point = np.maximum(point, 0)
        return np.asarray(point / self._space.sums(point)[self._space.service])
