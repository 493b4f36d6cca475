"""The figures of the study, after 7.7, 7.9 and 7.11 of the thesis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cloudrudder.agents.contenders import Named, contender
from cloudrudder.agents.evaluate import episode_seeds, evaluate
from cloudrudder.agents.policy import Policy
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.task import Task
from cloudrudder.plots.style import COLORS, SERIES
from cloudrudder.studies.figures import line_colors, one_panel, plain_logarithms

_ENV, _SERVICES = "Autoscaling", 4
_SHOWN_STEPS, _SMOOTHED_STEPS, _SMOOTHED_POINTS = 3000, 60, 16
Details = Sequence[Mapping[str, Any]]


def utilization_figure(bars: Mapping[str, Floats]) -> Figure:
    figure, axes = one_panel()
    colors = line_colors(list(bars), "SAC")
    for number, (name, levels) in enumerate(bars.items()):
        places = np.arange(1, 5) + 0.16 * (number - 2)
        axes.bar(places, levels, 0.15, color=colors[name], label=name)
    axes.set(
        title="Mean utilisation, on the paths 1-2-4 and 1-3-4", xlabel="service", xticks=range(1, 5)
    )
    figure.legend(loc="outside lower center", ncols=len(bars))
    return figure


def trials_figure(policies: Sequence[Policy], seed: int) -> Figure:
    rule, *scores = evaluate(_ENV, ["threshold", *policies], episodes=4, seed=seed).policies
    shares = [one.returns.mean / rule.returns.mean for one in scores]
    figure = Figure(figsize=(9, 4))
    rows = figure.subplots(1, 2, sharey=True)
    for axes, key in zip(rows, ("discount", "learning_rate"), strict=True):
        axes.scatter([one.parameters[key] for one in policies], shares, color=COLORS["model"])
        axes.axhline(1, color=COLORS["today"], ls=":", lw=1)
        axes.set_xlabel(key.replace("_", " "))
    rows[0].set_ylabel("reward over that of threshold")
    rows[1].set_xscale("log")
    plain_logarithms(rows[1].xaxis)
    figure.suptitle("A random search over two of SAC's parameters, with a dot for each short run")
    return figure


def _smoothed(details: Details, key: str, span: int) -> Floats:
    table = pd.DataFrame([one[key] for one in details])
    return table.rolling(span, 1, center=True).mean().to_numpy()


def _panels(times: Sequence[float], details: Details, span: int) -> tuple[Figure, list[Axes]]:
    """With the arrivals drawn in the first, and the others left for the services."""
    figure = Figure(figsize=(9, 10))
    rows = list(figure.subplots(1 + _SERVICES, sharex=True))
    rates = _smoothed(details, "arrivals", span).T
    for number, (own, color) in enumerate(zip(rates, SERIES, strict=False), 1):
        rows[0].plot(times, own, color=color, lw=1.2, label=f"workload {number}")
    rows[0].set(title="Arrivals", ylabel="a second")
    return figure, rows


def _with_legends(figure: Figure, rows: Sequence[Axes], unit: str) -> Figure:
    for axes in rows[:2]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    rows[-1].set_xlabel(unit)
    return figure


def _played(policy: Named, seed: int) -> Details:
    task, details = Task.named(_ENV), []
    (batch := Batch(task, 1)).reset(episode_seeds(task, 1, seed))
    player = contender(task, policy).player(batch)
    for _ in range(_SHOWN_STEPS):
        player.play(1)
        details.append(batch.details(0))
    return details


def double_figure(policy: Policy, seed: int) -> Figure:
    named: dict[str, Named] = {"SAC": policy, "oracle": "oracle", "threshold": "threshold"}
    courses, times = {name: _played(one, seed) for name, one in named.items()}, range(_SHOWN_STEPS)
    figure, rows = _panels(times, courses["SAC"], _SMOOTHED_STEPS)
    for name, color in line_colors(list(courses), "SAC").items():
        levels = _smoothed(courses[name], "utilization", _SMOOTHED_STEPS).T
        for service, (axes, own) in enumerate(zip(rows[1:], levels, strict=True), 1):
            axes.plot(times, own, color=color, lw=1.1, label=name)
            axes.set(title=f"Service {service}", ylabel="utilisation")
    figure.suptitle(f"Two workloads, as means over {_SMOOTHED_STEPS} s")
    return _with_legends(figure, rows, "seconds")


def changing_figure(days: Sequence[float], details: Details, changes: Sequence[int]) -> Figure:
    figure, rows = _panels(days, details, _SMOOTHED_POINTS)
    for key, color in (("replicas", COLORS["model"]), ("utilization", COLORS["today"])):
        levels = _smoothed(details, key, _SMOOTHED_POINTS).T
        for service, (axes, own) in enumerate(zip(rows[1:], levels, strict=True), 1):
            axes.plot(days, own, color=color, lw=1.2, label=key.replace("z", "s"))
            axes.set(title=f"Service {service}", ylim=(0, None))
    for axes in rows:
        axes.autoscale(axis="y")
        for day in changes:
            axes.axvline(day, color=COLORS["today"], ls=":", lw=1)
    figure.suptitle(f"SAC as it learns, as means of {_SMOOTHED_POINTS} moments")
    return _with_legends(figure, rows, "days")
