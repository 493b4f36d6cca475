"""Fitting a distribution while keeping some of its measurements."""

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.distribution import Distribution

FEWEST_SAMPLES = 10
MOST_KEPT = 10_000
_BLOCK = 50


def fit_and_keep(samples: Floats, most: int = MOST_KEPT) -> Distribution:
    """Keeps blocks of consecutive samples, evenly spaced, since neighbours are correlated."""
    if len(samples) <= most:
        return Distribution.fit(samples, samples.copy())
    block = max(min(_BLOCK, most), 1)
    starts = np.linspace(0, len(samples) - block, most // block).astype(np.int64)
    return Distribution.fit(
        samples, samples[(starts[:, None] + np.arange(block)).ravel()] if most else None
    )
