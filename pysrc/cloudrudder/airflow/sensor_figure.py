"""A room's predictions beside its sensors' readings."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cloudrudder.airflow.comparison import Comparison
from cloudrudder.display import shortened
from cloudrudder.plots import COLORS

if TYPE_CHECKING:
    import pandas as pd

_MOST_PANELS, _MOST_LABELS = 7, 30
_LINES = {"measured": COLORS["today"], "predicted": COLORS["model"]}
_VALUES = ["measured", "predicted", "low", "high"]


def sensor_figure(result: Comparison) -> Figure:
    """A row for each group of sensors: their mean over time, and each one's mean."""
    frame = result.to_frame().reset_index()
    frame["hours"] = (frame.time - frame.time.min()).dt.total_seconds() / 3600
    if len(names := list(result.groups)) > _MOST_PANELS:
        frame.loc[~frame.group.isin(names[: _MOST_PANELS - 1]), "group"] = "all others"
        names = [*names[: _MOST_PANELS - 1], "all others"]
    figure = Figure(figsize=(11, 0.8 + 2.1 * len(names)))
    grid = figure.subplots(len(names), 2, width_ratios=(3, 2), sharey="row", squeeze=False)
    for (left, right), name in zip(grid, names, strict=True):
        own = frame[frame.group == name]
        _over_time(left, own.groupby("hours")[_VALUES].mean())
        _by_sensor(right, own.groupby("sensor", sort=False)[_VALUES].mean())
        left.set(title=f"{shortened(name, 40)}: mean of the sensors", ylabel="°C")
        right.set(title=f"{shortened(name, 20)}: mean of each")
    grid[-1, 0].set(xlabel=f"hours from {frame.time.min():%Y-%m-%d %H:%M}")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def _over_time(axes: Axes, means: "pd.DataFrame") -> None:
    marker = "o" if len(means) < 20 else ""
    for key, color in _LINES.items():
        axes.plot(means.index, means[key], marker=marker, color=color, linewidth=1.3, label=key)
    if means.low.notna().any():
        shade = {"color": COLORS["model"], "alpha": 0.15, "linewidth": 0, "label": "range"}
        axes.fill_between(means.index, means.low, means.high, **shade)  # type: ignore[arg-type]


def _by_sensor(axes: Axes, means: "pd.DataFrame") -> None:
    places = np.arange(len(means))
    axes.vlines(places, means.low, means.high, color=COLORS["model"], alpha=0.25, linewidth=5)
    for (key, color), marker in zip(_LINES.items(), "x_", strict=True):
        axes.plot(places, means[key], marker, color=color, markersize=8, mew=1.8, label=key)
    step = -(-len(means) // _MOST_LABELS)
    names = [shortened(name.rpartition(".")[0] or name, 12) for name in means.index[::step]]
    is_crowded = len(names) * max(map(len, names)) > 60
    axes.set_xticks(places[::step], names, rotation=90 if is_crowded else 0, size=8)
    axes.set_xlim(-0.6, len(means) - 0.4)
