"""A room as a `Hall` of CloudRudderThermal.jl, and a changed one as a room's file."""

import os
import tomllib
from typing import Any

import numpy as np
import tomli_w
from msgspec.structs import asdict

from cloudrudder import documents, runtime
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.room_file import FORMAT_VERSION, THESIS, parse_room, read_room
from cloudrudder.airflow.solver import Equipment
from cloudrudder.errors import InputError
from cloudrudder.julia.values import ask, encode
from cloudrudder.runtime.package import AIRFLOW

_FILE, _PLACE = documents.sealed("a room"), "the hall from Julia"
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
    room, tables = parse_room(mesh["origin"].encode(), _PLACE), tomllib.loads(mesh["origin"])
    own = cut(room, mesh["cell"]).for_julia()
    is_whole = len(loads) == len(room.servers) and len(supplies) == len(flows) == len(room.coolers)
    if not (is_whole and all(np.array_equal(mesh[key], own[key]) for key in _GEOMETRY)):
        raise InputError(
            f"{_PLACE}: its cells, openings or time step are no longer those of its room. Change "
            "those in the room's file, and hand that over again."
        )
    for number, rack in enumerate(tables["rack"]):
        watts = loads[room.rack_of_server == number].tolist()
        rack["load"] = watts if len(set(watts)) > 1 else watts[0]
    for table, cooler, supply, flow in zip(
        tables["cooler"], room.coolers, supplies.tolist(), flows.tolist(), strict=True
    ):
        table |= {"temperature": supply, "flow": flow, "max_flow": max(flow, cooler.max_flow)}
    if room.time_step:
        tables["time_step"] = room.time_step * mesh["cell"] / room.cell
    tables |= {"cell": mesh["cell"], "smagorinsky": mesh["smagorinsky"], "server": model}
    text = documents.seal(tomli_w.dumps(tables | {"format_version": FORMAT_VERSION}), _FILE.name)
    parse_room(text.encode(), _PLACE)
    with _FILE.writing(file, force=force) as target:
        target.write(text.encode())
