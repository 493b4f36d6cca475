"""Which replicas were there when. A model describes the end of the last recording: today."""

from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.errors import listing
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.columns import rows_by_number
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING, Traffic

_MISSED_VISITS = 12
"""A replica is away once it has missed this many. Chance does that once in 160,000."""
_SHORTEST_ABSENCE = 30.0
"""Seconds. The files of one recording start and stop some seconds apart."""
_ENOUGH_PER_REPLICA = 30
_SURELY_UNEVEN = 3.0
"""Standard errors. A short while cannot tell smaller differences between shares."""


@dataclass(frozen=True, eq=False)
class Presence:
    """Times are `Traffic.elapsed`, and arrays are by replica."""

    came: Floats
    went: Floats
    remains: Mask
    shares: Floats
    """Within each service, today."""
    settled: Floats
    """When the replica's service last changed, or the last recording began."""
    today: float
    """The start of the traffic that stands for today."""
    resized: float
    """When a replica last came or went, other than to take another's place."""
    is_steady: bool
    """Whether the same replicas were there from then on."""
    warnings: list[str]


def find_presence(traffic: Traffic, tree: Tree) -> Presence:
    visits, count, last_start = tree.visits, len(tree.replicas), traffic.starts[-1]
    came, settled, shares = np.zeros((3, count))
    went = np.full(count, traffic.seconds)
    shortest = min(_SHORTEST_ABSENCE, (traffic.seconds - last_start) / 10)
    resized = 0.0
    for service, rows in rows_by_number(tree.service[visits.replica]).items():
        rows = rows[np.argsort(visits.elapsed[rows], kind="stable")]
        times, own = visits.elapsed[rows], rows_by_number(visits.replica[rows])
        lost = _lost_calls(tree, service)
        comers, leavers = {}, {}
        for replica, turns in own.items() if len(own) > 1 else ():
            first, last = times[turns[[0, -1]]].tolist()
            if _is_absent(turns, turns[0], (lost < first).sum()):
                comers[replica] = first
            if _is_absent(turns, len(rows) - 1 - turns[-1], (lost > last).sum()):
                leavers[replica] = last
        # Near an end, only a successor tells a replica that went from a file that is short.
        successors = _successors(comers, leavers, shortest)
        for replica, first in comers.items():
            if first > shortest or replica in successors.values():
                came[replica] = first
                resized = max(resized, 0 if replica in successors.values() else first)
        for replica, last in leavers.items():
            if last < traffic.seconds - shortest or replica in successors:
                went[replica] = last
                resized = max(resized, 0 if replica in successors else last)
        members = np.array(list(own))
        stays = went[members] == traffic.seconds
        settled[members] = since = max(
            last_start, came[members].max(), went[members[~stays]].max(initial=0)
        )
        if (times >= since).sum() < _ENOUGH_PER_REPLICA * stays.sum():
            since = last_start if (times >= last_start).any() else 0.0
        recent = rows[times >= since]
        rates = np.bincount(visits.replica[recent], visits.weight[recent], count)[members] * stays
        rates /= np.maximum(traffic.seconds - np.maximum(came[members], since), 1e-9)
        if since > last_start and may_be_even(rates[stays], len(recent)):
            rates = 1.0 * stays
        shares[members] = rates / rates.sum() if rates.any() else stays / stays.sum()

    is_steady = resized <= last_start or bool(
        (visits.is_entry & (visits.elapsed >= resized)).sum() >= FEWEST_PER_RECORDING
    )
    remains = went == traffic.seconds
    today = float(max(resized, last_start) if is_steady else last_start)
    return Presence(
        came,
        went,
        remains,
        shares,
        settled,
        today,
        resized if is_steady else today,
        is_steady,
        _warnings(tree, came > 0, ~remains, is_steady),
    )


def _successors(
    comers: dict[int, float], leavers: dict[int, float], slack: float
) -> dict[int, int]:
    """By replica that went, one that came at about that time."""
    found, waiting = {}, dict(comers)
    for replica, last in sorted(leavers.items(), key=lambda pair: pair[1]):
        near = [(abs(first - last), other) for other, first in waiting.items() if other != replica]
        if near and min(near)[0] <= slack:
            found[replica] = min(near)[1]
            del waiting[found[replica]]
    return found


def may_be_even(rates: Floats, visits: int) -> bool:
    if not rates.any():
        return True
    counts = visits * rates / rates.sum()
    chi_squared, freedom = float(counts.var() * len(counts) / counts.mean()), len(counts) - 1
    return bool(chi_squared <= freedom + _SURELY_UNEVEN * np.sqrt(2 * freedom))


def _lost_calls(tree: Tree, service: int) -> Floats:
    """The times of calls to this service that no span of it answers."""
    calls, name = tree.calls, list(tree.names.services)[service]
    targets = [number for number, key in enumerate(tree.endpoints) if key[0] == name]
    lost = np.flatnonzero(calls.callee < 0)
    return tree.visits.elapsed[calls.visit[lost[np.isin(calls.target[lost], targets)]]]


def _is_absent(turns: np.ndarray, others: int, lost: int) -> bool:
    """`turns` are its places among its service's visits, and `others` went elsewhere meanwhile."""
    if len(turns) < 5 or others < 3 * np.diff(turns).max():
        return False
    missed = others * (len(turns) - 1) / (turns[-1] - turns[0])
    # If calls went unanswered instead, it is the replica's file that is short.
    return bool(missed > _MISSED_VISITS and lost < missed / 2)


def _warnings(tree: Tree, came: Mask, went: Mask, is_steady: bool) -> list[str]:
    changes = [
        f"{listing(tree.names.labels[i] for i in np.flatnonzero(which))} {verb}"
        for which, verb in ((came, "came"), (went, "went"))
        if which.any()
    ]
    if not changes:
        return []
    advice = "" if is_steady else " Too little traffic followed the last change to calibrate on."
    return [
        f"During the recording, {' and '.join(changes)}. The model has the replicas and the "
        f"weights of its end.{advice}"
    ]
