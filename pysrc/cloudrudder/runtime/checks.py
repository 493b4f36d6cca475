"""What `doctor` checks. Nothing here installs anything."""

import faulthandler
import os
import platform
import ssl  # noqa: F401  (loads Python's OpenSSL, as most programs do)
import subprocess
import sys
from dataclasses import dataclass
from typing import Literal

from cloudrudder.errors import SetupError
from cloudrudder.runtime import package, sciml
from cloudrudder.runtime.bridges import chosen_bridge, find_environment
from cloudrudder.runtime.cache import cache_folder
from cloudrudder.runtime.environment import Environment
from cloudrudder.runtime.libraries import find_clashes, loaded_libraries
from cloudrudder.text import from_utf8

_RUN_SETUP = "Run `cloudrudder setup`, or let the first use do it."
_AGREEMENT = 1e-6


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "failed"]
    detail: str
    cure: str = ""


def run_checks() -> list[Check]:
    python = f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    checks = [Check("python", "ok", python), _check_cache(), _check_faulthandler()]
    try:
        environment = find_environment()
    except SetupError as error:
        return [*checks, Check("julia", "failed", str(error))]
    if environment is None:
        return [*checks, Check("julia", "note", "not installed yet", _RUN_SETUP)]
    return checks + _check_julia(environment) + check_sciml(environment)


def check_sciml(environment: Environment) -> list[Check]:
    if not (names := [name for name in sciml.optional_packages() if environment.has(name)]):
        return [Check("sciml", "ok", "not installed, and not needed; see `setup --sciml`")]
    (gaps, failure), checks = sciml.compare(environment, names), []
    for name in names:
        if name in gaps:
            detail = f"differs from the built-in results by {gaps[name]:.1e}"
            checks.append(Check(name, "ok" if gaps[name] <= _AGREEMENT else "failed", detail))
        else:
            cure = f"Run `cloudrudder setup --sciml` again, or delete {environment.own}."
            checks.append(Check(name, "failed", f"not compared: {failure}", cure))
    return checks


def _check_cache() -> Check:
    folder = cache_folder()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Check("cache", "ok", str(folder))
    cure = "Set CLOUDRUDDER_CACHE to a writable folder, unless Julia is already set up here."
    return Check("cache", "note", f"{folder} cannot be written", cure)


def _check_faulthandler() -> Check:
    advice = "Do not switch it on or off once Julia runs; give pytest `-p no:faulthandler`."
    if faulthandler.is_enabled():
        return Check("faulthandler", "note", "on; starting Julia switches it off", advice)
    return Check("faulthandler", "ok", "off", advice)


def _check_julia(environment: Environment) -> list[Check]:
    julia = environment.julia
    checks = [Check("julia", "ok", f"{julia.version} in {julia.bindir}")]
    clashes = find_clashes(julia, loaded_libraries())
    checks += [
        Check(c.library, "failed" if c.is_fatal else "note", c.problem, c.cure) for c in clashes
    ]
    if not package.is_compiled(julia):
        return [*checks, Check("core", "note", "not compiled yet", _RUN_SETUP)]
    checks.append(Check("core", "ok", str(package.source_folder())))
    if environment.has("PythonCall"):
        checks.append(Check("juliacall", "ok", str(environment.base or environment.own)))
    elif chosen_bridge() == "juliacall":
        return [*checks, Check("juliacall", "note", "not installed yet", _RUN_SETUP)]
    return [*checks, _check_start()]


def _check_start() -> Check:
    """Start Julia in a child process, since a clash can take the process with it."""
    command = [sys.executable, "-m", "cloudrudder.runtime.self_check"]
    try:
        child = subprocess.run(command, capture_output=True, timeout=900)
    except subprocess.TimeoutExpired:
        return Check("start", "failed", "Julia did not answer in 15 minutes")
    if child.returncode == 0:
        return Check("start", "ok", from_utf8(child.stdout).strip())
    cure = f"Fix what is listed above, or delete {cache_folder()} and run `cloudrudder setup`."
    last_words = from_utf8(child.stderr).strip()[-600:]
    return Check("start", "failed", f"exit {child.returncode}: {last_words}", cure)
