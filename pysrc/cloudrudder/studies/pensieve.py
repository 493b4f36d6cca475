"""Pensieve (Mao, Netravali and Alizadeh, SIGCOMM 2017): a network chooses a video's bitrates.

Policies learn on four fifths of the training traces, and the other fifth picks one of them. The
test traces serve for nothing but the scores. Without data, all traces are generated.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.contenders import PRETRAINED, Named
from cloudrudder.agents.evaluate import evaluate
from cloudrudder.agents.intervals import Interval
from cloudrudder.agents.learners.pensieve import PensieveParameters
from cloudrudder.agents.real_data import located
from cloudrudder.arrays import Floats
from cloudrudder.envs.settings import Count
from cloudrudder.envs.systems.inputs.bandwidth import Traces, read_bandwidth
from cloudrudder.envs.systems.inputs.videos import read_video
from cloudrudder.studies.claims import Claim, Findings, spread
from cloudrudder.studies.comparing import Saving, Scores, by_policy
from cloudrudder.studies.figures import bars_figure, learning_figure, line_colors, one_panel
from cloudrudder.studies.side_by_side import by_seed, train_each

_ENV, _PPO, _A3C, _MPC = "VideoStreaming", "pensieve", "pensieve-a3c", "robust-mpc"
_RULES = (_MPC, "bola", "rate-based", "buffer-based")
_CHOSEN, _RELEASED = "the chosen seed", "pensieve_pretrained_greedy"
_HELD_OUT, _VALIDATIONS, _PASS = 5, 4000, 0.90


@dataclass(frozen=True)
class Settings:
    seeds: Count
    """Of PPO. A3C has the first."""
    steps: Count
    filters: Count = PensieveParameters().filters
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=1, steps=300_000, filters=8),
    "usual": Settings(seeds=3, steps=3_000_000),
    "full": Settings(seeds=5, steps=50_000_000, filters=128),
}


def run(settings: Settings, data: Path | None) -> Findings:
    training, validation, test = _splits(data) if data else ({}, {}, {})
    reference = _reference(data, test["traces"]) if data else {}
    plans = by_seed(settings.seed, settings.seeds) + by_seed(settings.seed, 1, agent=_A3C)
    param = {"filters": settings.filters}
    runs = train_each(_ENV, _PPO, plans, steps=settings.steps, set=training, param=param)
    policies: list[Named] = [one.policy for one in runs]
    tried = evaluate(
        _ENV, policies[:-1], set=validation, episodes=_VALIDATIONS, seed=settings.seed + 1
    )
    result = evaluate(_ENV, [*policies, PRETRAINED, *_RULES], set=test, seed=settings.seed)
    scores = by_policy(result, "qoe")
    chosen = scores[_PPO][[by_policy(tried, "qoe")[_PPO].mean(axis=1).argmax()]]

    rules = evaluate(_ENV, _RULES[:2], set=training, episodes=_VALIDATIONS, seed=settings.seed)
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
        [*_norway_claims(scores, chosen, reference), *_claims(scores, chosen)],
        figures,
        [one.policy for one in runs],
    )


def _splits(data: Path) -> tuple[dict[str, Any], ...]:
    folder = located(data, "systems/abr")
    video = {"chunk_sizes": read_video(folder / "chunk_sizes.csv")}
    known = read_bandwidth([folder / "train_fcc", folder / "train_norway"]).samples
    training = [one for number, one in enumerate(known) if number % _HELD_OUT]
    return (
        video | {"traces": read_bandwidth(training)},
        video | {"traces": read_bandwidth(known[::_HELD_OUT])},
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

    def level(values: Floats) -> str:
        mean = Interval.of(values[0])
        return f"{mean.mean:.4f} ({mean.low:.2f} to {mean.high:.2f})"

    ours, mpc = scores["buffer-based"], scores[_MPC]
    error = np.abs(ours - reference.get("buffer_based", ours)).max()
    measured = f"{ours.mean():.4f}; each within {error:.0e}"
    name = "`buffer-based` on each trace, within 1e-5"
    yield claim(name, "their simulator: 0.6392", measured, error < 1e-5)
    is_near = abs(mpc.mean() - reference.get("robust_mpc", mpc).mean()) < 0.01
    yield claim("`robust-mpc` within 0.01", "their simulator: 0.8993", f"{mpc.mean():.4f}", is_near)
    seeds = f"{level(chosen)}; all seeds {spread(scores[_PPO].mean(axis=1).tolist(), '.4f')}"
    yield claim(f"by PPO, {_CHOSEN} reaches 0.90", "not published", seeds, chosen.mean() >= _PASS)
    gap = Saving(chosen, reference.get(_RELEASED, chosen))
    yield claim("it passes the released model", "0.9435", f"{gap:.4f}", gap.mean < 0)
    labels = {_A3C: "by A3C", PRETRAINED: "`pretrained`, from generated traces alone"}
    for name, label in labels.items():
        holds = scores[name].mean() >= _PASS
        yield claim(f"{label}, it reaches 0.90", "not published", level(scores[name]), holds)


def _claims(scores: Scores, chosen: Floats) -> Iterator[Claim]:
    best = max(_RULES, key=lambda name: scores[name].mean())
    gap = Saving(chosen, scores[best])
    yield Claim("More QoE than the best rule", "more", f"{gap:.4f} of `{best}`", gap.high < 0)
    yield Claim("At least 12% more", "12% to 25%", f"{-gap.mean:.1%}", gap.mean <= -0.12)


def _spread_figure(scores: Mapping[str, Floats]) -> Figure:
    figure, axes = one_panel(7, 4.2)
    for name, color in line_colors(list(scores), _PPO).items():
        axes.ecdf(scores[name][0], color=color, lw=1.4, label=name)
    axes.set(title="QoE by trace", xlabel="mean QoE of a chunk", xlim=(-0.5, 3))
    axes.set_ylabel("share of the traces")
    axes.legend()
    return figure
