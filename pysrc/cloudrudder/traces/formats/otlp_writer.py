"""Writes a span table as OTLP JSON, in the collector's form of one batch per line."""

import os
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from cloudrudder import documents
from cloudrudder.arrays import Ints
from cloudrudder.traces.columns import number_rows, rows_by_number
from cloudrudder.traces.formats.attributes import NODE_KEY, ROLE_KEY
from cloudrudder.traces.spans import ORPHAN, ROOT, Role, Spans, Whereabouts
from cloudrudder.traces.statuses import ERROR, OK, status_name

POOL_ATTRIBUTE = "pool"
_SPANS_PER_LINE = 2000
_NO_PARENT = {ROOT: "", ORPHAN: "f" * 16}
TRACES = documents.opening_with(
    "a file of traces",
    # Our scope, and trace ids that count from 1. A testbed's own recordings have random ones.
    rb'{"resourceSpans":\[{"resource":[^\n]*?"scopeSpans":\[{"scope":{"name":"cloudrudder"},'
    rb'"spans":\[{"traceId":"0{20}',
)


def write_otlp(path: str | os.PathLike[str], spans: Spans, *, force: bool = False) -> None:
    with TRACES.writing(path, force=force) as file:
        for first in range(0, len(spans), _SPANS_PER_LINE):
            rows = np.arange(first, min(first + _SPANS_PER_LINE, len(spans)))
            processes, _ = number_rows(spans.service[rows], spans.replica[rows], spans.worker[rows])
            batches = [_batch(spans, rows[own]) for own in rows_by_number(processes).values()]
            file.write(msgspec.json.encode({"resourceSpans": batches}) + b"\n")


def _attributes(values: dict[str, str]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {"stringValue": text}} for key, text in values.items() if text]


@lru_cache(maxsize=4096)
def _span_attributes(peer: str, role: int, status: int, kept: float) -> list[dict[str, Any]]:
    """`kept` is 0 for an unknown rate."""
    values = {"peer.service": peer}
    if role != Role.REQUEST:
        values[ROLE_KEY] = Role(role).name.lower()
    if status >= ERROR:
        values["error.type"] = status_name(status)
    elif status != OK:
        key = "http.response.status_code" if status >= 100 else "rpc.response.status_code"
        values[key] = status_name(status)
    if kept == 0:
        values["sampler.type"] = "unknown"
    elif kept < 1:
        values |= {"sampler.type": "probabilistic", "sampler.param": repr(kept)}
    return _attributes(values)


def _batch(spans: Spans, rows: Ints) -> dict[str, Any]:
    names = spans.names
    replica, worker = names[spans.replica[rows[0]]], names[spans.worker[rows[0]]]
    service = names[spans.service[rows[0]]]
    resource = {
        "service.name": service,
        NODE_KEY: spans.whereabouts.get((service, replica), Whereabouts()).node,
        "k8s.pod.name": replica if worker else "",
        "service.instance.id": worker or replica,
        POOL_ATTRIBUTE: names[spans.pool[rows[0]]],
    }
    own = ("trace", "parent", "operation", "kind", "start", "end", "peer", "role", "status")
    columns = [rows, *(getattr(spans, one)[rows] for one in own), np.nan_to_num(spans.kept[rows])]
    items = [
        {
            "traceId": f"{trace + 1:032x}",
            "spanId": f"{row + 1:016x}",
            "parentSpanId": f"{parent + 1:016x}" if parent >= 0 else _NO_PARENT[parent],
            "name": names[operation],
            "kind": kind,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(end),
            "attributes": _span_attributes(names[peer], role, status, kept),
        }
        for row, trace, parent, operation, kind, start, end, peer, role, status, kept in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]
    scope = {"scope": {"name": "cloudrudder"}, "spans": items}
    return {"resource": {"attributes": _attributes(resource)}, "scopeSpans": [scope]}
