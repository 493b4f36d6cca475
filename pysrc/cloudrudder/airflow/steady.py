"""One steady state after another, each from the air of the one before."""

from dataclasses import dataclass, field

import numpy as np

from cloudrudder.airflow.backends import start_solver
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.record import BLOCK, MOST_SECONDS, Record
from cloudrudder.airflow.results import Airflow, is_steady, summarised
from cloudrudder.airflow.solver import Solver

_BALANCE, _DRIFT = 0.01, 0.1
"""Of the heat; and kelvin from block to block, in the mean inlet."""


@dataclass(eq=False)
class SteadyStates:
    """All its rooms must have the same solids and cells."""

    backend: str = "julia"
    threads: int | None = None
    _last: Solver | None = field(default=None, init=False)

    def solve(self, room: Room) -> Airflow:
        solver, record, before = self._started(room), Record(), np.inf
        while solver.seconds < MOST_SECONDS:
            for _ in range(BLOCK):
                solver.advance()
                record.note(solver, ())
            # After a change, the heat may balance by chance on the way.
            inlet = record.mean("inlet").mean()
            if is_steady(room, record, _BALANCE) and abs(inlet - before) < _DRIFT:
                break
            before = inlet
        return summarised(solver, record, None)

    def _started(self, room: Room) -> Solver:
        saved = self._last and (self._last.populations(), self._last.equipment)
        self._last = None  # the two need not fit in memory together
        solver = self._last = start_solver(room, cut(room), self.backend, self.threads)
        if saved:
            (populations, before), own = saved, solver.equipment
            solver.set_populations(populations)
            own.cooler_flow_before[:] = before.cooler_flow
            if room.model.gain:
                own.flow[:] = room.model.steady_flow(own.load, before.inlet)
        return solver
