"""Fitting a distribution while keeping some of its measurements."""

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.engine.fitting import fit_distribution

FEWEST_SAMPLES = 10
MOST_KEPT = 10_000
_BLOCK = 250
MORE_WITH_SPELLS = 4
"""Times as many are kept of work that comes in slow spells, whose few worst ones make the tail."""
_SPELL, _FEWEST_SPELLS, _SPELL_VARIANCE = 100, 20, 4


def kept_positions(count: int, most: int) -> Ints:
    """Blocks of consecutive positions, evenly spaced, since neighbours are correlated."""
    if count <= most:
        return np.arange(count)
    block = max(min(_BLOCK, most // 10), 1)
    starts = np.linspace(0, count - block, most // block).astype(np.int64)
    return (starts[:, None] + np.arange(block)).ravel()


def has_spells(samples: Floats) -> bool:
    """Whether the means of consecutive ones vary several times as much as chance makes them."""
    if (blocks := len(samples) // _SPELL) < _FEWEST_SPELLS or not samples.any():
        return False
    logs = np.log(samples[: blocks * _SPELL] + 0.1 * samples.mean()).reshape(blocks, _SPELL)
    return bool(_SPELL * logs.mean(axis=1).var() > _SPELL_VARIANCE * logs.var())


def fit_and_keep(samples: Floats, most: int = MOST_KEPT) -> Distribution:
    return fit_distribution(samples, samples[kept_positions(len(samples), most)] if most else None)
