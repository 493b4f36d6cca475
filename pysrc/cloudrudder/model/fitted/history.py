"""What a model remembers of the metrics that it was fitted with. Times are seconds since 1970."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TestedLoad:
    """The hours of one rate. Figures are of the p95, and None where they have no bound."""

    __test__ = False  # pytest would take it for a class of tests

    rate: float
    requests: int
    is_quiet: bool
    """Whether the fit saw them."""
    measured: float
    predicted: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class HistoryTest:
    """The history, as predicted by a fit that had seen its quiet hours alone."""

    loads: tuple[TestedLoad, ...]
    """From the quietest to the busiest."""
    holds: bool
    """Whether each busy p95 is within 10%, or within what noise explains."""
    times: tuple[float, ...]
    measured: tuple[float, ...]
    """The p95 at each of the times."""
    nearest: tuple[int, ...]
    """And the position of its load."""


@dataclass(frozen=True)
class History:
    since: float
    until: float
    producers: tuple[str, ...]
    """What counted the requests."""
    has_traces: bool
    highest_rate: float
    processor_shares: dict[str, float]
    """By service: the part of its own time that is processor work."""
    test: HistoryTest | None = None
