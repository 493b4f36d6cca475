"""Times and numbers as people write them. Everywhere else, times are seconds."""

import math
import re

from cloudrudder.errors import InputError

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "min": 60.0,
    "h": 3600.0,
    "d": 86_400.0,
}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")


def parse_duration(text: str, place: str) -> float:
    """The seconds in a positive time with a unit, such as `550ms`."""
    match = _QUANTITY.fullmatch(text)
    if match and not match[2]:
        raise InputError(f"{place}: {text!r} has no unit. Write {match[1]}ms or {match[1]}s.")
    if not match or match[2].lower() not in _SECONDS:
        raise InputError(
            f"{place}: {text!r} is not a time. Write a number and us, ms, s or min, like 550ms."
        )
    seconds = float(match[1]) * _SECONDS[match[2].lower()]
    if not 0 < seconds < math.inf:
        raise InputError(f"{place}: the time must be above zero, not {text!r}.")
    return seconds


def parse_number(value: object, place: str, *, zero: bool = False, infinite: bool = False) -> float:
    """A number above zero, from text or any numeric type. `zero` and `infinite` allow those too."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if 0 < number < math.inf or (zero and number == 0) or (infinite and number == math.inf):
        return number
    if number < 0:
        raise InputError(f"{place}: {value} is negative. Use {_allowed(zero)}.")
    raise InputError(f"{place}: {value!r} will not do. Use {_allowed(zero)}.")


def parse_count(value: object, place: str, least: int, most: int) -> int:
    number = parse_number(value, place, zero=True)
    if not number.is_integer() or not least <= number <= most:
        raise InputError(
            f"{place}: {value} will not do. Use a whole number from {least:,} to {most:,}."
        )
    return int(number)


def _allowed(zero: bool) -> str:
    return "a number of 0 or more" if zero else "a number above 0"


def format_duration(seconds: float) -> str:
    """About three significant digits, in the unit that suits the size."""
    if math.isinf(seconds):
        return "unbounded"
    if seconds >= 0.9995:
        return f"{seconds:,.0f} s" if seconds >= 99.95 else f"{seconds:#.3g} s"
    return f"{seconds * 1e3:.3g} ms"
