"""What a room's sensors should have read, from the steady states that its readings passed."""

from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.airflow.description import Room
from cloudrudder.airflow.readings import Readings
from cloudrudder.airflow.results import Airflow, sensor_ranges
from cloudrudder.airflow.steady import SteadyStates
from cloudrudder.arrays import Floats, Ints
from cloudrudder.runtime.progress import Report

_KELVIN_PER_SHARE = 10.0
"""About what a change in a flow or a load by its whole size does to the inlets."""
_ALIKE = 0.3
"""Kelvin. Rows that differ by less need no state of their own."""


@dataclass(frozen=True, eq=False)
class Replay:
    readings: Readings
    state_of_row: Ints
    rooms: list[Room]
    """As it ran in each state."""
    solved: list[Airflow]

    def predicted(self) -> Floats:
        """By row and sensor."""
        return self._by_row([list(one.sensors.values()) for one in self.solved])

    def ranges(self) -> tuple[Floats, Floats]:
        """Likewise. Only inlets have any."""
        lows, highs = zip(*map(sensor_ranges, self.solved, self.rooms), strict=True)
        return self._by_row(lows), self._by_row(highs)

    def with_margin(self, margin: float) -> "Replay":
        return replace(self, rooms=[replace(one, margin=margin) for one in self.rooms])

    def _by_row(self, by_state: object) -> Floats:
        """All air follows the small steps by which a row's supplies differ from its state's."""
        own, rows = self.readings, self.state_of_row
        supplies = np.array([[one.temperature for one in room.coolers] for room in self.rooms])
        warmer = np.average(own.supplies - supplies[rows], axis=1, weights=own.flows)
        return np.asarray(np.array(by_state)[rows] + warmer[:, None])


def replay(
    room: Room, readings: Readings, most: int, states: SteadyStates, report: Report
) -> Replay:
    """With at most so many states."""
    rows = _grouped(room, readings, most)
    rooms = [running_as(room, readings.part(rows == state)) for state in range(rows.max() + 1)]
    solved = []
    for number, one in enumerate(rooms):
        report(number / len(rooms), f"state {number + 1} of {len(rooms)}")
        solved.append(states.solve(one))
    return Replay(readings, rows, rooms, solved)


def running_as(room: Room, readings: Readings) -> Room:
    """At their means. A rack's load is spread over its servers as in the room's file."""
    racks = room.rack_of_server
    weights = np.where(np.bincount(racks, room.loads)[racks] > 0, room.loads, 1)
    loads = readings.loads.mean(axis=0)[racks] * weights / np.bincount(racks, weights)[racks]
    supplies, flows = readings.supplies.mean(axis=0), readings.flows.mean(axis=0)
    return room.running(loads.round(1), supplies.round(2), (room.flow_factor * flows).round(4))


def _grouped(room: Room, readings: Readings, most: int) -> Ints:
    """By k-means, numbered as they first occur."""
    from scipy.cluster.vq import vq

    loads = readings.loads / (readings.loads.mean() or 1) / np.sqrt(len(room.racks))
    flows = room.flow_factor * readings.flows / [one.max_flow for one in room.coolers]
    points = np.hstack([readings.supplies, _KELVIN_PER_SHARE * np.hstack([loads, flows])])
    # Starting from the rows furthest apart gives a rare event, such as a failure, its own state.
    centres = points[:1]
    while len(centres) < most and (distances := vq(points, centres)[1]).max() > _ALIKE:
        centres = np.vstack([centres, points[distances.argmax()]])
    for _ in range(20):
        nearest = vq(points, centres)[0]
        groups = dict.fromkeys(nearest.tolist())
        centres = np.array([points[nearest == one].mean(axis=0) for one in groups])
    return np.asarray(np.argsort(list(groups))[np.unique(nearest, return_inverse=True)[1]])
