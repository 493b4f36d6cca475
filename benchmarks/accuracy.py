"""Fit 15 minutes of traces from each of 18 random applications, then predict and optimise.

Then see whether default plans hold their limits on 20 more.
"""

import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from math import inf, nan
from pathlib import Path

import numpy as np

import cloudrudder as cr
from benchmarks.reference.applications import (
    FRESH_SEEDS,
    SEEDS,
    random_application,
    unseen_settings,
)
from benchmarks.reference.system import Application
from benchmarks.reference.truth import Reference
from benchmarks.timing import Row
from cloudrudder.runtime.bridges import ready_julia
from cloudrudder.runtime.cache import cache_folder

RECORDED_SECONDS = 900
OPTIMISED_LOAD = 1.2
COST_BASES = ("in-flight", "request")
SCALED_LOAD, LIMIT_OVER_TODAY = 1.6, 1.25
_ERRORS = ("errors", "fluid_errors")


@dataclass(frozen=True)
class Score:
    """Errors and excesses are percentages."""

    errors: list[float]
    fluid_errors: list[float]
    covered: list[bool]
    widths: list[float]
    over_limit: dict[str, float]
    """By what a price is for, where a plan was given."""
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
        if not plan.feasible:
            continue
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
        planned = [one for one in scores if basis in one.over_limit]
        figures |= {
            f"plans declined, priced per {basis}": [100 * (1 - len(planned) / len(scores))],
            f"worst p95 over the limit, priced per {basis}": [
                max((s.over_limit[basis] for s in planned), default=nan)
            ],
            f"worst cost over the grid's, priced per {basis}": [
                max((s.over_cost[basis] for s in planned), default=nan)
            ],
        }
    return [Row(f"{label}: {name}", *map(float, pair), unit="%") for name, pair in figures.items()]


def plan_excesses(
    reference: Reference, application: Application, model: cr.Model
) -> dict[str, float]:
    """By kind of default plan: its true p95 over its limit, in percent. NaN if it was declined.

    Each aim drives its plan up against the limit, which is set without a look at the model.
    """
    limit = LIMIT_OVER_TODAY * reference.run(application).p95
    slo, prices = f"p95={limit}s", {host.name: host.price for host in application.hosts}
    plans = {
        "weights": cr.optimize(model, slo, prices, cost_per="request", rate=application.rate),
        "replicas": cr.optimize(
            model, slo, scale={"*": (1, 12)}, rate=SCALED_LOAD * application.rate
        ),
    }
    settings = {
        kind: application.with_hosts(plan.recommended.rate, plan.weights)
        for kind, plan in plans.items()
        if plan.feasible
    }
    today = {
        service.name: {host.name: host.weight for host in service.hosts}
        for service in application.services
    }
    if highest := cr.capacity(model, slo, weights=today).max_rate:
        settings["capacity"] = application.at(highest, {})
    excesses = {kind: 100 * (reference.run(one).p95 / limit - 1) for kind, one in settings.items()}
    return dict.fromkeys([*plans, "capacity"], nan) | excesses


def plan_summary(excesses: list[dict[str, float]]) -> list[Row]:
    rows = []
    for kind in excesses[0]:
        given = np.array([one[kind] for one in excesses if not np.isnan(one[kind])])
        figures = {
            "declined": 100 * (1 - len(given) / len(excesses)),
            "that hold their limit": 100 * np.mean(given <= 0),
            "median p95 over the limit": np.median(given),
            "worst p95 over the limit": given.max(),
        }
        rows += [
            Row(f"fresh seeds, {kind}: {name}", float(value), unit="%")
            for name, value in figures.items()
        ]
    return rows


def run() -> list[Row]:
    scores: dict[str, list[Score]] = {}
    excesses = []
    with (
        closing(Reference(ready_julia().executable, cache_folder() / "accuracy")) as reference,
        tempfile.TemporaryDirectory() as folder,
    ):

        def fitted(application: Application) -> cr.Model:
            reference.record(application, RECORDED_SECONDS, traces := Path(folder) / "traces.json")
            return cr.fit(cr.read_traces(traces))

        for application in map(random_application, SEEDS):
            one = score(reference, application, fitted(application))
            scores.setdefault(application.kind, []).append(one)
            print(
                f"seed {application.seed}: errors {np.round(one.errors, 1)}%, "
                f"over the limit {one.over_limit}, over the least cost {one.over_cost}",
                file=sys.stderr,
            )
        for application in map(random_application, FRESH_SEEDS):
            excesses.append(plan_excesses(reference, application, fitted(application)))
            shown = {kind: round(excess, 1) for kind, excess in excesses[-1].items()}
            print(f"seed {application.seed}: over the limit {shown}", file=sys.stderr)
    rows = [row for kind, own in scores.items() for row in summary(kind, own)]
    return rows + plan_summary(excesses)
