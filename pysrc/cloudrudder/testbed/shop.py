"""The gunicorn application, a small shop, which runs out of workers and connections, not of cores.

load -> HAProxy -> web (sync workers) -> HAProxy -> api-a, api-b, api-c (threads) -> PostgreSQL
"""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.model.model import Model
from cloudrudder.testbed.children import Child, command_of, tethered
from cloudrudder.testbed.layout import Layout
from cloudrudder.testbed.postgres import ITEMS, Postgres, postgres_programs
from cloudrudder.testbed.processes import App, Processes, Telemetry, Totals, reserve_ports
from cloudrudder.testbed.proxies import Edge, Haproxy, Routes
from cloudrudder.testbed.settings import LOOPBACK
from cloudrudder.units import parse_count

WEB, API, DATABASE = "web", "api", "db"
WORKERS = {WEB: 16, "api-a": 4, "api-b": 4, "api-c": 1}
"""Processes of `web`, and threads of the others."""
CONNECTIONS = 2
WEB_WORK, API_WORK, QUERY = (0.001, 0.0005), 0.0015, 0.08
"""Mean seconds. `web` works before and after its call."""
PHASES = 3
TIMEOUT, ATTEMPTS, PAUSE = 0.8, 3, 0.05
EDGE_TIMEOUT = 5
RATE = 20.0
WEIGHTS = {"api-a": 60, "api-b": 25, "api-c": 15}
PRICES = {"api-a": 1.0, "api-b": 2.0, "api-c": 3.0}
P95_LIMIT = 0.3

_MOST_SLOTS = 32
_WORKER_IS_READY = "The worker is ready."
_CALL = re.compile(rf" {API}/(?P<backend>\S+) (?:-?\d+/){{4}}(?P<ms>\d+) (?!503)".encode())
"""In HAProxy's log. It answers 503 itself for a backend that it cannot reach."""


class Shop(App):
    name = extra = "gunicorn"
    proxies, keywords = (Haproxy.name,), ("workers", "connections")
    entry, service = WEB, API
    weights, prices = WEIGHTS, PRICES
    time_scale, rate, slo, window = 1.0, RATE, f"p95={1000 * P95_LIMIT:g}ms", 45.0

    def __init__(
        self,
        workers: Mapping[str, int] | None = None,
        connections: Mapping[str, int] | None = None,
    ) -> None:
        given = _checked_slots(workers or {}, "workers", "service or replica", [API, *WORKERS])
        of_service = dict.fromkeys(WEIGHTS, given.pop(API)) if API in given else {}
        self.workers = WORKERS | of_service | given
        pool = f"{API}:{DATABASE}"
        sizes = _checked_slots(connections or {}, "connections", "pool", [pool, DATABASE])
        self.connections = sizes.get(pool, sizes.get(DATABASE, CONNECTIONS))

    def require_programs(self) -> None:
        postgres_programs()

    def model(self, rate: float, weights: Mapping[str, float]) -> Model:
        raise InputError(
            f"{option('app', self.name)} has no written model, since its times depend on the "
            "machine. Fit one to its `span_files` and its `access_log`."
        )

    def processes(
        self, layout: Layout, seed: int, telemetry: Telemetry, cleanup: ExitStack
    ) -> Processes:
        return _ShopProcesses(self, layout, seed, telemetry, cleanup)


def _checked_slots(
    counts: Mapping[str, int], keyword: str, kind: str, names: list[str]
) -> dict[str, int]:
    for name in counts:
        if name not in names:
            raise unknown_name(option(keyword), kind, name, names)
    return {
        name: parse_count(count, option(keyword, key=name), 1, _MOST_SLOTS)
        for name, count in counts.items()
    }


class _ShopProcesses(Processes):
    def __init__(
        self, shop: Shop, layout: Layout, seed: int, telemetry: Telemetry, cleanup: ExitStack
    ) -> None:
        self._shop = shop
        self._ports = reserve_ports(["edge", "proxy", DATABASE, *WORKERS], cleanup)
        addresses = {name: f"{LOOPBACK}:{self._ports[name]}" for name in WORKERS}
        edge = Edge(self._ports["edge"], WEB, addresses.pop(WEB), EDGE_TIMEOUT)
        self.routes = Routes(self._ports["proxy"], API, addresses, is_round_robin=True, edge=edge)
        self._log_position = 0
        self._requests, self._milliseconds = Counter[str](), Counter[str]()
        self._database = Postgres(DATABASE, self._ports[DATABASE], layout.log(DATABASE))
        cleanup.callback(self._database.stop)
        super().__init__(layout, seed, telemetry, cleanup)

    def start(self, duration: float) -> None:
        web = self._entry[WEB] = self._replica(
            WEB,
            WEB,
            gunicorn={"worker_class": "sync", "workers": self._shop.workers[WEB]},
            work=WEB_WORK,
            callee=API,
            proxy_port=self.routes.port,
            timeout=TIMEOUT,
            attempts=ATTEMPTS,
            pause=PAUSE,
        )
        self._callers.append(web)
        self._start_load(self._ports["edge"], duration)
        self._database.wait_until_ready()
        for name in WEIGHTS:
            self._start_backend(name)
        for backend in self.backends.values():
            backend.wait_until_logged(_WORKER_IS_READY)
        web.wait_until_logged(_WORKER_IS_READY, self._shop.workers[WEB])
        self.load.ask("ready")

    def restore_backend(self, name: str) -> None:
        if not self.backends[name].is_running:
            self.backends[name].kill()
            self._start_backend(name)
            self.backends[name].wait_until_logged(_WORKER_IS_READY)

    def fail_backend(self, name: str, status: int) -> None:
        raise InputError(
            f"fail_backend: {option('app', Shop.name)} cannot be made to fail. Use `kill_backend`."
        )

    def totals(self) -> dict[str, Totals]:
        """From HAProxy's log, since only the proxy sees the wait for a thread."""
        with self._layout.access_log.open("rb") as log:
            log.seek(self._log_position)
            lines, newline, _ = log.read().rpartition(b"\n")
        self._log_position += len(lines + newline)
        for call in _CALL.finditer(lines):
            self._requests[name := call["backend"].decode()] += 1
            self._milliseconds[name] += int(call["ms"])
        return {name: (self._requests[name], self._milliseconds[name] / 1000) for name in WEIGHTS}

    def _start_backend(self, name: str) -> None:
        self.backends[name] = self._replica(
            name,
            API,
            gunicorn={"worker_class": "gthread", "workers": 1, "threads": self._shop.workers[name]},
            work=API_WORK,
            callee=DATABASE,
            query=QUERY,
            items=ITEMS,
            database=self._database.url,
            connections=self._shop.connections,
        )

    def _replica(self, name: str, service: str, **own: Any) -> Child:
        settings = self._replica_settings(name, service, self._ports[name])
        settings |= own | {"phases": PHASES, "when_ready": _WORKER_IS_READY}
        log = self._layout.log(name)
        environment = self._database.environment | self._telemetry.environment
        return tethered(name, command_of(service, settings), log, log, environment)
