"""Latency limits, written `[ENTRY:]p95=550ms`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from cloudrudder.errors import InputError, option
from cloudrudder.model.engine.answers import MEAN
from cloudrudder.units import parse_duration

_LIMIT = re.compile(r"\s*(?:(.*):)?\s*(mean|p\d+(?:\.\d+)?)\s*(?:<=?|=)([^=]*)", re.IGNORECASE)
_USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class Limit:
    entry: str | None
    figure: str
    """`mean`, or a percentile such as `p95`."""
    seconds: float

    @property
    def level(self) -> float:
        return MEAN if self.figure == "mean" else float(self.figure[1:]) / 100

    @property
    def tail(self) -> float:
        """The share of requests that may fail. For a mean, it is that of a p95."""
        return 1 - (self.level or _USUAL_LEVEL)

    @property
    def label(self) -> str:
        return f"{self.entry}:{self.figure}" if self.entry else self.figure

    def within(self, timeout: float) -> "Limit":
        """A request that times out is late, so no percentile may lie beyond the timeout."""
        return self if self.figure == "mean" else replace(self, seconds=min(self.seconds, timeout))


@dataclass(frozen=True)
class LimitCheck:
    """One limit, and its figure at the plan's confidence. In seconds; infinite under overload."""

    name: str
    limit: float
    today: float
    recommended: float
    holds: bool


def parse_limits(slo: str | Iterable[str]) -> list[Limit]:
    texts = list(slo) if isinstance(slo, Iterable) and not isinstance(slo, str) else [slo]
    if not texts:
        raise InputError(
            f"{option('slo')}: no limit was given. Add one, such as {option('slo', 'p95=550ms')}."
        )
    return [_parse_limit(str(text)) for text in texts]


def _parse_limit(text: str) -> Limit:
    place, match = option("slo", text), _LIMIT.fullmatch(text)
    if not match:
        raise InputError(f"{place}: write a limit as p95=550ms, mean=0.2s or ENTRY:p99=1s.")
    limit = Limit(match[1] or None, match[2].lower(), parse_duration(match[3].strip(), place))
    if limit.figure != "mean" and not 1 <= float(limit.figure[1:]) <= 99.99:
        raise InputError(f"{place}: use a percentile from p1 to p99.99. The 99.9th is p99.9.")
    return limit
