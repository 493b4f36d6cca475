"""Where the Julia packages beyond the standard library are. Nothing here installs any."""

import hashlib
import json
import os
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cloudrudder.runtime import package
from cloudrudder.runtime.cache import cache_folder
from cloudrudder.runtime.locate import Julia, describe


@dataclass(frozen=True)
class Environment:
    """A Julia with at most two projects: one that is the user's, and one of our own beside it."""

    julia: Julia
    base: Path | None = None
    """The folder of the user's project, such as juliacall's. It is only ever read."""

    @cached_property
    def own(self) -> Path:
        """What we add, resolved with the versions in `base`. A change there needs a new one."""
        identity = hashlib.sha256(os.fsencode(f"{self.julia} {sys.prefix}"))
        for manifest in sorted(self.base.glob("*Manifest*.toml")) if self.base else ():
            identity.update(manifest.read_bytes())
        return cache_folder() / "environments" / identity.hexdigest()[:16]

    @property
    def exists(self) -> bool:
        return self.base is not None or (self.own / "Project.toml").exists()

    def has(self, name: str) -> bool:
        return any(name in _dependencies(folder) for folder in (self.base, self.own) if folder)

    @property
    def load_path(self) -> list[str]:
        """After the active project, which is `base` or else `own`."""
        return [str(self.own / "Project.toml"), "@v#.#", str(package.source_folder().parent)]

    @property
    def depots(self) -> list[str]:
        """Julia writes to the first, and finds registries and packages in all."""
        ours = str(package.depot_folder())
        return [*users_depots(), ours] if self.base else [ours, *users_depots()]


def users_depots() -> list[str]:
    named = os.environ.get("JULIA_DEPOT_PATH", "").split(os.pathsep)
    return [*([] if named[0] else [str(Path.home() / ".julia")]), *filter(None, named)]


def _dependencies(project: Path) -> list[str]:
    for name in ("JuliaProject.toml", "Project.toml"):
        with suppress(OSError, ValueError):
            return list(tomllib.loads((project / name).read_text("utf-8")).get("deps", ()))
    return []


def option(library: str, name: str) -> str:
    """An option of juliacall or of juliapkg, which both take `-X` flags and variables."""
    flag = sys._xoptions.get(f"{library}-{name.replace('_', '-')}")
    return str(flag or os.environ.get(f"PYTHON_{library}_{name}".upper(), ""))


def juliapkgs_project() -> Path:
    """As juliapkg chooses it. Importing that would take a tenth of a second at every start."""
    prefix = sys.prefix if sys.prefix != sys.base_prefix else os.environ.get("CONDA_PREFIX")
    usual = (
        Path(prefix, "julia_env") if prefix else Path(users_depots()[0], "environments/pyjuliapkg")
    )
    return Path(option("juliapkg", "project") or usual)


def juliacalls_environment() -> Environment | None:
    """What `import juliacall` has set up for this Python by itself, or was told to use."""
    executable, project = option("juliacall", "exe"), Path(option("juliacall", "project"))
    if not executable:
        project = juliapkgs_project()
        try:
            executable = json.loads((project / "pyjuliapkg/meta.json").read_bytes())["executable"]
        except (OSError, ValueError, LookupError):
            return None
    julia = describe(executable) if "PythonCall" in _dependencies(project) else None
    return Environment(julia, project.absolute()) if julia and julia.is_suitable else None
