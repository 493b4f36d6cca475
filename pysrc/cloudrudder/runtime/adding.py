"""Adding packages from Julia's registry to our own environment: all of them, or none."""

import json
import os
import subprocess
import tempfile
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from cloudrudder.errors import SetupError
from cloudrudder.runtime import package
from cloudrudder.runtime.cache import exclusive_cache
from cloudrudder.runtime.environment import Environment, option, users_depots
from cloudrudder.runtime.progress import announce, working
from cloudrudder.text import from_utf8

Requirements = Mapping[str, Mapping[str, Any]]
"""By a package's name, the keys of a `juliapkg.json`, such as `uuid` and `version`."""

_SERVER, _SECONDS_TO_ANSWER = "https://pkg.julialang.org", 4
_RECORD = "requirements.json"
_UNCHANGED = "Nothing was changed, and the rest of cloudrudder works without them."


def recorded(environment: Environment) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((environment.own / _RECORD).read_bytes()))
    return {}


def is_added(environment: Environment, wanted: Requirements) -> bool:
    present = recorded(environment)
    return all(present.get(name) == wanted[name] for name in wanted)


def require_registry(wanted: Requirements) -> None:
    """Pkg itself would try for minutes behind a firewall."""
    need = f"cloudrudder needs Julia's package registry to install {', '.join(wanted)}"
    if option("juliapkg", "offline") in ("yes", "True"):
        raise SetupError(f"{need}, but PYTHON_JULIAPKG_OFFLINE is set. Unset it. {_UNCHANGED}")
    depots = [package.depot_folder(), *map(Path, users_depots())]
    if any(any(depot.glob("registries/[!.]*")) for depot in depots):
        return
    if os.environ.get("JULIA_PKG_OFFLINE", "").lower() in ("true", "1", "yes"):
        raise SetupError(f"{need}, but JULIA_PKG_OFFLINE is set. Unset it. {_UNCHANGED}")
    if not (server := os.environ.get("JULIA_PKG_SERVER", _SERVER)):
        return  # Pkg then clones with git, which may have its own way out
    url = f"{server if '://' in server else f'https://{server}'}".rstrip("/") + "/registries"
    try:
        urllib.request.urlopen(url, timeout=_SECONDS_TO_ANSWER).close()
    except OSError as error:
        if getattr(error, "code", 0) != 401:  # Pkg has its own credentials
            raise SetupError(
                f"{need}, but {server.rpartition('@')[2]} does not answer ({error}). Connect this "
                f"machine, or name a mirror in JULIA_PKG_SERVER. {_UNCHANGED}"
            ) from error


def add_packages(environment: Environment, wanted: Requirements, load: Sequence[str] = ()) -> None:
    """Those in `load` are loaded once beside the core, which compiles its extensions for them."""
    require_registry(wanted)
    package.compile_package(environment.julia)
    own = environment.own
    with exclusive_cache() as cache, tempfile.TemporaryDirectory(dir=cache) as draft:
        requirements = recorded(environment) | dict(wanted)
        announce(f"Installing {', '.join(wanted)} into {cache}, once. It can take half an hour.")
        request = {"packages": requirements, "load": list(load), "own": str(own)}
        _run_pkg(environment, Path(draft), request | {"base": str(environment.base or "")})
        Path(draft, _RECORD).write_text(json.dumps(requirements))
        own.mkdir(parents=True, exist_ok=True)
        # In this order, each state between is an environment that works.
        for name in ("Manifest.toml", "Project.toml", _RECORD):
            Path(draft, name).replace(own / name)


def _run_pkg(environment: Environment, draft: Path, request: dict[str, Any]) -> None:
    """In a child process, which Ctrl-C can end, and in which no library clashes with Python's."""
    (draft / "request.toml").write_text(tomli_w.dumps(request), "utf-8")
    script, lines = Path(__file__).with_name("add_packages.jl"), []
    variables = {
        "JULIA_DEPOT_PATH": os.pathsep.join([str(package.depot_folder()), *users_depots(), ""]),
        "JULIA_LOAD_PATH": os.pathsep.join(["@", str(package.source_folder().parent), "@stdlib"]),
        "JULIA_PKG_GC_AUTO": "false",  # it would not know the draft's new place
    }
    with (
        working("Installing") as status,
        subprocess.Popen(
            [environment.julia.executable, f"--project={draft}", "--startup-file=no", script],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as child,
    ):
        try:
            for line in child.stdout or ():
                lines.append(from_utf8(line))
                status.detail = f", {' '.join(lines[-1].split())[:60]}"
        except BaseException:
            child.kill()
            raise
        if child.wait() != 0:
            raise SetupError(
                f"cloudrudder could not install {', '.join(request['packages'])}:\n"
                f"{julias_complaint(''.join(lines))}\n{_UNCHANGED}"
            )


def julias_complaint(output: str) -> str:
    """The error in a Julia process's output, without its stack."""
    return output[max(output.find("ERROR"), 0) :].partition("Stacktrace")[0].strip()[:1500]
