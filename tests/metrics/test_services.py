"""Joining the services of traces to workloads, and what the counters say of their sampling."""

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.metrics.recordings import MetricsOptions
from tests.metrics.exporters import END, HOUR, TIMES, counter, cpu, istio
from tests.recording import EPOCH, SERVER, Span
from tests.writers import table

POD = "7d9f8b6c5d-x2x9k"


def span_metrics(namespace, service, rate):
    labels = {"service_name": service, "k8s_namespace_name": namespace}
    return counter("traces_span_metrics_calls_total", rate, span_kind="SPAN_KIND_SERVER", **labels)


@pytest.fixture(scope="module")
def url(prometheus_with):
    with_gap = TIMES[(TIMES < END - 3300) | (TIMES > END - 600)]
    return prometheus_with(
        [
            *(cpu(space, f"api-{POD}", 1) for space in ("prod", "staging", "after", "gap")),
            *istio("prod", "api", 50),
            *istio("staging", "api", 2),
            *istio("gap", "api", 50, times=with_gap),
            span_metrics("after", "api", 0.5),
            cpu("helm", f"shop-cart-{POD}", 1),
            *(cpu("helm", f"pay-{version}-{POD}", 1) for version in ("v1", "v2")),
        ]
    )


def traces(service="api", host="one", rate=0.5, end=END):
    starts = np.arange(end - 3600, end, 1 / rate) - EPOCH
    frame = table(
        [
            Span(n, n, 0, SERVER, service, host, "GET /", start, start + 0.02)
            for n, start in enumerate(starts.tolist(), 1)
        ]
    )
    return cr.read_traces(frame)


def applied(url, spans, namespace, workload=None):
    metrics = cr.read_metrics(url, namespace=namespace, **HOUR)
    return MetricsOptions(metrics, workload=workload).applied([spans])[2]


def workloads(counted, service):
    return [str(one) for one in counted.join.services[service].workloads]


def test_a_name_in_two_namespaces_is_refused_with_the_flags_that_settle_it(url):
    with pytest.raises(cr.InputError, match=r"could be any of.*prod/api.* or .*staging/api"):
        applied(url, traces(), ["prod", "staging"])
    counted = applied(url, traces(), ["prod", "staging"], {"api": "staging/api"})
    assert np.nanmean(counted.rate) == pytest.approx(2, rel=0.01)


def test_a_pod_in_the_traces_names_its_workload(url):
    counted = applied(url, traces("basket", f"shop-cart-{POD}"), "helm")
    assert workloads(counted, "basket") == ["helm/shop-cart"]


def test_a_release_before_the_name_is_passed_over(url):
    assert workloads(applied(url, traces("cart"), "helm"), "cart") == ["helm/shop-cart"]


def test_versions_are_not_guessed_to_be_one_service(url):
    with pytest.raises(cr.InputError, match="name several with commas"):
        applied(url, traces("pay"), "helm")
    counted = applied(url, traces("pay"), "helm", {"pay": "pay-v1,pay-v2"})
    assert workloads(counted, "pay") == ["helm/pay-v1", "helm/pay-v2"]


@pytest.mark.parametrize(
    ("service", "workload", "message"),
    [
        ("search", None, "no workload is named like.*The workloads are: .*helm/shop-cart"),
        ("cart", {"cart": "shop-crat"}, "shop-cart"),
        ("cart", {"crat": "shop-cart"}, "cart"),
    ],
)
def test_a_name_that_is_not_there_is_refused_with_those_that_are(url, service, workload, message):
    with pytest.raises(cr.InputError, match=message):
        applied(url, traces(service), "helm", workload)


@pytest.mark.parametrize("kept", [0.002, 0.01, 0.1])
def test_the_counters_give_the_sampling(url, kept):
    counted = applied(url, traces(rate=50 * kept), "prod")
    assert counted.spans.kept == pytest.approx(kept, rel=0.01)
    assert counted.spans.sampling_source == "measured"
    assert np.nanmean(counted.rate) == pytest.approx(50, rel=0.001)


def test_whole_traces_stay_whole(url):
    assert (applied(url, traces(rate=2), "staging").spans.kept == 1).all()


def test_counters_made_from_the_same_sample_prove_nothing(url):
    counted = applied(url, traces(), "after")
    assert not counted.is_verified
    assert not counted.spans.sampling_source


def test_more_traces_than_requests_are_of_another_system(url):
    with pytest.raises(cr.InputError, match="not of the same system"):
        applied(url, traces(rate=6), "staging")


@pytest.mark.parametrize(("namespace", "end"), [("gap", END), ("prod", END - 2700)])
def test_metrics_of_less_than_half_of_the_recording_are_refused(url, namespace, end):
    with pytest.raises(cr.InputError, match="cover less than half of the recording"):
        applied(url, traces(end=end), namespace)


def test_an_option_for_metrics_needs_metrics():
    with pytest.raises(cr.InputError, match="namespace.* is about metrics"):
        MetricsOptions(namespace="prod").applied([traces()])
