"""Spear (Hu, Tu and Li, ICDCS 2019): tree search with a learned guide schedules a job graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.agents.contenders import TREE_SEARCH, Named
from cloudrudder.arrays import Floats
from cloudrudder.envs.settings import Count
from cloudrudder.envs.systems.dag_packing import GREEDY, Search
from cloudrudder.plots.style import COLORS, SERIES
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import least, lower_claim, played
from cloudrudder.studies.figures import bars_figure, one_panel
from cloudrudder.studies.inputs import FRESH_SEED
from cloudrudder.studies.side_by_side import by_seed, train_each
from cloudrudder.studies.spear import checks

_ENV, _AGENT, _CAPACITY = "DagPacking", "spear", (20, 20)
_TENTH, _PLAIN_TENTH, _ALONE = "spear, a tenth", "tree-search, a tenth", "its policy alone"
_BLEND, _GUIDED = "blend", "blend, searching"
_SMALL, _PUBLISHED_SHARE = 8, 0.9


@dataclass(frozen=True)
class Settings:
    seeds: Count
    steps: Count
    graphs: Count = 30
    tasks: Count = 50
    budget: int = Search().budget
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=1, steps=300_000, graphs=10, budget=300),
    "usual": Settings(seeds=2, steps=4_000_000, seed=FRESH_SEED),
    "full": Settings(seeds=5, steps=20_000_000, graphs=99, tasks=100, seed=FRESH_SEED),
}


@dataclass(frozen=True)
class _Results:
    makespans: dict[str, Floats]
    """By policy, with a row for each seed."""
    faulty: int
    """Schedules that are infeasible, or shorter than can be."""


def run(settings: Settings, data: Path | None) -> Findings:
    seeds, given = by_seed(settings.seed, settings.seeds), {"tasks": settings.tasks}
    runs = train_each(_ENV, _AGENT, seeds, steps=settings.steps, set=given)
    policies = [one.policy for one in runs]
    layered, wide = (_compare(settings, graphs, policies) for graphs in ("layered", "wide"))
    claims = list(_soundness(settings, policies, layered, wide))
    claims += [*_claims("Layered", layered), *_claims("Wide", wide)]
    panels = {"Layered graphs": layered.makespans, "Wide graphs": wide.makespans}
    figures = {
        "makespan": bars_figure(panels, "mean makespan", [_AGENT, _TENTH]),
        "graphene": _lead_figure(panels),
    }
    return Findings(claims, figures, policies)


def _schedules(
    settings: Settings, graphs: str, policy: Named, part: float = 1
) -> list[checks.Details]:
    given, budget = {"tasks": settings.tasks, "graphs": graphs}, round(part * settings.budget)
    param = {"budget": budget, "least_budget": budget // 10}
    return list(played(_ENV, given, policy, settings.graphs, settings.seed, **param))


def _compare(settings: Settings, graphs: str, policies: Sequence[Named]) -> _Results:
    entries: dict[str, tuple[Sequence[Named], float]] = {
        _AGENT: (policies, 1),
        _TENTH: (policies, 0.1),
        _ALONE: (policies, 0),
        TREE_SEARCH: ([TREE_SEARCH], 1),
        _PLAIN_TENTH: ([TREE_SEARCH], 0.1),
        _GUIDED: ([tuned_rule(_ENV, _BLEND)], 1),
        _BLEND: ([tuned_rule(_ENV, _BLEND)], 0),
        **{name: ([name], 1) for name in GREEDY},
    }
    makespans, faulty = {}, 0
    for name, (named, part) in entries.items():
        rows = [_schedules(settings, graphs, one, part) for one in named]
        makespans[name] = np.array([[checks.makespan(one) for one in row] for row in rows])
        faulty += sum(
            not checks.is_feasible(one, _CAPACITY)
            or checks.makespan(one) < checks.simple_bound(one, _CAPACITY)
            for row in rows
            for one in row
        )
    return _Results(makespans, faulty)


def _soundness(
    settings: Settings, policies: Sequence[Named], *families: _Results
) -> Iterator[Claim]:
    total = sum(one.size for family in families for one in family.makespans.values())
    sound = total - sum(family.faulty for family in families)
    name = "Schedules that are feasible and no shorter than the bound"
    yield Claim(name, "all", f"{sound} of {total}", sound == total)
    small = replace(settings, tasks=_SMALL, budget=Search().budget)
    found = [_schedules(small, "layered", one) for one in (TREE_SEARCH, *policies)]
    best = [checks.optimum(one, _CAPACITY) for one in found[0]]
    plain, *guided = (
        np.array([[checks.makespan(one) for one in row] for row in found]) == best
    ).sum(axis=1)
    for searcher, count in (("plain search", plain), ("Spear", min(guided))):
        name = f"Graphs of {_SMALL} tasks on which {searcher} finds the optimum"
        yield Claim(name, "not published", f"{count} of {len(best)}", count == len(best))


def _claims(family: str, results: _Results) -> Iterator[Claim]:
    own = results.makespans
    name, rivals = (
        f"{family}: Spear is below the best rule or search",
        (*GREEDY, TREE_SEARCH, _GUIDED),
    )
    published = "beats Graphene on 90% of 99 Hive jobs, by up to 20%"
    claim = lower_claim(name, published, own, _AGENT, rivals, form=".1f")
    spear, graphene = own[_AGENT], own["graphene"]
    share, most = (spear < graphene).mean(), (1 - spear / graphene).max()
    measured = f"{claim.measured}; beats Graphene on {share:.0%}, by up to {most:.0%}"
    wins = (spear < own[least(own, rivals)]).mean()
    yield replace(claim, measured=measured, size=wins >= _PUBLISHED_SHARE)
    name = f"{family}: with a tenth of the budget, it is below plain search with a tenth"
    claim = lower_claim(name, "a guide saves budget", own, _TENTH, [_PLAIN_TENTH], form=".1f")
    whole = own[TREE_SEARCH].mean()
    measured = f"{claim.measured}; plain search with all of it {whole:.1f}"
    yield replace(claim, measured=measured, size=own[_TENTH].mean() <= whole)


def _lead_figure(panels: Mapping[str, Mapping[str, Floats]]) -> Figure:
    figure, axes = one_panel(7, 4)
    for (title, own), color in zip(panels.items(), (COLORS["model"], SERIES[0]), strict=True):
        axes.ecdf((1 - own[_AGENT] / own["graphene"]).ravel(), color=color, label=title)
    axes.axvline(0, color=COLORS["today"], ls=":", lw=1)
    axes.set(title="Spear against Graphene", xlabel="makespan saved", ylabel="share of the graphs")
    axes.xaxis.set_major_formatter("{x:.1%}")
    axes.legend()
    return figure
