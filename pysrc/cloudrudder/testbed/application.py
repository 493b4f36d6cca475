"""What the testbed emulates: the application of `examples.three_backends`, at a time scale of 1.

That example gives every backend 4 cores. b3 then carries the whole load inside the limit, and there
is nothing to trade. With 5, 2 and 2 the limit binds at the optimum, and can still be met at 1.5
times the rate. The numbers are in the `defaults.toml` of CloudRudderEnvs.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from cloudrudder.julia.defaults import DEFAULTS
from cloudrudder.model.model import Model


@dataclass(frozen=True)
class Backend:
    cores: int
    work: float
    """Mean seconds of one core."""
    delay: float
    """Mean seconds, one way, from the frontend."""


_TESTBED = DEFAULTS["testbed"]
_BACKENDS = {one["name"]: one for one in _TESTBED["backends"]}

FRONTEND, SERVICE = "frontend", "backend"
FRONTEND_CORES: int = _TESTBED["frontend"]["cores"]
FRONTEND_WORK: tuple[float, float] = tuple(_TESTBED["frontend"]["work"])
"""Before and after its call."""
BACKENDS: dict[str, Backend] = {
    name: Backend(one["cores"], one["work"], one["delay"]) for name, one in _BACKENDS.items()
}
PHASES: int = _TESTBED["phases"]
"""Every work and delay is Erlang with this many phases."""
RATE: float = _TESTBED["rate"]
WEIGHTS: dict[str, int] = {name: one["weight"] for name, one in _BACKENDS.items()}
PRICES: dict[str, float] = {name: one["price"] for name, one in _BACKENDS.items()}
P95_LIMIT: float = _TESTBED["p95_limit"]


def slo_at(time_scale: float) -> str:
    return f"p95={1000 * P95_LIMIT * time_scale:g}ms"


def application_model(time_scale: float, rate: float, weights: Mapping[str, float]) -> Model:
    before, after = (time_scale * work for work in FRONTEND_WORK)
    steps = [before, {"call": SERVICE}, after]
    replicas = {name: {"cores": b.cores, "weight": weights[name]} for name, b in BACKENDS.items()}
    work = {name: time_scale * backend.work for name, backend in BACKENDS.items()}
    return Model.from_dict(
        {
            "phases": PHASES,
            "services": {
                FRONTEND: {"rate": rate, "cores": FRONTEND_CORES, "steps": steps},
                SERVICE: {"replicas": replicas, "steps": [{"by_replica": work}]},
            },
            "links": [
                {"from": FRONTEND, "to": name, "delay": time_scale * backend.delay}
                for name, backend in BACKENDS.items()
            ],
        }
    )
