"""Slots, timeouts and hosts in a written model and in what-if questions."""

import math

import numpy as np
import pytest

import cloudrudder as cr


def waiting_on(rate, *, shared=None, **web):
    steps = ["1us", {"wait": "1s", "name": "SELECT", "dependency": "db:5432"}]
    return cr.Model.from_dict(
        {"services": {"web": {"rate": rate, "steps": steps, **web}}, **(shared or {})}
    )


def retrying(rate, attempts=3):
    calls = {"api": {"timeout": "1s", "attempts": attempts}}
    web = {"rate": rate, "cores": "inf", "calls": calls, "steps": ["1us", {"call": "api"}]}
    return cr.Model.from_dict({"services": {"web": web, "api": {"workers": 1, "steps": ["20ms"]}}})


LIMITS = {
    "workers": ("web", {"workers": {"web": 2}}),
    "connections": ("web:db:5432", {"connections": {"web:db:5432": 2}}),
    "dependency": ("db:5432", {"workers": {"db:5432": 2}}),
}


@pytest.mark.parametrize("method", ["auto", "fluid"])
@pytest.mark.parametrize("kind", LIMITS)
def test_two_slots_of_any_kind_are_an_m_m_2_queue(kind, method):
    name, change = LIMITS[kind]
    result = waiting_on(1.4).replace(**change).predict(method=method)
    assert result.latency.mean == pytest.approx(1 / (1 - 0.7**2), rel=0.03)
    in_all = result.replicas["web"].in_flight + result.in_transit
    assert in_all == pytest.approx(1.4 / (1 - 0.7**2), rel=0.03)
    (slots,) = result.slots
    assert (slots.name, slots.kind, slots.size, slots.source) == (name, kind, 2, "given")
    assert slots.utilization == pytest.approx(0.7, rel=0.02)
    assert result.failed == 0


@pytest.mark.parametrize("kind", LIMITS)
def test_too_few_slots_are_an_overload_though_the_cores_are_idle(kind):
    model = waiting_on(2.1).replace(**LIMITS[kind][1])
    for result in (model.predict(), model.simulate(), model.predict(method="fluid")):
        assert result.latency is None
        assert result.overloaded == ("db:5432" if kind == "dependency" else "web",)
        assert result.slots[0].utilization == pytest.approx(1.05, rel=1e-3)
        assert result.failed == pytest.approx(1 - 1 / 1.05, rel=1e-3)
        assert "the 2 " in result.warnings[0]


def test_workers_that_wait_behind_a_queue_run_out_before_either_is_offered_too_much():
    # Two requests circle between a delay and a core, which together serve 0.8 a second.
    steps = ["1s", {"wait": "1s"}]
    model = cr.Model.from_dict({"services": {"web": {"rate": 1, "workers": 2, "steps": steps}}})
    assert model.predict(0.76).stable
    assert model.predict(0.84).overloaded == ("web",)


def test_workers_that_wait_for_each_other_are_an_overload():
    endpoints = {
        "outer": {"rate": 1, "steps": ["1ms", {"call": "web", "endpoint": "inner"}]},
        "inner": {"steps": ["1ms"]},
    }
    model = cr.Model.from_dict({"services": {"web": {"workers": 1, "endpoints": endpoints}}})
    for result in (model.predict(), model.simulate(duration=100)):
        assert result.overloaded == ("web",)


def test_refusals_follow_erlangs_loss_formula_and_are_no_good_latency():
    result = waiting_on(4, workers={"size": 2, "queue": 0}).predict()
    assert result.failed == pytest.approx(8 / 13, rel=0.02)
    assert result.latency.p50 > 5


def test_retries_tip_over_at_a_load_that_is_stable_without_them():
    assert retrying(25).predict().failed < 1e-4
    once, storm = retrying(45, attempts=1).predict(), retrying(45).predict()
    assert once.failed == pytest.approx(math.exp(-(50 - 45)), rel=0.5)
    assert (storm.stable, storm.failed) == (False, 1)
    assert storm.warnings[0].startswith("Collapse")


def test_a_timeout_may_be_the_clients():
    model = waiting_on(1).replace(timeout={"web": "2s"}, attempts={"web": 2})
    assert model.predict().failed == pytest.approx(math.exp(-4), rel=0.06)


def test_clients_that_wait_obey_littles_law():
    result = waiting_on(1, workers=2).simulate(clients=10, think="1s", requests=50_000)
    assert result.rate == pytest.approx(2, rel=0.02)
    assert result.rate * (result.latency.mean + 1) == pytest.approx(10, rel=0.01)


def test_slots_that_were_only_seen_widen_the_interval_and_leave_the_prediction():
    plain, seen, full = (waiting_on(1.4, workers=w).predict() for w in ("inf", {"at_least": 2}, 2))
    assert (seen.latency, seen.slots) == (plain.latency, ())
    assert seen.latency_interval.p95[1] == full.latency_interval.p95[1]
    assert waiting_on(2.1, workers={"at_least": 2}).predict().latency_interval.p95[1] == math.inf


def test_a_simulations_spans_show_its_failures(tmp_path):
    result = retrying(1).replace(timeout={"api": "20ms"}).simulate(spans=tmp_path / "spans.json")
    spans = cr.read_traces(tmp_path / "spans.json")
    assert np.count_nonzero(spans.failed & (spans.parent < 0)) == round(result.failed * 10_000)
    assert result.failed > math.exp(-3)


def with_every_limit():
    return waiting_on(
        1,
        workers={"size": 4, "queue": 2, "source": "estimated"},
        connections={"db:5432": {"at_least": 3}},
        calls={"db:5432": {"timeout": "2s", "attempts": 2, "pause": "5ms", "cancels": True}},
        clients={"timeout": "9s"},
        cpu_limit=0.5,
        node="n",
        shared={"dependencies": {"db:5432": {"slots": 3}}, "nodes": {"n": {"cores": 2}}},
    )


def test_every_limit_survives_saving(tmp_path):
    model = with_every_limit()
    for name in ("a.toml", "a.model"):
        model.save(tmp_path / name)
        again = cr.load(tmp_path / name).application
        for field in ("replicas", "policies", "dependencies", "nodes"):
            assert getattr(again, field) == getattr(model.application, field)


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        *(({"workers": wrong}, r"web\.workers") for wrong in (0, 1.5, "many", {"queue": 1})),
        ({"connections": {"bd": 1}}, r"connections.*db:5432"),
        ({"calls": {"db:5432": {"attempts": 0}}}, "attempts"),
        ({"node": "n"}, "no node 'n'"),
        ({"shared": {"dependencies": {"bd": {"slots": 1}}}}, "db:5432"),
    ],
)
def test_a_wrong_limit_is_named(keys, place):
    with pytest.raises(cr.InputError, match=place):
        waiting_on(1, **keys)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"workers": {"api": 0.5}}, "whole number"),
        ({"connections": {"web": 2}}, "peer"),
        ({"connections": {"api:api": 2}}, "api does not call api"),
        ({"timeout": {"api": "5"}}, "no unit"),
        ({"attempts": {"wbe:api": 2}}, "web"),
    ],
)
def test_a_wrong_what_if_is_named(change, words):
    with pytest.raises(cr.InputError, match=words):
        retrying(1).replace(**change)
