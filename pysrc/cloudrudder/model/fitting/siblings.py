"""Pulls each estimated core count towards those of its siblings, as far as they may be the same."""

from dataclasses import replace

import numpy as np

from cloudrudder.model.fitting.sharing import Cores

_SAME_SERVICE, _SAME_POOL = 0.5, 0.9
"""The prior probability that two replicas have the same hardware."""
_LIKE, _UNLIKE = 0.03, 0.7
"""How much the logarithms of their counts differ if they do, and if they do not."""


def pulled_together(estimates: list[Cores], pools: list[str]) -> list[Cores]:
    """Each becomes a mean of all, weighted by precision and by the chance of being its like."""
    logs = np.log([one.count for one in estimates])
    variances = np.array([np.var(np.log(one.draws)) for one in estimates]) + _LIKE**2
    differences, noise = (logs[:, None] - logs) ** 2, variances[:, None] + variances
    pool = np.array(pools)
    prior = np.where((pool[:, None] == pool) & (pool != ""), _SAME_POOL, _SAME_SERVICE)
    same, other = (
        chance * np.exp(-differences / (2 * variance)) / np.sqrt(variance)
        for chance, variance in ((prior, noise), (1 - prior, noise + _UNLIKE**2))
    )
    weights = np.maximum(same / (same + other), np.eye(len(logs))) / variances
    shifts = np.exp(weights @ logs / weights.sum(axis=1) - logs)
    return [
        replace(one, count=one.count * float(shift), draws=one.draws * shift)
        for one, shift in zip(estimates, shifts, strict=True)
    ]
