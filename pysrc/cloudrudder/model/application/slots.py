"""Slots that requests hold across calls: workers, connections, and a dependency's own limit."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from cloudrudder.model.application.place import Place
from cloudrudder.validation import AboveZeroOrInfinite, Location, Read, convert

MOST_SLOTS = 10**6
SlotsSource = Literal["given", "measured", "estimated", "assumed"]
SlotsKind = Literal["workers", "connections", "dependency"]
_Count = Annotated[int, Meta(ge=1, le=MOST_SLOTS)]


@dataclass(frozen=True)
class Slots:
    """Taken first come, first served."""

    size: float = math.inf
    queue: float = math.inf
    """So many may wait, and one more is refused."""
    source: SlotsSource = "given"
    at_least: int = 0
    """Where no limit was found: the most that the recording showed in use at once."""

    @classmethod
    def unknown(cls, at_least: int) -> "Slots":
        return cls(source="assumed", at_least=at_least)

    @property
    def is_limit(self) -> bool:
        return self.size < math.inf

    def as_proven(self) -> "Slots":
        """With no more of them than the recording showed."""
        return replace(self, size=self.at_least, at_least=0) if self.at_least else self

    def described(self) -> int | str | dict[str, Any]:
        """What `WrittenSlots` reads."""
        size = int(self.size) if self.is_limit else "inf"
        if self == Slots(self.size):
            return size
        if self.at_least:
            return {"at_least": self.at_least}
        queue = {"queue": int(self.queue)} if self.queue < math.inf else {}
        return {"size": size, **queue, "source": self.source}

    def for_julia(self) -> dict[str, float]:
        return {"size": float(self.size), "queue": float(self.queue)}


def _size(value: Any, at: Location) -> float:
    is_infinite = math.isinf(convert(value, AboveZeroOrInfinite, at))
    return math.inf if is_infinite else convert(value, _Count, at)


def _read_slots(value: Any, at: Location) -> Slots:
    place = Place(value, at)
    if "at_least" in place:
        return Slots.unknown(place.table("at_least")["at_least"].read(_Count))
    if not isinstance(value, dict):
        return Slots(_size(value, at))
    size = place.table("size", "queue", "source", "at_least")["size"]
    queue = place["queue"].read(Annotated[int, Meta(ge=0)]) if "queue" in place else math.inf
    return Slots(_size(size.value, size.at), queue, place.get("source", "given").read(SlotsSource))


WrittenSlots = Annotated[Slots, Read(_read_slots)]


class Semaphore(NamedTuple):
    """Slots with a limit, and their place."""

    name: str
    """`REPLICA` for workers, `REPLICA:PEER` for connections, and `PEER` for a dependency's own."""
    kind: SlotsKind
    slots: Slots
    replica: int | None
    """The position of the one that has them."""
    peer: str
