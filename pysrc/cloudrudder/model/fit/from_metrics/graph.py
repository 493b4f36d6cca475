"""Who calls whom and how often, and what comes from outside, by counters alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, listing, option, unknown_name
from cloudrudder.metrics.metrics import Metrics
from cloudrudder.metrics.requests import Calls, Identity, Requests, find_calls
from cloudrudder.metrics.services import Service

_FROM_OUTSIDE = 0.1
"""Of a service's requests. Counters of two ends differ by a little."""
_RARE = 0.002


@dataclass(frozen=True, eq=False)
class Edge:
    """Arrays are by window."""

    rate: Floats
    present: Floats
    """As the caller times them, or NaN."""


@dataclass(frozen=True, eq=False)
class Graph:
    services: dict[str, Service]
    edges: dict[str, dict[str, Edge]]
    """By caller and peer. A peer that is no service is a dependency."""
    outside: dict[str, Floats]
    """By service: the rate that none of the others accounts for."""
    entries: list[str]
    warnings: list[str]

    @property
    def rate(self) -> Floats:
        """Of the entries. NaN in a gap."""
        return np.asarray(sum(self.outside[entry] for entry in self.entries))


def _requests(service: Service) -> Requests:
    assert service.requests
    return service.requests


def find_graph(
    metrics: Metrics, services: dict[str, Service], entry: Iterable[str], kept: Iterable[str]
) -> Graph:
    """`kept` are glob patterns of the services to keep. The others become dependencies."""
    services = {name: one for name, one in services.items() if one.requests}
    edges = _edges(metrics, services)
    for pattern in (patterns := list(kept)):
        if not any(fnmatchcase(name, pattern) for name in services):
            raise unknown_name(option("service"), "service", pattern, services)
    dropped = {
        n: one
        for n, one in services.items()
        if patterns and not any(fnmatchcase(n, p) for p in patterns)
    }
    services = {name: one for name, one in services.items() if name not in dropped}
    edges = {
        name: {peer: _timed(edge, dropped.get(peer)) for peer, edge in edges[name].items()}
        for name in services
    }
    entries, warnings = list(entry), []
    for name in entries:
        if name not in services:
            raise unknown_name(option("entry"), "service", name, services)

    if (
        len(services) > 1
        and not any(peer in services for own in edges.values() for peer in own)
        and not _names_callers(metrics)
    ):
        # A caller's latency includes its callees'.
        entries = entries or [
            max(services, key=lambda name: _mean_latency(_requests(services[name])))
        ]
        others = [name for name in services if name not in entries]
        edges[entries[0]] |= {
            n: Edge(_requests(services[n]).rate, metrics.timeline.total([])) for n in others
        }
        warnings.append(
            f"The metrics do not say who calls whom, so {entries[0]} is taken to call all of "
            f"{listing(others)} itself. Name the entry with {option('entry')}, and leave out what "
            f"it never reaches with {option('service')}."
        )
    warnings += _break_circles(edges)
    outside = {}
    for name, service in services.items():
        requests = _requests(service)
        inner = sum(np.nan_to_num(own[name].rate) for own in edges.values() if name in own)
        rest = np.maximum(np.where(requests.is_whole, requests.rate, np.nan) - inner, 0)
        if np.nansum(rest) > _FROM_OUTSIDE * np.nansum(requests.rate):
            outside[name] = rest
    called = {peer for own in edges.values() for peer in own}
    for name in entries:
        if name not in outside:
            callers = listing(caller for caller, own in edges.items() if name in own)
            raise InputError(
                f"{option('entry', name)}: only {callers} calls it. Name that, or leave it out "
                f"with {option('service')}."
            )
    entries = entries or [name for name in outside if name not in called] or list(outside)
    reached = _reached(edges, outside)
    return Graph(
        {n: services[n] for n in services if n in reached}, edges, outside, entries, warnings
    )


def _names_callers(metrics: Metrics) -> bool:
    return any("caller" in report.producer.labels for report in metrics.reports)


def _mean_latency(requests: Requests) -> float:
    return float(np.nansum(requests.present) / np.nansum(requests.rate))


def _timed(edge: Edge, callee: Service | None) -> Edge:
    if callee is None or not np.isnan(edge.present).all():
        return edge
    return replace(edge, present=edge.rate * _mean_latency(_requests(callee)))


def _edges(metrics: Metrics, services: Mapping[str, Service]) -> dict[str, dict[str, Edge]]:
    aliases = defaultdict[str, dict[str, set[str]]](dict)
    for name, service in services.items():
        namespaces = {one.namespace for one in service.workloads} | {
            one.identity.namespace for one in service.reports
        }
        own = [
            name,
            *(one.identity.name for one in service.reports),
            *(one.name for one in service.workloads),
        ]
        for alias in (*own, *(pod.address for pod in service.pods if pod.address)):
            aliases[alias][name] = namespaces

    def service_of(end: Identity, near: str = "") -> str | None:
        """Its name may be an address, such as `api.shop.svc.cluster.local`."""
        first, _, rest = end.name.partition(".")
        namespace = end.namespace or rest.partition(".")[0] or near
        is_in_cluster = not rest or "." not in rest or ".svc" in rest
        found = (
            aliases.get(end.name)
            or aliases.get(end.workload)
            or (is_in_cluster and aliases.get(first))
            or {}
        )
        own = [name for name, namespaces in found.items() if namespace in namespaces]
        return next(iter(own or (() if end.workload else found)), None)

    by_producer = defaultdict[tuple[str, str], dict[str, list[Calls]]](dict)
    for calls in find_calls(metrics.timeline):
        if (caller := service_of(calls.caller)) and calls.callee.name:
            peer = service_of(calls.callee, calls.caller.namespace) or calls.callee.name
            if peer != caller:
                by_producer[caller, peer].setdefault(calls.producer.name, []).append(calls)

    edges: dict[str, dict[str, Edge]] = {name: {} for name in services}
    for (caller, peer), found in by_producer.items():
        each = [_added(own, services[caller], metrics) for own in found.values()]
        best = max(each, key=lambda one: float(np.nansum(one.rate)))
        timed = next((one for one in each if not np.isnan(one.present).all()), best)
        present = timed.present * np.nansum(best.rate) / max(float(np.nansum(timed.rate)), 1e-300)
        is_known = peer in services or not np.isnan(present).all()
        if is_known and np.nansum(best.rate) > _RARE * np.nansum(_requests(services[caller]).rate):
            edges[caller][peer] = Edge(best.rate, present)
    return edges


def _added(calls: list[Calls], caller: Service, metrics: Metrics) -> Edge:
    """Of one producer. One that works from spans misses as many of these as of the caller's."""
    of_spans = [one for one in caller.reports if one.producer.is_of_spans]
    sampled = Requests.best(metrics.timeline, of_spans) if calls[0].producer.is_of_spans else None
    factor = _requests(caller).count / sampled.count if sampled else 1
    tables = np.array([(one.rate, one.present) for one in calls])
    return Edge(*np.where(np.isnan(tables).all(axis=0), np.nan, factor * np.nansum(tables, axis=0)))


def _break_circles(edges: dict[str, dict[str, Edge]]) -> list[str]:
    """The rarest call of each is taken to come from outside, so that it still adds its load."""
    broken = []
    while True:
        try:
            TopologicalSorter(edges).prepare()
        except CycleError as error:
            pairs = list(zip(error.args[1][1:], error.args[1], strict=False))
            caller, peer = min(pairs, key=lambda pair: np.nansum(edges[pair[0]][pair[1]].rate))
            del edges[caller][peer]
            broken.append(f"{caller} to {peer}")
        else:
            calls = f"the calls from {listing(broken)}"
            return [f"Services call in a circle, so {calls} only add load."] if broken else []


def _reached(edges: Mapping[str, Mapping[str, Edge]], starts: Iterable[str]) -> set[str]:
    reached, pending = set[str](), list(starts)
    while pending:
        reached.add(name := pending.pop())
        pending += [peer for peer in edges.get(name, ()) if peer not in reached]
    return reached
