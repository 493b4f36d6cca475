"""A room's fast model: how it is made and checked, and its file."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cloudrudder.airflow.backends import start_solver
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.mixing import Mixing, fit_mixing
from cloudrudder.airflow.room_file import THESIS, parse_room, read_room
from cloudrudder.airflow.room_writer import as_toml
from cloudrudder.airflow.survey import LEANS, Survey, survey
from cloudrudder.documents import Archive
from cloudrudder.errors import option
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.units import parse_count

THESIS_FILE = Path(__file__).with_name("thesis.fitted")
"""Of the thesis's room with sealed racks, as the thesis has it."""
LEAKY_FILE = THESIS_FILE.with_name("thesis-leaky.fitted")
FITTED_ROOM = Archive("fitted room", 2, "Make one with `cloudrudder room FILE --fit`.")
_HELD_OUT = 5
"""One setting in so many."""


@dataclass(frozen=True, eq=False)
class FastModel:
    """A quick stand-in for a room's solver. Give its file to `DataCenterCFD` as the setting `room`.

    Attributes:
        cell: The side of the solver's cells, in metres.
        settings: How many runs of the solver it was fitted to.
        errors: Of a fit that left out every fifth setting, in kelvin on the worst rack's mean
            inlet: the median and the largest, over the usual and the wide settings among those.
    """

    cell: float
    settings: int
    errors: dict[str, float]
    _room: Room = field(repr=False)
    _mixing: Mixing = field(repr=False)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write it, with its room. Only `force` replaces a file that is not a fitted room."""
        tables = vars(self) | {"_room": self._room.text, "_mixing": vars(self._mixing)}
        FITTED_ROOM.save(path, {key.lstrip("_"): one for key, one in tables.items()}, force=force)


def parts_of(model: FastModel) -> tuple[Room, Mixing]:
    """The inside of a model, for the rest of the package."""
    return model._room, model._mixing


def fit_room(
    file: str | os.PathLike[str] = THESIS,
    *,
    settings: int = 400,
    cell: float | None = None,
    backend: str = "julia",
    threads: int | None = None,
    seed: int = 0,
) -> FastModel:
    """Run the solver at so many settings of the coolers and the load, and fit a fast model to it.

    Args:
        file: The room's TOML file. By default the thesis's room.
        settings: How many to run, at least 10.
        cell: As for `room`.
        backend: As for `room`.
        threads: As for `room`.
        seed: Fixes the settings that are drawn, and the fit.

    Returns:
        The model, with its errors on settings that were held out.
    """
    count = parse_count(settings, option("settings"), 10, 10**5)
    seed = parse_count(seed, option("seed"), 0, 2**31)
    room = read_room(file)
    solver = start_solver(room, cut(room, cell, at_full_flow=True), backend, threads)
    with showing_progress("Surveying") as report:
        found = survey(solver, count, seed, report)
    return fitted_to(found, room, solver.mesh.cell, seed)


def fitted_to(found: Survey, room: Room, cell: float, seed: int) -> FastModel:
    is_unseen = np.arange(len(found.inlets)) % _HELD_OUT == 0
    guessed = fit_mixing(found, ~is_unseen, seed).inlets(found)
    worst = np.abs(room.by_rack(guessed - found.inlets)).max(axis=1)
    groups = {"usual": is_unseen & found.is_usual, "wide": is_unseen & ~found.is_usual}
    errors = {
        f"{name}_{figure.__name__}": float(figure(worst[rows]))
        for name, rows in groups.items()
        for figure in (np.median, np.max)
        if rows.any()
    }
    mixing = fit_mixing(found, np.ones_like(is_unseen), seed)
    return FastModel(cell, len(found.inlets), errors, room, mixing)


def from_bytes(content: bytes, file: str) -> FastModel:
    with FITTED_ROOM.opened(content, file) as tables:
        room, mixing = parse_room(tables["room"].encode(), file), Mixing(**tables["mixing"])
        if tables["format_version"] == 1:  # it was fitted before racks had leaks
            room = parse_room(as_toml(room.sealed()).encode(), file)
        outlets, units = len(room.coolers) + 1, len(mixing.hidden)
        arrays = mixing.low, mixing.high, mixing.hidden, mixing.scores
        inputs, outputs = 2 * outlets + LEANS, outlets * len(room.servers)
        shapes = [(inputs,), (inputs,), (units, inputs + 1), (outputs, units + 1)]
        lag = min(mixing.flow_lag, mixing.temperature_lag)
        if [one.shape for one in arrays] != shapes or lag <= 0:
            raise ValueError("its network does not fit its room")
        if not all(np.isfinite(one).all() for one in arrays):
            raise ValueError("some of its numbers are not finite")
        return FastModel(
            float(tables["cell"]), int(tables["settings"]), tables["errors"], room, mixing
        )
