"""`collect`: traces and metrics from their servers, into one folder."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa

from cloudrudder.documents import exclusive_folder, read_bytes, replacing
from cloudrudder.errors import InputError, option
from cloudrudder.metrics.prometheus import Prometheus, plan_windows
from cloudrudder.metrics.queries import Scope
from cloudrudder.metrics.reading import History, Period, fetched, has_activity
from cloudrudder.metrics.series import FILE, Piece
from cloudrudder.remote import Server
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.traces.input.collection import MANIFEST, Manifest, manifest_in
from cloudrudder.traces.selecting import Moment
from cloudrudder.traces.stores.jaeger import Jaeger
from cloudrudder.traces.stores.store import MOST_FOUND, Store
from cloudrudder.traces.stores.tempo import Tempo
from cloudrudder.traces.times import SECOND, shown
from cloudrudder.units import parse_count
from cloudrudder.validation import Texts, as_tuple

MAX_TRACES = 50_000
_TRACES, _METRICS = "traces", "metrics"
_FIRST_WINDOW, _LONGEST_WINDOW, _MOST_GROWTH = 10, 6 * 3600, 4
_WANTED_IN_A_WINDOW = 0.4 * MOST_FOUND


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
        max_traces: Once there are so many, the earlier part of the period is left out.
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

    with exclusive_folder(output) as folder:
        manifest = _begun(folder, request[:16], period, force=force)
        earliest = manifest.until - (period.until - period.earliest)
        metrics = server and Prometheus(
            server, scope, min(earliest, manifest.since), manifest.until
        )
        if metrics and not manifest.scrape_interval:  # first, so that a wrong URL shows at once
            manifest.scrape_interval = metrics.scrape_interval()
        if store:
            _collect_traces(store, folder, manifest, most)
        series = _collect_metrics(metrics, folder, manifest) if metrics else 0
        manifest.is_complete = True
        manifest.save(folder)

    names = (MANIFEST, *manifest.trace_files, *manifest.metric_files)
    start, end = (shown(time * SECOND) for time in (manifest.traces_since, manifest.until))
    warnings = []
    if store and manifest.traces_since > manifest.since:
        warnings.append(
            f"There were more than {most:,} traces, so only those from {start} on were taken. For "
            f"a longer period, raise {option('max_traces')}."
        )
    files = tuple(str(folder / name) for name in names)
    start = start if store else shown(min(earliest, manifest.since) * SECOND)
    return Collection(str(folder), manifest.traces, series, files, start, end, tuple(warnings))


def _store(
    jaeger: str | None, tempo: str | None, services: tuple[str, ...], scope: Scope
) -> Store | None:
    if jaeger and tempo:
        raise InputError(
            f"Give {option('jaeger')} or {option('tempo')}, or traces would count twice."
        )
    if jaeger:
        return Jaeger(Server("Jaeger", jaeger, option("jaeger")), services, scope.namespaces)
    return (
        Tempo(Server("Tempo", tempo, option("tempo")), services, scope.namespaces)
        if tempo
        else None
    )


def _begun(folder: Path, request: str, period: Period, *, force: bool) -> Manifest:
    """A run that goes on keeps the period of the first, though `since` may be relative."""
    cure = f"Give another {option('output')}"
    if not (earlier := manifest_in(folder)):
        if any(not path.name.startswith(".") for path in folder.iterdir()):
            raise InputError(f"{folder}: it holds files that `collect` did not write. {cure}.")
    elif (earlier.trace_files or earlier.metric_files) and not force:
        if earlier.request == request and not earlier.is_complete:
            return earlier
        held = (
            "a collection" if earlier.is_complete else "a part of a collection with other options"
        )
        raise InputError(
            f"{folder}: it holds {held}, up to {shown(earlier.until * SECOND)}. {cure}, or add "
            f"{option('force', True)} to replace it."
        )
    manifest = Manifest(
        request=request, since=period.since, until=period.until, traces_since=period.until
    )
    manifest.save(folder)
    for name in (*earlier.trace_files, *earlier.metric_files) if earlier else ():
        (folder / name).unlink(missing_ok=True)
    return manifest


def _collect_traces(store: Store, folder: Path, manifest: Manifest, most: int) -> None:
    """From the end backwards, so that what there is at any moment is one unbroken period."""
    length = _FIRST_WINDOW
    with showing_progress("Collecting traces") as report:
        while (end := manifest.traces_since) > manifest.since and manifest.traces < most:
            start = max(end - length, manifest.since)
            lines = list(map(msgspec.json.encode, store.traces(start * SECOND, end * SECOND)))
            manifest.traces_since = start
            if lines:
                name = f"{_TRACES}/{start}.jsonl.zst"
                _write(folder / name, pa.compress(b"\n".join([*lines, b""]), "zstd", asbytes=True))
                manifest.trace_files.insert(0, name)
                manifest.traces += len(lines)
                manifest.save(folder)
            growth = min(_WANTED_IN_A_WINDOW / max(len(lines), 1), _MOST_GROWTH)
            length = min(max(round(length * growth), 1), _LONGEST_WINDOW)
            done = (manifest.until - start) / (manifest.until - manifest.since)
            report(max(done, manifest.traces / most), f"{manifest.traces:,} so far")
    if not manifest.traces:
        raise store.server.failure(
            f"it has no traces from {shown(manifest.since * SECOND)} to "
            f"{shown(manifest.until * SECOND)}. Check the period, the services and the namespace."
        )


def _collect_metrics(prometheus: Prometheus, folder: Path, manifest: Manifest) -> int:
    """Gives the number of series."""
    since = manifest.traces_since if manifest.traces else manifest.since
    planned = plan_windows(prometheus.earliest, since, manifest.until, manifest.scrape_interval)
    series, is_active, reached = set[tuple[str, frozenset[tuple[str, str]]]](), False, 0

    def note(piece: Piece) -> None:
        nonlocal is_active, reached
        is_active, reached = is_active or has_activity(piece), piece.windows.end
        for fact, table in piece.tables.items():
            series.update((fact, frozenset(labels.items())) for labels in table.labels)

    for path in (folder / name for name in manifest.metric_files):
        note(Piece.from_stored(read_bytes(path), str(path)))
    left = [rest for windows in planned if (rest := windows.after(reached)).size]
    for piece in fetched(prometheus, left, manifest.scrape_interval):
        name = f"{_METRICS}/{piece.windows.start}.zip"
        _write(folder / name, FILE.packed(piece.stored()))
        manifest.metric_files.append(name)
        manifest.save(folder)
        note(piece)
    if not is_active:
        shutil.rmtree(folder / _METRICS)
        manifest.metric_files, manifest.scrape_interval = [], 0.0
        manifest.save(folder)
        raise prometheus.nothing_found()
    return len(series)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(content)
