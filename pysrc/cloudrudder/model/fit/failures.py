"""Which recorded failures the model makes by itself, and which it only remembers.

Timeouts and full queues depend on the load. The model gets their causes, and the tree is marked so
that their effects are not fitted a second time. All other failures stay as they were recorded.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.errors import listing, option
from cloudrudder.model.application.call_policy import CallPolicy
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.fit.policies import (
    Attempts,
    PolicyKey,
    find_call_timeouts,
    fit_call_policies,
    fit_client_policies,
)
from cloudrudder.model.fit.refusals import bounded, find_refusals
from cloudrudder.model.fit.timeouts import cut_off_rests, find_timeouts, have_hung, unseen_rests
from cloudrudder.model.fit.tree import CallTable, External, Tree
from cloudrudder.traces.columns import number_rows, rows_by_number
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.traces.requests.traffic import Traffic
from cloudrudder.traces.statuses import IS_CANCELLED, IS_FAILURE


@dataclass(frozen=True, eq=False)
class Failures:
    """What a model keeps of them."""

    policies: dict[PolicyKey, CallPolicy]
    bounds: dict[tuple[str, str], int]
    """As in `Refusals`."""
    share: float
    timeouts: dict[str, float]
    others: dict[str, float]
    odd: dict[str, float]
    hangs: dict[str, dict[str, float]]
    """As `failed`, `timeouts`, `other_failures`, `odd_failures` and `hangs` in `Recording`."""
    warnings: list[str]

    def knowing(self, whole: "Failures") -> "Failures":
        """A part of a recording keeps the timeouts and bounds that only the rest of it reached."""
        policies, bounds = whole.policies | self.policies, whole.bounds | self.bounds
        return replace(self, policies=policies, bounds=bounds)

    def applied_to(self, application: Application) -> Application:
        """Its slots must have their sizes by now."""
        replicas = tuple(
            replace(one, workers=bounded(one.workers, most))
            if (most := self.bounds.get((one.service, one.name)))
            else one
            for one in application.replicas
        )
        dependencies = application.dependencies | {
            peer: bounded(application.dependencies.get(peer, Slots()), most)
            for peer in application.dependency_names
            if (most := self.bounds.get((peer, "")))
        }
        called = application.peers
        policies = {
            (caller, peer): policy
            for (caller, peer), policy in self.policies.items()
            if peer in called.get(caller, called)
        }
        return replace(
            application,
            replicas=replicas,
            dependencies=dependencies,
            policies=policies | application.policies,
        )


class FailedRequests(NamedTuple):
    """Those that a simulation fails too, and ranks as the slowest."""

    is_failed: Mask
    """By visit of the tree. Those that failed quickly are no entries."""
    overshoot: Floats
    """By visit: the seconds that a request gave up early, where no policy does so for it."""
    unserved: Floats
    """When those arrived that reached no replica, as `Traffic.elapsed`. The tree lacks them."""


def explain_failures(
    traffic: Traffic, tree: Tree, given: Mapping[PolicyKey, float]
) -> tuple[Tree, Failures, FailedRequests]:
    """`tree` is as `build_tree` made it, and `given` holds the timeouts that the user gave."""
    visits, calls, attempts = tree.visits, tree.calls, Attempts(tree)
    timeouts, is_timed_out = find_call_timeouts(attempts, given)
    of_clients, is_dropped = fit_client_policies(attempts, traffic, given)
    is_given_up = is_dropped[traffic.in_window]
    refusals = find_refusals(
        traffic,
        tree,
        is_bare=calls.has_failed & (calls.callee < 0) & ~is_timed_out,
        is_own_answer=traffic.is_own_answer & traffic.is_failed_entry & ~is_dropped,
    )
    is_modelled, is_let_down = _passed_up(attempts, is_timed_out | refusals.by_call)
    policies = fit_call_policies(attempts, timeouts, is_timed_out, is_modelled)

    is_left = is_given_up.copy()
    is_left[calls.callee[is_timed_out & (calls.callee >= 0)]] = True
    is_cancelled = is_left & IS_CANCELLED[visits.status]
    is_retry, is_simulated = np.zeros((2, len(calls.visit)), bool)
    is_retry[attempts.retry[attempts.retry >= 0]] = True
    is_simulated[attempts.retry[(attempts.retry >= 0) & is_modelled]] = True
    is_abandoned = is_timed_out | attempts.is_outlasted
    is_abandoned |= calls.has_failed & is_cancelled[calls.visit]
    is_late = traffic.is_late[traffic.in_window]
    calls = replace(
        calls,
        is_retry=is_retry,
        is_simulated=is_simulated,
        is_abandoned=is_abandoned,
        is_refused=refusals.by_call,
        unseen=_unseen_waits(tree, is_abandoned),
    )
    visits = replace(
        visits,
        duration=_whole_durations(tree, is_left | (is_late & is_late[visits.root]), is_given_up),
        is_refused=visits.is_refused | refusals.by_visit,
        stand_in=_stand_ins(tree, is_let_down | is_cancelled),
    )
    # With no policy, the last attempt of a request that timed out is awaited to its end.
    is_awaited = calls.has_failed & (calls.callee >= 0) & (attempts.retry < 0) & ~is_modelled
    is_awaited &= is_late[calls.visit] & is_late[visits.root[calls.visit]]
    marked = replace(tree, visits=visits, calls=calls)

    is_failed = (is_let_down | is_given_up | refusals.by_visit) & (visits.wanted >= 0)
    is_explained = refusals.by_proxy | is_dropped
    is_explained[traffic.in_window] |= is_let_down | refusals.by_visit
    late_after = find_timeouts(traffic)
    is_bad = traffic.is_failed_entry | traffic.is_timed_out
    is_other = is_bad & ~is_explained & ~_are_past(traffic, late_after)
    is_odd, refused = _met_odd_replicas(traffic, tree)
    failures = Failures(
        policies | of_clients,
        refusals.bounds,
        share=_shares(traffic, is_bad).get("", 0.0),
        timeouts=late_after,
        others=_shares(traffic, is_other & ~is_odd),
        odd={name: one / refused for name, one in _shares(traffic, is_other & is_odd).items()},
        hangs=_hangs(attempts, timeouts, is_timed_out),
        warnings=list(_warnings(policies, refusals.growing)),
    )
    requests = FailedRequests(
        is_failed,
        _overshoots(marked, is_awaited),
        traffic.elapsed[is_explained & ~traffic.in_window],
    )
    return _with_waits_as_recorded(marked, is_modelled | is_awaited), failures, requests


def _passed_up(attempts: Attempts, is_cause: Mask) -> tuple[Mask, Mask]:
    """The calls that failed for these causes, at any depth, and the visits that failed of them."""
    calls, has_failed = attempts.tree.calls, IS_FAILURE[attempts.tree.visits.status]
    while True:
        is_last = is_cause & (attempts.retry < 0)
        is_let_down = has_failed & (np.bincount(calls.visit, is_last, len(has_failed)) > 0)
        is_effect = (calls.callee >= 0) & is_let_down[calls.callee] & ~calls.is_message
        if not (is_effect & ~is_cause).any():
            return is_cause, is_let_down
        is_cause = is_cause | is_effect


def _unseen_waits(tree: Tree, is_abandoned: Mask) -> Ints:
    calls, unseen = tree.calls, np.zeros(len(is_abandoned), np.int64)
    for target in np.unique(calls.target[is_abandoned & (calls.target >= len(tree.endpoints))]):
        own = calls.target == target
        finished, cut = calls.duration[own & ~calls.has_failed], calls.duration[own & is_abandoned]
        unseen[own & is_abandoned] = unseen_rests(finished, cut)
    return unseen


def _hangs(
    attempts: Attempts, timeouts: Mapping[PolicyKey, float], is_timed_out: Mask
) -> dict[str, dict[str, float]]:
    calls, hangs = attempts.tree.calls, dict[str, dict[str, float]]()
    for (caller, peer), timeout in timeouts.items():
        rows = attempts.by_policy[caller, peer]
        finished, count = calls.duration[rows[~calls.has_failed[rows]]], is_timed_out[rows].sum()
        if peer not in attempts.tree.names.services and have_hung(finished, 1e9 * timeout, count):
            hangs.setdefault(caller, {})[peer] = timeout
    return hangs


def _whole_durations(tree: Tree, is_left: Mask, is_given_up: Mask) -> Ints:
    """By visit: the time that it would have taken, had its own span not been cut off."""
    visits, calls, durations = tree.visits, tree.calls, tree.visits.duration.copy()
    # A proxy's record of a request ends when it gives up, and the request's calls go on.
    made = is_given_up[calls.visit] & ~calls.is_message & calls.on_own_clock
    np.maximum.at(durations, calls.visit[made], (calls.start + calls.duration)[made])
    is_cut = is_left & IS_FAILURE[visits.status] & (durations == visits.duration)
    is_cut[calls.visit[calls.has_failed]] = False
    service = tree.service[visits.replica]
    return durations + cut_off_rests(visits.duration, is_cut, service, tree.resolution)


def _stand_ins(tree: Tree, is_cut_short: Mask) -> Ints:
    stand_in, random = tree.visits.stand_in.copy(), np.random.default_rng(0)
    cut = np.flatnonzero(is_cut_short)
    for endpoint, own in rows_by_number(tree.visits.endpoint[cut]).items():
        like = tree.visits_of[endpoint]
        if len(whole := like[~is_cut_short[like] & ~tree.visits.is_refused[like]]):
            stand_in[cut[own]] = random.choice(whole, len(own))
    return stand_in


def _overshoots(tree: Tree, is_awaited: Mask) -> Floats:
    calls, count = tree.calls, len(tree.visits.start)
    excess = tree.visits.duration[calls.callee[is_awaited]] - calls.duration[is_awaited]
    by_caller = np.zeros(count, np.int64)
    np.maximum.at(by_caller, calls.visit[is_awaited], excess)
    return np.bincount(tree.visits.root, by_caller / 1e9, count).astype(float)


def _with_waits_as_recorded(tree: Tree, is_call: Mask) -> Tree:
    """Any other failed attempt that its callee did not answer becomes a wait of its own length.

    If that callee worked on, it also stays a call, which nobody waits for.
    """
    calls, services = tree.calls, list(tree.names.services)
    is_unserved = calls.has_failed & (calls.callee < 0) & (calls.peer < len(services))
    is_unserved &= ~is_call | (calls.target >= len(tree.endpoints))
    is_left = calls.is_abandoned & (calls.callee >= 0) & ~is_call & ~calls.is_message
    if not (is_unserved.any() or is_left.any()):
        return tree
    rows = np.r_[np.arange(len(is_left)), np.flatnonzero(is_left)]
    is_wait = np.r_[is_unserved, np.ones(is_left.sum(), bool)]
    calls = CallTable(*(getattr(calls, column.name)[rows] for column in fields(calls)))
    peers, number = np.unique(calls.peer[is_wait], return_inverse=True)
    # Under a name of their own, since the peer's policy would time them out for ever.
    waits = [External(f"{services[peer]} (failed)", "", is_failure=True) for peer in peers]
    calls.target[is_wait] = len(tree.endpoints) + len(tree.externals) + number
    calls.peer[is_wait] = len(tree.peer_names) + number
    calls.callee[is_wait], calls.unseen[is_wait], calls.is_refused[is_wait] = -1, 0, False
    calls.is_message[np.flatnonzero(is_left)] = True
    return replace(
        tree,
        externals=tree.externals + waits,
        peer_names=tree.peer_names + [one.peer for one in waits],
        calls=calls,
    )


def _are_past(traffic: Traffic, timeouts: Mapping[str, float]) -> Mask:
    """By visit: a request that a prediction counts as failed for its latency alone."""
    is_past = traffic.is_timed_out & ("" in timeouts)
    for key, own in traffic.by_entry().items() if timeouts else ():
        is_past[own] |= traffic.is_timed_out[own] & (entry_name(*key) in timeouts)
    return is_past


def _met_odd_replicas(traffic: Traffic, tree: Tree) -> tuple[Mask, float]:
    """By visit of the traffic: a request that one refused. Also the shares that they refused."""
    is_met, refused = np.zeros(len(traffic.is_entry), bool), 0.0
    inside, replica = np.flatnonzero(traffic.in_window), tree.visits.replica
    for one in traffic.odd:
        if one.refused and (key := (one.service, one.name)) in tree.keys:
            number = tree.keys.index(key)
            own = inside[replica == number]
            is_met[traffic.visits.root[own[traffic.is_refused[own]]]] = True
            refused += (
                one.refused * len(own) / (tree.service[replica] == tree.service[number]).sum()
            )
    return is_met, refused


def _shares(traffic: Traffic, is_chosen: Mask) -> dict[str, float]:
    """Of all requests, and of each entry's. Those that are 0 are left out."""
    if not is_chosen.any():
        return {}
    spans, is_request = traffic.spans, traffic.is_entry | traffic.is_failed_entry
    rows, weight = traffic.visits.row[is_request], traffic.weight[is_request]
    chosen = weight * is_chosen[is_request]
    shares = {"": float(chosen.sum() / weight.sum())}
    entry, firsts = number_rows(spans.service[rows], spans.operation[rows])
    parts = np.bincount(entry, chosen) / np.bincount(entry, weight)
    served = np.bincount(entry, traffic.is_entry[is_request])
    for number in np.flatnonzero((parts > 0) & (served > 0)):
        row = rows[firsts[number]]
        name = entry_name(spans.names[spans.service[row]], spans.names[spans.operation[row]])
        shares[name] = float(parts[number])
    return shares


def _warnings(policies: Mapping[PolicyKey, CallPolicy], growing: list[str]) -> Iterator[str]:
    for (caller, peer), policy in policies.items():
        if policy.may_try_more:
            yield (
                f"{caller} made up to {policy.attempts} attempts at a call to {peer}, and never "
                "ran out of them. Plans allow for one more. Give the number with "
                f"{option('attempts', {f'{caller}:{peer}': 'N'})}."
            )
    if growing:
        yield (
            f"{listing(growing)} refused more requests when busy, but at no one number under way. "
            "Predictions keep the recorded share of these failures, which is too low at more load."
        )
