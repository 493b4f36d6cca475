"""Questions about latency, and their answers from either fidelity or from measurements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cloudrudder.arrays import Floats, Ints
from cloudrudder.traces.requests.latency import LEVELS

ALL_ENTRIES, MEAN = 0, 0.0
Questions = Sequence[tuple[int, float]]
"""Each is an entry's number from 1 or `ALL_ENTRIES`, and a quantile's level or `MEAN`."""

FIGURES = (MEAN, *LEVELS)
NORMAL_95 = 1.6448536
_SECTIONS = 16
_STUDENT_OVER_NORMAL = 1.753 / 1.645
"""For a 90% interval from that many sections."""
_FEWEST_PER_SECTION = 20


@dataclass(frozen=True, eq=False)
class Answers:
    """Under overload, what has no value is infinite."""

    values: Floats
    """By question."""
    noise: Floats
    """The standard error of each value's logarithm that a longer simulation would remove."""
    shares: Floats
    utilization: Floats
    in_flight: Floats
    in_transit: float
    critical: Floats | None = None
    """By branch: how much it held up its parallel step."""
    states: Floats = field(default_factory=lambda: np.empty(0))
    """Of the terms."""
    slots: Floats = field(default_factory=lambda: np.empty(0))
    """By semaphore: the part that is in use. From 1, it is overload."""
    failed: Floats | None = None
    """By an entry's number: the share that timed out or was refused. Only a simulation knows it."""
    has_tipped: bool = False
    """Whether timeouts and retries made a collapse that does not end."""

    @property
    def is_stable(self) -> bool:
        figures = np.concatenate([self.values, self.in_flight, [self.in_transit]])
        return bool(np.isfinite(figures).all())


def standard_questions(entry_count: int) -> Questions:
    """The four figures of all entries together, and then of each if there are several."""
    numbers = range(entry_count + 1) if entry_count > 1 else [ALL_ENTRIES]
    return [(number, figure) for number in numbers for figure in FIGURES]


def middle_90(draws: Floats) -> Floats:
    """Two rows. No interpolation, since a draw may be infinite."""
    ordered = np.sort(draws, axis=0)
    outside = max((len(draws) + 1) // 20 - 1, 0)
    return ordered[[outside, -1 - outside]]


class Series:
    """Latencies with their entries, where 0 marks a gap. It remembers what it was asked."""

    def __init__(self, latencies: Floats, entries: Ints) -> None:
        self._latencies, self._entries = latencies.ravel(), entries.ravel()
        self._sections: dict[int, list[NDArray[np.float32]]] = {}
        self._figures: dict[tuple[int, float], tuple[float, float]] = {}

    def figures(self, questions: Questions) -> Floats:
        """Two rows by question: the figures, and the standard errors of their logarithms.

        NaN where an entry has no request.
        """
        for entry, level in set(questions) - self._figures.keys():
            if entry not in self._sections:
                own = _of_entry(self._latencies, self._entries, entry)
                self._sections[entry] = _sorted_sections(own)
            self._figures[entry, level] = _figure(self._sections[entry], level)
        return np.array([self._figures[one] for one in questions]).reshape(-1, 2).T.copy()


def figures_with_errors(latencies: Floats, entries: Ints, questions: Questions) -> Floats:
    return Series(latencies, entries).figures(questions)


def figures_by_run(latencies: Floats, entries: Ints, questions: Questions) -> Floats:
    """A row for each run. NaN where an entry had no request in it."""
    numbers, levels = np.array(questions).reshape(-1, 2).T
    result = np.full((len(latencies), len(questions)), np.nan)
    for number in dict.fromkeys(numbers.tolist()):
        asked = np.flatnonzero(numbers == number)
        for row, times, own in zip(result, latencies, entries, strict=True):
            series = np.sort(_of_entry(times, own, number))
            if len(series) and np.isinf(series[-1]):  # a request was never answered
                row[asked] = np.inf
            elif len(series):
                row[asked] = [
                    series.mean() if level == MEAN else series[_rank(level, len(series))]
                    for level in levels[asked].tolist()
                ]
    return result


def _of_entry(latencies: Floats, entries: Ints, entry: int) -> Floats:
    chosen = entries > 0 if entry == ALL_ENTRIES else entries == entry
    return latencies if chosen.all() else latencies[chosen]


def _sorted_sections(series: Floats) -> list[NDArray[np.float32]]:
    count = _SECTIONS if len(series) >= _SECTIONS * _FEWEST_PER_SECTION else 1
    # Single precision sorts twice as fast, and has far more digits than the noise leaves.
    sections = np.array_split(series.astype(np.float32), count)
    for section in sections:
        section.sort()
    return sections


def _rank(level: float, count: int) -> int:
    """Percentiles are nearest-rank."""
    return max(math.ceil(level * count - 1e-9) - 1, 0)


def _figure(sections: list[NDArray[np.float32]], level: float) -> tuple[float, float]:
    """The error is from the spread between sections, which are long enough to be independent."""
    if not len(sections[0]):
        return math.nan, math.nan
    if any(np.isinf(section[-1]) for section in sections):  # a request was never answered
        return math.inf, 0.0
    sizes = [len(section) for section in sections]
    if level == MEAN:
        own = np.array([section.mean(dtype=float) for section in sections])
        whole = float(np.average(own, weights=sizes))
    else:
        own = np.array([section[_rank(level, len(section))] for section in sections])
        # The whole's percentile lies between the sections', so only that range needs sorting.
        starts = [int(section.searchsorted(own.min())) for section in sections]
        between = [
            one[start : one.searchsorted(own.max(), "right")]
            for one, start in zip(sections, starts, strict=True)
        ]
        rank = _rank(level, sum(sizes)) - sum(starts)
        whole = float(np.partition(np.concatenate(between), rank)[rank])

    beyond = sum(sizes) * (0.5 if level == MEAN else 1 - level)
    # What so few requests in the tail allow if it is exponential.
    rough = min(0.5 / math.sqrt(beyond), 1.0)
    if len(sections) == 1:
        return whole, rough
    spread = math.sqrt(
        float(np.square(own - whole, dtype=float).sum()) / (_SECTIONS * (_SECTIONS - 1))
    )
    error = _STUDENT_OVER_NORMAL * spread / max(whole, 1e-12)
    return whole, max(error, rough) if beyond < _SECTIONS else error
