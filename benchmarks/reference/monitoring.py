"""Simulated attempts as cAdvisor, kube-state-metrics and a mesh or a collector would count them.

Each host is a pod, and each is scraped at moments of its own.
"""

import math
from collections.abc import Iterator

import numpy as np

from benchmarks.reference.prometheus import Samples
from benchmarks.reference.recording import EPOCH, Outcome
from benchmarks.reference.system import Application, Host, Service

ISTIO_BOUNDS = (0.5, 1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000)
SPAN_BOUNDS = (2, 4, 6, 8, 10, 50, 100, 200, 400, 800, 1000, 1400, 2000, 5000, 10000, 15000)
"""Milliseconds."""
SIDECAR_WORK, NODE_CORES = 0.0004, 32


class Monitor:
    """`attempts` has the fields of `Attempt`, in seconds. `producer` is `istio` or `spans`."""

    def __init__(
        self, application: Application, attempts: np.recarray, namespace: str, interval: float = 15
    ) -> None:
        self._application, self._all, self._namespace = application, attempts, namespace
        self._owners = [(s, h) for s in application.services for h in s.hosts]
        self._interval, self._end = interval, attempts.sent.max()
        self._random = np.random.default_rng(application.seed)
        hosts = np.zeros(int(attempts.id.max()) + 1, int)
        hosts[attempts.id.astype(int)] = attempts.host
        self._caller = hosts[attempts.parent.astype(int)]

    def samples(self, producer: str = "istio") -> Iterator[Samples]:
        for number, (service, host) in enumerate(self._owners, 1):
            if not service.system:
                yield from self._container(number, service, host)
            yield from {"istio": self._istio, "spans": self._spans}[producer](number, service, host)

    def _scrapes(self) -> np.ndarray:
        return np.arange(self._random.uniform(0, self._interval), self._end, self._interval)

    def _counter(
        self,
        metric: str,
        labels: dict[str, str],
        scrapes: np.ndarray,
        times: np.ndarray,
        amounts=1.0,
    ) -> Samples:
        sums = np.bincount(
            scrapes.searchsorted(times), amounts * np.ones(len(times)), len(scrapes) + 1
        )
        return Samples(metric, labels, EPOCH + scrapes, np.cumsum(sums)[:-1])

    def _histogram(
        self,
        name: str,
        labels: dict[str, str],
        scrapes: np.ndarray,
        ends: np.ndarray,
        took: np.ndarray,
        bounds: tuple[float, ...],
    ) -> Iterator[Samples]:
        yield self._counter(f"{name}_sum", labels, scrapes, ends, 1000 * took)
        yield self._counter(f"{name}_count", labels, scrapes, ends)
        for bound in (*bounds, math.inf):
            own = labels | {"le": f"{bound:g}".replace("inf", "+Inf")}
            yield self._counter(f"{name}_bucket", own, scrapes, ends[1000 * took <= bound])

    def _container(self, number: int, service: Service, host: Host) -> Iterator[Samples]:
        own, scrapes = self._all[self._all.host == number], self._scrapes()
        pod, times = {"namespace": self._namespace, "pod": host.name}, EPOCH + scrapes
        for container, work in (
            ("app", own.work),
            ("istio-proxy", SIDECAR_WORK),
            ("", own.work + SIDECAR_WORK),
        ):
            labels = pod | {"container": container, "cpu": "total"}
            yield self._counter(
                "container_cpu_usage_seconds_total", labels, scrapes, own.ended, work
            )
        app, node = pod | {"container": "app"}, host.node or f"node-{host.name}"
        if host.limit < math.inf:
            # The simulator does not count stalls. Only whether there are any matters.
            yield Samples("container_cpu_cfs_periods_total", app, times, 10 * scrapes)
            yield Samples("container_cpu_cfs_throttled_periods_total", app, times, scrapes)
        cpu = app | {"resource": "cpu", "unit": "core"}
        yield Samples("kube_pod_container_resource_limits", cpu, times, min(host.limit, host.cores))
        yield Samples(
            "kube_pod_container_resource_requests", cpu, times, min(host.request, host.limit)
        )
        yield Samples("kube_pod_info", pod | {"node": node}, times, 1)
        owner = {"owner_kind": "ReplicaSet", "owner_name": f"{service.name}-7d9f8b6c5d"}
        yield Samples("kube_pod_owner", pod | owner, times, 1)
        if host is next(
            one for one in self._application.hosts if (one.node or f"node-{one.name}") == node
        ):
            labels = {"node": f"{node}", "resource": "cpu", "instance": self._namespace}
            yield Samples(
                "kube_node_status_allocatable",
                labels,
                times,
                self._application.nodes.get(node, NODE_CORES),
            )

    def _istio(self, number: int, service: Service, host: Host) -> Iterator[Samples]:
        """A dependency is outside the mesh, so only its callers report on it."""
        at_callee = self._scrapes()
        for caller in np.unique(self._caller[self._all.host == number]).tolist():
            calls = self._all[(self._all.host == number) & (self._caller == caller)]
            source = self._owners[caller - 1] if caller else None
            labels = {
                "source_workload": source[0].name if source else "istio-ingressgateway",
                "source_workload_namespace": self._namespace if source else "istio-system",
                "destination_workload": "unknown" if service.system else service.name,
                "destination_workload_namespace": "unknown" if service.system else self._namespace,
                "destination_service_name": service.name,
                "peer": f"{caller}-{number}",
            }
            sides = (
                []
                if service.system
                else [("destination", host, at_callee, calls.arrived, calls.ended, calls.outcome)]
            )
            if source:
                sides.append(
                    ("source", source[1], self._scrapes(), calls.sent, calls.answered, calls.answer)
                )
            for reporter, pod, scrapes, began, ended, outcome in sides:
                is_given_up = np.isin(outcome, [Outcome.TIMED_OUT, Outcome.CANCELLED])
                codes = np.select([outcome == Outcome.SERVED, is_given_up], ["200", "0"], "503")
                for code in np.unique(codes).tolist():
                    rows = codes == code
                    own = labels | {
                        "reporter": reporter,
                        "pod": pod.name,
                        "response_code": code,
                    }
                    yield self._counter("istio_requests_total", own, scrapes, ended[rows])
                    name, took = "istio_request_duration_milliseconds", (ended - began)[rows]
                    yield from self._histogram(name, own, scrapes, ended[rows], took, ISTIO_BOUNDS)

    def _spans(self, number: int, service: Service, host: Host) -> Iterator[Samples]:
        """The two connectors, before the sampler. They name no pods."""
        if host is not service.hosts[0]:
            return
        scrapes, numbers = self._scrapes(), range(number, number + len(service.hosts))
        is_own = np.isin(self._all.host, numbers)
        if not service.system:
            own = self._all[is_own & (self._all.outcome != Outcome.REFUSED)]
            labels = {
                "service_name": service.name,
                "k8s_namespace_name": self._namespace,
                "span_kind": "SPAN_KIND_SERVER",
            }
            for status, rows in (
                ("UNSET", is_served := own.outcome == Outcome.SERVED),
                ("ERROR", ~is_served),
            ):
                by_status = labels | {"status_code": f"STATUS_CODE_{status}"}
                yield self._counter(
                    "traces_span_metrics_calls_total", by_status, scrapes, own.ended[rows]
                )
            name = "traces_span_metrics_duration_milliseconds"
            yield from self._histogram(
                name, labels, scrapes, own.ended, own.ended - own.began, SPAN_BOUNDS
            )
        callers = np.array(["", *(owner.name for owner, _ in self._owners)])[self._caller]
        for caller in filter(None, np.unique(callers[is_own]).tolist()):
            calls = self._all[is_own & (callers == caller)]
            labels = {
                "client": caller,
                "server": service.name,
                "connection_type": "database" if service.system else "",
            }
            labels |= {f"{end}_k8s_namespace_name": self._namespace for end in ("client", "server")}
            yield self._counter(
                "traces_service_graph_request_total", labels, scrapes, calls.answered
            )
            failed = calls.answered[calls.answer != Outcome.SERVED]
            yield self._counter(
                "traces_service_graph_request_failed_total", labels, scrapes, failed
            )
            took = calls.answered - calls.sent
            yield self._counter(
                "traces_service_graph_request_client_seconds_sum",
                labels,
                scrapes,
                calls.answered,
                took,
            )
