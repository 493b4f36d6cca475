"""Cost and latency with their derivatives. Optimisers call this in a loop, so it keeps to lists."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cloudrudder.errors import InputError
from cloudrudder.model.caveats import overload_message
from cloudrudder.model.fluid import ALL_ENTRIES
from cloudrudder.model.names import Members
from cloudrudder.model.predictor import Predictor
from cloudrudder.model.results import Gradient, Slopes
from cloudrudder.model.setting import proportions


class Differentiator:
    """Made for one set of prices."""

    def __init__(self, predictor: Predictor, cost: Mapping[str, float]) -> None:
        self._application, self._fluid = predictor.application, predictor.fluid
        self.cost, names = dict(cost), self._application.names
        replicas = [member for service in names.balanced for member in names.services[service]]
        self._positions = np.array(
            [0, *(self._fluid.weights.start + r for r in replicas)], np.int64
        )
        self._row_of = {replica: 2 + i for i, replica in enumerate(replicas)}
        self._targets = [
            (names.label(service, name), own, names.services[service])
            for service, targets in names.balanced.items()
            for name, own in targets.items()
        ]
        self._prices = names.prices(cost)

    def __call__(
        self, rate: float, shares: Sequence[float], level: float, horizon: float
    ) -> Gradient:
        fluid, query = self._fluid, np.array([horizon, ALL_ENTRIES, level])
        rows = fluid.differentiate(fluid.setting(rate, shares), query, self._positions)
        latencies = rows[:, -1].tolist()
        if latencies[0] == math.inf:
            message = overload_message(self._application, rows[0, fluid.utilization].tolist())
            raise InputError(f"{message} Lower the rate, or move traffic away.")
        costs = rows[:, fluid.in_flight].dot(self._prices).tolist()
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
