"""A limit on stays that begin once they have their slot.

With none, the number under way thins out towards its highest. With one it stops there, though the
same starts and durations would go higher, and a slot that comes free is handed over at once. Limits
cap each other's counts, so that alone proves little: the limit is here only if those that were
handed a slot had waited here, which shows in their leads.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.fit.slots.search import Sign, Stays, freed, under_way
from cloudrudder.traces.columns import quantile_by_number, rows_by_number

_OVERLAP = 0.01
"""Of the usual duration. A span may end just after its slot was given back."""
_STRAYS = 0.01
"""As many as this part of those at the limit may be above it."""
_FEWEST_WAITERS, _FEWEST_UNHINDERED = 5, 20
_SLOWEST_HAND_OVER = 0.25
"""Of the mean time between the ends of a full set of slots."""
_BY_CHANCE = 3.0
"""The log-likelihood that choosing the size and the time of a hand-over gains by itself."""
_SHORTEST_WAIT = 0.1
"""On average, of that same time between ends."""
_CLOSED_LOOP = 0.85
"""Where more of the starts are hand-overs, they may be those of clients that never pause."""
_NEIGHBOURS = 50
_SWEEPS = 300


class _Turns(NamedTuple):
    """How soon the stays took the slots that came free. Times are seconds."""

    slack: Floats
    """By stay: for how long its slot had been free."""
    longest: float
    """That a hand-over may take."""
    window: float
    """Within which starts are unusually frequent."""
    haste: float
    """The log-likelihood that they are."""
    shortest_wait: float


def pile_up(stays: Stays, least: int) -> Sign:
    start, durations = stays.start, stays.end - stays.start
    tolerance = max(stays.resolution, _OVERLAP * float(np.median(durations)))
    counts = under_way(start, np.maximum(stays.end - tolerance, start))
    frequencies = np.bincount(counts)
    beyond = len(counts) - np.cumsum(frequencies)
    size = max(int(np.argmax(beyond <= _STRAYS * frequencies)), least)
    proven = int(counts.max())
    if (counts >= size).sum() < _FEWEST_WAITERS or not durations.any():
        return Sign(size, proven)

    turns = _find_turns(stays, size)
    is_handed, is_led = turns.slack <= turns.window, ~np.isnan(stays.lead)
    is_prompt = turns.slack <= turns.longest
    waits = partial(_waits_in_leads, stays)
    if is_led.mean() < 0.5:
        is_open = is_prompt.mean() < _CLOSED_LOOP
        limited = here = _as_errors(turns.haste - _BY_CHANCE) if is_open else 0.0
        waits = partial(_unseen_waits, start)
    elif (is_led & ~is_prompt).sum() < _FEWEST_UNHINDERED:
        # Had they all waited further up, each would have come only after its slot was free.
        low, middle, high = np.quantile(stays.lead[is_led], [0.1, 0.5, 0.9])
        is_early = min(middle - turns.window, high - low) > max(turns.window, turns.shortest_wait)
        limited = here = _as_errors(turns.haste) if is_early else 0.0
        is_handed = is_prompt
    else:
        is_handed, here = _compare_leads(stays, turns)
        # Each start with the duration of a later one, as if nothing had held it back.
        unhindered = under_way(start, start + np.roll(durations, -2 * size - 1) - tolerance)
        missing = (unhindered > size).sum() / 2 - (counts > size).sum()
        limited = _as_errors(turns.haste + missing)
    if not here:
        return Sign(size, proven)
    overhead = max(float(turns.slack[is_handed].mean()), 0.0)
    waiters = int(is_handed.sum())
    return Sign(size, proven, waiters, (limited, here), partial(waits, is_handed), overhead)


def _compare_leads(stays: Stays, turns: _Turns) -> tuple[Mask, float]:
    """Those that were handed their slot, and by how many standard errors their leads are longer."""
    is_led, is_prompt = ~np.isnan(stays.lead), turns.slack <= turns.longest
    others = is_led & ~is_prompt
    longer = np.nan_to_num(stays.lead - _usual_leads(stays, others))
    # A hand-over may be slow, after a lead that is plainly a wait.
    is_plain = is_prompt & (longer - turns.slack > np.quantile(longer[others], 0.99))
    is_handed = (turns.slack <= turns.window) | is_plain
    theirs = longer[is_handed & is_led]
    if len(theirs) < _FEWEST_WAITERS or theirs.mean() < turns.shortest_wait:
        return is_handed, 0.0
    return is_handed, _rank_score(theirs, longer[others])


def _as_errors(log_likelihood: float) -> float:
    return float(np.sqrt(2 * max(log_likelihood - _BY_CHANCE, 0)))


def _find_turns(stays: Stays, size: int) -> _Turns:
    start, free, resolution = stays.start, freed(np.sort(stays.end), size), stays.resolution
    slack, between_ends = start - free, float((stays.end - start).mean()) / size
    longest = max(_SLOWEST_HAND_OVER * between_ends, resolution)
    position = np.arange(len(start))
    first = np.maximum(position - _NEIGHBOURS, 0)
    last = np.minimum(position + _NEIGHBOURS, len(start) - 1)
    # Time runs at the local rate, since slots are mostly full while the load is high.
    rate = (last - first) / np.maximum(start[last] - start[first], resolution)
    opened = np.maximum(free, np.append(start[0], start[:-1]))
    in_all = float(rate @ np.maximum(start - opened, 0))
    near = np.flatnonzero(opened - free <= longest)
    rate, opened, free, began = rate[near], opened[near], free[near], start[near]

    best = longest, 0.0
    for window in np.geomspace(max(longest / 256, resolution), longest, 9).tolist():
        handed = int((slack <= window).sum())
        # A coarse clock shows any start within one step as being at that very instant.
        exposed = np.maximum(np.minimum(began, free + window) - opened, 0) + resolution
        exposure = float(rate @ exposed)
        expected = exposure * max(len(start) - handed, 1) / max(in_all - exposure, 1e-9)
        if handed > 2 * expected:
            gain = handed * np.log(handed / max(expected, 1e-9)) - handed + expected
            best = max(best, (window, float(gain)), key=lambda pair: pair[1])
    return _Turns(slack, longest, *best, _SHORTEST_WAIT * between_ends)


def _usual_leads(stays: Stays, is_unhindered: Mask) -> Floats:
    kinds, kind = np.unique(stays.kind, return_inverse=True)
    medians = quantile_by_number(kind[is_unhindered], stays.lead[is_unhindered], 0.5, len(kinds))
    return np.asarray(np.where(np.isnan(medians), np.nanmin(stays.lead), medians)[kind])


def _rank_score(values: Floats, others: Floats) -> float:
    """Mann and Whitney's: by how many standard errors the values are the larger."""
    others = np.sort(others)
    below = (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / 2
    error = np.sqrt((len(values) + len(others) + 1) / (12 * len(values) * len(others)))
    return float((below.mean() / len(others) - 0.5) / error)


def _waits_in_leads(stays: Stays, is_handed: Mask) -> Floats:
    """What is left of a lead is drawn from those that had no wait, as far as the times allow."""
    random, waits = np.random.default_rng(0), np.zeros(len(is_handed))
    full_since = np.maximum.accumulate(np.where(is_handed, -np.inf, stays.start))
    is_led = ~np.isnan(stays.lead)
    for rows in rows_by_number(np.where(is_led, stays.kind, -1)).values():
        usual, handed = np.sort(stays.lead[rows[~is_handed[rows]]]), rows[is_handed[rows]]
        if not is_led[rows[0]] or not len(handed):
            continue
        lead = stays.lead[handed]
        if len(usual) < _FEWEST_UNHINDERED:
            usual = stays.lead[rows].min(keepdims=True)
        shortest = lead - (stays.start[handed] - full_since[handed])
        low, high = usual.searchsorted(shortest, "left"), usual.searchsorted(lead, "right")
        drawn = low + (random.random(len(handed)) * (high - low)).astype(int)
        rest = usual[np.minimum(drawn, len(usual) - 1)]
        waits[handed] = lead - np.minimum(np.maximum(rest, shortest), lead)
    return waits


def _unseen_waits(start: Floats, is_handed: Mask) -> Floats:
    """Poisson arrivals that would have led to these starts, by Gibbs sampling."""
    random, arrival = np.random.default_rng(0), np.append(start, np.inf)
    handed: Ints = np.flatnonzero(is_handed)
    halves = [handed[handed % 2 == parity] for parity in (0, 1)]
    for rows in halves * _SWEEPS:
        earliest, latest = arrival[rows - 1], np.minimum(arrival[rows + 1], start[rows])
        arrival[rows] = earliest + random.random(len(rows)) * (latest - earliest)
    return np.asarray(start - arrival[:-1], float)
