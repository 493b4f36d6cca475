"""Finds a system by its name, and adds those of users' Julia files, whose fields are settings."""

import dataclasses
import os
import re
from importlib import import_module
from keyword import iskeyword
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from cloudrudder import runtime
from cloudrudder.envs.packed import Packed
from cloudrudder.envs.settings import Finite, setting
from cloudrudder.envs.system import Baseline, Settings, System
from cloudrudder.envs.table import BUILT_IN, add_to_gymnasium
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.julia.files import include_file, module_number
from cloudrudder.julia.values import ask, encode
from cloudrudder.runtime.package import ENVIRONMENTS

_KINDS: dict[str, tuple[Any, str]] = {
    "bool": (bool, "true or false"),
    "int": (int, "a whole number"),
    "float": (Finite, "a number"),
    "str": (str, "text"),
    "ints": (tuple[int, ...], "whole numbers"),
    "floats": (tuple[Finite, ...], "numbers"),
}
_TAKEN = {*dir(Settings), "system", "render_mode", "num_envs"}
_USER_SYSTEMS: dict[str, System] = {}


def register(path: str | os.PathLike[str]) -> list[str]:
    """Run a Julia file, and register each `Environment` in it as `cloudrudder/NAME-v0`.

    Args:
        path: The file, written as in docs/writing-environments.md.

    Returns:
        The ids, for `gymnasium.make` and `gymnasium.make_vec`.

    Raises:
        InputError: If the file fails, defines no environment, or uses a built-in one's name.
    """
    return register_file(path, prints_to_stderr=False)


def register_file(path: str | os.PathLike[str], *, prints_to_stderr: bool) -> list[str]:
    found = _systems_in(path, prints_to_stderr=prints_to_stderr)
    for name in {one.name for one in found} & BUILT_IN.keys():
        raise InputError(f"{os.fspath(path)}: {name} is built in. Give the struct another name.")
    _USER_SYSTEMS.update({system.name: system for system in found})
    return [add_to_gymnasium(system.name, system.reference) for system in found]


def from_julia(dynamics: Any, name: str) -> str:
    """Register an environment's dynamics as `cloudrudder/NAME-v0`, in this process.

    Its settings are the fields that hold one number or text.

    Args:
        dynamics: A juliacall object: what `Env.to_julia` gave, a changed copy, or your own.
        name: One that no built-in environment has.

    Returns:
        The id, for `gymnasium.make`, `evaluate` and `train`.
    """
    return register_dynamics(runtime.from_juliacall(dynamics), name)


def register_dynamics(dynamics: runtime.Handle, name: str) -> str:
    if not (isinstance(name, str) and name.isidentifier()) or name in BUILT_IN:
        raise InputError(f"name: {name!r} is built in, or no plain name. Use one like 'MyCluster'.")
    _USER_SYSTEMS[name] = system_of(Packed(dynamics), name)
    return add_to_gymnasium(name, name)


def system_of(dynamics: Packed, name: str) -> System:
    runtime.load_package(ENVIRONMENTS)
    rows, baselines = ask("list_settings", owner=dynamics.handle)
    # The others keep their values, which no check of a setting could know to be right.
    plain = [row for row in _single_values(rows) if row[0] not in _TAKEN]
    return dataclasses.replace(_system("", name, plain, baselines), dynamics=dynamics)


def _single_values(rows: list[list[Any]]) -> list[list[Any]]:
    return [
        [key, kind, value]
        for key, kind, value in rows
        if kind in ("bool", "int", "str") or (kind == "float" and abs(value) <= 1e15)
    ]


def _fields(rows: list[list[Any]]) -> list[tuple[str, Any, Any]]:
    return [
        (key, _KINDS[kind][0], setting(_hashable(default), _KINDS[kind][1]))
        for key, kind, default in rows
    ]


def _parameters(rows: list[list[Any]]) -> Any:
    own = _fields(
        [row for row in _single_values(rows) if row[0].isidentifier() and not iskeyword(row[0])]
    )
    return dataclasses.make_dataclass("Parameters", own, frozen=True)() if own else None


def system_names() -> list[str]:
    return [*BUILT_IN, *_USER_SYSTEMS]


def find_system(reference: str) -> System:
    """By NAME or id; or as FILE.jl:NAME, which registers the file if need be."""
    file, _, name = reference.rpartition(":")
    name = re.sub(r"^cloudrudder/(.*?)(-v0)?$", r"\1", name)
    known = _USER_SYSTEMS.get(name)
    if file and not (known and known.file == str(Path(file).resolve())):
        register_file(file, prints_to_stderr=True)
    if name in BUILT_IN:
        system: System = import_module(f"cloudrudder.envs.systems.{BUILT_IN[name]}").SYSTEM
        return system
    if name not in _USER_SYSTEMS:
        names = system_names()
        raise unknown_name(reference, "environment", name, names, most=len(names))
    return _USER_SYSTEMS[name]


def _systems_in(path: str | os.PathLike[str], *, prints_to_stderr: bool) -> list[System]:
    runtime.load_package(ENVIRONMENTS)
    include_file(path, prints_to_stderr=prints_to_stderr)
    file = str(Path(path).expanduser().resolve())
    found = ask("list_environments", encode(module_number(file)), file=file)
    if not found:
        raise InputError(
            f"{os.fspath(path)}: it defines no environment. Begin it with `using CloudRudderEnvs`, "
            "and declare one as `Base.@kwdef struct NAME <: Environment`."
        )
    return [_system(file, name, *found[name]) for name in sorted(found)]


def _system(file: str, name: str, rows: list[list[Any]], baselines: list[list[Any]]) -> System:
    source = f"From {PurePath(file).name or 'Julia'}"
    named = {
        one.replace("_", "-"): Baseline(source, native=one, parameters=_parameters(own))
        for one, own in baselines
    }
    namespace = {
        "baselines": lambda _: dict(named),
        "arguments": lambda self: {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in vars(self).items()
        },
    }
    for key in {key for key, _, _ in rows} & _TAKEN:
        raise InputError(f"{file}: a setting cannot be called {key}. Rename that field of {name}.")
    kind = dataclasses.make_dataclass(
        name, _fields(rows), bases=(Settings,), namespace=namespace, frozen=True
    )
    changeable = tuple(key for key, _, _ in rows if key != "horizon")
    return System(name, source, kind(), changeable, file)


def _hashable(value: Any) -> Any:
    return tuple(value.tolist()) if isinstance(value, np.ndarray) else value
