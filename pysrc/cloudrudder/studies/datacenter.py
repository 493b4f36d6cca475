"""Chapter 5 of A. Heimerson, "Learning to Control the Cloud" (Lund, 2023): PPO in a mixed room."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.envs.settings import Count
from cloudrudder.plots.style import SERIES, log_scale
from cloudrudder.studies.claims import Claim, Findings, spread
from cloudrudder.studies.comparing import Comparison
from cloudrudder.studies.figures import learning_figure, one_panel
from cloudrudder.studies.side_by_side import by_seed, train_each

_ENV, _AGENT = "DataCenter", "mixed-ppo"
_BASELINE_PUE, _AGENT_PUE, _FEW_DROPPED = 1.082, 1.059, 0.0005
_POWERS = ("server_fans", "cooler_fans", "compressors")


@dataclass(frozen=True)
class Settings:
    seeds: Count
    steps: Count
    horizon: Count = 60_000
    """Of the one episode that scores a policy. Jobs arrive evenly, so all are alike."""
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=1, steps=600_000, horizon=6000),
    "usual": Settings(seeds=4, steps=2_000_000),
    "full": Settings(seeds=10, steps=2_000_000),
}


def run(settings: Settings, data: Path | None) -> Findings:
    runs = train_each(_ENV, _AGENT, by_seed(settings.seed, settings.seeds), steps=settings.steps)
    policies, given = [one.policy for one in runs], {"horizon": settings.horizon}
    compared = Comparison.of(_ENV, ["thesis", "tuned"], policies, set=given, episodes=1)
    _, levels = compared.metric("reward_per_step")
    learning = learning_figure(
        runs, levels, "reward_per_step", -1, ylabel="minus the reward per step"
    )
    log_scale(learning.axes[0])
    figures = {"learning": learning, "cooling": cooling_figure(compared)}
    return Findings(list(_claims(compared)), figures, policies)


def _claims(compared: Comparison) -> Iterator[Claim]:
    (pues, pue), (rewards, reward) = compared.metric("pue"), compared.metric("reward_per_step")
    holds = round(pue["thesis"], 3) == _BASELINE_PUE
    yield Claim("PUE of `thesis`", f"{_BASELINE_PUE}", f"{pue['thesis']:.4f}", holds)
    measured = f"{spread(pues, '.4f')}; tuned {pue['tuned']:.4f}"
    yield Claim("PPO's PUE", f"{_AGENT_PUE}", measured, median(pues) < _AGENT_PUE)
    dropped, _ = compared.metric("dropped")
    holds = median(dropped) < _FEW_DROPPED
    yield Claim("Jobs that PPO drops", "about 0.3%", spread(dropped, ".3%"), holds)
    yield Claim(
        "PPO's reward per step beats that of `thesis`",
        "it did not",
        f"{spread(rewards, '.5f')}; thesis {reward['thesis']:.5f}, tuned {reward['tuned']:.5f}",
        median(rewards) > reward["thesis"],
    )


def cooling_figure(compared: Comparison) -> Figure:
    """Where the power goes. Of the learned policies, the one with the median PUE."""
    learned = sorted(compared.learned, key=lambda one: one.metrics["pue"])
    scores = compared.baselines | {"PPO": learned[len(learned) // 2]}
    figure, axes = one_panel(8, 1.6 + 0.5 * len(scores))
    left = np.zeros(len(scores))
    for key, color in zip(_POWERS, SERIES, strict=True):
        watts = np.array([one.metrics[key] for one in scores.values()])
        bars = axes.barh(list(scores), watts, left=left, color=color, label=key.replace("_", " "))
        left = left + watts
    axes.bar_label(bars, [f"PUE {one.metrics['pue']:.3f}" for one in scores.values()], padding=4)
    axes.set(title="Mean power for cooling", xlabel="watts", xlim=(0, 1.2 * left.max()))
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    return figure
