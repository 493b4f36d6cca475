"""Holds a fitted application against the traffic that was measured."""

import math
from dataclasses import replace

import numpy as np

from cloudrudder.model.engine.answers import (
    FIGURES,
    NORMAL_95,
    figures_with_errors,
    standard_questions,
)
from cloudrudder.model.fit.demand import Demand
from cloudrudder.model.fit.observed import as_recorded, observe, served_shares
from cloudrudder.model.fit.stretches import LIKE_RATE, Period
from cloudrudder.model.fit.survey import Survey
from cloudrudder.model.fit.trend import Stretch, find_trend, other_stretches, simulated_stretch
from cloudrudder.model.fitted.calibration import Calibration, Measurement
from cloudrudder.model.fitted.estimate import BackTest, Estimate, Recording
from cloudrudder.traces.requests.latency import Latency, measured_latency
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING, Traffic
from cloudrudder.units import format_duration

_P95 = FIGURES.index(0.95)
_POOR_FIT, _POOR_BACK_TEST = 0.15, 0.1
_OTHER_SHARE, _SAME_SHARE, _SAME_RATE = 0.05, 0.03, 0.02
_HELD_OUT = 0.25
_IDLE = 0.1
"""Of the recorded rate."""


def period_to_calibrate_on(survey: Survey, demand: Demand) -> Period:
    """Today's busiest stretch, or an earlier one of the same replicas if today is quiet."""
    stretches, today = survey.stretches, survey.presence.today
    earliest = max(demand.since, survey.presence.resized)
    now, ever = stretches.highest_sustained(today), stretches.highest_sustained(earliest)
    period = stretches.busiest(earliest if now < LIKE_RATE * ever else today)
    traffic = survey.traffic
    if period.holds(traffic.elapsed[traffic.is_entry]).any():
        return period
    # In an outage, the busiest stretch may hold nothing but refusals.
    return Period(np.zeros(1), np.array([traffic.seconds]), 0.0)


def _with_grave_warnings(recording: Recording, warnings: list[str]) -> Recording:
    """Only an odd replica comes before a model that does not match its recording."""
    first, rest = recording.warnings[: len(recording.odd)], recording.warnings[len(recording.odd) :]
    return replace(recording, warnings=(*first, *warnings, *rest))


def calibrated(
    estimate: Estimate,
    survey: Survey,
    demand: Demand,
    history: Survey,
    *,
    is_rough: bool,
) -> Estimate:
    """`history` is the survey, or a longer one whose other loads the model must explain too."""
    application, recording, presence = estimate.application, estimate.recording, survey.presence
    assert recording is not None
    is_steady, shares = presence.is_steady, presence.shares[presence.remains]
    predictor = as_recorded(estimate, is_paced=demand.is_paced, is_rough=is_rough)
    observed = observe(survey, period_to_calibrate_on(survey, demand), application)
    questions, setting = standard_questions(len(application.entries)), predictor.fluid.own
    if abs(observed.rate / application.rate - 1) > _SAME_RATE:
        setting = replace(setting, rate=observed.rate)
    served = served_shares(application, observed)
    if np.abs(served - application.shares).max() > _SAME_SHARE and is_steady:
        setting, shares = replace(setting, weights=served), served
    today = predictor.answer(setting, questions)
    latency = Latency(*today.values[: len(FIGURES)].tolist()) if today.is_stable else None

    measured, errors = observed.figures(questions, today)
    if demand.is_paced and latency:
        # Clients that wait ease off when queues grow, which no replay of their gaps does.
        measured = np.maximum(measured, today.values)
    whole = Latency(*measured[: len(FIGURES)].tolist())
    warnings = misfit_warnings(whole, latency, is_scaled=True) if is_steady else []
    if (miss := np.abs(today.shares - shares)).max() > _OTHER_SHARE and today.is_stable:
        service = application.names.service_of[int(miss.argmax())]
        warnings.append(
            f"With {application.balancer(service).algorithm} and equal weights, the model splits "
            f"the traffic of {service} differently from the recording. Check --balancer."
        )
    calibration, trend = None, None
    if latency:
        rough = as_recorded(estimate, is_paced=demand.is_paced, is_rough=True)
        others = other_stretches(history, observed, is_own=history is survey) if is_steady else []
        is_independent = is_steady and not (demand.is_paced or survey.traffic.is_sampled)
        trend, scatter = find_trend(
            Stretch(observed, setting, today),
            [simulated_stretch(history, period, rough) for period in others],
            predictor,
            has_independent_arrivals=is_independent,
        )
        calibration = Calibration.fit(today.values, measured, errors, trend).widened(scatter)
        if not is_steady:
            calibration = calibration.as_doubt()
        elif application.semaphores and calibration.log_factors.any():
            idle = rough.answer(replace(setting, rate=_IDLE * setting.rate), questions).values
            trend = replace(trend, idle=tuple(np.minimum(idle, today.values).tolist()))
    recording = replace(recording, fitted_latency=latency, trend=trend)
    weights = [{"weight": share} for share in setting.weights.tolist()]
    as_measured = application.changed(setting.rate / application.rate, weights)
    return replace(
        estimate,
        recording=_with_grave_warnings(recording, warnings),
        calibration=calibration,
        measurement=Measurement.of(as_measured, observed.recorded, observed.entries),
    )


def misfit_warnings(measured: Latency, fitted: Latency | None, *, is_scaled: bool) -> list[str]:
    if fitted is None:
        return [
            "The model is overloaded at the recorded setting, so it does not describe this "
            "recording."
        ]
    if abs(fitted.p95 - measured.p95) <= _POOR_FIT * measured.p95:
        return []
    consequence = (
        "Predictions are scaled to make up for it, which holds best near that setting."
        if is_scaled
        else "Expect an error like that in its predictions."
    )
    return [
        f"At the recorded setting the model's p95 is {format_duration(fitted.p95)}, but "
        f"{format_duration(measured.p95)} was measured. {consequence}"
    ]


def held_out_from(traffic: Traffic) -> float | None:
    """The start of the last recording, or else of the last quarter. None if a part is too small."""
    starts = traffic.starts
    cut = float(starts[-1] if len(starts) > 1 else (1 - _HELD_OUT) * traffic.seconds)
    before = int((traffic.is_entry & (traffic.elapsed < cut)).sum())
    return cut if min(before, traffic.is_entry.sum() - before) >= FEWEST_PER_RECORDING else None


def back_tested(
    estimate: Estimate, earlier: Estimate, survey: Survey, cut: float, *, is_paced: bool
) -> Estimate:
    """`earlier` was fitted to what came before `cut`, and is tested on the rest."""
    recording = estimate.recording
    assert recording is not None
    held_out = observe(survey, survey.stretches.busiest(cut), earlier.application)
    if held_out.strange or not len(held_out.latencies):
        return estimate
    predictor = as_recorded(earlier, is_paced=is_paced, is_rough=True)
    setting = predictor.fluid.setting(held_out.rate, served_shares(earlier.application, held_out))
    questions = standard_questions(1)
    answers = predictor.answer(setting, questions)
    if 2 * max(held_out.failed, 0 if answers.failed is None else answers.failed[0]) > 0.05:
        return estimate  # the p95 lies among the failures, or close to them
    durations = held_out.latencies
    measured, errors = figures_with_errors(durations, np.ones(len(durations), np.int64), questions)
    miss = math.log(max(measured[_P95], 1e-9) / min(max(answers.values[_P95], 1e-9), 1e9))
    miss = max(miss, 0) if is_paced else abs(miss)
    noise = math.hypot(errors[_P95], earlier.calibration.errors[_P95] if earlier.calibration else 0)
    test = BackTest(
        requests=len(durations),
        rate=held_out.rate,
        measured=measured_latency(durations),
        predicted=Latency(*answers.values.tolist()) if answers.is_stable else None,
        holds=miss <= max(_POOR_BACK_TEST, NORMAL_95 * noise),
    )
    warnings, calibration = [], estimate.calibration
    if not test.holds:
        predicted = format_duration(answers.values[_P95])
        warnings.append(
            f"Back-test: fitted without the last part, the model gives {test.requests:,} of its "
            f"requests a p95 of {predicted}, but they had {format_duration(test.measured.p95)}. "
            "The system may have changed, or does not behave as modelled; intervals are wider for "
            "it."
        )
        # A miss at another load is one of the trend, which has been held against that load too.
        is_of_trend = recording.trend and len(recording.trend.loads) > 1
        is_like = LIKE_RATE < held_out.rate / earlier.application.rate < 1 / LIKE_RATE
        if calibration and (is_like or not is_of_trend):
            unexplained = math.sqrt(min(miss, 1) ** 2 - min(noise, 1) ** 2) / NORMAL_95
            calibration = calibration.widened(unexplained)
    return replace(
        estimate,
        recording=_with_grave_warnings(replace(recording, back_test=test), warnings),
        calibration=calibration,
    )
