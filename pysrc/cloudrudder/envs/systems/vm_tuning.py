"""After iBalloon (J. Rao and others, MASCOTS 2011), URL (C.-Z. Xu, J. Rao and X. Bu, JPDC 2012) and
CoTuner (X. Bu, J. Rao and C.-Z. Xu, TPDS 2013). The simulator is our own.

Observation: for each host its 18 settings within 0..1; each machine's use of cores, memory, disk
and swap; each application's throughput over its clients' most, and its response time over the SLA.
Action: for each host, numbers in -1..1 for each machine's cores, memory and share of the disk, and
for each application's threads, keep-alive and cache. They are rounded to steps.
Reward: the geometric mean of those throughputs, less a penalty for missing the SLA; as measured.
Episode end: truncated at `horizon`.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Floats, Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import Items, in_rows
from cloudrudder.envs.settings import Amount, Count, Fraction, Whole, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.envs.systems.inputs.rates import rate_curve, rate_table
from cloudrudder.errors import InputError

Seconds = Annotated[float, Meta(ge=1e-6, le=1e6)]
Clients = Annotated[int, Meta(ge=1, le=100_000)]
Factor = Annotated[float, Meta(ge=0.001, le=1000)]
_KNOBS, _SEEN = 18, 38
"""Of a host."""
_APPLICATION = ("think", "web_demand", "database_demand", "disk_demand", "sla")


@dataclass(frozen=True)
class Budget:
    budget: Count = setting(70, "Trials before it settles on the best")
    simplex_share: Fraction = setting(0.4, "Of those, for Nelder-Mead, where Q-learning follows")


@dataclass(frozen=True)
class Moves:
    samples: Annotated[int, Meta(ge=2, le=10**5)] = setting(50, "For url's regression")
    learning_rate: Fraction = setting(0.5, "Of Q-learning")
    discount: Fraction = setting(0.3, "Of each later step's reward")
    exploration: Fraction = setting(0.03, "The chance of a random move")
    curiosity: Amount = setting(0.03, "The bonus for a setting that it has not tried")


@dataclass(frozen=True)
class Balloons:
    training: Whole = setting(100_000, "Steps that it learns for beforehand, on clients of its own")
    learning_rate: Fraction = setting(0.2, "Of Q-learning")
    discount: Annotated[float, Meta(ge=0, lt=1)] = setting(0.7, "Of each later step's reward")
    thrift: Amount = setting(1.0, "The weight of what a machine holds and does not use")
    exploration: Fraction = setting(0.01, "The chance of a random move. It is 0.1 beforehand")


@dataclass(frozen=True)
class Thresholds:
    high: Amount = setting(0.8, "The use above which a resource grows")
    low: Amount = setting(0.3, "That below which it shrinks")


@dataclass(frozen=True)
class Proportions:
    exponent: Annotated[float, Meta(ge=0, le=5)] = setting(0.8, "Of the need, for cores and disk")
    cache_exponent: Annotated[float, Meta(ge=0, le=5)] = setting(0.2, "The same for the caches")
    threads: Annotated[float, Meta(ge=0, le=100)] = setting(0.5, "For each client")
    keep_alive: Annotated[float, Meta(ge=1, le=21)] = setting(1.0, "Seconds")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    hosts: Annotated[int, Meta(ge=1, le=256)] = setting(1, "With four machines each")
    cores: Annotated[float, Meta(ge=2, le=64)] = setting(8.0, "Of a host, in steps of 0.25")
    memory: Annotated[float, Meta(ge=3072, le=65_536)] = setting(8192.0, "Its MB, in steps of 256")
    clients: tuple[Clients, Clients] = setting(
        (100, 600), "Of an application: the least and the most"
    )
    mix: tuple[Factor, Factor] = setting((0.5, 5.0), "Multiplies each demand: log-uniform")
    spell: Count = setting(100, "Steps between changes of both")
    rates: Floats | None = setting(
        None, "A request-rate file for the clients to follow, its peak at the most", read=rate_table
    )
    step_seconds: Seconds = setting(60.0, "Of that file in a step")
    threads: Annotated[int, Meta(ge=50, le=600)] = setting(150, "Of a web tier, at the start")
    keep_alive: Annotated[float, Meta(ge=1, le=21)] = setting(15.0, "Its seconds, at the start")
    cache: Annotated[float, Meta(ge=256)] = setting(256.0, "MB of a database, at the start")
    think: Seconds = setting(7.0, "Mean seconds between a client's answer and its next request")
    web_demand: Seconds = setting(0.01, "Seconds of one core for a request")
    database_demand: Seconds = setting(0.015, "Likewise")
    disk_demand: Seconds = setting(0.03, "Seconds of the whole disk, where the cache misses")
    sla: Seconds = setting(1.0, "The response time to keep to")
    penalty: Amount = setting(0.5, "For missing it by far")
    noise: Annotated[float, Meta(ge=0, le=0.3)] = setting(
        0.03, "The relative deviation of measurements"
    )
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count = setting(300, "Steps in an episode")

    def __post_init__(self) -> None:
        for key in ("clients", "mix"):
            if getattr(self, key)[0] > getattr(self, key)[1]:
                raise InputError(f"VmTuning, {key}: give the least and then the most.")
        if self.cache > self.memory / 2:
            raise InputError("VmTuning: make cache at most half of memory.")

    def arguments(self) -> dict[str, Any]:
        own = {
            key: np.array(one) if isinstance(one, tuple) else one for key, one in vars(self).items()
        }
        own["has_features"] = own.pop("observe") == "features"
        own["app"] = {key: own.pop(key) for key in _APPLICATION}
        if (table := own.pop("rates")) is not None:
            own |= {"rates": rate_curve(table, 1 / table[:, 1].max()), "is_recorded": True}
        return own

    def like_parts(self) -> Items:
        return Items(in_rows(self.hosts, _SEEN), in_rows(self.hosts, _KNOBS))

    def feature_owners(self) -> Ints | None:
        by_machine = [knobs for _, knobs in machines(self.hosts).values()]
        by_application = np.concatenate(by_machine).reshape(2 * self.hosts, -1)
        return by_application if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        def searching(meaning: str) -> Baseline:
            return Baseline(meaning, parameters=Budget())

        return {
            "static": Baseline("Equal shares, and the settings of the start"),
            "thresholds": Baseline(
                "A resource grows above 80% of use, and shrinks below 30%", parameters=Thresholds()
            ),
            "proportional": Baseline(
                "Everything by the need that the last reading shows", parameters=Proportions()
            ),
            "iballoon": Baseline("Each machine learns what to ask for", parameters=Balloons()),
            "url": Baseline(
                "Q-learning over all settings, from a regression on samples",
                parameters=Moves(curiosity=0.015),
            ),
            "q-learning": Baseline("The same from nothing", parameters=Moves()),
            "cotuner": searching("Nelder-Mead, and then guided Q-learning within its simplex"),
            "nelder-mead": searching("The first alone"),
            "vm-only": searching("CoTuner for the machines alone"),
            "app-only": searching("CoTuner for the applications alone"),
            "alternating": searching("One and then the other"),
            "random-search": searching("Any configuration"),
            "optimum": Baseline("Exhaustive search, for the clients that it knows"),
        }

    def usual_episodes(self) -> int:
        return 10


def machines(hosts: int) -> dict[str, tuple[Ints, Ints]]:
    """By machine: its positions in the observation, and in the action."""
    found = {}
    for host, app, tier in np.ndindex(hosts, 2, 2):
        machine = 2 * app + tier
        own = 12 + 3 * app + np.array([2] if tier else [0, 1])
        knobs = np.append(3 * machine + np.arange(3), own)
        readings = np.append(4 * machine + np.arange(4), 16 + 2 * app + np.arange(2))
        name = f"host{host}_{'database' if tier else 'web'}{app}"
        found[name] = _SEEN * host + np.append(knobs, _KNOBS + readings), _KNOBS * host + knobs
    return found


SYSTEM = system.System(
    "VmTuning",
    "Virtual machines and their applications (iBalloon, URL, CoTuner)",
    Settings(),
    family="machines",
)
