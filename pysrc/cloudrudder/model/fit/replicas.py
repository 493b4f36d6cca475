"""Each replica's smoothing, and the work hidden in its response times, once its cores are known."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import listing
from cloudrudder.model.application.replica import Replica
from cloudrudder.model.engine.answers import NORMAL_95
from cloudrudder.model.engine.fitting import DRAWS
from cloudrudder.model.engine.fluid import poisson_smoothing
from cloudrudder.model.fit.cores import CoreCounts, Cores
from cloudrudder.model.fit.hosts import Hosts
from cloudrudder.model.fit.occupancy import Occupancy
from cloudrudder.model.fit.stages import Stages, find_stages
from cloudrudder.model.fit.survey import Survey
from cloudrudder.traces.spans import Whereabouts

_IDLE = 0.1
"""Below this utilisation there is too little queueing to measure the smoothing."""
_THESIS_CORES, _THESIS_IDLE_SMOOTHING = 4.0, 5.0
_THESIS_WARNING = "The thesis's method assumes four cores where --cores gives none."
_FEW_REQUESTS = 100


@dataclass(frozen=True, eq=False)
class FittedReplicas:
    replicas: tuple[Replica, ...]
    stages: list[Stages]
    """By endpoint."""
    utilization: Floats
    """Of each, in its busiest stretch."""
    draws: Floats | None
    """[draw, (cores, smoothing, speed), replica], as factors on the fitted values."""
    loads: Floats
    """Of each: the cores that it kept busy on average."""
    warnings: list[str]
    nodes: dict[str, float] = field(default_factory=dict)
    """As in `Application`, and so is the next."""
    nodes_at_least: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Sharing:
    """One replica's part of those."""

    smoothing: float | None
    work: Floats
    """By compute interval."""
    load: float
    utilization: float
    draws: Floats


def fit_replicas(survey: Survey, hosts: Hosts) -> FittedReplicas:
    fitted = _fitted(survey, hosts.counts, idle_smoothing=None)
    fitted = _on_hosts(fitted, hosts, is_measured=not survey.traffic.is_sampled)
    return replace(fitted, warnings=fitted.warnings + _thin_data(survey))


def fit_replicas_as_thesis(survey: Survey, hosts: Hosts) -> FittedReplicas:
    """With the thesis's four cores wherever the user gave no count."""
    counts, fixed = hosts.as_recorded, Cores.exactly(_THESIS_CORES, "assumed")
    cores = [replace(one, workers=None) if one.source == "given" else fixed for one in counts.cores]
    counts = replace(counts, cores=cores, warnings=[_THESIS_WARNING] if fixed in cores else [])
    idle_smoothing = None if survey.traffic.is_sampled else _THESIS_IDLE_SMOOTHING
    return replace(_fitted(survey, counts, idle_smoothing), draws=None)


def _fitted(survey: Survey, counts: CoreCounts, idle_smoothing: float | None) -> FittedReplicas:
    traffic, intervals = survey.traffic, survey.shapes.intervals
    refused = {(one.service, one.name): one.refused for one in traffic.odd}
    replicas, fits, work = [], [], intervals.stop - intervals.start
    for (service, pool, name), occupancy, cores, share in zip(
        survey.tree.replicas, counts.occupancies, counts.cores, survey.presence.shares, strict=True
    ):
        fits.append(fit := _sharing(occupancy, cores, idle_smoothing, traffic.is_sampled))
        work[occupancy.rows] = fit.work
        replicas.append(
            Replica(
                service,
                name,
                pool,
                cores=float(cores.count),
                smoothing=fit.smoothing,
                weight=float(share),
                cores_source=cores.source,
                discipline="fcfs" if cores.workers else "ps",
                share=occupancy.law.extension,
                where=traffic.spans.whereabouts.get((service, name), Whereabouts()),
                refuses=refused.get((service, name)),
            )
        )
    return FittedReplicas(
        tuple(replicas),
        find_stages(survey, work),
        np.array([fit.utilization for fit in fits]),
        np.stack([fit.draws for fit in fits], axis=-1),
        np.array([fit.load for fit in fits]),
        counts.warnings,
    )


def _on_hosts(fitted: FittedReplicas, hosts: Hosts, *, is_measured: bool) -> FittedReplicas:
    """With the processor limits and the nodes."""
    assert fitted.draws is not None
    replicas, utilization, draws = [], fitted.utilization.copy(), fitted.draws.copy()
    node_of = np.array(hosts.node_of)
    for i, one in enumerate(fitted.replicas):
        limit, node = hosts.limits[i], hosts.node_of[i]
        recorded, load = hosts.as_recorded.occupancies[i], fitted.loads[i]
        others = fitted.loads[node_of == node].sum() - load
        usable = min(limit.cores, max(hosts.nodes.get(node, math.inf) - others, load))
        if is_measured and _IDLE * usable < load and usable < one.cores < math.inf:
            # The fluid model has only those cores, and must hold the recorded population on them.
            figures = np.array([[recorded.population], [load], [usable]])
            one = replace(one, smoothing=float(recorded.law.smoothing(*figures)[0]))
            draws[:, 1, i] = 1
        if limit.cores < one.cores < math.inf:
            utilization[i] *= one.cores / limit.cores
        if 0 < limit.at_least < limit.cores < one.cores:
            # A replica with less of a quota runs out as soon as one that works more slowly.
            error = math.log(limit.cores / limit.at_least) / NORMAL_95
            draws[:, 2, i] *= np.exp(recorded.random.normal(0, error, DRAWS))
        one = replace(one, cpu_limit=limit.cores, cpu_limit_at_least=limit.at_least)
        replicas.append(replace(one, node=node, cpu_request=float(hosts.requests[i])))
    return replace(
        fitted,
        replicas=tuple(replicas),
        utilization=utilization,
        draws=draws,
        nodes=hosts.nodes,
        nodes_at_least=hosts.nodes_at_least,
    )


def _sharing(
    occupancy: Occupancy, cores: Cores, idle_smoothing: float | None, is_sampled: bool
) -> _Sharing:
    law, profile, durations = occupancy.law, occupancy.profile, occupancy.durations
    if math.isinf(cores.count):
        work = profile.work(math.inf) if law.extension else durations
        return _Sharing(None, work, 0.0, 0.0, np.ones((DRAWS, 3)))
    # Position 0 is the recording itself, and the others are its resamples.
    counts = np.append(cores.count, cores.draws)
    stays = profile.resampled_work(np.full(DRAWS, np.inf))
    population = np.append(occupancy.population, occupancy.rate * stays)
    if law.extension:  # it slows requests down even where each has a core
        population[1:] *= population[0] / max(population[1:].mean(), 1e-300)
    if is_sampled:
        # Concurrency is hidden, so take the work at which the model gives the measured times.
        shares = law.average_share(occupancy.under_way(durations), counts[:1])
        work = durations * shares[occupancy.stretch]
        load = population * law.average_share(population, counts)
    else:
        work, means = _recovered(occupancy, cores)
        load = occupancy.rate * np.append(work.mean(), means)
    is_measured = not is_sampled and load[0] / cores.count > _IDLE
    smoothing = (
        law.smoothing(population, load, counts) if is_measured else poisson_smoothing(counts)
    )
    speed = np.divide(load[0], load, out=np.ones_like(load), where=load > 0)
    return _Sharing(
        float(smoothing[0]) if is_measured else idle_smoothing,
        work,
        float(load[0]),
        float(occupancy.under_way(work).max()) / law.capacity(cores.count, smoothing[0]),
        np.column_stack([counts / counts[0], smoothing / smoothing[0], speed])[1:],
    )


def _recovered(occupancy: Occupancy, cores: Cores) -> tuple[Floats, Floats]:
    """The work, and its mean in each resample."""
    if not cores.workers:
        return occupancy.profile.work(cores.count), occupancy.profile.resampled_work(cores.draws)
    work = cores.workers.work
    blocks = [part.mean() for part in np.array_split(work, DRAWS) if len(part)]
    return work, occupancy.random.choice(blocks, (DRAWS, len(blocks))).mean(axis=1)


def _thin_data(survey: Survey) -> list[str]:
    counts = np.bincount(survey.tree.visits.replica)
    thin = np.flatnonzero((counts < _FEW_REQUESTS) & survey.presence.remains)
    few = listing(f"{survey.tree.names.labels[i]} ({counts[i]})" for i in thin)
    return [f"Few requests were recorded on {few}, so their times are rough."] if few else []
