"""A request rate over time: a text table of times and rates, as typed or as Grafana exports it."""

import csv
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, listing
from cloudrudder.traces.builder import BadRecord
from cloudrudder.traces.input.files import InputFile
from cloudrudder.traces.input.numbers import NUMBER, THOUSANDS_SPACE, read_numbers
from cloudrudder.traces.input.streams import read_text
from cloudrudder.traces.times import SECOND, instant, is_day_first, with_seconds

_BLANK = frozenset(("", "null", "undefined"))
_QUOTED = re.compile(r'"[^"]*"')
_DATE_AND_RATE = re.compile(r"(\d+[-/.]\w+[-/.]\d\S*(?: +\d+:\S+)?(?: [-+A-Za-z]\S*)?) *(.*)")
_AMOUNT = re.compile(
    rf"({NUMBER.pattern})\s*([kKM]|Mil|)\s*((?:req|ops|c|)/(?:s|m|min|h)|(?:req|[rqoc])p[sm]|)"
)
"""With Grafana's units for requests, operations and counts, in present and older spellings."""
_amount = lru_cache(maxsize=4096)(_AMOUNT.fullmatch)
_SCALES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6}
_UNITS = {
    r"ns(ecs?)?|.*nanos.*": 1e-9,
    r"[uµμ]s(ecs?)?|micros|.*microsec.*": 1e-6,
    r"ms(ecs?)?|milli|.*millis.*": 1e-3,
    r"s|.*sec(ond)?s?|(req|[rqoc])ps": 1.0,
    r"m|mins?|.*minute(s|ly)?|(req|[rqoc])pm": 60.0,
    r"h|hrs?|.*hour(s|ly)?": 3600.0,
    r"d|days?|daily": 86_400.0,
}
_PER = re.compile(r"(?:per[ _-]?|(?<! )/ ?| / )(\d*)[ _]?([a-z]+)(?![a-z/-])|[rq]pm(?![a-z-])")
_LABELS_OR_PATH = re.compile(r"\{[^{}]*\}|(?<= )/(?![smhd]\b|min\b|sec\b|hour\b)\S+")
_ZONE = re.compile(r":\d\d(?:[.,]\d+)? ?(?:Z|UTC|GMT|[-+]\d)", re.IGNORECASE)
_TIME = "sec|time|minute|hour|date"
_SERIAL_DAYS = range(36_526, 54_789)
"""A spreadsheet's numbers for the dates of 2000 to 2049."""
_EARLIEST, _LATEST = 3e8, 4e9
"""1979 and 2096. A date that is written as one number, such as 202603011200, lies outside."""


class DatedRates(NamedTuple):
    rows: Floats
    start: float | None
    """Seconds since 1970, if the file goes by the calendar."""
    has_zone: bool
    """Without one, `start` is as if its clock had shown UTC."""


def read_rates(path: str | os.PathLike[str]) -> Floats:
    """Rows of seconds and the rate from then on. One column is a count for each second.

    The headings may name another unit of time, and counts in the place of rates. Dates and times
    since 1970 become seconds from the earliest.
    """
    return read_dated_rates(path).rows


def read_dated_rates(path: str | os.PathLike[str]) -> DatedRates:
    table = _read_table(InputFile(Path(path)))
    amounts, own_periods = _amounts(table)
    times, start = _seconds(table)
    is_dated = start is not None
    if table.lines_without_rate and not is_dated:
        place = table.file.at(table.lines_without_rate[0])
        raise InputError(f"{place}: this row has no rate. Write one, or remove the row.")
    direction = -1 if len(times) > 1 and np.median(np.diff(times)) < 0 else 1
    is_out_of_order = np.append(False, direction * np.diff(times) <= 0)
    for row in np.flatnonzero(is_out_of_order | (times < 0) | (amounts < 0))[:1]:
        cure = ", or export in UTC if the clocks were put back there" if is_dated else ""
        raise table.error(
            row, f"times must rise, and nothing may be negative. Correct the row{cure}."
        )
    has_unit = own_periods > 0
    for row in np.flatnonzero(has_unit != has_unit[0])[:1]:
        raise table.error(row, "only some rates have a unit. Give one to all of them, or to none.")
    times, amounts = times[::direction], amounts[::direction]
    period = own_periods[::direction] if has_unit[0] else _period(table, times, amounts, is_dated)
    has_zone = is_dated and bool(NUMBER.fullmatch(table.times[0]) or _ZONE.search(table.times[0]))
    return DatedRates(np.column_stack([times, amounts * (1 / period)]), start, has_zone)


@dataclass
class _Table:
    """The cells as they are written. A file of one column has no times."""

    file: InputFile
    time_heading: str = ""
    rate_heading: str = ""
    may_have_decimal_commas: bool = False
    lines: list[int] = field(default_factory=list)
    lines_without_rate: list[int] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    amounts: list[str] = field(default_factory=list)

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.file.at(self.lines[row])}: {problem}")

    def numbers(self, texts: list[str]) -> Floats:
        return read_numbers(texts, self.error, self.may_have_decimal_commas)


def _read_table(file: InputFile) -> _Table:
    table, headings, rows = _Table(file), [], list[tuple[int, str, tuple[str, ...]]]()
    for number, line in enumerate(read_text(file).splitlines(), 1):
        try:
            cells = _cells(line)
        except csv.Error as error:
            raise InputError(f"{file.at(number)}: the CSV is not valid ({error}).") from error
        if cells and not rows and _is_heading(cells):
            headings.append((number, cells))
        elif cells:
            rows.append((number, line, cells))
    if not rows:
        raise InputError(f"{file.name}: it holds no rates. Write rows of seconds and a rate.")
    table.may_have_decimal_commas = _delimiter(rows[0][1].strip()) in ";\t"
    has_times = len(rows[0][2]) > 1 or (
        _lacks_rate(rows[0][1]) and any(len(cells) > 1 for *_, cells in rows)
    )
    _read_headings(table, headings, has_times=has_times)
    for number, line, cells in rows:
        if len(cells) == (2 if has_times else 1) and _amount(cells[-1]):
            table.lines.append(number)
            table.times += cells[:-1]
            table.amounts.append(cells[-1])
        elif has_times and len(cells) == 1 and _lacks_rate(line):
            table.lines_without_rate.append(number)
        else:
            wanted = "a time and a rate, such as 60,12.5" if has_times else "one count, as above"
            raise InputError(f"{file.at(number)}: expected {wanted}, not {line[:60]!r}.")
    return table


def _delimiter(line: str) -> str:
    unquoted = _QUOTED.sub("", line) if '"' in line else line
    for delimiter in ";\t,|":
        if delimiter in unquoted:
            return delimiter
    return " "


@lru_cache(maxsize=1024)
def _cells(line: str) -> tuple[str, ...]:
    """Those that hold something."""
    line = line.strip() if line.isascii() else THOUSANDS_SPACE.sub("", line.strip())
    delimiter = _delimiter(line)
    if line.startswith(("#", "sep=")):
        return ()
    cells: Iterable[str]
    if delimiter == " " and (dated := _DATE_AND_RATE.fullmatch(line)):
        cells = dated.groups()
    else:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    found = tuple([text for cell in cells if (text := cell.strip()) not in _BLANK])
    is_sentence = delimiter == " " and len(found) > 2 and line[0].isalpha()
    return (line,) if is_sentence else found


def _lacks_rate(line: str) -> bool:
    """Grafana leaves a cell empty where it has no sample."""
    return line.rstrip(" ").endswith((*",;\t|", '""', "null", "undefined"))


def _is_heading(cells: tuple[str, ...]) -> bool:
    """A series may be named by a number, such as a status code."""
    if len(cells) > 1 and _DATE_AND_RATE.match(cells[0]):
        return False
    return bool(re.match(_TIME, cells[0].lower())) or not any(map(_amount, cells))


def _read_headings(
    table: _Table, headings: list[tuple[int, tuple[str, ...]]], *, has_times: bool
) -> None:
    last = max((number for number, cells in headings if len(cells) > 1), default=0)
    for number, cells in headings:
        place, first = table.file.at(number), cells[0].lower()
        if not has_times:
            table.time_heading = table.rate_heading = " ".join(cells).lower()
        elif len(cells) > 2 and number == last and re.search(_TIME, " ".join(cells[:2]).lower()):
            raise InputError(
                f"{place}: it has the columns {listing(cells)}. Keep the time and one series of "
                "rates, or export their sum."
            )
        elif len(cells) == 2:  # a row of units adds to the row of names
            is_rate_first = re.search("rate|rps|req", first) or cells[1].lower() == "time"
            if is_rate_first and re.search(_TIME, cells[1].lower()):
                raise InputError(f"{place}: the rate comes first. Put the seconds first.")
            table.time_heading += f" {first}"
            table.rate_heading += f" {cells[1].lower()}"
    if not has_times and re.match(rf"\W*({_TIME})", table.time_heading):
        raise InputError(
            f"{table.file.name}: it has times but no rates. Add them as a second column."
        )


def _amounts(table: _Table) -> tuple[Floats, Floats]:
    """And the seconds that each is for, where its cell says so, or else 0."""
    parts = {text: match for text in set(table.amounts) if (match := _amount(text))}
    periods = {unit: _unit(unit) or 0.0 for unit in {match[3] for match in parts.values()}}
    cells = [parts[text] for text in table.amounts]
    amounts = table.numbers([cell[1] for cell in cells]) * [_SCALES[cell[2]] for cell in cells]
    return amounts, np.array([periods[cell[3]] for cell in cells])


def _seconds(table: _Table) -> tuple[Floats, float | None]:
    """And the earliest since 1970, if the file gives them by the calendar."""
    unit = _unit(table.time_heading)
    if not table.times:
        step = _per(table.time_heading) or max(unit or 1.0, 1.0)
        return np.arange(len(table.amounts), dtype=float) * step, None
    if not NUMBER.fullmatch(table.times[0]):
        return _seconds_of_dates(table)
    numbers = table.numbers(table.times)
    first, last = numbers.min(), numbers.max()
    for size in [unit] if unit else [1.0, 1e-3, 1e-6, 1e-9]:
        if first * size >= _EARLIEST and last * size < _LATEST:
            return np.round((numbers - first) * size, 6), float(first * size)
    is_serial = (
        int(first) in _SERIAL_DAYS and (numbers % 1).any() and (abs(np.diff(numbers)) < 1).all()
    )
    is_date = not unit and (is_serial or re.search(r"\bdate", table.time_heading))
    if is_date or last * (unit or 1.0) >= _LATEST:
        row = int(numbers.argmax())
        raise table.error(
            row,
            f"{table.times[row]} is a time in no known unit. Write seconds from the start, times "
            "since 1970, or dates such as 2026-03-01T12:00:00Z, under a heading that agrees.",
        )
    return numbers * (unit or 1.0), None


def _seconds_of_dates(table: _Table) -> tuple[Floats, float]:
    day_first, instants = is_day_first(table.times), []
    for row, text in enumerate(table.times):
        try:
            instants.append(instant(with_seconds(text), day_first=day_first))
        except BadRecord as reason:
            raise table.error(row, f"{text[:60]!r} is {reason}. {reason.cure}") from None
    earliest = min(instants)
    return np.array([(one - earliest) / SECOND for one in instants]), earliest / SECOND


def _period(table: _Table, times: Floats, amounts: Floats, is_dated: bool) -> Floats | float:
    """The seconds that each amount is for, by the headings."""
    heading = _LABELS_OR_PATH.sub("", table.rate_heading).strip()
    if period := _period_of_query(table, heading) or _per(heading):
        return period
    # Beside dates, the heading is the name of a series, in which `min` or `ms` is no unit.
    if not is_dated and (period := _unit(heading)) and period >= 1:
        return period
    if not re.search("req|count|hits", heading) or re.search(r"rate|ps\b", heading):
        return 1.0
    unit, steps = _unit(table.time_heading), np.diff(times)
    if not len(steps) or (not is_dated and (unit is None or unit >= 1)):
        return max(unit or 1.0, 1.0)
    if re.search(r"\b(count|hits)\b", heading):
        return np.append(steps, steps[-1])
    if unit and unit >= 1 and (unit == 1 or unit == steps.min()):
        return unit
    if (steps == 1).all() or (amounts % 1).any():
        return 1.0
    raise InputError(
        f"{table.file.name}: {heading!r} may be a count for each row, or a rate. Name the column "
        "`count`, or `requests per second`."
    )


def _period_of_query(table: _Table, heading: str) -> float | None:
    """Without a legend, Grafana names a series by its PromQL."""
    function = re.search(r"\b(i?rate|increase) ?\([\w:.]* ?\[(.*?)\]", heading)
    if function and not re.search(r"[*/]", heading):
        if function[1] != "increase":
            return 1.0
        if window := re.findall(r"(\d+)([smhd])(?![a-z])", function[2]):
            return sum(int(count) * (_unit(unit) or 0) for count, unit in window)
    if function or re.fullmatch(r"\w+_total|sum\(\w+_total\)", heading):
        raise InputError(
            f"{table.file.name}: {heading!r} is not known to be a rate. Export a plain rate(), or "
            "name the column by its unit, such as `requests per minute`."
        )
    return None


def _per(heading: str) -> float | None:
    """The seconds in `per minute`, `per 5 min`, `/h` or `rpm`."""
    for match in _PER.finditer(heading):
        if unit := _unit(match[2] or match[0]):
            return int(match[1] or 1) * unit
    return None


def _unit(heading: str) -> float | None:
    """The seconds in the unit of time that it names."""
    words = re.findall(r"[^\W\d_]{2,}|(?<![^(\[_/])[a-z]\b", heading)
    for pattern, size in _UNITS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return size
    return None
