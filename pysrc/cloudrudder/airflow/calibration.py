"""`calibrate_room`: a room's leaks and fans, fitted to its sensors and scored on later readings."""

import os
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from cloudrudder.airflow import leaks
from cloudrudder.airflow.comparison import (
    STATES,
    Comparison,
    compared,
    comparison_blocks,
    read_both,
)
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.readings import Readings
from cloudrudder.airflow.replay import Replay, replay, running_as
from cloudrudder.airflow.results import surroundings_of
from cloudrudder.airflow.room_writer import write_room
from cloudrudder.airflow.steady import SteadyStates
from cloudrudder.arrays import Floats, Mask
from cloudrudder.display import Block, Table, notebook_html
from cloudrudder.errors import CloudRudderError, InputError, listing, option
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.units import parse_number

_ROUNDS, _FEWEST_ROWS = 3, 5
_MOST_LEAKS, _SENSORS_PER_LEAK = 13, 3
"""With fewer sensors for each, a leak would be no more than a sensor's offset."""
_TELLING = 1.0
"""Kelvin by which a parameter's usual range must move a sensor, or it stays unknown."""
_OUTLET_WEIGHT = 0.3
"""An outlet depends on which servers are near its sensor, and a rack's load does not say."""
_LEAST_MARGIN = 0.5
_BOUNDS = {"leak": (0.0, 0.8), "gap": (0.0, 0.3), "cpu_target": (35.0, 100.0)}
_SPREADS = {"leak": 0.1, "gap": 0.015, "cpu_target": 10.0}
"""A change by so much from the start costs as much as an error of 1 K in one sensor."""


@dataclass(frozen=True)
class Parameter:
    key: str
    racks: tuple[str, ...]
    before: float
    after: float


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
    """Fit a room's leaks and its servers' fans to its earlier readings, and score the later ones.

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

    fitting = run(room, earlier, f"Round 1 of {_ROUNDS}")
    parameters = _parameters(room, fitting)
    for number in range(2, _ROUNDS + 1):
        parameters = _fitted(parameters, fitting)
        fitting = run(_with(room, parameters), earlier, f"Round {number} of {_ROUNDS}")
    parameters = _fitted(parameters, fitting)
    before = compared(run(room, later, "Scoring the room as given"))
    scored = run(fitted := _with(room, parameters), later, "Scoring the calibrated room")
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


def _is_inlet(room: Room) -> Mask:
    return np.array([one.kind == "inlet" for one in room.sensors])


def _parts(room: Room, readings: Readings, held_out: float) -> tuple[Readings, Readings]:
    if held_out >= 1:
        raise InputError(f"{option('held_out')}: give a share between 0 and 1.")
    first = round((1 - held_out) * len(readings.seconds))
    parts = readings.part(slice(first)), readings.part(slice(first, None))
    for name, part in zip(("earlier", "later"), parts, strict=True):
        if (rows := np.isfinite(part.sensors[:, _is_inlet(room)]).any(axis=1).sum()) < _FEWEST_ROWS:
            raise InputError(
                f"{readings.file}: {rows} of its {name} rows have a reading of a rack's inlet, and "
                f"a calibration needs {_FEWEST_ROWS}. Give more, or list those sensors under "
                f"`sensors` in {room.file}."
            )
    return parts


def _with(room: Room, parameters: tuple[Parameter, ...]) -> Room:
    own, model = dict(zip((one.name for one in room.racks), room.leaks, strict=True)), room.model
    for one in parameters:
        own |= {name: replace(own[name], **{one.key: one.after}) for name in one.racks}
        if not one.racks:
            model = structs.replace(model, **{one.key: one.after})
    return replace(room, leaks=tuple(own.values()), model=model)


def _estimated(parameters: tuple[Parameter, ...], run: Replay) -> Floats:
    """By state and sensor, what the racks' sensors would read. The others are NaN."""
    rows = []
    for solved, room in zip(run.solved, run.rooms, strict=True):
        inlets = surroundings_of(solved).inlets(changed := _with(room, parameters))
        outlets = inlets + leaks.warming(changed, room.loads, inlets)
        rows.append(room.at_sensors(inlet=inlets, outlet=outlets))
    return np.array(rows)


def _parameters(room: Room, run: Replay) -> tuple[Parameter, ...]:
    """Those that the sensors can tell. A rack that is stated to be sealed stays so."""
    is_read = np.isfinite(run.readings.sensors).any(axis=0)
    owners = np.array([one.owner for one in room.sensors])
    is_inlet, names = is_read & _is_inlet(room), [rack.name for rack in room.racks]
    leaky = tuple(name for name, own in zip(names, room.leaks, strict=True) if not own.is_sealed)

    def told(key: str) -> list[str]:
        least, most = (
            _estimated((Parameter(key, leaky, 0, leaks.USUAL[key][end]),), run) if leaky else 0.0
            for end in ("least", "most")
        )
        is_moved = np.abs(np.atleast_2d(most - least)).max(axis=0) > _TELLING
        return [name for name in leaky if name in owners[is_inlet & is_moved]]

    def of(key: str, racks: list[str]) -> Parameter:
        value = float(leaks.of_racks(room, key)[np.isin(names, racks)].mean())
        return Parameter(key, tuple(racks), value, value)

    sensed, topped = told("leak"), told("gap")
    count = (is_inlet & np.isin(owners, sensed)).sum() // _SENSORS_PER_LEAK
    groups = np.array_split(sensed, np.clip(min(count, len(sensed)), 1, _MOST_LEAKS))
    found = [of("leak", group.tolist()) for group in groups if len(group)]
    found += [of("gap", topped)] if topped else []
    if any(one.kind == "outlet" for one in np.array(room.sensors)[is_read]):
        found.append(Parameter("cpu_target", (), room.model.cpu_target, room.model.cpu_target))
    if not found:
        raise InputError(
            f"{room.file}: its sensors show nothing that a calibration fits. Leave out "
            "`sealed = true`, or add sensors at racks that have a load."
        )
    return tuple(found)


def _fitted(parameters: tuple[Parameter, ...], run: Replay) -> tuple[Parameter, ...]:
    """The best if the air around the racks stayed as it is. The next round corrects that."""
    import pandas as pd
    from scipy.optimize import least_squares

    by_state = pd.DataFrame(run.readings.sensors).groupby(run.state_of_row)
    medians, counts = by_state.median().to_numpy(), by_state.count().to_numpy()
    weights = np.sqrt(counts / len(run.state_of_row))
    weights *= np.where(_is_inlet(run.rooms[0]), 1, _OUTLET_WEIGHT)
    start, spreads = np.array([(one.before, _SPREADS[one.key]) for one in parameters]).T
    low, high = np.transpose([_BOUNDS[one.key] for one in parameters])

    def at(values: Floats) -> tuple[Parameter, ...]:
        return tuple(
            replace(one, after=x) for one, x in zip(parameters, values.tolist(), strict=True)
        )

    def errors(values: Floats) -> Floats:
        misses = np.nan_to_num(weights * (_estimated(at(values), run) - medians))
        return np.append(misses, (values - start) / spreads)

    first = np.clip([one.after for one in parameters], low, high)
    return at(least_squares(errors, first, bounds=(low, high), x_scale=spreads).x.round(4))


def _margin(room: Room, run: Replay) -> float:
    errors = np.abs(run.predicted() - run.readings.sensors)[:, _is_inlet(room)]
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
