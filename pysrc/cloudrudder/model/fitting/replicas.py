"""Fits how every replica shares its cores, and says where the data could not tell."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.errors import listing
from cloudrudder.model.application import CoresSource, Replica
from cloudrudder.model.fitting.shapes import Intervals
from cloudrudder.model.fitting.sharing import THESIS_CORES, Cores, ReplicaRecord, Sharing
from cloudrudder.model.fitting.tree import Tree
from cloudrudder.traces.columns import number_rows, rows_by_number
from cloudrudder.traces.traffic import Traffic

_FEW_REQUESTS = 100


@dataclass(frozen=True, eq=False)
class FittedReplicas:
    replicas: tuple[Replica, ...]
    work: Floats
    """By compute interval."""
    draws: Floats | None
    """[draw, (cores, smoothing, speed), replica]."""
    warnings: list[str]


class ReplicaFitter:
    def __init__(
        self, traffic: Traffic, tree: Tree, intervals: Intervals, cores: Mapping[str, float]
    ) -> None:
        self._tree, self._is_sampled = tree, traffic.is_sampled
        self._names = tree.names
        self._given = self._names.by_replica(cores, "--cores", infinite=True)
        self._rows: list[Ints] = list(rows_by_number(tree.visits.replica[intervals.visit]).values())
        self._records = []
        for replica, rows in enumerate(self._rows):
            visit = intervals.visit[rows]
            classes = number_rows(tree.visits.endpoint[visit], intervals.stage[rows])[0] + 1
            rate = float(tree.visits.weight[visit].sum()) / traffic.seconds
            start, stop = intervals.start[rows], intervals.stop[rows]
            self._records.append(
                ReplicaRecord(
                    start, stop, classes, rate, is_sampled=traffic.is_sampled, seed=replica
                )
            )
        self._cores = [self._choose_cores(replica) for replica in range(len(self._records))]

    def _known_cores(self, replica: int) -> Cores | None:
        return (
            Cores.given(self._given[replica])
            if replica in self._given
            else self._records[replica].estimate
        )

    def _choose_cores(self, replica: int) -> Cores:
        if known := self._known_cores(replica):
            return known
        siblings = map(self._known_cores, self._names.services[self._names.service_of[replica]])
        finite = [cores for cores in siblings if cores and np.isfinite(cores.count)]
        return self._records[replica].guess_cores(finite)

    def fit(self) -> FittedReplicas:
        fits = [record.fit(cores) for record, cores in zip(self._records, self._cores, strict=True)]
        draws = np.stack([fit.draws for fit in fits], axis=-1)
        warnings = self._unknown_cores("assumed") + self._unknown_cores("sibling")
        warnings += self._contradicted_cores() + self._thin_data()
        return FittedReplicas(self._replicas(fits), self._work(fits), draws, warnings)

    def fit_as_thesis(self) -> FittedReplicas:
        """With the thesis's four cores wherever the user gave no count."""
        fixed = replace(Cores.given(THESIS_CORES), source="assumed")
        fits = [
            record.fit(cores if cores.source == "given" else fixed, as_thesis=True)
            for record, cores in zip(self._records, self._cores, strict=True)
        ]
        assumes = any(fit.cores is fixed for fit in fits)
        warnings = ["The thesis's method assumes four cores where --cores gives none."] * assumes
        return FittedReplicas(self._replicas(fits), self._work(fits), None, warnings)

    def _replicas(self, fits: list[Sharing]) -> tuple[Replica, ...]:
        traffic = np.bincount(self._tree.visits.replica, self._tree.visits.weight)
        totals = {name: traffic[list(own)].sum() for name, own in self._names.services.items()}
        return tuple(
            Replica(
                service,
                name,
                pool,
                cores=fit.cores.count,
                smoothing=fit.smoothing,
                weight=float(visits / totals[service]),
                cores_source=fit.cores.source,
            )
            for (service, pool, name), fit, visits in zip(
                self._tree.replicas, fits, traffic, strict=True
            )
        )

    def _work(self, fits: list[Sharing]) -> Floats:
        work = np.empty(sum(map(len, self._rows)))
        for rows, fit in zip(self._rows, fits, strict=True):
            work[rows] = fit.work
        return work

    def _unknown_cores(self, source: CoresSource) -> list[str]:
        chosen = [i for i, cores in enumerate(self._cores) if cores.source == source]
        if not chosen:
            return []
        if self._is_sampled:
            reason = "Sampling hides the core counts, since it hides how many requests ran at once"
            guess = "a cautious guess"
        else:
            reason = "The data cannot tell the cores of replicas that were rarely full"
            guess = "the fewest that the data allows"
        counts = listing(f"{self._names.labels[i]} ({self._cores[i].count:.3g})" for i in chosen)
        services = list(dict.fromkeys(self._names.service_of[i] for i in chosen))[:6]
        flags = " ".join(f"--cores {shlex.quote(service + '=N')}" for service in services)
        taken = guess if source == "assumed" else "those of their siblings"
        return [
            f"{reason}. The model takes {taken}: {counts}. Answers at a higher load depend on it; "
            f"give the real counts with {flags}"
        ]

    def _contradicted_cores(self) -> list[str]:
        warnings = []
        for replica, count in self._given.items():
            record = self._records[replica]
            if record.estimate and not record.low / 1.25 <= max(count, 1) <= record.high * 1.25:
                warnings.append(
                    f"{self._names.labels[replica]} is given {count:g} cores, but slows down as if "
                    f"it had {record.estimate.count:.2g}. Leave out its --cores to use that."
                )
        return warnings

    def _thin_data(self) -> list[str]:
        requests = zip(self._names.labels, np.bincount(self._tree.visits.replica), strict=True)
        few = listing(f"{label} ({count})" for label, count in requests if count < _FEW_REQUESTS)
        return [f"Few requests were recorded on {few}, so their times are rough."] if few else []
