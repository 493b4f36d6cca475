"""Pulls each estimated core count towards those of its siblings, as far as they may be the same.

A real server slows down gradually, so it seems to have fewer cores the lighter its load. Siblings
are therefore compared on the populations that both saw, and the more crowded one counts for more.
"""

from dataclasses import replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.fitting.sharing import Cores, ReplicaRecord

_SAME_SERVICE, _SAME_POOL = 0.5, 0.9
"""The prior probability that two replicas have the same hardware."""
_LIKE, _UNLIKE = 0.03, 0.7
"""How much the logarithms of their counts differ if they do, and if they do not."""
_GRID_POINTS = 12


def pulled_together(records: list[ReplicaRecord], pools: list[str]) -> list[Cores]:
    """Of records that all have an estimate."""
    estimates = [record.estimate for record in records if record.estimate]
    counts = np.array([one.count for one in estimates])
    logs, variances = np.log(counts), np.array([np.var(np.log(one.draws)) for one in estimates])
    grid = np.linspace(logs.min() - 0.4, logs.max() + 0.4, _GRID_POINTS)
    populations = np.arange(int(4 * counts.max()) + 8)
    tables = [record.work_by_population(np.exp(grid), len(populations)) for record in records]
    seen, work = (np.array(part) for part in zip(*tables, strict=True))

    matched = np.array([_roots(np.minimum(seen[i], seen), work[i], grid) for i in range(len(seen))])
    noise = 2 * np.maximum(variances[:, None], variances) + _LIKE**2
    pool = np.array(pools)
    prior = np.where((pool[:, None] == pool) & (pool != ""), _SAME_POOL, _SAME_SERVICE)
    # The populations that both saw may tell nothing, and then the estimates themselves must do.
    difference = np.where(np.isnan(matched + matched.T), logs[:, None] - logs, matched - matched.T)
    same, other = (
        chance * np.exp(-(difference**2) / (2 * variance)) / np.sqrt(variance)
        for chance, variance in ((prior, noise), (1 - prior, noise + _UNLIKE**2))
    )
    is_own = np.eye(len(logs))
    likeness = (1 - is_own) * same / (same + other)
    crowding = (seen * np.maximum(populations - counts[:, None], 0) ** 2).sum(axis=1)
    weights = (likeness + is_own) * crowding
    shifts = np.exp(likeness.max(axis=1) * (weights @ logs / weights.sum(axis=1) - logs))
    return [
        replace(one, count=one.count * float(shift), draws=one.draws * shift)
        for one, shift in zip(estimates, shifts, strict=True)
    ]


def _roots(weights: Floats, work: Floats, grid: Floats) -> Floats:
    """For each row of weights by population: where work stops falling with it, else NaN."""
    populations = np.arange(weights.shape[1])
    usual = weights @ populations / np.maximum(weights.sum(axis=1), 1)
    covariances = np.maximum.accumulate((weights * (populations - usual[:, None])) @ work, axis=1)
    return np.array([np.interp(0, row, grid, np.nan, np.nan) for row in covariances])
