"""The settings that a study is given."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Literal, get_args, get_origin

from cloudrudder.envs.settings import Count
from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.units import parse_count, parse_number

FRESH_SEED = 100
"""For studies whose parameters were chosen with the results of seed 0 in view."""


def with_settings(effort: Any, values: Mapping[str, Any]) -> Any:
    """A study's `Settings` with these values, each read as the type of its field."""
    kinds, changes = {field.name: field.type for field in fields(effort)}, dict(values)
    for key, value in values.items():
        place, kind = option("set", key=key), kinds.get(key)
        if kind is None:
            raise unknown_name(place, "setting", key, kinds)
        if kind in (int, Count):
            changes[key] = parse_count(value, place, 0, 10**9)
            if kind == Count and changes[key] < 1:
                raise wrong_settings("use counts of at least 1")
        elif kind is float:
            changes[key] = parse_number(value, place, zero=True)
        elif get_origin(kind) is Literal and value not in get_args(kind):
            raise unknown_name(place, key, value, get_args(kind))
    return replace(effort, **changes)


def wrong_settings(cure: str) -> InputError:
    return InputError(f"{option('set')}: {cure}.")
