"""A 90% interval for each figure that the page prints."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.display import FIGURES
from cloudrudder.model.engine.answers import middle_90
from cloudrudder.model.predict.prediction import EntryPrediction, Prediction
from cloudrudder.planning.plan import Plan
from cloudrudder.planning.search.costs import Prices
from cloudrudder.planning.search.least_request import LeastRequest, least_request_problem
from cloudrudder.planning.search.limits import FailureLimit
from cloudrudder.planning.search.problem import Problem
from cloudrudder.report.changes import plan_label

Latencies = Prediction | EntryPrediction | LeastRequest


@dataclass(frozen=True)
class Uncertain:
    value: float
    interval: tuple[float, float] | None = None
    """Its ends are equal if the figure is exact. None if nothing is known of it."""

    def span(self, shown: Callable[[float], str]) -> str:
        """Empty if there is no interval, or its ends look the same."""
        low, high = map(shown, self.interval or (self.value, self.value))
        if low == high:
            return ""
        if self.interval and (self.interval[0] < 0 or math.isinf(self.interval[1])):
            return f"{low} to {high}"
        value, _, unit = low.partition(" ")
        return f"{value if high.endswith(' ' + unit) else low}\N{EN DASH}{high}"


class ReplicaFigures(NamedTuple):
    cores: Uncertain
    utilization: Uncertain


@dataclass(frozen=True, eq=False)
class Column:
    """The figures of one setting."""

    latencies: Prediction | LeastRequest
    limited: list[Uncertain]
    """By limit: the central figure."""
    checked: list[float]
    """By limit: the figure at the plan's confidence."""
    cost: Uncertain | None
    drawn_costs: Floats | None
    """Under each of the other fits that the data allows. Settings get the same fits."""
    replicas: dict[str, ReplicaFigures]


def columns_of(
    plan: Plan, today: Problem, planned: Problem, *, knows_cost: bool
) -> dict[str, Column]:
    """By label. A plan that changes nothing is today's setting."""

    def column(
        problem: Problem, own: Prediction | LeastRequest, cost: float | None, checked: list[float]
    ) -> Column:
        space = problem.space
        point = space.point_of(own.weights) if isinstance(own, Prediction) else space.today
        drawn = _drawn_costs(problem, point, cost) if cost is not None and knows_cost else None
        return Column(
            own,
            _limited(problem, point, own),
            checked,
            None if cost is None else _among(cost, drawn),
            drawn,
            _replicas(problem, point, own) if isinstance(own, Prediction) else {},
        )

    before, after = zip(*((one.today, one.recommended) for one in plan.limits), strict=True)
    columns = {}
    if plan.changed:
        columns["today"] = column(today, plan.today, plan.today_cost, list(before))
    columns[plan_label(plan)] = column(planned, plan.recommended, plan.cost, list(after))
    if (free := plan.least_request) and (problem := least_request_problem(planned)):
        columns["least request"] = column(problem, free, free.cost, list(free.limited))
    return columns


def latency(own: Latencies, figure: str) -> Uncertain:
    """One of `FIGURES`."""
    return Uncertain(
        getattr(own.latency, figure, math.inf), getattr(own.latency_interval, figure, None)
    )


def saving(today: Column, planned: Column) -> Uncertain | None:
    """As a part of today's cost. None where that means nothing."""
    if not (today.cost and planned.cost):
        return None
    if not 0 < today.cost.value < math.inf or math.isinf(planned.cost.value):
        return None
    drawn = None
    if today.drawn_costs is not None and planned.drawn_costs is not None:
        with np.errstate(invalid="ignore", divide="ignore"):
            parts = 1 - planned.drawn_costs / today.drawn_costs
        drawn = np.where(np.isnan(parts), 0, parts)  # a fit that overloads both prefers neither
    found = _among(1 - planned.cost.value / today.cost.value, drawn)
    return found if np.isfinite(found.interval or 0).all() else None


def _among(value: float, drawn: Floats | None) -> Uncertain:
    return Uncertain(value, None if drawn is None else _ends(value, drawn))


def _ends(value: float, drawn: Floats) -> tuple[float, float]:
    low, high = middle_90(drawn).tolist()
    return min(low, value), max(high, value)


def _drawn_costs(problem: Problem, point: Floats, cost: float) -> Floats | None:
    """The fluid model's under each fit, scaled as its own is to `cost`."""
    is_fixed = isinstance(problem.cost, Prices) and not problem.cost.in_flight.any()
    if is_fixed or not problem.predictor.recording:
        return np.array([cost])
    settings = list(problem.predictor.redrawn(problem.setting(point)))
    if not settings or math.isinf(cost) or math.isinf(own := problem.outcome(point).cost):
        return None
    drawn = np.array([problem.outcome(point, setting).cost for setting in settings])
    return np.asarray(drawn * cost / own if own * cost > 0 else drawn + cost - own)


def _limited(problem: Problem, point: Floats, own: Prediction | LeastRequest) -> list[Uncertain]:
    """Only a percentile that a prediction lacks takes further simulations."""
    predictor, found = problem.predictor, []
    entries = own.entries.values() if isinstance(own, Prediction) else ()
    known: list[Latencies] = [own, *entries]  # by the number of the entry
    for limit, question in zip(problem.surrogate.limits, problem.surrogate.questions, strict=True):
        entry, setting = question[0], problem.setting(point)
        if isinstance(limit, FailureLimit):
            answers = predictor.answer(setting, [question])
            failed = predictor.failed_shares(setting, answers)[entry]
            found.append(Uncertain(float(failed) if answers.is_stable else math.inf))
            continue
        if limit.figure in FIGURES and entry < len(known):
            found.append(latency(known[entry], limit.figure))
            continue
        setting = predictor.as_met_by(entry, setting)
        answers, interval = predictor.answer(setting, [question]), None
        if answers.is_stable:
            low, high = predictor.interval(setting, [question], answers)[:, 0].tolist()
            interval = low, high
        found.append(Uncertain(float(answers.values[0]), interval))
    return found


def _replicas(problem: Problem, point: Floats, own: Prediction) -> dict[str, ReplicaFigures]:
    predictor, setting = problem.predictor, problem.setting(point)
    drawn = list(predictor.redrawn(setting)) or [setting]
    cores = np.array([one.cores for one in drawn])
    offered = np.maximum(predictor.utilization(setting), 1e-12)
    busier = np.array([predictor.utilization(one) / offered for one in drawn])
    proven = predictor.cautious.utilization(setting).tolist()
    found = {}
    for i, (name, one) in enumerate(own.replicas.items()):
        low, high = _ends(one.utilization, one.utilization * busier[:, i])
        if proven[i] > offered[i]:  # the slots that were seen in use may be all there are
            high = max(high, proven[i])
        utilization = Uncertain(one.utilization, (low, high))
        found[name] = ReplicaFigures(_among(one.cores, cores[:, i]), utilization)
    return found
