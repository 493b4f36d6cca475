"""A testbed from its start to its end."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tomli_w

from cloudrudder.control.settings import FORMAT_VERSION
from cloudrudder.documents import replacing
from cloudrudder.errors import InputError, listing, option, unknown_name
from cloudrudder.model.model import Model
from cloudrudder.termination import exit_on_sigterm
from cloudrudder.testbed import settings
from cloudrudder.testbed.children import require_extra
from cloudrudder.testbed.emulated import Emulated
from cloudrudder.testbed.layout import Layout, lay_out
from cloudrudder.testbed.measuring import Measurement, Meter
from cloudrudder.testbed.monitoring import Monitor, monitor_programs
from cloudrudder.testbed.processes import App, Processes, Telemetry
from cloudrudder.testbed.proxies import PROXIES, Haproxy, Nginx, Proxy
from cloudrudder.testbed.shop import Shop
from cloudrudder.units import parse_count

APPS: dict[str, type[App]] = {app.name: app for app in (Emulated, Shop)}
_SETTLE = 5
"""Seconds, at a time scale of 1."""


@dataclass(frozen=True)
class _Run:
    processes: Processes
    proxy: Proxy
    meter: Meter
    monitor: Monitor | None
    cleanup: ExitStack


class Testbed:
    """An entry, a proxy and three backends under load, which run inside a `with` block.

    Args:
        folder: Keeps the spans, logs and configuration. By default they are removed at the end.
        app: `emulated`, whose cores are timers, or `gunicorn`, with real workers and PostgreSQL.
        proxy: `haproxy`, or for `emulated` also `nginx`.
        time_scale: For `emulated`. Multiplies all work, delays and the limit, and divides the
            default rate. By default 0.4.
        workers: For `gunicorn`. The processes of `web`, and the threads of `api` or of one of its
            replicas, as in `{"web": 8, "api-a": 2}`.
        connections: For `gunicorn`. The size of each replica's pool, as in `{"api:db": 3}`.
        rate: Real requests a second, or `"1.5x"` for a multiple of 15 / `time_scale`, or of 20
            for `gunicorn`.
        weights: One for each backend. By default 78, 11 and 11 for b1, b2 and b3, or 60, 25 and 15
            for api-a, api-b and api-c.
        seed: Fixes the arrivals, work and delays, but not the proxy's draws.
        duration: The load stops after this time, in seconds or as `"10min"`.
        otlp: An OTLP/HTTP endpoint on loopback that also gets the spans.
        monitor: Also runs a real Prometheus and a real Jaeger, at `prometheus` and `jaeger`.
        sample_rate: The share of traces that is kept. The spans do not declare it, and the metrics
            still count every request.

    Attributes:
        backend: The name of HAProxy's backend, of nginx's upstream, and of that service in traces.
        slo: The latency limit at this time scale, as `optimize` takes it.
        prices: By backend, for `optimize`'s `cost`.

    Raises:
        InputError: If a setting is out of bounds. Nothing has started then.
        SetupError: On entering the block, if a program or the application's extra is missing.
    """

    __test__ = False  # pytest would take it for a class of tests

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        app: str = Emulated.name,
        proxy: str = "haproxy",
        time_scale: float | None = None,
        workers: Mapping[str, int] | None = None,
        connections: Mapping[str, int] | None = None,
        rate: float | str = "1x",
        weights: Mapping[str, float] | None = None,
        seed: int = 0,
        duration: float | str = settings.DURATION,
        otlp: str | None = None,
        monitor: bool = False,
        sample_rate: float = 1.0,
    ) -> None:
        self._app = _checked_app(
            app, proxy, time_scale=time_scale, workers=workers, connections=connections
        )
        self.app, self.proxy, self.backend = app, proxy, self._app.service
        self.time_scale = self._app.time_scale
        self.rate = settings.checked_rate(rate, self._app.rate)
        self.duration = settings.checked_seconds(duration, option("duration"))
        self.slo = self._app.slo
        self.prices = dict(self._app.prices)
        self._backends = tuple(self._app.weights)
        self._weights = settings.whole_weights(
            self._app.weights if weights is None else weights, self._backends
        )
        self._seed = parse_count(seed, option("seed"), 0, 2**32)
        self._otlp = None if otlp is None else settings.checked_endpoint(otlp)
        self.monitor, self.sample_rate = monitor, settings.checked_sample_rate(sample_rate)
        self._given_folder = folder
        self._run: _Run | None = None
        self._latest_proxy: Proxy | None = None
        self._latest_monitor: Monitor | None = None

    def model(self) -> Model:
        """The written model of `emulated`, at the starting weights. It starts nothing."""
        return self._app.model(self.rate or self._app.rate, self._weights)

    def __enter__(self) -> Self:
        if self._run:
            raise InputError("This testbed is running already. Make another `Testbed`.")
        require_extra(self._app.extra)
        PROXIES[self.proxy].program()
        self._app.require_programs()
        if self.monitor:
            monitor_programs()
        with ExitStack() as cleanup:
            exit_on_sigterm(cleanup)
            layout = lay_out(self._given_folder, self.proxy, cleanup)
            telemetry, monitor = Telemetry(self.sample_rate, self._otlp), None
            if self.monitor:
                entry = {self._app.entry: self._app.entry}
                services = entry | dict.fromkeys(self._backends, self.backend)
                monitor = Monitor(layout, services, cleanup)
                telemetry = monitor.added_to(telemetry)
            processes = self._app.processes(layout, self._seed, telemetry, cleanup)
            proxy = PROXIES[self.proxy](layout, processes.routes)
            cleanup.callback(proxy.stop)
            cleanup.callback(processes.stop_callers)
            proxy.configure(self._weights)
            proxy.start()
            processes.start(self.duration)
            if monitor:
                monitor.watch(processes.pids)
                monitor.wait_until_ready()
            meter = Meter(processes)
            _write_control_file(proxy, self._app, self.sample_rate)
            processes.load.ask("set_rate", self.rate)
            self._latest_proxy, self._latest_monitor = proxy, monitor
            self._run = _Run(processes, proxy, meter, monitor, cleanup.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        run, self._run = self._running, None
        run.cleanup.close()

    @property
    def _running(self) -> _Run:
        if not self._run:
            raise InputError("The testbed is not running. Use it inside `with Testbed() as ...:`.")
        return self._run

    @property
    def _layout(self) -> Layout:
        """It outlasts the run, so that a kept folder can be read afterwards."""
        return (self._latest_proxy or self._running.proxy).layout

    @property
    def folder(self) -> Path:
        """Where its files are."""
        return self._layout.folder

    @property
    def span_files(self) -> list[Path]:
        """OTLP JSON, a batch per line and a file per replica."""
        return [self._layout.span_file(name) for name in (self._app.entry, *self._backends)]

    @property
    def access_log(self) -> Path:
        """The proxy's log of requests. For `gunicorn` it has those at the edge too."""
        return self._layout.access_log

    @property
    def control_file(self) -> Path:
        """The settings with which a controller steers it."""
        return self._layout.control_file

    @property
    def proxy_config(self) -> Path:
        """The proxy's configuration file."""
        return self._layout.proxy_config

    @property
    def admin_socket(self) -> Path | None:
        """HAProxy's runtime API."""
        return self._layout.admin_socket if self.proxy == Haproxy.name else None

    @property
    def upstream_file(self) -> Path | None:
        """The file with the weights that nginx includes."""
        return self._layout.upstream_file if self.proxy == Nginx.name else None

    @property
    def pid_file(self) -> Path | None:
        """That of nginx's master process."""
        return self._layout.pid_file if self.proxy == Nginx.name else None

    @property
    def addresses(self) -> dict[str, str]:
        """Each backend's `HOST:PORT`, which is all that nginx knows it by."""
        return dict((self._latest_proxy or self._running.proxy).routes.addresses)

    @property
    def _monitor(self) -> Monitor | None:
        return (self._latest_monitor or self._running.monitor) if self.monitor else None

    @property
    def prometheus(self) -> str | None:
        """The URL of its Prometheus, with `monitor`."""
        return self._monitor.prometheus if self._monitor else None

    @property
    def jaeger(self) -> str | None:
        """The URL of its Jaeger's query service and web page, with `monitor`."""
        return self._monitor.jaeger if self._monitor else None

    def set_rate(self, rate: float | str) -> None:
        """Change the load, given as for `rate`. 0 pauses it."""
        number = settings.checked_rate(rate, self._app.rate)
        self._running.processes.load.ask("set_rate", number)
        self.rate = number

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """Give each backend its weight in the proxy. They are rounded to whole percents."""
        self._running.proxy.set_weights(settings.whole_weights(weights, self._backends))

    def kill_backend(self, name: str) -> None:
        """Kill it: its requests and last spans are lost, and its port refuses connections."""
        settings.checked_backend(name, "kill_backend", self._backends)
        self._running.meter.read()
        self._running.processes.backends[name].kill()

    def fail_backend(self, name: str, status: int = 500) -> None:
        """Have one of `emulated` answer at once with this HTTP status, until `start_backend`."""
        settings.checked_backend(name, "fail_backend", self._backends)
        status = parse_count(status, "fail_backend's status", 400, 599)
        self._running.processes.fail_backend(name, status)

    def start_backend(self, name: str) -> None:
        """Restore one that was killed or is failing."""
        settings.checked_backend(name, "start_backend", self._backends)
        self._running.processes.restore_backend(name)
        if self._monitor:
            self._monitor.watch(self._running.processes.pids)

    def restart_proxy(self) -> None:
        """HAProxy comes back with its starting weights, and nginx with those in its file."""
        self._running.proxy.stop()
        self._running.proxy.start()

    def measure(self, seconds: float | str | None = None) -> Measurement:
        """Wait this long, and say what happened meanwhile. With no time, what has so far."""
        meter = self._running.meter
        if seconds is None:
            return meter.since(meter.start)
        wait, start = settings.checked_seconds(seconds, "measure"), meter.read()
        time.sleep(wait)
        return meter.since(start)


def _checked_app(name: str, proxy: str, **keywords: Any) -> App:
    if name not in APPS:
        raise unknown_name(option("app"), "application", name, APPS)
    if proxy not in PROXIES:
        raise unknown_name(option("proxy"), "proxy", proxy, PROXIES)
    app, given = APPS[name], {key: value for key, value in keywords.items() if value is not None}
    if proxy not in app.proxies:
        raise InputError(
            f"{option('app', name)} runs behind {listing(app.proxies)} only. Leave out "
            f"{option('proxy', proxy)}."
        )
    for keyword in given:
        if keyword not in app.keywords:
            other = next(one.name for one in APPS.values() if keyword in one.keywords)
            raise InputError(
                f"{option(keyword)} is not a setting of the {name} application. Leave it out, or "
                f"use {option('app', other)}."
            )
    return app(**given)


def _write_control_file(proxy: Proxy, app: App, sample_rate: float) -> None:
    """The settings that let `cloudrudder control` steer a testbed."""
    sampling = {"sample_rate": sample_rate} if sample_rate < 1 else {}
    tables = {
        "format_version": FORMAT_VERSION,
        "slo": app.slo,
        "window": f"{app.window:g}s",
        "settle": f"{_SETTLE * app.time_scale:g}s",
        "cost": app.prices,
        "source": {"files": [proxy.layout.spans.name], **sampling},
        "target": [{"kind": proxy.name, "service": app.service, **proxy.as_target()}],
    }
    with replacing(proxy.layout.control_file) as file:
        tomli_w.dump(tables, file)
