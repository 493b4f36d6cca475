"""`leaderboard`: tuned rules, learners and a bound, on the benchmark's scenarios."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cloudrudder import runtime
from cloudrudder.agents import contenders
from cloudrudder.agents.benchmark.entrants import ENTRANTS
from cloudrudder.agents.benchmark.tuned import tuned_parameters
from cloudrudder.agents.contenders import Contender, Named
from cloudrudder.agents.evaluate import (
    Policies,
    episode_count,
    episode_seeds,
    played,
    policy_groups,
)
from cloudrudder.agents.intervals import Interval, middle_mean
from cloudrudder.agents.policy import Policy, load_policy, network_of, view_of
from cloudrudder.agents.real_data import checked_folder, located
from cloudrudder.agents.seeds import parse_seed
from cloudrudder.agents.shipped import SEEDS, benchmark_file
from cloudrudder.arrays import Floats, Ints
from cloudrudder.display import Block, Table, notebook_html, plain_text
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.scenarios import Given, scenario_of
from cloudrudder.envs.table import SCENARIO_VERSIONS, scenario_id
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, option

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["rule", "learned"]
_TEST, _SHIFTED, _RECORDED = "test", "shifted", "recorded"


@dataclass(frozen=True)
class Standing:
    """One policy on one scenario. Each score is a mean return, and higher is better.

    With several training `seeds`, a score is the interquartile mean over them.

    Attributes:
        low: With `high`, the best rule's score plus the paired 95% interval of the difference from
            it. That covers the seeds and the episodes, so a `low` above that score is a clear win.
        shifted: The score on the shifted test.
        recorded: The score on real traces. None without them, or if the policy does not fit them.
        parameters: Those of a baseline that tuning changed.
    """

    name: str
    kind: Kind
    score: float
    low: float
    high: float
    shifted: float
    recorded: float | None
    seeds: int
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Ranking:
    """One scenario.

    Attributes:
        id: For `gymnasium.make`, `train` and `evaluate`. It has the version.
        bound: The most that any policy could score on the test. The others have their own.
        policies: The best first.
    """

    id: str
    episodes: int
    bound: float
    shifted_bound: float
    recorded_bound: float | None
    policies: tuple[Standing, ...]

    def best(self, kind: Kind) -> Standing:
        """The rule or the learner with the highest score on the test."""
        return next(one for one in self.policies if one.kind == kind)

    @property
    def is_won(self) -> bool:
        """Whether a learner's whole interval is above the best rule."""
        rule = self.best("rule").score
        return any(one.low > rule for one in self.policies if one.kind == "learned")


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """What `leaderboard` gives. It prints as the command's tables.

    Attributes:
        scenarios: By the environment's name.
        warnings: Of a policy that made masked choices.
    """

    scenarios: dict[str, Ranking]
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One row per scenario and policy."""
        import pandas as pd

        rows = [
            {"scenario": name} | asdict(one)
            for name, own in self.scenarios.items()
            for one in own.policies
        ]
        return pd.DataFrame(rows).set_index(["scenario", "name"])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        own = {name: asdict(one) | {"won": one.is_won} for name, one in self.scenarios.items()}
        return {"scenarios": own, "warnings": self.warnings}

    def __repr__(self) -> str:
        return plain_text(leaderboard_blocks(self), self.warnings)

    def _repr_html_(self) -> str:
        return notebook_html(leaderboard_blocks(self), self.warnings)


def leaderboard_blocks(board: Leaderboard) -> list[Block]:
    blocks: list[Block] = [
        "A score is a mean return, and higher is better. Each percentage is against the best rule "
        "in its column."
    ]
    for ranking in board.scenarios.values():
        blocks += [f"{ranking.id}: {ranking.episodes:,} episodes.", _table(ranking)]
    if len(board.scenarios) > 1:
        wins = sum(one.is_won for one in board.scenarios.values())
        blocks.append(f"A learner clearly beats the best rule on {wins} of {len(board.scenarios)}.")
    return blocks


def _table(ranking: Ranking) -> Table:
    rules = [one for one in ranking.policies if one.kind == "rule"]

    def lead(value: float | None, column: str = "score") -> str:
        if value is None or np.isnan(value):
            return ""
        best = max(getattr(one, column) for one in rules if getattr(one, column) is not None)
        return f"{(value - best) / abs(best):+z,.1%}"

    def row(name: str, kind: str, score: float, span: str, *others: float | None) -> list[str]:
        leads = map(lead, others, (_SHIFTED, _RECORDED))
        return [name, kind, f"{score:,.5g}", lead(score), span, *leads]

    rows = [row("bound", "", ranking.bound, "", ranking.shifted_bound, ranking.recorded_bound)]
    for one in ranking.policies:
        kind = f"{one.kind}, {one.seeds} seeds" if one.seeds > 1 else one.kind
        span = f"{lead(one.low)} to {lead(one.high)}" if one.low < one.high else ""
        rows.append(row(one.name, kind, one.score, span, one.shifted, one.recorded))
    headings = ["policy", "kind", "score", _TEST, "95% interval", _SHIFTED, _RECORDED]
    width = len(headings) - (ranking.recorded_bound is None)
    return Table(headings[:width], [one[:width] for one in rows], names=2)


@dataclass(frozen=True)
class _Entry:
    name: str | None
    kind: Kind
    seeds: Sequence[Named]
    parameters: dict[str, Any]


def leaderboard(
    env: str | None = None,
    policy: Policies | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    episodes: int | None = None,
    seed: int = 0,
) -> Leaderboard:
    """Play every tuned rule and shipped learner on the benchmark, and find each scenario's bound.

    Args:
        env: An environment's NAME. By default that of the policy files, or else all fourteen.
        policy: Yours to add, as for `evaluate`. An inner list, or a path with `*`, is one agent's
            training seeds. A trained policy observes as it learned to, and any other as the
            scenario does.
        data: The folder with real data. With it, most scenarios are also played on real traces.
        episodes: By default the scenario's own number.
        seed: Of the episodes. Published scores are for 0.

    Returns:
        For each scenario its bound, and its policies with the best first.

    Raises:
        InputError: If a name is wrong, or a policy does not fit the scenario.
    """
    groups = [(name, list(map(_opened, seeds)), seeds) for name, seeds in policy_groups(policy)]
    folder, seed, warnings = checked_folder(data), parse_seed(seed), list[str]()
    names = [Task.named(env).system.name] if env else _scenarios_of([one for _, one, _ in groups])
    rankings = {}
    for name in names:
        scenario_of(name)  # or else it is refused
        entries = [
            _Entry(given or _file_name(named[0]), _kind(seeds[0]), seeds, {})
            for given, seeds, named in groups
            if env or all(isinstance(one, Policy) and one.env == name for one in seeds)
        ]
        rankings[name] = _ranking(name, entries + _entrants(name), folder, episodes, seed, warnings)
    return Leaderboard(rankings, tuple(dict.fromkeys(warnings)))


def _opened(policy: Any) -> Named:
    return load_policy(policy) if contenders.is_policy_file(policy) else policy


def _file_name(policy: Any) -> str | None:
    return os.fspath(policy) if contenders.is_policy_file(policy) else None


def _kind(policy: Named) -> Kind:
    return "rule" if isinstance(policy, str) and policy != contenders.PRETRAINED else "learned"


def _scenarios_of(groups: Sequence[Sequence[Named]]) -> list[str]:
    systems = [{getattr(one, "env", None) for one in seeds} for seeds in groups]
    if not all(isinstance(one, Policy) for seeds in groups for one in seeds) or any(
        len(own) > 1 for own in systems
    ):
        raise InputError(f"{option('policy')}: name the one environment that it is for.")
    return list(dict.fromkeys(str(own.pop()) for own in systems)) or list(SCENARIO_VERSIONS)


def _entrants(env: str) -> list[_Entry]:
    tuned = tuned_parameters(env)
    policies = [load_policy(benchmark_file(env, seed)) for seed in range(SEEDS)]
    entries = [_Entry(policies[0].agent, "learned", policies, {})]
    for one in ENTRANTS[env]:
        own = {**tuned.get(one.name, {}), **one.then}
        entries.append(_Entry(one.name, "learned" if one.learns else "rule", [one.name], own))
    return entries


def _ranking(
    env: str,
    entries: Sequence[_Entry],
    data: Path | None,
    episodes: int | None,
    seed: int,
    warnings: list[str],
) -> Ranking:
    scenario = scenario_of(env)
    changes = {_TEST: Given(), _SHIFTED: scenario.shift}
    if data and scenario.recorded:
        changes[_RECORDED] = scenario.recorded(partial(located, data))
    tasks = {part: Task.named(env, scenario.training | own) for part, own in changes.items()}
    count = episode_count(tasks[_TEST], scenario.episodes if episodes is None else episodes)
    teams = {
        part: [_team(task, tasks[_TEST], one, scenario.view) for one in entries]
        for part, task in tasks.items()
    }
    bounds, returns = dict[str, float](), dict[str, list[Floats]]()
    for part, task in tasks.items():
        is_in_order = vars(task.settings).get("test") and episodes is None
        seeds = episode_seeds(task, task.settings.usual_episodes() if is_in_order else count, seed)
        returns[part] = [_returns(task, team, seeds, warnings) for team in teams[part]]
        (rule,), some = _best_rule(entries, returns[part]), seeds[: scenario.bounded]
        bounds[part] = float(rule.mean() + (episode_bounds(task, some) - rule[: len(some)]).mean())

    def score(part: str, place: int) -> float | None:
        table = returns[part][place] if part in returns else np.empty(0)
        return float(middle_mean(table.mean(axis=1))) if table.size else None

    best, standings = _best_rule(entries, returns[_TEST]), []
    for place, (one, own) in enumerate(zip(entries, returns[_TEST], strict=True)):
        lead = Interval.over_seeds(own, best)
        test = (float(best.mean()) + value for value in (lead.mean, lead.low, lead.high))
        others = score(_SHIFTED, place), score(_RECORDED, place), len(own), one.parameters
        name = one.name or teams[_TEST][place][0].name
        standings.append(Standing(name, one.kind, *test, *others))  # type: ignore[call-arg, arg-type]
    ranked = tuple(sorted(standings, key=lambda one: -one.score))
    return Ranking(
        scenario_id(env), count, bounds[_TEST], bounds[_SHIFTED], bounds.get(_RECORDED), ranked
    )


def _best_rule(entries: Sequence[_Entry], returns: Sequence[Floats]) -> Floats:
    rules = [own for own, one in zip(returns, entries, strict=True) if one.kind == "rule"]
    return max(rules, key=np.mean)[:1]


def _team(task: Task, test: Task, entry: _Entry, view: Given) -> list[Contender]:
    """Empty where real traces make a system of another size, which it cannot fit."""
    team = []
    for one in entry.seeds:
        if isinstance(one, str):
            team.append(contenders.contender(task, one, entry.parameters))
            continue
        own = (
            view_of(one, task) if isinstance(one, Policy) and one.env == task.system.name else view
        )
        scales = isinstance(one, Policy) and getattr(network_of(one), "shared", True)
        if not (scales or _spaces(task, own) == _spaces(test, own)):
            return []
        if isinstance(one, Policy):
            team.append(contenders.with_own_view(task, one, entry.name or one.agent, {}))
        else:
            team.append(replace(contenders.contender(task.viewed(view), one), settings=view))
    return team


def _spaces(task: Task, view: Given) -> tuple[int, object]:
    outline = task.variants[0].viewed(view).outline
    return outline.observation.width, outline.action


def _returns(task: Task, team: Sequence[Contender], seeds: Ints, warnings: list[str]) -> Floats:
    """A row for each of the team. A test is outside a policy's training on purpose."""
    rows = []
    for one in team:
        columns, said = played(task, replace(one, policy=None), seeds)
        rows.append(columns["return"])
        warnings += said
    return np.array(rows)


def episode_bounds(task: Task, seeds: Ints) -> Floats:
    """For each episode, a return that no policy beats. Julia's folder `bounds` says why."""
    (batch := Batch(task, len(seeds))).reset(seeds)
    runtime.call_in_slices("episode_bounds", bounds := np.zeros(len(seeds)), owner=batch.handle)
    return bounds
