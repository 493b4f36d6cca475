"""Pods that come and go. CloudRudder's `entry/autoscaling.jl` is its other side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cloudrudder import runtime
from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.model.application.autoscaler import Sizing
from cloudrudder.model.engine.answers import Questions
from cloudrudder.model.engine.hpa import packed_hpa
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.engine.simulator import Simulator

TICK, WINDOW = 15, 300
"""Seconds: the HPA's period, and the time over which a limit is judged."""
TICKS_PER_WINDOW = WINDOW // TICK
_SLOWED_EVENTS, _FEWEST_REQUESTS, _REQUESTS_BEYOND = 150_000, 300, 150


class Pod(NamedTuple):
    """See `Deployment` in CloudRudder's `autoscaling/deployment.jl`. Times are seconds."""

    usable: float
    idle: float
    work: float
    variation: float
    imbalance: float
    startup: float
    lag: float


class Course(NamedTuple):
    """What a replay came to. Arrays are by window; see `replay!` in that file."""

    crowd: NDArray[np.float32]
    offered: NDArray[np.float32]
    ready_pods: NDArray[np.float32]
    mean_pods: float
    """Those that start too, since they are paid for."""
    most_pods: int


class Replayed:
    """A Deployment under its HPA. `rates`, `floors` and `noise` are by tick."""

    def __init__(
        self, sizing: Sizing, pod: Pod, rates: Floats, floors: Ints, noise: Floats, power: int
    ) -> None:
        delays = (math.ceil(seconds / TICK) for seconds in (pod.startup, pod.lag))
        numbers = np.array([sizing.cpu_request, *pod[:-2], *delays, power], float)
        inputs = numbers, packed_hpa(sizing), rates, floors, noise
        figures, counts = np.empty((len(rates) // TICKS_PER_WINDOW, 3)), np.empty(2)
        self.handle = runtime.Handle("replay_deployment", *inputs, figures, counts)
        crowd, offered, ready = np.ascontiguousarray(figures.T, np.float32)
        self.course = Course(crowd, offered, ready, float(counts[0]), int(counts[1]))

    def pods(self) -> Ints:
        """Two rows by tick: those that exist, and those that are ready."""
        counts = np.empty((2, len(self.course.crowd) * TICKS_PER_WINDOW), np.int64)
        self.handle.call("replayed_pods", counts)
        return counts


def slowed_figures(
    simulator: Simulator, setting: Setting, stretches: Floats, entry: int, level: float
) -> Floats:
    """One for each row of `stretches`, which are by replica. See `autoscaling/slowed.jl`."""
    wanted = _REQUESTS_BEYOND / (1 - level)
    requests = np.clip(_SLOWED_EVENTS / simulator.events, _FEWEST_REQUESTS, max(wanted, 1000))
    figures, query = np.empty(len(stretches)), np.array([entry, level, int(requests)], float)
    simulator.handle.call("time_slowed", setting.packed(), stretches.T.copy(), query, figures)
    return figures


class Stretch(NamedTuple):
    """Ticks to simulate. The first `warmup` are not measured."""

    first: int
    warmup: int
    ticks: int
    seconds: float
    """That each is given. Less than `TICK` plays them faster, at the same rates, and with the
    replay's own pods. Otherwise the HPAs act on the simulation."""
    seed: int


class Simulated(NamedTuple):
    """A row for each stretch."""

    has_tipped: Mask
    figures: Floats
    """By question. NaN without requests, and infinite for a percentile among the failed."""
    in_flight: Floats
    """By group, as is the next."""
    rates: Floats


@dataclass(frozen=True, eq=False)
class Fleet:
    """A simulator with all the pods that may be ready."""

    simulator: Simulator
    setting: Setting
    groups: Sequence[Sequence[int]]
    """The replicas of each Deployment, in the order in which they start."""
    shares: Floats
    """By group: its part of its service's traffic."""
    replays: Sequence[Replayed]
    gaps: Floats
    most_abandoned: float

    def simulate(
        self, stretches: Sequence[Stretch], rates: Floats, questions: Questions
    ) -> Simulated:
        pods = [(group, one) for group, own in enumerate(self.groups) for one in own]
        plan = np.array([self.most_abandoned], float)
        handles = np.array([one.handle.number for one in self.replays], np.int64)
        fixed = self.setting.packed(), plan, np.array(pods, np.int64) + 1, self.shares, handles
        rows, query = np.array(stretches, float), np.array(questions, float)
        rows[:, 0] += 1
        found = np.full((len(rows), 1 + len(query) + 2 * len(self.groups)), np.inf)
        arrays = *fixed, rows, rates, self.gaps, query, found
        runtime.call_in_slices("start_stretches", *arrays, owner=self.simulator.handle)
        ends = np.cumsum([1, len(query), len(self.groups)])
        tipped, *rest = np.split(found, ends, axis=1)
        return Simulated(tipped[:, 0] > 0, *rest)
