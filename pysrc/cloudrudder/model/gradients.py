"""Cost and latency with their derivatives. Optimisers call this in a loop, so it keeps to lists."""

import math
from collections.abc import Sequence
from operator import mul

import numpy as np

from cloudrudder.errors import InputError
from cloudrudder.model.caveats import overload_message
from cloudrudder.model.fluid import ALL_ENTRIES
from cloudrudder.model.predictor import Predictor
from cloudrudder.model.results import Gradient, Slopes
from cloudrudder.model.setting import proportions


class Differentiator:
    def __init__(self, predictor: Predictor) -> None:
        self._application, self._fluid = predictor.application, predictor.fluid
        names = self._application.names
        balanced = {s: targets for s, targets in names.targets.items() if len(targets) > 1}
        replicas = [member for service in balanced for member in names.services[service]]
        self._positions = np.array([0, *(self._fluid.weights.start + r for r in replicas)], np.int64)
        self._row_of = {replica: 2 + i for i, replica in enumerate(replicas)}
        self._targets = [
            (names.label(service, name), own, tuple(m for m in names.services[service] if m not in own))
            for service, targets in balanced.items()
            for name, own in targets.items()
        ]

    def __call__(
        self, rate: float, shares: Sequence[float], prices: dict[int, float], level: float, horizon: float
    ) -> Gradient:
        fluid = self._fluid
        query = np.array([horizon, ALL_ENTRIES, level])
        rows = fluid.differentiate(fluid.setting(rate, shares), query, self._positions).tolist()
        if math.isinf(rows[0][-1]):
            message = overload_message(self._application, rows[0][fluid.utilization])
            raise InputError(f"{message} Lower the rate, or move traffic away.")
        by_replica = [prices.get(replica, 0.0) for replica in range(len(shares))]
        costs = [sum(map(mul, by_replica, row[fluid.in_flight])) for row in rows]
        d_cost, d_latency = {}, {}
        for label, own, others in self._targets:
            cost = latency = 0.0
            for members, sign in ((own, 1), (others, -1)):
                for member, part in zip(members, proportions(shares, members), strict=True):
                    row = self._row_of[member]
                    cost += sign * part * costs[row]
                    latency += sign * part * rows[row][-1]
            d_cost[label], d_latency[label] = cost, latency
        return Gradient(costs[0], rows[0][-1], Slopes(d_cost, costs[1]), Slopes(d_latency, rows[1][-1]))
