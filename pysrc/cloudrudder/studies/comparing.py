"""Policies side by side on the same episodes, and the claims that one is better."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cloudrudder.agents.benchmark.leaderboard import episode_bounds
from cloudrudder.agents.contenders import Named, contender
from cloudrudder.agents.evaluate import (
    Evaluation,
    Score,
    episode_seeds,
    evaluate,
    play_out,
)
from cloudrudder.agents.intervals import Interval
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.task import Task
from cloudrudder.studies.claims import Claim, spread

Scores = dict[str, Floats]
"""By policy, with a row for each seed that it was trained with and a column for each episode."""


def _without_parameters(policy: str) -> str:
    return policy.partition(":")[0]


@dataclass(frozen=True)
class Comparison:
    """Baselines, and one agent's policies from several seeds."""

    baselines: dict[str, Score]
    learned: tuple[Score, ...]

    @classmethod
    def of(
        cls, env: str, baselines: Sequence[str], policies: Sequence[Named], **options: Any
    ) -> "Comparison":
        scores = evaluate(env, [*baselines, *policies], **options).policies
        named = zip(map(_without_parameters, baselines), scores, strict=False)
        return cls(dict(named), scores[len(baselines) :])

    def metric(self, key: str) -> tuple[list[float], dict[str, float]]:
        """That of each seed, and of each baseline."""
        by_name = {name: one.metrics[key] for name, one in self.baselines.items()}
        return [one.metrics[key] for one in self.learned], by_name


def played(
    env: str,
    given: Mapping[str, Any],
    policy: Named,
    episodes: int = 4,
    seed: int = 0,
    **param: Any,
) -> list[dict[str, Any]]:
    """The episodes of `evaluate`: each one's details at its end, its return and its metrics."""
    task = Task.named(env, given)
    own = contender(task, policy, param)
    batch = Batch(task.changed(own.settings), episodes)
    batch.reset(episode_seeds(task, episodes, seed))
    play_out(batch, own)
    figures = batch.metrics() | {"return": batch.outcomes[:, 0]}
    return [
        batch.details(copy) | {key: column[copy] for key, column in figures.items()}
        for copy in range(episodes)
    ]


def by_policy(result: Evaluation, metric: str) -> Scores:
    """The metric in each episode. Policies of one name, as from several seeds, are rows."""
    values, rows = result.to_frame()[metric].to_numpy(), dict[str, list[Floats]]()
    for score, own in zip(result.policies, values.reshape(len(result.policies), -1), strict=True):
        rows.setdefault(_without_parameters(score.name), []).append(own)
    return {name: np.array(own) for name, own in rows.items()}


def bounds(env: str, given: Mapping[str, Any], episodes: int, seed: int) -> Floats:
    """For each episode of `evaluate`, a return that no policy beats."""
    task = Task.named(env, given)
    return episode_bounds(task, episode_seeds(task, episodes, seed))


class Saving:
    """How far our mean is below theirs, as a share of it, with a 95% interval.

    Episodes are paired, and rows averaged. In a format string it is a claim's words, and the
    format is that of the two means.
    """

    def __init__(self, ours: Floats, theirs: Floats) -> None:
        self._ours, self._theirs = ours, theirs
        gap = Interval.of((theirs.mean(axis=0) - ours.mean(axis=0)) / abs(theirs.mean()))
        self.mean, self.low, self.high = gap.mean, gap.low, gap.high

    @property
    def share(self) -> str:
        low, high = sorted(np.sign(self.mean or 1) * np.array([self.low, self.high]))
        high = min(high, 1) if self.mean > 0 and self._ours.min() >= 0 else high
        bounds = f" ({low:z.1%} to {high:z.1%})" if np.isfinite(low) else ""
        return f"{abs(self.mean):.1%} {'below' if self.mean >= 0 else 'above'}{bounds}"

    def __format__(self, form: str) -> str:
        ours = spread(self._ours.mean(axis=1).tolist(), form := form or ".3g")
        return f"{self.share}: {ours} against {self._theirs.mean():{form}}"


def lower_claim(
    name: str,
    published: str,
    scores: Mapping[str, Floats],
    ours: str,
    rivals: Sequence[str],
    by: float = 0,
    form: str = ".3g",
    unit: str = "",
    size: float | None = None,
    theirs: str | None = None,
) -> Claim:
    """That our score is below the best rival's by over that share, with the whole interval.

    `size` is the published saving, and `theirs` the rival that it was published against. The claim
    is open if we have no score.
    """
    if ours not in scores:
        return Claim(name, published)
    gap = Saving(scores[ours], scores[best := least(scores, rivals)])
    measured = f"{gap:{form}} {unit}".rstrip() + (f" of `{best}`" if len(rivals) > 1 else "")
    if theirs not in (None, best):
        measured += f"; against `{theirs}`, {Saving(scores[ours], scores[str(theirs)]).share}"
    return Claim(
        name, published, measured, gap.low > by, None if size is None else gap.mean >= size
    )


def higher_claim(
    name: str,
    published: str,
    scores: Mapping[str, Floats],
    ours: str,
    rivals: Sequence[str],
    form: str = ".3f",
    size: float | None = None,
) -> Claim:
    """The same for a score that is better when it is higher."""
    best = max(rivals, key=lambda one: scores[one].mean())
    gap = Saving(scores[ours], scores[best])
    measured = f"{gap:{form}}" + (f" of `{best}`" if len(rivals) > 1 else "")
    return Claim(
        name, published, measured, gap.high < 0, None if size is None else -gap.mean >= size
    )


def room_claim(name: str, published: str, room: float, wanted: float) -> Claim:
    """Whether a bound leaves that share to be gained over the best rule at all."""
    return Claim(name, published, f"at most {room:.1%}", room >= wanted)


def least(scores: Mapping[str, Floats], names: Sequence[str]) -> str:
    return min(names, key=lambda name: scores[name].mean())
