"""A room cut into cubes, and each opening shared among the cells before it by area."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cloudrudder.airflow.description import FACES, TOUCHING, Box, Cooler, Opening, Room, Server
from cloudrudder.airflow.leaks import returned_shares
from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.errors import InputError, option
from cloudrudder.units import parse_number

USUAL_STEP = 0.05
"""Seconds for each metre of a cell's side: 1 m/s is then a twentieth of a cell a step."""
FASTEST = 0.25
"""Through an opening, in cells a step. Sound has 0.58."""
_SLIVER = 1e-6
_BYTES_PER_CELL = 520
"""The lattice's 108, the fields and their means, and a checkpoint's passing copies."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """The fields of Julia's, which describes them. Here devices, cells and normals count from 0."""

    solid: Mask
    cell: float
    pairs: int
    temperature: float
    smagorinsky: float
    devices: Ints
    cells: Ints
    normals: Ints
    shares: Floats

    @property
    def time_step(self) -> float:
        return 1 / (2 * self.pairs)

    def for_julia(self) -> dict[str, Any]:
        from_one = {key: getattr(self, key) + 1 for key in ("devices", "cells", "normals")}
        return vars(self) | from_one


def with_cell(room: Room, cell: float | None) -> Room:
    """The same room, with this cell in the place of its file's."""
    side = room.cell if cell is None else parse_number(cell, option("cell"))
    step = room.time_step and room.time_step * side / room.cell
    return replace(room, cell=side, time_step=step)


def cut(room: Room, cell: float | None = None, *, at_full_flow: bool = False) -> Mesh:
    """Refuses a room that cannot be run: with its coolers as they are set, or `at_full_flow`."""
    scaled = with_cell(room, cell)
    side, step = scaled.cell, scaled.time_step or USUAL_STEP * scaled.cell
    shape = [round(min(length / side, 1e9)) for length in room.size]
    if min(shape) < 4:
        raise InputError(
            f"{room.file}: a cell of {side:g} m leaves fewer than 4 across the room. "
            f"Use at most {min(room.size) / 4:.3g} m."
        )
    refuse_if_over(room.file, side, shape, _BYTES_PER_CELL, _machine_memory(), "this machine")
    solid = np.zeros(shape, bool, order="F")
    for one in room.solids:
        solid[_snapped(one.box, side, shape)] = True
    _refuse_blocked(room)
    walled = np.pad(solid, 1, constant_values=True)
    returned = np.append(returned_shares(room), np.zeros(len(room.coolers)))
    parts = []
    for number, (device, share) in enumerate(zip(room.devices, returned, strict=True)):
        front, back = (
            _pieces(room, device, one, walled, side) for one in (device.intakes, device.outlets)
        )
        parts += [
            (np.full(len(cells), number), cells, normals, part * areas / areas.sum())
            for part, (cells, normals, areas) in ((share - 1, front), (-share, back), (1, back))
            if part
        ]
    devices, cells, normals, shares = map(np.concatenate, zip(*parts, strict=True))
    pairs = max(round(1 / (2 * step)), 1)
    solid = _with_pockets_filled(room, solid, devices, cells)
    mesh = Mesh(
        solid, side, pairs, room.temperature, room.smagorinsky, devices, cells, normals, shares
    )
    _refuse_fast_flows(room, mesh, at_full_flow)
    sensor_cells(room, mesh)
    return mesh


def sensor_cells(room: Room, mesh: Mesh) -> Ints:
    """For each sensor in the air, the nearest cell that has any, as a row of x, y and z."""
    around, found = np.indices((3, 3, 3)).reshape(3, -1).T - 1, []
    for sensor in (one for one in room.sensors if one.kind == "air"):
        place = np.array(sensor.place) / mesh.cell
        near = (place.astype(int) + around).clip(0, np.array(mesh.solid.shape) - 1)
        if not len(near := near[~mesh.solid[tuple(near.T)]]):
            raise InputError(
                f"{room.file}: the room's air does not reach sensor {sensor.name!r} in cells of "
                f"{mesh.cell:g} m. Move it into the open, or use a smaller cell."
            )
        found.append(near[np.linalg.norm(near + 0.5 - place, axis=1).argmin()])
    return np.array(found, int).reshape(-1, 3)


def _snapped(box: Box, side: float, shape: list[int]) -> tuple[slice, ...]:
    """However thin, it keeps one cell, so that a partition stays one."""
    slices = []
    for (low, high), count in zip(box.spans, shape, strict=True):
        first, stop = round(low / side), round(high / side)
        if first == stop:
            first = min(int((low + high) / 2 / side), count - 1)
        slices.append(slice(first, max(stop, first + 1)))
    return tuple(slices)


def _role(device: Server | Cooler, opening: Opening) -> str:
    outlet = "supply" if isinstance(device, Cooler) else "outlet"
    return f"the {'intake' if opening in device.intakes else outlet} of {device}"


def _refuse_blocked(room: Room) -> None:
    """In metres, so that the answer does not depend on the lattice."""
    spans = np.array([solid.box.spans for solid in room.solids])
    for device in room.devices:
        for opening in (*device.intakes, *device.outlets):
            ahead = opening.box.spans[opening.axis][0] + 10 * TOUCHING * opening.sign
            film = np.array(opening.box.with_span(opening.axis, (ahead, ahead)).spans)
            low, high = spans[..., 0] + TOUCHING, spans[..., 1] - TOUCHING
            inside = (low < film[:, 1]) & (film[:, 0] < high)
            blockers = [str(room.solids[i]) for i in np.flatnonzero(inside.all(axis=1))]
            if not 0 < ahead < room.size[opening.axis]:
                blockers.append("a wall")
            if blockers:
                raise InputError(
                    f"{room.file}: {_role(device, opening)} is blocked by {blockers[0]}. "
                    "Leave air in front of it, or let it face another way."
                )


def _pieces(
    room: Room, device: Server | Cooler, openings: tuple[Opening, ...], walled: Mask, side: float
) -> tuple[Ints, Ints, Floats]:
    """The cells before these openings, their normals, and the area that each has."""
    shape, found = np.array(walled.shape) - 2, []
    for opening in openings:
        axis, sign = opening.axis, opening.sign
        rows, lengths = zip(*(_covered(span, side) for span in opening.box.spans), strict=True)
        places = np.stack(np.meshgrid(*rows, indexing="ij")).reshape(3, -1)
        areas = np.einsum("i,j,k->ijk", *lengths).ravel()
        layer = round(opening.box.spans[axis][0] / side) - (sign < 0)
        # A solid thinner than a cell may have been given the very cell before it.
        for places[axis] in (layer, layer + sign):
            behind = places - sign * (np.arange(3) == axis)[:, None]
            is_covered, is_backed = (
                walled[tuple(one.clip(-1, shape[:, None]) + 1)] for one in (places, behind)
            )
            usable = ~is_covered & is_backed & (areas > _SLIVER * areas.max())
            if (is_whole := areas[usable].sum() >= areas.sum() / 3) or not is_covered.all():
                break
        if not is_whole:
            problem = (
                "has no solid behind it. Put it on a wall, or on the side of something"
                if not is_backed.any()
                else f"is covered once the room is cut into cells of {side:g} m. Use a smaller cell"
            )
            raise InputError(f"{room.file}: {_role(device, opening)} {problem}.")
        cells = np.ravel_multi_index(tuple(places[:, usable]), tuple(shape), order="F")
        found.append((cells, np.full(usable.sum(), FACES.index(opening.face)), areas[usable]))
    cells, normals, areas = map(np.concatenate, zip(*found, strict=True))
    return cells, normals, areas


def _covered(span: tuple[float, float], side: float) -> tuple[Ints, Floats]:
    """The cells along one axis, and the length within each."""
    low, high = span
    if low == high:
        return np.zeros(1, int), np.ones(1)
    cells = np.arange(math.floor(low / side), math.ceil(high / side))
    return cells, np.minimum((cells + 1) * side, high) - np.maximum(cells * side, low)


def _with_pockets_filled(room: Room, solid: Mask, devices: Ints, cells: Ints) -> Mask:
    """Fans force their flows, so sealed aisles would swell or empty without end."""
    from scipy import ndimage

    spaces = ndimage.label(~solid)[0]
    own = spaces.ravel(order="F")[cells]
    first = own[np.searchsorted(devices, np.arange(len(room.devices)))]
    for number in devices[own != first[devices]][:1]:
        raise InputError(
            f"{room.file}: {room.devices[number]} draws from air that is sealed off from where it "
            "blows. Leave a gap of at least one cell between the aisles, as real rooms leak."
        )
    for number in np.flatnonzero(~np.isin(first, first[len(room.servers) :]))[:1]:
        raise InputError(
            f"{room.file}: {room.devices[number].owner} is sealed off from every cooler. "
            "Leave a gap of at least one cell."
        )
    return np.asfortranarray(~np.isin(spaces, first))


def _refuse_fast_flows(room: Room, mesh: Mesh, at_full_flow: bool) -> None:
    coolers = [one.max_flow if at_full_flow else one.flow for one in room.coolers]
    flows = np.array([room.model.max_flow] * len(room.servers) + coolers)[mesh.devices]
    faces = np.unique(mesh.cells * len(FACES) + mesh.normals, return_inverse=True)[1]
    speeds = np.abs(np.bincount(faces, flows * mesh.shares))[faces] / mesh.cell**2
    piece, allowed = speeds.argmax(), FASTEST * mesh.cell / mesh.time_step
    if speeds[piece] > allowed:
        device = room.devices[mesh.devices[piece]]
        draws = mesh.shares[faces == faces[piece]].sum() < 0
        opening = (device.intakes if draws else device.outlets)[0]
        raise InputError(
            f"{room.file}: air may pass {_role(device, opening)} at {speeds[piece]:.3g} m/s, and "
            f"this lattice carries {allowed:.3g} m/s. Check its flow and size, or set "
            f"time_step = {0.8 * FASTEST * room.cell / speeds[piece]:.2g}."
        )


def _machine_memory() -> float:
    """Bytes, or a container's limit if that is lower."""
    total = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name != "nt" else math.inf
    )
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def refuse_if_over(
    file: str, cell: float, shape: list[int], per_cell: int, available: float, holder: str
) -> None:
    """Whether a lattice fits in memory, decided before anything is allocated."""
    if (needed := per_cell * math.prod(shape)) > available:
        raise InputError(
            f"{file}: a lattice of {' x '.join(map(str, shape))} cells needs "
            f"{needed / 1e9:,.1f} GB of memory, and {holder} has {available / 1e9:,.1f} GB. "
            f"Use a cell of {1.1 * cell * (needed / available) ** (1 / 3):.2g} m or more."
        )
