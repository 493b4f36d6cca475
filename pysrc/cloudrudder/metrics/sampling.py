"""What part of the requests a recording holds, by the counters that saw them all."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.errors import InputError, option
from cloudrudder.metrics.metrics import Metrics
from cloudrudder.metrics.requests import Requests
from cloudrudder.metrics.services import Join, Service
from cloudrudder.traces.requests.entries import are_health_checks
from cloudrudder.traces.requests.traffic import Traffic, find_traffic
from cloudrudder.traces.spans import Spans
from cloudrudder.traces.times import SECOND, shown

_LEAST_COVERED = 0.5
_AS_GOOD_AS_ALL, _TOO_MANY = 0.9, 1.25
"""Of the counted requests. Windows and recordings do not begin and end together."""
_WITHIN_A_WINDOW = 0.97
_FEW = 10_000


class UncoveredError(InputError):
    """The metrics are of another time."""


@dataclass(frozen=True, eq=False)
class Counted:
    """A recording that says how it was sampled. Arrays are by window."""

    spans: Spans
    join: Join
    is_recorded: Mask
    rate: Floats
    """Of the entries. NaN where it is not known."""
    lost: float = 0.0
    """The part of the requests that is missing, where that is too small to be sampling."""
    is_verified: bool = True
    """Whether anything counted them that cannot have been behind the same sampler."""


def counted(spans: Spans, metrics: Metrics, join: Join) -> Counted:
    traffic, edges = find_traffic(spans), metrics.timeline.edges
    starts = spans.start[traffic.visits.row] / SECOND
    is_recorded = _recorded_windows(traffic, starts, metrics)

    def by_window(chosen: Mask, weights: Floats) -> Floats:
        return np.histogram(starts[chosen], edges, weights=weights[chosen])[0]

    entries = by_window(traffic.is_wanted, traffic.weight)
    if not (service := _best_counted(traffic, join)) or not service.requests:
        rate = np.where(is_recorded, entries / metrics.timeline.seconds, np.nan)
        return Counted(spans, join, is_recorded, rate, is_verified=bool(spans.sampling_source))
    requests = service.requests
    visits = _visits_to(traffic, service.name)
    if requests.producer.operation:
        visits &= ~are_health_checks(spans, traffic.visits.row)
    compared = _compared(is_recorded, requests, metrics, spans)
    real = float((requests.rate * metrics.timeline.seconds)[compared].sum())
    stated, seen = (
        by_window(visits, one)[compared].sum() for one in (traffic.weight, np.ones(len(starts)))
    )
    part = stated / real if real else math.inf

    is_behind_sampler = requests.producer.is_of_spans and real < _TOO_MANY * seen
    if is_behind_sampler and stated > _TOO_MANY * seen:
        join, part = _scaled(join, part), 1.0
    elif not seen or (part > _TOO_MANY + 4 / math.sqrt(seen) and seen > _TOO_MANY * real):
        raise InputError(
            f"{metrics.source}: it counts {real:,.0f} requests to {service.name} while the traces "
            f"hold {seen:,.0f}, so they are not of the same system. Check "
            f"{option('workload', {service.name: 'NAME'})}, {option('namespace')} and the clocks."
        )
    is_sampled = stated > seen or part < _AS_GOOD_AS_ALL
    rate = (join.services[service.name].requests or requests).rate
    rate = np.where(requests.is_whole, rate * entries[compared].sum() / stated, np.nan)
    is_verified = bool(spans.sampling_source) or not is_behind_sampler or stated > seen
    if spans.sampling_source == "given":
        return Counted(_with_doubt(spans, part, seen), join, is_recorded, rate)
    kept = np.nan_to_num(spans.kept, nan=1.0)
    if is_sampled and stated <= seen < _FEW:
        # The windows that were compared hold only some of the sample, with luck of their own.
        counted_rate = np.nanmean(rate[is_recorded])
        part = min(traffic.rate(traffic.is_wanted) / float(counted_rate), 1)
    if is_verified:
        kept = np.minimum(kept * part, 1) if is_sampled else kept
        spans = replace(spans, kept=kept, sampling_source="measured")
    lost = 0 if is_sampled or part > _WITHIN_A_WINDOW else 1 - part
    return Counted(spans, join, is_recorded, rate, lost, is_verified)


def _visits_to(traffic: Traffic, service: str) -> Mask:
    spans = traffic.spans
    return np.asarray(spans.service[traffic.visits.row] == spans.names.index(service))


def _best_counted(traffic: Traffic, join: Join) -> Service | None:
    """One that is not counted from spans, and of those the one with the most entries or visits."""

    def merit(service: Service) -> tuple[bool, int, int]:
        assert service.requests
        visits = _visits_to(traffic, service.name)
        is_independent = not service.requests.producer.is_of_spans
        entries = int((visits & traffic.is_entry).sum())
        return is_independent and bool(visits.any()), entries, int(visits.sum())

    return max((one for one in join.services.values() if one.requests), key=merit, default=None)


def _recorded_windows(traffic: Traffic, starts: Floats, metrics: Metrics) -> Mask:
    """Those that lie within its unbroken stretches, or else those that touch them."""
    edges, inside = metrics.timeline.edges, traffic.is_wanted
    order = np.argsort(starts[inside])
    # The traffic's own clock stands still in a break.
    elapsed = np.interp(edges, starts[inside][order], traffic.elapsed[inside][order])
    covered, gap = np.diff(elapsed), traffic.seconds / max(len(order), 1)
    is_within = covered >= np.maximum(_WITHIN_A_WINDOW * np.diff(edges) - 3 * gap, 1e-9)
    chosen = is_within if is_within.any() else covered > 0
    if covered.sum() < _LEAST_COVERED * traffic.seconds:
        raise _uncovered(metrics, traffic.spans)
    return np.asarray(chosen)


def _compared(is_recorded: Mask, requests: Requests, metrics: Metrics, spans: Spans) -> Mask:
    """A rate reaches a little beyond its window, so the first and the last are left out."""
    compared, seconds = is_recorded & requests.is_whole, metrics.timeline.seconds
    if seconds[compared].sum() < _LEAST_COVERED * seconds[is_recorded].sum():
        raise _uncovered(metrics, spans)
    inner = compared & np.pad(compared[:-2] & compared[2:], 1)[: len(compared)]
    return inner if 2 * inner.sum() >= compared.sum() else compared


def _uncovered(metrics: Metrics, spans: Spans) -> UncoveredError:
    return UncoveredError(
        f"{metrics.source}: the metrics cover less than half of the recording, which is from "
        f"{shown(spans.start[0])} to {shown(spans.end.max())}. Check for gaps, and that the server "
        f"still keeps that period, or cut the traces with {option('since')} and {option('until')}."
    )


def _scaled(join: Join, factor: float) -> Join:
    """Where the counters are made from the sampled spans, they lack the same part."""
    services = {
        name: replace(one, requests=replace(one.requests, factor=factor))
        for name, one in join.services.items()
        if one.requests and one.requests.producer.is_of_spans
    }
    return replace(join, services=join.services | services)


def _with_doubt(spans: Spans, part: float, seen: float) -> Spans:
    if abs(math.log(part)) <= math.log(_TOO_MANY) + 3 / math.sqrt(seen):
        return spans
    note = (
        f"By {option('sample_rate')}, the rate is {part:.2g} times what the metrics count. Leave "
        "it out to go by the metrics."
    )
    return replace(spans, notes=(*spans.notes, note))
