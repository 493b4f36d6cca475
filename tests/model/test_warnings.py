"""What a prediction says of slots, nodes, failures and limits that are only assumed."""

import pytest

import cloudrudder as cr
from cloudrudder.model.predict.simulate import record


def service(rate, *, shared=None, work="1us", **web):
    steps = [work, {"wait": "100ms", "name": "db"}]
    web = {"rate": rate, "cores": 8, "steps": steps, **web}
    return cr.Model.from_dict({"services": {"web": web}, **(shared or {})})


@pytest.mark.parametrize(
    ("words", "written"),
    [
        ("the 2 workers of web", {"workers": 2}),
        ("the 2 connections from web to db", {"connections": {"db": 2}}),
        ("the 2 slots of db", {"shared": {"dependencies": {"db": {"slots": 2}}}}),
        ("the processor limit of web", {"work": "100ms", "cpu_limit": 2}),
        ("the node n", {"work": "100ms", "node": "n", "shared": {"nodes": {"n": {"cores": 2}}}}),
    ],
)
def test_what_is_full_is_named(words, written):
    (nearly,) = (one for one in service(18.8, **written).predict().warnings if "full" in one)
    assert nearly.startswith(f"Nearly full: {words} at 9")
    (over,) = service(24, **written).predict().warnings
    assert over.startswith(f"Overloaded: {words} at 120% of capacity.")


@pytest.mark.parametrize(("timeout", "figures"), [("350ms", "p99 lies"), ("0.2s", "p95 and p99")])
def test_a_percentile_among_failed_requests_is_pointed_out(timeout, figures):
    """An exponential time of 100 ms outlasts these with 3.0% and 13.5%."""
    (warning,) = service(5, calls={"db": {"timeout": timeout}}).predict().warnings
    assert f"so the {figures}" in warning
    assert service(5, calls={"db": {"timeout": "1s"}}).predict().warnings == ()


@pytest.mark.parametrize(
    ("written", "keyword", "name"),
    [
        ({"workers": {"at_least": 3}, "connections": {"db": {"at_least": 9}}}, "workers", "web"),
        (
            {"workers": {"at_least": 9}, "connections": {"db": {"at_least": 3}}},
            "connections",
            "web:db",
        ),
        ({"shared": {"dependencies": {"db": {"slots": {"at_least": 3}}}}}, "workers", "db"),
    ],
)
def test_an_assumed_limit_is_named_only_where_it_matters_with_what_settles_it(
    written, keyword, name
):
    model = service(25, **written)
    prediction = model.predict()
    (warning,) = prediction.warnings
    assert warning.endswith(f"inf for none: {keyword}={{'{name}': 'N'}}")
    assert "the 3 " in warning
    assert prediction.latency_interval.p95[1] > 1.5 * prediction.latency.p95

    settled = model.predict(**{keyword: {name: "inf"}})
    assert settled.warnings == model.predict(rate=2).warnings == ()
    assert settled.latency_interval.p95[1] < 1.05 * settled.latency.p95


def test_full_slots_are_not_blamed_on_idle_cores():
    truth = service(10, work="2ms", workers=2).simulating_predictor()
    spans = record(truth, truth.fluid.own, 100, seed=1)
    model = cr.fit(spans, workers={"web": 2}, back_test=False)
    assert model.predict().replicas["web"].utilization > 0.4
    for rate in ("1x", "1.45x"):
        text = " ".join(model.predict(rate).warnings)
        assert "Far busier" not in text
        assert "depends on core counts" not in text
