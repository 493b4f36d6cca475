"""A call tree for a graph of counters.

Counters do not show the order of calls. They are taken to follow each other, which queues most,
unless their times would not fit into their caller's.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy

from cloudrudder.metrics.calls import Edge
from cloudrudder.model.application.call_tree import (
    Application,
    Call,
    Compute,
    Endpoint,
    Group,
    Link,
    Mode,
    Wait,
    nearest_counts,
)
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.application.replica import Replica
from cloudrudder.model.fit.from_metrics.calls import call_time
from cloudrudder.model.fit.from_metrics.graph import Graph
from cloudrudder.model.fit.from_metrics.loads import Band
from cloudrudder.model.fit.from_metrics.use import Use

_WHOLE = 0.015
"""A count of calls that is this near to a whole number is one."""
_SAMPLES, _USUAL_VARIATION = 2000, 0.6
_TOO_LONG = 1.05

_Timed = tuple[float, Call | Wait]
"""A call, after the mean time that it takes."""


def outline(
    graph: Graph, uses: Mapping[str, Use], today: Band, quiet: Band
) -> tuple[Application, list[str]]:
    """With one replica for each service, whose work is all of its own time. And the services whose
    calls could be in another order."""
    endpoints, links, unordered = {}, list[Link](), list[str]()
    for name in graph.services:
        use, calls = uses[name], list[_Timed]()
        for peer, edge in graph.edges[name].items():
            counts, outer = _counts(use, edge, today), call_time(use, edge, quiet)
            if peer in graph.services:
                inner = _known_latency(uses[peer], quiet)
                calls.append((float(np.fmax(outer, inner)), Call((peer, ""), counts)))
                if outer > inner:
                    one_way = Distribution.erlang((outer - inner) / 2, 3)
                    links.append(Link((name, None), (peer, None), one_way))
            elif outer > 0:
                calls.append((outer, Wait(peer, _lognormal(outer, _USUAL_VARIATION), counts)))
        calls = [(seconds, call) for seconds, call in calls if call.mean_count > 0]
        if len(calls) > 1 or any(len(call.counts) > 2 for _, call in calls):
            unordered.append(name)

        latency = _known_latency(use, quiet)
        groups, waited = _ordered(calls, latency)
        percentiles = None if calls else use.percentiles(quiet.windows)
        variation = percentiles.variation if percentiles else _USUAL_VARIATION
        own = Compute(_lognormal(max(latency - waited, 0.01 * latency), variation))
        outside = graph.outside.get(name, np.zeros(len(use.total)))
        rate, is_entry = (
            float(np.nan_to_num(use.mean(outside, today.windows))),
            name in graph.entries,
        )
        endpoints[name, ""] = Endpoint((own, *groups), rate * is_entry, rate * (not is_entry))
    replicas = tuple(
        Replica(name, name, cores=math.inf, cores_source="assumed") for name in graph.services
    )
    return Application(replicas, endpoints, tuple(links)), unordered


def _counts(caller: Use, edge: Edge, band: Band) -> tuple[float, ...]:
    served = caller.mean(caller.total, band.windows)
    count = caller.mean(np.nan_to_num(edge.rate), band.windows) / served if served > 0 else 0.0
    return nearest_counts(round(count) if abs(count - round(count)) < _WHOLE * count else count)


def _known_latency(use: Use, band: Band) -> float:
    known = (use.latency(band.windows), use.latency(use.total > 0))
    return next((one for one in known if one > 0), 1e-6)


def _ordered(calls: list[_Timed], latency: float) -> tuple[list[Group], float]:
    """The groups, and roughly for how long they are waited for."""

    def longest(timed: _Timed) -> float:
        return (1 - timed[1].counts[0]) * timed[0]

    def group(mode: Mode, members: list[_Timed]) -> list[Group]:
        return [Group(mode, tuple(call for _, call in members))] if members else []

    unawaited = group("async", [one for one in calls if longest(one) > _TOO_LONG * latency])
    awaited = [one for one in calls if longest(one) <= _TOO_LONG * latency]
    in_turn = sum(seconds * call.mean_count for seconds, call in awaited)
    if in_turn <= latency or (len(awaited) == 1 and len(awaited[0][1].counts) <= 2):
        return [*unawaited, *(Group("sequential", (call,)) for _, call in awaited)], in_turn
    return [*unawaited, *group("parallel", awaited)], min(1.2 * max(map(longest, awaited)), latency)


def _lognormal(mean: float, variation: float) -> Distribution:
    """The simulation draws from its samples. The fluid model has up to three phases."""
    scores = np.random.default_rng(0).permutation(
        scipy.special.ndtri((np.arange(_SAMPLES) + 0.5) / _SAMPLES)
    )
    samples = np.exp(math.sqrt(math.log1p(variation)) * scores)
    phases = Distribution.with_spread(mean, math.sqrt(max(variation, 1 / 3)))
    return replace(phases, samples=samples * mean / samples.mean())
