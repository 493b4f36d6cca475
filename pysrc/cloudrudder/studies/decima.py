"""Decima (Mao and others, SIGCOMM 2019): a graph policy hands out executors to Spark jobs.

Policies learn on generated queries. They are scored on others, and on the measured TPC-H jobs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cloudrudder.agents.contenders import PRETRAINED, Named
from cloudrudder.agents.evaluating import evaluate
from cloudrudder.agents.training import train
from cloudrudder.arrays import Floats
from cloudrudder.envs.jobs.files import read_jobs
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import bars_figure, by_policy, least, saving, saving_text
from cloudrudder.studies.inputs import located, require_counts
from cloudrudder.studies.side_by_side import side_by_side

_ENV, _AGENT = "SparkScheduling", "decima"
_HEURISTICS = ("graphene", "weighted-fair", "fair", "sjf-cp", "tetris", "fifo")
_SMALL = {"batch": 10, "executors": 20}
_TRAINING, _UNSEEN = {"queries": 200, "query_seed": 1}, {"queries": 22, "query_seed": 0}
_LARGE: dict[str, dict[str, Any]] = {
    "batches of 20": {},
    "streams of 200": {"batch": 1, "streamed": 200},
    "memory classes": {"memory_classes": [0.25, 0.5, 0.75, 1]},
}
REFERENCE = {"fifo": 275.7, "fair": 119.2}
"""Mean seconds to complete a job of a batch of 20, in the authors' simulator."""
_PUBLISHED_SAVING = 0.21

Scores = Mapping[str, Floats]


@dataclass(frozen=True)
class Settings:
    seeds: int
    steps: int
    long_steps: int = 0
    """Of training at the published size. With 0, the policies that come with the package play."""
    episodes: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        require_counts(self.seeds, self.steps, self.episodes)


EFFORTS = {
    "quick": Settings(seeds=1, steps=100_000, episodes=10),
    "usual": Settings(seeds=4, steps=2_000_000),
    "full": Settings(seeds=4, steps=5_000_000, long_steps=20_000_000),
}


def run(settings: Settings, data: Path | None) -> Findings:
    sources: dict[str, Mapping[str, Any] | None] = {
        "Generated": _UNSEEN,
        "TPC-H": {"jobs": read_jobs(located(data, "systems/tpch"))} if data else None,
    }
    learn, seeds = partial(train, _ENV, _AGENT), range(settings.seed, settings.seed + settings.seeds)
    imitation = {"imitation_steps": max(min(settings.steps // 4, 100_000), 1)}
    jobs = [partial(learn, set=_SMALL | _TRAINING, steps=settings.steps, param=imitation, seed=seed) for seed in seeds]
    if settings.long_steps:
        jobs += [partial(learn, set=own | _TRAINING, steps=settings.long_steps, seed=settings.seed) for own in _LARGE.values()]
    policies: list[Named] = [one.policy for one in side_by_side(jobs)]
    small, long = policies[: settings.seeds], policies[settings.seeds :] or [PRETRAINED] * len(_LARGE)

    claims, figures = list[Claim](), dict[str, Figure]()
    for source, drawn in sources.items():
        panels: dict[str, Scores] = {}
        if drawn:
            panels["batches of 10, 20 executors"] = _scores(settings, _SMALL | dict(drawn), small)
            for (title, own), policy in zip(_LARGE.items(), long, strict=True):
                panels[title] = _scores(settings, own | dict(drawn), [policy])
            figures[source.lower()] = bars_figure(panels, "mean completion time, s", [_AGENT])
        claims += _claims(source, list(panels.values()))
    claims += _reference_claims(panels.get("batches of 20"))
    return Findings(claims, figures)


def _scores(settings: Settings, given: Mapping[str, Any], policies: Sequence[Named]) -> Scores:
    episodes = max(settings.episodes // (5 if "streamed" in given else 1), 2)
    result = evaluate(_ENV, [*policies, *_HEURISTICS], set=given, episodes=episodes, seed=settings.seed)
    scores = by_policy(result, "completion_time")
    return {_AGENT if name == PRETRAINED else name: one for name, one in scores.items()}


def _claims(source: str, panels: Sequence[Scores]) -> Iterator[Claim]:
    goals = [
        (0, "batches of 10, at least 10% below `fair`", "below", ["fair"], 0.1),
        (0, "batches of 10, within 5% of tuned `weighted-fair`", "below", ["weighted-fair"], -0.05),
        *(
            (number, f"{title}, 21% below the best heuristic", "at least 21%", _HEURISTICS, _PUBLISHED_SAVING)
            for number, title in enumerate(_LARGE, 1)
        ),
    ]
    for number, name, published, rivals, wanted in goals:
        if not panels:
            yield Claim(f"{source}: {name}", published, None, None)
            continue
        ours, theirs = panels[number][_AGENT], panels[number][best := least(panels[number], rivals)]
        measured = f"{saving_text(ours, theirs, '.1f')} s of `{best}`"
        yield Claim(f"{source}: {name}", published, measured, saving(ours, theirs).low >= wanted)


def _reference_claims(scores: Scores | None) -> Iterator[Claim]:
    for name, theirs in REFERENCE.items():
        ours = scores[name].mean() if scores else None
        yield Claim(
            f"TPC-H: `{name}` is within 25% of the authors' simulator",
            f"{theirs} s there",
            ours and f"{ours:.1f} s",
            ours and abs(ours / theirs - 1) <= 0.25,
        )
    ratio = scores["fifo"].mean() / scores["fair"].mean() if scores else None
    yield Claim("TPC-H: `fifo` over `fair` is 1.9 to 2.8", "2.3 there", ratio and f"{ratio:.2f}", ratio and 1.9 <= ratio <= 2.8)
