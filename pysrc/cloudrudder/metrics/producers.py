"""Who counts requests, and under which names. A producer's name is in collected folders."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cloudrudder.metrics import cluster
from cloudrudder.metrics.queries import Query, RequestRate
from cloudrudder.traces.requests.entries import HEALTH_CHECK
from cloudrudder.traces.stores.store import as_literal

Labels = tuple[str, ...]
"""Those that may hold one thing, the most trusted first."""


@dataclass(frozen=True)
class Producer:
    name: str
    counter: str
    histogram: str
    """Without `_sum` or `_bucket`."""
    unit: float
    """Of the histogram, in seconds."""
    labels: Mapping[str, Labels]
    """For `service`, and for whichever it has of `namespace`, `workload`, `pod`, `caller` and
    `caller namespace`."""
    where: str = ""
    failed: tuple[str, ...] = ()
    """Matchers, of which a failed request has any."""
    failed_counter: str = ""
    given_up: tuple[str, ...] = ()
    """Matchers, of which a call has any whose caller did not wait for the answer."""
    operation: str = ""
    """The label by which health checks are left out."""
    is_of_spans: bool = False
    """Then it may have seen only those that were sampled."""
    is_at_caller: bool = False
    """It times calls as their callers do, and tells nothing else of a service."""
    namespace: tuple[str, bool] = ("k8s_namespace_name", True)
    """The label to select by, and whether a series may lack it."""
    stands_in_for: str = ""
    """It is only asked where that producer has nothing."""

    @property
    def queries(self) -> dict[str, Query]:
        """By the name of the fact."""
        service, total = self._by("namespace", "service", "workload"), f"{self.histogram}_sum"
        pod, edge = service + self._by("pod"), service + self._by("caller", "caller namespace")
        found = {}
        if "caller" in self.labels:
            found["calls"] = self._query(self.counter, edge)
        if self.given_up:
            found["calls given up"] = self._query(self.counter, edge, self.given_up)
        if self.is_at_caller:
            found["call seconds"] = self._query(total, edge)
            if self.failed_counter:
                found["calls failed"] = self._query(self.failed_counter, edge)
        else:
            found |= {
                "requests": self._query(self.counter, pod),
                "failed": self._query(self.failed_counter or self.counter, pod, self.failed),
                "seconds": self._query(total, pod),
                "buckets": self._query(f"{self.histogram}_bucket", (*service, "le")),
            }
        return {f"{self.name}: {fact}": query for fact, query in found.items()}

    @property
    def counting_fact(self) -> str:
        return f"{self.name}: {'calls' if self.is_at_caller else 'requests'}"

    def _by(self, *things: str) -> Labels:
        return tuple(label for thing in things for label in self.labels.get(thing, ()))

    def _query(self, metric: str, by: Labels, any_of: tuple[str, ...] = ()) -> Query:
        checks = as_literal(f"(?i).*({HEALTH_CHECK.pattern}).*")
        common = [self.where, f"{self.operation}!~{checks}" if self.operation else ""]
        where = tuple(",".join(filter(None, [*common, own])) for own in any_of or ("",))
        naming = _SDK_SERVICE if _SDK_SERVICE in self.labels.values() else ()
        return RequestRate(metric, tuple(dict.fromkeys(by)), where, *self.namespace, naming)


def _istio_end(side: str) -> Labels:
    return f"{side}_canonical_service", f"{side}_app", f"{side}_workload"


_GRPC_FAILED = '=~"2|4|8|12|13|14|15"'
"""The codes that are the server's fault."""
_ISTIO_SERVICE = {
    "service": (*_istio_end("destination"), "destination_service_name", "destination_service"),
    "namespace": ("destination_workload_namespace",),
    "workload": ("destination_workload",),
}
_ISTIO_CALLER = {"caller": _istio_end("source"), "caller namespace": ("source_workload_namespace",)}
_ISTIO = Producer(
    "Istio",
    "istio_requests_total",
    "istio_request_duration_milliseconds",
    1e-3,
    _ISTIO_SERVICE | _ISTIO_CALLER | {"pod": ("pod", "kubernetes_pod_name", "pod_name")},
    'reporter="destination"',
    # A failed gRPC call has the status 200.
    ('response_code=~"5..|429|0"', f"grpc_response_status{_GRPC_FAILED}"),
    given_up=('response_code=~"0|504"', 'grpc_response_status="4"'),
    namespace=("destination_workload_namespace", False),
)
_ISTIO_ELSEWHERE = replace(_ISTIO, labels=_ISTIO_SERVICE | _ISTIO_CALLER)
"""The pod that reports these is not the one that serves."""

_SDK_SERVICE = ("service_name", "exported_job", "job", "app_kubernetes_io_name", "app")
_SDK_NAMESPACE = ("k8s_namespace_name", "namespace")
_SDK_POD = ("k8s_pod_name", "service_instance_id", "exported_instance", "pod", "instance")
_TIMEOUT_ERROR = 'error_type=~"(?i).*(timeout|timedout|deadline).*|504"'


def _server(name: str, histogram: str, unit: float, failed: str, operation: str) -> Producer:
    labels = {"service": _SDK_SERVICE, "namespace": _SDK_NAMESPACE, "pod": _SDK_POD}
    return Producer(
        name, f"{histogram}_count", histogram, unit, labels, "", (failed,), operation=operation
    )


def _client(
    name: str, histogram: str, unit: float, peer: Labels, given_up: str = _TIMEOUT_ERROR
) -> Producer:
    labels = {"service": peer, "caller": _SDK_SERVICE, "caller namespace": _SDK_NAMESPACE}
    return Producer(
        name, f"{histogram}_count", histogram, unit, labels, given_up=(given_up,), is_at_caller=True
    )


def _spans(name: str, counter: str, histogram: str, unit: float, service: str) -> Producer:
    return Producer(
        name,
        counter,
        histogram,
        unit,
        {"service": (service,), "namespace": ("k8s_namespace_name",), "pod": ("k8s_pod_name",)},
        'span_kind=~"SPAN_KIND_(SERVER|CONSUMER)"',
        ('status_code="STATUS_CODE_ERROR"', 'otel_status_code="ERROR"'),
        operation="span_name",
        is_of_spans=True,
    )


_GRAPH = "traces_service_graph_request"
_SERVICE_GRAPH = Producer(
    "the service graph",
    f"{_GRAPH}_total",
    f"{_GRAPH}_server_seconds",
    1.0,
    {
        "service": ("server",),
        "namespace": ("server_k8s_namespace_name",),
        "caller": ("client",),
        "caller namespace": ("client_k8s_namespace_name",),
    },
    # Those others have no server's span to be timed by.
    'connection_type!="database"',
    failed_counter=f"{_GRAPH}_failed_total",
    is_of_spans=True,
    namespace=("server_k8s_namespace_name", True),
)
_HTTP_FAILED = '=~"5..|429"'
_RPC_FAILED = (
    'rpc_response_status_code=~"UNKNOWN|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|UNIMPLEMENTED'
    '|INTERNAL|UNAVAILABLE|DATA_LOSS"'
)
_PEER = ("peer_service", "server_address", "net_peer_name")

PRODUCERS = (
    _ISTIO,
    replace(_ISTIO_ELSEWHERE, name="Istio's waypoints", where='reporter="waypoint"'),
    _server(
        "OpenTelemetry's HTTP metrics",
        "http_server_request_duration_seconds",
        1.0,
        f"http_response_status_code{_HTTP_FAILED}",
        "http_route",
    ),
    _server(
        "OpenTelemetry's older HTTP metrics",
        "http_server_duration_milliseconds",
        1e-3,
        f"http_status_code{_HTTP_FAILED}",
        "http_route",
    ),
    _server(
        "OpenTelemetry's RPC metrics",
        "rpc_server_call_duration_seconds",
        1.0,
        _RPC_FAILED,
        "rpc_method",
    ),
    _server(
        "OpenTelemetry's older RPC metrics",
        "rpc_server_duration_milliseconds",
        1e-3,
        f"rpc_grpc_status_code{_GRPC_FAILED}",
        "rpc_service",
    ),
    *(
        _spans(
            f"span metrics{named} in {unit}",
            f"{prefix}calls_total",
            f"{prefix}duration_{unit}",
            seconds,
            "service_name",
        )
        for named, prefix in (("", "traces_span_metrics_"), (" without a prefix", ""))
        for unit, seconds in (("milliseconds", 1e-3), ("seconds", 1.0))
    ),
    _spans(
        "Tempo's span metrics",
        "traces_spanmetrics_calls_total",
        "traces_spanmetrics_latency",
        1.0,
        "service",
    ),
    _SERVICE_GRAPH,
    replace(
        _ISTIO_ELSEWHERE, name="Istio's callers", where='reporter="source"', stands_in_for="Istio"
    ),
    replace(
        _ISTIO_ELSEWHERE,
        name="Istio's calls",
        where='reporter="source"',
        is_at_caller=True,
        namespace=("source_workload_namespace", False),
    ),
    _client("OpenTelemetry's HTTP calls", "http_client_request_duration_seconds", 1.0, _PEER),
    _client("OpenTelemetry's older HTTP calls", "http_client_duration_milliseconds", 1e-3, _PEER),
    _client("OpenTelemetry's RPC calls", "rpc_client_call_duration_seconds", 1.0, _PEER),
    _client(
        "OpenTelemetry's older RPC calls",
        "rpc_client_duration_milliseconds",
        1e-3,
        _PEER,
        'rpc_grpc_status_code="4"',
    ),
    _client(
        "OpenTelemetry's database calls",
        "db_client_operation_duration_seconds",
        1.0,
        (*_PEER, "db_system_name"),
    ),
    replace(
        _SERVICE_GRAPH,
        name="the service graph's calls",
        histogram=f"{_GRAPH}_client_seconds",
        where="",
        is_at_caller=True,
        namespace=("client_k8s_namespace_name", True),
    ),
)
"""Of several that count a service's requests alike, the first is taken."""
QUERIES = cluster.QUERIES | {fact: q for one in PRODUCERS for fact, q in one.queries.items()}
"""Of every fact."""


def is_activity(fact: str) -> bool:
    """Without any such fact, the others are of no use."""
    return fact == "cpu" or fact.endswith(": requests")
