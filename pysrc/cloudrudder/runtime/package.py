"""The Julia packages: where their source is, and compiling them into the cache."""

import hashlib
import os
import subprocess
from pathlib import Path

from cloudrudder.errors import SetupError
from cloudrudder.runtime.cache import cache_folder, exclusive_cache
from cloudrudder.runtime.locate import Julia
from cloudrudder.runtime.progress import announce, working
from cloudrudder.text import from_utf8

NAME = "CloudRudder"
ENVIRONMENTS = "CloudRudderEnvs"
THERMAL = "CloudRudderThermal"
AIRFLOW, PPO = "AirflowImage", "PpoImage"
NAMES = (NAME, THERMAL, ENVIRONMENTS)
"""Each package needs those before it."""
_FAMILIES = ("services", "cooling", "packing", "spark", "networks", "video", "machines", "power")
FAMILIES = {family: f"{family.title()}Image" for family in _FAMILIES}
"""By family of environments, its image."""
IMAGES = {AIRFLOW: THERMAL, PPO: ENVIRONMENTS} | dict.fromkeys(FAMILIES.values(), ENVIRONMENTS)
"""Packages with no code of their own. Each holds a part of the named package, compiled."""
_TITLES = {
    NAME: "the Julia core",
    THERMAL: "the models of heat",
    ENVIRONMENTS: "what all environments share",
    AIRFLOW: "the airflow solver",
    PPO: "PPO",
} | {image: f"the {family} environments" for family, image in FAMILIES.items()}


def source_folder(name: str = NAME) -> Path:
    """Inside the package in a wheel; beside `pysrc` in a checkout."""
    package = Path(__file__).resolve().parent.parent
    place = Path("images", name) if name in IMAGES else name
    in_wheel = package / "_julia" / place
    return in_wheel if in_wheel.is_dir() else package.parent.parent / "julia" / place


def images_folder() -> Path:
    return source_folder().parent / "images"


def needs(name: str) -> tuple[str, ...]:
    """Those of our packages that one of ours is built on."""
    if name in IMAGES:
        return (*needs(IMAGES[name]), IMAGES[name])
    return NAMES[: NAMES.index(name)] if name in NAMES else ()


def depot_folder() -> Path:
    return cache_folder() / "depot"


def julia_environment() -> dict[str, str]:
    """Variables that keep Julia out of the home folder and the user's own environments."""
    folders = map(str, (source_folder().parent, images_folder()))
    return {
        # The empty last entry stands for the depots that come with Julia.
        "JULIA_DEPOT_PATH": f"{depot_folder()}{os.pathsep}",
        "JULIA_LOAD_PATH": os.pathsep.join(["@", *folders, "@stdlib"]),
    }


def julia_options() -> list[str]:
    return [f"--project={source_folder()}", "--startup-file=no"]


def _marker(julia: Julia, name: str) -> tuple[Path, str]:
    """The file that says that this source is compiled for this Julia, and what it must hold."""
    place = hashlib.sha256(os.fsencode(f"{julia} {source_folder(name)}"))
    content = hashlib.sha256()
    for source in map(source_folder, (*needs(name), name)):
        for file in [
            source / "Project.toml",
            *sorted(source.glob("src/**/*.jl")),
            *sorted(source.glob("src/*.toml")),
        ]:
            content.update(file.read_bytes())
    return depot_folder() / "ready" / place.hexdigest()[:16], content.hexdigest()


def is_compiled(julia: Julia, name: str = NAME) -> bool:
    marker, content = _marker(julia, name)
    try:
        return marker.read_text() == content
    except OSError:
        return False


def compile_package(julia: Julia, name: str = NAME) -> None:
    """Compile unless that is done. A child process does it, so Ctrl-C can end it."""
    if is_compiled(julia, name):
        return
    with exclusive_cache():
        if is_compiled(julia, name):
            return
        title, script = _TITLES[name], Path(__file__).with_name("compile.jl")
        wait = "about a minute" if name == NAME else "up to a minute"
        announce(f"Compiling {title} into {depot_folder()}, once. It takes {wait}.")
        # Julia would use only half of the cores to write the package image.
        variables = {"JULIA_IMAGE_THREADS": str(min(os.cpu_count() or 1, 8))}
        variables |= dict(os.environ) | julia_environment()
        with working("Compiling"):
            result = subprocess.run(
                [julia.executable, *julia_options(), script, name],
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            if result.returncode != 0:
                raise SetupError(
                    f"Compiling {title} failed:\n{from_utf8(result.stderr).strip()[:1500]}\n"
                    f"Check that {cache_folder()} has room, or delete it to start afresh."
                )
        for compiled in (*needs(name), name):
            marker, content = _marker(julia, compiled)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text(content)
