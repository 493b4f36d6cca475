"""AuTO (Chen, Lingys, Chen and Liu, SIGCOMM 2018): one agent for short flows, and one for long.

The published results are from a testbed, so the simulator is our own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.agents.contenders import Named
from cloudrudder.agents.evaluate import evaluate
from cloudrudder.agents.policy import Policy
from cloudrudder.agents.real_data import located
from cloudrudder.arrays import Floats
from cloudrudder.envs.settings import Count
from cloudrudder.envs.systems.flow_scheduling import thresholds_of
from cloudrudder.envs.systems.inputs.flow_sizes import MIXTURES, read_workloads, tables_of
from cloudrudder.plots.style import SERIES
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import Saving, Scores, bounds, by_policy, lower_claim, room_claim
from cloudrudder.studies.figures import bars_figure, one_panel, plain_logarithms
from cloudrudder.studies.inputs import wrong_settings
from cloudrudder.studies.side_by_side import by_seed, train_each

_ENV, _DDPG, _AUTO = "FlowScheduling", "ddpg", "auto"
_IN_TURN, _BOTH = "pias, each in turn", "pias, one for both"
_OWN, _OTHER = "pias for it", "pias for the other"
_SEARCHES, _WORKLOADS = {_IN_TURN: 0, _BOTH: -1}, ("Web search", "Data mining")
_RULES = ("given", "quantized-las", "quantized-sjf", "fair", "srpt")
_PUBLISHED_SAVING = 0.48
_FILES = ("web_search_cdf.csv", "data_mining_cdf.csv")
_SMALL = {"hosts": 8, "load": 0.6, "spell": 20}
_SHORT = {"control": "thresholds", "period": 0.5, "horizon": 160}
_LONG = {"objective": "completion", "oversubscription": 1.4, "period": 0.05, "horizon": 100}


@dataclass(frozen=True)
class Settings:
    seeds: Count
    steps: Count
    """Of DDPG."""
    long_steps: Count
    episodes: Count = 20
    flows: int = 20_000
    """In each simulation of the search for thresholds."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.flows < 100:
            raise wrong_settings("use at least flows=100")


EFFORTS = {
    "quick": Settings(seeds=1, steps=4000, long_steps=4000, episodes=6, flows=2000),
    "usual": Settings(seeds=3, steps=30_000, long_steps=500_000),
    "full": Settings(seeds=6, steps=200_000, long_steps=3_000_000, episodes=100, flows=200_000),
}


def run(settings: Settings, data: Path | None) -> Findings:
    files = [located(data, f"systems/flows/{name}") for name in _FILES] if data else None
    web, mining = tables_of(read_workloads(files or list(MIXTURES)))
    short, long = _SMALL | _SHORT | {"sizes": [web, mining]}, _SMALL | _LONG | {"sizes": [web]}
    phases = {"threshold_steps": settings.steps, "steps": settings.steps + settings.long_steps}
    plans = by_seed(settings.seed, 1, set=long, param=phases)
    plans += by_seed(settings.seed, settings.seeds, agent=_DDPG, set=short, steps=settings.steps)
    both, *learned = (one.policy for one in train_each(_ENV, _AUTO, plans))
    scores = partial(_scores, settings)
    slowdowns = scores(short, learned, "slowdown")
    for name, workload in _SEARCHES.items():
        slowdowns[name] = scores(short, ["pias"], "slowdown", workload=workload)["pias"]
    slowdowns |= scores(short, _RULES, "slowdown")
    orders = [web, mining], [mining, web]
    alone = [_alone(settings, short | {"sizes": sizes}, learned) for sizes in orders]
    seconds = scores(
        long, [both, "pias", "balanced", tuned_rule(_ENV, "aging"), *_RULES], "completion_time"
    )
    times = {name: 1000 * one for name, one in seconds.items()}
    delayed = scores(short | {"delay": 0.06}, [learned[0], "central"], "short_time")
    claims = [_one_link(settings, web), *_threshold_claims(slowdowns, alone)]
    claims += _claims(times, delayed)
    rule = evaluate(
        _ENV, tuned_rule(_ENV, "aging"), set=long, episodes=settings.episodes, seed=settings.seed
    )
    room = 1 - bounds(_ENV, long, settings.episodes, settings.seed).mean() / rule.returns.mean
    claims.append(
        room_claim("The bound is 48% below `aging`", "not published", room, _PUBLISHED_SAVING)
    )
    panels = {"Workloads in turn": slowdowns} | dict(zip(_WORKLOADS, alone, strict=True))
    thin = {"Web search, on thin uplinks": times}
    figures = {
        "slowdown": bars_figure(panels, "mean slowdown", [_DDPG]),
        "thresholds": _thresholds_figure(learned[0]),
        "completion": bars_figure(thin, "mean completion time, ms", [_AUTO]),
    }
    return Findings(claims, figures, [both, *learned])


def _scores(
    settings: Settings,
    given: Mapping[str, Any],
    policies: Sequence[Named],
    metric: str,
    workload: int = 0,
) -> Scores:
    param = {"workload": workload, "flows": settings.flows} if "pias" in policies else None
    result = evaluate(
        _ENV, policies, set=given, param=param, episodes=settings.episodes, seed=settings.seed
    )
    return by_policy(result, metric)


def _alone(settings: Settings, short: Mapping[str, Any], learned: Sequence[Named]) -> Scores:
    """On the first workload, by an endless turn. The other is still there to search for."""
    given = {**short, "spell": 1e6}
    found = _scores(settings, given, learned, "slowdown")
    for name, workload in ((_OWN, 1), (_OTHER, 2)):
        found[name] = _scores(settings, given, ["pias"], "slowdown", workload)["pias"]
    return found


def _one_link(settings: Settings, sizes: Floats) -> Claim:
    """Between two hosts, each direction is a processor-sharing queue."""
    load, rate = 0.6, 1e9 / 8
    given = {"hosts": 2, "racks": 1, "load": load, "sizes": [sizes], "period": 10, "horizon": 100}
    ours = 1000 * _scores(settings, given, ["fair"], "completion_time")["fair"].mean()
    theory = 1000 * (sizes[0].prod() + np.trapezoid(*sizes.T)) / (rate * (1 - load))
    name, published = "One link under fair sharing, within 5%", "mean size / (rate (1 - load))"
    return Claim(
        name, published, f"{ours:.2f} ms against {theory:.2f}", abs(ours / theory - 1) < 0.05
    )


def _threshold_claims(in_turn: Scores, alone: Sequence[Scores]) -> Iterator[Claim]:
    name = "In turn: learned thresholds beat the best searched ones"
    yield lower_claim(name, "they adapt", in_turn, _DDPG, list(_SEARCHES), form=".3f")
    for title, own in zip(_WORKLOADS, alone, strict=True):
        name = f"{title}: they beat the best searched ones"
        yield lower_claim(name, "they adapt", own, _DDPG, [_OWN, _OTHER], form=".3f", theirs=_OTHER)


def _claims(times: Scores, delayed: Scores) -> Iterator[Claim]:
    gap = Saving(1000 * delayed[_DDPG], 1000 * delayed["central"])
    name = "With a delay of 60 ms, short flows end sooner than under central control"
    yield Claim(name, "the reason for two levels", f"{gap} ms", gap.low > 0)
    rivals = ["quantized-las", "quantized-sjf", "pias", "balanced", "aging", "given"]
    yield lower_claim(
        "Both agents: flows end sooner than with the best rule",
        "by up to 48.14%",
        times,
        _AUTO,
        rivals,
        unit="ms",
        size=_PUBLISHED_SAVING,
        theirs="quantized-sjf",
    )


def _thresholds_figure(policy: Policy) -> Figure:
    env, values = gymnasium.make(policy.env_id, **policy.settings), []
    seen, _ = env.reset(seed=0)
    for _ in range(policy.settings["horizon"]):
        values.append(policy(seen))
        seen, *_ = env.step(values[-1])
    times, spell = np.arange(len(values)) * policy.settings["period"], policy.settings["spell"]
    figure, axes = one_panel()
    thresholds = thresholds_of(np.array(values)).T
    for number, (own, color) in enumerate(zip(thresholds, SERIES, strict=False), 1):
        axes.semilogy(times, own, color=color, label=f"threshold {number}")
    for start in np.arange(spell, times[-1], 2 * spell):
        axes.axvspan(start, start + spell, color="#EEEEEE", zorder=0)
    title = "What DDPG sets; data mining is shaded, and web search not"
    axes.set(title=title, xlabel="seconds", ylabel="bytes")
    plain_logarithms(axes.yaxis)
    figure.legend(loc="outside lower center", ncols=3)
    return figure
