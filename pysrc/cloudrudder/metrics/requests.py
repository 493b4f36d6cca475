"""Requests as their producers count them: whose they are, and their rates and times by window."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats, Mask
from cloudrudder.metrics.producers import PRODUCERS, Producer
from cloudrudder.metrics.series import Series, Timeline
from cloudrudder.metrics.workloads import Key, Pod, Workload

_FACTS = ("requests", "failed", "seconds", "buckets")
_ALIKE = 0.9
"""A producer that counts this part of the most that any does has missed none."""


class Identity(NamedTuple):
    """One end of a request. Any of it may be empty."""

    namespace: str
    name: str
    workload: str = ""

    @classmethod
    def of(cls, series: Series, producer: Producer, end: str = "service") -> "Identity":
        labels = producer.labels
        name = series.label(*labels[end])
        if labels[end][-1] == "app":  # a job is NAMESPACE/NAME, by OpenTelemetry or by an operator
            name = name.rpartition("/")[2]
        if end == "caller":
            return cls(series.label(*labels["caller namespace"]), name)
        namespace, workload = (
            series.label(*labels.get(one, ())) for one in ("namespace", "workload")
        )
        return cls(namespace, name, workload)


@dataclass(eq=False)
class Report:
    """What one producer says of one service, or of one of its workloads."""

    producer: Producer
    identity: Identity
    facts: defaultdict[str, list[Series]] = field(default_factory=lambda: defaultdict(list))
    workloads: list[Workload] = field(default_factory=list)
    """Those that it is known to be of."""

    def of(self, workload: Workload) -> "Report":
        """Of several workloads, the series that name a pod of this one."""
        if self.workloads == [workload]:
            return self
        pods = {name for pod in workload.pods for name in (pod.name, pod.address)}
        part = Report(self.producer, self.identity, workloads=[workload])
        for fact, series in self.facts.items():
            part.facts[fact] = [one for one in series if pods.intersection(self.pod_names(one))]
        return part

    def pod_names(self, series: Series) -> list[str]:
        """Names or addresses, the most trusted first. A scrape adds the collector's own."""
        labels = self.producer.labels.get("pod", ())
        return [name.partition(":")[0] for label in labels if (name := series.label(label))]


def find_reports(timeline: Timeline, workloads: Mapping[Key, Workload]) -> list[Report]:
    """In the order of their producers."""
    by_name, by_pod = defaultdict[str, list[Workload]](list), defaultdict[str, list[Workload]](list)
    for workload in workloads.values():
        by_name[workload.name].append(workload)
        for pod in workload.pods:
            by_pod[pod.name].append(workload)
    found = []
    for producer in PRODUCERS:
        reports: dict[Identity, Report] = {}
        for fact in _FACTS:
            for one in timeline[f"{producer.name}: {fact}"]:
                identity = Identity.of(one, producer)
                reports.setdefault(identity, Report(producer, identity)).facts[fact].append(one)
        own = [one for one in reports.values() if one.identity.name and one.facts["requests"]]
        reporting = {one: _reporting(one, by_pod) for one in own}
        names = defaultdict[Workload, set[str]](set)
        for report, through in reporting.items():
            for workload in through:
                names[workload].add(report.identity.name)
        for report in own:
            namespace, name, workload_name = report.identity
            named = _in_namespace(by_name[workload_name or name], namespace)
            # One that reports for several services is a collector.
            through = [one for one in reporting[report] if len(names[one]) == 1]
            is_of_named = len(named) == 1 and named[0] not in through
            report.workloads = (
                named if is_of_named or (workload_name and len(named) == 1) else through
            )
        found += own
    return found


def _reporting(report: Report, by_pod: Mapping[str, list[Workload]]) -> list[Workload]:
    found: dict[Workload, None] = {}
    for series in report.facts["requests"]:
        name = next((name for name in report.pod_names(series) if name in by_pod), None)
        if name and len(own := _in_namespace(by_pod[name], report.identity.namespace)) == 1:
            found[own[0]] = None
    return list(found)


def _in_namespace(workloads: list[Workload], namespace: str) -> list[Workload]:
    return [one for one in workloads if one.namespace == namespace] or workloads


class Histogram(NamedTuple):
    bounds: Floats
    """Seconds. The last is infinite."""
    counts: Floats
    """[bound, window]: the requests that took no longer. NaN where that is not known."""


@dataclass(frozen=True, eq=False)
class Requests:
    """Those to one service, by one producer. Arrays are by window."""

    timeline: Timeline
    reports: tuple[Report, ...]
    factor: float = 1.0
    """The real requests that each counted one stands for."""

    @classmethod
    def best(cls, timeline: Timeline, reports: Iterable[Report]) -> "Requests | None":
        """A producer that counts fewer than another was behind a sampler, or saw only a part."""
        by_producer = defaultdict[str, list[Report]](list)
        for report in reports:
            by_producer[report.producer.name].append(report)
        found = [cls(timeline, tuple(own)) for own in by_producer.values()]
        most = max((one.count for one in found), default=0)
        whole = [one for one in found if most and one.count >= _ALIKE * most]
        return max(whole, key=lambda one: one.histogram is not None, default=None)

    @property
    def producer(self) -> Producer:
        return self.reports[0].producer

    @property
    def include_queueing(self) -> bool:
        """Whether their times hold the wait for a worker, as those of a proxy do."""
        return self.producer.counter.startswith("istio")

    def _total(self, fact: str, series: Iterable[Series] | None = None) -> Floats:
        if series is None:
            series = (one for report in self.reports for one in report.facts[fact])
        unit = self.producer.unit if fact == "seconds" else 1
        return self.factor * unit * self.timeline.total(series)

    @cached_property
    def rate(self) -> Floats:
        return self._total("requests")

    @cached_property
    def count(self) -> float:
        return float(np.nansum(self.rate * self.timeline.seconds))

    @cached_property
    def present(self) -> Floats:
        """The mean number under way, which is the rate times the mean latency."""
        return self._total("seconds")

    @cached_property
    def failed(self) -> Floats:
        """A second. A counter of failures appears only with the first."""
        return np.where(np.isnan(self.rate), np.nan, np.nan_to_num(self._total("failed")))

    @cached_property
    def is_whole(self) -> Mask:
        """False where scrapes were missed, so that the total lacks some pod's part."""
        is_whole = ~np.isnan(self.rate)
        for one in (one for report in self.reports for one in report.facts["requests"]):
            gaps = np.flatnonzero(np.isnan(one.values))
            before = one.values[
                np.maximum.accumulate(np.where(np.isnan(one.values), 0, range(len(one.values))))
            ]
            # An idle series may expire, and a small one changes little.
            is_whole[one.first + gaps] &= before[gaps] <= 0.02 * self.rate[one.first + gaps]
        return is_whole

    @property
    def whole_rate(self) -> Floats:
        """NaN where the total lacks a part."""
        return np.where(self.is_whole, self.rate, np.nan)

    @property
    def is_timed(self) -> bool:
        return not np.isnan(self.present).all()

    def by_pod(self, fact: str, pods: list[Pod]) -> Floats | None:
        """[pod, window]. None unless the producer tells these pods apart."""
        numbers = {name: i for i, pod in enumerate(pods) for name in (pod.address, pod.name)}
        own: list[list[Series]] = [[] for _ in pods]
        for report in self.reports:
            for one in report.facts[fact]:
                known = [numbers[name] for name in report.pod_names(one) if name in numbers]
                if known:
                    own[known[0]].append(one)
        return np.array([self._total(fact, series) for series in own]) if any(own) else None

    @cached_property
    def histogram(self) -> Histogram | None:
        """At the bounds that all of its workloads have."""
        tables = []
        for report in self.reports:
            by_bound = defaultdict[float, list[Series]](list)
            for one in report.facts["buckets"]:
                with suppress(ValueError):  # `1` and `1.0` are one bound
                    by_bound[float(one.label("le"))].append(one)
            tables.append(by_bound)
        bounds = sorted(bound for bound in set.intersection(*map(set, tables)) if bound > 0)
        if len(bounds) < 2 or bounds[-1] != math.inf:
            return None
        rates = [self._total("buckets", (s for one in tables for s in one[b])) for b in bounds]
        return Histogram(
            self.producer.unit * np.array(bounds), np.array(rates) * self.timeline.seconds
        )
