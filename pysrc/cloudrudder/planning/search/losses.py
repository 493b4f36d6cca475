"""The highest rate of each service once it has lost a replica.

A few losses get a search each. Many are checked in groups: a loss only adds latency, so where the
limits hold with several replicas gone, they hold with any one of those. The fluid model chooses the
groups and their rates, and a rate counts only once a check has met the limits there.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.engine.answers import ALL_ENTRIES, MEAN
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.fitted.resizing import most_missed_first, resized, shares_with
from cloudrudder.model.predict.stability import amplification
from cloudrudder.planning.search.estimated_rate import IDLE, estimated_rate
from cloudrudder.planning.search.rates import CLEAR_MARGIN, at_rate, highest_rate
from cloudrudder.planning.search.surrogate import Surrogate
from cloudrudder.runtime.progress import showing_progress

_FEW_LOSSES = 12
_GROUP_SPREAD = 1.05
"""The most by which a group's rate lies below that of its mildest loss, on the fluid model."""
_USED_ROOM = 0.8
"""Of the way to the limit, so that a group's check is likely to hold."""
_SAME_ORDER = 0.01
"""The losses keep their order for a rate that differs by this part."""
_MOST_RELIEF = 0.002
"""Of a limit ratio. A loss may help, as that of a distant replica does, and so hide another."""
_FIRST_HARM = 0.05
"""The fluid model is trusted as if a group with this much harm had proved it right."""
_LEAST_RATIO = 0.01
_BUSY_NODE, _FULL = 0.5, 0.98


def rates_without_one(
    surrogate: Surrogate, highest: float
) -> tuple[dict[str, str], dict[str, float]]:
    """By service: the replica that would be missed most, and the highest rate without it."""
    predictor, lost, rates, losses = surrogate.predictor, {}, {}, []
    application, names = predictor.application, predictor.application.names
    for service, members in () if predictor.estimate.correction else names.services.items():
        working = [member for member in members if not application.replicas[member].is_failing]
        missed = most_missed_first(application, working or members, predictor.capacities)[0]
        lost[service], rates[service] = names.labels[missed], 0.0
        if len(working) > 1 and highest > 0:
            losses.append(missed)
    found = _Losses(surrogate, highest, losses).rates() if losses else ()
    with showing_progress("Losing a replica") as report:
        for number, (replica, rate) in enumerate(found, 1):
            rates[names.service_of[replica]] = rate
            report(number / len(losses), names.labels[replica])
    return lost, rates


class _Losses:
    def __init__(self, surrogate: Surrogate, highest: float, losses: list[int]) -> None:
        """A loss is the number of a replica, and no service has two."""
        self._surrogate, self._highest, self._losses = surrogate, highest, losses
        self._application = application = surrogate.cautious.application
        self._service = np.unique(application.names.service_of, return_inverse=True)[1]
        self._shares = shares_with(application, self._copies(losses))
        self._simulated, self._expected = _FIRST_HARM, _FIRST_HARM
        """The harm of all groups so far, by their checks and by the fluid model."""

    def rates(self) -> Iterator[tuple[int, float]]:
        left = self._fit_for_groups()
        for loss in sorted(set(self._losses) - set(left)):
            yield loss, self._searched(loss)
        if not left:
            return
        left, harms = self._mildest_first(left, ordered_at := self._highest)
        while left:
            rate = self._rate_for(left[0])
            if abs(rate / ordered_at - 1) > _SAME_ORDER:
                left, harms = self._mildest_first(left, ordered_at := rate)
            size, found = self._first_group(left, np.cumsum(harms), rate)
            yield from ((loss, found) for loss in left[:size])
            left, harms = left[size:], harms[size:]

    def _searched(self, loss: int) -> float:
        return highest_rate(self._without([loss]), at_most=self._highest)

    def _fit_for_groups(self) -> list[int]:
        """Not those that may take load off others, which the fluid model would not show."""
        predictor, application = self._surrogate.cautious, self._application
        # Fewer slots before a call that is retried may prevent the storm that another loss starts.
        may_shield = amplification(application) > 1 and application.semaphores
        is_few = len(self._losses) <= _FEW_LOSSES
        if is_few or may_shield or predictor.estimate.has_dynamics or math.isinf(self._highest):
            return []
        surrogate, setting = self._surrogate, at_rate(self._surrogate, self._highest)
        if not predictor.fluid_answer(setting, []).is_stable:
            return []
        surrogate.learn_latency(setting, surrogate.decide(setting))
        busy = set(compress(application.nodes, predictor.loads(setting).nodes > _BUSY_NODE))
        return [loss for loss in self._losses if application.replicas[loss].node not in busy]

    def _rate_for(self, mildest: int) -> float:
        """For its group, which must not take it below today's rate if it clearly holds there."""
        setting = self._setting([mildest], self._highest)
        own = min(estimated_rate(self._surrogate, setting), self._highest)
        rate = own / _GROUP_SPREAD
        today = self._application.rate
        return today if rate < today < own / CLEAR_MARGIN else rate or IDLE * self._highest

    def _first_group(self, losses: list[int], totals: Floats, rate: float) -> tuple[int, float]:
        """How many of the first losses it has, and their rate. `totals` add up their harms."""
        ratio = self._surrogate.estimate(self._setting([], rate)).ratios.max()
        room, most = -math.log(np.clip(ratio, _LEAST_RATIO, 1)), len(losses)
        while most:
            allowed = _USED_ROOM * room * self._expected / self._simulated
            size = int(np.clip(np.searchsorted(totals, allowed, "right"), 1, most))
            check = self._surrogate.decide(self._setting(losses[:size], rate))
            worst = max(check.ratios.max(), _LEAST_RATIO)
            if math.isfinite(totals[size - 1]):
                # A collapse has no figure, and counts as a clear miss.
                self._simulated += max(math.log(worst) + room, 0) if worst < math.inf else 2 * room
                self._expected += totals[size - 1]
            if check.is_met:
                # Latency grows with the rate at least as fast as it does with no loss.
                needed = room * math.log(CLEAR_MARGIN) / math.log(self._highest / rate)
                has_room = worst < math.exp(-needed)
                return size, self._raised(losses[:size], rate) if has_room else rate
            most = 2 * size // 3
        return 1, self._searched(losses[0])

    def _raised(self, group: list[int], rate: float) -> float:
        return highest_rate(self._without(group), rate, below=self._highest, is_rough=True)

    def _mildest_first(self, losses: list[int], rate: float) -> tuple[list[int], Floats]:
        """With the harm of each: about what it adds to the logarithm of a limit ratio.

        That is infinite for one that must be checked alone, since it overloads or since it helps.
        """
        effects = self._effects(losses, rate)
        harms = np.maximum(effects.max(axis=0), self._delays(losses, rate))
        reliefs = np.maximum(-effects.min(axis=0), 0)
        by_relief = np.argsort(reliefs)
        harms[by_relief[np.cumsum(reliefs[by_relief]) > _MOST_RELIEF]] = np.inf
        order = np.lexsort([self._fullness(losses, rate), harms])
        return [losses[i] for i in order], harms[order]

    def _delays(self, losses: list[int], rate: float) -> Floats:
        """By loss: the time that it adds in its own service, as a part of the mean latency.

        The slopes count no call that a parallel one outlasts today, but a loss may change that.
        """
        predictor = self._surrogate.cautious
        before = predictor.fluid_answer(self._setting([], rate), [(ALL_ENTRIES, MEAN)])
        after = predictor.fluid_answer(self._setting(losses, rate), [])
        added = np.bincount(self._service, after.in_flight - before.in_flight)
        return np.asarray(np.maximum(added[self._service[losses]], 0) / (rate * before.values[0]))

    def _fullness(self, losses: list[int], rate: float) -> Floats:
        """By loss: the utilisation of its service's fullest replica."""
        fullest = np.zeros(len(self._service))
        levels = self._surrogate.cautious.utilization(self._setting(losses, rate))
        np.maximum.at(fullest, self._service, levels)
        return np.asarray(fullest[self._service[losses]])

    def _effects(self, losses: list[int], rate: float) -> Floats:
        """By limit and loss: about what it adds to the ratio. Infinite if it overloads.

        Trying each would take quadratic time. The slopes half way to all of them tell enough.
        """
        surrogate, predictor = self._surrogate, self._surrogate.cautious
        is_stable, own = self._fullness(losses, rate) < _FULL, surrogate.adjustment
        before, after = (
            predictor.levelled(self._setting(group, rate))
            for group in ([], list(compress(losses, is_stable)))
        )
        change = after.weights - before.weights
        _, slopes = predictor.fluid.steer(
            replace(before, weights=before.weights + change / 2),
            surrogate.questions,
            own.powers,
            own.critical,
            np.zeros_like(change),
        )
        by_service = np.array([np.bincount(self._service, s.weights * change) for s in slopes[1:]])
        effects = by_service[:, self._service[losses]] * (own.factors / surrogate.seconds)[:, None]
        return np.where(is_stable, effects, np.inf)

    def _setting(self, group: list[int], rate: float) -> Setting:
        """A replica without traffic is as good as lost, which spares a group its own model."""
        fluid, is_hit = self._surrogate.fluid, np.isin(self._service, self._service[group])
        return fluid.setting(rate, np.where(is_hit, self._shares, fluid.own.weights))

    def _without(self, group: list[int]) -> Surrogate:
        predictor = self._surrogate.predictor
        return self._surrogate.on(predictor.like(resized(predictor.estimate, self._copies(group))))

    def _copies(self, group: list[int]) -> list[int]:
        lost = set(group)
        return [int(replica not in lost) for replica in range(len(self._service))]
