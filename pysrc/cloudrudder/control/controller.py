"""A controller as users run it: from a TOML file, on real sources and targets."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import count
from typing import Self

from msgspec.structs import replace

from cloudrudder import runtime
from cloudrudder.control.entries import AnyEntry, Window
from cloudrudder.control.fleet import Fleet
from cloudrudder.control.journal import Journal
from cloudrudder.control.loop import Loop, WallClock, reason_to_stop
from cloudrudder.control.serving import serving
from cloudrudder.control.settings import Config, Prices, read_configuration
from cloudrudder.control.sources import live_source
from cloudrudder.errors import InputError, option
from cloudrudder.proxies.live.table import open_target
from cloudrudder.termination import exit_on_sigterm
from cloudrudder.units import parse_count
from cloudrudder.validation import convert


class Controller:
    """Steers inside a `with` block, which holds its journal, its ports and its claims.

    Args:
        config: A TOML file, or a mapping with the same keys. docs/control.md lists them.
        apply: Change the targets. Without it, the controller only advises.
        metrics: The URL of Prometheus, in place of `metrics` in `[source]`.
        listener: Called with each entry that goes into the journal.

    Attributes:
        journal: The path of its journal, for `read_journal`.

    Raises:
        InputError: If the settings have a mistake. Nothing has been contacted then.
    """

    def __init__(
        self,
        config: Config,
        *,
        apply: bool = False,
        metrics: str | None = None,
        listener: Callable[[AnyEntry], None] | None = None,
    ) -> None:
        self._config, folder = read_configuration(config, metrics)
        self._applies, self._listener = apply, listener
        self._fleet = Fleet(open_target(one, folder) for one in self._config.targets)
        for target in self._fleet.targets:
            target.outlast(self._config.window, self._config.longest_cycle)
        self.journal = self._config.journal
        self._loop: Loop | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        config = self._config
        with ExitStack() as cleanup:
            exit_on_sigterm(cleanup)
            cleanup.callback((journal := Journal(config.journal)).close)
            past = journal.open()
            source = cleanup.enter_context(live_source(config.source, config.journal))
            loop = Loop(
                config, source, self._fleet, WallClock(), journal.append, applies=self._applies
            )
            if self._listener:
                loop.listeners.append(self._listener)
            if config.metrics:
                from cloudrudder.control.metrics import Metrics

                loop.listeners.append(metrics := Metrics())
                cleanup.enter_context(serving(metrics.application, config.metrics, "metrics"))
            loop.begin(past)
            cleanup.push(lambda _, error, __: loop.stop(reason_to_stop(error)))
            loop.take_over()
            runtime.thread_count()  # starts Julia, so that a fault shows before any window
            self._loop, self._cleanup = loop, cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop = None
        self._cleanup.__exit__(*exception)  # type: ignore[arg-type]

    def step(self) -> Window:
        """Watch one window, decide, and act on that. Returns its entry in the journal."""
        return self._running.run_window()

    def run(self, windows: int | None = None) -> None:
        """Take a `step` for each of so many windows, or without end."""
        numbers = (
            count() if windows is None else range(parse_count(windows, option("windows"), 0, 10**9))
        )
        for _ in numbers:
            self.step()

    def set_cost(self, cost: Mapping[str, float]) -> None:
        """Use these prices, by service, pool or replica, from the next window on."""
        prices = convert(cost, Prices, "cost")
        self._running.change(replace(self._running.settings, cost=prices))

    @property
    def _running(self) -> Loop:
        if not self._loop:
            raise InputError("The controller is not running. Use `with Controller(...) as ...:`.")
        return self._loop
