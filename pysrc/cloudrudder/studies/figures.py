"""The figures that several studies draw."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from cloudrudder.agents.intervals import Interval
from cloudrudder.agents.train import Training
from cloudrudder.arrays import Floats
from cloudrudder.plots.style import COLORS, SERIES

_OTHERS = (*SERIES, COLORS["recommended"], COLORS["limit"], COLORS["today"])


def bars_figure(
    panels: Mapping[str, Mapping[str, Floats]], unit: str | Sequence[str], ours: Sequence[str]
) -> Figure:
    """For each title, the policies' means with their 95% intervals. Each may have its own unit."""
    units = dict(zip(panels, cycle([unit] if isinstance(unit, str) else unit), strict=False))
    rows = max(map(len, panels.values()))
    figure = Figure(figsize=(max(7, 3.6 * len(panels)), 1.4 + 0.36 * rows))
    for axes, (title, scores) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        means = [Interval.of(one.mean(axis=0)) for one in scores.values()]
        colors = [COLORS["model"] if name in ours else "#BBBBBB" for name in scores]
        reaches = np.nan_to_num([one.high - one.mean for one in means])
        bars = axes.barh(list(scores), [one.mean for one in means], xerr=reaches, color=colors)
        axes.bar_label(bars, [f"{one.mean:.4g}" for one in means], padding=3, fontsize=9)
        axes.set(title=title, xlabel=units[title])
        axes.margins(x=0.25)
        axes.invert_yaxis()
    return figure


def plain_logarithms(axis: Axis) -> None:
    """The style has no mathematical text, which a logarithmic axis would use."""
    axis.set_major_formatter(lambda value, _: f"{value:,.12g}")
    axis.set_minor_formatter("")


def line_colors(names: Sequence[str], ours: str = "") -> dict[str, str]:
    others = cycle(_OTHERS)
    return {name: COLORS["model"] if name == ours else next(others) for name in names}


def one_panel(width: float = 8, height: float = 4.2) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height))
    return figure, figure.subplots()


def learning_figure(
    runs: Sequence[Training],
    levels: Mapping[str, float],
    column: str = "episode_return",
    scale: float = 1,
    **labels: Any,
) -> Figure:
    """A line for each run's curve and each baseline's level, times `scale`."""
    figure, axes = one_panel()
    for number, run in enumerate(runs):
        values = scale * run.to_frame()[column].dropna()
        smooth = values.rolling(len(values) // 12 + 1, 1, center=True).mean()
        axes.plot(smooth, color=COLORS["model"], lw=1.2, label=None if number else "exploring")
    for name, color in line_colors(list(levels)).items():
        axes.axhline(scale * levels[name], color=color, ls="--", label=name)
    axes.set(**{"title": "Learning, with a line for each seed", "xlabel": "steps"} | labels)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params(axis="x", nbins=5)
    axes.legend()
    return figure


def mark_jump_and_swap(axes: Axes, jump: int, swap: int) -> None:
    """The two events of the thesis's online experiment, after so many steps."""
    for step, label in ((jump, " load +50%"), (swap, " prices swap")):
        axes.axvline(step + 0.5, color="#BBBBBB", linewidth=1, zorder=0)
        place = axes.get_xaxis_transform()
        axes.text(step + 0.5, 1, label, transform=place, va="bottom", color="#777777", size=9)
