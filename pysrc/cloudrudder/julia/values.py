"""Values of any shape as bytes. CloudRudder's `entry/values.jl` is the other side."""

import io
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrudder import runtime
from cloudrudder.errors import ExtensionError, InputError
from cloudrudder.julia.extensions import Extension, as_field
from cloudrudder.text import as_bytes, from_utf8

_TYPES: dict[bytes, Any] = {b"b": np.bool_, b"i": np.int64, b"f": np.float64}
_LETTERS = {"b": b"b", "i": b"i", "u": b"i", "f": b"f"}
_USUAL_REPLY = 1024


@dataclass(frozen=True)
class Construction:
    """Has Julia make a struct of the module with this number."""

    module: int
    name: str
    arguments: list[Any]
    keywords: Mapping[str, Any]


def encode(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(_bytes(value), np.uint8)


def ask(
    entry: str, *arrays: NDArray[Any], owner: runtime.Handle | None = None, file: str = ""
) -> Any:
    """The reply of an entry point. Extensions in it are taken to come from `file`."""
    try:
        reply = runtime.Handle(entry, *arrays, owner=owner)
    except ExtensionError as error:
        if error.line or not file:
            raise
        raise ExtensionError(str(error), file) from None
    return read_reply(reply, file)


def read_reply(reply: runtime.Handle, file: str = "") -> Any:
    return _read(io.BytesIO(reply_bytes(reply).data), file)


def reply_bytes(reply: runtime.Handle) -> NDArray[np.uint8]:
    content = np.empty(_USUAL_REPLY, np.uint8)
    if (size := reply.call("read_reply", content)) > len(content):
        reply.call("read_reply", content := np.empty(size, np.uint8))
    return content[:size]


def _counts(*counts: int) -> bytes:
    return struct.pack(f"={len(counts)}q", *counts)


def _bytes(value: object) -> bytes:
    if value is None:
        return b"n"
    if isinstance(value, str):
        return b"s" + _counts(len(text := as_bytes(value))) + text
    if isinstance(value, runtime.Handle):
        return b"h" + _counts(value.number)
    if isinstance(value, Construction):
        return b"x" + _sequence(b"l", list(vars(value).values()))
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        pairs = b"".join(_bytes(key) + _bytes(item) for key, item in value.items())
        return b"d" + _counts(len(value)) + pairs
    if isinstance(value, list | tuple):
        return _sequence(b"l" if isinstance(value, list) else b"t", value)
    array = np.asarray(value)
    letter = _LETTERS.get(array.dtype.kind)
    if letter is None or (array.dtype.kind == "u" and (array >= 2**63).any()):
        raise InputError(
            f"{value!r:.60} cannot go to Julia. Give real numbers of 64 bits, arrays of them, or "
            "text."
        )
    data = array.astype(_TYPES[letter]).tobytes(order="F")
    if array.ndim == 0:
        return letter + data
    return b"a" + letter + _counts(array.ndim, *array.shape) + data


def _sequence(letter: bytes, items: list[Any] | tuple[Any, ...]) -> bytes:
    return letter + _counts(len(items)) + b"".join(map(_bytes, items))


def _numbers(source: io.BytesIO, letter: bytes, count: int) -> NDArray[Any]:
    dtype = np.dtype(_TYPES[letter])
    return np.frombuffer(source.read(count * dtype.itemsize), dtype)


def _read(source: io.BytesIO, file: str) -> Any:
    letter = source.read(1)
    if letter == b"n":
        return None
    if letter in _TYPES:
        return _numbers(source, letter, 1).item()
    if letter == b"x":
        name, keys, values = _read(source, file)
        pairs = zip(keys, values, strict=True)
        return Extension(name, {key: as_field(one, f"{name}.{key}") for key, one in pairs}, file)
    if letter == b"a":
        element = source.read(1)
        shape = _numbers(source, b"i", _numbers(source, b"i", 1).item()).tolist()
        return _numbers(source, element, math.prod(shape)).reshape(shape, order="F").copy()
    count = _numbers(source, b"i", 1).item()
    if letter == b"s":
        return from_utf8(source.read(count))
    if letter == b"d":
        return {_read(source, file): _read(source, file) for _ in range(count)}
    items = [_read(source, file) for _ in range(count)]
    return tuple(items) if letter == b"t" else items
