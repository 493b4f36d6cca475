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
        if not (self._collapse and (full := saturating_rate(short)) < math.inf):
            return _steered(short)
        crossing = estimated_rate(short, short.fluid.own) or math.inf
        return _around(short, min(self._collapse * full, crossing))

    @cached_property
    def _collapse(self) -> float:
        """Today's rate as a part of the saturating one, if a collapse ends it there. Else 0.

        The fluid model knows no storms, but a variant's begin at much the same utilisation.
        """
        full, today = self.surrogate, self.today
        if not (full.predictor.application.timeouts and 0 < today < math.inf):
            return 0.0
        beyond = full.decide_as_proven(at_rate(full, CLEAR_MARGIN**2 * today))
        return today / saturating_rate(full) if np.isinf(beyond.ratios).any() else 0.0

    @cached_property
    def _factors(self) -> Floats:
        """A limit on failures needs none, since the poor fit is all of its margin."""
        full = self.surrogate
        idle = IDLE * min(saturating_rate(full), 1e3)
        setting = at_rate(full, self.today if 0 < self.today < math.inf else idle)
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = full.check(setting).ratios / _Short(full).check(setting).ratios
        return np.where(full.is_latency & (factors > 0) & (factors < math.inf), factors, 1.0)


def _steered(surrogate: Surrogate) -> float:
    """A rate that holds, where some 3% more would not. The surrogate keeps what it learns."""
    holds, misses = 0.0, math.inf
    guess = estimated_rate(surrogate, surrogate.fluid.own)
    for _ in range(_MOST_CHECKS):
        # The fluid model knows no storms and no refusals, so its guess may be of no use.
        if not holds < (rate := guess / _SHORT) < misses:
            if not holds or math.isinf(misses):
                break
            rate = math.sqrt(holds * misses)
        check = surrogate.check(setting := at_rate(surrogate, rate))
        surrogate.learn_latency(setting, check)
        holds, misses = (rate, misses) if check.is_met else (holds, rate)
        guess = estimated_rate(surrogate, surrogate.fluid.own)
        if misses <= CLEAR_MARGIN * holds or (holds == rate and 0 < guess <= _NEAR * holds):
            return holds
    return _between(surrogate, holds, misses)


def _around(surrogate: Surrogate, rate: float) -> float:
    """As `_steered`, in growing strides from a guess."""
    holds, misses, stride = 0.0, math.inf, CLEAR_MARGIN
    for _ in range(_MOST_CHECKS):
        if surrogate.holds(at_rate(surrogate, rate)):
            holds, rate = rate, rate * stride
        else:
            misses, rate = rate, rate / stride
        if holds and misses < math.inf:
            break
        stride *= stride
    return (
        holds if math.isclose(misses, CLEAR_MARGIN * holds) else _between(surrogate, holds, misses)
    )


def _between(surrogate: Surrogate, holds: float, misses: float) -> float:
    found = highest_rate(surrogate, at_least=holds, at_most=misses, is_rough=True)
    # At its ceiling, that search has only checked the nearest rate below on its own grid.
    return max(found / CLEAR_MARGIN, holds) if found == misses else found
