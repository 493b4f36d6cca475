"""Bounds on queues, against a plain loop that refuses by a rule."""

import heapq

import numpy as np
import pytest

from cloudrudder.model.fit.refusals import ANYWHERE, Stays, find_bounds


def bounds(seed, refuses):
    """Three replicas. `refuses(under_way, random)` decides on each request."""
    random, ends, stays, refused = np.random.default_rng(seed), [[], [], []], [], []
    for now in np.cumsum(random.exponential(1000, 4000)).astype(int).tolist():
        own = ends[place := int(random.integers(3))]
        while own and own[0] <= now:
            heapq.heappop(own)
        if refuses(len(own), random):
            refused.append(now)
        else:
            heapq.heappush(own, end := now + 1 + int(random.exponential(9000)))
            stays.append((place, now, end))
    return find_bounds(
        Stays(*np.array(stays).T), np.array(refused), np.full(len(refused), ANYWHERE)
    )


@pytest.mark.parametrize("most", [2, 5, 7])
@pytest.mark.parametrize("seed", range(3))
def test_a_bound_is_found_though_the_replica_is_not_named(seed, most):
    found = bounds(seed, lambda under_way, _: under_way >= most)
    assert found.most == dict.fromkeys(range(3), most)
    assert found.is_explained.all()


@pytest.mark.parametrize("share", [0.002, 0.05, 0.4])
@pytest.mark.parametrize("seed", range(5))
def test_refusals_at_random_make_no_bound(seed, share):
    found = bounds(seed, lambda _, random: random.random() < share)
    assert (found.most, found.is_explained.any(), found.follow_the_load) == ({}, False, False)


def test_refusals_that_grow_gradually_are_noticed_and_left_unexplained():
    found = bounds(0, lambda under_way, random: random.random() < 0.03 * under_way)
    assert found.follow_the_load
    assert found.is_explained.mean() < 0.1


def test_errors_that_all_come_in_one_crowded_moment_make_no_bound():
    refusals = iter([True] * 3)
    found = bounds(0, lambda under_way, _: under_way >= 8 and next(refusals, False))
    assert (found.most, len(found.is_explained)) == ({}, 3)
