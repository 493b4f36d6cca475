"""A room's TOML file. docs/rooms.md describes every key."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise, product
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from cloudrudder.airflow.description import (
    AXES,
    FACES,
    SEALED,
    SUPPLIES,
    TOUCHING,
    Box,
    Cooler,
    Leaks,
    Opening,
    Room,
    Sensor,
    Server,
    ServerModel,
    Solid,
    Span,
)
from cloudrudder.documents import check_version, parse_toml, read_bytes
from cloudrudder.errors import InputError
from cloudrudder.text import as_text
from cloudrudder.validation import (
    AboveZero,
    Location,
    Seconds,
    Table,
    ZeroOrMore,
    choice,
    convert,
    convert_keys,
    is_list,
    one_or_many,
)

FORMAT_VERSION = 2
THESIS = "example:thesis"
_LARGEST, _MOST_SERVERS = 1000, 100_000

_Length = Annotated[float, Meta(ge=0.1, le=_LARGEST)]
_Watts = Annotated[float, Meta(ge=0, le=1e6)]
_Span = Annotated[
    tuple[ZeroOrMore, ZeroOrMore], Meta(description="2 numbers, as [from, to] in metres")
]


class _SensorTable(Table, frozen=True):
    name: Annotated[str, Meta(min_length=1)]
    at: Annotated[
        tuple[ZeroOrMore, ZeroOrMore, ZeroOrMore], Meta(description="3 numbers, as [x, y, z]")
    ]


class _RoomTable(Table, frozen=True):
    size: Annotated[tuple[_Length, _Length, _Length], Meta(description="3 numbers, as [x, y, z]")]
    format_version: float = FORMAT_VERSION
    cell: Annotated[float, Meta(ge=1e-4, le=_LARGEST)] | None = None
    time_step: Seconds | None = None
    smagorinsky: Annotated[float, Meta(ge=0, le=1)] = 0.1
    limit: Annotated[float, Meta(ge=0, le=100)] = 27.0
    margin: Annotated[float, Meta(ge=0, le=100)] = 2.0
    calibrated: bool = False
    flow_factor: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    sensor: tuple[_SensorTable, ...] = ()
    server: ServerModel = ServerModel()
    rack: tuple[dict[str, Any], ...] = ()
    cooler: tuple[dict[str, Any], ...] = ()
    obstacle: tuple[dict[str, Any], ...] = ()
    racks: Any = msgspec.field(default_factory=dict)
    """What each rack takes for the keys that it leaves out. Likewise the next two."""
    coolers: Any = msgspec.field(default_factory=dict)
    obstacles: Any = msgspec.field(default_factory=dict)


class _SolidTable(Table, frozen=True):
    name: str
    x: _Span
    y: _Span
    z: _Span


class _RackTable(_SolidTable, frozen=True):
    intake: Annotated[str, choice("face", FACES[:4])]
    chassis: tuple[ZeroOrMore, ...]
    opening: Annotated[
        tuple[AboveZero, AboveZero], Meta(description="2 numbers, as [width, height]")
    ]
    load: _Watts | tuple[_Watts, ...]
    columns: Annotated[int, Meta(ge=1, le=1000)] = 1
    sealed: bool = False
    leak: Annotated[float, Meta(ge=0, le=0.8)] | None = None
    gap: Annotated[float, Meta(ge=0, le=0.3)] | None = None
    sensors: dict[str, ZeroOrMore] = msgspec.field(default_factory=dict)


class _OpeningTable(Table, frozen=True):
    face: Annotated[str, choice("face", FACES)]
    x: Any = None
    """One number along the axis that it faces, and a span along the other two."""
    y: Any = None
    z: Any = None


class _CoolerTable(_SolidTable, frozen=True):
    supply: Annotated[tuple[_OpeningTable, ...], one_or_many(_OpeningTable)]
    intake: Annotated[tuple[_OpeningTable, ...], one_or_many(_OpeningTable)]
    temperature: Annotated[float, Meta(ge=SUPPLIES[0], le=SUPPLIES[1])]
    flow: Annotated[float, Meta(ge=0, le=1e4)]
    max_flow: Annotated[float, Meta(ge=1e-6, le=1e5)] | None = None


T = TypeVar("T", bound=_SolidTable)


def read_content(path: str | os.PathLike[str]) -> bytes:
    return read_bytes(Path(__file__).with_name("thesis.toml") if path == THESIS else path)


def read_room(path: str | os.PathLike[str] = THESIS) -> Room:
    return parse_room(read_content(path), os.fspath(path))


def parse_room(content: bytes, file: str) -> Room:
    tables, at = parse_toml(content, file), Location(file)
    check_version(tables, FORMAT_VERSION, file)
    top = convert(tables, _RoomTable, at)
    racks = list(_solids(top, "rack", _RackTable, at))
    coolers = list(_solids(top, "cooler", _CoolerTable, at))
    obstacles = list(_solids(top, "obstacle", _SolidTable, at))
    if not (racks and coolers):
        raise at.error("a room needs a [[rack]] and a [[cooler]]. `room --template` shows how.")
    if top.server.min_flow > top.server.max_flow or top.server.coupling > top.server.lag:
        raise (at / "server").error("keep min_flow at most max_flow, and coupling at most lag.")
    room = Room(
        file=file,
        text=as_text(content),
        size=top.size,
        cell=top.cell or min(top.size) / 20,
        time_step=top.time_step,
        smagorinsky=top.smagorinsky,
        limit=top.limit,
        model=top.server,
        solids=tuple(solid for solid, _, _ in (*racks, *coolers, *obstacles)),
        servers=tuple(server for rack in racks for server in _servers(*rack)),
        coolers=tuple(_cooler(*cooler, top.size) for cooler in coolers),
        leaks=tuple(_leaks(table, place) for _, table, place in racks),
        sensors=(),
        margin=top.margin,
        calibrated=top.calibrated,
        flow_factor=top.flow_factor,
    )
    _refuse_overlaps(room)
    sensors = (*_rack_sensors(room, racks), *_other_sensors(room, top.sensor, at / "sensor"))
    for name, count in Counter(one.name for one in sensors).most_common(1):
        if count > 1:
            raise at.error(f"{count} sensors are named {name!r}. Give each a name of its own.")
    return replace(room, sensors=sensors)


def _solids(
    top: _RoomTable, kind: str, table_type: type[T], at: Location
) -> Iterator[tuple[Solid, T, Location]]:
    shared, names = getattr(top, f"{kind}s"), set()
    if is_list(shared):
        raise (at / f"{kind}s").error(
            f"write [[{kind}]] for each, and [{kind}s] for what they share."
        )
    convert_keys(shared, table_type, at / f"{kind}s")  # so that a mistake is named where it stands
    for index, own in enumerate(getattr(top, kind)):
        name = convert(own.get("name", str(index + 1)), str, at / kind / index / "name")
        place = Location(at.file, f"{kind} {name!r}")
        if name in names:
            raise (at / kind / index).error(
                f"there is already a {place.path}. Give this one another name."
            )
        names.add(name)
        table = convert(shared | own | {"name": name}, table_type, place)
        spans = (
            _inside(getattr(table, axis), length, place / axis)
            for axis, length in zip(AXES, top.size, strict=True)
        )
        yield Solid(kind, name, Box(tuple(spans))), table, place


def _inside(span: Span, length: float, at: Location) -> Span:
    low, high = span
    if high > length + TOUCHING:
        raise at.error(f"{high:g} m is outside the room, which ends at {length:g} m. Move it in.")
    if high - low <= TOUCHING:
        raise at.error(f"it runs from {low:g} to {high:g}. Put the lower end first.")
    return span


def _servers(solid: Solid, rack: _RackTable, at: Location) -> Iterator[Server]:
    face, box = rack.intake, solid.box
    front, back = box.side(face), box.side(FACES[FACES.index(face) ^ 1])
    across, columns, (width, height) = 1 - front.axis, rack.columns, rack.opening
    (left, right), (floor, top) = box.spans[across], box.spans[2]
    bottoms = [floor + bottom for bottom in rack.chassis]
    if not 0 < (count := len(bottoms) * columns) <= _MOST_SERVERS:
        raise at.error("list the height of each chassis above the rack's base.")
    if any(lower + height > upper + TOUCHING for lower, upper in pairwise([*bottoms, top])):
        raise at.error(
            f"its chassis are {height:g} m high, and overlap or stick out at the top. List them "
            "from the bottom up, at least that far apart."
        )
    if columns * width > right - left + TOUCHING:
        raise at.error(
            f"{columns} openings of {width:g} m do not fit its width of {right - left:g} m. "
            "Make them fewer or narrower."
        )
    lefts = [(left + right - columns * width) / 2 + i * width for i in range(columns)]
    if face in ("-x", "+y"):
        lefts.reverse()
    loads = rack.load if isinstance(rack.load, tuple) else (rack.load,) * count
    if len(loads) != count:
        raise (at / "load").error(f"expected {count} numbers, as one for each server.")
    places = product(enumerate(bottoms, 1), enumerate(lefts, 1))
    for ((chassis, z), (column, edge)), watts in zip(places, loads, strict=True):
        spans = (edge, edge + width), (z, z + height)
        intake, outlet = (
            Opening(side.face, side.box.with_span(across, spans[0]).with_span(2, spans[1]))
            for side in (front, back)
        )
        yield Server(solid, (intake,), (outlet,), chassis, column, watts)


def _leaks(rack: _RackTable, at: Location) -> Leaks:
    if rack.sealed and (rack.leak or rack.gap):
        raise at.error(
            "it is sealed, but has a leak or a gap. Remove those, or set sealed = false."
        )
    return SEALED if rack.sealed else Leaks(rack.leak, rack.gap)


def _rack_sensors(room: Room, racks: list[tuple[Solid, _RackTable, Location]]) -> Iterator[Sensor]:
    """Each height has one at the inlet and one at the outlet of the nearest chassis."""
    firsts = np.searchsorted(room.rack_of_server, range(len(racks))).tolist()
    for side in ("inlet", "outlet"):
        for first, (solid, rack, at) in zip(firsts, racks, strict=True):
            middles, top = np.add(rack.chassis, rack.opening[1] / 2), rack.z[1] - rack.z[0]
            for label, height in rack.sensors.items():
                if height > top + TOUCHING:
                    raise (at / "sensors" / label).error(
                        f"{height:g} m is above the rack. Give metres from its base, up to {top:g}."
                    )
                start = first + rack.columns * int(np.abs(middles - height).argmin())
                servers, name = (
                    range(start, start + rack.columns),
                    f"rack{solid.name}.{side}_{label}",
                )
                yield Sensor(name, side, f"{side} {label}", solid.name, tuple(servers))


def _other_sensors(room: Room, tables: tuple[_SensorTable, ...], at: Location) -> Iterator[Sensor]:
    for number, cooler in enumerate(room.coolers):
        yield Sensor(f"cooler{cooler.owner.name}.intake", "intake", "cooler intake", "", (number,))
    for number, table in enumerate(tables):
        if (np.array(table.at) > room.size).any():
            raise (at / number / "at").error("this is outside the room. Move it in.")
        for solid in room.solids:
            low, high = np.transpose(solid.box.spans)
            if ((low + TOUCHING < table.at) & (table.at < high - TOUCHING)).all():
                raise (at / number / "at").error(f"this is inside {solid}. Move it into the air.")
        yield Sensor(table.name, "air", table.name, "", (number,), table.at)


def _cooler(solid: Solid, own: _CoolerTable, at: Location, size: tuple[float, ...]) -> Cooler:
    intakes, outlets = (
        tuple(_opening(one, solid, size, at / key) for one in getattr(own, key))
        for key in ("intake", "supply")
    )
    if not (intakes and outlets):
        raise at.error("give it at least one intake and one supply.")
    if not (max_flow := own.max_flow or own.flow / 0.8):
        raise at.error("it is switched off, so its size is unknown. Give its max_flow.")
    if max_flow < own.flow:
        raise (at / "max_flow").error(f"{max_flow:g} is below its flow of {own.flow:g}. Raise it.")
    return Cooler(solid, intakes, outlets, own.temperature, own.flow, max_flow)


def _opening(table: _OpeningTable, owner: Solid, size: tuple[float, ...], at: Location) -> Opening:
    """The owner's whole side, but for the coordinates that are given."""
    side = owner.box.side(table.face)
    box = side.box
    for axis, (key, length) in enumerate(zip(AXES, size, strict=True)):
        if (given := getattr(table, key)) is None:
            continue
        if axis != side.axis:
            box = box.with_span(axis, _inside(convert(given, _Span, at / key), length, at / key))
        elif is_list(given):
            raise (at / key).error(f"an opening facing {side.face} has one {key}. Give a number.")
        else:
            position = convert(given, Annotated[float, Meta(ge=0, le=length)], at / key)
            box = box.with_span(axis, (position, position))
    return Opening(side.face, box)


def _refuse_overlaps(room: Room) -> None:
    for one, other in combinations(room.solids, 2):
        if one.kind != "obstacle" and (depth := one.box.overlap(other.box)).min() > TOUCHING:
            raise InputError(
                f"{room.file}: {one} and {other} overlap, by {depth.min():.3g} m along "
                f"{AXES[depth.argmin()]}. Move one of them."
            )
