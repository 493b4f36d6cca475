"""The figures of the study, after 6.5 to 6.10 of the thesis."""

from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.arrays import Floats
from cloudrudder.envs.systems.data_center_cfd import Settings as Room
from cloudrudder.plots.style import COLORS, SERIES, log_scale
from cloudrudder.studies.datacenter_cfd.experiment import Settings
from cloudrudder.studies.datacenter_cfd.fault import FROZEN, HOUR, LEARNING, PERIOD, TUNED, Course
from cloudrudder.studies.figures import line_colors

_LINES = {TUNED: COLORS["recommended"], FROZEN: SERIES[0], LEARNING: COLORS["model"]}
_LEAST_EXCESS = 1e-4


def weather_figures(courses: Mapping[str, Course]) -> dict[str, Figure]:
    """Of policies in the same weather, the learner first."""
    room, colors = Room(), line_colors(list(courses), next(iter(courses)))
    first = next(iter(courses.values()))
    hours = (np.arange(len(first.excess)) + 0.5) * PERIOD / HOUR

    def over_time(*panels: tuple[str, str, Callable[[Course], Floats]]) -> Figure:
        figure = Figure(figsize=(9, 2.2 + 2.6 * len(panels)))
        *rows, outdoors = figure.subplots(
            len(panels) + 1, sharex=True, height_ratios=(*[3] * len(panels), 1.2)
        )
        for axes, (title, unit, values) in zip(rows, panels, strict=True):
            for name, color in colors.items():
                axes.plot(hours, values(courses[name]), color=color, lw=1.3, label=name)
            axes.set(title=title, ylabel=unit)
        outdoors.plot(hours, first.outdoors, color=COLORS["today"], lw=1.3)
        outdoors.set(title="Outdoors", ylabel="°C", xlabel="hours")
        rows[0].legend(loc="upper left", bbox_to_anchor=(1, 1))
        return figure

    def energy(own: Course) -> Floats:
        return room.energy_price * own.cooling

    def heat(own: Course) -> Floats:
        return room.heat_penalty * own.excess

    return {
        "6.5-reward": over_time(("Reward", "a step", lambda own: -energy(own) - heat(own))),
        "6.6-costs": over_time(
            ("Cost of cooling", "a step", energy), ("Cost of hot inlets", "a step", heat)
        ),
        "6.7-compressors": over_time(("Compressors", "kW", lambda own: own.compressors / 1000)),
        "6.8-inlets": _inlets_figure(courses, colors, hours, room.limit),
        "6.9-pue": over_time(
            ("Power usage effectiveness", "PUE", lambda own: 1 + own.cooling / own.load)
        ),
    }


def _inlets_figure(
    courses: Mapping[str, Course], colors: Mapping[str, str], hours: Floats, limit: float
) -> Figure:
    figure = Figure(figsize=(3.2 * len(courses), 4.2))
    rows = figure.subplots(1, len(courses), sharey=True)
    for axes, (name, own) in zip(rows, courses.items(), strict=True):
        least, low, middle, high, most = np.quantile(own.inlets, [0, 0.1, 0.5, 0.9, 1], axis=1)
        axes.fill_between(hours, least, most, color=colors[name], alpha=0.2, lw=0)
        axes.fill_between(hours, low, high, color=colors[name], alpha=0.4, lw=0)
        axes.plot(hours, middle, color=colors[name], lw=1.2)
        axes.axhline(limit, color=COLORS["limit"], ls="--", lw=1)
        axes.set(title=name, xlabel="hours")
    rows[0].set_ylabel("°C")
    figure.suptitle("Inlets: the median, the middle four fifths and all, under the dashed limit")
    return figure


def fault_figure(courses: dict[str, Course], settings: Settings, small: float) -> Figure:
    figure, own = Figure(figsize=(9, 9)), courses[LEARNING]
    rows = figure.subplots(4, sharex=True, height_ratios=(3, 3, 3, 1.6))
    excess, power, flow, outdoors = rows
    hours = (np.arange(len(own.excess)) + 0.5) * PERIOD / HOUR
    for name, color in _LINES.items():
        floored = np.maximum(courses[name].excess, _LEAST_EXCESS)
        excess.plot(hours, floored, color=color, linewidth=1.3, label=name)
        power.plot(hours, courses[name].cooling / 1000, color=color, linewidth=1.3)
    excess.axhline(small, color=COLORS["limit"], ls="--", lw=1, label=f"{small} K")
    log_scale(excess)
    for number, color in enumerate(("black", *SERIES)):
        flow.plot(hours, own.flows[:, number], color=color, lw=0.9, label=f"cooler {number + 1}")
    outdoors.plot(hours, own.outdoors, color=COLORS["today"], linewidth=1.3)
    excess.set(title="Mean excess of the inlets over 27 °C", ylabel="K")
    power.set(title="Power for cooling", ylabel="kW")
    flow.set(title="What the learner's coolers deliver", ylabel="m³/s")
    outdoors.set(title="Outdoors", ylabel="°C", xlabel="hours")
    for axes in rows:
        axes.axvline(settings.hours, color=COLORS["today"], linestyle=":", linewidth=1)
    for axes in (excess, flow):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle(
        f"From hour {settings.hours}, cooler 1 delivers {settings.fault_flow:.0%} of its flow"
    )
    return figure


def solver_figure(checks: list[tuple[Floats, Floats]], starts: list[int]) -> Figure:
    columns = min(len(checks), 3)
    rows = -(-len(checks) // columns)
    figure = Figure(figsize=(max(3.6 * columns, 5), 2.8 * rows + 0.8))
    for number, (pair, start) in enumerate(zip(checks, starts, strict=True), 1):
        axes = figure.add_subplot(rows, columns, number)
        fitted, solved = (one.mean(axis=0) for one in pair)
        racks = np.arange(1, len(fitted) + 1)
        axes.plot(racks, solved, "o", color=COLORS["today"], mfc="white", label="solver")
        axes.plot(racks, fitted, "+", color=COLORS["model"], label="fast model")
        axes.set(title=f"From hour {start / HOUR:g}", xlabel="rack", xticks=racks)
        axes.set_ylabel("mean inlet, °C")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure
