"""Metrics as users hold them, and their table by workload."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.display import Block, Table, notebook_html, number
from cloudrudder.errors import listing, unknown_name
from cloudrudder.metrics.requests import Report, Requests, find_reports
from cloudrudder.metrics.series import Timeline, latest
from cloudrudder.metrics.workloads import Key, Node, Pod, Workload, find_nodes, find_workloads
from cloudrudder.traces.times import SECOND, shown
from cloudrudder.units import format_duration

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Metrics:
    """What `read_metrics` gives, for `fit`. Use `to_frame()` to look at it.

    The fields are cloudrudder's working form, and may change between releases.
    """

    timeline: Timeline
    source: str
    """The server or the folder, for messages."""

    @cached_property
    def workloads(self) -> dict[Key, Workload]:
        return find_workloads(self.timeline)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return find_nodes(self.timeline)

    @cached_property
    def reports(self) -> list[Report]:
        return _without_namesakes(find_reports(self.timeline, self.workloads))

    @property
    def period(self) -> str:
        return " to ".join(shown(int(self.timeline.edges[end]) * SECOND) for end in (0, -1))

    def to_frame(self, by: str = "workload") -> "pd.DataFrame":
        """A row for each window in which a `"workload"` or a `"pod"` ran.

        Processor figures are in cores, memory in bytes and times in seconds. Use and requests are
        totals, of the serving containers unless they are named as the sidecars'. What the server
        does not have is NaN. docs/prometheus.md lists the columns.
        """
        import pandas as pd

        if by not in ("workload", "pod"):
            raise unknown_name("by", "table", by, ("workload", "pod"))
        times = {"time": pd.to_datetime(self.timeline.edges[:-1], unit="s", utc=True)}
        frames = [
            pd.DataFrame(names | times | {"seconds": self.timeline.seconds} | columns)
            for workload in self.workloads.values()
            for names, columns in self._rows(workload, by_pod=by == "pod")
        ]
        if not frames:
            return pd.DataFrame()
        return pd.concat([one[one["cpu"].notna()] for one in frames], ignore_index=True)

    def _rows(
        self, workload: Workload, *, by_pod: bool
    ) -> Iterable[tuple[dict[str, str], dict[str, Floats]]]:
        names = {"namespace": workload.namespace, "workload": workload.name}
        if not by_pod:
            yield names, self.columns(workload)
            return
        requests = self._requests_to(workload)
        served = [
            requests.by_pod(fact, workload.pods) if requests else None
            for fact in ("requests", "failed", "seconds")
        ]
        for i, pod in enumerate(workload.pods):
            own = (None if one is None else one[i] for one in served)
            columns = self._of_pods([pod]) | self._of_requests(*own)
            yield names | {"pod": pod.name, "node": pod.node}, columns

    def columns(self, workload: Workload) -> dict[str, Floats]:
        total, facts, pods = self.timeline.total, workload.facts, workload.pods
        running = sum(~np.isnan(total(pod.main.facts["cpu"])) for pod in pods)
        ready, requests = total(facts["replicas"]), self._requests_to(workload)
        served = (requests.rate, requests.failed, requests.present) if requests else [None] * 3
        return {
            "replicas": np.where(np.isnan(ready), running, ready),
            **self._of_pods(pods),
            "hpa_min": total(facts["hpa min"]),
            "hpa_max": total(facts["hpa max"]),
            "hpa_target": total(facts["hpa target"]) / 100,
            **self._of_requests(*served),
        }

    def _requests_to(self, workload: Workload) -> Requests | None:
        own = (one.of(workload) for one in self.reports if workload in one.workloads)
        return Requests.best(self.timeline, own)

    def _of_pods(self, pods: list[Pod]) -> dict[str, Floats]:
        total = self.timeline.total
        is_running = np.array([~np.isnan(total(pod.main.facts["cpu"])) for pod in pods])

        def of_main(fact: str) -> Floats:
            return total(one for pod in pods for one in pod.main.facts[fact])

        def while_running(values: list[Floats]) -> Floats:
            is_known = is_running & ~np.isnan(values)
            return np.where(is_known.any(axis=0), np.sum(values, axis=0, where=is_known), np.nan)

        def stated(fact: str) -> Floats:
            return while_running([self._setting(pod, fact) for pod in pods])

        sidecars = (own for pod in pods for own in pod.sidecars.values())
        startups = np.array([[pod.startup] for pod in pods])
        is_timed = is_running & ~np.isnan(startups)
        return {
            "cpu": of_main("cpu"),
            "sidecar_cpu": total(one for own in sidecars for one in own.facts["cpu"]),
            "cpu_request": stated("cpu requests"),
            "cpu_limit": while_running([self._limit(pod) for pod in pods]),
            "throttled": _ratio(of_main("throttled"), of_main("periods")),
            "memory": of_main("memory"),
            "memory_request": stated("memory requests"),
            "memory_limit": stated("memory limits"),
            "startup": _ratio(np.where(is_timed, startups, 0).sum(axis=0), is_timed.sum(axis=0)),
        }

    def _setting(self, pod: Pod, fact: str) -> Floats:
        """Where its exporter was not scraped, it is taken to be the latest."""
        values = self.timeline.total(pod.main.facts[fact])
        return np.where(np.isnan(values), latest(pod.main.facts[fact]), values)

    def _limit(self, pod: Pod) -> Floats:
        stated = self._setting(pod, "cpu limits")
        quota = self._setting(pod, "quota") / pod.main.quota_period
        return np.select([stated > 0, quota > 0], [stated, quota], np.inf)

    def _of_requests(
        self, rate: Floats | None, failed: Floats | None, present: Floats | None
    ) -> dict[str, Floats]:
        unknown = self.timeline.total([])
        rate = unknown if rate is None else rate
        return {
            "rate": rate,
            "failed": _ratio(np.nan_to_num(unknown if failed is None else failed), rate),
            "latency": _ratio(unknown if present is None else present, rate),
        }

    def __repr__(self) -> str:
        return f"<Metrics: {len(self.workloads):,} workloads, {self.period}, from {self.source}>"

    def _repr_html_(self) -> str:
        return notebook_html(metrics_blocks(self))


def _without_namesakes(reports: list[Report]) -> list[Report]:
    """A scrape's `namespace` may be a collector's, so no query can rule out the other namespaces.

    A report from one of those is of another service if the workload has a report from its own.
    """

    def is_local(report: Report) -> bool:
        return any(report.identity.namespace in ("", one.namespace) for one in report.workloads)

    def key(report: Report) -> tuple[object, ...]:
        return report.producer.name, report.identity.name, *report.workloads

    local = {key(one) for one in reports if is_local(one)}
    return [one for one in reports if is_local(one) or key(one) not in local]


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


@dataclass(frozen=True)
class WorkloadSummary:
    """In the window in which it used the most processor. What is not known is NaN."""

    replicas: float
    cpu: float
    sidecar_cpu: float
    cpu_request: float
    cpu_limit: float
    throttled: float
    rate: float
    failed: float
    latency: float


def summaries(metrics: Metrics) -> dict[str, WorkloadSummary]:
    found = {}
    for workload in metrics.workloads.values():
        columns = metrics.columns(workload)
        busiest = int(np.nan_to_num(columns["cpu"], nan=-1).argmax())
        values = (float(columns[name][busiest]) for name in WorkloadSummary.__annotations__)
        found[str(workload)] = WorkloadSummary(*values)
    return found


def metrics_blocks(metrics: Metrics) -> list[Block]:
    def cell(value: float, shown: Callable[[float], str] = number) -> str:
        return shown(value) if math.isfinite(value) else ""

    rows = [
        [
            name,
            cell(one.replicas, "{:.0f}".format),
            *map(cell, (one.cpu, one.sidecar_cpu, one.cpu_request, one.cpu_limit)),
            cell(one.throttled, "{:.0%}".format),
            cell(one.rate),
            cell(one.latency, format_duration),
        ]
        for name, one in summaries(metrics).items()
    ]
    producers = dict.fromkeys(one.producer.name for one in metrics.reports)
    headings = ["workload", "pods", "cores\nused", "by\nsidecars", "requested", "limit"]
    return [
        f"Metrics from {metrics.period}. Requests are counted by "
        f"{listing(producers) or 'nothing'}. Each workload is shown at its busiest.",
        Table([*headings, "throttled", "req/s", "mean"], rows),
    ]
