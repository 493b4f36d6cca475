"""Pensieve (Mao, Netravali and Alizadeh, SIGCOMM 2017): a network chooses a video's bitrates.

The test traces serve for nothing but the scores. Without data, all traces are generated.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.agents.contenders import PRETRAINED, Named
from cloudrudder.agents.evaluate import evaluate
from cloudrudder.agents.learners.pensieve import PensieveParameters
from cloudrudder.agents.real_data import located
from cloudrudder.arrays import Floats
from cloudrudder.envs.settings import Count
from cloudrudder.envs.systems.inputs.bandwidth import Traces, read_bandwidth
from cloudrudder.envs.systems.inputs.videos import read_video
from cloudrudder.studies.claims import Claim, Findings, spread
from cloudrudder.studies.comparing import (
    Saving,
    Scores,
    bounds,
    by_policy,
    higher_claim,
    room_claim,
)
from cloudrudder.studies.figures import bars_figure, learning_figure, line_colors, one_panel
from cloudrudder.studies.side_by_side import by_seed, train_each

_ENV, _PPO, _A3C, _MPC = "VideoStreaming", "pensieve", "pensieve-a3c", "robust-mpc"
_RULES = ("reserving-mpc", _MPC, "bola", "rate-based", "buffer-based")
_A3C_STEPS, _BOUNDED = 3_000_000, 142
_MEDIAN, _RELEASED = "the median seed", "pensieve_pretrained_greedy"
_LEVEL_EPISODES, _PUBLISHED_GAIN = 1000, 0.12


@dataclass(frozen=True)
class Settings:
    seeds: Count
    """Of PPO. A3C has the first, and at most `_A3C_STEPS`."""
    steps: Count
    filters: Count = PensieveParameters().filters
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=1, steps=300_000, filters=8),
    "usual": Settings(seeds=3, steps=6_000_000),
    "full": Settings(seeds=5, steps=50_000_000, filters=128),
}


def run(settings: Settings, data: Path | None) -> Findings:
    training, test = _splits(data) if data else ({}, {})
    reference = _reference(data, test["traces"]) if data else {}
    plans = by_seed(settings.seed, settings.seeds) + by_seed(
        settings.seed, 1, agent=_A3C, steps=min(settings.steps, _A3C_STEPS)
    )
    param = {"filters": settings.filters}
    runs = train_each(_ENV, _PPO, plans, steps=settings.steps, set=training, param=param)
    policies: list[Named] = [one.policy for one in runs]
    tuned = [tuned_rule(_ENV, _RULES[0]), *_RULES[1:]]
    result = evaluate(_ENV, [*policies, PRETRAINED, *tuned], set=test, seed=settings.seed)
    scores = by_policy(result, "qoe")
    chosen = scores[_PPO][[np.argsort(scores[_PPO].mean(axis=1))[(settings.seeds - 1) // 2]]]
    best = max(result.policies[-len(_RULES) :], key=lambda one: one.returns.mean)
    some = min(result.episodes, _BOUNDED)
    returns = by_policy(result, "return")[best.name.partition(":")[0]][0, :some]
    room = bounds(_ENV, test, some, settings.seed).mean() / returns.mean() - 1

    rules = evaluate(_ENV, _RULES[1:3], set=training, episodes=_LEVEL_EPISODES, seed=settings.seed)
    levels = {one.name: one.returns.mean for one in rules.policies}
    lowest, label = min(levels.values()), "QoE of a video, on the training traces"
    learning = learning_figure(runs[:-1], levels, ylabel=label, ylim=(lowest - 20, lowest + 30))
    parts = {"Bitrate, Mbit/s": "bitrate", "Stall, s": "stall", "Change, Mbit/s": "change"}
    panels = {"QoE": scores} | {title: by_policy(result, metric) for title, metric in parts.items()}
    figures = {
        "qoe": bars_figure(panels, "mean of a chunk", [_PPO, _A3C, PRETRAINED]),
        "traces": _spread_figure({_PPO: chosen} | {name: scores[name] for name in _RULES}),
        "learning": learning,
    }
    return Findings(
        [*_norway_claims(scores, chosen, reference), *_claims(scores | {_MEDIAN: chosen}, room)],
        figures,
        [one.policy for one in runs],
    )


def _splits(data: Path) -> tuple[dict[str, Any], ...]:
    folder = located(data, "systems/abr")
    video = {"chunk_sizes": read_video(folder / "chunk_sizes.csv")}
    return (
        video | {"traces": read_bandwidth([folder / "train_fcc", folder / "train_norway"])},
        video | {"traces": read_bandwidth(folder / "test_norway"), "test": True},
    )


def _reference(data: Path, traces: Traces) -> Scores:
    """The authors' simulator, by policy and trace."""
    import pandas as pd

    table = pd.read_csv(located(data, "systems/abr/reference_qoe.csv"), index_col="trace")
    own = table.loc[[Path(name).name for name in traces.names]]
    return {str(name): column.to_numpy()[None] for name, column in own.items()}


def _norway_claims(scores: Scores, chosen: Floats, reference: Scores) -> Iterator[Claim]:
    def claim(name: str, published: str, measured: str, holds: bool) -> Claim:
        verdict = (measured, holds) if reference else (None, None)
        return Claim(f"Norway: {name}", published, *verdict)

    ours, mpc = scores["buffer-based"], scores[_MPC]
    error = np.abs(ours - reference.get("buffer_based", ours)).max()
    measured = f"{ours.mean():.4f}; each within {error:.0e}"
    name = "`buffer-based` on each trace, within 1e-5"
    yield claim(name, "their simulator: 0.6392", measured, error < 1e-5)
    is_near = abs(mpc.mean() - reference.get("robust_mpc", mpc).mean()) < 0.01
    yield claim("`robust-mpc` within 0.01", "their simulator: 0.8993", f"{mpc.mean():.4f}", is_near)
    gap = Saving(chosen, reference.get(_RELEASED, chosen))
    measured = f"{gap:.4f}; all seeds {spread(scores[_PPO].mean(axis=1).tolist(), '.4f')}"
    yield claim(f"by PPO, {_MEDIAN} passes the released model", "0.9435", measured, gap.mean < 0)


def _claims(scores: Scores, room: float) -> Iterator[Claim]:
    learners = {_MEDIAN: f"By PPO, {_MEDIAN}", _A3C: "By A3C", PRETRAINED: "`pretrained`"}
    for ours, title in learners.items():
        name = f"{title}: more QoE than the best rule"
        yield higher_claim(name, "12% to 25% more", scores, ours, _RULES, ".4f", _PUBLISHED_GAIN)
    name = "The best plan in hindsight has 12% more than the best rule"
    yield room_claim(name, "not published", room, _PUBLISHED_GAIN)


def _spread_figure(scores: Mapping[str, Floats]) -> Figure:
    figure, axes = one_panel(7, 4.2)
    for name, color in line_colors(list(scores), _PPO).items():
        axes.ecdf(scores[name][0], color=color, lw=1.4, label=name)
    axes.set(title="QoE by trace", xlabel="mean QoE of a chunk", xlim=(-0.5, 3))
    axes.set_ylabel("share of the traces")
    axes.legend()
    return figure
