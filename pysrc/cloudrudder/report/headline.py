"""The recommendation in one line, and the few figures that a decision needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cloudrudder.display import number
from cloudrudder.errors import listing
from cloudrudder.planning.plan import Plan
from cloudrudder.planning.search.limits import format_figure
from cloudrudder.report.changes import changes, margin, plan_label
from cloudrudder.report.charts import limit_name, tightest_limits
from cloudrudder.report.intervals import Column, Uncertain, saving
from cloudrudder.report.tables import checked_text

_NO_CHANGE = 5e-4
_percent = "{:.1%}".format


@dataclass(frozen=True)
class KeyFigure:
    label: str
    value: str
    details: list[str]
    is_bad: bool = False
    interval: str = ""


def headline(plan: Plan, columns: dict[str, Column]) -> str:
    limit = "the limits" if len(plan._inputs.asked) > 1 else "the limit"
    if not plan.feasible:
        verb = "meets" if plan.converged else "was found that meets"
        figures = zip(columns[plan_label(plan)].limited, plan.limits, strict=True)
        is_served = plan.recommended.failed <= min(one.tail for one in plan._inputs.limits)
        is_met = is_served and all(one.value <= check.limit for one, check in figures)
        lacks_margin = margin(plan) and is_met
        level = f" with {plan.confidence:.0%} confidence" if lacks_margin else ""
        return f"No setting {verb} {limit}{level}"
    if not plan.changed:
        return "Keep today's setting"
    gains = [f"avoid {listing(failing, 2)}"] if (failing := _avoided(plan)) else []
    if any(one.today > one.limit for one in plan.limits):
        gains.append(f"meet {limit}")
    if (saved := _saving(plan, columns)) and saved.value >= _NO_CHANGE:
        gains.append(f"save {_with_interval(saved, _percent)}")
    worst = max(plan.limits, key=lambda check: check.today / check.limit)
    if not gains and worst.recommended < (1 - _NO_CHANGE) * worst.today:
        gains.append(f"cut {worst.name}")
    return f"{_action(plan)} to {' and '.join(gains)}" if gains else _action(plan)


def key_figures(plan: Plan, columns: dict[str, Column], load: Uncertain) -> list[KeyFigure]:
    limits = [_limit(plan, columns, position) for position in tightest_limits(plan)]
    return [*_cost(plan, columns), *limits, _highest_load(plan, load)]


def _action(plan: Plan) -> str:
    scaled = [one for one in changes(plan) if one.is_scaled]
    if len(scaled) == 1 and len(set(counts := scaled[0].counts)) > 1:
        replicas = "replicas" if counts[1] > 1 else "replica"
        return f"Scale {scaled[0].service} from {counts[0]} to {counts[1]} {replicas}"
    names = [one.service for one in scaled or changes(plan)]
    services = " and ".join(names) if len(names) <= 2 else f"{len(names)} services"
    return f"Change the {'replicas' if scaled else 'weights'} of {services}"


def _avoided(plan: Plan) -> list[str]:
    """Replicas that refuse requests, and get fewer."""
    after = {name: one.share for name, one in plan.recommended.replicas.items()}
    return [
        name
        for name, one in plan.today.replicas.items()
        if one.refuses and after.get(name, 0) < one.share - _NO_CHANGE
    ]


def _saving(plan: Plan, columns: dict[str, Column]) -> Uncertain | None:
    """One with no interval is no headline."""
    if not (plan.changed and plan.feasible):
        return None
    saved = saving(columns["today"], columns[plan_label(plan)])
    return saved if saved and saved.interval else None


def _with_interval(figure: Uncertain, shown: Callable[[float], str]) -> str:
    span = figure.span(shown)
    return f"{shown(figure.value)} ({span})" if span else shown(figure.value)


def _cost(plan: Plan, columns: dict[str, Column]) -> list[KeyFigure]:
    before, after = columns["today"].cost, columns[plan_label(plan)].cost
    if not (before and after and after.interval):
        return []
    today = f"today: {_with_interval(before, number)}" if plan.changed else "unchanged"
    if not (saved := _saving(plan, columns)):
        return [KeyFigure("Cost", number(after.value), [today], interval=after.span(number))]
    label = "Saving"
    if saved.interval and saved.value <= -_NO_CHANGE:
        low, high = saved.interval
        label, saved = "Extra cost", Uncertain(-saved.value, (-high, -low))
    details = [f"cost: {_with_interval(after, number)}", today]
    return [KeyFigure(label, _percent(abs(saved.value)), details, interval=saved.span(_percent))]


def _limit(plan: Plan, columns: dict[str, Column], position: int) -> KeyFigure:
    check, planned = plan.limits[position], columns[plan_label(plan)].limited[position]
    shown = partial(format_figure, check.name)
    details = [f"{'limit' if check.holds else 'breaks the limit'}: {shown(check.limit)}"]
    checked = checked_text(columns[plan_label(plan)], position, plan._inputs.limits[position])
    if margin(plan) and math.isfinite(planned.value):
        details.insert(0, f"at {plan.confidence:.0%} confidence: {checked}")
    elif math.isinf(check.recommended) and math.isfinite(planned.value):
        details.insert(0, "it lies among failed requests")
    if plan.changed:
        details.append(f"today: {_with_interval(columns['today'].limited[position], shown)}")
    value, span = shown(planned.value), planned.span(shown)
    return KeyFigure(limit_name(check.name), value, details, not check.holds, span)


def _highest_load(plan: Plan, load: Uncertain) -> KeyFigure:
    label, needed = "Highest load within the limit", f"needed: {number(plan.recommended.rate)}/s"
    if not 0 < load.value < math.inf:
        return KeyFigure(label, "any" if load.value else "none", [needed])
    details = [f"at {plan.confidence:.0%} confidence", needed] if margin(plan) else [needed]
    return KeyFigure(label, f"{number(load.value)}/s", details, interval=load.span(number))
