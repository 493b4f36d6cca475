"""Reads files of any known format into one span table."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cloudrudder.errors import InputError, listing, option, unknown_name
from cloudrudder.traces.builder import SpanBuilder, linked
from cloudrudder.traces.edge_log import with_log
from cloudrudder.traces.formats.dispatch import (
    FORMATS,
    Dispatcher,
    EmptyFileError,
    NothingReadError,
    ReplyError,
)
from cloudrudder.traces.formats.fields import check_fields
from cloudrudder.traces.input.collection import folder_with_metrics
from cloudrudder.traces.input.files import (
    Files,
    InputFile,
    find_files,
    path_names,
    reading_progress,
)
from cloudrudder.traces.namespaces import with_short_names
from cloudrudder.traces.pools import Groups, PoolFinder, group_services
from cloudrudder.traces.selecting import Moment, between, moment_of, of_services
from cloudrudder.traces.spans import Spans
from cloudrudder.units import parse_number
from cloudrudder.validation import as_tuple

if TYPE_CHECKING:
    import pandas as pd


def read_traces(
    files: "Files | pd.DataFrame",
    *,
    format: str | None = None,
    log_format: str | None = None,
    field: Mapping[str, str] | None = None,
    group: Groups | None = None,
    pool_by: str | None = None,
    entry: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    sample_rate: float | None = None,
    since: Moment = None,
    until: Moment = None,
    service: str | Iterable[str] = (),
) -> Spans:
    """Read traces, access logs or span tables. Format and compression are told from the content.

    Args:
        files: Paths, folders or glob patterns, where `-` is standard input; or a data frame. Of a
            folder that `collect` wrote, `fit` will use the metrics too.
        format: The files' format, in place of detection, such as `otlp`, `envoy` or `table`.
        log_format: The log's own nginx `log_format`, HAProxy `log-format` or Apache `LogFormat`.
        field: Our key to the log's own, such as `{"start_time": "timestamp"}`.
        group: Services to treat as pools of one, such as `{"backend": ["v1", "v2"]}`.
        pool_by: The attribute that puts pods into pools: `version`, `zone`, `cluster` or any key.
        entry: `SERVICE` or `SERVICE:OPERATION` whose requests predictions and limits cover.
        exclude: Glob patterns of operations that add load but are no entries.
        sample_rate: The fraction of traces that was kept. Overrides what the files say.
        since: Keep traces that began from then on: a time, `"+2min"` after the recording's start,
            or `"10min"` before its end.
        until: Likewise, those that began before then.
        service: Glob patterns of the services to keep. Their calls to others become waits.

    Returns:
        The spans, for `inspect` and `fit`. Records that could not be used are counted in them.

    Raises:
        InputError: A file is missing, damaged or in no known format, or nothing is selected. The
            message names the file, the place and the cure.
    """
    # The options are checked before a long read.
    if format is not None and (format := format.lower()) not in FORMATS:
        raise unknown_name(option("format"), "format", format, FORMATS, most=len(FORMATS))
    check_fields(fields := field or {})
    if sample_rate is not None and parse_number(sample_rate, option("sample_rate")) > 1:
        raise InputError(
            f"{option('sample_rate')}: {sample_rate} is above 1. Write 0.1 for one trace in ten."
        )
    moment_of(since, "since")
    moment_of(until, "until")

    table, pools = SpanBuilder(), PoolFinder(pool_by)
    readers = Dispatcher(table, fields, pools, format, log_format)
    source, notes, collection = _read_all(files, readers)
    logged = readers.finish()
    if not len(spans := linked(table, source)):
        raise InputError(f"{source}: {table.why_nothing_is_usable(table.skipped)}")

    # From here on, all formats are alike.
    if sample_rate is not None:
        spans = replace(spans, kept=np.full(len(spans), float(sample_rate)))
    if logged and logged.rows:
        spans = with_log(spans, linked(logged, listing(logged.files, 3)))
        spans = replace(spans, source=source)
    spans = between(spans, since, until)
    spans = pools.applied(spans)
    spans = table.replicas.applied(spans)
    spans = with_short_names(spans)
    spans = group_services(spans, group or {})
    spans = of_services(spans, as_tuple(service))
    return replace(
        spans,
        sampling_source="" if sample_rate is None else "given",
        collection=collection,
        notes=notes,
        entry=as_tuple(entry),
        exclude=as_tuple(exclude),
    )


def _read_all(files: Any, readers: Dispatcher) -> tuple[str, tuple[str, ...], str]:
    """A name for the source, notes on it, and the folder that has its metrics."""
    if (pandas := sys.modules.get("pandas")) and isinstance(files, pandas.DataFrame):
        readers.read_frame(files)
        return "the data frame", (), ""
    if isinstance(files, list) and files and isinstance(files[0], InputFile):
        return *_read_parts(files, readers), ""
    found = find_files(paths := path_names(files))
    left_out: dict[str, NothingReadError] = {}
    with reading_progress(found) as advance:
        for file in found:
            try:
                readers.read_file(file, advance)
            except NothingReadError as error:
                left_out[file.name] = error
                is_expected = file.in_folder or isinstance(error, EmptyFileError)
                if not is_expected or len(left_out) == len(found):
                    raise
    source = listing([found[0].name] if len(found) == 1 else paths, 3)
    collection = folder_with_metrics(paths)
    if not left_out:
        return source, (), collection
    replies = [error.finding for error in left_out.values() if isinstance(error, ReplyError)]
    notes = f"Left out, as empty or in no known format: {listing(left_out)}.", *replies[:3]
    return source, notes, collection


def _read_parts(parts: list[InputFile], readers: Dispatcher) -> tuple[str, tuple[str, ...]]:
    """Of files that are followed. One may have had nothing but messages of late."""
    errors = []
    for part in parts:
        try:
            readers.read_file(part)
        except InputError as error:
            errors.append(str(error))
    if len(errors) == len(parts):
        raise InputError(errors[0])
    return listing((part.name for part in parts), 3), tuple(errors)
