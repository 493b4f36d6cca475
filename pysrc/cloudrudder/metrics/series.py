"""Values over time. Windows follow each other without gaps, and need not be equally long."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cloudrudder.arrays import Floats
from cloudrudder.documents import Archive

Values = NDArray[np.floating[Any]]
"""NaN where the server has none."""
NO_NAME = ("", "unknown", "kubernetes-pods", "kubernetes-service-endpoints")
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


class Table(NamedTuple):
    """The series of one fact."""

    labels: list[dict[str, str]]
    values: Values
    """[series, window]. A constant has one column for all windows."""


@dataclass(frozen=True, eq=False)
class Piece:
    """All that is known of some windows. It is what one round of queries gives, and one file."""

    windows: Windows
    tables: dict[str, Table]

    @property
    def keys(self) -> list[tuple[str, frozenset[tuple[str, str]]]]:
        """One for each series."""
        tables = self.tables.items()
        return [(fact, frozenset(one.items())) for fact, table in tables for one in table.labels]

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
    """Its latest value."""

    @classmethod
    def of(cls, labels: Mapping[str, str], first: int, values: Values) -> "Series | None":
        """Without the NaN at either end. None if that leaves nothing."""
        if not len(known := np.flatnonzero(~np.isnan(values))):
            return None
        begin, end = int(known[0]), int(known[-1]) + 1
        return cls(labels, first + begin, values[begin:end], float(values[end - 1]))

    @classmethod
    def joined(cls, parts: list["Series"]) -> "Series":
        """They are of one series, in order of time."""
        first, last = parts[0], parts[-1]
        values = np.full(last.end - first.first, np.nan, first.values.dtype)
        for part in parts:
            values[part.first - first.first : part.end - first.first] = part.values
        return cls(first.labels, first.first, values, last.last)

    @property
    def end(self) -> int:
        return self.first + len(self.values)

    def label(self, *names: str) -> str:
        """The first that it has."""
        texts = (self.labels.get(name, "") for name in names)
        return next((text for text in texts if text not in NO_NAME), "")


@dataclass(frozen=True, eq=False)
class Timeline:
    edges: Floats
    facts: dict[str, list[Series]]

    @classmethod
    def of(cls, pieces: Iterable[Piece]) -> "Timeline":
        """They are in order of time."""
        parts = defaultdict[tuple[str, frozenset[tuple[str, str]]], list[Series]](list)
        starts, end = list[int](), 0
        for piece in pieces:
            windows = piece.windows
            for fact, table in piece.tables.items():
                rows = np.broadcast_to(table.values, (len(table.labels), windows.size))
                for labels, row in zip(table.labels, rows, strict=True):
                    if part := Series.of(labels, len(starts), row):
                        parts[fact, frozenset(labels.items())].append(part)
            starts += range(windows.start, end := windows.end, windows.step)
        facts = defaultdict[str, list[Series]](list)
        for key in list(parts):  # each is let go of once it is copied
            facts[key[0]].append(Series.joined(parts.pop(key)))
        return cls(np.array([*starts, end], float), dict(facts))

    def within(self, since: float, until: float) -> "Timeline":
        """The windows whose middles lie there."""
        middles = (self.edges[:-1] + self.edges[1:]) / 2
        first, end = middles.searchsorted([since, until]).tolist()

        def cut(one: Series) -> Series | None:
            values = one.values[max(first - one.first, 0) : max(end - one.first, 0)]
            return Series.of(one.labels, max(one.first - first, 0), values)

        facts = {fact: list(filter(None, map(cut, own))) for fact, own in self.facts.items()}
        return Timeline(self.edges[first : end + 1], {f: own for f, own in facts.items() if own})

    def only(self, is_wanted: Callable[[str, Series], bool]) -> "Timeline":
        """It is asked with each series and its fact."""
        facts = {f: [one for one in own if is_wanted(f, one)] for f, own in self.facts.items()}
        return replace(self, facts={fact: own for fact, own in facts.items() if own})

    def __getitem__(self, fact: str) -> list[Series]:
        return self.facts.get(fact, [])

    @cached_property
    def seconds(self) -> Floats:
        return np.diff(self.edges)

    def total(self, series: Iterable[Series]) -> Floats:
        """By window. NaN where none of them has a value."""
        total, is_known = np.zeros(len(self.seconds)), np.zeros(len(self.seconds), bool)
        for one in series:
            own = slice(one.first, one.end)
            total[own] += np.nan_to_num(one.values)
            is_known[own] |= ~np.isnan(one.values)
        return np.where(is_known, total, np.nan)


def latest(series: Iterable[Series]) -> float:
    """The value that was seen last of any of them. NaN if there is none."""
    newest = max(series, key=lambda one: one.end, default=None)
    return np.nan if newest is None else newest.last
