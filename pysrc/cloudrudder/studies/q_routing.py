"""Q-routing (Boyan and Littman, 1993) and its predictive variant (Choi and Yeung, 1995)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.agents.evaluate import evaluate
from cloudrudder.agents.intervals import Interval
from cloudrudder.agents.real_data import located
from cloudrudder.envs.settings import Count
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import Scores, by_policy, lower_claim, played
from cloudrudder.studies.figures import bars_figure, line_colors, one_panel, plain_logarithms

_ENV = "PacketRouting"
_POLICIES = ("shortest-path", "q-routing", "full-echo", "predictive-q-routing")
_FIXED, _PLAIN, _ECHO, _PREDICTIVE = _POLICIES
_VECTORS = "least-delay"
LOADS = (0.5, 1, 2, 2.25, 2.5, 3)
REFERENCE = {
    _FIXED: (4.8, 5.1, 7.1, np.nan, 444, 444),
    _PLAIN: (5.3, 6.6, 6.3, 6.6, 7.2, 8.9),
    _ECHO: (5.1, 5.4, 6.8, 7.6, 8.7, 13.2),
}
"""Median delivery times in the authors' program. At 2.25 a fixed path is at its very limit."""
SETTLED = {"duration": 30_000, "warmup": 20_000}
_RUSH = SETTLED | {"load": 0.5, "load_changes": [[10_000, 2.5], [20_000, 0.5]]}
_FAILURE = SETTLED | {"load": 1, "failures": [{"link": [20, 21], "start": 10_000, "end": 20_000}]}


@dataclass(frozen=True)
class Settings:
    seeds: Count
    seed: int = 0


EFFORTS = {"quick": Settings(seeds=5), "usual": Settings(seeds=20), "full": Settings(seeds=100)}


def run(settings: Settings, data: Path | None) -> Findings:
    def scores(given: Mapping[str, Any], **param: Any) -> Scores:
        names = [*_POLICIES, tuned_rule(_ENV, _VECTORS)]
        result = evaluate(
            _ENV, names, set=given, param=param, episodes=settings.seeds, seed=settings.seed
        )
        return by_policy(result, "delivery_time")

    by_load, rush = [scores(SETTLED | {"load": load}) for load in LOADS], scores(_RUSH)
    informed, repaired = scores(_RUSH, informed=True), scores(_FAILURE)
    lata: Scores = {}
    if data:
        topology = located(data, "systems/topology/lata_116.json")
        lata = scores(SETTLED | {"load": 2.5, "topology": topology})
    plain = partial(lower_claim, ours=_PLAIN, rivals=[_FIXED, _VECTORS], theirs=_FIXED)
    predictive = partial(lower_claim, ours=_PREDICTIVE, rivals=[_PLAIN])
    avoids, new = "avoids the bottleneck", "not compared"
    claims = [
        *_reference_claims(by_load),
        plain("At a load of 2.5, Q-routing is faster than the best rule", avoids, by_load[4]),
        plain("The same on a telephone network of 116 nodes", "likewise", lata),
        predictive(
            "After a rush, the predictive variant is faster than Q-routing", "adapts faster", rush
        ),
        predictive("The same, if both start from the hop counts", new, informed),
        predictive("After a rush, it is faster than full echo", new, rush, rivals=[_ECHO]),
        predictive("After a link is mended, it is faster than Q-routing", new, repaired),
        predictive("At a load of 3, it is no slower than Q-routing", new, by_load[5]),
    ]
    learners = {"After a rush": rush, "After a link is mended": repaired}
    panels = {title: {name: own[name] for name in _POLICIES[1:]} for title, own in learners.items()}
    figures = {
        "load": _load_figure(by_load),
        "adapting": _course_figure(settings),
        "afterwards": bars_figure(panels, "mean delivery time", [_PREDICTIVE]),
    }
    return Findings(claims, figures)


def _reference_claims(by_load: list[Scores]) -> Iterator[Claim]:
    for name, row in REFERENCE.items():
        theirs, ours = np.array(row), np.array([np.median(one[name]) for one in by_load])
        is_given = ~np.isnan(theirs)
        yield Claim(
            f"Delivery time of `{name}` by load, within 20%",
            "their program: " + ", ".join(f"{one:g}" for one in theirs[is_given]),
            ", ".join(f"{one:.1f}" for one in ours[is_given]),
            np.allclose(ours[is_given], theirs[is_given], rtol=0.2),
        )


def _load_figure(by_load: list[Scores]) -> Figure:
    figure, axes = one_panel(7, 4.4)
    for name, color in line_colors(_POLICIES, _PLAIN).items():
        means = [Interval.of(one[name][0]) for one in by_load]
        reaches = [one.high - one.mean for one in means]
        axes.errorbar(LOADS, [one.mean for one in means], reaches, color=color, label=name)
        axes.plot(LOADS, REFERENCE.get(name, [np.nan] * len(LOADS)), "o", color=color, mfc="none")
    title = "Settled delivery times; circles are the authors' program"
    axes.set(title=title, xlabel="load", ylim=(0, 18))
    axes.legend()
    return figure


def _course_figure(settings: Settings) -> Figure:
    cases = {"Load 0.5, then 2.5, then 0.5": _RUSH, "Link 20-21 fails, and is mended": _FAILURE}
    figure = Figure(figsize=(11, 4.2))
    for axes, (title, given) in zip(figure.subplots(1, 2, sharey=True), cases.items(), strict=True):
        for name, color in line_colors(_POLICIES, _PLAIN).items():
            episodes = played(_ENV, given, name, settings.seeds, settings.seed)
            delays, counts = (
                np.sum([one[key] for one in episodes], axis=0) for key in ("delays", "deliveries")
            )
            times = (np.arange(len(counts)) + 0.5) * SETTLED["duration"] / len(counts)
            axes.semilogy(times, delays / counts, color=color, lw=1.4, label=name)
        axes.set(title=title, xlabel="time", ylabel="mean delivery time")
        plain_logarithms(axes.yaxis)
    axes.legend()
    return figure
