"""A limit on stays that include their wait, as a call does that waits for a lock.

With N slots taken in turn, a stay has its own once all but N - 1 of the earlier ones have ended. So
it overtakes at most N - 1 of them, and each N implies a wait for each stay. At the right N, what is
left of those that waited is like the durations of those that did not. Too few leave too little.
"""

from bisect import bisect_left

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.model.fit.slots.search import Sign, Stays, freed, under_way

_STRAYS = 0.05
"""Of those that waited, so many may end before their turn, through other delays and bad clocks."""
_FEWEST_WAITERS, _FEWEST_QUEUES = 10, 5
_UNEXPLAINED = 0.25
"""Of the mean wait."""
_LARGEST_CORRELATION = 0.15


def hidden_queue(stays: Stays, least: int) -> Sign:
    start, ends, durations = stays.start, np.sort(stays.end), stays.end - stays.start
    counts = under_way(start, stays.end)
    kinds, kind = np.unique(stays.kind, return_inverse=True)

    def waits_at(size: int) -> Floats:
        return np.maximum(freed(ends, size) - start, 0)

    def excess(waited: Mask) -> tuple[Floats, float]:
        """Of each duration over that of its like with no wait, and the error of their mean."""
        sums, seen = (np.bincount(kind, w * ~waited, len(kinds)) for w in (durations, 1.0))
        usual = np.where(seen > 0, sums / np.maximum(seen, 1), sums.sum() / seen.sum())
        over = durations - usual[kind]
        spread = max(float(over[~waited].std()), stays.resolution)
        return over[waited], spread * float(np.sqrt(1 / waited.sum() + 1 / seen.sum()))

    def fits(size: int) -> bool:
        if not (waited := (waits := waits_at(size)) > 0).any():
            return True
        if (waits > durations + 2 * stays.resolution).sum() > _STRAYS * waited.sum():
            return False
        over, error = excess(waited)
        one_more = float((waits - waits_at(size + 1))[waited].mean())
        return float((waits[waited] - over).mean()) <= max(2 * error, one_more / 2)

    sizes = range(least, max(int(counts.max()), least) + 1)
    size = least if fits(least) else sizes[min(bisect_left(sizes, True, key=fits), len(sizes) - 1)]
    waits = np.minimum(waits_at(size), durations)
    waited, proven = waits > 0, min(size, int(counts.max()))
    count, queues = int(waited.sum()), int((waited[1:] & ~waited[:-1]).sum())
    if count < _FEWEST_WAITERS or queues < _FEWEST_QUEUES:
        return Sign(size, proven)

    over, error = excess(waited)
    wait, rest = waits[waited], over - waits[waited]
    # A slow spell lengthens both the queue and what is left, and so does sharing a processor.
    is_explained = abs(rest.mean()) <= max(3 * error, _UNEXPLAINED * wait.mean())
    if is_explained and rest.std() > _UNEXPLAINED * wait.std() > 0:
        correlation = abs(np.corrcoef(rest, wait)[0, 1])
        is_explained = correlation <= _LARGEST_CORRELATION + 2 / np.sqrt(count)
    score = float(min(over.mean(), wait.mean())) / error
    scores = (score if is_explained else 0.0, score)
    return Sign(size, proven, count, scores, lambda: waits)
