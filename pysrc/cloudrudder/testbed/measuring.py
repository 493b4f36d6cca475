"""What the load, the backends and the kernel measure, without traces or a model."""

import threading
import time
from array import array
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from cloudrudder.testbed import application, shop
from cloudrudder.testbed.processes import Processes, Totals
from cloudrudder.traces.requests.latency import Latency, measured_latency

if TYPE_CHECKING:
    import pandas as pd

_PRICES = application.PRICES | shop.PRICES


@dataclass(frozen=True)
class BackendMeasurement:
    requests: int
    share: float
    """Of the requests that reached a backend."""
    in_flight: float
    """The mean number present, network delays aside."""


@dataclass(frozen=True)
class Measurement:
    """Of the requests that ended in a stretch of time."""

    seconds: float
    count: int
    """Errors included."""
    errors: int
    dropped: int
    """Never sent, because too many were in flight."""
    rate: float
    latency: Latency | None
    """Of those that succeeded, from the instant at which each was due."""
    backends: dict[str, BackendMeasurement]
    processor: dict[str, float] = field(default_factory=dict)
    """The mean cores that the kernel counted for each replica's processes, the entry's too."""

    def cost(self, prices: Mapping[str, float] = _PRICES) -> float:
        """The sum of price times mean requests in flight, by default at the testbed's prices."""
        return sum(prices.get(name, 0) * one.in_flight for name, one in self.backends.items())

    def to_frame(self) -> "pd.DataFrame":
        """One row per backend."""
        import pandas as pd

        rows = {name: asdict(backend) for name, backend in self.backends.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("backend")


@dataclass(frozen=True)
class Reading:
    """Totals since the start."""

    time: float
    successes: int
    errors: int
    dropped: int
    backends: dict[str, Totals]
    processor_seconds: dict[str, float]


class Meter:
    def __init__(self, processes: Processes) -> None:
        from cloudrudder.testbed.programs.usage import UsageCounter  # it needs the extra

        self._processes, self._lock = processes, threading.Lock()
        self._usage = UsageCounter()
        self._latencies = array("d")
        self._errors = self._dropped = 0
        self.start = self.read()

    def read(self) -> Reading:
        with self._lock:
            latencies, errors, dropped = self._processes.load.ask("hand_over")
            self._latencies.frombytes(bytes.fromhex(latencies))
            self._errors += errors
            self._dropped += dropped
            now = time.monotonic()
            self._usage.watch(self._processes.pids)
            used = {name: usage.seconds for name, usage in self._usage.read().items()}
            backends = self._processes.totals()
            return Reading(now, len(self._latencies), self._errors, self._dropped, backends, used)

    def since(self, start: Reading) -> Measurement:
        end = self.read()
        seconds, errors = end.time - start.time, end.errors - start.errors
        latencies = np.array(self._latencies[start.successes : end.successes])
        requests = {name: end.backends[name][0] - start.backends[name][0] for name in end.backends}
        backends = {
            name: BackendMeasurement(
                requests[name],
                requests[name] / max(sum(requests.values()), 1),
                (end.backends[name][1] - start.backends[name][1]) / seconds,
            )
            for name in end.backends
        }
        count = len(latencies) + errors
        return Measurement(
            seconds,
            count,
            errors,
            end.dropped - start.dropped,
            count / seconds,
            measured_latency(latencies) if len(latencies) else None,
            backends,
            {
                name: (used - start.processor_seconds[name]) / seconds
                for name, used in end.processor_seconds.items()
            },
        )
