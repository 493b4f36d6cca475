"""Cost and latency with their derivatives. Optimisers call this in a loop, so it keeps to lists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError
from cloudrudder.model.application.names import Members
from cloudrudder.model.application.what_if import proportions
from cloudrudder.model.engine.answers import ALL_ENTRIES
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.warnings import overload_message

if TYPE_CHECKING:
    import pandas as pd


MOST_FORWARD = 8
"""Beyond this many inputs, the adjoint is faster than forward mode."""


@dataclass(frozen=True)
class Slopes:
    """The derivatives of one figure."""

    weights: dict[str, float]
    """By the share of each pool or replica, while its siblings give way in proportion."""
    rate: float


@dataclass(frozen=True)
class Gradient:
    cost: float
    latency: float
    d_cost: Slopes
    d_latency: Slopes

    def to_frame(self) -> "pd.DataFrame":
        """One row per weight."""
        import pandas as pd

        return pd.DataFrame({"d_cost": self.d_cost.weights, "d_latency": self.d_latency.weights})


def percentile_level(percentile: float) -> float:
    if not 0.1 <= percentile <= 99.99:
        raise InputError(f"percentile: {percentile} is out of range. Use 0.1 to 99.99, such as 95.")
    return percentile / 100


class Differentiator:
    """Made for one set of prices, by replica, or else for the cost that the model holds."""

    def __init__(self, predictor: Predictor, prices: Floats | None) -> None:
        self._application, self._fluid = predictor.application, predictor.fluid
        self._prices, names = prices, self._application.names
        replicas = [member for service in names.balanced for member in names.services[service]]
        weights = (self._fluid.own.position("weights", replica) for replica in replicas)
        self._positions = np.array([Setting.RATE_POSITION, *weights], np.int64)
        self._replicas = replicas
        self._row_of = {replica: 2 + i for i, replica in enumerate(replicas)}
        self._targets = [
            (names.label(service, name), own, names.services[service])
            for service, targets in names.balanced.items()
            for name, own in targets.items()
        ]

    def __call__(
        self,
        rate: float,
        shares: Sequence[float],
        level: float,
        horizon: float,
        autodiff: str | None = None,
    ) -> Gradient:
        setting = self._fluid.setting(rate, shares)
        costs, latencies = self._with_slopes(setting, level, horizon, autodiff)
        d_cost, d_latency = {}, {}
        for label, own, service in self._targets:
            cost = latency = 0.0
            for member, part in _direction(shares, own, service):
                cost += part * costs[self._row_of[member]]
                latency += part * latencies[self._row_of[member]]
            d_cost[label], d_latency[label] = cost, latency
        return Gradient(
            costs[0], latencies[0], Slopes(d_cost, costs[1]), Slopes(d_latency, latencies[1])
        )

    def _with_slopes(
        self, setting: Setting, level: float, horizon: float, autodiff: str | None
    ) -> tuple[list[float], list[float]]:
        """The cost and the latency, each followed by its derivatives."""
        fluid, prices, questions = self._fluid, self._prices, [(ALL_ENTRIES, level)]
        if autodiff or len(self._positions) <= MOST_FORWARD or horizon < math.inf or prices is None:
            found = fluid.differentiate(setting, questions, horizon, self._positions, autodiff)
            self._require_stable(setting, found.latencies[0, 0], found.utilization[:, 0])
            costs = found.cost if prices is None else prices @ found.in_flight
            assert costs is not None
            return costs.tolist(), found.latencies[0].tolist()
        found, slopes = fluid.steer(setting, questions, np.ones(1), np.empty(0), prices)
        self._require_stable(setting, latency := float(found.latencies[0]), found.utilization)
        by_cost, by_latency = ([one.rate, *one.weights[self._replicas].tolist()] for one in slopes)
        return [float(found.in_flight @ prices), *by_cost], [latency, *by_latency]

    def _require_stable(self, setting: Setting, latency: float, utilization: Floats) -> None:
        if latency == math.inf:
            loads = self._fluid.offered_load(setting)
            message = overload_message(self._application, utilization, loads.slots, loads)
            raise InputError(f"{message} Lower the rate, or move traffic away.")


def _direction(shares: Sequence[float], own: Members, service: Members) -> list[tuple[int, float]]:
    """A change of weights that raises the share of `own` at unit speed."""
    if len(own) == 1 and shares[own[0]] < 0.99:
        # Weights are normalised, so raising one alone already lowers the others in proportion.
        return [(own[0], 1 / (1 - shares[own[0]]))]
    others = tuple(member for member in service if member not in own)
    return [
        (member, sign * part)
        for members, sign in ((own, 1), (others, -1))
        for member, part in zip(members, proportions(shares, members), strict=True)
    ]
