"""What the attributes of OpenTelemetry and the tags of Jaeger say about a span."""

import math
import re
from collections.abc import Mapping
from typing import Any

from cloudrudder.traces.builder import BadRecord
from cloudrudder.traces.formats.addresses import is_loopback, split_port
from cloudrudder.traces.namespaces import in_namespace
from cloudrudder.traces.replicas import Process
from cloudrudder.traces.spans import UNKNOWN_SERVICE, Kind, Role, Whereabouts
from cloudrudder.traces.statuses import status_of

Attributes = Mapping[str, Any]

ROLE_KEY = "cloudrudder.role"
"""In the files that we write."""
NODE_KEY = "k8s.node.name"
URL_KEYS = frozenset(("http.url", "url.full"))
TELLING_URL = re.compile(rb"-shadow|wss?:")
"""Any other URL says nothing, and readers may drop it, since it differs from span to span."""

_NAMESPACE_KEYS = ("service.namespace", "k8s.namespace.name")
_MACHINE_KEYS = ("host.name", "hostname", "k8s.pod.ip", "ip")
_POD_KEYS, _WORKER_KEYS = ("k8s.pod.ip", "k8s.pod.uid"), ("process.pid", "client-uuid")
_IDENTITY_KEYS = (
    "service.name",
    "k8s.pod.name",
    "service.instance.id",
    "k8s.cluster.name",
    "container.id",
)
_PEER_KEYS = (
    *("service.peer.name", "peer.service", "server.address", "net.peer.name"),
    *("db.system.name", "db.system", "upstream_cluster"),
)

_HOST_KEYS = ("server.address", "net.host.name", "http.host")
_AUTHORITY_KEYS = (*_HOST_KEYS, *URL_KEYS)
_PORT_KEYS = ("network.local.port", "net.host.port")
_STATUS_KEYS = ("http.response.status_code", "http.status_code")
_GRPC_KEYS = (
    "rpc.response.status_code",
    "rpc.grpc.status_code",
    "grpc.status_code",
    "rpc.connect_rpc.error_code",
)
_ERROR_KEYS = ("error", "error.type", "otel.status_code", "otel.status_description")
_STREAM_WORDS = {
    **dict.fromkeys(("url.scheme", "http.scheme"), re.compile("^wss?$")),
    **dict.fromkeys(URL_KEYS, re.compile("^wss?:")),
    **dict.fromkeys(
        ("network.protocol.name", "http.request.header.upgrade", "http.response.header.upgrade"),
        re.compile("websocket", re.IGNORECASE),
    ),
    **dict.fromkeys(
        ("http.response.header.content-type", "http.response.header.content_type"),
        re.compile("text/event-stream", re.IGNORECASE),
    ),
    **dict.fromkeys(("rpc.grpc.kind", "grpc.method_type"), re.compile("stream", re.IGNORECASE)),
}
_COUNT_KEY = "SampleRate"
"""Honeycomb's number of requests that one stands for."""
_PERCENT_KEYS = ("_MS.sampleRate", "microsoft.sample_rate")
_APPLICATION_INSIGHTS_KEY = "cloud_RoleName"
_ISTIO_KEYS = ("istio.mesh_id", "istio.canonical_service")
_SHARED_SAMPLING_KEYS = frozenset(
    (_COUNT_KEY, *_PERCENT_KEYS, _APPLICATION_INSIGHTS_KEY, *_ISTIO_KEYS)
)
_SAMPLING_KEYS = _SHARED_SAMPLING_KEYS | {"w3c.tracestate", "sampler.type", "itemCount", "node_id"}
SPAN_KEYS = _SAMPLING_KEYS | {
    *(*_PEER_KEYS, *_HOST_KEYS, *_PORT_KEYS, *_STATUS_KEYS, *_GRPC_KEYS, *_ERROR_KEYS),
    *(*_STREAM_WORDS, ROLE_KEY, "server.port", "response_flags", "sampler.param"),
}
"""All that is read of a span's own attributes."""
RESOURCE_KEYS = _SHARED_SAMPLING_KEYS | {
    *(*_IDENTITY_KEYS, *_NAMESPACE_KEYS, *_MACHINE_KEYS, *_POD_KEYS, *_WORKER_KEYS),
    *(*_PORT_KEYS, "k8s.deployment.name", "k8s.statefulset.name", NODE_KEY),
}
"""And of its resource."""
_STREAMING_METHOD = re.compile(
    r"\.\w+/(EventStream|SyncFlags|StreamingPull|(Stream|Delta)AggregatedResources)$"
    r"|grpc\.health\.v1\.Health/Watch$"
)
"""No convention marks a streaming call. These are flagd's, Pub/Sub's, Envoy's and gRPC's own."""
_SHADOW = re.compile(r"([a-z]+://)?[^/?]*-shadow(:\d+)?([/?]|$)")
_ZIPKIN_PORT = "9411"
"""Some exporters give the collector's port as their own."""
_THRESHOLD = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-fA-F]{1,14})(?:[;,]|$)")


def _first(attributes: Attributes, keys: tuple[str, ...]) -> str:
    for key in keys:
        if value := attributes.get(key):
            return str(value)
    return ""


def chosen(column: str, resource: Attributes, span: Attributes, fields: Mapping[str, str]) -> str:
    """The attribute that the user names for a column."""
    key = fields[column]
    value = span.get(key, resource.get(key))
    if value is None:
        raise BadRecord(f"no attribute {key!r}, which --field {column} names")
    return str(value)


def process_of(resource: Attributes) -> tuple[str, Process]:
    """With its service, in its namespace."""
    service, pod, instance, cluster, container = (
        str(resource.get(key) or "") for key in _IDENTITY_KEYS
    )
    host, container = _first(resource, _MACHINE_KEYS), container[:12]
    # A collector may give all pods of a node the node's name as their host's.
    unnamed_pod = "" if pod else _first(resource, _POD_KEYS)
    marks = cluster, unnamed_pod, container if instance and not pod else ""
    worker = _first(resource, _WORKER_KEYS)
    if pod and instance != pod:
        worker = worker or instance
    return (
        in_namespace(service or UNKNOWN_SERVICE, _first(resource, _NAMESPACE_KEYS)),
        Process(pod, instance, host or unnamed_pod or container, marks, worker),
    )


def istio_pod(span: Attributes) -> str:
    return _istio_node(span)[1]


def _istio_node(span: Attributes) -> tuple[str, str, str]:
    """Istio's spans name their pod as `sidecar~ADDRESS~POD.NAMESPACE~DOMAIN`."""
    parts = str(span.get("node_id", "")).split("~")
    return (parts[1], *parts[2].rpartition(".")[::2]) if len(parts) == 4 else ("", "", "")


def whereabouts(resource: Attributes, server_span: Attributes) -> Whereabouts:
    node_address, _, node_namespace = _istio_node(server_span)
    address = _first(resource, ("k8s.pod.ip", "ip")) or node_address
    host, host_port = split_port(_first(server_span, _HOST_KEYS))
    host_port = host_port or _first(server_span, ("server.port",))
    port = _first(server_span, _PORT_KEYS) or _first(resource, _PORT_KEYS)
    port = "" if port == _ZIPKIN_PORT else port
    # A caller that dials the replica itself says where it is, and nothing of its service.
    if host and (host == address or host.replace(".", "").isdigit() or ":" in host):
        if address in ("", host):
            port = port or host_port
        address, host, host_port = address or host, "", ""
    deployment = _first(resource, ("k8s.deployment.name",))
    stateful_set = "" if deployment else _first(resource, ("k8s.statefulset.name",))
    return Whereabouts(
        "" if is_loopback(address) and not port else address,
        port,
        host,
        host_port,
        namespace=_first(resource, ("k8s.namespace.name",)) or node_namespace,
        workload=deployment or stateful_set,
        workload_kind="StatefulSet" if stateful_set else "",
        node=_first(resource, (NODE_KEY,)),
    )


def operation_name(name: object, span: Attributes, fields: Mapping[str, str]) -> str:
    return str(span.get(fields.get("operation", "")) or name or "")


def peer_name(span: Attributes) -> str:
    return _first(span, _PEER_KEYS)


def status(span: Attributes, error: str | None) -> int:
    """`error` is the message of the span's own status, if that is an error."""
    if not span:
        return status_of(error=error)
    is_marked = span.get("error") in (True, "true") or span.get("otel.status_code") == "ERROR"
    if is_marked or error is not None or span.get("error.type"):
        texts = error, span.get("error.type"), span.get("otel.status_description")
        error = " ".join(str(text) for text in texts if text)
    flags = str(span.get("response_flags", ""))
    return status_of(_first(span, _STATUS_KEYS), _first(span, _GRPC_KEYS), flags, error)


def role(span: Attributes, operation: str, kind: int, service: str) -> Role:
    if ROLE_KEY in span:
        return Role[str(span[ROLE_KEY]).upper()]
    code = _first(span, _STATUS_KEYS)
    if code == "101" or _STREAMING_METHOD.search(operation):
        return Role.STREAM
    # A WebSocket that was refused is a request like any other.
    if not code.startswith("4"):
        for key in _STREAM_WORDS.keys() & span.keys():
            if _STREAM_WORDS[key].search(str(span[key])):
                return Role.STREAM
    if kind == Kind.SERVER:
        # Envoy adds this to a copy's authority. A service may also be named so.
        for key in _AUTHORITY_KEYS:
            if key in span and _SHADOW.match(str(span[key])) and "shadow" not in service.lower():
                return Role.MIRROR
    elif operation == "mirror" and "upstream_cluster" in span:
        return Role.MIRROR
    return Role.REQUEST


def keep_probability(resource: Attributes, span: Attributes, trace_state: object) -> float:
    """1 if nothing says that the trace was sampled; NaN if it was, at an unknown rate."""
    is_silent = _SAMPLING_KEYS.isdisjoint(span) and _SHARED_SAMPLING_KEYS.isdisjoint(resource)
    if is_silent and not trace_state:
        return 1.0
    said = {**resource, **span}
    if stated := _stated_probabilities(said, trace_state or span.get("w3c.tracestate")):
        # A later sampler states the product of its own probability and those before it.
        return min(stated) if all(0 < one <= 1 for one in stated) else math.nan
    if (sampler := span.get("sampler.type")) is not None:
        return 1.0 if sampler == "const" else math.nan
    # Istio keeps 1% unless it is told otherwise, and its spans do not say which.
    is_istio = any(key in said for key in _ISTIO_KEYS) or any(_istio_node(span))
    return math.nan if is_istio else 1.0


def _stated_probabilities(said: Attributes, trace_state: object) -> list[float]:
    stated = []
    if trace_state and (threshold := _THRESHOLD.search(str(trace_state))):
        stated.append(1 - int(threshold[1].ljust(14, "0"), 16) / 2**56)
    elif said.get("sampler.type") == "probabilistic":
        stated.append(_number(said.get("sampler.param")))
    if count := _number(said.get(_COUNT_KEY) or 0):
        stated.append(1 / count)
    # Outside Application Insights' own rows, an `itemCount` is as likely that of a shopping cart.
    if _APPLICATION_INSIGHTS_KEY in said and (count := _number(said.get("itemCount") or 0)):
        stated.append(1 / count)
    return stated + [_number(said[key]) / 100 for key in _PERCENT_KEYS if said.get(key)]


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
