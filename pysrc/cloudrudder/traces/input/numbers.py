"""Numbers as people's tables have them, with either mark for decimals and for thousands."""

import re
from collections.abc import Callable

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError

NUMBER = re.compile(
    r"[-+]?(?:\d{1,30}[.,]?|\d{0,30}[.,]\d{1,30}"
    r"|[1-9]\d{0,2}(?:,\d{3}){1,6}(?:\.\d+)?|[1-9]\d{0,2}(?:\.\d{3}){1,6}(?:,\d+)?)"
    r"(?:[eE][-+]?\d\d?)?"
)
THOUSANDS_SPACE = re.compile(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}\b)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")


def read_numbers(
    texts: list[str], error: Callable[[int, str], InputError], may_have_decimal_commas: bool
) -> Floats:
    """`1,250` is read only if another number shows which mark is the decimal one."""
    distinct = dict.fromkeys(text for text in texts if not text.isdecimal())
    marks = {mark for text in distinct if (mark := _decimal_mark(text))}
    values = {}
    for text in distinct:
        if not NUMBER.fullmatch(text):
            raise error(texts.index(text), f"{text[:60]!r} is no number. Correct the row.")
        mark = _decimal_mark(text)
        if mark is None and len(marks) == 1:
            (mark,) = marks
        elif mark is None and "." in text and not may_have_decimal_commas:
            mark = "."
        elif mark is None:
            raise error(
                texts.index(text),
                f"{text} may be thousands or a fraction. Write it without a separator, or with "
                "more or fewer than three decimals.",
            )
        whole, _, fraction = text.partition(mark or ".")
        digits = re.sub("[.,]", "", whole) if _GROUPED.fullmatch(whole) else whole
        values[text] = f"{digits}.{fraction}" if fraction else digits
    return np.array([float(values.get(text, text)) for text in texts])


def _decimal_mark(number: str) -> str | None:
    """Empty for a whole number, and None if it may be either mark."""
    if grouped := _GROUPED.fullmatch(number):
        return None if number.count(grouped[1]) == 1 else ".,".replace(grouped[1], "")
    position = max(number.rfind("."), number.rfind(","))
    return number[position] if position >= 0 else ""
