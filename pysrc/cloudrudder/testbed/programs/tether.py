"""Runs a server, and ends it once standard input ends. A server would not notice that by itself."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 4


def hold(server: subprocess.Popen[Any], stop: signal.Signals) -> None:
    """Return once the server has ended, which it must when standard input does."""
    try:
        # Nothing is ever sent, so readable means ended.
        while server.poll() is None and not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            pass
    finally:
        server.send_signal(stop)
        with suppress(subprocess.TimeoutExpired):
            server.wait(_EXIT_SECONDS)
        server.kill()
        server.wait()


def main(command: list[str], output: str) -> None:
    with Path(output).open("ab") as file:
        hold(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file), signal.SIGTERM)
    # We lead a process group. It still holds the server's workers if their master was killed.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
