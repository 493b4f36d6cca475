"""Processor limits and shared nodes, fitted to the independent reference simulator's traces."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cloudrudder as cr
from benchmarks.reference.system import Application, Host, service
from cloudrudder.model.fit.hosts import HostOptions, estimate_hosts
from cloudrudder.model.fit.replicas import fit_replicas
from cloudrudder.model.fit.survey import take_survey, usable_traffic
from cloudrudder.traces.spans import Whereabouts

LIMITED = Application(
    1, "", 12.5, [service("api", [Host("api-0", 4, limit=0.5)], [0.02], sigma=0.8)]
)


def on_one_node(cores, own=(2, 2, 2), requests=(1, 1, 1), **more):
    """It wants one core on average."""
    web, api, ads = (
        [Host(f"{name}-0", k, node="n", request=request)]
        for name, k, request in zip(("web", "api", "ads"), own, requests, strict=True)
    )
    services = [
        service("web", web, [0.01, 0.01], [[1, 2]], **more),
        service("api", api, [0.05], **more),
        service("ads", ads, [0.03], **more),
    ]
    return Application(2, "", 10.0, services, nodes={"n": cores})


@pytest.fixture(scope="module")
def record(reference, tmp_path_factory):
    def recorded(application, seconds=300):
        file = tmp_path_factory.mktemp("hosts") / "traces.json"
        return cr.read_traces(reference.record(application, seconds, file))

    return recorded


@pytest.fixture(scope="module")
def throttled(record):
    return record(LIMITED)


@pytest.fixture(scope="module")
def crowded(record):
    return record(on_one_node(2))


def fitted(spans, cpu_limit=None, nodes=None):
    survey = take_survey(usable_traffic(spans))
    given = HostOptions(None, None, cpu_limit, nodes).resolve(survey)
    return fit_replicas(survey, estimate_hosts(survey, given))


def on_clock(spans, clock):
    """`clock` maps nanoseconds since the start."""
    first = spans.start.min()
    start, end = (first + clock(t - first).astype(np.int64) for t in (spans.start, spans.end))
    return replace(spans, start=start, end=end)


def as_spans(start, durations):
    ids = 1 + np.arange(len(start))
    times = pd.to_datetime(17 * 10**17 + (start * 1e9).astype(np.int64), utc=True)
    columns = {"trace": ids, "span": ids, "start": times, "duration": durations}
    frame = pd.DataFrame(columns).assign(service="api", replica="api-0", kind="server")
    return cr.read_traces(frame, field={"duration_s": "duration"})


def test_a_stall_is_neither_work_nor_too_few_cores(throttled):
    found = fitted(throttled)
    (replica,) = found.replicas
    assert replica.cpu_limit == pytest.approx(0.5, rel=0.02)
    assert replica.cpu_limit_at_least <= 0.5
    assert replica.cpu_limit_source == "estimated"
    assert 3 <= replica.cores <= 4
    assert found.stages[0].work.mean() == pytest.approx(0.02, rel=0.05)
    assert (throttled.end - throttled.start).mean() / 1e9 > 0.03


@pytest.mark.parametrize(
    "clock",
    [lambda t: t * (1 + 8e-5), lambda t: t // 10**6 * 10**6, lambda t: t + (t > 150e9) * 37e6],
    ids=["drifts", "whole milliseconds", "steps"],
)
def test_a_limit_is_found_on_a_poor_clock(throttled, clock):
    (replica,) = fitted(on_clock(throttled, clock)).replicas
    assert replica.cpu_limit == pytest.approx(0.5, rel=0.05)


def test_a_limit_is_found_although_some_work_is_in_no_span(throttled):
    is_kept = np.random.default_rng(0).random(len(throttled)) > 0.15
    (replica,) = fitted(throttled.taken(is_kept)).replicas
    assert 0.4 < replica.cpu_limit < 0.51


@pytest.mark.parametrize("rate", [2, 30])
@pytest.mark.parametrize("beat", ["clients", "timer", "some on a timer", "polling", "pauses"])
def test_another_beat_of_100_ms_is_no_limit(beat, rate):
    random, count = np.random.default_rng(rate), 3000
    start = np.cumsum(random.exponential(1 / rate, count))
    work, to_tick = random.lognormal(math.log(0.01), 0.6, count), -start % 0.1
    if beat == "clients":
        start = start + to_tick + random.uniform(0, 0.001, count)
    waits = {
        "clients": 2 * work,
        "timer": to_tick,
        "some on a timer": to_tick * (random.random(count) < 0.5),
        "polling": -(start + 3 * work) % 0.1 + 2.2 * work,
        "pauses": np.maximum(0.15 - (start + work) % 2, 0),
    }
    (replica,) = fitted(as_spans(start, work + waits[beat])).replicas
    assert replica.cpu_limit == math.inf


@pytest.mark.parametrize("step", [10**6, 10**7, 15_625_000, 10**8])
def test_a_coarse_clock_is_neither_a_limit_nor_a_node(record, step):
    spans = record(on_one_node(64, own=(1, 1, 1)), 150)
    found = fitted(on_clock(spans, lambda t: t // step * step))
    assert {one.cpu_limit for one in found.replicas} == {math.inf}
    assert not found.nodes


def test_a_limit_that_was_never_reached_is_only_proven_in_a_pod(record):
    host = Host("api-0", 8, limit=1.0)
    spans = record(Application(3, "", 50.0, [service("api", [host], [0.002])]), 100)
    (pod,) = fitted(spans).replicas
    assert (pod.cpu_limit, pod.cpu_limit_source) == (math.inf, "assumed")
    assert 0.2 < pod.cpu_limit_at_least < 1 < pod.cores
    (elsewhere,) = fitted(replace(spans, whereabouts={})).replicas
    assert elsewhere.cpu_limit_at_least == 0


def test_a_sibling_that_never_stalled_has_the_limit_of_those_that_did(record):
    (api,) = LIMITED.services
    hosts = [replace(api.hosts[0], weight=0.99), replace(api.hosts[0], name="api-1", weight=0.01)]
    busy, idle = fitted(record(replace(LIMITED, services=[replace(api, hosts=hosts)]))).replicas
    assert busy.cpu_limit == pytest.approx(0.5, rel=0.02)
    assert idle.cpu_limit == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("memory", [0, 0.95])
def test_a_full_node_is_told_from_the_cores_of_its_replicas(record, memory):
    application = on_one_node(3, own=(1, 3, 3), memory=memory)
    found = fitted(record(application.at(17.0, {})))
    assert found.nodes == {"n": 3}
    cores = {one.service: one.cores for one in found.replicas}
    assert cores["web"] < 1.3
    assert cores["api"] > 2.5
    assert found.loads.sum() == pytest.approx(1.7, rel=0.06)
    assert {one.node for one in found.replicas} == {"n"}


def test_the_requests_by_which_a_node_is_shared_are_found(record):
    found = fitted(record(on_one_node(2, requests=(1, 0.1, 1)), 600))
    requests = {one.service: one.cpu_request for one in found.replicas}
    assert found.nodes == {"n": 2}
    assert requests["api"] <= requests["ads"] / 4


@pytest.mark.parametrize(("own", "memory"), [(64, 0), (64, 0.99), (1, 0.95)])
def test_a_node_that_never_filled_is_no_limit(record, own, memory):
    found = fitted(record(on_one_node(64, (own,) * 3, memory=memory, sigma=1.0)))
    assert not found.nodes
    assert 3 <= found.nodes_at_least.get("n", 3) <= 64


def test_a_flag_wins_and_a_contradiction_is_named(throttled, crowded):
    found = fitted(throttled, cpu_limit={"api": "2"})
    (replica,) = found.replicas
    assert (replica.cpu_limit, replica.cpu_limit_source) == (2, "given")
    assert any("stalls as if it had 0.5" in warning for warning in found.warnings)
    assert fitted(throttled, cpu_limit={"api": "inf"}).replicas[0].cpu_limit == math.inf
    found = fitted(crowded, nodes={"*": "8"})
    assert (found.nodes, found.nodes_at_least) == ({"n": 8}, {})
    found = fitted(crowded, nodes={"n": "inf"})
    assert (found.nodes, found.nodes_at_least, found.replicas[0].node) == ({}, {}, "")


def test_work_is_recovered_under_a_given_node(crowded):
    assert fitted(crowded, nodes={"n": 2}).loads.sum() == pytest.approx(1, rel=0.05)


def test_a_flag_that_cannot_apply_says_why(crowded):
    with pytest.raises(cr.InputError, match="no node named 'm'"):
        cr.fit(crowded, nodes={"m": 2})
    with pytest.raises(cr.InputError, match=r"name no nodes.*k8s\.node\.name"):
        cr.fit(replace(crowded, whereabouts={("api", "api-0"): Whereabouts()}), nodes={"n": 2})
    with pytest.raises(cr.InputError, match=r"at least 0\.001 cores"):
        cr.fit(crowded, cpu_limit={"api": 1e-9})


@pytest.mark.parametrize(
    ("recording", "application"), [("throttled", LIMITED), ("crowded", on_one_node(2))]
)
def test_a_saved_fit_predicts_a_higher_load(request, reference, tmp_path, recording, application):
    cr.fit(request.getfixturevalue(recording), back_test=False).save(tmp_path / "fit.model")
    rate = 1.4 * application.rate
    truth = reference.run(application.at(rate, {}), 200_000).p95
    prediction = cr.load(tmp_path / "fit.model").predict(rate)
    assert prediction.latency.p95 == pytest.approx(truth, rel=0.15)
