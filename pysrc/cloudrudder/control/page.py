"""A journal as one HTML page."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cloudrudder.control import telling
from cloudrudder.control.entries import Action, AnyEntry, Figures, Measured, Settled, Window
from cloudrudder.display import Table, number, printable
from cloudrudder.planning.search.limits import format_figure, is_on_failures
from cloudrudder.plots.style import COLORS, SERIES
from cloudrudder.report.charts import Chart
from cloudrudder.report.figures import figure_of, inline_svg
from cloudrudder.report.headline import KeyFigure
from cloudrudder.report.page import write_page

_MOST_DRAWN, _MOST_ROWS, _MOST_CHARTS, _MOST_LINES = 1000, 200, 4, 6
_PALETTE = (*SERIES, COLORS["model"], COLORS["recommended"], COLORS["today"])

Figure = Callable[[Measured | Figures], float | None]
Drawing = Callable[[Axes], None]


def write_journal(
    entries: Sequence[AnyEntry], path: str | os.PathLike[str], *, force: bool = False
) -> None:
    write_page(path, "journal.html", partial(_contents, entries), force=force)


def _contents(entries: Sequence[AnyEntry]) -> dict[str, Any]:
    windows = [one for one in entries if isinstance(one, Window)]
    applied = {one.window for one in entries if isinstance(one, Action) and one.status == "applied"}
    charts = _charts(windows[-_MOST_DRAWN:], applied) if windows else []
    events = [[telling.clock_time(one), telling.sentence(one)] for one in entries if _is_event(one)]
    last = windows[-1] if windows else None
    return {
        "headline": _headline(last),
        "is_over": bool(last and telling.is_over(last)),
        "overview": telling.overview(entries),
        "latest": telling.sentence(last) if last else "",
        "key_figures": _key_figures([one for one in windows if telling.tightest(one)]),
        "charts": [
            (one.title, inline_svg(figure_of([one], titled=False), one.title, str(key)))
            for key, one in enumerate(charts)
        ],
        "events": Table(["UTC", "event"], events[-_MOST_ROWS:], names=2),
        "warnings": list(dict.fromkeys(text for one in windows for text in one.warnings))[-20:],
        "windows": telling.window_table(entries, _MOST_ROWS),
        "is_cut": max(len(windows), len(events)) > _MOST_ROWS,
        "most_rows": _MOST_ROWS,
        "most_drawn": _MOST_DRAWN,
    }


def _is_event(entry: AnyEntry) -> bool:
    if isinstance(entry, Window):
        return entry.decision.action not in ("keep", "step")
    if isinstance(entry, Action):
        return entry.status != "applied"
    return not isinstance(entry, Settled)


def _headline(last: Window | None) -> str:
    if not (last and telling.tightest(last)):
        return "The last window has no latency to judge" if last else "No window has ended yet"
    side = "over" if telling.is_over(last) else "within"
    return f"The last window was {side} the limit, with {telling.setting_text(last.setting)}"


def _key_figures(windows: list[Window]) -> list[KeyFigure]:
    if not windows or not (first := windows[0].measured) or not (last := windows[-1].measured):
        return []
    label, is_over = telling.tightest(windows[-1]) or "", telling.is_over(windows[-1])
    shown = partial(format_figure, label)
    limit = f"limit {shown(windows[-1].limits[label])}"
    at_first = [f"at first {shown(first.latency[label])}"] if label in first.latency else []
    figures = [KeyFigure(label, shown(last.latency[label]), [limit, *at_first], is_over)]
    if first.cost is not None and last.cost is not None:
        figures.append(KeyFigure("Cost", number(last.cost), [f"at first {number(first.cost)}"]))
    return [
        *figures,
        KeyFigure("Requests a second", number(last.rate), [f"at first {number(first.rate)}"]),
    ]


def _charts(windows: list[Window], applied: set[int]) -> list[Chart]:
    drawings: list[tuple[str, Drawing]] = [
        (
            f"{printable(label)}, in {_unit(label)[0]}",
            partial(_draw_limited, windows, applied, label),
        )
        for label in list(windows[-1].limits)[:_MOST_CHARTS]
    ]
    if any(one.measured and one.measured.cost for one in windows):
        drawings.append(("Cost", partial(_draw_figure, windows, applied, lambda one: one.cost)))
    settings = [one.setting for one in windows if one.setting]
    for service in list(settings[-1].weights if settings else ())[:_MOST_CHARTS]:
        title = f"Shares of {printable(service)}: asked for, and achieved as dots"
        drawings.append((title, partial(_draw_shares, windows, service)))
    if any(one.counts for one in settings):
        drawings.append(("Replicas", partial(_draw_counts, windows)))
    drawings.append(("Requests a second", partial(_draw_rate, windows)))
    return [Chart(title, partial(_draw_chart, drawing)) for title, drawing in drawings]


def _plot(
    axes: Axes, windows: list[Window], values: list[float | None], *form: str, **look: Any
) -> None:
    heights = [math.nan if value is None else value for value in values]
    axes.plot([one.number for one in windows], heights, *form, **look)


def _draw_chart(drawing: Drawing, axes: Axes) -> None:
    drawing(axes)
    axes.set(xlabel="window", ylim=(0, 1.06 * axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(axis="y")
    if len(lines := [line for line in axes.lines if line.get_gid()]) > 1:
        # A legend leaves out a label that begins with an underscore, unless it is given apart.
        axes.legend(
            lines,
            [str(line.get_gid()) for line in lines],
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=3,
        )


def _draw_figure(windows: list[Window], applied: set[int], figure: Figure, axes: Axes) -> None:
    """A prediction stands at the window that it was for, if its setting came into force."""
    predictions = {
        one.number + 1: figure(one.decision.predicted)
        for one in windows
        if one.decision.predicted and (one.number in applied or not one.decision.setting)
    }
    measured = [figure(one.measured) if one.measured else None for one in windows]
    _plot(axes, windows, measured, ".-", color=COLORS["today"], linewidth=1.2, gid="measured")
    if predictions:
        predicted = [predictions.get(one.number) for one in windows]
        _plot(axes, windows, predicted, "x", color=COLORS["model"], markersize=5, gid="predicted")


def _unit(label: str) -> tuple[str, float]:
    """Of a limited figure, and how many of it make 1."""
    return ("%", 100) if is_on_failures(label) else ("ms", 1e3)


def _draw_limited(windows: list[Window], applied: set[int], label: str, axes: Axes) -> None:
    def scaled(value: float | None) -> float | None:
        return None if value is None else _unit(label)[1] * value

    _draw_figure(windows, applied, lambda one: scaled(one.latency.get(label)), axes)
    limits = [scaled(one.limits.get(label)) for one in windows]
    _plot(axes, windows, limits, "--", color=COLORS["limit"], linewidth=1.2, gid="limit")


def _draw_shares(windows: list[Window], service: str, axes: Axes) -> None:
    asked = [one.setting.shares.get(service, {}) if one.setting else {} for one in windows]
    got = [one.measured.shares.get(service, {}) if one.measured else {} for one in windows]
    latest = next(own for own in reversed(asked) if own)
    largest = sorted(latest, key=latest.__getitem__, reverse=True)[:_MOST_LINES]
    for name, color in zip(sorted(largest), _PALETTE, strict=False):
        shares = [one.get(name) for one in asked]
        _plot(axes, windows, shares, color=color, drawstyle="steps-mid", gid=printable(name)[:24])
        _plot(axes, windows, [one.get(name, 0) if one else None for one in got], ".", color=color)
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))


def _draw_counts(windows: list[Window], axes: Axes) -> None:
    counts = [one.setting.counts if one.setting else {} for one in windows]
    names = dict.fromkeys(name for own in counts for name in own)
    for name, color in zip(names, _PALETTE, strict=False):
        values: list[float | None] = [own.get(name) for own in counts]
        _plot(axes, windows, values, color=color, drawstyle="steps-mid", gid=printable(name)[:24])
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_rate(windows: list[Window], axes: Axes) -> None:
    rates = [one.measured.rate if one.measured else None for one in windows]
    _plot(axes, windows, rates, ".-", color=COLORS["today"], linewidth=1.2)
