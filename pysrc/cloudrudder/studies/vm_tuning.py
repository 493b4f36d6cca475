"""iBalloon, URL and CoTuner: learners configure virtual machines and their applications.

All three were published on Xen testbeds. The simulator is our own, so this shows that the methods
work, and not that their numbers are met.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.arrays import Floats
from cloudrudder.envs.settings import Count
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.comparing import higher_claim, played, room_claim
from cloudrudder.studies.figures import bars_figure, line_colors

_SPELL, _TRIALS, _LONG_RUN, _SETTLED, _LONGEST, _NEAR = 100, 100, 2000, 5, 300, 0.9
_SUITED = {"threads": 300, "keep_alive": 3, "cache": 1792}
"""Applications as an expert would set them for 2 GB a machine."""
_UNCHANGING = {"spell": 10**6}
_INDEPENDENT, _INGREDIENTS = ("vm-only", "app-only", "alternating"), ("nelder-mead", "q-learning")
_EXPERT, _OUR_RULE, _LONG = "thresholds, suited", "proportional", "cotuner, a long run"
_RULES = ("thresholds", _OUR_RULE, "static")
Shares = Mapping[str, Floats]
"""By policy, the share of the optimum's performance, by episode and step."""


@dataclass(frozen=True)
class Settings:
    seeds: Count
    changes: Count = 3
    """Of the clients, in each of iBalloon's episodes."""
    training: int = 100_000
    hosts: Count = 32
    seed: int = 0


EFFORTS = {
    "quick": Settings(seeds=8, changes=1, hosts=8),
    "usual": Settings(seeds=60),
    "full": Settings(seeds=400, changes=10, training=1_000_000),
}


def run(settings: Settings, data: Path | None) -> Findings:
    changing = _SUITED | {"horizon": _SPELL * (1 + settings.changes)}
    machines = _shares(settings, changing, ("iballoon", *_RULES), settings.seeds)
    large = _shares(settings, changing | {"hosts": settings.hosts}, ("iballoon", *_RULES), 1)
    searches = (
        "cotuner",
        "url",
        *_INGREDIENTS,
        *_INDEPENDENT,
        "random-search",
        "static",
        _EXPERT,
        _OUR_RULE,
    )
    joint = _shares(settings, _UNCHANGING | {"horizon": _LONGEST}, searches, settings.seeds)
    finals = {
        name: one[:, _TRIALS + 1 : _TRIALS + 1 + _SETTLED].mean(axis=1)[None]
        for name, one in joint.items()
    }
    long = _shares(
        settings, _UNCHANGING | {"horizon": _LONG_RUN + _SPELL}, (_LONG,), settings.seeds
    )
    finals[_LONG] = long[_LONG][:, -_SETTLED:].mean(axis=1)[None]
    claims = [*_balloon_claims(settings, machines, large), _url_claim(joint)]
    claims += _cotuner_claims(finals)
    shown = {
        name: joint[name][:, : _TRIALS + 2 * _SETTLED]
        for name in (*searches[:4], "alternating", _EXPERT)
    }
    courses = {
        "Machines alone, as the clients change": machines,
        "All settings, from the defaults": shown,
    }
    ends = {f"After {_TRIALS} trials": finals}
    figures = {
        "steps": _course_figure(courses),
        "trials": bars_figure(ends, "share of the optimum", ["cotuner", "url"]),
    }
    return Findings(claims, figures)


def _shares(
    settings: Settings, given: Mapping[str, Any], names: tuple[str, ...], episodes: int
) -> Shares:
    def history(name: str) -> Floats:
        own = {**given, **_SUITED} if name == _EXPERT else given
        policy = {_EXPERT: "thresholds", _LONG: "cotuner"}.get(name) or name
        policy = tuned_rule("VmTuning", name) if name == _OUR_RULE else policy
        by_name = {"iballoon": {"training": settings.training}, _LONG: {"budget": _LONG_RUN}}
        param = by_name.get(name, {"budget": _TRIALS})
        found = played("VmTuning", own, policy, episodes, settings.seed, **param)
        return np.array([one["history"] for one in found])

    # Memory follows a step late, even for the optimum, so each spell's last step stands for it.
    best = np.repeat(history("optimum")[:, _SPELL - 1 :: _SPELL], _SPELL, axis=1)
    return {name: history(name) / best for name in names}


def _steps_to_near(shares: Floats) -> Floats:
    """Infinite where it never gets there."""
    is_near = shares >= _NEAR
    return np.where(is_near.any(axis=-1), 1 + is_near.argmax(axis=-1), np.inf).ravel()


def _steps_text(steps: Floats) -> str:
    low, middle, high = np.quantile(steps, [0.25, 0.5, 0.75], method="higher")
    return f"{middle:g} ({low:g} to {high:g})".replace("inf", "never")


def _balloon_claims(settings: Settings, machines: Shares, large: Shares) -> Iterator[Claim]:
    spells = {name: one[:, _SPELL:].reshape(-1, _SPELL) for name, one in machines.items()}
    # After the other changes, doing nothing would count as a recovery.
    matters = spells["static"].max(axis=1) < _NEAR
    steps = {name: _steps_to_near(one[matters]) for name, one in spells.items() if name != "static"}
    typical = np.median(steps["iballoon"]) if matters.any() else np.inf
    counts = "; ".join(f"{name} {_steps_text(one)}" for name, one in steps.items() if len(one))
    yield Claim(
        "iBalloon regains 90% of the optimum, where equal shares do not",
        "near-optimal in 7 steps",
        f"after {matters.sum()} of {len(matters)} changes: {counts}",
        np.isfinite(typical),
        typical <= 7,
    )
    means = {name: one.mean(axis=1)[None] for name, one in machines.items()}
    name = "Its performance is above that of the best rule"
    yield higher_claim(name, "not compared", means, "iballoon", _RULES)
    many, few = (own["iballoon"].mean() - own["static"].mean() for own in (large, machines))
    yield Claim(
        "On many machines it keeps half of its lead over `static`",
        "scales to 128",
        f"{many:+.3f} of the optimum on {4 * settings.hosts}, {few:+.3f} on 4",
        many >= few / 2 > 0,
    )


def _url_claim(joint: Shares) -> Claim:
    warm, cold = (_steps_to_near(joint[name]) for name in ("url", "q-learning"))
    measured = f"{_steps_text(warm)} against {_steps_text(cold)}"
    holds = bool(np.median(warm) <= min(np.median(cold), _LONGEST) / 2)
    return Claim("URL's warm start halves the median steps to 90%", "a few trials", measured, holds)


def _cotuner_claims(finals: Shares) -> Iterator[Claim]:
    ours = finals["cotuner"]
    measured = f"median {np.median(ours):.1%}, mean {ours.mean():.1%}; "
    measured += f"{(ours >= 0.95).mean():.0%} of runs reach 95%"
    name = "CoTuner's median reaches 95% of the optimum in 100 trials"
    yield Claim(name, "near-optimal", measured, bool(np.median(ours) >= 0.95))
    rules = (*_INDEPENDENT, _EXPERT, _OUR_RULE)
    for name, own in (("It", "cotuner"), (f"After {_LONG_RUN:,} trials it", _LONG)):
        name = f"{name} beats the best rule or independent tuning"
        yield higher_claim(name, "30% more throughput", finals, own, rules, size=0.3)
    name = "It beats the better of its ingredients"
    yield higher_claim(name, "25% to 40% more", finals, "cotuner", _INGREDIENTS, size=0.25)
    room = 1 / max(finals[name].mean() for name in _INDEPENDENT) - 1
    yield room_claim("The optimum is 30% above the best independent tuning", "implied", room, 0.3)


def _course_figure(panels: Mapping[str, Shares]) -> Figure:
    figure = Figure(figsize=(12, 4.4))
    for axes, (title, shares) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        for name, color in line_colors(list(shares), next(iter(shares))).items():
            axes.plot(shares[name].mean(axis=0), color=color, lw=1.4, label=name)
        axes.set(title=title, xlabel="steps", ylabel="mean share of the optimum")
        axes.legend(loc="lower right", ncols=2)
    return figure
