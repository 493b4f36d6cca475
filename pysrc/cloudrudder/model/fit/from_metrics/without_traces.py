"""The start of a fit to metrics alone, and what such a model says that it cannot know."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from cloudrudder.errors import InputError, listing, option
from cloudrudder.metrics.metrics import Metrics
from cloudrudder.metrics.services import GivenWorkloads, Service, counted_services
from cloudrudder.model.engine.answers import FIGURES
from cloudrudder.model.fit.from_metrics.failures import with_failures
from cloudrudder.model.fit.from_metrics.graph import Graph, find_graph
from cloudrudder.model.fit.from_metrics.loads import Loads, find_loads
from cloudrudder.model.fit.from_metrics.outline import outline
from cloudrudder.model.fit.from_metrics.placing import at_rate, with_pods
from cloudrudder.model.fit.from_metrics.start import (
    Start,
    refuse_sampled_counts,
    todays_rows,
    without_trouble,
)
from cloudrudder.model.fit.from_metrics.use import Use, find_use, without_pods
from cloudrudder.model.fitted.estimate import Estimate, Recording
from cloudrudder.traces.requests.latency import Latency
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING


def without_traces(
    metrics: Metrics,
    workload: GivenWorkloads,
    entry: tuple[str, ...],
    service: tuple[str, ...],
    nodes: Mapping[str, float],
    with_given: Callable[[Estimate], Estimate],
) -> Start:
    timeline, services = metrics.timeline, counted_services(metrics, workload)
    _require_times_and_use(metrics, services)
    graph = find_graph(metrics, services, entry, service)
    uses = {
        name: find_use(timeline, one, graph.rate, {})
        if one.workloads
        else without_pods(timeline, one)
        for name, one in graph.services.items()
    }
    _require_requests(metrics, graph, uses)
    loads = find_loads(timeline.edges, graph.rate, np.ones(len(graph.rate), bool))
    loads = without_trouble(loads, uses)
    rows, warnings = todays_rows(uses, loads)
    for name in [name for name in uses if name not in rows]:  # no use is known where it matters
        uses[name] = without_pods(timeline, replace(graph.services[name], workloads=()))
        rows[name] = [0]
    counts = [one.requests for one in graph.services.values() if one.requests]
    if all(one.producer.is_of_spans for one in counts):
        refuse_sampled_counts(uses, loads, lambda s: uses[s].latency(loads.today.windows), metrics)

    application, unordered = outline(graph, uses, loads.today, loads.quiet)
    estimate = with_given(
        with_pods(at_rate(Estimate(application), loads.peak), uses, rows, {}, loads)
    )
    recording = _recording(loads, (*_unknowns(unordered, uses), *graph.warnings, *warnings))
    recording = with_failures(recording, estimate.application, uses, loads)
    return Start(
        replace(estimate, recording=recording), metrics, loads, uses, rows, graph.edges, nodes
    )


def _require_times_and_use(metrics: Metrics, services: Mapping[str, Service]) -> None:
    counts = [one.requests for one in services.values() if one.requests]
    if not any(one.is_timed for one in counts):
        raise InputError(
            f"{metrics.source}: nothing there times requests, so a model needs traces too. Without "
            "them it takes the request metrics of Istio or OpenTelemetry."
        )
    if not any(one.workloads for one in services.values()):
        pairing = f"Pair them, as in {option('workload', {next(iter(services)): 'NAME'})}"
        cure = pairing if metrics.workloads else "Scrape the kubelet's cAdvisor"
        raise InputError(
            f"{metrics.source}: it has no processor use for any of {listing(services)}. {cure}."
        )


def _require_requests(metrics: Metrics, graph: Graph, uses: Mapping[str, Use]) -> None:
    if untimed := [name for name in graph.entries if not uses[name].latency(graph.rate > 0) > 0]:
        raise InputError(
            f"{metrics.source}: nothing times the requests to {listing(untimed)}. Keep their "
            "histograms, or fit traces."
        )
    if (count := float(np.nansum(graph.rate * metrics.timeline.seconds))) < FEWEST_PER_RECORDING:
        raise InputError(
            f"{metrics.source}: {count:,.0f} requests from {metrics.period} are too few to fit. "
            "Take a longer period."
        )


def _unknowns(unordered: list[str], uses: Mapping[str, Use]) -> list[str]:
    order = f"the order of the calls from {listing(unordered)}, " if unordered else ""
    warnings = [
        f"This model is from metrics alone. They do not show {order}how operations differ, bursts "
        "shorter than a scrape, or timeouts that no call has reached. Its intervals are wider for "
        "that. Even sampled traces would add the call tree."
    ]
    if lacking := [name for name, one in uses.items() if not one.service.workloads]:
        warnings.append(
            f"The metrics have no processor use for {listing(lacking)}. If it is there under "
            f"another name, give {option('workload', {lacking[0]: 'NAME'})}"
        )
    return warnings


def _recording(loads: Loads, warnings: tuple[str, ...]) -> Recording:
    """Calibration fills in its latency."""
    requests, seconds = float(loads.counts.sum()), float(loads.seconds[loads.counts > 0].sum())
    return Recording(
        requests=round(requests),
        seconds=seconds,
        sample_rate=1.0,
        latency=Latency(*[math.nan] * len(FIGURES)),
        fitted_latency=None,
        utilization=(),
        alternatives=(),
        warnings=warnings,
        rates=(requests / seconds,),
        busiest_rate=loads.peak,
    )
