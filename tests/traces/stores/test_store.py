"""Halving, against a store in memory that is capped in each of the ways that real ones are."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cloudrudder as cr
from cloudrudder.remote import Server
from cloudrudder.traces.stores.store import Found, Hit, Store

SECOND, END = 10**9, 1_767_268_800


class Capped(Store):
    shortest_window = 10**6

    def __init__(self, starts, cap, bias="newest"):
        super().__init__(Server("Store", "http://store.invalid", ""), (), ())
        self.hits = [Hit(i, start, i) for i, start in enumerate(sorted(starts))]
        self.cap, self.bias, self.given = cap, bias, 0

    def searches(self):
        return ["even", "thirds", "odd"]

    def search(self, what, start, end):
        every, rest = {"even": (2, 0), "thirds": (3, 0), "odd": (2, 1)}[what]
        found = [one for one in self.hits[rest::every] if start <= one.start <= end]
        if self.bias == "newest":
            found.reverse()
        elif self.bias == "any":
            random.Random(start).shuffle(found)
        found = found[: min(self.cap, self._limit)]
        self.given += len(found)
        return Found(found)

    def namespaces_of(self, document):
        return set()


def taken(store, seconds):
    windows = list(store.windows(END - seconds, END))
    assert windows[-1].start == END - seconds
    return [number for window in reversed(windows) for _, number in window.traces]


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.lists(st.tuples(st.integers(0, 1500), st.floats(1, 300)), max_size=4),
    st.sampled_from([20, 21, 100, 333, 1000]),
    st.sampled_from(["newest", "oldest", "any"]),
    st.integers(1, 400),
)
def test_halving_gives_exactly_the_traces_of_the_period(seed, bursts, cap, bias, seconds):
    rng = random.Random(seed)
    starts = [(END - i) * SECOND for i in range(0, seconds + 2, 5)]  # on the windows' edges
    for count, length in bursts:
        end = END + 5 - rng.uniform(0, seconds)
        starts += [int((end - rng.uniform(0, length)) * SECOND) for _ in range(count)]
    store = Capped(starts, cap, bias)
    expected = [one.id for one in store.hits if END - seconds <= one.start // SECOND < END]
    assert taken(store, seconds) == expected


@pytest.mark.parametrize("bias", ["newest", "oldest", "any"])
@pytest.mark.parametrize("others", [(END - 9) * SECOND, (END - 1) * SECOND])
def test_a_burst_over_a_silent_cap_is_refused_and_not_thinned(bias, others):
    burst = [(END - 4) * SECOND + 500_000] * 200
    with pytest.raises(cr.InputError, match="cut short, at 50 traces"):
        taken(Capped([*burst, others, others], 50, bias), 10)


def test_a_busy_time_behind_a_quiet_one_is_taken_in_parts_that_fit_in_memory():
    store = Capped([(END - 5000) * SECOND - i * 10**7 for i in range(30_000)], 1000)
    sizes = [len(window.traces) for window in store.windows(END - 9000, END)]
    assert sum(sizes) == 30_000
    assert max(sizes) < 6000


def test_a_steady_load_is_fetched_little_more_than_once():
    store = Capped([END * SECOND - 1 - i * 10**7 for i in range(20_000)], 1000)
    assert len(taken(store, 200)) == 20_000
    assert store.given < 1.25 * 20_000 * (1 + 1 / 3)
