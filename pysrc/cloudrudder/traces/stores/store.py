"""What `collect` needs of a store of traces, and how it gets whole windows of time from one.

A search returns only so many traces, and those are the newest or the first that were found. So a
window is halved until its reply is short. A store may also have a lower cap than it is asked for,
so a reply counts as short only once a longer one has been seen. Such a cap shows when half of a
window has a trace that the whole did not.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Set
from typing import Any, ClassVar, NamedTuple

from cloudrudder.remote import Server, ServerError
from cloudrudder.traces.times import SECOND, shown

MOST_FOUND = 1000
_LOWEST_CAP = 20
"""Tempo's default. No store returns fewer than that of a longer list."""
_FIRST_WINDOW, _LONGEST_WINDOW, _MOST_GROWTH = 10, 6 * 3600, 4
_WANTED_IN_A_WINDOW, _MOST_IN_A_WINDOW = 400, 4000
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


class Window(NamedTuple):
    """All traces that began from `start`, in seconds since 1970, up to the window after it."""

    start: int
    traces: list[tuple[int, Any]]
    """In order of time: the second in which each began, and its JSON."""


class Store(ABC):
    shortest_window: ClassVar[int]

    def __init__(self, server: Server, services: Sequence[str], namespaces: Sequence[str]) -> None:
        """With no `services` or no `namespaces`, all are taken."""
        self.server, self._services, self._namespaces = server, services, set(namespaces)
        self._limit = MOST_FOUND
        """How many traces a search asks for."""
        self._longest, self._silent_cap = _LOWEST_CAP, math.inf
        self._fullest = 0, 0
        """The length and the start of the longest reply whose window could not be halved."""

    @abstractmethod
    def searches(self) -> Sequence[str]:
        """Together they find every trace that is wanted."""

    @abstractmethod
    def search(self, what: str, start: int, end: int) -> Found: ...

    def documents(self, hits: list[Hit]) -> Iterator[Any]:
        return (hit.document for hit in hits)

    @abstractmethod
    def namespaces_of(self, document: Any) -> set[str]: ...

    def windows(self, since: int, until: int) -> Iterator[Window]:
        """From the end backwards, so that they cover one unbroken period at any moment."""
        length = _FIRST_WINDOW
        while until > since:
            start, hits = self._hits(max(until - length, since), until)
            found = zip(hits, self.documents(hits), strict=True)
            yield Window(start, [(h.start // SECOND, one) for h, one in found if self._wants(one)])
            growth = min(_WANTED_IN_A_WINDOW / max(len(hits), 1), _MOST_GROWTH)
            length = min(max(round((until - start) * growth), 1), _LONGEST_WINDOW)
            until = start

    def _wants(self, document: Any) -> bool:
        """A trace that names no namespace cannot be ruled out."""
        named = self.namespaces_of(document) if self._namespaces else ()
        return not named or not self._namespaces.isdisjoint(named)

    def _hits(self, since: int, until: int) -> tuple[int, list[Hit]]:
        """They begin later than `since` where so many would not fit in memory."""
        found: dict[int, Hit] = {}
        for what in self.searches():
            for start, hits in self._parts(what, since * SECOND, until * SECOND):
                found.update((hit.id, hit) for hit in hits)
                whole_from = -(-start // SECOND)
                if len(found) > _MOST_IN_A_WINDOW and whole_from < until:
                    since = whole_from
                    break
        inside = (hit for hit in found.values() if since <= hit.start // SECOND < until)
        return since, sorted(inside, key=lambda hit: (hit.start, hit.id))

    def _parts(
        self, what: str, start: int, end: int, around: Set[int] = frozenset()
    ) -> Iterator[tuple[int, list[Hit]]]:
        """Whole replies with their starts, the latest first. `around` is a wider window's."""
        hits, is_cut_short = self.search(what, start, end)
        ids, step = {hit.id for hit in hits}, self.shortest_window
        if len(ids) > self._silent_cap:  # it was no cap, but a trace that arrived late
            self._silent_cap = math.inf
        if len(around) >= self._longest and not ids <= around:
            self._silent_cap = len(around)
        cap = min(self._limit, self._silent_cap)
        is_whole = len(ids) < min(self._longest, cap) and not is_cut_short
        self._longest = max(self._longest, len(ids))
        can_halve = end - start >= 2 * step
        if not can_halve:
            self._fullest = max(self._fullest, (len(ids), start))
            if is_cut_short:
                raise self._too_dense(len(ids), start)
        if self._fullest[0] >= cap:
            raise self._too_dense(*self._fullest)
        if is_whole or not can_halve:
            yield start, hits
            return
        middle = start + (end - start) // step // 2 * step
        hits.clear()  # the halves bring them again, and the recursion is deep
        yield from self._parts(what, middle, end, ids)
        yield from self._parts(what, start, middle, ids)

    def _too_dense(self, count: int, start: int) -> ServerError:
        return self.server.failure(
            f"even a search of {self.shortest_window / SECOND:g} s at {shown(start)} is cut short, "
            f"at {count:,} traces, so a part of them cannot be had. Raise the store's limit on "
            "results, or name fewer services."
        )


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
