"""The parameters that a calibration may change, and the search for their values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from cloudrudder.airflow import leaks
from cloudrudder.airflow.description import Room
from cloudrudder.airflow.replay import Replay
from cloudrudder.airflow.results import surroundings_of
from cloudrudder.arrays import Floats, Mask
from cloudrudder.errors import InputError

_MOST_LEAKS, _SENSORS_PER_LEAK = 12, 3
"""With fewer sensors for each, a leak would be no more than a sensor's offset."""
_TELLING = 1.0
"""Kelvin by which a parameter's usual range must move a sensor, or it stays unknown."""
_WEIGHTS = {"inlet": 1.0, "intake": 1.0, "outlet": 0.3, "air": 0.3}
"""The last two depend on details that a room's file lacks, such as which servers are near."""
_BOUNDS = {"leak": (0.0, 0.8), "gap": (0.0, 0.3), "cpu_target": (35.0, 100.0)}
_SPREADS = {"leak": 0.1, "gap": 0.015, "cpu_target": 10.0}
"""A change by so much from the start costs as much as an error of 1 K in one sensor."""
_FLOW_STEP, _MOST_FLOW_STEPS = 0.08, 8
_FLOW_SPREADS = (0.6, 0.2)
"""Of the logarithm of `flow_factor`, down and up. More air takes more proof, as it is less safe."""


@dataclass(frozen=True)
class Parameter:
    key: str
    racks: tuple[str, ...]
    before: float
    after: float


Parameters = tuple[Parameter, ...]


def fit_parameters(room: Room, run: Callable[[Room], Replay]) -> Parameters:
    """`run` solves a room at the readings that are fitted to."""
    first, factor = run(room), room.flow_factor
    start = _fitted(_told(room, first), first)[0]

    def tried(parameters: Parameters, steps: int) -> tuple[Parameters, float]:
        """The coolers' flows move all the air, so only a run shows what they do."""
        after = round(factor * float(np.exp(_FLOW_STEP * steps)), 3)
        flow = Parameter("flow_factor", (), factor, after)
        found, cost = _fitted(parameters, run(with_parameters(room, (*parameters, flow))))
        return (*found, flow), cost + (_FLOW_STEP * steps / _FLOW_SPREADS[steps > 0]) ** 2

    trials = {0: tried(start, 0)}
    for way in (-1, 1):
        for steps in range(way, way * (_MOST_FLOW_STEPS + 1), way):
            if min(trials, key=lambda one: trials[one][1]) != steps - way:
                break
            trials[steps] = tried(trials[steps - way][0][:-1], steps)
    best = min(trials, key=lambda one: trials[one][1])
    return tried(trials[best][0][:-1], best)[0]


def inlet_sensors(room: Room) -> Mask:
    return np.array([one.kind == "inlet" for one in room.sensors])


def with_parameters(room: Room, parameters: Parameters) -> Room:
    own = dict(zip((one.name for one in room.racks), room.leaks, strict=True))
    for one in parameters:
        own |= {name: replace(own[name], **{one.key: one.after}) for name in one.racks}
        if one.key == "cpu_target":
            room = replace(room, model=structs.replace(room.model, cpu_target=one.after))
        elif one.key == "flow_factor":
            ratio = one.after / room.flow_factor
            coolers = [
                replace(each, flow=ratio * each.flow, max_flow=round(ratio * each.max_flow, 4))
                for each in room.coolers
            ]
            room = replace(room, coolers=tuple(coolers), flow_factor=one.after)
    return replace(room, leaks=tuple(own.values()))


def _estimated(parameters: Parameters, run: Replay) -> Floats:
    """By state and sensor, what would be read. Only those at the racks change."""
    rows = []
    for solved, room in zip(run.solved, run.rooms, strict=True):
        inlets = surroundings_of(solved).inlets(changed := with_parameters(room, parameters))
        outlets = inlets + leaks.warming(changed, room.loads, inlets)
        own = room.at_sensors(inlet=inlets, outlet=outlets)
        rows.append(np.where(np.isnan(own), list(solved.sensors.values()), own))
    return np.array(rows)


def _told(room: Room, run: Replay) -> Parameters:
    """Those that the sensors can tell. A rack that is stated to be sealed stays so."""
    is_read = np.isfinite(run.readings.sensors).any(axis=0)
    owners = np.array([one.owner for one in room.sensors])
    is_inlet, names = is_read & inlet_sensors(room), [rack.name for rack in room.racks]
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


def _fitted(parameters: Parameters, run: Replay) -> tuple[Parameters, float]:
    """The best, and their cost, if the air around the racks stayed as it is in this run."""
    import pandas as pd
    from scipy.optimize import least_squares

    by_state = pd.DataFrame(run.readings.sensors).groupby(run.state_of_row)
    medians, counts = by_state.median().to_numpy(), by_state.count().to_numpy()
    weights = np.sqrt(counts / len(run.state_of_row))
    weights *= [_WEIGHTS[one.kind] for one in run.rooms[0].sensors]
    start, spreads = np.array([(one.before, _SPREADS[one.key]) for one in parameters]).T
    low, high = np.transpose([_BOUNDS[one.key] for one in parameters])

    def at(values: Floats) -> Parameters:
        return tuple(
            replace(one, after=x) for one, x in zip(parameters, values.tolist(), strict=True)
        )

    def errors(values: Floats) -> Floats:
        misses = np.nan_to_num(weights * (_estimated(at(values), run) - medians))
        return np.append(misses, (values - start) / spreads)

    first = np.clip([one.after for one in parameters], low, high)
    found = least_squares(errors, first, bounds=(low, high), x_scale=spreads)
    return at(found.x.round(4)), 2 * found.cost
