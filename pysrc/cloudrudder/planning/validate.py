"""`validate`: a model's prediction against a new recording."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Unpack

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.display import FIGURES, Block, Table, duration, notebook_html, number
from cloudrudder.errors import InputError, listing, option, unknown_name
from cloudrudder.metrics.recordings import MetricsOptions, Source
from cloudrudder.metrics.services import GivenWorkloads
from cloudrudder.model.engine.answers import NORMAL_95, figures_with_errors, standard_questions
from cloudrudder.model.fitted.changes import Changes
from cloudrudder.model.model import Model
from cloudrudder.model.predict.prediction import LatencyInterval, percentage
from cloudrudder.planning.comparing.recorded_setting import RecordedSetting, recorded_setting
from cloudrudder.planning.comparing.result import percent
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.traces.requests.latency import Latency
from cloudrudder.traces.spans import Spans
from cloudrudder.validation import Texts

if TYPE_CHECKING:
    import pandas as pd

_STANDARD_ERRORS = NormalDist().inv_cdf(0.99)
"""Noise alone misses on each side one time in a hundred."""
_LEAST_MARGIN = math.log(1.05)
_WIDEST = math.log(1.5)
"""An end of a prediction's interval that lies further out says nothing, and excuses no more."""
_NEAR = math.log(1.3)
_FEWEST_REQUESTS = 20
_MORE_FAILURES = 0.01


@dataclass(frozen=True)
class Check:
    """One latency, in seconds."""

    predicted: float
    """Infinite under overload."""
    interval: tuple[float, float]
    """The prediction's own 90% interval."""
    measured: float
    noise: float
    """The relative standard error of `measured`."""
    accepted: tuple[float, float]
    """What the recording may measure if the model is right, given both of those."""
    error: float
    """`predicted / measured - 1`."""
    covered: bool


@dataclass(frozen=True)
class Validation:
    """Whether a prediction came true. The first figures are of all entries, in seconds."""

    figure: str
    predicted: float
    measured: float
    error: float
    """`predicted / measured - 1`."""
    interval: tuple[float, float]
    accepted: tuple[float, float]
    """Both as in `Check`."""
    covered: bool
    """Whether the figure is in `accepted`, and no more requests failed than predicted."""
    conclusive: bool
    """False if it is covered only because the interval is wide or the recording is short."""
    passed: bool
    """`covered`. With `strict`, also `conclusive`."""
    explanation: tuple[str, ...]
    figures: dict[str, Check]
    entries: dict[str, dict[str, Check]]
    """The same for each entry, if there are several."""
    predicted_failed: float
    measured_failed: float
    """Shares of the requests."""
    rate: float
    requests: int
    """Both of the recording's busiest stretch, which is what is predicted and measured."""
    weights: dict[str, dict[str, float]]
    replicas: dict[str, int]
    """By service, as predicted."""
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One row per entry and figure. The entry of all together is `all`."""
        import pandas as pd

        rows = [
            [entry, figure, one.predicted, one.measured, one.error, *one.accepted, one.covered]
            for entry, checks in ({"all": self.figures} | self.entries).items()
            for figure, one in checks.items()
        ]
        columns = ["entry", "figure", "predicted", "measured", "error", "low", "high", "covered"]
        return pd.DataFrame(rows, columns=columns).set_index(columns[:2])

    def _repr_html_(self) -> str:
        return notebook_html(validation_blocks(self), self.warnings)


def validate(
    model: Model,
    spans: Spans,
    *,
    figure: str = "p95",
    strict: bool = False,
    metrics: Source = None,
    namespace: Texts = (),
    label: Mapping[str, Texts] | None = None,
    workload: GivenWorkloads = None,
    **changes: Unpack[Changes],
) -> Validation:
    """Predict at a new recording's rate, mix, weights and replica counts, and see if that held.

    Args:
        model: From `fit` or `load`.
        spans: What `read_traces` gave.
        figure: The one that decides: `"mean"`, `"p50"`, `"p95"` or `"p99"`.
        strict: `passed` is also false if the check is not conclusive.
        metrics: As for `fit`, and so are the next three. They give the true rate and the pods.
        namespace: See `fit`.
        label: See `fit`.
        workload: See `fit`.
        changes: What else was changed since the fit, such as `workers={"api": 8}`.

    Raises:
        InputError: The recording is too small, or has none of the model's entries.
    """
    if not isinstance(model, Model) or not isinstance(spans, Spans):
        raise InputError(
            "validate takes a model and a recording. Call validate(load(file), read_traces(files))."
        )
    check_figure(figure)
    sources = MetricsOptions(metrics, namespace, label, None, workload)
    setting = recorded_setting(model.replace(**changes), spans, sources)
    if len(setting.latencies) < _FEWEST_REQUESTS:
        raise InputError(
            f"{spans.source}: {len(setting.latencies)} requests are too few to check a prediction. "
            "Record some thousands."
        )
    prediction, keys = setting.model.predict(), setting.model.application.entries
    questions = standard_questions(len(keys))
    measured = figures_with_errors(setting.latencies, setting.entries, questions)
    rows = measured.T.reshape(-1, len(FIGURES), 2).tolist()

    def checks(
        latency: Latency | None, interval: LatencyInterval | None, row: list[list[float]]
    ) -> dict[str, Check]:
        values = [getattr(latency, name) if latency else math.inf for name in FIGURES]
        return {
            name: _check(value, getattr(interval, name, (value, value)), seen, noise, setting)
            for name, value, (seen, noise) in zip(FIGURES, values, row, strict=True)
        }

    figures = checks(prediction.latency, prediction.latency_interval, rows[0])
    entries = {
        name: checks(one.latency, one.latency_interval, rows[number])
        for number, name in enumerate((entry_name(*key) for key in keys), 1)
        if len(keys) > 1 and np.sum(setting.entries == number) >= _FEWEST_REQUESTS
        for one in [prediction.entries[name]]
    }
    headline, requests = figures[figure], len(setting.latencies)
    noise = _STANDARD_ERRORS * math.sqrt(setting.failed / requests)
    fails_more = prediction.stable and (
        setting.failed - noise > 2 * prediction.failed + _MORE_FAILURES
    )
    covered = headline.covered and not fails_more
    conclusive = not covered or _is_telling(headline)
    sentences = [_verdict(figure, headline, is_conclusive=conclusive, fails_more=fails_more)]
    if fails_more:
        sentences.append(
            f"Of the requests, {percentage(setting.failed)} failed, against a predicted "
            f"{percentage(prediction.failed)}."
        )
    missed = [name for name, own in entries.items() if not own[figure].covered]
    warnings = [*_doubts(figure, headline, requests), *setting.warnings]
    if missed and covered:
        warnings.append(f"The {figure} of {listing(missed)} missed, which does not decide.")
    services = setting.model.application.names.services
    return Validation(
        figure=figure,
        predicted=headline.predicted,
        measured=headline.measured,
        error=headline.error,
        interval=headline.interval,
        accepted=headline.accepted,
        covered=covered,
        conclusive=conclusive,
        passed=covered and (conclusive or not strict),
        explanation=tuple(sentences),
        figures=figures,
        entries=entries,
        predicted_failed=prediction.failed,
        measured_failed=setting.failed,
        rate=prediction.rate,
        requests=requests,
        weights=prediction.weights,
        replicas={service: len(members) for service, members in services.items()},
        warnings=tuple(warnings),
    )


def check_figure(figure: str) -> None:
    if figure not in FIGURES:
        raise unknown_name(option("figure"), "figure", figure, FIGURES)


def _check(
    predicted: float,
    interval: tuple[float, float],
    measured: float,
    noise: float,
    setting: RecordedSetting,
) -> Check:
    if math.isinf(predicted):
        # Only a recording that is itself an overload agrees with one.
        accepted = math.inf, math.inf
        return Check(predicted, interval, measured, noise, accepted, math.inf, setting.is_swamped)
    own = np.minimum(_reach(predicted, interval) * _STANDARD_ERRORS / NORMAL_95, _WIDEST)
    # A recording with a bad spell has a large error, which must not excuse any latency.
    margins = np.hypot(own, _STANDARD_ERRORS * min(noise, setting.most_noise))
    low, high = (predicted * np.exp(np.maximum(margins, _LEAST_MARGIN) * [-1, 1])).tolist()
    error = predicted / max(measured, 1e-9) - 1
    return Check(predicted, interval, measured, noise, (low, high), error, low <= measured <= high)


def _reach(predicted: float, interval: tuple[float, float]) -> Floats:
    """How far the logarithms of its ends lie below and above."""
    return np.asarray(np.abs(np.log(np.maximum(interval, 1e-12) / max(predicted, 1e-12))))


def _is_telling(check: Check) -> bool:
    """Whether the range was narrow, or else the truth is near the central prediction anyway."""
    if math.isinf(check.predicted):
        return True
    distance = abs(math.log1p(max(check.error, -0.999))) + NORMAL_95 * check.noise
    return bool(min(_reach(check.predicted, check.accepted).max(), distance) <= _NEAR)


def _verdict(figure: str, check: Check, *, is_conclusive: bool, fails_more: bool) -> str:
    measured = duration(check.measured)
    if math.isinf(check.predicted):
        if check.covered:
            return "The prediction came true: the model is overloaded here, and so was the system."
        return (
            f"The prediction missed: the model is overloaded here, but the {figure} was {measured}."
        )
    low, high = map(duration, check.accepted)
    facts = (
        f"The {figure} was predicted at {duration(check.predicted)} and measured at {measured}, "
        f"{'inside' if check.covered else 'outside'} the accepted {low} to {high}."
    )
    if fails_more or not check.covered:
        return f"The prediction missed. {facts}"
    if is_conclusive:
        return f"The prediction came true. {facts}"
    return f"This cannot tell whether the prediction came true. {facts} That range is too wide."


def _doubts(figure: str, check: Check, requests: int) -> list[str]:
    warnings = []
    if check.predicted < math.inf and _reach(check.predicted, check.interval).max() > _WIDEST:
        low, high = check.interval
        width = (
            "has no upper end" if math.isinf(high) else f"is {duration(low)} to {duration(high)}"
        )
        warnings.append(
            f"The prediction's own interval {width}, which almost anything would meet. It counts "
            f"only up to a factor of {math.exp(_WIDEST):g} here. `predict` says how to narrow it."
        )
    if math.isinf(check.predicted) and check.interval[0] < math.inf:
        warnings.append(
            "The model is not sure of that overload: its interval begins at "
            f"{duration(check.interval[0])}. Fit it with {option('cores')} or {option('metrics')}."
        )
    if _STANDARD_ERRORS * check.noise > _NEAR:
        warnings.append(
            f"The recording is too short: from its {requests:,} requests, the {figure} is "
            f"uncertain by {NORMAL_95 * check.noise:.0%}. Record for longer."
        )
    return warnings


def validation_blocks(found: Validation) -> list[Block]:
    def row(name: str, one: Check) -> list[str]:
        is_finite = one.predicted < math.inf
        return [
            name,
            "inside" if one.covered else "outside",
            duration(one.predicted),
            duration(one.measured),
            percent(1 + one.error) if is_finite else "",
            " to ".join(map(duration, one.accepted)) if is_finite else "",
        ]

    rows = [row(name, one) for name, one in found.figures.items()]
    rows += [
        row(f"{name} {found.figure}", own[found.figure]) for name, own in found.entries.items()
    ]
    replicas = listing(f"{service} x{count}" for service, count in found.replicas.items())
    return [
        *found.explanation,
        Table(["latency", "verdict", "predicted", "measured", "error", "accepted"], rows, names=2),
        f"From {found.requests:,} requests at {number(found.rate)} a second, on {replicas}.",
    ]
