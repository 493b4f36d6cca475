"""Jaeger's query service: its v3 API, or else the older one that its web page used."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec

from cloudrudder.errors import option, unknown_name
from cloudrudder.remote import ServerError
from cloudrudder.traces.formats.otlp import attributes_of, identifier
from cloudrudder.traces.formats.reader import MALFORMED
from cloudrudder.traces.stores.store import (
    NAMESPACE_KEY,
    Found,
    Hit,
    Store,
    otlp_namespaces,
)

_ITS_OWN = ("jaeger", "jaeger-query", "jaeger-all-in-one")
"""It traces our searches too."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Services(msgspec.Struct):
    services: list[str] = []


class _Problem(msgspec.Struct):
    msg: str = ""


class _OldReply(msgspec.Struct):
    data: list[Any] | None
    errors: list[_Problem] | None = None


class Jaeger(Store):
    shortest_window = 10**6

    @cached_property
    def _known(self) -> tuple[bool, list[str]]:
        """Whether it has the v3 API, and its services."""
        try:
            body = self.server.get("/api/v3/services")
        except ServerError as error:
            if error.status not in (404, 501):
                raise
        else:
            if not body.lstrip().startswith(b"<"):  # its web page answers for unknown paths
                return True, self.server.decoded(body, _Services).services
        return False, self._ask_old("/api/services", {})

    def searches(self) -> Sequence[str]:
        return self._searched

    @cached_property
    def _searched(self) -> Sequence[str]:
        known = [name for name in self._known[1] if name not in _ITS_OWN]
        for name in self._services:
            if name not in known:
                place = f"{self.server.name}, {option('service')}"
                raise unknown_name(place, "service", name, known)
        return self._services or known

    def search(self, what: str, start: int, end: int) -> Found:
        search = self._v3 if self._known[0] else self._old
        try:
            return Found(list(search(what, start, end)))
        except ServerError:
            raise
        except MALFORMED:
            raise self.server.unexpected(b"{") from None

    def namespaces_of(self, document: Any) -> set[str]:
        if "resourceSpans" in document:
            return otlp_namespaces(document["resourceSpans"])
        tags = (tag for one in document["processes"].values() for tag in one.get("tags") or ())
        return {tag["value"] for tag in tags if tag["key"] == NAMESPACE_KEY}

    def _v3(self, service: str, start: int, end: int) -> Iterator[Hit]:
        first, last = (
            f"{_EPOCH + timedelta(microseconds=time // 1000):%Y-%m-%dT%H:%M:%S.%fZ}"
            for time in _widened(start, end)
        )
        # Each release ignores the spellings that it does not know.
        fields: dict[str, str | int] = {
            **dict.fromkeys(("query.serviceName", "query.service_name"), service),
            **dict.fromkeys(("query.startTimeMin", "query.start_time_min"), first),
            **dict.fromkeys(("query.startTimeMax", "query.start_time_max"), last),
            **dict.fromkeys(("query.searchDepth", "query.num_traces"), self._limit),
        }
        try:
            body = self.server.get("/api/v3/traces", fields)
        except ServerError as error:
            if error.status == 404 and error.says("no traces found"):
                return
            raise
        batches, starts = defaultdict[int, list[Any]](list), defaultdict[int, list[int]](list)
        for batch in self._batches(body):
            resource = batch.get("resource") or {}
            is_searched = attributes_of(resource).get("service.name") in self._searched
            spans = defaultdict[int, list[Any]](list)
            for scope in batch.get("scopeSpans") or batch.get("instrumentationLibrarySpans") or ():
                for span in scope.get("spans") or ():
                    spans[identifier(span["traceId"], 16)].append(span)
            for trace, own in spans.items():
                batches[trace].append({"resource": resource, "scopeSpans": [{"spans": own}]})
                starts[trace] += [int(span["startTimeUnixNano"]) for span in own if is_searched]
        for trace, own in batches.items():
            yield Hit(trace, min(starts[trace], default=0), {"resourceSpans": own})

    def _batches(self, body: bytes) -> Iterator[Any]:
        """Early releases stream their reply, as a document a line, of which the last may fail."""
        for text in body.splitlines():
            document = self.server.decoded(text, dict)
            if "error" in document:
                raise self.server.failure(f"it says {self.server.quoted(str(document['error']))}.")
            yield from document["result"].get("resourceSpans") or ()

    def _old(self, service: str, start: int, end: int) -> Iterator[Hit]:
        first, last = (time // 1000 for time in _widened(start, end))
        fields = {"service": service, "start": first, "end": last, "limit": self._limit}
        for trace in self._ask_old("/api/traces", fields):
            names = {key: one["serviceName"] for key, one in trace["processes"].items()}
            own = (span for span in trace["spans"] if names[span["processID"]] in self._searched)
            began = min((int(span["startTime"]) for span in own), default=0)
            yield Hit(int(trace["traceID"], 16), 1000 * began, trace)

    def _ask_old(self, path: str, fields: dict[str, Any]) -> list[Any]:
        reply = self.server.get_json(path, fields, _OldReply)
        if reply.errors:
            said = self.server.quoted(reply.errors[0].msg)
            raise self.server.failure(f"a part of its reply is missing: {said}. Try again later.")
        return reply.data or []


def _widened(start: int, end: int) -> tuple[int, int]:
    """Its storages differ on whether the ends count."""
    return start - 1000, end + 1000
