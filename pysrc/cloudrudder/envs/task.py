"""A system with its settings, as Julia has built it."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

from gymnasium.spaces import Box, Space

from cloudrudder import runtime
from cloudrudder.documents import pack
from cloudrudder.envs.packed import Packed
from cloudrudder.envs.registry import find_system, system_of
from cloudrudder.envs.scenarios import scenario_settings
from cloudrudder.envs.settings import (
    as_keywords,
    as_table,
    changed,
    checked_value,
    field_named,
    stored_value,
    values_of,
)
from cloudrudder.envs.spaces import Layout
from cloudrudder.envs.system import Baseline, Settings, System
from cloudrudder.envs.variation import Variation, combinations, slot_count
from cloudrudder.errors import ExtensionError, InputError, listing
from cloudrudder.julia.files import module_number
from cloudrudder.julia.values import ask, encode


@dataclass(frozen=True)
class Outline:
    observation: Layout
    action: Layout
    horizon: int
    metrics: tuple[str, ...]
    costs: tuple[str, ...]
    has_masks: bool

    def joined(self, other: "Outline") -> "Outline | None":
        """The least that holds both. None if they differ in more than bounds and horizon."""
        seen = self.observation.joined_with(other.observation)
        if not seen or replace(other, observation=self.observation, horizon=self.horizon) != self:
            return None
        return replace(self, observation=seen, horizon=max(self.horizon, other.horizon))


@dataclass(frozen=True, eq=False)
class Task:
    system: System
    settings: Settings
    """Those that vary have their first value."""
    varied: Mapping[str, Variation] = field(default_factory=dict)

    @classmethod
    def named(cls, reference: str, given: Mapping[str, Any] | None = None) -> "Task":
        """By an environment's name or id, or by a benchmark scenario's."""
        name, own = scenario_settings(reference) or (reference, {})
        system = find_system(name)
        return cls(system, system.defaults).changed(own | as_keywords(given or {}))

    def changed(self, given: Mapping[str, Any]) -> "Task":
        if not given:
            return self
        owner, varied, values = self.system.name, dict(self.varied), {}
        for key, value in given.items():
            own = field_named(self.settings, key, owner)
            check = partial(checked_value, field=own, owner=owner)
            varied.pop(own.name, None)
            if variation := Variation.read(as_table(value), check, f"{owner}, {own.name}"):
                varied[own.name], value = variation, variation.values[0]
            elif _is_list_of_values(value, check):
                raise InputError(
                    f"{owner}, {own.name}: it takes one value. To vary it, give the list as "
                    "{one_of = [...]} or {by_copy = [...]}, or a range as {between = [low, high]}."
                )
            values[own.name] = value
        return Task(self.system, changed(self.settings, values, owner), varied)

    def viewed(self, changes: Mapping[str, Any]) -> "Task":
        """The same for a few plain values, and built only once however many policies ask for it."""
        key = repr(sorted(changes.items()))
        if key not in self._views:
            self._views[key] = self.changed(changes)
        return self._views[key]

    @cached_property
    def _views(self) -> dict[str, "Task"]:
        return {}

    @property
    def slots(self) -> int:
        return slot_count(self.varied, self.system.name)

    @cached_property
    def variants(self) -> tuple["Task", ...]:
        """Of which each episode draws one, in the order of Julia's `Batch`. None of them varies."""
        if not self.varied:
            return (self,)
        first = Task(self.system, self.settings)
        return tuple(first.changed(one) for one in combinations(self.varied, self.slots))

    @cached_property
    def handle(self) -> runtime.Handle:
        arguments, file = self.settings.arguments(), self.system.file
        self.system.load()
        dynamics = self.system.dynamics
        source = dynamics.handle if dynamics else module_number(file) if file else 0
        request = encode([source, self.system.name, arguments])
        try:
            return runtime.Handle("create_environment", request)
        except ExtensionError as error:
            raise error if error.file else ExtensionError(str(error), file) from None

    @cached_property
    def outline(self) -> Outline:
        """It holds every variant."""
        if not self.varied:
            seen, chosen, horizon, metrics, costs, has_masks = ask(
                "describe_environment", owner=self.handle, file=self.system.file
            )
            layouts = Layout.from_julia(*seen), Layout.from_julia(*chosen)
            return Outline(*layouts, horizon, tuple(metrics), tuple(costs), has_masks)
        whole = self.variants[0].outline
        for other in dict.fromkeys(variant.outline for variant in self.variants):
            if (joined := whole.joined(other)) is None:
                raise InputError(
                    f"{self.system.name}: varying {listing(self.varied)} changes the size of the "
                    "observation, the action or the metrics. Vary only settings that keep those."
                )
            whole = joined
        return whole

    def observation_space(self) -> Space[Any]:
        space, shape = self.outline.observation.space(), self.settings.observation_shape()
        if shape and isinstance(space, Box):
            return Box(space.low.reshape(shape), space.high.reshape(shape))
        return space

    @property
    def baselines(self) -> dict[str, Baseline]:
        own = self.settings.baselines()
        return own | {"random": own.get("random", Baseline("Any allowed action"))}

    def given_values(self) -> dict[str, Any]:
        """What `changed` would take to make this task."""
        return values_of(self.settings) | {key: one.given() for key, one in self.varied.items()}

    def stored_settings(self) -> dict[str, Any]:
        """The same as plain data and arrays, which need no other file."""
        # Read again, since a default 1 is a given 1.0.
        values = values_of(changed(self.settings, values_of(self.settings), self.system.name))
        stored = {}
        for own in fields(self.settings):
            store, variation = partial(stored_value, field=own), self.varied.get(own.name)
            stored[own.name] = variation.given(store) if variation else store(values[own.name])
        return stored

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(pack({self.system.name: self.stored_settings()}))
        if self.system.dynamics:
            digest.update(self.system.dynamics.content().data)
        return digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        system, given = self.system, self.given_values()
        if system.dynamics:
            return _of_dynamics, (system.dynamics, system.name, given)
        return _of_reference, (system.reference, given)


def _is_list_of_values(given: Any, check: Callable[[Any], Any]) -> bool:
    def is_valid(value: Any) -> bool:
        try:
            check(value)
        except InputError:
            return False
        return True

    is_list = isinstance(given, list | tuple) and len(given) > 1
    return is_list and not is_valid(given) and all(map(is_valid, given))


def _of_reference(reference: str, given: Mapping[str, Any]) -> Task:
    task = Task.named(reference, given)
    task.system.load()  # before the states that follow it in a pickle
    return task


def _of_dynamics(dynamics: Packed, name: str, given: Mapping[str, Any]) -> Task:
    system = system_of(dynamics, name)
    return Task(system, system.defaults).changed(given)
