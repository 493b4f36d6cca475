"""Values over time. Windows follow each other without gaps, and need not be equally long."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cloudrudder.arrays import Floats
from cloudrudder.documents import Archive

Values = NDArray[np.float32]
"""NaN where the server has none."""
_NONE = ("", "unknown", "kubernetes-pods", "kubernetes-service-endpoints")
"""Istio's word for no name, and the jobs that scrape any service."""
FILE = Archive("file of metrics", 1, "Collect the folder again.")


class Windows(NamedTuple):
    """Some of one length. Times are seconds since 1970."""

    start: int
    step: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.step * self.size

    def after(self, time: int) -> "Windows":
        """Those that do not end by then."""
        done = min(max((time - self.start) // self.step, 0), self.size)
        return Windows(self.start + done * self.step, self.step, self.size - done)

    def halves(self) -> tuple["Windows", "Windows"]:
        first = self._replace(size=self.size // 2)
        return first, Windows(first.end, self.step, self.size - first.size)


class Table(NamedTuple):
    """The series of one fact."""

    labels: list[dict[str, str]]
    values: NDArray[np.floating[Any]]
    """[series, window]. A constant has one column for all windows."""


@dataclass(frozen=True, eq=False)
class Piece:
    """All that is known of some windows. It is what one round of queries gives, and one file."""

    windows: Windows
    tables: dict[str, Table]

    def stored(self) -> dict[str, Any]:
        tables = {fact: table._asdict() for fact, table in self.tables.items()}
        return {"windows": self.windows._asdict(), "tables": tables}

    @classmethod
    def from_stored(cls, content: bytes, file: str) -> "Piece":
        with FILE.opened(content, file) as stored:
            windows = Windows(**stored["windows"])
            tables = {fact: Table(**table) for fact, table in stored["tables"].items()}
            for labels, values in tables.values():
                if values.shape not in ((len(labels), 1), (len(labels), windows.size)):
                    raise ValueError("its values do not fit its windows")
            return cls(windows, tables)


@dataclass(frozen=True, eq=False)
class Series:
    """It holds only the windows from its first value to its last, since pods come and go."""

    labels: Mapping[str, str]
    first: int
    values: Values
    last: float
    """Its latest value, with all of its digits."""

    def label(self, *names: str) -> str:
        """The first that it has."""
        return next((own for name in names if (own := self.labels.get(name, "")) not in _NONE), "")


@dataclass(frozen=True, eq=False)
class Timeline:
    edges: Floats
    facts: dict[str, list[Series]]

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> "Timeline":
        """They are in order of time."""
        parts = defaultdict[tuple[str, frozenset[tuple[str, str]]], list[tuple[int, Any]]](list)
        lasts, edges = {}, list[int]()
        for piece in pieces:
            start, step, size = piece.windows
            for fact, table in piece.tables.items():
                for labels, row in zip(*table, strict=True):
                    if len(known := np.flatnonzero(~np.isnan(row))):
                        key = fact, frozenset(labels.items())
                        first, lasts[key] = len(edges) + int(known[0]), float(row[known[-1]])
                        own = row[known[0] : known[-1] + 1].astype(np.float32)
                        parts[key].append((first, own if len(row) == size else own.repeat(size)))
            edges += range(start, piece.windows.end, step)
            end = piece.windows.end
        facts = defaultdict[str, list[Series]](list)
        while parts:
            key, own_parts = parts.popitem()
            first = own_parts[0][0]
            values = np.full(own_parts[-1][0] + len(own_parts[-1][1]) - first, np.nan, np.float32)
            for position, part in own_parts:
                values[position - first :][: len(part)] = part
            facts[key[0]].append(Series(dict(key[1]), first, values, lasts[key]))
        return cls(np.array([*edges, end], float), {fact: own[::-1] for fact, own in facts.items()})

    def within(self, since: float, until: float, namespaces: Collection[str]) -> "Timeline":
        """The windows whose middles lie there, without the series of other namespaces."""
        first, end = ((self.edges[:-1] + self.edges[1:]) / 2).searchsorted([since, until]).tolist()
        facts = defaultdict[str, list[Series]](list)
        for fact, one in ((fact, one) for fact, own in self.facts.items() for one in own):
            values = one.values[max(first - one.first, 0) : max(end - one.first, 0)]
            named = {text for label, text in one.labels.items() if label.endswith("namespace")}
            if not np.isnan(values).all() and not (
                namespaces and named and named.isdisjoint(namespaces)
            ):
                facts[fact].append(replace(one, first=max(one.first - first, 0), values=values))
        return Timeline(self.edges[first : end + 1], dict(facts))

    def __getitem__(self, fact: str) -> list[Series]:
        return self.facts.get(fact, [])

    @cached_property
    def seconds(self) -> Floats:
        return np.diff(self.edges)

    def total(self, series: Iterable[Series]) -> Floats:
        """By window. NaN where none of them has a value."""
        total, is_known = np.zeros(len(self.seconds)), np.zeros(len(self.seconds), bool)
        for one in series:
            own = slice(one.first, one.first + len(one.values))
            total[own] += np.nan_to_num(one.values)
            is_known[own] |= ~np.isnan(one.values)
        return np.where(is_known, total, np.nan)


def latest(series: Iterable[Series]) -> float:
    """The value that was seen last of any of them. NaN if there is none."""
    newest = max(series, key=lambda one: one.first + len(one.values), default=None)
    return np.nan if newest is None else newest.last
