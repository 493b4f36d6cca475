"""Replica counts, chosen together with the weights.

Counts are proposed on the fluid model, by adding replicas where each buys the most latency for its
price. Every proposal is then verified with its own best weights, and so are the neighbours of the
best one.

The fluid model is quickest with a replica's copies lumped into one, which cannot be done for slots.
So where those are tight, each proposal gets a model of its own. An application that is too large
for that keeps enough slots free that they do not matter.
"""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice, permutations, product

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.fitted.resizing import ladder, resized
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.planning.search.costs import Prices
from cloudrudder.planning.search.descent import search
from cloudrudder.planning.search.inputs import Range
from cloudrudder.planning.search.problem import Outcome, Problem
from cloudrudder.planning.search.rounds import verified_search
from cloudrudder.planning.search.surrogate import Surrogate

Counts = tuple[int, ...]
"""By range."""

_MOST_PROPOSALS, _MOST_NEIGHBOURS = 5, 16
_FEW_RANGES, _MANY_RANGES, _FEW_REPLICAS = 8, 30, 100
_BATCH_SPREAD, _BATCH_GAIN = 2.0, 0.7
"""A batch's replicas are worth about the same, and close at most this part of the gap."""
_FULL = 0.97
_WORTH_A_REPLICA = 1e-5
_WORTH_A_CHECK = 1.1
_HOPELESS = 2.0
"""Times the limit. The fluid model is not too high by so much."""
_AS_CLOSE = 1.03
"""Where the limits are missed anyway, no replica is added for less than this factor."""
_SPARE_SLOTS = 2.0
"""In standard deviations of the number in use. With so many free, few requests wait."""


def _without_odd_losses(application: Application, one: Range) -> Range:
    """An odd replica might be among those that stay, and would then get more traffic."""
    count = len(one.members)
    if count == 1 or not any(application.replicas[member].is_odd for member in one.members):
        return one
    return replace(one, least=min(max(one.least, count), one.most))


def _lumpable(predictor: Predictor) -> Predictor:
    """With nothing that grows with a replica's copies but its cores."""
    application = predictor.application
    if not _is_confined(application):
        return predictor
    replicas = tuple(
        replace(
            one,
            cores=min(one.cores, one.cpu_limit),
            cpu_limit=math.inf,
            workers=Slots(),
            connections={},
            node="" if predictor.recording else one.node,  # as its copies have it
        )
        for one in application.replicas
    )
    unconfined = replace(application, replicas=replicas)
    return predictor.like(replace(predictor.estimate, application=unconfined))


def _is_confined(application: Application) -> bool:
    has_slots = any(one.replica is not None for one in application.semaphores)
    has_limits = any(one.cpu_limit < math.inf for one in application.replicas)
    return has_slots or has_limits or bool(application.nodes)


def _unhindered_rates(predictor: Predictor) -> Floats:
    """As `Predictor.capacities`, but up to where a replica's slots rarely make a request wait."""
    application = predictor.application
    names = application.names
    even = np.array([1 / len(names.services[service]) for service in names.service_of])
    levels = predictor.fluid.offered_load(predictor.fluid.setting(1, even)).slots
    rates = np.full(len(even), np.inf)
    for one, level in zip(application.semaphores, levels.tolist(), strict=True):
        if one.replica is not None and level > 0:
            # Square-root staffing: size = busy + spare * sqrt(busy).
            busy = (math.sqrt(one.slots.size + _SPARE_SLOTS**2 / 4) - _SPARE_SLOTS / 2) ** 2
            rate = busy / one.slots.size * even[one.replica] / level
            rates[one.replica] = min(rates[one.replica], rate)
    return rates


class Scaler:
    def __init__(self, today: Problem) -> None:
        self._today, predictor, cost = today, today.predictor, today.cost
        ranges = [_without_odd_losses(predictor.application, one) for one in today.inputs.ranges]
        self._ranges = ranges
        self._names, self._capacities = (
            predictor.application.names,
            today.surrogate.cautious.capacities,
        )
        self._service = np.unique(self._names.service_of, return_inverse=True)[1]
        self._is_weighted = np.isin(self._names.service_of, today.space.services)
        self._is_failing = np.array([one.is_failing for one in predictor.application.replicas])
        is_priced = isinstance(cost, Prices) and cost.replica.any()
        self._prices = (
            cost.replica if isinstance(cost, Prices) and is_priced else np.ones(len(self._service))
        )
        self._ladders = [
            np.fromiter(
                islice(
                    ladder(predictor.application, one.members, self._capacities, self._prices),
                    one.most,
                ),
                np.int64,
            )
            for one in ranges
        ]
        self._is_priced, self._aim = is_priced, 1.0
        """The second is the limit ratio that proposals aim at."""
        self._most_rates, self._is_lumped = self._lumping()
        lumped = _lumpable(today.surrogate.cautious) if self._is_lumped else predictor
        self._surrogate = Surrogate(lumped, today.surrogate.limits, None)
        self._surrogate.adopt(today.surrogate)
        self._levelled_problems: dict[Counts, Problem] = {}
        self._found: dict[Counts, tuple[Problem, Outcome]] = {}

    def _lumping(self) -> tuple[Floats, bool]:
        """By replica, the most that a proposal gives it. And whether copies are lumped."""
        application, full = self._today.predictor.application, _FULL * self._capacities
        if application.has_laws or application.has_terms:
            return full, False  # an extension tells one large replica from several
        unhindered = np.minimum(full, _unhindered_rates(self._today.surrogate.cautious))
        if len(application.replicas) > _FEW_REPLICAS:
            return unhindered, True
        least, most = zip(*((one.least, one.most) for one in self._ranges), strict=True)
        fewest = self._copies(self._fewest_within(full, least, most))
        is_tight = (self._today.rate * self._shares(fewest) > fewest * unhindered) & (
            unhindered < full
        )
        return full, not (_is_confined(application) or is_tight.any())

    def best(self) -> tuple[Problem, Outcome]:
        is_converged = self._try_proposals()
        own = tuple(len(one.members) for one in self._ranges)
        most = tuple(one.most for one in self._ranges)
        is_small = len(self._ranges) <= _FEW_RANGES
        if self._allows(own) and own not in self._found and is_small:
            self._verify(own)
        if not self._is_priced and most not in self._found:
            self._verify(most)  # replicas are free
        if self._found[self._leader()][1].ratio > 1 and self._grow(most):
            is_converged = self._try_proposals()
        if is_small:
            is_converged = self._try_neighbours()
        problem, outcome = self._found[self._leader()]
        if 1 < outcome.ratio < math.inf:
            problem, outcome = self._found[self._fewest_as_close(outcome.ratio)]
        return problem, replace(outcome, is_converged=is_converged and outcome.is_converged)

    def _fewest_as_close(self, ratio: float) -> Counts:
        """Replicas do nothing for what they share, yet noise would make the most the closest."""
        self._aim = _AS_CLOSE * ratio
        self._learn(self._leader())
        if (counts := self._proposal({})) not in self._found:
            self._verify(counts)
        if self._found[self._leader()][1].ratio <= 1:
            return self._leader()
        close = [counts for counts, (_, one) in self._found.items() if one.ratio <= self._aim]
        return min(close, key=self._moved)

    def _moved(self, counts: Counts) -> int:
        return sum(abs(n - len(one.members)) for n, one in zip(counts, self._ranges, strict=True))

    def _try_proposals(self) -> bool:
        """Whether they came to rest."""
        for _ in range(_MOST_PROPOSALS):
            if (counts := self._proposal({})) in self._found:
                return True
            self._verify(counts)
        return False

    def _grow(self, most: Counts) -> bool:
        """Before the limits are given up, try ever more replicas. Whether that met them."""
        counts = self._leader()
        # Without the adjustment: one learned near overload says nothing of a system with room.
        surrogate, setting = self._levelled(most)
        if surrogate.central().estimate(setting).ratios.max() > _HOPELESS:
            return False
        while counts != most:
            counts = tuple(min(n + n // 2 + 1, top) for n, top in zip(counts, most, strict=True))
            if counts not in self._found:
                self._verify(counts)
            if self._found[counts][1].ratio <= 1:
                return True
        return False

    def _leader(self) -> Counts:
        """Of counts that cost the same, those nearest to today's."""

        def rank(counts: Counts) -> tuple[float, ...]:
            outcome = self._found[counts][1]
            return (*outcome.rank[:2], self._moved(counts), outcome.ratio)

        return min(self._found, key=rank)

    def _copies(self, counts: Sequence[int]) -> Ints:
        copies = np.ones(len(self._service), np.int64)
        for one in self._ranges:
            copies[list(one.members)] = 0
        chosen = np.concatenate(
            [steps[:count] for steps, count in zip(self._ladders, counts, strict=True)]
        )
        return copies + np.bincount(chosen, minlength=len(copies))

    def _allows(self, counts: Counts) -> bool:
        within = all(
            one.least <= n <= one.most for n, one in zip(counts, self._ranges, strict=True)
        )
        return within and bool(np.bincount(self._service, self._copies(counts)).all())

    def _problem(self, counts: Counts) -> Problem:
        today, copies = self._today, self._copies(counts).tolist()
        if set(copies) == {1}:
            return today
        predictor = today.predictor.like(resized(today.predictor.estimate, copies))
        is_pinned = self._are_survivors_unknown(np.array(copies))
        pinned = {self._names.service_of[replica] for replica in np.flatnonzero(is_pinned)}
        problem = Problem(today.inputs, predictor, pinned)
        problem.surrogate.adopt(self._surrogate)
        return problem

    def _are_survivors_unknown(self, copies: Ints) -> Mask:
        """By replica: whether its service loses some of a kind. Nobody knows which, so the others
        cannot be given weights of their own, and take the traffic in today's proportions."""
        replicas, services = self._today.predictor.application.replicas, []
        for one in self._ranges:
            alone = np.array([m for m in one.members if not replicas[m].pool], np.int64)
            stays = copies[alone] > 0
            if (
                not stays.all()
                and np.isin(self._prices[alone[~stays]], self._prices[alone[stays]]).any()
            ):
                services.append(self._service[alone[0]])
        return np.isin(self._service, services)

    def _shares(self, copies: Ints) -> Floats:
        """By replica, with its copies: so that all are equally busy, where weights can do that."""
        application = self._today.predictor.application
        weights = copies * np.where(self._is_failing, 1e-9, 1) * self._capacities
        is_pinned = self._are_survivors_unknown(copies) & self._is_weighted
        weights[is_pinned] = (copies * np.add(application.shares, 1e-9))[is_pinned]
        totals = np.bincount(self._service, weights)[self._service]
        return np.asarray(weights / np.maximum(totals, 1e-300))

    def _verify(self, counts: Counts, problem: Problem | None = None) -> None:
        problem = problem or self._problem(counts)
        self._found[counts] = problem, verified_search(problem)
        self._learn(counts)

    def _learn(self, counts: Counts) -> None:
        problem, outcome = self._found[counts]
        if math.isfinite(outcome.ratio):
            # Proposals assume level weights, so this also learns what better ones gain.
            surrogate, setting = self._levelled(counts)
            surrogate.learn_latency(setting, problem.check(outcome.point))
            self._surrogate.adopt(surrogate)

    def _levelled(self, counts: Sequence[int]) -> tuple[Surrogate, Setting]:
        """A surrogate and a setting for these counts, with each service's replicas equally busy."""
        if self._is_lumped:
            return self._surrogate, self._lumped(self._copies(counts))
        if (key := tuple(counts)) not in self._levelled_problems:
            self._levelled_problems[key] = self._problem(key)
        problem = self._levelled_problems[key]
        surrogate = problem.surrogate.on(problem.predictor)
        surrogate.adopt(self._surrogate)
        return surrogate, problem.setting(problem.level)

    def _lumped(self, copies: Ints) -> Setting:
        """To the fluid model, n equally busy copies are one replica with n times the cores."""
        setting = self._surrogate.fluid.setting(self._today.rate, self._shares(copies))
        return replace(setting, cores=setting.cores * np.maximum(copies, 1))

    def _excess(self, counts: Sequence[int]) -> float:
        surrogate, setting = self._levelled(counts)
        return float(np.log(np.maximum(surrogate.estimate(setting).ratios / self._aim, 1)).sum())

    def _fewest_within(self, rates: Floats, least: Counts, most: Counts) -> list[int]:
        """So that no replica gets more of the entries' rate than `rates` allow it."""
        counts = list(least)
        while True:
            copies = self._copies(counts)
            is_full = self._today.rate * self._shares(copies) > copies * rates
            short = (np.bincount(self._service, is_full) > 0) | (
                np.bincount(self._service, copies) == 0
            )
            offers = {
                int(self._service[steps[n]]): i
                for i, (steps, n) in sorted(
                    enumerate(zip(self._ladders, counts, strict=True)), key=self._value
                )
                if n < most[i] and short[self._service[steps[n]]]
            }
            if not offers:
                return counts
            for i in offers.values():
                counts[i] += 1

    def _value(self, item: tuple[int, tuple[Ints, int]]) -> float:
        """The capacity of a range's next replica, for its price."""
        _, (steps, count) = item
        replica = steps[min(count, len(steps) - 1)]
        return float(self._capacities[replica] / max(self._prices[replica], 1e-9))

    def _proposal(self, fixed: Mapping[int, int]) -> Counts:
        """`fixed` holds some ranges at a count."""
        least = tuple(fixed.get(i, one.least) for i, one in enumerate(self._ranges))
        most = tuple(fixed.get(i, one.most) for i, one in enumerate(self._ranges))
        counts = self._fewest_within(self._most_rates, least, most)
        if not self._allows(tuple(counts)):
            return tuple(counts)
        if self._is_lumped and len(counts) > _MANY_RANGES:
            return self._added_in_batches(np.array(counts), np.array(most))
        excess = self._excess(counts)
        # A replica's worth only falls as others are added, so stale offers need rarely be renewed.
        offers = [(-math.inf, i, -1, 0.0) for i in range(len(counts))]
        while offers and 0 < excess < math.inf:
            _, i, made_at, after = heapq.heappop(offers)
            if made_at == sum(counts):
                counts[i], excess = counts[i] + 1, after
            if counts[i] < most[i]:
                after = self._excess([n + (j == i) for j, n in enumerate(counts)])
                price = max(self._prices[self._ladders[i][counts[i]]], 1e-9)
                if excess - after > _WORTH_A_REPLICA or after == 0 < excess:
                    heapq.heappush(offers, ((after - excess) / price, i, sum(counts), after))
        return tuple(counts)

    def _added_in_batches(self, counts: Ints, most: Ints) -> Counts:
        """Trying each range for each replica would take quadratic time. Slopes rank them all."""
        while 0 < (excess := self._excess(counts.tolist())) < math.inf:
            pairs = zip(self._ladders, np.minimum(counts, most - 1), strict=True)
            added, is_open = np.array([steps[count] for steps, count in pairs]), counts < most
            gains = self._gains(counts, added, is_open)
            worth = np.where(gains > _WORTH_A_REPLICA, gains, 0) / np.maximum(
                self._prices[added], 1e-9
            )
            if not worth.any():
                break
            batch = np.argsort(-worth)[: np.sum(worth >= worth.max() / _BATCH_SPREAD)]
            size = np.searchsorted(np.cumsum(gains[batch]), _BATCH_GAIN * excess)
            counts[batch[: max(size, 1)]] += 1
        return tuple(counts.tolist())

    def _gains(self, counts: Ints, added: Ints, is_open: Mask) -> Floats:
        """By range: how far its next replica lowers the excess, by the slopes half way there."""
        before, after = (self._lumped(self._copies(n.tolist())) for n in (counts, counts + is_open))
        weights = after.weights - before.weights
        cores = np.where(np.isfinite(before.cores), after.cores, 0) - np.nan_to_num(
            before.cores, posinf=0
        )
        halfway = replace(
            before, weights=before.weights + weights / 2, cores=before.cores + cores / 2
        )
        is_missed = self._surrogate.estimate(before).ratios > self._aim
        found = self._surrogate.estimate(halfway, np.zeros_like(weights))
        by_replica = np.zeros_like(weights)
        for slopes, ratio in compress(zip(found.slopes[1:], found.ratios, strict=True), is_missed):
            by_replica -= (slopes.weights * weights + slopes.cores * cores) / ratio
        # The ranges of one service share its gain by the capacity that each adds.
        services, room = self._service[added], self._capacities[added] * is_open
        parts = room / np.maximum(np.bincount(services, room)[services], 1e-300)
        return np.asarray(np.bincount(self._service, by_replica)[services] * parts)

    def _neighbours(self, counts: Counts) -> Iterator[Counts]:
        positions = range(len(counts))
        moves = [{i: change} for change in (-1, 1) for i in positions]
        moves += [{i: -1, j: 1} for i, j in permutations(positions, 2)]
        for move in moves:
            near = tuple(n + move.get(i, 0) for i, n in enumerate(counts))
            if self._allows(near):
                yield near
        # One large replica may be worth several small ones.
        for i, change in product(positions, (-1, 1)):
            if self._ranges[i].least <= counts[i] + change <= self._ranges[i].most and self._allows(
                near := self._proposal({i: counts[i] + change})
            ):
                yield near

    def _try_neighbours(self) -> bool:
        """Whether none that is promising is left."""
        passed: set[Counts] = set()
        for _ in range(_MOST_NEIGHBOURS):
            leader = self._leader()
            leading, best = self._found[leader]
            leading.learn(best.point)  # its last round may have been somewhere else
            neighbours = list(self._neighbours(leader))
            if best.ratio <= 1 and self._is_priced:
                neighbours.sort(key=lambda counts: float(self._prices @ self._copies(counts)))
            for counts in neighbours:
                if counts in self._found or counts in passed:
                    continue
                passed.add(counts)
                if problem := self._if_promising(counts, leading, best):
                    self._verify(counts, problem)
                    break
            else:
                return True
        return False

    def _if_promising(self, counts: Counts, leading: Problem, best: Outcome) -> Problem | None:
        is_met = best.ratio <= 1
        if is_met and self._is_priced and self._prices @ self._copies(counts) >= best.cost:
            return None
        problem = self._problem(counts)
        problem.surrogate.adopt(leading.surrogate)
        rough = search(problem, 0.003)
        if is_met:
            return problem if rough.ratio <= _WORTH_A_CHECK and rough.cost < best.cost else None
        return problem if rough.ratio < 0.997 * best.ratio else None
