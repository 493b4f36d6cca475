"""After AuTO: L. Chen, J. Lingys, K. Chen and F. Liu, SIGCOMM 2018. The simulator is our own.

Observation: for thresholds, the last 100 flows that ended, as a list or a histogram of sizes. For
long flows, the eleven oldest under way and the last ten that ended. All are within 0..1.
Action: three numbers for the thresholds; and for each of those long flows a queue, a rate limit
and a spine. `control` may leave either part out.
Reward: by default, an estimate of minus the mean slowdown, from the waiting in the period.
Episode end: truncated at `horizon`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Floats, Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import in_rows
from cloudrudder.envs.settings import Count, Fraction, setting
from cloudrudder.envs.system import Baseline
from cloudrudder.envs.systems.inputs.flow_sizes import (
    Workloads,
    read_workloads,
    stored_workloads,
    tables_of,
)
from cloudrudder.errors import InputError

Seconds = Annotated[float, Meta(ge=1e-4, le=10**6)]
Bytes = Annotated[float, Meta(ge=1, le=1e15)]
LONG_SLOTS, FLOW_FEATURES = 11, 8
"""A long flow has one more feature for each spine."""
_QUEUES_AND_LIMITS = 8
_LEAST_THRESHOLD, _THRESHOLD_DECADES = 100, (5, 3, 3)
# Thresholds hardly outlast their period, and their effect is small beside the flows' own noise.
_DDPG = {
    "steps": 30_000,
    "discount": 0.0,
    "normalize": False,
    "learning_rate": 0.003,
    "batch_size": 512,
    "warmup": 5000,
    "noise": 0.4,
}


def thresholds_of(values: Floats) -> Floats:
    """The bytes that an action's numbers stand for."""
    return np.asarray(_LEAST_THRESHOLD * 10 ** np.cumsum((values + 1) / 2 * _THRESHOLD_DECADES, -1))


@dataclass(frozen=True)
class Search:
    workload: Annotated[int, Meta(ge=-1, le=1000)] = setting(
        0,
        "The one of sizes that they are for, from 1. With 0 each in its turn, with -1 all at once",
    )
    flows: Annotated[int, Meta(ge=100, le=10**7)] = setting(
        4000, "In each simulation of the search"
    )


@dataclass(frozen=True)
class Cuts:
    shares: tuple[Fraction, Fraction, Fraction] = setting(
        (0.25, 0.5, 0.75), "Of the flows, that are smaller than each threshold"
    )

    def __post_init__(self) -> None:
        if sorted(self.shares) != list(self.shares):
            raise InputError("shares: give them in rising order.")


@dataclass(frozen=True)
class Ages:
    first: Bytes = setting(1e5, "The first threshold")
    ratio: Annotated[float, Meta(ge=1, le=1000)] = setting(3.0, "Of each other to the one before")
    young: Bytes = setting(8e6, "Sent, up to which a long flow is a queue higher")
    aging: Annotated[float, Meta(ge=1, le=1e6)] = setting(
        3.0, "Up to young / aging it is two higher"
    )


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    sizes: Workloads | str = setting(
        "web-search",
        "web-search, data-mining or a file of bytes,cdf. Several take turns",
        read=read_workloads,
        store=stored_workloads,
    )
    spell: Seconds = setting(10.0, "Seconds of each turn")
    load: Annotated[float, Meta(gt=0.001, lt=1)] = setting(0.6, "Of the hosts' links")
    hosts: Annotated[int, Meta(ge=2, le=1024)] = setting(32, "In all racks together")
    racks: Annotated[int, Meta(ge=1, le=1024)] = setting(4, "With equally many hosts each")
    spines: Annotated[int, Meta(ge=1, le=64)] = setting(2, "Paths between two racks")
    gigabits: Annotated[float, Meta(ge=0.001, le=1000)] = setting(1.0, "A second, on a host's link")
    oversubscription: Annotated[float, Meta(ge=0.01, le=100)] = setting(
        1.0, "A rack's hosts over its uplinks"
    )
    control: Literal["both", "thresholds", "long-flows"] = setting("both", "What an action sets")
    thresholds: tuple[Bytes, Bytes, Bytes] = setting(
        (1e4, 1e5, 1e6), "Bytes, until an action sets them"
    )
    discipline: Literal["feedback", "size", "fair", "remaining", "central"] = setting(
        "feedback", "How flows are queued"
    )
    period: Seconds = setting(0.1, "Seconds in a step")
    delay: Annotated[float, Meta(ge=0, le=3600)] = setting(
        0.01, "Seconds until a decision takes effect"
    )
    observe: Literal["histogram", "flows", "features"] = setting(
        "histogram", "The flows that have ended as one of the first two, or a row for each long one"
    )
    objective: Literal["slowdown", "completion", "throughput"] = setting(
        "slowdown", "What is rewarded"
    )
    horizon: Count = setting(50, "Steps in an episode")

    def __post_init__(self) -> None:
        if self.observe == "features" and self.control == "thresholds":
            raise InputError("FlowScheduling: features are of long flows. Use another control.")
        if self.hosts % self.racks:
            raise InputError("FlowScheduling: make hosts a multiple of racks.")
        if np.any(np.diff(self.thresholds) < 0):
            raise InputError("FlowScheduling: give the thresholds in rising order.")
        crossing = (self.hosts - self.hosts / self.racks) / (self.hosts - 1)
        if (uplinks := self.load * crossing * self.oversubscription) >= 1:
            raise InputError(
                f"FlowScheduling: the uplinks' load would be {uplinks:.0%}, so flows would pile up "
                "without end. Lower load or oversubscription."
            )

    def arguments(self) -> dict[str, Any]:
        fabric = self.pick("hosts", "racks", "spines", "oversubscription")
        same = ("spell", "load", "period", "delay", "discipline", "objective", "horizon")
        return self.pick(*same) | {
            "fabric": fabric | {"rate": self.gigabits * 1e9 / 8},
            "workloads": [{"bytes": one[:, 0], "cdf": one[:, 1]} for one in tables_of(self.sizes)],
            "thresholds": np.array(self.thresholds, float),
            "sets_thresholds": self.control != "long-flows",
            "steers_long_flows": self.control != "thresholds",
            "sees_histogram": self.observe == "histogram",
            "has_features": self.observe == "features",
        }

    def feature_owners(self) -> Ints | None:
        return (
            in_rows(LONG_SLOTS, _QUEUES_AND_LIMITS + self.spines)
            if self.observe == "features"
            else None
        )

    def baselines(self) -> dict[str, Baseline]:
        def queued(
            discipline: str, meaning: str, native: str = "given", own: Any = None
        ) -> Baseline:
            return Baseline(meaning, native, settings={"discipline": discipline}, parameters=own)

        found = {"fair": queued("fair", "One queue for all")}
        if self.control != "long-flows":
            found |= {
                "quantized-las": Baseline(
                    "Thresholds at the quartiles of the sizes", "quartiles", parameters=Cuts()
                ),
                "quantized-sjf": queued(
                    "size", "The same cuts, on sizes that it knows", "quartiles", Cuts()
                ),
                "pias": Baseline(
                    "Thresholds that are searched for the workload", parameters=Search()
                ),
            }
        found["given"] = Baseline("The setting's thresholds, and hashed paths")
        if self.control != "thresholds":
            found["balanced"] = Baseline("Those, and long flows on the emptiest spine")
            found["aging"] = Baseline(
                "The same with thresholds of its own, and young long flows first", parameters=Ages()
            )
        return found | {
            "central": queued("central", "The least remaining first, once the delay has passed"),
            "srpt": queued("remaining", "The least remaining first, at once: the yardstick"),
        }

    def tuning(self) -> dict[str, dict[str, Any]]:
        if self.control == "thresholds":
            return {"ddpg": _DDPG}
        return {"auto" if self.control == "both" else "long-flows": {}}

    def usual_episodes(self) -> int:
        return 8


SYSTEM = system.System(
    "FlowScheduling",
    "Queues and paths for data-centre flows (AuTO)",
    Settings(),
    family="networks",
    views=("observe", "control", "thresholds"),
)
