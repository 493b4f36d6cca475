"""Fits a model to a span table."""

import os.path
import shlex
from collections.abc import Mapping

import numpy as np

from cloudrudder.errors import InputError, listing
from cloudrudder.model.application import Application
from cloudrudder.model.caveats import fit_warnings
from cloudrudder.model.evidence import Evidence, Recording
from cloudrudder.model.fitting.calls import find_alternatives, fit_links
from cloudrudder.model.fitting.endpoints import EndpointFitter
from cloudrudder.model.fitting.replicas import ReplicaFitter
from cloudrudder.model.fitting.shapes import find_shapes
from cloudrudder.model.fitting.tree import build_tree
from cloudrudder.model.model import Model
from cloudrudder.model.predictor import Predictor
from cloudrudder.traces.latency import measured_latency
from cloudrudder.traces.spans import Spans
from cloudrudder.traces.summary import no_entries_advice
from cloudrudder.traces.traffic import find_traffic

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
    ours, theirs = replicas.fit(), replicas.fit_as_thesis()
    application = Application(ours.replicas, endpoints.fit(ours.work, keep_samples=True), links)
    thesis = Application(theirs.replicas, endpoints.fit(theirs.work, keep_samples=False), links)

    today = Predictor(application).predict(application.rate, application.shares, interval=False)
    measured = measured_latency(traffic.durations[traffic.is_entry])
    alternatives = find_alternatives(tree, shapes, np.bincount(tree.visits.endpoint))
    warnings = [*traffic.warnings, *link_warnings, *replicas.warnings()]
    warnings += fit_warnings(measured.p95, today.latency.p95 if today.latency else None)
    warnings += [
        f"Each request calls just one of {listing(services)}. If they are interchangeable, add "
        f"{group_flag(services)}"
        for services in alternatives
    ]
    recording = Recording(
        requests=requests,
        seconds=traffic.seconds,
        sample_rate=traffic.sample_rate,
        latency=measured,
        fitted_latency=today.latency,
        utilization=tuple(replica.utilization for replica in today.replicas.values()),
        alternatives=alternatives,
        warnings=tuple(warnings),
    )
    return Model(application, Evidence(recording, ours.draws, thesis))


def group_flag(services: tuple[str, ...]) -> str:
    """`--group backend=backend-v1,backend-v2`."""
    shared = os.path.commonprefix(services)  # noqa: RUF071 (these are names, not paths)
    name = shared if shared in services else shared.rpartition("-")[0] or shared or "pool"
    return "--group " + shlex.quote(f"{name}={','.join(services)}")
