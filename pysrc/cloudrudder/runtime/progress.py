"""What first use says on standard error, so that it is never silent for long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_REDRAWS = 0.25


@dataclass
class Status:
    """A step may say how far it has come."""

    detail: str = ""


def announce(message: str) -> None:
    print(f"cloudrudder: {message}", file=sys.stderr, flush=True)


@contextmanager
def working(task: str) -> Iterator[Status]:
    """Show that a step is under way: in place on a terminal, else in a line now and then."""
    status, began, finished = Status(), time.monotonic(), threading.Event()
    in_place = sys.stderr.isatty()
    clear = "\r\x1b[K" if in_place else ""

    def report() -> None:
        while not finished.wait(_SECONDS_BETWEEN_REDRAWS if in_place else _SECONDS_BETWEEN_LINES):
            line = f"cloudrudder: {task}: {time.monotonic() - began:.0f} s so far{status.detail}"
            print(clear + line, end="" if in_place else "\n", file=sys.stderr, flush=True)

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield status
    finally:
        finished.set()
        reporter.join()
        sys.stderr.write(clear)
    announce(f"{task}: done in {time.monotonic() - began:.0f} s")
