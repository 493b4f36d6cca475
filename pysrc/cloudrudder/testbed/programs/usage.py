"""What the kernel has counted for each replica: a process and all that it started."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    """Of processor time. It never falls, whatever is killed."""
    memory: int
    """Resident bytes."""


class UsageCounter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lives = defaultdict[str, dict[psutil.Process, float]](dict)
        """The seconds of each process tree that a replica has had, by its root."""

    def watch(self, pids: Mapping[str, int]) -> None:
        """A replica that was started again keeps its earlier time."""
        with self._lock:
            for name, pid in pids.items():
                with suppress(psutil.NoSuchProcess):
                    self._lives[name].setdefault(psutil.Process(pid), 0.0)

    def read(self) -> dict[str, Usage]:
        with self._lock:
            return {name: _usage(lives) for name, lives in self._lives.items()}


def _usage(lives: dict[psutil.Process, float]) -> Usage:
    memory = 0
    for root in filter(psutil.Process.is_running, lives):
        tree = _tree_usage(root)
        lives[root], memory = max(lives[root], tree.seconds), memory + tree.memory
    return Usage(sum(lives.values()), memory)


def _tree_usage(root: psutil.Process) -> Usage:
    """A dead worker's time passes to its parent. Parents come first, so none counts twice."""
    seconds, memory = 0.0, 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
                memory += process.memory_info().rss
    return Usage(seconds, memory)
