"""What a benchmark reports, and how it times."""

import statistics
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


def median_seconds(function: Callable[[], object], runs: int) -> float:
    """After one run to warm up."""
    return statistics.median(timings(lambda _: function(), range(runs + 1))[1:])
