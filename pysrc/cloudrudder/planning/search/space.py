"""The shares that a search may change: one per pool or replica of every weighted balancer."""

from collections.abc import Collection, Mapping

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.errors import InputError, option
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.what_if import proportions
from cloudrudder.units import parse_number

DEFAULT_MIN_SHARE = 0.01
"""A replica with no traffic yields no data for the next fit."""


class Space:
    """A point is a vector of those shares. Inside a pool, replicas keep their proportions."""

    def __init__(
        self, application: Application, min_share: float | None, max_change: float | None
    ) -> None:
        names = application.names
        # Without pools, a load-aware balancer splits the traffic by itself.
        weighted = {
            service: list(targets.values())
            for service, targets in names.balanced.items()
            if names.services[service] not in application.load_aware_groups
        }
        targets = [members for own in weighted.values() for members in own]
        sizes = np.array([len(own) for own in weighted.values()], np.int64)
        self.services, self.ends = list(weighted), np.cumsum(sizes)
        self.service = np.repeat(np.arange(len(sizes)), sizes)
        """By target."""
        self.choices: Floats = sizes[self.service].astype(float)
        """By target: how many targets its service has."""
        self.replicas = np.array([member for members in targets for member in members], np.int64)
        self.target = np.repeat(np.arange(len(targets)), [len(members) for members in targets])
        """By each of `replicas`."""
        self._own = np.array(application.shares)
        self._parts = np.array(
            [p for members in targets for p in proportions(application.shares, members)]
        )
        self.today = self.by_target(self._own)
        self.low, self.high = self._bounds(min_share, max_change)
        replicas = [[application.replicas[member] for member in members] for members in targets]
        self._restrain(
            np.array([any(one.is_odd for one in own) for own in replicas], bool),
            np.array([all(one.is_failing for one in own) for own in replicas], bool),
        )

    @property
    def freedom(self) -> int:
        return len(self.today) - len(self.services)

    def by_target(self, by_replica: Floats) -> Floats:
        return np.bincount(self.target, by_replica[self.replicas], len(self.service)).astype(float)

    def sums(self, point: Floats) -> Floats:
        """By service."""
        return np.bincount(self.service, point, len(self.services)).astype(float)

    def shares(self, point: Floats) -> Floats:
        """By replica."""
        shares = self._own.copy()
        shares[self.replicas] = self._parts * point[self.target]
        return shares

    def point_of(self, weights: Mapping[str, Mapping[str, float]]) -> Floats:
        """From a prediction's."""
        return np.array([share for one in self.services for share in weights[one].values()])

    def allows(self, point: Floats) -> bool:
        return bool(self.within_bounds(point).all())

    def within_bounds(self, point: Floats) -> Mask:
        return np.asarray((point >= self.low - 1e-9) & (point <= self.high + 1e-9))

    def nearest(self, point: Floats, high: Floats) -> Floats:
        """These proportions, as far as the bounds allow, scaled so that each service sums to 1."""
        proportion = np.maximum(point, 1e-12)
        low_scale, high_scale = np.full((2, len(self.services)), [[-40.0], [40.0]])
        for _ in range(60):
            scale = (low_scale + high_scale) / 2
            fitted = np.clip(proportion * np.exp(scale)[self.service], self.low, high)
            short = self.sums(fitted) < 1
            low_scale = np.where(short, scale, low_scale)
            high_scale = np.where(short, high_scale, scale)
        return np.asarray(fitted / self.sums(fitted)[self.service], float)

    def pin(self, services: Collection[str]) -> None:
        """Keep today's shares in these services."""
        is_pinned = np.array([name in services for name in self.services], bool)[self.service]
        self.low[is_pinned] = self.high[is_pinned] = self.today[is_pinned]

    def _restrain(self, is_odd: Mask, is_failing: Mask) -> None:
        """An odd target gains nothing, and a failing one keeps only what the others cannot take."""
        self.low = np.where(is_odd, np.minimum(self.low, self.today), self.low)
        least = np.where(is_failing, self.low, np.where(is_odd, self.today, self.high))
        given_up = np.maximum(self.today - least, 0)
        unplaced = np.maximum(1 - self.sums(least), 0) / np.maximum(self.sums(given_up), 1e-9)
        self.high = least + np.minimum(unplaced, 1)[self.service] * given_up

    def _bounds(self, min_share: float | None, max_change: float | None) -> tuple[Floats, Floats]:
        if min_share is None:
            # The default never forces a change, nor ties up over a tenth of the traffic.
            low = np.minimum(self.today, np.minimum(DEFAULT_MIN_SHARE, 0.1 / self.choices))
        else:
            low = np.full_like(self.today, parse_number(min_share, option("min_share"), zero=True))
        change = (
            1.0 if max_change is None else parse_number(max_change, option("max_change"), zero=True)
        )
        if change > 1:
            raise InputError(
                f"{option('max_change')}: {change:g} is above 1. Write 0.1 for ten percentage "
                "points."
            )
        for service, count, least in zip(
            self.services, np.bincount(self.service), self.sums(low), strict=True
        ):
            if least > 1 + 1e-9:
                raise InputError(
                    f"{option('min_share')}: {service} has {count} pools or replicas, so each can "
                    f"get at most {1 / count:.3g}, not {min_share}."
                )
        low, high = np.maximum(low, self.today - change), np.minimum(self.today + change, 1)
        if (low > high + 1e-9).any() or (self.sums(low) > 1 + 1e-9).any():
            raise InputError(
                f"{option('min_share')} {min_share} cannot be reached from today's weights within "
                f"{option('max_change')} {max_change}. Relax one of them."
            )
        return low, np.maximum(low, high)
