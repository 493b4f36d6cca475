"""Tempo's query frontend. Its search gives only ids, so each trace is then asked for by itself."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import msgspec

from cloudrudder.remote import CONNECTIONS, Fields, ServerError
from cloudrudder.traces.stores.store import (
    Found,
    Hit,
    Store,
    as_literal,
    otlp_namespaces,
)
from cloudrudder.traces.times import SECOND

_MARGIN = 3600
"""Seconds around a trace's start, in whose blocks Tempo looks for it."""
_LOWER_LIMIT = re.compile(r"exceeds max limit (\d+)")


class _Summary(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(pattern="^[0-9a-fA-F]{1,32}$")] = msgspec.field(name="traceID")
    start: int = msgspec.field(name="startTimeUnixNano", default=0)


class _Jobs(msgspec.Struct, rename="camel"):
    completed_jobs: int = 0
    total_jobs: int = 0


class _Reply(msgspec.Struct):
    metrics: _Jobs
    traces: list[_Summary] = []


class Tempo(Store):
    shortest_window = SECOND
    _has_v2 = True

    def searches(self) -> Sequence[str]:
        names = (f"resource.service.name = {as_literal(name)}" for name in self._services)
        return [f"{{ {' || '.join(names)} }}"]

    def search(self, what: str, start: int, end: int) -> Found:
        fields: Fields = {"q": what, "start": start // SECOND, "end": end // SECOND, "spss": 1}
        try:
            reply = self.server.get_json("/api/search", {**fields, "limit": self._limit}, _Reply)
        except ServerError as error:
            lower = _LOWER_LIMIT.search(error.said)
            if not lower or not 0 < int(lower[1]) < self._limit:
                raise
            self._limit = int(lower[1])
            return self.search(what, start, end)
        hits = [Hit(int(one.id, 16), one.start) for one in reply.traces]
        return Found(hits, reply.metrics.completed_jobs < reply.metrics.total_jobs)

    def documents(self, hits: list[Hit]) -> Iterator[Any]:
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            yield from pool.map(self._document, hits)
        finally:
            pool.shutdown(cancel_futures=True)

    def namespaces_of(self, document: Any) -> set[str]:
        return otlp_namespaces(_batches(document))

    def _document(self, hit: Hit) -> Any:
        document = self._asked("/api/v2", hit) if self._has_v2 else None
        if document is None:
            self._has_v2 = False
            document = self._asked("/api", hit)
        if not _batches(document or {}):
            raise self.server.failure(
                f"its search lists the trace {hit.id:032x}, but it gives no spans for it. Try "
                "again, or take a later period if that one is about to expire."
            )
        return document

    def _asked(self, api: str, hit: Hit) -> Any:
        """None if Tempo has no such trace, or no such API."""
        began = hit.start // SECOND
        # Pruning would merge spans that are alike.
        fields: Fields = {"start": began - _MARGIN, "end": began + _MARGIN, "span_pruning": "false"}
        try:
            return self.server.get_json(f"{api}/traces/{hit.id:032x}", fields, dict)
        except ServerError as error:
            if error.status != 404:
                raise
            return None


def _batches(document: Any) -> list[Any]:
    trace = document.get("trace") or document
    batches = isinstance(trace, dict) and (trace.get("resourceSpans") or trace.get("batches"))
    return batches if isinstance(batches, list) else []
