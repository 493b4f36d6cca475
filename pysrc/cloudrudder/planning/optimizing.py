"""From a model, limits and prices to a plan."""

from collections.abc import Iterable, Mapping

import numpy as np

from cloudrudder.errors import InputError
from cloudrudder.model.fitting.fit import group_flag
from cloudrudder.model.model import Model, predictor_of
from cloudrudder.model.results import Prediction
from cloudrudder.model.setting import Rate, resolve_rate
from cloudrudder.planning.balancers import Balancers
from cloudrudder.planning.costs import CostFunction, resolve_cost
from cloudrudder.planning.gains import surest_move, without_idle_changes
from cloudrudder.planning.limits import Limit, parse_limits
from cloudrudder.planning.obstacles import find_obstacle
from cloudrudder.planning.plan import LimitCheck, Plan
from cloudrudder.planning.problem import Outcome, Problem
from cloudrudder.planning.search import search
from cloudrudder.units import format_duration


def optimize(
    model: Model,
    slo: str | Iterable[str],
    cost: Mapping[str, float] | CostFunction | None = None,
    *,
    cost_per: str = "in-flight",
    min_share: float | None = None,
    max_change: float | None = None,
    rate: Rate = None,
    method: str = "auto",
) -> Plan:
    """The weights, over all balancers at once, that cost least and are predicted to meet `slo`.

    Today's weights are kept if they meet the limits and the gain is within the fit's uncertainty.

    Args:
        model: A fitted or hand-written model.
        slo: One or more limits, such as `"p95=550ms"` or `"web:GET /cart:p99=1s"`.
        cost: Prices by service, pool or replica, or a function of a `Prediction`. What is not
            named is free. With no cost, the aim is the lowest latency.
        cost_per: What a price is for: a request `"in-flight"`, one `"request"` a second, or a
            `"replica"`.
        min_share: The least that any pool or replica gets. By default at most 1%.
        max_change: The most that any share moves from today's.
        rate: As for `Model.predict`.
        method: As for `Model.predict`.
    """
    if not isinstance(model, Model):
        raise InputError("optimize takes a model. Call optimize(fit(read_traces(files)), ...).")
    limits, predictor = parse_limits(slo), predictor_of(model, method)
    requests = resolve_rate(predictor.application, rate)
    balancers = Balancers(predictor.application, min_share, max_change)
    if balancers.freedom == 0 and model.recording and model.recording.alternatives:
        flags = " ".join(group_flag(services) for services in model.recording.alternatives)
        raise InputError(
            "Every service has one replica, so there are no weights to choose. If the services "
            f"below are interchangeable, read the files with:\n  {flags}"
        )
    objective = resolve_cost(predictor.application, cost, cost_per, requests)
    problem = Problem(predictor, requests, balancers, limits, objective)
    today = problem.outcome(balancers.today)
    best = without_idle_changes(problem, search(problem))

    if today.strain <= 1 and balancers.allows(today.point):
        return _plan(problem, today, *surest_move(problem, today, best))
    if best.strain <= 1:
        return _plan(problem, today, best)
    bottleneck, reason = find_obstacle(problem, best)
    if min_share is not None or max_change is not None:
        reason += " Only weights within --min-share and --max-change were tried."
    return _plan(problem, today, best, reason, bottleneck)


def _plan(
    problem: Problem, today: Outcome, best: Outcome, reason: str = "", bottleneck: str | None = None
) -> Plan:
    predictor, limits, feasible = problem.predictor, problem.limits, best.strain <= 1
    before, after = (predictor.predict_setting(problem.setting(o.point)) for o in (today, best))
    services = predictor.application.names.services
    strains = zip(limits, today.strains.tolist(), best.strains.tolist(), strict=True)
    checks = [
        LimitCheck(limit.label, limit.seconds, now * limit.seconds, then * limit.seconds, then <= 1)
        for limit, now, then in strains
    ]
    aim = "fastest" if problem.cost is None else "cheapest"
    return Plan(
        weights=after.weights,
        replica_counts={name: len(members) for name, members in services.items()},
        cost=None if problem.cost is None else best.cost,
        today_cost=None if problem.cost is None else today.cost,
        feasible=feasible,
        changed=not np.allclose(best.point, today.point, rtol=0, atol=1e-6),
        latency=after.latency,
        limits=tuple(checks),
        bottleneck=bottleneck,
        reason=reason or f"These are the {aim} weights that are predicted to meet the limit.",
        today=before,
        recommended=after,
        warnings=after.warnings + (_risk_warnings(after, limits) if feasible else ()),
    )


def _risk_warnings(prediction: Prediction, limits: list[Limit]) -> tuple[str, ...]:
    warnings = []
    for limit in limits:
        _, high = getattr(prediction.latency_interval, limit.figure, (0, 0))
        if limit.entry is None and high > limit.seconds:
            warnings.append(
                f"The limit holds for the central prediction, but the fit allows a {limit.figure} "
                f"of up to {format_duration(high)}. For a margin, ask for a lower limit or use "
                "--max-change."
            )
    return tuple(warnings)
