"""The interval of the true highest rate."""

import math
from collections.abc import Callable

import numpy as np

from cloudrudder.model.engine.answers import ALL_ENTRIES, MEAN, NORMAL_95
from cloudrudder.model.engine.setting import Setting
from cloudrudder.planning.search.estimated_rate import IDLE
from cloudrudder.planning.search.rates import CLEAR_MARGIN, at_rate
from cloudrudder.planning.search.surrogate import Surrogate

_FIRST_STRIDE, _LONGER_STRIDE = 0.01, 3
"""In the logarithm of the rate, on the way to an end of its interval."""
_PRECISION = 0.15
"""Of an end's distance from the rate to plan on."""
_MOST_GUESSES = 4


def rate_interval(surrogate: Surrogate, highest: float) -> tuple[float, float]:
    """Given the rate to plan on. Both ends are found by checks.

    At the low end the limits hold with 95% confidence, and so on the cautious model. At the high
    end they are missed even by a roomy fit of the central model, with its errors in its favour.
    """
    predictor = surrogate.predictor
    estimate = predictor.estimate
    is_certain = estimate.draws is None and not (estimate.correction or predictor.is_simulated)
    if not 0 < highest < math.inf or (is_certain and predictor.cautious is predictor):
        return highest, highest
    sure, central = Surrogate(predictor, surrogate.limits, 0.95), surrogate.central()
    low, slope = highest, _slope(surrogate, highest)
    if (surrogate.confidence or 0) < 0.95:
        low /= _factor_until(
            lambda factor: -_log(sure.decide(at_rate(sure, highest / factor)).ratios.max()), slope
        )
    high = highest * _factor_until(
        lambda factor: _log(_least_ratio(central, at_rate(central, highest * factor))), slope
    )
    # Where a collapse begins is a matter of chance, which no one simulation settles.
    may_tip = predictor.application.timeouts and high < math.inf
    if may_tip and central.check(at_rate(central, high)).answers.has_tipped:
        return min(low, highest / CLEAR_MARGIN), high * CLEAR_MARGIN
    return low, high


def _log(ratio: float) -> float:
    return math.log(ratio) if ratio > 0 else -math.inf


def _slope(surrogate: Surrogate, rate: float) -> float:
    """Of the limit ratio by the rate, both in logarithms, on the fluid model."""
    lower, here = (
        _log(surrogate.estimate(at_rate(surrogate, one)).ratios.max())
        for one in (rate / CLEAR_MARGIN, rate)
    )
    return (here - lower) / math.log(CLEAR_MARGIN)


def _least_ratio(central: Surrogate, setting: Setting) -> float:
    predictor = central.predictor

    def crowding(other: Setting) -> tuple[float, float]:
        mean = predictor.fluid_answer(other, [(ALL_ENTRIES, MEAN)]).values[0]
        return mean, predictor.loads(other).peak

    drawn = sorted(predictor.redrawn(setting), key=crowding) or [setting]
    check = central.check(roomy := drawn[max((len(drawn) + 1) // 20 - 1, 0)])
    if not np.isfinite(check.figures).all():
        return math.inf
    errors = predictor.other_errors(roomy, central.questions, check.answers)[0]
    return float((check.ratios * np.exp(-NORMAL_95 * errors)).max())


def _factor_until(excess: Callable[[float], float], slope: float) -> float:
    """A factor above 1 with a positive excess, and not much above the least. Infinite if none has.

    `slope` is a guess of the excess by the factor's logarithm. Secants correct it while they can,
    and growing strides and halving take over from them.
    """

    def precision(distance: float) -> float:
        return max(_PRECISION * min(distance, 0.3), _FIRST_STRIDE)

    near, far, short, beyond, guesses = 0.0, math.inf, excess(1), math.inf, _MOST_GUESSES
    while far - near > precision(far) * (1 + 1e-9):
        if near > math.log(1 / IDLE):
            return math.inf
        guess = near - short / slope if guesses and 0 < slope < math.inf else math.nan
        # A secant over a long stretch says little of the slope at its end.
        if far - guess <= precision(far) and far - near < 0.1:
            break
        if near <= guess < math.inf:
            tried = min(guess + precision(guess) / 2, near + 1, far - precision(far))
            guesses -= 1
        else:
            tried = (near + far) / 2 if far < math.inf else min(_LONGER_STRIDE * near, near + 1)
        tried = max(tried, _FIRST_STRIDE)
        if (found := excess(math.exp(tried))) > 0:
            far, beyond = tried, found
        else:
            slope, near, short = (found - short) / (tried - near), tried, found
        if far < math.inf:
            slope = (beyond - short) / (far - near)
    return math.exp(far)
