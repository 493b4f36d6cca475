"""What an application really does, by `simulator.jl`. Long runs are remembered on disk."""

import hashlib
import itertools
import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.reference.applications import Application, Weights

LONG_RUN, SHORT_RUN = 1_000_000, 100_000
_SCRIPT = Path(__file__).with_name("simulator.jl")
_GRID_STEPS = {1: 100, 2: 25}
"""By the number of free weights."""
_EPOCH = 1_767_225_600 * 10**9


@dataclass(frozen=True)
class Truth:
    p95: float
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
        command = [julia, "--startup-file=no", str(_SCRIPT)]
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def close(self) -> None:
        self._child.communicate()

    def _ask(self, application: Application, **job: object) -> list[float]:
        text = tomli_w.dumps(asdict(application) | job)
        path = self._folder / hashlib.sha256(text.encode() + _SCRIPT.read_bytes()).hexdigest()[:24]
        answer = path.with_suffix(".json")
        if "spans" in job or not answer.exists():
            path.write_text(text)
            assert self._child.stdout
            print(path, file=self._child.stdin, flush=True)
            p95, *present = map(float, self._child.stdout.readline().split())
            answer.write_text(json.dumps([p95, *present]))
            path.unlink()
        return json.loads(answer.read_text())

    def run(self, application: Application, requests: int = LONG_RUN) -> Truth:
        p95, *present = self._ask(application, requests=requests, seed=requests)
        prices = [host.price for host in application.hosts]
        rates = [
            application.rate * s.visits * h.weight for s in application.services for h in s.hosts
        ]
        return Truth(
            p95,
            {"in-flight": float(np.dot(prices, present)), "request": float(np.dot(prices, rates))},
        )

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

    def record(self, application: Application, seconds: float, path: Path) -> None:
        """Write OTLP traces: a server span for each visit, and a client span for each call."""
        table = path.with_suffix(".bin")
        self._ask(application, requests=round(seconds * application.rate), spans=str(table))
        rows = np.fromfile(table).reshape(-1, 8)
        numbers = rows[:, :4].astype(int).tolist()
        times = (_EPOCH + (rows[:, 4:] * 1e9).astype(int)).tolist()
        host_of = {visit: host for _, visit, _, host in numbers}
        owners = [(service.name, h.name) for service in application.services for h in service.hosts]
        spans: list[list[dict[str, object]]] = [[] for _ in owners]
        for (trace, visit, parent, host), (sent, began, ended, answered) in zip(
            numbers, times, strict=True
        ):
            server, client = 2 * visit, 2 * visit + 1
            spans[host - 1].append(_span(trace, server, parent and client, 2, began, ended))
            if parent:
                spans[host_of[parent] - 1].append(
                    _span(trace, client, 2 * parent, 3, sent, answered)
                )
        batches = [
            {"resource": _resource(*owner), "scopeSpans": [{"spans": own}]}
            for owner, own in zip(owners, spans, strict=True)
        ]
        path.write_text(json.dumps({"resourceSpans": batches}))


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


def _resource(service: str, host: str) -> dict[str, object]:
    names = {"service.name": service, "host.name": host}
    return {"attributes": [{"key": k, "value": {"stringValue": v}} for k, v in names.items()]}


def _span(trace: int, own: int, parent: int, kind: int, start: int, end: int) -> dict[str, object]:
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{own:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "GET /",
        "kind": kind,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(end),
    }
