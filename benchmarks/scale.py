"""A whole `optimize` and `capacity` on 100 services with 10 replicas each, and on 10 or 1,000."""

import json
import resource
import subprocess
import sys
import time
from typing import Any

import numpy as np

import cloudrudder as cr
from benchmarks.timing import Row

RATE, REPLICAS = 100, 10
_CUT_OFF = 240
CASES: dict[str, dict[str, Any]] = {
    "weights": {"cost_per": "request"},
    "weights on the fluid model alone": {"cost_per": "request", "method": "fluid"},
    "counts and weights": {"scale": {"*": (2, 20)}},
}


def application(services: int) -> tuple[cr.Model, dict[str, float]]:
    """A tree in which each service calls up to three, at once or in turn. And random prices."""
    random, tables, prices = np.random.default_rng(0), {}, {}
    for number in range(services):
        replicas = {
            f"s{number}-{i}": {
                "cores": int(random.choice([1, 2, 4])),
                "speed": random.uniform(0.7, 1.4),
            }
            for i in range(REPLICAS)
        }
        for name, replica in replicas.items():
            replica["weight"], prices[name] = replica["cores"], random.uniform(1, 4)
        work = {"mean": 0.25 * sum(r["cores"] for r in replicas.values()) / RATE, "cv": 1.2}
        calls = [
            {"call": f"s{callee}"}
            for callee in range(3 * number + 1, min(3 * number + 4, services))
        ]
        groups: list[Any] = [{"parallel": calls}] if calls and number % 2 else calls
        tables[f"s{number}"] = {"replicas": replicas, "steps": [work, *groups, work]}
    tables["s0"]["rate"] = RATE
    links = [
        {"from": f"s{(n - 1) // 3}", "to": f"s{n}", "delay": "1ms"} for n in range(1, services)
    ]
    return cr.Model.from_dict({"services": tables, "links": links}), prices


def measure(services: int, case: str) -> None:
    """In a process of its own, for its memory. A limit near today's p95 binds in every case."""
    model, prices = application(services)
    limit = 1.1 * model.predict(method=CASES[case].get("method", "auto")).latency.p95  # type: ignore[union-attr]
    began = time.perf_counter()
    plan = cr.optimize(application(services)[0], f"p95={limit}s", prices, **CASES[case])
    seconds = time.perf_counter() - began
    if not (plan.feasible and plan.cost and plan.today_cost):
        raise RuntimeError(plan.reason)
    saving, part = 1 - plan.cost / plan.today_cost, plan.limits[0].recommended / limit
    print(json.dumps([seconds, peak_megabytes(), 100 * saving, 100 * part]))


def measure_capacity(services: int) -> None:
    """For the same model and limit as `optimize` of the weights."""
    limit = 1.1 * application(services)[0].predict().latency.p95  # type: ignore[union-attr]
    began = time.perf_counter()
    found = cr.capacity(application(services)[0], f"p95={limit}s")
    seconds, lowest = time.perf_counter() - began, min(found.without_one.values())
    print(json.dumps([seconds, 100 * lowest / found.max_rate]))


def peak_megabytes() -> float:
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def apart(call: str) -> Any:
    code = f"from benchmarks import scale; scale.{call}"
    return json.loads(subprocess.check_output([sys.executable, "-c", code], timeout=_CUT_OFF))


def largest_rows(label: str, seconds_for_100: float) -> list[Row]:
    try:
        seconds, peak, *_ = apart(f"measure(1000, {label!r})")
    except subprocess.TimeoutExpired:
        return [Row(f"{label}: 100 services, vs 1,000, cut off", seconds_for_100, _CUT_OFF)]
    return [
        Row(f"{label}: 100 services, vs 1,000", seconds_for_100, seconds),
        Row(f"{label}: peak memory for 1,000, no peer", peak, unit="MB"),
    ]


def run() -> list[Row]:
    rows, large = [], {}
    for label in CASES:
        small, large[label] = (apart(f"measure({n}, {label!r})") for n in (10, 100))
        seconds, peak, saving, part = large[label]
        rows += [
            Row(f"{label}: 10 services, vs 100", small[0], seconds),
            Row(f"{label}: peak memory for 100, no peer", peak, unit="MB"),
            Row(f"{label}: saving for 100, no peer", saving, unit="%"),
            Row(f"{label}: p95 as a part of the limit, no peer", part, unit="%"),
        ]
    (few, _), (seconds, lowest) = (apart(f"measure_capacity({n})") for n in (10, 100))
    return [
        *rows,
        Row("capacity: 10 services, vs 100", few, seconds),
        Row("weights for 100 services, vs capacity", large["weights"][0], seconds),
        Row("capacity: worst loss as a part of the rate, no peer", lowest, unit="%"),
        *(row for label in list(CASES)[:2] for row in largest_rows(label, large[label][0])),
    ]
