"""Scales the model to today's latency, and gives it the trend that the other hours show."""

import math
from dataclasses import replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.application.call_tree import Application, Group, Wait
from cloudrudder.model.engine.answers import FIGURES, standard_questions
from cloudrudder.model.fit.calibration import misfit_warnings
from cloudrudder.model.fit.from_metrics.loads import Loads
from cloudrudder.model.fit.from_metrics.start import Start
from cloudrudder.model.fit.from_metrics.yardstick import Comparison, Yardstick
from cloudrudder.model.fit.trend import misses_of, trend_between
from cloudrudder.model.fitted.calibration import Calibration, Measurement
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.fitted.trend import Trend
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.predict import predict
from cloudrudder.traces.requests.latency import Latency

_DOUBT_WITHOUT_TRACES = 0.25
"""The part by which a predicted change is uncertain."""
_SAMPLING_NOISE = np.array([1, 1, 2, 4])
"""By figure: its relative error in a sample of one."""


def calibrated(
    start: Start, estimate: Estimate, yardstick: Yardstick, loads: Loads, *, is_traced: bool
) -> Estimate:
    """Whole traces say more than any histogram, if they are of these loads: `is_traced`."""
    estimate = _described(estimate, loads)
    today = yardstick.compare(estimate, loads.today)
    found = None
    if today and today.is_stable:
        found = _find_trend(today, yardstick.others(estimate, loads, loads.today))
    if today and yardstick.covers(estimate.application) and (start.is_blurred or not is_traced):
        estimate, found = _by_histogram(estimate, yardstick, today, found), None
    elif start.by_traces:
        estimate = start.by_traces(estimate)

    recording = estimate.recording
    assert recording
    if not (trend := recording.trend):
        return estimate
    if found:
        trend = _joined(trend, found[0])
    if start.is_blurred and not loads.has_range:
        # What passes for a plain wait at one load may be a queue, which grows with the load.
        share = min(_unlimited_waits(estimate.application) / recording.latency.mean, 1.0)
        trend = replace(trend, suspected=tuple(np.maximum(trend.suspected, share).tolist()))
    if not start.has_traces:
        trend = replace(trend, doubt=_DOUBT_WITHOUT_TRACES)
    return replace(estimate, recording=replace(recording, trend=trend))


def _described(estimate: Estimate, loads: Loads) -> Estimate:
    """With what its recording says of the model itself."""
    assert estimate.recording
    predictor = Predictor(replace(estimate, recording=None))
    own = predictor.fluid.own
    busiest = replace(own, rate=max(own.rate, loads.bands[-1].rate))
    recording = replace(
        estimate.recording,
        fluid_latency=predict(predictor, own, interval=False).latency,
        utilization=tuple(np.minimum(predictor.loads(busiest).processors, 1).tolist()),
    )
    return replace(estimate, recording=recording)


def _find_trend(today: Comparison, others: list[Comparison]) -> tuple[Trend, Floats]:
    """And the scatter at today's load, as `trend_between` gives them."""
    found = [today, *(one for one in others if one.is_stable)]
    misses = [misses_of(one.measured, one.errors, one.simulated, one.noise) for one in found]
    return trend_between(np.array([one.load for one in found]), *np.stack(misses, axis=1))


def _by_histogram(
    estimate: Estimate, yardstick: Yardstick, today: Comparison, found: tuple[Trend, Floats] | None
) -> Estimate:
    recording, entries = estimate.recording, estimate.application.entries
    assert recording
    predictor = yardstick.predictor(estimate, today.band, is_rough=False)
    answers = predictor.answer(predictor.fluid.own, standard_questions(len(entries)))
    simulated = Latency(*answers.values[: len(FIGURES)].tolist()) if answers.is_stable else None

    whole, calibration, trend = Latency(*today.measured.tolist()), None, None
    if simulated and found:
        trend, scatter = found
        measured, errors = _by_entry(estimate, yardstick, today, answers.values)
        calibration = Calibration.fit(answers.values, measured.ravel(), errors.ravel(), trend)
        whole, calibration = Latency(*measured[0].tolist()), calibration.widened(scatter)

    services = [service for service, _ in entries]
    numbers = [
        np.full(len(own), 1 + services.index(service) if services.count(service) == 1 else 0)
        for service, own in today.latencies.items()
    ]
    latencies = np.concatenate(list(today.latencies.values()))
    warnings = (*misfit_warnings(whole, simulated, is_scaled=True), *recording.warnings)
    return replace(
        estimate,
        recording=replace(
            recording, latency=whole, fitted_latency=simulated, trend=trend, warnings=warnings
        ),
        calibration=calibration,
        measurement=Measurement.of(predictor.application, latencies, np.concatenate(numbers)),
    )


def _by_entry(
    estimate: Estimate, yardstick: Yardstick, today: Comparison, simulated: Floats
) -> tuple[Floats, Floats]:
    """The measured figures and their errors, with a row for all entries and then one for each."""
    application, entries = estimate.application, estimate.application.entries
    assert estimate.recording
    services = [service for service, _ in entries]
    # Then users wait for longer than the histogram says, and it gives only a factor.
    hides_a_wait = any(
        one.workers.is_limit and one.service in services and one.service not in yardstick.with_wait
        for one in application.replicas
    )
    rows = simulated.reshape(-1, len(FIGURES))
    measured = rows * today.measured / (today.simulated if hides_a_wait else rows[0])
    errors = np.tile(today.errors, (len(rows), 1))
    for row, key in enumerate(entries if len(entries) > 1 else (), 1):
        if services.count(key[0]) == 1 and not hides_a_wait:
            own = today.latencies[key[0]]
            measured[row] = [own.mean(), *np.quantile(own, FIGURES[1:])]
        else:  # only the traces tell it from the others of its service
            traced = (
                estimate.recording.requests * application.endpoints[key].rate / application.rate
            )
            errors[row] = np.hypot(errors[row], _SAMPLING_NOISE / math.sqrt(traced))
    return measured, errors


def _joined(own: Trend, history: Trend) -> Trend:
    """What a recording and its history show together. Either may know of a slope."""
    scale = own.loads[0] / history.loads[0] if history.loads[0] else 0
    loads = (*own.loads, *(scale * load for load in history.loads[1:] if scale * load))
    slopes = np.maximum(own.slopes, history.slopes)
    is_larger = np.abs(history.suspected) > np.abs(own.suspected)
    suspected = np.where(is_larger, history.suspected, own.suspected)
    suspected = np.where(slopes > 0, np.maximum(suspected, slopes), suspected)
    return replace(
        own, loads=loads, slopes=tuple(slopes.tolist()), suspected=tuple(suspected.tolist())
    )


def _unlimited_waits(application: Application) -> float:
    """A request's mean time in waits for which no queue is known."""
    limited = {one.peer for one in application.semaphores}
    return sum(
        application.flows[key] * call.mean_count * call.delay.mean
        for key, endpoint in application.endpoints.items()
        for step in endpoint.steps
        if isinstance(step, Group) and step.mode != "async"
        for call in step.calls
        if isinstance(call, Wait) and call.peer not in limited
    )
