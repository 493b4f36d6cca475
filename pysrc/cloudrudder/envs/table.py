"""The systems by name, and their registration with Gymnasium."""

import os
import re
from pathlib import Path

import gymnasium

from cloudrudder.envs import (
    autoscaling,
    dag_packing,
    data_center,
    data_center_cfd,
    flow_scheduling,
    load_balancing,
    mdp,
    packet_routing,
    resource_packing,
    session_routing,
    spark_scheduling,
    video_streaming,
)
from cloudrudder.envs.system import System
from cloudrudder.envs.user_systems import systems_in
from cloudrudder.errors import InputError, unknown_name

BUILT_IN = (
    autoscaling.SYSTEM,
    load_balancing.SYSTEM,
    data_center.SYSTEM,
    data_center_cfd.SYSTEM,
    resource_packing.SYSTEM,
    dag_packing.SYSTEM,
    spark_scheduling.SYSTEM,
    packet_routing.SYSTEM,
    video_streaming.SYSTEM,
    session_routing.SYSTEM,
    flow_scheduling.SYSTEM,
    mdp.SYSTEM,
)
SYSTEMS: dict[str, System] = {}


def _add(system: System) -> str:
    identifier = f"cloudrudder/{system.name}-v0"
    gymnasium.registry.pop(identifier, None)
    gymnasium.register(
        identifier,
        entry_point="cloudrudder.envs:Env",
        vector_entry_point="cloudrudder.envs:VectorEnv",
        kwargs={"system": system.reference},
    )
    SYSTEMS[system.name] = system
    return identifier


def register(path: str | os.PathLike[str]) -> list[str]:
    """Run a Julia file, and register each `Environment` in it as `cloudrudder/NAME-v0`.

    Returns:
        The ids.
    """
    return register_file(path, prints_to_stderr=False)


def register_file(path: str | os.PathLike[str], *, prints_to_stderr: bool) -> list[str]:
    found = systems_in(path, prints_to_stderr=prints_to_stderr)
    for name in {one.name for one in found} & {one.name for one in BUILT_IN}:
        raise InputError(f"{os.fspath(path)}: {name} is built in. Give the struct another name.")
    return [_add(system) for system in found]


def find_system(reference: str) -> System:
    """By NAME or id; or as FILE.jl:NAME, which registers the file if need be."""
    file, _, name = reference.rpartition(":")
    name = re.sub(r"^cloudrudder/(.*?)(-v0)?$", r"\1", name)
    if file and not (name in SYSTEMS and SYSTEMS[name].file == str(Path(file).resolve())):
        register_file(file, prints_to_stderr=True)
    if name not in SYSTEMS:
        raise unknown_name(reference, "environment", name, SYSTEMS, most=len(SYSTEMS))
    return SYSTEMS[name]


for _system in BUILT_IN:
    _add(_system)
