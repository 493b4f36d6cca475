"""Latency figures from a series of requests, with errors that allow for their correlation."""

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.answers import Questions
from cloudrudder.model.fluid import ALL_ENTRIES, MEAN

_SECTIONS = 16
_STUDENT_OVER_NORMAL = 1.753 / 1.645
"""For a 90% interval from that many sections."""
_FEWEST_PER_SECTION = 20


def figures(latencies: Floats, entries: Ints, questions: Questions) -> Floats:
    """By question. NaN where an entry has no request. Entry 0 marks a gap in the series."""
    return np.asarray(_by_entry(latencies, entries, questions, with_errors=False)[0])


def figures_with_errors(latencies: Floats, entries: Ints, questions: Questions) -> Floats:
    """Two rows: the figures, and the standard errors of their logarithms."""
    return _by_entry(latencies, entries, questions, with_errors=True)


def _by_entry(
    latencies: Floats, entries: Ints, questions: Questions, *, with_errors: bool
) -> Floats:
    numbers, levels = np.array(questions).reshape(-1, 2).T
    result, latencies, entries = (
        np.full((2, len(questions)), np.nan),
        latencies.ravel(),
        entries.ravel(),
    )
    for number in dict.fromkeys(numbers.tolist()):
        chosen, asked = (
            entries > 0 if number == ALL_ENTRIES else entries == number,
            numbers == number,
        )
        series = latencies if chosen.all() else latencies[chosen]
        if len(series):
            result[0, asked] = whole = _figures(series[None], levels[asked])[0]
            if with_errors:
                result[1, asked] = _errors(series, levels[asked], whole)
    return result


def _figures(rows: Floats, levels: Floats) -> Floats:
    """[row, level]. Percentiles are nearest-rank."""
    ranks = np.maximum(np.ceil(levels * rows.shape[1] - 1e-9).astype(np.int64) - 1, 0)
    # Single precision sorts twice as fast, and its seven digits are far more than the noise leaves.
    ordered = rows.astype(np.float32)
    ordered.sort()
    return np.where(levels == MEAN, rows.mean(axis=1, keepdims=True), ordered[:, ranks])


def _errors(series: Floats, levels: Floats, whole: Floats) -> Floats:
    """By sectioning: long stretches of the series are nearly independent."""
    beyond = len(series) * np.where(levels == MEAN, 0.5, 1 - levels)
    # What so few requests in the tail allow if it is exponential.
    rough = np.minimum(0.5 / np.sqrt(beyond), 1.0)
    length = len(series) // _SECTIONS
    if length < _FEWEST_PER_SECTION:
        return np.asarray(rough)
    sections = _figures(series[: length * _SECTIONS].reshape(_SECTIONS, length), levels)
    spread = np.sqrt(((sections - whole) ** 2).sum(axis=0) / (_SECTIONS * (_SECTIONS - 1)))
    errors = _STUDENT_OVER_NORMAL * spread / np.maximum(whole, 1e-12)
    return np.asarray(np.where(beyond < _SECTIONS, np.maximum(errors, rough), errors))
