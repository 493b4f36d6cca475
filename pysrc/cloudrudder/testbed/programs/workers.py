"""gunicorn with a traced Flask application in each worker, and the work that those do."""

import gc
import hashlib
import json
import random
import sys
import time
from collections.abc import Callable
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from opentelemetry.instrumentation.flask import FlaskInstrumentor
from opentelemetry.sdk.trace import TracerProvider

from .lifetime import Settings
from .tracing import tracer_provider

_LAST_REQUESTS_SECONDS = 2
_IDLE_SECONDS = 600
"""Longer than HAProxy keeps a connection, so that it never sends on one that is being closed."""

AddRoutes = Callable[[Flask, Settings, random.Random, TracerProvider], None]


def compute(seconds: float) -> None:
    """Use this much of the thread's own processor time, however fast or busy the machine is."""
    end, digest = time.thread_time() + seconds, b""
    while time.thread_time() < end:
        for _ in range(50):
            digest = hashlib.sha256(digest).digest()


class Server(BaseApplication):
    """The master has imported everything. Each worker builds its application after the fork."""

    def __init__(self, add_routes: AddRoutes) -> None:
        self._add_routes, self._settings = add_routes, json.loads(sys.argv[1])
        self._worker_number = 0
        self._provider: TracerProvider | None = None
        gc.freeze()
        super().__init__()

    def load_config(self) -> None:
        options = self._settings["gunicorn"] | {
            "bind": f"127.0.0.1:{self._settings['port']}",
            "keepalive": _IDLE_SECONDS,
            "graceful_timeout": _LAST_REQUESTS_SECONDS,
            "control_socket_disable": True,
            "post_fork": self._note_number,
            "post_worker_init": lambda worker: worker.log.info(self._settings["when_ready"]),
            "worker_exit": self._write_last_spans,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        application = Flask(self._settings["service"])
        self._provider = tracer_provider(self._settings)
        generator = random.Random(f"{self._settings['seed']}/{self._worker_number}")
        self._add_routes(application, self._settings, generator, self._provider)
        FlaskInstrumentor.instrument_app(  # type: ignore[no-untyped-call]
            application, tracer_provider=self._provider
        )
        return application

    def _note_number(self, master: object, worker: Any) -> None:
        self._worker_number = worker.age

    def _write_last_spans(self, master: object, worker: object) -> None:
        if self._provider:
            self._provider.shutdown()
