"""Tells each balancer's algorithm from the order of its choices.

Round robin keeps every replica's count within about one of its due, where chance would scatter it.
A load-aware balancer prefers replicas with fewer calls under way, and its likelihood says how.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.errors import listing
from cloudrudder.model.application.balancer import Balancer
from cloudrudder.model.application.what_if import Balancers, resolve_balancers
from cloudrudder.model.fit.cores import CoreCounts
from cloudrudder.model.fit.survey import Survey
from cloudrudder.traces.columns import rows_by_number

_MOST_CELLS = 200_000
"""Choices times replicas. The latest that many say enough."""
_FEWEST_WINDOWS, _PER_WINDOW = 6, 25
_REGULAR = 0.1
_SURE = 20.0
"""A log-likelihood ratio."""
_SLIPS = np.array([0.02, 0.1, 0.3])[:, None]
"""The part of the choices that a rule need not explain, since clocks are not exact."""


class ChosenBalancers(NamedTuple):
    by_service: dict[str, Balancer]
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class _Choices:
    """In order of their start. Replicas count from 0."""

    replica: Ints
    caller: Ints
    start: Ints
    stop: Ints

    def only(self, rows: Ints) -> "_Choices":
        return _Choices(self.replica[rows], self.caller[rows], self.start[rows], self.stop[rows])


def choose_balancers(
    survey: Survey, counts: CoreCounts, named: Balancers, *, detect: bool
) -> ChosenBalancers:
    """One that is named wins over the one that is detected."""
    names, traffic, detected = survey.tree.names, survey.traffic, {}
    if detect and not traffic.is_sampled:
        detected = _detect_all(survey, np.array([cores.count for cores in counts.cores]))
    chosen = resolve_balancers(names, named, detected)
    warnings = [
        f"{service} is given {chosen[service].algorithm}, but its traces look like "
        f"{found.algorithm}. To ask what another balancer would do, fit first, and give --balancer "
        "with the model."
        for service, found in detected.items()
        if found.algorithm not in ("random", chosen[service].algorithm)
        if not chosen[service].extension
    ]
    unknown = [s for s, own in names.services.items() if len(own) > 1 and s not in chosen]
    if unknown and traffic.is_sampled:
        warnings.append(
            f"{traffic.blur} hides how {listing(unknown)} is balanced, so the model takes it as "
            "random, which queues most. Name the algorithm with --balancer."
        )
    return ChosenBalancers(chosen, warnings)


def _detect_all(survey: Survey, cores: Floats) -> dict[str, Balancer]:
    """For the services whose choices are not random."""
    tree, presence, found = survey.tree, survey.presence, {}
    visits, calls = tree.visits, tree.calls
    # Where a visit has a caller, the choice was made at the call's start, on the caller's clock.
    caller = np.full(len(visits.start), -1)
    start, duration = visits.start.copy(), visits.duration.copy()
    traced = np.flatnonzero(calls.callee >= 0)
    callee, made_by = calls.callee[traced], calls.visit[traced]
    caller[callee] = visits.replica[made_by]
    start[callee] = visits.start[made_by] + calls.start[traced]
    duration[callee] = np.maximum(duration[callee], survey.spanned[traced])
    everything = _Choices(visits.replica, caller, start, start + duration)
    is_recent = presence.remains[visits.replica]
    is_recent &= visits.elapsed >= presence.settled[visits.replica]
    rows_of = rows_by_number(np.where(is_recent, tree.service[visits.replica], -1))

    for number, service in enumerate(tree.names.services):
        if number not in rows_of or len(tree.names.services[service]) == 1:
            continue
        rows = rows_of[number]
        choices = everything.only(rows[np.argsort(start[rows], kind="stable")])
        groups = tree.names.groups(service)
        inside = [
            choices.only(np.flatnonzero(np.isin(choices.replica, group)))
            for group in groups
            if len(group) > 1
        ]
        balancer = _detect(max(inside, key=lambda one: len(one.replica)), cores)
        if len(groups) > 1:
            pool = np.zeros(len(cores), np.int64)
            for position, group in enumerate(groups):
                pool[list(group)] = position
            is_rotated = _rotation(pool[choices.replica], choices.caller) is not None
            between_pools = "round-robin" if is_rotated else "random"
            balancer = Balancer(balancer.algorithm, balancer.per_caller, between_pools)
        if balancer != Balancer():
            found[service] = balancer
    return found


def _detect(choices: _Choices, cores: Floats) -> Balancer:
    replicas, replica = np.unique(choices.replica, return_inverse=True)
    if len(replicas) < 2:
        return Balancer()
    if (per_caller := _rotation(replica, choices.caller)) is not None:
        return Balancer.named("round-robin", "", per_caller=per_caller)
    choices = _Choices(replica, choices.caller, choices.start, choices.stop)
    choices = choices.only(np.arange(len(replica))[-(_MOST_CELLS // len(replicas)) :])
    scores = {Balancer(): _SURE}
    for per_caller in (False, True) if len(np.unique(choices.caller)) > 1 else (False,):
        views = rows_by_number(choices.caller * per_caller).values()
        under_way = np.zeros((len(choices.replica), len(replicas)), np.int64)
        for rows in views:
            under_way[rows] = _under_way(choices.only(rows), len(replicas))
        for name, score in _evidence(choices.replica, under_way, cores[replicas]).items():
            scores[Balancer(name, per_caller)] = score
    return max(scores, key=scores.__getitem__)


def _rotation(choice: Ints, caller: Ints) -> bool | None:
    """Whether each caller takes turns by itself, or None if turns are not taken at all."""
    choice = np.unique(choice, return_inverse=True)[1]
    together = _scatter([choice])
    apart = _scatter([choice[rows] for rows in rows_by_number(caller).values()])
    return None if min(together, apart) >= 1 else bool(apart < together)


def _scatter(series: list[Ints]) -> float:
    """How much counts in windows vary, over the most that round robin would let them."""
    shares = np.bincount(np.concatenate(series)) / sum(map(len, series))
    # A replica with next to no traffic would need windows of the whole recording.
    rarest = max(shares.min(), 0.2 / len(shares))
    available = max(max(map(len, series)), sum(map(len, series)) / 2)
    length = int(min(_PER_WINDOW / rarest, available / _FEWEST_WINDOWS))
    if len(shares) < 2 or length * rarest < 3:
        return math.inf
    whole = [one[: len(one) // length * length] for one in series]
    windows = np.concatenate(whole).reshape(-1, length)
    if len(windows) < _FEWEST_WINDOWS:
        return math.inf
    cells = windows + len(shares) * np.arange(len(windows))[:, None]
    counts = np.bincount(cells.ravel(), minlength=len(windows) * len(shares))
    counts = counts.reshape(len(windows), -1)
    freedom = (len(windows) - 1) * (len(shares) - 1)
    of_chance = float(((counts - length * shares) ** 2 / (length * shares)).sum()) / freedom
    # Chernoff's bound on chance giving so little scatter.
    is_unlikely = freedom / 2 * (math.log(of_chance + 1e-12) + 1 - of_chance) < -9
    return of_chance / (_REGULAR + 0.3 / (length * rarest)) if is_unlikely else math.inf


def _under_way(choices: _Choices, count: int) -> Ints:
    """[choice, replica]: the earlier calls that had no answer yet."""
    counts = np.zeros((len(choices.replica) + 1, count), np.int64)
    after = np.arange(1, len(counts))
    answered = np.maximum(np.searchsorted(choices.start, choices.stop), after)
    np.add.at(counts, (after, choices.replica), 1)
    np.add.at(counts, (answered, choices.replica), -1)
    return counts.cumsum(axis=0)[:-1]


def _evidence(replica: Ints, under_way: Ints, cores: Floats) -> dict[str, float]:
    """Each rule's log-likelihood with equal weights, less that of random choice with the best."""
    count, rows = under_way.shape[1], np.arange(len(replica))
    own = under_way[rows, replica][:, None]
    tied, busier = (under_way == own).sum(axis=1), (under_way > own).sum(axis=1)
    is_free = under_way + 0.5 <= cores
    free = is_free.sum(axis=1)

    def best_of(choices: int) -> Floats:
        return np.asarray(
            (((tied + busier) / count) ** choices - (busier / count) ** choices) / tied
        )

    chances = {
        "least-request": best_of(2),
        "power-of-3": best_of(3),
        "shortest-queue": (tied + busier == count) / tied,
        "idle-queue": np.where(free > 0, is_free[rows, replica] / np.maximum(free, 1), 1 / count),
    }
    by_chance = np.log(np.bincount(replica)[replica] / len(replica)).sum()
    return {
        name: float(np.log((1 - _SLIPS) * chance + _SLIPS / count).sum(axis=1).max() - by_chance)
        for name, chance in chances.items()
    }
