"""The shares that a search may change: one per pool or replica of every balanced service."""

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError
from cloudrudder.model.application import Application
from cloudrudder.model.setting import proportions
from cloudrudder.units import parse_number

DEFAULT_MIN_SHARE = 0.01
"""A replica with no traffic yields no data for the next fit."""


class Balancers:
    """A point is a vector of those shares. Inside a pool, replicas keep their proportions."""

    def __init__(
        self, application: Application, min_share: float | None, max_change: float | None
    ) -> None:
        balanced = application.names.balanced
        targets = [
            (row, members) for row, t in enumerate(balanced.values()) for members in t.values()
        ]
        self.services = list(balanced)
        self.membership = np.zeros((len(balanced), len(targets)))
        """[service, target]. Each row of it, times a point, must be 1."""
        self.spread = np.zeros((len(application.replicas), len(targets)))
        """[replica, target]."""
        for column, (row, members) in enumerate(targets):
            self.membership[row, column] = 1
            self.spread[list(members), column] = proportions(application.shares, members)
        self.choices: Floats = self.membership.sum(axis=1) @ self.membership
        """By target: how many targets its service has."""
        self.replicas = np.flatnonzero(self.spread.any(axis=1))
        self._fixed = np.array(application.shares)
        self.today: Floats = self._fixed @ (self.spread > 0)
        self._fixed[self.replicas] = 0
        self.low, self.high = self._bounds(min_share, max_change)

    @property
    def freedom(self) -> int:
        return len(self.today) - len(self.services)

    def shares(self, point: Floats) -> Floats:
        """By replica."""
        return np.asarray(self._fixed + self.spread @ point)

    def allows(self, point: Floats) -> bool:
        return bool(((point >= self.low - 1e-9) & (point <= self.high + 1e-9)).all())

    def nearest(self, point: Floats, high: Floats) -> Floats:
        """These proportions, as far as the bounds allow, scaled so that each service sums to 1."""
        proportion = np.maximum(point, 1e-12)
        low_scale, high_scale = np.full((2, len(self.services)), [[-40.0], [40.0]])
        for _ in range(60):
            scale = (low_scale + high_scale) / 2
            fitted = np.clip(proportion * np.exp(scale @ self.membership), self.low, high)
            short = self.membership @ fitted < 1
            low_scale = np.where(short, scale, low_scale)
            high_scale = np.where(short, high_scale, scale)
        return np.asarray(fitted / (self.membership @ fitted @ self.membership), float)

    def _bounds(self, min_share: float | None, max_change: float | None) -> tuple[Floats, Floats]:
        if min_share is None:
            # The default never forces a change, nor ties up over a tenth of the traffic.
            low = np.minimum(self.today, np.minimum(DEFAULT_MIN_SHARE, 0.1 / self.choices))
        else:
            low = np.full_like(self.today, parse_number(min_share, "--min-share", zero=True))
        change = 1.0 if max_change is None else parse_number(max_change, "--max-change", zero=True)
        if change > 1:
            raise InputError(
                f"--max-change: {change:g} is above 1. Write 0.1 for ten percentage points."
            )
        for service, row in zip(self.services, self.membership, strict=True):
            if row @ low > 1 + 1e-9:
                raise InputError(
                    f"--min-share: {service} has {row.sum():.0f} pools or replicas, so each can "
                    f"get at most {1 / row.sum():.3g}, not {min_share}."
                )
        low, high = np.maximum(low, self.today - change), np.minimum(self.today + change, 1)
        if (low > high + 1e-9).any() or (self.membership @ low > 1 + 1e-9).any():
            raise InputError(
                f"--min-share {min_share} cannot be reached from today's weights within "
                f"--max-change {max_change}. Relax one of them."
            )
        return low, np.maximum(low, high)
