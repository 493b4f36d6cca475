"""Chapter 6 of A. Heimerson, "Learning to Control the Cloud" (Lund, 2023): PPO in a real room.

The chapter's numbers are read off its plots.
"""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from cloudrudder.agents.policy import Policy
from cloudrudder.arrays import Floats
from cloudrudder.envs.task import Task
from cloudrudder.studies.claims import Claim, Findings, spread
from cloudrudder.studies.comparing import Comparison
from cloudrudder.studies.datacenter import cooling_figure
from cloudrudder.studies.datacenter_cfd import experiment
from cloudrudder.studies.datacenter_cfd.experiment import ENV, Settings
from cloudrudder.studies.datacenter_cfd.fault import (
    FAST,
    FROZEN,
    HOUR,
    LEARNING,
    PERIOD,
    TUNED,
    Course,
    course_of,
)
from cloudrudder.studies.datacenter_cfd.figures import fault_figure, solver_figure, weather_figures
from cloudrudder.studies.inputs import FRESH_SEED

_BASELINES = ("b18", "b22", "tuned", "scheduled")
_SMALL_EXCESS = 0.005
_RECOVERY_HOURS, _AGREEMENT = 12, 0.5

EFFORTS = {
    "quick": Settings(
        seeds=1,
        steps=250_000,
        hours=1,
        episodes=2,
        stretches=1,
        stretch=60,
        filter_steps=2000,
        solver_steps=20,
    ),
    "usual": Settings(seeds=3, steps=2_000_000, seed=FRESH_SEED),
    "full": Settings(
        seeds=10,
        steps=2_000_000,
        episodes=32,
        filter_steps=2_000_000,
        solver_steps=100_000,
        seed=FRESH_SEED,
    ),
}


def run(settings: Settings, data: Path | None) -> Findings:
    recorded = data and experiment.recorded_weather(data)
    outcomes, filters = experiment.train_all(settings)
    policies, generated = [one.policy for one in outcomes], {"horizon": settings.hours * HOUR}
    compare = partial(Comparison.of, ENV, _BASELINES, policies, seed=settings.seed)
    compared = compare(set=generated, episodes=settings.episodes)
    in_lulea = compare(set=recorded, episodes=1) if recorded else None
    checks = experiment.check_in_solver(outcomes[0])
    claims = [
        *_steady_claims("Generated weather", compared),
        *_steady_claims("Luleå", in_lulea),
        _filter_claim(filters, compared, generated, settings),
        *_fault_claims([one.courses for one in outcomes], settings),
        _solver_claim(checks),
        _learning_claim(outcomes[0].in_solver, settings),
    ]
    figures = {
        "cooling": cooling_figure(compared),
        "fault": fault_figure(outcomes[0].courses, settings, _SMALL_EXCESS),
        "solver": solver_figure(checks, experiment.stretch_starts(settings)),
    }
    task = Task.named(ENV, {"observe": "racks"} | (recorded or generated))
    named = {"PPO": policies[0], "b18": "b18", "b22": "b22", "scheduled": "scheduled"}
    courses = {name: course_of(task, one, settings.seed) for name, one in named.items()}
    return Findings(claims, figures | weather_figures(courses), [*policies, filters])


def _steady_claims(weather: str, compared: Comparison | None) -> Iterator[Claim]:
    thrifty = partial(Claim, f"{weather}: PPO's energy is under the best rule's", "under `b18`'s")
    better = partial(Claim, f"{weather}: PPO's reward beats the best rule's", "it beats `b22`'s")
    if not compared:
        yield from (thrifty(), better())
        return
    # Coolers that are off would save the most energy.
    rewards, of_rules = compared.metric("reward_per_step")
    cools = min(rewards) > of_rules["b22"]
    for claim, key, form, sign in (
        (thrifty, "energy", ".1f", -1),
        (better, "reward_per_step", ".4f", 1),
    ):
        ours, theirs = compared.metric(key)
        rivals = ", ".join(f"{name} {value:{form}}" for name, value in theirs.items())
        holds = cools and all(
            sign * one > sign * value for one in ours for value in theirs.values()
        )
        yield claim(f"{spread(ours, form)}{' kWh' if key == 'energy' else ''}; {rivals}", holds)


def _filter_claim(
    filters: Policy, compared: Comparison, given: dict[str, int], settings: Settings
) -> Claim:
    own = Comparison.of(
        ENV, [], [filters], set=given, episodes=settings.episodes, seed=settings.seed
    )
    (ours,), (racks, rules) = own.metric("reward_per_step")[0], compared.metric("reward_per_step")
    name = "The convolutional network beats `b22`, but not the one that sees racks"
    measured = f"{ours:.4f} against {median(racks):.4f}"
    return Claim(name, "it learned erratically", measured, rules["b22"] < ours < median(racks))


def _learning_claim(rewards: dict[str, float], settings: Settings) -> Claim:
    ours, before = rewards[LEARNING], rewards[FAST]
    measured = (
        f"{ours:.4f} after {settings.solver_steps:,} steps, against {before:.4f} without them"
    )
    return Claim(
        "Learning on against the solver raises the reward there",
        "not compared",
        measured,
        ours > before,
    )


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
