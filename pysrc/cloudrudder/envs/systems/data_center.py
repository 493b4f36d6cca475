"""Load placement and cooling: chapter 5 of A. Heimerson, "Learning to Control the Cloud" (2023).

Observation: every server's outlet temperature, every load, and the waiting job's load and duration.
Action: `choices` has the job's server. `values` has the cooler's supply temperature and its flow.
Reward: minus the price of the cooling's energy, and the penalties for a dropped job and hot inlets.
Episode end: truncated at `horizon`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from cloudrudder.arrays import Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import Items, in_lists
from cloudrudder.envs.settings import Amount, Count, Fraction, Positive, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.errors import InputError

Celsius = Annotated[float, Meta(ge=-90, le=100)]
Duration = Annotated[int, Meta(ge=1, le=10**6)]

SHARED_PPO = {
    "steps": 2_000_000,
    "copies": 128,
    "rollout": 32,
    "batch_size": 1024,
    "epochs": 4,
    "learning_rate": 0.003,
}
# All servers are scored by the same weights. With weights of their own, the policy learns to
# spread jobs by chance, and its likeliest choice may stay on one full server.
_PPO = SHARED_PPO | {
    "hidden": (),
    "critic_hidden": (16,),
    "shared": True,
    "discount": 0.8,
    "trace": 0.8,
}


@dataclass(frozen=True)
class FixedCooling:
    supply: Annotated[float, Meta(ge=18, le=27)] = setting(22.0, "°C")
    flow: Fraction = setting(0.8, "As a part of the most")


@dataclass(frozen=True)
class MatchedCooling:
    margin: Amount = setting(0.1, "Kelvin by which the supply stays under the limit")
    flow: Amount = setting(1.0, "As a multiple of what the servers draw")


@dataclass(frozen=True)
class SharedSettings(system.Settings):
    """Those of both data centres."""

    job_load: Positive = setting(20.0, "Watts that a job adds to its server")
    job_duration: Duration = setting(400, "Seconds")
    job_chance: Fraction = setting(1.0, "That one arrives in a step")
    idle_load: Amount = setting(50.0, "Watts of a server without jobs")
    max_load: Positive = setting(400.0, "A job that would take its server over this is dropped")
    limit: Celsius = setting(27.0, "°C at a server's inlet")
    energy_price: Amount = setting(1e-5, "Of a joule of cooling")

    def __post_init__(self) -> None:
        if self.idle_load + self.job_load > self.max_load:
            raise InputError(
                "max_load: no job fits a server. Make it idle_load plus job_load or more."
            )

    def shared_arguments(self) -> dict[str, Any]:
        own = {key: getattr(self, f"job_{key}") for key in ("load", "duration", "chance")}
        jobs = own | {"idle_load": self.idle_load, "max_load": self.max_load}
        return {"jobs": jobs, "limit": self.limit, "energy_price": self.energy_price}


@dataclass(frozen=True)
class Settings(SharedSettings):
    servers: Annotated[int, Meta(ge=1, le=10_000)] = setting(40, "In the room")
    outdoors: Celsius = setting(20.0, "°C. A warmer supply needs no compressor")
    min_flow: Positive = setting(0.1, "Of the cooler, in m³/s")
    max_flow: Positive = setting(2.1, "The same")
    cooler_fan: Amount = setting(1323.0, "Watts at max_flow")
    compressor: Literal["outdoors", "intake"] = setting(
        "outdoors", "What it cools the supply down from, as in the thesis's text or its code"
    )
    drop_penalty: Amount = setting(10.0, "Of a dropped job")
    heat_penalty: Amount = setting(0.1, "Of a server over the limit, for a step")
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count = setting(6000, "Steps in an episode")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_flow >= self.max_flow:
            raise InputError("DataCenter: make max_flow greater than min_flow.")

    def arguments(self) -> dict[str, Any]:
        same = ("servers", "outdoors", "min_flow", "max_flow", "cooler_fan", "horizon")
        own = self.pick(*same, "drop_penalty", "heat_penalty")
        own |= {
            "chills_intake": self.compressor == "intake",
            "has_features": self.observe == "features",
        }
        return self.shared_arguments() | own

    def like_parts(self) -> Items:
        return Items(in_lists(self.servers, 2), in_lists(self.servers, 1))

    def feature_owners(self) -> Ints | None:
        return in_lists(self.servers, 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        return {
            "thesis": Baseline(
                "The least loaded server; a supply of 22 °C at 80% of the most flow",
                parameters=FixedCooling(),
            ),
            "tuned": Baseline(
                "The same server; a supply as warm as outdoors, as much as they draw",
                parameters=MatchedCooling(),
            ),
            "matched": Baseline(
                "The same, for what the servers are about to draw",
                parameters=MatchedCooling(margin=0.001),
            ),
        }

    def tuning(self) -> dict[str, dict[str, Any]]:
        return {"mixed-ppo": _PPO}


SYSTEM = system.System(
    "DataCenter",
    "Load placement and cooling in a well-mixed room (thesis 5)",
    Settings(),
    changeable=("outdoors", "job_chance", "limit", "energy_price", "drop_penalty", "heat_penalty"),
    family="cooling",
)
