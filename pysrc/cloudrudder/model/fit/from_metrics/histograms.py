"""What a histogram's buckets say of a distribution.

Buckets are far too wide to read a percentile from. But each bound is an exact percentile of its
own, and a simulation that is bent to pass through those gives the shape between them.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from cloudrudder.arrays import Floats, Mask
from cloudrudder.metrics.requests import Histogram

_FEWEST_BEYOND, _LEAST_BEYOND = 10, 0.002
_DOUBT_PER_DISTANCE = 0.06
"""A percentile at e times the nearest bound is uncertain by this part."""


@dataclass(frozen=True, eq=False)
class Percentiles:
    """Those that are bounds, where enough requests lie on either side."""

    levels: Floats
    seconds: Floats
    mean: float
    count: float

    @classmethod
    def of(cls, histogram: Histogram | None, windows: Mask, mean: float) -> "Percentiles | None":
        if not histogram or not mean > 0:
            return None
        counts = histogram.counts[:, windows & (histogram.counts[-1] > 0)]
        # The bounds may have been changed at some time.
        totals = np.where(np.isnan(counts), 0, counts[-1]).sum(axis=1)
        if not totals[-1]:
            return None
        levels = np.nansum(counts, axis=1) / np.maximum(totals, 1e-9)
        beyond = np.minimum(levels, 1 - levels)
        is_telling = (beyond * totals >= _FEWEST_BEYOND) & (beyond >= _LEAST_BEYOND)
        is_telling &= totals >= 0.9 * totals[-1]
        rising = np.maximum.accumulate(levels[is_telling])
        return cls(rising, histogram.bounds[is_telling], mean, float(totals[-1]))

    def bent(self, simulated: Floats, values: Floats) -> Floats:
        """Where these values of the simulation lie in the measured distribution.

        `simulated` is in rising order.
        """
        if not len(self.levels):
            return np.asarray(values * self.mean / simulated.mean())
        own = np.log(np.maximum(simulated[(self.levels * len(simulated)).astype(int)], 1e-9))
        logs = np.log(np.maximum(values, 1e-9))
        return np.asarray(np.exp(logs + np.interp(logs, own, np.log(self.seconds) - own)))

    def doubts(self, values: Floats) -> Floats:
        """The standard errors of their logarithms that the width of the buckets leaves."""
        distances = np.abs(np.log(np.maximum(values, 1e-9)[:, None] / self.seconds))
        return np.asarray(_DOUBT_PER_DISTANCE * distances.min(axis=1, initial=2))

    @property
    def variation(self) -> float:
        """The squared coefficient of variation of a lognormal through them, or else 1."""
        scores = scipy.special.ndtri(self.levels)
        if len(scores) < 2 or np.ptp(scores) < 0.5:
            return 1.0
        sigma = np.polyfit(scores, np.log(self.seconds), 1, w=np.exp(-((scores - 0.5) ** 2) / 4))[0]
        return math.expm1(min(sigma, 1.4) ** 2)
