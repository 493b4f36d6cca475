"""Chapter 5 of A. Heimerson, "Learning to Control the Cloud" (Lund, 2023): PPO in a mixed room."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.envs.settings import Count
from cloudrudder.envs.systems.data_center import Settings as EnvSettings
from cloudrudder.plots.style import COLORS, SERIES, log_scale
from cloudrudder.studies.claims import Claim, Findings, spread
from cloudrudder.studies.comparing import Comparison, played
from cloudrudder.studies.figures import learning_figure, line_colors, one_panel
from cloudrudder.studies.inputs import FRESH_SEED
from cloudrudder.studies.side_by_side import Watched, by_seed, watch_each

if TYPE_CHECKING:
    import pandas as pd

_ENV, _AGENT = "DataCenter", "mixed-ppo"
_BASELINE_PUE, _AGENT_PUE, _FEW_DROPPED, _LEAST_COST = 1.082, 1.059, 0.0005, 1e-5
THESIS: dict[str, Any] = {
    "shared": False,
    "hidden": (256, 256),
    "critic_hidden": (256, 256),
    "copies": 1,
    "rollout": 200,
    "batch_size": 128,
    "epochs": 30,
    "learning_rate": 4e-4,
    "anneal": False,
    "discount": 0.99,
    "trace": 1,
    "clip": 0.3,
}
_POWERS = ("server_fans", "cooler_fans", "compressors")


@dataclass(frozen=True)
class Settings:
    seeds: Count
    steps: Count
    horizon: Count = 60_000
    """Of the one episode that scores a policy. Jobs arrive evenly, so all are alike."""
    recipe: Literal["tuned", "thesis"] = "tuned"
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=1, steps=600_000, horizon=6000),
    "usual": Settings(seeds=4, steps=2_000_000, seed=FRESH_SEED),
    "full": Settings(seeds=10, steps=2_000_000, seed=FRESH_SEED),
}


def run(settings: Settings, data: Path | None) -> Findings:
    plan: dict[str, Any] = {"param": {"steps": settings.steps}}
    if settings.recipe == "thesis":  # in one unbroken run
        plan = {
            "param": THESIS | plan["param"],
            "set": {"horizon": settings.steps + THESIS["rollout"]},
        }
    watched = watch_each(_ENV, _AGENT, by_seed(settings.seed, settings.seeds, **plan))
    runs, courses = [one.training for one in watched], [_course(one) for one in watched]
    policies, given = [one.policy for one in runs], {"horizon": settings.horizon}
    compared = Comparison.of(_ENV, ["thesis", "tuned"], policies, set=given, episodes=1)
    _, levels = compared.metric("reward_per_step")
    learning = learning_figure(
        runs, levels, "reward_per_step", -1, ylabel="minus the reward per step"
    )
    log_scale(learning.axes[0])
    figures = {"learning": learning, "cooling": cooling_figure(compared)}
    figures |= _course_figures(courses[0], compared)
    return Findings(list(_claims(compared, courses)), figures, policies)


def _course(run: Watched) -> "pd.DataFrame":
    """By steps, the first copy's means since the point before. None spans the start of a sum."""
    import pandas as pd

    own = pd.DataFrame(run.details, [point.steps for point in run.training.curve])
    added, usual = own.diff().where(own.measured.diff() > 0), EnvSettings()
    costs = {
        "cooling power": usual.energy_price * added.cooling,
        "dropped jobs": usual.drop_penalty * added.dropped,
        "hot inlets": usual.heat_penalty * usual.servers * added.steps_over,
    }
    course = pd.DataFrame(costs).div(added.measured, axis=0)
    return course.assign(pue=1 + added.cooling / added.load, surplus=own.blown - own.drawn).dropna()


def _course_figures(course: "pd.DataFrame", compared: Comparison) -> dict[str, Figure]:
    (pue, by_pue), (costs, by_cost), (flows, by_flow) = (one_panel() for _ in range(3))
    smooth = course.rolling(len(course) // 20 + 1, 1, center=True).mean()
    by_pue.plot(smooth.pue, color=COLORS["model"], label="PPO, exploring")
    by_flow.plot(smooth.surplus, color=COLORS["model"], label="PPO, exploring")
    for name, color in line_colors(list(compared.baselines)).items():
        by_pue.axhline(compared.baselines[name].metrics["pue"], color=color, ls="--", label=name)
        (end,) = played(_ENV, {}, name, 1)
        by_flow.axhline(end["blown"] - end["drawn"], color=color, ls="--", label=name)
    for name, color in zip(course.columns[:3], SERIES, strict=True):
        by_cost.plot(smooth[name].clip(lower=_LEAST_COST), color=color, label=name)
    log_scale(by_cost)
    by_pue.set(title="Power usage effectiveness", ylabel="PUE")
    by_cost.set(title=f"What PPO pays for, shown from {_LEAST_COST:.5f} up", ylabel="cost per step")
    by_flow.set(title="The cooler's flow less the servers': over 0 it bypasses them", ylabel="m³/s")
    for axes in (by_pue, by_cost, by_flow):
        axes.set_xlabel("steps")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params(axis="x", nbins=5)
        axes.legend()
    return {"5.4b-pue": pue, "5.5-costs": costs, "5.7-flows": flows}


def _claims(compared: Comparison, courses: "list[pd.DataFrame]") -> Iterator[Claim]:
    (pues, pue), (rewards, reward) = compared.metric("pue"), compared.metric("reward_per_step")
    holds = round(pue["thesis"], 3) == _BASELINE_PUE
    yield Claim("PUE of `thesis`", f"{_BASELINE_PUE}", f"{pue['thesis']:.4f}", holds)
    late = [float(one.pue.iloc[-len(one) // 10 :].mean()) for one in courses]
    saving = (_BASELINE_PUE - _AGENT_PUE) / (_BASELINE_PUE - 1)
    yield Claim(
        "PPO's PUE is below the best rule's",
        f"{_AGENT_PUE}, which is {saving:.0%} less overhead",
        f"{spread(pues, '.4f')}, or {median(late):.4f} while it explores; tuned {pue['tuned']:.4f}",
        median(pues) < pue["tuned"],
        median(pues) - 1 <= (1 - saving) * (pue["tuned"] - 1),
    )
    dropped, _ = compared.metric("dropped")
    holds = median(dropped) < _FEW_DROPPED
    yield Claim("Jobs that PPO drops", "about 0.3%", spread(dropped, ".3%"), holds)
    yield Claim(
        "PPO's reward per step beats the best rule's",
        "it did not",
        f"{spread(rewards, '.5f')}; thesis {reward['thesis']:.5f}, tuned {reward['tuned']:.5f}",
        median(rewards) > max(reward.values()),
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
