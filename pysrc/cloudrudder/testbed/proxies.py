"""The proxies that the testbed can run, and what it needs of each."""

import http.client
import os
import secrets
import shutil
import signal
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from cloudrudder.documents import replacing
from cloudrudder.errors import SetupError, option
from cloudrudder.testbed.children import ANSWER_SECONDS, Child, ChildError, tethered
from cloudrudder.testbed.layout import Layout
from cloudrudder.testbed.settings import LOOPBACK, MOST_IN_FLIGHT, PATIENCE

_READY_PATH = "/ready"
_SYSTEM_PROGRAMS = os.pathsep.join(["/usr/sbin", "/usr/local/sbin"])


@dataclass(frozen=True)
class Edge:
    """A second listener, in front of the service that the load calls."""

    port: int
    service: str
    address: str
    timeout: float


@dataclass(frozen=True)
class Routes:
    """What a proxy balances. Only HAProxy is set up for round robin and for an edge."""

    port: int
    service: str
    addresses: Mapping[str, str]
    is_round_robin: bool = False
    edge: Edge | None = None


class Proxy(ABC):
    """It picks a backend by weight, and neither checks nor retries: failures must show."""

    name: ClassVar[str]

    def __init__(self, layout: Layout, routes: Routes) -> None:
        self.layout, self.routes = layout, routes
        self._child: Child | None = None

    @classmethod
    def program(cls) -> str:
        if path := shutil.which(cls.name) or shutil.which(cls.name, path=_SYSTEM_PROGRAMS):
            return path
        raise SetupError(
            f"The testbed needs {cls.name}, which is not on the path. Install it with "
            f"`apt install {cls.name}` or `brew install {cls.name}`, or choose another "
            f"{option('proxy')}."
        )

    @abstractmethod
    def configure(self, weights: Mapping[str, int]) -> None:
        """Write the files that it starts from."""

    @abstractmethod
    def set_weights(self, weights: Mapping[str, int]) -> None:
        """Return once they are in use."""

    @abstractmethod
    def as_target(self) -> dict[str, object]:
        """Its own keys in a controller's `[[target]]`."""

    @abstractmethod
    def _command(self) -> tuple[list[str], Path]:
        """With the file that takes its standard output."""

    def start(self) -> None:
        command, output = self._command()
        self._child = tethered(self.name, command, output, self.layout.log(self.name))
        self._wait_until_ready()

    def stop(self) -> None:
        if self._child:
            self._child.stop()

    def _is_ready(self) -> bool:
        return self._ready_answer() is not None

    def _wait_until_ready(self) -> None:
        assert self._child
        self._child.wait_until(self._is_ready)

    def _ready_answer(self) -> str | None:
        connection = http.client.HTTPConnection(LOOPBACK, self.routes.port, timeout=1)
        with closing(connection):
            try:
                connection.request("GET", _READY_PATH)
                return connection.getresponse().read().decode()
            except (OSError, http.client.HTTPException):
                return None


_HAPROXY_CONFIG = """\
global
    nbthread 1
    maxconn {connections}
    log stdout format raw local0
    stats socket "{socket}" mode 600 level admin

defaults
    mode http
    retries 0
    timeout connect 5s
    timeout client {patience}s
    timeout server {patience}s

frontend testbed
    bind {address}
    log global
    option httplog
    option dontlognull
    monitor-uri {ready}
    default_backend {service}

backend {service}
    balance {balance}
    http-reuse always
{servers}
"""
_HAPROXY_EDGE = """
frontend edge
    bind {host}:{edge.port}
    log global
    option httplog
    option dontlognull
    default_backend {edge.service}

backend {edge.service}
    timeout server {edge.timeout:g}s
    server {edge.service} {edge.address}
"""


class Haproxy(Proxy):
    """Steered through its admin socket."""

    name = "haproxy"

    def configure(self, weights: Mapping[str, int]) -> None:
        servers = [
            f"    server {name} {address} weight {weights[name]}"
            for name, address in self.routes.addresses.items()
        ]
        text = _HAPROXY_CONFIG.format(
            connections=MOST_IN_FLIGHT + 50,
            socket=self.layout.admin_socket,
            patience=PATIENCE,
            address=f"{LOOPBACK}:{self.routes.port}",
            ready=_READY_PATH,
            service=self.routes.service,
            balance="roundrobin" if self.routes.is_round_robin else "random(1)",
            servers="\n".join(servers),
        )
        if self.routes.edge:
            text += _HAPROXY_EDGE.format(host=LOOPBACK, edge=self.routes.edge)
        with replacing(self.layout.proxy_config) as file:
            file.write(text.encode())

    def as_target(self) -> dict[str, object]:
        target: dict[str, object] = {
            "backend": self.routes.service,
            "socket": str(self.layout.admin_socket),
        }
        # HAProxy does not tell `random(1)` from the `random` that follows the load.
        return target if self.routes.is_round_robin else target | {"algorithm": "random"}

    def _command(self) -> tuple[list[str], Path]:
        return [self.program(), "-db", "-f", str(self.layout.proxy_config)], self.layout.access_log

    def set_weights(self, weights: Mapping[str, int]) -> None:
        # The highest first, so that there is no moment at which all are zero.
        names = sorted(weights, key=weights.__getitem__, reverse=True)
        line = ";".join(
            f"set weight {self.routes.service}/{name} {weights[name]}" for name in names
        )
        try:
            with socket.socket(socket.AF_UNIX) as admin:
                admin.settimeout(ANSWER_SECONDS)
                admin.connect(str(self.layout.admin_socket))
                admin.sendall(f"{line}\n".encode())
                with admin.makefile() as reply:
                    complaint = reply.read().strip()
        except OSError as error:
            complaint = f"{error}. `restart_proxy()` brings the socket back."
        if complaint:
            raise ChildError(f"{self.layout.admin_socket}: the weights were not set: {complaint}")


_NGINX_CONFIG = """\
daemon off;
worker_processes 1;
pid "{layout.pid_file}";
error_log stderr;
events {{ worker_connections {connections}; }}

http {{
    log_format timed '$remote_addr - $remote_user [$time_local] "$request" $status '
        '$body_bytes_sent msec=$msec rt=$request_time upstream_name=$proxy_host '
        'ua="$upstream_addr" urt="$upstream_response_time" us="$upstream_status"';
    access_log "{layout.access_log}" timed;
{buffers}
    include "{layout.upstream_file}";

    server {{
        listen {address};
        location = {ready} {{ access_log off; return 200 {version}; }}
        location / {{
            proxy_pass http://{service};
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_next_upstream off;
            proxy_read_timeout {patience}s;
        }}
    }}
}}
"""
_UPSTREAM = """\
upstream {service} {{
    zone {service} 1m;
    random;
    keepalive 64;
{servers}
}}
"""
_BUFFERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
"""Their folders default to places that only root can write."""


class Nginx(Proxy):
    """Steered by a file and a reload."""

    name = "nginx"
    _version = ""
    """What the workers answer once they run the latest configuration."""

    def configure(self, weights: Mapping[str, int]) -> None:
        self._version = secrets.token_hex(4)
        servers = [
            f"    server {address} {_weight(weights[name])} max_fails=0;  # {name}"
            for name, address in self.routes.addresses.items()
        ]
        config = _NGINX_CONFIG.format(
            layout=self.layout,
            connections=2 * MOST_IN_FLIGHT + 200,
            buffers="\n".join(f'    {b}_temp_path "{self.layout.buffers}";' for b in _BUFFERS),
            address=f"{LOOPBACK}:{self.routes.port}",
            ready=_READY_PATH,
            version=self._version,
            service=self.routes.service,
            patience=PATIENCE,
        )
        with replacing(self.layout.upstream_file) as file:
            file.write(
                _UPSTREAM.format(service=self.routes.service, servers="\n".join(servers)).encode()
            )
        with replacing(self.layout.proxy_config) as file:
            file.write(config.encode())

    def as_target(self) -> dict[str, object]:
        program, main = [self.program(), "-e", "stderr"], str(self.layout.proxy_config)
        return {
            "upstream": self.routes.service,
            "file": str(self.layout.upstream_file),
            "main": main,
            "check": [*program, "-t"],
            "reload": [*program, "-c", main, "-s", "reload"],
            "members": dict(self.routes.addresses),
        }

    def _command(self) -> tuple[list[str], Path]:
        command = [self.program(), "-e", "stderr", "-c", str(self.layout.proxy_config)]
        return command, self.layout.log(self.name)

    def _is_ready(self) -> bool:
        return self._ready_answer() == self._version

    def set_weights(self, weights: Mapping[str, int]) -> None:
        self._wait_until_ready()  # so the pid file is that of a living nginx
        self.configure(weights)
        try:
            os.kill(int(self.layout.pid_file.read_text()), signal.SIGHUP)
        except (OSError, ValueError) as error:
            raise ChildError(
                f"{self.layout.pid_file}: nginx was not reloaded: {error}. "
                "`restart_proxy()` brings the file back."
            ) from error
        self._wait_until_ready()


def _weight(weight: int) -> str:
    return f"weight={weight}" if weight else "down"


PROXIES: dict[str, type[Proxy]] = {proxy.name: proxy for proxy in (Haproxy, Nginx)}
