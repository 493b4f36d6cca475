"""What a fitted model remembers of the recording, so that it can say how far to trust it."""

from dataclasses import dataclass, field

from cloudrudder.arrays import Floats
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.correction import LearnedCorrection
from cloudrudder.model.engine.replay import Replay
from cloudrudder.model.fitted.calibration import Calibration, Measurement
from cloudrudder.model.fitted.history import History
from cloudrudder.model.fitted.trend import Trend
from cloudrudder.traces.requests.latency import Latency
from cloudrudder.traces.requests.outcomes import OddReplica


@dataclass(frozen=True)
class BackTest:
    """The last part of the traffic, as predicted by a fit that had not seen it."""

    requests: int
    rate: float
    measured: Latency
    predicted: Latency | None
    holds: bool
    """Whether the p95 is within 10%, or within what the noise of both parts explains."""


@dataclass(frozen=True)
class CorrectionTest:
    """Mean relative errors on recordings that were held out, without a correction and with one."""

    recordings: int
    p95_error: float
    corrected_p95_error: float
    population_error: float
    corrected_population_error: float
    kept: bool
    """Whether both errors fell."""


@dataclass(frozen=True)
class Recording:
    """The traffic that a model was fitted to."""

    requests: int
    seconds: float
    sample_rate: float
    latency: Latency
    """As measured in the busiest stretch that had today's replicas and code."""
    fitted_latency: Latency | None
    """As the model gives it there, before any scaling. None if it is overloaded."""
    utilization: tuple[float, ...]
    """By replica, in the stretch in which it was busiest."""
    alternatives: tuple[tuple[str, ...], ...]
    """Services of which each request calls exactly one, so that they may be pools of one."""
    warnings: tuple[str, ...]
    fluid_latency: Latency | None = None
    rates: tuple[float, ...] = ()
    """Of each recording."""
    arrivals: str = "poisson"
    """Or `recorded`, where they came in bursts."""
    back_test: BackTest | None = None
    correction_test: CorrectionTest | None = None
    timeouts: dict[str, float] = field(default_factory=dict)
    """The time after which requests were given up, by entry. The key of all together is empty."""
    odd: tuple[OddReplica, ...] = ()
    is_rate_known: bool = True
    """False if the traces were sampled, and do not say how."""
    busiest_rate: float = 0.0
    """Of the busiest sustained stretch, which is the model's own rate."""
    other_failures: dict[str, float] = field(default_factory=dict)
    """The share of requests that failed for reasons other than the load, keyed as `timeouts`."""
    trend: Trend | None = None
    failed: float = 0.0
    """The share of requests that failed for any reason, as measured."""
    odd_failures: dict[str, float] = field(default_factory=dict)
    """Like `other_failures`, for odd replicas, were they to refuse all of a service's traffic."""
    hangs: dict[str, dict[str, float]] = field(default_factory=dict)
    """By caller and dependency: the timeout, where the calls that reached it had hung."""
    history: History | None = None
    """None unless it was fitted with metrics."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """An application as one method fitted it. One written by hand has no recording and no draws."""

    application: Application
    recording: Recording | None = None
    draws: Floats | None = None
    """Other fits that the data allows: [draw, (cores, smoothing, speed), replica], as factors."""
    replay: Replay | None = None
    calibration: Calibration | None = None
    correction: LearnedCorrection | None = None
    measurement: Measurement | None = None

    @property
    def has_dynamics(self) -> bool:
        """Whether a term or a correction leaves the stationary point without a closed form."""
        return self.application.has_terms or self.correction is not None


Estimates = dict[str, Estimate]
"""By method. There is always one for `fluid`, which the simulation uses too."""
