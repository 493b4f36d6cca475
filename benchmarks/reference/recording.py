"""Simulated attempts as stock instrumentation and an edge HAProxy would record them."""

import json
import time
import uuid
from bisect import bisect_left
from collections import defaultdict
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks.reference.system import Application, Host, Service

EPOCH = 1_767_225_600
_SERVER, _CLIENT = 2, 3
_MILLISECOND = 10**6


class Outcome(IntEnum):
    SERVED = 1
    FAILED = 2
    REFUSED = 3
    TIMED_OUT = 4
    CANCELLED = 5
    NO_CONNECTION = 6


class Attempt(NamedTuple):
    """As `Request` in `simulator/state.jl`. Times are nanoseconds since 1970."""

    trace: int
    id: int
    parent: int
    host: int
    worker: int
    outcome: int
    answer: int
    wanted: int
    sent: int
    arrived: int
    began: int
    ended: int
    answered: int


_OPERATIONS = {"": "GET", "http": "POST", "postgresql": "SELECT shop", "redis": "GET"}
_ERROR_TYPES = {
    Outcome.FAILED: "500",
    Outcome.REFUSED: "503",
    Outcome.TIMED_OUT: "TimeoutError",
    Outcome.CANCELLED: "CancelledError",
    Outcome.NO_CONNECTION: "PoolError",
}


def read_table(path: Path) -> np.recarray:
    """The fields of `Attempt` with times in seconds from the start, and its processor's `work`."""
    return np.rec.fromfile(path, [(name, float) for name in (*Attempt._fields, "work")])


def as_attempts(table: np.recarray) -> list[Attempt]:
    rows = np.column_stack([table[name] for name in Attempt._fields])
    numbers, seconds = np.hsplit(rows, [Attempt._fields.index("wanted")])
    whole = np.hstack([numbers.astype(int), EPOCH * 10**9 + (seconds * 1e9).astype(int)])
    return list(map(Attempt._make, whole.tolist()))


def write_traces(application: Application, attempts: list[Attempt], path: Path) -> None:
    """OTLP JSON, compressed if the name ends in `.zst` or `.gz`."""
    owners = dict(enumerate(((s, h) for s in application.services for h in s.hosts), 1))
    kinds = {
        (number, kind, outcome): _description(application, service, kind, outcome)
        for number, (service, _) in owners.items()
        for kind in (_SERVER, _CLIENT)
        for outcome in Outcome
    }
    has_processes = {n: application.process_ids and s.sync for n, (s, _) in owners.items()}
    process = {one.id: (one.host, one.worker if has_processes[one.host] else 0) for one in attempts}
    spans = defaultdict(list)
    for one in attempts:
        server, client = 2 * one.id, 2 * one.id + 1
        is_visited = one.outcome not in (Outcome.REFUSED, Outcome.NO_CONNECTION)
        if is_visited and not owners[one.host][0].system:
            rest, parent = kinds[one.host, _SERVER, one.outcome], client if one.parent else 0
            spans[process[one.id]].append(
                _span(one.trace, server, parent, one.began, one.ended, rest)
            )
        if one.parent and (application.pool_wait_in_span or one.answer != Outcome.NO_CONNECTION):
            start = one.wanted if application.pool_wait_in_span else one.sent
            rest = kinds[one.host, _CLIENT, one.answer]
            spans[process[one.parent]].append(
                _span(one.trace, client, 2 * one.parent, start, one.answered, rest)
            )
    batches = (
        f'{{"resource":{_resource(application, *owners[host], worker)},'
        f'"scopeSpans":[{{"spans":[{",".join(own)}]}}]}}'
        for (host, worker), own in sorted(spans.items())
    )
    with pa.output_stream(str(path)) as file:
        file.write(f'{{"resourceSpans":[{",".join(batches)}]}}'.encode())


def _span(trace: int, own: int, parent: int, start: int, end: int, description: str) -> str:
    parent_id = f"{parent:016x}" if parent else ""
    return (
        f'{{"traceId":"{trace:032x}","spanId":"{own:016x}","parentSpanId":"{parent_id}",'
        f'"startTimeUnixNano":"{start}","endTimeUnixNano":"{end}",{description}}}'
    )


def _description(application: Application, callee: Service, kind: int, outcome: Outcome) -> str:
    """The members of a span's JSON that are the same for all like it."""
    span: dict[str, object] = {"name": "GET /", "kind": kind}
    attributes: dict[str, str | int] = {}
    is_database = callee.system not in ("", "http")
    if kind == _CLIENT and not application.bare_spans:
        span["name"], attributes["server.address"] = _OPERATIONS[callee.system], callee.name
        if is_database:
            attributes["db.system"] = callee.system
    if error := _ERROR_TYPES.get(outcome):
        span["status"] = {"code": 2}
        if error.isdecimal() and is_database:
            error = "OperationalError"
        elif error.isdecimal():
            attributes["http.response.status_code"] = int(error)
        attributes["error.type"] = error
    if attributes:
        span["attributes"] = _attributes(attributes)
    return json.dumps(span, separators=(",", ":"))[1:-1]


def _resource(application: Application, service: Service, host: Host, worker: int) -> str:
    names: dict[str, str | int] = {"service.name": service.name, "host.name": host.name}
    if not application.bare_spans:
        names |= {"k8s.pod.name": host.name, "k8s.node.name": host.node or f"node-{host.name}"}
    if application.process_ids:
        instance = uuid.uuid5(uuid.NAMESPACE_DNS, f"{worker}.{host.name}")
        names |= {"service.instance.id": str(instance), "process.pid": 7 + worker}
    return json.dumps({"attributes": _attributes(names)})


def _attributes(values: dict[str, str | int]) -> list[dict[str, object]]:
    return [
        {"key": key, "value": {"stringValue" if isinstance(value, str) else "intValue": str(value)}}
        for key, value in values.items()
    ]


class _Gauge:
    """How many of some intervals are open just before a time."""

    def __init__(self, intervals: list[tuple[int, int]]) -> None:
        self._starts = sorted(start for start, _ in intervals)
        self._ends = sorted(end for _, end in intervals)

    def before(self, moment: int) -> int:
        return bisect_left(self._starts, moment) - bisect_left(self._ends, moment)


def write_edge_log(application: Application, attempts: list[Attempt], path: Path) -> None:
    """`option httplog`. A timeout of the outside clients is logged as the proxy's own."""
    entry = application.services[0]
    logged = [one for one in attempts if not one.parent and one.answer != Outcome.NO_CONNECTION]
    logged.sort(key=lambda one: one.answered)

    def passed_on(one: Attempt) -> int:
        return min(one.began, one.answered) if application.maxconn else one.sent

    active, at_server, queued = _Gauge([(one.sent, one.answered) for one in logged]), {}, {}
    for number in range(1, len(entry.hosts) + 1):
        own = [one for one in logged if one.host == number]
        at_server[number] = _Gauge([(passed_on(one), one.answered) for one in own])
        queued[number] = _Gauge([(one.sent, passed_on(one)) for one in own])

    lines = []
    for one in logged:
        # The proxy's clock has whole milliseconds, and its timers are differences of that clock.
        start, passed, end = (t // _MILLISECOND for t in (one.sent, passed_on(one), one.answered))
        if one.answer in (Outcome.SERVED, Outcome.FAILED):
            timers, status, ending = f"0/{end - passed}", 200, "--"
            if one.answer == Outcome.FAILED:
                status = 500
        elif one.answer == Outcome.REFUSED:
            timers, status, ending = "-1/-1", 503, "sQ" if application.maxconn else "SC"
        elif passed_on(one) == one.answered:
            timers, status, ending = "-1/-1", 503, "sQ"
        else:
            timers, status, ending = "0/-1", 504, "sH"
        date = time.strftime("%d/%b/%Y:%H:%M:%S", time.gmtime(start // 1000))
        count = active.before(one.answered)
        lines.append(
            f"203.0.113.{1 + one.id % 250}:{32768 + one.id % 28000} [{date}.{start % 1000:03}] "
            f"edge {entry.name}/{entry.hosts[one.host - 1].name} "
            f"0/{passed - start}/{timers}/{end - start} {status} 134 - - {ending}-- "
            f"{count}/{count}/{max(count - 1, 0)}/{at_server[one.host].before(one.answered)}/0 "
            f'{queued[one.host].before(one.sent)}/0 "GET / HTTP/1.1"\n'
        )
    path.write_text("".join(lines))
