"""A real Prometheus and a real Jaeger beside the application, on loopback."""

import json
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from cloudrudder.errors import SetupError, option
from cloudrudder.testbed.children import Child, tethered
from cloudrudder.testbed.layout import Layout
from cloudrudder.testbed.processes import Telemetry, reserve_ports
from cloudrudder.testbed.settings import LOOPBACK, NAMESPACE

_PROMETHEUS, _JAEGER = "prometheus", "jaeger-all-in-one"
_INSTALLERS = {
    _PROMETHEUS: "`apt install prometheus` or `brew install prometheus`",
    _JAEGER: "`conda install -c conda-forge jaeger-all-in-one`",
}
_MOST_TRACES = 20_000
_QUERY, _ZIPKIN, _COLLECTOR = "query.http-server", "collector.zipkin", "collector.grpc-server"
_JAEGER_TCP = (
    *(_QUERY, _ZIPKIN, _COLLECTOR),
    *("query.grpc-server", "collector.http-server", "admin.http", "http-server"),
)
_JAEGER_UDP = ("jaeger-binary", "jaeger-compact", "zipkin-compact")
"""It opens all of these, and on every interface unless it is told otherwise."""
_JAEGER_ENVIRONMENT = {
    "SPAN_STORAGE_TYPE": "memory",
    "JAEGER_DISABLED": "true",  # it would trace itself, to whatever has the agent's usual port
}


def monitor_programs() -> dict[str, str]:
    """The path of each."""
    paths = {name: path for name in _INSTALLERS if (path := shutil.which(name))}
    if cures := [f"{name} with {how}" for name, how in _INSTALLERS.items() if name not in paths]:
        raise SetupError(
            f"{option('monitor')} needs Prometheus and Jaeger on the path. Install "
            f"{', and '.join(cures)}. No server has to be running."
        )
    return paths


class Monitor:
    """From now until `cleanup`. `services` has the service of each replica."""

    def __init__(self, layout: Layout, services: Mapping[str, str], cleanup: ExitStack) -> None:
        self._layout, self._programs = layout, monitor_programs()
        self._counts = layout.monitor / "requests"
        self._counts.mkdir(parents=True)
        ports = reserve_ports(["exporter", _PROMETHEUS, *_JAEGER_TCP], cleanup)
        self._addresses = {name: f"{LOOPBACK}:{port}" for name, port in ports.items()}
        self.prometheus = f"http://{self._addresses[_PROMETHEUS]}"
        self.jaeger = f"http://{self._addresses[_QUERY]}"
        settings = {
            "port": ports["exporter"],
            "folder": str(self._counts),
            "namespace": NAMESPACE,
            "services": services,
        }
        self._exporter = Child("exporter", "exporter", settings, layout.log("exporter"))
        cleanup.callback(self._exporter.stop)
        self._prometheus = self._start_prometheus()
        cleanup.callback(self._prometheus.stop)
        self._jaeger = self._start_jaeger()
        cleanup.callback(self._jaeger.stop)

    def added_to(self, telemetry: Telemetry) -> Telemetry:
        zipkin = f"http://{self._addresses[_ZIPKIN]}/api/v2/spans"
        return replace(telemetry, zipkin=zipkin, counts=self._counts)

    def watch(self, pids: Mapping[str, int]) -> None:
        """Export the use of these replicas' processes."""
        self._exporter.ask("watch", pids)

    def wait_until_ready(self) -> None:
        """Until the first scrape of a watched replica, so that the metrics cover the whole load."""
        self._jaeger.wait_until_logged('"status":"ready"')
        self._prometheus.wait_until(lambda: self._exporter.ask("is_scraped"))

    def _start_prometheus(self) -> Child:
        job = {
            "job_name": NAMESPACE,
            "static_configs": [{"targets": [self._addresses["exporter"]]}],
        }
        config = self._layout.monitor / "prometheus.yml"
        config.write_text(
            json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}, indent=2)
        )
        command = [
            self._programs[_PROMETHEUS],
            f"--config.file={config}",
            f"--storage.tsdb.path={self._layout.monitor / 'data'}",
            f"--web.listen-address={self._addresses[_PROMETHEUS]}",
        ]
        log = self._layout.log("prometheus")
        return tethered("Prometheus", command, log, log)

    def _start_jaeger(self) -> Child:
        command = [
            self._programs[_JAEGER],
            f"--memory.max-traces={_MOST_TRACES}",
            f"--reporter.grpc.host-port={self._addresses[_COLLECTOR]}",
            *(f"--{name}.host-port={self._addresses[name]}" for name in _JAEGER_TCP),
            *(f"--processor.{name}.server-host-port={LOOPBACK}:0" for name in _JAEGER_UDP),
        ]
        log = self._layout.log("jaeger")
        return tethered("Jaeger", command, log, log, _JAEGER_ENVIRONMENT)
