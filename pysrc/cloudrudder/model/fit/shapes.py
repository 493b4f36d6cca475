"""The order of each endpoint's calls, and the intervals between them in which it computed.

A site is one endpoint calling one target. Sites whose calls mostly overlap form a parallel group,
and a site whose calls mostly outlive the caller is asynchronous. Before each awaited group, and
after the last, comes a compute stage.
"""

from dataclasses import dataclass

import numpy as np

from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.application.call_tree import Mode
from cloudrudder.model.fit.fan_out import bounded_fan_out
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.columns import number_rows, rows_by_number
from cloudrudder.traces.spans import OUTSIDE_THE_SERVER

# Calls overlap, or outlive their caller, only by more than this part of their own length.
_SLACK = 0.1


@dataclass(frozen=True, eq=False)
class SiteGroup:
    mode: Mode
    sites: list[Ints]
    """The calls of each site."""
    stage: int
    """The compute stage that it follows."""
    at_once: int | None = None
    """The most calls of a parallel group that one visit has under way."""


@dataclass(frozen=True, eq=False)
class Intervals:
    """When visits computed, in seconds from the start of the recording."""

    visit: Ints
    stage: Ints
    start: Floats
    stop: Floats


@dataclass(frozen=True, eq=False)
class Shapes:
    groups: list[list[SiteGroup]]
    """By endpoint, in order."""
    intervals: Intervals
    is_awaited: Mask
    """By call."""
    lag: Floats
    """By call: the seconds since its parallel group began, or since the try before it failed."""
    lead: Floats
    """By call: the seconds of work or of lag that came just before it."""
    lead_kind: Ints
    """Whether that is work at the start of its visit, later work, or a lag."""


def are_proxy_waits(tree: Tree, *, queues_only: bool = False) -> Mask:
    """By call: whether it is the part of a logged request that lies outside the server."""
    by_target = [False] * len(tree.endpoints) + [
        one.dependency == OUTSIDE_THE_SERVER and not (queues_only and one.name == one.dependency)
        for one in tree.externals
    ]
    return np.asarray(np.array(by_target)[tree.calls.target])


def find_shapes(tree: Tree) -> Shapes:
    visits, calls = tree.visits, tree.calls
    span = visits.duration[calls.visit]
    start = calls.start - _clock_offsets(tree)
    slack = np.maximum(tree.resolution, _SLACK * calls.duration)
    site, firsts = number_rows(visits.endpoint[calls.visit], calls.target, calls.is_message * 1)
    outlives = calls.is_message | (start + calls.duration - span > slack + tree.resolution)
    is_awaited = (_site_means(site, outlives) <= 0.5)[site]

    # From here on, the awaited calls in order of visit and start, clipped to their visit.
    order = np.flatnonzero(is_awaited)[np.lexsort((start[is_awaited], calls.visit[is_awaited]))]
    visit = calls.visit[order]
    begin, end = (np.clip(time[order], 0, span[order]) for time in (start, start + calls.duration))
    is_first = np.diff(visit, prepend=-1) != 0
    # Laying the visits end to end lets one running maximum serve them all.
    offset = (np.cumsum(visits.duration) - visits.duration)[visit]
    waited_until = np.maximum.accumulate(end + offset) - offset
    free_from = np.where(is_first, 0, np.roll(waited_until, 1))
    overlaps = np.minimum(free_from, end) - begin > slack[order]

    leader, is_parallel = _parallel_sites(site[order], overlaps, len(firsts))
    position = _site_means(site, start / np.maximum(span, 1))
    groups: list[list[SiteGroup]] = [[] for _ in tree.endpoints]
    stage_before, stages = np.zeros(len(firsts), np.int64), np.zeros(len(tree.endpoints), np.int64)
    calls_of, members = rows_by_number(site), rows_by_number(leader[site[order]])
    is_held_back = np.zeros(len(order), bool)
    for sites in sorted(rows_by_number(leader).values(), key=lambda sites: position[sites].min()):
        call = firsts[sites[0]]
        endpoint = visits.endpoint[calls.visit[call]]
        mode: Mode = "async"
        if is_awaited[call]:
            mode = "parallel" if is_parallel[sites[0]] else "sequential"
        at_once = None
        if mode == "parallel":
            own = members[leader[sites[0]]]
            times = (begin[own] + offset[own], end[own] + offset[own])
            at_once, is_held_back[own] = bounded_fan_out(visit[own], *times, tree.resolution)
        stage_before[sites] = stages[endpoint]
        groups[endpoint].append(
            SiteGroup(mode, [calls_of[s] for s in sites], int(stages[endpoint]), at_once)
        )
        stages[endpoint] += is_awaited[call]

    # A visit computes before each call that it is free to make, and after the last.
    is_backoff = (begin >= free_from) & calls.is_retry[order]
    is_gap = (begin >= free_from) & ~is_backoff
    lag = np.zeros(len(site))
    waited = begin - np.cumsum((begin - free_from) * is_gap)
    in_group = _lags_in_groups(waited, visit, leader[site[order]]) * ~is_held_back
    lag[order] = np.where(is_parallel[site[order]], in_group, (begin - free_from) * is_backoff)
    lead, lead_kind = np.maximum(lag, 0), np.zeros(len(site), np.int64)
    lead[order[is_gap]], lead_kind[order[is_gap]] = (
        (begin - free_from)[is_gap],
        1 + is_first[is_gap],
    )
    is_gap &= ~are_proxy_waits(tree, queues_only=True)[order]
    last_wait, last_stage = np.zeros((2, len(visits.start)), np.int64)
    last_wait[visit], last_stage[visit] = waited_until, stages[visits.endpoint[visit]]
    owner = np.concatenate([visit[is_gap], np.arange(len(visits.start))])
    intervals = Intervals(
        owner,
        np.concatenate([np.where(is_first, 0, stage_before[site[order]])[is_gap], last_stage]),
        (visits.start[owner] + np.concatenate([free_from[is_gap], last_wait])) / 1e9,
        (visits.start[owner] + np.concatenate([begin[is_gap], visits.duration])) / 1e9,
    )
    return Shapes(groups, intervals, is_awaited, np.maximum(lag, 0) / 1e9, lead / 1e9, lead_kind)


def _lags_in_groups(waited: Ints, visit: Ints, group: Ints) -> Ints:
    """`waited` is each call's start, on a clock that stands still while its visit computes."""
    numbers, firsts = number_rows(visit, group)
    return waited - waited[firsts[numbers]]


def _site_means(site: Ints, values: Floats | Mask) -> Floats:
    return np.asarray(np.bincount(site, values) / np.bincount(site), float)


def _clock_offsets(tree: Tree) -> Ints:
    """For calls timed on the callee's clock: the least shift that puts them inside their callers.

    There is one shift per pair of replicas. If none fits, the calls really do outlive the caller.
    """
    visits, calls = tree.visits, tree.calls
    offsets, foreign = np.zeros(len(calls.visit), np.int64), np.flatnonzero(~calls.on_own_clock)
    caller, callee = visits.replica[calls.visit[foreign]], visits.replica[calls.callee[foreign]]
    pairs, _ = number_rows(caller, callee)
    for members in rows_by_number(pairs).values():
        rows = foreign[members]
        overhang = calls.start[rows] + calls.duration[rows] - visits.duration[calls.visit[rows]]
        least, most = np.quantile(overhang, 0.95), np.quantile(calls.start[rows], 0.05)
        offsets[rows] = np.clip(0, least, most) if least <= most else min(most, 0)
    return offsets


def _parallel_sites(site: Ints, overlaps: Mask, count: int) -> tuple[Ints, Mask]:
    """By site: one site that stands for its whole group, and whether that group is parallel."""
    cluster = np.cumsum(~overlaps)
    in_company = np.bincount(cluster)[cluster] > 1
    calls = np.bincount(site, minlength=count)
    is_concurrent = 2 * np.bincount(site, in_company, minlength=count) >= np.maximum(calls, 1)
    later, earlier = site[overlaps], np.roll(site, 1)[overlaps]
    pairs, firsts = number_rows(later, earlier)
    leader, is_parallel = np.arange(count), np.zeros(count, bool)
    for a, b, together in zip(later[firsts], earlier[firsts], np.bincount(pairs), strict=True):
        if is_concurrent[a] and is_concurrent[b] and 50 * together >= min(calls[a], calls[b]):
            leader[leader == leader[a]] = leader[b]
            is_parallel[[a, b]] = True
    return leader, is_parallel
