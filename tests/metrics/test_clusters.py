"""Fits to the metrics of one service, through what happens in a cluster. Each has a closed form."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import lognorm

import cloudrudder as cr
from benchmarks.reference.monitoring import ISTIO_BOUNDS, SPAN_BOUNDS
from benchmarks.reference.prometheus import Samples
from cloudrudder.metrics.requests import Histogram
from cloudrudder.model.fit.from_metrics.histograms import Percentiles
from cloudrudder.model.fit.from_metrics.loads import find_loads
from cloudrudder.model.fit.from_metrics.processors import service_work
from tests.metrics.exporters import CPU, END, TIMES, counter, cpu, histogram, resources

LOAD = np.select([TIMES < END - 7200, TIMES < END - 3600], [20.0, 30.0], 40.0)
IS_LATE, ALWAYS = TIMES >= END - 3600, np.ones(len(TIMES), bool)
WORK, LATENCY, SIGMA = 0.01, 0.04, 0.5


def times_of(mean, sigma=SIGMA):
    return lognorm(sigma, scale=mean * np.exp(-(sigma**2) / 2))


def pod(space, name, rate=LOAD, work=WORK, idle=0, latency=LATENCY, there=ALWAYS, code="200"):
    """Rates, work and latency may change from scrape to scrape."""

    def counted(metric, rates, **labels):
        sums = np.cumsum(15 * rates * there)
        return Samples(
            metric, {"namespace": space, "pod": name} | labels, TIMES[there], sums[there]
        )

    mesh = {
        "reporter": "destination",
        "source_workload": "gateway",
        "destination_workload": "api",
        "destination_workload_namespace": space,
        "response_code": code,
    }
    duration, shares = "istio_request_duration_milliseconds", times_of(1000 * latency).cdf
    return [
        counted(CPU, idle + work * rate, container="app"),
        counted("istio_requests_total", rate, **mesh),
        counted(f"{duration}_sum", 1000 * latency * rate, **mesh),
        *(
            counted(f"{duration}_bucket", shares(float(le)) * rate, le=str(le), **mesh)
            for le in (*ISTIO_BOUNDS[2:9], "+Inf")
        ),
        *resources(space, name, "app", "limits", cpu=2),
    ]


A, B, NEW = "api-7d9f8b6c5d-x2x9k", "api-7d9f8b6c5d-q4q7z", "api-5c6b7f9d8f-m5m8w"
SPANS = {"service_name": "api", "k8s_namespace_name": "sampled", "span_kind": "SPAN_KIND_SERVER"}


@pytest.fixture(scope="module")
def fit(prometheus_with):
    is_incident = abs(TIMES - (END - 5400)) < 200
    url = prometheus_with(
        [
            *pod("steady", A),
            *pod("idle", A, idle=0.2),
            *pod("deploy", A, work=2 * WORK, there=~IS_LATE),
            *pod("deploy", NEW, there=IS_LATE),
            *pod("scaled", A, rate=np.where(IS_LATE, LOAD / 2, LOAD)),
            *pod("scaled", B, rate=LOAD / 2, there=IS_LATE),
            *pod("failing", A, rate=LOAD / 2),
            *pod("failing", B, rate=LOAD / 2, work=WORK / 20, latency=0.001, code="503"),
            *pod("sidecar", A),
            cpu("sidecar", A, 0.15, "istio-proxy"),
            *resources("sidecar", A, "istio-proxy", "limits", cpu=0.3),
            *pod("incident", A, latency=np.where(is_incident, 20 * LATENCY, LATENCY)),
            *pod("cliff", A, latency=np.where(IS_LATE, 2 * LATENCY, LATENCY)),
            cpu("sampled", A, 1.5),
            counter("traces_span_metrics_calls_total", 0.4, **SPANS),
            *histogram("traces_span_metrics_duration_milliseconds", 0.4, 40, {"50": 0.7}, **SPANS),
            cpu("untimed", A, 1.5),
        ]
    )
    period = {"since": str(END - 3 * 3600), "until": str(END)}

    def fitted(namespace, *, back_test=False, **options):
        metrics = cr.read_metrics(url, namespace=namespace, **period)
        return cr.fit(metrics=metrics, back_test=back_test, **options)

    return fitted


def said(model):
    return "\n".join(model.recording.warnings)


def test_the_model_has_the_busiest_rate_the_work_and_the_limit(fit):
    model = fit("steady", back_test=True)
    today = model.predict()
    assert today.rate == pytest.approx(40, rel=0.005)
    assert today.replicas[A].cores == 2
    assert today.replicas[A].processor_utilization == pytest.approx(40 * WORK / 2, rel=0.02)
    assert today.latency.mean == pytest.approx(LATENCY, rel=0.03)
    # A straight line between the bounds of 50 and 100 ms would give 90 ms.
    assert today.latency.p95 == pytest.approx(times_of(LATENCY).ppf(0.95), rel=0.05)
    assert model.recording.history.processor_shares == {"api": pytest.approx(0.25, abs=0.02)}
    assert model.recording.history.test.holds
    assert "from metrics alone" in said(model)


@pytest.mark.parametrize("namespace", ["idle", "deploy", "scaled", "failing", "sidecar"])
def test_the_work_is_that_of_todays_requests_alone(fit, namespace):
    assert service_work(fit(namespace).application, "api") == pytest.approx(WORK, rel=0.03)


def test_what_a_pod_uses_when_idle_is_not_there_for_requests(fit):
    model = fit("idle")
    for cores in (2, 1):
        own = model.predict(cores={A: cores}).replicas[A]
        assert own.cores == pytest.approx(cores)
        assert own.processor_utilization == pytest.approx((0.2 + 40 * WORK) / cores, rel=0.02)
    assert not model.predict(1.9 / WORK).stable


@pytest.mark.parametrize(("namespace", "pods"), [("deploy", {NEW}), ("scaled", {A, B})])
def test_the_replicas_are_todays_pods(fit, namespace, pods):
    assert {one.name for one in fit(namespace).application.replicas} == pods


def test_a_pod_that_fails_at_once_is_not_taken_for_a_fast_one(fit):
    model = fit("failing")
    assert model.predict().failed == pytest.approx(0.5, abs=0.03)
    assert model.predict(weights={A: 1, B: 0}).failed == pytest.approx(0, abs=0.01)


def test_a_sidecars_limit_bounds_the_capacity(fit):
    model = fit("sidecar", cores={"api": 2})
    assert "A sidecar of api would reach its processor limit" in said(model)
    assert cr.capacity(model, "p95=1s").max_rate < 80


def test_an_incident_is_not_taken_for_a_limit(fit):
    model = fit("incident")
    assert not model.application.semaphores
    assert model.predict("1.3x").latency.mean < 1.15 * LATENCY


def test_busy_hours_that_the_quiet_ones_do_not_foretell_fail_the_back_test(fit):
    model = fit("cliff", back_test=True)
    test = model.recording.history.test
    assert not test.holds
    assert [one.is_quiet for one in test.loads] == [True, True, False]
    assert test.loads[-1].measured == pytest.approx(2 * test.loads[-1].predicted, rel=0.15)
    assert model.recording.warnings[0].startswith("Back-test")
    assert model.predict().latency.mean == pytest.approx(2 * LATENCY, rel=0.15)


@pytest.mark.parametrize(
    ("namespace", "options", "message"),
    [
        ("sampled", {}, "They seem to be a sample"),
        ("untimed", {}, "nothing there times requests"),
        ("steady", {"entry": "apj"}, "api"),
        ("steady", {"workers": {"apj": 3}}, "api"),
        ("steady", {"workload": {"api": "none"}}, "no processor use for any of api"),
        ("steady", {"correct": True}, "Only a fit to traces"),
    ],
)
def test_what_cannot_be_fitted_is_refused(fit, namespace, options, message):
    with pytest.raises(cr.InputError, match=message):
        fit(namespace, **options)


@given(
    st.floats(0.015, 1),
    st.floats(0.5, 1),
    st.floats(0.7, 1.4),
    st.sampled_from([ISTIO_BOUNDS, SPAN_BOUNDS]),
)
def test_a_simulation_bent_to_a_histogram_has_its_p95(mean, sigma, off, bounds):
    truth, bounds = times_of(mean, sigma), np.append(bounds, np.inf) / 1000
    counts = 1e6 * truth.cdf(bounds)[:, None]
    percentiles = Percentiles.of(Histogram(bounds, counts), np.array([True]), mean)
    simulated = times_of(off * mean, sigma / off).ppf(np.linspace(0, 1, 20_001)[1:-1])
    p95 = np.quantile(percentiles.bent(simulated, simulated), 0.95)
    assert p95 == pytest.approx(truth.ppf(0.95), rel=0.1)


@given(st.floats(2, 500), st.integers(0, 1000))
def test_the_noise_of_a_level_load_is_neither_a_peak_nor_a_range(rate, seed):
    rates = np.random.default_rng(seed).poisson(60 * rate, 240) / 60
    loads = find_loads(60.0 * np.arange(241), rates, np.ones(240, bool))
    assert loads.peak == pytest.approx(rate, rel=0.03)
    assert not loads.has_range
