"""A whole model as a zip of one JSON manifest and `.npy` arrays."""

from typing import Any

import msgspec
import numpy as np

from cloudrudder import documents
from cloudrudder.model.application.schema import (
    FORMAT_VERSION,
    describe_application,
    parse_application,
)
from cloudrudder.model.engine.answers import standard_questions
from cloudrudder.model.engine.correction import LearnedCorrection
from cloudrudder.model.engine.network import sources
from cloudrudder.model.engine.replay import Replay
from cloudrudder.model.fitted.calibration import Calibration, Measurement
from cloudrudder.model.fitted.estimate import Estimate, Estimates, Recording

ARCHIVE = documents.Archive(
    "model",
    FORMAT_VERSION,
    "Make one with `cloudrudder fit`, or unpack it if it holds traces.",
    "Copy it again, or fit it again.",
)


def to_archive(estimates: Estimates) -> bytes:
    tables = {
        method: vars(one) | {"application": describe_application(one.application, samples=True)}
        for method, one in estimates.items()
    }
    return ARCHIVE.packed({"estimates": tables})


def from_archive(content: bytes, file: str) -> Estimates:
    with ARCHIVE.opened(content, file) as manifest:
        if "fluid" not in manifest["estimates"]:
            raise KeyError("fluid")
        return {name: _estimate(table, file) for name, table in manifest["estimates"].items()}


def _estimate(table: dict[str, Any], file: str) -> Estimate:
    application = parse_application(table["application"], file)
    recording = msgspec.convert(table["recording"], Recording | None)
    draws = None if table["draws"] is None else np.asarray(table["draws"], float)
    count = len(application.replicas)
    if recording and len(recording.utilization) != count:
        raise ValueError("its recording has another number of replicas")
    if draws is not None and draws.shape[1:] != (3, count):
        raise ValueError("its draws have another number of replicas")
    replay = Replay(**table["replay"]) if table.get("replay") else None
    if replay:
        replay.check(len(sources(application)))
    calibration = Calibration(**table["calibration"]) if table.get("calibration") else None
    figures = (len(standard_questions(len(application.entries))),)
    if calibration and any(array.shape != figures for array in vars(calibration).values()):
        raise ValueError("its calibration has another number of entries")
    stored = table.get("correction")
    correction = LearnedCorrection.from_stored(stored, count) if stored else None
    measurement = Measurement(**table["measurement"]) if table.get("measurement") else None
    rows = 1 + len(application.entries)
    if measurement and measurement.seconds.shape != (rows, len(measurement.levels)):
        raise ValueError("its measurement has another number of entries")
    return Estimate(application, recording, draws, replay, calibration, correction, measurement)
