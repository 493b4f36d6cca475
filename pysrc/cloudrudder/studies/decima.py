"""Decima (Mao and others, SIGCOMM 2019): a graph policy hands out executors to Spark jobs.

Small policies learn on generated queries. They are scored on others, and on the measured TPC-H
jobs. The long run learns on those jobs themselves, as published, and is scored on batches that it
never met.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.agents.contenders import Named
from cloudrudder.agents.evaluate import evaluate
from cloudrudder.agents.learners.decima import DecimaParameters
from cloudrudder.agents.real_data import located
from cloudrudder.envs.settings import Count
from cloudrudder.envs.systems.inputs.jobs.files import read_jobs
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import Scores, bounds, by_policy, least, lower_claim, room_claim
from cloudrudder.studies.figures import bars_figure, learning_figure
from cloudrudder.studies.side_by_side import by_seed, train_each

_ENV, _AGENT = "SparkScheduling", "decima"
_OUR_RULE = "marginal-gain"
_HEURISTICS = ("graphene", "weighted-fair", "fair", "sjf-cp", "tetris", "fifo")
_SMALL, _SMALL_TITLE = {"batch": 10, "executors": 20}, "batches of 10, 20 executors"
_TRAINING, _UNSEEN = {"queries": 200, "query_seed": 1}, {"queries": 22, "query_seed": 0}
_LARGE: dict[str, dict[str, Any]] = {
    "batches of 20": {},
    "streams of 200": {"batch": 1, "streamed": 200},
    "memory classes": {"memory_classes": [0.25, 0.5, 0.75, 1]},
}
REFERENCE = {"fifo": 275.7, "fair": 119.2}
"""Mean seconds to complete a job of a batch of 20, in the authors' simulator."""
_PUBLISHED_SAVING = 0.21
_BATCH, _SECONDS = 20, 100
"""Jobs in a batch, and the seconds that a reward of 1 stands for."""


@dataclass(frozen=True)
class Settings:
    seeds: Count
    steps: Count
    long_steps: int = 0
    """Of the long run."""
    episodes: Count = 100
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=1, steps=100_000, episodes=10),
    "usual": Settings(seeds=2, steps=1_000_000, long_steps=5_000_000),
    "full": Settings(seeds=3, steps=2_000_000, long_steps=12_000_000),
}


def run(settings: Settings, data: Path | None) -> Findings:
    measured = {"jobs": read_jobs(located(data, "systems/tpch"))} if data else None
    plans = by_seed(settings.seed, settings.seeds, **_plan(_SMALL | _TRAINING, settings.steps))
    if measured and settings.long_steps:
        plans.insert(0, _plan(measured, settings.long_steps) | {"seed": settings.seed})
    runs = train_each(_ENV, _AGENT, plans)
    long, small = runs[: -settings.seeds], runs[-settings.seeds :]

    labels = {"ylabel": "job time until the cut-off, 100 s", "ylim": (0, None)}
    title = "Learning, while episodes grow longer until half way"
    learning = learning_figure(small, {}, "episode_return", -1, title=title, **labels)
    claims, figures, panels = list[Claim](), {"learning": learning}, dict[str, Scores]()
    for source, drawn in {"Generated": _UNSEEN, "TPC-H": measured}.items():
        panels = {}
        if drawn:
            panels[_SMALL_TITLE] = _scores(settings, _SMALL | drawn, [one.policy for one in small])
        if measured and drawn is measured and long:
            for title, own in _LARGE.items():
                panels[title] = _scores(settings, own | measured, [one.policy for one in long])
        if panels:
            figures[source.lower()] = bars_figure(panels, "mean completion time, s", [_AGENT])
        claims.append(_lead(f"{source}: batches of 10", "below", panels.get(_SMALL_TITLE, {})))
    for title in _LARGE:
        name, scores = f"TPC-H, after a long run on batches: {title}", panels.get(title, {})
        claims.append(_lead(name, "at least 21% below", scores, _PUBLISHED_SAVING))
    batches, name = panels.get("batches of 20", {}), "TPC-H: the bound is 21% below the best rule"
    if measured and batches:
        seconds = (
            -_SECONDS * bounds(_ENV, measured, settings.episodes, settings.seed).mean() / _BATCH
        )
        room = 1 - seconds / batches[least(batches, (_OUR_RULE, *_HEURISTICS))].mean()
        claims.append(room_claim(name, "not published", room, _PUBLISHED_SAVING))
    else:
        claims.append(Claim(name, "not published"))
    return Findings([*claims, *_reference_claims(batches)], figures, [one.policy for one in runs])


def _plan(given: Mapping[str, Any], steps: int) -> dict[str, Any]:
    imitation = {"imitation_steps": min(steps // 10 + 1, DecimaParameters().imitation_steps)}
    return {"set": given, "steps": steps, "param": imitation}


def _scores(settings: Settings, given: Mapping[str, Any], policies: Sequence[Named]) -> Scores:
    episodes = max(settings.episodes // (5 if "streamed" in given else 1), 2)
    named = [*policies, tuned_rule(_ENV, _OUR_RULE), *_HEURISTICS]
    result = evaluate(_ENV, named, set=given, episodes=episodes, seed=settings.seed)
    return by_policy(result, "completion_time")


def _lead(name: str, published: str, scores: Scores, size: float | None = None) -> Claim:
    """Against the best rule, and also against the best of the paper's heuristics."""
    theirs, rivals = least(scores, _HEURISTICS) if scores else None, (_OUR_RULE, *_HEURISTICS)
    return lower_claim(name, published, scores, _AGENT, rivals, 0, ".1f", "s", size, theirs)


def _reference_claims(scores: Scores) -> Iterator[Claim]:
    for name, theirs in REFERENCE.items():
        ours = scores[name].mean() if scores else None
        yield Claim(
            f"TPC-H: `{name}` is within 25% of the authors' simulator",
            f"{theirs} s there",
            ours and f"{ours:.1f} s",
            ours and abs(ours / theirs - 1) <= 0.25,
        )
    ratio = scores["fifo"].mean() / scores["fair"].mean() if scores else None
    yield Claim(
        "TPC-H: `fifo` over `fair` is 1.9 to 2.8",
        "2.3 there",
        ratio and f"{ratio:.2f}",
        ratio and 1.9 <= ratio <= 2.8,
    )
