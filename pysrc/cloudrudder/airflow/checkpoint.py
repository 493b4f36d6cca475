"""All that a room's run needs to go on exactly."""

import hashlib
from pathlib import Path

from msgspec.structs import astuple

from cloudrudder.airflow.description import Room
from cloudrudder.airflow.mesh import Mesh
from cloudrudder.airflow.record import Record
from cloudrudder.airflow.solver import Solver
from cloudrudder.documents import Archive, read_bytes, replacing
from cloudrudder.errors import InputError, option

CHECKPOINT_FILE = Archive("room checkpoint", 1, "Delete it to start afresh, or use another folder.")


def _fingerprint(room: Room, mesh: Mesh) -> str:
    """Of what bears on the flow, so that comments and the limit may change."""
    facts = room.size, mesh.cell, mesh.pairs, room.smagorinsky, *astuple(room.model)
    boxes = [solid.box.spans for solid in room.solids]
    openings = [
        (one.face, one.box.spans) for own in room.devices for one in own.intakes + own.outlets
    ]
    running = room.loads.tolist(), [(one.temperature, one.flow) for one in room.coolers]
    leaks = [] if room.is_sealed else [(one.leak, one.gap) for one in room.leaks]
    return hashlib.sha256(repr((facts, boxes, openings, running, *leaks)).encode()).hexdigest()


def began_sealed(path: Path, solver: Solver) -> bool:
    """Whether it is a run of this room, but without its leaks."""
    room, mesh = solver.room, solver.mesh
    with CHECKPOINT_FILE.opened(read_bytes(path), str(path)) as tables:
        return bool(_fingerprint(room, mesh) != tables["room"] == _fingerprint(room.sealed(), mesh))


def write_checkpoint(path: Path, solver: Solver, record: Record, goal: int | None) -> None:
    tables = {
        "room": _fingerprint(solver.room, solver.mesh),
        "seconds": solver.seconds,
        "goal": goal,
        "equipment": vars(solver.equipment),
        "record": vars(record),
        "populations": solver.populations(),
    }
    with replacing(path) as file:
        file.write(CHECKPOINT_FILE.packed(tables, compress=False))


def restore_checkpoint(path: Path, solver: Solver) -> tuple[Record, int | None]:
    """Also gives the seconds that the run was to last, or None for until it is steady."""
    with CHECKPOINT_FILE.opened(read_bytes(path), str(path)) as tables:
        if tables["room"] != _fingerprint(solver.room, solver.mesh):
            raise InputError(
                f"{path}: this is a run of another room or cell size. Give those that it began "
                f"with, or leave out {option('resume')}."
            )
        for key, array in vars(solver.equipment).items():
            array[:] = tables["equipment"][key]
        solver.set_populations(tables["populations"].reshape(*solver.mesh.solid.shape, -1))
        solver.seconds = int(tables["seconds"])
        return Record(**tables["record"]), None if tables["goal"] is None else int(tables["goal"])


def refuse_unfinished(path: Path) -> None:
    with CHECKPOINT_FILE.opened(read_bytes(path), str(path)) as tables:
        seconds, goal = tables["seconds"], tables["goal"]
        if goal is None or seconds < goal:
            place = f"{seconds:,} s" if goal is None else f"{seconds:,} of {goal:,} s"
            raise InputError(
                f"{path}: this run stopped at {place}. Add {option('resume', True)}, give another "
                f"{option('output')}, or add {option('force', True)} to start afresh."
            )
