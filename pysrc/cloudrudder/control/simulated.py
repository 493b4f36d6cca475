"""The controller, with a simulated model in the place of the real application."""

from collections.abc import Iterator, Mapping
from typing import Any

from cloudrudder.control.entries import AnyEntry
from cloudrudder.control.fleet import Fleet
from cloudrudder.control.history import History
from cloudrudder.control.loop import Loop
from cloudrudder.control.plant import Plant
from cloudrudder.control.settings import Settings, parse_settings
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.model.model import Model
from cloudrudder.units import parse_count, parse_number
from cloudrudder.validation import Location

Events = Mapping[int, Mapping[str, Any]]

_GIVEN = ("cores", "workers", "connections", "timeout", "attempts")
_MODEL_CHANGES = ("rate", "speed", "balancer", *_GIVEN)
_SETTINGS = ("policy", "method", "confidence", "cost_per", *_GIVEN, "safety", "thesis")


def simulate_control(
    model: Model,
    slo: str | list[str],
    cost: Mapping[str, float] | None = None,
    *,
    events: Events | None = None,
    windows: int = 40,
    window: float | str = 300,
    seed: int = 0,
    **settings: Any,
) -> History:
    """Run the controller on a model's simulated traces, which are all that it sees of the model.

    Args:
        model: The application. Every service with several pools or replicas is steered.
        slo: As for `optimize`.
        cost: Prices by service, pool or replica.
        events: What changes after so many windows, such as `{14: {"rate": "1.5x"}}`. The keys are
            `cost` and `slo`, and as for `Model.replace`: `rate`, `speed`, `balancer`, `cores`,
            `workers`, `connections`, `timeout` and `attempts`.
        windows: How many to run.
        window: The length of each, in seconds or with a unit.
        seed: The same seed gives the same run.
        **settings: As in a controller's file: `policy`, `method`, `confidence`, `cost_per`,
            `cores`, `workers`, `connections`, `timeout`, `attempts`, `safety` and `thesis`.

    Returns:
        The entries that a journal would hold.
    """
    if not isinstance(model, Model):
        raise InputError("simulate_control takes a model, such as examples.three_backends().")
    for key in settings.keys() - set(_SETTINGS):
        raise unknown_name("simulate_control", "setting", key, _SETTINGS)
    length = window if isinstance(window, str) else f"{parse_number(window, 'window')}s"
    tables = settings | {"slo": slo, "cost": cost or {}, "window": length}
    count = parse_count(windows, "windows", 1, 100_000)
    phases = _phases(model, tables, events or {}, count)
    return History(tuple(simulated_entries(phases, count, parse_count(seed, "seed", 0, 2**20))))


def simulated_entries(
    phases: dict[int, tuple[Model, Settings]], windows: int, seed: int
) -> Iterator[AnyEntry]:
    """`phases` are by the number of windows before them."""
    (model, settings), written = phases[0], list[AnyEntry]()
    if not (plant := Plant(model, seed)).proxies:
        raise InputError("Every service has one replica, so there are no weights to steer.")
    loop = Loop(settings, plant, Fleet(plant.proxies), plant, written.append, applies=True)
    loop.begin()
    for number in range(windows):
        plant.model, settings = phases.get(number, (plant.model, loop.settings))
        if settings != loop.settings:
            loop.change(settings)
        loop.run_window()
        yield from written
        written.clear()


def _phases(
    model: Model, tables: dict[str, Any], events: Events, windows: int
) -> dict[int, tuple[Model, Settings]]:
    """What holds from each event on. All are checked before the first window runs."""
    names, phases = model.simulating_predictor().application.names, {}
    timed = {parse_count(after, "events", 0, windows - 1): one for after, one in events.items()}
    for after in sorted({0, *timed}):
        change = timed.get(after, {})
        for key in change.keys() - {*_MODEL_CHANGES, "cost", "slo"}:
            raise unknown_name(f"events[{after}]", "change", key, [*_MODEL_CHANGES, "cost", "slo"])
        tables = tables | {key: change[key] for key in ("slo", "cost") if key in change}
        if changed := {key: change[key] for key in _MODEL_CHANGES if key in change}:
            model = model.replace(**changed)
        settings = parse_settings(tables, Settings, Location("simulate_control"))
        phases[after] = model, settings
        names.prices(settings.cost)
    return phases
