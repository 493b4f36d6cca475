"""A system with its settings, as Julia has built it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cloudrudder import runtime
from cloudrudder.documents import pack
from cloudrudder.envs.packed import Packed
from cloudrudder.envs.registry import find_system, system_of
from cloudrudder.envs.settings import changed, stored_values, values_of
from cloudrudder.envs.spaces import Layout
from cloudrudder.envs.system import Baseline, Settings, System
from cloudrudder.errors import ExtensionError
from cloudrudder.julia.files import module_number
from cloudrudder.julia.values import ask, encode


@dataclass(frozen=True)
class Outline:
    observation: Layout
    action: Layout
    horizon: int
    metrics: tuple[str, ...]
    has_masks: bool


@dataclass(frozen=True, eq=False)
class Task:
    system: System
    settings: Settings

    @classmethod
    def named(cls, reference: str, given: Mapping[str, Any] | None = None) -> "Task":
        system = find_system(reference)
        return cls(system, system.defaults).changed(given or {})

    def changed(self, given: Mapping[str, Any]) -> "Task":
        if not given:
            return self
        return Task(self.system, changed(self.settings, given, self.system.name))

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
        seen, chosen, horizon, metrics, has_masks = ask(
            "describe_environment", owner=self.handle, file=self.system.file
        )
        layouts = Layout.from_julia(*seen), Layout.from_julia(*chosen)
        return Outline(*layouts, horizon, tuple(metrics), has_masks)

    @property
    def baselines(self) -> dict[str, Baseline]:
        own = self.settings.baselines()
        return own | {"random": own.get("random", Baseline("Any allowed action"))}

    def stored_settings(self) -> dict[str, Any]:
        """Plain data and arrays, which need no other file."""
        read_again = self.changed(values_of(self.settings))  # a default 1 is a given 1.0
        return stored_values(read_again.settings)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(pack({self.system.name: self.stored_settings()}))
        if self.system.dynamics:
            digest.update(self.system.dynamics.content().data)
        return digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        system, given = self.system, values_of(self.settings)
        if system.dynamics:
            return _of_dynamics, (system.dynamics, system.name, given)
        return _of_reference, (system.reference, given)


def _of_reference(reference: str, given: Mapping[str, Any]) -> Task:
    task = Task.named(reference, given)
    task.system.load()  # before the states that follow it in a pickle
    return task


def _of_dynamics(dynamics: Packed, name: str, given: Mapping[str, Any]) -> Task:
    system = system_of(dynamics, name)
    return Task(system, system.defaults).changed(given)
