"""`compare_room`: a room's predictions against what its sensors measured."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from cloudrudder.airflow.description import Room
from cloudrudder.airflow.mesh import with_cell
from cloudrudder.airflow.readings import Readings, read_readings
from cloudrudder.airflow.replay import Replay, replay
from cloudrudder.airflow.room_file import read_room
from cloudrudder.airflow.steady import SteadyStates
from cloudrudder.arrays import Floats, Mask
from cloudrudder.display import Block, Table, notebook_html
from cloudrudder.errors import option
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.units import parse_count

if TYPE_CHECKING:
    import pandas as pd

STATES = 12


@dataclass(frozen=True)
class Score:
    """Means over the readings, in °C. Only inlets have a range, from `low` to `high`."""

    readings: int
    measured: float
    predicted: float
    rmse: float
    low: float | None
    high: float | None
    covered: float | None
    """The share of the readings that lie within their range."""


@dataclass(frozen=True)
class Comparison:
    """What `compare_room` found.

    Attributes:
        rows: Of the readings, that were used.
        states: The steady states that were solved for them.
        inlet_rmse: Over all readings of inlets, in kelvin. None if there are none.
        groups: By side and height, such as `inlet top`: the number of `readings`, their `measured`
            and `predicted` means, the `rmse`, the range from `low` to `high`, and the share that
            it `covered`.
        sensors: The same for each sensor.
        imbalance: The largest share of its heat by which a state's balance is off.
        left_out: How many rows and readings, by their reason.
    """

    rows: int
    states: int
    inlet_rmse: float | None
    groups: dict[str, Score]
    sensors: dict[str, Score]
    imbalance: float
    left_out: dict[str, int]
    warnings: tuple[str, ...]
    _room: Room = field(repr=False, compare=False)
    _seconds: Floats = field(repr=False, compare=False)
    _tables: dict[str, Floats] = field(repr=False, compare=False)

    def to_frame(self) -> "pd.DataFrame":
        """One row per reading, by its time and its sensor, with its `group`."""
        import pandas as pd

        sensors, times = self._room.sensors, pd.to_datetime(self._seconds, unit="s")
        names = [one.name for one in sensors]
        index = pd.MultiIndex.from_product([times, names], names=["time", "sensor"])
        columns = {"group": [one.group for one in sensors] * len(times)}
        frame = pd.DataFrame(columns | {k: v.ravel() for k, v in self._tables.items()}, index)
        return frame.dropna(subset="measured")

    def _repr_html_(self) -> str:
        return notebook_html(comparison_blocks(self), self.warnings)


def compare_room(
    file: str | os.PathLike[str],
    measured: str | os.PathLike[str],
    *,
    states: int = STATES,
    cell: float | None = None,
    backend: str = "julia",
    threads: int | None = None,
) -> Comparison:
    """Run a room at the loads, supplies and flows of its readings, and compare its sensors.

    Args:
        file: The room's TOML file.
        measured: The readings, as a CSV. docs/rooms.md describes its columns.
        states: The most steady states to solve. Rows that are alike share one.
        cell: As for `room`.
        backend: As for `room`.
        threads: As for `room`.

    Raises:
        InputError: If either file has a mistake, or they have no sensor in common.
    """
    room, readings, most = read_both(file, measured, states, cell)
    with showing_progress("Solving") as report:
        return compared(replay(room, readings, most, SteadyStates(backend, threads), report))


def read_both(
    file: str | os.PathLike[str], measured: str | os.PathLike[str], states: int, cell: float | None
) -> tuple[Room, Readings, int]:
    most, room = parse_count(states, option("states"), 1, 1000), with_cell(read_room(file), cell)
    return room, read_readings(measured, room), most


def compared(run: Replay) -> Comparison:
    readings, room, (low, high) = run.readings, run.rooms[0], run.ranges()
    tables = {"measured": readings.sensors, "predicted": run.predicted(), "low": low, "high": high}
    is_read = np.isfinite(readings.sensors)

    def scores(key: str) -> dict[str, Score]:
        labels = np.array([getattr(one, key) for one in room.sensors])
        chosen = {one: is_read & (labels == one) for one in labels.tolist()}
        return {one: _score(tables, mask) for one, mask in chosen.items() if mask.any()}

    inlets, unsteady = scores("kind").get("inlet"), sum(not one.steady for one in run.solved)
    warning = f"{unsteady} of the states had not settled after an hour."
    return Comparison(
        rows=len(readings.seconds),
        states=len(run.solved),
        inlet_rmse=inlets.rmse if inlets else None,
        groups=scores("group"),
        sensors=scores("name"),
        imbalance=max(abs(one.removed / one.load - 1) if one.load else 0.0 for one in run.solved),
        left_out=readings.left_out,
        warnings=(*readings.warnings, warning) if unsteady else readings.warnings,
        _room=room,
        _seconds=readings.seconds,
        _tables=tables,
    )


def _score(tables: dict[str, Floats], chosen: Mask) -> Score:
    measured, predicted, low, high = (one[chosen] for one in tables.values())
    rmse = float(np.sqrt(np.mean((predicted - measured) ** 2)))
    ends = low, high, (low <= measured) & (measured <= high)
    ranges = [float(one.mean()) if np.isfinite(low).all() else None for one in ends]
    return Score(len(measured), float(measured.mean()), float(predicted.mean()), rmse, *ranges)


def comparison_blocks(result: Comparison) -> list[Block]:
    rows = [
        [name, f"{one.measured:.1f}", f"{one.predicted:.1f}", f"{one.rmse:.2f}"]
        + ([f"{one.low:.1f} to {one.high:.1f}", f"{one.covered:.0%}"] if one.high else ["", ""])
        for name, one in result.groups.items()
    ]
    name, worst = max(
        result.sensors.items(),
        key=lambda item: (bool(item[1].high), abs(item[1].predicted - item[1].measured)),
    )
    reasons = [f"{what} ({count:,})" for what, count in result.left_out.items()]
    return [
        f"{result.rows:,} rows of {len(result.sensors)} sensors, in {result.states} steady "
        f"state{'s' * (result.states > 1)}:",
        Table(["sensors", "measured, °C", "predicted", "RMSE, K", "range", "in range"], rows),
        f"The {'inlet' if worst.high else 'sensor'} that is furthest off is {name}: "
        f"{worst.measured:.1f} °C measured, and {worst.predicted:.1f} predicted.",
        *[f"Left out: {'; '.join(reasons)}."] * bool(reasons),
    ]
