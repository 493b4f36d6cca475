"""Asks Prometheus, or what speaks its API, for all the facts that it has."""

import math
import time
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Generic, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from cloudrudder.errors import listing, option
from cloudrudder.metrics import cluster
from cloudrudder.metrics.producers import PRODUCERS, QUERIES, Producer, is_activity
from cloudrudder.metrics.queries import Constant, Query, Rate, Scope
from cloudrudder.metrics.series import Piece, Table, Values, Windows
from cloudrudder.remote import Fields, Server, ServerError
from cloudrudder.traces.stores.store import as_literal
from cloudrudder.traces.times import SECOND, shown

T = TypeVar("T")

_LONGEST_STEP, _MOST_SHORT_STEPS = 300, 240
_LEAD = 3600
"""The seconds before a period that get short steps too. A young server has nothing else."""
_WINDOWS_AT_ONCE = 288
"""A day of the longest. The server refuses 11,000, and its memory is spent long before that."""
_PROBES, _PROBED_SECONDS = 24, 900
_USUAL_INTERVAL = 60.0
"""Of scrapes, and of a collector's flushes. A counter that changes more seldom is only idle."""
_TOO_MUCH = ("too many samples", "timed out", "timeout", "limit", "exceed")


class _Reply(msgspec.Struct, Generic[T]):
    status: Literal["success"]
    data: T
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(name="isPartial", default=False)
    """VictoriaMetrics says so in place of a warning."""


class _Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]] = []


class _Matrix(msgspec.Struct):
    result_type: Literal["matrix"] = msgspec.field(name="resultType")
    result: list[_Series] | None = None


class _Pace(NamedTuple):
    """Seconds between a counter's samples, and between those at which it changes."""

    scrape: float
    change: float


class Prometheus:
    """For what happened from `earliest` to `until`, in seconds since 1970."""

    def __init__(self, server: Server, scope: Scope, earliest: int, until: int) -> None:
        self._server, self._scope, self.earliest, self._until = server, scope, earliest, until

    def _ask(self, path: str, fields: Fields, kind: type[_Reply[T]]) -> T:
        # It spells infinity with a sign, which no reader of numbers in text takes.
        body = self._server.get(f"/api/v1/{path}", fields).replace(b',"+Inf"]', b',"Inf"]')
        reply = self._server.decoded(body, kind)
        # Those that begin so are remarks on a query. Any other is of a store that did not answer.
        warnings = [text for text in reply.warnings or () if not text.startswith("PromQL ")]
        if warnings or reply.is_partial:
            said = f", {self._server.quoted(warnings[0])}" if warnings else ""
            raise self._server.failure(
                f"it has answered with only a part of the data{said}. Try again later, or ask for "
                f"less with {option('namespace')}."
            )
        return reply.data

    def _label_values(self, label: str, selectors: list[str]) -> list[str]:
        fields: Fields = {"match[]": selectors, "start": self.earliest, "end": self._until}
        return self._ask(f"label/{label}/values", fields, _Reply[list[str] | None]) or []

    def _matrix(self, path: str, fields: Fields) -> list[_Series]:
        return self._ask(path, fields, _Reply[_Matrix]).result or []

    @cached_property
    def _queries(self) -> dict[str, Query]:
        """By fact: those whose metrics the server has."""
        wanted = "|".join(dict.fromkeys(query.metric for query in QUERIES.values()))
        names = set(self._label_values("__name__", [f'{{__name__=~"{wanted}"}}']))
        facts = list(cluster.QUERIES)
        facts += (fact for one in PRODUCERS if _has_unit_of(one, names) for fact in one.queries)
        found = {fact: QUERIES[fact] for fact in facts if QUERIES[fact].metric in names}
        if not (activity := list(filter(is_activity, found))):
            raise self.nothing_found()
        self._refuse_several_clusters(found[activity[0]])
        return found

    def _refuse_several_clusters(self, query: Query) -> None:
        if len(clusters := self._label_values("cluster", query.selectors(self._scope))) > 1:
            raise self._server.failure(
                f"it holds several clusters, whose like-named workloads would be mixed up: "
                f"{listing(clusters)}. Choose one with {option('label', {'cluster': clusters[0]})}."
            )

    def interval(self) -> float:
        """How often the slowest of the counters changes."""
        return max((pace.change for pace in self._paces.values()), default=_USUAL_INTERVAL)

    @cached_property
    def _paces(self) -> dict[str, _Pace]:
        """By producer, and cAdvisor's under no name."""
        facts = {"": "cpu"} | {one.name: one.counting_fact for one in PRODUCERS}
        counters = {name: self._queries.get(fact) for name, fact in facts.items()}
        paces = {name: self._pace_of(counter) for name, counter in counters.items() if counter}
        return {name: pace for name, pace in paces.items() if pace}

    def _pace_of(self, counter: Query) -> _Pace | None:
        """From the raw samples of its busiest series, at the last time that it had a busy one."""
        step = max((self._until - self.earliest) // _PROBES, _PROBED_SECONDS)
        start = self._until - (self._until - self.earliest) // step * step
        rates = (f"rate({one}[{_PROBED_SECONDS}s])" for one in counter.selectors(self._scope))
        busiest = f"topk(1, {' or '.join(rates)})"
        probes = self._range(busiest, start, step, (self._until - start) // step + 1)
        found = [(rate > 0, when, one.metric) for one in probes for when, rate in one.values]
        if not found:
            return None
        _, when, labels = max(found, key=lambda probe: probe[:2])
        matchers = (f"{key}={as_literal(labels[key])}" for key in filter(str.isidentifier, labels))
        raw = f"{counter.metric}{{{','.join(matchers)}}}[{_PROBED_SECONDS}s]"
        series = self._matrix("query", {"query": raw, "time": when})
        return _pace_in(max((one.values for one in series), key=len, default=[]))

    def piece(self, windows: Windows) -> Piece:
        tables: dict[str, Table] = {}
        replaced_by = {one.name: f"{one.stands_in_for}: requests" for one in PRODUCERS}
        for fact, query in self._queries.items():
            producer = fact.rpartition(": ")[0]
            if replaced_by.get(producer) in tables:
                continue
            pace = self._paces.get(producer)
            table = self._table(query, windows, pace.scrape if pace else self.interval())
            if table.labels:
                tables[fact] = table
        return Piece(windows, tables)

    def _table(self, query: Query, windows: Windows, scrape: float) -> Table:
        start, step, size = windows
        if isinstance(query, Constant):
            step, size = step * size, 1
        # A rate is taken between samples, so its range needs one more to cover a whole window,
        # half of it on either side. The future has no samples, and would count as idle.
        ahead = min(scrape / 2, max(time.time() - self._until, 0)) if isinstance(query, Rate) else 0
        first = round(start + step + ahead, 3)
        rows: dict[tuple[tuple[str, str], ...], Values] = {}
        for series in self._range(query.text(self._scope, step + scrape), first, step, size):
            key = tuple(sorted(query.identity(series.metric).items()))
            row = rows.setdefault(key, np.full(size, np.nan, query.dtype))
            points = np.fromiter(chain.from_iterable(series.values), float, 2 * len(series.values))
            times, values = points[::2], np.where(np.isfinite(points[1::2]), points[1::2], np.nan)
            # A cache in front of the server may move the points to multiples of the step.
            places = np.rint((times - first) / step).astype(np.int64).clip(0, size - 1)
            row[places] = np.fmax(row[places], values)
        known = sorted(key for key, row in rows.items() if not np.isnan(row).all())
        return Table(list(map(dict, known)), np.array([rows[key] for key in known]))

    def _range(self, query: str, first: float, step: int, size: int) -> Iterator[_Series]:
        """A series comes in several parts if the server finds it too much at once."""
        last = round(first + step * (size - 1), 3)
        fields: Fields = {"query": query, "start": first, "end": last, "step": step}
        try:
            found = self._matrix("query_range", fields)
        except ServerError as error:
            if error.status not in (400, 422, 503, 504) or not error.says(*_TOO_MUCH):
                raise
            if size == 1:
                raise self._server.failure(
                    f"even a single window is too much for it, {self._server.quoted(error.said)}. "
                    f"Ask for less with {option('namespace')}, or raise its limit."
                ) from None
            half = size // 2
            yield from self._range(query, first, step, half)
            yield from self._range(query, round(first + step * half, 3), step, size - half)
        else:
            yield from found

    def nothing_found(self) -> ServerError:
        scope = f" in {listing(self._scope.namespaces)}" if self._scope.namespaces else ""
        period = (shown(end * SECOND) for end in (self.earliest, self._until))
        return self._server.failure(
            f"it has neither processor use nor request counts{scope} from {' to '.join(period)}. "
            "It needs container_cpu_usage_seconds_total, and the request metrics of Istio or "
            "OpenTelemetry. Check the period, the namespace and the labels."
        )


def _has_unit_of(producer: Producer, names: set[str]) -> bool:
    """Two producers may share a counter, and differ only in the unit of their histograms."""
    rivals = [one.histogram for one in PRODUCERS if one.counter == producer.counter]
    present = [histogram for histogram in rivals if f"{histogram}_sum" in names]
    return producer.histogram in (present or rivals[:1])


def _pace_in(samples: list[tuple[float, float]]) -> _Pace | None:
    if len(samples) < 2:
        return None
    times, values = np.transpose(samples)
    scrape = float(np.median(np.diff(times)).round(3))
    gaps = np.diff(times[1:][values[1:] != values[:-1]])
    change = float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else scrape
    return _Pace(scrape, max(scrape, min(change, _USUAL_INTERVAL)))


def plan_windows(earliest: int, since: int, until: int, interval: float) -> list[Windows]:
    """In order of time. They are shortest from `since` on.

    Each holds a whole number of intervals, and at least two. Otherwise it would hold now more and
    now fewer of a collector's flushes.
    """
    unit, planned, end = max(round(interval), 1), list[Windows](), until
    for start in (since, max(since - _LEAD, earliest), earliest):
        if end <= start:
            continue
        wanted = min((end - start) / _MOST_SHORT_STEPS, _LONGEST_STEP)
        step = unit * max(math.ceil(wanted / unit), 2)
        left = max(round((end - start) / step), 1)
        while left:
            size = min(left, _WINDOWS_AT_ONCE)
            end, left = end - step * size, left - size
            planned.append(Windows(end, step, size))
    return planned[::-1]
