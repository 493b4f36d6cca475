"""Fits to an independent simulator, whose true parameters are known."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.model.fit import fit as fitting
from tests.recording import (
    CLIENT,
    SERVER,
    Host,
    Simulator,
    latencies,
    leaf,
    two_tier,
    work,
    write_otlp,
)


def mean(time):
    return sum(np.cumprod([1, *time["advance"]]) / time["rates"])


def steps(model, service, endpoint="GET /"):
    return model.to_dict()["services"][service]["endpoints"][endpoint]["steps"]


def outline(model, service):
    def name(step):
        for mode in ("parallel", "async"):
            if mode in step:
                return mode, sorted(map(name, step[mode]))
        return step.get("call") or step.get("name") or "work"

    return [name(step) for step in steps(model, service)]


def app(handler, requests=1500, rate=10, clock=0.0, **leaves):
    services = {
        name: ([Host(name, 4, delay=0.001, clock=clock)], leaf(time))
        for name, time in leaves.items()
    }
    return Simulator({"web": ([Host("web", 4)], handler), **services}).run("web", rate, requests)


def test_cores_are_estimated_without_bias(tmp_path, fitted):
    # One recording of this length pins a core count to about a tenth, so average over several.
    models = [fitted]
    for seed in range(1, 5):
        spans = cr.read_traces(write_otlp(tmp_path / "f", two_tier(4000, seed)))
        models.append(cr.fit(spans, method="fluid"))
    fits = [model.predict(method="fluid").to_frame() for model in models]
    assert {source for frame in fits for source in frame.cores_source} == {"estimated"}
    average = dict(sum(frame.cores for frame in fits) / len(fits))
    assert average == pytest.approx({"10.0.0.1": 1, "10.0.0.2": 3, "10.0.0.3": 2}, rel=0.08)


def test_work_and_delays_are_recovered(fit, two_tier_spans):
    fitted = fit(two_tier_spans, {"10.0.0.1": 1, "10.0.0.2": 3, "10.0.0.3": 2})
    backend = {name: mean(time) for name, time in steps(fitted, "backend")[0]["by_replica"].items()}
    assert backend == pytest.approx({"10.0.0.2": 0.140, "10.0.0.3": 0.112}, rel=0.06)
    before, _, after = steps(fitted, "frontend")
    assert [mean(stage["by_replica"]["10.0.0.1"]) for stage in (before, after)] == pytest.approx(
        [0.02, 0.01], rel=0.06
    )
    links = {
        link["to"][1]: mean(link["delay"])
        for link in fitted.to_dict()["links"]
        if link["to"] != "backend"
    }
    assert links == pytest.approx({"10.0.0.2": 0.002, "10.0.0.3": 0.030}, rel=0.03)


def test_the_mean_latency_of_the_recording_is_reproduced(fitted, two_tier_spans):
    assert fitted.predict(method="fluid").latency.mean == pytest.approx(
        np.mean(latencies(two_tier_spans)), rel=1e-3
    )


def test_unseen_weights_are_predicted_better_than_by_the_thesis(fitted):
    truth = np.mean(latencies(two_tier(30_000, seed=1, share=0.8)))
    ours, thesis = (
        fitted.predict(20, {"10.0.0.2": 0.8}, method=method) for method in ("fluid", "thesis")
    )
    assert {replica.cores for replica in thesis.replicas.values()} == {4}
    assert abs(ours.latency.mean / truth - 1) < 0.1 < abs(thesis.latency.mean / truth - 1)
    low, high = fitted.predict(20, {"10.0.0.2": 0.8}).latency_interval.mean
    assert low < truth < high


def test_a_wrong_clock_changes_nothing(fit):
    right, wrong = (
        fit(two_tier(500, clock=clock)).predict(method="fluid").latency.p95 for clock in (0, -3600)
    )
    assert wrong == pytest.approx(right, rel=1e-6)


def test_given_cores_are_used_and_questioned(fit, two_tier_spans):
    prediction = fit(two_tier_spans, {"backend": 3, "frontend": 8}).predict()
    assert [replica.cores for replica in prediction.replicas.values()] == [3, 3, 8]
    assert any(
        "10.0.0.1 is given 8 cores, but slows down as if it had 1" in w for w in prediction.warnings
    )


def test_an_idle_replica_borrows_its_siblings_cores_and_says_so(fit):
    prediction = fit(two_tier(3000, share=0.98, rate=14)).predict()
    busy, idle = prediction.replicas["10.0.0.2"], prediction.replicas["10.0.0.3"]
    assert (idle.cores, idle.cores_source) == (busy.cores, "sibling")
    assert any(
        "cannot tell the cores" in w and "--cores backend=N" in w for w in prediction.warnings
    )


def test_unknown_cores_are_cautious_and_widen_the_interval(fit):
    model = fit(Simulator({"s": ([Host("s", 8)], leaf(0.05))}).run("s", 2, 1000))
    replica, (low, high) = model.predict().replicas["s"], model.predict(15).latency_interval.p95
    assert (replica.cores_source, replica.cores <= 8) == ("assumed", True)
    assert high > 1.3 * low


def test_sampling_restores_the_rate_and_hides_the_cores(fit, two_tier_spans):
    kept = [span for span in two_tier_spans if span.trace % 4 == 0]
    model = fit(kept, sample_rate=0.25)
    prediction = model.predict(method="fluid")
    assert prediction.rate == pytest.approx(20, rel=0.05)
    assert prediction.latency.mean == pytest.approx(np.mean(latencies(kept)), rel=1e-3)
    assert any("Sampling hides the core counts" in one for one in model.recording.warnings)
    assert sum("--cores backend=N" in one for one in prediction.warnings) == 1
    told = fit(kept, {"10.0.0.1": 1, "10.0.0.2": 3, "10.0.0.3": 2}, sample_rate=0.25).predict()
    assert told.replicas["10.0.0.2"].utilization == pytest.approx(20 * 0.6 * 0.14 / 3, rel=0.1)


def test_every_kind_of_call_is_recognised(fit):
    def web(random):
        yield work(random, 0.004)
        for _ in range(random.choice([1, 3])):
            yield "call", ["auth"]
        yield "wait", "SELECT", 0.01
        yield "call", random.sample(["a", "b", "c"], 3)
        if random.random() < 0.25:
            yield "call", ["rare"]
        yield "send", "mail"
        yield work(random, 0.002)

    model = fit(app(web, auth=0.005, a=0.02, b=0.03, c=0.04, rare=0.01, mail=0.1))
    assert outline(model, "web") == [
        "work",
        "auth",
        "SELECT",
        ("parallel", ["a", "b", "c"]),
        "rare",
        "work",
        ("async", ["mail"]),
    ]
    counts = {step["call"]: step["count"] for step in steps(model, "web") if "count" in step}
    assert counts == {
        "auth": pytest.approx([0, 0.5, 0, 0.5], abs=0.04),
        "rare": pytest.approx([0.75, 0.25], abs=0.04),
    }
    prediction = model.predict(method="fluid")
    assert prediction.replicas["mail"].in_flight == pytest.approx(1, rel=0.1)
    assert any("only approximates" in warning for warning in prediction.warnings)


def test_a_fan_out_to_one_service_is_parallel(fit):
    def web(random):
        yield work(random, 0.004)
        yield "call", ["shard"] * 4

    model = fit(app(web, 300, shard=0.02))
    assert steps(model, "web")[1]["parallel"][0]["count"] == [0, 0, 0, 0, 1]


def test_without_client_spans_a_wrong_clock_does_not_make_calls_asynchronous(fit):
    def web(random):
        yield work(random, 0.004)
        yield "call", ["db"]
        yield work(random, 0.004)

    spans = app(web, 500, clock=0.5, db=0.02)
    caller = {span.id: span.parent for span in spans if span.kind == CLIENT}
    model = fit(
        [replace(s, parent=caller.get(s.parent, 0), kind=0) for s in spans if s.kind == SERVER]
    )
    assert outline(model, "web") == ["work", "db", "work"]
    assert model.predict().latency.mean == pytest.approx(np.mean(latencies(spans)), rel=0.02)


def test_recursion_is_unrolled_by_depth(fit):
    def node(random):
        yield work(random, 0.005)
        if random.random() < 0.4:
            yield "call", ["node"]

    def web(random):
        yield work(random, 0.001)
        yield "call", ["node"]

    spans = Simulator(
        {"web": ([Host("web", 4)], web), "node": ([Host("node", 4, delay=0.001)], node)}
    ).run("web", 5, 800)
    prediction = fit(spans).predict()
    assert prediction.latency.mean == pytest.approx(np.mean(latencies(spans)), rel=0.02)
    assert prediction.replicas["node"].rate == pytest.approx(5 / 0.6, rel=0.1)


def test_lost_callee_spans_still_count_as_calls(fit, two_tier_spans):
    model = fit([s for s in two_tier_spans if not (s.service == "backend" and s.trace % 10 == 0)])
    assert outline(model, "frontend") == ["work", "backend", "work"]
    assert "count" not in steps(model, "frontend")[1]
    assert any("10% of the requests lack spans" in warning for warning in model.predict().warnings)


def test_fast_failures_add_load_but_do_not_flatter_the_latency(fit, two_tier_spans, fitted):
    roots = [span for span in two_tier_spans if not span.parent]
    failures = [
        replace(s, trace=-s.trace % 2**64, start=s.end, end=s.end + 1e-4, failed=True)
        for s in roots[::4]
    ]
    prediction = fit(two_tier_spans + failures).predict()
    assert prediction.background_share == pytest.approx(0.2, abs=0.01)
    assert prediction.latency.p50 == pytest.approx(fitted.predict().latency.p50, rel=0.02)


def test_replicas_that_behave_differently_are_warned_of(fit, two_tier_spans, fitted):
    near = {span.trace for span in two_tier_spans if span.host == "10.0.0.2"}

    def warnings(change):
        return " ".join(fit([change(span) for span in two_tier_spans]).recording.warnings)

    def zoned(span):
        return (
            replace(span, host=f"zone-{span.trace in near}") if span.service == "frontend" else span
        )

    def routed_by_path(span):
        return replace(span, name=f"GET /{span.trace in near}")

    assert "frontend prefer different replicas" in warnings(zoned)
    assert "backend get different kinds of request" in warnings(routed_by_path)
    assert fitted.recording.warnings == ()


def test_versions_that_make_different_calls_are_warned_of(fit):
    def web(random):
        yield "call", [random.choice(["v1", "v2"])]

    def v2(random):
        yield work(random, 0.01)
        yield "wait", "SELECT", 0.01

    handlers = {"web": web, "v1": leaf(0.01), "v2": v2}
    spans = Simulator({n: ([Host(n, 4)], h) for n, h in handlers.items()}).run("web", 10, 400)
    model = fit(spans, group={"api": "v1,v2"})
    assert any("api make different calls" in warning for warning in model.recording.warnings)
    assert model.predict().replicas["web"].cores == np.inf
    assert cr.optimize(model, "p95=1ms").bottleneck in ("v1", "v2")


def test_a_name_for_every_request_does_not_make_an_endpoint_of_each(fit):
    model = fit([replace(span, name=f"GET /{span.trace}") for span in two_tier(300)])
    assert len(model.to_dict()["services"]["frontend"]["endpoints"]) == 31


def test_a_stage_keeps_at_most_ten_thousand_samples_in_blocks(fit):
    spans = Simulator({"s": ([Host("s", 1e9)], leaf(0.01))}).run("s", 50, 15_000)
    (endpoint,) = fit(spans, {"s": np.inf}).predictor().application.endpoints.values()
    kept = endpoint.steps[0].on("s").samples
    assert len(kept) == 10_000
    assert kept[:250] == pytest.approx(
        latencies(sorted(spans, key=lambda s: s.start))[:250], abs=1e-8
    )


@pytest.mark.parametrize("method", ["fluid", "thesis"])
def test_a_fit_for_one_method_answers_by_it_as_the_whole_fit_does(two_tier_file, fitted, method):
    quick = cr.fit(cr.read_traces(two_tier_file), method=method)
    assert quick.predict("1.2x", method=method) == fitted.predict("1.2x", method=method)
    assert (quick.estimate.calibration, quick.recording.back_test) == (None, None)


def test_a_wrong_method_is_refused(two_tier_file):
    with pytest.raises(cr.InputError, match="^method: .*Did you mean 'fluid'"):
        cr.fit(cr.read_traces(two_tier_file), method="fluent")


def test_the_thesis_fit_waits_until_it_is_asked_for_and_keeps_no_spans(two_tier_file, monkeypatch):
    assembled, asked = fitting.assembled, []
    monkeypatch.setattr(fitting, "assembled", lambda *a, **k: asked.append(k) or assembled(*a, **k))
    spans = cr.read_traces(two_tier_file)
    model, reference = cr.fit(spans, back_test=False), weakref.ref(spans)
    del spans
    gc.collect()
    assert (len(asked), reference(), model.recording.back_test) == (1, None, None)
    assert {one.cores for one in model.predict(method="thesis").replicas.values()} == {4}
    assert len(asked) == 2


def test_a_deploy_does_not_hide_that_the_balancer_is_unknown(fit):
    def run(mean, seed):
        return Simulator({"s": ([Host("a", 4), Host("b", 4)], leaf(mean))}, seed).run("s", 10, 600)

    later = [
        replace(s, trace=s.trace + 600, start=s.start + 60, end=s.end + 60) for s in run(0.1, 1)
    ]
    warnings = " ".join(fit(run(0.05, 0) + later, sample_rate=0.5).recording.warnings)
    assert "as after a deploy" in warnings
    assert "Sampling hides how s is balanced" in warnings


def test_too_few_requests_are_refused(fit):
    with pytest.raises(cr.InputError, match="3 requests .* too little to fit"):
        fit(two_tier(3))
