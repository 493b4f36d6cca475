"""Cost, p95 and their gradient by the weights, with new weights for every call."""

import importlib.util
import statistics
import sys
from functools import partial

import numpy as np

import cloudrudder as cr
from benchmarks.timing import Row, timings

PRICES = {"b1": 3.0, "b2": 2.0, "b3": 1.0}
HORIZON = 5.0
"""The thesis takes the state after this many seconds as the stationary one."""
_ROUNDS, _PEER_CALLS = 10, 5


def ours(model: cr.Model, horizon: float | None, weights: dict[str, float]) -> list[float]:
    gradient = model.gradient(weights=weights, cost=PRICES, horizon=horizon)
    slopes = [*gradient.d_cost.weights.values(), *gradient.d_latency.weights.values()]
    return [gradient.cost, gradient.latency, *slopes]


def random_weights(random: np.random.Generator, count: int) -> list[dict[str, float]]:
    return [
        dict(zip(PRICES, row, strict=True)) for row in random.dirichlet([8] * 3, count).tolist()
    ]


def run() -> list[Row]:
    model, random, peer = cr.examples.three_backends(), np.random.default_rng(0), None
    if importlib.util.find_spec("diffrax"):
        from benchmarks.diffrax_peer import compile_peer

        peer = compile_peer(model.to_dict(), PRICES, HORIZON)
    else:
        print("diffrax is not installed: pip install -e '.[bench]'", file=sys.stderr)

    rows = []
    for name, horizon, calls in (
        ("closed form", None, 500),
        ("both integrate the ODE", HORIZON, 25),
    ):
        own = partial(ours, model, horizon)
        for weights in random_weights(random, 3):
            numbers = own(weights)
            if peer:
                np.testing.assert_allclose(numbers, peer(weights), rtol=1e-4, atol=1e-5)
        # In turns, so that a machine whose speed drifts treats both alike.
        own_seconds, peer_seconds = [], []
        for _ in range(_ROUNDS):
            own_seconds += timings(own, random_weights(random, calls))
            peer_seconds += timings(peer, random_weights(random, _PEER_CALLS)) if peer else []
        peer_median = statistics.median(peer_seconds) if peer else None
        rows.append(
            Row(
                f"gradient, {name}, vs diffrax (Tsit5, compiled)",
                statistics.median(own_seconds),
                peer_median,
            )
        )
    return rows
