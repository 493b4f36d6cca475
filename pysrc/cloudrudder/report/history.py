"""The back-test on the metrics' history: what the quiet hours predicted for the busy ones."""

from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from cloudrudder.display import Table
from cloudrudder.model.fitted.estimate import Recording
from cloudrudder.model.fitted.history import HistoryTest
from cloudrudder.model.predict.overview import history_table
from cloudrudder.plots import COLORS
from cloudrudder.report.charts import TODAY, Chart, add_legend, time_axis
from cloudrudder.report.figures import Drawings

_HEADROOM = 1.35
_BUSY = {"color": "black", "marker": "o"}


@dataclass(frozen=True)
class HistorySection:
    holds: bool
    table: Table
    charts: list[tuple[str, Markup]]


def history_section(recording: Recording | None, drawings: Drawings) -> HistorySection | None:
    if not (recording and recording.history and (test := recording.history.test)):
        return None
    charts = [
        Chart("p95 against load", partial(_against_load, test)),
        Chart("p95 over time", partial(_over_time, test)),
    ]
    return HistorySection(test.holds, history_table(test), drawings.charts(charts))


def _against_load(test: HistoryTest, axes: Axes) -> None:
    rates = [one.rate for one in test.loads]
    predicted, low, high = np.array([(o.predicted, o.low, o.high) for o in test.loads], float).T
    top = _HEADROOM * np.nanmax([*predicted, *(one.measured for one in test.loads)])
    ends = low, np.nan_to_num(high, nan=2 * top)
    axes.fill_between(rates, *ends, color=COLORS["model"], alpha=0.18, linewidth=0)
    axes.plot(rates, predicted, color=COLORS["model"], label="predicted")
    for label, look, is_quiet in (("quiet hours", TODAY, True), ("busy hours", _BUSY, False)):
        points = [(one.rate, one.measured) for one in test.loads if one.is_quiet == is_quiet]
        axes.plot(*np.transpose(points), linestyle="", label=label, **look)
    axes.set(xlim=(0, 1.05 * rates[-1]), ylim=(0, top), xlabel="requests a second")
    time_axis(axes)
    add_legend(axes)


def _over_time(test: HistoryTest, axes: Axes) -> None:
    days = np.array(test.times).astype("datetime64[s]")
    loads, measured = [test.loads[position] for position in test.nearest], np.array(test.measured)
    predicted = np.array([one.predicted for one in loads], float)
    is_quiet = np.array([one.is_quiet for one in loads])
    dots: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 2.5, "markeredgewidth": 0}
    axes.plot(days[is_quiet], measured[is_quiet], color="#9aa0a8", label="quiet hours", **dots)
    axes.plot(days[~is_quiet], measured[~is_quiet], color="black", label="busy hours", **dots)
    axes.step(days, predicted, where="mid", color=COLORS["model"], linewidth=1, label="predicted")
    # One incident must not flatten all the rest.
    top = _HEADROOM * np.nanmax([np.quantile(measured, 0.98), *predicted])
    locator = AutoDateLocator(UTC, minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
    labels = ConciseDateFormatter(locator, UTC, show_offset=False)  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=labels)
    axes.set(ylim=(0, top), xlabel="time, in UTC")
    time_axis(axes)
    add_legend(axes)
