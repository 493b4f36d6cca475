"""The report's plots as matplotlib figures. They need no pyplot and no display."""

import io
import math
import textwrap
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple
from xml.etree import ElementTree

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.figure import Figure

from cloudrudder.errors import InputError
from cloudrudder.planning.plan import Plan
from cloudrudder.plots import style
from cloudrudder.report.call_graph import (
    MOST_SERVICES,
    CallGraph,
    draw_call_graph,
    services_to_draw,
)
from cloudrudder.report.charts import Chart, latency_charts, load_charts, weight_charts
from cloudrudder.report.distributions import distributions
from cloudrudder.report.sweeps import Sweeper
from cloudrudder.units import parse_count

_CHART_INCHES = (3.9, 2.7)
"""The width of a phone."""
_TITLE_WIDTH = 36
_LINK = "{http://www.w3.org/1999/xlink}href"
_SMALL_CHARTS: dict[str, Any] = {
    "axes.edgecolor": "#8a9099",
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.spines.left": False,
    "axes.titlepad": 22,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": "#e4e7eb",
    "legend.borderaxespad": 0.3,
    "legend.borderpad": 0,
    "legend.columnspacing": 1,
    "legend.fontsize": 8.5,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "lines.markeredgewidth": 1.4,
    "xtick.color": "#8a9099",
    "xtick.labelcolor": "black",
    "ytick.left": False,
}


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot has been used."""
        self.savefig(image := io.BytesIO(), format="png", dpi=130)
        return image.getvalue()


def plot_call_graph(plan: Plan, *, most: int = MOST_SERVICES) -> Figure:
    """The calls between services, and the utilisation of each one's busiest replica.

    Of more than `most` services, the busiest and their callers are drawn.
    """
    graph = CallGraph.of(require_plan(plan))
    return _graph_figure(graph, services_to_draw(graph, parse_count(most, "most", 1, 1000)))


def _graph_figure(graph: CallGraph, services: list[str]) -> Figure:
    with style(_SMALL_CHARTS):
        draw_call_graph(figure := _Figure(), graph, services)
    return figure


def plot_latency(plan: Plan, entry: str | None = None) -> Figure:
    """Latency by percentile: measured against predicted, and today against the plan.

    `entry` is as in a limit. By default the plot covers all entries.
    """
    charts = latency_charts(require_plan(plan), distributions(plan, entry))
    if not charts:
        raise InputError("There is no latency to plot under overload. Lower the rate, or scale.")
    return figure_of(charts)


def plot_weight(plan: Plan, name: str | None = None) -> Figure:
    """The cost and each limited latency against the share of one pool or replica.

    `name` is that one, or its service. By default it is the first that the report draws. Its
    siblings give way in proportion, and all else is as in the plan.
    """
    sweeper = Sweeper(require_plan(plan))
    if not (targets := sweeper.telling_targets()):
        raise InputError("No service of this plan has weights to choose. Try plot_load.")
    target = targets[0] if name is None else sweeper.target_named(name)
    if (sweep := sweeper.against_weight(*target)).curve.is_overloaded:
        raise InputError("No single weight ends the overload. Lower the rate, or try plot_load.")
    return figure_of(weight_charts(plan, sweep))


def plot_load(plan: Plan) -> Figure:
    """The cost and each limited latency against the rate, today and with the plan."""
    return figure_of(load_charts(plan, Sweeper(require_plan(plan)).against_load()))


def figure_of(charts: Sequence[Chart], *, titled: bool = True) -> Figure:
    """Two to a row."""
    columns, rows = min(len(charts), 2), math.ceil(len(charts) / 2)
    with style(_SMALL_CHARTS):
        figure = _Figure((columns * _CHART_INCHES[0], rows * _CHART_INCHES[1]))
        for number, chart in enumerate(charts, 1):
            chart.draw(axes := figure.add_subplot(rows, columns, number))
            if titled:
                axes.set_title(textwrap.fill(chart.title, _TITLE_WIDTH))
    return figure


def require_plan(plan: Plan) -> Plan:
    if not isinstance(plan, Plan):
        raise InputError("This plot is of a plan. Give it what optimize returns.")
    return plan


class DrawnGraph(NamedTuple):
    image: Markup
    points: int
    """Its width."""
    services_drawn: int
    services: int


class Drawings:
    """Those of one page."""

    def __init__(self) -> None:
        self._keys = map(str, count())

    def charts(self, charts: Sequence[Chart]) -> list[tuple[str, Markup]]:
        """The page sets the titles, since it can wrap them."""
        return [
            (one.title, inline_svg(figure_of([one], titled=False), one.title, next(self._keys)))
            for one in charts
        ]

    def call_graph(self, graph: CallGraph) -> DrawnGraph:
        figure = _graph_figure(graph, services := services_to_draw(graph, MOST_SERVICES))
        image = inline_svg(figure, "The call graph", next(self._keys))
        total = len(graph.application.names.services)
        return DrawnGraph(image, round(72 * figure.get_figwidth()), len(services), total)


def inline_svg(figure: Figure, description: str, key: str) -> Markup:
    """To stand inside a page. Its text stays text, and `key` sets its ids apart from others'."""
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": key}):
        figure.savefig(file := io.StringIO(), format="svg")
    root = ElementTree.fromstring(file.getvalue())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        if element.tag == "g":
            element.attrib.pop("id", None)
        if _LINK in element.attrib:
            element.set("href", element.attrib.pop(_LINK))
        element.tail = None
    for parent in list(root.iter()):
        # Its style sheet would apply to the whole page.
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    root.attrib |= {"role": "img", "aria-label": description}
    return Markup(ElementTree.tostring(root, encoding="unicode"))
