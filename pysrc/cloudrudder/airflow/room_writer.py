"""A changed room as a room's file."""

import os
import tomllib
from typing import Any

import tomli_w
from msgspec.structs import asdict

from cloudrudder import documents
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.room_file import FORMAT_VERSION, parse_room

ROOM_FILE = documents.sealed("a room")


def as_toml(room: Room) -> str:
    """The file that it was read from, with all that may have changed since. Comments are lost."""
    tables: dict[str, Any] = tomllib.loads(room.text)
    for table in (tables.get("racks", {}), *tables["rack"]):
        for key in ("load", "sealed", "leak", "gap"):
            table.pop(key, None)
    loads, racks = room.loads, room.rack_of_server
    for number, (table, leaks) in enumerate(zip(tables["rack"], room.leaks, strict=True)):
        watts = loads[racks == number].tolist()
        table["load"] = watts if len(set(watts)) > 1 else watts[0]
        stated = {key: value for key, value in vars(leaks).items() if value is not None}
        table |= {"sealed": True} if leaks.is_sealed else stated
    for table, one in zip(tables["cooler"], room.coolers, strict=True):
        table |= {"temperature": one.temperature, "flow": one.flow, "max_flow": one.max_flow}
    for key in ("cell", "time_step", "smagorinsky", "margin", "calibrated"):
        if (value := getattr(room, key)) is not None:
            tables[key] = value
    return tomli_w.dumps(tables | {"format_version": FORMAT_VERSION, "server": asdict(room.model)})


def write_room(room: Room, file: str | os.PathLike[str], *, force: bool = False) -> None:
    content = documents.seal(as_toml(room), ROOM_FILE.name).encode()
    parse_room(content, room.file)
    with ROOM_FILE.writing(file, force=force) as target:
        target.write(content)
