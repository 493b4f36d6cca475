"""OpenTelemetry's histograms of requests and calls, from every span, sampled or not.

Each process counts in a file of its own under `PROMETHEUS_MULTIPROC_DIR`, which `exporter` adds up.
"""

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.trace import SpanKind
from prometheus_client import Histogram

from .lifetime import Settings

_HTTP_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
_DATABASE_BOUNDS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10)
_REPLICA, _STATUS = ("service_name", "namespace", "pod"), "http_response_status_code"

_REQUESTS = Histogram(
    "http_server_request_duration_seconds",
    "Duration of HTTP server requests.",
    (*_REPLICA, "http_route", _STATUS),
    buckets=_HTTP_BOUNDS,
)
_CALLS = Histogram(
    "http_client_request_duration_seconds",
    "Duration of HTTP client requests.",
    (*_REPLICA, "server_address", _STATUS),
    buckets=_HTTP_BOUNDS,
)
_QUERIES = Histogram(
    "db_client_operation_duration_seconds",
    "Duration of database client operations.",
    (*_REPLICA, "server_address"),
    buckets=_DATABASE_BOUNDS,
)


class RequestMetrics(SpanProcessor):
    def __init__(self, settings: Settings) -> None:
        self._replica = settings["service"], settings["namespace"], settings["name"]
        self._callee = settings.get("callee")

    def on_end(self, span: ReadableSpan) -> None:
        assert span.start_time
        assert span.end_time
        seconds, said = (span.end_time - span.start_time) / 1e9, span.attributes or {}
        status = said.get("http.response.status_code") or said.get("http.status_code", "")
        if span.kind == SpanKind.SERVER:
            _, _, route = span.name.partition(" ")
            _REQUESTS.labels(*self._replica, route, status).observe(seconds)
        elif "db.statement" in said:
            _QUERIES.labels(*self._replica, self._callee).observe(seconds)
        elif span.name != "connect":  # SQLAlchemy's wait for its pool, which is no call
            _CALLS.labels(*self._replica, self._callee, status).observe(seconds)
