"""Sets what the processor does not explain, so that each service is as slow as its metrics say.

That is the time for which it waits without computing, its dependencies' times as far as a sample
leaves them in doubt, and the spread of its own time. A simulation finds them, since parallel calls
and queues leave no formula.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.application.call_tree import Application, Compute, Group, Wait
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.engine.network import routes
from cloudrudder.model.fit.from_metrics.curves import Peer
from cloudrudder.model.fit.from_metrics.histograms import Percentiles
from cloudrudder.model.fit.from_metrics.visits import simulated_latencies
from cloudrudder.model.fitted.call_counts import with_last_call
from cloudrudder.model.fitted.estimate import Estimate

_ROUNDS, _DAMPING = 5, 0.8
_NOISE = 0.025
"""Of a latency. A smaller miss is the simulation's own."""
_LEAST_DELAY = 0.2
_POWERS = (0.3, 2.2)


@dataclass(frozen=True)
class Target:
    """Of one service. Times are seconds for a visit."""

    latency: float
    """NaN where nothing times it."""
    percentiles: Percentiles | None
    """None where the shape of its times is to stay."""
    peers: list[Peer]
    work: float
    waiting: float
    """The first guess."""
    doubt: float
    """The part by which that and its dependencies' times may be off."""
    has_limit: bool
    """Then its recorded times may hold a wait which the model makes by itself."""


@dataclass(frozen=True)
class _Knobs:
    extra: float = 0.0
    """Seconds to add to a visit."""
    power: float = 1.0
    """To which its own times are raised, at the same mean."""


@dataclass(frozen=True)
class _Times:
    """Where a service's extra time goes."""

    waiting: float
    delays: float = 1.0
    links: float = 1.0
    """Factors, as the one before."""
    extra: float = 0.0
    """As much of it as had room."""


def waiting_name(service: str) -> str:
    return f"{service} (not computing)"


def matched(
    estimate: Estimate,
    targets: Mapping[str, Target],
    as_measured: Callable[[Estimate], Estimate],
    with_wait: Collection[str],
) -> tuple[Estimate, dict[str, float]]:
    """With each service's waiting. `as_measured` gives the setting at which the targets held."""
    application, knobs = estimate.application, dict.fromkeys(targets, _Knobs())
    links = {
        service: _link_seconds(application, service, one.peers) for service, one in targets.items()
    }

    def times() -> dict[str, _Times]:
        return {s: _shared_out(targets[s], links[s], one.extra) for s, one in knobs.items()}

    for _ in range(_ROUNDS if any(one.latency > 0 for one in targets.values()) else 0):
        current, moved = _applied(estimate, times(), knobs), dict[str, float]()
        simulated, is_done = simulated_latencies(as_measured(current), with_wait), True
        for service in filter(targets.get, application.services_callees_first()):
            target, own, latencies = targets[service], knobs[service], simulated.get(service)
            if latencies is None or not target.latency > 0:
                continue
            of_callees = sum(peer.surely * moved.get(peer.name, 0) for peer in target.peers)
            miss = max(target.latency - float(latencies.mean()) - of_callees, -0.4 * target.latency)
            step = (
                miss * (_DAMPING if target.has_limit else 1)
                if abs(miss) > _NOISE * target.latency
                else 0
            )
            new = _shared_out(target, links[service], own.extra + step)
            knobs[service] = _Knobs(new.extra, _power(target, own.power, new.waiting, latencies))
            moved[service] = of_callees + new.extra - own.extra
            is_done &= new.extra == own.extra and abs(knobs[service].power - own.power) < 0.03
        if is_done:
            break
    final = times()
    return _applied(estimate, final, knobs), {s: one.waiting for s, one in final.items()}


def _link_seconds(application: Application, service: str, peers: list[Peer]) -> float:
    by_peer = {
        link.callee[0]: link.delay.mean
        for link in application.links[::-1]
        if link.caller[0] == service
    }
    return sum(2 * peer.surely * by_peer.get(peer.name, 0) for peer in peers)


def _shared_out(target: Target, links: float, extra: float) -> _Times:
    """First within the doubt. More is waiting. Less comes off the waiting, and then the links."""
    delays = sum(peer.calls * peer.delay for peer in target.peers if peer.delay > 0)
    soft = delays + target.waiting
    factor = 1 + float(np.clip(extra / soft, -target.doubt, target.doubt)) if soft else 1.0
    left = extra - (factor - 1) * soft
    waiting = max(target.waiting * factor + left, 0)
    left -= waiting - target.waiting * factor
    of_links = max(left, -links)
    of_delays = max(left - of_links, (_LEAST_DELAY - factor) * delays) if target.has_limit else 0
    return _Times(
        waiting if waiting > _NOISE * np.fmax(target.latency, target.work) else 0.0,
        factor + (of_delays / delays if delays else 0),
        max(1 + of_links / links, 1e-3) if links else 1.0,
        extra - left + of_links + of_delays,
    )


def _power(target: Target, power: float, waiting: float, latencies: Floats) -> float:
    """By the p95 over the median. A service whose calls make its latency keeps its own."""
    own = (target.work + waiting) / target.latency
    if not target.percentiles or len(target.percentiles.levels) < 2 or own < 0.2:
        return power
    ordered = np.sort(latencies)
    figures = np.maximum(np.quantile(ordered, [0.5, 0.95]), 1e-9)
    wanted, now = (
        math.log(high / low) for low, high in (target.percentiles.bent(ordered, figures), figures)
    )
    return float(
        np.clip(power * (max(wanted, 0.02) / max(now, 0.02)) ** min(1 / own, 1.5), *_POWERS)
    )


def _applied(
    estimate: Estimate, times: Mapping[str, _Times], knobs: Mapping[str, _Knobs]
) -> Estimate:
    def spread(service: str, step: Compute) -> Compute:
        if (power := knobs.get(service, _Knobs()).power) == 1:
            return step
        return Compute(None, {name: _raised(time, power) for name, time in step.by_replica.items()})

    def speed(service: str, _: str) -> float:
        return 1 / times[service].delays if service in times else 1

    application = estimate.application.with_computes(spread).with_faster_waits(speed)
    links = tuple(
        replace(link, delay=link.delay.faster(1 / own.links))
        if (own := times.get(link.caller[0])) and own.links != 1
        else link
        for link in application.links
    )
    return _with_waiting(replace(estimate, application=replace(application, links=links)), times)


def _raised(time: Distribution, power: float) -> Distribution:
    """Only the simulation follows the samples. The fluid model keeps its phases."""
    if time.samples is None or not time.samples.any():
        return time
    samples = time.samples**power
    return replace(time, samples=samples * time.samples.mean() / samples.mean())


def _with_waiting(estimate: Estimate, times: Mapping[str, _Times]) -> Estimate:
    """Each endpoint waits last, in proportion to its work, and for longer when its work is."""
    application, longest = estimate.application, dict[int, int]()
    endpoints = dict(application.endpoints)
    for service, own in times.items():
        name = application.replicas[application.names.services[service][0]].name
        stages = {
            key: [step.on(name) for step in one.steps if isinstance(step, Compute)]
            for key, one in endpoints.items()
            if key[0] == service and own.waiting
        }
        total = sum(
            application.flows[key] * time.mean for key, each in stages.items() for time in each
        )
        for key, each in stages.items():
            stage = max(range(len(each)), key=lambda number: each[number].mean)
            seconds = (
                own.waiting * sum(time.mean for time in each) * application.visits[service] / total
            )
            wait = Wait(waiting_name(service), each[stage].faster(each[stage].mean / seconds))
            endpoints[key] = replace(
                endpoints[key], steps=(*endpoints[key].steps, Group("sequential", (wait,)))
            )
            longest[routes(application).index(key)] = stage
    replay = estimate.replay and with_last_call(estimate.replay, application, longest)
    return replace(estimate, application=replace(application, endpoints=endpoints), replay=replay)
