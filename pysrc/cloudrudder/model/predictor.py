"""Predictions from one application by one method. Settings are already resolved to numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import cached_property

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.model.caveats import overload_message, prediction_warnings
from cloudrudder.model.estimate import Estimate
from cloudrudder.model.fluid import ALL_ENTRIES, MEAN, Fluid, make_query
from cloudrudder.model.results import (
    EntryPrediction,
    LatencyInterval,
    Prediction,
    ReplicaPrediction,
)
from cloudrudder.model.setting import balancer_weights
from cloudrudder.traces.entries import entry_name
from cloudrudder.traces.latency import LEVELS, Latency

_FIGURES = (MEAN, *LEVELS)


class Predictor:
    def __init__(self, estimate: Estimate, method: str = "fluid") -> None:
        self.application, self.method = estimate.application, method
        self.recording, self._draws = estimate.recording, estimate.draws

    @cached_property
    def fluid(self) -> Fluid:
        return Fluid(self.application)

    def entry_number(self, entry: str | None, place: str) -> int:
        """What a query calls `SERVICE:OPERATION`, or `SERVICE` if that has one entry or all."""
        keys = self.application.entries
        found = [i for i, key in enumerate(keys) if entry == entry_name(*key)]
        found = found or [i for i, key in enumerate(keys) if entry in (None, *key)]
        if len(found) == len(keys):
            return ALL_ENTRIES
        if len(found) > 1:
            example = entry_name(*keys[found[0]])
            raise InputError(
                f"{place}: {entry!r} has several entries. Name one, such as {example!r}."
            )
        if not found:
            raise unknown_name(place, "entry", entry, (entry_name(*key) for key in keys))
        return found[0] + 1

    def require_stable(self, setting: Floats) -> None:
        utilization = self.utilization(setting)
        if max(utilization) >= 1:
            raise InputError(overload_message(self.application, utilization) + " Lower the rate.")

    def utilization(self, setting: Floats) -> list[float]:
        levels: list[float] = self.fluid.evaluate(setting, make_query([]))[
            self.fluid.utilization
        ].tolist()
        return levels

    def redrawn(self, setting: Floats) -> Iterator[Floats]:
        """The setting under each of the other fits that the data allows."""
        fluid = self.fluid
        for cores, smoothing, speed in () if self._draws is None else self._draws:
            drawn = setting.copy()
            drawn[fluid.cores] *= cores
            drawn[fluid.smoothing] = np.maximum(drawn[fluid.smoothing] * smoothing, 1)
            drawn[fluid.speed] *= speed
            yield drawn

    def predict(self, rate: float, shares: Sequence[float], *, interval: bool = True) -> Prediction:
        return self.predict_setting(self.fluid.setting(rate, shares), interval=interval)

    def predict_setting(self, setting: Floats, *, interval: bool = True) -> Prediction:
        application, fluid, entries = self.application, self.fluid, self.application.entries
        rate, shares = float(setting[0]), setting[fluid.weights].tolist()
        numbers = [ALL_ENTRIES, *range(1, len(entries) + 1)] if len(entries) > 1 else [ALL_ENTRIES]
        answers = fluid.evaluate(setting, make_query([(n, f) for n in numbers for f in _FIGURES]))
        utilization = answers[fluid.utilization].tolist()
        in_flight = answers[fluid.in_flight].tolist()
        labels, stable = application.names.labels, max(utilization) < 1
        rows = answers[fluid.latencies].reshape(-1, len(_FIGURES))
        latencies = [Latency(*row) if stable else None for row in rows.tolist()]
        return Prediction(
            latency=latencies[0],
            latency_interval=self._interval(setting, rows[0]) if stable and interval else None,
            stable=stable,
            overloaded=tuple(
                label for label, level in zip(labels, utilization, strict=True) if level >= 1
            ),
            rate=rate,
            weights=balancer_weights(application, shares),
            replicas={
                labels[i]: ReplicaPrediction(
                    service=replica.service,
                    pool=replica.pool or None,
                    share=shares[i],
                    rate=rate * application.visits[replica.service] * shares[i],
                    utilization=utilization[i],
                    in_flight=in_flight[i],
                    cores=replica.cores,
                    cores_source=replica.cores_source,
                )
                for i, replica in enumerate(application.replicas)
            },
            in_transit=float(answers[fluid.in_transit]),
            entries={
                entry_name(*key): EntryPrediction(
                    rate * application.endpoints[key].rate / application.rate, latency
                )
                for key, latency in zip(entries, latencies[-len(entries) :], strict=True)
            },
            background_share=application.background_share,
            method=self.method,
            warnings=tuple(prediction_warnings(application, self.recording, utilization)),
        )

    def _interval(self, setting: Floats, central: Floats) -> LatencyInterval:
        """The middle 90% of the other fits, widened by the model's miss on its recording."""
        query = make_query([(ALL_ENTRIES, figure) for figure in _FIGURES])
        drawn = [self.fluid.evaluate(s, query)[self.fluid.latencies] for s in self.redrawn(setting)]
        low = high = central
        if drawn and self.recording:
            low = np.minimum(central, np.quantile(drawn, 0.05, axis=0, method="lower"))
            high = np.maximum(central, np.quantile(drawn, 0.95, axis=0, method="higher"))
            if self.recording.fitted_latency:
                miss = np.divide(
                    astuple(self.recording.latency), astuple(self.recording.fitted_latency)
                )
                low, high = low * np.minimum(miss, 1), high * np.maximum(miss, 1)
        return LatencyInterval(*zip(low.tolist(), high.tolist(), strict=True))
