"""A simulation's log of visits as a span table, such as the real application would have written."""

import numpy as np
from numpy.typing import ArrayLike

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.call_tree import Application, Call, Wait
from cloudrudder.model.engine.network import branches, sources
from cloudrudder.traces.columns import climb
from cloudrudder.traces.spans import ROOT, Kind, Spans, Whereabouts
from cloudrudder.traces.statuses import OK, TIMEOUT

_EPOCH = 1_767_225_600 * 10**9
_TIMED_OUT, _GIVEN_UP = 3, 4
_STATUSES = np.array([OK, 500, 503, TIMEOUT, TIMEOUT], np.int16)
"""By CloudRudder's `Outcome`."""


class VisitLog:
    """The finished visits of a run. The columns are those of CloudRudder's `log_span!`."""

    def __init__(self, values: ArrayLike = ()) -> None:
        self.rows: Floats = np.reshape(values, (-1, 10))

    def __len__(self) -> int:
        return len(self.rows)

    def followed_by(self, later: "VisitLog", *, since: float) -> "VisitLog":
        """Without those of its own visits that were answered by `since`."""
        return VisitLog(np.vstack([self.rows[self.rows[:, 7] > since], later.rows]))

    def latencies(self) -> tuple[Ints, Floats, Floats]:
        """By visit: its replica, its time inside, and that with the wait for a worker."""
        replica, sent, began, ended, answered = self.rows[self.rows[:, 3] > 0, 3:8].T
        # The way there is taken to be as long as the way back.
        waited = np.maximum(began - sent - np.maximum(answered - ended, 0), 0)
        return replica.astype(np.int64) - 1, ended - began, ended - began + waited

    def whole_traces(self) -> tuple["VisitLog", "VisitLog"]:
        """The visits whose callers have all finished, numbered anew, and the rest."""
        if not len(self):
            return self, self
        log = self.rows[np.argsort(self.rows[:, 0])]
        caller = np.minimum(np.searchsorted(log[:, 0], log[:, 1]), len(log) - 1)
        is_top = log[caller, 0] != log[:, 1]
        is_whole = log[climb(caller, is_top)[0], 1] == 0
        numbers, whole = np.cumsum(is_whole), log.copy()
        whole[:, 0], whole[:, 1] = numbers, np.where(is_top, 0, numbers[caller])
        return VisitLog(whole[is_whole]), VisitLog(log[~is_whole])


def _outside(wait: Wait) -> tuple[str, str]:
    """The peer and the operation of its span."""
    operation = wait.name.removeprefix(wait.dependency).strip()
    return wait.dependency, operation if wait.dependency else operation or "wait"


def as_spans(application: Application, visits: VisitLog) -> Spans:
    """A server span for each visit to a replica, and a client span for each call."""
    log = visits.rows[np.argsort(visits.rows[:, 0])]
    caller, site, replica = (log[:, column].astype(np.int64) - 1 for column in (1, 2, 3))
    outcome = log[:, 8].astype(np.int64)
    sent, began, ended, answered = _EPOCH + np.rint(log[:, 4:8].T * 1e9).astype(np.int64)
    codes = {"": 0}

    def coded(texts: list[str]) -> Ints:
        return np.array([codes.setdefault(text, len(codes)) for text in texts], np.int64)

    # By site: the calls that endpoints make, and then the ways in from outside.
    calls, ways_in = branches(application), [key for key, _ in sources(application)]
    called = [call.callee if isinstance(call, Call) else _outside(call) for *_, call in calls]
    peer, operation = (coded([key[part] for key in called + ways_in])[site] for part in (0, 1))
    is_message = np.array(
        [group.mode == "async" for _, group, _ in calls] + [False] * len(ways_in)
    )[site]

    served, made = (
        np.flatnonzero(replica >= 0),
        np.flatnonzero((caller >= 0) & (outcome != _GIVEN_UP)),
    )
    # A server does not know that its caller has given up.
    status = _STATUSES[np.r_[np.where(outcome == _TIMED_OUT, 0, outcome)[served], outcome[made]]]
    server_row, client_row = np.full((2, len(log)), ROOT)
    server_row[served], client_row[made] = (
        np.arange(len(served)),
        len(served) + np.arange(len(made)),
    )
    visit, host = np.r_[served, made], np.r_[replica[served], replica[caller[made]]]
    start = np.r_[began[served], sent[made]]
    kind = np.r_[
        np.where(is_message[served], Kind.CONSUMER, Kind.SERVER),
        np.where(is_message[made], Kind.PRODUCER, Kind.CLIENT),
    ]
    order = np.argsort(start, kind="stable")
    parent = np.r_[client_row[served], server_row[caller[made]]][order]
    service, pool, name = (
        coded([getattr(one, field) for one in application.replicas])[host[order]]
        for field in ("service", "pool", "name")
    )
    return Spans(
        names=tuple(codes),
        trace=(np.cumsum(caller < 0) - 1)[climb(caller, caller < 0)[0]][visit[order]],
        parent=np.where(parent < 0, ROOT, np.argsort(order)[parent]),
        kind=kind[order],
        start=start[order],
        end=np.r_[ended[served], answered[made]][order],
        service=service,
        pool=pool,
        replica=name,
        operation=operation[visit[order]],
        peer=np.r_[np.zeros_like(served), peer[made]][order],
        worker=np.zeros(len(order), np.int32),
        role=np.zeros(len(order), np.int8),
        status=status[order],
        kept=np.ones(len(order)),
        source="the simulation",
        whereabouts={
            (one.service, one.name): Whereabouts(node=one.node)
            for one in application.replicas
            if one.node
        },
    )
