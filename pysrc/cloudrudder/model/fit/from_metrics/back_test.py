"""Fits on the quiet hours of the history alone, and predicts the busy ones."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.model.engine.answers import ALL_ENTRIES, FIGURES, NORMAL_95
from cloudrudder.model.fit.from_metrics.loads import WIDE_RANGE, Loads
from cloudrudder.model.fit.from_metrics.yardstick import Comparison, Yardstick
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.fitted.history import HistoryTest, TestedLoad
from cloudrudder.units import format_duration

_P95, _QUESTION = FIGURES.index(0.95), [(ALL_ENTRIES, 0.95)]
_POOR = 0.1
_MOST_POINTS = 340


def back_tested(
    estimate: Estimate,
    yardstick: Yardstick,
    loads: Loads,
    fit_on: Callable[[Loads], tuple[Estimate, Yardstick]],
) -> HistoryTest | None:
    """None unless the history has both kinds of hour. `estimate` only gives latency its shape."""
    bands = loads.bands
    quiet = [one for one in bands if WIDE_RANGE * one.rate <= bands[-1].rate]
    if not (quiet and yardstick.covers(estimate.application)):
        return None
    compared = [one for band in bands if (one := yardstick.compare(estimate, band))]
    if len(compared) < len(bands):
        return None
    is_quiet = np.logical_or.reduce([one.windows for one in quiet])
    earlier, its_own = fit_on(replace(loads.only(is_quiet), is_recorded=is_quiet))
    tested = [_tested(earlier, its_own, one, is_quiet=one.band in quiet) for one in compared]
    holds = all(
        one.predicted is not None
        and abs(math.log(one.measured / one.predicted))
        <= max(_POOR, NORMAL_95 * math.hypot(own.errors[_P95], own.noise[_P95]))
        for one, own in zip(tested, compared, strict=True)
        if not one.is_quiet
    )
    return HistoryTest(tuple(tested), holds, *_over_time(yardstick, loads, compared, tested))


def _tested(
    earlier: Estimate, yardstick: Yardstick, measured: Comparison, *, is_quiet: bool
) -> TestedLoad:
    predictor = yardstick.predictor(earlier, measured.band, is_rough=True)
    answers = predictor.answer(setting := predictor.fluid.own, _QUESTION)
    ends = (
        predictor.interval(setting, _QUESTION, answers)[:, 0]
        if answers.is_stable
        else [math.inf] * 2
    )
    predicted, low, high = (
        float(one) if one < math.inf else None for one in (answers.values[0], *ends)
    )
    band = measured.band
    return TestedLoad(
        band.rate,
        round(band.requests),
        is_quiet,
        float(measured.measured[_P95]),
        predicted,
        low,
        high,
    )


def _over_time(
    yardstick: Yardstick, loads: Loads, compared: list[Comparison], tested: list[TestedLoad]
) -> tuple[tuple[float, ...], tuple[float, ...], tuple[int, ...]]:
    """For equal parts of the history: their middles, measured p95 and nearest bands."""
    used = np.flatnonzero(np.logical_or.reduce([one.band.windows for one in compared]))
    middles = (loads.edges[:-1] + loads.edges[1:]) / 2
    length = max(np.ptp(middles[used]) / _MOST_POINTS, 300 / tested[0].rate)
    parts = ((middles - middles[used[0]]) // length).astype(int)
    rates = np.log([one.rate for one in tested])
    ordered = [{s: np.sort(own) for s, own in one.latencies.items()} for one in compared]
    points = []
    for part in np.unique(parts[used]):
        windows: Mask = np.isin(range(len(parts)), used[parts[used] == part])
        nearest = int(np.abs(rates - math.log(loads.band(windows).rate)).argmin())
        bent: list[Floats] = [
            percentiles.bent(own, own[:: 1 + sum(map(len, ordered[nearest].values())) // 2000])
            for service, own in ordered[nearest].items()
            if (percentiles := yardstick.uses[service].percentiles(windows))
        ]
        if bent:
            points.append(
                (
                    float(middles[windows].mean()),
                    float(np.quantile(np.concatenate(bent), 0.95)),
                    nearest,
                )
            )
    times, measured, nearest_bands = zip(*points, strict=True)
    return times, measured, nearest_bands


def missed(test: HistoryTest, *, has_found_limit: bool) -> str:
    busiest, quiet = test.loads[-1], max(one.rate for one in test.loads if one.is_quiet)
    predicted = (
        "overload"
        if busiest.predicted is None
        else f"a p95 of {format_duration(busiest.predicted)}"
    )
    if busiest.predicted is None or busiest.predicted > busiest.measured:
        cause = "that the quiet hours seemed to show a tighter limit than there is"
    elif has_found_limit:
        cause = "a limit that only the busy hours show"
    else:
        cause = "something that the model does not know"
    return (
        f"Back-test: fitted on the hours with up to {quiet:.3g} requests a second, the model gives "
        f"those with {busiest.rate:.3g} {predicted}, but they had "
        f"{format_duration(busiest.measured)}. The likely cause is {cause}. This model has seen "
        "those hours too, but higher loads may hold another surprise, so its intervals are wider."
    )
