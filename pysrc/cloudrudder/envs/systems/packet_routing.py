"""Q-routing: J. Boyan and M. Littman, NIPS 1993. Predictive: S. Choi and D.-Y. Yeung, NIPS 1995.

Observation: a packet's node, its destination, the node that it came from or -1, the time since it
left that, and the clock.
Action: one of the node's neighbours, in the order of the nodes. Failed links are masked.
Reward: minus the time until the packet is handled there, or delivered.
Episode end: terminated once `duration` has passed.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import in_rows
from cloudrudder.envs.settings import Amount, Count, Fraction, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.envs.systems.inputs.topologies import Topology, grid, hop_counts, read_topology
from cloudrudder.errors import InputError

Load = Annotated[float, Meta(ge=0, le=10_000)]


class Failure(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    link: tuple[int | str, int | str]
    start: Amount = 0
    end: Amount | None = None


@dataclass(frozen=True)
class Learning:
    learning_rate: Fraction | None = setting(None, "By default 0.7, and 1 for the predictive one")
    informed: bool | None = setting(None, "Start from the hop counts, as the predictive one does")
    recovery: Fraction = setting(0.7, "How fast the predictive one learns a recovery rate")
    decay: Fraction = setting(0.9, "What it keeps of that rate after a disappointment")


@dataclass(frozen=True)
class Delays:
    smoothing: Fraction = setting(0.1, "The weight of the last unit of time in a node's usual wait")
    weight: Amount = setting(1.0, "Of the usual waits further on, against the hops")
    haste: Amount = setting(1.0, "That of the neighbour's wait now")
    backtrack: Amount = setting(2.0, "Added for the neighbour that the packet came from")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    topology: Topology | None = setting(
        None,
        "JSON, an edge list or GraphML. Else the 6 x 6 grid",
        read=read_topology,
        store=Topology.stored,
    )
    load: Annotated[float, Meta(ge=1e-6, le=10_000)] = setting(2.25, "Packets in a unit of time")
    load_changes: tuple[tuple[Amount, Load], ...] = setting(
        (), "Rows of a time and the load from then on"
    )
    failures: tuple[Failure, ...] = setting((), "Such as [{link=[20, 21], start=5000, end=8000}]")
    duration: Annotated[float, Meta(ge=1, le=1e12)] = setting(10_000.0, "Of an episode")
    warmup: Amount = setting(0.0, "Deliveries before this time are left out of the metrics")
    most_packets: Annotated[int, Meta(ge=1, le=10**7)] = setting(
        1000, "In flight. More are refused"
    )
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count = setting(10**12, "Steps in an episode at most")

    def __post_init__(self) -> None:
        if self.warmup >= self.duration:
            raise InputError("PacketRouting: make warmup shorter than duration.")
        if np.any(np.diff([0, *(time for time, _ in self.load_changes)]) <= 0):
            raise InputError("PacketRouting, load_changes: give rising times, all after 0.")
        stops = self.load_changes and self.load_changes[-1][1] == 0
        if stops and self.load * self.load_changes[0][0] < 30:
            raise InputError(
                "PacketRouting, load_changes: hardly a packet would arrive. Raise load."
            )
        if self.failures:
            self._eras()

    @cached_property
    def network(self) -> Topology:
        return self.topology or grid()

    def _link(self, failure: Failure) -> int:
        place, names = f"PacketRouting, failures, link {list(failure.link)}", self.network.names
        if failure.end is not None and failure.end <= failure.start:
            raise InputError(f"{place}: put its end after its start.")
        for number, (one, other) in enumerate(self.network.edges):
            if {names[one], names[other]} == set(map(str, failure.link)):
                return number
        raise InputError(f"{place}: the topology has no such link. Name two neighbours.")

    def _eras(self) -> list[dict[str, Any]]:
        spans = [(self._link(one), one.start, one.end or math.inf) for one in self.failures]
        loads, eras, network = {0: self.load} | dict(self.load_changes), [], self.network
        for start in sorted({*loads, *(time for _, *ends in spans for time in ends)} - {math.inf}):
            is_down = np.zeros(len(network.edges), bool)
            is_down[[link for link, begins, ends in spans if begins <= start < ends]] = True
            links_up = network.edges[~is_down]
            if is_down.any() and np.isinf(hop_counts(len(network.names), links_up, [0])).any():
                raise InputError(
                    f"PacketRouting, failures: at time {start:g} they disconnect the network. "
                    "Leave one out, or move it."
                )
            load = loads[max(time for time in loads if time <= start)]
            eras.append({"start": float(start), "load": float(load), "is_down": is_down})
        return eras

    def arguments(self) -> dict[str, Any]:
        same = self.pick("duration", "warmup", "most_packets", "horizon")
        return same | {
            "edges": self.network.edges.T + 1,
            "places": self.network.places.T,
            "eras": self._eras(),
            "has_features": self.observe == "features",
        }

    def feature_owners(self) -> Ints | None:
        neighbours = int(np.bincount(self.network.edges.ravel()).max())
        return in_rows(neighbours, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        return {
            "shortest-path": Baseline("One fixed shortest path over the links that are up"),
            "random-shortest-path": Baseline("Any next hop on a shortest path"),
            "least-delay": Baseline(
                "By distance vectors that count the queues", parameters=Delays()
            ),
            "q-routing": Baseline(
                "Each node learns delivery times from its neighbours", parameters=Learning()
            ),
            "full-echo": Baseline(
                "It asks every neighbour before each choice", parameters=Learning()
            ),
            "predictive-q-routing": Baseline(
                "It expects a slow path to recover, and tries it again", parameters=Learning()
            ),
        }


SYSTEM = system.System(
    "PacketRouting",
    "Packets through a network (Q-routing)",
    Settings(),
    terminates=True,
    family="networks",
)
