"""The charts of `RateCurves`: a line, the band of its interval, a limit and some marked rates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cloudrudder.arrays import Floats
from cloudrudder.display import duration
from cloudrudder.planning.search.limits import ERRORS, format_figure
from cloudrudder.plots import COLORS
from cloudrudder.report.charts import (
    LIMIT,
    PLANNED,
    TODAY,
    Chart,
    add_legend,
    share_axis,
    time_axis,
)
from cloudrudder.report.rates import RateCurves

_HEADROOM = 1.6
"""An axis ends at most so many times as high as the limit and the marked figures."""
_LEAST_FAILED_AXIS = 0.01


@dataclass(frozen=True)
class RateCharts:
    curves: RateCurves
    marks: Mapping[str, float]
    """Rates by label: the present one, and perhaps the highest."""
    shaded_from: float

    def latency(self, name: str, question: int, limit: float | None = None) -> Chart:
        def draw(axes: Axes) -> None:
            central, low, high = self.curves.latencies[:, :, question].T
            shown = [*central[self._marked], *high[self._marked], limit or 0, central[0]]
            finite = central[np.isfinite(central)].max(initial=0)
            top = _HEADROOM * max(filter(np.isfinite, shown))
            top = top if limit else min(max(top, finite), 2 * top)
            self._draw(axes, central, (low, high), top or 1, "90% interval")
            if limit:
                axes.axhline(limit, label=f"limit {duration(limit)}", **LIMIT)
            time_axis(axes)
            add_legend(axes)

        return Chart(f"{name} against load", draw)

    def failed(self, name: str, entry: int, limit: float | None = None) -> Chart:
        def draw(axes: Axes) -> None:
            central, high = self.curves.failed[:, :, entry].T
            shown = [
                *central[self._marked],
                limit or max(_LEAST_FAILED_AXIS, np.fmax.reduce(central)),
            ]
            top = min(_HEADROOM * np.nanmax(shown), 1.05)
            self._draw(axes, central, (central, high), top, "may be up to")
            if limit is not None:
                axes.axhline(limit, label=f"limit {format_figure(ERRORS, limit)}", **LIMIT)
            share_axis(axes)
            add_legend(axes)

        return Chart(f"{name} against load", draw)

    @property
    def _marked(self) -> list[int]:
        return [int(self.curves.rates.searchsorted(rate)) for rate in self.marks.values()]

    def _draw(
        self, axes: Axes, values: Floats, band: tuple[Floats, Floats], top: float, band_name: str
    ) -> None:
        rates = self.curves.rates
        line, low = (np.where(np.isfinite(y), y, np.nan) for y in (values, band[0]))
        high = np.minimum(band[1], 3 * top)  # what has no bound leaves the chart at the top
        if (np.minimum(high, top) > 1.01 * low).any():
            look: dict[str, Any] = {"color": COLORS["model"], "alpha": 0.18, "linewidth": 0}
            axes.fill_between(rates, low, high, label=band_name, **look)
        axes.plot(rates, line, color=COLORS["model"])
        for label, point, look in zip(self.marks, self._marked, (TODAY, PLANNED), strict=False):
            is_inside = line[point] <= top
            height = line[point] if is_inside else 0.96 * top
            axes.plot(
                rates[point], height, linestyle="", label=label, clip_on=False, zorder=4, **look
            )
            if not is_inside:
                beside: dict[str, Any] = {"textcoords": "offset points", "ha": "right", "size": 8}
                axes.annotate("off the chart", (rates[point], height), (-7, -3), **beside)
        if self.shaded_from < rates[-1]:
            axes.axvspan(self.shaded_from, rates[-1], color=COLORS["limit"], alpha=0.1, linewidth=0)
        axes.set(xlim=(0, rates[-1]), ylim=(0, top), xlabel="requests a second")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.10g}")
