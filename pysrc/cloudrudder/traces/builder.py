"""Collects what the readers find, and turns ids into row numbers."""

import struct
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.traces.columns import climb, number_rows
from cloudrudder.traces.spans import ORPHAN, ROOT, Kind, Skipped, Spans

_ROW = struct.Struct("=qQQ9qd")
_COLUMNS = "trace id parent kind start end service replica operation peer failed file"
_ROW_TYPE = np.dtype([*((name, np.int64) for name in _COLUMNS.split()), ("kept", np.float64)])
_LONGEST_SPAN = 7 * 86_400 * 10**9


class BadRecord(Exception):  # noqa: N818
    """A record that is skipped. The message is the reason that it is counted under."""


class Span(NamedTuple):
    """A span as a reader gives it. Ids are unsigned 64-bit numbers, and parent 0 marks a root."""

    trace: Hashable
    id: int
    parent: int
    kind: int
    start: int
    end: int
    service: str
    replica: str
    operation: str
    peer: str = ""
    failed: bool = False
    kept: float = 1.0


class SpanBuilder:
    def __init__(self) -> None:
        self._rows = bytearray()
        self._names: dict[str, int] = {"": 0}
        self._traces: dict[Hashable, int] = {}
        self._files: dict[str, int] = {}
        self.skipped: dict[str, Skipped] = {}

    def add(self, span: Span, file: str) -> None:
        check_times(span.start, span.end)
        names = self._names
        self._rows += _ROW.pack(
            self._traces.setdefault(span.trace, len(self._traces)),
            span.id,
            span.parent,
            span.kind,
            span.start,
            span.end,
            names.setdefault(span.service, len(names)),
            names.setdefault(span.replica, len(names)),
            names.setdefault(span.operation, len(names)),
            names.setdefault(span.peer, len(names)),
            span.failed,
            self._files.setdefault(file, len(self._files)),
            span.kept,
        )

    def skip(self, reason: str, place: str, count: int = 1) -> None:
        before = self.skipped.get(reason, Skipped(0, place))
        self.skipped[reason] = Skipped(before.count + count, before.first)

    def finish(self, source: str) -> Spans:
        rows = np.frombuffer(self._rows, _ROW_TYPE)
        rows = rows[np.argsort(rows["start"], kind="stable")]
        _, firsts = number_rows(*(rows[name] for name in ("trace", "id", "kind", "start", "end")))
        is_first = np.zeros(len(rows), bool)
        is_first[firsts] = True
        rows = self._keep(rows, is_first, "exact repeat")

        parent = _parent_rows(rows)
        is_rooted = (parent < 0)[climb(parent, parent < 0)[0]]
        if not is_rooted.all():
            rows = self._keep(rows, is_rooted, "parents form a circle")
            parent = _parent_rows(rows)
        copied = "trace kind start end service replica operation peer kept"
        columns: dict[str, Any] = {name: rows[name].copy() for name in copied.split()}
        return Spans(
            # JSON can spell half of a surrogate pair, which nothing could print or save.
            names=tuple(name.encode(errors="backslashreplace").decode() for name in self._names),
            parent=parent,
            pool=np.zeros(len(rows), np.int64),
            failed=rows["failed"].astype(bool),
            source=source,
            skipped=self.skipped,
            **columns,
        )

    def _keep(self, rows: np.ndarray, good: Mask, reason: str) -> np.ndarray:
        if not good.all():
            self.skip(reason, list(self._files)[rows["file"][~good][0]], int((~good).sum()))
        return rows[good]


def check_times(start: int, end: int) -> None:
    if end < start or end - start > _LONGEST_SPAN:
        # Jaeger shows a negative duration as a number near 2^64.
        raise BadRecord("ends before it starts, or lasts over a week")
    if not 0 < start < 2**62:
        raise BadRecord("no usable start time")


def _parent_rows(rows: np.ndarray) -> Ints:
    count = len(rows)
    numbers, _ = number_rows(
        np.tile(rows["trace"], 2), np.concatenate([rows["id"], rows["parent"]])
    )
    own, wanted = numbers[:count], numbers[count:]
    is_server, is_client = rows["kind"] == Kind.SERVER, rows["kind"] == Kind.CLIENT

    # Both halves of a call may share one id. Then the server half is the client half's child,
    # and the parent of whatever names that id.
    owner, client = np.full(2 * count, ORPHAN), np.full(2 * count, ORPHAN)
    owner[own] = np.arange(count)
    owner[own[is_server]] = np.flatnonzero(is_server)
    client[own[is_client]] = np.flatnonzero(is_client)
    parent = np.where(rows["parent"] == 0, ROOT, owner[wanted])
    return np.where(is_server & (client[own] >= 0), client[own], parent)
