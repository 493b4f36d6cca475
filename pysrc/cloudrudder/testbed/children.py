"""Starting, asking and ending one of the `programs`."""

import importlib.util
import itertools
import json
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cloudrudder.errors import CloudRudderError, SetupError
from cloudrudder.text import from_utf8

ANSWER_SECONDS = 60
_EXIT_SECONDS = 8
"""Longer than `tether` waits, so that it can clear up."""
_POLL_SECONDS = 0.02
_LINES_SHOWN = 5
_TESTBED_MODULES = (
    "aiohttp",
    "opentelemetry.sdk.trace",
    "opentelemetry.exporter.otlp.json.file",
    "opentelemetry.exporter.otlp.proto.http",
    "opentelemetry.exporter.zipkin.json",
    "psutil",
)
_MODULES_BY_EXTRA = {
    "testbed": _TESTBED_MODULES,
    "gunicorn": (
        *_TESTBED_MODULES,
        "flask",
        "gunicorn",
        "opentelemetry.instrumentation.flask",
        "opentelemetry.instrumentation.sqlalchemy",
        "opentelemetry.instrumentation.urllib3",
        "psycopg",
        "sqlalchemy",
        "tenacity",
        "urllib3",
    ),
}


class ChildError(CloudRudderError):
    """A process of the testbed has ended, or does not answer."""


class Child:
    def __init__(
        self,
        name: str,
        program: str,
        settings: Mapping[str, Any],
        log: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._name, self._log = name, log
        self._lock, self._numbers = threading.Lock(), itertools.count()
        self._unread = bytearray()
        with log.open("ab") as errors:
            self._log_start = errors.tell()
            self._process = subprocess.Popen(
                command_of(program, settings),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                env=_environment() | dict(environment or {}),
                start_new_session=True,  # Ctrl-C goes to us alone, and we end the children in order
            )
        assert self._process.stdin
        assert self._process.stdout
        self._commands, self._replies = self._process.stdin, self._process.stdout

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + ANSWER_SECONDS
        while not is_ready():
            if not self.is_running:
                raise self.failure("has ended")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready in {ANSWER_SECONDS} s")
            time.sleep(_POLL_SECONDS)

    def wait_until_logged(self, text: str, times: int = 1) -> None:
        self.wait_until(lambda: self._logged().count(text) >= times)

    def _logged(self) -> str:
        return from_utf8(self._log.read_bytes()[self._log_start :])

    def ask(self, command: str, *arguments: object) -> Any:
        with self._lock:
            number = next(self._numbers)
            try:
                self._commands.write(json.dumps([number, command, *arguments]).encode() + b"\n")
            except (OSError, ValueError) as error:
                raise self.failure("has ended") from error
            # The reply to a question that Ctrl-C interrupted may come first.
            while (reply := json.loads(self._next_line()))[0] != number:
                pass
            return reply[1]

    def _next_line(self) -> bytes:
        with selectors.DefaultSelector() as selector:
            selector.register(self._replies, selectors.EVENT_READ)
            while b"\n" not in self._unread:
                if not selector.select(ANSWER_SECONDS):
                    raise self.failure(f"has not answered in {ANSWER_SECONDS} s")
                if not (block := self._replies.read(1 << 20)):
                    raise self.failure("has ended")
                self._unread += block
        line, _, self._unread = self._unread.partition(b"\n")
        return bytes(line)

    def failure(self, what: str) -> ChildError:
        lines: list[str] = []
        with suppress(OSError):
            lines = self._logged().splitlines()[-_LINES_SHOWN:]
        last_words = "\n".join([" Its last words:", *lines]) if lines else ""
        return ChildError(f"The testbed's {self._name} {what}.{last_words}")

    def ask_to_stop(self) -> None:
        self._commands.close()

    def stop(self) -> None:
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.kill()

    def kill(self) -> None:
        # Until we have waited for it, its id, which is also its group's, cannot be anyone else's.
        if self.is_running:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        with self._lock:
            self._commands.close()
            self._replies.close()


def command_of(program: str, settings: Mapping[str, Any]) -> list[str]:
    return [sys.executable, "-P", "-m", f"programs.{program}", json.dumps(settings)]


def tethered(
    name: str,
    command: Sequence[str],
    output: Path,
    log: Path,
    environment: Mapping[str, str] | None = None,
) -> Child:
    """A server that does not watch its standard input. It answers no questions."""
    return Child(name, "tether", {"command": command, "output": str(output)}, log, environment)


def _environment() -> dict[str, str]:
    """Without the user's settings for OpenTelemetry, Jaeger, PostgreSQL and web proxies, which
    could sample the spans, or send them or the requests elsewhere."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OTEL_", "JAEGER_", "PG")) and not name.lower().endswith("_proxy")
    }
    paths = [str(Path(__file__).parent), *filter(None, [kept.get("PYTHONPATH")])]
    return kept | {"PYTHONPATH": os.pathsep.join(paths)}


def require_extra(extra: str = "testbed") -> None:
    """The programs' libraries are an extra, so their absence must be a message."""
    for module in _MODULES_BY_EXTRA[extra]:
        if not _is_installed(module):
            raise SetupError(
                f"The testbed needs {module}. Install cloudrudder's `{extra}` extra: in a "
                f"checkout, `pip install -e '.[{extra}]'`."
            )


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # a package above it is missing
        return False
