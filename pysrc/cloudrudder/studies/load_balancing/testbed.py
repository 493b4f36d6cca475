"""The thesis's face-detection application, with values rounded from a fit to its recording."""

from dataclasses import dataclass

from cloudrudder.errors import InputError, unknown_name
from cloudrudder.model.model import Model

_WORK = {"b1": "156ms", "b2": "135ms", "b3": "135ms"}
# No data is published for b3. It is b2 behind twice the added delay, as the thesis describes it.
_DELAY = {"b1": "2.5ms", "b2": "44ms", "b3": "88ms"}


@dataclass(frozen=True)
class Settings:
    runs: int
    seed: int = 0
    window: float = 300.0
    method: str = "thesis"
    step_size: float = 0.5
    max_step: float = 0.15
    penalty: float = 5.0
    steepness: float = 10.0

    def __post_init__(self) -> None:
        if self.runs < 1 or self.window < 30:
            raise InputError("--set: use at least runs=1, and window=30 seconds.")
        if self.method not in ("thesis", "fluid"):
            raise unknown_name("--set method", "method", self.method, ["thesis", "fluid"])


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
