"""What the recording measured, and the factors that bring the simulation into line with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.answers import FIGURES, MEAN, NORMAL_95, Questions, standard_questions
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


_ERROR_PER_CHANGE = 0.2
"""Real servers are not exact queues, so a predicted change is taken as uncertain by this part."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Each array has a value for each of the `standard_questions`."""

    simulated: Floats
    """At the recorded setting, before scaling."""
    log_factors: Floats
    errors: Floats
    """The standard error of each measured figure's logarithm, and what the back-test missed."""

    @classmethod
    def fit(cls, simulated: Floats, measured: Floats, errors: Floats) -> "Calibration":
        """A miss that the recording's own noise could explain is mostly left alone."""
        miss = np.log(np.maximum(measured, 1e-6) / np.maximum(simulated, 1e-6))
        misses = np.nan_to_num(miss).reshape(-1, len(FIGURES))
        noise = np.nan_to_num(errors, nan=1.0).reshape(misses.shape)
        # One entry's factor departs from that of all only as far as its own requests show.
        factors = np.tile(_beyond_noise(misses[0], noise[0]), (len(misses), 1))
        factors[1:] += _beyond_noise(misses[1:] - factors[1:], noise[1:])
        return cls(simulated, factors.ravel(), noise.ravel())

    @classmethod
    def from_stored(cls, table: dict[str, Any], entry_count: int) -> "Calibration":
        """Raises `ValueError` unless it is for so many entries."""
        figures = (len(standard_questions(entry_count)),)
        if any(array.shape != figures for array in table.values()):
            raise ValueError("its calibration has another number of entries")
        return cls(**table)

    def factors(self, questions: Questions) -> Floats:
        return np.exp(_interpolated(self.log_factors, questions))

    def measurement_errors(self, questions: Questions) -> Floats:
        return _interpolated(self.errors, questions)

    def model_errors(self, questions: Questions, standard: Floats) -> Floats:
        """Standard errors of the logarithms, where the standard figures come out as given."""
        before = np.maximum(self.simulated, 1e-9) * np.exp(self.log_factors)
        change = np.log(np.maximum(standard, 1e-9) / before)
        return _interpolated(np.hypot(self.errors, _ERROR_PER_CHANGE * change), questions)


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
