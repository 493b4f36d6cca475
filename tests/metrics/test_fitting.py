"""Fits from a real Prometheus, against the reference simulator's long runs."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import cloudrudder as cr
from benchmarks.metrics import RISING, sample
from benchmarks.reference.monitoring import Monitor
from benchmarks.reference.recording import EPOCH, as_attempts, write_traces
from benchmarks.reference.system import Application, Host, Peer, dependency, service
from benchmarks.reference.truth import SHORT_RUN

SECONDS, TRACED = 3600, 900
PERIOD = {"since": str(EPOCH + SECONDS - TRACED), "until": str(EPOCH + SECONDS)}


def shop(name, workers=float("inf"), **of_web):
    web = service("web", [Host("web-0", 1)], [0.004, 0.002], [[1]], **of_web)
    pods = [
        Host(f"api-{i}", 2, speed, delay=0.001, workers=workers) for i, speed in enumerate([1, 0.8])
    ]
    api = service("api", pods, [0.03, 0.02], [[2]])
    return Application(1, name, 30.0, [web, api, dependency("db", 0.05)], load=RISING)


APPLICATIONS = [
    shop("cores"),
    shop("connectors"),
    shop("workers", workers=3),
    shop("retries", peers={"api": Peer(timeout=0.3, attempts=2)}),
    shop("retrying-connectors", peers={"api": Peer(timeout=0.3, attempts=2)}),
]


@dataclass(frozen=True)
class Case:
    application: Application
    url: str
    folder: Path

    @property
    def traces(self):
        return self.folder / "sampled.json"

    def fit(self, file=None, **options):
        namespace = self.application.kind
        if file:
            return cr.fit(cr.read_traces(file), metrics=self.url, namespace=namespace, **options)
        metrics = cr.read_metrics(self.url, namespace=namespace, history=SECONDS, **PERIOD)
        return cr.fit(metrics=metrics, **options)


@pytest.fixture(scope="module")
def cases(reference, prometheus_with, tmp_path_factory):
    samples, folders = [], [tmp_path_factory.mktemp(one.kind) for one in APPLICATIONS]
    for application, folder in zip(APPLICATIONS, folders, strict=True):
        table = reference.attempts(application, SECONDS)
        kept = sample(table, 0.01, SECONDS - TRACED, application.seed)
        write_traces(application, as_attempts(kept), folder / "sampled.json")
        if application.kind == "cores":
            whole = sample(table, 1, SECONDS - 200, application.seed)
            write_traces(application, as_attempts(whole), folder / "whole.json")
        producer = "spans" if "connectors" in application.kind else "istio"
        samples += Monitor(application, table, application.kind, 30).samples(producer)
    url = prometheus_with(samples)
    return {
        one.kind: Case(one, url, folder) for one, folder in zip(APPLICATIONS, folders, strict=True)
    }


@pytest.fixture(scope="module")
def sampled(cases):
    return cases["cores"].fit(cases["cores"].traces)


def error_at(reference, case, model, rate):
    truth = reference.run(replace(case.application, rate=rate), SHORT_RUN)
    return model.predict(rate).latency.p95 / truth.p95 - 1


def test_a_hundredth_of_the_traces_gives_the_rate_the_cores_and_the_work(reference, cases, sampled):
    today = sampled.predict()
    assert today.rate == pytest.approx(30, rel=0.03)
    assert sampled.recording.sample_rate == pytest.approx(0.01, rel=0.2)
    for name, work in (("api-0", 0.05), ("api-1", 0.0625)):
        assert (today.replicas[name].cores, today.replicas[name].cores_source) == (2, "measured")
        assert today.replicas[name].processor_utilization == pytest.approx(7.5 * work, abs=0.02)
    assert abs(error_at(reference, cases["cores"], sampled, 45)) < 0.08


def test_the_quiet_hours_predict_the_busy_ones(reference, cases, sampled):
    test = sampled.recording.history.test
    busiest = test.loads[-1]
    truth = reference.run(replace(cases["cores"].application, rate=busiest.rate), SHORT_RUN).p95
    assert test.holds
    assert not busiest.is_quiet
    assert (busiest.measured, busiest.predicted) == pytest.approx((truth, truth), rel=0.08)


def test_whole_traces_take_their_cores_from_the_metrics(reference, cases):
    case = cases["cores"]
    model = case.fit(case.folder / "whole.json", back_test=False)
    assert model.recording.sample_rate == 1
    assert [one.cores for one in model.application.replicas] == pytest.approx([2, 2, 1], rel=0.1)
    assert abs(error_at(reference, case, model, 45)) < 0.1


@pytest.mark.parametrize("name", ["cores", "connectors"])
def test_metrics_alone_give_the_graph_and_the_latency(reference, cases, name):
    model = cases[name].fit(back_test=False)
    assert model.application.visits == pytest.approx({"web": 1, "api": 1}, abs=0.01)
    assert "db" in model.application.peers["api"]
    assert abs(error_at(reference, cases[name], model, 42)) < 0.15


@pytest.mark.parametrize("has_traces", [True, False])
def test_busy_hours_show_workers_that_a_sample_hides(reference, cases, has_traces):
    case = cases["workers"]
    model = case.fit(case.traces if has_traces else None, back_test=False)
    assert {one.workers.size for one in model.application.replicas if one.service == "api"} == {3}
    assert abs(error_at(reference, case, model, 38)) < 0.15


@pytest.mark.parametrize("name", ["retries", "retrying-connectors"])
def test_calls_that_are_given_up_show_retries(cases, name):
    policy = cases[name].fit(back_test=False).application.policies["web", "api"]
    assert (policy.timeout, policy.attempts) == (pytest.approx(0.3, rel=0.15), 2)


def test_a_stored_model_keeps_what_the_metrics_gave(sampled, tmp_path):
    sampled.save(tmp_path / "shop.model")
    loaded = cr.load(tmp_path / "shop.model")
    assert loaded.recording.history == sampled.recording.history
    assert loaded.predict("1.2x").latency == sampled.predict("1.2x").latency


def test_the_commands_go_from_a_url_to_a_plan(cases, cli):
    case = cases["cores"]
    source = [case.traces, "--metrics", case.url, "--namespace", "cores", "--history", "1h"]
    found = cli("inspect", *source, "--json").json
    assert found["rate"] == pytest.approx(30, rel=0.05)
    assert found["workloads"]["cores/api"]["cpu_limit"] == 4
    export = ["--scale", "api=2:4", "--export", "kubernetes", "--report", "plan.html"]
    plan = cli("optimize", *source, "--slo", "p95=400ms", *export)
    assert plan.code == 0, plan.err
    assert "namespace: cores" in plan.out
    assert "It got the busy hours right" in Path("plan.html").read_text("utf-8")


def test_a_collected_folder_is_a_source(cases, cli):
    cr.collect("shop", prometheus=cases["cores"].url, namespace="cores", history=SECONDS, **PERIOD)
    result = cli("predict", "shop", "--json")
    assert result.json["rate"] == pytest.approx(30, rel=0.03)
    assert "from metrics alone" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "one Prometheus as --metrics URL"),
        (["--metrics", "nowhere"], "neither a URL nor a folder"),
        (["--metrics", "nowhere", "--sample-rate", "0.1"], "--sample-rate is for reading traces"),
        (["example:two_backends", "--metrics", "nowhere"], "Give it to `cloudrudder fit`"),
    ],
)
def test_a_source_that_will_not_do_is_refused(cli, arguments, message):
    result = cli("predict", *arguments)
    assert result.code == 2
    assert message in result.err
