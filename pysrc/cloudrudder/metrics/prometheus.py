"""Asks Prometheus, or what speaks its API, for all the facts that it has."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, pairwise
from typing import Generic, Literal, TypeVar

import msgspec
import numpy as np

from cloudrudder.errors import listing, option
from cloudrudder.metrics import cluster
from cloudrudder.metrics.producers import PRODUCERS
from cloudrudder.metrics.queries import Query, Rate, Scope
from cloudrudder.metrics.series import Piece, Table, Windows
from cloudrudder.remote import Fields, Server, ServerError
from cloudrudder.traces.stores.store import as_literal
from cloudrudder.traces.times import SECOND, shown

T = TypeVar("T")

_LONGEST_STEP, _MOST_SHORT_STEPS = 300, 240
_LEAD = 3600
"""The seconds before a period that get short steps too. A young server has nothing else."""
_WINDOWS_AT_ONCE = 288
"""A day of the longest. The server refuses 11,000, and its memory is spent long before that."""
_PROBES, _PROBED_SECONDS, _USUAL_INTERVAL = 24, 900, 60.0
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
        fields = {"match[]": selectors, "start": self.earliest, "end": self._until}
        return self._ask(f"label/{label}/values", fields, _Reply[list[str] | None]) or []  # type: ignore[arg-type]

    @cached_property
    def queries(self) -> dict[str, Query]:
        """By fact: those whose metrics the server has."""
        groups = [cluster.QUERIES, *(producer.queries for producer in PRODUCERS)]
        metrics = dict.fromkeys(query.metric for group in groups for query in group.values())
        names = set(self._label_values("__name__", [f'{{__name__=~"{"|".join(metrics)}"}}']))
        found = {fact: one for fact, one in cluster.QUERIES.items() if one.metric in names}
        for producer in PRODUCERS:
            # Two may share a counter, and differ only in the unit of their histograms.
            rivals = [one for one in PRODUCERS if one.counter == producer.counter]
            timed = [one.histogram for one in rivals if f"{one.histogram}_sum" in names]
            if producer.histogram in (timed or [rivals[0].histogram]):
                found |= {
                    fact: one for fact, one in producer.queries.items() if one.metric in names
                }
        if "cpu" in found and "cluster" not in self._scope.labels:
            self._refuse_several_clusters(found["cpu"])
        return found

    def _refuse_several_clusters(self, cpu: Query) -> None:
        if len(clusters := self._label_values("cluster", cpu.selectors(self._scope))) > 1:
            raise self._server.failure(
                f"it holds several clusters, whose like-named workloads would be added up: "
                f"{listing(clusters)}. Choose with {option('label', {'cluster': clusters[0]})}, or "
                "name several with commas."
            )

    def scrape_interval(self) -> float:
        """How often the slowest of the counters changes. A collector may flush once a minute."""
        counters = [
            query
            for fact, query in self.queries.items()
            if fact == "cpu" or fact.endswith(": requests")
        ]
        return max(filter(None, map(self._interval_of, counters)), default=_USUAL_INTERVAL)

    def _interval_of(self, counter: Query) -> float | None:
        """From the raw samples of its busiest series."""
        step = max((self._until - self.earliest) // _PROBES, 1)
        rates = (f"rate({one}[{_PROBED_SECONDS}s])" for one in counter.selectors(self._scope))
        probes = {"start": self._until - _PROBES * step, "end": self._until, "step": step}
        busiest = self._matrix("query_range", {"query": f"topk(1, {' or '.join(rates)})", **probes})
        if not (busiest := [one for one in busiest if one.values]):
            return None
        newest = max(busiest, key=lambda one: one.values[-1][0])
        labels = ",".join(
            f"{name}={as_literal(v)}" for name, v in newest.metric.items() if name.isidentifier()
        )
        raw = f"{counter.metric}{{{labels}}}[{_PROBED_SECONDS}s]"
        for series in self._matrix("query", {"query": raw, "time": newest.values[-1][0]}):
            times, values = np.reshape(series.values, (-1, 2)).T
            if len(changes := times[1:][np.diff(values) != 0]) > 1:
                return float(np.quantile(np.diff(changes), 0.25, method="lower"))
        return None

    def _matrix(self, path: str, fields: Fields) -> list[_Series]:
        return self._ask(path, fields, _Reply[_Matrix]).result or []

    def pieces(self, windows: Windows, interval: float) -> Iterator[Piece]:
        """One, unless the server finds that too much at once."""
        try:
            piece = self._piece(windows, interval)
        except ServerError as error:
            is_too_much = error.status in (400, 422, 503, 504) and any(
                words in str(error).partition(" HTTP ")[2] for words in _TOO_MUCH
            )
            if not is_too_much or windows.size == 1:
                raise
            for half in windows.halves():
                yield from self.pieces(half, interval)
        else:
            yield piece

    def _piece(self, windows: Windows, interval: float) -> Piece:
        tables: dict[str, Table] = {}
        unneeded = {one.name: f"{one.stands_in_for}: requests" for one in PRODUCERS}
        for fact, query in self.queries.items():
            if (
                unneeded.get(fact.partition(": ")[0]) not in tables
                and (table := self._table(query, windows, interval)).labels
            ):
                tables[fact] = table
        return Piece(windows, tables)

    def _table(self, query: Query, windows: Windows, interval: float) -> Table:
        start, step, size = windows
        if query.is_constant:
            step, size = step * size, 1
        # A rate is taken between samples, so its range needs one more to cover a whole window.
        first = start + step + (round(interval / 2, 3) if isinstance(query, Rate) else 0)
        text = query.text(self._scope, step + interval)
        fields = {"query": text, "start": first, "end": first + step * (size - 1), "step": step}
        found = self._matrix("query_range", fields)
        # A time since 1970 needs more digits than a rate does.
        values = np.full((len(found), size), np.nan, float if query.is_constant else np.float32)
        for row, series in zip(values, found, strict=True):
            points = np.fromiter(chain.from_iterable(series.values), float, 2 * len(series.values))
            # A cache in front of the server may move the points to multiples of the step.
            places = np.rint((points[::2] - first) / step).astype(np.int64).clip(0, size - 1)
            row[places] = np.where(np.isfinite(points[1::2]), points[1::2], np.nan)
        return Table([series.metric for series in found], values)

    def nothing_found(self) -> ServerError:
        scope = f" in {listing(self._scope.namespaces)}" if self._scope.namespaces else ""
        period = (shown(time * SECOND) for time in (self.earliest, self._until))
        return self._server.failure(
            f"it has neither processor use nor request counts{scope} from {' to '.join(period)}. "
            "It needs container_cpu_usage_seconds_total, and the request metrics of Istio or "
            "OpenTelemetry. Check the period, the namespace and the labels."
        )


def plan_windows(earliest: int, since: int, until: int, interval: float) -> list[Windows]:
    """In order of time. They are shortest from `since` on, and never shorter than two scrapes."""
    shortest, planned = math.ceil(round(2 * interval, 1)), list[Windows]()
    for stop, start in pairwise([until, since, max(since - _LEAD, earliest), earliest]):
        end = planned[-1].start if planned else stop
        if end <= start:
            continue
        step = max(min(math.ceil((end - start) / _MOST_SHORT_STEPS), _LONGEST_STEP), shortest)
        left = max(round((end - start) / step), 1)
        while left:
            size = min(left, _WINDOWS_AT_ONCE)
            planned.append(Windows(end := end - step * size, step, size))
            left -= size
    return planned[::-1]
