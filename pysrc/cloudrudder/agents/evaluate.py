"""`evaluate`: policies compared on identical random inputs."""

import glob
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cloudrudder.agents import contenders
from cloudrudder.agents.contenders import Contender, Named
from cloudrudder.agents.coverage import outside_training
from cloudrudder.agents.datasets import Dataset
from cloudrudder.agents.intervals import Interval, middle_mean
from cloudrudder.agents.policy import Policy, load_policy, view_of
from cloudrudder.agents.seeds import EVALUATION, first_seed, parse_seed
from cloudrudder.arrays import Floats, Ints
from cloudrudder.display import Block, Table, notebook_html, plain_text
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import Player
from cloudrudder.envs.scenarios import scenario_settings
from cloudrudder.envs.settings import as_keywords
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, option
from cloudrudder.runtime.progress import Report, showing_progress
from cloudrudder.units import parse_count

if TYPE_CHECKING:
    import pandas as pd


_AT_ONCE = 512
_SECONDS_PER_CALL = 0.2


Policies = Named | Sequence[Named | Sequence[Named]] | Mapping[str, Named | Sequence[Named]]


@dataclass(frozen=True)
class Score:
    """`difference` is this policy's return less the first one's, paired by episode.

    With several training `seeds`, each figure is the interquartile mean over them.
    """

    name: str
    returns: Interval
    difference: Interval | None
    metrics: dict[str, float]
    seeds: int = 1


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `evaluate` gives. It prints as the command's table.

    Attributes:
        policies: The score of each, in the order given.
        warnings: Of a policy that is used outside its training, or that made masked choices.
        dataset: The folder of the Minari data set, if one was written.
    """

    env: str
    episodes: int
    seed: int
    policies: tuple[Score, ...]
    warnings: tuple[str, ...]
    _columns: tuple[dict[str, Floats], ...] = field(compare=False)
    """By policy. Each has a row for each seed, and a column for each episode."""
    dataset: str | None = None

    @property
    def returns(self) -> Interval:
        """The first policy's mean return."""
        return self.policies[0].returns

    @property
    def metrics(self) -> dict[str, float]:
        """The first policy's, as means over the episodes."""
        return self.policies[0].metrics

    def to_frame(self) -> "pd.DataFrame":
        """One row per policy and episode, with the return and the metrics.

        If any policy has several seeds, the seed's place is a further level of the index.
        """
        import pandas as pd

        names = [score.name for score in self.policies]
        frames = [
            pd.DataFrame(
                {key: table.ravel() for key, table in own.items()},
                pd.MultiIndex.from_product([range(size) for size in own["return"].shape]),
            )
            for own in self._columns
        ]
        frame = pd.concat(frames, keys=names, names=["policy", "seed", "episode"])
        return frame if any(one.seeds > 1 for one in self.policies) else frame.droplevel("seed")

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        rows = [
            {"return" if key == "returns" else key: value for key, value in asdict(one).items()}
            for one in self.policies
        ]
        first = {key: rows[0][key] for key in ("return", "metrics")}
        return {
            "env": self.env,
            "episodes": self.episodes,
            "seed": self.seed,
            **first,
            "policies": rows,
            "warnings": self.warnings,
            "dataset": self.dataset,
        }

    def __repr__(self) -> str:
        return plain_text(evaluation_blocks(self), self.warnings)

    def _repr_html_(self) -> str:
        return notebook_html(evaluation_blocks(self), self.warnings)


def evaluation_blocks(result: Evaluation) -> list[Block]:
    scores, is_paired = result.policies, len(result.policies) > 1
    headings = ["policy", "return", "95% interval"]
    rows = [[one.name, *one.returns.cells()] for one in scores]
    if is_paired:
        headings += [f"against {scores[0].name}", "paired 95% interval"]
        for row, one in zip(rows, scores, strict=True):
            row += one.difference.cells("+") if one.difference else ("", "")
    metrics = [[one.name, *(f"{value:.4g}" for value in one.metrics.values())] for one in scores]
    episodes = "1 episode" if result.episodes == 1 else f"{result.episodes:,} episodes"
    opening = f"{result.env}: {episodes}{', the same for every policy' if is_paired else ''}."
    if any(one.seeds > 1 for one in scores):
        opening += (
            " Over several seeds a figure is the interquartile mean, and its interval covers them."
        )
        headings.insert(1, "seeds")
        for row, one in zip(rows, scores, strict=True):
            row.insert(1, str(one.seeds))
    return [
        opening,
        Table(headings, rows),
        Table(["policy", *(name.replace("_", "\n") for name in result.metrics)], metrics),
    ]


def evaluate(
    env: str,
    policy: Policies | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    param: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    dataset: str | None = None,
) -> Evaluation:
    """Play whole episodes with each policy. All meet the same arrivals and random numbers.

    Args:
        env: The environment's NAME.
        policy: One, a list, or a dictionary by name. Each is a baseline's name, `"pretrained"`,
            `"tree-search"`, a policy or its file, a `TreeSearch`, a model of Stable-Baselines3, or
            a function from a row of observations for each episode to their actions. That also gets
            `action_mask` and `episode_start`, if it names them. An inner list, or a path with `*`,
            is one agent's training seeds. By default, the quick baselines and `"pretrained"`.
        set: Settings. Those left out are as the first trained policy has them, or the defaults.
        param: Each goes to the policies that have a parameter of that name.
        episodes: By default as many as suit the system.
        seed: The same seed gives the same episodes. Training never meets them.
        dataset: An id such as `"autoscaling/hpa-v0"`, under which Minari gets the episodes.

    Returns:
        Each policy's return and metrics, and its difference from the first.

    Raises:
        InputError: If a name or a setting is wrong, or a policy does not fit the environment.
    """
    groups = policy_groups(policy)
    task = _task(env, [one for _, seeds in groups for one in seeds], set or {})
    count, seed = episode_count(task, episodes), parse_seed(seed)
    if not groups:
        names = [name for name, baseline in task.baselines.items() if not baseline.player]
        shipped = [contenders.PRETRAINED] if contenders.pretrained_policy(task) else []
        groups = policy_groups(names + shipped)
    teams = [_team(task, name, seeds, param) for name, seeds in groups]
    contenders.require_taken(param or {}, [one for team in teams for one in team])
    if dataset is None:
        return compare(task, teams, count, seed)
    if len(teams) > 1:
        raise InputError(f"{option('dataset')} holds the episodes of one policy. Name it.")
    written, (first, *_) = Dataset(dataset), teams[0]
    result = compare(task, [list(map(written.watching, teams[0]))], count, seed)
    written.write(task.changed(first.settings), first.name, episode_seeds(task, count, seed))
    return replace(result, dataset=str(written.folder))


def _is_list(policy: object) -> bool:
    return isinstance(policy, Sequence) and not isinstance(policy, str)


def policy_groups(policy: Any) -> list[tuple[str | None, list[Named]]]:
    """Each policy's name if it is given one, and its seeds."""
    if isinstance(policy, Mapping):
        pairs: list[tuple[Any, Any]] = [(str(name), one) for name, one in policy.items()]
    else:
        pairs = [
            (None, one) for one in (policy if _is_list(policy) else [policy]) if one is not None
        ]
    groups = []
    for name, one in pairs:
        seeds = list(one) if _is_list(one) else [one]
        if contenders.is_policy_file(one) and "*" in (pattern := os.fspath(one)):
            name, seeds = name or pattern, sorted(glob.glob(pattern))  # noqa: PTH207
        if not seeds:
            raise InputError(f"{option('policy', name or '[]')}: there is none. Check it.")
        groups.append((name, seeds))
    return groups


def _team(
    task: Task, name: str | None, seeds: list[Named], param: Mapping[str, Any] | None
) -> list[Contender]:
    team = [contenders.contender(task, one, param) for one in seeds]
    return [replace(one, name=name or team[0].name) for one in team]


def episode_count(task: Task, episodes: int | None) -> int:
    wanted = task.settings.usual_episodes() if episodes is None else episodes
    return parse_count(wanted, option("episodes"), 1, 1_000_000)


def episode_seeds(task: Task, episodes: int, seed: int) -> Ints:
    return task.settings.first_in_order(first_seed(seed, EVALUATION)) + np.arange(episodes)


def _task(env: str, named: list[Named], given: Mapping[str, Any]) -> Task:
    task = Task.named(env)
    for one in named:
        if isinstance(one, Policy) or contenders.is_policy_file(one):
            name = os.fspath(one) if isinstance(one, str | os.PathLike) else "policy"
            policy = one if isinstance(one, Policy) else load_policy(name)
            contenders.require_same_system(task, policy, name)
            own = view_of(policy, task) if scenario_settings(env) else policy.settings
            return task.changed(own | as_keywords(given))
    return task.changed(given)


def compare(
    task: Task,
    teams: Sequence[Sequence[Contender]],
    episodes: int,
    seed: int,
    *,
    quiet: bool = False,
) -> Evaluation:
    """A team is one policy, or its training seeds."""
    seeds, columns, scores, warnings = episode_seeds(task, episodes, seed), [], list[Score](), []
    for team in teams:
        runs = [played(task, one, seeds, quiet=quiet) for one in team]
        columns.append({key: np.array([own[key] for own, _ in runs]) for key in runs[0][0]})
        warnings += [warning for _, own in runs for warning in own]
        returns = columns[-1]["return"]
        difference = Interval.over_seeds(returns, columns[0]["return"]) if scores else None
        means = {key: float(middle_mean(table.mean(axis=1))) for key, table in columns[-1].items()}
        del means["return"]
        scores.append(
            Score(team[0].name, Interval.over_seeds(returns), difference, means, len(team))
        )
    said = tuple(dict.fromkeys(warnings))
    return Evaluation(task.system.name, episodes, seed, tuple(scores), said, tuple(columns))


def played(
    task: Task, contender: Contender, seeds: Ints, *, quiet: bool = False
) -> tuple[dict[str, Floats], list[str]]:
    """The return and the metrics of each episode, and any warnings."""
    own, parts, replaced, steps = task.viewed(contender.settings), [], 0, 0.0
    at_once = max(_AT_ONCE // own.slots, 1) * own.slots
    with showing_progress(f"Evaluating {contender.name}", quiet=quiet) as report:
        for first in range(0, len(seeds), at_once):
            some = seeds[first : first + at_once]
            (batch := Batch(own, len(some), replaces_masked=contender.is_outsider)).reset(some)
            replaced += play_out(batch, contender, report, first, len(seeds)).replaced
            parts.append({"return": batch.outcomes[:, 0].copy()} | batch.metrics())
            steps += batch.totals[:, 1].sum()
    warnings = outside_training(contender.policy, own, contender.name) if contender.policy else []
    if replaced:
        warnings.append(
            f"{contender.name} made a masked choice in {replaced:,} of {steps:,.0f} steps, which "
            "the next allowed option replaced. A function gets the masks if it names action_mask."
        )
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}, warnings


def play_out(
    batch: Batch,
    contender: Contender,
    report: Report = lambda *_: None,
    before: int = 0,
    episodes: int = 1,
) -> Player:
    player, horizon, taken, stretch = contender.player(batch), batch.outline.horizon, 0, 1
    while not batch.totals[:, 3].all():
        began = time.monotonic()
        player.play(steps := min(stretch, horizon - taken))
        taken += steps
        if time.monotonic() - began < _SECONDS_PER_CALL:
            stretch *= 2
        done = max(batch.count * taken / horizon, batch.totals[:, 3].sum())
        report((before + done) / episodes, f"step {taken:,}")
    return player
