"""Fit 15 minutes of traces from each of 18 random applications, then predict and optimise."""

import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np

import cloudrudder as cr
from benchmarks.reference.applications import (
    SEEDS,
    Application,
    random_application,
    unseen_settings,
)
from benchmarks.reference.truth import Reference
from benchmarks.timing import Row
from cloudrudder.runtime.bridges import ready_julia
from cloudrudder.runtime.cache import cache_folder

RECORDED_SECONDS = 900
OPTIMISED_LOAD = 1.2
COST_BASES = ("in-flight", "request")
_ERRORS = ("errors", "fluid_errors")


@dataclass(frozen=True)
class Score:
    """Errors and excesses are percentages."""

    errors: list[float]
    fluid_errors: list[float]
    covered: list[bool]
    widths: list[float]
    over_limit: dict[str, float]
    over_cost: dict[str, float]


def score(reference: Reference, application: Application, model: cr.Model) -> Score:
    errors: dict[str, list[float]] = {"auto": [], "fluid": []}
    covered, widths = [], []
    for setting in unseen_settings(application):
        truth = reference.run(setting).p95
        for method, found in errors.items():
            prediction = model.predict(setting.rate, setting.weights, method=method)
            found.append(100 * (prediction.latency.p95 / truth - 1) if prediction.latency else inf)
            if method == "auto":
                interval = prediction.latency_interval
                low, high = interval.p95 if interval else (inf, inf)
                covered.append(low <= truth <= high)
                widths.append(100 * (high - low) / truth if interval else inf)

    busier = application.at(OPTIMISED_LOAD * application.rate, {})
    prices, over_limit, over_cost = {host.name: host.price for host in busier.hosts}, {}, {}
    for basis in COST_BASES:
        goal = reference.goal(busier, basis)
        plan = cr.optimize(model, f"p95={goal.limit}s", prices, cost_per=basis, rate=busier.rate)
        weights = {name: share for own in plan.weights.values() for name, share in own.items()}
        result = reference.run(busier.at(busier.rate, weights))
        over_limit[basis] = round(100 * (result.p95 / goal.limit - 1), 1)
        over_cost[basis] = round(100 * (result.costs[basis] / goal.least_cost - 1), 1)
    return Score(errors["auto"], errors["fluid"], covered, widths, over_limit, over_cost)


def summary(label: str, scores: list[Score]) -> list[Row]:
    def quantile(field: str, level: float) -> float:
        values = np.abs([getattr(one, field) for one in scores])
        return float(np.quantile(values, level, method="inverted_cdf"))

    figures = {
        "median p95 error, vs the fluid model": [quantile(f, 0.5) for f in _ERRORS],
        "90th-percentile p95 error, vs the fluid model": [quantile(f, 0.9) for f in _ERRORS],
        "intervals that cover the truth": [100 * np.mean([one.covered for one in scores])],
        "median width of an interval": [quantile("widths", 0.5)],
    }
    for basis in COST_BASES:
        figures |= {
            f"worst p95 over the limit, priced per {basis}": [
                max(s.over_limit[basis] for s in scores)
            ],
            f"worst cost over the grid's, priced per {basis}": [
                max(s.over_cost[basis] for s in scores)
            ],
        }
    return [Row(f"{label}: {name}", *map(float, pair), unit="%") for name, pair in figures.items()]


def run() -> list[Row]:
    scores: dict[str, list[Score]] = {}
    with (
        closing(Reference(ready_julia().executable, cache_folder() / "accuracy")) as reference,
        tempfile.TemporaryDirectory() as folder,
    ):
        for application in map(random_application, SEEDS):
            reference.record(application, RECORDED_SECONDS, traces := Path(folder) / "traces.json")
            one = score(reference, application, cr.fit(cr.read_traces(traces)))
            scores.setdefault(application.kind, []).append(one)
            print(
                f"seed {application.seed}: errors {np.round(one.errors, 1)}%, "
                f"over the limit {one.over_limit}, over the least cost {one.over_cost}",
                file=sys.stderr,
            )
    return [row for kind, own in scores.items() for row in summary(kind, own)]
