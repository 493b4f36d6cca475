"""ForwardDiff, OrdinaryDiffEq and SciMLSensitivity against the built-in results."""

import os
import runpy
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.runtime import checks
from tests.matrix_model import random_description
from tests.model.test_julia_file import corrected
from tests.pages import ROOT, matches

AGREEMENT = 1e-6
ALL = ("ForwardDiff", "OrdinaryDiffEq", "SciMLSensitivity")


@pytest.fixture(params=["example", "random", "fitted", "extended", "corrected"])
def model(request, fitted, ext):
    example = cr.examples.three_backends()
    return {
        "example": lambda: example,
        "random": lambda: cr.Model.from_dict(random_description(np.random.default_rng(1))),
        "fitted": lambda: fitted,
        "extended": lambda: example.replace(
            share={"b1": ext.Scaled(0.9)}, terms={"b2": ext.Orbit()}
        ),
        "corrected": corrected,
    }[request.param]()


def numbers(gradient):
    slopes = (gradient.d_cost, gradient.d_latency)
    return [
        gradient.cost,
        gradient.latency,
        *(x for s in slopes for x in (s.rate, *s.weights.values())),
    ]


@pytest.mark.parametrize("horizon", [None, 2.0])
def test_forwarddiff_gives_the_built_in_gradient(installed, model, horizon):
    installed("ForwardDiff")
    options = {"cost": {model.application.names.labels[1]: 3}, "horizon": horizon}
    theirs, ours = model.gradient(autodiff="ForwardDiff", **options), model.gradient(**options)
    assert numbers(theirs) == pytest.approx(numbers(ours), rel=AGREEMENT, abs=1e-9)


@pytest.mark.parametrize("solver", ["Rodas5P", "FBDF"])
@pytest.mark.parametrize("start", ["empty", "stationary"])
def test_a_solver_gives_the_built_in_trajectory(installed, model, solver, start):
    installed("OrdinaryDiffEq")
    times = np.linspace(0, 6, 301)  # more than one slice
    rates = model.application.rate * np.where((times > 1) & (times < 5), 1.1, 0.8)
    theirs = model.trajectory(times, rates, start=start, solver=solver).to_frame()
    ours = model.trajectory(times, rates, start=start).to_frame()
    assert 0 < (theirs - ours).abs().max(axis=None) < AGREEMENT * ours.max(axis=None)


def test_a_solver_may_be_an_object_and_a_rate_a_function(installed, jl):
    installed("OrdinaryDiffEq")
    model = cr.Model.from_dict({"services": {"s": {"rate": 1, "cores": "inf", "steps": ["1s"]}}})
    times, solver = np.linspace(0, 5, 11), cr.julia.using("OrdinaryDiffEq").Tsit5()
    path = model.trajectory(times, lambda t: 1 + np.sin(t), solver=solver)
    exact = 1 - np.exp(-times) + (np.sin(times) - np.cos(times) + np.exp(-times)) / 2
    assert path.in_flight["s"] == pytest.approx(exact, abs=AGREEMENT)


def test_a_solver_that_does_not_exist_or_cannot_cope_is_named(installed):
    installed("OrdinaryDiffEq")
    with pytest.raises(cr.InputError, match="Did you mean 'Rodas5P'"):
        cr.examples.two_backends().trajectory([0, 1], solver="rodas5P")
    stiff = cr.Model.from_dict({"services": {"s": {"rate": 1, "steps": ["0.001ms", "0.5s"]}}})
    with pytest.raises(cr.InputError, match="Tsit5 stopped .* stiff"):
        stiff.trajectory([0, 100], solver="Tsit5")


def test_doctor_finds_that_all_three_agree(installed):
    found = checks.check_sciml(installed(*ALL))
    assert [(check.name, check.status) for check in found] == [(name, "ok") for name in ALL]


def test_gradients_through_a_solver_match_the_built_in_ones(installed):
    found = installed(*ALL)
    paths = [str(found.base or found.own), *found.load_path, "@stdlib"]
    variables = {"JULIA_LOAD_PATH": os.pathsep.join(paths)}
    variables["JULIA_DEPOT_PATH"] = os.pathsep.join([*found.depots, ""])
    command = [found.julia.executable, Path(__file__).with_name("adjoints.jl")]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("examples/sciml/*.py")), ids=lambda one: one.name
)
def test_an_example_prints_what_it_shows(installed, script, tmp_path, monkeypatch, capsys):
    installed("PythonCall", *ALL)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    names = runpy.run_path(str(script), run_name="__main__")
    plt.close("all")
    printed = capsys.readouterr().out
    assert matches(names["__doc__"].split("prints:")[1], printed), printed
    assert (tmp_path / f"{script.stem}.png").read_bytes().startswith(b"\x89PNG")
    if script.stem == "descent":
        weights = dict(zip(("b1", "b2", "b3"), names["shares"][-1], strict=True))
        ours = cr.examples.three_backends().gradient(22.5, weights, horizon=5)
        assert names["p95s"][-1] == pytest.approx(ours.latency, rel=AGREEMENT)
