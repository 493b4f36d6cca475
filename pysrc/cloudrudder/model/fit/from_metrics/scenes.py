"""Gathers what is measured of each service, and looks for its limit, callees first."""

from collections.abc import Mapping

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.fit.from_metrics.calls import timed_dependencies
from cloudrudder.model.fit.from_metrics.curves import (
    find_curves,
    find_peers,
    latencies_by_band,
    time_in_calls,
)
from cloudrudder.model.fit.from_metrics.growth import Growth, Scene, find_growth
from cloudrudder.model.fit.from_metrics.loads import Loads
from cloudrudder.model.fit.from_metrics.processors import usable_cores
from cloudrudder.model.fit.from_metrics.slots import has_limit
from cloudrudder.model.fit.from_metrics.start import Start
from cloudrudder.model.fit.from_metrics.work import Work


def find_growths(
    start: Start, loads: Loads, works: Mapping[str, Work]
) -> tuple[dict[str, Scene], dict[str, Growth]]:
    application, latencies = start.estimate.application, latencies_by_band(start.uses, loads)
    scenes, growths, unqueued = dict[str, Scene](), dict[str, Growth](), dict[str, Scene]()
    for service in filter(works.get, application.services_callees_first()):
        scene = scenes[service] = _scene(start, loads, works[service], latencies, dict(unqueued))
        is_limited = has_limit(application, service)
        growth = growths[service] = find_growth(scene, may_have_limit=not is_limited)
        has_shown_workers = growth.limit and growth.limit.kind == "workers"
        if not (scene.includes_queueing or is_limited or has_shown_workers):
            unqueued[service] = scene
    return scenes, growths


def _scene(
    start: Start,
    loads: Loads,
    work: Work,
    latencies: Mapping[str, Floats],
    callees: Mapping[str, Scene],
) -> Scene:
    application, use, service = start.estimate.application, work.use, work.use.service.name
    cores = [
        usable_cores(application.replicas[member], use.pods[row], start.metrics)
        for member, row in zip(application.names.services[service], work.rows, strict=True)
    ]
    percentiles = use.percentiles(loads.quiet.windows)
    peers = find_peers(application, service, latencies)
    return Scene(
        service=service,
        curves=find_curves(work, loads, time_in_calls(peers, start.uses)),
        cores=np.array(cores),
        peers=peers,
        latencies=latencies,
        variation=percentiles.variation if percentiles else 1.0,
        takes_turns=application.balancer(service).algorithm != "random",
        includes_queueing=use.includes_queueing,
        traced=start.traced * application.visits[service],
        timed=timed_dependencies(use, peers, start.edges.get(service, {}), loads),
        callees=callees,
    )
