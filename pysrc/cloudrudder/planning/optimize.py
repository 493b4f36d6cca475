"""From a model, limits and prices to a plan."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from cloudrudder.errors import InputError, listing, option
from cloudrudder.model.application.extensions import ByHolder
from cloudrudder.model.application.what_if import Mix, Rate
from cloudrudder.model.fit.routing import as_group
from cloudrudder.model.fitted.changes import Changes
from cloudrudder.model.fitted.resizing import copies_in, require_resizable
from cloudrudder.model.model import Model
from cloudrudder.model.predict.assumed_limits import assumed_limits
from cloudrudder.model.predict.predict import predict
from cloudrudder.model.predict.prediction import Prediction
from cloudrudder.planning.plan import Plan
from cloudrudder.planning.search.costs import CostFunction, is_extension_cost
from cloudrudder.planning.search.counts import Scaler
from cloudrudder.planning.search.failures import (
    failures_today,
    nothing_fails,
    tolerated,
    with_default_limit,
)
from cloudrudder.planning.search.gains import surest_move
from cloudrudder.planning.search.inputs import PlanInputs, Scale
from cloudrudder.planning.search.least_request import with_least_request
from cloudrudder.planning.search.limits import (
    ERRORS,
    Limit,
    LimitCheck,
    format_figure,
    parse_limits,
)
from cloudrudder.planning.search.more_slots import with_more_slots
from cloudrudder.planning.search.obstacles import Obstacle, find_obstacle, find_refusals
from cloudrudder.planning.search.problem import Outcome, Problem
from cloudrudder.planning.search.resources import resources
from cloudrudder.planning.search.rounds import verified_search
from cloudrudder.planning.search.surrogate import require_known_rate, usual_confidence
from cloudrudder.units import format_duration


def optimize(
    model: Model,
    slo: str | Iterable[str],
    cost: Mapping[str, float] | CostFunction | ByHolder = None,
    *,
    cost_per: str | None = None,
    scale: Scale | None = None,
    confidence: float | None = None,
    min_share: float | None = None,
    max_change: float | None = None,
    rate: Rate | Mix = None,
    method: str = "auto",
    **changes: Unpack[Changes],
) -> Plan:
    """The weights and replica counts that cost least and meet `slo`, checked in simulation.

    Today's setting is kept if it meets the limits and the gain is within the fit's uncertainty.
    Unless `slo` limits `errors`, no plan raises the failed share.

    Args:
        model: A fitted or hand-written model.
        slo: One or more limits, such as `"p95=550ms"`, `"errors=1%"` or `"web:GET /cart:p99=1s"`.
        cost: Prices by service, pool or replica; cost extensions, as for `Model.replace`; or a
            function of a `Prediction`. What is not named is free. By default it is the cost that
            the model holds, and with none the aim is the lowest latency.
        cost_per: What a price is for: a request `"in-flight"` (the default), one `"request"` a
            second, or a `"replica"` (the default with `scale`, where a scaled one costs 1).
        scale: The least and the most replicas by service or pool, such as `{"api": (2, 10)}`.
            `"*"` is every service.
        confidence: The probability with which each limit must hold, by default 0.9 for a fitted
            model. With 0.5 it holds for the central prediction.
        min_share: The least that any pool or replica gets. By default at most 1%.
        max_change: The most that any share moves from today's.
        rate: As for `Model.predict`.
        method: As for `Model.predict`. Only `"auto"` simulates.
        changes: As for `Model.replace`. "Today" is then the system with these changes.
    """
    if not isinstance(model, Model):
        raise InputError("optimize takes a model. Call optimize(fit(read_traces(files)), ...).")
    model, rate = model.what_if(rate, changes)
    aim: Any = cost
    if is_extension_cost(aim):
        model, aim = model.replace(cost={"*": None}).replace(cost=aim), None
    limits, predictor = parse_limits(slo), model.predictor(method)
    require_known_rate(predictor)
    inputs = PlanInputs(
        model,
        limits,
        cost=dict(aim) if isinstance(aim, Mapping) else aim,
        cost_per=cost_per,
        scale=dict(scale) if isinstance(scale, Mapping) else scale,
        confidence=usual_confidence(predictor, confidence),
        min_share=min_share,
        max_change=max_change,
        rate=rate,
        method=method,
    )
    _require_a_choice(inputs)
    if (failures := failures_today(inputs)) is None:
        return _plan(present := Problem(inputs), choose(present))
    choice = choose(present := Problem(with_default_limit(inputs, tolerated(failures))))
    if (share := _unavoidable_failures(present, choice)) is None:
        return _plan(present, choice)
    plan = _plan(present := Problem(with_default_limit(inputs, share)), choose(present))
    warning = (
        f"At this rate {format_figure(ERRORS, plan.recommended.failed)} of the requests fail, and "
        "no setting within reach keeps that as low as it is at today's rate. To make it a limit, "
        f"add {option('slo', 'errors=0.1%')}."
    )
    return replace(plan, warnings=(warning, *plan.warnings)) if plan.feasible else plan


def _require_a_choice(inputs: PlanInputs) -> None:
    model = inputs.model
    if inputs.ranges:
        require_resizable(model.estimate)
    elif not model.application.names.balanced and model.recording and model.recording.alternatives:
        groups = option("group", dict(map(as_group, model.recording.alternatives)))
        raise InputError(
            "Every service has one replica, so there are no weights to choose. If the services "
            f"below are interchangeable, read the files with:\n  {groups}"
        )


class Choice(NamedTuple):
    problem: Problem
    """With the replicas that were chosen."""
    today: Outcome
    best: Outcome
    reason: str
    """Empty where it is simply the best, or the closest to the limits."""


def choose(present: Problem) -> Choice:
    ranges, today = present.inputs.ranges, present.verified(present.space.today)
    present.learn(today.point)
    problem, best = Scaler(present).best() if ranges else (present, verified_search(present))
    may_stay = present.space.allows(today.point) and all(
        one.least <= len(one.members) <= one.most for one in ranges
    )
    if may_stay and today.rank[:2] < best.rank[:2]:
        problem, best = present, replace(today, is_converged=best.is_converged)
    reason = ""
    if problem is present and today.ratio <= 1 and may_stay:
        moved, reason = surest_move(problem, today, best)
        best = replace(moved, is_converged=best.is_converged)
    return Choice(problem, today, best, reason)


def _unavoidable_failures(present: Problem, choice: Choice) -> float | None:
    """Where it is a higher rate that raises the failed share: the least that was found there."""
    ratios, has_default = choice.best.ratios, len(present.inputs.asked) < len(choice.best.ratios)
    is_higher = present.rate > present.predictor.application.rate
    if not (has_default and is_higher and 1 < ratios[-1] < math.inf):
        return None
    checks = [present.check(choice.today.point)]
    if ratios[:-1].max() <= 1:
        checks.append(choice.problem.check(choice.best.point))
    return min(map(tolerated, checks))


def _obstacle(problem: Problem, best: Outcome) -> Obstacle | None:
    """None if the limits are met."""
    refusals = find_refusals(problem, best)
    if not refusals and best.ratio <= 1:
        return None
    found = refusals or find_obstacle(problem, best)
    if problem.inputs.min_share is None and problem.inputs.max_change is None:
        return found
    bounds = f"Only weights within {option('min_share')} and {option('max_change')} were tried."
    return found._replace(reason=f"{found.reason} {bounds}")


def _usual_reason(problem: Problem, best: Outcome) -> str:
    surrogate, aim = problem.surrogate, "fastest" if problem.cost is None else "cheapest"
    chosen = "replica counts and weights" if problem.inputs.ranges else "weights"
    level = f" with {surrogate.confidence:.0%} confidence" if surrogate.is_cautious else ""
    method = "checked in simulation" if surrogate.is_simulated else "by the fluid model"
    if best.is_converged:
        return f"These are the {aim} {chosen} that meet the limit{level}, {method}."
    return (
        f"These {chosen} meet the limit{level}, {method}. The search ran out of steps, so they "
        f"may not be the {aim}."
    )


def _plan(present: Problem, choice: Choice) -> Plan:
    problem, today, best, reason = choice
    obstacle = _obstacle(problem, best)
    feasible, model = obstacle is None, present.inputs.model
    is_kept = problem is present and np.allclose(best.point, today.point, rtol=0, atol=1e-6)
    after = predict(problem.predictor, problem.setting(best.point))
    before = after if is_kept else predict(present.predictor, present.setting(today.point))
    rows = zip(
        problem.surrogate.limits,
        _own_figures(present, today),
        _own_figures(problem, best),
        strict=True,
    )
    checks = [
        LimitCheck(limit.label, limit.bound, now, then, then <= limit.bound)
        for limit, now, then in rows
    ]
    services = problem.predictor.application.names.services
    warnings = _risk_warnings(problem, after) if feasible else []
    warnings += _timeout_warnings(problem) + _unweighted(problem) + _homeless(present, problem)
    warnings += nothing_fails(problem.surrogate) + _held_back(problem, best)
    return Plan(
        weights=after.weights,
        replica_counts={name: len(members) for name, members in services.items()},
        cost=None if problem.cost is None else best.cost,
        today_cost=None if problem.cost is None else today.cost,
        feasible=feasible,
        changed=not is_kept,
        verified=problem.surrogate.is_simulated,
        converged=best.is_converged,
        confidence=problem.surrogate.confidence,
        latency=after.latency,
        latency_interval=after.latency_interval,
        limits=tuple(checks),
        bottleneck=obstacle.replica if obstacle else None,
        resource=obstacle.resource if obstacle else None,
        reason=obstacle.reason if obstacle else reason or _usual_reason(problem, best),
        more_slots=with_more_slots(present, problem, best),
        today=before,
        recommended=after,
        least_request=with_least_request(problem),
        warnings=tuple(dict.fromkeys([*after.warnings, *warnings])),
        _inputs=present.inputs,
        _resized=model if problem is present else Model(problem.predictor.estimate),
    )


def _own_figures(problem: Problem, outcome: Outcome) -> list[float]:
    """Under overload, an entry that does not wait for the overloaded replicas keeps its figure."""
    surrogate, figures = problem.surrogate, problem.check(outcome.point).figures
    setting = problem.setting(outcome.point)
    if np.isinf(figures).any() and (relief := problem.predictor.relief(setting)):
        is_spared = [entry in relief.spared for entry, _ in surrogate.questions]
        figures = np.where(is_spared, surrogate.check(relief.setting).figures, figures)
    return [float(figure) for figure in figures]


def _timeout_warnings(problem: Problem) -> list[str]:
    return [
        f"Requests timed out after {format_duration(held.bound)}, and those are late. So "
        f"{held.label} is held to that, and not to {format_duration(asked.bound)}."
        for asked, held in zip(problem.inputs.limits, problem.surrogate.limits, strict=True)
        if held.bound < asked.bound
    ]


def _unweighted(problem: Problem) -> list[str]:
    balanced = problem.predictor.application.names.balanced
    if not (services := [s for s in balanced if s not in problem.space.services]):
        return []
    return [
        f"The balancer of {listing(services)} follows the load, so its weights are left alone. To "
        "plan weights for it, fit a model, and optimise that with "
        f"{option('balancer', 'round-robin')}."
    ]


def _held_back(problem: Problem, best: Outcome) -> list[str]:
    """A count may be kept up by an assumed limit that hardly shows in the latency at that count."""
    setting, surrogate = problem.setting(best.point), problem.surrogate
    fullest = resources(surrogate, setting)[:1] if problem.inputs.ranges else []
    if not any(one.is_unproven for one in fullest):
        return []
    return assumed_limits(problem.predictor.application, surrogate.cautious.loads(setting))


def _homeless(present: Problem, planned: Problem) -> list[str]:
    before, after = present.predictor.application, planned.predictor.application
    pairs = zip(before.replicas, copies_in(after, of=before), strict=True)
    grown = dict.fromkeys(one.service for one, n in pairs if n > 1 and one.node in before.nodes)
    if not (grown and present.predictor.recording):
        return []
    return [f"The new replicas of {listing(grown)} need room on other nodes than today's."]


def _risk_warnings(problem: Problem, prediction: Prediction) -> list[str]:
    if problem.surrogate.is_cautious or not problem.predictor.recording:
        return []
    intervals = [
        prediction.latency_interval,
        *(one.latency_interval for one in prediction.entries.values()),
    ]
    warnings = []
    for limit, (entry, _) in zip(
        problem.surrogate.limits, problem.surrogate.questions, strict=True
    ):
        _, high = getattr(intervals[entry], limit.figure, (0, 0))
        if isinstance(limit, Limit) and high > limit.seconds:
            warnings.append(
                f"The limit holds for the central prediction, but the fit allows a {limit.label} "
                f"of up to {format_duration(high)}. For a margin, leave out {option('confidence')}."
            )
    return warnings
