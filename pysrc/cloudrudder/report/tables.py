"""The pages' tables of figures, with few enough columns for a phone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cloudrudder.display import FIGURES, duration, number, replica_label
from cloudrudder.model.predict.prediction import (
    EntryPrediction,
    Prediction,
    can_fail,
    cores_cell,
    percentage,
)
from cloudrudder.planning.plan import Plan
from cloudrudder.planning.search.limits import ERRORS, AnyLimit, format_figure
from cloudrudder.report.changes import margin, settings
from cloudrudder.report.intervals import Column, Uncertain, latency

_MOST_REPLICAS, _MOST_ENTRIES, _MOST_LISTED_ENTRIES = 100, 6, 20
_percent = "{:.0%}".format


class Cell(NamedTuple):
    text: str
    interval: str = ""


@dataclass(frozen=True)
class FigureTable:
    """A `display.Table` whose numbers have intervals."""

    headings: list[str]
    rows: list[list[Cell]]
    names: int = 1

    @property
    def has_intervals(self) -> bool:
        return any(cell.interval for row in self.rows for cell in row)


def figure_table(plan: Plan, columns: dict[str, Column]) -> FigureTable:
    """A column for each setting. Every limit has a row."""
    own, rows = list(columns.values()), {}
    if plan.cost is not None:
        rows["cost"] = [_cell(one.cost, number) for one in own if one.cost]
    # Without a margin, a limit's row would repeat its figure's.
    limited = () if margin(plan) else [check.name for check in plan.limits]
    for figure in FIGURES:
        if figure not in limited and any(one.latencies.latency for one in own):
            rows[figure] = [_cell(latency(one.latencies, figure), duration) for one in own]
    for entry in _spared_entries(plan):
        cells = [_cell(latency(one.entries[entry], "p95"), duration) for one in settings(plan)]
        rows[f"p95 of {entry}"] = cells + [Cell("")] * (len(own) - len(cells))
    if any(map(can_fail, settings(plan))) and ERRORS not in limited:
        cells = [
            Cell(percentage(one.failed) if one.stable else "overload") for one in settings(plan)
        ]
        rows["failed"] = cells + [Cell("")] * (len(own) - len(cells))
    level = f" at {plan.confidence:.0%}" if margin(plan) else ""
    for i, (check, limit) in enumerate(zip(plan.limits, plan._inputs.limits, strict=True)):
        shown = partial(format_figure, check.name)
        rows[f"{check.name} ≤ {shown(check.limit)}{level}"] = [
            Cell(
                f"{checked_text(one, i, limit)} {'✓' if one.checked[i] <= check.limit else '✗'}",
                one.limited[i].span(shown),
            )
            for one in own
        ]
    return FigureTable(["", *columns], [[Cell(name), *row] for name, row in rows.items()])


def checked_text(column: Column, position: int, limit: AnyLimit) -> str:
    """A percentile that lies among failed requests has no value, though nothing is overloaded."""
    figure, own = column.checked[position], column.latencies
    if math.isinf(figure) and isinstance(own, Prediction) and own.stable:
        entries = [one for name, one in own.entries.items() if limit.entry and limit.entry in name]
        if max([own.failed, *(one.failed for one in entries)]) > limit.tail:
            return "failing"
    return format_figure(limit.label, figure)


def latency_table(prediction: Prediction) -> FigureTable:
    """All entries, and then the busiest ones."""
    ranked = sorted(prediction.entries.items(), key=lambda item: -item[1].rate)
    listed: list[tuple[str, Prediction | EntryPrediction]] = [("all entries", prediction)]
    listed += ranked[:_MOST_LISTED_ENTRIES] if len(ranked) > 1 else []
    rows = []
    for name, own in listed:
        failed = [Cell(percentage(own.failed))] if can_fail(prediction) else []
        rows.append([Cell(name), *(_cell(latency(own, one), duration) for one in FIGURES), *failed])
    return FigureTable(["", *FIGURES, "failed"][: len(rows[0])], rows)


def replica_table(plan: Plan, columns: dict[str, Column]) -> FigureTable:
    """The busiest, if there are many."""
    replicas, services = plan.today.replicas | plan.recommended.replicas, list(plan.weights)
    names = sorted(replicas, key=lambda name: -replicas[name].utilization)[:_MOST_REPLICAS]
    rows = []
    for name in sorted(names, key=lambda name: (services.index(replicas[name].service), name)):
        replica = replicas[name]
        states = [one.replicas.get(name) for one in columns.values() if one.replicas]
        cores = next(filter(None, states)).cores
        levels = [_cell(one.utilization, _percent) if one else Cell("none") for one in states]
        rows.append(
            [
                Cell(replica.service),
                Cell(replica_label(name, replica.pool)),
                Cell(cores_cell(replica.cores, replica.cores_source), cores.span("{:.3g}".format)),
                _before_and_after(levels[0], levels[-1]),
            ]
        )
    return FigureTable(["service", "replica", "cores", "utilisation"], rows, names=2)


def _spared_entries(plan: Plan) -> list[str]:
    """The busiest of those that keep a latency while the whole is overloaded."""
    rates = {
        name: entry.rate
        for prediction in settings(plan)
        for name, entry in prediction.entries.items()
        if entry.latency and not prediction.latency
    }
    return sorted(rates, key=lambda name: -rates[name])[:_MOST_ENTRIES]


def _cell(figure: Uncertain, shown: Callable[[float], str]) -> Cell:
    return Cell(shown(figure.value), figure.span(shown))


def _before_and_after(before: Cell, after: Cell) -> Cell:
    if before.text == after.text:
        return after
    spans = f"{before.interval or before.text} → {after.interval or after.text}"
    return Cell(f"{before.text} → {after.text}", spans if before.interval or after.interval else "")
