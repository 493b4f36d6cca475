"""The highest rate on the adjusted fluid model, which says where a simulation is worth its time."""

import math
from dataclasses import replace

from cloudrudder.model.engine.setting import Setting
from cloudrudder.planning.search.surrogate import Surrogate

IDLE, _FULL = 0.01, 0.985
"""Utilisations of the fullest resource."""
_PRECISION, _MOST_STEPS = 0.002, 20


def estimated_rate(surrogate: Surrogate, setting: Setting) -> float:
    """With these weights. 0 if an idle system misses a limit, infinite if a full one meets all."""
    if not (peak := surrogate.cautious.loads(setting).peak) > 0:
        return math.inf

    def room(rate: float) -> float:
        """Near overload it is the reciprocal of a latency that is linear in the rate."""
        return 1 / float(surrogate.estimate(replace(setting, rate=rate)).ratios.max() or 1e-9) - 1

    low, high = IDLE * setting.rate / peak, _FULL * setting.rate / peak
    if (above := room(low)) < 0:
        return 0.0
    if (below := room(high)) >= 0:
        return math.inf
    rate, had_room = low, None
    # False position. An end that stays twice counts half, so that it moves too (Illinois).
    for _ in range(_MOST_STEPS):
        rate, before = low + (high - low) * above / (above - below), rate
        if abs(rate - before) < _PRECISION * rate:
            break
        if has_room := (here := room(rate)) >= 0:
            low, above, below = rate, here, below / 2 if had_room else below
        else:
            high, below, above = rate, here, above / 2 if had_room is False else above
        had_room = has_room
    return rate
