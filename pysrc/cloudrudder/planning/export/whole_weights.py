"""Whole-number weights that still meet the limits, under the algorithm of the proxy that gets them.

The plan sits just inside its limits, so rounding or another algorithm can tip it over. Weights then
give way towards the fastest ones, a little at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import option
from cloudrudder.model.application.balancer import Balancer
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.names import Members
from cloudrudder.model.application.what_if import proportions
from cloudrudder.model.engine.answers import Answers
from cloudrudder.model.engine.setting import Setting
from cloudrudder.planning.export.connection_limits import RARELY, chance_of_full
from cloudrudder.planning.search.descent import search
from cloudrudder.planning.search.problem import Problem
from cloudrudder.planning.search.surrogate import Surrogate
from cloudrudder.proxies.drafts import Split
from cloudrudder.proxies.rounding import moved, roundings

_STEPS = (0.01, 0.02, 0.03, 0.05, 0.08, 0.12, 0.2, 0.3, 0.5, 1.0)
"""The parts of a service's traffic to move."""
_SAME, _SAME_IF_UNCHANGED = 0.005, 0.03
"""How near a file's own weights must be to stay. Recorded shares are only so exact."""
_COARSEST, _FINEST = 0, -1


@dataclass(frozen=True, eq=False)
class Rounded:
    weights: dict[str, list[int]]
    ratios: Floats
    figures: Floats
    departure: float
    """The most of any service's traffic that goes elsewhere than planned."""
    full: dict[str, int]
    """By replica: the limit on connections that it would reach, where the weights stop ruling."""

    @property
    def holds(self) -> bool:
        return bool(self.ratios.max() <= 1) and not self.full


class Rounder:
    def __init__(self, problem: Problem, planned: Floats, splits: dict[str, Split]) -> None:
        """`problem` has no cost, and `planned` are the shares by replica."""
        self._problem, self._planned, self._splits = problem, planned, splits
        application = problem.predictor.application
        self._today = np.array(application.shares)
        position = {(one.service, one.name): i for i, one in enumerate(application.replicas)}
        self._members = {
            service: [
                tuple(position[key] for one in target if (key := (service, one.name)) in position)
                for target in split.targets
            ]
            for service, split in splits.items()
        }
        """By service and target. Replicas that the plan takes away are left out."""
        self._ceilings = problem.space.shares(problem.space.high)
        self._surrogate = self._surrogate_under(
            {name: one.algorithm for name, one in splits.items()}
        )
        self._other_surrogates = []
        if any(one.alternative for one in splits.values()):
            others = {name: one.alternative or one.algorithm for name, one in splits.items()}
            self._other_surrogates.append(self._surrogate_under(others))

    def _surrogate_under(self, algorithms: dict[str, str]) -> Surrogate:
        predictor = self._problem.predictor
        application = self._behind_proxy(predictor.application, algorithms)
        return self._problem.surrogate.on(
            predictor.like(replace(predictor.estimate, application=application))
        )

    def _behind_proxy(self, application: Application, algorithms: dict[str, str]) -> Application:
        """With the proxy's targets as the pools, and its algorithm between them."""
        changes: list[dict[str, str]] = [{} for _ in application.replicas]
        balancers = dict(application.balancers)
        for service, targets in self._members.items():
            own, algorithm = application.balancer(service), algorithms[service]
            if (own.algorithm, algorithm) == ("round-robin", "random"):
                own = replace(own, algorithm="random")  # its workers take turns apart in a pool too
            for member in application.names.services[service]:
                changes[member] = {"pool": f"unlisted {member}"}
            for number, members in enumerate(targets):
                for member in members:
                    changes[member] = {"pool": str(number)}
            proxy = Balancer.named(
                algorithm, option("proxy", flag="export"), per_caller=own.per_caller
            )
            has_pools = max(map(len, targets)) > 1
            balancers[service] = (
                replace(own, between_pools=proxy.between_pools) if has_pools else proxy
            )
        return replace(application.changed(1, changes), balancers=balancers)

    def best(self) -> Rounded:
        """The first that holds, or else the closest."""
        tried: list[Rounded] = []
        for weights in self._candidates():
            if all(weights != one.weights for one in tried):
                tried.append(self._checked(weights))
                if tried[-1].holds:
                    break
        return min(tried, key=lambda one: (not one.holds, one.ratios.max()))

    def _candidates(self) -> Iterator[dict[str, list[int]]]:
        rounded = self._rounded(self._planned, _COARSEST)
        yield rounded | self._present_weights()
        yield rounded
        if not self._splits:
            return
        fastest = self._fastest()
        distance = max(
            moved(self._sums(service, self._planned), self._sums(service, fastest))
            for service in self._splits
        )
        for step in _STEPS:
            part = step / max(distance, step)
            yield self._rounded(self._planned + part * (fastest - self._planned), _COARSEST)
            if step == _STEPS[0]:
                yield self._rounded(self._planned, _FINEST)
        yield self._rounded(fastest, _FINEST)

    def _sums(self, service: str, shares: Floats) -> list[float]:
        return [float(shares[list(members)].sum()) for members in self._members[service]]

    def _rounded(self, shares: Floats, fineness: int) -> dict[str, list[int]]:
        weights = {}
        for service, split in self._splits.items():
            own, ceilings = self._sums(service, shares), self._most(service)
            # The plan may move traffic between replicas that have one weight here.
            if ceilings and any(a > b + 1e-9 for a, b in zip(own, ceilings, strict=True)):
                own = _held_under(own, ceilings)
            weights[service] = roundings(own, split.rules, ceilings)[fineness]
        return weights

    def _most(self, service: str) -> list[float] | None:
        """By target: the share at which one of its replicas has all that the plan allows it.

        None if that leaves no room to round, as when nothing may change.
        """
        ceilings = [
            float(np.min(self._ceilings[list(own)] / np.maximum(self._within(own), 1e-12)))
            if self._planned[list(own)].any()
            else np.inf
            for own in self._members[service]
        ]
        return ceilings if sum(filter(np.isfinite, ceilings)) > 1 + 1e-6 else None

    def _present_weights(self) -> dict[str, list[int]]:
        """Those of the user's file that say what the plan says."""
        kept = {}
        for service, split in self._splits.items():
            planned = self._sums(service, self._planned)
            is_unchanged = moved(planned, self._sums(service, self._today)) < 1e-6
            if (
                split.present
                and [weight > 0 for weight in split.present] == [share > 0 for share in planned]
                and moved(planned, split.present) <= (_SAME_IF_UNCHANGED if is_unchanged else _SAME)
            ):
                kept[service] = list(split.present)
        return kept

    def _fastest(self) -> Floats:
        """By replica, within the plan's bounds. What the proxy does not weigh stays as it is."""
        problem, space = self._problem, self._problem.space
        space.pin(set(space.services) - set(self._splits))
        setting = self._setting(self._rounded(self._planned, _COARSEST))
        problem.surrogate.learn_latency(setting, self._surrogate.check(setting))
        fastest = space.shares(search(problem, 0.001).point)
        # The user's file was found fit for just the replicas that the plan uses.
        return np.where(self._planned > 0, np.maximum(fastest, 1e-9), 0)

    def _setting(self, weights: dict[str, list[int]]) -> Setting:
        shares, services = self._today.copy(), self._problem.predictor.application.names.services
        for service, own in weights.items():
            shares[list(services[service])] = 0
            for members, weight in zip(self._members[service], own, strict=True):
                shares[list(members)] = self._within(members) * weight / sum(own)
        return self._surrogate.fluid.setting(self._problem.rate, shares)

    def _within(self, members: Members) -> Floats:
        """A weight does not change how the replicas behind it split their traffic."""
        return np.array(proportions(self._problem.predictor.application.shares, members))

    def _checked(self, weights: dict[str, list[int]]) -> Rounded:
        departures = [
            moved(self._sums(service, self._planned), own)
            for service, own in weights.items()
            if tuple(own) != self._splits[service].present
        ]
        setting = self._setting(weights)
        checks = [one.check(setting) for one in (self._surrogate, *self._other_surrogates)]
        figures = np.max([check.figures for check in checks], axis=0)
        ratios = np.max([check.ratios for check in checks], axis=0)
        full = dict(pair for check in checks for pair in self._full(setting, check.answers))
        return Rounded(weights, ratios, figures, max(departures, default=0.0), full)

    def _full(self, setting: Setting, answers: Answers) -> Iterator[tuple[str, int]]:
        predictor = self._problem.predictor
        application = predictor.application
        for service, split in self._splits.items():
            for members, limit in zip(self._members[service], split.connections, strict=False):
                for member in members if limit and answers.is_stable else ():
                    if chance_of_full(predictor, setting, answers, member, limit) > RARELY:
                        yield application.replicas[member].name, limit


def _held_under(shares: list[float], ceilings: list[float]) -> list[float]:
    """In the same proportions, as far as the ceilings allow. They have room for all of it."""
    held, most = np.array(shares) / sum(shares), np.array(ceilings)
    is_free = np.ones(len(held), bool)
    while (is_over := is_free & (held > most)).any():
        is_free &= ~is_over
        held[is_over] = most[is_over]
        held[is_free] *= (1 - held[~is_free].sum()) / held[is_free].sum()
    return list(held.tolist())
