"""A model of the testbed's gunicorn application, fitted at one load with no flags, against what its
client measures at other loads, worker counts and pool sizes."""

import math
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cloudrudder.control import Controller
from cloudrudder.control.telling import sentence
from cloudrudder.model.fit.fit import fit
from cloudrudder.model.model import Model
from cloudrudder.model.predict.prediction import Prediction
from cloudrudder.plots.style import COLORS
from cloudrudder.runtime.progress import announce
from cloudrudder.studies.claims import Claim, Findings
from cloudrudder.studies.inputs import wrong_settings
from cloudrudder.testbed import Measurement, Testbed
from cloudrudder.testbed.shop import API, CONNECTIONS, DATABASE, P95_LIMIT, WEB, Shop
from cloudrudder.traces.reading import read_traces
from cloudrudder.traces.requests.latency import Latency
from cloudrudder.units import format_duration

_POOL = f"{API}:{DATABASE}"
_STEERED_RATE = 34
_AT_ONCE = 3
_WARM_UP = 2.0
_PERCENTILES = ("p50", "p95")
_TOLERANCE, _FAILED_TOLERANCE = 0.15, 0.01
_UNPUBLISHED = "not published"


@dataclass(frozen=True)
class Case:
    name: str
    rate: float
    workers: Mapping[str, int] = field(default_factory=dict)
    connections: Mapping[str, int] = field(default_factory=dict)
    length: float = 1
    """Multiplies its time. The p95 of a queue that empties slowly needs longer to settle."""


CASES = (
    Case("Pools of 4, but 2 threads in api-a, at 28/s", 28, {"api-a": 2}, {_POOL: 4}),
    Case("As recorded, at 34/s", 34, length=5),
    Case("Pools of 1, at 14/s", 14, connections={_POOL: 1}, length=3.5),
    Case("1 thread in api-a, at 13/s", 13, {"api-a": 1}, length=3.5),
    Case("Pools of 3, at 42/s", 42, connections={_POOL: 3}),
    Case("4 workers in web, at 28/s", 28, {WEB: 4}),
    Case("As recorded, at 12/s", 12),
    Case("As recorded, at 28/s", 28),
)
"""The tightest resource is 30% to 85% busy in each."""


@dataclass(frozen=True)
class Settings:
    """Times are seconds."""

    recording: float
    measuring: float
    """For a case of length 1, and for the controller's weights."""
    windows: int
    window: float
    cases: int = len(CASES)
    seed: int = 0

    def __post_init__(self) -> None:
        times = (self.recording, self.measuring, self.window)
        if min(times) < 4 or max(times) > 700:
            raise wrong_settings("use times from 4 to 700")
        if not 1 <= self.windows <= 15:
            raise wrong_settings("use from 1 to 15 windows")
        if not 1 <= self.cases <= len(CASES):
            raise wrong_settings(f"use from 1 to {len(CASES)} cases")


EFFORTS = {
    "quick": Settings(recording=10.0, measuring=5.0, windows=1, window=5.0, cases=1),
    "usual": Settings(recording=200.0, measuring=60.0, windows=4, window=25.0),
    "full": Settings(recording=700.0, measuring=600.0, windows=10, window=120.0),
}


@dataclass(frozen=True)
class Comparison:
    name: str
    predicted: Prediction
    measured: Measurement


def run(settings: Settings, data: Path | None) -> Findings:
    cases = CASES[: settings.cases]
    announce("Recording the application, and measuring it at other settings.")
    with tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            recording = threads.submit(_record, folder, settings)
            measured = list(threads.map(lambda case: _measure(case, settings), cases))
        bed = recording.result()
        model = fit([read_traces(bed.span_files), read_traces(bed.access_log)])
    comparisons = [_compare(model, *pair) for pair in zip(cases, measured, strict=True)]
    claims = [
        _pool_claim(model.predict()),
        *map(latency_claim, comparisons),
        failure_claim(comparisons),
        *steering_claims(*_steer(settings)),
    ]
    return Findings(claims, {"predictions": _figure(comparisons)})


def _record(folder: str, settings: Settings) -> Testbed:
    with Testbed(folder, app=Shop.name, seed=settings.seed) as bed:
        bed.measure(settings.recording)
    return bed


def _measure(case: Case, settings: Settings) -> Measurement:
    """On arrivals and work that no other run has."""
    with Testbed(
        app=Shop.name,
        rate=case.rate,
        workers=case.workers,
        connections=case.connections,
        seed=settings.seed + 2 + CASES.index(case),
    ) as bed:
        bed.measure(_WARM_UP)
        return bed.measure(case.length * settings.measuring)


def _compare(model: Model, case: Case, measured: Measurement) -> Comparison:
    """At the measured rate, which differs from the offered one by chance."""
    changed = model.replace(workers=case.workers, connections=case.connections)
    return Comparison(case.name, changed.predict(rate=measured.rate), measured)


def _steer(settings: Settings) -> tuple[Measurement, Measurement]:
    """What the client measured up to the controller's first step, and after its last."""
    announce(f"Steering it at {_STEERED_RATE} requests a second.")
    with Testbed(app=Shop.name, rate=_STEERED_RATE, seed=settings.seed + 1, duration="4h") as bed:
        tables: dict[str, Any] = tomllib.loads(bed.control_file.read_text()) | {
            "window": f"{settings.window}s",
            "settle": f"{min(settings.window / 10, _WARM_UP)}s",
            "journal": str(bed.folder / "journal"),
            "source": {"files": list(map(str, bed.span_files))},
            "safety": {"min_requests": 100},
        }
        with Controller(tables, apply=True) as controller:
            announce(sentence(controller.step()))
            before = bed.measure()
            for _ in range(settings.windows - 1):
                announce(sentence(controller.step()))
        return before, bed.measure(settings.measuring)


def _pool_claim(today: Prediction) -> Claim:
    name = f"The fit finds that a pool of {CONNECTIONS} is tightest, and 40% to 60% busy"
    if not today.slots:
        return Claim(name, _UNPUBLISHED, "it finds no limit", False)
    slot = max(today.slots, key=lambda one: one.utilization)
    holds = DATABASE in slot.name and slot.size == CONNECTIONS and 0.4 <= slot.utilization <= 0.6
    return Claim(name, _UNPUBLISHED, f"{slot.name}: {slot.size}, {slot.utilization:.0%}", holds)


def _seconds(latency: Latency | None, percentile: str) -> float:
    return getattr(latency, percentile) if latency else math.inf


def latency_claim(comparison: Comparison) -> Claim:
    name = f"{comparison.name}: p50 and p95 within {_TOLERANCE:.0%}"
    predicted, measured = comparison.predicted.latency, comparison.measured.latency
    if not predicted or not measured:
        text = "no request succeeded" if predicted else "predicted to be overloaded"
        return Claim(name, _UNPUBLISHED, text, False)
    errors = [_seconds(predicted, one) / _seconds(measured, one) - 1 for one in _PERCENTILES]
    text = " and ".join(
        f"{error:+.0%} of {format_duration(_seconds(measured, percentile))}"
        for percentile, error in zip(_PERCENTILES, errors, strict=True)
    )
    return Claim(name, _UNPUBLISHED, text, max(map(abs, errors)) <= _TOLERANCE)


def _failed(measured: Measurement) -> float:
    return measured.errors / max(measured.count, 1)


def failure_claim(comparisons: list[Comparison]) -> Claim:
    shares = [(one.predicted.failed, _failed(one.measured)) for one in comparisons]
    predicted, measured = max(shares, key=lambda pair: abs(pair[0] - pair[1]))
    return Claim(
        "The failed share is within a percentage point in every case",
        _UNPUBLISHED,
        f"at worst {predicted:.1%} for {measured:.1%}",
        abs(predicted - measured) <= _FAILED_TOLERANCE,
    )


def steering_claims(before: Measurement, after: Measurement) -> Iterator[Claim]:
    first, last = (_seconds(one.latency, "p95") for one in (before, after))
    limit = format_duration(P95_LIMIT)
    shares = "/".join(f"{100 * one.share:.0f}" for one in after.backends.values())
    yield Claim(
        "p95 is over the limit at the starting weights",
        _UNPUBLISHED,
        f"{format_duration(first)} against {limit}",
        first > P95_LIMIT,
    )
    yield Claim(
        "p95 is inside the limit at the controller's weights",
        _UNPUBLISHED,
        f"{format_duration(last)} at {shares}, and {_failed(after):.1%} failed",
        last <= P95_LIMIT and _failed(after) <= _FAILED_TOLERANCE,
    )


def _figure(comparisons: list[Comparison]) -> Figure:
    drawing = Figure(figsize=(11, 4.2))
    names = [one.name for one in comparisons]
    for axis, percentile in zip(drawing.subplots(1, 2, sharey=True), _PERCENTILES, strict=True):
        measured = [1e3 * _seconds(one.measured.latency, percentile) for one in comparisons]
        predicted = [1e3 * _seconds(one.predicted.latency, percentile) for one in comparisons]
        axis.errorbar(
            measured,
            names,
            xerr=[_TOLERANCE * one if math.isfinite(one) else 0 for one in measured],
            fmt="o",
            color=COLORS["today"],
            label=f"measured, ±{_TOLERANCE:.0%}",
        )
        axis.plot(predicted, names, "x", color=COLORS["model"], zorder=3, label="predicted")
        axis.set(title=f"{percentile} at the client (ms)", xlim=(0, None))
        axis.yaxis.set_inverted(True)
    axis.legend()
    return drawing
