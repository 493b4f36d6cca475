"""A room as its file describes it, in metres, watts, °C and m³/s. z is up."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.validation import AboveZero, Table, ZeroOrMore

AXES = "xyz"
FACES = ("+x", "-x", "+y", "-y", "+z", "-z")
AIR_HEAT_CAPACITY = 1183.0
"""J/(K m³)."""
CPU_OVER_AIR = 3.0
TOUCHING = 1e-6
SUPPLIES = (0.0, 60.0)
"""The temperatures that a cooler may have."""

Span = tuple[float, float]


@dataclass(frozen=True)
class Box:
    spans: tuple[Span, ...]

    def overlap(self, other: "Box") -> Floats:
        """Along each axis. It is negative across a gap."""
        own, theirs = np.array(self.spans), np.array(other.spans)
        return np.asarray(np.minimum(own, theirs)[:, 1] - np.maximum(own, theirs)[:, 0])

    def with_span(self, axis: int, span: Span) -> "Box":
        return Box((*self.spans[:axis], span, *self.spans[axis + 1 :]))

    def side(self, face: str) -> "Opening":
        axis = AXES.index(face[1])
        low, high = self.spans[axis]
        return Opening(face, self.with_span(axis, (high, high) if face[0] == "+" else (low, low)))


@dataclass(frozen=True)
class Opening:
    face: str
    """The way from the solid out into the air."""
    box: Box
    """It has no thickness."""

    @property
    def axis(self) -> int:
        return AXES.index(self.face[1])

    @property
    def sign(self) -> int:
        return 1 if self.face[0] == "+" else -1


@dataclass(frozen=True)
class Solid:
    kind: str
    name: str
    box: Box

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"


@dataclass(frozen=True)
class Device:
    """It draws air through its intakes, and blows as much through its outlets."""

    owner: Solid
    intakes: tuple[Opening, ...]
    outlets: tuple[Opening, ...]


@dataclass(frozen=True)
class Server(Device):
    chassis: int
    column: int
    load: float

    def __str__(self) -> str:
        return f"{self.owner}, chassis {self.chassis}, server {self.column}"


@dataclass(frozen=True)
class Cooler(Device):
    temperature: float
    flow: float
    max_flow: float

    def __str__(self) -> str:
        return str(self.owner)


@dataclass(frozen=True)
class Leaks:
    """A rack's, as `leaks.py` describes them. None is unknown."""

    leak: float | None
    gap: float | None

    @property
    def is_sealed(self) -> bool:
        return self.leak == self.gap == 0

    @property
    def is_unknown(self) -> bool:
        return None in (self.leak, self.gap)


SEALED = Leaks(0.0, 0.0)


@dataclass(frozen=True)
class Sensor:
    name: str
    kind: Literal["inlet", "outlet", "intake", "air"]
    group: str
    """Those of one are scored together."""
    owner: str = ""
    members: tuple[int, ...] = ()
    """The servers whose mean it reads, or its cooler, or its number among those in the air."""
    place: tuple[float, ...] = ()


class ServerModel(Table, frozen=True):
    """The fields of Julia's, which has the equations."""

    min_flow: AboveZero = 0.001
    max_flow: AboveZero = 0.04
    fan_power: AboveZero = 50.4
    gain: ZeroOrMore = 7.8e-5
    cpu_target: AboveZero = 60.0
    lag: AboveZero = 533.0
    coupling: ZeroOrMore = 483.0

    def steady_flow(self, load: Floats, inlet: Floats | float) -> Floats:
        wanted = (
            CPU_OVER_AIR * load / (AIR_HEAT_CAPACITY * np.maximum(self.cpu_target - inlet, 1e-9))
        )
        return np.asarray(wanted.clip(self.min_flow, self.max_flow))


@dataclass(frozen=True)
class Room:
    file: str
    text: str
    size: tuple[float, ...]
    cell: float
    time_step: float | None
    smagorinsky: float
    limit: float
    model: ServerModel
    solids: tuple[Solid, ...]
    servers: tuple[Server, ...]
    """By rack, then chassis, then from left to right as one faces the intakes."""
    coolers: tuple[Cooler, ...]
    leaks: tuple[Leaks, ...]
    """By rack."""
    sensors: tuple[Sensor, ...]
    margin: float
    calibrated: bool
    flow_factor: float
    """What the coolers blow, for each m³/s in their readings."""

    @property
    def is_sealed(self) -> bool:
        return all(one.is_sealed for one in self.leaks)

    def sealed(self) -> "Room":
        return replace(self, leaks=(SEALED,) * len(self.leaks))

    def running(self, loads: Floats, supplies: Floats, flows: Floats) -> "Room":
        """With these for its servers and its coolers."""
        servers = zip(self.servers, loads.tolist(), strict=True)
        coolers = zip(self.coolers, supplies.tolist(), flows.tolist(), strict=True)
        return replace(
            self,
            servers=tuple(replace(one, load=load) for one, load in servers),
            coolers=tuple(
                replace(one, temperature=supply, flow=flow, max_flow=max(flow, one.max_flow))
                for one, supply, flow in coolers
            ),
        )

    def at_sensors(self, **by_kind: Floats) -> Floats:
        """What each reads of these temperatures. It is NaN if those of its kind are not given."""
        return np.array(
            [
                by_kind[one.kind][list(one.members)].mean() if one.kind in by_kind else np.nan
                for one in self.sensors
            ]
        )

    @property
    def devices(self) -> tuple[Server | Cooler, ...]:
        return *self.servers, *self.coolers

    @property
    def racks(self) -> list[Solid]:
        return [solid for solid in self.solids if solid.kind == "rack"]

    @property
    def rack_of_server(self) -> Ints:
        numbers = {rack.name: number for number, rack in enumerate(self.racks)}
        return np.array([numbers[server.owner.name] for server in self.servers])

    @property
    def loads(self) -> Floats:
        return np.array([server.load for server in self.servers])

    @property
    def temperature(self) -> float:
        """The coolers' mean supply, which the air starts at."""
        return float(np.mean([cooler.temperature for cooler in self.coolers]))

    def by_rack(self, values: Floats) -> Floats:
        """The means of values whose last axis is by server."""
        members = self.rack_of_server[:, None] == np.arange(len(self.racks))
        return np.asarray(values @ (members / members.sum(axis=0)))
