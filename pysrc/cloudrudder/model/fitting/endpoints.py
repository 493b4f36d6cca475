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

    def __init__(self, tree: Tree, shapes: Shapes, seconds: float) -> None:
        self._tree, self._shapes, self._seconds = tree, shapes, seconds
        self._visits = rows_by_number(tree.visits.endpoint)
        self._intervals = rows_by_number(tree.visits.endpoint[shapes.intervals.visit])
        self._groups = [
            [(group.stage, fit_group(tree, group, len(self._visits[number]))) for group in groups]
            for number, groups in enumerate(shapes.groups)
        ]

    def fit(self, work: Floats, *, keep_samples: bool) -> dict[EndpointKey, Endpoint]:
        most = MOST_KEPT if keep_samples else 0
        numbered = sorted((key, number) for number, key in enumerate(self._tree.endpoints))
        return {key: self._endpoint(number, work, most) for key, number in numbered}

    def _endpoint(self, number: int, work: Floats, most_kept: int) -> Endpoint:
        visits, rows, groups = self._visits[number], self._intervals[number], self._groups[number]
        intervals, table = self._shapes.intervals, self._tree.visits
        # A stage's work is summed over the visit: the pauses between repeated calls are one stage.
        by_stage = np.zeros((1 + sum(group.mode != "async" for _, group in groups), len(visits)))
        np.add.at(
            by_stage,
            (intervals.stage[rows], np.searchsorted(visits, intervals.visit[rows])),
            work[rows],
        )

        steps: list[Compute | Group] = []
        for stage, samples in enumerate(by_stage):
            if samples.any() or (stage == 0 and not by_stage.any()):
                steps.append(
                    self._compute(
                        self._tree.endpoints[number][0], table.replica[visits], samples, most_kept
                    )
                )
            steps += [group for after, group in groups if after == stage]
        rates = table.weight[visits] / self._seconds
        return Endpoint(
            tuple(steps),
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
