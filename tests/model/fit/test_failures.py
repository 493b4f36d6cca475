"""Timeouts, retries and full queues, fitted from what the independent simulator recorded."""

import math
from dataclasses import replace

import numpy as np
import pytest

import cloudrudder as cr
from benchmarks.reference.system import Application, Host, Peer, dependency, service
from cloudrudder.model.application.call_policy import CLIENTS
from cloudrudder.model.application.call_tree import Group
from cloudrudder.model.fit.survey import take_survey, usable_traffic
from tests.recording import CLIENT, SERVER, Span, write_otlp

CORES = {"web": 8, "api": 8}


def shop(peer, rate=20.0, api=None, db=None, **more):
    """web calls api, which calls db, and then pay."""
    services = [
        service("web", [Host("web", 8)], [0.002, 0.01, 0.001], [[1], [3]], peers={"api": peer}),
        service("api", api or [Host("api", 8)], [0.05, 0.005], [[2]], sigma=0.8),
        dependency("db", 0.03),
        dependency("pay", 0.02, system="http"),
    ]
    services[1] = replace(services[1], peers={"db": db or Peer()})
    return Application(1, "", rate, services, **more)


@pytest.fixture
def read(reference, tmp_path):
    def recorded(application, seconds=200):
        return cr.read_traces(reference.record(application, seconds, tmp_path / "traces.json"))

    return recorded


def failures(spans):
    return take_survey(usable_traffic(spans)).failures


def failed(model, rate=None):
    return model.sweep(rate).failed[0]


def call(model, caller, peer):
    endpoints = model.application.endpoints
    steps = (s for (name, _), one in endpoints.items() if name == caller for s in one.steps)
    return next(c for s in steps if isinstance(s, Group) for c in s.calls if c.peer == peer)


@pytest.mark.parametrize(
    "peer",
    [
        Peer(timeout=0.15),
        Peer(timeout=0.12, attempts=2, pause=0.025),
        Peer(timeout=0.1, attempts=3, pause=0.1, cancels=True),
        Peer(timeout=0.15, optional=True),
    ],
    ids=["once", "twice", "cancelled", "optional"],
)
def test_a_policy_is_recovered_and_gives_the_true_failed_share(reference, read, peer):
    model = cr.fit(read(shop(peer)), cores=CORES, back_test=False)
    ((key, policy),) = model.application.policies.items()
    assert key == ("web", "api")
    assert (policy.timeout, policy.pause) == pytest.approx((peer.timeout, peer.pause), abs=1e-4)
    assert (policy.attempts, policy.cancels, policy.optional) == (
        peer.attempts,
        peer.cancels,
        peer.optional,
    )
    # One call for each that was meant, also after the point at which requests failed.
    counts = [
        call(model, *pair).mean_count for pair in (("web", "api"), ("web", "pay"), ("api", "db"))
    ]
    assert counts == pytest.approx([1, 1, 1])
    assert model.recording.other_failures == {}
    truth = reference.run(shop(peer), 50_000)
    assert failed(model) == pytest.approx(truth.failed, rel=0.25)


def test_without_its_timeout_a_fitted_model_has_the_whole_tail(reference, read):
    model = cr.fit(read(shop(Peer(timeout=0.12, attempts=2))), cores=CORES, back_test=False)
    patient = model.replace(timeout={"api": math.inf}).predict()
    assert patient.latency.p95 == pytest.approx(reference.run(shop(Peer()), 50_000).p95, rel=0.08)
    assert patient.failed == 0


def test_a_dependencys_delay_is_carried_on_past_its_timeout(read):
    spans = read(shop(Peer(), db=Peer(timeout=0.04, attempts=2)))
    model = cr.fit(spans, cores=CORES, back_test=False)
    assert list(model.application.policies) == [("api", "db")]
    assert call(model, "api", "db").delay.mean == pytest.approx(0.03, rel=0.04)
    assert failed(model) == pytest.approx(model.recording.failed, rel=0.25)


def test_attempts_that_were_never_used_up_are_one_more_at_the_cautious_end(read):
    found = failures(read(shop(Peer(timeout=0.35, attempts=5))))
    policy = found.policies["web", "api"]
    assert (policy.attempts, policy.as_proven().attempts) == (2, 3)
    assert "up to 2 attempts" in found.warnings[0]


def test_a_failure_that_is_passed_on_is_no_timeout_of_the_caller(read):
    found = failures(read(shop(Peer(attempts=2), db=Peer(timeout=0.04))))
    timeouts = {key: (one.timeout, one.attempts) for key, one in found.policies.items()}
    assert timeouts == {("api", "db"): (pytest.approx(0.04), 1), ("web", "api"): (math.inf, 2)}
    assert found.others == {}


def test_calls_of_one_parallel_step_are_not_each_others_retries(read):
    peers = {"api": Peer(timeout=0.1, attempts=2)}
    services = [
        service("web", [Host("web", 8)], [0.002, 0.001], [[1, 1, 1]], peers=peers),
        service("api", [Host("api", 32)], [0.06], sigma=0.8),
    ]
    model = cr.fit(read(Application(1, "", 10.0, services)), method="fluid")
    assert model.application.policies["web", "api"].attempts == 2
    assert call(model, "web", "api").counts == pytest.approx((0, 0, 0, 1))


def test_a_given_policy_wins_and_its_retries_are_not_replayed(read):
    spans = read(shop(Peer(timeout=0.12, attempts=2)))
    model = cr.fit(spans, attempts={"api": 4}, timeout={"api": "125ms"}, method="fluid")
    policy = model.application.policies["web", "api"]
    assert (policy.timeout, policy.attempts, policy.source) == (0.125, 4, "given")
    assert call(model, "web", "api").mean_count == pytest.approx(1)


def test_the_clients_timeout_is_found_in_an_edge_log(reference, read):
    application = shop(Peer(), outside=Peer(timeout=0.25), edge_log=True)
    model = cr.fit(read(application), cores=CORES, back_test=False)
    assert model.application.policies[CLIENTS, "web"].timeout == pytest.approx(0.25, abs=0.002)
    truth = reference.run(application, 50_000)
    assert failed(model) == pytest.approx(truth.failed, rel=0.25)


def test_a_bounded_queue_is_found_and_refuses_as_many_at_a_higher_rate(reference, read):
    pods = [Host(f"api-{i}", 8, delay=0.001, workers=2, queue=4) for i in range(2)]
    application = shop(Peer(), 28.0, pods)
    model = cr.fit(read(application, 300), cores=CORES, back_test=False)
    found = [(r.workers.size, r.workers.queue) for r in model.application.replicas[:2]]
    assert found == [(2, 4), (2, 4)]
    assert model.recording.other_failures == {}
    assert model.predict().rate == pytest.approx(28, rel=0.03)
    truth = reference.run(application.at(40.0, {}), 100_000)
    assert failed(model, 40) == pytest.approx(truth.failed, rel=0.2)


def calling_db(tmp_path, attempts, requests=3000):
    """`attempts(random)` gives one request's, as their seconds and whether they failed."""
    random, spans = np.random.default_rng(0), []
    for trace, began in enumerate(np.cumsum(random.exponential(0.05, requests)).tolist(), 1):
        now, failed = began + 0.001, False
        for number, (took, failed) in enumerate(attempts(random), 2):
            spans.append(
                Span(trace, number, 1, CLIENT, "web", "web", "db", now, now + took, failed)
            )
            now += took
        spans.append(Span(trace, 1, 0, SERVER, "web", "web", "GET /", began, now + 0.001, failed))
    return cr.read_traces(write_otlp(tmp_path / "f", spans))


def test_errors_that_come_at_random_make_no_policy_and_are_counted_once(tmp_path):
    def attempts(random):
        failed = random.random(2) < 0.2
        return [(random.exponential(0.02), one) for one in failed[: 1 + failed[0]]]

    model = cr.fit(calling_db(tmp_path, attempts), back_test=False)
    assert model.application.policies == {}
    assert not model.application.sheds_load
    assert model.recording.failed == pytest.approx(0.04, abs=0.01)
    assert failed(model) == pytest.approx(model.recording.failed, rel=0.02)


def test_calls_that_hang_leave_a_healthy_model_healthy(tmp_path):
    def attempts(random):
        return [(5.0, True) if random.random() < 0.02 else (random.exponential(0.02), False)]

    model = cr.fit(calling_db(tmp_path, attempts), workers={"web": 12}, back_test=False)
    today, impatient = model.predict(), model.replace(timeout={"db": 1}).predict()
    assert today.stable
    assert (today.failed, impatient.failed) == pytest.approx([model.recording.failed] * 2, rel=0.1)
    assert today.latency.p95 == pytest.approx(model.recording.latency.p95, rel=0.1)
    assert failed(model.replace(timeout={"db": 8})) == pytest.approx(today.failed, rel=0.1)
    with pytest.raises(cr.InputError, match="may never end"):
        model.replace(timeout={"db": math.inf})


def test_a_fitted_model_tips_into_a_storm_where_the_system_does(reference, read):
    application = shop(Peer(timeout=0.5, attempts=3, pause=0.05), 30.0, [Host("api", 4)])
    model, rates = cr.fit(read(application, 400), back_test=False), (20.0, 65.0)
    truths = [reference.run(application.at(rate, {}), round(3600 * rate)) for rate in rates]
    assert [one.has_tipped for one in truths] == [False, True]
    assert list(model.sweep(rates).stable) == [True, False]


def test_a_recording_of_an_overload_is_refused(read):
    application = shop(Peer(timeout=0.2, attempts=2), 45.0, process_ids=True)
    web = replace(application.services[0], hosts=[Host("web", 8, workers=4)], sync=True)
    spans = read(replace(application, services=[web, *application.services[1:]]), 60)
    with pytest.raises(cr.InputError, match=r"an overload\. All 4 workers of web"):
        cr.fit(spans)


def test_what_an_odd_replica_fails_follows_its_weight(tmp_path):
    random, spans = np.random.default_rng(0), []
    for trace, began in enumerate(np.cumsum(random.exponential(0.1, 1500)).tolist(), 1):
        host = random.choice(["a", "b", "broken"])
        end = began + (0.001 if host == "broken" else random.exponential(0.05))
        spans.append(Span(trace, 1, 0, SERVER, "api", host, "GET /", began, end, host == "broken"))
    model = cr.fit(cr.read_traces(write_otlp(tmp_path / "f", spans)), method="fluid")
    today, moved = (model.predict(weights=w, method="fluid") for w in (None, {"broken": 0.1}))
    assert (today.failed, moved.failed) == pytest.approx((model.recording.failed, 0.1), rel=0.02)
