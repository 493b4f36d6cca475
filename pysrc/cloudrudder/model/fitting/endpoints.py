"""Assembles each endpoint from its compute stages and its groups of calls."""

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application import Compute, Endpoint, EndpointKey, Group
from cloudrudder.model.fitting.calls import fit_group
from cloudrudder.model.fitting.samples import FEWEST_SAMPLES, MOST_KEPT, fit_and_keep
from cloudrudder.model.fitting.shapes import Shapes
from cloudrudder.model.fitting.tree import Tree
from cloudrudder.traces.columns import rows_by_number


class EndpointFitter:
    """The calls are fitted once. The stages depend on the core counts, through the work."""

    def __init__(self, tree: Tree, shapes: Shapes, today: float, end: float) -> None:
        """The rates are those from `today` to `end`."""
        self._tree, self._shapes = tree, shapes
        self._rates = tree.visits.weight * (tree.visits.elapsed >= today) / (end - today)
        self._visits = rows_by_number(tree.visits.endpoint)
        self._groups = [
            [(group.stage, fit_group(tree, group, len(self._visits[number]))) for group in groups]
            for number, groups in enumerate(shapes.groups)
        ]
        intervals = shapes.intervals
        self._intervals = rows_by_number(tree.visits.endpoint[intervals.visit])
        self._stages = [
            np.unique(intervals.stage[rows][intervals.stop[rows] > intervals.start[rows]]).tolist()
            or [0]
            for rows in self._intervals.values()
        ]
        """By endpoint: the stages in which any time passed."""

    def stages(self, work: Floats) -> list[Floats]:
        """By endpoint, [stage, visit]. The pauses between repeated calls add up to one stage."""
        intervals, found = self._shapes.intervals, []
        for number, rows in self._intervals.items():
            visits, used = self._visits[number], self._stages[number]
            table = np.zeros((1 + intervals.stage[rows].max(), len(visits)))
            cells = intervals.stage[rows], np.searchsorted(visits, intervals.visit[rows])
            np.add.at(table, cells, work[rows])
            found.append(table[used])
        return found

    def fit(self, stages: list[Floats], *, keep_samples: bool) -> dict[EndpointKey, Endpoint]:
        most = MOST_KEPT if keep_samples else 0
        numbered = sorted((key, number) for number, key in enumerate(self._tree.endpoints))
        return {key: self._endpoint(number, stages[number], most) for key, number in numbered}

    def _endpoint(self, number: int, stages: Floats, most_kept: int) -> Endpoint:
        visits, table, service = (
            self._visits[number],
            self._tree.visits,
            self._tree.endpoints[number][0],
        )
        computes: list[tuple[int, Compute | Group]] = [
            (stage, self._compute(service, table.replica[visits], samples, most_kept))
            for stage, samples in zip(self._stages[number], stages, strict=True)
        ]
        # The sort is stable, so each stage stays before the groups that follow it.
        steps = sorted([*computes, *self._groups[number]], key=lambda pair: pair[0])
        rates = self._rates[visits]
        return Endpoint(
            tuple(step for _, step in steps),
            float(rates[table.is_entry[visits]].sum()),
            float(rates[table.is_background[visits]].sum()),
        )

    def _compute(self, service: str, replica: Ints, samples: Floats, most_kept: int) -> Compute:
        """Replicas with too few samples of their own get those of the whole service."""
        own = {
            r: rows for r, rows in rows_by_number(replica).items() if len(rows) >= FEWEST_SAMPLES
        }
        needs_pooled = len(own) < len(self._tree.names.services[service])
        budget = most_kept // (1 + needs_pooled)
        by_replica = {
            self._tree.replicas[r][2]: fit_and_keep(
                samples[rows], budget * len(rows) // len(samples)
            )
            for r, rows in own.items()
        }
        return Compute(fit_and_keep(samples, budget) if needs_pooled else None, by_replica)
