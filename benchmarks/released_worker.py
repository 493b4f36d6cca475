"""The jobs of `released.py`, in whichever version of cloudrudder is first on the path.

Each line of input names a job, and is answered with its seconds and the p95 that it found.
"""

import sys
import time
from functools import cache

import cloudrudder as cr


@cache
def fitted() -> cr.Model:
    return cr.fit(cr.read_traces(sys.argv[1]))


def simulate(turn: int) -> float:
    return fitted().simulate(requests=2_000_000, seed=turn).latency.p95


def predict(turn: int) -> float:
    """At rates that were not asked before, since answers are remembered."""
    return [fitted().predict(rate + turn / 100) for rate in range(13, 23)][-1].latency.p95


def optimize(_: int) -> float:
    plan = cr.optimize(
        cr.fit(cr.read_traces(sys.argv[1])), "p95=600ms", {"b1": 3, "b2": 2, "b3": 1}
    )
    return plan.recommended.latency.p95


for turn, line in enumerate(sys.stdin):
    job = {"simulate": simulate, "predict": predict, "optimize": optimize}[line.strip()]
    began = time.perf_counter()
    p95 = job(turn)
    print(time.perf_counter() - began, p95, flush=True)
