"""What the testbed needs of an application, and what the processes of each have in common."""

import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from cloudrudder.model.model import Model
from cloudrudder.testbed.children import Child
from cloudrudder.testbed.layout import Layout
from cloudrudder.testbed.proxies import Routes
from cloudrudder.testbed.settings import LOOPBACK, MOST_IN_FLIGHT, NAMESPACE, PATIENCE

Totals = tuple[int, float]
"""A backend's requests so far, and the integral over time of the number present."""


@dataclass(frozen=True)
class Telemetry:
    """What the replicas report besides their span files, and where to."""

    sample_rate: float
    otlp: str | None
    zipkin: str | None = None
    counts: Path | None = None
    """The folder in which they count their requests, for Prometheus."""

    @property
    def environment(self) -> dict[str, str]:
        return {"PROMETHEUS_MULTIPROC_DIR": str(self.counts)} if self.counts else {}


class App(ABC):
    """An application with the user's settings: an entry that calls one of several backends."""

    name: ClassVar[str]
    extra: ClassVar[str]
    proxies: ClassVar[tuple[str, ...]]
    keywords: ClassVar[tuple[str, ...]]
    """Those of `Testbed` that only some applications take. It is made from them."""
    entry: ClassVar[str]
    service: ClassVar[str]
    """That of the backends."""
    weights: ClassVar[Mapping[str, float]]
    prices: ClassVar[Mapping[str, float]]
    time_scale: float
    rate: float
    slo: str
    window: float
    """Seconds, for the controller."""

    @abstractmethod
    def require_programs(self) -> None:
        """Raise a `SetupError` if one is missing, the proxy aside."""

    @abstractmethod
    def model(self, rate: float, weights: Mapping[str, float]) -> Model: ...

    @abstractmethod
    def processes(
        self, layout: Layout, seed: int, telemetry: Telemetry, cleanup: ExitStack
    ) -> "Processes": ...


class Processes(ABC):
    """One run of an application and of its load. `cleanup` stops the backends."""

    load: Child
    routes: Routes

    def __init__(self, layout: Layout, seed: int, telemetry: Telemetry, cleanup: ExitStack) -> None:
        self._layout, self._seed, self._telemetry = layout, seed, telemetry
        self.backends: dict[str, Child] = {}
        self._entry: dict[str, Child] = {}
        self._callers: list[Child] = []
        cleanup.callback(self._stop_backends)

    @abstractmethod
    def start(self, duration: float) -> None:
        """Return once all are ready. The load waits for its first rate."""

    @abstractmethod
    def restore_backend(self, name: str) -> None:
        """Return once it serves again."""

    @abstractmethod
    def fail_backend(self, name: str, status: int) -> None: ...

    @abstractmethod
    def totals(self) -> dict[str, Totals]: ...

    @property
    def pids(self) -> dict[str, int]:
        """Of the first process of each replica that runs."""
        replicas = self._entry | self.backends
        return {name: child.pid for name, child in replicas.items() if child.is_running}

    def _start_load(self, port: int, duration: float) -> None:
        settings = {
            "seed": f"{self._seed}/load",
            "port": port,
            "duration": duration,
            "most_in_flight": MOST_IN_FLIGHT,
            "patience": PATIENCE,
        }
        self.load = Child("load", "load", settings, self._layout.log("load"))
        self._callers.append(self.load)

    def _replica_settings(self, name: str, service: str, port: int) -> dict[str, Any]:
        return {
            "name": name,
            "seed": f"{self._seed}/{name}",
            "service": service,
            "port": port,
            "span_file": str(self._layout.span_file(name)),
            "sample_rate": self._telemetry.sample_rate,
            "otlp": self._telemetry.otlp,
            "zipkin": self._telemetry.zipkin,
            "is_counted": self._telemetry.counts is not None,
            "namespace": NAMESPACE,
        }

    def stop_callers(self) -> None:
        """The load and then the entry, while the rest still answers."""
        with ExitStack() as in_reverse:
            for child in self._callers:
                in_reverse.callback(child.stop)

    def _stop_backends(self) -> None:
        with ExitStack() as afterwards:
            for backend in self.backends.values():
                backend.ask_to_stop()
                afterwards.callback(backend.stop)


def reserve_ports(names: Iterable[str], cleanup: ExitStack) -> dict[str, int]:
    """Linux lets a server listen on a port that we keep bound. The port then goes to nobody else
    while its server is down, and refuses connections."""
    ports = {}
    with ExitStack() as only_until_chosen:
        for name in names:
            keeper = cleanup if sys.platform == "linux" else only_until_chosen
            holder = keeper.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((LOOPBACK, 0))
            ports[name] = holder.getsockname()[1]
    return ports
