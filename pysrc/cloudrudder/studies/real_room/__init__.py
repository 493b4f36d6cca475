"""The airflow solver against the sensors of the real room at RISE ICE."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cloudrudder.agents.real_data import located
from cloudrudder.airflow.calibration import Calibration, calibrate_room
from cloudrudder.airflow.mesh import with_cell
from cloudrudder.airflow.readings import read_readings
from cloudrudder.airflow.results import Airflow
from cloudrudder.airflow.room_file import read_room
from cloudrudder.airflow.sensor_figure import sensor_figure
from cloudrudder.airflow.steady import SteadyStates
from cloudrudder.envs.settings import Count
from cloudrudder.plots.style import COLORS
from cloudrudder.studies.claims import Claim, Findings

ROOM = Path(__file__).with_name("rise.toml")
_READINGS = "datacenter/room/measured.csv"
_RAFSINE = {"bottom": 1.45, "middle": 2.34, "top": 4.54}
"""Its inlets' RMSE over the last 18 hours, in kelvin."""
_BY_CHASSIS = np.array([21.2, 19.7, 18.6, 18.7, 18.3, 20.6, 19.8, 20.1, 22.7, 23.9])
"""The mean inlets of the thesis's room from the bottom up, as J. Sjölund measured them in 2019."""
_WATTS, _SUPPLY, _FAN_SPEED = 134.0, 16.5, 0.4
_NEAR, _MOST_PARAMETERS, _BALANCE = 4.0, 15, 0.01

_PUBLISHED = {
    "Uncalibrated: the top inlets' mean is within 4 K, and in the range": "not published",
    **{f"Calibrated: RMSE at the {at} is under RAFSINE's": f"{k} K" for at, k in _RAFSINE.items()},
    **{
        f"Calibrated: RMSE at the {at} is under that of each sensor's earlier mean": "not compared"
        for at in _RAFSINE
    },
    "The calibration has at most 15 parameters, and beats the room as given": "not compared",
    "Heat balances within 1% in every state": "not compared",
}


@dataclass(frozen=True)
class Settings:
    cell: float
    states: Count
    """For each half of the readings."""


EFFORTS = {"quick": Settings(0.22, 4), "usual": Settings(0.155, 12), "full": Settings(0.08, 24)}


def run(settings: Settings, data: Path | None) -> Findings:
    readings = data and located(data, _READINGS)
    later = _later_room(settings.cell)
    claims, figures = [_chassis_claim(later)], {"chassis": _chassis_figure(later)}
    if readings is None:
        return Findings(claims + [Claim(*one) for one in _PUBLISHED.items()], figures)
    found = calibrate_room(ROOM, readings, states=settings.states, cell=settings.cell)
    verdicts = zip(_PUBLISHED.items(), _verdicts(found, readings), strict=True)
    claims += [Claim(*claim, *verdict) for claim, verdict in verdicts]
    figures |= {
        "uncalibrated": sensor_figure(found.before),
        "calibrated": sensor_figure(found.after),
    }
    return Findings(claims, figures)


def _verdicts(found: Calibration, file: Path) -> Iterator[tuple[str, bool]]:
    before, after = found.before, found.after
    top = before.groups["inlet top"]
    assert top.low is not None
    assert top.high is not None
    yield (
        f"{top.predicted:.1f} °C ({top.low:.1f} to {top.high:.1f}), against {top.measured:.1f}",
        abs(top.predicted - top.measured) <= _NEAR and top.low <= top.measured <= top.high,
    )
    errors = {at: after.groups[f"inlet {at}"].rmse for at in _RAFSINE}
    for at, error in errors.items():
        own = before.groups[f"inlet {at}"].rmse
        yield f"{error:.2f} K, and {own:.2f} uncalibrated", error < _RAFSINE[at]
    room = read_room(ROOM)
    earlier, later = np.split(read_readings(file, room).sensors, [found.fitted_rows])
    for at, error in errors.items():
        chosen = [one.group == f"inlet {at}" for one in room.sensors]
        misses = later[:, chosen] - np.nanmean(earlier[:, chosen], axis=0)
        rival = float(np.sqrt(np.nanmean(misses**2)))
        yield f"{error:.2f} K, against {rival:.2f}", error < rival
    count = len(found.parameters)
    yield (
        f"{count}; {after.inlet_rmse:.2f} K, against {before.inlet_rmse:.2f}",
        count <= _MOST_PARAMETERS and found.is_better,
    )
    imbalance = max(before.imbalance, after.imbalance)
    yield f"within {imbalance:.2%}", imbalance <= _BALANCE


def _later_room(cell: float) -> Airflow:
    """With the thesis's racks, which replaced those of the readings. Nothing is fitted to it."""
    room = with_cell(read_room(), cell)
    flows = _FAN_SPEED * np.array([one.max_flow for one in room.coolers])
    loads, supplies = np.full(len(room.servers), _WATTS), np.full(len(flows), _SUPPLY)
    return SteadyStates().solve(room.running(loads, supplies, flows))


def _chassis_claim(result: Airflow) -> Claim:
    own = result.to_frame().groupby("chassis").mean()
    errors, ends = own.inlet - _BY_CHASSIS, own.inlet.agg(["min", "max"])
    is_covered = (own.low <= _BY_CHASSIS) & (own.high >= _BY_CHASSIS)
    return Claim(
        "The thesis's room, uncalibrated: each chassis is within 4 K, and in its range",
        f"{_BY_CHASSIS.min()} to {_BY_CHASSIS.max()} °C",
        f"{ends['min']:.1f} to {ends['max']:.1f} °C; RMSE {np.sqrt((errors**2).mean()):.2f} K",
        bool(errors.abs().max() <= _NEAR and is_covered.all()),
    )


def _chassis_figure(result: Airflow) -> Figure:
    own = result.to_frame().groupby("chassis").mean()
    axes = (figure := Figure(figsize=(6.5, 4.2))).subplots()
    axes.fill_betweenx(own.index, own.low, own.high, alpha=0.15, linewidth=0, label="range")
    axes.plot(own.inlet, own.index, color=COLORS["model"], label="predicted")
    axes.plot(_BY_CHASSIS, own.index, "x", color=COLORS["today"], mew=2, label="measured")
    axes.set(title="The thesis's room, uncalibrated", xlabel="inlet, °C", ylabel="chassis")
    axes.legend(loc="lower right")
    return figure
