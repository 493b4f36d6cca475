"""Tempo's query frontend. Its search gives only ids, so each trace is then asked for by itself."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import msgspec

from cloudrudder.remote import CONNECTIONS, ServerError
from cloudrudder.traces.stores.store import (
    MOST_FOUND,
    Found,
    Hit,
    Store,
    as_literal,
    otlp_namespaces,
)
from cloudrudder.traces.times import SECOND

_MARGIN = 3600
"""Seconds around a trace's start, in whose blocks Tempo looks for it."""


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
        fields: dict[str, str | int] = {"q": what, "start": start // SECOND, "end": end // SECOND}
        reply = self.server.get_json(
            "/api/search", fields | {"limit": MOST_FOUND, "spss": 1}, _Reply
        )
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
        began, has_v2 = hit.start // SECOND, self._has_v2
        fields: dict[str, str | int] = {"start": began - _MARGIN, "end": began + _MARGIN}
        path = f"/api{'/v2' if has_v2 else ''}/traces/{hit.id:032x}"
        try:
            # Pruning would merge spans that are alike.
            document = self.server.get_json(path, fields | {"span_pruning": "false"}, dict)
        except ServerError as error:
            if error.status != 404 or not has_v2:
                raise
            self._has_v2 = False
            return self._document(hit)
        if not _batches(document):
            raise self.server.failure(
                f"its search lists the trace {hit.id:032x}, but it gives no spans for it. Try "
                "again, or take a later period if that one is about to expire."
            )
        return document


def _batches(document: Any) -> list[Any]:
    trace = document.get("trace") or document
    batches = isinstance(trace, dict) and (trace.get("resourceSpans") or trace.get("batches"))
    return batches if isinstance(batches, list) else []
