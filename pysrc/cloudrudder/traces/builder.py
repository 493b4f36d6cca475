"""Collects what the readers find, and links it into the span table."""

import struct
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.errors import InputError
from cloudrudder.traces.columns import climb, number_rows
from cloudrudder.traces.ids import (
    LOW_HALF,
    MIXER,
    Ids,
    halves,
    may_be_same_trace,
    span_keys,
    whole_traces,
)
from cloudrudder.traces.input.limits import DEEPEST_TRACE
from cloudrudder.traces.links import LINK, following_roots
from cloudrudder.traces.replicas import ReplicaFinder
from cloudrudder.traces.spans import (
    ORPHAN,
    REPEAT,
    ROOT,
    Kind,
    Role,
    Skipped,
    Spans,
    Whereabouts,
    tally,
    without_surrogates,
)
from cloudrudder.traces.statuses import OK

Columns = dict[str, Any]

ROW = np.dtype(
    [
        *((name, np.uint64) for name in ("trace", "id", "parent")),
        *((name, np.int64) for name in ("start", "end")),
        *((name, np.int32) for name in ("label", "file")),
        ("high", np.uint64),
    ]
)
"""`trace` and `high` are the halves of the trace's id."""
_ROW, _LINK = struct.Struct("=3Q2q2iQ"), struct.Struct("=4Q")
_SECOND = 10**9
_LONGEST_SPAN, _LAST_TIME = 7 * 86_400 * _SECOND, 2**62
_BACKWARDS, _NO_START = "ends before it starts, or lasts over a week", "no usable start time"


class BadRecord(Exception):  # noqa: N818
    """A record that is skipped, and counted under its reason. The cure is for a file of them."""

    def __init__(self, reason: str, cure: str = "") -> None:
        super().__init__(reason)
        self.cure = cure


class Label(NamedTuple):
    """What many spans have in common."""

    kind: int
    service: str
    replica: str
    operation: str
    peer: str = ""
    status: int = OK
    kept: float = 1.0
    role: int = Role.REQUEST
    worker: str = ""


class Span(NamedTuple):
    """Ids are unsigned 64-bit numbers, and parent 0 marks a root. A trace's may be anything."""

    trace: Hashable
    id: int
    parent: int
    start: int
    end: int
    label: Label


def short_id(value: Hashable) -> int:
    """64 bits for any id. Among a million, two are alike once in 40 million times."""
    if isinstance(value, int):
        return ((value >> 64) * MIXER + value) & LOW_HALF
    return hash(value) & LOW_HALF


def check_times(start: int, end: int) -> None:
    if not 0 <= end - start <= _LONGEST_SPAN:
        # Jaeger shows a negative duration as a number near 2^64.
        raise BadRecord(_BACKWARDS)
    if not 0 < start < _LAST_TIME:
        raise BadRecord(_NO_START)


class SpanBuilder:
    def __init__(self) -> None:
        self.rows = bytearray()
        self.links = bytearray()
        self.replicas = ReplicaFinder()
        self.labels: dict[Label, int] = {}
        self.files: dict[str, int] = {}
        self.skipped: dict[str, Skipped] = {}
        self.cures: dict[str, str] = {}
        self.remarks: dict[str, Skipped] = {}
        """Records that were kept, though something is to be said of them."""
        self.may_be_coarse: set[str] = set()
        """The files whose format leaves the clock's step to the operator."""
        self.whereabouts: dict[tuple[str, str], Whereabouts] = {}
        self.is_access_log = False

    def number(self, label: Label) -> int:
        return self.labels.setdefault(label, len(self.labels))

    def add(self, span: Span, file: str) -> None:
        trace, own, parent, start, end, label = span
        check_times(start, end)
        source = self.files.setdefault(file, len(self.files))
        high, low = halves(trace)
        self.rows += _ROW.pack(low, own, parent, start, end, self.number(label), source, high)

    def link(self, trace: int, root: int, to_trace: int, to_span: int) -> None:
        """Note that a root span refers to a span that is not its parent."""
        if to_trace and not may_be_same_trace(trace, to_trace):
            self.links += _LINK.pack(halves(trace)[1], root, halves(to_trace)[1], to_span)

    def add_columns(
        self, columns: Sequence[Any], file: str, place: str, high: Ids | int = 0
    ) -> int:
        """Those of `ROW`, up to `label`. Returns how many rows were good."""
        rows = np.empty(len(columns[0]), ROW)
        source = self.files.setdefault(file, len(self.files))
        for name, column in zip(ROW.names or (), [*columns, source, high], strict=True):
            rows[name] = column
        length = rows["end"] - rows["start"]
        is_backwards = (length < 0) | (length > _LONGEST_SPAN)
        has_no_start = ~is_backwards & ((rows["start"] <= 0) | (rows["start"] >= _LAST_TIME))
        if (is_bad := is_backwards | has_no_start).any():
            self.skip(_BACKWARDS, place, int(is_backwards.sum()))
            self.skip(_NO_START, place, int(has_no_start.sum()))
            rows = rows[~is_bad]
        self.rows += rows.tobytes()
        return len(rows)

    def skip(self, reason: str | BadRecord, place: str, count: int = 1) -> None:
        if isinstance(reason, BadRecord) and reason.cure:
            self.cures[str(reason)] = reason.cure
        tally(self.skipped, str(reason), place, count)

    def remark(self, text: str, place: str, count: int = 1) -> None:
        tally(self.remarks, text, place, count)

    def why_nothing_is_usable(self, reasons: Iterable[str]) -> str:
        counts = {reason: self.skipped[reason] for reason in reasons}
        listed = (f"{why} ({one.count:,}, first at {one.first})" for why, one in counts.items())
        cure = next((self.cures[why] for why in counts if why in self.cures), "Check the export.")
        return f"no record is usable: {'; '.join(listed)}. {cure}"


def linked(table: SpanBuilder, source: str) -> Spans:
    """This takes the rows out of `table`, since both would not fit the memory as well."""
    if table.links:
        _mark_following_roots(table)
    labels, files = list(table.labels), list(table.files)
    rows = _columns(table)
    is_coarse = _spread_over_seconds(rows, [name in table.may_be_coarse for name in files])
    _take(rows, _order(rows["start"], rows["end"]))
    rows["kind"] = np.array([label.kind for label in labels], np.int8)[rows["label"]]

    def drop(is_bad: Mask, reason: str) -> bool:
        if is_bad.any():
            table.skip(reason, files[rows["file"][is_bad.argmax()]], int(is_bad.sum()))
            _take(rows, ~is_bad)
        return bool(is_bad.any())

    drop(_are_repeats(rows), REPEAT)
    parent = _parent_rows(rows)
    top, depth = climb(parent, parent < 0)
    if drop(parent[top] >= 0, "parents form a circle"):
        parent = _parent_rows(rows)
        _, depth = climb(parent, parent < 0)
    if depth.max(initial=0) > DEEPEST_TRACE:
        raise InputError(
            f"{files[rows['file'][depth.argmax()]]}: a trace is {depth.max():,} spans deep, over "
            f"the limit of {DEEPEST_TRACE:,}. Look for a loop whose spans are never closed."
        )
    del top, depth, rows["id"], rows["parent"]

    codes = {"": 0}
    columns: Columns = {
        name: np.array(
            [
                codes.setdefault(without_surrogates(getattr(one, name)), len(codes))
                for one in labels
            ],
            np.int32,
        )[rows["label"]]
        for name in ("service", "replica", "operation", "peer", "worker")
    }
    return Spans(
        names=tuple(codes),
        trace=_in_order_of_appearance(rows["trace"]),
        parent=parent,
        kind=rows["kind"],
        start=rows["start"],
        end=rows["end"],
        pool=np.zeros(len(parent), np.int32),
        role=np.array([label.role for label in labels], np.int8)[rows["label"]],
        status=np.array([label.status for label in labels], np.int16)[rows["label"]],
        kept=np.array([label.kept for label in labels], float)[rows["label"]],
        source=source,
        skipped=table.skipped,
        remarks=table.remarks,
        has_whole_seconds=is_coarse,
        is_access_log=table.is_access_log,
        whereabouts={
            (without_surrogates(service), without_surrogates(replica)): one
            for (service, replica), one in table.whereabouts.items()
        },
        **columns,
    )


def _mark_following_roots(table: SpanBuilder) -> None:
    rows, labels = np.frombuffer(table.rows, ROW), list(table.labels)
    if not len(rows):
        return
    endpoints: dict[tuple[str, str], int] = {}
    endpoint = [
        endpoints.setdefault((one.service, one.operation), len(endpoints)) for one in labels
    ]
    follows = following_roots(
        rows,
        np.frombuffer(table.links, LINK),
        np.array([one.kind for one in labels], np.int8)[rows["label"]],
        np.array(endpoint, np.int32)[rows["label"]],
    )
    renumbered = np.arange(len(labels))
    for number in np.unique(rows["label"][follows]):
        if labels[number].role == Role.REQUEST:
            renumbered[number] = table.number(labels[number]._replace(role=Role.FOLLOWS))
    rows["label"][follows] = renumbered[rows["label"][follows]]


def _columns(table: SpanBuilder) -> Columns:
    rows, table.rows = np.frombuffer(table.rows, ROW), bytearray()
    columns = {"trace": whole_traces(rows["high"], rows["trace"])}
    return columns | {name: rows[name].copy() for name in (ROW.names or ())[1:-1]}


def _order(start: Ints, end: Ints) -> Ints:
    """Of those that start together the longest is first, so the files' order does not count."""
    order = np.argsort(start, kind="stable")
    is_tied = np.diff(start[order], append=0) == 0
    tied = order[is_tied := is_tied | np.roll(is_tied, 1)]
    order[is_tied] = tied[np.lexsort((-end[tied], start[tied]))]
    return order


def _take(rows: Columns, which: Ints | Mask) -> None:
    for name in rows:
        rows[name] = rows[name][which]


def _spread_over_seconds(rows: Columns, may_be_coarse: list[bool]) -> bool:
    """Requests that a file stamps with the same whole second would pass for a burst."""
    if not any(may_be_coarse):
        return False
    totals = np.bincount(rows["file"], minlength=len(may_be_coarse))
    is_spread = np.zeros(len(rows["file"]), bool)
    is_coarse = False
    for edge in ("start", "end"):
        is_whole = rows[edge] % _SECOND == 0
        whole = np.bincount(rows["file"][is_whole], minlength=len(totals))
        is_whole &= ((whole >= np.maximum(totals / 2, 2)) & may_be_coarse)[rows["file"]]
        is_coarse |= bool(is_whole.any())
        tops = rows[edge][is_whole & (rows["parent"] == 0)]
        if len(np.unique(tops)) < len(tops):
            is_spread |= np.isin(rows["trace"], rows["trace"][is_whole])
    if is_spread.any():
        trace = _in_order_of_appearance(rows["trace"][is_spread])
        shift = 10**6 * np.random.default_rng(0).integers(0, 1000, trace.max() + 1)[trace]
        rows["start"][is_spread] += shift
        rows["end"][is_spread] += shift
    return is_coarse


def _in_order_of_appearance(ids: Ids) -> Ints:
    distinct, numbers = np.unique(ids, return_inverse=True)
    firsts = np.full(len(distinct), len(ids))
    np.minimum.at(firsts, numbers, np.arange(len(ids)))
    is_first = np.zeros(len(ids), bool)
    is_first[firsts] = True
    ranks: Ints = np.cumsum(is_first, dtype=np.int32)[firsts] - 1
    return ranks[numbers]


def _are_repeats(rows: Columns) -> Mask:
    """Equal ids with another kind or other times are different spans."""
    keys = span_keys(rows["trace"], rows["id"])
    ordered, is_repeat = np.sort(keys), np.zeros(len(keys), bool)
    suspects = np.flatnonzero(np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]))
    _, firsts = number_rows(
        *(rows[name][suspects] for name in ("trace", "id", "kind", "start", "end"))
    )
    is_repeat[suspects] = True
    is_repeat[suspects[firsts]] = False
    return is_repeat


def _parent_rows(rows: Columns) -> Ints:
    """Both halves of a call may share one id. Then the server half is the client half's child, and
    the parent of whatever names that id."""
    own, kind = span_keys(rows["trace"], rows["id"]), rows["kind"]
    is_server = kind == Kind.SERVER
    order = np.argsort(np.where(is_server, 2, kind == Kind.CLIENT).astype(np.int8), kind="stable")
    order = order[np.argsort(own[order], kind="stable")]
    own, wanted = own[order], span_keys(rows["trace"], rows["parent"])

    asked = np.argsort(wanted)  # a search for sorted keys stays in the cache
    wanted = wanted[asked]
    found = np.searchsorted(own, wanted, side="right") - 1
    parent = np.empty(len(own), np.int64)
    parent[asked] = np.where(own[found] == wanted, order[found], ORPHAN)
    parent[rows["parent"] == 0] = ROOT

    servers = np.flatnonzero((own[1:] == own[:-1]) & is_server[order[1:]]) + 1
    clients = np.flatnonzero(kind[order] == Kind.CLIENT)
    if len(servers) and len(clients):
        before = clients[np.searchsorted(clients, servers) - 1]
        shares = own[before] == own[servers]
        parent[order[servers[shares]]] = order[before[shares]]
    return parent
