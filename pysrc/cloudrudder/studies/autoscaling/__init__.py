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
from cloudrudder.studies.autoscaling import figures as drawn
from cloudrudder.studies.claims import Claim, Findings, spread
from cloudrudder.studies.comparing import Comparison
from cloudrudder.studies.figures import learning_figure
from cloudrudder.studies.inputs import FRESH_SEED, wrong_settings
from cloudrudder.studies.side_by_side import Watched, by_seed, watch_each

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
_OUR_RULE = "feed-forward"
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
    trials: int = 12
    """Of a random search over two parameters, each an eighth as long as a run."""
    episodes: int = 200
    recipe: Literal["tuned", "thesis"] = "tuned"
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.seeds, self.steps, self.episodes) < 1 or self.day < 200:
            raise wrong_settings("use counts of at least 1, and at least day=200")


EFFORTS = {
    "quick": Settings(seeds=1, steps=60_000, online_seeds=1, day=200, trials=2, episodes=4),
    "usual": Settings(seeds=3, steps=640_000, online_seeds=1, day=3000, seed=FRESH_SEED),
    "full": Settings(seeds=3, steps=4_320_000, online_seeds=3, day=86_400, seed=FRESH_SEED),
}


def run(settings: Settings, data: Path | None) -> Findings:
    runs = watch_each(_ENV, "sac", _plans(settings))
    online, offline = runs[: settings.online_seeds], runs[settings.online_seeds :]
    trained = [one.training for one in offline[: settings.seeds]]
    trials = [one.training for one in offline[settings.seeds :]]
    policies, rules = [one.policy for one in trained], ["oracle", _OUR_RULE, *_RIVALS]
    compared = Comparison.of(_ENV, rules, policies, episodes=settings.episodes, seed=settings.seed)
    _, rewards = compared.metric("reward_per_step")
    levels = {name: rewards[name] for name in _DRAWN}
    bars = {"SAC": np.median([_utilizations(one.metrics) for one in compared.learned], axis=0)}
    bars |= {name: _utilizations(compared.baselines[name].metrics) for name in _DRAWN}
    figures = {
        "learning": learning_figure(trained, levels, "reward_per_step", ylabel="reward per step"),
        "utilization": drawn.utilization_figure(bars),
        "7.9-double": drawn.double_figure(policies[0], settings.seed),
    }
    if trials:
        figures["7.7-parameters"] = drawn.trials_figure(
            [one.policy for one in trials], settings.seed
        )
    claims = list(_steady_claims(compared))
    if online:
        figures |= _changing_figures(online[0], settings)
        claims += _changing_claims([one.training for one in online], settings)
    return Findings(claims, figures, [one.training.policy for one in runs])


def _changing_figures(online: Watched, settings: Settings) -> dict[str, Figure]:
    curve, title = online.training.curve, "Changing workloads, in one unbroken run"
    days = [point.steps / settings.day for point in curve]
    return {
        "changing": curve_figure(curve, title, "SAC", [day * settings.day for day in _CHANGES]),
        "7.11-changing": drawn.changing_figure(days, online.details, _CHANGES),
    }


def _plans(settings: Settings) -> list[dict[str, Any]]:
    """The unbroken runs of the scenario `changing`, those of `double`, and then the trials."""
    is_thesis, random = settings.recipe == "thesis", np.random.default_rng(settings.seed)
    online = {
        "set": {"scenario": "changing", "day": settings.day},
        "param": (THESIS if is_thesis else ONLINE) | {"steps": DAYS * settings.day},
        "beside": ["oracle", "threshold"],
    }
    offline = (THESIS if is_thesis else {}) | {"steps": settings.steps}
    trials = [
        offline
        | {"steps": settings.steps // 8 + 1, "discount": random.uniform(0.5, 0.99)}
        | {"learning_rate": 10 ** random.uniform(-4, -1.7)}
        for _ in range(settings.trials)
    ]
    return [
        *by_seed(settings.seed, settings.online_seeds, **online),
        *by_seed(settings.seed, settings.seeds, param=offline),
        *({"seed": settings.seed, "param": own} for own in trials),
    ]


def _utilizations(metrics: dict[str, float]) -> Floats:
    return np.array([metrics[f"utilization_{service}"] for service in range(1, 5)])


def _steady_claims(compared: Comparison) -> Iterator[Claim]:
    learned, rewards = compared.metric("reward_per_step")
    rules = (_OUR_RULE, *_RIVALS)
    rivals = ", ".join(f"{name} {rewards[name]:.2f}" for name in rules)
    yield Claim(
        "SAC's reward per step is above the best rule's",
        "above threshold and HPA",
        f"{spread(learned, '.2f')}; {rivals}",
        median(learned) > max(rewards[name] for name in rules),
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
        after, frozen = parts("reward_per_step", end), parts("reward_per_step.frozen", end)
        yield Claim(
            f"Online: share of the oracle's reward, 10 to 15 days after the change on day {day}",
            "recovers",
            f"{spread(after, '.1%')}, against {median(before):.1%} before day 20; "
            f"frozen then, {median(frozen):.1%}",
            median(after) >= _RECOVERED * median(before) > 0 and median(after) > median(frozen),
        )
