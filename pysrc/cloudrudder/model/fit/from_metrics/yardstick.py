"""Holds the model against the entries' histograms, in any band of the history."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.answers import figures_with_errors, standard_questions
from cloudrudder.model.fit.from_metrics.loads import Band, Loads
from cloudrudder.model.fit.from_metrics.placing import as_in
from cloudrudder.model.fit.from_metrics.use import Use
from cloudrudder.model.fit.from_metrics.visits import simulated_latencies
from cloudrudder.model.fit.from_metrics.work import Work
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.predict.by_simulation import SimulatingPredictor

_ALL = standard_questions(1)
_COVERED = 0.9


@dataclass(frozen=True, eq=False)
class Comparison:
    """One band, measured and simulated. Figures are of all requests to the entries' services."""

    band: Band
    load: float
    """As `Predictor.load` gives it."""
    simulated: Floats
    noise: Floats
    measured: Floats
    errors: Floats
    latencies: dict[str, Floats]
    """By service: the simulated ones, bent to the measured histogram."""
    is_stable: bool


@dataclass(frozen=True, eq=False)
class Yardstick:
    """What the metrics measured, and how a simulation is made comparable with it."""

    uses: Mapping[str, Use]
    works: Mapping[str, Work]
    with_wait: Collection[str]

    def entries(self, application: Application) -> list[str]:
        """Their services, if all are timed."""
        services = list(dict.fromkeys(service for service, _ in application.entries))
        found = [
            one.service.requests if (one := self.uses.get(name)) else None for name in services
        ]
        return services if all(one and one.is_timed for one in found) else []

    def covers(self, application: Application) -> bool:
        """Whether those services get hardly any requests but the entries'."""
        services = self.entries(application)
        return bool(services) and _COVERED * sum(application.visits[s] for s in services) <= 1

    def predictor(self, estimate: Estimate, band: Band, *, is_rough: bool) -> SimulatingPredictor:
        """For that band's rate and pods. It keeps the recording, which `as_in` drops."""
        then = as_in(estimate, self.works, band)
        utilization = (0.0,) * len(then.application.replicas)
        recording = estimate.recording and replace(estimate.recording, utilization=utilization)
        return SimulatingPredictor(replace(then, recording=recording), is_rough=is_rough)

    def compare(self, estimate: Estimate, band: Band) -> Comparison | None:
        measured = {
            s: self.uses[s].percentiles(band.windows) for s in self.entries(estimate.application)
        }
        known = {service: one for service, one in measured.items() if one}
        if not known or len(known) < len(measured):
            return None
        then = as_in(estimate, self.works, band)
        predictor = SimulatingPredictor(then, is_rough=True)
        latencies = {
            s: own for s, own in simulated_latencies(then, self.with_wait).items() if s in known
        }
        bent = {s: known[s].bent(np.sort(own), own) for s, own in latencies.items()}
        simulated, noise = _figures(latencies)
        figures, _ = _figures(bent)
        count = sum(one.count for one in known.values())
        figures[0] = sum(one.count * one.mean for one in known.values()) / count
        # The history is as noisy as a simulation of its length.
        errors = noise * math.sqrt(sum(map(len, latencies.values())) / max(count, 1))
        doubts = np.max([one.doubts(figures) for one in known.values()], axis=0)
        doubts[0] = 0  # the mean is counted exactly
        setting = predictor.fluid.own
        is_stable = not predictor.is_overloaded(setting) and bool(np.isfinite(simulated).all())
        return Comparison(
            band,
            predictor.load(setting),
            simulated,
            noise,
            figures,
            np.hypot(errors, doubts),
            bent,
            is_stable,
        )

    def others(self, estimate: Estimate, loads: Loads, today: Band) -> list[Comparison]:
        """Every band, without today's windows."""
        rests = (one.windows & ~today.windows for one in loads.bands)
        bands = [
            loads.band(own)
            for own in rests
            if loads.counts[own].sum() >= 0.1 * today.requests or loads.counts[own].sum() >= 1000
        ]
        return [one for band in bands if (one := self.compare(estimate, band))]


def _figures(latencies: Mapping[str, Floats]) -> Floats:
    joined = np.concatenate(list(latencies.values()))
    return figures_with_errors(joined, np.ones(len(joined), np.int64), _ALL)
