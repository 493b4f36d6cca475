"""What each replica computed on: its cores, its processor limit, and a node that it shares.

Time that was lost to a limit or to a full node is taken out of the replica's clock. On that clock
it shares its own cores as any other does, so its work is recovered in the same way.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.model.application.extensions import ByHolder
from cloudrudder.model.application.limits import ByName
from cloudrudder.model.engine.fitting import Tenant
from cloudrudder.model.fit.cores import CoreCounts, Cores, Given, estimate_cores
from cloudrudder.model.fit.nodes import Alone, SharedNode, fit_node
from cloudrudder.model.fit.occupancy import Occupancy
from cloudrudder.model.fit.survey import Survey
from cloudrudder.model.fit.throttling import Throttling, find_throttling, scan_periods
from cloudrudder.traces.spans import Whereabouts
from cloudrudder.units import parse_number

_LEAST_GIVEN_LIMIT = 0.001
_COARSEST_CLOCK = 0.02
_FEWEST_FOR_PROOF, _FULLEST = 100, 0.8
_CONTRADICTION = 1.25
_LIKE_A_SIBLING = 1.1
"""A replica that used more than this many times a sibling's limit has another."""
_AS_GOOD_AS_ALL = 0.95
"""Of the cores: with this much proven, a limit could not matter."""


@dataclass(frozen=True)
class HostOptions:
    """As `fit` takes them."""

    cores: Mapping[str, float] | None
    share: ByHolder
    cpu_limit: ByName
    nodes: ByName

    def resolve(self, survey: Survey) -> "GivenHosts":
        tree, place = survey.tree, option("cpu_limit")
        limits = tree.names.by_replica(self.cpu_limit or {}, place, infinite=True)
        if min(limits.values(), default=math.inf) < _LEAST_GIVEN_LIMIT:
            raise InputError(f"{place}: give at least {_LEAST_GIVEN_LIMIT} cores.")
        return GivenHosts(
            Given.resolve(tree, self.cores, self.share),
            {tree.keys[replica]: limit for replica, limit in limits.items()},
            _node_sizes(self.nodes or {}, [one.node for one in _places(survey) if one.node]),
        )


@dataclass(frozen=True)
class GivenHosts:
    cores: Given
    limits: dict[tuple[str, str], float]
    """By service and replica."""
    nodes: dict[str, float]


@dataclass(frozen=True)
class Limit:
    """As a replica's `cpu_limit` and `cpu_limit_at_least`."""

    cores: float = math.inf
    at_least: float = 0.0


@dataclass(frozen=True, eq=False)
class Hosts:
    """Lists are by replica."""

    counts: CoreCounts
    """On clocks without the time that was lost."""
    as_recorded: CoreCounts
    """As if there were neither limits nor nodes."""
    limits: list[Limit]
    node_of: list[str]
    """Empty unless the node is in one of the tables below, which are an application's."""
    requests: Floats
    """On a full node, only their ratios show."""
    nodes: dict[str, float]
    nodes_at_least: dict[str, float]


class _Machine(NamedTuple):
    name: str
    """Empty for a replica that stalls, on no known node."""
    members: list[int]
    node: SharedNode


def estimate_hosts(survey: Survey, given: GivenHosts) -> Hosts:
    keys, places = survey.tree.keys, _places(survey)
    plain = estimate_cores(survey, given.cores)
    pairs = enumerate(zip(plain.occupancies, plain.cores, strict=True))
    readable = [] if survey.traffic.is_sampled else [i for i, pair in pairs if _is_readable(*pair)]
    throttled, proven = _find_limits(survey, given, plain, readable)
    shared = _fit_nodes(survey, given, plain, readable, throttled)
    counts = _without_lost_time(survey, given, plain, throttled, shared)

    limits = [Limit() for _ in keys]
    for siblings in survey.tree.names.services.values():
        found = [throttled[i] for i in siblings if i in throttled]
        for i in proven.keys() & siblings:
            if i in throttled:
                limits[i] = Limit(throttled[i].limit, throttled[i].low)
            elif found and proven[i] <= _LIKE_A_SIBLING * (usual := _median_limit(found)).cores:
                limits[i] = usual
            # Only a container has a limit, so elsewhere the cores are all that needs proof.
            elif places[i].node or places[i].namespace or places[i].workload:
                limits[i] = _unknown_limit(counts.occupancies[i], counts.cores[i], proven[i])
    limits = [
        Limit(given.limits[key]) if key in given.limits else limit
        for key, limit in zip(keys, limits, strict=True)
    ]

    nodes, at_least = {name: k for name, k in given.nodes.items() if k < math.inf}, {}
    requests = np.ones(len(keys))
    for name, members, node in shared:
        requests[members] = node.requests
        wanted = sum(counts.cores[i].count for i in members)
        if name not in given.nodes and node.cores < math.inf:
            nodes[name], at_least[name] = node.cores, node.low
        elif name not in given.nodes and node.low < _AS_GOOD_AS_ALL * wanted:
            at_least[name] = node.low
    node_of = [one.node if one.node in nodes or one.node in at_least else "" for one in places]
    warnings = _contradictions(survey, given, throttled, proven)
    counts = replace(counts, warnings=warnings + counts.warnings)
    return Hosts(counts, plain, limits, node_of, requests, nodes, at_least)


def _places(survey: Survey) -> list[Whereabouts]:
    """By replica."""
    return [survey.traffic.spans.whereabouts.get(key, Whereabouts()) for key in survey.tree.keys]


def _node_sizes(given: Mapping[str, float | str], known: list[str]) -> dict[str, float]:
    if given and not known:
        raise InputError(
            f"{option('nodes')}: the traces name no nodes. Record the resource attribute "
            "k8s.node.name, as the collector's k8sattributes processor does."
        )
    sizes = {n: parse_number(k, option("nodes", key=n), infinite=True) for n, k in given.items()}
    for name in sizes.keys() - {"*", *known}:
        raise unknown_name(option("nodes", key=name), "node", name, known)
    return (dict.fromkeys(known, sizes.pop("*")) if "*" in sizes else {}) | sizes


def _is_readable(occupancy: Occupancy, cores: Cores) -> bool:
    """Whether its intervals can show a host. A share law says by itself how it slows down."""
    is_plain = cores.count < math.inf and not occupancy.law.extension
    return is_plain and occupancy.clock_step <= _COARSEST_CLOCK


def _is_known(cores: Cores) -> bool:
    return cores.source == "given" or cores.workers is not None


def _find_limits(
    survey: Survey, given: GivenHosts, plain: CoreCounts, readable: list[int]
) -> tuple[dict[int, Throttling], dict[int, float]]:
    """By replica: the stalls of those that show any, and the cores that each was seen to use."""
    tree = survey.tree
    scans = {
        i: scan_periods(plain.occupancies[i], plain.cores[i].count)
        for i in readable
        if given.limits.get(tree.keys[i]) != math.inf
    }

    def find(i: int, *, is_expected: bool) -> Throttling | None:
        cores = plain.cores[i].count if _is_known(plain.cores[i]) else None
        return find_throttling(plain.occupancies[i], scans[i], cores, is_expected=is_expected)

    found = {i: find(i, is_expected=tree.keys[i] in given.limits) for i in scans}
    limited = {tree.service[i] for i, one in found.items() if one}
    for i in scans:
        if not found[i] and tree.service[i] in limited:
            found[i] = find(i, is_expected=True)
    return {i: one for i, one in found.items() if one}, {i: s.proven for i, s in scans.items()}


def _median_limit(found: list[Throttling]) -> Limit:
    return Limit(*np.median([(one.limit, one.low) for one in found], axis=0).tolist())


def _unknown_limit(occupancy: Occupancy, cores: Cores, proven: float) -> Limit:
    """A few ends leave some phase at which nothing is proven, but the load was carried."""
    if cores.source == "estimated":  # it was often full, and has shown what it gets then
        return Limit()
    load = float(occupancy.under_way(occupancy.profile.work(cores.count)).max())
    at_least = max(proven, load / _FULLEST, _LEAST_GIVEN_LIMIT)
    is_telling = (
        len(occupancy.rows) >= _FEWEST_FOR_PROOF and at_least < _AS_GOOD_AS_ALL * cores.count
    )
    return Limit(at_least=at_least) if is_telling else Limit()


def _fit_nodes(
    survey: Survey,
    given: GivenHosts,
    plain: CoreCounts,
    readable: list[int],
    throttled: dict[int, Throttling],
) -> list[_Machine]:
    places, groups, fitted = _places(survey), defaultdict[str | int, list[int]](list), []
    for i in readable:
        groups[places[i].node or i].append(i)
    for members in groups.values():
        name = places[members[0]].node
        if len(members) == 1 and name not in given.nodes and members[0] not in throttled:
            continue
        tenants, rows = [], []
        for i in members:
            one, cores, limited = plain.occupancies[i], plain.cores[i], throttled.get(i)
            stalls = limited.stalls if limited else np.empty((0, 2))
            tenants.append(Tenant(one.start, one.stop, one.classes, stalls))
            count, is_known = (limited.cores, True) if limited else (cores.count, _is_known(cores))
            steps = one.profile.work(count).mean() / one.clock_step
            rows.append((float(count), is_known, survey.tree.service[i], steps))
        alone = Alone(*map(np.array, zip(*rows, strict=True)))
        fitted.append(_Machine(name, members, fit_node(tenants, alone, given.nodes.get(name))))
    return fitted


def _without_lost_time(
    survey: Survey,
    given: GivenHosts,
    plain: CoreCounts,
    throttled: dict[int, Throttling],
    shared: list[_Machine],
) -> CoreCounts:
    intervals = survey.shapes.intervals
    start, stop = intervals.start.copy(), intervals.stop.copy()
    ranges = {i: (one.cores, one.cores) for i, one in throttled.items()}
    for _, members, node in shared:
        for i, lost in zip(members, node.lost, strict=True):
            rows = plain.occupancies[i].rows
            start[rows] -= lost[:, 0]
            stop[rows] = np.maximum(stop[rows] - lost[:, 1], start[rows])
            if node.cores < math.inf and not _is_known(plain.cores[i]):
                ranges.setdefault(i, (0, node.cores))
    if not ranges and (stop == intervals.stop).all():
        return plain
    shapes = replace(survey.shapes, intervals=replace(intervals, start=start, stop=stop))
    return estimate_cores(replace(survey, shapes=shapes), given.cores, ranges)


def _contradictions(
    survey: Survey, given: GivenHosts, throttled: dict[int, Throttling], proven: dict[int, float]
) -> list[str]:
    tree, warnings = survey.tree, []
    for i, used in proven.items():
        limit, label = given.limits.get(tree.keys[i]), tree.names.labels[i]
        seen = throttled[i].limit if i in throttled else used
        is_lower = i in throttled and limit and seen < limit / _CONTRADICTION
        if limit and (is_lower or seen > limit * _CONTRADICTION):
            verb = "stalls as if it had" if i in throttled else "was seen to compute on"
            warnings.append(
                f"{label} is given a limit of {limit:g} cores, but {verb} {seen:.2g}. Leave out "
                "its --cpu-limit to go by the traces."
            )
    return warnings
