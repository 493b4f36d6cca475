"""Pytheas (Jiang, Sun, Sekar and Zhang, NSDI 2017): exploring for each group beats predicting.

The published trace is private, so the simulator is our own. Every policy that has parameters is
tuned for each scenario, on episodes of its own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from cloudrudder.agents.evaluate import evaluate
from cloudrudder.envs.settings import Count
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import (
    Saving,
    Scores,
    by_policy,
    higher_claim,
    least,
    lower_claim,
)
from cloudrudder.studies.figures import bars_figure

_ENV, _OURS, _TUNED, _GREEDY = "SessionRouting", "pytheas", "tuned prediction", "epsilon-greedy"
_PROBING = "probing"
_PREDICTORS, _SCENARIOS = ("prediction", "prediction-10"), ("steady", "shift", "load")
_DISCOUNTS, _EPSILONS = (0.8, 0.9, 0.97, 0.999), (0.01, 0.03, 0.1, 0.3)
_CONFIDENT = {"discount": _DISCOUNTS, "exploration": (0.01, 0.03, 0.1, 0.2)}
_GRIDS: dict[str, tuple[str, Mapping[str, Sequence[float]]]] = {
    _OURS: (_OURS, _CONFIDENT),
    _GREEDY: (_GREEDY, {"discount": _DISCOUNTS, "epsilon": _EPSILONS}),
    _TUNED: ("prediction", {"period": (1, 10), "window": (15, 60, 400), "epsilon": _EPSILONS}),
    **{name: (name, {}) for name in _PREDICTORS},
    "global-bandit": ("global-bandit", {"discount": (0.8, 0.97), "exploration": (0.03, 0.3, 3)}),
    _PROBING: (_PROBING, {"discount": _DISCOUNTS, "least": (0.03, 0.1, 0.3, 1)}),
    "random": ("random", {}),
    "oracle": ("oracle", {}),
}
_TUNING_SEED = 2**31


@dataclass(frozen=True)
class Settings:
    seeds: Count
    tuning_seeds: Count
    rounds: Count = 1440
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=6, tuning_seeds=2, rounds=480),
    "usual": Settings(seeds=20, tuning_seeds=6),
    "full": Settings(seeds=100, tuning_seeds=30),
}


def run(settings: Settings, data: Path | None) -> Findings:
    qualities, tails = dict[str, Scores](), dict[str, Scores]()
    for scenario in _SCENARIOS:
        given, own = {"scenario": scenario, "horizon": settings.rounds}, {}
        for name, (policy, grid) in _GRIDS.items():
            param = _tuned(settings, given, policy, grid)
            own[name] = evaluate(
                _ENV, policy, set=given, param=param, episodes=settings.seeds, seed=settings.seed
            )
        for table, metric in ((qualities, "quality"), (tails, "quality_p10")):
            table[scenario] = {
                name: by_policy(one, metric)[_GRIDS[name][0]] for name, one in own.items()
            }
    regrets = {
        scenario: {name: own["oracle"] - one for name, one in own.items() if name != "oracle"}
        for scenario, own in qualities.items()
    }
    figures = {
        "regret": bars_figure(regrets, "quality lost against the oracle", [_OURS]),
        "tail": bars_figure(tails, "10th percentile of the quality", [_OURS]),
    }
    return Findings(list(_claims(qualities, tails, regrets)), figures)


def _tuned(
    settings: Settings, given: Mapping[str, Any], policy: str, grid: Mapping[str, Sequence[float]]
) -> dict[str, float]:
    def regret(param: dict[str, float]) -> float:
        seed = _TUNING_SEED + settings.seed
        return evaluate(
            _ENV, policy, set=given, param=param, episodes=settings.tuning_seeds, seed=seed
        ).metrics["regret"]

    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    return min(points, key=regret) if grid else {}


def _claims(
    qualities: Mapping[str, Scores], tails: Mapping[str, Scores], regrets: Mapping[str, Scores]
) -> Iterator[Claim]:
    predictors = (*_PREDICTORS, _TUNED)
    rules = (*predictors, _GREEDY, _PROBING)
    for scenario, own in regrets.items():
        name = f"{scenario.capitalize()}: less regret than the best rule"
        published = "not compared" if scenario == "steady" else "lower than prediction's"
        yield lower_claim(name, published, own, _OURS, rules, theirs=least(own, predictors))
    name = "Load: higher mean quality than the best rule"
    yield higher_claim(name, "up to 31% higher", qualities["load"], _OURS, rules, size=0.31)
    name = "Load: the worst tenth of views gain too"
    yield higher_claim(name, "up to 78%", tails["load"], _OURS, rules, size=0.78)
    gaps = {name: Saving(own[_OURS], own["global-bandit"]) for name, own in regrets.items()}
    yield Claim(
        "Less regret than `global-bandit` in all three",
        "groups matter",
        "; ".join(f"{scenario} {gap.share}" for scenario, gap in gaps.items()),
        all(gap.low > 0 for gap in gaps.values()),
    )
