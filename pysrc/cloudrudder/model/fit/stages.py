"""The work of each endpoint, stage by stage, and its distribution on each replica."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.application.call_tree import Compute
from cloudrudder.model.fit.samples import FEWEST_SAMPLES, MORE_WITH_SPELLS, fit_and_keep, has_spells
from cloudrudder.model.fit.survey import Survey
from cloudrudder.traces.columns import rows_by_number

_ALIKE = 2.5
"""Standard errors."""


@dataclass(frozen=True, eq=False)
class Stages:
    """Those of one endpoint in which any time passed."""

    numbers: list[int]
    work: Floats
    """[stage, visit]. The pauses between repeated calls add up to one stage."""
    replica: Ints
    """By visit; -1 if it was refused, so that its time is no work."""
    names: dict[int, str]
    """Of its service's replicas."""
    is_new: Mask
    """By replica: whether it came during the recording."""

    @cached_property
    def more_kept(self) -> int:
        """The factor on the number of samples to keep."""
        is_work = self.replica >= 0
        work, visits_on = self.work.sum(axis=0)[is_work], rows_by_number(self.replica[is_work])
        return MORE_WITH_SPELLS if any(has_spells(work[rows]) for rows in visits_on.values()) else 1

    def fit(self, most_kept: int) -> list[tuple[int, Compute]]:
        is_work = self.replica >= 0
        visits_on = rows_by_number(self.replica[is_work])
        return [
            (number, self._compute(work[is_work], visits_on, self.more_kept * most_kept))
            for number, work in zip(self.numbers, self.work, strict=True)
        ]

    def _compute(self, samples: Floats, visits_on: dict[int, Ints], most_kept: int) -> Compute:
        """Replicas with too few samples of their own get those of the whole service.

        So do new ones that look like it, or pods that are replaced often would differ by luck.
        """
        mean, spread = samples.mean(), samples.std()

        def is_own(replica: int, rows: Ints) -> bool:
            error = spread / np.sqrt(len(rows))
            is_alike = bool(abs(samples[rows].mean() - mean) <= _ALIKE * error)
            return len(rows) >= FEWEST_SAMPLES and not (is_alike and self.is_new[replica])

        own = {replica: rows for replica, rows in visits_on.items() if is_own(replica, rows)}
        needs_pooled = len(own) < len(self.names)
        budget = most_kept // 2 if needs_pooled else most_kept
        by_replica = {
            self.names[replica]: fit_and_keep(samples[rows], budget * len(rows) // len(samples))
            for replica, rows in own.items()
        }
        return Compute(fit_and_keep(samples, budget) if needs_pooled else None, by_replica)


def find_stages(survey: Survey, work: Floats) -> list[Stages]:
    """By endpoint. `work` is by compute interval."""
    tree, intervals, is_new = survey.tree, survey.shapes.intervals, survey.presence.came > 0
    found = []
    for number, rows in rows_by_number(tree.visits.endpoint[intervals.visit]).items():
        visits, stage = tree.visits_of[number], intervals.stage[rows]
        table = np.zeros((1 + stage.max(), len(visits)))
        np.add.at(table, (stage, np.searchsorted(visits, intervals.visit[rows])), work[rows])
        # The stages that a failure kept a visit from reaching are its stand-in's.
        lent = table[:, np.searchsorted(visits, tree.visits.stand_in[visits])]
        table = np.where(table > 0, table, lent)
        used = np.unique(stage[intervals.stop[rows] > intervals.start[rows]]).tolist() or [0]
        replica = tree.visits.replica[visits].astype(np.int32)
        if not (is_refused := tree.visits.is_refused[visits]).all():
            replica[is_refused] = -1
        members = tree.names.services[tree.endpoints[number][0]]
        names = {member: tree.keys[member][1] for member in members}
        found.append(Stages(used, table[used], replica, names, is_new))
    return found
