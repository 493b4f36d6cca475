"""Fits how every replica shares its cores, and says where the data could not tell."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.errors import listing
from cloudrudder.model.application import Replica
from cloudrudder.model.fitting.shapes import Intervals
from cloudrudder.model.fitting.sharing import THESIS_CORES, Cores, ReplicaRecord, Sharing
from cloudrudder.model.fitting.tree import Tree
from cloudrudder.model.names import Names
from cloudrudder.traces.columns import number_rows, rows_by_number
from cloudrudder.traces.traffic import Traffic

_FEW_REQUESTS = 100


@dataclass(frozen=True, eq=False)
class FittedReplicas:
    replicas: tuple[Replica, ...]
    work: Floats
    """By compute interval."""
    draws: Floats
    """[draw, (cores, smoothing, speed), replica]."""


class ReplicaFitter:
    def __init__(
        self, traffic: Traffic, tree: Tree, intervals: Intervals, cores: Mapping[str, float]
    ) -> None:
        self._tree, self._is_sampled = tree, traffic.is_sampled
        self._names = Names(tree.replicas)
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
        return self._records[replica].choose_cores(finite)

    def fit(self) -> FittedReplicas:
        return self._collect(
            [r.fit(cores) for r, cores in zip(self._records, self._cores, strict=True)]
        )

    def fit_as_thesis(self) -> FittedReplicas:
        """With the thesis's four cores wherever the user gave no count."""
        fixed = Cores(THESIS_CORES, "assumed", Cores.given(THESIS_CORES).draws)
        chosen = [cores if cores.source == "given" else fixed for cores in self._cores]
        return self._collect(
            [r.fit(c, as_thesis=True) for r, c in zip(self._records, chosen, strict=True)]
        )

    def _collect(self, fits: list[Sharing]) -> FittedReplicas:
        traffic = np.bincount(self._tree.visits.replica, self._tree.visits.weight)
        work, replicas = np.empty(sum(map(len, self._rows))), []
        for i, ((service, pool, name), fit) in enumerate(
            zip(self._tree.replicas, fits, strict=True)
        ):
            work[self._rows[i]] = fit.work
            share = float(traffic[i] / traffic[list(self._names.services[service])].sum())
            replicas.append(
                Replica(
                    service,
                    name,
                    pool,
                    fit.cores.count,
                    fit.smoothing,
                    share,
                    1.0,
                    fit.cores.source,
                )
            )
        return FittedReplicas(tuple(replicas), work, np.stack([fit.draws for fit in fits], axis=-1))

    def warnings(self) -> list[str]:
        labels, warnings = self._names.labels, []
        for source, reason, choice in (
            ("assumed", "They were rarely full", "The model takes the fewest that the data allows"),
            ("sibling", "They were rarely full", "The model takes their siblings'"),
        ):
            chosen = [i for i, cores in enumerate(self._cores) if cores.source == source]
            if not chosen:
                continue
            if self._is_sampled:
                reason = (
                    "Sampling hides the core counts, because it hides how many requests ran at once"
                )
                choice = "The model takes a cautious guess" if source == "assumed" else choice
            services = dict.fromkeys(self._names.service_of[i] for i in chosen)
            flags = " ".join(
                f"--cores {shlex.quote(service + '=N')}" for service in list(services)[:6]
            )
            counts = listing(f"{labels[i]} ({self._cores[i].count:.3g})" for i in chosen)
            warnings.append(
                f"The data cannot tell the cores of some replicas. {reason}. {choice}: {counts}. "
                f"Answers at a higher load depend on it; give the real counts with {flags}"
            )
        for replica, count in self._given.items():
            record = self._records[replica]
            if record.estimate and not record.low / 1.25 <= max(count, 1) <= record.high * 1.25:
                warnings.append(
                    f"{labels[replica]} is given {count:g} cores, but slows down as if it had "
                    f"{record.estimate.count:.2g}. Leave out its --cores to use that."
                )
        requests = np.bincount(self._tree.visits.replica)
        if few := [
            f"{labels[i]} ({requests[i]})" for i in np.flatnonzero(requests < _FEW_REQUESTS)
        ]:
            warnings.append(
                f"Few requests were recorded on {listing(few)}, so their times are rough."
            )
        return warnings
