"""A CSV of a room's loads, supplies, flows and sensors over time. docs/rooms.md has its columns."""

import csv
import io
import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cloudrudder.airflow.description import AIR_HEAT_CAPACITY, Room
from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.errors import InputError, listing, unknown_name
from cloudrudder.traces.builder import BadRecord
from cloudrudder.traces.input.files import InputFile
from cloudrudder.traces.input.numbers import NUMBER, THOUSANDS_SPACE, read_numbers
from cloudrudder.traces.input.streams import read_text
from cloudrudder.traces.times import SECOND, instant, is_day_first, with_seconds

_Units = dict[str, tuple[float, float]]
"""By a column's ending, the factor and then the offset that give °C, watts or m³/s."""
_KELVIN: _Units = {"c": (1, 0), "f": (5 / 9, -160 / 9), "k": (1, -273.15)}
_WATTS: _Units = {"w": (1, 0), "kw": (1e3, 0)}
_FLOWS: _Units = {"m3s": (1, 0), "m3h": (1 / 3600, 0), "ls": (1e-3, 0), "cfm": (4.719474e-4, 0)}
_TIMES = ("time", "timestamp", "datetime", "date", "seconds")
_GAP = re.compile(r"|-+|n/?a|nan|none|null|undefined|[-+]?inf|#[a-z/0]+[!?]?", re.IGNORECASE)
_INPUT = re.compile(r"rack.+\.load(_\w*)?|cooler.+\.(supply|flow)(_\w*)?")
_RACK_FLOW = re.compile(r"rack.+\.flow_\w+")
_SERIAL_DAYS = (36_526, 54_789)
"""A spreadsheet's numbers for the dates of 2000 to 2049."""
_STUCK_ROWS, _STUCK_OVER_USUAL, _FEWEST_FOR_STUCK = 60, 30, 10


@dataclass(frozen=True, eq=False)
class Readings:
    """Rows in the order of time. What the file does not have is as the room's file says."""

    file: str
    seconds: Floats
    loads: Floats
    """By rack."""
    supplies: Floats
    flows: Floats
    sensors: Floats
    """For each of the room's, and NaN where a reading is missing or was left out."""
    left_out: dict[str, int]
    warnings: tuple[str, ...]

    def part(self, rows: slice | Mask | Ints) -> "Readings":
        tables = ("seconds", "loads", "supplies", "flows", "sensors")
        return replace(self, **{key: getattr(self, key)[rows] for key in tables})


@dataclass(frozen=True)
class _Quantity:
    name: str
    units: _Units
    possible: tuple[float, float]
    otherwise: float = np.nan


@dataclass(frozen=True)
class _Table:
    file: InputFile
    header: int
    names: list[str]
    lines: list[int]
    cells: list[list[str]]
    """By column."""
    has_commas: bool
    broken: int


def read_readings(path: str | os.PathLike[str], room: Room) -> Readings:
    table, wanted = _read_table(InputFile(Path(path))), _quantities(room)
    count = len(wanted) - len(room.sensors)
    columns, warnings = _matched(table, wanted, count)
    values = np.tile([one.otherwise for one in wanted], (len(table.lines), 1))
    left_out = Counter({"rows with too few or too many cells": table.broken})
    numbers = _numbers(table, [column for column, _ in columns.values()])
    for (index, (column, unit)), own in zip(columns.items(), numbers, strict=True):
        values[:, index] = _possible(table, column, wanted[index], unit, own, index < count)
        if index >= count:
            left_out["empty readings"] += int(np.isnan(own).sum())
            left_out["impossible readings"] += int(
                (np.isnan(values[:, index]) > np.isnan(own)).sum()
            )
    seconds = _seconds(table)
    order = np.argsort(seconds, kind="stable")
    (inputs, sensors), seconds = np.hsplit(values[order], [count]), seconds[order]
    is_stuck = _stuck(sensors)
    sensors[is_stuck], left_out["readings of stuck sensors"] = np.nan, int(is_stuck.sum())
    if stuck := [room.sensors[i].name for i in np.flatnonzero(is_stuck.any(axis=0))]:
        warnings.append(f"These sensors are left out while they are stuck: {listing(stuck)}.")
    loads, supplies, flows = np.hsplit(inputs, [len(room.racks), count - len(room.coolers)])
    is_whole = np.isfinite(inputs).all(axis=1)
    is_used = is_whole & (flows.sum(axis=1) > 0)
    left_out["rows that lack a possible load, supply or flow"] = int((~is_whole).sum())
    left_out["rows in which no cooler blows"] = int((is_whole & ~is_used).sum())
    if not np.isfinite(sensors[is_used]).any():
        reasons = listing(f"{count:,} {what}" for what, count in (+left_out).items())
        raise InputError(
            f"{table.file.name}: no reading of a sensor is left, without {reasons}. "
            "Export all columns at the same times."
        )
    tables = seconds, loads, supplies, flows, sensors
    return Readings(table.file.name, *tables, dict(+left_out), tuple(warnings)).part(is_used)


def _quantities(room: Room) -> list[_Quantity]:
    """The racks' loads, the coolers' supplies, their flows, and then the sensors."""
    racks = room.rack_of_server
    loads, servers = np.bincount(racks, room.loads), np.bincount(racks)
    # With its fans at their most, this load would warm a rack's air by 60 K.
    most = np.maximum(60 * AIR_HEAT_CAPACITY * room.model.max_flow * servers, loads)
    coolers = [(f"cooler{one.owner.name}", one) for one in room.coolers]
    factor = room.flow_factor
    return [
        *(
            _Quantity(f"rack{rack.name}.load", _WATTS, (0, top), load)
            for rack, top, load in zip(room.racks, most, loads, strict=True)
        ),
        *(_Quantity(f"{name}.supply", _KELVIN, (0, 45), one.temperature) for name, one in coolers),
        *(
            _Quantity(f"{name}.flow", _FLOWS, (0, 2 * one.max_flow / factor), one.flow / factor)
            for name, one in coolers
        ),
        *(
            _Quantity(one.name, _KELVIN, (1, 55 if one.kind == "inlet" else 75))
            for one in room.sensors
        ),
    ]


def _read_table(file: InputFile) -> _Table:
    lines = io.StringIO(THOUSANDS_SPACE.sub("", read_text(file)), newline=None).readlines()
    for header, line in enumerate(lines[:50], 1):
        delimiter = max(",;\t|", key=line.count)
        reader = csv.reader(lines[header - 1 :], delimiter=delimiter, skipinitialspace=True)
        headings = [cell.strip(' "\n').casefold() for cell in line.split(delimiter)]
        if len(headings) > 1 and set(headings) & set(_TIMES):
            break
    else:
        raise InputError(
            f"{file.name}: no line names the columns. Begin with one such as "
            "time,rack1.load_w,cooler1.supply_c,rack1.inlet_top_c."
        )
    rows = {}
    try:
        for row in reader:
            rows[header + reader.line_num - 1] = [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(
            f"{file.at(header + reader.line_num - 1)}: the CSV is not valid ({error}). Look for a "
            "quote that is never closed."
        ) from error
    names = rows.pop(min(rows))
    width = max(i for i, name in enumerate(names, 1) if name)
    rows = {n: row for n, row in rows.items() if any(row) and row != names and row[0][:1] != "#"}
    whole = {
        n: row[:width] for n, row in rows.items() if len(row) >= width and not any(row[width:])
    }
    if not whole:
        raise InputError(f"{file.at(header)}: no row below has a cell for each of these names.")
    cells = [list(column) for column in zip(*whole.values(), strict=True)]
    return _Table(
        file, header, names[:width], list(whole), cells, delimiter == ",", len(rows) - len(whole)
    )


def _matched(
    table: _Table, wanted: list[_Quantity], inputs: int
) -> tuple[dict[int, tuple[int, str]], list[str]]:
    """By quantity, its column and its unit; and warnings of what has no match."""
    place, known = table.file.at(table.header), {one.name: i for i, one in enumerate(wanted)}
    folded = {name.casefold(): i for name, i in known.items()}
    columns: dict[int, tuple[int, str]] = {}
    unknown, fans = list[str](), list[str]()
    for column, heading in enumerate(table.names):
        name, _, unit = heading.rpartition("_")
        if heading.casefold() in folded:
            name, unit = heading, ""
        if (index := known.get(name, folded.get(name.casefold()))) is not None:
            if unit.casefold() not in wanted[index].units:
                endings = listing(f"{name}_{one}" for one in wanted[index].units)
                raise InputError(f"{place}: {heading!r} has no known unit. Use one of {endings}.")
            if index in columns:
                raise InputError(f"{place}: {name} has two columns. Remove one.")
            columns[index] = column, unit.casefold()
        elif _INPUT.fullmatch(heading.casefold()):
            # Left out, its heat or its air would be missing from the room.
            raise unknown_name(place, "load, supply or flow", name, list(known)[:inputs])
        elif heading.casefold() not in _TIMES:
            (fans if _RACK_FLOW.fullmatch(heading.casefold()) else unknown).append(heading)
    if max(columns, default=0) < inputs:
        raise InputError(
            f"{place}: no column is one of the room's sensors, such as "
            f"{wanted[inputs].name}_c. Add them to the room's file, or rename the columns."
        )
    constant = [one.name for i, one in enumerate(wanted[:inputs]) if i not in columns]
    notes = [
        (unknown, "The room has no sensors for these columns, so they are left out"),
        (fans, "The servers' fans set the racks' flows, so these columns are left out"),
        (constant, "The readings do not have these, so they are as in the room's file"),
    ]
    return columns, [f"{words}: {listing(names)}." for names, words in notes if names]


def _numbers(table: _Table, columns: list[int]) -> Floats:
    """By column and row. They are read together, since one may show the others' decimal mark."""
    texts = [text for column in columns for text in table.cells[column]]
    places = [i for i, text in enumerate(texts) if not _GAP.fullmatch(text)]

    def error(number: int, problem: str) -> InputError:
        column, row = divmod(places[number], len(table.lines))
        name = table.names[columns[column]]
        return InputError(f"{table.file.at(table.lines[row])}, {name}: {problem}")

    numbers = np.full(len(texts), np.nan)
    numbers[places] = read_numbers([texts[i] for i in places], error, not table.has_commas)
    return numbers.reshape(len(columns), -1)


def _possible(
    table: _Table, column: int, quantity: _Quantity, unit: str, numbers: Floats, is_input: bool
) -> Floats:
    """In our units, with NaN for what cannot be. A column that mostly cannot be is refused."""
    (factor, offset), (low, high) = quantity.units[unit], quantity.possible
    values, place = factor * numbers + offset, f"{table.file.name}, {table.names[column]}"
    if np.isnan(values).all():
        if is_input:
            raise InputError(f"{place}: it is empty. Remove it, to use the room file's value.")
        return values
    middle, given = np.nanmedian(values), np.nanmedian(numbers)
    is_kilowatts = quantity.units is _WATTS and 0 < middle < min(50, quantity.otherwise / 100)
    # A dead sensor reads 0 or less, which no other unit explains.
    if middle > high or is_kilowatts or (middle < low and (is_input or given > 1)):
        raise InputError(
            f"{place}: its readings lie around {given:g}, which this room cannot have. End the "
            f"name with their unit, one of {listing(f'_{one}' for one in quantity.units)}, or "
            "correct the room's file."
        )
    return np.where((low <= values) & (values <= high), values, np.nan)


def _seconds(table: _Table) -> Floats:
    clocks = {name.casefold(): cells for name, cells in zip(table.names, table.cells, strict=True)}
    texts = next(clocks[name] for name in _TIMES if name in clocks)
    if "date" in clocks and "time" in clocks:
        texts = [f"{day} {hour}" for day, hour in zip(clocks["date"], texts, strict=True)]
    day_first, seconds = is_day_first(texts), []
    for line, text in zip(table.lines, texts, strict=True):
        try:
            whole = text if NUMBER.fullmatch(text) else with_seconds(text)
            seconds.append(instant(whole, day_first=day_first) / SECOND)
        except BadRecord as reason:
            raise InputError(
                f"{table.file.at(line)}: {text[:60]!r} is {reason}. {reason.cure}"
            ) from None
    times = np.array(seconds)
    if _SERIAL_DAYS[0] < times.min() and times.max() < _SERIAL_DAYS[1] and (times % 1).any():
        raise InputError(
            f"{table.file.at(table.lines[0])}: {texts[0]} looks like a spreadsheet's count of "
            "days. Format the column as a date and a time, and save it again."
        )
    return times


def _stuck(sensors: Floats) -> Mask:
    """Where a sensor repeats one value for far longer than the room's sensors usually do."""
    repeats = np.zeros(sensors.shape, int)
    usual = []
    for column, own in zip(sensors.T, repeats.T, strict=True):
        rows = np.flatnonzero(np.isfinite(column))
        runs = np.cumsum(np.diff(column[rows], prepend=np.inf) != 0) - 1
        lengths = np.bincount(runs)
        own[rows] = lengths[runs]
        usual += lengths.tolist()
    longest = max(_STUCK_ROWS, _STUCK_OVER_USUAL * np.median(usual or [0]))
    always = np.maximum(np.isfinite(sensors).sum(axis=0), _FEWEST_FOR_STUCK)
    return np.asarray(repeats >= np.minimum(longest, always))
