"""What the recording measured, and the factors that bring the simulation into line with it."""

from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.answers import FIGURES, MEAN, NORMAL_95, Questions
from cloudrudder.model.fitted.trend import DOUBT, Trend
from cloudrudder.traces.requests.latency import LEVELS

_PERCENTILES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 60, 70, 80, 85, 90, 93, 95, 97, 98, 99)
_LEVELS = np.array([*_PERCENTILES, 99.3, 99.5, 99.7, 99.8, 99.9]) / 100
_FEWEST_BEYOND = 2


@dataclass(frozen=True, eq=False)
class Measurement:
    levels: Floats
    seconds: Floats
    """A row for all entries, then one for each. NaN where too few requests lie beyond a level."""
    load: Floats
    """The requests a second that each replica was sent."""
    algorithms: tuple[str, ...]
    """By service."""

    @classmethod
    def of(cls, application: Application, latencies: Floats, entries: Ints) -> "Measurement":
        """`entries` numbers each request's entry, from 1."""
        series = [latencies[entries == n + 1] for n in range(len(application.entries))]
        seconds = np.array([_quantiles(one) for one in (latencies, *series)])
        return cls(_LEVELS, seconds, _load(application), _algorithms(application))

    def is_of(self, application: Application) -> bool:
        """Whether it still has the rate, replicas, weights and balancers that were measured."""
        load = _load(application)
        return (
            load.shape == self.load.shape
            and np.allclose(load, self.load)
            and _algorithms(application) == tuple(self.algorithms)
        )


def _quantiles(latencies: Floats) -> Floats:
    """Nearest-rank, as all measured percentiles are."""
    ranks = np.ceil(_LEVELS * len(latencies) - 1e-9).astype(int) - 1
    known = np.minimum(ranks, len(latencies) - 1 - ranks) >= _FEWEST_BEYOND
    seconds = np.full(len(_LEVELS), np.nan)
    seconds[known] = np.sort(latencies)[ranks[known]]
    return seconds


def _load(application: Application) -> Floats:
    return application.replica_rates(application.rate, np.array(application.shares))


def _algorithms(application: Application) -> tuple[str, ...]:
    return tuple(application.balancer(one).algorithm for one in application.names.services)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Each array has a value for each of the `standard_questions`."""

    simulated: Floats
    """At the recorded setting, before scaling."""
    log_factors: Floats
    errors: Floats
    """The standard error of each measured figure's logarithm, and what the back-test missed."""

    @classmethod
    def fit(
        cls, simulated: Floats, measured: Floats, errors: Floats, trend: Trend
    ) -> "Calibration":
        """A miss that the recording's own noise could explain is mostly left alone."""
        miss = np.log(np.maximum(measured, 1e-6) / np.maximum(simulated, 1e-6))
        misses = np.nan_to_num(miss).reshape(-1, len(FIGURES))
        noise = np.nan_to_num(errors, nan=1.0).reshape(misses.shape)
        whole = _beyond_noise(misses[0], noise[0])
        if any(trend.slopes):  # a model that is known to lack contention is not low by luck
            whole = np.maximum(whole, misses[0])
        # One entry's factor departs from that of all only as far as its own requests show.
        factors = np.tile(whole, (len(misses), 1))
        factors[1:] += _beyond_noise(misses[1:] - factors[1:], noise[1:])
        return cls(simulated, factors.ravel(), noise.ravel())

    def as_doubt(self) -> "Calibration":
        """Where the miss may be the comparison's, it widens the interval and corrects nothing."""
        return replace(self.widened(self.log_factors), log_factors=np.zeros_like(self.errors))

    def widened(self, errors: Floats | float) -> "Calibration":
        """By a further standard error: for all, by figure or by question."""
        return replace(self, errors=np.hypot(self.errors, np.resize(errors, len(self.errors))))

    def measurement_errors(self, questions: Questions) -> Floats:
        return _interpolated(self.errors, questions)

    def factors_at(
        self, questions: Questions, standard: Floats, trend: Trend | None, load: float
    ) -> Floats:
        """At a load where the simulation gives the standard figures as `standard`."""
        logs = self._carried(standard, trend)
        if trend:
            logs = logs + np.resize(trend.log_factors(load), len(logs))
        return np.exp(_interpolated(logs, questions))

    def errors_at(
        self, questions: Questions, standard: Floats, trend: Trend | None, load: float
    ) -> Floats:
        """Two rows: the standard errors of the logarithms there, downwards and upwards."""
        change = np.log(np.maximum(standard, 1e-9) / np.maximum(self.simulated, 1e-9))
        errors = np.hypot(self.errors, (trend.doubt if trend else DOUBT) * change)
        # The interval also holds what a miss in proportion to the latency would give.
        rest = (self.log_factors - self._carried(standard, trend)) / NORMAL_95
        rows = np.hypot(errors, [np.minimum(rest, 0), np.maximum(rest, 0)])
        if trend:
            rows = np.hypot(rows, np.tile(trend.errors(load), len(errors) // len(FIGURES)))
        return np.array([_interpolated(row, questions) for row in rows])

    def _carried(self, standard: Floats, trend: Trend | None) -> Floats:
        """The logarithms of the factors. Without a trend, they are the same at every setting.

        A miss says nothing of queues that were not there, so above the recorded latency it stays
        the same in seconds. Below, it goes with the waits for slots as far as those can account
        for it, and the rest shrinks in proportion.
        """
        if trend is None:
            return self.log_factors
        now, then = np.maximum(standard, 1e-9), np.maximum(self.simulated, 1e-9)
        idle = np.minimum(np.resize(trend.idle, len(then)), then) if trend.idle else then
        miss, waited = then * np.expm1(self.log_factors), then - idle
        of_waits = np.clip(miss, -waited, waited)
        seconds = of_waits * np.clip((now - idle) / np.maximum(waited, 1e-12), 0, 1)
        seconds += (miss - of_waits) * np.minimum(now / then, 1)
        return np.asarray(np.log(np.maximum(1 + seconds / now, 1e-9)))


def _beyond_noise(miss: Floats, noise: Floats) -> Floats:
    """A lucky recording must not lower a prediction, so that takes more evidence."""
    noise = np.where(miss < 0, NORMAL_95 * noise, noise)
    return np.asarray(miss * np.maximum(1 - noise**2 / np.maximum(miss**2, 1e-18), 0))


def _interpolated(values: Floats, questions: Questions) -> Floats:
    """Between the standard percentiles, by the logarithm of the tail's probability."""
    rows, tails = values.reshape(-1, len(FIGURES)), -np.log1p(-np.array(LEVELS))
    return np.array(
        [
            rows[entry, 0]
            if level == MEAN
            else np.interp(-np.log1p(-level), tails, rows[entry, 1:])
            for entry, level in questions
        ]
    )
