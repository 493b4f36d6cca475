"""What is wrong with a recording, what that does to a fit, and how to record better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.errors import listing
from cloudrudder.traces.columns import number_rows, rows_by_number
from cloudrudder.traces.requests.traffic import (
    UNKNOWN_SAMPLING,
    Traffic,
    open_streams,
    several,
    unnamed_services,
)
from cloudrudder.traces.requests.weights import are_equal
from cloudrudder.traces.spans import ORPHAN, REPEAT
from cloudrudder.units import format_duration

Found = tuple[int, str] | None
"""How many records it concerns, and a sentence."""

_FEWEST_STEPS = 10
_LEAST_SKEWED_SHARE = 0.05
_FEWEST_FOR_A_MIDDLE, _LEAST_OFF_CENTRE = 100, 5 * 10**6
_STALE_AFTER = 10**9


@dataclass(frozen=True)
class Check:
    """Where nothing was found, `count` is 0 and the texts are empty."""

    count: int
    found: str
    effect: str
    cure: str


def _duplicates(traffic: Traffic) -> Found:
    if not (repeats := traffic.spans.skipped.get(REPEAT)):
        return None
    return repeats.count, f"{several(repeats.count, 'record')} came twice."


def _orphans(traffic: Traffic) -> Found:
    spans = traffic.spans
    orphans, lost = np.flatnonzero(spans.parent == ORPHAN), traffic.calls.row[traffic.calls.is_lost]
    sentences = [
        f"{what}: {len(rows):,}, most in {spans.names[np.bincount(spans.service[rows]).argmax()]}."
        for rows, what in (
            (orphans, "Spans whose parent is missing"),
            (lost, "Calls whose callee's span is missing"),
        )
        if len(rows)
    ]
    return (len(orphans) + len(lost), " ".join(sentences)) if sentences else None


def _clock_skew(traffic: Traffic) -> Found:
    spans, calls = traffic.spans, traffic.calls
    callee = traffic.visits.row[calls.callee[calls.callee >= 0]]
    caller = calls.row[calls.callee >= 0]
    is_timed = caller != callee
    caller = np.where(is_timed, caller, spans.parent[callee])
    before, after = spans.start[callee] - spans.start[caller], spans.end[caller] - spans.end[callee]
    pairs, firsts = number_rows(spans.replica[caller], spans.replica[callee])
    skews = {
        pair: skew
        for pair, rows in rows_by_number(pairs).items()
        if (skew := _skew(before[rows], after[rows], is_timed[rows], 2 * spans.resolution))
    }
    if not skews:
        return None
    worst, count = max(skews, key=lambda pair: abs(skews[pair])), np.isin(pairs, list(skews)).sum()
    one, other = (spans.names[spans.replica[rows[firsts[worst]]]] for rows in (callee, caller))
    return int(count), (
        f"The clock of {one} seems {format_duration(abs(skews[worst]) / 1e9)} "
        f"{'ahead of' if skews[worst] > 0 else 'behind'} that of {other}. In all, clocks disagree "
        f"on {several(int(count), 'call')}."
    )


def _skew(before: Ints, after: Ints, is_timed: Mask, slack: int) -> float:
    """From how far inside the caller's span the callee's starts and ends. 0 if nothing shows."""
    # A callee that is longer than the call was not waited for, and may end when it likes.
    is_timed = is_timed & (before + after >= 0)
    off_centre = np.where(is_timed, (before - after) / 2, before)
    is_outside = (before < -slack) | (is_timed & (after < -slack))
    is_plain = is_outside.mean() > _LEAST_SKEWED_SHARE
    if is_timed.sum() < _FEWEST_FOR_A_MIDDLE:
        return float(np.median(off_centre[is_outside])) if is_plain else 0.0
    # As in NTP: on the quickest round trips, the two ways should take about as long.
    trip = (before + after)[is_timed]
    quickest = trip <= np.quantile(trip, 0.2)
    skew = float(np.median(off_centre[is_timed][quickest]))
    is_far = abs(skew) > max(_LEAST_OFF_CENTRE, 0.2 * np.median(trip[quickest]))
    return skew if is_plain or is_far else 0.0


def _coarse_clocks(traffic: Traffic) -> Found:
    spans, rows = traffic.spans, traffic.visits.row[traffic.is_on_a_replica]
    durations = traffic.durations[traffic.is_on_a_replica]
    if spans.has_whole_seconds:
        return len(durations), "Times are in whole seconds, so what ran at once is not known."
    step = spans.resolution / 1e9
    short = {
        spans.names[service]: len(visits)
        for service, visits in rows_by_number(spans.service[rows]).items()
        if np.median(durations[visits]) < _FEWEST_STEPS * step
    }
    if not short:
        return None
    return sum(short.values()), (
        f"Durations are in steps of {format_duration(step)}, and most requests to {listing(short)} "
        f"take under {_FEWEST_STEPS} of them."
    )


def _sampling(traffic: Traffic) -> Found:
    kept = traffic.spans.kept[traffic.visits.row[(traffic.visits.caller < 0) & ~traffic.is_stream]]
    if count := int(np.isnan(kept).sum()):
        return count, UNKNOWN_SAMPLING
    if count := int((kept < 1).sum()):
        percent = 100 / np.mean(1 / kept)
        return count, f"Traces were sampled at {percent:.3g}%. Rates make up for it."
    return None


def _errors(traffic: Traffic) -> Found:
    spans, is_request = traffic.spans, ~traffic.is_stream
    rows, weight = traffic.visits.row[is_request], traffic.weight[is_request]
    is_own_answer, service = traffic.is_own_answer[is_request], spans.service[rows]
    if not (failed := spans.failed[rows] | is_own_answer).any():
        return None
    worst = np.bincount(service[failed], weight[failed]).argmax()
    own = service == worst
    part = f"{failed[own].sum():,} of its {own.sum():,}"
    if not are_equal(weight[own]):
        part += f", or {np.average(failed[own], weights=weight[own]):.2%} once weighted"
    found = f"{several(int(failed.sum()), 'request')} failed, most in {spans.names[worst]}: {part}."
    if is_own_answer.any():
        found += f" A proxy answered {is_own_answer.sum():,} by itself."
    return int(failed.sum()), found


def _duration_units(traffic: Traffic) -> Found:
    if not (wrong := traffic.wrong_units):
        return None
    return sum(one.calls for one in wrong), " ".join(one.sentence for one in wrong)


def _odd_replicas(traffic: Traffic) -> Found:
    if not traffic.odd:
        return None
    return len(traffic.odd), " ".join(one.sentence for one in traffic.odd)


def _stale_lines(traffic: Traffic) -> Found:
    spans, visits = traffic.spans, traffic.visits
    start = spans.start[visits.row]
    inside, outside = start[traffic.in_window], start[~traffic.in_window & traffic.is_on_a_replica]
    if not len(inside):
        return None
    after = np.searchsorted(inside, outside).clip(max=len(inside) - 1)
    distance = np.minimum(abs(inside[after] - outside), abs(outside - inside[(after - 1).clip(0)]))
    if not (count := int((distance > _STALE_AFTER).sum())):
        return None
    return count, (
        f"{several(count, 'request')} came up to {format_duration(distance.max() / 1e9)} before "
        "or after the time in which all files were recording."
    )


_CHECKS: dict[str, tuple[Callable[[Traffic], Found], str, str]] = {
    "odd_replicas": (
        _odd_replicas,
        "Refusals count as neither work nor speed, and no plan gives these replicas more traffic.",
        "Mend them or take them out of the balancer, and record again.",
    ),
    "duplicates": (
        _duplicates,
        "None, since repeats are dropped.",
        "Exporters retry, and rotated files overlap. If there are many, look for two pipelines.",
    ),
    "orphans": (
        _orphans,
        "Orphans add load that no entry's latency covers. A lost callee's time counts as waiting.",
        "Record every service for the same period, pass the trace context on, and sample whole "
        "traces.",
    ),
    "clock_skew": (
        _clock_skew,
        "Little, since only durations are compared between hosts. Calls that have no client span "
        "may be put in the wrong order.",
        "Keep the hosts' clocks together with NTP, and record client spans.",
    ),
    "coarse_clocks": (
        _coarse_clocks,
        "Work and overlap are blurred, so core counts are assumed or may come out wrong.",
        "Log a finer time, such as $msec in nginx, or use traces. Or give --cores.",
    ),
    "sampling": (
        _sampling,
        "Requests that ran at once are hidden, so core counts and the balancer are assumed.",
        "Record a few minutes unsampled. Or give --metrics, or --sample-rate, --cores and "
        "--balancer.",
    ),
    "errors": (
        _errors,
        "They add load. Latency covers only those that timed out, and no error rate is predicted.",
        "Record a healthy period, or cut one out with --since and --until.",
    ),
    "stale_lines": (
        _stale_lines,
        "None, since they are left out. Counted in, they would lower the rate.",
        "Start and stop all files together, as with kubectl logs --since-time.",
    ),
    "streams": (
        open_streams,
        "The calls that they make add load. What an open connection costs is not modelled.",
        "If one is a request whose latency counts, name it with --entry SERVICE:OPERATION.",
    ),
    "wrong_units": (
        _duration_units,
        "The fit stops, since it cannot tell which of the two is right.",
        "Mend the exporter or the conversion that wrote them. Or leave one out with --service.",
    ),
    "unnamed_services": (
        unnamed_services,
        "Different services may be merged, and their cores and work with them.",
        "Set OTEL_SERVICE_NAME, or name another attribute with --field service=KEY.",
    ),
}
_MEASURED_SAMPLING = (
    _sampling,
    "The metrics give the rate, cores and work. Workers and pools show only where they queue.",
    "Record a few minutes unsampled. Or give --workers and --connections.",
)


def run_checks(traffic: Traffic) -> dict[str, Check]:
    is_measured = traffic.spans.sampling_source == "measured"
    checks = _CHECKS | {"sampling": _MEASURED_SAMPLING} if is_measured else _CHECKS
    return {
        name: Check(*found, effect, cure) if (found := check(traffic)) else Check(0, "", "", "")
        for name, (check, effect, cure) in checks.items()
    }
