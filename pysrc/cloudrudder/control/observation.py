"""What a controller learns from one window of traces."""

from collections.abc import Mapping

import numpy as np

from cloudrudder.model.fitting.fit import usable_traffic
from cloudrudder.model.fitting.fitter import Fitter
from cloudrudder.model.fluid import MEAN
from cloudrudder.model.gradients import Differentiator
from cloudrudder.model.predictor import Predictor
from cloudrudder.model.results import Gradient
from cloudrudder.planning.limits import Limit
from cloudrudder.traces.spans import Spans

ReplicaPrices = Mapping[tuple[str, str], float]
"""By service and replica."""

_HORIZON = 10
"""In limits. The thesis takes the state 5 s after an empty start, which overload has too."""


class Observation:
    def __init__(self, spans: Spans, method: str) -> None:
        traffic = usable_traffic(spans)
        fitter = Fitter(traffic)
        estimate = fitter.thesis_estimate() if method == "thesis" else fitter.fluid_estimate()
        self.predictor = Predictor(estimate, method)
        self.application = estimate.application
        self.latencies = traffic.durations[traffic.is_entry]
        self.in_flight = fitter.measured_in_flight()

    def latency(self, limit: Limit) -> float:
        if limit.level == MEAN:
            return float(self.latencies.mean())
        return float(np.quantile(self.latencies, limit.level, method="inverted_cdf"))

    def cost(self, prices: ReplicaPrices) -> float:
        return sum(price * self.in_flight.get(key, 0.0) for key, price in prices.items())

    @property
    def population(self) -> float:
        """The mean number of the entries' requests that were anywhere in the application."""
        return self.application.rate * float(self.latencies.mean())

    def gradient(self, prices: ReplicaPrices, limit: Limit) -> Gradient:
        """Of the refitted model, at the recorded setting."""
        application = self.application
        own = np.array([prices.get((r.service, r.name), 0.0) for r in application.replicas])
        differentiator = Differentiator(self.predictor, own)
        return differentiator(
            application.rate, application.shares, limit.level, _HORIZON * limit.seconds
        )
