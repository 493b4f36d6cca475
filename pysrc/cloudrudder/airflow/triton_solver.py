"""The back end for GPUs, which needs no Julia. Its servers have no thermal mass."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from cloudrudder.airflow import triton_kernels as kernels
from cloudrudder.airflow.description import AIR_HEAT_CAPACITY, CPU_OVER_AIR, Room, ServerModel
from cloudrudder.airflow.mesh import Mesh, refuse_if_over
from cloudrudder.airflow.solver import SLOTS, Singles, Solver
from cloudrudder.airflow.triton_tables import HEAT, VELOCITIES, Tables, tables_of
from cloudrudder.errors import SetupError, option

_VISCOSITY, _DIFFUSIVITY, _BUOYANCY = 1.506e-5, 2.17e-5, 9.82 * 3.43e-3
_FIELDS = 5
_RESERVE = 2**27
"""Bytes for the kernels, their graph, and what the allocator rounds up."""


class _Blocks(NamedTuple):
    """How many of each one program of a kernel takes."""

    cells: int
    links: int
    devices: int
    pieces: int


_ON_GPU = _Blocks(cells=128, links=128, devices=1, pieces=128)
_INTERPRETED = _Blocks(cells=2**11, links=2**11, devices=512, pieces=64)
"""The interpreter runs one program after another in Python, so there they take much."""


class TritonSolver(Solver):
    def __init__(self, room: Room, mesh: Mesh, model: ServerModel) -> None:
        super().__init__(room, mesh, model)
        self._device = _device()
        self._blocks = _ON_GPU if self._device == "cuda" else _INTERPRETED
        tables, count = tables_of(mesh, self._blocks.cells), len(room.devices)
        if self._device == "cuda":
            _refuse_if_too_large(room, mesh, tables)
        self._shape, self._slot = tables.shape, len(tables.flags)
        self._tables = {name: self._tensor(array) for name, array in tables.arrays.items()}
        self._slots = torch.zeros((SLOTS, self._slot), dtype=torch.float32, device=self._device)
        self._fields = self._slots.new_empty((_FIELDS, self._slot))
        self._flows = self._tensor(np.zeros(count))
        self._temperatures = self._tensor(np.zeros(count + len(tables.cells)))
        self._settings, self._sums = (self._tensor(np.zeros((rows, count))) for rows in (4, 3))
        self._alarm = self._tensor(np.zeros(1, np.int32))
        step, cell = mesh.time_step, mesh.cell
        self._to_lattice, buoyancy = step / cell**3, _BUOYANCY * step**2 / cell
        spreading = _VISCOSITY * step / cell**2, _DIFFUSIVITY * step / cell**2
        self._fluid = *spreading, float(mesh.smagorinsky), buoyancy
        self._field_weights = self._tensor(_field_weights(buoyancy))
        self._graph = self._recorded_second() if self._device == "cuda" else None

    def _tensor(self, array: Any) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._device)

    def _recorded_second(self) -> torch.cuda.CUDAGraph:
        """In a small room, Python takes far longer to launch a kernel than the GPU to run it."""
        # This compiles the kernels. With no flows set yet, it leaves the air still.
        self._launch_pairs(1)
        self._launch_fields()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            self._launch_pairs(self.mesh.pairs)
        return graph

    def _advance(self) -> list[float] | None:
        own, mesh, servers = self.equipment, self.mesh, len(self.room.servers)
        rise = own.load / (AIR_HEAT_CAPACITY * own.flow)
        rows = [
            self._to_lattice * np.append(own.flow, own.cooler_flow_before),
            self._to_lattice * np.append(own.flow, own.cooler_flow),
            np.arange(len(self._flows)) < servers,
            np.append(rise, own.supply - mesh.temperature),
        ]
        self._settings.copy_(torch.from_numpy(np.array(rows)))
        if self._graph is None:
            self._launch_pairs(mesh.pairs)
        else:
            self._graph.replay()
        if (pair := int(self._alarm.item())) < mesh.pairs:
            speeds = np.linalg.norm(self.lattice_fields()[..., :3], axis=-1)
            place = np.array(np.unravel_index(speeds.argmax(), speeds.shape)) + 0.5
            return [*place * mesh.cell, (pair + 1) / mesh.pairs]
        intakes, outlets, heat = self._sums.cpu().numpy() / mesh.pairs
        own.inlet[:], own.cooler_intake[:] = np.split(intakes + mesh.temperature, [servers])
        own.outlet[:] = outlets[:servers] + mesh.temperature
        own.cooler_heat[:] = AIR_HEAT_CAPACITY * heat[servers:] / self._to_lattice
        own.cooler_flow_before[:] = own.cooler_flow
        wanted = own.flow + self.model.gain * (own.cpu - self.model.cpu_target)
        own.cpu[:] = own.inlet + CPU_OVER_AIR * rise
        own.flow[:] = wanted.clip(self.model.min_flow, self.model.max_flow)
        return None

    def _launch_pairs(self, count: int) -> None:
        self._sums.zero_()
        self._alarm.fill_(count)
        for pair in range(count):
            self._launch_devices(progress=(pair + 1) / count)
            self._launch_step(pair, is_far=1)
            self._launch_step(pair, is_far=0)

    def _launch_devices(self, progress: float) -> None:
        count, blocks = len(self._flows), self._blocks
        pieces = (self._tables[key] for key in ("starts", "cells", "shares"))
        _over(count, blocks.devices, kernels.pass_through_devices)(
            *(self._slots, self._slot, *pieces, self._settings),
            *(self._flows, self._temperatures, self._sums, count, progress, blocks.pieces),
        )

    def _launch_step(self, pair: int, is_far: int) -> None:
        tables, (count, width) = self._tables, self._tables["weights"].shape
        targets = tables["near" if is_far else "far"]
        terms = (tables[key] for key in ("weights", "devices", "sources"))
        _over(count, self._blocks.links, kernels.apply_links)(
            *(self._slots, targets, *terms, self._flows, self._temperatures),
            *(self._alarm, pair, count, width),
        )
        strides = self._slot, self._shape[0], self._shape[0] * self._shape[1]
        _over(self._slot, self._blocks.cells, kernels.update_cells)(
            self._slots, tables["flags"], self._alarm, pair, *strides, *self._fluid, is_far
        )

    def _launch_fields(self) -> None:
        flags, weights = self._tables["flags"], self._field_weights
        _over(self._slot, self._blocks.cells, kernels.take_moments)(
            self._slots, flags, weights, self._fields, self._slot, _FIELDS
        )

    def _inside(self, rows: torch.Tensor) -> torch.Tensor:
        """A view by x, y, z and row."""
        cells = rows[:, : math.prod(self._shape)].view(-1, *self._shape[::-1])
        return cells.permute(3, 2, 1, 0)[1:-1, 1:-1, 1:-1]

    def lattice_fields(self) -> Singles:
        self._launch_fields()
        return self._inside(self._fields.to("cpu", copy=True)).numpy()

    def populations(self) -> Singles:
        return self._inside(self._slots.to("cpu", copy=True)).numpy()

    def set_populations(self, saved: Singles) -> None:
        slots = torch.zeros(self._slots.shape, dtype=torch.float32)
        self._inside(slots).copy_(torch.from_numpy(saved))
        self._slots.copy_(slots)


def _over(count: int, block: int, kernel: Any) -> Callable[..., None]:
    """The kernel, with a program for each block. Triton 3.9 warns unless told whether to fuse."""
    return partial(kernel[(math.ceil(count / block),)], block=block, enable_fp_fusion=True)


def _field_weights(buoyancy: float) -> Singles:
    """By field and slot. Each population lies in its opposite's slot."""
    weights = np.zeros((_FIELDS, SLOTS), np.float32)
    weights[:3, :HEAT], weights[3, HEAT:], weights[4, :HEAT] = -VELOCITIES.T, 1, 1
    weights[2] -= buoyancy / 2 * weights[3]
    return weights


def _device() -> str:
    if triton.knobs.runtime.interpret:
        return "cpu"
    if not torch.cuda.is_available():
        raise SetupError(
            f"{option('backend', 'triton')} found no GPU that PyTorch can use. Install a build of "
            "PyTorch for yours, or leave the option out. TRITON_INTERPRET=1 runs it on the CPU, "
            "very slowly."
        )
    return "cuda"


def _refuse_if_too_large(room: Room, mesh: Mesh, tables: Tables) -> None:
    needed = _RESERVE + 4 * (SLOTS + _FIELDS) * len(tables.flags)
    needed += sum(array.nbytes for array in tables.arrays.values())
    # What an earlier run has given back to PyTorch does not count as free until now.
    torch.cuda.empty_cache()
    per_cell, free = math.ceil(needed / mesh.solid.size), torch.cuda.mem_get_info()[0]
    refuse_if_over(room.file, mesh.cell, list(mesh.solid.shape), per_cell, free, "the GPU")
