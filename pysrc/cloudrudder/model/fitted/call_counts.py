"""Fewer or more calls to a peer, as with a cache: in the call tree and in the recorded requests.

At a factor of 0.3 each call is still made with that chance. At 2.3 it is made twice, and a third
time with that chance.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.polynomial.polynomial import polypow

from cloudrudder.arrays import Floats, Ints
from cloudrudder.errors import InputError, option
from cloudrudder.model.application.call_tree import Application, Call, Wait
from cloudrudder.model.application.limits import by_peer
from cloudrudder.model.engine.network import branches, routes, sources
from cloudrudder.model.engine.replay import BY_REPLICA, Replay
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.units import parse_number

Factors = Mapping[tuple[str, str], float]
"""By the calling service and the peer."""
_MOST_FACTOR = 100
_BRANCH, _CALLEE, _RANK = 0, 1, 2
"""Columns of `Replay.calls`."""


def resolve_factors(application: Application, calls: Mapping[str, float]) -> Factors:
    factors = {}
    for key, value, place in by_peer(calls, "calls", application.peers):
        factors[key] = parse_number(value, place, zero=True)
        if factors[key] > _MOST_FACTOR:
            raise InputError(
                f"{place}: {value} is too large. {option('calls')} takes a factor of at most "
                f"{_MOST_FACTOR}, such as 0.2 for a cache that answers 80%."
            )
    return factors


def with_call_factors(estimate: Estimate, factors: Factors) -> Estimate:
    def counted(service: str, call: Call | Wait) -> Call | Wait:
        factor = factors.get((service, call.peer), 1)
        return call if factor == 1 else replace(call, counts=_counts(call.counts, factor))

    application, replay = estimate.application, estimate.replay
    if replay and len(replay.calls):
        replay = _repeated(replay, application, factors)
    return replace(estimate, application=application.with_calls(counted), replay=replay)


def _counts(counts: tuple[float, ...], factor: float) -> tuple[float, ...]:
    always, chance = int(factor), factor % 1
    changed = np.zeros((len(counts) - 1) * (always + 1) + 1)
    for calls in np.flatnonzero(counts).tolist():
        further = polypow([1 - chance, chance], calls)
        changed[calls * always :][: len(further)] += counts[calls] * further
    return tuple(np.trim_zeros(changed, "b").tolist())


def _repeated(replay: Replay, application: Application, factors: Factors) -> Replay:
    """A repeat follows the same recorded visit as its original."""
    by_branch = [factors.get((key[0], call.peer), 1) for key, _, call in branches(application)]
    branch, _ = _followed(replay, application)
    repeats, random = np.ones(len(branch), np.int64), np.random.default_rng(0)
    for number, factor in enumerate(by_branch):
        if factor != 1:
            # Chance picks the calls but not their number, so the load is that of the call tree.
            rows = random.permutation(np.flatnonzero(branch == number))
            repeats[rows] = np.diff(np.floor(factor * np.arange(len(rows) + 1) + 0.5))
    first_call = np.cumsum(np.append(1, repeats))[replay.first_call - 1]
    calls: Floats = np.repeat(replay.calls, repeats, axis=0)
    return replace(replay, first_call=first_call, calls=calls)


def with_last_call(replay: Replay, application: Application, stages: Mapping[int, int]) -> Replay:
    """For a wait that some endpoints get after all their steps. It takes the rank of one stage.

    `stages` has that stage by the position in `routes`, and `application` lacks the waits yet.
    """
    if not stages:
        return replay
    keys = routes(application)
    sites = Counter(key for key, _, _ in branches(application))
    route = _followed(replay, application)[1][1:]
    visits = np.flatnonzero(np.isin(route, list(stages)))
    stage = np.array([stages.get(number, 0) for number in range(len(keys))])[route[visits]]
    rank = replay.ranks[replay.first_rank[visits] - 1 + stage]
    rows = np.zeros((len(visits), replay.calls.shape[1]))
    rows[:, _BRANCH] = 1 + np.array([sites[key] for key in keys])[route[visits]]
    rows[:, _RANK] = np.where(rank == BY_REPLICA, np.nan, rank)
    calls = np.insert(replay.calls, replay.first_call[visits + 1] - 1, rows, axis=0)
    first_call = replay.first_call + np.searchsorted(visits, np.arange(len(replay.first_call)))
    return replace(replay, first_call=first_call, calls=calls)


def _followed(replay: Replay, application: Application) -> tuple[Ints, Ints]:
    """Each call's position in `branches`, and each visit's in `routes`, found from the roots down.

    Both are -1 where no root leads.
    """
    route = {key: number for number, key in enumerate(routes(application))}
    sites = [(route[key], call) for key, _, call in branches(application)]
    first_branch = np.searchsorted([caller for caller, _ in sites], range(len(route)))
    callee_route = np.array([route[c.callee] if isinstance(c, Call) else -1 for _, c in sites], int)
    source_route = np.array([route[key] for key, _ in sources(application)])

    visits = len(replay.first_call) - 1
    caller = np.repeat(np.arange(1, visits + 1), np.diff(replay.first_call))
    position, callee = (replay.calls[:, column].astype(np.int64) for column in (_BRANCH, _CALLEE))
    route_of, branch = np.full(1 + visits, -1), np.full(len(caller), -1)
    route_of[replay.roots[:, 1]] = source_route[replay.roots[:, 0] - 1]
    while (found := (branch < 0) & (route_of[caller] >= 0)).any():
        branch[found] = first_branch[route_of[caller[found]]] + position[found] - 1
        route_of[callee[found]] = callee_route[branch[found]]
    return branch, route_of
