"""Hierarchical power management (Liu and others, ICDCS 2017), on a simulator of our own.

The global tier learns while servers sleep at once. That same network then plays with and without
the local tier, so the comparison is of the local tier alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.agents.contenders import Named
from cloudrudder.agents.evaluate import evaluate
from cloudrudder.agents.real_data import located
from cloudrudder.envs.scenarios import world_cup
from cloudrudder.envs.settings import Count
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import Scores, bounds, by_policy, lower_claim, room_claim
from cloudrudder.studies.figures import bars_figure
from cloudrudder.studies.side_by_side import by_seed, train_each

_ENV, _AGENT = "ClusterPower", "global-tier"
_BOTH, _ALONE, _ON = "both tiers", "global tier alone", "round-robin"
_OUR_RULE = "least-extension"
_RULES = (
    _OUR_RULE,
    "best-fit",
    "first-fit",
    "random",
    *(f"{_ON}-{timeout}" for timeout in (30, 60, 90)),
    _ON,
)
_UNITS = {"energy": "energy, kWh", "latency": "mean latency, s", "cost": "weighted cost, kWh"}
_IMPATIENT, _PUBLISHED_SAVING, _LOCAL_SAVING = 10_000, 0.54, 0.16
ByMetric = dict[str, Scores]


@dataclass(frozen=True)
class Settings:
    seeds: Count
    steps: Count
    episodes: Count = 10
    jobs: Count = 20_000
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=1, steps=40_000, episodes=4, jobs=5000),
    "usual": Settings(seeds=2, steps=500_000),
    "full": Settings(seeds=5, steps=2_000_000, episodes=20, jobs=95_000),
}


def run(settings: Settings, data: Path | None) -> Findings:
    seeds = by_seed(settings.seed, settings.seeds)
    runs = train_each(_ENV, _AGENT, seeds, steps=settings.steps, set={"timeout": 0})
    scores = partial(_scores, settings, [one.policy for one in runs])
    found = {"Daily wave": scores({}), "World Cup": ByMetric()}
    if data:
        found["World Cup"] = scores({"rates": world_cup(partial(located, data))})
    claims = [claim for title, own in found.items() for claim in _claims(title, own)]
    name = f"At {_IMPATIENT:,} W for a waiting job: cheaper than the {_ALONE}"
    claims.append(_cheaper(name, "not published", scores({"weight": _IMPATIENT}), _ALONE))
    least = -bounds(_ENV, {"jobs": settings.jobs}, settings.episodes, settings.seed).mean() / 3.6
    room = 1 - least / min(found["Daily wave"]["cost"][rule].mean() for rule in _RULES)
    name = "Daily wave: the bound is 54% below the best rule"
    claims.append(room_claim(name, "not published", room, _PUBLISHED_SAVING))
    figures = {
        title.lower().replace(" ", "-"): bars_figure(
            {_UNITS[key].capitalize().partition(",")[0]: one for key, one in own.items()},
            list(_UNITS.values()),
            [_BOTH, _ALONE],
        )
        for title, own in found.items()
        if own
    }
    return Findings(claims, figures, [one.policy for one in runs])


def _scores(settings: Settings, policies: Sequence[Named], given: Mapping[str, Any]) -> ByMetric:
    def play(named: Sequence[Named], **own: Any) -> ByMetric:
        values = {**given, "jobs": settings.jobs, **own}
        result = evaluate(_ENV, named, set=values, episodes=settings.episodes, seed=settings.seed)
        return {key: by_policy(result, key) for key in _UNITS}

    both, alone, rules = (
        play(policies, local="learned"),
        play(policies),
        play([tuned_rule(_ENV, _OUR_RULE), *_RULES[1:]]),
    )
    return {
        key: {_BOTH: both[key][_AGENT], _ALONE: alone[key][_AGENT]} | rules[key] for key in _UNITS
    }


def _cheaper(name: str, published: str, scores: ByMetric, *rivals: str, **more: Any) -> Claim:
    costs = scores.get("cost", {})
    return lower_claim(name, published, costs, _BOTH, rivals, form=".1f", unit="kWh", **more)


def _claims(title: str, scores: ByMetric) -> Iterator[Claim]:
    name, published = f"{title}: cheaper than the best rule", "54% less energy than round robin"
    yield _cheaper(name, published, scores, *_RULES, size=_PUBLISHED_SAVING, theirs=_ON)
    name, published = f"{title}: cheaper than the {_ALONE}", "16% less energy and latency"
    yield _cheaper(name, published, scores, _ALONE, size=_LOCAL_SAVING)
