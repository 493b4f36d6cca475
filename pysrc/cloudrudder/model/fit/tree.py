"""The visits and calls of the recording's window, numbered by replica and by endpoint."""

from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.application.call_tree import EndpointKey
from cloudrudder.model.application.names import Names
from cloudrudder.traces.columns import number_rows, rows_by_number
from cloudrudder.traces.requests.traffic import Traffic
from cloudrudder.traces.requests.visits import are_marked
from cloudrudder.traces.spans import Kind, Role, Spans
from cloudrudder.traces.statuses import IS_FAILURE

# Names that hold an id or a query would otherwise make an endpoint of every request.
_MOST_NAMES_PER_SERVICE = 30
_OTHER = "(other)"


@dataclass(frozen=True, eq=False)
class VisitTable:
    """Times are nanoseconds from the start of the recording."""

    replica: Ints
    endpoint: Ints
    start: Ints
    duration: Ints
    weight: Floats
    root: Ints
    elapsed: Floats
    """As in `Traffic`."""
    is_entry: Mask
    is_background: Mask
    is_refused: Mask
    """By an odd replica or a full queue, so its time is no work."""
    wanted: Ints
    """For a request that must be served, the entry's endpoint that serves its like. Else -1."""
    status: Ints
    """In its own view."""
    stand_in: Ints
    """Itself. Where a failure cut it short, a whole visit that shows what it would have done."""


@dataclass(frozen=True, eq=False)
class CallTable:
    """Each attempt has a row. `explain_failures` fills in the last five columns."""

    visit: Ints
    target: Ints
    """An endpoint's number, or that of an external name after the last endpoint."""
    peer: Ints
    """Among `Tree.peer_names`."""
    operation: Ints
    callee: Ints
    """The visit that served the call, or -1."""
    start: Ints
    """Nanoseconds from the start of the calling visit."""
    duration: Ints
    on_own_clock: Mask
    """Timed by the caller. Otherwise the times are the callee's."""
    is_message: Mask
    """Not waited for: a message, a mirror, or a call that was given up under no policy."""
    status: Ints
    """As the caller saw it, or else the callee."""
    is_retry: Mask
    is_simulated: Mask
    """A retry that the model makes by itself, so that it is no call of its own."""
    is_abandoned: Mask
    """The caller gave up, so `duration` is only a lower bound."""
    is_refused: Mask
    """By a full queue."""
    unseen: Ints
    """The nanoseconds that a wait would still have taken, had it not been given up."""

    @property
    def has_failed(self) -> Mask:
        return IS_FAILURE[self.status]


class External(NamedTuple):
    """What an untraced call is. The fields are those of a `Wait`."""

    name: str
    dependency: str
    is_failure: bool = False
    """It stands for failed calls to a traced service, and so has no slots."""

    @property
    def peer(self) -> str:
        return self.dependency or self.name


@dataclass(frozen=True, eq=False)
class Tree:
    replicas: list[tuple[str, str, str]]
    """The service, pool and name of each, in sorted order."""
    endpoints: list[EndpointKey]
    failed: frozenset[EndpointKey]
    """The endpoints of failed requests."""
    externals: list[External]
    peer_names: list[str]
    """The services in their order, and then the dependencies."""
    visits: VisitTable
    calls: CallTable
    resolution: int
    """The clock's step in nanoseconds."""

    @cached_property
    def names(self) -> Names:
        return Names(self.replicas)

    @cached_property
    def keys(self) -> list[tuple[str, str]]:
        """By replica: its service and its name."""
        return [(service, name) for service, _, name in self.replicas]

    @cached_property
    def is_failed(self) -> Mask:
        """By visit: whether it is part of a failed request."""
        return np.array([key in self.failed for key in self.endpoints])[self.visits.endpoint]

    @cached_property
    def visits_of(self) -> list[Ints]:
        """By endpoint."""
        return list(rows_by_number(self.visits.endpoint).values())

    @cached_property
    def service(self) -> Ints:
        """By replica: the position of its service in `names.services`."""
        sizes = [len(members) for members in self.names.services.values()]
        return np.repeat(np.arange(len(sizes)), sizes)


def build_tree(traffic: Traffic) -> Tree:
    spans, inside = traffic.spans, traffic.in_window
    rows, renumbered = traffic.visits.row[inside], np.cumsum(inside) - 1
    replica, replicas = spans.number_replicas(rows)

    made = inside[traffic.calls.visit]
    call_rows, visit = traffic.calls.row[made], renumbered[traffic.calls.visit[made]]
    callee = np.where(traffic.calls.callee[made] >= 0, renumbered[traffic.calls.callee[made]], -1)

    origin, durations = spans.start[0], spans.end - spans.start
    is_traced = callee >= 0

    operation = _common_names(spans.service[rows], spans.operation[rows])
    # Failed requests take other paths and times, so they get endpoints of their own.
    failed = traffic.is_failed_entry[traffic.visits.root[inside]].astype(np.int64)
    endpoint, firsts, level = _acyclic_endpoints(
        [spans.service[rows], operation, failed],
        traffic.visits.depth[inside],
        visit[is_traced],
        callee[is_traced],
    )
    endpoints = []
    for v in firsts:
        marks = (" (failed)" if failed[v] else "") + (f" (depth {level[v]})" if level[v] else "")
        endpoints.append((spans.names[spans.service[rows[v]]], _label(spans, operation[v]) + marks))

    target = np.where(is_traced, endpoint[callee], -1)
    # A call whose callee's span was lost counts like the others that its endpoint makes there.
    # So does one that failed on its way.
    is_unserved = ~is_traced & spans.failed[call_rows]
    usual = _usual_targets(spans, call_rows, endpoint[visit], target)
    target = np.where(traffic.calls.is_lost[made] | is_unserved, usual, target)
    external, externals = _number_externals(spans, call_rows[target < 0])
    called = target.copy()
    if (is_stray := is_unserved & (target < 0)).any():
        called[is_stray] = _usual_targets(spans, call_rows, spans.service[call_rows], target)[
            is_stray
        ]
    target[target < 0] = len(endpoints) + external
    by_target = [service for service, _ in endpoints] + [one.peer for one in externals]
    peer_names = list(dict.fromkeys([service for service, _, _ in replicas] + by_target))
    peer = np.array([peer_names.index(name) for name in by_target])[
        np.where(called < 0, target, called)
    ]

    is_client = np.isin(spans.kind[call_rows], (Kind.CLIENT, Kind.PRODUCER))
    is_message = np.isin(spans.kind[call_rows], (Kind.PRODUCER, Kind.CONSUMER))
    is_mirror = is_traced & are_marked(spans, traffic.visits, Role.MIRROR)[inside][callee]
    is_message |= is_mirror | (spans.role[call_rows] == Role.MIRROR)
    is_silent = is_traced & ~spans.failed[call_rows] & spans.failed[rows[callee]]
    is_entry, is_wanted = traffic.is_entry[inside], traffic.is_wanted[inside]
    like, _ = number_rows(spans.service[rows], operation)
    # What was refused before it got a name counts as the commonest entry.
    served_by = np.full(like.max() + 1, np.bincount(endpoint[is_entry], minlength=1).argmax())
    served_by[like[is_entry]] = endpoint[is_entry]
    odd = {(one.service, one.name) for one in traffic.odd}
    is_odd = np.array([(service, name) in odd for service, _, name in replicas])
    return Tree(
        replicas,
        endpoints,
        frozenset(key for key, v in zip(endpoints, firsts, strict=True) if failed[v]),
        externals,
        peer_names,
        VisitTable(
            replica,
            endpoint,
            spans.start[rows] - origin,
            durations[rows],
            traffic.weight[inside],
            renumbered[traffic.visits.root[inside]],
            traffic.elapsed[inside],
            is_entry,
            traffic.is_background[inside] & ~is_wanted,
            (traffic.is_refused & ~traffic.is_late)[inside] & is_odd[replica],
            np.where(is_entry, endpoint, np.where(is_wanted, served_by[like], -1)),
            spans.status[rows],
            stand_in=np.arange(len(rows)),
        ),
        CallTable(
            visit,
            target,
            peer,
            spans.operation[call_rows],
            callee,
            spans.start[call_rows] - spans.start[rows[visit]],
            durations[call_rows],
            on_own_clock=is_client & (~is_traced | (call_rows != rows[callee])),
            is_message=is_message,
            status=spans.status[np.where(is_silent, rows[callee], call_rows)],
            is_retry=np.zeros(len(visit), bool),
            is_simulated=np.zeros(len(visit), bool),
            is_abandoned=np.zeros(len(visit), bool),
            is_refused=np.zeros(len(visit), bool),
            unseen=np.zeros(len(visit), np.int64),
        ),
        resolution=spans.resolution,
    )


def _number_externals(spans: Spans, rows: Ints) -> tuple[Ints, list[External]]:
    peer = _common_names(spans.service[rows], spans.peer[rows])
    operation = _common_names(spans.service[rows], spans.operation[rows])
    numbers, firsts = number_rows(peer, operation)
    labels = ((_label(spans, peer[c]), _label(spans, operation[c])) for c in firsts)
    return numbers, [External(f"{called} {what}".strip(), called) for called, what in labels]


def _label(spans: Spans, code: int) -> str:
    return _OTHER if code < 0 else spans.names[code]


def _common_names(service: Ints, name: Ints) -> Ints:
    """`name`, with -1 in place of all but the most frequent ones of each service."""
    numbers, firsts = number_rows(service, name)
    order = np.lexsort((-np.bincount(numbers), service[firsts]))
    owners = service[firsts][order]
    rank = np.empty(len(firsts), np.int64)
    rank[order] = np.arange(len(order)) - np.searchsorted(owners, owners)
    return np.where(rank[numbers] < _MOST_NAMES_PER_SERVICE, name, -1)


def _acyclic_endpoints(
    columns: list[Ints], depth: Ints, callers: Ints, callees: Ints
) -> tuple[Ints, Ints, Ints]:
    """Number the endpoints. One that is on a circle of calls is split by its depth in the trace."""
    level = np.zeros(len(depth), np.int64)
    while True:
        endpoint, firsts = number_rows(*columns, level)
        _, edges = number_rows(endpoint[callers], endpoint[callees])
        graph: TopologicalSorter[int] = TopologicalSorter()
        for edge in edges:
            graph.add(int(endpoint[callers[edge]]), int(endpoint[callees[edge]]))
        try:
            graph.prepare()
        except CycleError as error:
            level = np.where(np.isin(endpoint, error.args[1]), depth, level)
        else:
            return endpoint, firsts, level


def _usual_targets(spans: Spans, rows: Ints, caller: Ints, target: Ints) -> Ints:
    """For each call, the target of a like call from the same endpoint that has one, else -1."""
    numbers, firsts = number_rows(caller, spans.operation[rows], spans.peer[rows])
    usual = np.full(len(firsts), -1)
    usual[numbers[target >= 0]] = target[target >= 0]
    return usual[numbers]
