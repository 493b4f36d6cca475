"""Dynamic power management, after Y. Tan, W. Liu and Q. Qiu (ICCAD 2009) and Y. Wang, Q. Xie,
A. Ammari and M. Pedram (DAC 2011). The simulator is our own.

Observation: the mode, the requests present, the seconds since the last arrival, and the three gaps
before it.
Action: by slots, to stay, to sleep or to wake. By events, one of the timeouts when the device goes
idle; and when a request finds it asleep, to wake or to wait.
Reward: minus the joules, less `weight` times the seconds that requests wait.
Episode end: terminated once `duration` has passed.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cloudrudder.arrays import Floats, Ints
from cloudrudder.envs import system
from cloudrudder.envs.items import in_rows
from cloudrudder.envs.settings import Amount, Count, Fraction, Positive, setting
from cloudrudder.envs.system import OBSERVED, Baseline, Observed
from cloudrudder.envs.systems.inputs.rates import mean_rate, rate_curve, rate_table
from cloudrudder.errors import InputError

Seconds = Annotated[float, Meta(ge=1e-4, le=1e9)]
Multiple = Annotated[float, Meta(ge=0)]
_POWERS = ("busy_power", "idle_power", "sleep_power")
_CHANGES = ("sleep_time", "sleep_energy", "wake_time", "wake_energy")
_USUAL_RATE = 0.05


@dataclass(frozen=True)
class Fixed:
    multiple: Multiple = setting(1.0, "Of the break-even time. It takes the nearest of timeouts")


@dataclass(frozen=True)
class Constrained:
    latency: Positive | None = setting(None, "Mean seconds to keep to, by a weight of its own")
    least_rate: Fraction | None = setting(None, "Of learning, which falls from 1")


@dataclass(frozen=True)
class Traced:
    discount_rate: Positive = setting(0.01, "A second")
    trace: Fraction = setting(0.3, "λ")
    least_rate: Fraction | None = setting(None, "Of learning, which falls from 1")
    exploration: Fraction | None = setting(None, "The chance of a random action")


@dataclass(frozen=True)
class Adapting:
    factor: Annotated[float, Meta(ge=1, le=1000)] = setting(2.0, "By which the timeout moves")
    least: Positive = setting(0.1, "In break-even times")
    most: Positive = setting(2.0, "Likewise")


@dataclass(frozen=True)
class Averaging:
    memory: Fraction = setting(0.5, "The weight of the average so far, against the latest gap")


@dataclass(frozen=True)
class Experts:
    share: Fraction = setting(0.0, "Of the weights, that is spread evenly again each time")
    kept: Annotated[float, Meta(ge=0.01, le=1)] = setting(0.75, "Of a weight, at a full loss")


@dataclass(frozen=True)
class Leading:
    recent: Amount = setting(0.2, "The weight of the last few gaps, against the long run")
    alike: Amount = setting(0.5, "That of the gaps that followed one like the last")
    patience: Amount = setting(0.2, "Watts of waiting from which it wakes")


@dataclass(frozen=True, eq=False)
class Settings(system.Settings):
    arrivals: Literal["bursts", "poisson", "switching"] = setting("bursts", "Without a file")
    rates: Floats | None = setting(None, "A request-rate file to follow instead", read=rate_table)
    rate: Annotated[float, Meta(ge=1e-9, le=1e4)] | None = setting(
        None, "Mean requests a second: the file's own, or 0.05 for poisson"
    )
    burst_gap: Seconds = setting(0.5, "Mean seconds between a burst's requests")
    burst_end: Fraction = setting(0.1, "The chance that a request is its burst's last")
    lull: Seconds = setting(60.0, "Mean seconds between bursts")
    spell: Seconds = setting(50_000.0, "Seconds of bursts, and then of poisson, when switching")
    weight: Amount = setting(0.5, "Watts for each request that waits")
    decide: Literal["slots", "events"] = setting("slots", "When the policy acts")
    slot: Seconds = setting(0.5, "Seconds in a slot")
    timeouts: Annotated[tuple[Multiple, ...], Meta(min_length=1, max_length=1000)] = setting(
        (0, 0.1, 0.2, 0.5, 1, 2, math.inf), "To choose from by events, in break-even times"
    )
    most_wait: Amount = setting(5.0, "Seconds after which a request wakes it, by events")
    busy_power: Amount = setting(2.15, "Watts")
    idle_power: Amount = setting(0.9, "Watts")
    sleep_power: Amount = setting(0.13, "Watts")
    sleep_time: Seconds = setting(0.6, "Seconds to fall asleep")
    sleep_energy: Amount = setting(2.0, "Joules for that")
    wake_time: Seconds = setting(1.0, "Seconds to wake")
    wake_energy: Amount = setting(5.0, "Joules for that")
    service_time: Seconds = setting(0.05, "Seconds for a request")
    duration: Seconds = setting(100_000.0, "Seconds in an episode")
    observe: Observed = setting("plain", OBSERVED)
    horizon: Count = setting(10**12, "Steps in an episode at most")

    def __post_init__(self) -> None:
        if not self.sleep_power < self.idle_power <= self.busy_power:
            raise InputError(
                "DevicePower: put sleep_power below idle_power, and busy_power at or above it."
            )
        if self.observe == "features" and self.decide != "events":
            raise InputError("DevicePower: observe=features needs decide=events.")
        in_bursts = 1 / (self.burst_gap + self.burst_end * (self.lull - self.burst_gap))
        rates = {
            "bursts": [in_bursts],
            "poisson": [self._rate],
            "switching": [in_bursts, self._rate],
        }
        if (load := max(rates[self._arrivals]) * self.service_time) >= 1:
            raise InputError(
                f"DevicePower: the device would be busy {load:.0%} of the time, so its queue "
                "would grow without end. Lower rate or service_time."
            )

    @property
    def _arrivals(self) -> str:
        return self.arrivals if self.rates is None else "poisson"

    @property
    def _rate(self) -> float:
        return self.rate or (_USUAL_RATE if self.rates is None else mean_rate(self.rates))

    def arguments(self) -> dict[str, Any]:
        table = np.array([[0.0, 1], [1, 1]]) if self.rates is None else self.rates
        bursts = ("burst_gap", "burst_end", "lull", "spell")
        return self.pick(*bursts, "weight", "slot", "most_wait", "duration", "horizon") | {
            "device": self.pick(*_POWERS, *_CHANGES, "service_time"),
            "arrivals": self._arrivals,
            "rates": rate_curve(table, self._rate / mean_rate(table)),
            "by_events": self.decide == "events",
            "has_features": self.observe == "features",
            "timeouts": np.array(self.timeouts, float),
        }

    def feature_owners(self) -> Ints | None:
        return in_rows(max(len(self.timeouts), 2), 1) if self.observe == "features" else None

    def baselines(self) -> dict[str, Baseline]:
        def deciding(by: str, meaning: str, parameters: Any = None) -> Baseline:
            needed = {"decide": by} | ({"observe": "plain"} if by == "slots" else {})
            return Baseline(meaning, settings=needed, parameters=parameters)

        return {
            "timeout": deciding("events", "Sleeps after a fixed time: break-even", Fixed()),
            "always-on": deciding("events", "Never sleeps"),
            "sleep-at-once": deciding("events", "Sleeps whenever it is idle"),
            "adaptive-timeout": deciding(
                "events", "Halved after a sleep that paid, else doubled", Adapting()
            ),
            "predictor": deciding(
                "events", "Sleeps at once if the gaps of late were long", Averaging()
            ),
            "expert-based": deciding(
                "events", "Draws one of those by multiplicative weights", Experts()
            ),
            "tracking-experts": deciding(
                "events", "The same, with weights that can recover", Experts(share=0.002)
            ),
            "leader": Baseline(
                "The timeout that would have done best, and cheap requests wait",
                settings={"decide": "events", "observe": "features"},
                parameters=Leading(),
            ),
            "oracle": deciding("events", "Knows each gap"),
            "adaptive-dpm": deciding("slots", "Q-learning by slots", Constrained()),
            "near-optimal-dpm": deciding("events", "TD(λ) with a naive Bayes predictor", Traced()),
        }

    def usual_episodes(self) -> int:
        return 10


SYSTEM = system.System(
    "DevicePower",
    "When a device sleeps (dynamic power management)",
    Settings(),
    terminates=True,
    family="power",
    views=("observe", "decide"),
)
