"""The thesis's face-detection application: its recording, and a model rounded from a fit to it."""

from collections.abc import Iterator
from pathlib import Path

from cloudrudder.agents.real_data import wrong_data
from cloudrudder.model.model import Model
from cloudrudder.model.predict.simulate import record
from cloudrudder.planning.search.limits import Limit
from cloudrudder.traces.reading import read_traces
from cloudrudder.traces.spans import Spans

RATE, LIMIT = 14, Limit(None, "p95", 0.55)
SHARES = [0.01, *(step / 20 for step in range(1, 20)), 0.99]
SIMULATED_BACKENDS, RECORDED_BACKENDS = ("b1", "b2"), ("backend-v1", "backend-v2")
FIELDS = {
    "start_time": "timestamp",
    "request_id": "req_id",
    "upstream_host": "upstream_pod_ip",
    "path": "method_call",
}

_WORK = {"b1": "156ms", "b2": "135ms", "b3": "135ms"}
# No data is published for b3. It is b2 behind twice the added delay, as the thesis describes it.
_DELAY = {"b1": "2.5ms", "b2": "44ms", "b3": "88ms"}


def face_detection(rate: float, weights: dict[str, float]) -> Model:
    steps = [{"mean": "24ms", "cv": 0.74}, {"call": "backend"}, {"mean": "13ms", "cv": 0.42}]
    backend = {
        "cores": 2.6,
        "replicas": {name: {"weight": weight} for name, weight in weights.items()},
        "steps": [{"by_replica": {name: {"mean": _WORK[name], "cv": 0.37} for name in weights}}],
    }
    return Model.from_dict(
        {
            "services": {
                "frontend": {"rate": rate, "cores": 2.2, "steps": steps},
                "backend": backend,
            },
            "links": [
                {"from": "frontend", "to": name, "delay": {"mean": _DELAY[name], "cv": 0.3}}
                for name in weights
            ],
        }
    )


def simulated_windows(seconds: float, seed: int) -> Iterator[tuple[float, Spans]]:
    """The offline experiment: traces at each share of b1."""
    plant = face_detection(RATE, dict.fromkeys(SIMULATED_BACKENDS, 1)).simulating_predictor()
    for number, share in enumerate(SHARES):
        setting = plant.fluid.setting(RATE, [1, share, 1 - share])
        yield share, record(plant, setting, seconds, seed * len(SHARES) + number)


def recorded_windows(data: Path) -> list[tuple[float, Spans]]:
    """Those of the authors' own windows that are in this folder."""
    homes, windows = [data / "traces" / "facedetect", data / "facedetect", data], []
    for number, share in enumerate(SHARES, 1):
        folders = [
            home / name for home in homes for name in (f"sample{number}/raw", f"sample{number:02}")
        ]
        if folder := next((folder for folder in folders if folder.is_dir()), None):
            group = {"backend": RECORDED_BACKENDS}
            windows.append((share, read_traces(folder, field=FIELDS, group=group)))
    if len(windows) < 2:
        raise wrong_data(
            data,
            "the thesis's recording is not here. Give the folder that holds sample1, sample2 and "
            "so on; docs/studies.md says where it is published",
        )
    return windows
