"""Hierarchical power management (Liu and others, ICDCS 2017), on a simulator of our own.

The global tier learns while servers sleep at once. That same network then plays with and without
the local tier, so the comparison is of the local tier alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cloudrudder.agents.contenders import Named
from cloudrudder.agents.evaluate import evaluate
from cloudrudder.agents.real_data import located
from cloudrudder.envs.settings import Count
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import Saving, Scores, by_policy, lower_claim
from cloudrudder.studies.figures import bars_figure
from cloudrudder.studies.side_by_side import by_seed, train_each
from cloudrudder.traces.requests.rate_file import read_rates

_ENV, _AGENT = "ClusterPower", "global-tier"
_BOTH, _ALONE, _ON = "both tiers", "global tier alone", "round-robin"
_RULES = ("best-fit", "first-fit", "random", *(f"{_ON}-{timeout}" for timeout in (30, 60, 90)), _ON)
_UNITS = {"energy": "energy, kWh", "latency": "mean latency, s", "cost": "weighted cost, kWh"}
_EIGHT_DAYS = slice(60 * 1440, 68 * 1440)
"""Minutes of the World Cup's trace, in its knockout rounds. So many days take 20,000 jobs."""
_IMPATIENT = 10_000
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
    "usual": Settings(seeds=3, steps=200_000),
    "full": Settings(seeds=5, steps=2_000_000, episodes=20, jobs=95_000),
}


def run(settings: Settings, data: Path | None) -> Findings:
    seeds = by_seed(settings.seed, settings.seeds)
    runs = train_each(_ENV, _AGENT, seeds, steps=settings.steps, set={"timeout": 0})
    scores = partial(_scores, settings, [one.policy for one in runs])
    found = {"Daily wave": scores({}), "World Cup": ByMetric()}
    if data:
        rates = read_rates(located(data, "systems/requests/worldcup98_per_minute.csv"))
        found["World Cup"] = scores({"rates": rates[_EIGHT_DAYS]})
    claims = [claim for title, own in found.items() for claim in _claims(title, own)]
    name = f"At {_IMPATIENT:,} W for a waiting job: cheaper than the {_ALONE}"
    claims.append(_cheaper(name, "not published", scores({"weight": _IMPATIENT}), _ALONE))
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

    both, alone, rules = play(policies, local="learned"), play(policies), play(_RULES)
    return {
        key: {_BOTH: both[key][_AGENT], _ALONE: alone[key][_AGENT]} | rules[key] for key in _UNITS
    }


def _cheaper(name: str, published: str, scores: ByMetric, rival: str) -> Claim:
    costs = scores.get("cost", {})
    return lower_claim(name, published, costs, _BOTH, [rival], form=".1f", unit="kWh")


def _claims(title: str, scores: ByMetric) -> Iterator[Claim]:
    name = f"{title}: 35% less energy than always-on round robin, within 1.25 times its latency"
    if scores:
        gap, latency = Saving(scores["energy"][_BOTH], scores["energy"][_ON]), scores["latency"]
        slower = latency[_BOTH].mean() / latency[_ON].mean()
        measured = f"{gap:.1f} kWh, at {slower:.2f} times"
        yield Claim(name, "54% less", measured, gap.low >= 0.35 and slower <= 1.25)
    else:
        yield Claim(name, "54% less")
    yield _cheaper(
        f"{title}: cheaper than the {_ALONE}", "16% less energy and latency", scores, _ALONE
    )
    yield _cheaper(f"{title}: cheaper than `best-fit`", "not compared", scores, "best-fit")
