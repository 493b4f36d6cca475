"""The search that all kinds of slots share: holder by holder, with what its siblings show."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.traces.columns import number_rows, rows_by_number

_SURE = 4.0
"""Standard errors, in each test."""


@dataclass(frozen=True, eq=False)
class Stays:
    """Visits or calls that may each have needed a slot. Times are seconds on one clock."""

    start: Floats
    end: Floats
    kind: Ints
    """Those of one kind take alike, and have like leads."""
    lead: Floats
    """The time before the start in which a wait would lie. NaN where none is recorded."""
    resolution: float

    def only(self, rows: Ints) -> "Stays":
        start, end, lead = self.start[rows], self.end[rows], self.lead[rows]
        return Stays(start, end, self.kind[rows], lead, self.resolution)


@dataclass(frozen=True, eq=False)
class Sign:
    """What the stays at one holder say of a limit."""

    size: int
    """The limit, if there is one. None below it fits the stays."""
    proven: int
    waiters: int = 0
    scores: tuple[float, float] = (0.0, 0.0)
    """In standard errors: that there is a limit, and that the wait for it is here."""
    waits: Callable[[], Floats] | None = None
    """By stay, at that size."""
    overhead: float = 0.0
    """For how much longer than its stay a slot is held."""


Examine = Callable[[Stays, int], Sign]
"""Takes stays in order of their start, and the least size to consider."""


@dataclass(frozen=True, eq=False)
class Findings:
    """The mappings are by holder, and the arrays by stay."""

    waits: Floats
    overheads: Floats
    sizes: dict[int, int] = field(default_factory=dict)
    proven: dict[int, int] = field(default_factory=dict)
    needed: dict[int, int] = field(default_factory=dict)
    """The least size that the last recording allows."""

    def without(self, holders: Ints, holder: Ints) -> "Findings":
        """Their waits are better explained by other slots. `holder` is by stay."""
        stays, dropped = ~np.isin(holder, holders), set(holders.tolist())
        sizes = {one: size for one, size in self.sizes.items() if one not in dropped}
        return replace(
            self, waits=self.waits * stays, overheads=self.overheads * stays, sizes=sizes
        )


@dataclass(frozen=True, eq=False)
class Holders:
    """Who has the slots. Arrays are by stay."""

    number: Ints
    """-1 for a stay that is left out."""
    family: Ints
    """Siblings run the same code, though they may be set differently."""
    recording: Ints
    given: Mapping[int, float]
    is_sampled: bool
    """Then the stays do not show what was under way."""


def search(stays: Stays, holders: Holders, examine: Examine) -> Findings:
    """Each recording is examined by itself, since a limit may have changed between them."""
    found = Findings(*np.zeros((2, len(stays.start))))
    used = np.flatnonzero((holders.number >= 0) & (not holders.is_sampled))
    used = used[np.argsort(stays.start[used], kind="stable")]
    parts = rows_by_number(number_rows(holders.number[used], holders.recording[used])[0])
    examined, alike = [], defaultdict[tuple[int, int], list[Sign]](list)
    for rows in (used[part] for part in parts.values()):
        holder, family = int(holders.number[rows[0]]), int(holders.family[rows[0]])
        given = holders.given.get(holder)
        sign = examine(stays.only(rows), 1 if given is None or math.isinf(given) else int(given))
        examined.append((rows, holder, (family, sign.size), sign))
        if given is None:
            alike[family, sign.size].append(sign)
    sure = {key for key, signs in alike.items() if _is_limit(signs)}

    for rows, holder, key, sign in examined:
        given = holders.given.get(holder)
        found.needed[holder] = sign.size
        if found.sizes.get(holder, math.inf) < sign.size:
            del found.sizes[holder]
        found.proven[holder] = max(found.proven.get(holder, 1), sign.proven)
        # Whatever its siblings or the user say of the size, some must have waited here.
        if (key in sure or sign.size == given) and sign.scores[1] >= _SURE / 2:
            found.sizes[holder] = sign.size
            if sign.waits:
                found.waits[rows], found.overheads[rows] = sign.waits(), sign.overhead
    return found


def _is_limit(signs: list[Sign]) -> bool:
    """Siblings that stop at the same size add up their evidence, and a clear one speaks for all."""
    scores = np.array([sign.scores for sign in signs])
    weights = np.sqrt([sign.waiters for sign in signs])
    together = weights @ scores / max(float(np.linalg.norm(weights)), 1)
    return bool(together.min() >= _SURE or scores.min(axis=1).max() >= _SURE)


def under_way(start: Floats, end: Floats) -> Ints:
    """At each of these starts, which are in order, itself included. An end then goes first."""
    ended = np.searchsorted(np.sort(end), start, side="right")
    return np.asarray(np.maximum(np.arange(1, len(start) + 1) - ended, 1))


def freed(ends: Floats, size: int) -> Floats:
    """When a slot came free for each stay in turn, from all their ends in order."""
    return np.concatenate([np.full(size, -np.inf), ends])[: len(ends)]
