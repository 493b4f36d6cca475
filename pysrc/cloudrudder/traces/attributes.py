"""What the attributes of OpenTelemetry and the tags of Jaeger say about a span."""

import math
import re
from collections.abc import Mapping
from typing import Any

from cloudrudder.traces.builder import BadRecord

Attributes = Mapping[str, Any]

_REPLICA_KEYS = ("service.instance.id", "k8s.pod.name", "host.name", "hostname", "k8s.pod.ip", "ip")
_PEER_KEYS = ("peer.service", "server.address", "net.peer.name", "db.system", "upstream_cluster")
_THRESHOLD = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-fA-F]{1,14})(?:[;,]|$)")


def _first(attributes: Attributes, keys: tuple[str, ...]) -> str:
    for key in keys:
        if value := attributes.get(key):
            return str(value)
    return ""


def _chosen(column: str, resource: Attributes, span: Attributes, fields: Mapping[str, str]) -> str:
    key = fields[column]
    value = span.get(key, resource.get(key))
    if value is None:
        raise BadRecord(f"no attribute {key!r}, which --field {column} names")
    return str(value)


def service_name(resource: Attributes, span: Attributes, fields: Mapping[str, str]) -> str:
    if "service" in fields:
        return _chosen("service", resource, span, fields)
    return str(resource.get("service.name") or "unknown_service")


def replica_name(resource: Attributes, span: Attributes, fields: Mapping[str, str]) -> str:
    """Empty where nothing names the replica."""
    if "replica" in fields:
        return _chosen("replica", resource, span, fields)
    if name := _first(resource, _REPLICA_KEYS):
        return name
    # Istio's spans name their pod as `sidecar~ADDRESS~POD.NAMESPACE~DOMAIN`.
    parts = str(span.get("node_id", "")).split("~")
    return parts[2].rpartition(".")[0] if len(parts) == 4 else ""


def operation_name(name: object, span: Attributes, fields: Mapping[str, str]) -> str:
    return str(span.get(fields.get("operation", "")) or name or "")


def peer_name(span: Attributes) -> str:
    return _first(span, _PEER_KEYS)


def has_failed(span: Attributes) -> bool:
    status = str(span.get("http.response.status_code") or span.get("http.status_code") or "")
    return (
        span.get("error") in (True, "true")
        or span.get("otel.status_code") == "ERROR"
        or status.startswith("5")
    )


def keep_probability(span: Attributes, trace_state: object) -> float:
    """1 if nothing says that the trace was sampled; NaN if it was, at no fixed rate."""
    if trace_state and (threshold := _THRESHOLD.search(str(trace_state))):
        return 1 - int(threshold[1].ljust(14, "0"), 16) / 2**56
    sampler = span.get("sampler.type", "const")
    if sampler == "probabilistic":
        probability = float(span.get("sampler.param", math.nan))
        return probability if 0 < probability <= 1 else math.nan
    return 1.0 if sampler == "const" else math.nan
