"""Handing a model to Julia and taking it back. Handles stand in for juliacall's wrappers."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.model.engine.exchange import model_text, open_model
from cloudrudder.model.fitted import julia_file
from cloudrudder.runtime import Handle
from tests.matrix_model import random_description
from tests.model.test_limits import with_every_limit
from tests.pages import ROOT

HERE = Path(__file__).parent


def handed(model):
    return open_model(model._text_for_julia(), model.application)


def taken_back(number):
    tables = tomllib.loads(model_text(Handle.numbered(number)))
    return cr.Model.from_estimates(julia_file.from_tables(tables, "the network"))


def without_origin(model):
    tables = tomllib.loads(model_text(handed(model)))
    del tables["origin"]
    return cr.Model.from_estimates(julia_file.from_tables(tables, "the network"))


def stored(model, tmp_path):
    model.save(tmp_path / "stored.model")
    return (tmp_path / "stored.model").read_bytes()


def awkward():
    """Names that mean two things, pools behind a load-aware balancer, and every kind of call."""
    replicas = {"web": {"pool": "a", "cores": 2}, 'x"\n$(y)': {"pool": "a"}, "z": {"pool": "b"}}
    calls = [{"parallel": ["db", {"wait": "5ms", "name": "dns"}], "at_once": 1}, {"async": ["db"]}]
    services = {
        "web": {
            "rate": 9,
            "replicas": replicas,
            "balancer": "least-request",
            "steps": ["50ms", *calls],
        },
        "db": {
            "background_rate": 2,
            "replicas": ["z", "db"],
            "discipline": "fcfs",
            "steps": ["9ms"],
        },
    }
    links = [
        {"from": "web", "to": "db", "delay": "1ms"},
        {"from": ["web", "web"], "to": ["db", "db"], "delay": "80ms"},
    ]
    return cr.Model.from_dict({"services": services, "links": links})


def corrected():
    return cr.load(HERE / "format1-corrected.model", extend=ROOT / "examples/slowdown.jl")


@pytest.fixture(params=["fitted", "awkward", "limited", "extended", "corrected", 1, 2, 3])
def model(request, fitted, ext):
    if isinstance(request.param, int):
        return cr.Model.from_dict(random_description(np.random.default_rng(request.param)))
    extensions = {"share": {"b1": ext.Scaled(0.9)}, "cost": ext.Bill([1, 2, 3, 4])}
    terms = {"b2": ext.Orbit(), "*": ext.Impatience(0.1)}
    return {
        "fitted": lambda: fitted,
        "awkward": awkward,
        "limited": with_every_limit,
        "extended": lambda: cr.examples.two_backends().replace(terms=terms, **extensions),
        "corrected": corrected,
    }[request.param]()


def test_julia_has_the_same_model_and_gives_it_back_whole(model, in_julia, tmp_path):
    if not model.estimate.correction:  # whose percentiles are Python's to give
        assert in_julia.p95(handed(model)) == pytest.approx(
            model.predict(method="fluid").latency.p95, rel=1e-9
        )
    for way in (in_julia.same, in_julia.network_alone):
        back = taken_back(way(handed(model)))
        assert back.application.shares == pytest.approx(model.application.shares, abs=1e-15)
        assert back.application.changes == model.application.changes
    assert stored(taken_back(in_julia.same(handed(model))), tmp_path) == stored(model, tmp_path)


def test_a_network_that_python_never_had_is_a_written_model(model):
    back = without_origin(model)
    assert back.recording is None
    theirs, ours = (one.predict(method="fluid").latency for one in (back, model))
    assert theirs.p95 == pytest.approx(ours.p95, rel=1e-9)


def test_timeouts_and_disciplines_come_back_too():
    for model in (with_every_limit(), awkward().replace(balancer="random")):
        assert (
            without_origin(model).simulate(requests=2000).latency
            == model.simulate(requests=2000).latency
        )


def test_replicas_have_the_names_that_results_give_them(in_julia):
    assert in_julia.replica_names(handed(cr.examples.two_backends())) == ["frontend", "b1", "b2"]
    assert in_julia.replica_names(handed(awkward())) == [
        "web/web",
        'x"\n$(y)',
        "web/z",
        "db/z",
        "db/db",
    ]


def test_other_traffic_leaves_a_fitted_model_calibrated(fitted, in_julia):
    back = taken_back(in_julia.at(handed(fitted), rate=12, weights=[3, 1, 7]))
    first, second, _ = fitted.application.names.labels
    expected = fitted.replace(rate=12, weights={first: 3, second: 1})
    for method in ("auto", "thesis"):
        theirs, ours = back.predict(method=method), expected.predict(method=method)
        assert theirs.latency.p95 == pytest.approx(ours.latency.p95, rel=1e-9)
        assert theirs.warnings == ours.warnings


def test_a_changed_replica_or_timeout_is_that_what_if_question(fitted, in_julia):
    application = fitted.application
    label, (callee, caller) = application.names.labels[0], application.services_callees_first()
    for number, changes in (
        (in_julia.with_timeout(handed(fitted), caller, 0.5), {"timeout": {callee: 0.5}}),
        (in_julia.with_replica(handed(fitted), label, workers=3), {"workers": {label: 3}}),
        (in_julia.with_replica(handed(fitted), label, cores=3), {"cores": {label: 3}}),
    ):
        back = taken_back(number)
        theirs, ours = back.predict(), fitted.predict(**changes)
        assert (theirs.latency, theirs.failed) == (ours.latency, ours.failed)
        assert theirs.latency_interval == ours.latency_interval
        assert back.application.changes == ("changes made in Julia",)


def test_other_cores_give_what_julia_computed_with_its_old_smoothing(in_julia):
    plain = cr.Model.from_dict({"services": {"s": {"rate": 5, "steps": ["0.1s"]}}})
    changed = Handle.numbered(in_julia.at(handed(plain), cores=[2]))
    p95 = taken_back(in_julia.same(changed)).predict(method="fluid").latency.p95
    assert p95 == pytest.approx(in_julia.p95(changed), rel=1e-9)


def test_other_work_keeps_the_recording(fitted, in_julia):
    callee = fitted.application.services_callees_first()[0]
    back = taken_back(in_julia.with_work(handed(fitted), callee, 0.02))
    assert back.recording == fitted.recording
    busy = sum(
        one.utilization * one.cores
        for one in back.predict().replicas.values()
        if one.service == callee
    )
    assert busy == pytest.approx(0.02 * fitted.application.rate, rel=0.03)


def test_other_calls_lose_the_recording_and_say_so(fitted, in_julia):
    callee, caller = fitted.application.services_callees_first()
    with pytest.warns(UserWarning, match="no calibration"):
        back = taken_back(in_julia.called_twice(handed(fitted), caller))
    assert (back.recording, back.application.visits[callee]) == (None, 2)


def test_the_fields_of_extensions_come_back(in_julia, ext):
    model = cr.examples.two_backends().replace(share={"b1": ext.Scaled(0.9)})
    back = taken_back(in_julia.at(handed(model), parameters=[0.7]))
    expected = model.replace(share={"b1": ext.Scaled(0.7)})
    assert back.predict(method="fluid").latency == expected.predict(method="fluid").latency


def test_a_correction_from_julia_is_saved_loaded_and_used(in_julia, tmp_path):
    model = cr.examples.two_backends()
    trained = Handle.numbered(in_julia.with_trained_correction(handed(model), 0.5))
    taken_back(in_julia.same(trained)).save(tmp_path / "corrected.model")
    loaded = cr.load(tmp_path / "corrected.model")
    found = [one.in_flight for one in loaded.predict().replicas.values()]
    assert found == pytest.approx(in_julia.in_flight(trained), rel=1e-9)
    assert found != pytest.approx(in_julia.in_flight(handed(model)), rel=1e-3)
    assert any("trained" in text for text in loaded.predict(25).warnings)


def test_a_file_goes_to_julia_alone_and_back(model, in_julia, tmp_path):
    there, back = str(tmp_path / "a.julia.toml"), str(tmp_path / "b.julia.toml")
    model.save(there)
    assert stored(cr.load(there), tmp_path) == stored(model, tmp_path)
    rate = 0.9 * model.application.rate
    assert in_julia.through_files(there, back, rate=rate) == in_julia.p95(handed(model))
    theirs, ours = cr.load(back).predict(method="fluid"), model.predict(rate, method="fluid")
    assert theirs.latency.p95 == pytest.approx(ours.latency.p95, rel=1e-9)
    with pytest.raises(cr.InputError, match="left alone"):
        model.save(back)


def test_a_file_of_format_1_opens_in_both_languages(in_julia, tmp_path):
    file = HERE / "format1.julia.toml"
    assert cr.load(file).predict(method="fluid").latency.p95 == pytest.approx(0.46313, abs=1e-5)
    assert in_julia.through_files(str(file), str(tmp_path / "b")) == pytest.approx(
        0.46313, abs=1e-5
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format_version = 1", "format_version = 2", "Upgrade"),
        ("arrivals", "departures", "damaged"),
        ('rule = "random"', 'rule = "fair"', "fair"),
        ("[[services]]", "[[services", "not .*valid TOML"),
    ],
)
def test_a_damaged_file_is_named_in_both_languages(in_julia, tmp_path, old, new, words):
    (file := tmp_path / "a.julia.toml").write_text(
        (HERE / "format1.julia.toml").read_text().replace(old, new)
    )
    with pytest.raises(cr.InputError, match=f"a.julia.toml.*{words}"):
        cr.load(file)
    with pytest.raises(cr.InputError, match=f"a.julia.toml.*{words}"):
        in_julia.through_files(str(file), str(tmp_path / "b"))


def test_julia_reads_and_replaces_no_other_file(in_julia, tmp_path):
    cr.examples.two_backends().save(plain := tmp_path / "plain.toml")
    text = plain.read_text()
    with pytest.raises(cr.InputError, match="NAME.julia.toml"):
        in_julia.through_files(str(plain), str(tmp_path / "b"))
    with pytest.raises(cr.InputError, match="left alone"):
        in_julia.through_files(str(HERE / "format1.julia.toml"), str(plain))
    assert plain.read_text() == text


def test_what_is_not_from_julia_is_refused_before_anything_is_installed():
    model = cr.examples.two_backends()
    with pytest.raises(cr.InputError, match="to_julia"):
        cr.Model.from_julia(model)
    with pytest.raises(cr.InputError, match="Did you mean 'ForwardDiff'"):
        model.gradient(autodiff="forwarddiff")
    with pytest.raises(cr.InputError, match="such as 'Rodas5P'"):
        model.trajectory([0, 1], solver=3)
