"""The thesis's online loop, with a simulated model in the place of the real application."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from cloudrudder.control.gradient_step import GradientStep, Shares
from cloudrudder.control.observation import Observation, ReplicaPrices
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.model.model import Model, forecaster_of
from cloudrudder.model.setting import balancer_weights, resolve_shares
from cloudrudder.model.simulating import record
from cloudrudder.planning.limits import Limit, parse_limits
from cloudrudder.units import parse_count, parse_number

if TYPE_CHECKING:
    import pandas as pd

_METHODS = ("thesis", "fluid")
_MODEL_CHANGES = ("rate", "cores", "speed", "balancer")


@dataclass(frozen=True)
class Step:
    """One window, as measured and as the model that was fitted to it gives it."""

    step: int
    rate: float
    limit: float
    weights: Shares
    """Those that the window ran with."""
    latency: float
    """The limited figure."""
    fitted_latency: float
    population: float
    cost: float
    """Price times requests in flight, without the penalty."""
    fitted_cost: float


@dataclass(frozen=True)
class History:
    steps: tuple[Step, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One row per step, with a column `weight.SERVICE.NAME` for each weight."""
        import pandas as pd

        rows = [asdict(step) for step in self.steps]
        for row in rows:
            weights = row.pop("weights")
            row |= {
                f"weight.{s}.{name}": w for s, own in weights.items() for name, w in own.items()
            }
        return pd.DataFrame(rows).set_index("step")


def simulate_control(
    model: Model,
    slo: str,
    cost: Mapping[str, float],
    *,
    events: Mapping[int, Mapping[str, Any]] | None = None,
    steps: int = 40,
    window: float = 300,
    step_size: float = 0.5,
    max_step: float = 0.15,
    penalty: float = 5,
    steepness: float = 10,
    method: str = "thesis",
    seed: int = 0,
) -> History:
    """Simulate a window, fit a model to its traces alone, move the weights one step, and repeat.

    The defaults are the thesis's, and suit a limit of about half a second.

    Args:
        model: The application to steer. The controller sees only its traces.
        slo: One limit on all entries, such as `"p95=600ms"`.
        cost: The price of a request in flight, by service, pool or replica.
        events: What changes at which step, from 0, such as `{14: {"rate": "1.5x"}}`. The keys are
            `cost`, `slo`, and `rate`, `cores`, `speed` and `balancer` as for `Model.replace`.
        window: Seconds of traffic for each step.
        step_size: The factor on the gradient by the weights' logarithms.
        max_step: The most that all shares together move in a step, as a Euclidean distance.
        penalty: The price of a second of latency, when the measured one is at the limit.
        steepness: That price grows e-fold for each 1 / steepness seconds of measured latency.
        method: How each window is fitted: `"thesis"` with four cores, or `"fluid"`.
    """
    if not isinstance(model, Model):
        raise InputError("simulate_control takes a model, such as examples.three_backends().")
    if method not in _METHODS:
        raise unknown_name("method", "method", method, _METHODS)
    count, seconds = parse_count(steps, "steps", 1, 100_000), parse_number(window, "window")
    seed = parse_count(seed, "seed", 0, 2**20)
    law = GradientStep(
        parse_number(step_size, "step_size"),
        parse_number(max_step, "max_step"),
        parse_number(penalty, "penalty", zero=True),
        parse_number(steepness, "steepness", zero=True),
    )
    application = forecaster_of(model).application
    today = balancer_weights(application, application.shares)
    shares = {service: today[service] for service in application.names.balanced}
    if not shares:
        raise InputError("Every service has one replica, so there are no weights to steer.")

    phases, history = _phases(model, slo, cost, events or {}, count), []
    for step in range(count):
        model, limit, prices = phases[max(start for start in phases if start <= step)]
        plant = forecaster_of(model)
        setting = plant.fluid.setting(plant.application.rate, resolve_shares(application, shares))
        seen = Observation(record(plant, setting, seconds, seed * 100_000 + step), method)
        fitted = seen.gradient(prices, limit)
        history.append(
            Step(
                step,
                plant.application.rate,
                limit.seconds,
                shares,
                seen.latency(limit),
                fitted.latency,
                seen.population,
                seen.cost(prices),
                fitted.cost,
            )
        )
        shares = law.next_shares(shares, seen, fitted, limit)
    return History(tuple(history))


def _phases(
    model: Model,
    slo: str,
    cost: Mapping[str, float],
    events: Mapping[int, Mapping[str, Any]],
    steps: int,
) -> dict[int, tuple[Model, Limit, ReplicaPrices]]:
    """What holds from each event on. All are checked before the first step runs."""
    application = forecaster_of(model).application
    phases: dict[int, tuple[Model, Limit, ReplicaPrices]] = {}
    keys = [(replica.service, replica.name) for replica in application.replicas]
    timed = {parse_count(step, "events", 0, steps - 1): change for step, change in events.items()}
    for step in sorted({0, *timed}):
        change = timed.get(step, {})
        for key in change.keys() - {*_MODEL_CHANGES, "cost", "slo"}:
            raise unknown_name(f"events[{step}]", "change", key, [*_MODEL_CHANGES, "cost", "slo"])
        slo, cost = change.get("slo", slo), change.get("cost", cost)
        if changed := {key: change[key] for key in _MODEL_CHANGES if key in change}:
            model = model.replace(**changed)
        limit, *others = parse_limits(slo)
        if others or limit.entry:
            raise InputError(
                "slo: the thesis's loop takes one limit on all entries, such as p95=600ms."
            )
        prices = application.names.prices(cost).tolist()
        phases[step] = model, limit, dict(zip(keys, prices, strict=True))
    return phases
