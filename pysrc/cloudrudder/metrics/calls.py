"""The calls from each service to its peers, as their producers count them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.metrics.producers import PRODUCERS, Producer
from cloudrudder.metrics.requests import Identity, Requests
from cloudrudder.metrics.series import Series, Timeline
from cloudrudder.metrics.services import Service
from cloudrudder.metrics.workloads import Workload

_FACTS = ("calls", "call seconds", "calls given up", "calls failed")
_MORE_FAILED = 1.5
_RARE = 0.002
"""Of the caller's requests. Such calls are of its start, or of a job that runs now and then."""


@dataclass(frozen=True, eq=False)
class Edge:
    """From one caller to one peer. Arrays are by window, and NaN where they are not known."""

    rate: Floats
    present: Floats
    """As the caller times them."""
    given_up: Floats
    """A second."""

    @property
    def is_timed(self) -> bool:
        return not np.isnan(self.present).all()


Edges = dict[str, dict[str, Edge]]
"""By caller and peer. A peer that is no service is a dependency."""


@dataclass(frozen=True, eq=False)
class Calls(Edge):
    """By one producer, under its names."""

    failed: Floats
    """At either end, where the producer does not say why."""
    producer: Producer
    caller: Identity
    callee: Identity


def find_calls(timeline: Timeline) -> list[Calls]:
    found = []
    for producer in PRODUCERS:
        by_ends = defaultdict[tuple[Identity, Identity], list[list[Series]]](
            lambda: [[] for _ in _FACTS]
        )
        for position, fact in enumerate(_FACTS):
            for one in timeline[f"{producer.name}: {fact}"]:
                ends = Identity.of(one, producer, "caller"), Identity.of(one, producer)
                by_ends[ends][position].append(one)
        for ends, series in by_ends.items():
            rate, seconds, given_up, failed = map(timeline.total, series)
            found.append(Calls(rate, producer.unit * seconds, given_up, failed, producer, *ends))
    return found


def find_edges(timeline: Timeline, services: Mapping[str, Service]) -> Edges:
    """Of the services whose requests are counted. A dependency that nothing times is left out."""
    counted = {name: one.requests for name, one in services.items() if one.requests}
    names = _Names({name: services[name] for name in counted})
    by_producer = defaultdict[tuple[str, str], dict[str, list[Calls]]](dict)
    for calls in find_calls(timeline):
        if (caller := names.service(calls.caller)) and calls.callee.name:
            peer = names.service(calls.callee, calls.caller.namespace) or calls.callee.name
            if peer != caller:
                by_producer[caller, peer].setdefault(calls.producer.name, []).append(calls)

    edges: Edges = {name: {} for name in counted}
    for (caller, peer), found in by_producer.items():
        ends = services[caller], counted[caller], counted.get(peer)
        edge = _best([_added(own, *ends) for own in found.values()])
        is_usual = np.nansum(edge.rate) > _RARE * np.nansum(counted[caller].rate)
        if is_usual and (peer in counted or edge.is_timed):
            edges[caller][peer] = edge
    return edges


class _Names:
    """All that a service may be called by at one end of a call."""

    def __init__(self, services: Mapping[str, Service]) -> None:
        self._namespaces = defaultdict[str, dict[str, set[str]]](dict)
        """By alias, and by the service that has it."""
        for name, service in services.items():
            ends: list[Workload | Identity] = [
                *service.workloads,
                *(one.identity for one in service.reports),
            ]
            aliases = {name, *(one.name for one in ends), *(pod.address for pod in service.pods)}
            for alias in aliases - {""}:
                self._namespaces[alias][name] = {one.namespace for one in ends}

    def service(self, end: Identity, near: str = "") -> str | None:
        """Its name may be an address, such as `api.shop.svc.cluster.local`."""
        first, _, rest = end.name.partition(".")
        namespace = end.namespace or rest.partition(".")[0] or near
        is_in_cluster = "." not in rest or ".svc" in rest
        aliases = [end.name, end.workload, *([first] if is_in_cluster else [])]
        found = next(filter(None, map(self._namespaces.get, aliases)), {})
        own = [name for name, namespaces in found.items() if namespace in namespaces]
        return next(iter(own or (() if end.workload else found)), None)


def _added(
    calls: list[Calls], caller: Service, requests: Requests, of_peer: Requests | None
) -> Edge:
    """Of one producer. One that works from spans misses as many of these as of the caller's."""
    of_spans = [one for one in caller.reports if one.producer.is_of_spans]
    sampled = Requests.best(requests.timeline, of_spans) if calls[0].producer.is_of_spans else None
    factor = requests.count / sampled.count if sampled else 1
    tables = np.array([(one.rate, one.present, one.given_up, one.failed) for one in calls])
    sums = np.where(np.isnan(tables).all(axis=0), np.nan, factor * np.nansum(tables, axis=0))
    rate, present, given_up, failed = sums
    if of_peer and np.nansum(failed) > _MORE_FAILED * (theirs := np.nansum(of_peer.failed)):
        # A call that failed, although its callee did not, was not waited for.
        given_up = failed * (1 - theirs / np.nansum(failed))
    return Edge(rate, present, given_up)


def _best(edges: list[Edge]) -> Edge:
    """The highest counts, since a proxy's own retries show at one end only."""
    rate = max((one.rate for one in edges), key=lambda own: float(np.nansum(own)))
    given_up = max((one.given_up for one in edges), key=lambda own: float(np.nansum(own)))
    timed = next((one for one in edges if one.is_timed), edges[0])
    scale = np.nansum(rate) / max(float(np.nansum(timed.rate)), 1e-300)
    return Edge(rate, timed.present * scale, given_up)
