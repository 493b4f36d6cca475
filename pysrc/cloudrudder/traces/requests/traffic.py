"""The requests in a span table: which are covered, over what time, and how they were sampled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.errors import listing
from cloudrudder.traces.columns import number_rows, rows_by_number
from cloudrudder.traces.requests.duration_units import WrongUnit, find_wrong_units
from cloudrudder.traces.requests.entries import entry_name, find_entries
from cloudrudder.traces.requests.mirrors import with_mirrors_apart
from cloudrudder.traces.requests.outcomes import OddReplica, find_outcomes
from cloudrudder.traces.requests.streams import find_streams
from cloudrudder.traces.requests.visits import Calls, Visits, cut_off, find_visits
from cloudrudder.traces.requests.weights import are_equal, effective_weight
from cloudrudder.traces.spans import ORPHAN, Role, Spans, is_unnamed
from cloudrudder.traces.statuses import IS_BUSY

# A silence is a break in the recording if it is this long, and this many times a long usual gap.
_SHORTEST_BREAK = 20 * 10**9
_BREAK_FACTOR = 50
FEWEST_PER_RECORDING = 200
"""A stretch with fewer requests counts as part of a neighbouring recording."""
MOST_FITTED = 1_500_000
"""Visits and calls. At this size, sampling noise is far below the model's own error."""
_STRETCHES = 20
_SHORTEST_STRETCH = 1000
"""In latencies. Requests that began before a stretch are missing from its first moments."""
UNKNOWN_SAMPLING = (
    "The traces were sampled at no fixed rate, or by Istio, which keeps 1% by default and does not "
    "record it. The request rate may be too low by any factor."
)
WHOLE_SECONDS = (
    "Times are in whole seconds, a clock too coarse to tell which requests ran at once. Core "
    "counts and the balancer are therefore assumed. Log milliseconds: in nginx, $msec."
)


@dataclass(frozen=True, eq=False)
class Traffic:
    """The masks and `weight` are by visit."""

    spans: Spans
    visits: Visits
    calls: Calls
    seconds: float
    """The length of the window, from the first complete request to the last, less breaks."""
    starts: Floats
    """Where in those seconds each recording starts. Breaks part one from the next."""
    elapsed: Floats
    """Where in those seconds the visit's request arrived."""
    in_window: Mask
    """Streams and a proxy's own answers never are, since they are no replica's work."""
    is_stream: Mask
    is_own_answer: Mask
    is_entry: Mask
    """Covered by predictions: an entry in the window that was served, or timed out."""
    is_failed_entry: Mask
    """It failed quickly or at a proxy, or an odd replica refused it or a call that it awaited."""
    is_refused: Mask
    """It failed, or an odd replica refused it. Its time is neither work nor speed."""
    is_late: Mask
    """It failed slowly, at any depth. These are among `is_refused`."""
    status: Ints
    """Its own, or else what its caller saw."""
    odd: tuple[OddReplica, ...]
    wrong_units: tuple[WrongUnit, ...]
    weight: Floats
    """The real visits that each recorded one stands for."""
    is_sampled: bool
    """Or stamped in whole seconds, which hides just as much of what ran at once."""
    warnings: tuple[str, ...]

    @property
    def blur(self) -> str:
        """Why `is_sampled`, to begin a sentence with."""
        return "The coarse clock" if self.spans.has_whole_seconds else "Sampling"

    @property
    def durations(self) -> Floats:
        return (self.spans.end - self.spans.start)[self.visits.row] / 1e9

    @property
    def is_on_a_replica(self) -> Mask:
        """Whether it is a request that reached one, in the window or not."""
        return ~(self.is_stream | self.is_own_answer)

    @property
    def is_timed_out(self) -> Mask:
        return self.is_entry & self.is_late

    @cached_property
    def is_wanted(self) -> Mask:
        """The requests that must be served. Those that were turned away are among them."""
        if any(replica.refused for replica in self.odd):
            return self.is_entry | self.is_failed_entry
        is_turned_away = np.zeros(len(self.is_entry), bool)
        is_turned_away[self.visits.root[IS_BUSY[self.status] | self.is_own_answer]] = True
        is_refused_call = IS_BUSY[self.spans.status[self.calls.row]]
        is_turned_away[self.visits.root[self.calls.visit[is_refused_call]]] = True
        return self.is_entry | (self.is_failed_entry & is_turned_away)

    @property
    def is_background(self) -> Mask:
        return (self.visits.caller < 0) & self.in_window & ~self.is_entry

    @property
    def sample_rate(self) -> float:
        weights = self.weight[self.is_entry if self.is_entry.any() else self.visits.caller < 0]
        return round(1 / float(weights.mean()), 12)

    @property
    def is_rate_known(self) -> bool:
        return not np.isnan(self.spans.kept[self.visits.row[self.is_entry]]).any()

    @property
    def lengths(self) -> Floats:
        """Seconds, by recording."""
        return np.diff(self.starts, append=self.seconds)

    @property
    def rates(self) -> Floats:
        """Of the entries, by recording."""
        recording = self.recording_at(self.elapsed[self.is_entry])
        return np.bincount(recording, self.weight[self.is_entry], len(self.starts)) / self.lengths

    def by_entry(self) -> dict[tuple[str, str], Ints]:
        """The visits that `is_entry` holds, by service and operation."""
        spans, visits = self.spans, np.flatnonzero(self.is_entry)
        service, name = (one[self.visits.row[visits]] for one in (spans.service, spans.operation))
        return {
            (spans.names[service[own[0]]], spans.names[name[own[0]]]): visits[own]
            for own in rows_by_number(number_rows(service, name)[0]).values()
        }

    def recording_at(self, elapsed: Floats) -> Ints:
        return np.searchsorted(self.starts, elapsed, side="right") - 1

    def until(self, seconds: float) -> "Traffic":
        starts = self.starts[self.starts < seconds]
        return self.part(self.elapsed < seconds, seconds, starts, self.elapsed)

    def onwards(self, time: float) -> "Traffic":
        """What arrived from then on, on a clock that starts then."""
        starts = np.append(0, self.starts[self.starts > time] - time)
        return self.part(self.elapsed >= time, self.seconds - time, starts, self.elapsed - time)

    def part(self, is_kept: Mask, seconds: float, starts: Floats, elapsed: Floats) -> "Traffic":
        return replace(
            self,
            seconds=seconds,
            starts=starts,
            elapsed=elapsed,
            in_window=self.in_window & is_kept,
            is_entry=self.is_entry & is_kept,
            is_failed_entry=self.is_failed_entry & is_kept,
        )

    def rate(self, selection: Mask | Ints) -> float:
        return float(self.weight[selection].sum()) / self.seconds


def find_traffic(spans: Spans) -> Traffic:
    visits, calls = find_visits(spans)
    spans = with_mirrors_apart(spans, visits)
    kept = spans.kept[visits.row[visits.root]]
    streams = find_streams(spans, visits, calls)
    is_stream = streams.is_stream
    is_own_answer = (spans.role[visits.row] == Role.OWN_ANSWER) & ~is_stream
    # A request that reads a stream to its end has waited for it. Any other has only opened it.
    is_left_open = streams.is_stream_call & (
        spans.end[calls.row] > spans.end[visits.row[calls.visit]]
    )
    visits, calls = cut_off(visits, calls, is_stream | is_own_answer, is_left_open)

    is_entry, warnings = find_entries(spans, visits, calls, is_stream)
    failed = spans.failed[visits.row] | is_own_answer
    start, end = spans.start[visits.row], spans.end[visits.row]

    broken = np.r_[np.flatnonzero(spans.parent == ORPHAN), calls.row[calls.is_lost]]
    is_broken = np.isin(spans.trace[visits.row], spans.trace[broken])
    # Files start and stop at different times. Only where all are running are requests complete.
    # One that failed before it called anybody shows nothing of the other files.
    callers = visits.caller[visits.caller >= 0]
    has_called = np.bincount(callers, minlength=len(failed)) > 0
    is_telling = is_entry & (~failed | has_called | (len(callers) == 0))
    anchors = is_telling & ~is_broken
    if 2 * anchors.sum() <= is_telling.sum():
        tops = visits.caller < 0
        anchors = next(one for one in (is_entry, tops & ~is_stream, tops) if one.any())
    firsts, lasts, lengths = _stretches(start[anchors], end[anchors])
    stretch = np.searchsorted(firsts, start[visits.root], side="right") - 1
    in_window = (stretch >= 0) & (start[visits.root] <= lasts[stretch])
    is_entry &= in_window
    in_window &= ~(is_stream | is_own_answer)
    weight = 1 / np.nan_to_num(kept, nan=1.0)
    outcomes = find_outcomes(spans, visits, calls, in_window, weight)
    failed = outcomes.is_cut_short | is_own_answer
    offsets = np.cumsum(lengths) - lengths
    served = np.bincount(stretch[is_entry & ~failed], minlength=len(firsts))
    starts = np.append(0.0, offsets[served >= FEWEST_PER_RECORDING][1:])
    traffic = Traffic(
        spans,
        visits,
        calls,
        float(lengths.sum()),
        starts,
        offsets[stretch] + (start[visits.root] - firsts[stretch]) / 1e9,
        in_window,
        is_stream,
        is_own_answer,
        is_entry=is_entry & ~failed,
        is_failed_entry=is_entry & failed,
        is_refused=outcomes.is_refused | is_own_answer,
        is_late=outcomes.is_late,
        status=outcomes.status,
        odd=outcomes.odd,
        wrong_units=find_wrong_units(spans, visits, calls),
        weight=weight,
        is_sampled=bool((kept[is_entry] != 1).any()) or spans.has_whole_seconds,
        warnings=(),
    )
    flaws: list[WrongUnit | OddReplica] = [*traffic.wrong_units, *traffic.odd]
    warnings = [one.sentence for one in flaws] + warnings + _record_warnings(spans)
    warnings += [found[1] for found in (unnamed_services(traffic), open_streams(traffic)) if found]
    warnings += _sampling_warnings(kept[is_entry if is_entry.any() else visits.caller < 0])
    warnings += _request_warnings(traffic, len(firsts), is_broken)
    return replace(traffic, warnings=tuple(warnings))


def _stretches(start: Ints, end: Ints) -> tuple[Ints, Ints, Floats]:
    """The first and last start of each unbroken stretch, and the seconds that it covers."""
    gaps = np.diff(start)
    usual = np.quantile(gaps, 0.95, method="lower") if len(gaps) else 0
    heads = np.r_[0, np.flatnonzero(gaps > max(_SHORTEST_BREAK, _BREAK_FACTOR * float(usual))) + 1]
    tails = np.r_[heads[1:], len(start)] - 1
    # One request that hangs for minutes must not stretch the window.
    overhang = np.minimum(np.maximum.reduceat(end, heads) - start[tails], max(10 * usual, 1))
    seconds = np.maximum(start[tails] - start[heads] + overhang, 1) / 1e9
    return start[heads], start[tails], seconds


def several(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def unnamed_services(traffic: Traffic) -> tuple[int, str] | None:
    """How many spans have no service, and a sentence."""
    spans = traffic.spans
    counts = np.bincount(spans.service[spans.role != Role.OWN_ANSWER])
    codes = [code for code in np.flatnonzero(counts) if is_unnamed(spans.names[code])]
    if not codes:
        return None
    count, names = int(counts[codes].sum()), listing(repr(spans.names[code]) for code in codes)
    return count, (
        f"There is no service name on {several(count, 'span')}. Whatever sent them is taken as one "
        f"service: {names}."
    )


def open_streams(traffic: Traffic) -> tuple[int, str] | None:
    """How many streams there are, and a sentence."""
    spans, rows = traffic.spans, traffic.visits.row[traffic.is_stream]
    if not len(rows):
        return None
    operation, firsts = number_rows(spans.service[rows], spans.operation[rows])
    counts = np.bincount(operation)
    names = (
        f"{entry_name(spans.names[spans.service[row]], spans.names[spans.operation[row]])} ({n:,})"
        for n, row in sorted(zip(counts, rows[firsts], strict=True), key=lambda pair: -pair[0])
    )
    return len(rows), (
        "Streams, WebSockets and long polls are left out, since their time is neither latency nor "
        f"work: {listing(names)}."
    )


def _record_warnings(spans: Spans) -> list[str]:
    warnings = [*spans.notes] + [
        f"Skipped {several(skipped.count, 'record')}: {reason} (first: {skipped.first})."
        for reason, skipped in spans.skipped.items()
    ]
    warnings += [
        f"{remark[0].upper()}{remark[1:]} ({seen.count:,}, first: {seen.first})."
        for remark, seen in spans.remarks.items()
    ]
    return [*warnings, WHOLE_SECONDS] if spans.has_whole_seconds else warnings


def _sampling_warnings(kept: Floats) -> list[str]:
    if np.isnan(kept).any():
        return [
            f"{UNKNOWN_SAMPLING} Give the fraction kept with --sample-rate, or 1 if all were "
            "kept. Or give --metrics."
        ]
    if not are_equal(kept):
        worth = np.sum(1 / kept) / effective_weight(1 / kept)
        return [
            f"The traces are sampled unequally, at {100 * kept.min():.3g}% to "
            f"{100 * kept.max():.3g}%. Every figure is weighted to make up for it, so the "
            f"{len(kept):,} requests are as precise as {worth:,.0f}."
        ]
    if (kept < 1).any():
        return [
            f"The traces are sampled at {100 / np.mean(1 / kept):.3g}%. Rates are scaled up to "
            "make up for it."
        ]
    return []


def _request_warnings(traffic: Traffic, stretches: int, is_broken: Mask) -> list[str]:
    is_entry, recordings = traffic.is_entry | traffic.is_failed_entry, len(traffic.starts)
    warnings = []
    if stretches > 1:
        taken = f"{recordings} recordings, with the last one's replicas and weights"
        warnings.append(
            f"The files hold {stretches} stretches of traffic with long silences between them. "
            "Rates leave the silences out. A fit takes them as "
            f"{taken if recordings > 1 else 'one steady load'}."
        )
    if not is_entry.any():
        return warnings
    weight = traffic.weight / traffic.weight[is_entry].max()

    def part(chosen: Mask) -> float:
        return float(weight[chosen].sum() / weight[is_entry].sum())

    if (share := part(is_entry & is_broken)) > 0.02:
        warnings.append(
            f"{share:.0%} of the requests lack spans, which blurs where their time went. "
            "Check that every replica's file is here, for the same period."
        )
    if part((traffic.visits.caller < 0) & traffic.in_window) > 2:
        warnings.append(
            "Most root spans and orphans are not entries, so latency leaves them out. If they are "
            "users' requests, name them with --entry."
        )
    if (share := part(traffic.is_failed_entry)) > 0.01:
        warnings.append(
            f"{share:.1%} of the requests failed or were refused. They add load, but latency "
            "covers only the others."
        )
    if (share := part(traffic.is_timed_out)) > 0.01:
        warnings.append(
            f"{share:.1%} of the requests timed out. Latency covers them, with the time that they "
            "had taken by then."
        )
    return warnings


def thinned(traffic: Traffic, most: int = MOST_FITTED) -> Traffic:
    """Within a stretch every request stays, so what ran at once is still known."""
    size = int(traffic.in_window.sum() + traffic.in_window[traffic.calls.visit].sum())
    if size <= most:
        return traffic
    part, lengths = most / size, traffic.lengths
    latency = max(float(traffic.durations[traffic.is_entry].mean()), 1e-9)
    counts = np.clip(part * lengths // (_SHORTEST_STRETCH * latency), 1, _STRETCHES)
    recording = np.maximum(traffic.recording_at(traffic.elapsed), 0)
    period = (lengths / counts)[recording]
    number, within = np.divmod(traffic.elapsed - traffic.starts[recording], period)
    # The end of each period stays, since a model describes the end of the recording.
    within -= (1 - part) * period
    elapsed = part * (traffic.starts[recording] + number * period) + within
    kept = traffic.part(within >= 0, part * traffic.seconds, part * traffic.starts, elapsed)
    warning = (
        "The recording is longer than a fit needs. The fit takes "
        f"{kept.is_entry.sum() / traffic.is_entry.sum():.0%} of its requests, in stretches spread "
        "over it. To choose a period yourself, give --since and --until."
    )
    return replace(kept, warnings=(*traffic.warnings, warning))
