"""The cost and the limited latencies around a plan, by the very check that it passed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError
from cloudrudder.model.predict.by_simulation import SimulatingPredictor
from cloudrudder.model.predict.prediction import Prediction
from cloudrudder.planning.capacity import max_rate
from cloudrudder.planning.plan import Plan, problem_of
from cloudrudder.planning.search.costs import Prices
from cloudrudder.planning.search.problem import Outcome, Problem
from cloudrudder.report.changes import services_by_change
from cloudrudder.report.intervals import Uncertain

_STEPS, _FEW_STEPS = 8, 4
_MANY_EVENTS = 150
"""In one request. Beyond this, each point takes most of a second."""
_FULL = 0.95
"""Curves end at this utilisation, where simulations get long and latency is off the chart."""
_OFF_THE_CHART = 1.5
_LEAST_RATIO = 0.1
"""For interpolation. That of a limit on failures is 0 until some fail."""
_BEYOND_THE_EDGE = 1.2
_MOST_LOAD = 8
"""Times the plan's rate."""


class _Point(NamedTuple):
    outcome: Outcome
    figures: Floats

    @classmethod
    def checked(cls, problem: Problem, point: Floats) -> "_Point":
        return cls(problem.verified(point), problem.check(point).figures)


@dataclass(frozen=True, eq=False)
class Curve:
    """Infinite under overload."""

    x: Floats
    cost: Floats
    ratios: Floats
    """[point, limit]: at most 1 meets it."""
    figures: Floats
    """Likewise, in the unit of the limit."""

    @classmethod
    def through(cls, points: dict[float, _Point]) -> "Curve":
        x = sorted(points)
        outcomes, figures = zip(*(points[one] for one in x), strict=True)
        costs, ratios = [one.cost for one in outcomes], [one.ratios for one in outcomes]
        return cls(*map(np.array, (x, costs, ratios, figures)))

    @property
    def is_overloaded(self) -> bool:
        """All along."""
        return not np.isfinite(self.ratios).any()

    def broken(self) -> list[tuple[float, float]]:
        """The ranges of x in which a limit breaks, by interpolation."""
        # Near overload it is the reciprocal of a latency that is linear.
        room = 1 / np.maximum(self.ratios.max(axis=1), _LEAST_RATIO) - 1
        edges = [self.x[0]] if room[0] < 0 else []
        for i in np.flatnonzero(np.diff(room < 0)):
            part = room[i] / (room[i] - room[i + 1])
            edges.append(self.x[i] + part * (self.x[i + 1] - self.x[i]))
        edges += [self.x[-1]] if room[-1] < 0 else []
        return list(zip(edges[::2], edges[1::2], strict=True))


@dataclass(frozen=True, eq=False)
class WeightSweep:
    """One share varies, and its siblings give way in proportion. All else is as in the plan."""

    service: str
    target: str
    curve: Curve
    has_cost: bool
    passes_today: bool
    """Whether today's setting is on the curve."""


@dataclass(frozen=True, eq=False)
class LoadSweep:
    planned: Curve
    today: Curve | None
    """None if the plan changes nothing."""
    has_cost: bool


class Sweeper:
    def __init__(self, plan: Plan) -> None:
        self._plan, self.planned = plan, problem_of(plan, min_share=None, max_change=None)
        self.today = Problem(self.planned.inputs)
        after, space = self.planned.predictor, self.planned.space
        self._names = after.application.names
        self._targets = [(s, name) for s in space.services for name in self._names.targets[s]]
        self.is_slow = isinstance(after, SimulatingPredictor) and (
            after.simulator.events > _MANY_EVENTS or len(self._names.labels) > _MANY_EVENTS
        )
        self._point = space.point_of(plan.recommended.weights)
        # A cost function may have been lost to pickling, or give other answers by now.
        here = self.planned.verified(self._point)
        self.knows_cost = plan.cost is None or math.isclose(here.cost, plan.cost, rel_tol=0.01)
        self._has_cost = self.knows_cost and self.planned.has_cost
        self._steps = _FEW_STEPS if self.is_slow else _STEPS

    def telling_targets(self) -> list[tuple[str, str]]:
        """Of each service with weights, its pool or replica that moves most.

        Those whose move changes the cost come first, and then the larger moves.
        """
        cost, priced = self.planned.cost, set()
        if isinstance(cost, Prices):
            priced = {
                self._names.service_of[i] for i in np.flatnonzero(cost.in_flight + cost.share)
            }
        ranked = services_by_change(self._plan)
        ranked.sort(key=lambda one: not (one.moved and one.service in priced))
        return [
            (one.service, max(self._usual_targets(one.service), key=one.move))
            for one in ranked
            if one.service in self.planned.space.services
        ]

    def target_named(self, name: str) -> tuple[str, str]:
        """A pool or replica, or a service for its most telling one."""
        service = self._names.service_of[(members := self._names.members(name, "name"))[0]]
        if service not in self.planned.space.services:
            raise InputError(f"name: {service} has no weights to choose. Name one that has.")
        if name in self._names.services:
            return service, dict(self.telling_targets())[service]
        targets = self._names.targets[service]
        return service, next(target for target in targets if members[0] in targets[target])

    def _usual_targets(self, service: str) -> list[str]:
        """The model has an odd replica serve its requests, so its curve would invite traffic."""
        replicas = self.planned.predictor.application.replicas
        targets = self._names.targets[service]
        usual = [name for name, own in targets.items() if not any(replicas[m].is_odd for m in own)]
        return usual or list(targets)

    def against_weight(self, service: str, target: str) -> WeightSweep:
        problem, plan = self.planned, self._plan
        point, own = self._point, self._targets.index((service, target))
        siblings = problem.space.service == problem.space.service[own]
        siblings[own] = False
        parts = point[siblings] if point[siblings].any() else np.ones(siblings.sum())

        def moved(share: float) -> Floats:
            other = point.copy()
            other[own], other[siblings] = share, (1 - share) * parts / parts.sum()
            return other

        members, share = list(self._names.services[service]), float(point[own])
        before = plan.today.weights[service].get(target, share)
        carried = [
            one
            for one in np.linspace(0, 1, 101).tolist()
            if problem.surrogate.cautious.utilization(problem.setting(moved(one)))[members].max()
            < _FULL
        ]
        grid = np.linspace(min([share, *carried]), max([share, *carried]), self._steps + 1)
        curve = _walk(lambda x: _Point.checked(problem, moved(x)), share, grid, also=before)
        passes_today = plan._resized is plan._inputs.model and np.allclose(
            moved(before), self.today.space.point_of(plan.today.weights), rtol=0, atol=1e-4
        )
        return WeightSweep(service, target, curve, self._has_cost, passes_today)

    @cached_property
    def highest_load(self) -> Uncertain:
        """What `capacity` gives for the plan's setting."""
        plan, inputs = self._plan, self._plan._inputs
        model = plan._resized.replace(weights=plan.weights) if plan.changed else plan._resized
        rate, (low, high) = max_rate(model, inputs.asked, plan.confidence, inputs.method)
        # Its grid of rates may step over the plan's own, which has passed the same check.
        rate = max(rate, plan.recommended.rate) if plan.feasible else rate
        return Uncertain(rate, (low, max(high, rate)))

    def against_load(self) -> LoadSweep:
        plan = self._plan
        today = self._load_curve(self.today, plan.today) if plan.changed else None
        planned = self._load_curve(self.planned, plan.recommended, self.highest_load.value)
        return LoadSweep(planned, today, self._has_cost)

    def _load_curve(self, problem: Problem, prediction: Prediction, edge: float = 0) -> Curve:
        """It has a point at `edge`, so that the shading begins at the highest load."""
        point = problem.space.point_of(prediction.weights)

        def at(rate: float) -> _Point:
            outcome, figures = _Point.checked(problem.varied(rate=rate), point)
            # The default limit on failures binds the plan, and not the load.
            asked = outcome.ratios[: len(problem.inputs.asked)]
            return _Point(replace(outcome, ratios=asked), figures)

        busiest = problem.surrogate.cautious.loads(problem.setting(point)).peak
        full = problem.rate / max(busiest, 1 / _MOST_LOAD)
        # Closer together where the curve bends, and then just into overload.
        levels = np.append(_FULL * (1 - np.linspace(0.97, 0, self._steps + 1) ** 1.4), 1.001)
        grid = full * levels if busiest > 1 / _MOST_LOAD else full * levels[:-1]
        if problem.predictor.application.sheds_load and grid[-1] <= edge < math.inf:
            grid = np.append(grid, _BEYOND_THE_EDGE * edge)  # refusals keep it within the limits
        also = edge if 0 < edge < grid[-1] else None
        return _walk(at, problem.rate, grid, also=also, stops_below=False)


def _walk(
    at: Callable[[float], _Point],
    start: float,
    grid: Floats,
    *,
    also: float | None = None,
    stops_below: bool = True,
) -> Curve:
    """From `start` out to both ends of the grid, or until the latency leaves the chart."""
    found = {x: at(x) for x in {start, start if also is None else also}}
    gap = np.diff(grid).min() / 3
    first, *inner, last = grid.tolist()
    free = [first, *(x for x in inner if all(abs(x - taken) > gap for taken in found)), last]
    finite = [one.ratio for one, _ in found.values() if math.isfinite(one.ratio)]
    ceiling = _OFF_THE_CHART * max([1, *finite])

    def follow(xs: Iterable[float], ceiling: float) -> None:
        for x in xs:
            found[x] = at(x)
            if found[x].outcome.ratio > ceiling:
                return

    follow((x for x in free if x > start), ceiling)
    is_bounded = stops_below and math.isfinite(found[start].outcome.ratio)
    follow((x for x in reversed(free) if x < start), ceiling if is_bounded else math.inf)
    return Curve.through(found)
