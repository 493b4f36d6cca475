"""The default application: a frontend and three backends, whose cores are timers."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from cloudrudder.model.model import Model
from cloudrudder.testbed import application
from cloudrudder.testbed.application import BACKENDS, FRONTEND, SERVICE
from cloudrudder.testbed.children import Child, ChildError
from cloudrudder.testbed.layout import Layout
from cloudrudder.testbed.processes import App, Processes, Telemetry, Totals, reserve_ports
from cloudrudder.testbed.proxies import PROXIES, Routes
from cloudrudder.testbed.settings import LOOPBACK, PATIENCE, TIME_SCALE, checked_time_scale

_WINDOW = 75
"""Seconds, at a time scale of 1. The thesis's 300 would try a newcomer's patience."""


class Emulated(App):
    name, extra = "emulated", "testbed"
    proxies, keywords = tuple(PROXIES), ("time_scale",)
    entry, service = FRONTEND, SERVICE
    weights, prices = application.WEIGHTS, application.PRICES

    def __init__(self, time_scale: float = TIME_SCALE) -> None:
        self.time_scale = checked_time_scale(time_scale)
        self.rate = application.RATE / self.time_scale
        self.slo = application.slo_at(self.time_scale)
        self.window = _WINDOW * self.time_scale

    def require_programs(self) -> None:
        pass

    def model(self, rate: float, weights: Mapping[str, float]) -> Model:
        return application.application_model(self.time_scale, rate, weights)

    def processes(
        self, layout: Layout, seed: int, telemetry: Telemetry, cleanup: ExitStack
    ) -> Processes:
        return _EmulatedProcesses(self.time_scale, layout, seed, telemetry, cleanup)


class _EmulatedProcesses(Processes):
    def __init__(
        self, time_scale: float, layout: Layout, seed: int, telemetry: Telemetry, cleanup: ExitStack
    ) -> None:
        self._time_scale = time_scale
        self._ports = reserve_ports(["proxy", FRONTEND, *BACKENDS], cleanup)
        addresses = {name: f"{LOOPBACK}:{self._ports[name]}" for name in BACKENDS}
        self.routes = Routes(self._ports["proxy"], SERVICE, addresses)
        self._lives: dict[str, dict[Child, Totals]] = {name: {} for name in BACKENDS}
        """The last totals of each process that a backend has had."""
        super().__init__(layout, seed, telemetry, cleanup)

    def start(self, duration: float) -> None:
        for name in BACKENDS:
            self._start_backend(name)
        self._entry[FRONTEND] = self._replica(
            FRONTEND,
            FRONTEND,
            cores=application.FRONTEND_CORES,
            work=[self._time_scale * work for work in application.FRONTEND_WORK],
            callee=SERVICE,
            proxy_port=self.routes.port,
            patience=PATIENCE,
        )
        self._callers.append(self._entry[FRONTEND])
        self._start_load(self._ports[FRONTEND], duration)
        for child in (*self.backends.values(), *self._callers):
            child.ask("ready")

    def restore_backend(self, name: str) -> None:
        if not self.backends[name].is_running:
            self.backends[name].kill()
            self._start_backend(name)
        self.backends[name].ask("set_failing", None)

    def fail_backend(self, name: str, status: int) -> None:
        self.backends[name].ask("set_failing", status)

    def totals(self) -> dict[str, Totals]:
        return {name: self._totals(name) for name in BACKENDS}

    def _totals(self, name: str) -> Totals:
        lives, latest = self._lives[name], self.backends[name]
        with suppress(ChildError):  # a dead one keeps what it last said
            lives[latest] = tuple(latest.ask("totals"))
        return sum(one[0] for one in lives.values()), sum(one[1] for one in lives.values())

    def _start_backend(self, name: str) -> None:
        self.backends[name] = self._replica(
            name,
            SERVICE,
            cores=BACKENDS[name].cores,
            work=self._time_scale * BACKENDS[name].work,
            delay=self._time_scale * BACKENDS[name].delay,
        )

    def _replica(self, name: str, service: str, **own: Any) -> Child:
        settings = self._replica_settings(name, service, self._ports[name])
        settings |= own | {"phases": application.PHASES}
        return Child(name, service, settings, self._layout.log(name), self._telemetry.environment)
