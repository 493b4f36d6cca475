"""The line charts. Each draws on axes that it is given, and tells things apart by shape too."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from cloudrudder.arrays import Floats
from cloudrudder.display import shortened
from cloudrudder.planning.plan import Plan
from cloudrudder.planning.search.limits import ERRORS, LimitCheck, format_figure, is_on_failures
from cloudrudder.plots import COLORS
from cloudrudder.report.changes import margin, plan_label
from cloudrudder.report.distributions import Distributions, Percentiles
from cloudrudder.report.intervals import Uncertain
from cloudrudder.report.sweeps import Curve, LoadSweep, WeightSweep

_MOST_LIMITS = 3
_LONGEST_NAME = 40
_HEADROOM = 0.5
"""An axis ends at most this part above the limit and the plan's own figures."""
TODAY: dict[str, Any] = {"color": COLORS["today"], "marker": "o", "markerfacecolor": "white"}
PLANNED: dict[str, Any] = {"color": COLORS["recommended"], "marker": "D"}
LIMIT: dict[str, Any] = {"color": COLORS["limit"], "linestyle": "--", "linewidth": 1.2}
_BESIDE_A_MARK: dict[str, Any] = {
    "xytext": (-7, -3),
    "textcoords": "offset points",
    "horizontalalignment": "right",
    "size": 8,
    "bbox": {"facecolor": "white", "linewidth": 0, "pad": 1, "alpha": 0.8},
}
_DOTS: dict[str, Any] = {
    "color": "black",
    "linestyle": "",
    "marker": "o",
    "markersize": 3,
    "clip_on": False,
}
_PERCENTILE_TICKS = (0.01, 0.1, 0.5, 0.9, 0.99, 0.999)


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[Axes], None]


@dataclass(frozen=True)
class _Quantity:
    """The cost, or one limited figure."""

    name: str
    today: Uncertain
    planned: Uncertain
    along: Callable[[Curve], Floats]
    check: LimitCheck | None = None


def latency_charts(plan: Plan, found: Distributions) -> list[Chart]:
    latency = f"Latency of {shortened(found.entry, _LONGEST_NAME)}" if found.entry else "Latency"
    charts = []
    if found.measured:
        title = "measured and predicted" if found.as_recorded else "measured"
        charts.append(Chart(f"{latency}, {title}", partial(_draw_fit, found)))
    if found.today or found.planned:
        title = f"today and {plan_label(plan)}" if plan.changed else "predicted today"
        charts.append(Chart(f"{latency}, {title}", partial(_draw_percentiles, plan, found)))
    return charts


def predicted_chart(predicted: Percentiles, measured: Percentiles | None) -> Chart:
    """The measurement is of the recorded setting, which need not be the predicted one."""

    def draw(axes: Axes) -> None:
        _draw_distribution(axes, predicted, color=COLORS["model"], label="predicted")
        _draw_distribution(axes, measured, label="measured in the recording", **_DOTS)
        _percentile_axes(axes)

    return Chart("Latency by percentile", draw)


def weight_charts(plan: Plan, sweep: WeightSweep) -> list[Chart]:
    before = plan.today.weights[sweep.service].get(sweep.target)
    after = plan.weights[sweep.service][sweep.target]

    def draw(quantity: _Quantity, axes: Axes) -> None:
        _draw_curve(axes, quantity, sweep.curve, color=COLORS["model"])
        if plan.changed and before is not None and sweep.passes_today:
            _draw_mark(axes, before, quantity.today, "today", TODAY)
        elif plan.changed and before is not None:
            axes.axvline(before, color=COLORS["today"], linestyle=":", linewidth=1, label="today")
        _draw_mark(axes, after, quantity.planned, plan_label(plan), _look(plan))
        _finish(axes, quantity, sweep.curve)
        axes.set_xlabel(f"share of {shortened(sweep.target, 20)} in {shortened(sweep.service, 16)}")
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")

    quantities = _quantities(plan, has_cost=sweep.has_cost)
    return [Chart(f"{one.name} against weight", partial(draw, one)) for one in quantities]


def load_charts(plan: Plan, sweep: LoadSweep) -> list[Chart]:
    def draw(quantity: _Quantity, axes: Axes) -> None:
        if sweep.today:
            _draw_curve(axes, quantity, sweep.today, color=COLORS["today"], linewidth=1.2)
            _draw_mark(axes, plan.today.rate, quantity.today, "today", TODAY)
        _draw_curve(axes, quantity, sweep.planned, color=_look(plan)["color"])
        _draw_mark(axes, plan.today.rate, quantity.planned, plan_label(plan), _look(plan))
        axes.update_datalim([(0, 0)], updatey=False)
        _finish(axes, quantity, sweep.planned)
        axes.set_xlabel("requests a second")
        axes.xaxis.set_major_formatter("{x:,.10g}")

    quantities = _quantities(plan, has_cost=sweep.has_cost)
    return [Chart(f"{one.name} against load", partial(draw, one)) for one in quantities]


def limit_name(label: str) -> str:
    entry, _, figure = label.rpartition(":")
    figure = "Failed share" if figure == ERRORS else figure
    return f"{figure} of {shortened(entry, _LONGEST_NAME)}" if entry else figure


def tightest_limits(plan: Plan) -> list[int]:
    """The positions of those that get a chart. The default one on failures needs some to fail."""
    is_failing = bool(plan.today.failed or plan.recommended.failed) or not plan.limits[-1].holds
    checks = plan.limits if is_failing else plan.limits[: len(plan._inputs.asked)]
    ratios = [check.recommended / check.limit for check in checks]
    return sorted(sorted(range(len(ratios)), key=lambda i: -ratios[i])[:_MOST_LIMITS])


def _quantities(plan: Plan, *, has_cost: bool) -> list[_Quantity]:
    costs = Uncertain(plan.today_cost or 0), Uncertain(plan.cost or 0)
    quantities = [_Quantity("Cost", *costs, lambda curve: curve.cost)] if has_cost else []
    return quantities + [_limited(plan, position) for position in tightest_limits(plan)]


def _limited(plan: Plan, position: int) -> _Quantity:
    check = plan.limits[position]
    # Under a confidence the figure is already the end of an interval.
    today, planned = (
        None if margin(plan) else getattr(one.latency_interval, check.name, None)
        for one in (plan.today, plan.recommended)
    )
    return _Quantity(
        limit_name(check.name) + (f" at {plan.confidence:.0%} confidence" if margin(plan) else ""),
        Uncertain(check.today, today),
        Uncertain(check.recommended, planned),
        lambda curve: curve.figures[:, position],
        check,
    )


def _look(plan: Plan) -> dict[str, Any]:
    return PLANNED if plan.changed else TODAY


def _draw_curve(axes: Axes, quantity: _Quantity, curve: Curve, **look: Any) -> None:
    values = quantity.along(curve)
    axes.plot(curve.x, np.where(np.isfinite(values), values, np.nan), **look)
    axes.update_datalim([(x, 0) for x in curve.x], updatey=False)


def _draw_mark(axes: Axes, x: float, mark: Uncertain, label: str, look: dict[str, Any]) -> None:
    look = look | {"linestyle": "", "label": label, "zorder": 4, "clip_on": False}
    if math.isinf(mark.value):
        at_the_top = axes.get_xaxis_transform()
        axes.plot(x, 0.95, transform=at_the_top, **look)
        axes.annotate("overload", (x, 0.95), xycoords=at_the_top, **_BESIDE_A_MARK)
        return
    axes.plot(x, mark.value, **look)
    if mark.interval:
        low, high = mark.interval
        axes.vlines(x, low, min(high, 10 * mark.value), look["color"], linewidth=1, zorder=3)


def _finish(axes: Axes, quantity: _Quantity, curve: Curve) -> None:
    """Adds the limit, and cuts off the steep ends that would flatten the rest."""
    within = quantity.along(curve)[curve.ratios.max(axis=1) <= 1].tolist()
    shown = [quantity.today.value, quantity.planned.value, *within]
    if check := quantity.check:
        axes.axhline(check.limit, label=f"limit {format_figure(check.name, check.limit)}", **LIMIT)
        axes.update_datalim([(0, check.limit)], updatex=False)
        shown.append(check.limit)
    low, high = axes.dataLim.intervaly
    if math.isfinite(high):
        top = max(filter(math.isfinite, shown), default=high)
        high = min(high, top + _HEADROOM * abs(top))
        margin = 0.06 * (max(high - low, 0.1 * abs(high)) or 1)
        axes.set_ylim(low - margin if low < 0 else max(low - margin, 0), high + margin)
    if check and is_on_failures(check.name):
        share_axis(axes)
    elif check:
        time_axis(axes)
    else:
        axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    _shade_broken(axes, curve, None if check else "over the limit")
    add_legend(axes)


def _shade_broken(axes: Axes, curve: Curve, label: str | None) -> None:
    """What lies beyond a broken end of the curve is broken too."""
    left, right = axes.dataLim.intervalx
    if left < right:
        axes.set_xlim(left, right)
    for low, high in curve.broken():
        ends = left if low <= curve.x[0] else low, right if high >= curve.x[-1] else high
        axes.axvspan(*ends, color=COLORS["limit"], alpha=0.1, linewidth=0, label=label)


def _draw_fit(found: Distributions, axes: Axes) -> None:
    assert found.measured is not None
    _draw_distribution(axes, found.as_recorded, color=COLORS["model"], label="predicted")
    _draw_distribution(axes, found.measured, label="measured", **_DOTS)
    _percentile_axes(axes)


def _draw_percentiles(plan: Plan, found: Distributions, axes: Axes) -> None:
    today = TODAY | {"linewidth": 1.2, "markevery": [-1], "clip_on": False}
    planned = _look(plan) | {"markevery": [-1], "clip_on": False}
    _draw_distribution(axes, found.today, label="today", **today)
    _draw_distribution(axes, found.planned, label=plan_label(plan), **planned)
    for limit in found.limits:
        axes.plot(
            limit.level,
            limit.seconds,
            color=COLORS["limit"],
            linestyle="",
            marker="_",
            markersize=12,
            markeredgewidth=2,
            label=f"{limit.figure} limit" if len(found.limits) == 1 else "limits",
        )
    _percentile_axes(axes)


def _draw_distribution(axes: Axes, percentiles: Percentiles | None, **look: Any) -> None:
    if percentiles:
        axes.plot(percentiles.levels, percentiles.seconds, **look)


def _percentile_axes(axes: Axes) -> None:
    """The scale is stretched at both ends, so that the tail shows."""
    axes.set_xscale("logit")
    axes.set_xticks(_PERCENTILE_TICKS, [f"p{100 * level:g}" for level in _PERCENTILE_TICKS])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("percentile")
    axes.set_ylim(0, 1.05 * axes.dataLim.y1 or None)
    time_axis(axes)
    add_legend(axes)


def time_axis(axes: Axes) -> None:
    unit, size = ("seconds", 1) if axes.get_ylim()[1] >= 5 else ("milliseconds", 1e-3)
    axes.yaxis.set_major_formatter(lambda seconds, _: f"{seconds / size:,.6g}")
    axes.set_ylabel(unit)


def share_axis(axes: Axes) -> None:
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    axes.set_ylabel("of requests")


def add_legend(axes: Axes) -> None:
    """Under the title, where it hides no curve."""
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    handles, labels = axes.get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    axes.legend(entries.values(), entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
