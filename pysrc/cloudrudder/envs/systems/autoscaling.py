"""Proactive autoscaling: chapter 7 of A. Heimerson, "Learning to Control the Cloud" (Lund, 2023).

Observation: every service's replicas and then every utilisation, at the step before and at this
one. Replicas are scaled to -1..1, and a utilisation u is 2u - 1.
Action: a number in -1..1 for each service, which is scaled to its replica count and rounded.
Reward: the value of the requests that finish in time, less the cost of the replicas.
Episode end: truncated at `horizon`.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Floats, Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import Items, in_lists
from cloudrudder.envs.settings import Amount, Count, Finite, Fraction, Positive, Whole, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.envs.systems.inputs.rates import rate_curve, rate_table
from cloudrudder.errors import InputError

Few = Annotated[int, Meta(ge=0, le=10_000)]
Some = Annotated[int, Meta(ge=1, le=10_000)]
_DAYS, _USUAL_HORIZON = 50, 10_000

# An action pays within three steps, so a longer view adds only the noise of later arrivals. And
# exploration must begin wider than one replica, or the rounding hides every gradient.
_SAC = {
    "steps": 640_000,
    "copies": 256,
    "steps_per_update": 32,
    "batch_size": 512,
    "warmup": 20_000,
    "critic_hidden": (64, 64, 64),
    "learning_rate": 0.003,
    "discount": 0.8,
    "tau": 0.05,
    "reward_scale": 0.2,
    "target_entropy": -1,
    "entropy_fall": 5,
}
_PPO = {
    "steps": 4_000_000,
    "copies": 256,
    "rollout": 32,
    "batch_size": 1024,
    "epochs": 4,
    "learning_rate": 0.003,
    "discount": 0.8,
    "trace": 0.8,
}


class Workload(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    path: Annotated[tuple[Some, ...], Meta(min_length=1)]
    rate: tuple[Few, Few]
    changes: tuple[tuple[Count, Few, Few], ...] = ()
    """Rows of a step, and the range of the rate from then on."""
    service_time: Positive | tuple[Positive, ...] | None = None
    deadline: Positive | None = None
    value: Amount | None = None


def _scenario(name: str, day: int) -> tuple[Workload, ...]:
    if name == "single":
        return (Workload((1, 2, 3), (0, 3)),)
    if name == "double":
        return Workload((1, 2, 4), (0, 4)), Workload((1, 3, 4), (0, 2))
    return (
        Workload((1, 2, 4), (0, 8), ((20 * day, 0, 4),)),
        Workload((1, 3, 4), (0, 2)),
        Workload((1, 3, 2), (0, 0), ((35 * day, 0, 2),)),
    )


@dataclass(frozen=True)
class Spare:
    spare: Few = setting(1, "Replicas at each workload's first service")


@dataclass(frozen=True)
class Thresholds:
    high: Amount = setting(0.8, "The utilisation above which it adds a replica")
    low: Amount = setting(0.5, "That below which it removes one")


@dataclass(frozen=True)
class Target:
    target: Annotated[float, Meta(ge=0.01, le=1)] = setting(0.8, "The utilisation to keep to")
    tolerance: Amount = setting(0.1, "Of the ratio to that, within which it does nothing")
    window: Count = setting(60, "Steps for which a recommendation keeps it from scaling down")


@dataclass(frozen=True)
class PeriodicTarget(Target):
    period: Count = setting(15, "Steps between decisions")


@dataclass(frozen=True)
class Forecast:
    smoothing: Fraction = setting(0.4, "The weight of the last step in the rate that it expects")
    reserve: Amount = setting(1.0, "Deviations of that rate, on top of it")
    spare: Finite = setting(0.5, "Further replicas")
    drain: Amount = setting(0.5, "Replicas for each request that waits")
    hold: Annotated[float, Meta(ge=0, le=1000)] = setting(
        1.0, "For how long it keeps a replica, in the time that a restart takes"
    )


@dataclass(frozen=True)
class Fixed:
    factor: Annotated[float, Meta(ge=0, le=1000)] = setting(1.5, "Times a service's usual work")
    spare: Annotated[float, Meta(ge=0, le=1000)] = setting(1.0, "Further replicas")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    scenario: Literal["single", "double", "changing"] = setting("double", "The thesis's workloads")
    workloads: tuple[Workload, ...] = setting(
        (), "Your own in their place, such as [{path = [1, 2], rate = [0, 3]}]"
    )
    load: Literal["walk", "constant", "sinusoid"] = setting("walk", "How a rate moves in its range")
    rates: Floats | None = setting(
        None,
        "A request-rate file to follow instead, its peak at the top of each range",
        read=rate_table,
    )
    rate_scale: Annotated[float, Meta(ge=0, le=1000)] = setting(1.0, "Multiplies every rate")
    arrivals: Literal["even", "poisson"] = setting("even", "How many arrive at a rate")
    change_chance: Fraction = setting(0.1, "That a walk draws a new rate in a step")
    day: Count = setting(86_400, "Steps in a day of `changing`, and in a sinusoid's period")
    service_time: Positive = setting(1.0, "Seconds of work at each hop")
    deadline: Positive = setting(3.5, "Seconds within which a request earns its value")
    value: Amount = setting(8.0, "Of a request that is in time")
    cost: Amount | tuple[Amount, ...] = setting(
        0.5, "Of a replica for a step, or a list by service"
    )
    min_replicas: Some = setting(1, "Of a service, and what it starts with")
    max_replicas: Some = setting(10, "Of a service")
    boot: Count = setting(1, "Steps until a new replica works")
    shutdown: Whole = setting(0, "Steps for which a removed replica is still billed")
    waiting_places: Few = setting(5, "Of a service. Further requests are dropped")
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count | None = setting(None, "Steps in an episode: 10,000, or 50 days of `changing`")

    def __post_init__(self) -> None:
        if self.min_replicas >= self.max_replicas:
            raise InputError("Autoscaling: make max_replicas greater than min_replicas.")
        for number, one in enumerate(self._workloads):
            place, steps = f"Autoscaling, workloads[{number}]", [row[0] for row in one.changes]
            if any(row[-2] > row[-1] for row in (one.rate, *one.changes)):
                raise InputError(f"{place}: give each range of rates as its low and then its high.")
            if steps != sorted(set(steps)):
                raise InputError(f"{place}: list its changes by rising step.")
            if isinstance(one.service_time, tuple) and len(one.service_time) != len(one.path):
                raise InputError(f"{place}: give one service_time, or one for each hop.")
        if isinstance(self.cost, tuple) and len(self.cost) != self._services:
            raise InputError(
                f"Autoscaling, cost: give one, or one for each of {self._services} services."
            )

    @property
    def _workloads(self) -> tuple[Workload, ...]:
        return self.workloads or _scenario(self.scenario, self.day)

    @property
    def _services(self) -> int:
        return max(max(one.path) for one in self._workloads)

    @property
    def _horizon(self) -> int:
        is_changing = self.scenario == "changing" and not self.workloads
        return self.horizon or (_DAYS * self.day if is_changing else _USUAL_HORIZON)

    def arguments(self) -> dict[str, Any]:
        same = ("min_replicas", "max_replicas", "boot", "shutdown", "waiting_places", "load")
        arguments = self.pick(*same, "change_chance", "rate_scale") | {
            "workloads": [self._workload(one) for one in self._workloads],
            "costs": np.broadcast_to(self.cost, self._services).astype(float),
            "period": float(self.day),
            "is_poisson": self.arrivals == "poisson",
            "has_features": self.observe == "features",
            "horizon": self._horizon,
        }
        if self.rates is None:
            return arguments
        ends, rates = rate_curve(self.rates)["times"][1:], self.rates[:, 1]
        return arguments | {"load": "recorded", "ends": ends, "levels": rates / rates.max()}

    def _workload(self, one: Workload) -> dict[str, Any]:
        starts, lows, highs = np.array([(0, *one.rate), *one.changes]).T
        seconds = np.broadcast_to(one.service_time or self.service_time, len(one.path))
        return {
            "path": np.array(one.path),
            "starts": starts,
            "lows": lows,
            "highs": highs,
            "service_times": seconds.astype(float),
            "deadline": one.deadline or self.deadline,
            "value": self.value if one.value is None else one.value,
        }

    def like_parts(self) -> Items:
        count, paths = self._services, [np.array(one.path) - 1 for one in self._workloads]
        links = sorted({link for path in paths for link in pairwise(path.tolist())})
        is_entry = np.isin(np.arange(count), [path[0] for path in paths])
        pairs = np.array(links, np.int64).reshape(-1, 2)
        return Items(in_lists(count, 4), in_lists(count, 1), is_entry[:, None].astype(float), pairs)

    def feature_owners(self) -> Ints | None:
        return in_lists(self._services, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        rows = {
            "oracle": ("Knows each request's path, and boots a replica a hop ahead of it", Spare()),
            "threshold": ("One more above a utilisation of 0.8, one fewer below 0.5", Thresholds()),
            "hpa-thesis": ("The thesis's HPA: every step, with a window of 60 s", Target()),
            "hpa-thesis-300": (
                "The same with 300 s, as in the thesis's published runs",
                Target(window=300),
            ),
            "hpa": (
                "Kubernetes' HPA with its defaults and a target of 0.8",
                PeriodicTarget(window=300),
            ),
            "feed-forward": ("For what is on its way, or else for a forecast of it", Forecast()),
            "constant": ("The same counts all the time", Fixed()),
        }
        return {name: Baseline(meaning, parameters=own) for name, (meaning, own) in rows.items()}

    def tuning(self) -> dict[str, dict[str, Any]]:
        return {"sac": _SAC, "ppo": _PPO, "mixed-ppo": _PPO}

    def usual_episodes(self) -> int:
        return min(max(2_000_000 // self._horizon, 5), 1000)

    def variant(self) -> str:
        return self.scenario

    def turning_points(self) -> list[int]:
        return sorted({row[0] for one in self._workloads for row in one.changes})


SYSTEM = system.System(
    "Autoscaling",
    "Replica counts for chains of microservices (thesis 7)",
    Settings(),
    changeable=("rate_scale", "cost", "value", "deadline", "service_time", "change_chance"),
    family="services",
)
