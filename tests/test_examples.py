"""The examples print what their docstrings show, and the benchmarks' command runs."""

import json
import os
import re
import runpy
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

import cloudrudder as cr
from benchmarks import gradient
from cloudrudder.runtime.bridges import ready_julia
from cloudrudder.runtime.package import julia_environment
from tests.pages import ROOT, matches

CLAIMS = {
    "carbon_cost": r"cost: 4[01]\d g a day, against 514 g .*\nhighest p95: 0\.4",
    "feedback_control": r"fixed weights: 1[5-7]\.\d\n.*feedback: (\d|1[01])\.",
    "own_agent": r"evolved +3 +(4[4-9]|5\d)\.",
    "policy_network": r"at most [0-4]\.\d%\nhighest p95: 0\.(5|60)",
}
"""Bounds on what the examples that learn must reach, however their shown output is updated."""


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_prints_what_it_shows_and_draws_its_plot(
    script, tmp_path, monkeypatch, capsys, require
):
    if "import torch" in script.read_text("utf-8"):
        require("torch")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    docstring = runpy.run_path(str(script), run_name="__main__")["__doc__"]
    plt.close("all")

    printed = capsys.readouterr().out
    assert matches(docstring.split("prints:")[1], printed), printed
    if script.stem in CLAIMS:
        assert re.search(CLAIMS[script.stem], printed), printed
    assert (tmp_path / f"{script.stem}.png").read_bytes().startswith(b"\x89PNG")


def test_the_julia_example_prints_the_reference_values():
    command = [ready_julia().executable, "--project", "examples/two_backends.jl"]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | julia_environment(), capture_output=True, text=True
    )
    assert re.search(r"p95: 0\.46313\d* s, and its slope: 0\.13671", result.stdout), result.stderr


PEER = """
import json, sys
from benchmarks.diffrax_peer import compile_peer

*problem, cases = json.load(sys.stdin)
peer = compile_peer(*problem)
json.dump([peer(weights).tolist() for weights in cases], sys.stdout)
"""


def test_the_gradient_benchmark_and_its_peer_give_the_same_numbers(require):
    require("diffrax")
    model = cr.examples.three_backends()
    cases = gradient.random_weights(np.random.default_rng(0), 6)
    problem = json.dumps([model.to_dict(), gradient.PRICES, gradient.HORIZON, cases])
    # In a process of its own, since JAX warns at every later fork.
    answer = subprocess.check_output([sys.executable, "-c", PEER], input=problem.encode(), cwd=ROOT)
    for weights, expected in zip(cases, json.loads(answer), strict=True):
        for horizon in (None, gradient.HORIZON):
            numbers = gradient.ours(model, horizon, weights)
            assert numbers == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_a_benchmark_prints_its_rows_as_json(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "diffrax", None)
    monkeypatch.setattr(sys, "argv", ["benchmarks", "gradient", "--json"])
    runpy.run_module("benchmarks", run_name="__main__")
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [(row["unit"], row["peer"], row["ratio"]) for row in rows] == [("s", None, None)] * 2
