"""The objective and the limits at a point, with their gradients."""

import math
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError
from cloudrudder.model.fluid import make_query
from cloudrudder.model.predictor import Predictor
from cloudrudder.planning.balancers import Balancers
from cloudrudder.planning.costs import CostFunction, Prices
from cloudrudder.planning.limits import Limit

_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Outcome:
    point: Floats
    cost: float
    """Without prices, the strain."""
    strains: Floats
    """Each limited latency over its limit. At most 1 meets it."""

    @property
    def strain(self) -> float:
        return float(self.strains.max())


class Problem:
    def __init__(
        self,
        predictor: Predictor,
        rate: float,
        balancers: Balancers,
        limits: list[Limit],
        cost: Prices | CostFunction | None,
    ) -> None:
        self.predictor, self.rate, self.balancers, self.cost = predictor, rate, balancers, cost
        entries = [predictor.entry_number(limit.entry, f"--slo {limit.label}") for limit in limits]
        self.query = make_query(
            [(n, limit.level) for n, limit in zip(entries, limits, strict=True)]
        )
        self.fluid, self.limits = predictor.fluid, limits
        self._seconds = np.array([limit.seconds for limit in limits])

    def setting(self, point: Floats) -> Floats:
        return self.fluid.setting(self.rate, self.balancers.shares(point))

    def full_utilization(self) -> Floats:
        """For each target, that of its busiest replica if it got all of its service's traffic."""
        balancers = self.balancers
        even = 1 / balancers.choices
        levels = np.array(self.predictor.utilization(self.setting(even)))
        return np.asarray((levels[:, None] * (balancers.spread > 0)).max(axis=0) / even, float)

    def outcome(self, point: Floats, setting: Floats | None = None) -> Outcome:
        """`setting` replaces the point's own, to try the point under another fit."""
        setting = self.setting(point) if setting is None else setting
        answers = self.fluid.evaluate(setting, self.query)
        strains = answers[self.fluid.latencies] / self._seconds
        if self.cost is None or not np.isfinite(strains).all():
            cost = float(strains.max())
        elif isinstance(self.cost, Prices):
            cost = self.cost.cost(answers[self.fluid.in_flight], setting[self.fluid.weights])
        else:
            cost = self._users_cost(self.cost, setting)
        return Outcome(point, cost, strains)

    def _users_cost(self, function: CostFunction, setting: Floats) -> float:
        cost = float(function(self.predictor.predict_setting(setting, interval=False)))
        if not math.isfinite(cost):
            raise InputError(
                f"cost: the function gave {cost} for a stable prediction. Return a finite number."
            )
        return cost

    def slopes(self, point: Floats, *, with_cost: bool) -> tuple[Floats, Floats]:
        """The gradients of the cost and of the strains, at a point that sums to 1 by service."""
        fluid, balancers = self.fluid, self.balancers
        positions = fluid.weights.start + balancers.replicas
        by_replica = fluid.differentiate(self.setting(point), self.query, positions)[1:]
        rows = balancers.spread[balancers.replicas].T @ by_replica
        strains = (rows[:, fluid.latencies] / self._seconds).T
        if isinstance(self.cost, Prices):
            by_population = rows[:, fluid.in_flight] @ self.cost.in_flight
            return by_population + self.cost.share @ balancers.spread, strains
        return self._cost_differences(point) if with_cost else np.zeros_like(point), strains

    def _cost_differences(self, point: Floats) -> Floats:
        """A Python function has no exact gradient, so move a little traffic to each target."""
        here, membership = self.outcome(point).cost, self.balancers.membership
        moved = point + _DIFFERENCE_STEP * np.eye(len(point))
        moved /= moved @ membership.T @ membership
        return np.array([(self.outcome(near).cost - here) / _DIFFERENCE_STEP for near in moved])
