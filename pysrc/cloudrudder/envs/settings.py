"""Typed settings, for environments and agents: dataclasses whose fields say what they take."""

import dataclasses
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta

from cloudrudder.errors import InputError, unknown_name

Count = Annotated[int, Meta(ge=1, le=10**12)]
Whole = Annotated[int, Meta(ge=0, le=10**12)]
Positive = Annotated[float, Meta(gt=0, le=1e15)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Finite = Annotated[float, Meta(ge=-1e15, le=1e15)]
Fraction = Annotated[float, Meta(ge=0, le=1)]

S = TypeVar("S")


def setting(
    default: Any,
    meaning: str,
    *,
    read: Callable[[Any, str], Any] | None = None,
    store: Callable[[Any], Any] | None = None,
) -> Any:
    """A field.

    Where its type is not enough, `read` takes a given value and its place. Where that gives no
    plain data or arrays, `store` makes such of it, which `read` takes too.
    """
    metadata = {"meaning": meaning, "read": read, "store": store}
    return dataclasses.field(default=default, metadata=metadata)


def changed(settings: S, given: Mapping[str, Any], owner: str) -> S:
    """A copy with these values, each checked. Text is read as TOML where no text is wanted."""
    fields = {key: field_named(settings, key, owner) for key in given}
    values = {field.name: _checked(given[key], field, owner) for key, field in fields.items()}
    return dataclasses.replace(settings, **values)  # type: ignore[type-var]


def as_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    """So that a key with dashes replaces the same one with underscores."""
    return {str(key).replace("-", "_"): value for key, value in given.items()}


def field_named(settings: Any, key: str, owner: str) -> dataclasses.Field[Any]:
    fields = {field.name: field for field in dataclasses.fields(settings)}
    if (field := fields.get(str(key).replace("-", "_"))) is None:
        raise unknown_name(owner, "setting", key, fields, most=len(fields))
    return field


def _checked(value: Any, field: dataclasses.Field[Any], owner: str) -> Any:
    if read := field.metadata["read"]:
        is_unset = value is None and field.default is None
        return None if is_unset else read(value, f"{owner}, {field.name}")
    return _converted(value, field, f"{owner}, {field.name}")


def checked_value(value: Any, field: dataclasses.Field[Any], owner: str) -> Any:
    """As `values_of` would give it."""
    return _as_given(_checked(value, field, owner), field)


def _as_given(value: Any, field: dataclasses.Field[Any]) -> Any:
    return value if field.metadata["read"] else msgspec.to_builtins(value)


def values_of(settings: Any) -> dict[str, Any]:
    """What `changed` would take to make these settings."""
    return {
        one.name: _as_given(getattr(settings, one.name), one)
        for one in dataclasses.fields(settings)
    }


def stored_value(value: Any, field: dataclasses.Field[Any]) -> Any:
    """One of those as plain data and arrays."""
    return (
        field.metadata["store"](value) if field.metadata["store"] and value is not None else value
    )


def as_table(value: Any) -> Any:
    """Text such as `{between = [1, 2]}` as what it spells. Anything else stays as it is."""
    is_table = isinstance(value, str) and value.lstrip().startswith("{")
    return (
        next((one for one in _readings(value) if isinstance(one, dict)), value)
        if is_table
        else value
    )


def described(settings: Any) -> list[dict[str, Any]]:
    """The name, the value and the meaning of each."""
    values = values_of(settings)
    return [
        {"name": field.name, "default": values[field.name], "meaning": _meaning(field)}
        for field in dataclasses.fields(settings)
    ]


def _meaning(field: dataclasses.Field[Any]) -> str:
    choices = get_args(field.type) if get_origin(field.type) is Literal else ()
    return str(field.metadata["meaning"]) + (f": {', '.join(choices)}" if choices else "")


def _converted(value: Any, field: dataclasses.Field[Any], place: str) -> Any:
    if get_origin(field.type) is Literal and value not in get_args(field.type):
        raise unknown_name(place, "choice", value, get_args(field.type))
    problems = []
    for candidate in _readings(value):
        try:
            return msgspec.convert(candidate, field.type)
        except msgspec.ValidationError as error:
            problems.append(re.sub(r"`\$", f"`{field.name}", str(error)))
    # A reading of the right type says more than one of the wrong type.
    problem = min(problems, key=lambda text: ", got `" in text and " - at " not in text)
    raise InputError(f"{place}: {value!r:.80} will not do. {problem}. It is: {_meaning(field)}.")


def _readings(value: Any) -> Iterator[Any]:
    if not isinstance(value, str):
        yield _plain(value)
        return
    yield value
    if value.lower() in ("none", "null"):
        yield None
    spelt = value.lower() if value.lower() in ("true", "false") else re.sub(r"^\.", "0.", value)
    for text in (spelt, f"[{spelt}]"):
        with suppress(ValueError, RecursionError):
            if len(table := tomllib.loads(f"value = {text}")) == 1:
                yield _plain(table["value"])


def _plain(value: Any) -> Any:
    """Without NumPy's types, and with 1e6 as a whole number."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_whole = isinstance(value, float) and math.isfinite(value) and value.is_integer()
    return int(value) if is_whole and abs(value) < 2**53 else value
