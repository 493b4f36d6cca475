"""DeepRM (Mao, Alizadeh, Menache and Kandula, HotNets 2016): REINFORCE packs jobs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cloudrudder.agents.evaluate import Evaluation, evaluate
from cloudrudder.envs.settings import Count
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import by_policy, lower_claim
from cloudrudder.studies.figures import bars_figure, learning_figure
from cloudrudder.studies.side_by_side import by_seed, train_each

_ENV, _AGENT, _HIGH = "ResourcePacking", "reinforce", 0.7
_HEURISTICS = ("sjf", "patient-sjf", "patient-packer", "tetris", "packer", "random")
REFERENCE = {
    0.3: {"sjf": 2.59, "packer": 3.99, "random": 7.13},
    0.5: {"sjf": 3.70, "packer": 7.41, "random": 8.28},
    0.7: {"sjf": 5.16, "packer": 12.46, "random": 9.20},
}
"""Mean slowdowns in the authors' simulator, by the chance of an arrival."""


@dataclass(frozen=True)
class Settings:
    seeds: Count
    """At the highest load. Each other load has the first."""
    steps: Count
    episodes: Count = 1000
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=1, steps=1_000_000, episodes=200),
    "usual": Settings(seeds=4, steps=8_000_000),
    "full": Settings(seeds=10, steps=30_000_000),
}


def run(settings: Settings, data: Path | None) -> Findings:
    plans = [{"set": {"arrival_chance": p}, "seed": settings.seed} for p in REFERENCE]
    plans += by_seed(settings.seed + 1, settings.seeds - 1, set={"arrival_chance": _HIGH})
    runs = train_each(_ENV, _AGENT, plans, steps=settings.steps)
    trained = {
        p: [one for one in runs if one.policy.settings["arrival_chance"] == p] for p in REFERENCE
    }
    scored = partial(evaluate, _ENV, episodes=settings.episodes, seed=settings.seed)
    results = {
        p: scored([*(one.policy for one in own), *_HEURISTICS]) for p, own in trained.items()
    }
    panels = {f"Load {1.85 * p:.0%}": by_policy(one, "slowdown") for p, one in results.items()}
    returns = {one.name: one.returns.mean for one in results[_HIGH].policies}
    levels = {name: returns[name] for name in _HEURISTICS[:2]}
    learning = learning_figure(
        trained[_HIGH], levels, scale=-1, ylabel="total slowdown of a job set", ylim=(0, None)
    )
    figures = {"slowdown": bars_figure(panels, "mean slowdown", [_AGENT]), "learning": learning}
    return Findings(list(_claims(results)), figures, [one.policy for one in runs])


def _claims(results: dict[float, Evaluation]) -> Iterator[Claim]:
    slowdowns = {chance: by_policy(one, "slowdown") for chance, one in results.items()}
    for chance, theirs in REFERENCE.items():
        ours = [slowdowns[chance][name].mean() for name in theirs]
        yield Claim(
            f"Slowdown of `sjf`, `packer` and `random` at a chance of {chance}",
            "their simulator: " + ", ".join(f"{one:.2f}" for one in theirs.values()),
            ", ".join(f"{one:.2f}" for one in ours),
            np.allclose(ours, list(theirs.values()), rtol=0.1),
        )
    frame = results[_HIGH].to_frame()
    error = (frame["return"] + frame.slowdown * frame.jobs).abs().max()
    yield Claim(
        "Minus the return is the total slowdown", "by design", f"within {error:.0e}", error < 1e-9
    )
    for chance, own in slowdowns.items():
        name = f"DeepRM is below the best rule at a chance of {chance}"
        published = "clearly better" if chance == _HIGH else "level or better"
        yield lower_claim(name, published, own, _AGENT, _HEURISTICS, theirs="tetris")
