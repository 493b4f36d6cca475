"""The services, who calls whom, and how busy each is. Lengths are in points."""

import math
import textwrap
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Rectangle
from matplotlib.path import Path
from matplotlib.textpath import TextToPath

from cloudrudder.arrays import Floats
from cloudrudder.display import number, shortened
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.predict.prediction import Prediction
from cloudrudder.planning.plan import Plan
from cloudrudder.plots import COLORS
from cloudrudder.report.changes import plan_label
from cloudrudder.report.layout import Edge, Layout, Place, layered

MOST_SERVICES = 24
_NAME = FontProperties(size=9, weight="bold")
_SMALL = 8
_PADDING, _ROW, _PERCENT = 7, 11, 28
_NARROWEST, _BETWEEN_NODES, _BETWEEN_LAYERS = 84, 9, 32
_LEGEND, _LEGEND_WIDTH = 22, 250
_LINE, _TRACK = "#8a9099", "#e4e7eb"


@dataclass(frozen=True)
class CallGraph:
    application: Application
    settings: dict[str, Prediction]
    """By label: one, or today's and another."""

    @classmethod
    def of(cls, plan: Plan) -> "CallGraph":
        settings = {"today": plan.today, plan_label(plan): plan.recommended}
        return cls(plan._inputs.model.application, settings)


def services_to_draw(graph: CallGraph, most: int) -> list[str]:
    """The busiest, each with a chain of callers that leads to it. Callers come first."""
    calls, services = _calls(graph.application), graph.application.names.services
    levels = [_busiest(setting) for setting in graph.settings.values()]
    first_caller: dict[str, str] = {}
    for caller, callee in calls:
        first_caller.setdefault(callee, caller)
    chosen: dict[str, None] = {}
    for service in sorted(services, key=lambda name: -max(one[name] for one in levels)):
        chain = [service]
        while (caller := first_caller.get(chain[0], service)) not in chain:
            chain.insert(0, caller)
        if len(longer := chosen | dict.fromkeys(chain)) <= most or not chosen:
            chosen = longer
    order = dict.fromkeys([*(service for edge in calls for service in edge), *services])
    return [service for service in order if service in chosen][-max(most, 1) :]


def draw_call_graph(figure: Figure, graph: CallGraph, services: list[str]) -> None:
    """Sizes the figure too. It runs downwards or to the right, whichever is narrower."""
    every_call, states = _calls(graph.application), list(graph.settings.values())
    calls = {edge: rate for edge, rate in every_call.items() if set(edge) <= set(services)}
    names = {service: textwrap.wrap(shortened(service, 30), 16) or [""] for service in services}
    measure = TextToPath().get_text_width_height_descent
    widest = max(measure(line, _NAME, False)[0] for lines in names.values() for line in lines)
    rows = max(map(len, names.values())) + 1 + len(states)
    box = np.array([max(widest + 2 * _PADDING, _NARROWEST), 2 * _PADDING + _ROW * rows])
    canvas = _Canvas.narrowest(layered(services, list(calls)), box)

    width, height = max(canvas.size[0], _LEGEND_WIDTH) + 2, canvas.size[1] + _LEGEND + 2
    figure.set_layout_engine("none")
    figure.set_size_inches(width / 72, height / 72)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    left = (canvas.size[0] - width) / 2
    axes.set(xlim=(left, left + width), ylim=(height - 1, -1))

    for edge, path in canvas.layout.paths.items():
        thickness = 0.6 + 1.2 * math.sqrt(calls[edge] / (max(calls.values()) or 1))
        _draw_call(axes, canvas, path, thickness)
    levels = [_busiest(setting) for setting in states]
    counts = [Counter(one.service for one in setting.replicas.values()) for setting in states]
    for service, place in canvas.layout.nodes.items():
        replicas = " → ".join(dict.fromkeys(str(count[service]) for count in counts))
        rate = sum(one.rate for one in states[0].replicas.values() if one.service == service)
        caption = f"×{replicas}, {number(rate)}/s"  # noqa: RUF001
        corner = canvas.centre(place) - box / 2
        _draw_service(axes, corner, box, names[service], caption, [one[service] for one in levels])
    _draw_legend(axes, list(graph.settings))


@dataclass(frozen=True, eq=False)
class _Canvas:
    layout: Layout
    box: Floats
    flow: Floats
    """The direction of the calls, as a unit vector."""

    @classmethod
    def narrowest(cls, layout: Layout, box: Floats) -> "_Canvas":
        return min((cls(layout, box, flow) for flow in np.eye(2)[::-1]), key=lambda c: c.size[0])

    @property
    def size(self) -> Floats:
        return self.centre((self.layout.depth - 1, self.layout.breadth - 1)) + self.box / 2

    def centre(self, place: Place) -> Floats:
        along = place[0] * (self.box + _BETWEEN_LAYERS) * self.flow
        across = place[1] * (self.box + _BETWEEN_NODES) * (1 - self.flow)
        return np.asarray(self.box / 2 + along + across)


def _calls(application: Application) -> dict[Edge, float]:
    """The calls between services for one request, callers first."""
    calls: dict[Edge, float] = {}
    for key in application.callers_first():
        for call in application.endpoints[key].calls():
            if (edge := (key[0], call.callee[0]))[0] != edge[1]:
                calls[edge] = calls.get(edge, 0) + application.flows[key] * call.mean_count
    return calls


def _busiest(prediction: Prediction) -> dict[str, float]:
    levels: dict[str, float] = {}
    for replica in prediction.replicas.values():
        levels[replica.service] = max(levels.get(replica.service, 0), replica.utilization)
    return levels


def _draw_call(axes: Axes, canvas: _Canvas, places: list[Place], thickness: float) -> None:
    """It bends only between layers, and so never crosses a box."""
    forward = canvas.flow * np.sign(places[-1][0] - places[0][0])
    half, bend = forward * canvas.box / 2, forward * _BETWEEN_LAYERS
    points: list[Floats] = []
    for one, other in pairwise(map(canvas.centre, places)):
        start, end = one + half, other - half - 0.2 * bend
        points += [start, start + 0.45 * bend, end - 0.45 * bend, end]
    codes = [Path.LINETO, *[Path.CURVE4] * 3] * (len(places) - 1)
    path = Path([*points, points[-1] + 0.2 * bend], [Path.MOVETO, *codes[1:], Path.LINETO])
    axes.add_artist(
        FancyArrowPatch(
            path=path, arrowstyle="-|>", mutation_scale=7, color=_LINE, linewidth=thickness
        )
    )


def _draw_service(
    axes: Axes, corner: Floats, box: Floats, name: list[str], caption: str, levels: list[float]
) -> None:
    outline = COLORS["limit"] if levels[-1] >= 1 else _LINE
    shape = FancyBboxPatch(tuple(corner), box[0], box[1], boxstyle="round,pad=0,rounding_size=4")
    shape.set(facecolor="white", edgecolor=outline, linewidth=0.8)
    axes.add_artist(shape)
    left, right, top = corner[0] + _PADDING, corner[0] + box[0] - _PADDING, corner[1] + _PADDING
    for row, line in enumerate(name):
        axes.text(left, top + 7 + _ROW * row, line, fontproperties=_NAME)
    bars_from = corner[1] + box[1] - _PADDING - _ROW * (len(levels) - 1)
    length = right - left - _PERCENT
    axes.text(left, bars_from - _ROW - 2, caption, size=_SMALL, color=COLORS["today"])
    for row, level in enumerate(levels):
        y = bars_from + _ROW * row - 1
        color = COLORS["limit" if level >= 1 else "recommended" if row else "today"]
        height = 6 if row == len(levels) - 1 else 3
        for part, fill in ((1, _TRACK), (min(level, 1), color)):
            bar = Rectangle((left, y - 3 - height / 2), part * length, height, linewidth=0)
            axes.add_artist(bar).set(facecolor=fill)
        weight = "bold" if level >= 1 else "normal"
        axes.text(right, y, f"{level:.0%}", size=_SMALL, ha="right", weight=weight)


def _draw_legend(axes: Axes, settings: list[str]) -> None:
    first, *others = settings
    bars = {f"utilisation {first}": (COLORS["today"], 3 if others else 6)}
    bars |= dict.fromkeys(others, (COLORS["recommended"], 6))
    handles = [
        Line2D([], [], color=c, linewidth=w, solid_capstyle="butt") for c, w in bars.values()
    ]
    axes.legend(handles, bars, loc="lower center", ncols=2, fontsize=_SMALL)
