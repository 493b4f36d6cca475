"""Chapter 9 of A. Heimerson, "Learning to Control the Cloud" (Lund, 2023).

A claim's number is the median over the seeds. So is a figure's line, and its band is their range.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cloudrudder.arrays import Floats
from cloudrudder.plots.style import COLORS, SERIES, log_scale
from cloudrudder.studies import face_detection
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.face_detection import LIMIT, SHARES
from cloudrudder.studies.figures import one_panel
from cloudrudder.studies.inputs import FRESH_SEED
from cloudrudder.studies.learned_corrections.experiment import (
    BEST,
    GRID,
    P95,
    POPULATION,
    PRICES,
    Results,
    Run,
    Settings,
    run_experiment,
    switching_cost,
)

_LESS_DECAY = f"{BEST} with less weight decay"
_NEAR, _CLOSE = 0.1 + 1e-9, 0.03
"""For a share that the descent ends at, and for a boundary, which is itself only about 0.1."""
_COLORS = {
    "F": COLORS["model"],
    **dict(zip(("NN", "F+NN", "F+NN_mean"), SERIES, strict=True)),
    BEST: COLORS["recommended"],
}
_COMPARED = ("F", "NN", BEST)
_COST = f"Cost: {PRICES[0]} b1 + {PRICES[1]} b2, or the penalty"

EFFORTS = {
    "quick": Settings(seeds=1, iterations=150),
    "usual": Settings(seed=FRESH_SEED),
    "full": Settings(seed=FRESH_SEED),
}


def run(settings: Settings, data: Path | None) -> Findings:
    if data:
        source, backends = "recorded", face_detection.RECORDED_BACKENDS
        windows = face_detection.recorded_windows(data)
    else:
        source, backends = "simulated", face_detection.SIMULATED_BACKENDS
        windows = list(face_detection.simulated_windows(settings.window, settings.seed))
    results = run_experiment(windows, backends, settings)
    claims = [replace(one, name=f"{source.title()}: {one.name}") for one in _claims(results)]
    figures = {
        "9.2-losses": _losses(results),
        "9.3-population": _population(results, source),
        "9.4-predictions": _predictions(results, source),
        "9.5-descent": _descent(results, source),
    }
    return Findings(claims, figures)


def lower_boundary(shares: Floats, p95: Floats) -> float:
    """The share below which the limit breaks, by interpolation. 0 if it holds down there."""
    if not len(within := np.flatnonzero(p95 <= LIMIT.seconds)):
        return math.inf
    if (first := within[0]) == 0:
        return 0.0
    return float(np.interp(LIMIT.seconds, p95[[first, first - 1]], shares[[first, first - 1]]))


def _shown(boundary: float) -> str:
    return {0: "none", math.inf: "never within it"}.get(boundary, f"{boundary:.2f}")


def _claims(results: Results) -> Iterator[Claim]:
    runs = results.runs | {_LESS_DECAY: results.less_decay}

    def over_seeds(variant: str, measure: Callable[[Run], float]) -> float:
        return median(map(measure, runs[variant]))

    def error(run: Run, column: int = POPULATION) -> float:
        ratios = run.at_windows[:, column] / results.measured[:, column]
        return float(np.abs(ratios - 1)[results.is_unseen].mean())

    def spread(variant: str, measure: Callable[[Run], float], shown: Callable[[float], str]) -> str:
        values = [measure(run) for run in runs[variant]]
        low, high = shown(min(values)), shown(max(values))
        return shown(median(values)) + (f" ({low} to {high})" if low != high else "")

    def boundary(run: Run) -> float:
        return lower_boundary(GRID, run.on_grid[:, P95])

    percent = "{:.1%}".format
    losses = {variant: over_seeds(variant, lambda run: min(run.losses)) for variant in results.runs}
    errors = {variant: over_seeds(variant, error) for variant in results.runs}
    true_boundary = lower_boundary(results.shares, results.measured[:, P95])
    cheapest = results.shares[switching_cost(results.measured).argmin()]
    end = over_seeds(BEST, lambda run: run.descent[-1])

    measured = ", ".join(f"{name} {loss:.2g}" for name, loss in losses.items())
    yield Claim("lowest training loss", BEST, measured, min(losses, key=losses.__getitem__) == BEST)
    name = "F's population error, unseen windows"
    yield Claim(name, "good only near 0.6", percent(errors["F"]), errors["F"] > 0.05)
    yield Claim(
        f"{BEST}'s population error",
        "follows the data: at most half of F's",
        spread(BEST, error, percent),
        errors[BEST] <= errors["F"] / 2,
    )
    yield Claim(
        "F+NN's and F+NN_mean's population error",
        "alike",
        "; ".join(spread(name, error, percent) for name in ("F+NN", "F+NN_mean")),
        0.5 <= errors["F+NN"] / errors["F+NN_mean"] <= 2,
    )
    yield Claim(
        "NN's population error",
        "hardly follows the data: over half of F's",
        spread("NN", error, percent),
        errors["NN"] > errors["F"] / 2,
    )
    for name in ("F", "NN", BEST, _LESS_DECAY):
        yield Claim(
            f"lower boundary of the limit by {name}",
            f"that of the data: {_shown(true_boundary)}" if BEST in name else "none",
            spread(name, boundary, _shown),
            (abs(over_seeds(name, boundary) - true_boundary) <= _CLOSE) == (BEST in name),
        )
    yield Claim(
        "share of b1 at which the descent ends",
        f"near the cheapest window: {cheapest:.2f}",
        spread(BEST, lambda run: run.descent[-1], "{:.2f}".format),
        abs(end - cheapest) <= _NEAR,
    )
    published_p95, best_p95 = (
        over_seeds(name, lambda run: error(run, P95)) for name in (BEST, _LESS_DECAY)
    )
    for name, run in results.defaults.items():
        found = _shown(lower_boundary(np.array(SHARES), run.on_grid[:, P95]))
        yield Claim(
            f"{BEST} beats our default model, fitted to {name}",
            "not compared",
            f"population {percent(errors[BEST])} against {percent(error(run))}; p95 "
            f"{percent(published_p95)}, or {percent(best_p95)} with less decay, against "
            f"{percent(error(run, P95))}; its boundary {found}",
            errors[BEST] < error(run) and published_p95 < error(run, P95),
        )


def _band(axis: Axes, x: Floats, by_seed: list[Floats], variant: str) -> None:
    lines = np.where(np.isfinite(by_seed), by_seed, np.nan)
    axis.plot(x, np.median(lines, axis=0), color=_COLORS[variant], label=variant)
    axis.fill_between(
        x, lines.min(axis=0), lines.max(axis=0), color=_COLORS[variant], alpha=0.18, lw=0
    )


def _measured(axis: Axes, results: Results, values: Floats, source: str) -> None:
    for chosen, face, label in (
        (~results.is_unseen, COLORS["today"], f"{source}, trained on"),
        (results.is_unseen, "white", f"{source}, unseen"),
    ):
        points = results.shares[chosen], values[chosen]
        axis.plot(*points, "o", color=COLORS["today"], mfc=face, label=label, zorder=3)
    margin = 0.25 * np.ptp(values)
    axis.set(xlabel="share of b1", ylim=(values.min() - margin, values.max() + margin))


def _losses(results: Results) -> Figure:
    drawing, axis = one_panel(7, 4)
    for variant, runs in results.runs.items():
        losses = [np.array(run.losses) for run in runs]
        _band(axis, np.arange(1.0, len(losses[0]) + 1), losses, variant)
    axis.set(title="Training loss", xlabel="iteration", ylabel="mean squared error of a class")
    log_scale(axis)
    drawing.legend(loc="outside right upper")
    return drawing


def _population(results: Results, source: str) -> Figure:
    drawing, axis = one_panel(8.5, 4)
    for variant in _COMPARED:
        by_seed = [run.at_windows[:, POPULATION] for run in results.runs[variant]]
        _band(axis, results.shares, by_seed, variant)
    default = results.defaults["all six"].at_windows[:, POPULATION]
    axis.plot(results.shares, default, "--", color="black", lw=1, label="default model")
    _measured(axis, results, results.measured[:, POPULATION], source)
    axis.set(title="Requests present, at each window's own rate")
    drawing.legend(loc="outside right upper")
    return drawing


def _predictions(results: Results, source: str) -> Figure:
    drawing = Figure(figsize=(13, 4.2))
    panels = {
        "Requests present": lambda table: table[:, POPULATION],
        "p95 (s)": lambda table: table[:, P95],
        _COST: switching_cost,
    }
    axes = drawing.subplots(1, 3)
    for axis, (title, column) in zip(axes, panels.items(), strict=True):
        for variant in _COMPARED:
            _band(axis, GRID, [column(run.on_grid) for run in results.runs[variant]], variant)
        default = column(results.defaults["all six"].on_grid)
        axis.plot(SHARES, default, "--", color="black", lw=1, label="default model")
        _measured(axis, results, column(results.measured), source)
        axis.set(title=title)
    p95 = np.median([run.on_grid[:, P95] for run in results.less_decay], axis=0)
    axes[1].plot(GRID, p95, "-.", color=_COLORS[BEST], lw=1.2, label=f"{BEST}, less decay")
    axes[1].axhline(LIMIT.seconds, color=COLORS["limit"], linestyle=":", label="limit")
    drawing.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=8)
    return drawing


def _descent(results: Results, source: str) -> Figure:
    drawing, runs = Figure(figsize=(11, 4)), results.runs[BEST]
    cost, path = drawing.subplots(1, 2)
    _band(cost, GRID, [switching_cost(run.on_grid) for run in runs], BEST)
    _measured(cost, results, switching_cost(results.measured), source)
    for number, run in enumerate(runs):
        end, label = run.descent[-1], "end of a descent" if number == 0 else None
        height = np.interp(end, GRID, switching_cost(run.on_grid))
        cost.plot(end, height, "X", color=COLORS["limit"], markersize=9, label=label, zorder=4)
        path.plot(run.descent, ".-", color=_COLORS[BEST], alpha=0.6)
    path.plot(results.runs["F"][0].descent, ".-", color=_COLORS["F"], label="F")
    path.plot([], ".-", color=_COLORS[BEST], label=f"{BEST}, each seed")
    cost.set(title=_COST)
    path.set(title="Share of b1 in the descent", xlabel="step", ylim=(0, 0.7))
    cost.legend()
    path.legend()
    return drawing
