"""Recordings that mislead a plain fit. True values are from the independent simulator."""

import math
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cloudrudder as cr
from tests.recording import EPOCH, Host, Simulator, latencies, leaf, two_tier, work

SCALE = {"api": (1, 10)}


def pods(count, **keys):
    return [Host(f"api-{i}", 2, **keys) for i in range(count)]


def serve(hosts, rate, seconds, seed=0, handler=None):
    """`rate` is a number, or a function of time that is at most 200."""
    simulator = Simulator({"api": (hosts, handler or leaf(0.1))}, seed)
    chance, now, top = random.Random(seed + 1), 0.0, 200 if callable(rate) else rate
    while (now := now + chance.expovariate(top)) < seconds:
        if not callable(rate) or chance.random() * top < rate(now):
            simulator.at(now, lambda: request(simulator))
    return simulator.run("api", 1, 0)


def request(simulator, done=lambda: None):
    simulator.visit("api", simulator.pick("api"), next(simulator.ids), 0, done)


def fit(spans, status=lambda span: 200, **options):
    rows = [
        {
            "trace": f"{span.trace:032x}",
            "span": f"{span.id:016x}",
            "parent": f"{span.parent:016x}" if span.parent else "",
            "service": span.service,
            "replica": span.host,
            "operation": span.name,
            "kind": {2: "server", 3: "client"}[span.kind],
            "start": EPOCH * 10**9 + round(span.start * 1e9),
            "end": EPOCH * 10**9 + round(span.end * 1e9),
            "status": str(status(span)),
        }
        for span in spans
    ]
    return cr.fit(cr.read_traces(pd.DataFrame(rows), **options))


def p95(spans):
    return np.quantile(latencies(spans), 0.95)


def true_p95(count, rate, handler=None):
    return p95(serve(pods(count), rate, 900, seed=9, handler=handler))


def bursts(time):
    return 65 if time % 60 < 10 else 20


@pytest.mark.parametrize(
    ("rate", "busiest"),
    [
        (lambda t: 45 if t < 200 else 5, 45),
        (lambda t: 45 if 100 < t < 140 else 10, 45),
        (lambda t: 27 - 23 * math.cos(t * 2 * math.pi / 150), 49),
        (lambda t: 5 + t / 6, 52),
    ],
    ids=["a quiet end", "a peak", "day and night", "a ramp"],
)
def test_a_plan_is_for_the_busiest_sustained_stretch(rate, busiest):
    model = fit(serve(pods(4), rate, 300))
    plan = cr.optimize(model, "p95=500ms", scale=SCALE)
    assert plan.recommended.rate == pytest.approx(busiest, rel=0.1)
    assert model.recording.arrivals == "poisson"
    assert true_p95(plan.replica_counts["api"], busiest) < 0.5
    assert plan.replica_counts["api"] <= 5


@pytest.mark.parametrize("seed", range(5))
def test_a_steady_recording_shows_no_peak_burst_deploy_or_load_test(seed):
    spans = serve(pods(2), 24, 200, seed)
    model = fit(spans)
    assert model.recording.busiest_rate == pytest.approx(len(spans) / 200, rel=0.005)
    assert model.recording.arrivals == "poisson"
    assert all(warning.startswith("Back-test") for warning in model.recording.warnings)


def test_bursts_stay_in_the_arrivals_and_last_as_long_at_a_higher_rate():
    model = fit(serve(pods(4), bursts, 600))
    today = model.predict()
    assert today.rate == pytest.approx(27.5, rel=0.05)
    assert today.latency.p95 == pytest.approx(true_p95(4, bursts), rel=0.15)
    # Now every burst overloads, so its length decides the tail.
    truth = true_p95(4, lambda time: 1.6 * bursts(time))
    assert model.predict("1.6x").latency.p95 == pytest.approx(truth, rel=0.2)


def test_sampling_does_not_hide_bursts():
    kept = [span for span in serve(pods(4), bursts, 1200) if span.trace % 4 == 0]
    arrivals = fit(kept, sample_rate=0.25).simulate(duration=600).request_frame().arrival
    counts = np.bincount((arrivals // 5).astype(int)) / 5
    assert np.quantile(counts, 0.95) > 2.2 * np.median(counts)


@pytest.mark.parametrize("slowness", [1.6, 0.6])
def test_a_model_is_of_the_newest_code(slowness):
    def newest(random):
        yield work(random, 0.1 * slowness)

    later = [
        replace(span, trace=span.trace + 10**6, start=span.start + 150, end=span.end + 150)
        for span in serve(pods(4), 27, 150, seed=1, handler=newest)
    ]
    prediction = fit(serve(pods(4), 27, 150) + later).predict()
    assert prediction.latency.p95 == pytest.approx(true_p95(4, 27, newest), rel=0.1)
    assert any("as after a deploy" in warning for warning in prediction.warnings)


def test_a_peak_before_a_deploy_is_served_by_the_new_code():
    slower = leaf(0.15)
    later = [
        replace(span, trace=span.trace + 10**6, start=span.start + 150, end=span.end + 150)
        for span in serve(pods(4), 20, 200, seed=1, handler=slower)
    ]
    prediction = fit(serve(pods(4), 36, 150) + later).predict()
    assert prediction.rate == pytest.approx(36, rel=0.05)
    assert prediction.latency.p95 == pytest.approx(true_p95(4, 36, slower), rel=0.2)


def test_pods_that_are_replaced_each_minute_do_not_differ_by_luck():
    hosts = [
        Host(f"api-{i}-{n}", 2, there=(60 * n - 15 * i, 60 * n + 60 - 15 * i))
        for i in range(4)
        for n in range(6)
    ]
    model = fit(serve(hosts, 27, 300))
    assert list(model.predict().weights["api"].values()) == pytest.approx([0.25] * 4)
    assert model.predict(replicas={"api": 2}).latency.p95 > 0.88 * true_p95(2, 27)
    assert cr.optimize(model, "p95=450ms", scale=SCALE).replica_counts == {"api": 3}


@pytest.mark.parametrize("thinking", [0, 0.1])
def test_a_closed_loop_load_test_is_predicted_for_open_traffic(thinking):
    simulator = Simulator({"api": (pods(2), leaf(0.1))})

    def client():
        if simulator.now < 200:
            pause = simulator.random.expovariate(1) * thinking
            request(simulator, lambda: simulator.at(simulator.now + pause, client))

    for _ in range(8 if thinking else 5):
        client()
    spans = simulator.run("api", 1, 0)
    prediction = fit(spans).predict()
    truth = true_p95(2, prediction.rate)
    assert truth > 1.3 * p95(spans)
    assert prediction.latency.p95 == pytest.approx(truth, rel=0.15)
    assert any("load test" in warning for warning in prediction.warnings)


@pytest.mark.parametrize("is_cut_off", [False, True], ids=["the work is seen", "it is cut off"])
def test_requests_that_timed_out_are_late(is_cut_off):
    spans = serve(pods(2), 32, 300)
    late = {span.id for span in spans if span.end - span.start > 0.5}
    seen = [replace(s, end=min(s.end, s.start + 0.5)) for s in spans] if is_cut_off else spans
    model = fit(seen, lambda span: 504 if span.id in late else 200)
    assert model.predict().failed == pytest.approx(len(late) / len(spans), rel=0.25)
    # Requests that were cut off show the clients' timeout, which a what-if can take away.
    patient = model.replace(timeout={"api": math.inf}) if is_cut_off else model
    assert patient.predict().latency.p95 == pytest.approx(p95(spans), rel=0.15)
    # No looser limit makes a request that was given up on punctual.
    plan = cr.optimize(model, "p95=2s", scale=SCALE)
    assert plan.replica_counts == {"api": 3}
    assert plan.limits[0].limit < 0.52


def test_a_call_that_timed_out_counts_for_as_long_as_its_callee_took():
    spans, late = two_tier(5000, rate=24, clock=0), set()
    by_trace = {}
    for span in spans:
        by_trace.setdefault(span.trace, []).append(span)
    seen = []
    for backend, call, root in (sorted(own, key=lambda s: -s.id) for own in by_trace.values()):
        if (excess := call.end - call.start - 0.4) > 0:
            call, root = (replace(span, end=span.end - excess) for span in (call, root))
            late |= {call.id, root.id}
        seen += [root, call, backend]
    model = fit(seen, lambda span: 504 if span.id in late else 200)
    assert len(late) / 2 > 0.07 * len(by_trace)
    assert model.predict().failed == pytest.approx(len(late) / 2 / len(by_trace), rel=0.15)
    patient = model.replace(timeout={"backend": math.inf})
    assert patient.predict().latency.p95 == pytest.approx(p95(spans), rel=0.12)
    assert patient.predict(replicas={"backend": 6}).latency.p95 < 0.9 * p95(spans)


def test_a_count_holds_whichever_pods_stay():
    hosts = [Host("slow", 2, slowness=2), *pods(4)]
    plan = cr.optimize(fit(serve(hosts, 18, 400)), "p95=700ms", scale=SCALE)
    count = plan.replica_counts["api"]
    assert count < 5
    assert plan.weights["api"]["slow"] == pytest.approx(1 / count, abs=0.02)
    assert p95(serve([Host("slow", 2, slowness=2), *pods(count - 1)], 18, 1500, seed=9)) < 0.7


def with_a_refuser(status):
    hosts = [*pods(2), Host("broken", 2, slowness=0.02)]
    return fit(serve(hosts, 24, 150), lambda span: status if span.host == "broken" else 200)


@pytest.mark.parametrize("status", [403, 404, 429, 503])
def test_a_replica_that_refuses_keeps_the_floor_and_the_others_carry_all(status):
    plan = cr.optimize(with_a_refuser(status), "p95=600ms", {"api-0": 3, "api-1": 3, "broken": 1})
    assert plan.weights["api"]["broken"] == pytest.approx(0.01)
    assert plan.latency.p95 == pytest.approx(true_p95(2, 24), rel=0.15)
    assert "broken" in plan.warnings[0]
    assert plan.least_request is None


def test_a_refuser_is_no_capacity_and_is_neither_copied_nor_forgotten(tmp_path):
    model = with_a_refuser(404)
    assert true_p95(2, cr.capacity(model, "p95=600ms").max_rate) < 0.6
    assert "broken+1" not in model.predict(replicas={"api": 6}).replicas
    for name in ("m.model", "m.toml"):
        model.save(tmp_path / name)
        plan = cr.optimize(cr.load(tmp_path / name), "p95=600ms", method="fluid")
        assert plan.weights["api"]["broken"] == pytest.approx(0.01)
        assert "broken" in plan.warnings[0]


@pytest.mark.parametrize(
    ("balancer", "bounds"), [(None, {"max_change": 0}), ("least-request", {})], ids=str
)
def test_there_is_no_plan_where_a_refuser_would_keep_its_traffic(balancer, bounds):
    plan = cr.optimize(with_a_refuser(429).replace(balancer=balancer), "p95=2s", **bounds)
    assert (plan.feasible, plan.bottleneck) == (False, "broken")
    assert "would still fail" in plan.reason


def test_an_implausibly_fast_replica_gains_nothing():
    plan = cr.optimize(with_a_refuser(200), "p95=600ms", scale=SCALE)
    assert plan.weights["api"]["broken"] <= plan.today.weights["api"]["broken"] + 1e-9
    assert "broken" in plan.warnings[0]


@pytest.mark.parametrize("status", [429, 503])
def test_requests_that_all_replicas_shed_are_still_to_be_served(status):
    spans = serve(pods(4), 30, 200)
    shed = [
        replace(span, trace=span.trace + 10**6, id=0xDEAD, end=span.start + 0.001)
        for span in serve(pods(4), 15, 200, seed=5)
    ]
    prediction = fit(spans + shed, lambda span: status if span.id == 0xDEAD else 200).predict()
    assert prediction.rate == pytest.approx(45, rel=0.05)
    assert prediction.latency.p95 == pytest.approx(true_p95(4, 45), rel=0.12)


def test_a_limit_that_only_the_central_prediction_meets_is_declined(fitted):
    fastest = cr.optimize(fitted, "p95=5s", confidence=0.5).latency.p95
    slo = f"p95={1.012 * fastest}s"
    plan = cr.optimize(fitted, slo)
    assert (plan.feasible, plan.confidence) == (False, 0.9)
    assert plan.reason.startswith("Only the central prediction meets")
    assert cr.optimize(fitted, slo, confidence=0.5).feasible

    found = cr.capacity(fitted, f"p95={1.03 * fitted.predict(0.3).latency.p95}s")
    assert found.max_rate == 0
    assert found.warnings[0].startswith("Only the central prediction meets")


def test_an_overloaded_entry_does_not_hide_another():
    endpoints = {"read": {"rate": 5, "steps": ["100ms"]}}
    endpoints["report"] = {"rate": 2, "steps": ["1us", {"call": "db"}]}
    services = {"web": {"discipline": "fcfs", "endpoints": endpoints}, "db": {"steps": ["1s"]}}
    model = cr.Model.from_dict({"services": services})
    for prediction in (model.predict(), model.predict(method="fluid"), model.simulate()):
        assert (prediction.latency, prediction.entries["web:report"].latency) == (None, None)
        assert prediction.entries["web:read"].latency.mean == pytest.approx(0.2, rel=0.03)
    plan = cr.optimize(model, "web:read:mean=1s")
    assert (plan.feasible, plan.limits[0].today) == (False, pytest.approx(0.2, rel=0.03))


def test_the_report_draws_no_curve_that_invites_traffic_to_a_refuser():
    plan = cr.optimize(with_a_refuser(404), "p95=900ms", method="fluid")
    assert "share of api-" in cr.report.plot_weight(plan).axes[-1].get_xlabel()
