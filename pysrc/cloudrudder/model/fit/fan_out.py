"""Parallel calls of which a visit keeps only so many under way."""

import numpy as np

from cloudrudder.arrays import Ints, Mask

_FEWEST_HELD_BACK = 20
_STRAYS = 0.01
_PROMPT = 0.1
"""Of the usual call. Three in four of those that were held back start this soon after an end."""


def bounded_fan_out(
    visit: Ints, begin: Ints, end: Ints, resolution: int
) -> tuple[int | None, Mask]:
    """The bound, and the calls that it held back.

    The calls are those of one parallel group, in order of their start, on a clock on which their
    visits lie end to end.
    """
    usual, position = float(np.median(end - begin)), np.arange(len(visit))
    ends = np.sort(end)
    tolerance = max(resolution, int(_STRAYS * usual))
    counts = position + 1 - np.searchsorted(ends, begin + tolerance, side="right")
    frequencies = np.bincount(np.maximum(counts, 1))
    bound = int(np.argmax(len(counts) - np.cumsum(frequencies) <= _STRAYS * frequencies))
    is_held = position - np.searchsorted(visit, visit) >= bound
    if bound < 2 or is_held.sum() < _FEWEST_HELD_BACK:
        return None, np.zeros(len(visit), bool)
    slack = begin[is_held] - ends[position[is_held] - bound]
    if np.quantile(slack, 0.75) > _PROMPT * usual:
        return None, np.zeros(len(visit), bool)
    return bound, is_held
