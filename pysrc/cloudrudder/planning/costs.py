"""What a setting costs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.model.application import Application
from cloudrudder.model.results import Prediction

CostFunction = Callable[[Prediction], float]
COST_BASES = ("in-flight", "request", "replica")


@dataclass(frozen=True, eq=False)
class Prices:
    """cost = in_flight · requests in flight + share · shares + fixed. The arrays are by replica."""

    in_flight: Floats
    share: Floats
    fixed: float = 0.0

    def cost(self, in_flight: Floats, shares: Floats) -> float:
        return float(self.in_flight @ in_flight + self.share @ shares + self.fixed)


def resolve_cost(
    application: Application,
    cost: Mapping[str, float] | CostFunction | None,
    cost_per: str,
    rate: float,
) -> Prices | CostFunction | None:
    """None where there is no cost, so that the aim is the lowest latency."""
    if cost_per not in COST_BASES:
        raise unknown_name("--cost-per", "basis", cost_per, COST_BASES)
    if callable(cost):
        return cost
    if not cost:
        return None
    if not isinstance(cost, Mapping):
        raise InputError(
            'cost: give prices by name, such as {"b1": 3}, or a function of a prediction.'
        )
    prices = application.names.prices(cost)
    nothing = np.zeros_like(prices)
    if cost_per == "in-flight":
        return Prices(prices, nothing)
    if cost_per == "request":
        requests = [rate * application.visits[replica.service] for replica in application.replicas]
        return Prices(nothing, prices * requests)
    return Prices(nothing, nothing, float(prices.sum()))
