"""The thesis's control law (section 8.2): one gradient step on each balancer's logits w.

    J = Σ price · in_flight + penalty · exp(steepness · (measured - limit)) · predicted latency
    w ← w - c · step_size · ∇J

c is at most 1, and keeps the shares of all balancers together within `max_step` of the old ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.control.observation import Observation
from cloudrudder.model.results import Gradient
from cloudrudder.planning.limits import Limit

Shares = dict[str, dict[str, float]]

_LEAST_ODDS = 0.01
"""Of any share to its service's largest, so that every replica keeps yielding data."""


@dataclass(frozen=True)
class GradientStep:
    step_size: float
    max_step: float
    penalty: float
    steepness: float

    def next_shares(
        self, shares: Shares, seen: Observation, gradient: Gradient, limit: Limit
    ) -> Shares:
        names, excess = seen.application.names, seen.latency(limit) - limit.seconds
        weight = self.penalty * math.exp(min(self.steepness * excess, 100))

        def slope(service: str, target: str) -> float:
            if target not in names.balanced.get(service, ()):
                return 0.0  # it had no request in this window
            label, share = names.label(service, target), shares[service][target]
            by_share = gradient.d_cost.weights[label] + weight * gradient.d_latency.weights[label]
            return share * (1 - share) * by_share

        old = [np.array(list(own.values())) for own in shares.values()]
        moves = [
            -self.step_size * np.array([slope(s, target) for target in own])
            for s, own in shares.items()
        ]
        new = _bounded(old, moves, self.max_step)
        return {
            service: dict(zip(own, values.tolist(), strict=True))
            for (service, own), values in zip(shares.items(), new, strict=True)
        }


def _bounded(old: list[Floats], moves: list[Floats], max_step: float) -> list[Floats]:
    def moved(part: float) -> list[Floats]:
        new = []
        for shares, move in zip(old, moves, strict=True):
            logits = np.log(np.maximum(shares, 1e-9)) + part * move
            odds = np.maximum(np.exp(logits - logits.max()), _LEAST_ODDS)
            new.append(odds / odds.sum())
        return new

    def is_within(part: float) -> bool:
        return bool(np.linalg.norm(np.concatenate(moved(part)) - np.concatenate(old)) <= max_step)

    if is_within(1):
        return moved(1)
    # Far over the limit the gradient is astronomical, so the search is on the exponent.
    low, high = -200.0, 0.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if is_within(math.exp(middle)) else (low, middle)
    return moved(math.exp(low))
