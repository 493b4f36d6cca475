"""What a run of a room finds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from cloudrudder.airflow.description import Room
from cloudrudder.airflow.headroom import Headroom, headroom_blocks
from cloudrudder.airflow.leaks import Surroundings, returned_shares
from cloudrudder.airflow.mesh import Mesh, sensor_cells
from cloudrudder.airflow.record import Record
from cloudrudder.airflow.solver import Singles, Solver
from cloudrudder.arrays import Floats
from cloudrudder.display import Block, Table, notebook_html
from cloudrudder.errors import listing, option

if TYPE_CHECKING:
    import pandas as pd

_SETTLED = 0.02
_TYPICAL = (
    "Racks that state no leaks have typical ones, and wide ranges. Sensors on them narrow those."
)


@dataclass(frozen=True)
class RackInlets:
    mean: float
    hottest: float
    over: int
    """Servers over the limit."""
    low: float
    """The hottest lies from this to `high`."""
    high: float
    may_be_over: int


@dataclass(frozen=True)
class CoolerDuty:
    supply: float
    flow: float
    intake: float
    heat: float


@dataclass(frozen=True)
class Airflow:
    """What `room` found: means over the last `averaged` seconds, in °C, m³/s and watts.

    Attributes:
        seconds: Simulated in all.
        cells: Along x, y and z.
        cell: The side of one, in metres.
        time_step: The solver's, in seconds.
        limit: The warmest inlet that the room's file allows.
        racks: By name, the `mean` and the `hottest` inlet, and how many servers are `over`.
            The hottest has a range from `low` to `high`, by whose upper end servers `may_be_over`.
        sensors: By name, what each reads.
        headroom: If it was asked for, or the room is calibrated.
        coolers: By name, the `supply` and `intake` temperatures, the `flow` and the `heat`.
        files: Those that were written.
        load: The heat that the servers make.
        removed: The heat that the coolers take out. In a steady room the two agree.
        steady: Whether they do, within 2%. If not, the temperatures are still changing.
        speed: Simulated seconds for each of the clock's. None if it had already been run.
    """

    seconds: int
    averaged: int
    cells: tuple[int, ...]
    cell: float
    time_step: float
    speed: float | None
    limit: float
    racks: dict[str, RackInlets]
    coolers: dict[str, CoolerDuty]
    sensors: dict[str, float]
    headroom: Headroom | None
    load: float
    removed: float
    steady: bool
    warnings: tuple[str, ...]
    files: tuple[str, ...]
    _room: Room = field(repr=False, compare=False)
    _servers: dict[str, Floats] = field(repr=False, compare=False)
    _fields: Singles = field(repr=False, compare=False)
    _solid: np.ndarray = field(repr=False, compare=False)
    _surroundings: Surroundings = field(repr=False, compare=False)

    @property
    def temperature(self) -> np.ma.MaskedArray:
        """By x, y and z. Solids are masked."""
        return np.ma.MaskedArray(self._fields[..., 3], self._solid)

    @property
    def velocity(self) -> Singles:
        """By x, y, z and component, in m/s. It is 0 in solids."""
        return self._fields[..., :3]

    def to_frame(self) -> "pd.DataFrame":
        """One row per server. `low` and `high` are the range of its inlet."""
        import pandas as pd

        places = [(one.owner.name, one.chassis, one.column) for one in self._room.servers]
        index = pd.MultiIndex.from_tuples(places, names=["rack", "chassis", "server"])
        return pd.DataFrame(self._servers, index)

    def _repr_html_(self) -> str:
        return notebook_html(airflow_blocks(self), self.warnings)


def is_steady(room: Room, record: Record, within: float = _SETTLED) -> bool:
    load = room.loads.sum()
    return bool(not load or abs(record.mean("cooler_heat").sum() / load - 1) <= within)


def surroundings_of(result: Airflow) -> Surroundings:
    return result._surroundings


def sensor_ranges(result: Airflow, room: Room) -> tuple[Floats, Floats]:
    low, high = _ranges(result._surroundings, result._room, result._servers["inlet"], room)
    return room.at_sensors(inlet=low), room.at_sensors(inlet=high)


def _ranges(
    around: Surroundings, solved: Room, inlets: Floats, described: Room
) -> tuple[Floats, Floats]:
    """With the least and the most of the leaks that are unknown, and the margin beyond."""
    least, most = (around.inlets(described, guess) for guess in ("least", "most"))
    least, most = inlets + np.sort([least, most] - around.inlets(solved), axis=0)
    return np.minimum(least, inlets) - described.margin, np.maximum(most, inlets) + described.margin


def _behind_servers(mesh: Mesh, count: int, temperature: Singles) -> Floats:
    blown = np.maximum(mesh.shares, 0) * temperature.ravel(order="F")[mesh.cells]
    return np.bincount(mesh.devices, blown)[:count].astype(float)


def _rack_inlets(own: dict[str, Floats], limit: float) -> RackInlets:
    inlets, low, high = own["inlet"], own["low"], own["high"]
    return RackInlets(
        *(float(inlets.mean()), float(inlets.max()), int((inlets > limit).sum())),
        *(float(low.max()), float(high.max()), int((high > limit).sum())),
    )


def summarised(
    solver: Solver, record: Record, speed: float | None, described: Room | None = None
) -> Airflow:
    """`described` has the leaks that the ranges cover, if the solver's room has others."""
    room, mesh, fields = solver.room, solver.mesh, record.mean("fields")
    servers = {key: record.mean(key) for key in ("inlet", "outlet", "cpu", "flow", "load")}
    inlets, described, owners = servers["inlet"], described or room, room.rack_of_server
    around = Surroundings.of(room, inlets, _behind_servers(mesh, len(inlets), fields[..., 3]))
    servers["low"], servers["high"] = _ranges(around, room, inlets, described)
    racks = {
        rack.name: _rack_inlets({k: v[owners == number] for k, v in servers.items()}, room.limit)
        for number, rack in enumerate(room.racks)
    }
    readings = room.at_sensors(
        inlet=inlets,
        outlet=servers["outlet"],
        intake=record.mean("cooler_intake"),
        air=fields[(*sensor_cells(room, mesh).T, 3)],
    )
    sensors = dict(zip((one.name for one in room.sensors), readings.tolist(), strict=True))
    duties = zip(
        room.coolers, record.mean("cooler_intake"), record.mean("cooler_heat"), strict=True
    )
    coolers = {
        one.owner.name: CoolerDuty(one.temperature, one.flow, float(intake), float(heat))
        for one, intake, heat in duties
    }
    load, removed = float(room.loads.sum()), sum(one.heat for one in coolers.values())
    steady = is_steady(room, record)
    return Airflow(
        seconds=solver.seconds,
        averaged=record.seconds,
        cells=mesh.solid.shape,
        cell=mesh.cell,
        time_step=mesh.time_step,
        speed=speed,
        limit=room.limit,
        racks=racks,
        coolers=coolers,
        sensors=sensors,
        headroom=None,
        load=load,
        removed=removed,
        steady=steady,
        warnings=tuple(_warnings(room, described, servers, removed, steady=steady)),
        files=(),
        _room=room,
        _servers=servers,
        _fields=fields,
        _solid=mesh.solid,
        _surroundings=around,
    )


def _warnings(
    room: Room, described: Room, servers: dict[str, Floats], removed: float, *, steady: bool
) -> Iterator[str]:
    if room.leaks != described.leaks:
        yield (
            "This run began with sealed racks, and went on so. Only its ranges cover their leaks. "
            f"For the room as it is, start afresh without {option('resume')}."
        )
    if not steady:
        yield (
            f"The room is not steady yet: the coolers take out {removed / room.loads.sum():.0%} of "
            f"its heat. Go on with {option('resume', True)} and more {option('seconds')}."
        )
    drawn = servers["flow"] @ (1 - returned_shares(room))
    blown = sum(one.flow for one in room.coolers)
    if drawn > blown:
        yield (
            f"The servers draw {drawn:.3g} m³/s and the coolers blow {blown:.3g}, so the rest is "
            "the servers' own exhaust."
        )
    is_at_most = servers["flow"] > 0.99 * room.model.max_flow
    is_hot = is_at_most & (servers["cpu"] > room.model.cpu_target + 1)
    if racks := dict.fromkeys(room.servers[i].owner.name for i in np.flatnonzero(is_hot)):
        yield (
            f"Fans at their most cannot hold {room.model.cpu_target:g} °C in racks "
            f"{listing(racks)}. If those servers have larger fans, raise max_flow under [server]."
        )


def airflow_blocks(result: Airflow) -> list[Block]:
    racks = [
        [
            name,
            f"{one.mean:.1f}",
            f"{one.hottest:.1f}",
            f"{one.low:.1f} to {one.high:.1f}",
            str(one.over),
            str(one.may_be_over),
        ]
        for name, one in result.racks.items()
    ]
    coolers = [
        [name, f"{one.supply:.1f}", f"{one.flow:.2f}", f"{one.intake:.1f}", f"{one.heat / 1e3:.1f}"]
        for name, one in result.coolers.items()
    ]
    points = [one.name for one in result._room.sensors if one.kind == "air"]
    sensors = [[name, f"{result.sensors[name]:.1f}"] for name in points]
    flows = {name: one.flow for name, one in result.coolers.items()}
    over = f"servers over {result.limit:g}"
    speed = f", at {result.speed:.3g} times real time" if result.speed else ""
    state = "" if result.steady else ", while the room is still settling"
    return [
        f"{result.seconds:,} s on {' x '.join(map(str, result.cells))} cells of {result.cell:g} m"
        f"{speed}. Means over the last {result.averaged} s{state}:",
        Table(["rack", "mean inlet, °C", "hottest", "its range", over, "may be over"], racks),
        Table(["cooler", "supply, °C", "flow, m³/s", "intake, °C", "heat, kW"], coolers),
        *[Table(["sensor", "°C"], sensors)] * bool(sensors),
        f"The servers make {result.load / 1e3:.1f} kW, and the coolers take out "
        f"{result.removed / 1e3:.1f} kW.",
        *[_TYPICAL] * any(one.is_unknown for one in result._room.leaks),
        *(headroom_blocks(result.headroom, flows, result.limit) if result.headroom else ()),
    ]
