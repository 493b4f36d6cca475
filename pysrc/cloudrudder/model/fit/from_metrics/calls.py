"""What the counters of calls add to a call tree: its dependencies' times, and its retries."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import listing, option
from cloudrudder.metrics.calls import Edge, Edges
from cloudrudder.model.application.call_policy import CallPolicy
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.fit.from_metrics.curves import Peer
from cloudrudder.model.fit.from_metrics.loads import Band, Loads
from cloudrudder.model.fit.from_metrics.use import Use
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.units import format_duration

_ALIKE = 1.5
"""The factor by which a sample of traces and a counter may differ on the same calls."""
_FEWEST_GIVEN_UP, _FEWEST_WINDOWS = 5, 3
_PASSED_ON = 0.6
"""A caller that fails for this part of the calls that it gives up does not try them again."""


def call_time(caller: Use, edge: Edge, band: Band) -> float:
    """The mean, as the caller times it, or NaN."""
    windows = band.windows if np.nansum(edge.rate[band.windows]) else edge.rate > 0
    windows = windows & ~np.isnan(edge.present)
    return caller.mean(edge.present, windows) / (caller.mean(edge.rate, windows) or math.nan)


def timed_dependencies(
    caller: Use, peers: list[Peer], edges: Mapping[str, Edge], loads: Loads
) -> dict[str, Floats]:
    """By name and band: the mean time of a call, where the metrics time the same calls."""
    found = {}
    for peer in (one for one in peers if one.delay > 0):
        named = [one for name, one in edges.items() if _host(name) == _host(peer.name)]
        if (edge := edges.get(peer.name, named[0] if len(named) == 1 else None)) and edge.is_timed:
            count = np.nansum(edge.rate * caller.seconds) / np.nansum(caller.total * caller.seconds)
            times = np.array([call_time(caller, edge, band) for band in loads.bands])
            is_same = times.min() / _ALIKE < peer.delay < times.max() * _ALIKE
            if is_same and 1 / _ALIKE < count / peer.calls < _ALIKE:
                found[peer.name] = times
    return found


def _host(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def with_retries(
    estimate: Estimate,
    edges: Edges,
    uses: Mapping[str, Use],
    today: Band,
    simulate: Callable[[Estimate], Mapping[str, Floats]],
) -> tuple[Estimate, list[str]]:
    """Calls that are given up without failing their caller are taken to be tried again, since that
    can bring a storm. Their timeout is the time that as many of today's calls outlast."""
    application = estimate.application
    shares = {
        (caller, peer): share
        for caller in edges.keys() & uses.keys() & application.peers.keys()
        for peer in _without_timeout(application, caller, edges[caller])
        if (share := _retried_share(uses[caller], edges[caller][peer], today))
    }
    if not shares:
        return estimate, []
    latencies, policies, found = simulate(estimate), dict(application.policies), []
    for (caller, peer), share in sorted(shares.items()):
        if peer in latencies:
            timeout = float(np.quantile(latencies[peer], 1 - share))
            known = policies.get((caller, peer), CallPolicy(attempts=2, may_try_more=True))
            policies[caller, peer] = replace(known, timeout=timeout, source="estimated")
            found.append(f"{caller} to {peer} after about {format_duration(timeout)}")
    warning = (
        f"The metrics show calls that are given up and seem to be tried again: {listing(found)}. "
        f"That can bring a storm, so the model has it. If you know better, give "
        f"{option('timeout')} and {option('attempts')}."
    )
    changed = replace(estimate, application=replace(application, policies=policies))
    return changed, [warning] if found else []


def _without_timeout(application: Application, caller: str, peers: Collection[str]) -> list[str]:
    return [
        peer
        for peer in peers
        if peer in application.peers[caller]
        and application.policies.get((caller, peer), CallPolicy()).timeout == math.inf
    ]


def _retried_share(caller: Use, edge: Edge, band: Band) -> float:
    """Of these calls. 0 if they are too few, or of one incident."""
    given_up = np.nan_to_num(edge.given_up * caller.seconds)[band.windows]
    if given_up.sum() < _FEWEST_GIVEN_UP or np.count_nonzero(given_up) < _FEWEST_WINDOWS:
        return 0.0
    failed = np.nansum((caller.failed * caller.seconds)[:, band.windows][:, given_up > 0])
    usual = caller.mean(np.nansum(caller.failed, axis=0), band.windows & ~(edge.given_up > 0))
    failed -= np.nan_to_num(usual) * caller.seconds[band.windows][given_up > 0].sum()
    if failed >= _PASSED_ON * given_up.sum():
        return 0.0
    return min(float(given_up.sum() / np.nansum((edge.rate * caller.seconds)[band.windows])), 0.5)
