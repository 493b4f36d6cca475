"""The gunicorn testbed with its real Prometheus and Jaeger, which gets 1% of the traces.

The load rises in four steps, and `collect` saves that. Models from the folder then predict a higher
load, which the client and the kernel measure. It takes 15 minutes.
"""

import json
import tempfile
import time
from pathlib import Path

import cloudrudder as cr
from benchmarks.timing import Row

STEPS, HIGHER = (0.6, 0.8, 1.0, 1.2), 1.5
"""Of the testbed's usual rate."""
STEP_SECONDS, MEASURED_SECONDS, SAMPLE_RATE = 150, 300, 0.01


def record(folder: Path, seed: int = 0, app: str = "gunicorn") -> None:
    """Writes `collected`, and `measured.json` for the higher load."""
    with cr.Testbed(app=app, monitor=True, sample_rate=SAMPLE_RATE, seed=seed) as bed:
        began = time.time()
        for step in STEPS:
            bed.set_rate(f"{step}x")
            time.sleep(STEP_SECONDS)
        period = {"since": str(began), "until": str(time.time())}
        bed.set_rate(f"{HIGHER}x")
        time.sleep(5)
        measured = bed.measure(MEASURED_SECONDS)
        cr.collect(folder / "collected", jaeger=bed.jaeger, prometheus=bed.prometheus, **period)
    figures = {"rate": measured.rate, "p95": measured.latency.p95, "cores": measured.processor}
    (folder / "measured.json").write_text(json.dumps(figures))


def score(folder: Path) -> list[Row]:
    measured, rows = json.loads((folder / "measured.json").read_text()), []
    models = {
        "1% of the traces": cr.fit(cr.read_traces(folder / "collected")),
        "metrics alone": cr.fit(metrics=folder / "collected"),
    }
    for name, model in models.items():
        prediction = model.predict(measured["rate"])
        p95 = prediction.latency.p95 if prediction.latency else float("inf")
        # In points of one core, whatever number the model gives the pod.
        misses = [
            abs(one.processor_utilization * min(one.cores, one.cpu_limit) - measured["cores"][pod])
            for pod, one in prediction.replicas.items()
        ]
        rows += [
            Row(f"{name}: p95 at the higher load", 1000 * p95, 1000 * measured["p95"], "ms"),
            Row(f"{name}: worst error of processor use", 100 * max(misses), unit="% of a core"),
        ]
    return rows


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
        return score(Path(folder))
