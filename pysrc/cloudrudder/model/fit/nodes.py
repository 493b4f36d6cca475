"""A node's core count, from how its replicas slow down with the number computing on all of it.

That has to explain their times far better than their own core counts do. And a full node must be
shared out: one that merely gets slower as it gets busier has not run out of cores.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.engine.fitting import NodeProfile, Tenant
from cloudrudder.model.fit.occupancy import at_once, whole_counts

_PLAUSIBLE, _HINT, _CLEAR_GAIN, _HOPELESS, _BEYOND_DOUBT = 3.0, 8.0, 15.0, 30.0, 100.0
"""Log-likelihoods."""
_MILD = 0.5
"""The severity that stands for a gradual slowdown, as from shared caches."""
_FEWEST_STEPS = 5
"""With fewer, starts and ends often coincide, which passes for contention."""
_USUAL_CROWD = 0.9
_HALVES = (1.5, 2.5, 3.5)
"""Pods that are in no trace take a part of a small node."""
_ROUNDS, _TURNS, _MOST_REQUESTS = 3, 4, 6
"""These bound the cost on a large node: replicas try other core counts in so many turns, and so
many services get a request of their own."""


class Alone(NamedTuple):
    """By replica: what is known before its node is looked at."""

    cores: Floats
    is_known: Mask
    """Whether that count is to stay."""
    service: Ints
    steps: Floats
    """Of its clock, in the mean work of an interval."""


@dataclass(frozen=True, eq=False)
class SharedNode:
    cores: float
    """Infinite if it was not seen to fill."""
    low: float
    """The fewest that the data allows."""
    requests: Floats
    """By replica, and at most 1."""
    lost: list[Floats]
    """As `NodeProfile.lost_time`."""


class _Candidate(NamedTuple):
    """The arguments of `NodeProfile.log_likelihoods`."""

    cores: float
    own: Floats
    requests: Floats
    severity: float = 1.0


def fit_node(tenants: list[Tenant], alone: Alone, given: float | None) -> SharedNode:
    search = _Search(tenants, alone)
    best = _Candidate(given or math.inf, alone.cores, np.ones(len(tenants)))
    low = best.cores
    if given is None and len(tenants) > 1:
        best, low = search.estimate(best)
    elif best.cores < search.most:
        best = search.with_own_cores(search.with_requests(search.with_own_cores(best)))
    lost = search.profile.lost_time(best.cores, best.own, best.requests)
    return SharedNode(best.cores, low, best.requests / best.requests.max(), lost)


class _Search:
    def __init__(self, tenants: list[Tenant], alone: Alone) -> None:
        self.profile, self._alone = NodeProfile(tenants), alone
        start = np.concatenate([one.start for one in tenants])
        self._crowds = at_once(start, np.concatenate([one.stop for one in tenants]))
        self.most = float(self._crowds.max())
        busy = np.bincount(alone.service, [(one.stop - one.start).sum() for one in tenants])
        self._is_telling = alone.steps >= _FEWEST_STEPS
        self._is_open = self._is_telling & ~alone.is_known
        self._busiest = np.argsort(-busy)[: min(np.count_nonzero(busy), _MOST_REQUESTS)]

    def _by_replica(self, candidate: _Candidate) -> Floats:
        return np.where(self._is_telling, self.profile.log_likelihoods(*candidate), 0)

    def _likelihood(self, candidate: _Candidate) -> float:
        return float(self._by_replica(candidate).sum())

    def estimate(self, unshared: _Candidate) -> tuple[_Candidate, float]:
        """With the fewest cores that the node may have."""
        # A full node passes for too few cores of a replica's own, so each may also have them all.
        best = unshared._replace(own=np.where(self._is_open, math.inf, unshared.own))
        values = self._by_cores(unshared, best)
        cores = max(values, key=values.__getitem__)
        # Any slowdown that is not put down to the node stays in the work, which it did do at once.
        proven = max(_fewest(values, values[self.most]), np.quantile(self._crowds, _USUAL_CROWD))
        if values[cores] - values[self.most] < _HINT:
            return unshared, float(proven)

        for _ in range(_ROUNDS):
            best = self.with_own_cores(self.with_requests(best._replace(cores=cores)))
            values = self._by_cores(best)
            if (cores := max(values, key=values.__getitem__)) == best.cores:
                break
        gradual = (one._replace(severity=_MILD) for one in (unshared, best))
        mild = max(max(self._by_cores(one).values()) for one in gradual)
        best = best._replace(cores=cores)
        gains = self._by_replica(best) - self._by_replica(self.with_own_cores(unshared))
        # A full node slows all of its replicas, unless requests shield some.
        is_common = gains.sum() - gains.max() > _HINT or gains.sum() > _BEYOND_DOUBT
        if gains.sum() > _CLEAR_GAIN and values[cores] > mild and is_common:
            return best, _fewest(values, values[cores])
        return unshared, float(proven)

    def _by_cores(self, *guesses: _Candidate) -> dict[float, float]:
        """The log-likelihood of each count, where each replica has the guess that suits it."""
        values: dict[float, float] = {}
        counts = {k for k in (*whole_counts(0, self.most), *_HALVES) if k < self.most}
        for cores in [self.most, *sorted(counts, reverse=True)]:
            each = [self._by_replica(one._replace(cores=cores)) for one in guesses]
            values[cores] = float(np.max(each, axis=0).sum())
            if values[cores] < max(values.values()) - _HOPELESS:
                break
        return values

    def with_own_cores(self, best: _Candidate) -> _Candidate:
        """Of the counts that suit a replica about as well, the most, up to the node's."""
        top = min(best.cores, self.most)
        counts = np.minimum(whole_counts(0, top), top)
        turns = np.where(self._is_open, np.arange(len(best.own)) % _TURNS, -1)
        for has_turn in (turns == turn for turn in np.unique(turns[turns >= 0])):
            tried = (best._replace(own=np.where(has_turn, k, best.own)) for k in counts)
            values = np.array([self._by_replica(one) for one in tried])
            most = (counts[:, None] * (values >= values.max(axis=0) - _PLAUSIBLE)).max(axis=0)
            best = best._replace(own=np.where(has_turn, most, best.own))
        return best

    def with_requests(self, best: _Candidate) -> _Candidate:
        """A service's request is doubled or halved for as long as that is clearly likelier."""
        value = self._likelihood(best)
        for service in self._busiest:
            for factor in (2.0, 0.5):
                factors = np.where(self._alone.service == service, factor, 1.0)
                while True:
                    other = best._replace(requests=best.requests * factors)
                    if (its_value := self._likelihood(other)) <= value + _PLAUSIBLE:
                        break
                    best, value = other, its_value
        return best


def _fewest(values: dict[float, float], benchmark: float) -> float:
    """The fewest cores that are about as likely as that."""
    return min(cores for cores, value in values.items() if value >= benchmark - _PLAUSIBLE)
