"""`calibrate_room`: a room fitted to its earlier readings, and scored on the later ones."""

import os
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from cloudrudder.airflow.comparison import (
    STATES,
    Comparison,
    compared,
    comparison_blocks,
    read_both,
)
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.parameters import Parameter, fit_parameters, inlet_sensors, with_parameters
from cloudrudder.airflow.readings import Readings
from cloudrudder.airflow.replay import Replay, replay, running_as
from cloudrudder.airflow.room_writer import write_room
from cloudrudder.airflow.steady import SteadyStates
from cloudrudder.display import Block, Table, notebook_html
from cloudrudder.errors import CloudRudderError, InputError, listing, option
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.units import parse_number

_FEWEST_ROWS, _LEAST_MARGIN = 5, 0.5


@dataclass(frozen=True)
class Calibration:
    """What `calibrate_room` found.

    Attributes:
        parameters: Each with its `key` in the room's file, the `racks` that it holds for, and its
            values `before` and `after`.
        fitted_rows: How many rows of the readings, from the first, they were fitted to.
        before: The room as it was given, on the other rows.
        after: The calibrated room on those, with the ranges that it will have.
        margin: Kelvin, within which every inlet's sensor was for 95% of those rows.
        is_better: Whether the inlets' error on those rows fell.
    """

    parameters: tuple[Parameter, ...]
    fitted_rows: int
    before: Comparison
    after: Comparison
    margin: float
    is_better: bool
    warnings: tuple[str, ...]
    _room: Room = field(repr=False, compare=False)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the room's file, as it ran in the busiest twentieth of the readings.

        Raises:
            CloudRudderError: If it is no better than the room that was given.
            InputError: If another file is in the way, without `force`.
        """
        if not self.is_better:
            raise CloudRudderError(
                f"{path} is not written: on the held-out rows, the inlets are "
                f"{self.after.inlet_rmse:.2f} K off, against {self.before.inlet_rmse:.2f} K as "
                "given. Keep the room's file, or check its geometry and its sensors' places."
            )
        write_room(self._room, path, force=force)

    def _repr_html_(self) -> str:
        return notebook_html(calibration_blocks(self), self.warnings)


def calibrate_room(
    file: str | os.PathLike[str],
    measured: str | os.PathLike[str],
    *,
    held_out: float = 0.5,
    states: int = STATES,
    cell: float | None = None,
    backend: str = "julia",
    threads: int | None = None,
) -> Calibration:
    """Fit a room's leaks, fans and flows to its earlier readings, and score the later ones.

    Args:
        file: The room's TOML file. It needs sensors at the inlets of some racks.
        measured: As for `compare_room`.
        held_out: The share of the rows, at the end, that only scores the result.
        states: The most steady states to solve for each part.
        cell: As for `room`.
        backend: As for `room`.
        threads: As for `room`.

    Raises:
        InputError: If either file has a mistake, or a part of the readings has too few inlets.
    """
    share = parse_number(held_out, option("held_out"))
    room, readings, most = read_both(file, measured, states, cell)
    earlier, later = _parts(room, readings, share)
    solver = SteadyStates(backend, threads)

    def run(one: Room, part: Readings, task: str) -> Replay:
        with showing_progress(task) as report:
            return replay(one, part, most, solver, report)

    rounds = count(1)
    parameters = fit_parameters(room, lambda one: run(one, earlier, f"Round {next(rounds)}"))
    before = compared(run(room, later, "Scoring the room as given"))
    scored = run(fitted := with_parameters(room, parameters), later, "Scoring the calibrated room")
    margin = _margin(room, scored)
    after = compared(scored.with_margin(margin))
    totals = readings.loads.sum(axis=1)
    busiest = running_as(fitted, readings.part(totals >= np.quantile(totals, 0.95)))
    unknown = [
        rack.name for rack, own in zip(room.racks, fitted.leaks, strict=True) if own.is_unknown
    ]
    note = f"No sensor shows all the leaks of racks {listing(unknown)}, so their ranges stay wide."
    return Calibration(
        *(parameters, len(earlier.seconds), before, after, margin),
        (after.inlet_rmse or 0) < (before.inlet_rmse or 0),
        after.warnings + (note,) * bool(unknown),
        replace(busiest, margin=margin, calibrated=True),
    )


def _parts(room: Room, readings: Readings, held_out: float) -> tuple[Readings, Readings]:
    if held_out >= 1:
        raise InputError(f"{option('held_out')}: give a share between 0 and 1.")
    first = round((1 - held_out) * len(readings.seconds))
    parts = readings.part(slice(first)), readings.part(slice(first, None))
    for name, part in zip(("earlier", "later"), parts, strict=True):
        rows = np.isfinite(part.sensors[:, inlet_sensors(room)]).any(axis=1).sum()
        if rows < _FEWEST_ROWS:
            raise InputError(
                f"{readings.file}: {rows} of its {name} rows have a reading of a rack's inlet, and "
                f"a calibration needs {_FEWEST_ROWS}. Give more, or list those sensors under "
                f"`sensors` in {room.file}."
            )
    return parts


def _margin(room: Room, run: Replay) -> float:
    errors = np.abs(run.predicted() - run.readings.sensors)[:, inlet_sensors(room)]
    worst = np.nanquantile(errors[:, np.isfinite(errors).any(axis=0)], 0.95, axis=0).max()
    return max(float(np.ceil(10 * worst)) / 10, _LEAST_MARGIN)


def calibration_blocks(result: Calibration) -> list[Block]:
    parameters = [
        [one.key, listing(one.racks, 4), f"{one.before:.3g}", f"{one.after:.3g}"]
        for one in result.parameters
    ]
    errors = [
        [name, f"{one.rmse:.2f}", f"{result.after.groups[name].rmse:.2f}"]
        for name, one in result.before.groups.items()
    ]
    return [
        f"Fitted to the first {result.fitted_rows:,} rows:",
        Table(["parameter", "racks", "before", "after"], parameters, names=2),
        "RMSE on the other rows, in K:",
        Table(["sensors", "as given", "calibrated"], errors),
        *comparison_blocks(result.after),
    ]
