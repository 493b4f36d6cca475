"""What a fit asks of Julia. CloudRudder's `entry/fitting.jl` is its other side."""

from typing import NamedTuple

import numpy as np

from cloudrudder import runtime
from cloudrudder.arrays import Floats, Ints
from cloudrudder.julia.extensions import Extension
from cloudrudder.julia.files import construction
from cloudrudder.julia.values import encode
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.engine.fluid import poisson_smoothing
from cloudrudder.model.engine.replay import Replay

DRAWS = 40
"""The resamples of a profile."""
PERIOD = 0.1
"""The seconds for which a processor limit holds."""
_MOST_PHASE_BLOCKS = 200
_PHASES = 3
_SHORTEST_MEAN = 1e-6
"""Millisecond logs show fast stages as zero, and a phase needs a finite rate."""


def fit_distribution(samples: Floats, kept: Floats | None = None) -> Distribution:
    """The most likely one, by EM. Its mean is that of the samples."""
    if samples.mean() < _SHORTEST_MEAN:
        return Distribution.erlang(_SHORTEST_MEAN, 1)
    result = np.empty(2 * _PHASES - 1)
    runtime.call("fit_time", np.ascontiguousarray(samples), result)
    return Distribution(tuple(result[:_PHASES].tolist()), tuple(result[_PHASES:].tolist()), kept)


class ShareLaw:
    """How a replica shares its cores. Without an extension, it is plain processor sharing."""

    def __init__(self, extension: Extension | None) -> None:
        self.extension = extension
        self.handle = (
            runtime.Handle("create_law", encode(construction(extension))) if extension else None
        )
        self._call = self.handle.call if self.handle else runtime.call

    def average_share(self, population: Floats, cores: Floats) -> Floats:
        """Of a core, for a request among this many on average. The two are broadcast."""
        smoothing = poisson_smoothing(np.ascontiguousarray(cores))
        columns = [
            np.ascontiguousarray(one) for one in np.broadcast_arrays(population, cores, smoothing)
        ]
        share = np.empty_like(columns[0])
        self._call("processor_share", *columns, share)
        return share

    def smoothing(self, population: Floats, load: Floats, cores: Floats) -> Floats:
        """At which the fluid model holds these populations."""
        smoothing = np.empty_like(cores)
        self._call("smoothing_from_data", population, load / cores, cores, smoothing)
        return smoothing

    def capacity(self, cores: float, smoothing: float) -> float:
        """The most work that the replica can do, in cores."""
        capacity = np.array([cores], float)
        if self.handle:
            self._call("law_capacity", capacity.copy(), np.array([smoothing]), capacity)
        return float(capacity[0])


class Root(NamedTuple):
    """The core count at which the recovered work does not depend on how many were present."""

    cores: float
    low: float
    high: float
    draws: Floats
    """By resample."""
    is_known: bool
    """Whether the replica was full often enough to bound it."""
    has_spells: bool
    """Whether the work of consecutive requests is correlated."""


class SharingProfile:
    """The work in one replica's compute intervals, for any core count."""

    def __init__(
        self, start: Floats, stop: Floats, classes: Ints, law: ShareLaw, seed: int
    ) -> None:
        """Intervals of one class, which count from 0, have the same distribution of work."""
        self._classes, seeds = classes + 1, np.array([seed], np.int64)
        self._handle = runtime.Handle(
            "create_profile", start, stop, self._classes, seeds, owner=law.handle
        )

    def root(self) -> Root:
        summary, draws = np.empty(4), np.empty(DRAWS)
        is_known = bool(self._handle.call("profile_cores", summary, draws))
        cores, low, high, has_spells = summary.tolist()
        return Root(cores, low, high, draws, is_known, bool(has_spells))

    def log_likelihoods(self, cores: Floats) -> Floats:
        values = np.empty_like(cores)
        self._handle.call("profile_likelihood", self._classes, cores, values)
        return values

    def work(self, cores: float) -> Floats:
        """By interval."""
        work = np.empty(len(self._classes))
        self._handle.call("profile_work", np.array([cores], float), work)
        return work

    def resampled_work(self, cores: Floats) -> Floats:
        """The mean of each resample, on a count of its own."""
        work = np.empty_like(cores)
        self._handle.call("profile_resampled_work", cores, work)
        return work


class PeriodScan(NamedTuple):
    """What looks most like a processor limit. Limits are in cores."""

    cores: float
    """Those that the scan took the replica to have."""
    score: float
    """The log-likelihood of its phases, over that of any."""
    limit: float
    proven: float
    """Some period was seen to use this much, wherever periods begin."""
    times: Floats
    phases: Floats
    """Periods begin so many seconds past the multiples of `PERIOD`, at each of the times."""


class QuotaProfile:
    """One replica's compute intervals, for any processor limit.

    Periods begin `phase` seconds past the multiples of `PERIOD`.
    """

    def __init__(self, start: Floats, stop: Floats, classes: Ints) -> None:
        self._origin = float(start.min())
        self._handle = runtime.Handle("create_workload", start, stop, classes + 1)

    def scan(self, cores: float) -> PeriodScan:
        given, figures = np.array([self._origin, cores]), np.empty(3)
        path = np.empty((_MOST_PHASE_BLOCKS, 2))
        times, phases = path[: self._handle.call("workload_periods", given, figures, path)].T
        score, quota, proven = figures.tolist()
        return PeriodScan(cores, score, quota / PERIOD, proven / PERIOD, times, phases)

    def log_likelihood(self, cores: float, limit: float, phase: float, leak: float) -> float:
        """In a stall, requests go on at `leak` times their speed."""
        given, value = np.array([self._origin - phase, cores, limit * PERIOD, leak]), np.empty(1)
        self._handle.call("workload_quota_likelihood", given, value)
        return float(value[0])

    def stalls(self, cores: float, limit: float, phase: float) -> Floats:
        """A row for each: its start and its stop."""
        given = np.array([self._origin - phase, cores, limit * PERIOD])
        stalls = np.empty((self._handle.call("workload_stalls", given, np.empty(0)), 2))
        self._handle.call("workload_stalls", given, stalls)
        return stalls + phase


class Tenant(NamedTuple):
    """A replica's compute intervals, and the stalls that its limit caused."""

    start: Floats
    stop: Floats
    classes: Ints
    stalls: Floats


class NodeProfile:
    """The replicas of one node, for any core count. `cores` and `requests` are by replica."""

    def __init__(self, tenants: list[Tenant]) -> None:
        self._sizes = [len(one.start) for one in tenants]
        self._handle = runtime.Handle(
            "create_node",
            np.concatenate([np.append(one.start, one.stalls[:, 0]) for one in tenants]),
            np.concatenate([np.append(one.stop, one.stalls[:, 1]) for one in tenants]),
            np.concatenate([np.pad(one.classes + 1, (0, len(one.stalls))) for one in tenants]),
            np.repeat(1 + np.arange(len(tenants)), [len(t.start) + len(t.stalls) for t in tenants]),
        )

    def log_likelihoods(
        self, node_cores: float, cores: Floats, requests: Floats, severity: float = 1.0
    ) -> Floats:
        """By replica. A full node costs `severity` times the speed that sharing it would."""
        given, values = np.array([node_cores, severity]), np.empty(len(self._sizes))
        self._handle.call("node_likelihood", given, cores, requests, values)
        return values

    def lost_time(self, node_cores: float, cores: Floats, requests: Floats) -> list[Floats]:
        """By replica, a row for each interval: the seconds lost before its start and its stop."""
        lost = np.empty((sum(self._sizes), 2))
        self._handle.call("node_lost_time", np.array([node_cores], float), cores, requests, lost)
        return np.split(lost, np.cumsum(self._sizes)[:-1])


class KeptCalls(NamedTuple):
    """In order of their visits. Numbers count from 0."""

    visit: Ints
    branch: Ints
    """Among those of the visit's endpoint."""
    callee: Ints
    """The visit that served it, or -1."""
    rank: Floats
    """Of its delay, or NaN."""
    lag: Floats


def packed_replay(
    *,
    roots: Ints,
    sources: Ints,
    stage_counts: Ints,
    ranks: Floats,
    calls: KeptCalls,
    gaps: Floats,
    bursts: Floats,
) -> Replay:
    """`sources` are by root, `stage_counts` by visit, and `ranks` by visit and then by stage."""
    call_counts = np.bincount(calls.visit, minlength=len(stage_counts))
    return Replay(
        roots=np.column_stack([sources, roots]) + 1,
        first_rank=np.cumsum(np.append(1, stage_counts)),
        ranks=ranks,
        first_call=np.cumsum(np.append(1, call_counts)),
        calls=np.column_stack([calls.branch + 1, calls.callee + 1, calls.rank, calls.lag]),
        gaps=gaps,
        bursts=bursts,
    )
