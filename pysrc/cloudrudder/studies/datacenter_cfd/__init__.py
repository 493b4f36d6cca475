"""Chapter 6 of A. Heimerson, "Learning to Control the Cloud" (Lund, 2023): PPO in a real room.

The chapter's numbers are read off its plots.
"""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.arrays import Floats
from cloudrudder.plots.style import COLORS, SERIES, log_scale
from cloudrudder.studies.claims import Claim, Findings, spread
from cloudrudder.studies.comparing import Comparison
from cloudrudder.studies.datacenter import cooling_figure
from cloudrudder.studies.datacenter_cfd import experiment
from cloudrudder.studies.datacenter_cfd.experiment import ENV, Settings
from cloudrudder.studies.datacenter_cfd.fault import FROZEN, HOUR, LEARNING, PERIOD, TUNED, Course

_BASELINES = ("b18", "b22", "tuned", "scheduled")
_SMALL_EXCESS = 0.005
_CLOSE, _RECOVERY_HOURS, _AGREEMENT = 0.05, 12, 0.5
_LINES = {TUNED: COLORS["recommended"], FROZEN: SERIES[0], LEARNING: COLORS["model"]}
_LEAST_EXCESS = 1e-4

EFFORTS = {
    "quick": Settings(seeds=1, steps=250_000, hours=1, episodes=2, stretches=1, stretch=60),
    "usual": Settings(seeds=3, steps=2_000_000),
    "full": Settings(seeds=10, steps=2_000_000, episodes=32),
}


def run(settings: Settings, data: Path | None) -> Findings:
    recorded = data and experiment.recorded_weather(data)
    outcomes = experiment.train_all(settings)
    policies, generated = [one.policy for one in outcomes], {"horizon": settings.hours * HOUR}
    compare = partial(Comparison.of, ENV, _BASELINES, policies, seed=settings.seed)
    compared = compare(set=generated, episodes=settings.episodes)
    in_lulea = compare(set=recorded, episodes=1) if recorded else None
    checks = experiment.check_in_solver(outcomes[0])
    claims = [
        *_steady_claims("Generated weather", compared),
        *_steady_claims("Luleå", in_lulea),
        *_fault_claims([one.courses for one in outcomes], settings),
        _solver_claim(checks),
    ]
    figures = {
        "cooling": cooling_figure(compared),
        "fault": _fault_figure(outcomes[0].courses, settings),
        "solver": _solver_figure(checks, experiment.stretch_starts(settings)),
    }
    return Findings(claims, figures, policies)


def _steady_claims(weather: str, compared: Comparison | None) -> Iterator[Claim]:
    thrifty = partial(Claim, f"{weather}: PPO's energy is under that of `b18`", "it is")
    better = partial(Claim, f"{weather}: PPO's reward per step beats that of `b22`", "it does")
    name = f"{weather}: PPO's reward per step is at most 5% under that of `tuned`"
    near = partial(Claim, name, "not compared")
    if not compared:
        yield from (thrifty(), better(), near())
        return
    energies, energy = compared.metric("energy")
    rivals = ", ".join(f"{name} {value:.1f}" for name, value in energy.items())
    yield thrifty(f"{spread(energies, '.1f')} kWh; {rivals}", median(energies) < energy["b18"])
    rewards, reward = compared.metric("reward_per_step")
    typical = median(rewards)
    yield better(f"{spread(rewards, '.4f')}; b22 {reward['b22']:.4f}", typical > reward["b22"])
    measured = f"{typical:.4f}; tuned {reward['tuned']:.4f}, scheduled {reward['scheduled']:.4f}"
    yield near(measured, typical >= (1 + _CLOSE) * reward["tuned"])


def _hourly(excess: Floats) -> Floats:
    """The means of the hours after the fault."""
    return np.asarray(np.split(excess, 2)[1].reshape(-1, HOUR // PERIOD).mean(axis=1))


def _first_good_hour(hourly: Floats) -> float:
    return float(min(np.flatnonzero(hourly < _SMALL_EXCESS) + 1, default=math.inf))


def _last_bad_hour(hourly: Floats) -> float:
    last = max(np.flatnonzero(hourly >= _SMALL_EXCESS) + 1, default=0)
    return math.inf if last == len(hourly) else float(last)


def _fault_claims(runs: list[dict[str, Course]], settings: Settings) -> Iterator[Claim]:
    def halves(name: str, column: str, figure: str) -> list[list[float]]:
        """Before and after the fault, for each run."""
        rows = [getattr(one[name], column).reshape(2, -1) for one in runs]
        return list(getattr(np, figure)(rows, axis=2).T.tolist())

    (before, after), (_, hottest) = halves(TUNED, "excess", "mean"), halves(TUNED, "hottest", "max")
    yield Claim(
        "Fault: it pushes `tuned` over 27 °C",
        "not compared",
        f"at {settings.fault_flow:.0%} of the flow, a mean excess of {spread(after, '.4f')} K "
        f"against {median(before):.4f} K before; hottest inlet {median(hottest):.1f} °C",
        median(before) < _SMALL_EXCESS < median(after),
    )
    learning, frozen = ([_hourly(one[name].excess) for one in runs] for name in (LEARNING, FROZEN))
    first = [_first_good_hour(one) for one in learning]
    late, late_frozen = (
        [float(one[settings.hours // 2 :].mean()) for one in rows] for rows in (learning, frozen)
    )
    yield Claim(
        "Fault: PPO, learning online, brings the mean excess under 0.005 K",
        "in about 12 hours",
        f"first such hour: {_hours(first)}; from hour {settings.hours // 2} on "
        f"{spread(late, '.4f')} K, and frozen {median(late_frozen):.3f} K",
        median(first) <= _RECOVERY_HOURS and median(late) < _SMALL_EXCESS,
    )
    last = [_last_bad_hour(one) for one in learning]
    yield Claim(
        "Fault: the last hour whose mean excess is over 0.005 K",
        "about 12",
        _hours(last),
        median(last) <= _RECOVERY_HOURS,
    )


def _hours(counts: list[float]) -> str:
    return spread(counts, "g").replace("inf", "beyond the run")


def _solver_claim(checks: list[tuple[Floats, Floats]]) -> Claim:
    errors = [float(np.abs((fitted - solved).mean(axis=0)).max()) for fitted, solved in checks]
    return Claim(
        "The solver's mean inlet against the fast model's: the worst rack of each stretch",
        "not compared",
        f"{', '.join(f'{one:.2f}' for one in errors)} K",
        max(errors) <= _AGREEMENT,
    )


def _fault_figure(courses: dict[str, Course], settings: Settings) -> Figure:
    figure, own = Figure(figsize=(9, 9)), courses[LEARNING]
    rows = figure.subplots(4, sharex=True, height_ratios=(3, 3, 3, 1.6))
    excess, power, flow, outdoors = rows
    hours = (np.arange(len(own.excess)) + 0.5) * PERIOD / HOUR
    for name, color in _LINES.items():
        floored = np.maximum(courses[name].excess, _LEAST_EXCESS)
        excess.plot(hours, floored, color=color, linewidth=1.3, label=name)
        power.plot(hours, courses[name].cooling / 1000, color=color, linewidth=1.3)
    excess.axhline(_SMALL_EXCESS, color=COLORS["limit"], ls="--", lw=1, label=f"{_SMALL_EXCESS} K")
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


def _solver_figure(checks: list[tuple[Floats, Floats]], starts: list[int]) -> Figure:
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
