"""The highest rate that meets the limits, and its interval."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from cloudrudder.model.engine.answers import ALL_ENTRIES, MEAN, NORMAL_95
from cloudrudder.model.engine.setting import Setting
from cloudrudder.planning.search.surrogate import Surrogate

IDLE, _FULL = 0.01, 0.99
"""Utilisations of the fullest resource, between which rates are tried first."""
_BOUNDLESS = 1000
"""Times the rate that fills it. Only a term that sheds load holds a limit there."""
CLEAR_MARGIN = 1.03
"""So much more than the answer misses the limit, whatever the noise of the simulation."""
_SIMULATED_STEPS, _EXACT_STEPS = 4, 3000
"""The rates that are tried lie on a fixed geometric grid, with so many steps to that margin."""
_FIRST_STRIDE, _LONGER_STRIDE = 0.01, 3
"""In the logarithm of the rate, on the way to an end of its interval."""
_PRECISION = 0.15
"""Of an end's distance from the rate to plan on."""


def at_rate(surrogate: Surrogate, rate: float) -> Setting:
    return surrogate.fluid.setting(rate, surrogate.predictor.application.shares)


def saturating_rate(surrogate: Surrogate) -> float:
    fullest = surrogate.cautious.loads(setting := surrogate.fluid.own).peak
    return setting.rate / fullest if fullest > 0 else math.inf


def highest_rate(
    surrogate: Surrogate, at_least: float = 0, at_most: float = math.inf, *, is_rough: bool = False
) -> float:
    """A rate that a check found within the limits, where the next one and 3% more are not.

    The bisection tries the same rates for every limit, so a looser one never gives less.
    `at_least` is known to hold. For a rough answer, the next rate is that 3% more.
    """
    if math.isinf(saturating_rate(surrogate)):
        return at_most if at_least or surrogate.holds(surrogate.fluid.own) else 0.0
    steps = _EXACT_STEPS if surrogate.is_exact else 1 if is_rough else _SIMULATED_STEPS
    rate = _bisected(surrogate, surrogate.holds_as_proven, steps, at_least, at_most)
    if surrogate.cautious is surrogate.predictor or not at_least < rate < math.inf:
        return rate
    if surrogate.holds(at_rate(surrogate, rate)):
        return rate
    near = rate / CLEAR_MARGIN
    known = near if near > at_least and surrogate.holds(at_rate(surrogate, near)) else at_least
    return _bisected(surrogate, surrogate.holds, steps, known, rate / CLEAR_MARGIN ** (1 / steps))


def _bisected(
    surrogate: Surrogate,
    test: Callable[[Setting], bool],
    steps: int,
    at_least: float,
    at_most: float,
) -> float:
    full, factor = saturating_rate(surrogate), CLEAR_MARGIN ** (1 / steps)

    def place(rate: float) -> int:
        return math.floor(math.log(rate, factor) + 1e-6)

    @cache
    def holds(step: int) -> bool:
        is_known = at_least > 0 and step <= place(at_least)
        return is_known or test(at_rate(surrogate, factor**step))

    ceiling = place(min(at_most, _BOUNDLESS * full))
    if at_most < full and holds(ceiling):
        return at_most
    low = place(at_least or IDLE * min(full, at_most))
    high = min(place(_FULL * full), ceiling) + 1
    while True:
        while high - low > 1:
            middle = min(max(place((factor**low + factor**high) / 2), low + 1), high - 1)
            low, high = (middle, high) if holds(middle) else (low, middle)
        if not holds(low):
            return 0.0
        if low >= ceiling:
            return at_most
        if not holds(further := min(low + steps, ceiling)):
            return max(float(factor**low), at_least)
        low, high = further, min(place(2 * factor**further), ceiling) + 1


def rate_interval(surrogate: Surrogate, highest: float) -> tuple[float, float]:
    """Of the true highest rate, given the one to plan on. Both ends are found by checks.

    At the low end the limits hold with 95% confidence, and so on the cautious model. At the high
    end they are missed even by a roomy fit of the central model, with its errors in its favour.
    """
    predictor = surrogate.predictor
    estimate = predictor.estimate
    is_certain = estimate.draws is None and not (estimate.correction or predictor.is_simulated)
    if not 0 < highest < math.inf or (is_certain and predictor.cautious is predictor):
        return highest, highest
    sure, central = Surrogate(predictor, surrogate.limits, 0.95), surrogate.central()
    low = highest
    if (surrogate.confidence or 0) < 0.95:
        low /= _factor_until(lambda factor: sure.holds(at_rate(sure, highest / factor)))
    high = highest * _factor_until(
        lambda factor: not _may_hold(central, at_rate(central, highest * factor))
    )
    # Where a collapse begins is a matter of chance, which no one simulation settles.
    may_tip = predictor.application.timeouts and high < math.inf
    if may_tip and central.check(at_rate(central, high)).answers.has_tipped:
        return min(low, highest / CLEAR_MARGIN), high * CLEAR_MARGIN
    return low, high


def _may_hold(central: Surrogate, setting: Setting) -> bool:
    predictor = central.predictor

    def crowding(other: Setting) -> tuple[float, float]:
        mean = predictor.fluid_answer(other, [(ALL_ENTRIES, MEAN)]).values[0]
        return mean, predictor.loads(other).peak

    drawn = sorted(predictor.redrawn(setting), key=crowding) or [setting]
    check = central.check(roomy := drawn[max((len(drawn) + 1) // 20 - 1, 0)])
    if not np.isfinite(check.figures).all():
        return False
    errors = predictor.other_errors(roomy, central.questions, check.answers)[0]
    return bool((check.ratios * np.exp(-NORMAL_95 * errors)).max() <= 1)


def _factor_until(is_reached: Callable[[float], bool]) -> float:
    """A factor above 1 that reaches it, and not much above the least. Infinite if none does."""
    near, far = 0.0, _FIRST_STRIDE
    while not is_reached(math.exp(far)):
        if far > math.log(1 / IDLE):
            return math.inf
        near, far = far, min(_LONGER_STRIDE * far, far + 1)
    while far - near > max(_PRECISION * min(far, 0.3), _FIRST_STRIDE):
        middle = (near + far) / 2
        near, far = (near, middle) if is_reached(math.exp(middle)) else (middle, far)
    return math.exp(far)
