"""What a NAME stands for: a service, a pool or a replica, as SERVICE/NAME if ambiguous."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.units import parse_number

T = TypeVar("T")
Members = tuple[int, ...]
"""Positions in the table of replicas."""


class Names:
    def __init__(self, replicas: Sequence[tuple[str, str, str]]) -> None:
        """`replicas` holds the service, pool and name of each."""
        self.service_of = [service for service, _, _ in replicas]
        self.services: dict[str, Members] = {}
        self.targets: dict[str, dict[str, Members]] = defaultdict(dict)
        """What each balancer chooses between: its pools, and replicas that are in none."""
        parts: dict[tuple[str, str], Members] = {}
        for index, (service, pool, name) in enumerate(replicas):
            self.services[service] = (*self.services.get(service, ()), index)
            target = pool or name
            self.targets[service][target] = (*self.targets[service].get(target, ()), index)
            parts[service, name] = (index,)
        self.balanced = {s: targets for s, targets in self.targets.items() if len(targets) > 1}
        """The `targets` of the services that have a choice."""
        parts |= {
            (s, name): m for s, targets in self.targets.items() for name, m in targets.items()
        }

        self._parts: dict[str, dict[str, Members]] = defaultdict(dict)
        for (service, name), members in parts.items():
            self._parts[name][service] = self._parts[f"{service}/{name}"][service] = members
        uses = Counter(name for _, _, name in replicas)
        self.labels = [name if uses[name] == 1 else f"{s}/{name}" for s, _, name in replicas]
        """What results call each replica."""

    def groups(self, service: str) -> list[Members]:
        """The sets of replicas that an algorithm balances within: the pools, if any has several."""
        targets = list(self.targets[service].values())
        return targets if max(map(len, targets)) > 1 else [self.services[service]]

    def label(self, service: str, target: str) -> str:
        return target if len(self._parts[target]) == 1 else f"{service}/{target}"

    def members(self, name: str, place: str) -> Members:
        """The replicas of a service, or else of a pool or replica."""
        return self.services.get(name) or self.part(name, place)

    def part(self, name: str, place: str) -> Members:
        """The replicas of a pool, or one replica."""
        found = self._parts.get(name)
        if found and len(found) == 1:
            return next(iter(found.values()))
        if found:
            spellings = " or ".join(f"{service}/{name}" for service in found)
            raise InputError(f"{place}: several services have a {name!r}. Write {spellings}.")
        if name in self.services:
            choices = ", ".join(self.targets[name])
            raise InputError(
                f"{place}: {name!r} is a service. Name its replicas or pools: {choices}."
            )
        raise unknown_name(place, "replica, pool or service", name, self._known())

    def _known(self) -> list[str]:
        targets = [self.label(s, target) for s, names in self.targets.items() for target in names]
        return [*targets, *self.labels, *self.services]

    def everywhere(self, name: str) -> Members:
        """The replicas of every pool or replica of this name, in whichever service."""
        return tuple(member for own in self._parts.get(name, {}).values() for member in own)

    def set_apart(
        self, values: Mapping[str, T], dependencies: Collection[str], argument: str
    ) -> tuple[dict[str, T], dict[str, T]]:
        """Those for replicas, pools or services, and those for dependencies."""
        outside = [name for name in dependencies if name and name not in self.services]
        for name in values:
            is_inside = name in self.services or self.everywhere(name.removeprefix("*/"))
            if outside and name not in outside and not is_inside:
                known = [*self.services, *outside, *self._known()]
                noun = "replica, pool, service or dependency"
                raise unknown_name(option(argument, key=name), noun, name, known)
        return (
            {name: value for name, value in values.items() if name not in outside},
            {name: value for name, value in values.items() if name in outside},
        )

    def by_replica(
        self,
        values: Mapping[str, float | str],
        argument: str,
        *,
        zero: bool = False,
        infinite: bool = False,
    ) -> dict[int, float]:
        """Spread numbers over the replicas."""
        numbers = {
            name: parse_number(value, f"{argument} {name}", zero=zero, infinite=infinite)
            for name, value in values.items()
        }
        return self.spread(numbers, argument)

    def spread(self, values: Mapping[str, T], argument: str) -> dict[int, T]:
        """By replica. The narrowest name wins; `*/NAME` is in any service."""
        named = []
        for name, value in values.items():
            everywhere = self._parts.get(name[2:], {}) if name.startswith("*/") else {}
            groups = list(everywhere.values()) or [self.members(name, f"{argument} {name}")]
            named += [(members, value) for members in groups]
        named.sort(key=lambda item: -len(item[0]))
        return {member: value for members, value in named for member in members}

    def prices(self, cost: Mapping[str, float]) -> Floats:
        """By replica. What is not named is free."""
        named = self.by_replica(cost, option("cost"), zero=True)
        return np.array([named.get(replica, 0.0) for replica in range(len(self.labels))])
