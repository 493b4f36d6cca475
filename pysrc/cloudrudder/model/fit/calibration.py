"""Holds a fitted application against the traffic that was measured."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.answers import (
    FIGURES,
    MEAN,
    NORMAL_95,
    figures_with_errors,
    standard_questions,
)
from cloudrudder.model.fit.demand import Demand
from cloudrudder.model.fit.stretches import LIKE_RATE, Period
from cloudrudder.model.fit.survey import Survey
from cloudrudder.model.fitted.calibration import Calibration, Measurement
from cloudrudder.model.fitted.estimate import BackTest, Estimate, Recording
from cloudrudder.model.predict.by_simulation import SimulatingPredictor
from cloudrudder.traces.requests.latency import Latency, measured_latency
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING, Traffic
from cloudrudder.units import format_duration

_P95 = FIGURES.index(0.95)
_POOR_FIT, _POOR_BACK_TEST = 0.15, 0.1
_OTHER_SHARE, _SAME_SHARE, _SAME_RATE = 0.05, 0.03, 0.02
_HELD_OUT = 0.25
_TAIL_OF_MEAN = 0.01
"""Half as many failures, ranked as the slowest, begin to move the mean."""


@dataclass(frozen=True, eq=False)
class _Observed:
    """The requests of one period, and the setting that they were served at."""

    latencies: Floats
    """Ranked as a simulation ranks them: one that it would fail is no faster than any served."""
    failed: float
    """The share of those."""
    recorded: Floats
    entries: Ints
    rate: float
    served: Floats
    """By replica: the visits that it served."""
    strange: frozenset[str]
    """The services in which replicas that the application lacks served some."""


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


def _observe(survey: Survey, period: Period, application: Application) -> _Observed:
    tree, visits = survey.tree, survey.tree.visits
    numbers = {key: n for n, key in enumerate(application.entries, 1)}
    is_within = period.holds(visits.elapsed)
    is_failed, overshoot, unserved = survey.failed_requests
    rows = (visits.is_entry | is_failed) & is_within
    took = visits.duration[rows] / 1e9 + overshoot[rows] + survey.entry_wait[rows]
    unserved = unserved[period.holds(unserved)]
    slowest = took.max(where=~is_failed[rows], initial=0)
    ranked = np.where(is_failed[rows], np.maximum(took, slowest), took)
    entries = np.array([numbers.get(key, 0) for key in tree.endpoints])[visits.wanted[rows]]
    # What a proxy refused has no visit, and takes its place among the others by its time.
    places = np.minimum(
        np.maximum.accumulate(visits.elapsed[rows]).searchsorted(unserved), len(took) - 1
    )
    is_served = is_within & ~visits.is_refused
    counts = np.bincount(visits.replica[is_served], visits.weight[is_served], len(tree.replicas))
    seen = {key: count for key, count in zip(tree.keys, counts, strict=True) if count}
    served = np.array([seen.pop((r.service, r.name), 0.0) for r in application.replicas])
    return _Observed(
        np.insert(ranked, places, slowest),
        (is_failed[rows].sum() + len(unserved)) / max(len(took) + len(unserved), 1),
        np.insert(survey.recorded[rows], places, slowest),
        np.insert(entries, places, entries[places]),
        period.rate(
            np.r_[visits.elapsed[rows], unserved],
            np.r_[visits.weight[rows], visits.weight[rows][places]],
        ),
        served,
        frozenset(service for service, _ in seen if service in application.names.services),
    )


def _served_shares(application: Application, observed: _Observed) -> Floats:
    shares = np.array(application.shares)
    for service, members in application.names.services.items():
        if (own := observed.served[list(members)]).any() and service not in observed.strange:
            shares[list(members)] = own / own.sum()
    for group in application.load_aware_groups:
        working = [member for member in group if not application.replicas[member].is_failing]
        shares[working] = shares[working].mean() if working else 0
    return shares


def _as_recorded(estimate: Estimate, *, is_paced: bool, is_rough: bool) -> SimulatingPredictor:
    """With the arrivals that were measured, even where predictions take others."""
    if is_paced and estimate.recording:
        estimate = replace(estimate, recording=replace(estimate.recording, arrivals="recorded"))
    return SimulatingPredictor(estimate, is_rough=is_rough)


def _with_grave_warnings(recording: Recording, warnings: list[str]) -> Recording:
    """Only an odd replica comes before a model that does not match its recording."""
    first, rest = recording.warnings[: len(recording.odd)], recording.warnings[len(recording.odd) :]
    return replace(recording, warnings=(*first, *warnings, *rest))


def calibrated(estimate: Estimate, survey: Survey, demand: Demand, *, is_rough: bool) -> Estimate:
    application, recording, presence = estimate.application, estimate.recording, survey.presence
    assert recording is not None
    is_steady, shares = presence.is_steady, presence.shares[presence.remains]
    predictor = _as_recorded(estimate, is_paced=demand.is_paced, is_rough=is_rough)
    observed = _observe(survey, period_to_calibrate_on(survey, demand), application)
    questions, setting = standard_questions(len(application.entries)), predictor.fluid.own
    if abs(observed.rate / application.rate - 1) > _SAME_RATE:
        setting = replace(setting, rate=observed.rate)
    served = _served_shares(application, observed)
    if np.abs(served - application.shares).max() > _SAME_SHARE and is_steady:
        setting, shares = replace(setting, weights=served), served
    today = predictor.answer(setting, questions)
    latency = Latency(*today.values[: len(FIGURES)].tolist()) if today.is_stable else None

    measured, errors = figures_with_errors(observed.latencies, observed.entries, questions)
    if latency:
        # The slowest request of a recording says nothing of the slowest of a longer simulation.
        failed = max(observed.failed, 0 if today.failed is None else today.failed[0])
        beyond = np.array([_TAIL_OF_MEAN if level == MEAN else 1 - level for _, level in questions])
        measured = np.where(beyond < 2 * failed, today.values, measured)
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
    calibration = Calibration.fit(today.values, measured, errors) if latency else None
    if calibration and not is_steady:
        errors = np.hypot(calibration.errors, calibration.log_factors)
        calibration = Calibration(calibration.simulated, np.zeros_like(errors), errors)
    weights = [{"weight": share} for share in setting.weights.tolist()]
    as_measured = application.changed(setting.rate / application.rate, weights)
    return replace(
        estimate,
        recording=_with_grave_warnings(replace(recording, fitted_latency=latency), warnings),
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
    held_out = _observe(survey, survey.stretches.busiest(cut), earlier.application)
    if held_out.strange or not len(held_out.latencies):
        return estimate
    predictor = _as_recorded(earlier, is_paced=is_paced, is_rough=True)
    setting = predictor.fluid.setting(held_out.rate, _served_shares(earlier.application, held_out))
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
        if calibration:
            unexplained = math.sqrt(min(miss, 1) ** 2 - min(noise, 1) ** 2) / NORMAL_95
            calibration = replace(calibration, errors=np.hypot(calibration.errors, unexplained))
    return replace(
        estimate,
        recording=_with_grave_warnings(replace(recording, back_test=test), warnings),
        calibration=calibration,
    )
