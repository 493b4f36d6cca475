"""Gives a call tree the pods, the weights and the call counts that the metrics saw."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.metrics.workloads import Pod
from cloudrudder.model.application.balancer import Balancer
from cloudrudder.model.application.call_tree import Application, Call, Compute, EndpointKey
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.application.replica import Replica
from cloudrudder.model.engine.fitting import DRAWS
from cloudrudder.model.engine.network import sources
from cloudrudder.model.fit.from_metrics.loads import Band, Loads
from cloudrudder.model.fit.from_metrics.use import Use
from cloudrudder.model.fit.from_metrics.work import Work
from cloudrudder.model.fit.presence import may_be_even
from cloudrudder.model.fit.samples import fit_and_keep
from cloudrudder.model.fitted.call_counts import with_call_factors
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.fitted.resizing import resized

_SAME_COUNT, _ANOTHER_CALLER = 0.02, 0.05


def with_pods(
    estimate: Estimate,
    uses: Mapping[str, Use],
    rows: Mapping[str, list[int]],
    named: Mapping[tuple[str, str], Pod],
    loads: Loads,
) -> Estimate:
    """Each pod becomes a replica, like the one of the traces that it is, or that is nearest."""
    old, replicas, origins = estimate.application, list[Replica](), list[int]()
    balancers = dict(old.balancers)
    for service, members in old.names.services.items():
        if service not in rows:
            replicas += [old.replicas[member] for member in members]
            origins += members
            continue
        use, own = uses[service], rows[service]
        seen = {named[key]: m for m in members if (key := (service, old.replicas[m].name)) in named}
        for row, weight in zip(own, _weights(use, own, loads), strict=True):
            pod = use.pods[row]
            kin = (
                m
                for other, m in seen.items()
                if use.workloads[use.pods.index(other)] == use.workloads[row]
            )
            origins.append(seen[pod] if pod in seen else next(kin, members[0]))
            replica = old.replicas[origins[-1]]
            if pod not in seen:
                where = replace(replica.where, address=pod.address, server="", node=pod.node)
                replica = replace(replica, name=pod.name, where=where, refuses=None)
            replicas.append(replace(replica, weight=weight))
        if service not in balancers and use.takes_turns(own, loads.counts > 0):
            balancers[service] = Balancer.named("round-robin", "")

    kept = {(one.service, name) for one in replicas for name in (one.name, None)}
    pooled = old.with_computes(lambda service, step: _pooled(step) if service in rows else step)
    links = tuple(link for link in old.links if link.caller in kept and link.callee in kept)
    application = replace(pooled, replicas=tuple(replicas), links=links, balancers=balancers)
    draws = (
        np.ones((DRAWS, 3, len(origins)))
        if estimate.draws is None
        else estimate.draws[:, :, origins]
    )
    return replace(estimate, application=application.evened(), draws=draws)


def _weights(use: Use, rows: list[int], loads: Loads) -> list[float]:
    """In the latest windows that had these very pods."""
    together = use.is_settled[rows].all(axis=0) & (loads.counts > 0)
    choices = (together & loads.today.windows, together, loads.counts > 0)
    windows = next(one for one in choices if one.any())
    rates = np.nan_to_num([use.mean(use.rate[row], windows & use.is_running[row]) for row in rows])
    requests = int(rates.sum() * use.seconds[windows].sum())
    if may_be_even(rates, requests):
        return [1 / len(rows)] * len(rows)
    return list(map(float, rates / rates.sum()))


def _pooled(step: Compute) -> Compute:
    """A sample is too small to give each replica a shape of its own."""
    times = [
        one for one in step.by_replica.values() if one.samples is not None and one.samples.any()
    ]
    if step.work or not times:
        return Compute(step.work or next(iter(step.by_replica.values())))
    parts: list[Floats] = [one.samples for one in times if one.samples is not None]
    mean = float(np.concatenate(parts).mean())
    pooled: Distribution = fit_and_keep(
        np.concatenate([part * mean / part.mean() for part in parts])
    )
    return Compute(pooled)


def at_rate(estimate: Estimate, rate: float) -> Estimate:
    old = estimate.application
    return replace(estimate, application=old.changed(rate / old.rate, [{}] * len(old.replicas)))


def counted_visits(use: Use, band: Band, loads: Loads) -> float:
    """For each request to the entries."""
    windows = band.windows & ~np.isnan(use.total)
    return use.mean(use.total, windows) / use.mean(loads.rate, windows)


def with_counted_visits(
    estimate: Estimate, uses: Mapping[str, Use], loads: Loads, traced: float
) -> Estimate:
    """A sample of `traced` requests miscounts calls a little, and may lack a caller."""
    for service in dict.fromkeys(key[0] for key in estimate.application.callers_first()):
        application, use = estimate.application, uses.get(service)
        if not (use and use.service.requests and (visits := application.visits[service])):
            continue
        ratio = counted_visits(use, loads.today, loads) / visits
        calls = [
            (key[0], call) for key, one in application.endpoints.items() for call in one.calls()
        ]
        own = [(caller, call) for caller, call in calls if call.peer == service]
        noise = (
            3 / math.sqrt(traced * visits) if any(map(_varies, (call for _, call in own))) else 0
        )
        if _SAME_COUNT < abs(ratio - 1) <= min(noise, 0.5):
            estimate = with_call_factors(estimate, {(caller, service): ratio for caller, _ in own})
        elif ratio > 1 + _ANOTHER_CALLER + noise:
            estimate = _with_background(estimate, service, ratio - 1)
    return estimate


def _varies(call: Call) -> bool:
    return max(call.counts) < 1


def _with_background(estimate: Estimate, service: str, part: float) -> Estimate:
    old, replay = estimate.application, estimate.replay
    more: dict[EndpointKey, float] = {
        k: part * old.rate * flow for k, flow in old.flows.items() if k[0] == service
    }
    endpoints = {
        key: replace(one, background_rate=one.background_rate + more.get(key, 0))
        for key, one in old.endpoints.items()
    }
    new = replace(old, endpoints=endpoints)
    if replay:
        places = np.array([0, *(1 + sources(new).index(source) for source in sources(old))])
        replay = replace(
            replay, roots=np.column_stack([places[replay.roots[:, 0]], replay.roots[:, 1]])
        )
    return replace(estimate, application=new, replay=replay)


def as_in(estimate: Estimate, works: Mapping[str, Work], band: Band) -> Estimate:
    """With the rate of that band, and with as many pods as ran then, sent as much as they were."""
    application = estimate.application
    copies, weights = [1] * len(application.replicas), [[share] for share in application.shares]
    for service, work in works.items():
        members = application.names.services[service]
        if (then := _pods_in(work, band)) is not None:
            for member, own in zip(members, then, strict=True):
                copies[member], weights[member] = len(own), own
    changed = resized(replace(estimate, recording=None), copies)
    shares = [{"weight": weight} for own in weights for weight in own]
    then_application: Application = changed.application.changed(
        band.rate / application.rate, shares
    )
    return replace(changed, application=then_application)


def _pods_in(work: Work, band: Band) -> list[list[float]] | None:
    """By today's replica: the rates of the pods that it stands for. None if none is known."""
    use, found = work.use, [list[float]() for _ in work.rows]
    for workload in dict.fromkeys(use.workloads[row] for row in work.rows):
        members = [i for i, row in enumerate(work.rows) if use.workloads[row] == workload]
        rows, pods = [work.rows[i] for i in members], np.equal(use.workloads, workload)
        serving = (np.nan_to_num(use.rate) > 0)[pods]
        count = use.mean(serving.sum(axis=0).astype(float), band.windows)
        if use.is_running[rows][:, band.windows].all() and count <= len(rows):
            for member, row in zip(members, rows, strict=True):
                found[member] = [float(np.nan_to_num(use.mean(use.rate[row], band.windows)))]
        elif count > 0:
            each = use.mean(np.nansum(use.rate[pods], axis=0), band.windows) / count
            # A count that changed within the band is not whole. The last pod takes what is left.
            for number in range(math.ceil(count - 0.05)):
                found[members[number % len(members)]].append(each * min(count - number, 1))
    return found if any(map(any, found)) else None
