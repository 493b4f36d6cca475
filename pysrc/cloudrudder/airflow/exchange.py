"""A room as a `Hall` of CloudRudderThermal.jl, and a changed one as a room's file."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec.structs import asdict

from cloudrudder import runtime
from cloudrudder.airflow.description import Room, ServerModel
from cloudrudder.airflow.mesh import cut, with_cell
from cloudrudder.airflow.room_file import THESIS, parse_room, read_room
from cloudrudder.airflow.room_writer import write_room
from cloudrudder.airflow.solver import Equipment
from cloudrudder.errors import InputError
from cloudrudder.julia.values import ask, encode
from cloudrudder.runtime.package import AIRFLOW

_PLACE = "the hall from Julia"
_GEOMETRY = ("solid", "pairs", "devices", "cells", "normals", "shares")


def to_julia(file: str | os.PathLike[str] = THESIS, *, cell: float | None = None) -> Any:
    """A room at its start, as a juliacall object. `advance!(hall)` takes it a second on.

    Unlike `cloudrudder.room`, it keeps the servers' thermal mass.

    Args:
        file: By default the thesis's room.
        cell: The side of a cell in metres, in the place of the file's.

    Raises:
        InputError: If the room has a mistake.
        SetupError: If PythonCall is not installed and Julia's registry is out of reach.
    """
    room = read_room(file)
    runtime.juliacall_main()
    return runtime.to_juliacall(open_hall(room, cell))


def from_julia(hall: Any, file: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write a room's file with a hall's loads, supplies, flows, server model and eddy constant.

    Args:
        hall: What `to_julia` gave, or a changed copy.
        file: For `cloudrudder.room`, `fit_room` and the environment `DataCenterCFD`.
        force: Replace that file even if cloudrudder did not write it.

    Raises:
        InputError: If the hall's cells or openings were changed, or a value is out of range.
    """
    write_hall(runtime.from_juliacall(hall), file, force=force)


def open_hall(room: Room, cell: float | None) -> runtime.Handle:
    mesh = cut(room, cell).for_julia() | {"origin": room.text}
    runtime.load_package(AIRFLOW)
    request = encode([mesh, asdict(room.model), runtime.thread_count()])
    return runtime.Handle("create_own_hall", request, *vars(Equipment.at_start(room)).values())


def write_hall(hall: runtime.Handle, file: str | os.PathLike[str], *, force: bool = False) -> None:
    runtime.load_package(AIRFLOW)
    mesh, model, loads, supplies, flows = ask("describe_hall", owner=hall)
    room = parse_room(mesh["origin"].encode(), _PLACE)
    own = cut(room, mesh["cell"]).for_julia()
    is_whole = len(loads) == len(room.servers) and len(supplies) == len(flows) == len(room.coolers)
    if not (is_whole and all(np.array_equal(mesh[key], own[key]) for key in _GEOMETRY)):
        raise InputError(
            f"{_PLACE}: its cells, openings or time step are no longer those of its room. Change "
            "those in the room's file, and hand that over again."
        )
    changed = with_cell(room, mesh["cell"]).running(loads, supplies, flows)
    changed = replace(changed, smagorinsky=mesh["smagorinsky"], model=ServerModel(**model))
    write_room(changed, file, force=force)
