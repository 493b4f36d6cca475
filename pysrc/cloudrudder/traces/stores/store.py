"""What `collect` needs of a store of traces, and how it gets whole windows of time from one.

A search returns only so many traces, and those are the newest or the first that were found. So a
window is halved until its reply is short. A store may also have a lower cap than it is asked for,
so a reply counts as short only once a longer one has been seen.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from cloudrudder.remote import Server
from cloudrudder.traces.times import shown

MOST_FOUND = 1000
_LOWEST_CAP = 20
"""Tempo's default. No store returns fewer than that of a longer list."""
NAMESPACE_KEY = "k8s.namespace.name"


class Hit(NamedTuple):
    """Times are nanoseconds since 1970."""

    id: int
    start: int
    """Of a span by which the search finds it, and the same in whichever window that is."""
    document: Any = None
    """The whole trace, if the search gives it."""


class Found(NamedTuple):
    hits: list[Hit]
    is_cut_short: bool = False
    """Whether the store says so itself."""


class Store(ABC):
    shortest_window: ClassVar[int]

    def __init__(self, server: Server, services: Sequence[str], namespaces: Sequence[str]) -> None:
        """With no `services` or no `namespaces`, all are taken."""
        self.server, self._services, self._namespaces = server, services, set(namespaces)
        self._longest, self._cap = _LOWEST_CAP, MOST_FOUND

    @abstractmethod
    def searches(self) -> Sequence[str]:
        """Together they find every trace that is wanted."""

    @abstractmethod
    def search(self, what: str, start: int, end: int) -> Found: ...

    def documents(self, hits: list[Hit]) -> Iterator[Any]:
        return (hit.document for hit in hits)

    @abstractmethod
    def namespaces_of(self, document: Any) -> set[str]: ...

    def traces(self, start: int, end: int) -> Iterator[Any]:
        """All that began in this window, each as the JSON of a file."""
        found = (hit for what in self.searches() for hit in self._all(what, start, end).values())
        hits = {hit.id: hit for hit in found if start <= hit.start < end}
        for document in self.documents(sorted(hits.values(), key=lambda hit: hit.start)):
            # A trace that names no namespace cannot be ruled out.
            named = self.namespaces_of(document) if self._namespaces else ()
            if not named or not self._namespaces.isdisjoint(named):
                yield document

    def _all(self, what: str, start: int, end: int) -> dict[int, Hit]:
        hits, is_cut_short = self.search(what, start, end)
        if len(hits) < min(self._longest, self._cap) and not is_cut_short:
            return {hit.id: hit for hit in hits}
        self._longest, step = max(self._longest, len(hits)), self.shortest_window
        if end - start >= 2 * step:
            middle = start + (end - start) // step // 2 * step
            halves = self._all(what, middle, end) | self._all(what, start, middle)
            if _LOWEST_CAP <= len(hits) < len(halves) and len(hits) == self._longest:
                self._cap = len(hits)
            return halves
        if is_cut_short or len(hits) >= self._cap:
            raise self.server.failure(
                f"even a search of {step / 1e9:g} s at {shown(start)} is cut short, at "
                f"{len(hits):,} traces, so a part of them cannot be had. Raise the store's limit "
                "on results, or name fewer services."
            )
        return {hit.id: hit for hit in hits}


def otlp_namespaces(batches: list[Any]) -> set[str]:
    return {
        attribute["value"].get("stringValue")
        for batch in batches
        for attribute in (batch.get("resource") or {}).get("attributes") or ()
        if attribute["key"] == NAMESPACE_KEY
    }


def as_literal(text: str) -> str:
    """A string of Go, which is what TraceQL and PromQL read."""
    return json.dumps(text, ensure_ascii=False)
