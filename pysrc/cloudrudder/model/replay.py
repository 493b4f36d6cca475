"""Recorded requests for simulated ones to follow. CloudRudder's `simulation/replay.jl` says how."""

from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Ints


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
    """Seconds from each arrival to the next."""

    @classmethod
    def empty(cls) -> "Replay":
        start = np.ones(1, np.int64)
        return cls(
            np.empty((0, 2), np.int64), start, np.empty(0), start, np.empty((0, 4)), np.empty(0)
        )

    def check(self, source_count: int) -> None:
        """Raises `ValueError` unless every position points at something."""
        visits = len(self.first_rank) - 1
        ranks = np.concatenate([self.ranks, self.calls[:, 2]])
        ranges = [
            (self.roots[:, 0], 1, source_count),
            (self.roots[:, 1], 1, visits),
            (self.first_rank, 1, len(self.ranks) + 1),
            (self.first_call, 1, len(self.calls) + 1),
            (self.calls[:, 1], 0, visits),
            (ranks[~np.isnan(ranks)], 0, 1 - 1e-12),
            (np.concatenate([self.calls[:, 3], self.gaps]), 0, 1e9),
        ]
        if len(self.first_call) != visits + 1 or not all(
            ((values >= low) & (values <= high)).all() for values, low, high in ranges
        ):
            raise ValueError("its recorded requests do not fit together")
