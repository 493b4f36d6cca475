"""The numbers that a figure shows, as a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection, QuadMesh
from matplotlib.container import BarContainer
from matplotlib.figure import Figure

COLUMNS = ["panel", "series", "kind", "x", "y", "value"]


def plotted_numbers(figure: Figure) -> pd.DataFrame:
    """A row for each point. Only bars and the cells of an image have a `value`."""
    figure.draw_without_rendering()  # which gives the ticks their labels
    tables = [
        pd.DataFrame({"x": x, "y": y, "value": value}).assign(
            panel=axes.get_title() or axes.get_title("left") or str(panel),
            series=str(number) if label.startswith("_") or not label else label,
            kind=kind,
        )
        for panel, axes in enumerate(figure.axes, 1)
        if axes.get_label() != "<colorbar>"
        for number, (label, kind, x, y, value) in enumerate(_series(axes), 1)
    ]
    return pd.concat(tables)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)


def _series(axes: Axes) -> Iterator[tuple[Any, ...]]:
    """The label, the kind, and the last three columns."""
    for line in axes.lines:
        x, y = np.asarray(line.get_xydata(), float).T
        # A line across the panel has one of its coordinates in parts of that.
        in_data = line.get_transform().contains_branch_seperately(axes.transData)
        x, y = (
            own if is_data else own * np.nan for own, is_data in zip((x, y), in_data, strict=True)
        )
        yield str(line.get_label()), "line", x, y, np.nan
    for bars in axes.containers:
        if isinstance(bars, BarContainer):
            middles = np.array([bar.get_center() for bar in bars]).reshape(-1, 2)
            label, values = str(bars.get_label()), bars.datavalues
            if bars.orientation == "horizontal":
                yield label, "bar", np.nan, _named(axes.yaxis, middles[:, 1]), values
            else:
                yield label, "bar", _named(axes.xaxis, middles[:, 0]), np.nan, values
    for one in axes.collections:
        label = str(one.get_label())
        if isinstance(one, PathCollection):
            yield label, "point", *np.asarray(one.get_offsets()).T, np.nan
        elif isinstance(one, QuadMesh):
            corners = np.asarray(one.get_coordinates())
            middles = (corners[:-1, :-1] + corners[1:, 1:]).reshape(-1, 2) / 2
            yield label, "cell", *middles.T, np.asarray(one.get_array()).ravel()
        elif isinstance(one, LineCollection | PolyCollection) and one.get_paths():
            corners = np.concatenate([path.vertices for path in one.get_paths()])
            yield label, "outline", *corners.T, np.nan
    for image in axes.images:
        if (cells := np.asarray(image.get_array())).ndim == 2:
            rows, columns = np.indices(cells.shape).reshape(2, -1)
            yield str(image.get_label()), "cell", columns, rows, cells.ravel()


def _named(axis: Any, places: Any) -> list[Any]:
    """By the nearest tick's label, if those are names and not numbers."""
    ticks, labels = axis.get_ticklocs(), [one.get_text() for one in axis.get_ticklabels()]
    if type(axis.get_major_formatter()).__name__.startswith(("Scalar", "Log")) or not any(labels):
        return list(places)
    return [labels[int(np.abs(ticks - place).argmin())] for place in places]
