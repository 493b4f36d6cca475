"""Highest rates for many variants of one model, each at a small part of what `capacity` takes.

That closes in on a fine ladder of rates, and each of its checks simulates many fits. Here the
search ends as soon as the corrected fluid model agrees with a check. Only today's model gets full
checks. A variant gets short ones of a single fit, with the margin that a full check has over a
short one at today's highest rate.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.predict.by_simulation import RUNS, SimulatingPredictor
from cloudrudder.model.predict.stability import amplification
from cloudrudder.planning.search.estimated_rate import IDLE, estimated_rate
from cloudrudder.planning.search.rates import CLEAR_MARGIN, at_rate, highest_rate, saturating_rate
from cloudrudder.planning.search.surrogate import Check, Surrogate

_MOST_CHECKS = 5
_SHORT = 1.01
"""A check is aimed so much below the guess, so that it is likely to hold."""
_NEAR = 1.025


class _Short(Surrogate):
    """Checks one poor fit of the cautious model, and multiplies each limit's ratio by a factor."""

    def __init__(self, full: Surrogate, factors: Floats | float = 1.0) -> None:
        predictor = SimulatingPredictor(full.cautious.estimate, most_runs=RUNS)
        super().__init__(predictor, full.limits, None)
        self._full, self._factors = full, factors

    def check(self, setting: Setting) -> Check:
        check = super().check(self._full.poor_fit(setting))
        return replace(check, ratios=check.ratios * self._factors)

    decide = decide_as_proven = check


class HighestRates:
    def __init__(self, surrogate: Surrogate) -> None:
        """It simulates, and is that of `capacity` for today's model."""
        self.surrogate, self.today = surrogate, _steered(surrogate)

    def of(self, variant: Surrogate) -> float:
        """An estimate, for the same limits and confidence."""
        short = _Short(variant, self._factors)
        short.adopt(self.surrogate)
        today, is_as_full = self.today, math.isclose(*map(saturating_rate, (short, self.surrogate)))
        may_storm = amplification(short.predictor.application) > 1 and 0 < today < math.inf
        # No estimate finds a storm, but a change away from the bottleneck mostly leaves it there.
        if not (may_storm and is_as_full and short.holds(at_rate(short, today))):
            return _steered(short)
        if not short.holds(at_rate(short, more := CLEAR_MARGIN * today)):
            return today
        return _steered(short, more)

    @cached_property
    def _factors(self) -> Floats:
        """A limit on failures needs none, since the poor fit is all of its margin."""
        full = self.surrogate
        idle = IDLE * min(saturating_rate(full), 1e3)
        setting = at_rate(full, self.today if 0 < self.today < math.inf else idle)
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = full.check(setting).ratios / _Short(full).check(setting).ratios
        return np.where(full.is_latency & (factors > 0) & (factors < math.inf), factors, 1.0)


def _steered(surrogate: Surrogate, holds: float = 0.0) -> float:
    """A rate that holds, where some 3% more would not. The surrogate keeps what it learns."""
    misses, guess = math.inf, estimated_rate(surrogate, surrogate.fluid.own)
    for _ in range(_MOST_CHECKS):
        # The fluid model knows no storms and no refusals, so its guess may be of no use.
        if not holds < (rate := guess / _SHORT) < misses:
            if not holds or math.isinf(misses):
                break
            rate = math.sqrt(holds * misses)
        check = surrogate.check(setting := at_rate(surrogate, rate))
        holds, misses = (rate, misses) if check.is_met else (holds, rate)
        if check.answers.has_tipped or (check.answers.is_stable and np.isinf(check.ratios).any()):
            break
        surrogate.learn_latency(setting, check)
        guess = estimated_rate(surrogate, surrogate.fluid.own)
        if misses <= CLEAR_MARGIN * holds or (holds == rate and 0 < guess <= _NEAR * holds):
            return holds
    return highest_rate(surrogate, at_least=holds, below=misses, is_rough=True)
