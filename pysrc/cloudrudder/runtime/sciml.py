"""Packages from Julia's registry: loading them at first need, and comparing their results."""

import os
import subprocess
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cloudrudder.errors import InputError, JuliaError, SetupError
from cloudrudder.runtime import calls, package
from cloudrudder.runtime.adding import Requirements, add_packages, julias_complaint
from cloudrudder.runtime.environment import Environment
from cloudrudder.runtime.libraries import open_clashes, use_one_openssl
from cloudrudder.text import from_utf8

_LONGEST_COMPARISON = 1800
_loaded: set[str] = set()


def optional_packages() -> Requirements:
    """Those that the core has extensions for, with the versions that it declares."""
    project = tomllib.loads((package.source_folder() / "Project.toml").read_text())
    weak, bounds = project["weakdeps"], project["compat"]
    return {name: {"uuid": uuid, "version": bounds[name]} for name, uuid in weak.items()}


def load(names: Sequence[str]) -> None:
    """Into the running Julia. What it cannot find is installed first."""
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"{name!r} is no Julia package's name. Write it like 'ForwardDiff'.")
    with calls.exclusively():
        if not (new := [name for name in names if name not in _loaded]):
            return
        environment = _running_environment()
        if _missing(new) and environment.exists:
            calls.use_environment(environment)
        if missing := _missing(new):
            known = optional_packages()
            add_packages(environment, {name: known.get(name, {}) for name in missing}, new)
            calls.use_environment(environment)
        use_one_openssl()
        for name in new:
            _load(name, environment)
            _loaded.add(name)


def _missing(names: Sequence[str]) -> list[str]:
    outside = (name for name in names if name not in package.NAMES)
    return [name for name in outside if not calls.call("has_package", calls.as_buffer(name))]


def _running_environment() -> Environment:
    """The user may have activated another project since Julia started."""
    environment, active = calls.start().environment, calls.active_project()
    is_ours = active in (None, package.source_folder(), Environment(environment.julia).own)
    return replace(environment, base=None if is_ours else active)


def _load(name: str, environment: Environment) -> None:
    try:
        calls.load_package(name)
    except JuliaError as error:
        cure = (
            open_clashes(environment.julia)
            or "Run `cloudrudder setup --sciml`, and then `cloudrudder doctor`."
        )
        raise SetupError(f"Julia could not load {name}: {str(error)[:1500]}\n{cure}") from error


def compare(environment: Environment, names: Sequence[str]) -> tuple[dict[str, float], str]:
    """By package: the relative difference from the built-in results. And why any is missing."""
    script, active = Path(__file__).with_name("compare.jl"), environment.base or environment.own
    variables = {
        "JULIA_LOAD_PATH": os.pathsep.join([str(active), *environment.load_path, "@stdlib"]),
        "JULIA_DEPOT_PATH": os.pathsep.join([*environment.depots, ""]),
    }
    try:
        child = subprocess.run(
            [environment.julia.executable, "--startup-file=no", script, *names],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_COMPARISON,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return {}, str(error)
    rows = (line.partition(" ") for line in from_utf8(child.stdout).splitlines())
    gaps = {name: float(gap) for name, _, gap in rows if name in names}
    return gaps, julias_complaint(from_utf8(child.stderr))[:600]
