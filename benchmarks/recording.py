"""The p95 error on the thesis authors' recording: fit on one window, predict all of them."""

import csv
import statistics
import sys

import cloudrudder as cr
from benchmarks.inputs import FACEDETECT_FIELDS, FACEDETECT_GROUP, facedetect_window
from benchmarks.timing import Row


def run() -> list[Row]:
    if not (window := facedetect_window()):
        sys.exit("Set CLOUDRUDDER_DATA. docs/development.md says where the recording is published.")
    with (window.parent / "truth.csv").open() as file:
        truth = [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]

    def error(model: cr.Model, method: str) -> float:
        errors = []
        for row in truth:
            weights = {"backend-v1": row["p_observed"]}
            p95 = model.sweep(row["rate_per_s"], weights, method=method).p95.fillna(float("inf"))[0]
            errors.append(100 * abs(p95 / row["p95_s"] - 1))
        return statistics.mean(errors)

    rows = []
    for row in truth:
        if 0.2 <= row["p_nominal"] <= 0.8:
            files = window.with_name(f"sample{row['sample']:02.0f}")
            model = cr.fit(cr.read_traces(files, field=FACEDETECT_FIELDS, group=FACEDETECT_GROUP))
            name = f"p95 error, fitted at a share of {row['p_nominal']}, vs the thesis's method"
            rows.append(Row(name, error(model, "auto"), error(model, "thesis"), unit="%"))
    return rows
