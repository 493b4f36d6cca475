"""After the hierarchical manager of N. Liu and others, ICDCS 2017. The simulator is our own.

Observation: for each server the processor, memory and disk that its jobs claim, and whether it is
awake. Then the job's three demands, its duration over the longest, and the last gap in 1,000 s.
Action: a server. With `must_fit`, those without room are masked while any has some.
Reward: minus the cost until the next job, in megajoules.
Episode end: terminated with the last job, whose reward takes in all that is left to run.

With `local="chosen"`, a server that goes idle is a step too, whose action is its timeout. The
observation then ends with that server from 1, or 0; its cost since it last chose; and the gaps
between its last 35 jobs, in break-even times.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Floats, Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import Items, in_rows
from cloudrudder.envs.settings import Amount, Count, Finite, Whole, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.envs.systems.inputs.rates import mean_rate, rate_curve, rate_table
from cloudrudder.errors import InputError

Seconds = Annotated[float, Meta(ge=1e-3, le=1e9)]
Share = Annotated[float, Meta(ge=1e-4, le=1)]
SERVER_FEATURES, GAP_UNIT, TIMEOUTS = 4, 1000, 6
_MACHINE = ("idle_power", "peak_power", "sleep_power", "change_power", "sleep_time", "wake_time")
_HOURS = np.arange(24)
_DAY = np.column_stack([3600.0 * _HOURS, 1 - 0.6 * np.cos(2 * np.pi * _HOURS / 24)])


@dataclass(frozen=True)
class Extension:
    extension: Finite = setting(2.0, "The weight of each hour that the job keeps a server on for")
    slack: Finite = setting(0.0, "That of each hour that the server would run on after it")
    spread: Finite = setting(0.5, "That of the difference among its three claims")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    servers: Annotated[int, Meta(ge=1, le=10_000)] = setting(30, "In the cluster")
    jobs: Count = setting(20_000, "In an episode")
    utilization: Annotated[float, Meta(ge=1e-4, lt=1)] = setting(
        0.2, "Of all processors, on average"
    )
    rates: Floats | None = setting(
        None, "A request-rate file whose shape arrivals follow. Else a daily wave", read=rate_table
    )
    durations: tuple[Seconds, Seconds] = setting(
        (60.0, 7200.0), "Of a job: log-uniform, in seconds"
    )
    demands: tuple[Share, Share] = setting(
        (0.02, 0.25), "Of each resource: uniform, as shares of a server"
    )
    local: Literal["timeout", "learned", "always-on", "chosen"] = setting(
        "timeout", "When an idle server sleeps"
    )
    timeout: Amount = setting(60.0, "Seconds")
    local_training: Whole = setting(400_000, "Jobs that the learned local tier has met beforehand")
    must_fit: bool = setting(True, "Mask servers where the job would have to queue")
    weight: Amount = setting(100.0, "Watts for each job that waits")
    hot_weight: Amount = setting(2.0, "Watts for a full processor, from none at 90%")
    idle_power: Amount = setting(87.0, "Watts")
    peak_power: Amount = setting(145.0, "Watts")
    sleep_power: Amount = setting(0.0, "Watts")
    change_power: Amount = setting(145.0, "Watts while it falls asleep or wakes")
    sleep_time: Seconds = setting(30.0, "Seconds to fall asleep")
    wake_time: Seconds = setting(30.0, "Seconds to wake")
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count | None = setting(None, "Steps in an episode at most")

    def __post_init__(self) -> None:
        if not self.sleep_power < self.idle_power <= self.peak_power:
            raise InputError(
                "ClusterPower: put sleep_power below idle_power, and peak_power at or above it."
            )
        if self.observe == "features" and self.local == "chosen":
            raise InputError("ClusterPower: features are for placing jobs. Use another local.")
        for key in ("durations", "demands"):
            if getattr(self, key)[0] > getattr(self, key)[1]:
                raise InputError(f"ClusterPower, {key}: give the least and then the most.")

    def arguments(self) -> dict[str, Any]:
        (short, long), table = self.durations, _DAY if self.rates is None else self.rates
        duration = (long - short) / math.log(long / short) if long > short else long
        rate = self.utilization * self.servers / (duration * np.mean(self.demands))
        same = ("servers", "jobs", "must_fit", "weight", "hot_weight", "local_training")
        return self.pick(*same) | {
            "machine": self.pick(*_MACHINE),
            "rates": rate_curve(table, float(rate / mean_rate(table))),
            "durations": np.array(self.durations, float),
            "demands": np.array(self.demands, float),
            "timeout": math.inf if self.local == "always-on" else self.timeout,
            "learns_timeouts": self.local == "learned",
            "asks_timeouts": self.local == "chosen",
            "has_features": self.observe == "features",
            "horizon": self.horizon or self.jobs * (2 if self.local == "chosen" else 1),
        }

    def like_parts(self) -> Items | None:
        if self.local == "chosen":
            return None
        return Items(in_rows(self.servers, SERVER_FEATURES), in_rows(self.servers, 1))

    def feature_owners(self) -> Ints | None:
        return in_rows(self.servers, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        def in_turn(meaning: str, **own: Any) -> Baseline:
            return Baseline(meaning, "round_robin", settings={"must_fit": False} | own)

        return {
            "round-robin": in_turn("Each server in turn, and all are always on", local="always-on"),
            **{
                f"round-robin-{timeout}": in_turn(
                    f"They sleep after {timeout} s", local="timeout", timeout=timeout
                )
                for timeout in (30, 60, 90)
            },
            "best-fit": Baseline("The fullest server that has room"),
            "first-fit": Baseline("The first that has room"),
            "least-extension": Baseline(
                "A full one that will be on for that long anyway", parameters=Extension()
            ),
        }

    def tuning(self) -> dict[str, dict[str, Any]]:
        return {} if self.local == "chosen" else {"global-tier": {}}

    def usual_episodes(self) -> int:
        return 10


def placing_width(servers: int) -> int:
    """Of the observation, without what a server that chooses sees."""
    return SERVER_FEATURES * servers + 5


SYSTEM = system.System(
    "ClusterPower",
    "Where jobs run, and when servers sleep",
    Settings(),
    terminates=True,
    family="power",
)
