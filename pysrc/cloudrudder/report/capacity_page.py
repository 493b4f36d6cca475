"""What the page of a capacity shows."""

import math
from typing import Any

from cloudrudder.display import Table, number
from cloudrudder.model.engine.answers import ALL_ENTRIES
from cloudrudder.model.predict.predict import predict
from cloudrudder.planning.capacity import Capacity, capacity_blocks, capacity_surrogate
from cloudrudder.planning.search.limits import Limit
from cloudrudder.planning.search.resources import Resource
from cloudrudder.planning.search.surrogate import Surrogate, can_fail, margin_words
from cloudrudder.report.basis import limits_text, load_text, model_basis
from cloudrudder.report.call_graph import CallGraph
from cloudrudder.report.charts import Chart, limit_name
from cloudrudder.report.figures import Drawings
from cloudrudder.report.headline import KeyFigure
from cloudrudder.report.history import history_section
from cloudrudder.report.intervals import Uncertain
from cloudrudder.report.rate_charts import RateCharts
from cloudrudder.report.rates import against_rate
from cloudrudder.report.usage import Usage

_MOST_LIMITS = 4
_USUAL_LEVEL = 0.95


def capacity_contents(found: Capacity) -> dict[str, Any]:
    surrogate = capacity_surrogate(found._model, found._limits, found.confidence, found._method)
    predictor, drawings = surrogate.predictor, Drawings()
    settings = {"today": predict(predictor, predictor.fluid.own, interval=False)}
    if found.at_max_rate:
        settings[f"at {number(found.max_rate)}/s"] = found.at_max_rate
    limits = limits_text(((one.label, one.bound) for one in surrogate.limits), found.confidence)
    return {
        "capacity": found,
        "load_text": f"today: {load_text(predictor.application, settings['today'])}",
        "headline": _headline(found),
        "what_if": predictor.application.changes,
        "warnings": found.warnings,
        "key_figures": _key_figures(found),
        "load": drawings.charts(_charts(found, surrogate)),
        "margin": margin_words(found.confidence, "{:.0%}"),
        "is_simulated": predictor.is_simulated,
        "can_fail": can_fail(predictor),
        "usage": Usage.of({label: (predictor, one) for label, one in settings.items()}),
        "losses": [block for block in capacity_blocks(found) if isinstance(block, Table)],
        "call_graph": drawings.call_graph(CallGraph(predictor.application, settings)),
        "history": history_section(predictor.recording, drawings),
        "basis": {"Limits": limits} | model_basis(predictor.estimate, settings["today"]),
    }


def _headline(found: Capacity) -> str:
    limit, holds = ("limits", "hold") if len(found._limits) > 1 else ("limit", "holds")
    if found.max_rate == 0:
        return f"No rate meets the {limit}"
    if math.isinf(found.max_rate):
        return f"The {limit} {holds} at any rate"
    return f"The {limit} {holds} up to {number(found.max_rate)} requests a second"


def _key_figures(found: Capacity) -> list[KeyFigure]:
    if not found.at_max_rate:
        return []
    details = [
        margin_words(found.confidence, "at {:.0%} confidence"),
        f"{found.max_rate / found.rate:.2f} times today's {number(found.rate)}/s",
    ]
    span = Uncertain(found.max_rate, found.max_rate_interval).span(number)
    rate, is_short = f"{number(found.max_rate)}/s", found.max_rate < found.rate
    figures = [KeyFigure("Rate to plan on", rate, list(filter(None, details)), is_short, span)]
    if resource := found.resource:
        figures.append(KeyFigure("What runs out", resource.kind, _place(resource)))
    if (following := found.next_resource) and found.next_max_rate:
        details = [*_place(following), f"at {number(found.next_max_rate)}/s"]
        figures.append(KeyFigure("What comes next", following.kind, details))
    return figures


def _place(resource: Resource) -> list[str]:
    return [f"{resource.description} ({resource.source})"]


def _charts(found: Capacity, surrogate: Surrogate) -> list[Chart]:
    """One for each limit. A latency is always drawn, and so is the failed share if any can fail."""
    predictor, limits = surrogate.predictor, surrogate.limits[:_MOST_LIMITS]
    marks = {"today": found.rate} | ({"to plan on": found.max_rate} if found.at_max_rate else {})
    questions = [*surrogate.questions[:_MOST_LIMITS], (ALL_ENTRIES, _USUAL_LEVEL)]
    curves = against_rate(predictor, predictor.fluid.own, questions, marks.values())
    by_rate, latencies, failures = RateCharts(curves, marks, found.max_rate), [], []
    for position, limit in enumerate(limits):
        name = limit_name(limit.label)
        if isinstance(limit, Limit):
            latencies.append(by_rate.latency(name, position, limit.bound))
        else:
            failures.append(by_rate.failed(name, questions[position][0], limit.bound))
    if not failures and (can_fail(predictor) or curves.has_failures):
        failures.append(by_rate.failed("Failed share", ALL_ENTRIES))
    return [*(latencies or [by_rate.latency("p95", len(limits))]), *failures]
