"""The span table that every reader fills."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.errors import listing
from cloudrudder.text import as_escaped_bytes
from cloudrudder.traces.columns import number_rows
from cloudrudder.traces.statuses import IS_FAILURE, status_name

if TYPE_CHECKING:
    import pandas as pd

ROOT = -1
"""In `parent`: the span names no parent."""
ORPHAN = -2
"""In `parent`: the span's parent is not in the files."""
REPEAT = "exact repeat"
"""In `skipped`."""
OUTSIDE_THE_SERVER = "(proxy and client)"
"""The peer of a wait that stands for the rest of a logged request. It is no record of its own."""
SHARED_QUEUE = "queue"
"""The operation of such a wait, if it is for whichever server comes free."""
NAMED_COLUMNS = ("service", "pool", "replica", "operation", "peer", "worker")
UNKNOWN_SERVICE = "unknown_service"
"""OpenTelemetry's name for a service that has none."""
_NO_NAME = re.compile(
    rf"({UNKNOWN_SERVICE}(:.*)?|unknown|OTLPResourceNoServiceName|missing-service-name)(\..*)?",
    re.IGNORECASE,
)
_SILENCE = 86_400 * 10**9
"""Between recordings that are joined."""


@dataclass(frozen=True)
class Whereabouts:
    """Each is as recorded, or empty. It is text from a file, so it may be anything."""

    address: str = ""
    """The replica's own: an IP address without brackets, a host name, or `unix:PATH`."""
    port: str = ""
    host: str = ""
    """The name that callers use for its service, such as `reviews.shop.svc.cluster.local`."""
    host_port: str = ""
    subset: str = ""
    """Istio's."""
    namespace: str = ""
    workload: str = ""
    """The name of its Kubernetes Deployment or StatefulSet."""
    upstream: str = ""
    """Its group in the proxy: Envoy's cluster, HAProxy's backend or nginx's upstream."""
    server: str = ""
    """Its name in HAProxy's backend."""
    workload_kind: str = ""
    """`StatefulSet`, or else `workload` is a Deployment."""
    node: str = ""
    """The Kubernetes node that it ran on."""


class Kind(IntEnum):
    """Numbered as in OTLP."""

    UNSPECIFIED = 0
    INTERNAL = 1
    SERVER = 2
    CLIENT = 3
    PRODUCER = 4
    CONSUMER = 5


class Role(IntEnum):
    """What a span stands for, where its record says so."""

    REQUEST = 0
    STREAM = 1
    """A WebSocket, a streaming call or a long poll. Its time is neither latency nor work."""
    MIRROR = 2
    """A copy of a request, whose answer nobody waits for."""
    FOLLOWS = 3
    """A root whose work follows from another trace."""
    OWN_ANSWER = 4
    """A request that a proxy failed by itself. It has a service, and no replica."""


def is_unnamed(service: str) -> bool:
    """Whether the name is what we, an SDK, Jaeger or Zipkin put in place of a missing one."""
    return bool(_NO_NAME.fullmatch(service))


def without_surrogates(name: str) -> str:
    """JSON can spell half of a surrogate pair, which nothing could print or save."""
    return name if name.isascii() else as_escaped_bytes(name).decode()


@dataclass(frozen=True)
class Skipped:
    """How many records were left out for one reason, and where the first is."""

    count: int
    first: str


def tally(counts: dict[str, Skipped], reason: str, place: str, count: int) -> None:
    if count:
        before = counts.get(reason, Skipped(0, place))
        counts[reason] = Skipped(before.count + count, before.first)


@dataclass(frozen=True, eq=False, repr=False)
class Spans:
    """What `read_traces` gives: spans in order of their start, for `inspect` and `fit`.

    Use `to_frame()` to look at them, and `len()` to count them. The fields are cloudrudder's
    working form, and may change between releases.
    """

    names: tuple[str, ...]
    """The text that `service`, `pool`, `replica`, `operation`, `peer` and `worker` index. 0 is
    empty."""
    trace: Ints
    parent: Ints
    kind: Ints
    start: Ints
    """Nanoseconds since 1970, on the clock of the span's own host."""
    end: Ints
    service: Ints
    pool: Ints
    replica: Ints
    operation: Ints
    peer: Ints
    """What a client span says that it calls."""
    worker: Ints
    """The process within its replica, where the span names one."""
    role: Ints
    status: Ints
    """How it ended, as `statuses.py` numbers that."""
    kept: Floats
    """The probability that sampling kept the trace; NaN if it was sampled at an unknown rate."""
    source: str
    """The files, for messages."""
    skipped: dict[str, Skipped] = field(default_factory=dict)
    whereabouts: dict[tuple[str, str], Whereabouts] = field(default_factory=dict)
    """By service and replica, where the files tell any."""
    remarks: dict[str, Skipped] = field(default_factory=dict)
    """As `skipped`, for records that were kept."""
    has_whole_seconds: bool = False
    """A file's clock has no finer step, so it does not tell which requests ran at once."""
    is_access_log: bool = False
    """All of it is a proxy's log, which may cover the same requests as some traces."""
    sampling_source: Literal["", "given", "measured"] = ""
    """Where `kept` is from, unless from the files."""
    collection: str = ""
    """The folder that it was read from, if `collect` has put metrics there too."""
    notes: tuple[str, ...] = ()
    entry: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.trace)

    def __repr__(self) -> str:
        return f"<Spans: {len(self):,} from {self.source}>"

    @cached_property
    def failed(self) -> Mask:
        return IS_FAILURE[self.status]

    @cached_property
    def resolution(self) -> int:
        """The step of the durations, in nanoseconds."""
        durations = self.end - self.start
        return next((step for step in (10**6, 10**3) if not (durations % step).any()), 1)

    def is_peer(self, name: str) -> Mask:
        return np.asarray(self.peer == (self.names.index(name) if name in self.names else -1))

    def taken(self, keep: Mask) -> "Spans":
        """These rows alone. One whose parent is left out becomes a root."""
        columns: dict[str, Any] = {
            one.name: column[keep]
            for one in fields(self)
            if isinstance(column := getattr(self, one.name), np.ndarray)
        }
        parent, renumbered = columns["parent"], np.where(keep, np.cumsum(keep) - 1, ROOT)
        columns["parent"] = np.where(parent < 0, parent, renumbered[np.maximum(parent, 0)])
        return replace(self, **columns)

    def number_replicas(self, rows: Ints) -> tuple[Ints, list[tuple[str, str, str]]]:
        """Each row's replica, and the service, pool and name of each replica, in sorted order."""
        numbers, firsts = number_rows(self.service[rows], self.replica[rows])
        names = self.names
        labels = [
            (names[self.service[row]], names[self.pool[row]], names[self.replica[row]])
            for row in rows[firsts]
        ]
        order = sorted(range(len(labels)), key=labels.__getitem__)
        return np.argsort(order)[numbers], [labels[number] for number in order]

    def to_frame(self) -> "pd.DataFrame":
        """One row per span. `read_traces` reads it back, as it is or saved as CSV or Parquet.

        `parent` is a row number, -1 for a root and -2 for an orphan. `duration` is in seconds.
        `sample_rate` is NaN where the trace was sampled at an unknown rate.
        """
        import pandas as pd

        names = np.array(self.names, dtype=object)
        return pd.DataFrame(
            {
                "trace": self.trace,
                "parent": self.parent,
                "service": names[self.service],
                "pool": names[self.pool],
                "replica": names[self.replica],
                "operation": names[self.operation],
                "kind": np.array([kind.name.lower() for kind in Kind])[self.kind],
                "start": pd.to_datetime(self.start, unit="ns", utc=True),
                "duration": (self.end - self.start) / 1e9,
                "failed": self.failed,
                "status": pd.Series(self.status).map(status_name),
                "sample_rate": self.kept,
                "peer": names[self.peer],
                "worker": names[self.worker],
                "role": np.array([role.name.lower() for role in Role])[self.role],
            }
        )


def one_after_another(recordings: Sequence[Spans]) -> Spans:
    """Each is moved to a day after the one before, so their own times and ids may overlap."""
    if len(recordings) == 1:
        return recordings[0]
    codes: dict[str, int] = {}
    parts: list[dict[str, Any]] = []
    rows, traces, start = 0, 0, int(recordings[0].start[0])
    for spans in recordings:
        recoded = np.array([codes.setdefault(name, len(codes)) for name in spans.names])
        shift = start - int(spans.start[0])
        parts.append(
            {name: recoded[getattr(spans, name)] for name in NAMED_COLUMNS}
            | {name: getattr(spans, name) for name in ("kind", "role", "status", "kept")}
            | {
                "trace": spans.trace + traces,
                "parent": np.where(spans.parent < 0, spans.parent, spans.parent + rows),
                "start": spans.start + shift,
                "end": spans.end + shift,
            }
        )
        rows, traces = rows + len(spans), traces + int(spans.trace.max()) + 1
        start = int(spans.end.max()) + shift + _SILENCE
    columns: dict[str, Any] = {key: np.concatenate([one[key] for one in parts]) for key in parts[0]}
    for name in ("notes", "entry", "exclude"):
        columns[name] = tuple(dict.fromkeys(t for one in recordings for t in getattr(one, name)))
    for name in ("skipped", "remarks"):
        columns[name] = {}
        for reason, one in (pair for spans in recordings for pair in getattr(spans, name).items()):
            tally(columns[name], reason, one.first, one.count)
    return Spans(
        names=tuple(codes),
        source=listing((s.source for s in recordings), 3),
        has_whole_seconds=any(spans.has_whole_seconds for spans in recordings),
        whereabouts={key: one for spans in recordings for key, one in spans.whereabouts.items()},
        **columns,
    )
