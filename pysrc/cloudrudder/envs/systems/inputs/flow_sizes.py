"""Distributions of flow sizes, as rows of bytes and the share of flows up to that size."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.envs.systems.inputs.rows import Rows, given_rows, is_path, one_file, read_rows
from cloudrudder.errors import InputError
from cloudrudder.julia.defaults import DEFAULTS

_FORM = "bytes and the share of flows up to that size"
MIXTURES = DEFAULTS["flow_sizes"]


@dataclass(frozen=True, eq=False)
class Workloads:
    tables: tuple[Floats, ...] = field(repr=False)


def read_workloads(source: Any, place: str = "sizes") -> Workloads | str:
    """Names and files, parted by commas or in a list; or arrays. Mere names stay names."""
    if isinstance(source, Workloads):
        return source
    if isinstance(source, str):
        source = [one.strip(" '\"") for one in source.strip("[]").split(",")]
    parts = source if isinstance(source, list | tuple) and source else [source]
    if all(isinstance(one, str) and one in MIXTURES for one in parts):
        return ",".join(parts)
    return Workloads(tuple(_table(one, place) for one in parts))


def stored_workloads(workloads: Workloads | str) -> list[Floats] | str:
    return workloads if isinstance(workloads, str) else list(workloads.tables)


def tables_of(workloads: Workloads | str) -> tuple[Floats, ...]:
    if isinstance(workloads, str):
        return tuple(map(_mixture, workloads.split(",")))
    return workloads.tables


def _table(source: Any, place: str) -> Floats:
    if not is_path(source):
        return _checked(given_rows(source, place, _FORM))
    if source in MIXTURES:
        return _mixture(source)
    try:
        file = one_file(source)
    except InputError as error:
        raise InputError(f"{error} Or use {' or '.join(MIXTURES)}.") from None
    return _checked(read_rows(file, _FORM))


def _mixture(name: str) -> Floats:
    from scipy.special import ndtr

    mixture = MIXTURES[name]
    sizes = np.geomspace(mixture["least"], mixture["most"], mixture["points"])
    own = [
        (part["share"], ndtr(np.log(sizes / part["median"]) / part["deviation"]))
        for part in mixture["parts"]
    ]
    shares = np.sum([share * cdf / cdf[-1] for share, cdf in own], axis=0)
    return np.column_stack([sizes, shares / shares[-1]])


def _checked(rows: Rows) -> Floats:
    if rows.values.shape[1] != 2:
        raise InputError(f"{rows.at(0)}: it has {rows.values.shape[1]} fields. Write {_FORM}.")
    sizes, shares = rows.values.T
    rows.require(np.diff(sizes) >= 0, "the size falls here. Sort the rows by size.")
    rows.require(np.diff(shares) >= 0, "the share falls here. Count all flows up to each size.")
    rows.require(shares <= 1 + 1e-9, "the share is over 1. Write shares, and not percentages.")
    if shares[-1] < 1 - 1e-9:
        raise InputError(
            f"{rows.at(-1)}: the distribution ends at {shares[-1]:.9g}, and does not reach 1. Add "
            "a row for the largest size."
        )
    if sizes[0] * shares[0] + np.trapezoid(sizes, shares) < 100:
        raise InputError(f"{rows.at(-1)}: the mean size is under 100. Give the sizes in bytes.")
    return np.column_stack([sizes, shares / shares[-1]])
