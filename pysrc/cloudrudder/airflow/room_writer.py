"""A changed room as a room's file."""

import os
from collections.abc import Iterable
from typing import Any

import tomlkit

from cloudrudder import documents
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.room_file import FORMAT_VERSION, parse_room

ROOM_FILE = documents.sealed("a room")
_TOP_KEYS = ("cell", "time_step", "smagorinsky", "margin", "calibrated", "flow_factor")
_COOLER_KEYS = ("temperature", "flow", "max_flow")


def as_toml(room: Room) -> str:
    """The file that it was read from, with all that has changed since."""
    given = parse_room(room.text.encode(), room.file)
    tables: Any = tomlkit.parse(documents.unsealed(room.text.replace("\r\n", "\n")))
    tables["format_version"] = FORMAT_VERSION
    tables.update(_changes(given, room, _TOP_KEYS))
    if model := _changes(given.model, room.model, room.model.__struct_fields__):
        tables.setdefault("server", {}).update(model)
    loads, before, racks = room.loads, given.loads, room.rack_of_server
    for number, table in enumerate(tables["rack"]):
        if (watts := loads[racks == number].tolist()) != before[racks == number].tolist():
            table["load"] = watts if len(set(watts)) > 1 else watts[0]
        table.update(_changes(given.leaks[number], room.leaks[number], ("leak", "gap")))
        if given.leaks[number].is_sealed and not room.leaks[number].is_sealed:
            table["sealed"] = False
    for table, old, new in zip(tables["cooler"], given.coolers, room.coolers, strict=True):
        if _changes(old, new, _COOLER_KEYS):
            table.update({key: getattr(new, key) for key in _COOLER_KEYS})
    return tomlkit.dumps(tables)


def _changes(old: object, new: object, keys: Iterable[str]) -> dict[str, Any]:
    return {key: getattr(new, key) for key in keys if getattr(new, key) != getattr(old, key)}


def write_room(room: Room, file: str | os.PathLike[str], *, force: bool = False) -> None:
    content = documents.seal(as_toml(room), ROOM_FILE.name).encode()
    parse_room(content, room.file)
    with ROOM_FILE.writing(file, force=force) as target:
        target.write(content)
