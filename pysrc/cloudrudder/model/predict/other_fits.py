"""How much a simulated answer changes under the other fits that the recording allows."""

import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.engine.answers import (
    ALL_ENTRIES,
    MEAN,
    Questions,
    figures_by_run,
    middle_90,
)
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.engine.simulator import Schedule, Simulator
from cloudrudder.model.predict.by_fluid import Predictor

_MOST_SEEDS, _AT_EACH_END = 4, 3
_SMALL_CHANGE, _AGREEMENT = 0.05, 0.015
"""The fluid model's order is trusted where the fits differ this little, and a simulation agrees."""


@dataclass(frozen=True)
class OtherFits:
    predictor: Predictor
    simulator: Simulator
    setting: Setting
    schedule: Schedule
    """That of the setting's own answer."""

    def spread(self, questions: Questions) -> Floats:
        """Two rows: how far below and above the logarithms go."""
        if not (drawn := list(self.predictor.redrawn(self.setting))):
            return np.zeros((2, len(questions)))
        is_carried = np.array([not self.predictor.is_overloaded(one) for one in drawn])
        changes = np.full((len(drawn), len(questions)), np.inf)
        if carried := list(compress(drawn, is_carried)):
            found = self._outermost_changes(carried, questions)
            changes[is_carried] = self._changes(carried, questions) if found is None else found
        return np.asarray(np.maximum(middle_90(changes) * [[-1], [1]], 0))

    def _changes(self, others: list[Setting], questions: Questions) -> Floats:
        """A row for each: by how much the logarithms differ from the setting's on the same luck."""
        lucks = min(_MOST_SEEDS, math.ceil(len(others) / _AT_EACH_END))
        seeds = np.arange(lucks + len(others)) % lucks
        shorter = replace(self.schedule, requests=self.schedule.requests // 4)
        runs = self.simulator.run([self.setting] * lucks + others, seeds.tolist(), shorter)
        found = figures_by_run(runs.ranked_latencies, runs.entries, questions)
        logs = np.where(runs.has_tipped[:, None], np.inf, np.log(np.maximum(found, 1e-12)))
        with np.errstate(invalid="ignore"):  # where both runs tipped over
            return np.asarray(np.nan_to_num((logs - logs[seeds])[lucks:], posinf=np.inf))

    def _outermost_changes(self, others: list[Setting], questions: Questions) -> Floats | None:
        """As `_changes`, with 0 for the fits in the middle, since only the ends make an interval.

        None where the fluid model cannot tell which they are.
        """
        predictor, setting = self.predictor, self.setting
        if not predictor.application.is_plain or self.schedule.gaps.size:
            return None
        means = [(entry, MEAN) for entry in sorted({ALL_ENTRIES, *dict(questions)})]
        # A simulation knows nothing of the smoothing.
        weights, smoothing = predictor.levelled(setting).weights, setting.smoothing
        plain = (replace(one, weights=weights, smoothing=smoothing) for one in (setting, *others))
        own, *theirs = (predictor.fluid.evaluate(one, means).latencies for one in plain)
        order = np.argsort(theirs, axis=0, kind="stable")
        ends = np.unique([order[:_AT_EACH_END], order[-_AT_EACH_END:]])
        with np.errstate(invalid="ignore", divide="ignore"):
            expected = np.log(np.array(theirs)[ends, 0] / own[0])
        if len(ends) > len(others) / 2 or not np.abs(expected).max() < _SMALL_CHANGE:
            return None
        changes = np.zeros((len(others), 1 + len(questions)))
        changes[ends] = self._changes([others[i] for i in ends], [means[0], *questions])
        return changes[:, 1:] if np.abs(changes[ends, 0] - expected).max() < _AGREEMENT else None
