"""Each caller's timeout, attempts and pause, from the attempts that failed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.model.application.call_policy import CLIENTS, MOST_ATTEMPTS, CallPolicy
from cloudrudder.model.fit.timeouts import (
    SAME_TIME,
    are_at,
    common_duration,
    find_timeout,
    have_hung,
)
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.columns import climb, number_rows, rows_by_number
from cloudrudder.traces.requests.traffic import Traffic
from cloudrudder.traces.spans import OUTSIDE_THE_SERVER
from cloudrudder.traces.statuses import IS_CANCELLED, IS_FAILURE, IS_TIMEOUT, TIMEOUT

PolicyKey = tuple[str, str]
"""The calling service or `CLIENTS`, and the peer."""

_SLACK = 0.1
"""Of a call's length."""


@dataclass(frozen=True, eq=False)
class Attempts:
    """The calls of a tree, read as attempts. Arrays are by call."""

    tree: Tree

    @cached_property
    def by_policy(self) -> dict[PolicyKey, Ints]:
        """The calls of each caller to each peer, where any of them failed."""
        tree, calls, names = self.tree, self.tree.calls, self.tree.peer_names
        pair = tree.service[tree.visits.replica[calls.visit]] * len(names) + calls.peer
        rows = np.flatnonzero(np.isin(pair, pair[calls.has_failed]) & ~calls.is_message)
        return {
            (names[number // len(names)], names[number % len(names)]): rows[own]
            for number, own in rows_by_number(pair[rows]).items()
            if names[number % len(names)] != OUTSIDE_THE_SERVER
        }

    @cached_property
    def retry(self) -> Ints:
        """The like call of the same visit that came next after this one had failed, or -1."""
        calls, retry = self.tree.calls, np.full(len(self.tree.calls.visit), -1)
        rows = np.flatnonzero(np.isin(calls.visit, calls.visit[calls.has_failed]))
        like, _ = number_rows(calls.visit[rows], calls.peer[rows], calls.operation[rows])
        failed = np.flatnonzero(calls.has_failed[rows])
        # A call that began before the failure is its sibling in a parallel step.
        length = (1 - _SLACK) * calls.duration[rows] * calls.on_own_clock[rows]
        over = calls.start[rows] + np.maximum(length.astype(np.int64), 1)
        moment, _ = number_rows(np.r_[like, like[failed]], np.r_[calls.start[rows], over[failed]])
        began, ended = np.split(moment, [len(rows)])
        order, failed = np.argsort(began, kind="stable"), failed[np.argsort(ended, kind="stable")]
        # Failures take the calls that follow in turn. The offset starts each kind of call afresh.
        offset = like[failed] * 2 * len(rows) - np.arange(len(failed))
        place = np.maximum.accumulate(began[order].searchsorted(np.sort(ended)) + offset) - offset
        following = order[np.minimum(place, len(rows) - 1)]
        is_found = (place < len(rows)) & (like[following] == like[failed])
        retry[rows[failed[is_found]]] = rows[following[is_found]]
        return retry

    @cached_property
    def is_outlasted(self) -> Mask:
        """It failed, and its callee worked on."""
        calls = self.tree.calls
        served = self.tree.visits.duration[calls.callee]
        is_longer = served > (1 + _SLACK) * calls.duration + 10**6
        return np.asarray(calls.has_failed & (calls.callee >= 0) & is_longer)

    @cached_property
    def passes_on(self) -> Mask:
        """By visit: it failed after a call of its own had, and was not cancelled."""
        calls, status = self.tree.calls, self.tree.visits.status
        has_failed_call = np.bincount(calls.visit, calls.has_failed, len(status)) > 0
        return np.asarray(has_failed_call & IS_FAILURE[status] & ~IS_CANCELLED[status])


def find_call_timeouts(
    attempts: Attempts, given: Mapping[PolicyKey, float]
) -> tuple[dict[PolicyKey, float], Mask]:
    """The timeouts in seconds, and by call: whether the model's own timeout stands for its end."""
    tree, calls = attempts.tree, attempts.tree.calls
    timeouts, is_timed_out = {}, np.zeros(len(calls.visit), bool)
    for key, rows in attempts.by_policy.items():
        rows = rows[calls.on_own_clock[rows]]
        took, callee, has_failed = calls.duration[rows], calls.callee[rows], calls.has_failed[rows]
        is_traced, is_named = callee >= 0, IS_TIMEOUT[calls.status[rows]]
        served = np.where(is_traced, np.minimum(tree.visits.duration[callee], took), took)
        is_passed_on = is_traced & attempts.passes_on[callee] & (served < took)
        is_own = has_failed & ~(is_passed_on & (calls.status[rows] != TIMEOUT))
        successes = (served if is_named[is_own].sum() > 2 else took)[~has_failed]
        found = find_timeout(took[is_own], is_named[is_own], successes, tree.resolution)
        timeout = found or 1e9 * given.get(key, inf)
        if timeout == inf:
            continue
        is_beyond = (took > timeout) & (is_named | (found is None))
        is_cut = is_own & (are_at(took, timeout, tree.resolution) | is_beyond)
        if found is None:  # a deadline that is handed down leaves each attempt another time
            is_cut |= is_own & (is_named | attempts.is_outlasted[rows])
        # The model loses no calls, so those that vanished whatever the load stay as recorded.
        is_lost = is_cut & ~is_traced & (calls.peer[rows] < len(tree.names.services))
        if have_hung(took[~has_failed], timeout, int(is_lost.sum())):
            is_cut &= ~is_lost
        timeouts[key], is_timed_out[rows[is_cut]] = timeout / 1e9, True
    return timeouts, is_timed_out


def fit_call_policies(
    attempts: Attempts, timeouts: Mapping[PolicyKey, float], is_timed_out: Mask, is_modelled: Mask
) -> dict[PolicyKey, CallPolicy]:
    """`is_modelled` marks the failures that the model has too. Only their retries count."""
    tree, calls, retry = attempts.tree, attempts.tree.calls, attempts.retry
    before = np.full(len(retry), -1)
    before[retry[retry >= 0]] = np.flatnonzero(retry >= 0)
    number = 1 + climb(before, before < 0)[1]
    policies = {}
    for key, rows in attempts.by_policy.items():
        failed = rows[is_modelled[rows]]
        retried, last = failed[retry[failed] >= 0], failed[retry[failed] < 0]
        most = int(number[retry[retried]].max(initial=1))
        pauses = calls.start[retry[retried]] - calls.start[retried] - calls.duration[retried]
        policy = CallPolicy(
            timeouts.get(key, inf),
            min(most, MOST_ATTEMPTS),
            pause=max(float(np.median(pauses)) / 1e9, 0.0) if len(pauses) else 0.0,
            cancels=_mostly(_were_cancelled(tree, rows[is_timed_out[rows]])),
            optional=_mostly(~IS_FAILURE[tree.visits.status[calls.visit[last]]]),
            source="estimated",
            may_try_more=bool(len(retried) and number[last].max(initial=0) < most),
        )
        if policy != CallPolicy(source="estimated"):
            policies[key] = policy
    return policies


def _mostly(holds: Mask) -> bool:
    return bool(2 * holds.sum() > len(holds))


def _were_cancelled(tree: Tree, abandoned: Ints) -> Mask:
    """For those with a callee: it says so, and began no call once its caller had left."""
    calls, abandoned = tree.calls, abandoned[tree.calls.callee[abandoned] >= 0]
    callee, last_call = calls.callee[abandoned], np.zeros(len(tree.visits.start), np.int64)
    np.maximum.at(last_call, calls.visit, calls.start * ~calls.has_failed)
    went_on = last_call[callee] > (1 + SAME_TIME) * calls.duration[abandoned]
    return np.asarray(IS_CANCELLED[tree.visits.status[callee]] & ~went_on)


def fit_client_policies(
    attempts: Attempts, traffic: Traffic, given: Mapping[PolicyKey, float]
) -> tuple[dict[PolicyKey, CallPolicy], Mask]:
    """From requests that were cut off at one time. Also which those are, by visit of the traffic.

    A client's retry starts a new trace, so it is counted as a request, and never as an attempt.
    """
    visits, calls, spans = attempts.tree.visits, attempts.tree.calls, traffic.spans
    rows, resolution = traffic.visits.row, traffic.spans.resolution
    took, service, status = (spans.end - spans.start)[rows], spans.service[rows], spans.status[rows]
    # A request that outlived a failed call of its own failed for that call's sake.
    has_answer = calls.start + calls.duration <= visits.duration[calls.visit]
    is_last = calls.has_failed & (attempts.retry < 0) & has_answer
    is_passed_on = np.bincount(calls.visit, is_last, len(visits.start)) > 0
    is_own = (traffic.is_entry | traffic.is_failed_entry) & IS_FAILURE[status]
    is_own[traffic.in_window] &= ~(is_passed_on & attempts.passes_on)
    policies, is_cut, is_named = {}, np.zeros(len(rows), bool), IS_TIMEOUT[status]
    for code in np.unique(service[is_own]):
        key, own = (CLIENTS, spans.names[code]), is_own & (service == code)
        successes = took[traffic.is_entry & ~IS_FAILURE[status] & (service == code)]
        if timeout := find_timeout(took[own], is_named[own], successes, resolution):
            late = own & (took > (1 - SAME_TIME) * timeout)
            if common_duration(took[late], resolution):
                cancels = _mostly(IS_CANCELLED[status[late]])
                policies[key] = CallPolicy(timeout / 1e9, cancels=cancels, source="estimated")
                is_cut |= late
        if key in given:
            is_cut |= own & (is_named | (took > (1 - SAME_TIME) * 1e9 * given[key]))
    return policies, is_cut
