"""What people write, converted to msgspec's types, with errors that name the place and the cure.

Declare a `Table`, put the constraints of its fields in `Annotated`, and call `convert`.
"""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, overload

import msgspec
from msgspec import Meta

from cloudrudder.errors import InputError, unknown_name
from cloudrudder.units import parse_duration

T = TypeVar("T")
Texts = str | Iterable[str]

_fields = cache(msgspec.structs.fields)
_FINITE = sys.float_info.max
AboveZero = Annotated[float, Meta(gt=0, le=_FINITE)]
ZeroOrMore = Annotated[float, Meta(ge=0, le=_FINITE)]
AboveZeroOrInfinite = Annotated[float, Meta(gt=0)]
_EXPECTED = {
    str: "text in quotes",
    bool: "true or false without quotes",
    list: "a list",
    dict: "a table",
}


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table with known keys. A mistyped one is refused."""


@dataclass(frozen=True)
class Location:
    """Such as `shop.toml, at target[0].socket`. `/` goes on to a key or an index."""

    file: str
    path: str = ""

    def __str__(self) -> str:
        return f"{self.file}, at {self.path}" if self.path else self.file

    def __truediv__(self, step: str | int) -> "Location":
        if isinstance(step, int):
            return Location(self.file, f"{self.path}[{step}]")
        quoted = step if re.fullmatch(r"[\w-]+", step) else json.dumps(step)
        return Location(self.file, f"{self.path}.{quoted}".lstrip("."))

    def error(self, message: str) -> InputError:
        return InputError(f"{self}: {message}")


@dataclass(frozen=True)
class Read:
    """In `Annotated`, for what is written in another form than it is held."""

    parse: Callable[[Any, Location], Any]


@overload
def convert(value: Any, kind: type[T], place: Location | str) -> T: ...
@overload
def convert(value: Any, kind: Any, place: Location | str) -> Any: ...
def convert(value: Any, kind: Any, place: Location | str) -> Any:
    """A value from TOML, JSON or Python, as this type. Numbers may be text, such as `"inf"`."""
    if not _has_reader(kind):
        with suppress(msgspec.ValidationError, IndexError):  # it takes NumPy's numbers for tables
            return msgspec.convert(value, kind, str_keys=True)
    # Part by part, since msgspec gives a reader no place, and its errors name no key of a dict.
    at = Location(place) if isinstance(place, str) else place
    if get_origin(kind) in (Union, UnionType):
        kind = _alternative(value, kind, at)
    base, *notes = _unwrapped(kind)
    if isinstance(reader := notes[0] if notes else None, Read):
        return reader.parse(value, at)
    if get_origin(base) is Literal:
        return choice("choice", get_args(base)).parse(value, at)
    if _is_struct(base):
        return _struct(value, base, at)
    converted, outline = _with_parts_converted(value, base, at)
    try:
        return msgspec.convert(converted, Annotated[outline, *notes] if notes else outline)
    except msgspec.ValidationError as error:
        raise at.error(_complaint(value, base, notes[0] if notes else Meta(), error)) from None


def convert_keys(table: Any, kind: type[msgspec.Struct], at: Location) -> dict[str, Any]:
    """The fields of a `Table` that this one has, by their names. It may lack any."""
    known, config = {one.encode_name: one for one in _fields(kind)}, kind.__struct_config__
    values = {}
    for key, value in convert(table, dict[str, Any], at).items():
        if key in known:
            values[known[key].name] = convert(value, known[key].type, at / key)
        elif config.forbid_unknown_fields and key != config.tag_field:
            raise unknown_name(str(at), "key", key, known)
    return values


def choice(noun: str, known: Collection[str]) -> Read:
    def parse(value: Any, at: Location) -> str:
        if not isinstance(value, str) or value not in known:
            raise unknown_name(str(at), noun, value, known)
        return value

    return Read(parse)


def one_or_many(kind: Any) -> Read:
    """Gives a tuple, also where a single one is written without brackets."""

    def parse(value: Any, at: Location) -> Any:
        is_many = is_list(value)
        return convert(value, tuple[kind, ...], at) if is_many else (convert(value, kind, at),)

    return Read(parse)


def as_tuple(given: Texts) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _seconds(value: Any, at: Location) -> float:
    is_text = isinstance(value, str)
    seconds: float = parse_duration(value, str(at)) if is_text else convert(value, AboveZero, at)
    if not 1e-9 <= seconds <= 1e6:
        raise at.error(f"{seconds:g} s is out of range. Use a time from 1 ns to 10 days.")
    return seconds


Seconds = Annotated[float, Read(_seconds)]
"""A time with a unit, or a bare number of seconds."""


@cache
def _has_reader(kind: Any) -> bool:
    parts = [one.type for one in _fields(kind)] if _is_struct(kind) else get_args(kind)
    return isinstance(kind, Read) or any(map(_has_reader, parts))


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _unwrapped(kind: Any) -> tuple[Any, ...]:
    """The type, and then its notes."""
    return get_args(kind) if get_origin(kind) is Annotated else (kind,)


def _shape(kind: Any) -> Any:
    """`dict` for any table, `list` for any list, and otherwise the type."""
    base = _unwrapped(kind)[0]
    origin = get_origin(base) or base
    return dict if _is_struct(base) else list if origin is tuple else origin


def _alternative(value: Any, union: Any, at: Location) -> Any:
    """The member that the value is meant to be, if its shape or its tag tells."""
    if value is None and NoneType in get_args(union):
        return NoneType
    members = [one for one in get_args(union) if one is not NoneType]
    if len(members) > 1 and all(map(_is_struct, members)):
        key = members[0].__struct_config__.tag_field
        if key not in convert(value, dict[str, Any], at):
            raise missing_key(key, at)
        by_tag = {one.__struct_config__.tag: one for one in members}
        return by_tag[choice(key, by_tag).parse(value[key], at / key)]
    shape = dict if isinstance(value, Mapping) else list if is_list(value) else float
    fitting = [one for one in members if len(members) == 1 or _shape(one) is shape]
    return fitting[0] if fitting else union


def missing_key(key: str, at: Location) -> InputError:
    return at.error(f"the key {key!r} is missing. Add it.")


def _struct(table: Any, kind: Any, at: Location) -> Any:
    values = convert_keys(table, kind, at)
    for one in _fields(kind):
        if one.required and one.name not in values:
            raise missing_key(one.encode_name, at)
    return kind(**values)


def _with_parts_converted(value: Any, kind: Any, at: Location) -> tuple[Any, Any]:
    """Also gives the type that is left to check."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is dict and isinstance(value, Mapping):
        return {
            convert(key, parts[0], at): convert(one, parts[1], at / str(key))
            for key, one in value.items()
        }, dict
    if origin in (list, tuple) and is_list(value):
        kinds = parts[:1] * len(value) if origin is list or parts[-1] is ... else parts
        if len(kinds) == len(value):
            return [convert(one, kinds[i], at / i) for i, one in enumerate(value)], origin
    if kind in (float, int) and not isinstance(value, bool):
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value)
            return int(number) if kind is int and number.is_integer() else number, kind
    return value, kind


def _complaint(value: Any, kind: Any, meta: Meta, error: msgspec.ValidationError) -> str:
    is_of_another_type = "got `" in str(error)
    if kind in (float, int):
        wanted = _numbers("a whole number" if kind is int else "a number", meta)
        if is_of_another_type:
            return f"{value!r:.60} will not do. Use {wanted}."
        problem = "negative" if str(value).startswith("-") else "out of range"
        return f"{value!s:.60} is {problem}. Use {wanted}."
    expected = meta.description or (is_of_another_type and _EXPECTED.get(_shape(kind)))
    return f"expected {expected}, not {value!r:.60}." if expected else f"{error}. Correct it."


def _numbers(noun: str, meta: Meta) -> str:
    most = None if meta.le == _FINITE else meta.le
    if meta.ge is not None:
        return f"{noun} from {meta.ge:g} to {most:g}" if most else f"{noun} of {meta.ge:g} or more"
    lower = "" if meta.gt is None else f" above {meta.gt:g}"
    return f"{noun}{lower} up to {most:g}" if most else noun + lower
