"""The warnings that go with a prediction."""

from collections.abc import Sequence

from cloudrudder.errors import listing
from cloudrudder.model.application import Application, Group
from cloudrudder.model.estimate import Recording
from cloudrudder.traces.entries import entry_name
from cloudrudder.units import format_duration

_BUSY = 0.6
_FAR_FROM_RECORDED = 0.2
_POOR_FIT = 0.15


def overloaded_levels(application: Application, utilization: Sequence[float]) -> str:
    """`b1 at 109%`, or empty if no replica is overloaded."""
    return _levels(application, utilization, [level >= 1 for level in utilization])


def overload_message(application: Application, utilization: Sequence[float]) -> str:
    levels = overloaded_levels(application, utilization)
    return (
        f"Overloaded: {levels} of capacity. Queues grow without end, so there is no latency to "
        "give."
    )


def prediction_warnings(
    application: Application, recording: Recording | None, utilization: Sequence[float]
) -> list[str]:
    warnings = list(recording.warnings) if recording else _unknown_cores(application)
    warnings += _parallel_calls(application)
    if max(utilization) >= 1:
        return [overload_message(application, utilization), *warnings]
    if any(busy := [level > _BUSY for level in utilization]):
        warnings.append(
            f"Busy: {_levels(application, utilization, busy)} of capacity. The fluid model gives "
            "every request the average processor share, so the real p95 and p99 are likely to be "
            "higher."
        )
    if recording:
        far = [
            u > before + _FAR_FROM_RECORDED
            for u, before in zip(utilization, recording.utilization, strict=True)
        ]
        if any(far):
            warnings.append(
                f"Far busier than in the recording: {_levels(application, utilization, far)} of "
                "capacity. Move part of the way, record again and refit."
            )
    return warnings


def fit_warnings(measured_p95: float, fitted_p95: float | None) -> list[str]:
    if fitted_p95 is None:
        return [
            "The model is overloaded at the recorded setting, so it does not describe this "
            "recording."
        ]
    if abs(fitted_p95 - measured_p95) <= _POOR_FIT * measured_p95:
        return []
    return [
        f"At the recorded setting the model's p95 is {format_duration(fitted_p95)}, but "
        f"{format_duration(measured_p95)} was measured. Expect an error like that in its "
        "predictions."
    ]


def _levels(application: Application, utilization: Sequence[float], chosen: list[bool]) -> str:
    rows = zip(application.names.labels, utilization, chosen, strict=True)
    return listing(f"{label} at {level:.0%}" for label, level, shown in rows if shown)


def _unknown_cores(application: Application) -> list[str]:
    pairs = zip(application.names.labels, application.replicas, strict=True)
    assumed = [label for label, replica in pairs if replica.cores_source == "assumed"]
    return [f"The core counts of {listing(assumed)} are assumed, not measured."] if assumed else []


def _parallel_calls(application: Application) -> list[str]:
    forking = [
        entry_name(*key)
        for key, endpoint in application.endpoints.items()
        if any(isinstance(step, Group) and step.mode == "parallel" for step in endpoint.steps)
    ]
    if not forking:
        return []
    return [
        f"There are parallel calls in {listing(forking, 3)}. The fluid model only approximates "
        "them: all add load, but latency follows the one that is slowest on average, so it comes "
        "out low."
    ]
