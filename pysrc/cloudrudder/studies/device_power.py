"""Adaptive DPM (Tan, Liu and Qiu, 2009) and near-optimal DPM (Wang and others, 2011).

Both were published for real devices and traces, so the simulator is our own. The learners start
from nothing in each episode, and their learning is in their scores.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.agents.evaluate import Evaluation, evaluate
from cloudrudder.agents.real_data import located
from cloudrudder.envs.settings import Count
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import Saving, bounds, by_policy, lower_claim, room_claim
from cloudrudder.studies.figures import bars_figure, line_colors, plain_logarithms
from cloudrudder.studies.inputs import FRESH_SEED
from cloudrudder.traces.requests.rate_file import read_rates

_ENV, _EXPERT = "DevicePower", "expert-based"
_LEARNERS = ("adaptive-dpm", "near-optimal-dpm")
_RIVALS = (_EXPERT, "tracking-experts", "leader")
_CURVES = (*_LEARNERS, *_RIVALS, "oracle")
_PUBLISHED = {"adaptive-dpm": 0.24, "near-optimal-dpm": 0.167}
_RULES = ("timeout", "adaptive-timeout", "predictor", "sleep-at-once", "always-on")
_TIMEOUTS = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2, math.inf)
_WEIGHTS, _TARGET = (0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32), 0.3
_BEST, _TUNING_SEED = "best fixed timeout", 2**31


@dataclass(frozen=True)
class Settings:
    seeds: Count
    duration: Count
    """Seconds of an episode. The curves' are a quarter as long."""
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=2, duration=200_000),
    "usual": Settings(seeds=4, duration=2_000_000, seed=FRESH_SEED),
    "full": Settings(seeds=20, duration=10_000_000, seed=FRESH_SEED),
}


def run(settings: Settings, data: Path | None) -> Findings:
    steady = {name: _with_best_timeout(settings, name) for name in ("bursts", "poisson")}
    sweeps = {"Switching": _sweep(settings, {"arrivals": "switching"}), "NASA": []}
    if data:
        rates = read_rates(located(data, "systems/requests/nasa95_one_week_per_second.txt"))
        sweeps["NASA"] = _sweep(settings, {"rates": rates, "rate": 0.1})
    claims = [*_steady_claims(steady), _constraint_claim(settings)]
    claims += [
        _saving_claim(title, sweep, name) for title, sweep in sweeps.items() for name in _LEARNERS
    ]
    claims.append(_room_claim(settings, sweeps["Switching"]))
    costs = {
        title.capitalize(): by_policy(result, "cost") | {_BEST: by_policy(best, "cost")["timeout"]}
        for title, (result, best) in steady.items()
    }
    figures = {
        "power-latency": _curve_figure({title: sweep for title, sweep in sweeps.items() if sweep}),
        "cost": bars_figure(costs, "cost, W", _LEARNERS),
    }
    return Findings(claims, figures)


def _played(
    settings: Settings,
    given: Mapping[str, Any],
    policies: Sequence[str],
    seed: int = 0,
    **param: float,
) -> Evaluation:
    own = {"duration": settings.duration, **given}
    named = [tuned_rule(_ENV, name) if name == "leader" else name for name in policies]
    return evaluate(
        _ENV, named, set=own, param=param, episodes=settings.seeds, seed=settings.seed + seed
    )


def _sweep(settings: Settings, given: dict[str, Any]) -> list[Evaluation]:
    shorter = given | {"duration": settings.duration / 4}
    return [_played(settings, shorter | {"weight": weight}, _CURVES) for weight in _WEIGHTS]


def _with_best_timeout(settings: Settings, arrivals: str) -> tuple[Evaluation, Evaluation]:
    """All the usual policies; and the timeout that is best on other episodes, of a finer set."""

    def fixed(multiple: float, seed: int = _TUNING_SEED) -> Evaluation:
        return _played(settings, {"arrivals": arrivals, "timeouts": [multiple]}, ["timeout"], seed)

    best = min(_TIMEOUTS, key=lambda multiple: fixed(multiple).metrics["cost"])
    return _played(settings, {"arrivals": arrivals}, [*_CURVES, *_RULES]), fixed(best, 0)


def _steady_claims(steady: Mapping[str, tuple[Evaluation, Evaluation]]) -> Iterator[Claim]:
    idle = [by_policy(result, "idle_energy") for result, _ in steady.values()]
    ratios = [(one["timeout"] / one["oracle"]).max() for one in idle]
    measured = ", ".join(f"{name} {ratio:.2f}" for name, ratio in zip(steady, ratios, strict=True))
    name = "The break-even timeout's idle energy over the oracle's"
    yield Claim(name, "at most 2, in theory", measured, max(ratios) <= 2)
    for title, (result, best) in steady.items():
        for name in _LEARNERS:
            gap = Saving(by_policy(result, "cost")[name], by_policy(best, "cost")["timeout"])
            claim = f"{title.capitalize()}: `{name}` costs within 5% of the {_BEST}"
            yield Claim(claim, "not published", f"{gap:.3f}", gap.mean >= -0.05)


def _constraint_claim(settings: Settings) -> Claim:
    found = _played(settings, {"arrivals": "switching"}, _LEARNERS[:1], latency=_TARGET).metrics
    measured = f"{found['latency']:.3f} s, at {found['power']:.3f} W"
    name = f"`adaptive-dpm` keeps a latency of {_TARGET} s, within 5%"
    return Claim(
        name, "it meets a constraint", measured, abs(found["latency"] / _TARGET - 1) < 0.05
    )


def _saving_claim(title: str, sweep: Sequence[Evaluation], name: str) -> Claim:
    claim = f"{title}: over all weights, `{name}` costs less than the best rule"
    published = f"{_PUBLISHED[name]:.1%} less power than `{_EXPERT}`".replace(".0%", "%")
    if not sweep:
        return Claim(claim, published)
    # Each weight counts alike, as a multiple of what the published rival costs there.
    tables = [by_policy(result, "cost") for result in sweep]
    costs = {own: np.mean([one[own] / one[_EXPERT].mean() for one in tables], 0) for own in _CURVES}
    return lower_claim(
        claim, published, costs, name, _RIVALS, form=".3f", size=_PUBLISHED[name], theirs=_EXPERT
    )


def _room_claim(settings: Settings, sweep: Sequence[Evaluation]) -> Claim:
    rooms = []
    for weight, result in zip(_WEIGHTS, sweep, strict=True):
        given = {"arrivals": "switching", "duration": settings.duration / 4, "weight": weight}
        best = max(by_policy(result, "return")[name].mean() for name in _RIVALS)
        rooms.append(1 - bounds(_ENV, given, settings.seeds, settings.seed).mean() / best)
    name = "Switching: the best in hindsight costs 24% less than the best rule"
    return room_claim(name, "not published", float(np.mean(rooms)), max(_PUBLISHED.values()))


def _curve_figure(sweeps: Mapping[str, Sequence[Evaluation]]) -> Figure:
    figure = Figure(figsize=(1.5 + 5 * len(sweeps), 4.4))
    for axes, (title, sweep) in zip(
        figure.subplots(1, len(sweeps), squeeze=False)[0], sweeps.items(), strict=True
    ):
        for number, (name, color) in enumerate(line_colors(_CURVES, _LEARNERS[0]).items()):
            latency, power = (
                [one.policies[number].metrics[key] for one in sweep] for key in ("latency", "power")
            )
            axes.semilogx(latency, power, "o-", color=color, lw=1.2, ms=4, label=name)
        axes.set(xlabel="mean latency, s", ylabel="mean power, W", ylim=(0, None))
        axes.set_title(f"{title}: a point for each weight")
        plain_logarithms(axes.xaxis)
    axes.legend()
    return figure
