"""The benchmarks' own simulator against closed forms, and its recordings through our readers."""

import json
import re
from dataclasses import replace
from math import exp, factorial, inf, log, sqrt

import numpy as np
import pytest
from scipy.stats import norm

import cloudrudder as cr
from benchmarks.reference.limits import saturating_rate, true_capacity
from benchmarks.reference.mixes import DEVELOPMENT_SEEDS, TIGHTEST, random_case
from benchmarks.reference.system import Application, Host, Peer, dependency, service

REQUESTS = 60_000
UNIT_VARIATION = sqrt(log(2))
"""The sigma of a lognormal that has the mean and the variance of an exponential."""


def application(rate, *services, **more):
    return Application(0, "", rate, list(services), **more)


def caller(calls, workers=inf, queue=inf, **more):
    """It does no work of its own."""
    host = Host("web", 1, workers=workers, queue=queue)
    return service("web", [host], [0.0] * (len(calls) + 1), calls, **more)


def fixed(name, seconds, limit=inf):
    return dependency(name, seconds, limit, sigma=0.0)


def erlang_b(servers, offered):
    terms = [offered**k / factorial(k) for k in range(servers + 1)]
    return terms[-1] / sum(terms)


def limited(kind, size, queue, sigma):
    """A wait of one second in the mean, behind slots of this kind."""
    db = dependency("db", 1.0, sigma=sigma)
    if kind == "workers":
        return caller([[1]], size, queue), db
    if kind == "connections":
        return caller([[1]], peers={"db": Peer(size, queue)}), db
    return caller([[1]]), replace(db, hosts=[replace(db.hosts[0], workers=size, queue=queue)])


@pytest.mark.parametrize("kind", ["workers", "connections", "dependency"])
def test_slots_follow_erlang_b_and_pollaczek_khinchine(reference, kind):
    losing = reference.run(application(3.0, *limited(kind, 4, 0, 0.7)), REQUESTS)
    assert losing.failed == pytest.approx(erlang_b(4, 3.0), rel=0.03)
    assert losing.p95 == inf
    waiting = reference.run(application(0.5, *limited(kind, 1, inf, UNIT_VARIATION)), REQUESTS)
    assert waiting.mean == pytest.approx(2.0, rel=0.04)


def test_shared_cores_follow_erlang_c_whatever_the_shape_of_the_work(reference):
    blocked = erlang_b(3, 2.0)
    waits = blocked / (1 - 2 / 3 * (1 - blocked))
    truth = reference.run(application(2.0, service("web", [Host("web", 3)], [1.0])), REQUESTS)
    assert truth.mean == pytest.approx(1 + waits / (3 - 2), rel=0.03)


def test_shared_cores_with_a_bound_refuse_as_mmck_does(reference):
    weights = np.cumprod([1.0] + [1.8 / min(n, 2) for n in range(1, 6)])
    web = service("web", [Host("web", 2, workers=5, queue=0)], [1.0])
    truth = reference.run(application(1.8, web), REQUESTS)
    assert truth.failed == pytest.approx(weights[-1] / weights.sum(), rel=0.05)


def test_one_place_to_wait_refuses_as_md12_does(reference):
    truth = reference.run(application(0.8, *limited("workers", 1, 1, 0.0)), REQUESTS)
    assert truth.failed == pytest.approx(1 - 1 / (exp(-0.8) + 0.8), rel=0.03)


def test_closed_loop_clients_follow_the_machine_repair_model(reference):
    web = service("web", [Host("web", 1)], [1.0])
    truth = reference.run(application(1.0, web, clients=5, think=4.0), REQUESTS)
    assert truth.throughput == pytest.approx(1 - erlang_b(5, 4.0), rel=0.01)


def test_a_bounded_fan_out_makes_its_calls_in_rounds(reference):
    fanning = application(1.0, caller([[1] * 5], fan_out=2), fixed("db", 0.1))
    assert reference.run(fanning, 100).p95 == pytest.approx(0.3)


def test_attempts_time_out_independently(reference):
    late = norm.sf((log(1.2) + 0.5**2 / 2) / 0.5)
    web = caller([[1]], peers={"db": Peer(timeout=1.2, attempts=2)})
    truth = reference.run(application(1.0, web, dependency("db", 1.0)), REQUESTS)
    assert truth.failed == pytest.approx(late**2, rel=0.05)


def test_an_optional_call_costs_its_timeouts_and_pauses_but_fails_nothing(reference):
    peer = Peer(timeout=0.2, attempts=3, pause=0.05, optional=True)
    truth = reference.run(application(1.0, caller([[1]], peers={"db": peer}), fixed("db", 1)), 100)
    assert (truth.p95, truth.failed) == (pytest.approx(0.7), 0)


@pytest.mark.parametrize(("cancels", "worked"), [(False, 0.3), (True, 0.1)])
def test_an_abandoned_attempt_goes_on_working_unless_it_is_cancelled(reference, cancels, worked):
    web = caller([[1]], peers={"api": Peer(timeout=0.05, cancels=cancels)})
    api = service("api", [Host("api", 100, price=1)], [0.1, 0.2], [[]], sigma=0.0)
    truth = reference.run(application(2.0, web, api), 20_000)
    assert truth.costs["in-flight"] == pytest.approx(2.0 * worked, rel=0.03)


def test_a_limit_stalls_a_lone_request_until_its_period_ends(reference):
    # Of 80 ms of work, 50 fit a period. Begun with u ms of the period left, the work ends after
    # u + 30 ms if u is over 50, after 80 ms if it is 30 to 50, and otherwise after 130 ms.
    web = service("web", [Host("web", 4, limit=0.5)], [0.08], sigma=0.0)
    truth = reference.run(application(0.01, web), 10_000)
    assert truth.mean == pytest.approx(0.5 * 0.105 + 0.2 * 0.08 + 0.3 * 0.13, rel=0.01)


def test_a_limit_caps_the_throughput(reference):
    web = service("web", [Host("web", 4, limit=1.5)], [0.05])
    assert saturating_rate(reference, application(1.0, web)) == pytest.approx(30, rel=0.01)


def test_a_full_node_is_filled_in_proportion_to_requests(reference):
    # Of 2 cores, a request of 8 in 12 would get 4/3, but can use only 1. The rest goes 3 to 1.
    # So the first ends after 1 s, when the others have done 0.75 and 0.25 s, and get a core each.
    hosts = [Host(name, 1, node="n", request=r) for name, r in (("a", 8), ("b", 3), ("c", 1))]
    callees = [service(host.name, [host], [1.0], sigma=0.0) for host in hosts]
    shared = application(1.0, caller([[1, 2, 3]]), *callees, nodes={"n": 2}, clients=1)
    assert reference.run(shared, 100).p95 == pytest.approx(1.75)


def test_retries_tip_a_service_over_before_it_is_full(reference):
    api = service("api", [Host("api", 1, workers=1)], [0.5])
    patient, retrying = (
        application(1.0, caller([[1]], peers={"api": peer}), api)
        for peer in (Peer(), Peer(timeout=3.0, attempts=3))
    )
    assert saturating_rate(reference, patient) == pytest.approx(2, rel=0.01)
    assert 0.5 < saturating_rate(reference, retrying) < 1.5


def test_the_true_capacity_of_md1_is_erlangs(reference):
    # A request waits at most its own length with the probability (1 - load) exp(load).
    capacity = true_capacity(reference, application(1.0, *limited("workers", 1, inf, 0.0)), 2.0, 1)
    assert capacity == pytest.approx(0.287, abs=0.015)


def spans_in(path):
    batches = json.loads(path.read_text())["resourceSpans"]
    return [[span for scope in one["scopeSpans"] for span in scope["spans"]] for one in batches]


def times(spans, edge):
    return np.array([int(span[f"{edge}TimeUnixNano"]) for span in spans])


def test_a_worker_process_shows_one_span_at_a_time_and_none_for_a_refusal(reference, tmp_path):
    web = service("web", [Host("web", 4, workers=3, queue=1)], [0.1], sync=True)
    recorded = application(25.0, web, process_ids=True, edge_log=True)
    traces, log_file = reference.record(recorded, 40, tmp_path / "traces.json")
    processes = spans_in(traces)
    assert len(processes) == 3
    for spans in processes:
        assert (times(spans, "start")[1:] >= times(spans, "end")[:-1]).all()
    refused = log_file.read_text().count(" 503 134 ")
    assert (refused > 50, refused + sum(map(len, processes))) == (True, 1000)
    assert len(cr.read_traces(traces).to_frame()) == 1000 - refused
    assert len(cr.read_traces(log_file).to_frame()) >= 1000


def test_the_edge_log_shows_the_wait_under_maxconn(reference, tmp_path):
    recorded = application(0.5, *limited("workers", 1, inf, 0.0), edge_log=True, maxconn=True)
    _, log_file = reference.record(recorded, 20_000, tmp_path / "traces.json")
    timers = np.array(re.findall(r" 0/(\d+)/0/(\d+)/\d+ ", log_file.read_text()), dtype=int)
    assert timers.mean(axis=0) == pytest.approx([500, 1000], rel=0.08)


@pytest.mark.parametrize(("is_inside", "mean"), [(False, 1.0), (True, 1.5)])
def test_a_client_span_may_include_the_wait_for_its_connection(
    reference, tmp_path, is_inside, mean
):
    recorded = application(0.5, *limited("connections", 1, inf, 0.0), pool_wait_in_span=is_inside)
    (spans,) = spans_in(*reference.record(recorded, 20_000, tmp_path / "traces.json"))
    calls = [span for span in spans if span["kind"] == 3]
    assert (times(calls, "end") - times(calls, "start")).mean() == pytest.approx(1e9 * mean, 0.03)


def test_a_recording_follows_its_moving_load(reference, tmp_path):
    recorded = application(40.0, service("web", [Host("web", 1)], [0.001]), load=(1.0, 0.25, 0.5))
    (spans,) = spans_in(*reference.record(recorded, 300, tmp_path / "traces.json"))
    starts = times(spans, "start")
    counts, _ = np.histogram((starts - starts.min()) / 1e9, [0, 100, 200, 280])
    assert counts == pytest.approx([4000, 1000, 1600], rel=0.1)


def test_the_random_cases_run_out_of_each_thing_and_mix_features():
    cases = [random_case(seed) for seed in DEVELOPMENT_SEEDS]
    assert {case.features[0] for case in cases} == set(TIGHTEST)
    assert {len(case.features) for case in cases} == {2, 3}
