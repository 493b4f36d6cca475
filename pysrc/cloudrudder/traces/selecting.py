"""Parts of a span table (`--since`, `--until`, `--service`)."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase

import numpy as np

from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.traces.builder import BadRecord
from cloudrudder.traces.columns import climb
from cloudrudder.traces.spans import Kind, Spans
from cloudrudder.traces.times import SECOND, instant, shown, with_seconds
from cloudrudder.units import parse_duration

Moment = str | datetime | None

_DAY = 86_400 * SECOND
_RELATIVE = re.compile(r"([-+]?)([\d.]+ ?)(ms|s|m|min|h|d)")
_SINCE_1970 = re.compile(r"[\d.]+(e\+?\d+)?", re.IGNORECASE)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?")


def moment_of(value: Moment, keyword: str, first: int = _DAY, last: int = _DAY) -> int | None:
    """`first` and `last` are the recording's. Without them, this only checks the spelling."""
    if value is None:
        return None
    text = value.isoformat() if isinstance(value, datetime) else str(value).strip()
    place = option(keyword)
    if text == "now":
        return last
    if match := _RELATIVE.fullmatch(text):
        length = parse_duration(match[2] + ("min" if match[3] == "m" else match[3]), place)
        return first + round(length * SECOND) if match[1] == "+" else last - round(length * SECOND)
    is_clock = bool(_CLOCK.fullmatch(text))
    full = f"{shown(first)[:10]} {text}" if is_clock else text
    try:
        found = instant(full if _SINCE_1970.fullmatch(full) else with_seconds(full))
    except BadRecord:
        found = 0
    if found < _DAY:
        raise InputError(
            f"{place}: {text!r} is not a time. Write 2026-03-01T12:00Z, 12:00, +2min for after "
            "the recording's start, or 10min for before its end."
        )
    # In a recording that passes midnight, an early hour is of the second day.
    return found + _DAY if is_clock and found < first and found + _DAY <= last else found


def between(spans: Spans, since: Moment, until: Moment) -> Spans:
    """Whole traces, by when they began."""
    if since is None and until is None:
        return spans
    first, last = int(spans.start[0]), int(spans.end.max())
    began = np.full(spans.trace.max() + 1, last)
    np.minimum.at(began, spans.trace, spans.start)
    low, high = moment_of(since, "since", first, last), moment_of(until, "until", first, last)
    is_inside = (began >= (low or first)) & (began < (high or last + 1))
    if not is_inside.any():
        raise InputError(
            f"{spans.source}: no trace began between {option('since')} and {option('until')}. The "
            f"recording is from {shown(first)} to {shown(last)}; a log's time without a zone "
            "counts as UTC."
        )
    return spans.taken(is_inside[spans.trace])


def of_services(spans: Spans, patterns: Sequence[str]) -> Spans:
    """Requests to them from elsewhere become roots, and their calls to others become waits."""
    if not patterns:
        return spans
    codes = {spans.names[code]: code for code in np.unique(spans.service).tolist()}
    chosen: list[int] = []
    for pattern in patterns:
        found = [codes[name] for name in codes if name == pattern or fnmatchcase(name, pattern)]
        if not found:
            raise unknown_name(f"{spans.source}, {option('service')}", "service", pattern, codes)
        chosen += found
    keep, parent = np.isin(spans.service, chosen), np.maximum(spans.parent, 0)
    leaves = ~keep & keep[parent] & (spans.parent >= 0)
    is_timed = np.isin(spans.kind[parent], (Kind.CLIENT, Kind.PRODUCER))
    peer = spans.peer.copy()
    peer[parent[leaves & is_timed]] = spans.service[leaves & is_timed]

    # Where the caller has no span for the call, the callee's stands in for one.
    stands_in = leaves & ~is_timed
    own = np.where(stands_in, parent, np.arange(len(spans)))
    is_message = spans.kind == Kind.CONSUMER
    kind = np.where(stands_in, np.where(is_message, Kind.PRODUCER, Kind.CLIENT), spans.kind)
    is_cut = (spans.parent >= 0) & ~keep[parent]
    # Often only the root says how its trace was sampled.
    of_root = spans.kept[climb(spans.parent, spans.parent < 0)[0]]
    return replace(
        spans,
        parent=np.where(is_cut, -1, spans.parent),
        kind=kind.astype(spans.kind.dtype),
        peer=np.where(stands_in, spans.service, peer),
        service=spans.service[own],
        replica=spans.replica[own],
        pool=spans.pool[own],
        worker=spans.worker[own],
        kept=np.where(is_cut & (of_root != 1), of_root, spans.kept),
    ).taken(keep | stands_in)
