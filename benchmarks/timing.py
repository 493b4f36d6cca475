"""What a benchmark reports, and how it times."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    """`peer` is None unless it was measured in the same run."""

    name: str
    ours: float
    peer: float | None = None
    unit: str = "s"

    @property
    def ratio(self) -> float | None:
        """How many times smaller than the peer's."""
        return None if self.peer is None else self.peer / self.ours


def timings(function: Callable[[T], object], inputs: Iterable[T]) -> list[float]:
    seconds = []
    for one in inputs:
        began = time.perf_counter()
        function(one)
        seconds.append(time.perf_counter() - began)
    return seconds


def asked(child: "subprocess.Popen[str]", line: str) -> tuple[float, float]:
    """A worker answers a line with the seconds that it took, and the figure that it found."""
    assert child.stdout
    print(line, file=child.stdin, flush=True)
    seconds, figure = map(float, child.stdout.readline().split())
    return seconds, figure


def median_seconds(function: Callable[[], object], runs: int) -> float:
    """After one run to warm up."""
    return statistics.median(timings(lambda _: function(), range(runs + 1))[1:])
