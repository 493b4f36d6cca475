"""Reads files of any known format into one span table."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from cloudrudder.errors import InputError, listing
from cloudrudder.traces.builder import SpanBuilder
from cloudrudder.traces.envoy import EnvoyReader, explain_unread
from cloudrudder.traces.fields import check_fields
from cloudrudder.traces.files import Files, InputFile, find_files, path_names
from cloudrudder.traces.jaeger import JaegerReader
from cloudrudder.traces.json_records import Record, json_records
from cloudrudder.traces.otlp import OtlpReader
from cloudrudder.traces.pool_attributes import PoolFinder
from cloudrudder.traces.pools import Groups, group_services
from cloudrudder.traces.reader import MALFORMED, Reader
from cloudrudder.traces.spans import Spans
from cloudrudder.units import parse_number

READERS: tuple[type[Reader], ...] = (EnvoyReader, OtlpReader, JaegerReader)


class _NothingReadError(InputError):
    """An empty or unknown file, which a folder may hold beside good ones."""


def read_traces(
    files: Files,
    *,
    field: Mapping[str, str] | None = None,
    group: Groups | None = None,
    pool_by: str | None = None,
    entry: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    sample_rate: float | None = None,
) -> Spans:
    """Read traces or access logs, plain or gzipped. The format is told from the content.

    Args:
        files: Paths, folders or glob patterns; `-` is standard input.
        field: Our key to the log's own, such as `{"start_time": "timestamp"}`.
        group: Services to treat as pools of one, such as `{"backend": ["v1", "v2"]}`.
        pool_by: The attribute that puts pods into pools: `version`, `zone`, `cluster` or any key.
        entry: `SERVICE` or `SERVICE:OPERATION` whose requests predictions and limits cover.
        exclude: Glob patterns of operations that add load but are no entries.
        sample_rate: The fraction of traces that was kept. Overrides what the files say.
    """
    fields, table, paths = field or {}, SpanBuilder(), path_names(files)
    check_fields(fields)
    if sample_rate is not None and parse_number(sample_rate, "--sample-rate") > 1:
        raise InputError(
            f"--sample-rate: {sample_rate} is above 1. Write 0.1 for one trace in ten."
        )
    pools = PoolFinder(pool_by)
    readers = [reader(table, fields, pools) for reader in READERS]
    found, left_out = find_files(paths), []
    for file in found:
        skipped_before = dict(table.skipped)
        try:
            _read_file(file, readers, table)
        except _NothingReadError:
            left_out.append(file.name)
            if not file.in_folder or len(left_out) == len(found):
                raise
            table.skipped = skipped_before
    for reader in readers:
        reader.finish()

    spans = table.finish(listing([found[0].name] if len(found) == 1 else paths, 3))
    if not len(spans):
        raise InputError(f"{spans.source}: no record is usable: {_reasons(table)}.")
    if sample_rate is not None:
        spans = replace(spans, kept=np.full(len(spans), float(sample_rate)))
    notes = [f"Left out, as empty or in no known format: {listing(left_out)}."] if left_out else []
    return replace(
        group_services(pools.applied(spans), group or {}),
        notes=tuple(notes),
        entry=(entry,) if isinstance(entry, str) else tuple(entry),
        exclude=(exclude,) if isinstance(exclude, str) else tuple(exclude),
    )


def _read_file(file: InputFile, readers: list[Reader], table: SpanBuilder) -> None:
    text = file.read_text()
    if not text or text.isspace():
        raise _NothingReadError(f"{file.name}: the file is empty. Check the export that made it.")
    good, recognised = 0, False
    unread: tuple[Record, str] | None = None
    for line, record in json_records(text, file.name):
        reader = next((r for r in readers if r.recognises(record)), None) if record else None
        if record is None:
            table.skip("not JSON, or cut off", file.at(line))
        elif reader is None:
            place = file.at(line)
            table.skip("not a span or a request", place)
            # An access-log line has more keys than the messages that it may be mixed with.
            if unread is None or len(record) > len(unread[0]):
                unread = record, place
        else:
            recognised = True
            try:
                good += reader.read(record, file, line)
            except InputError:
                raise
            except MALFORMED:
                table.skip("a batch of the wrong shape", file.at(line))
    if good:
        return
    if recognised and table.skipped:
        raise InputError(f"{file.name}: no record is usable: {_reasons(table)}.")
    if recognised:
        raise _NothingReadError(f"{file.name}: it holds no spans. Check the export that made it.")
    if unread and (error := explain_unread(unread[0], readers[0].fields, unread[1])):
        raise error
    raise _NothingReadError(
        f"{file.name}: the format is not known. cloudrudder reads "
        f"{', '.join(reader.name for reader in readers)}, plain or gzipped."
    )


def _reasons(table: SpanBuilder) -> str:
    return "; ".join(
        f"{reason} ({s.count:,}, first at {s.first})" for reason, s in table.skipped.items()
    )
