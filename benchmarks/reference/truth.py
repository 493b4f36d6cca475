"""What an application really does, by `simulator`. Long runs are remembered on disk."""

import hashlib
import itertools
import json
import math
import os
import statistics
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.reference.recording import as_attempts, read_table, write_edge_log, write_traces
from benchmarks.reference.system import Application, Weights

LONG_RUN, SHORT_RUN = 1_000_000, 100_000
_SOURCE = Path(__file__).with_name("simulator")
_GRID_STEPS = {1: 100, 2: 25}
"""By the number of free weights."""


@dataclass(frozen=True)
class Truth:
    p95: float
    """Failed requests rank as the slowest, so this is infinite once 5% fail."""
    mean: float
    """Of the served requests."""
    failed: float
    throughput: float
    """Served requests a second."""
    has_tipped: bool
    """A queue ran away, or most of the last requests failed."""
    costs: dict[str, float]
    """By what a price is for."""


@dataclass(frozen=True)
class Goal:
    limit: float
    least_cost: float


class Reference:
    def __init__(self, julia: str, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._source = b"".join(file.read_bytes() for file in sorted(_SOURCE.glob("*.jl")))
        command = [julia, "--startup-file=no", str(_SOURCE / "main.jl")]
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def close(self) -> None:
        self._child.communicate()

    def _ask(self, application: Application, **job: object) -> list[float]:
        text = tomli_w.dumps(asdict(application) | job)
        name = hashlib.sha256(text.encode() + self._source).hexdigest()[:24]
        answer = self._folder / f"{name}.json"
        if "spans" in job or not answer.exists():
            path = self._folder / f"{name}.{os.getpid()}"  # processes may share the folder
            path.write_text(text)
            assert self._child.stdout
            print(path, file=self._child.stdin, flush=True)
            if not (line := self._child.stdout.readline()):
                raise RuntimeError(f"The reference simulator stopped on {path}.")
            path.write_text(json.dumps([float(word) for word in line.split()]))
            path.replace(answer)
        return json.loads(answer.read_text())

    def run(self, application: Application, requests: int = LONG_RUN, repeat: int = 0) -> Truth:
        """At a steady rate. Each `repeat` has other random numbers."""
        p95, mean, failed, throughput, has_tipped, *present = self._ask(
            application, requests=requests, seed=requests + repeat, load=[1.0], stretch=math.inf
        )
        prices = [host.price for host in application.hosts]
        rates = [
            application.rate * s.visits * h.weight for s in application.services for h in s.hosts
        ]
        costs = {
            "in-flight": float(np.dot(prices, present)),
            "request": float(np.dot(prices, rates)),
        }
        return Truth(p95, mean, failed, throughput, bool(has_tipped), costs)

    def goal(self, application: Application, cost_per: str) -> Goal:
        """A limit halfway between the lowest p95 and that of the cheapest weights, but at least
        10% above the lowest. And the least cost within it, on a grid.

        A price per request always favours more traffic on the cheap hosts, so there the limit
        binds. It is at most 30% above the lowest p95.
        """
        points = [application.at(application.rate, w) for w in _grid(application)]
        tried = [(self.run(p, SHORT_RUN), p) for p in points if p.peak_utilization < 0.93]
        tried.sort(key=lambda pair: pair[0].costs[cost_per])
        lowest = self.run(min(tried, key=lambda pair: pair[0].p95)[1]).p95
        limit = max((lowest + self.run(tried[0][1]).p95) / 2, 1.1 * lowest)
        limit = min(limit, 1.3 * lowest) if cost_per == "request" else limit
        # Short runs only shortlist, so that luck cannot win.
        confirmed = (self.run(point) for rough, point in tried if rough.p95 < 1.05 * limit)
        within = itertools.islice((truth for truth in confirmed if truth.p95 <= limit), 3)
        return Goal(limit, min(truth.costs[cost_per] for truth in within))

    def attempts(self, application: Application, seconds: float) -> np.recarray:
        """As `read_table` gives them."""
        path, load = self._folder / f"attempts.{os.getpid()}", application.load
        self._ask(
            application,
            requests=round(seconds * application.rate * statistics.fmean(load)),
            stretch=seconds / len(load),
            spans=str(path),
        )
        table = read_table(path)
        path.unlink()
        return table

    def record(self, application: Application, seconds: float, path: Path) -> list[Path]:
        """Write OTLP traces there, and any edge log beside them. Returns the files.

        With closed-loop clients, `seconds` times `rate` only sets the number of requests.
        """
        attempts = as_attempts(self.attempts(application, seconds))
        write_traces(application, attempts, path)
        if not application.edge_log:
            return [path]
        write_edge_log(application, attempts, log := path.with_name("haproxy.log"))
        return [path, log]


def _grid(application: Application) -> list[Weights]:
    balanced = [[h.name for h in s.hosts] for s in application.services if len(s.hosts) > 1]
    steps = _GRID_STEPS[sum(len(names) - 1 for names in balanced)]
    by_service = [
        [
            {name: part / steps for name, part in zip(names, parts, strict=True)}
            for parts in itertools.product(range(1, steps), repeat=len(names))
            if sum(parts) == steps
        ]
        for names in balanced
    ]
    return [
        {name: weight for weights in choice for name, weight in weights.items()}
        for choice in itertools.product(*by_service)
    ]
