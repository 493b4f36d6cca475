"""What the GPU's kernels look up: the cells' flags, and the links that feed the openings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrudder.airflow.mesh import Mesh
from cloudrudder.arrays import Floats, Ints

_PAIRS = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
_PAIRS += [(1, 1, 0), (1, -1, 0), (1, 0, 1), (1, 0, -1), (0, 1, 1), (0, 1, -1)]
VELOCITIES = np.array([(0, 0, 0), *(np.multiply(one, sign) for one in _PAIRS for sign in (1, -1))])
"""By slot, in Julia's order."""
HEAT, _SOLID, _INTAKE = 19, 1, 1 << 19


@dataclass(frozen=True, eq=False)
class Tables:
    """Cells are numbered along x first, with one solid cell all round."""

    shape: tuple[int, ...]
    flags: NDArray[np.int32]
    """In whole blocks. Their number is the distance between slots."""
    starts: Ints
    cells: Ints
    shares: Floats
    near: Ints
    far: Ints
    weights: Floats
    devices: Ints
    sources: Ints

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in vars(self).items() if name != "shape"}


def tables_of(mesh: Mesh, block: int) -> Tables:
    walled = np.pad(mesh.solid, 1, constant_values=True)
    strides = np.cumprod([1, *walled.shape[:2]])
    solid = np.pad(walled.ravel(order="F"), (0, -walled.size % block), constant_values=True)
    offsets, flags = VELOCITIES @ strides, solid * np.int32(_SOLID)
    for direction in range(1, HEAT):
        flags[~solid & np.roll(solid, offsets[direction])] |= 1 << direction
    cells = strides @ (np.array(np.unravel_index(mesh.cells, mesh.solid.shape, order="F")) + 1)
    draws, count = mesh.shares < 0, mesh.devices.max() + 1
    flags[cells[draws]] |= _INTAKE

    faces: dict[tuple[int, int], list[int]] = {}
    for piece in np.argsort(~draws, kind="stable").tolist():
        faces.setdefault((cells[piece], mesh.normals[piece] + 1), []).append(piece)
    width = 1 << (max(map(len, faces.values())) - 1).bit_length()
    members = np.array([own + [-1] * (width - len(own)) for own in faces.values()])
    *whole, weight = np.array(_links(list(faces), flags)).T
    face, cell, kind, direction = np.array(whole, np.int64)
    pieces, opposite = members[face], _opposite(direction)
    readings = np.where(draws, count + draws.cumsum() - 1, mesh.devices)
    return Tables(
        walled.shape,
        flags,
        np.searchsorted(mesh.devices[draws], np.arange(count + 1)),
        cells[draws],
        mesh.shares[draws],
        cell + (kind + direction) * len(flags),
        cell - offsets[direction] + (kind + opposite) * len(flags),
        weight[:, None] * mesh.shares[pieces] * (pieces >= 0),
        mesh.devices[pieces],
        np.where(kind[:, None] == HEAT, readings[pieces], -1),
    )


def _links(faces: list[tuple[int, int]], flags: NDArray[np.int32]) -> list[tuple[float, ...]]:
    """Rows of a face, its cell, the kind and the direction of a slot, and its part of the flow."""
    products = VELOCITIES @ VELOCITIES.T
    leaving = [(np.flatnonzero(products[normal, 7:] == 1) + 7).tolist() for normal in range(7)]
    rows: list[tuple[float, ...]] = []
    for face, (cell, normal) in enumerate(faces):
        walls = int(flags[cell])
        free = [one for one in leaving[normal] if walls >> one & ~(walls >> _opposite(one)) & 1]
        diagonals = [one for one in free if any(products[one, other] == 0 for other in free)]
        rows += [(face, cell, 0, normal, 1 - len(diagonals) / 6), (face, cell, HEAT, normal, 1)]
        rows += [(face, cell, 0, one, 1 / 6) for one in diagonals]
    return rows


def _opposite(direction: Any) -> Any:
    return direction + 2 * (direction % 2) - 1
