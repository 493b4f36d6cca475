"""How much a simulated answer changes under the other fits that the recording allows."""

import math
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from cloudrudder.model.predict.by_simulation import SimulatingPredictor

_MOST_SEEDS, _AT_EACH_END = 4, 3
_SMALL_CHANGE, _AGREEMENT = 0.05, 0.015
"""The fluid model's order is trusted where the fits differ this little, and a simulation agrees."""


def spread_of_fits(
    predictor: "SimulatingPredictor", setting: Setting, questions: Questions
) -> Floats:
    """Two rows: how far below and above the logarithms go."""
    if not (drawn := list(predictor.redrawn(setting))):
        return np.zeros((2, len(questions)))
    is_carried = np.array([not predictor.is_overloaded(one) for one in drawn])
    changes = np.full((len(drawn), len(questions)), np.inf)
    if carried := list(compress(drawn, is_carried)):
        asked = predictor, setting, carried, questions
        found = _outermost_changes(*asked)
        changes[is_carried] = _changes(*asked) if found is None else found
    return np.asarray(np.maximum(middle_90(changes) * [[-1], [1]], 0))


def _changes(
    predictor: "SimulatingPredictor", setting: Setting, others: list[Setting], questions: Questions
) -> Floats:
    """A row for each: by how much the logarithms differ from the setting's on the same luck."""
    lucks = min(_MOST_SEEDS, math.ceil(len(others) / _AT_EACH_END))
    seeds, schedule = np.arange(lucks + len(others)) % lucks, predictor.schedule(setting)
    shorter = replace(schedule, requests=schedule.requests // 4)
    runs = predictor.simulator.run([setting] * lucks + others, seeds.tolist(), shorter)
    found = figures_by_run(runs.ranked_latencies, runs.entries, questions)
    logs = np.where(runs.has_tipped[:, None], np.inf, np.log(np.maximum(found, 1e-12)))
    with np.errstate(invalid="ignore"):  # where both runs tipped over
        return np.nan_to_num((logs - logs[seeds])[lucks:], posinf=np.inf)


def _outermost_changes(
    predictor: "SimulatingPredictor", setting: Setting, others: list[Setting], questions: Questions
) -> Floats | None:
    """As `_changes`, with 0 for the fits in the middle, since only the ends make an interval.

    None where the fluid model cannot tell which they are.
    """
    app = predictor.application
    has_limits = app.semaphores or app.timeouts or app.nodes or app.sheds_load
    if has_limits or app.has_laws or predictor.usual_gaps(setting.rate).size:
        return None
    means = [(entry, MEAN) for entry in sorted({ALL_ENTRIES, *(entry for entry, _ in questions)})]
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
    changes[ends] = _changes(predictor, setting, [others[i] for i in ends], [means[0], *questions])
    return changes[:, 1:] if np.abs(changes[ends, 0] - expected).max() < _AGREEMENT else None
