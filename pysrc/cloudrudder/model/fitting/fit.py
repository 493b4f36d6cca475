"""Fits a model to a span table."""

import os.path
import shlex
from collections.abc import Mapping

from cloudrudder.errors import InputError, listing
from cloudrudder.model.application import Application
from cloudrudder.model.caveats import fit_warnings
from cloudrudder.model.estimate import Estimate, Recording
from cloudrudder.model.fitting.endpoints import EndpointFitter
from cloudrudder.model.fitting.links import fit_links
from cloudrudder.model.fitting.replicas import FittedReplicas, ReplicaFitter
from cloudrudder.model.fitting.routing import find_alternatives, routing_warnings
from cloudrudder.model.fitting.shapes import find_shapes
from cloudrudder.model.fitting.tree import build_tree
from cloudrudder.model.model import Model
from cloudrudder.model.predictor import Predictor
from cloudrudder.traces.latency import measured_latency
from cloudrudder.traces.spans import Spans
from cloudrudder.traces.summary import no_entries_advice
from cloudrudder.traces.traffic import Traffic, find_traffic

_FEWEST_REQUESTS = 5


def fit(spans: Spans, *, cores: Mapping[str, float] | None = None) -> Model:
    """Fit a model to what `read_traces` gave.

    Args:
        spans: A recording at one steady load.
        cores: Core counts that you know, by service, pool or replica. The others are estimated.
    """
    if not isinstance(spans, Spans):
        raise InputError("fit takes a span table. Call fit(read_traces(files)).")
    traffic = find_traffic(spans)
    requests = int(traffic.is_entry.sum())
    if requests == 0:
        raise InputError(f"{spans.source}: {no_entries_advice(traffic)}")
    if requests < _FEWEST_REQUESTS or traffic.seconds < 1e-6:
        raise InputError(
            f"{spans.source}: {requests} request{'s' * (requests > 1)} over {traffic.seconds:.3g} "
            "s is too little to fit. Record a few minutes of traffic, ideally some thousands of "
            "requests."
        )

    tree = build_tree(traffic)
    shapes = find_shapes(tree)
    replicas = ReplicaFitter(traffic, tree, shapes.intervals, cores or {})
    endpoints = EndpointFitter(tree, shapes, traffic.seconds)
    links, link_warnings = fit_links(tree, shapes)
    alternatives = find_alternatives(tree, shapes)
    warnings = [*traffic.warnings, *link_warnings, *routing_warnings(tree)]
    warnings += map(_grouping_advice, alternatives)

    def estimate(fitted: FittedReplicas, *, keep_samples: bool) -> Estimate:
        steps = endpoints.fit(fitted.work, keep_samples=keep_samples)
        application = Application(fitted.replicas, steps, links)
        recording = _recording(traffic, application, alternatives, warnings + fitted.warnings)
        return Estimate(application, recording, fitted.draws)

    return Model(
        {
            "fluid": estimate(replicas.fit(), keep_samples=True),
            "thesis": estimate(replicas.fit_as_thesis(), keep_samples=False),
        }
    )


def _recording(
    traffic: Traffic,
    application: Application,
    alternatives: tuple[tuple[str, ...], ...],
    warnings: list[str],
) -> Recording:
    today = Predictor(Estimate(application)).predict(application.rate, application.shares)
    measured = measured_latency(traffic.durations[traffic.is_entry])
    misfit = fit_warnings(measured.p95, today.latency.p95 if today.latency else None)
    return Recording(
        requests=int(traffic.is_entry.sum()),
        seconds=traffic.seconds,
        sample_rate=traffic.sample_rate,
        latency=measured,
        fitted_latency=today.latency,
        utilization=tuple(replica.utilization for replica in today.replicas.values()),
        alternatives=alternatives,
        warnings=(*warnings, *misfit),
    )


def _grouping_advice(services: tuple[str, ...]) -> str:
    return (
        f"Each request calls just one of {listing(services)}. If they are interchangeable, add "
        f"{group_flag(services)}"
    )


def group_flag(services: tuple[str, ...]) -> str:
    """`--group backend=backend-v1,backend-v2`."""
    shared = os.path.commonprefix(services)  # noqa: RUF071 (these are names, not paths)
    name = shared if shared in services else shared.rpartition("-")[0] or shared or "pool"
    return "--group " + shlex.quote(f"{name}={','.join(services)}")
