"""What a run keeps as it goes: means over its last half minute, and frames for its animation."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrudder.airflow.description import Room
from cloudrudder.airflow.mesh import Mesh
from cloudrudder.airflow.solver import Singles, Solver

BLOCK = 30
"""Seconds. Means cover the last whole block and what has come since, however long the run is."""
MOST_SECONDS = 3600
"""For which a room may settle."""
_MOST_FRAMES = 80

Sums = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Cut:
    """One layer of cells."""

    axis: int
    layer: int

    def of(self, values: NDArray[Any]) -> NDArray[Any]:
        return values[(slice(None),) * self.axis + (self.layer,)].copy()


def cuts_of(room: Room, mesh: Mesh) -> tuple[Cut, Cut]:
    """Upright, along the way that the air takes through a rack; and level with the top servers."""
    along = room.servers[0].intakes[0].axis
    across = sorted(np.mean(rack.box.spans[1 - along]) for rack in room.racks)
    top = max(np.mean(server.intakes[0].box.spans[2]) for server in room.servers)
    places = (1 - along, across[len(across) // 2]), (2, top)
    first, second = (
        Cut(axis, min(int(at / mesh.cell), mesh.solid.shape[axis] - 1)) for axis, at in places
    )
    return first, second


@dataclass(eq=False)
class Record:
    whole: Sums = field(default_factory=dict)
    since: Sums = field(default_factory=dict)
    frames: list[list[Singles]] = field(default_factory=list)
    """The fields in each cut, every `stride` seconds."""
    stride: int = 1

    def note(self, solver: Solver, cuts: tuple[Cut, ...]) -> None:
        """After each second."""
        fields = solver.fields()
        terms: Sums = vars(solver.equipment) | {"fields": fields, "seconds": np.ones(1)}
        for key, value in terms.items():
            self.since[key] = np.add(self.since.get(key, 0), value)
        if solver.seconds % BLOCK == 0:
            self.whole, self.since = self.since, {}
        if solver.seconds % self.stride == 0:
            self.frames.append([cut.of(fields) for cut in cuts])
        if len(self.frames) == _MOST_FRAMES:
            self.frames, self.stride = self.frames[1::2], 2 * self.stride

    @property
    def seconds(self) -> int:
        """That the means cover."""
        return int(self._total("seconds")[0])

    def mean(self, key: str) -> NDArray[Any]:
        """Of `fields`, or of a field of `Equipment`."""
        return np.asarray(self._total(key) / self.seconds)

    def _total(self, key: str) -> NDArray[Any]:
        return np.asarray(self.whole.get(key, 0) + self.since.get(key, 0))
