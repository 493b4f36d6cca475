"""Where a fit with metrics starts, and the steps to it that do not depend on having traces."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cloudrudder.errors import InputError, listing, option
from cloudrudder.metrics.calls import Edges
from cloudrudder.metrics.metrics import Metrics
from cloudrudder.model.fit.from_metrics.loads import Loads
from cloudrudder.model.fit.from_metrics.use import Use
from cloudrudder.model.fit.from_metrics.work import todays_pods
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.traces.times import SECOND, shown

_FAR_MORE, _BUSY = 8.0, 0.1
"""Pods that use so many times what their requests could, and so many cores, get more requests."""
_IN_TROUBLE = 0.05
"""With so many more failures than usual, latency says nothing of the load."""


@dataclass(frozen=True, eq=False)
class Start:
    """A model whose replicas are known, with all that is measured of them."""

    estimate: Estimate
    """Its recording has the warnings so far."""
    metrics: Metrics
    loads: Loads
    uses: dict[str, Use]
    rows: dict[str, list[int]]
    """By service that has pods, and by its replica: its pod among those of its use."""
    edges: Edges
    nodes: Mapping[str, float]
    traced: float = math.inf
    """The requests from which its call tree is known. Counters have seen them all."""
    by_traces: Callable[[Estimate], Estimate] | None = None
    """Calibrates on them."""
    is_blurred: bool = True
    """Whether the traces, if any, fail to show which requests ran at once on a pod."""

    @property
    def has_traces(self) -> bool:
        return self.by_traces is not None


def without_trouble(loads: Loads, uses: Mapping[str, Use]) -> Loads:
    is_calm = np.ones(len(loads.rate), bool)
    for requests in filter(None, (one.service.requests for one in uses.values())):
        counts = np.maximum(requests.rate * loads.seconds, 1 / _IN_TROUBLE**2)
        shares = np.nan_to_num(requests.failed * loads.seconds / counts)
        is_calm &= shares <= np.median(shares[loads.counts > 0]) + _IN_TROUBLE
    # What was refused at the peak is part of the demand, so today's windows stay.
    return loads.only(is_calm | loads.today.windows)


def todays_rows(uses: Mapping[str, Use], loads: Loads) -> tuple[dict[str, list[int]], list[str]]:
    """The pods of the services that have any, and a warning if they are not the latest."""
    found = {service: todays_pods(use, loads) for service, use in uses.items() if use.pods}
    rows = {service: own for service, (own, _) in found.items() if own}
    earlier = {service: time for service, (_, time) in found.items() if time is not None}
    if not earlier:
        return rows, []
    return rows, [
        f"The number of pods of {listing(earlier)} has changed since the load was highest, at "
        f"{shown(int(max(earlier.values())) * SECOND)}. The model has those that ran then."
    ]


def refuse_sampled_counts(
    uses: Mapping[str, Use], loads: Loads, seconds: Callable[[str], float], metrics: Metrics
) -> None:
    """`seconds` gives the most processor time that a request to a service could take."""
    windows, with_pods = loads.today.windows, {s: one for s, one in uses.items() if one.pods}
    used = {s: one.mean(np.nansum(one.cores, axis=0), windows) for s, one in with_pods.items()}
    possible = {s: one.mean(one.total, windows) * seconds(s) for s, one in with_pods.items()}
    pods = sum(one.mean(one.is_running.sum(axis=0), windows) for one in with_pods.values())
    if sum(used.values()) > max(_FAR_MORE * sum(possible.values()), _BUSY * pods):
        busiest = max(used, key=used.__getitem__)
        raise InputError(
            f"{metrics.source}: {busiest} uses {used[busiest]:.2g} cores, but the requests that "
            f"are counted could use only {possible[busiest]:.2g}. They seem to be a sample. Count "
            "requests before any sampler, or with traces give the part kept as "
            f"{option('sample_rate')}."
        )
