"""Chapter 7 of A. Heimerson, "Learning to Control the Cloud" (Lund, 2023): SAC as an autoscaler."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.curves import curve_figure
from cloudrudder.agents.train import Training
from cloudrudder.arrays import Floats
from cloudrudder.studies.claims import Claim, Findings, spread
from cloudrudder.studies.comparing import Comparison
from cloudrudder.studies.figures import learning_figure, line_colors, one_panel
from cloudrudder.studies.inputs import wrong_settings
from cloudrudder.studies.side_by_side import by_seed, train_each

_ENV = "Autoscaling"
DAYS = 50
THESIS = {
    "copies": 8,
    "hidden": (20, 20),
    "critic_hidden": (120,) * 4,
    "activation": "elu",
    "learning_rate": 0.003,
    "anneal": False,
    "normalize": False,
    "discount": 0.93,
    "tau": 0.01,
    "batch_size": 100,
    "buffer": 500_000,
    "warmup": 50_000,
    "steps_per_update": 8,
    "lookahead": 1,
    "reward_scale": 1,
    "temperature": 0.2,
    "target_entropy": -10,
}
ONLINE = {
    "warmup": 5000,
    "steps_per_update": 8,
    "batch_size": 256,
    "buffer": 50_000,
    "learning_rate": 0.002,
    "discount": 0.75,
    "anneal": False,
    "target_entropy": -3,
    "entropy_fall": 0,
}
"""One copy brings few steps, so each is used more. Nothing winds down, since changes may come."""
_CLOSE, _SMALL_SHARE, _RECOVERED = 0.95, 0.02, 0.97
_RIVALS = ("threshold", "hpa-thesis", "hpa-thesis-300", "hpa")
_CHANGES = (20, 35)
_PHASE_ENDS = (20, 35, 50)
_LAST_DAYS = 5
_DRAWN = ("oracle", "threshold", "hpa-thesis", "hpa")


@dataclass(frozen=True)
class Settings:
    seeds: int
    steps: int
    """For each seed, in the scenario `double`."""
    online_seeds: int
    day: int
    """Steps in each of the 50 days of the scenario `changing`."""
    episodes: int = 200
    recipe: Literal["tuned", "thesis"] = "tuned"
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.seeds, self.steps, self.online_seeds, self.episodes) < 1 or self.day < 200:
            raise wrong_settings("use counts of at least 1, and at least day=200")


EFFORTS = {
    "quick": Settings(seeds=1, steps=60_000, online_seeds=1, day=200, episodes=4),
    "usual": Settings(seeds=3, steps=640_000, online_seeds=1, day=3000),
    "full": Settings(seeds=3, steps=4_320_000, online_seeds=3, day=86_400),
}


def run(settings: Settings, data: Path | None) -> Findings:
    runs = train_each(_ENV, "sac", _plans(settings))
    online, trained = runs[: settings.online_seeds], runs[settings.online_seeds :]
    policies, rules = [one.policy for one in trained], ["oracle", *_RIVALS]
    compared = Comparison.of(_ENV, rules, policies, episodes=settings.episodes, seed=settings.seed)
    _, rewards = compared.metric("reward_per_step")
    levels = {name: rewards[name] for name in _DRAWN}
    changes = [day * settings.day for day in _CHANGES]
    figures = {
        "learning": learning_figure(trained, levels, "reward_per_step", ylabel="reward per step"),
        "utilization": _utilization_figure(compared),
        "changing": curve_figure(
            online[0].curve, "Changing workloads, in one unbroken run", "SAC", changes
        ),
    }
    return Findings(
        [*_steady_claims(compared), *_changing_claims(online, settings)],
        figures,
        [one.policy for one in runs],
    )


def _plans(settings: Settings) -> list[dict[str, Any]]:
    """The unbroken runs of the scenario `changing`, and then those of `double`."""
    is_thesis = settings.recipe == "thesis"
    online = {
        "steps": DAYS * settings.day,
        "set": {"scenario": "changing", "day": settings.day},
        "param": THESIS if is_thesis else ONLINE,
        "online": True,
        "beside": ["oracle", "threshold"],
    }
    offline = {"steps": settings.steps, "param": THESIS if is_thesis else {}}
    plans = by_seed(settings.seed, settings.online_seeds, **online)
    return plans + by_seed(settings.seed, settings.seeds, **offline)


def _utilizations(metrics: dict[str, float]) -> Floats:
    return np.array([metrics[f"utilization_{service}"] for service in range(1, 5)])


def _steady_claims(compared: Comparison) -> Iterator[Claim]:
    learned, rewards = compared.metric("reward_per_step")
    rivals = ", ".join(f"{name} {rewards[name]:.2f}" for name in _RIVALS)
    yield Claim(
        "SAC's reward per step",
        "above threshold and HPA",
        f"{spread(learned, '.2f')}; {rivals}",
        median(learned) > max(rewards[name] for name in _RIVALS),
    )
    parts = [one / rewards["oracle"] for one in learned]
    measured = f"{spread(parts, '.1%')} of {rewards['oracle']:.2f}"
    yield Claim("SAC's reward over the oracle's", "close", measured, median(parts) >= _CLOSE)
    levels = np.median([_utilizations(one.metrics) for one in compared.learned], axis=0)
    yield Claim(
        "SAC's utilisation of services 1 to 4",
        "rises along the chain",
        ", ".join(f"{level:.2f}" for level in levels),
        levels[0] < levels[1:3].mean() < levels[3],
    )
    failed, _ = compared.metric("failed")
    holds = median(failed) < _SMALL_SHARE
    yield Claim("Requests that SAC fails", "a small share", spread(failed, ".2%"), holds)


def _changing_claims(online: list[Training], settings: Settings) -> Iterator[Claim]:
    def parts(column: str, end: int) -> list[float]:
        """Of the oracle's reward, on the same arrivals, over the last days of a phase."""
        first, last = (end - _LAST_DAYS) * settings.day + 1, end * settings.day
        means = [one.to_frame().loc[first:last].mean() for one in online]
        return [float(one[column] / one["reward_per_step.oracle"]) for one in means]

    before = parts("reward_per_step", _PHASE_ENDS[0])
    for day, end in zip(_CHANGES, _PHASE_ENDS[1:], strict=True):
        after = parts("reward_per_step", end)
        yield Claim(
            f"Online: share of the oracle's reward, 10 to 15 days after the change on day {day}",
            "recovers",
            f"{spread(after, '.1%')}, against {median(before):.1%} before day 20",
            median(after) >= _RECOVERED * median(before) > 0,
        )
    frozen = parts("reward_per_step.frozen", _PHASE_ENDS[-1])
    yield Claim(
        "Online: at the end it beats the policy frozen on day 20",
        "not compared",
        f"{spread(after, '.1%')}, against {spread(frozen, '.1%')}",
        median(after) > median(frozen),
    )


def _utilization_figure(compared: Comparison) -> Figure:
    figure, axes = one_panel()
    bars = {"SAC": np.median([_utilizations(one.metrics) for one in compared.learned], axis=0)}
    bars |= {name: _utilizations(compared.baselines[name].metrics) for name in _DRAWN}
    colors = line_colors(list(bars), "SAC")
    for number, (name, levels) in enumerate(bars.items()):
        places = np.arange(1, 5) + 0.16 * (number - 2)
        axes.bar(places, levels, 0.15, color=colors[name], label=name)
    axes.set(
        title="Mean utilisation, on the paths 1-2-4 and 1-3-4", xlabel="service", xticks=range(1, 5)
    )
    figure.legend(loc="outside lower center", ncols=len(bars))
    return figure
