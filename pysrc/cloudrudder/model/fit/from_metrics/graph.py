"""Who calls whom and how often, and what comes from outside, by counters alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, listing, option, unknown_name
from cloudrudder.metrics.calls import Edge, Edges, find_edges
from cloudrudder.metrics.metrics import Metrics
from cloudrudder.metrics.requests import Requests
from cloudrudder.metrics.services import Service

_FROM_OUTSIDE = 0.1
"""Of a service's requests. Counters of two ends differ by a little."""


@dataclass(frozen=True, eq=False)
class Graph:
    services: dict[str, Service]
    edges: Edges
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
    edges = find_edges(metrics.timeline, services)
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
        unknown = metrics.timeline.total([])
        edges[entries[0]] |= {
            n: Edge(_requests(services[n]).rate, unknown, unknown) for n in others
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
        rest = np.maximum(requests.whole_rate - inner, 0)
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
    if callee is None or edge.is_timed:
        return edge
    return replace(edge, present=edge.rate * _mean_latency(_requests(callee)))


def _break_circles(edges: Edges) -> list[str]:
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
