"""Limits on latency, written `[ENTRY:]p95=550ms`, and on failures, `[ENTRY:]errors=1%`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from cloudrudder.display import duration
from cloudrudder.errors import InputError, option
from cloudrudder.model.engine.answers import MEAN
from cloudrudder.units import parse_duration

ERRORS = "errors"
_LIMIT = re.compile(
    r"\s*(?:(.*):)?\s*(mean|errors|p\d+(?:\.\d+)?)\s*(?:<=?|=)([^=]*)", re.IGNORECASE
)
_PERCENTAGE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*")
_USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class Limit:
    """On a latency."""

    entry: str | None
    figure: str
    """`mean`, or a percentile such as `p95`."""
    seconds: float

    @property
    def bound(self) -> float:
        return self.seconds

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
class FailureLimit:
    """On the share of requests that fail."""

    entry: str | None
    bound: float
    is_default: bool = False
    """Whether nobody asked for it, and it only keeps the share from rising."""
    figure: ClassVar[str] = ERRORS
    level: ClassVar[float] = 0.99
    """The fluid model knows no failures. It steers by this percentile, which rises with them."""

    @property
    def tail(self) -> float:
        return self.bound

    @property
    def label(self) -> str:
        return f"{self.entry}:{ERRORS}" if self.entry else ERRORS


AnyLimit = Limit | FailureLimit


@dataclass(frozen=True)
class LimitCheck:
    """One limit, and its figure at the plan's confidence.

    In seconds, or as a share for `errors`. A figure is infinite under overload, and so is a
    percentile that lies among the failed requests.
    """

    name: str
    limit: float
    today: float
    recommended: float
    holds: bool


def is_on_failures(label: str) -> bool:
    return label.rpartition(":")[2] == ERRORS


def format_figure(label: str, value: float) -> str:
    """In the unit of the limit with this label."""
    if not is_on_failures(label) or math.isinf(value):
        return duration(value)
    return f"{float(f'{100 * value:.3g}'):g}%" if value >= 1e-6 else "0%"


def limit_words(limit: AnyLimit) -> str:
    return f"{limit.label} <= {format_figure(limit.label, limit.bound)}"


def parse_limits(slo: str | Iterable[str]) -> list[AnyLimit]:
    texts = list(slo) if isinstance(slo, Iterable) and not isinstance(slo, str) else [slo]
    if not texts:
        raise InputError(
            f"{option('slo')}: no limit was given. Add one, such as {option('slo', 'p95=550ms')}."
        )
    return [_parse_limit(str(text)) for text in texts]


def _parse_limit(text: str) -> AnyLimit:
    place, match = option("slo", text), _LIMIT.fullmatch(text)
    if not match:
        raise InputError(
            f"{place}: write a limit as p95=550ms, mean=0.2s, errors=1% or ENTRY:p99=1s."
        )
    if match[2].lower() == ERRORS:
        return FailureLimit(match[1] or None, _parse_failed_share(match[3], place))
    limit = Limit(match[1] or None, match[2].lower(), parse_duration(match[3].strip(), place))
    if limit.figure != "mean" and not 1 <= float(limit.figure[1:]) <= 99.99:
        raise InputError(f"{place}: use a percentile from p1 to p99.99. The 99.9th is p99.9.")
    return limit


def _parse_failed_share(text: str, place: str) -> float:
    """With its sign, since a bare 0.1 could be either. No simulation resolves less than p99.99."""
    if not (match := _PERCENTAGE.fullmatch(text)) or not 0.01 <= float(match[1]) <= 50:
        raise InputError(f"{place}: give a percentage from 0.01% to 50%, such as errors=1%.")
    return float(match[1]) / 100
