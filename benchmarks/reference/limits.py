"""Where an application saturates, and its true capacity, from independent simulated hours."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

from benchmarks.reference.system import Application, Peer
from benchmarks.reference.truth import Reference

_HOUR = 3600
_HOURS, _HOURS_WITH_RETRIES = 5, 10
_SATURATING_CLIENTS, _SATURATING_REQUESTS = 200, 50_000


@dataclass(frozen=True)
class Steady:
    """Means over the hours that did not tip over. Infinite, and 1, if more than one in ten did."""

    p95: float
    failed: float


def _retries(application: Application) -> bool:
    peers = [peer for service in application.services for peer in service.peers.values()]
    return any(peer.attempts > 1 for peer in [application.outside, *peers])


def steady(reference: Reference, application: Application, rate: float, hours: int = 0) -> Steady:
    hours = hours or (_HOURS_WITH_RETRIES if _retries(application) else _HOURS)
    kept, tipped = [], 0
    for hour in range(hours):
        truth = reference.run(application.at(rate, {}), round(_HOUR * rate), hour)
        if not truth.has_tipped:
            kept.append(truth)
        elif (tipped := tipped + 1) > hours / 10:
            return Steady(math.inf, 1.0)
    return Steady(fmean(one.p95 for one in kept), fmean(one.failed for one in kept))


def _highest(holds: Callable[[float, int], bool], ceiling: float) -> float:
    """To 1% of `ceiling`: bisection on single hours, then steps from there on all the hours."""
    low, high = 0, 100
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle / 100 * ceiling, 1) else (low, middle)
    while low > 0 and not holds(low / 100 * ceiling, 0):
        low -= 1
    while low < 100 and holds((low + 1) / 100 * ceiling, 0):
        low += 1
    return low / 100 * ceiling


def saturating_rate(reference: Reference, application: Application) -> float:
    """The rate that is 100% busy.

    It is what the application serves to 200 clients that never pause, with no timeout and no bound
    on a queue. If retries tip it over below that, it is the highest rate at which they do not.
    """
    services = [
        replace(
            service,
            hosts=[replace(host, queue=math.inf) for host in service.hosts],
            peers={name: Peer(peer.connections) for name, peer in service.peers.items()},
        )
        for service in application.services
    ]
    pressed = replace(
        application, services=services, outside=Peer(), clients=_SATURATING_CLIENTS, think=0.0
    )
    most = reference.run(pressed, _SATURATING_REQUESTS).throughput
    if not _retries(application):
        return most
    return _highest(
        lambda rate, hours: steady(reference, application, rate, hours).failed < 1, most
    )


def true_capacity(
    reference: Reference, application: Application, limit: float, saturating: float
) -> float:
    """The highest rate whose p95 is within the limit, to half a percent of `saturating`."""
    highest = _highest(
        lambda rate, hours: steady(reference, application, rate, hours).p95 <= limit, saturating
    )
    return min(highest + saturating / 200, saturating)
