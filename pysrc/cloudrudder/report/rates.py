"""Latency and the failed share of one setting at other rates, with their 90% intervals."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.model.engine.answers import MEAN, Answers, Questions
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.predict.by_fluid import Predictor

_BEYOND_THE_MARKS, _BEYOND_THE_PROVEN, _MOST_LOAD = 1.5, 1.15, 8
_EVEN = (0.04, 0.3, 0.55, 0.8, 1.0)
"""Parts of the highest rate that is drawn."""
_NEAR_FULL = (0.8, 0.9, 0.96, 1.02)
"""Parts of a rate that fills something. The curve bends there."""
_APART = 0.025


@dataclass(frozen=True, eq=False)
class RateCurves:
    """A latency is infinite under overload, and where it lies among failed requests."""

    rates: Floats
    latencies: Floats
    """[rate, (central, low, high), question]"""
    failed: Floats
    """[rate, (central, high), entry's number]. NaN under overload."""

    @property
    def stable_up_to(self) -> float:
        return float(self.rates[~np.isnan(self.failed[:, 0, 0])].max(initial=0))

    @property
    def has_failures(self) -> bool:
        return bool((self.failed[:, 0] > 0).any())


def against_rate(
    predictor: Predictor, setting: Setting, questions: Questions, marks: Collection[float]
) -> RateCurves:
    """It has a point at each of `marks`. Nothing is simulated beyond the first overload."""
    rates, latencies, failed, is_stable = _grid(predictor, setting, marks), [], [], True
    for rate in rates:
        there = replace(setting, rate=rate)
        ends = np.full((3, len(questions)), np.inf)
        shares = np.full((2, 1 + len(predictor.application.entries)), np.nan)
        is_stable = is_stable and (answers := predictor.answer(there, questions)).is_stable
        if is_stable:
            proven = predictor.cautious.answer(there, questions)
            ends = np.vstack([answers.values, predictor.interval(there, questions, answers)])
            ends[0, _is_among_failures(answers, questions)] = np.inf
            ends[2, _is_among_failures(proven, questions) | np.isinf(ends[0])] = np.inf
            shares[0] = predictor.failed_shares(there, answers)
            shares[1] = np.maximum(shares[0], predictor.most_failed_shares(there, answers))
        latencies.append(ends)
        failed.append(shares)
    return RateCurves(np.array(rates), np.array(latencies), np.array(failed))


def _is_among_failures(answers: Answers, questions: Questions) -> Mask:
    if answers.failed is None:
        return np.zeros(len(questions), bool)
    return np.array([level != MEAN and answers.failed[n] > 1 - level for n, level in questions])


def _grid(predictor: Predictor, setting: Setting, marks: Collection[float]) -> list[float]:
    full, proven = (
        setting.rate / max(one.loads(setting).peak, 1e-9) for one in (predictor, predictor.cautious)
    )
    farthest = max(marks)
    top = max(_BEYOND_THE_MARKS * farthest, min(_BEYOND_THE_PROVEN * proven, _MOST_LOAD * farthest))
    if not predictor.application.sheds_load:
        top = max(min(top, 1.05 * full), 1.05 * farthest)
    near = np.outer(_NEAR_FULL, [full, proven]).ravel()
    rates = list(set(marks))
    for rate in [top, *near[near < top].tolist(), *(part * top for part in _EVEN)]:
        if all(abs(rate - taken) > _APART * top for taken in rates):
            rates.append(rate)
    return sorted(rates)
