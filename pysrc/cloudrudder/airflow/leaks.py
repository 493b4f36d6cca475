"""Exhaust that returns to a server's inlet through its own rack.

A fan with the flow Q draws the share `leak` of it back between and around the servers. Warm air
also presses through a `gap` above them, and the topmost take most of that flow q. In all, the share

    1 - (1 - leak) Q / (Q + q)

of a server's air comes from behind it. The mesh makes its outlet a second intake for that share.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cloudrudder.airflow.description import AIR_HEAT_CAPACITY, CPU_OVER_AIR, Room
from cloudrudder.arrays import Floats

Guess = Literal["least", "typical", "most"]
USUAL: dict[str, dict[Guess, float]] = {
    "leak": {"least": 0.0, "typical": 0.19, "most": 0.39},
    "gap": {"least": 0.013, "typical": 0.032, "most": 0.05},
}
"""For a rack that states none. docs/rooms.md has their sources."""
_GAP_SPEED = 0.62
"""m/s through an orifice, from the stack pressure of a rack 2.2 m high whose air is 14 K warmer."""
_REACH = 0.2
"""Metres below the top, over which the gap's air falls off by e."""
_MOST_RETURNED = 0.9


def of_racks(room: Room, key: str, guess: Guess = "typical") -> Floats:
    stated = [getattr(one, key) for one in room.leaks]
    return np.array([USUAL[key][guess] if one is None else one for one in stated])


def returned_shares(room: Room, guess: Guess = "typical") -> Floats:
    racks = room.rack_of_server
    leak, gap = (of_racks(room, key, guess)[racks] for key in USUAL)
    drawn = room.model.steady_flow(room.loads, room.temperature)
    share = 1 - (1 - leak) * (drawn / (drawn + _GAP_SPEED * gap * _gap_widths(room)))
    return np.asarray(np.minimum(share, _MOST_RETURNED))


def _gap_widths(room: Room) -> Floats:
    """The metres of its rack's gap whose air each server takes."""
    racks, widths = room.rack_of_server, np.empty(len(room.servers))
    heights = np.array([server.intakes[0].box.spans[2] for server in room.servers])
    for number, rack in enumerate(room.racks):
        own = np.flatnonzero(racks == number)
        last = room.servers[own[-1]]
        left, right = rack.box.spans[1 - last.intakes[0].axis]
        lower, upper = np.exp((heights[own] - heights[own].max()) / _REACH).T
        widths[own] = (upper - lower) * (right - left) / last.column
    return widths


@dataclass(frozen=True, eq=False)
class Surroundings:
    """The air at each server in a solved room. It changes little with the leaks and the fans, so it
    gives the inlets for others of those without another run."""

    front: Floats
    over_outlet: Floats
    """How much warmer the air behind a server is than its own exhaust."""

    @classmethod
    def of(cls, room: Room, inlets: Floats, behind: Floats) -> "Surroundings":
        share = returned_shares(room)
        front = (inlets - share * behind) / (1 - share)
        return cls(front, behind - inlets - warming(room, room.loads, inlets))

    def inlets(self, room: Room, guess: Guess = "typical") -> Floats:
        share, inlets, loads = returned_shares(room, guess), self.front, room.loads
        odds = share / (1 - share)
        # Fans speed up with the inlet. This is Newton's step while they can, and damped beyond.
        for _ in range(30):
            wanted = self.front + odds * (warming(room, loads, inlets) + self.over_outlet)
            inlets = inlets + (wanted - inlets) / (1 + odds / CPU_OVER_AIR)
        return inlets


def warming(room: Room, loads: Floats, inlets: Floats) -> Floats:
    """From each server's inlet to its outlet, once its fan has settled."""
    return loads / (AIR_HEAT_CAPACITY * room.model.steady_flow(loads, inlets))
