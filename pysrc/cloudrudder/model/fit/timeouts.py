"""Timeouts, from what ended in error at one duration, and the time that they hid."""

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.traces.requests.traffic import Traffic

_FEWEST = 5
_STRAYS = 0.1
"""So many successes for each timeout may be slower, or else there is no one timeout."""
SAME_TIME = 0.03
_FAR_BEYOND = 2
"""Times the median. Errors that take about as long as answers do are answers."""
_FEWEST_NEAR_MISSES = 0.2
"""For each timeout. With fewer, requests hung, and were not merely slow."""


def find_timeouts(traffic: Traffic) -> dict[str, float]:
    """As `Recording.timeouts`."""
    if not traffic.is_timed_out.any():
        return {}
    groups = {"": np.flatnonzero(traffic.is_entry)}
    groups |= {entry_name(*key): visits for key, visits in traffic.by_entry().items()}
    seconds, found = traffic.durations, {}
    for name, own in groups.items():
        is_late = traffic.is_late[own]
        if is_late.sum() >= _FEWEST:
            # Just below, so that a percentile which lies at the timeout misses it.
            timeout = 0.99 * float(np.quantile(seconds[own][is_late], 0.05))
            if (seconds[own][~is_late] > timeout).sum() <= _STRAYS * is_late.sum():
                found[name] = timeout
    return found


def common_duration(durations: Ints, resolution: int) -> float | None:
    """One that most of them have."""
    ordered = np.sort(durations)
    beyond = ordered.searchsorted((1 + SAME_TIME) * ordered + resolution, "right")
    first = int(np.argmax(beyond - np.arange(len(ordered))))
    pile = ordered[first : beyond[first]]
    # A timer is never early, and often a little late.
    return float(pile[len(pile) // 4]) if 2 * len(pile) > len(ordered) else None


def find_timeout(failures: Ints, is_named: Mask, successes: Ints, resolution: int) -> float | None:
    """From the durations of attempts. `is_named` is by failure: its status says that it timed out.

    A wait for a connection may lie inside the span, so those that are named need not agree.
    """
    usual = float(np.median(successes)) if len(successes) else 0.0
    if len(named := failures[is_named & (failures > usual)]):
        timeout = common_duration(named, resolution) or float(np.sort(named)[len(named) // 20])
        count = len(named)
    else:
        slow = failures[failures > _FAR_BEYOND * usual]
        if len(slow) < _FEWEST or not (common := common_duration(slow, resolution)):
            return None
        timeout, count = common, int(are_at(slow, common, resolution).sum())
        if count < _FEWEST or not len(successes):
            return None
    strays = (successes > (1 + SAME_TIME) * timeout + resolution).sum()
    return timeout if strays <= _STRAYS * count else None


def are_at(durations: Ints, timeout: float, resolution: int) -> Mask:
    return np.asarray(np.abs(durations - timeout) <= SAME_TIME * timeout + resolution)


def have_hung(finished: Ints, timeout: float, cut_off: int) -> bool:
    """Whether so few answers came near the timeout that no longer one would have helped."""
    return bool((finished > timeout / 2).sum() < _FEWEST_NEAR_MISSES * cut_off)


def unseen_rests(finished: Ints, cut: Ints) -> Ints:
    """What each of the `cut` durations would still have taken.

    The tail from half of the timeout on is carried on as an exponential. What hung gets only enough
    to time out again, since nobody holds a slot for it after that.
    """
    timeout = float(np.median(cut))
    rests = np.full(len(cut), SAME_TIME * timeout)
    if not have_hung(finished, timeout, len(cut)):
        near = finished[finished > timeout / 2] - timeout / 2
        scale = (near.sum() + len(cut) * timeout / 2) / len(near)
        rests = np.random.default_rng(0).exponential(scale, len(cut))
    return rests.astype(np.int64)


def cut_off_rests(durations: Ints, is_cut: Mask, service: Ints, resolution: int) -> Ints:
    """By visit. Only many that end at one time were cut off. Others ran to their end."""
    rests = np.zeros(len(is_cut), np.int64)
    for number in np.unique(service[is_cut]):
        own = is_cut & (service == number)
        if timeout := common_duration(durations[own], resolution):
            piled = own & are_at(durations, timeout, resolution)
            if piled.sum() >= _FEWEST:
                finished = durations[(service == number) & ~is_cut]
                rests[piled] = unseen_rests(finished, durations[piled])
    return rests
