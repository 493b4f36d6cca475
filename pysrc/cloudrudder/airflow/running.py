"""`room`: a run of the solver, with its progress, its checkpoints and its files."""

import os
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from cloudrudder import documents
from cloudrudder.airflow.backends import start_solver
from cloudrudder.airflow.checkpoint import (
    CHECKPOINT_FILE,
    began_sealed,
    refuse_unfinished,
    restore_checkpoint,
    write_checkpoint,
)
from cloudrudder.airflow.headroom_search import find_headroom
from cloudrudder.airflow.mesh import cut, with_cell
from cloudrudder.airflow.record import BLOCK, MOST_SECONDS, Record, cuts_of
from cloudrudder.airflow.results import Airflow, is_steady, summarised
from cloudrudder.airflow.room_file import THESIS, read_room
from cloudrudder.airflow.solver import Solver
from cloudrudder.airflow.steady import SteadyStates
from cloudrudder.documents import exclusive_folder, replacing
from cloudrudder.errors import InputError, option
from cloudrudder.runtime.progress import announce, showing_progress
from cloudrudder.spreadsheets import to_csv
from cloudrudder.units import parse_count, parse_number

CHECKPOINT = "checkpoint"
_LEAST_SECONDS = 90
"""Of a run that goes on until the room is steady."""
_FILES = {
    CHECKPOINT: CHECKPOINT_FILE,
    "servers.csv": documents.opening_with(
        "a table of servers", rb"rack,chassis,server,inlet,outlet,cpu,flow,load(,low,high)?\r?\n"
    ),
}
_PICTURES = {
    "inlets.png": documents.PLOT,
    "slices.png": documents.PLOT,
    "animation.gif": documents.opening_with("an animation", rb"GIF8"),
    "room.vti": documents.opening_with(
        "a room's fields", rb'.{,400}<CellData Scalars="temperature" Vectors="velocity">'
    ),
}


def room(
    file: str | os.PathLike[str] = THESIS,
    *,
    seconds: int | None = None,
    cell: float | None = None,
    backend: str = "julia",
    threads: int | None = None,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    resume: bool = False,
    checkpoint_every: float = 60,
    headroom: bool | None = None,
) -> Airflow:
    """Solve the airflow and the heat in a room, from still air. docs/rooms.md describes the file.

    Args:
        file: By default the thesis's room.
        seconds: To simulate. By default until the room is steady, from 90 to 3,600; or on a resume,
            what the run began with.
        cell: The side of a cell in metres, in the place of the file's.
        backend: `"julia"` for CPUs, or `"triton"` for a GPU.
        threads: By default all of Julia's. They make no difference to the result.
        output: A folder for the figures, tables and checkpoint. Without, nothing is written.
        force: Replace an unfinished run there, and files of those names that are not ours.
        resume: Go on from the checkpoint there, if there is one, exactly as an unbroken run would.
        checkpoint_every: Seconds of the clock between checkpoints.
        headroom: Also find the warmest supply, the least flow, and what the loss of each cooler
            does. That takes about 20 more runs. By default a calibrated room does it, unless
            `seconds` is given.

    Returns:
        The inlet temperatures by rack and server, the coolers' duties, and the air's fields.

    Raises:
        InputError: If the room has a mistake or would not fit in memory. Nothing is written then.
        CloudRudderError: If the run diverges. The message says where and when.
    """
    if resume and output is None:
        raise InputError(f"{option('resume')}: give the run's folder as {option('output')}.")
    wanted = None if seconds is None else parse_count(seconds, option("seconds"), 1, 10**7)
    period = parse_number(checkpoint_every, option("checkpoint_every"), zero=True)
    described = read_room(file)
    asks_headroom = described.calibrated and seconds is None if headroom is None else headroom
    mesh = cut(described, cell, at_full_flow=asks_headroom)
    solver = start_solver(described, mesh, backend, threads)
    with nullcontext() if output is None else exclusive_folder(output) as folder:
        record, goal, checkpoint = Record(), None, folder and folder / CHECKPOINT
        if checkpoint and checkpoint.exists() and resume:
            if began_sealed(checkpoint, solver):
                sealed = described.sealed()
                solver = start_solver(sealed, cut(sealed, cell), backend, threads)
            record, goal = restore_checkpoint(checkpoint, solver)
        if folder:
            documents.check_folder(folder, _FILES, _PICTURES, force=force)
        if checkpoint and checkpoint.exists() and not (resume or force):
            refuse_unfinished(checkpoint)
        if (goal := wanted or goal) and goal < solver.seconds:
            raise InputError(
                f"{option('seconds')}: the run in {folder} is already at {solver.seconds:,} s. "
                "Give as many or more."
            )
        try:
            speed = _complete(solver, record, goal, checkpoint, period)
        except KeyboardInterrupt:
            if checkpoint and checkpoint.exists():
                announce(
                    f"Stopped. {option('resume', True)} goes on from the last checkpoint in "
                    f"{folder}."
                )
            raise
        result = summarised(solver, record, speed, described)
        files = _write(folder, solver, record, result) if folder else ()
    if not asks_headroom:
        return replace(result, files=files)
    with showing_progress("Finding the headroom") as report:
        found = find_headroom(with_cell(described, cell), SteadyStates(backend, threads), report)
    return replace(result, files=files, headroom=found)


def _complete(
    solver: Solver, record: Record, goal: int | None, checkpoint: Path | None, period: float
) -> float | None:
    """Gives the simulated seconds for each of the clock's."""
    cuts, first = cuts_of(solver.room, solver.mesh), solver.seconds
    began = saved = time.monotonic()
    with showing_progress("Solving") as report:
        while not _is_done(solver, record, goal):
            solver.advance()
            record.note(solver, cuts)
            words = f"{solver.seconds:,} s, hottest inlet {solver.equipment.inlet.max():.1f} °C"
            report(solver.seconds / (goal or max(_LEAST_SECONDS, solver.seconds + BLOCK)), words)
            if checkpoint and time.monotonic() - saved >= period:
                write_checkpoint(checkpoint, solver, record, goal)
                saved = time.monotonic()
    last = solver.seconds
    speed = (last - first) / (time.monotonic() - began) if last > first else None
    if checkpoint:
        write_checkpoint(checkpoint, solver, record, last)
    return speed


def _is_done(solver: Solver, record: Record, goal: int | None) -> bool:
    if solver.seconds >= (goal or MOST_SECONDS):
        return True
    is_due = goal is None and solver.seconds >= _LEAST_SECONDS and solver.seconds % BLOCK == 0
    return is_due and is_steady(solver.room, record)


def _write(folder: Path, solver: Solver, record: Record, result: Airflow) -> tuple[str, ...]:
    from cloudrudder.airflow import figures
    from cloudrudder.plots import style

    own, cuts = solver.room, cuts_of(solver.room, solver.mesh)
    writers = {
        "inlets.png": lambda file: figures.inlets_figure(own, result).savefig(file, format="png"),
        "slices.png": lambda file: figures.slices_figure(own, result, cuts).savefig(
            file, format="png"
        ),
        "animation.gif": lambda file: figures.write_animation(file, own, result, cuts, record),
        "servers.csv": lambda file: file.write(to_csv(result.to_frame(), "%.6g")),
        "room.vti": lambda file: figures.write_vti(file, result),
    }
    for name, write in writers.items():
        with style(), replacing(folder / name) as file:
            write(file)  # type: ignore[no-untyped-call]
    return tuple(str(folder / name) for name in (*writers, CHECKPOINT))
