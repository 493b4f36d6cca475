"""What a fitted model remembers of the recording, so that it can say how far to trust it."""

from dataclasses import dataclass

from cloudrudder.arrays import Floats
from cloudrudder.model.application import Application
from cloudrudder.traces.latency import Latency


@dataclass(frozen=True)
class Recording:
    """The traffic that a model was fitted to."""

    requests: int
    seconds: float
    sample_rate: float
    latency: Latency
    """As measured."""
    fitted_latency: Latency | None
    """As the model gives it at the recorded setting. None if it is overloaded there."""
    utilization: tuple[float, ...]
    """By replica."""
    alternatives: tuple[tuple[str, ...], ...]
    """Services of which each request calls exactly one, so that they may be pools of one."""
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Estimate:
    """An application as one method fitted it. One written by hand has no recording and no draws."""

    application: Application
    recording: Recording | None = None
    draws: Floats | None = None
    """Other fits that the data allows: [draw, (cores, smoothing, speed), replica], as factors."""


Estimates = dict[str, Estimate]
"""By method. There is always one for `fluid`, which serves where another has none of its own."""
