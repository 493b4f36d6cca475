"""Each producer's names and labels, as its documentation gives them, in a real Prometheus."""

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.metrics.calls import find_calls
from cloudrudder.metrics.producers import PRODUCERS
from cloudrudder.metrics.requests import Requests
from tests.metrics.exporters import HOUR, counter, cpu, histogram, istio

POD = "web-7d9c5b6f4d-x2x4z"
MS, S = (20, {"10": 0.25, "50": 0.75}), (0.02, {"0.01": 0.25, "0.05": 0.75})
"""A mean of 20 ms, with its buckets, in either unit."""


def sdk(name, unit, failed, check):
    labels = {"job": "shop/web", "instance": POD}
    yield from histogram(name, 9, *unit, **labels)
    yield from histogram(name, 1, *unit, **labels, **failed)
    yield from histogram(name, 50, *unit, **labels, **check)


def spans(calls, name, unit, service="service_name"):
    for rate, own in (
        (9, {}),
        (1, {"status_code": "STATUS_CODE_ERROR"}),
        (50, {"span_kind": "SPAN_KIND_CLIENT"}),
        (50, {"span_name": "GET /healthz"}),
    ):
        labels = {service: "web", "span_kind": "SPAN_KIND_SERVER", "span_name": "GET /"} | own
        yield from (counter(calls, rate, **labels), *histogram(name, rate, *unit, **labels))


def mesh(*reporters):
    for reporter in reporters:
        yield from istio("shop", "web", 7, reporter=reporter)
        yield from istio("shop", "web", 2, reporter=reporter, response_code="404")
        yield from istio("shop", "web", 0.5, reporter=reporter, response_code="503")
        yield from istio("shop", "web", 0.5, reporter=reporter, grpc_response_status="14")


def graph():
    edge, name = {"client": "gateway", "server": "web"}, "traces_service_graph_request"
    yield from (counter(f"{name}_total", 10, **edge), counter(f"{name}_failed_total", 1, **edge))
    yield from histogram(f"{name}_server_seconds", 10, *S, **edge)
    yield from histogram(f"{name}_client_seconds", 10, *S, **edge)


def client(name, unit, peer="server_address"):
    return histogram(name, 10, *unit, service_name="gateway", **{peer: "web"})


_ROUTE, _SPANS = {"http_route": "/healthz"}, "traces_span_metrics_"
SERVERS = {
    "Istio": mesh("destination", "source"),
    "Istio's waypoints": mesh("waypoint"),
    "Istio's callers": mesh("source"),
    "OpenTelemetry's HTTP metrics": sdk(
        "http_server_request_duration_seconds", S, {"http_response_status_code": "500"}, _ROUTE
    ),
    "OpenTelemetry's older HTTP metrics": sdk(
        "http_server_duration_milliseconds", MS, {"http_status_code": "429"}, _ROUTE
    ),
    "OpenTelemetry's RPC metrics": sdk(
        "rpc_server_call_duration_seconds",
        S,
        {"rpc_response_status_code": "UNAVAILABLE"},
        {"rpc_method": "grpc.health.v1.Health/Check"},
    ),
    "OpenTelemetry's older RPC metrics": sdk(
        "rpc_server_duration_milliseconds",
        MS,
        {"rpc_grpc_status_code": "14"},
        {"rpc_service": "grpc.health.v1.Health"},
    ),
    "span metrics in milliseconds": spans(
        f"{_SPANS}calls_total", f"{_SPANS}duration_milliseconds", MS
    ),
    "span metrics in seconds": spans(f"{_SPANS}calls_total", f"{_SPANS}duration_seconds", S),
    "span metrics without a prefix in milliseconds": spans(
        "calls_total", "duration_milliseconds", MS
    ),
    "span metrics without a prefix in seconds": spans("calls_total", "duration_seconds", S),
    "Tempo's span metrics": spans(
        "traces_spanmetrics_calls_total", "traces_spanmetrics_latency", S, "service"
    ),
    "the service graph": graph(),
}
CALLERS = {
    "Istio's calls": mesh("source"),
    "OpenTelemetry's HTTP calls": client("http_client_request_duration_seconds", S),
    "OpenTelemetry's older HTTP calls": client(
        "http_client_duration_milliseconds", MS, "net_peer_name"
    ),
    "OpenTelemetry's RPC calls": client("rpc_client_call_duration_seconds", S),
    "OpenTelemetry's older RPC calls": client("rpc_client_duration_milliseconds", MS),
    "OpenTelemetry's database calls": client("db_client_operation_duration_seconds", S),
    "the service graph's calls": graph(),
}
_HTTP = "http_server_request_duration_seconds"
OTHERS = {
    "two jobs": [
        one
        for job in ("kubernetes-pods", "otel")
        for one in histogram(_HTTP, 10, *S, service_name="web", pod=POD, job=job)
    ],
    "two spellings": [
        *istio("shop", "web", 4, shares={"1": 0.5}, pod="a"),
        *istio("shop", "web", 6, shares={"1.0": 0.25}, pod="b"),
    ],
    "two namespaces": [
        *histogram(_HTTP, 10, *S, app="web", namespace="shop", pod=POD),
        *histogram(_HTTP, 5, *S, app="web", namespace="staging", pod="web-5f6d7c8b9-zz2zz"),
    ],
}


@pytest.fixture(scope="module")
def read(prometheus_with):
    url = prometheus_with(
        one._replace(labels=one.labels | {"case": case})
        for case, samples in (SERVERS | CALLERS | OTHERS).items()
        for one in (cpu("shop", POD, 0.5), *samples)
    )
    return lambda case, **options: cr.read_metrics(url, label={"case": case}, **HOUR, **options)


def test_every_producer_has_a_case():
    assert {one.name for one in PRODUCERS} == SERVERS.keys() | CALLERS.keys()


@pytest.mark.parametrize("name", SERVERS)
def test_a_producer_gives_the_rate_the_failures_and_the_latency(read, name):
    metrics = read(name, namespace="shop")
    served = metrics.to_frame()[["rate", "failed", "latency"]].to_numpy()
    assert served == pytest.approx(np.tile([10, 0.1, 0.02], (120, 1)))
    requests = Requests.best(metrics.timeline, metrics.reports)
    assert requests.producer.name == name
    bounds, counts = requests.histogram
    assert bounds == pytest.approx([0.01, 0.05, np.inf])
    assert counts.sum(axis=1) == pytest.approx([9000, 27_000, 36_000])


@pytest.mark.parametrize("name", CALLERS)
def test_a_producer_gives_the_calls_as_their_caller_times_them(read, name):
    (calls,) = (one for one in find_calls(read(name).timeline) if one.producer.name == name)
    assert (calls.caller.name, calls.callee.name) == ("gateway", "web")
    assert (calls.rate, calls.present) == (pytest.approx(10), pytest.approx(0.2))


def test_istios_callers_are_not_asked_where_the_callees_report(read):
    assert [one.producer.name for one in read("Istio").reports] == ["Istio"]


def test_a_service_that_two_jobs_scrape_counts_once(read):
    metrics = read("two jobs")
    assert metrics.to_frame()["rate"].to_numpy() == pytest.approx(10)
    assert Requests.best(metrics.timeline, metrics.reports).histogram.counts[-1] == pytest.approx(
        300
    )


def test_a_bound_is_the_same_however_it_is_spelled(read):
    metrics = read("two spellings")
    bounds, counts = Requests.best(metrics.timeline, metrics.reports).histogram
    assert (bounds, counts[0]) == (pytest.approx([0.001, np.inf]), pytest.approx(30 * (2 + 1.5)))


def test_a_like_named_service_of_another_namespace_is_not_added(read):
    assert read("two namespaces", namespace="shop").to_frame()["rate"].to_numpy() == pytest.approx(
        10
    )
