"""Which line of a proxy's log belongs to which span, from their times alone."""

from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.traces.columns import rows_by_number
from cloudrudder.traces.spans import OUTSIDE_THE_SERVER, Spans
from cloudrudder.traces.statuses import TIMEOUT
from cloudrudder.traces.times import LOG_ROUNDING, SECOND

_FEWEST, _MOST_TESTED = 30, 2000
_FEWEST_FOR_OWN_CLOCK = 200
_NEIGHBOURS, _CANDIDATES = 100, 6
"""Lines on each side of a span's end: to compare the clocks by, and that may be its own."""
_ROUNDS = 4
_STANDARD_ERRORS = 6
_FEWEST_ALIKE = 0.2
"""Of the spans, at one difference of the clocks."""
_MOST_ALIKE = 0.5
"""Of the spans, where they are too few or too regular to compare the clocks by."""
_MOST_SKEW = 5 * SECOND
_ZONE_STEP = 900 * SECOND
"""A log may have local times without their zone."""


@dataclass(frozen=True, eq=False)
class Lines:
    """In order of `answered`."""

    rows: Ints
    start: Ints
    answered: Ints
    """After that, the proxy only sends the answer on."""
    tolerance: int
    """For the ends of a line and its span. Few other lines end that near."""

    @classmethod
    def of(cls, spans: Spans, rows: Ints) -> "Lines":
        answered = spans.end.copy()
        is_sending = spans.is_peer(OUTSIDE_THE_SERVER) & (spans.operation == 0)
        answered[spans.parent[is_sending]] = spans.start[is_sending]
        rows = rows[np.argsort(answered[rows], kind="stable")]
        gap = np.median(np.diff(answered[rows])) if len(rows) > 1 else 0
        return cls(rows, spans.start[rows], answered[rows], int(max(LOG_ROUNDING, gap / 10)))

    def around(self, times: Ints, count: int) -> tuple[Ints, Mask]:
        """[time, neighbour]: positions, and whether there is such a line."""
        near = np.searchsorted(self.answered, times)[:, None] + np.arange(-count, count)
        return np.clip(near, 0, len(self.rows) - 1), (near >= 0) & (near < len(self.rows))


def clock_offset(spans: Spans, rows: Ints, lines: Lines) -> int | None:
    """How much later the lines end than these spans. None if they are of other requests."""
    ends = spans.end[rows]
    zones = round((lines.answered[0] - ends[0]) / _ZONE_STEP) * _ZONE_STEP
    for guess in dict.fromkeys((0, zones)):
        if (offset := _commonest_offset(ends, lines, guess)) is not None:
            return offset
    is_named_alike = spans.service[rows[0]] == spans.service[lines.rows[0]]
    overlaps = lines.start.min() <= ends.max() and spans.start[rows[0]] <= lines.answered[-1]
    if not (is_named_alike and overlaps):
        return None
    # Where the times cannot tell, the names must: in whole seconds, or in dense traffic, where
    # the clocks may be further apart than the lines that were compared.
    is_traced_here = np.isin(spans.replica[lines.rows], spans.replica[rows]).any()
    reach = _NEIGHBOURS * np.ptp(lines.answered) / len(lines.rows)
    if spans.has_whole_seconds or (is_traced_here and reach < _MOST_SKEW and len(rows) >= _FEWEST):
        return 0
    near, _ = lines.around(ends, 1)
    has_line = np.abs(lines.answered[near] - ends[:, None]).min(axis=1) <= lines.tolerance
    return 0 if has_line.mean() > _MOST_ALIKE else None


def _commonest_offset(ends: Ints, lines: Lines, guess: int) -> int | None:
    ends = ends[(ends + guess >= lines.answered[0]) & (ends + guess <= lines.answered[-1])]
    if len(ends) < _FEWEST:
        return None
    ends = ends[:: -(-len(ends) // _MOST_TESTED)]
    near, exists = lines.around(ends + guess, _NEIGHBOURS)
    offsets = np.sort((lines.answered[near] - ends[:, None])[exists])
    width = 2 * lines.tolerance
    within = np.searchsorted(offsets, offsets + width) - np.arange(len(offsets))
    first = int(within.argmax())
    # Requests at a beat end together at every multiple of it, and so by chance too.
    others = within[np.abs(offsets - offsets[first]) > 5 * width]
    by_chance = float(np.quantile(others, 0.9)) if len(others) else np.inf
    needed = max(_STANDARD_ERRORS * np.sqrt(by_chance), _FEWEST_ALIKE * len(ends))
    return int(offsets[first + within[first] // 2]) if within[first] > by_chance + needed else None


def pair_by_end(spans: Spans, roots: Ints, lines: Lines, offset: int) -> Ints:
    """By root: the position of its line, or -1. Each takes the other as its nearest."""
    ends, durations = spans.end[roots] + offset, spans.end[roots] - spans.start[roots]
    by_replica = rows_by_number(spans.replica[roots])
    for own in by_replica.values() if len(by_replica) > 1 else ():
        if len(own) >= _FEWEST_FOR_OWN_CLOCK:
            ends[own] += _commonest_offset(ends[own], lines, 0) or 0
    near, is_possible = lines.around(ends, _CANDIDATES)
    took = (lines.answered - lines.start)[near]
    miss, wait = np.abs(lines.answered[near] - ends[:, None]), took - durations[:, None]
    is_possible &= (wait >= -LOG_ROUNDING - miss) & (miss <= 5 * lines.tolerance + took // 4)
    is_possible &= wait >= -LOG_ROUNDING - took // 20
    server = spans.replica[lines.rows]
    is_named = np.isin(server, list(by_replica))[near]
    is_possible &= ~is_named | (server[near] == spans.replica[roots][:, None])
    # A line that the proxy gave up on ends by itself, whenever its span does.
    is_possible &= ~spans.failed[lines.rows][near] | spans.failed[roots][:, None]
    is_possible &= (spans.status[lines.rows] != TIMEOUT)[near]
    cost = np.where(is_possible, miss + np.minimum(np.abs(wait), 4 * lines.tolerance) / 2, np.inf)

    line, is_taken = np.full(len(roots), -1), np.zeros(len(lines.rows), bool)
    for _ in range(_ROUNDS):
        asking = np.flatnonzero(line < 0)
        costs = np.where(is_taken[near[asking]], np.inf, cost[asking])
        wanted, least = near[asking, costs.argmin(axis=1)], costs.min(axis=1)
        order = np.argsort(least, kind="stable")[: np.isfinite(least).sum()]
        winners = order[np.unique(wanted[order], return_index=True)[1]]
        line[asking[winners]], is_taken[wanted[winners]] = wanted[winners], True
    return line


def pair_given_up(spans: Spans, roots: Ints, lines: Lines, is_open: Mask, offset: int) -> Ints:
    """Likewise for roots that outlasted their lines. They began in the order of those."""
    candidates = np.flatnonzero(is_open)[np.argsort(lines.start[is_open], kind="stable")]
    if not len(candidates):
        return np.full(len(roots), -1)
    answered = np.maximum.accumulate(lines.answered[candidates])
    possible = np.minimum(
        lines.start[candidates].searchsorted(spans.start[roots] + offset + LOG_ROUNDING),
        answered.searchsorted(spans.end[roots] + offset + lines.tolerance),
    )
    # Each takes the last line that is possible for it and before that of the next.
    turn = np.arange(len(roots))
    place = np.minimum.accumulate((possible - 1 - turn)[::-1])[::-1] + turn
    return np.where(place >= 0, candidates[np.maximum(place, 0)], -1)
