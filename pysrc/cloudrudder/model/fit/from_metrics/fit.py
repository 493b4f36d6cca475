"""A fit with metrics. Traces, or else counters, give the call tree; metrics give its numbers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import listing, option
from cloudrudder.model.fit.from_metrics.back_test import back_tested, missed
from cloudrudder.model.fit.from_metrics.calibration import calibrated
from cloudrudder.model.fit.from_metrics.calls import timed_dependencies, with_retries
from cloudrudder.model.fit.from_metrics.curves import (
    find_peers,
    latencies_by_band,
)
from cloudrudder.model.fit.from_metrics.failures import with_failing_pods
from cloudrudder.model.fit.from_metrics.growth import Growth, Limit, Scene
from cloudrudder.model.fit.from_metrics.loads import Loads
from cloudrudder.model.fit.from_metrics.matching import Target, matched
from cloudrudder.model.fit.from_metrics.placing import as_in, counted_visits
from cloudrudder.model.fit.from_metrics.processors import (
    is_held_by_something_else,
    service_work,
    with_nodes,
    with_processors,
)
from cloudrudder.model.fit.from_metrics.scenes import find_growths
from cloudrudder.model.fit.from_metrics.slots import has_limit, with_slots
from cloudrudder.model.fit.from_metrics.start import Start
from cloudrudder.model.fit.from_metrics.visits import simulated_latencies
from cloudrudder.model.fit.from_metrics.work import Work, find_work, with_other_code
from cloudrudder.model.fit.from_metrics.yardstick import Yardstick
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.fitted.history import History, HistoryTest
from cloudrudder.model.predict.warnings import said_once

_HIGHER = 1.15
_MOST_CHECKED, _CLEARLY_LESS = 4, 0.7
_DOUBT_AFTER_A_MISS = 0.4
"""The part by which a predicted change is uncertain."""


@dataclass(frozen=True, eq=False)
class _Fitted:
    estimate: Estimate
    """Not yet calibrated."""
    yardstick: Yardstick
    limits: list[Limit]
    processor_shares: dict[str, float]
    warnings: list[str]


def with_metrics(start: Start, *, back_test: bool) -> Estimate:
    loads = _of_todays_code(start)
    fitted = _fitted(start, loads)
    estimate = calibrated(start, fitted.estimate, fitted.yardstick, loads, is_traced=True)
    recording = estimate.recording
    assert recording

    def fit_on(quiet: Loads) -> tuple[Estimate, Yardstick]:
        own = _fitted(start, quiet)
        return calibrated(start, own.estimate, own.yardstick, quiet, is_traced=False), own.yardstick

    test = back_tested(fitted.estimate, fitted.yardstick, loads, fit_on) if back_test else None
    warnings, trend = _history_warnings(fitted, loads), recording.trend
    if test and not test.holds:
        warnings.insert(0, missed(test, has_found_limit=bool(fitted.limits)))
        trend = trend and replace(trend, doubt=_DOUBT_AFTER_A_MISS)
    first = recording.warnings[: len(recording.odd)]
    recording = replace(
        recording,
        history=_history(start, fitted, loads, test),
        trend=trend,
        warnings=said_once([*first, *warnings, *fitted.warnings, *recording.warnings]),
    )
    return replace(estimate, recording=recording)


def _of_todays_code(start: Start) -> Loads:
    """Without the hours before a deploy that changed the work."""
    loads = start.loads
    is_other = np.zeros(len(loads.rate), bool)
    for work in _works(start, loads).values():
        is_other |= with_other_code(work, loads)
    if (loads.today.windows & ~is_other).any():
        return loads.only(~is_other)
    return loads.only(~is_other | loads.today.windows)


def _fitted(start: Start, loads: Loads) -> _Fitted:
    start = _with_timed_dependencies(start, loads)
    works = _works(start, loads)
    scenes, growths = find_growths(start, loads, works)
    fitted = _built(start, loads, works, scenes, growths)
    # Each limit was found by a formula, and by itself. Two may stand for the same queue.
    for limit in fitted.limits[::-1][:_MOST_CHECKED]:
        fewer = growths | {limit.service: replace(growths[limit.service], limit=None)}
        without = _built(start, loads, works, scenes, fewer)
        if _miss(without, limit, loads) < _CLEARLY_LESS * _miss(fitted, limit, loads):
            fitted, growths = without, fewer

    def simulate(estimate: Estimate) -> dict[str, Floats]:
        return simulated_latencies(as_in(estimate, works, loads.today), works)

    estimate, retries = with_retries(
        fitted.estimate, start.edges, start.uses, loads.today, simulate
    )
    estimate, failing = with_failing_pods(estimate)
    return replace(fitted, estimate=estimate, warnings=failing + retries + fitted.warnings)


def _built(
    start: Start,
    loads: Loads,
    works: Mapping[str, Work],
    scenes: Mapping[str, Scene],
    growths: Mapping[str, Growth],
) -> _Fitted:
    limits, quiet = [one.limit for one in growths.values() if one.limit], loads.quiet
    with_wait = {name for name, one in start.uses.items() if one.includes_queueing}
    with_wait |= {one.service for one in limits if one.kind == "workers"}  # or none had shown
    yardstick = Yardstick(start.uses, works, with_wait)
    estimate, warnings = with_processors(
        start.estimate, works, scenes, growths, start.metrics, loads
    )
    estimate = with_nodes(estimate, works, start.metrics, loads, start.nodes)
    limited = with_slots(estimate.application, scenes, growths)

    def target(service: str) -> Target:
        own_time = service_work(start.estimate.application, service)
        work, use = service_work(limited, service), start.uses[service]
        doubt = min(2 / math.sqrt(scenes[service].traced), 0.5)
        return Target(
            latency=use.latency(quiet.windows),
            percentiles=use.percentiles(quiet.windows) if start.is_blurred else None,
            peers=find_peers(limited, service, scenes[service].latencies),
            work=work,
            waiting=own_time - work if own_time - work > doubt * own_time else 0.0,
            doubt=doubt,
            has_limit=has_limit(limited, service),
        )

    targets = {service: target(service) for service in works}
    as_measured = partial(as_in, works=works, band=quiet)
    estimate, waiting = matched(
        replace(estimate, application=limited), targets, as_measured, with_wait
    )
    shares = {
        s: one.work / (one.work + waiting[s]) for s, one in targets.items() if works[s].is_known
    }
    return _Fitted(estimate, yardstick, limits, shares, warnings)


def _miss(fitted: _Fitted, limit: Limit, loads: Loads) -> float:
    """Of the simulation, in how much the mean latency of that service grows over the history."""
    yardstick, misses = fitted.yardstick, []
    for band in (loads.quiet, loads.bands[-1]):
        then = as_in(fitted.estimate, yardstick.works, band)
        simulated = simulated_latencies(then, yardstick.with_wait).get(limit.service, np.zeros(1))
        misses.append(float(simulated.mean()) - yardstick.uses[limit.service].latency(band.windows))
    return abs(misses[1] - misses[0])


def _with_timed_dependencies(start: Start, loads: Loads) -> Start:
    """Metrics have timed every call, and a sample of traces only a few."""
    if not start.is_blurred:
        return start
    application, factors = start.estimate.application, dict[tuple[str, str], float]()
    latencies, quiet = latencies_by_band(start.uses, loads), loads.bands.index(loads.quiet)
    for service, use in start.uses.items():
        if has_limit(application, service):  # then those times hold the wait for it
            continue
        peers = find_peers(application, service, latencies)
        timed = timed_dependencies(use, peers, start.edges.get(service, {}), loads)
        for peer in (one for one in peers if one.name in timed):
            factors[service, peer.name] = float(timed[peer.name][quiet]) / peer.delay
    scaled = application.with_faster_waits(
        lambda service, peer: 1 / factors.get((service, peer), 1)
    )
    return replace(start, estimate=replace(start.estimate, application=scaled))


def _works(start: Start, loads: Loads) -> dict[str, Work]:
    application, works = start.estimate.application, {}
    for service, rows in start.rows.items():
        use = start.uses[service]
        longest = np.fmax(use.latency(loads.counts > 0), service_work(application, service))
        work = find_work(use, rows, loads, float(longest))
        # The model's own count of visits must come to the measured use.
        ratio = counted_visits(use, start.loads.today, start.loads) / application.visits[service]
        work = replace(work, seconds=work.seconds * np.nan_to_num(ratio, nan=1))
        if start.is_blurred or not is_held_by_something_else(application, work):
            works[service] = work
    return works


def _history_warnings(fitted: _Fitted, loads: Loads) -> list[str]:
    warnings, rate, highest = [], fitted.estimate.application.rate, loads.bands[-1].rate
    if fitted.limits:
        warnings.append(
            f"Latency grows with the load as if there were {listing(map(str, fitted.limits))}, so "
            "the model has that. Means do not always tell one kind of limit from another: if you "
            f"know it, give {option('workers')}, {option('connections')} or {option('cores')}."
        )
    if uneven := [s for s, one in fitted.yardstick.works.items() if one.is_split_in_doubt]:
        warnings.append(
            f"The pods of {listing(uneven)} are unevenly busy, and the metrics do not count "
            "requests by pod. So slow pods cannot be told from those that are sent more, and other "
            "weights may be misjudged. Add k8s.pod.name to the connector's dimensions."
        )
    if highest > _HIGHER * rate:
        warnings.append(
            f"The model has the recording's rate, {rate:.3g} requests a second, but the history "
            f"has hours with {highest:.3g}. To plan for those, give "
            f"{option('rate', round(highest, 1))}."
        )
    return warnings


def _history(start: Start, fitted: _Fitted, loads: Loads, test: HistoryTest | None) -> History:
    used = np.flatnonzero(loads.counts)
    counts = filter(None, (one.service.requests for one in start.uses.values()))
    return History(
        since=float(loads.edges[used[0]]),
        until=float(loads.edges[used[-1] + 1]),
        producers=tuple(dict.fromkeys(one.producer.name for one in counts)),
        has_traces=start.has_traces,
        highest_rate=loads.bands[-1].rate,
        processor_shares=fitted.processor_shares,
        test=test,
    )
