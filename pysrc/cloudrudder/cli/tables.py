"""Predictions and plans as tables for people."""

import math
from dataclasses import astuple

from cloudrudder.cli.output import print_table, say
from cloudrudder.model.results import Prediction
from cloudrudder.planning.plan import Plan
from cloudrudder.traces.latency import Latency
from cloudrudder.units import format_duration

FIGURES = ("mean", "p50", "p95", "p99")


def latency_cells(latency: Latency | None) -> list[str]:
    return [format_duration(value) for value in astuple(latency)] if latency else ["overload"] * 4


def _number(value: float) -> str:
    if math.isinf(value):
        return "overload"
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.3g}".rstrip(".")


def replica_label(name: str, pool: str | None) -> str:
    return f"{pool} ({name})" if pool else name


def coverage(prediction: Prediction) -> str:
    text = f"{prediction.rate:.4g} requests a second"
    if prediction.background_share > 0:
        share = prediction.background_share
        shown = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        text += f"; other traffic ({shown} of all) adds load only"
    return text


def print_replicas(prediction: Prediction) -> None:
    rows = []
    for name, replica in prediction.replicas.items():
        is_guess = replica.cores_source in ("assumed", "sibling")
        cores = f"{replica.cores:.3g}" + "?" * is_guess
        load = [f"{replica.share:.1%}", _number(replica.rate), f"{replica.utilization:.0%}"]
        rows.append(
            [
                replica.service,
                replica_label(name, replica.pool),
                cores,
                *load,
                _number(replica.in_flight),
            ]
        )
    headings = ["service", "replica", "cores", "weight", "req/s", "busy", "in\nflight"]
    print_table(headings, rows, names=2)


def print_prediction(prediction: Prediction) -> None:
    say(f"At {coverage(prediction)}.")
    say()
    print_replicas(prediction)
    rows = [
        [
            "all entries" if len(prediction.entries) > 1 else "predicted",
            *latency_cells(prediction.latency),
        ]
    ]
    intervals = astuple(prediction.latency_interval) if prediction.latency_interval else ()
    if any(low < high for low, high in intervals):
        rows += [
            [name, *(format_duration(pair[i]) for pair in intervals)]
            for i, name in enumerate(("  low", "  high"))
        ]
    if len(prediction.entries) > 1:
        rows += [
            [name, *latency_cells(entry.latency)] for name, entry in prediction.entries.items()
        ]
    print_table(["latency", *FIGURES], rows)


def print_plan(plan: Plan) -> None:
    proposed = "recommended" if plan.feasible else "closest"
    say(f"At {coverage(plan.today)}.")
    say()
    rows = []
    for name, now in plan.today.replicas.items():
        then = plan.recommended.replicas[name]
        weight = f"{now.share:.1%} -> {then.share:6.1%}"
        utilization = f"{now.utilization:.0%} -> {then.utilization:4.0%}"
        rows.append([now.service, replica_label(name, now.pool), weight, utilization])
    print_table(["service", "replica", "weight", "utilisation"], rows, names=2)
    print_table(["", "today", proposed, "limit"], _figure_rows(plan))
    say(_verdict(plan))


def _figure_rows(plan: Plan) -> list[list[str]]:
    rows = {}
    if plan.cost is not None and plan.today_cost is not None:
        rows["cost"] = [_number(plan.today_cost), _number(plan.cost), ""]
    for name, now, then in zip(
        FIGURES, latency_cells(plan.today.latency), latency_cells(plan.latency), strict=True
    ):
        rows[name] = [now, then, ""]
    for check in sorted(plan.limits, key=lambda check: -check.limit):
        figures = [
            "overload" if math.isinf(t) else format_duration(t)
            for t in (check.today, check.recommended)
        ]
        rows[check.name] = [*figures, format_duration(check.limit)]
    return [[name, *cells] for name, cells in rows.items()]


def _verdict(plan: Plan) -> str:
    if not plan.feasible:
        return plan.reason
    if not plan.changed:
        return f"No change. {plan.reason}"
    if any(check.today > check.limit for check in plan.limits):
        return f"Today's weights break the limit. {plan.reason}"
    if plan.cost is not None and plan.today_cost and plan.cost < plan.today_cost:
        return f"{plan.reason} They save {1 - plan.cost / plan.today_cost:.1%}."
    return plan.reason
