"""`collect`: traces and metrics from their servers, into one folder."""

import hashlib
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa

from cloudrudder.documents import exclusive_folder, replacing
from cloudrudder.errors import InputError, option
from cloudrudder.metrics.prometheus import Prometheus, plan_windows
from cloudrudder.metrics.queries import Scope
from cloudrudder.metrics.reading import History, Period, fetched, if_any_active, stored
from cloudrudder.metrics.series import FILE
from cloudrudder.remote import Server
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.traces.input.collection import MANIFEST, Manifest, manifest_in
from cloudrudder.traces.selecting import Moment
from cloudrudder.traces.stores.jaeger import Jaeger
from cloudrudder.traces.stores.store import Store
from cloudrudder.traces.stores.tempo import Tempo
from cloudrudder.traces.times import SECOND, shown
from cloudrudder.units import parse_count
from cloudrudder.validation import Texts, as_tuple

MAX_TRACES = 50_000


@dataclass(frozen=True)
class Collection:
    """What `collect` saved.

    Attributes:
        folder: Give it to any command in place of traces, or to `read_traces` or `read_metrics`.
        traces: How many it holds.
        series: How many series of metrics it holds.
        files: All that it holds.
        since: From when it has every trace, or without traces its metrics.
        until: When both end.
        warnings: What it lacks.
    """

    folder: str
    traces: int
    series: int
    files: tuple[str, ...]
    since: str
    until: str
    warnings: tuple[str, ...]


def collect(
    output: str | os.PathLike[str],
    *,
    jaeger: str | None = None,
    tempo: str | None = None,
    prometheus: str | None = None,
    namespace: Texts = (),
    label: Mapping[str, Texts] | None = None,
    service: Texts = (),
    since: Moment = None,
    until: Moment = None,
    history: History = None,
    max_traces: int = MAX_TRACES,
    force: bool = False,
) -> Collection:
    """Save every trace of a period, and metrics, as one folder to fit from or to share.

    After an interruption, the same call goes on where it stopped. Credentials come from the
    environment, as docs/collecting.md says.

    Args:
        output: The folder. It must be new or empty, or one that was not finished.
        jaeger: The URL of Jaeger's query service.
        tempo: The URL of Tempo, in place of that.
        prometheus: The URL of Prometheus, or of what speaks its API.
        namespace: Kubernetes namespaces to keep. By default all.
        label: Values that every series must have, such as `{"cluster": "prod"}`.
        service: Take only the traces that pass through these. Name the entries, to save time.
        since: A time, or how long ago. By default an hour before `until`.
        until: Likewise. By default a minute ago, since newer traces may lack spans.
        history: How far back from `until` the metrics go. By default `"7d"`; but where only
            metrics are collected, `since` bounds them if it is given.
        max_traces: Once there are so many, the earlier seconds of the period are left out.
        force: Replace an earlier collection in that folder.

    Raises:
        InputError: A server cannot be read or has nothing, or the folder holds something else.
    """
    scope, services = Scope.of(namespace, label), as_tuple(service)
    most = parse_count(max_traces, option("max_traces"), 1, 10**8)
    store = _store(jaeger, tempo, services, scope)
    server = Server("Prometheus", prometheus, option("prometheus")) if prometheus else None
    if not (store or server):
        sources = f"{option('jaeger')}, {option('tempo')} or {option('prometheus')}"
        raise InputError(
            f"There is nothing to collect from. Give the URL of a server with {sources}."
        )
    period = Period.before_now(since, until, history, has_traces=store is not None)
    asked = [store and store.server.url, server and server.url, scope, services, most]
    request = hashlib.sha256(repr([*asked, str(since), str(until), history]).encode()).hexdigest()

    _refuse_other_files(Path(output))
    with exclusive_folder(output) as path:
        folder = _opened(path, request[:16], period, force=force)
        manifest, series = folder.manifest, 0
        metrics = server and Prometheus(server, scope, manifest.earliest, manifest.until)
        if metrics and not manifest.interval:  # first, so that a wrong URL shows at once
            manifest.interval = metrics.interval()
        if store:
            _collect_traces(store, folder, most)
        if metrics:
            series = _collect_metrics(metrics, folder)
        manifest.is_complete = True
        manifest.save(path)

    start = shown((manifest.traces_since if store else manifest.earliest) * SECOND)
    warnings = []
    if store and manifest.traces_since > manifest.since:
        warnings.append(
            f"The limit of {most:,} traces was reached, so only those from {start} on were taken. "
            f"For a longer period, raise {option('max_traces')}."
        )
    names = MANIFEST, *manifest.trace_files, *manifest.metric_files
    files, end = tuple(str(path / name) for name in names), shown(manifest.until * SECOND)
    return Collection(str(path), manifest.traces, series, files, start, end, tuple(warnings))


def _store(
    jaeger: str | None, tempo: str | None, services: tuple[str, ...], scope: Scope
) -> Store | None:
    if jaeger and tempo:
        raise InputError(
            f"Give {option('jaeger')} or {option('tempo')}, or traces would count twice."
        )
    if jaeger:
        return Jaeger(Server("Jaeger", jaeger, option("jaeger")), services, scope.namespaces)
    if tempo:
        return Tempo(Server("Tempo", tempo, option("tempo")), services, scope.namespaces)
    return None


@dataclass
class _Folder:
    """It stays as it was until there is a file to add, so a wrong URL costs no earlier work."""

    path: Path
    manifest: Manifest
    replaced: tuple[str, ...] | None = None
    """The files of what it held. None once it has this manifest."""

    def add(self, name: str, content: bytes, traces: int = 0, since: int | None = None) -> None:
        """The manifest lists a file only once that is whole."""
        if self.replaced is not None:
            self.manifest.save(self.path)
            for earlier in self.replaced:
                (self.path / earlier).unlink(missing_ok=True)
            self.replaced = None
        with suppress(OSError):  # `replacing` says why it cannot write
            (self.path / name).parent.mkdir(exist_ok=True)
        with replacing(self.path / name) as file:
            file.write(content)
        self.manifest.checksums[name] = zlib.crc32(content)
        self.manifest.traces += traces
        self.manifest.traces_since = since or self.manifest.traces_since
        self.manifest.save(self.path)


def _refuse_other_files(folder: Path) -> None:
    if any(folder.glob("[!.]*")) and not manifest_in(folder):
        raise InputError(
            f"{folder}: it holds files that `collect` did not write. Give another "
            f"{option('output')}."
        )


def _opened(path: Path, request: str, period: Period, *, force: bool) -> _Folder:
    """A run that goes on keeps the period of the first, though `since` may be relative."""
    earlier = manifest_in(path)
    if force or not (earlier and earlier.checksums):
        manifest = Manifest(request=request, traces_since=period.until, **period._asdict())
        return _Folder(path, manifest, tuple(earlier.checksums) if earlier else ())
    if earlier.request == request and not earlier.is_complete:
        earlier.check_files(path)
        return _Folder(path, earlier)
    held = "a collection" if earlier.is_complete else "a part of a collection with other options"
    raise InputError(
        f"{path}: it holds {held}, up to {shown(earlier.until * SECOND)}. Give another "
        f"{option('output')}, or add {option('force', True)} to replace it."
    )


def _collect_traces(store: Store, folder: _Folder, most: int) -> None:
    manifest = folder.manifest
    if manifest.traces >= most:
        return
    with showing_progress("Collecting traces") as report:
        for start, traces in store.windows(manifest.since, manifest.traces_since):
            if len(traces) >= (room := most - manifest.traces):
                start = traces[-room][0]
            lines = [msgspec.json.encode(one) + b"\n" for began, one in traces if began >= start]
            if lines:
                content = pa.compress(b"".join(lines), "zstd", asbytes=True)
                folder.add(f"traces/{start}.jsonl.zst", content, len(lines), start)
            manifest.traces_since = start
            if manifest.traces >= most:
                return
            done = (manifest.until - start) / (manifest.until - manifest.since)
            report(max(done, manifest.traces / most), f"{manifest.traces:,} so far")
    if not manifest.traces:
        raise store.server.failure(
            f"it has no traces from {shown(manifest.since * SECOND)} to "
            f"{shown(manifest.until * SECOND)}. Check the period, the services and the namespace."
        )


def _collect_metrics(prometheus: Prometheus, folder: _Folder) -> int:
    """Gives the number of series."""
    manifest = folder.manifest
    since = manifest.traces_since if manifest.traces else manifest.since
    planned = plan_windows(manifest.earliest, since, manifest.until, manifest.interval)
    saved = manifest.metric_files
    pieces = fetched(prometheus, planned[len(saved) :])
    series = {key for piece in stored(folder.path, saved) for key in piece.keys}
    for piece in pieces if saved else if_any_active(pieces, prometheus):
        folder.add(f"metrics/{piece.windows.start}.zip", FILE.packed(piece.stored()))
        series.update(piece.keys)
    return len(series)
