"""Runs of the solver at settings that a controller may try, for the fast model to learn from."""

from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.airflow.description import CPU_OVER_AIR, Room
from cloudrudder.airflow.leaks import returned_shares
from cloudrudder.airflow.solver import Solver
from cloudrudder.arrays import Floats
from cloudrudder.runtime.progress import Report

SUPPLY_RANGE = (18.0, 27.0)
LEAST_FLOW = 1 / 21
"""Of a cooler's most."""
LEANS = 3
_WIDE_PART, _HIGHEST_STEP = 0.25, 0.2
_TURNOVERS = 4
"""Of the room's air, for which a setting is held."""


@dataclass(frozen=True, eq=False)
class Survey:
    """A row for each setting, as it was at the end. The last outlet is the servers' exhaust."""

    flows: Floats
    temperatures: Floats
    leans: Floats
    inlets: Floats
    is_usual: np.ndarray
    flow_lag: float
    temperature_lag: float


@dataclass(frozen=True, eq=False)
class _Setting:
    loads: Floats
    supply: Floats
    flow: Floats
    is_usual: bool = True


def leans_of(loads: Floats) -> Floats:
    """How unevenly they lie: their first cosine moments along the servers' order."""
    places = (np.arange(len(loads)) + 0.5) / len(loads)
    waves = np.cos(np.pi * np.outer(range(1, LEANS + 1), places))
    return np.asarray(waves @ loads / (loads.sum() or 1))


def survey(solver: Solver, count: int, seed: int, report: Report) -> Survey:
    room, own, random = solver.room, solver.equipment, np.random.default_rng(seed)
    volume = (~solver.mesh.solid).sum() * solver.mesh.cell**3
    hold = max(round(_TURNOVERS * volume / (0.8 * _most(room).sum())), 10)
    lags = _lags(solver, hold)
    settings = _toured([_drawn(room, random) for _ in range(count)], room)
    rows: list[tuple[Floats, ...]] = []
    for number, setting in enumerate(settings):
        report(number / count, f"setting {number + 1} of {count}")
        inlets = _held(solver, setting, hold)[-hold // 8 :].mean(axis=0)
        exhaust = np.average(own.outlet, weights=own.flow)
        outlets = np.append(own.cooler_flow, own.flow.sum()), np.append(own.supply, exhaust)
        rows.append((*outlets, leans_of(own.load), inlets))
    is_usual = np.array([one.is_usual for one in settings])
    flows, temperatures, leans, inlets = map(np.array, zip(*rows, strict=True))
    return Survey(flows, temperatures, leans, inlets, is_usual, *lags)


def _most(room: Room) -> Floats:
    return np.array([cooler.max_flow for cooler in room.coolers])


def _matched(room: Room, loads: Floats, supply: float) -> Floats:
    """Coolers' flows that add up to what the servers draw from the room."""
    share = returned_shares(room)
    # Their own exhaust makes the fans run faster, and it is also a part of what they draw.
    inlets = supply + share * (room.model.cpu_target - supply) / (
        CPU_OVER_AIR * (1 - share) + share
    )
    drawn = ((1 - share) * room.model.steady_flow(loads, inlets)).sum()
    return np.asarray(drawn * _most(room) / _most(room).sum())


def _loads(room: Room, factor: float, random: np.random.Generator) -> Floats:
    """Jobs go to the first of the least loaded servers, so the first ones have one job more."""
    places = np.linspace(0, 1, len(room.servers))
    shape = 1 + random.uniform(0, _HIGHEST_STEP) * (places < random.random())
    return np.asarray(factor * room.loads.mean() * shape / shape.mean())


def _drawn(room: Room, random: np.random.Generator) -> _Setting:
    """Most lie where hot air begins to return, since the cheapest settings are there."""
    most, count = _most(room), len(room.coolers)
    if random.random() < _WIDE_PART:
        flow = most * random.uniform(random.uniform(LEAST_FLOW, 0.6), 1, count)
        loads = _loads(room, random.uniform(0.25, 1.5), random)
        return _Setting(loads, random.uniform(*SUPPLY_RANGE, count), flow, False)
    loads, supply = _loads(room, random.uniform(0.9, 1.1), random), random.uniform(*SUPPLY_RANGE)
    flow, unleaked = (_matched(one, loads, supply) for one in (room, room.sealed()))
    flow *= random.triangular(0.75, 0.95, 1.7 * unleaked.sum() / flow.sum())
    flow *= random.lognormal(0, random.uniform(0, 0.3), count)
    supplies = random.normal(supply, random.uniform(0, 2), count)
    return _Setting(loads, supplies.clip(*SUPPLY_RANGE), flow.clip(LEAST_FLOW * most, most))


def _toured(settings: list[_Setting], room: Room) -> list[_Setting]:
    """Each is followed by its nearest, so that less of the one before lingers in the air."""
    load, most = room.loads.sum() or 1, _most(room)
    points = np.array(
        [[one.loads.sum() / load, *one.supply / 20, *one.flow / most] for one in settings]
    )
    order, left = [0], list(range(1, len(settings)))
    while left:
        order.append(left.pop(((points[left] - points[order[-1]]) ** 2).sum(axis=1).argmin()))
    return [settings[i] for i in order]


def _held(solver: Solver, setting: _Setting, seconds: int) -> Floats:
    """The inlets, second by second."""
    own, inlets = solver.equipment, []
    own.load[:], own.supply[:] = setting.loads, setting.supply
    own.cooler_flow[:] = setting.flow
    own.flow[:], own.cpu[:] = solver.model.steady_flow(own.load, own.inlet), solver.model.cpu_target
    for _ in range(seconds):
        solver.advance()
        inlets.append(own.inlet.copy())
    return np.array(inlets)


def _lags(solver: Solver, hold: int) -> tuple[float, float]:
    """The time constant with which the inlets follow a step in the flows, and one in the supply."""
    room = solver.room
    flow = np.minimum(_matched(room, room.loads, 20), _most(room))
    start = _Setting(room.loads, np.full(len(flow), 20.0), flow)
    steps = [replace(start, flow=0.85 * flow), replace(start, supply=start.supply + 3)]
    lags = []
    for step in steps:
        before = _held(solver, start, 2 * hold)[-1].mean()
        course = _held(solver, step, hold).mean(axis=1) - before
        # The slow tail comes from exhaust that goes round again, which the fast model does itself.
        is_there = np.abs(course) >= abs(course[-1]) / 2
        lags.append(float(is_there.argmax() + 0.5) / np.log(2))
    return lags[0], lags[1]
