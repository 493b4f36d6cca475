"""How long a caller waits for a peer, and what it does then."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from cloudrudder.model.application.place import Place
from cloudrudder.validation import Seconds

CLIENTS = ""
"""In the place of a calling service: those who send requests from outside."""
MOST_ATTEMPTS = 100
_KINDS: dict[str, Any] = {
    "timeout": Seconds,
    "attempts": Annotated[int, Meta(ge=1, le=MOST_ATTEMPTS)],
    "may_try_more": bool,
    "pause": Seconds,
    "cancels": bool,
    "optional": bool,
    "source": Literal["given", "estimated"],
}


@dataclass(frozen=True)
class CallPolicy:
    timeout: float = math.inf
    """Of each attempt, from when it has its connection."""
    attempts: int = 1
    pause: float = 0.0
    cancels: bool = False
    """Whether an attempt that was given up stops at its next step. If not, it goes on working."""
    optional: bool = False
    """Whether the caller carries on after the last attempt has failed."""
    source: Literal["given", "estimated"] = "given"
    may_try_more: bool = False
    """Whether `attempts` is only the most that was seen, since no call used them up."""

    def as_proven(self) -> "CallPolicy":
        """More attempts bring a storm sooner, so one more is the cautious number."""
        if not self.may_try_more:
            return self
        return replace(self, attempts=min(self.attempts + 1, MOST_ATTEMPTS), may_try_more=False)

    @classmethod
    def read(cls, place: Place) -> "CallPolicy":
        return cls(**{key: own.read(_KINDS[key]) for key, own in place.table(*_KINDS).items()})

    def described(self) -> dict[str, Any]:
        usual = asdict(CallPolicy())
        return {key: value for key, value in asdict(self).items() if value != usual[key]}

    def for_julia(self) -> dict[str, Any]:
        return asdict(self) | {"timeout": float(self.timeout), "pause": float(self.pause)}
