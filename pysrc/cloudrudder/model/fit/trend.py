"""Holds the simulation against every load that the recording had, and finds the slope it lacks.

There are two kinds of evidence. Stretches at other rates show the slope directly. And within one
stretch, chance sends more requests at some moments than at others: for Poisson arrivals, the slope
of a mean by the logarithm of the rate is its covariance with the number that arrive nearby.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.engine.answers import FIGURES, NORMAL_95, Answers, standard_questions
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.fit.observed import Observed, observe, served_shares
from cloudrudder.model.fit.stretches import LIKE_RATE, Period
from cloudrudder.model.fit.survey import Survey
from cloudrudder.model.fitted.trend import MOST_RELIEF, Trend
from cloudrudder.model.predict.by_simulation import SimulatingPredictor
from cloudrudder.traces.columns import number_rows, rows_by_number

_P50, _P95 = FIGURES.index(0.5), FIGURES.index(0.95)
_MOST_STRETCHES, _MOST_BANDS, _FEWEST_REQUESTS = 6, 4, 100
_RUN_TO_RUN = 0.03
"""A real system's latency differs by about this much between runs at one load."""
_CLEAR_BETWEEN, _CLEAR_WITHIN = 2.5, 3.5
"""Standard errors. Within a stretch, slow spells now and then pass for a slope."""
_BLOCKS, _FEWEST_PER_BLOCK = 32, 10
_MIDDLE, _TAIL = (0.25, 0.75), (0.8, 0.99)
"""The levels whose quantiles stand for the median, and for the percentiles above it."""


class Stretch(NamedTuple):
    observed: Observed
    setting: Setting
    simulated: Answers
    """The standard figures, before any scaling."""


class _Slopes(NamedTuple):
    """By figure, as in `Trend`."""

    values: Floats
    errors: Floats

    def weighed(self, clear: float) -> tuple[Floats, Floats]:
        """The slopes to correct by, and those to allow for.

        Once the mean, the median or the p95 shows one by `clear` standard errors, it is no longer
        in doubt, and may well be steeper than it looks.
        """
        if not (self.values > clear * self.errors)[: _P95 + 1].any():
            return np.zeros_like(self.values), self.likely
        slopes = np.maximum(self.likely, 0)
        return slopes, slopes + NORMAL_95 * np.minimum(self.errors, slopes)

    @property
    def likely(self) -> Floats:
        """Each departs from the median's, or the figure's before it, only beyond its noise."""
        likely = np.zeros(len(FIGURES))
        likely[:] = _shrunk(self.values[_P50], self.errors[_P50])
        for figure in (0, *range(_P50 + 1, len(FIGURES))):
            base = likely[max(figure - 1, _P50)]
            likely[figure] = base + _shrunk(self.values[figure] - base, self.errors[figure])
        # The few slowest requests often belong to a warm-up, which hides their slope.
        likely[_P95:] = np.maximum.accumulate(likely[_P95:])
        return likely


def _shrunk(value: float, error: float) -> float:
    return value - error**2 / value if abs(value) > error else 0.0


def other_stretches(history: Survey, today: Observed, *, is_own: bool) -> list[Period]:
    """With today's replicas, joined where they are of one recording and of like rate.

    Unless today's period is on the history's own clock, a deploy lies between them, and only
    other rates can tell anything of the load.
    """
    stretches, traffic = history.stretches, history.traffic
    starts = np.maximum(stretches.starts, history.presence.resized)
    ends, rates = np.append(stretches.starts[1:], stretches.edges[-1]), stretches.rates
    middles, distances = (starts + ends) / 2, np.log(np.maximum(rates, 1e-9) / today.rate)
    is_todays = today.period.holds(middles) if is_own else abs(distances) < -math.log(LIKE_RATE)
    if not len(rows := np.flatnonzero((ends > starts) & (rates > 0) & ~is_todays)):
        return []
    width = max(-2 * math.log(LIKE_RATE), np.ptp(distances[rows]) / _MOST_BANDS)
    bands = np.rint((distances[rows] - distances[rows].min()) / width).astype(np.int64)
    groups, _ = number_rows(traffic.recording_at(middles[rows]), bands)
    periods = [
        Period(starts[rows[own]], ends[rows[own]], 0.0) for own in rows_by_number(groups).values()
    ]
    times = traffic.elapsed[traffic.is_entry]
    periods = [period for period in periods if period.holds(times).sum() >= _FEWEST_REQUESTS]
    return sorted(periods, key=lambda period: period.ends[-1])[-_MOST_STRETCHES:]


def simulated_stretch(survey: Survey, period: Period, predictor: SimulatingPredictor) -> Stretch:
    observed = observe(survey, period, predictor.application)
    setting = predictor.fluid.setting(observed.rate, served_shares(predictor.application, observed))
    return Stretch(observed, setting, predictor.answer(setting, standard_questions(1)))


def find_trend(
    today: Stretch,
    others: list[Stretch],
    predictor: SimulatingPredictor,
    *,
    has_independent_arrivals: bool,
) -> tuple[Trend, Floats]:
    """And by figure, the standard deviation between stretches at today's load, beyond noise.

    `predictor` is the one that simulated today's.
    """
    stretches = [today, *(one for one in others if one.simulated.is_stable)]
    loads = np.array([predictor.load(one.setting) for one in stretches])
    trend, scatter = trend_between(loads, *np.stack([_misses(one) for one in stretches], axis=1))
    if not (has_independent_arrivals and (missed := _within_stretch(today, predictor))):
        return trend, scatter
    corrected, allowed = missed.weighed(_CLEAR_WITHIN)
    slopes = np.maximum(trend.slopes, corrected)
    suspected = np.where(allowed > 0, np.maximum(trend.suspected, allowed), trend.suspected)
    # The median's slope is the one that is known best, and a tail's is up to twice as steep.
    steepest = 2 * (missed.values[_P50] + NORMAL_95 * missed.errors[_P50])
    relief = float(np.clip(steepest, 0, MOST_RELIEF))
    return Trend(trend.loads, tuple(slopes.tolist()), tuple(suspected.tolist()), relief), scatter


def trend_between(loads: Floats, misses: Floats, weights: Floats) -> tuple[Trend, Floats]:
    """As `find_trend`, from the rows of `misses_of` at each load. Today's is the first."""
    slopes, suspected = np.zeros((2, len(FIGURES)))
    ratios = loads / loads[0] if loads[0] else np.ones(len(loads))
    is_like = (ratios > LIKE_RATE) & (ratios < 1 / LIKE_RATE)
    if not is_like.all():
        slopes, suspected = _between_stretches(ratios, misses, weights).weighed(_CLEAR_BETWEEN)
    trend = Trend(tuple(loads.tolist()), tuple(slopes.tolist()), tuple(suspected.tolist()))
    return trend, _scatter(misses[is_like], weights[is_like])


def _misses(stretch: Stretch) -> Floats:
    count, simulated = len(FIGURES), stretch.simulated
    simulated = replace(simulated, values=simulated.values[:count], noise=simulated.noise[:count])
    measured, errors = stretch.observed.figures(standard_questions(1), simulated)
    return misses_of(measured, errors, simulated.values, simulated.noise)


def misses_of(measured: Floats, errors: Floats, simulated: Floats, noise: Floats) -> Floats:
    """Two rows by figure: the logarithm of measured over simulated, and its precision."""
    misses = np.log(np.maximum(measured, 1e-6) / np.maximum(simulated, 1e-6))
    variances = np.nan_to_num(errors, nan=1.0) ** 2 + noise**2 + _RUN_TO_RUN**2
    return np.array([np.nan_to_num(misses), 1 / variances])


def _centred(values: Floats, weights: Floats) -> Floats:
    return np.asarray(values - (weights * values).sum(axis=0) / weights.sum(axis=0))


def _between_stretches(ratios: Floats, misses: Floats, weights: Floats) -> _Slopes:
    """By weighted least squares."""
    ratios = _centred(ratios[:, None], weights)
    leverage = (weights * ratios**2).sum(axis=0)
    return _Slopes((weights * ratios * misses).sum(axis=0) / leverage, leverage**-0.5)


def _scatter(misses: Floats, weights: Floats) -> Floats:
    squares, freedom = (weights * _centred(misses, weights) ** 2).sum(axis=0), len(misses) - 1
    excess = np.maximum(squares - freedom - 2 * math.sqrt(2 * freedom), 0)
    return np.asarray(np.sqrt(excess / weights.mean(axis=0) / max(freedom, 1)))


def _within_stretch(today: Stretch, predictor: SimulatingPredictor) -> _Slopes | None:
    """What the simulation lacks of the slopes that chance crowds show."""
    observed, runs = today.observed, predictor.runs(today.setting)
    if observed.failed > 1 - _TAIL[1] or not (
        reach := float(np.quantile(observed.latencies, 0.95))
    ):
        return None
    order = np.argsort(observed.arrivals, kind="stable")
    times, latencies = observed.arrivals[order], observed.latencies[order]
    is_whole = observed.period.holds(times - reach) & observed.period.holds(times + reach)
    measured = _slopes_by_crowd(_crowds(times, reach)[is_whole], latencies[is_whole])
    arrivals = runs.arrivals
    is_whole = (arrivals > arrivals[:, :1] + reach) & (arrivals < arrivals[:, -1:] - reach)
    crowds = np.array([_crowds(times, reach) for times in arrivals])
    simulated = _slopes_by_crowd(crowds[is_whole], runs.ranked_latencies[is_whole])
    if not (measured and simulated):
        return None
    errors = np.hypot(measured.errors, simulated.errors)
    return _Slopes(measured.values - simulated.values, errors)


def _crowds(arrivals: Floats, reach: float) -> Floats:
    """How many others came close enough to each to meet it. A wider window only adds noise."""
    return (
        arrivals.searchsorted(arrivals + reach / 2) - arrivals.searchsorted(arrivals - reach) - 1.0
    )


def _slopes_by_crowd(crowds: Floats, latencies: Floats) -> _Slopes | None:
    """Clipped to a band of quantiles, logarithms move as those quantiles do, times its width."""
    if len(crowds) < _BLOCKS * _FEWEST_PER_BLOCK or not crowds.var():
        return None
    logs = np.log(np.maximum(latencies, 1e-6))
    middle, tail = (
        np.clip(logs, *np.quantile(logs, band)) / (band[1] - band[0]) for band in (_MIDDLE, _TAIL)
    )
    figures = np.array([latencies / latencies.mean(), middle, tail])
    products = (figures - figures.mean(axis=1)[:, None]) * (crowds - crowds.mean())
    blocks = np.array([part.mean(axis=1) for part in np.array_split(products, _BLOCKS, axis=1)])
    blocks = blocks[:, np.minimum(range(len(FIGURES)), _P95)] * crowds.mean() / crowds.var()
    return _Slopes(blocks.mean(axis=0), blocks.std(axis=0, ddof=1) / math.sqrt(_BLOCKS))
