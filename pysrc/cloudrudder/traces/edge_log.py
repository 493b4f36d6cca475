"""Joins a proxy's log to the traces of the same requests, with no id in common.

A line and its span end together, but for the difference of their clocks. What the line took beyond
the span is the wait before it. The root span is stretched to cover that wait, as the client saw it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.traces.columns import climb, number_rows, rows_by_number
from cloudrudder.traces.line_pairing import Lines, clock_offset, pair_by_end, pair_given_up
from cloudrudder.traces.spans import (
    OUTSIDE_THE_SERVER,
    ROOT,
    SHARED_QUEUE,
    Kind,
    Role,
    Spans,
    one_after_another,
    tally,
)
from cloudrudder.traces.statuses import OK

_SAMPLED = 0.8
"""With fewer roots for each line, the traces are a sample."""
_FEWEST_FOR_A_RATE = 100
_OWN_ROOTS = 0.8
_JOINED = "a proxy's log covers traced requests, and gives only the wait before their first spans"


@dataclass(frozen=True, eq=False)
class _Tier:
    """One service of the log, and the traced entry that it leads to."""

    lines: Lines
    roots: Ints
    line: Ints
    """By root: its position in `lines`, or -1."""
    offset: int


def with_logs_joined(recordings: Sequence[Spans]) -> list[Spans]:
    """A log that covers another of the recordings becomes a part of that one."""
    joined = list(recordings)
    for log in (one for one in recordings if one.is_access_log):
        is_used = False
        for position, traces in enumerate(joined):
            both = None if traces.is_access_log else with_log(traces, log)
            if both and _JOINED in both.remarks and _JOINED not in traces.remarks:
                joined[position], is_used = both, True
        joined = [one for one in joined if not (is_used and one is log)]
    return joined


def with_log(traces: Spans, log: Spans) -> Spans:
    """Services that only the log has stay as they are."""
    table = _Table(traces, log)
    spans, is_top = table.spans, table.spans.parent < 0
    traced = np.flatnonzero(~table.is_logged & (is_top | (spans.kind != Kind.INTERNAL)))
    alike, _ = number_rows(spans.service[traced], spans.kind[traced], is_top[traced] * 1)
    groups = [traced[own] for own in rows_by_number(alike).values()]

    tops, tiers = np.flatnonzero(table.is_logged & is_top), []
    for own in rows_by_number(spans.service[tops]).values():
        lines = Lines.of(spans, tops[own])
        offsets = [(rows, clock_offset(spans, rows, lines)) for rows in groups]
        covering = [(rows, offset) for rows, offset in offsets if offset is not None]
        table.is_covered[lines.rows] = bool(covering)
        found = [
            _Tier(lines, rows, pair_by_end(spans, rows, lines, offset), offset)
            for rows, offset in covering
            if is_top[rows[0]]
        ]
        tiers += sorted(found, key=_paired_count)[-1:]
    # An inner tier ends with the entry too, so the one with the longest lines goes first.
    for tier in sorted(tiers, key=lambda one: np.mean(one.lines.start - one.lines.answered)):
        is_free = ~table.is_stretched[tier.roots]
        if _paired_count(tier) and is_free[tier.line >= 0].mean() > _OWN_ROOTS:
            table.take(replace(tier, roots=tier.roots[is_free], line=tier.line[is_free]))
    return table.finished(traces, log)


def _paired_count(tier: _Tier) -> int:
    return int((tier.line >= 0).sum())


class _Table:
    """The rows of the traces, and then those of the log. Its columns are changed in place."""

    def __init__(self, traces: Spans, log: Spans) -> None:
        spans = one_after_another([traces, log])
        added = [name for name in (OUTSIDE_THE_SERVER, SHARED_QUEUE) if name not in spans.names]
        self.spans = replace(
            spans,
            names=(*spans.names, *added),
            start=np.append(traces.start, log.start),
            end=np.append(traces.end, log.end),
        )
        self.is_logged = np.arange(len(spans)) >= len(traces)
        self.is_covered, self.is_stretched = np.zeros((2, len(spans)), bool)
        self._waits: list[dict[str, Any]] = []

    def take(self, tier: _Tier) -> None:
        spans, lines = self.spans, tier.lines
        is_paired = tier.line >= 0
        is_free = np.bincount(tier.line[is_paired], minlength=len(lines.rows)) == 0
        kept = self._part_traced(tier, is_free)
        is_served = spans.role[lines.rows] != Role.OWN_ANSWER
        is_failed = is_free & (spans.failed[lines.rows] | ~is_served)

        roots, line = tier.roots[is_paired], tier.line[is_paired]
        took = lines.answered[line] - lines.start[line]
        wait = np.maximum(took - (spans.end[roots] - spans.start[roots]), 0)
        sending = spans.end[lines.rows[line]] - lines.answered[line]
        slow = roots[sending > 0]
        self._add_waits(slow, "", spans.end[slow], spans.end[slow] + sending[sending > 0])
        spans.end[roots] += sending
        self._stretch(roots, spans.start[roots] - wait)

        # The proxy gave up on these, and the server went on.
        roots = tier.roots[~is_paired]
        line = pair_given_up(spans, roots, lines, is_failed & is_served, tier.offset)
        roots, line = roots[line >= 0], line[line >= 0]
        self._stretch(roots, lines.start[line] - tier.offset)
        spans.end[roots] = lines.answered[line] - tier.offset
        spans.status[roots] = spans.status[lines.rows[line]]
        is_failed[line] = False

        # These reached no worker. In a sample, only the proxy's own answers are sure not to have.
        refused = lines.rows[is_failed & (~is_served | (kept == 1))]
        self.is_covered[refused] = False
        spans.role[refused], spans.replica[refused] = Role.OWN_ANSWER, 0
        spans.service[refused] = spans.service[tier.roots[0]]
        spans.operation[refused] = np.bincount(spans.operation[tier.roots]).argmax()
        spans.start[refused] -= tier.offset
        spans.end[refused] -= tier.offset

    def _part_traced(self, tier: _Tier, is_free: Mask) -> float:
        """The log has every request, so it tells the rate of traces that do not state theirs."""
        spans, rows = self.spans, tier.lines.rows
        paired, stated = np.flatnonzero(~is_free), spans.kept[tier.roots]
        if len(paired) < _FEWEST_FOR_A_RATE or (stated < 1).any():
            return float(np.nan_to_num(stated, nan=0).min())
        rows = rows[paired[0] : paired[-1] + 1]
        is_like = np.isin(spans.operation[rows], spans.operation[tier.lines.rows[paired]])
        share = len(tier.roots) / max(int((is_like & ~spans.failed[rows]).sum()), 1)
        kept = share if share < _SAMPLED else 1.0
        spans.kept[np.isin(spans.trace, spans.trace[tier.roots])] = kept
        return kept

    def _stretch(self, roots: Ints, start: Ints) -> None:
        began = self.spans.start[roots]
        start = np.minimum(start, began)
        self._add_waits(roots, SHARED_QUEUE, start, began)
        self.spans.start[roots], self.is_stretched[roots] = start, True

    def _add_waits(self, roots: Ints, operation: str, start: Ints, end: Ints) -> None:
        columns = {name: column[roots] for name, column in _columns(self.spans).items()}
        for name, value in (
            ("kind", Kind.CLIENT),
            ("operation", self.spans.names.index(operation)),
            ("peer", self.spans.names.index(OUTSIDE_THE_SERVER)),
            ("role", Role.REQUEST),
            ("status", OK),
        ):
            columns[name][:] = value
        self._waits.append(columns | {"parent": roots, "start": start, "end": end})

    def finished(self, traces: Spans, log: Spans) -> Spans:
        spans, is_top = self.spans, self.spans.parent < 0
        # A line that was lost must not leave its request with another shape.
        is_behind = (
            is_top & ~self.is_logged & np.isin(spans.service, spans.service[self.is_stretched])
        )
        unlogged = np.flatnonzero(is_behind & ~self.is_stretched & (spans.kind == Kind.SERVER))
        self._stretch(unlogged, spans.start[unlogged])
        top = climb(spans.parent, is_top)[0]
        is_own_answer = self.is_logged & (spans.role == Role.OWN_ANSWER)
        rows = np.flatnonzero(~(self.is_covered[top] | (is_own_answer[top] & ~is_top)))
        columns: dict[str, Any] = {
            name: np.concatenate([column[rows], *(waits[name] for waits in self._waits)])
            for name, column in _columns(spans).items()
        }
        order = np.lexsort((-columns["end"], columns["start"]))
        new_row = np.full(len(spans), ROOT)
        new_row[rows] = np.argsort(order)[: len(rows)]
        columns = {name: column[order] for name, column in columns.items()}
        parent = columns["parent"]
        columns["parent"] = np.where(parent < 0, parent, new_row[np.maximum(parent, 0)])
        columns["trace"] = np.unique(columns["trace"], return_inverse=True)[1]

        has_own_services = (self.is_logged & ~is_own_answer)[rows].any()
        remarks = dict(spans.remarks if has_own_services else traces.remarks)
        tally(remarks, _JOINED, log.source, int(self.is_covered.sum()))
        whereabouts = log.whereabouts | traces.whereabouts
        for key in log.whereabouts.keys() & traces.whereabouts.keys():
            told = {name: text for name, text in vars(traces.whereabouts[key]).items() if text}
            whereabouts[key] = replace(log.whereabouts[key], **told)
        return replace(
            spans,
            remarks=remarks,
            whereabouts=whereabouts,
            has_whole_seconds=(spans if has_own_services else traces).has_whole_seconds,
            **columns,
        )


def _columns(spans: Spans) -> dict[str, Any]:
    values = {one.name: getattr(spans, one.name) for one in fields(spans)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
