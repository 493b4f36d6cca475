"""95% intervals of a score, over episodes and over training seeds."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from cloudrudder.arrays import Floats

_RESAMPLES, _MOST_BLOCKS = 4000, 500


@dataclass(frozen=True)
class Interval:
    """A mean over episodes with its 95% interval, by Student's t. One episode gives NaN bounds.

    For several training seeds it is the interquartile mean of theirs, and covers the seeds too.
    """

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> "Interval":
        count = len(values)
        parts = [(float(values.var(ddof=1)) / count, count - 1)] if count > 1 else []
        return cls._around(float(values.mean()), parts)

    @classmethod
    def over_seeds(cls, scores: Floats, less: Floats | None = None) -> "Interval":
        """Each table has a row for each seed, and the same episodes as its columns.

        Each policy's seeds are a stratum of the bootstrap, and the episodes are one for both. With
        few seeds the bootstrap's own percentiles are far too narrow, so it only gives variances.
        """
        tables = [scores] if less is None else [scores, -less]
        if all(len(table) == 1 for table in tables):
            return cls.of(np.sum(tables, axis=(0, 1)))
        random, parts = np.random.default_rng(0), []

        def note(draws: Floats, count: int) -> None:
            if count > 1:
                parts.append((float(draws.var()) * count / (count - 1), count - 1))

        for table in tables:
            note(middle_mean(random.choice(table.mean(1), (_RESAMPLES, len(table)))), len(table))
        count = min(scores.shape[1], _MOST_BLOCKS)
        weights = random.multinomial(count, [1 / count] * count, _RESAMPLES) / count
        blocks = [[one.mean(1) for one in np.array_split(table, count, 1)] for table in tables]
        note(np.sum([middle_mean(weights @ own) for own in blocks], axis=0), count)
        return cls._around(float(sum(middle_mean(table.mean(1)) for table in tables)), parts)

    @classmethod
    def _around(cls, mean: float, parts: list[tuple[float, int]]) -> "Interval":
        """`parts` are variances with their degrees of freedom, which Welch's rule joins."""
        variance, reach = sum(one for one, _ in parts), 0.0 if parts else math.nan
        if variance > 0:
            freedom = 1 / sum((one / variance) ** 2 / count for one, count in parts)
            reach = float(scipy.special.stdtrit(freedom, 0.975)) * math.sqrt(variance)
        return cls(mean, mean - reach, mean + reach)

    def cells(self, sign: str = "") -> tuple[str, str]:
        reach = self.high - self.mean
        is_spread = reach > 1e-9 * abs(self.mean)  # not by rounding alone
        size = reach if is_spread else abs(self.mean) / 1000 or 1
        form = f"{sign},.{min(max(1 - math.floor(math.log10(size)), 0), 6)}f"
        bounds = "" if math.isnan(reach) else f"{self.low:{form}} to {self.high:{form}}"
        return f"{self.mean:{form}}", bounds


def middle_mean(values: Floats) -> Floats:
    """The interquartile mean along the last axis. Of up to three values it is their mean."""
    count = values.shape[-1]
    return np.asarray(np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1))
