"""What became of each visit: served, failed, late, or refused by a replica unlike its siblings."""

import re
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.traces.columns import number_rows, quantile_by_number, rows_by_number
from cloudrudder.traces.requests.entries import are_health_checks
from cloudrudder.traces.requests.odd_replicas import MOST_CELLS, QUICK, Requests, find_oddities
from cloudrudder.traces.requests.visits import Calls, Visits, are_awaited
from cloudrudder.traces.requests.weights import equal_sample
from cloudrudder.traces.spans import Spans
from cloudrudder.traces.statuses import IS_FAILURE, IS_SHEDDING, IS_TIMEOUT, OK

_TAIL, _FEWEST_FOR_A_TAIL = 0.99, 20
_MOST_OPERATIONS, _FEWEST_PER_OPERATION = 30, 10
_NO_ROUTE = re.compile(r"((HTTP )?[A-Z]+)? ?(/\*+|route not found)?", re.IGNORECASE)


@dataclass(frozen=True)
class OddReplica:
    """A replica that fails or refuses what its siblings serve, or is too fast to be serving it."""

    service: str
    pool: str
    name: str
    refused: float
    """The share of its requests that it fails or refuses; 0 if it is only implausibly fast."""
    reason: str
    """To follow its name in a sentence."""

    @property
    def sentence(self) -> str:
        return f"{self.service}'s replica {self.name} {self.reason}."


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The arrays are by visit."""

    odd: tuple[OddReplica, ...]
    status: Ints
    is_refused: Mask
    """It failed, in its own view or its caller's, or an odd replica refused it."""
    is_late: Mask
    """It failed slowly."""
    is_cut_short: Mask
    """It failed quickly or was shed, or an odd replica refused it or a call that it waited for."""


def find_outcomes(
    spans: Spans, visits: Visits, calls: Calls, in_window: Mask, weight: Floats
) -> Outcomes:
    status = _statuses(spans, visits, calls)
    seconds = np.maximum((spans.end - spans.start)[visits.row], spans.resolution) / 1e9
    has_failed = IS_FAILURE[status]
    is_late, is_refusal = np.zeros((2, len(status)), bool)
    compared = np.flatnonzero(in_window & ~are_health_checks(spans, visits.row))
    odd: list[OddReplica] = []
    for positions in rows_by_number(spans.service[visits.row[compared]]).values():
        own = compared[positions]
        rows = visits.row[own]
        if not has_failed[own].any() and not np.ptp(spans.replica[rows]):
            continue
        replica, firsts = number_rows(spans.replica[rows])
        most = min(_MOST_OPERATIONS, MOST_CELLS // len(firsts))
        operation = _like_operations(spans, rows, status[own] == OK, most)
        # Sampling that favours failures or slow requests must not decide a comparison.
        fair = equal_sample(weight[own], replica, status[own], operation, seconds[own])
        is_late[own] = _are_late(status[own], seconds[own], operation, fair)
        if len(firsts) == 1:
            continue
        pool = np.unique(spans.pool[rows[firsts]], return_inverse=True)[1][replica]
        rates = np.bincount(replica, weight[own]) / max(np.ptp(spans.start[rows]) / 1e9, 1e-9)
        sample = own[fair]
        requests = Requests(
            replica[fair],
            pool[fair],
            operation[fair],
            status[sample],
            is_late[sample],
            seconds[sample],
            rates,
        )
        for number, oddity in find_oddities(requests).items():
            row = rows[firsts[number]]
            service, pool_name, name = (
                spans.names[column[row]] for column in (spans.service, spans.pool, spans.replica)
            )
            odd.append(OddReplica(service, pool_name, name, oddity.refused, oddity.reason))
            its = own[replica == number]
            is_refusal[its] = np.isin(status[its], requests.status[oddity.refusals])

    is_late |= has_failed & _have_waited_in_vain(spans, calls, len(status))
    is_late = _with_failed_callers(visits, is_late, has_failed)
    is_cut_short = _with_waiting_callers(spans, visits, is_refusal & ~is_late) | has_failed
    is_cut_short |= IS_SHEDDING[status]
    return Outcomes(
        tuple(sorted(odd, key=lambda one: (-one.refused, one.service, one.name))),
        status,
        is_refused=has_failed | is_refusal,
        is_late=is_late,
        is_cut_short=is_cut_short & ~is_late,
    )


def _statuses(spans: Spans, visits: Visits, calls: Calls) -> Ints:
    """A caller may know of a failure that the callee does not, as when it gave up."""
    status = spans.status[visits.row]
    is_silent = (calls.callee >= 0) & (status[calls.callee] == OK)
    status[calls.callee[is_silent]] = spans.status[calls.row[is_silent]]
    return status


def _like_operations(spans: Spans, rows: Ints, is_ok: Mask, most: int) -> Ints:
    """Numbered by frequency. The rare ones, such as paths that hold a name, are taken as one."""
    codes, numbers = np.unique(spans.operation[rows], return_inverse=True)
    counts = np.bincount(numbers)
    # A request that is refused before it is routed is named by its method alone. What it asked for
    # is not known, so it is compared with the commonest operation.
    is_unrouted = np.bincount(numbers, is_ok) == 0
    for number in np.flatnonzero(is_unrouted):
        is_unrouted[number] = bool(_NO_ROUTE.fullmatch(spans.names[codes[number]]))
    counts[is_unrouted] = 0
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    common = min((counts >= _FEWEST_PER_OPERATION).sum(), most)
    return np.where(is_unrouted, 0, np.minimum(rank, common))[numbers]


def _are_late(status: Ints, seconds: Floats, operation: Ints, fair: Ints) -> Mask:
    """A timeout that comes at once is a refusal, whatever its status says."""
    has_failed, ok = IS_FAILURE[status], fair[status[fair] == OK]
    if not has_failed.any():
        return has_failed
    median, tail = (
        quantile_by_number(operation[ok], seconds[ok], level, operation.max() + 1, fewest)
        for level, fewest in ((0.5, 1), (_TAIL, _FEWEST_FOR_A_TAIL))
    )
    is_quick = seconds <= QUICK * median[operation]
    is_slow = (seconds >= tail[operation]) & (seconds > median[operation])
    return has_failed & (is_slow | (IS_TIMEOUT[status] & ~is_quick))


def _have_waited_in_vain(spans: Spans, calls: Calls, count: int) -> Mask:
    """By visit: a call of its own that no visit served timed out, and not at once."""
    is_timeout = IS_TIMEOUT[spans.status[calls.row]] & (calls.callee < 0)
    if not is_timeout.any():
        return np.zeros(count, bool)
    rows = calls.row
    like, firsts = number_rows(spans.service[rows], spans.operation[rows], spans.peer[rows])
    seconds, is_ok = (spans.end - spans.start)[rows] / 1e9, spans.status[rows] == OK
    usual = quantile_by_number(like[is_ok], seconds[is_ok], 0.5, len(firsts))
    return np.asarray(np.bincount(calls.visit, is_timeout & (seconds > usual[like]), count) > 0)


def _with_failed_callers(visits: Visits, is_late: Mask, has_failed: Mask) -> Mask:
    """A visit that fails after a call of its own timed out is late too."""
    is_late, newest = is_late.copy(), np.flatnonzero(is_late)
    while len(newest):
        callers = np.unique(visits.caller[newest])
        newest = callers[(callers >= 0) & has_failed[callers] & ~is_late[callers]]
        is_late[newest] = True
    return is_late


def _with_waiting_callers(spans: Spans, visits: Visits, is_refusal: Mask) -> Mask:
    """Not a caller that another replica then served, as after a retry."""
    is_cut = is_refusal.copy()
    if not is_cut.any():
        return is_cut
    rows, is_awaited = visits.row, are_awaited(spans, visits)
    for depth in range(visits.depth[is_cut].max(), 0, -1):
        level = np.flatnonzero((visits.depth == depth) & is_awaited)
        like, firsts = number_rows(visits.caller[level], spans.service[rows[level]])
        is_served = np.bincount(like, ~is_cut[level], len(firsts)) > 0
        is_cut[visits.caller[level[firsts[~is_served]]]] = True
    return is_cut
