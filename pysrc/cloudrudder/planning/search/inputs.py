"""The arguments of a plan, as one value. Exports and reports ask further questions of it."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from cloudrudder.errors import InputError, option
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.names import Members, Names
from cloudrudder.model.application.what_if import Rate, resolve_rate
from cloudrudder.model.fitted.resizing import MOST_REPLICAS, copies_in
from cloudrudder.model.model import Model
from cloudrudder.planning.search.costs import Cost, CostFunction, Prices, resolve_cost
from cloudrudder.planning.search.limits import AnyLimit, FailureLimit
from cloudrudder.planning.search.space import Space
from cloudrudder.units import parse_count

Scale = Mapping[str, str | Sequence[int]]


@dataclass(frozen=True)
class Range:
    members: Members
    least: int
    most: int


@dataclass(frozen=True, eq=False)
class PlanInputs:
    """See `optimize`. With no `confidence`, the limits are for the central prediction."""

    model: Model
    """A cost that was given as extensions is held by it, and `cost` is then None."""
    limits: Sequence[AnyLimit]
    cost: Mapping[str, float] | CostFunction | None = None
    cost_per: str | None = None
    scale: Scale | None = None
    confidence: float | None = None
    min_share: float | None = None
    max_change: float | None = None
    rate: Rate = None
    method: str = "auto"
    ignores_cost: bool = False
    """Then the aim is the lowest latency, even where the model or `scale` brings a cost."""
    narrow: Callable[[Application, Space], None] | None = None
    """Tightens the bounds on the shares."""

    @property
    def asked(self) -> list[AnyLimit]:
        """The limits without the default one."""
        return [
            one for one in self.limits if not (isinstance(one, FailureLimit) and one.is_default)
        ]

    @cached_property
    def ranges(self) -> list[Range]:
        return _parse_ranges(self.model.application.names, self.scale)

    @cached_property
    def _todays_cost(self) -> Cost:
        application = self.model.predictor(self.method).application
        scaled = [member for one in self.ranges for member in one.members]
        rate = resolve_rate(application, self.rate)
        return resolve_cost(application, self.cost, self.cost_per, rate, scaled)

    def cost_in(self, application: Application) -> Cost:
        """It may have other counts than the model. A copy has its original's prices."""
        cost = None if self.ignores_cost else self._todays_cost
        if isinstance(cost, Prices):
            return cost.copied(copies_in(application, of=self.model.application))
        return cost

    def __getstate__(self) -> dict[str, Any]:
        """A cost function that cannot be pickled is left out, so that the plan still can be."""
        state = {one.name: getattr(self, one.name) for one in fields(self)}
        try:
            pickle.dumps(self.cost)
        except (pickle.PicklingError, AttributeError, TypeError):
            state["cost"] = None
        return state


def _parse_ranges(names: Names, scale: Scale | None) -> list[Range]:
    if scale is not None and not isinstance(scale, Mapping):
        raise InputError('scale: give a range by name, such as {"backend": (2, 10)}.')
    named = dict(scale or {})
    ranges: list[Range] = []
    everywhere = named.pop("*", None)
    for name, value in named.items():
        members = names.members(name, option("scale", key=name))
        if any(set(members) & set(other.members) for other in ranges):
            raise InputError(
                f"{option('scale')} {name}: some of its replicas have a range already. Give one."
            )
        ranges.append(_parse_range(name, members, value, 1 if name in names.services else 0))
    taken = {names.service_of[member] for one in ranges for member in one.members}
    if everywhere is not None:
        ranges += [
            _parse_range("*", own, everywhere, 1)
            for s, own in names.services.items()
            if s not in taken
        ]
    return ranges


def _parse_range(name: str, members: Members, value: object, fewest: int) -> Range:
    place = option("scale", key=name)
    ends = value.split(":") if isinstance(value, str) else value
    if not isinstance(ends, Sequence) or len(ends) != 2:
        raise InputError(f"{place}: {value!r} is not a range. Write MIN:MAX, such as 2:10.")
    least = parse_count(ends[0], place, fewest, MOST_REPLICAS)
    return Range(members, least, parse_count(ends[1], place, max(least, 1), MOST_REPLICAS))
