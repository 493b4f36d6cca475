"""Recorded requests for simulated ones to follow. CloudRudder's `simulation/replay.jl` says how."""

from dataclasses import dataclass, field

import numpy as np

from cloudrudder.arrays import Floats, Ints

BY_REPLICA = -1.0
"""In place of the rank of a stage's work."""
_MOST_GAPS = 250_000


@dataclass(frozen=True, eq=False)
class Replay:
    """Positions count from 1, as in Julia."""

    roots: Ints
    """Rows of a position in `network.sources` and a visit."""
    first_rank: Ints
    ranks: Floats
    first_call: Ints
    calls: Floats
    """Rows of the branch, the callee's visit or 0, the rank of the delay, and the lag."""
    gaps: Floats
    """Seconds from each arrival to the next, apart from `bursts`."""
    bursts: Floats = field(default_factory=lambda: np.empty((0, 2)))
    """Rows of a length in seconds, and the rate for so long over the mean rate."""

    def gaps_at(self, rate: float) -> Floats:
        """The gaps with the bursts in them, which last as long at any rate."""
        if not len(self.bursts):
            return self.gaps
        seconds, factors = self.bursts.T
        count = int(np.clip(rate * seconds.sum(), 2, _MOST_GAPS))
        due = np.cumsum(np.resize(self.gaps, count))
        edges, load = (np.append(0, np.cumsum(one)) for one in (seconds, seconds * factors))
        return np.asarray(np.diff(np.interp(due * load[-1] / due[-1], load, edges), prepend=0))

    @classmethod
    def empty(cls) -> "Replay":
        start = np.ones(1, np.int64)
        return cls(
            np.empty((0, 2), np.int64), start, np.empty(0), start, np.empty((0, 4)), np.empty(0)
        )

    def check(self, source_count: int) -> None:
        """Raises `ValueError` unless every position points at something."""
        visits = len(self.first_rank) - 1
        ranks = np.concatenate([self.ranks[self.ranks != BY_REPLICA], self.calls[:, 2]])
        ranges = [
            (self.roots[:, 0], 1, source_count),
            (self.roots[:, 1], 1, visits),
            (self.first_rank, 1, len(self.ranks) + 1),
            (self.first_call, 1, len(self.calls) + 1),
            (self.calls[:, 1], 0, visits),
            (ranks[~np.isnan(ranks)], 0, 1 - 1e-12),
            (np.concatenate([self.calls[:, 3], self.gaps, self.bursts.ravel()]), 0, 1e9),
        ]
        if len(self.first_call) != visits + 1 or not all(
            ((values >= low) & (values <= high)).all() for values, low, high in ranges
        ):
            raise ValueError("its recorded requests do not fit together")
