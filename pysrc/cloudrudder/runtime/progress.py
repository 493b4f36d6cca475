"""What first use says on standard error, so that it is never silent for long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 10.0


def announce(message: str) -> None:
    print(f"cloudrudder: {message}", file=sys.stderr, flush=True)


@contextmanager
def working(task: str) -> Iterator[None]:
    """Show the time that a step has taken: a spinner on a terminal, else a line now and then."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    began, finished = time.monotonic(), threading.Event()

    def report() -> None:
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            announce(f"{task}: {time.monotonic() - began:.0f} s so far")

    console = Console(stderr=True)
    if console.is_terminal:
        columns = (SpinnerColumn(), task, TimeElapsedColumn())
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            bar.add_task(task, total=None)
            yield
    else:
        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
    announce(f"{task}: done in {time.monotonic() - began:.0f} s")
