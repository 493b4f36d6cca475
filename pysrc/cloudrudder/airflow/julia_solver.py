"""The back end for CPUs. CloudRudderThermal's `entry/halls.jl` is its other side."""

import numpy as np
from msgspec.structs import asdict

from cloudrudder import runtime
from cloudrudder.airflow.description import Room, ServerModel
from cloudrudder.airflow.mesh import Mesh
from cloudrudder.airflow.solver import SLOTS, Singles, Solver
from cloudrudder.julia.values import encode
from cloudrudder.runtime.package import AIRFLOW


class JuliaSolver(Solver):
    def __init__(self, room: Room, mesh: Mesh, model: ServerModel, threads: int = 0) -> None:
        """With 0 `threads`, it has all of Julia's."""
        super().__init__(room, mesh, model)
        runtime.load_package(AIRFLOW)
        most = runtime.thread_count()
        request = encode([mesh.for_julia(), asdict(model), min(threads or most, most)])
        self._hall = runtime.Handle("create_hall", request, *vars(self.equipment).values())

    def _advance(self) -> list[float] | None:
        failure = np.empty(4)
        has_diverged = runtime.call_in_slices("advance_hall", failure, owner=self._hall)
        return failure.tolist() if has_diverged else None

    def _read(self, entry: str, count: int) -> Singles:
        out = np.empty((*self.mesh.solid.shape, count), np.float32, order="F")
        self._hall.call(entry, out.T)
        return out

    def lattice_fields(self) -> Singles:
        return self._read("read_fields", 5)

    def populations(self) -> Singles:
        return self._read("read_populations", SLOTS)

    def set_populations(self, saved: Singles) -> None:
        self._hall.call("write_populations", np.asfortranarray(saved).T)
