import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.model.application.balancer import ALGORITHMS

ID = "cloudrudder/LoadBalancing-v0"


def two_servers(rate=10, **more):
    replicas = {"a": {"weight": 3}, "b": {"weight": 1}}
    return cr.Model.from_dict(
        {"services": {"web": {"rate": rate, "replicas": replicas, "steps": ["100ms"], **more}}}
    )


@pytest.mark.parametrize(("decide", "horizon"), [("weights", 100), ("request", 60_000)])
def test_a_random_split_gives_two_mm1_queues(decide, horizon):
    settings = {
        "model": two_servers(),
        "decide": decide,
        "cost": {"a": 2, "b": 1},
        "horizon": horizon,
    }
    found = cr.evaluate("LoadBalancing", "weighted-random", set=settings, episodes=10).metrics
    a, b = 0.75 / 0.25, 0.25 / 0.75
    assert (found["cost"], -found["reward_per_step"]) == pytest.approx([2 * a + b] * 2, rel=0.03)
    assert found["latency_mean"] == pytest.approx((a + b) / 10, rel=0.03)


def test_the_percentile_and_the_penalty_follow_the_closed_form():
    """First come, first served at half load: the latency is exponential with a mean of 0.2 s."""
    model = two_servers(discipline="fcfs").replace(weights={"a": 1, "b": 1})
    settings = {"model": model, "slo": "p95=300ms", "penalty": 7, "horizon": 20, "window": "10min"}
    by_window = cr.evaluate("LoadBalancing", "weighted-random", set=settings).metrics
    p95, late = 0.2 * np.log(20), np.exp(-1.5)
    assert (by_window["latency_p95"], by_window["late"]) == pytest.approx((p95, late), rel=0.02)
    assert by_window["reward_per_step"] == pytest.approx(-2 - 7 * np.log(p95 / 0.3), rel=0.02)
    settings |= {"decide": "request", "horizon": 30_000}
    by_call = cr.evaluate("LoadBalancing", "weighted-random", set=settings).metrics
    assert by_call["reward_per_step"] == pytest.approx(-2 - 7 * late, rel=0.02)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_balancer_does_as_in_the_simulator_in_both_modes(algorithm):
    model, name = cr.examples.three_backends(), algorithm.replace("random", "weighted-random")
    expected = model.replace(balancer=algorithm, rate=20).simulate(requests=100_000).latency
    for decide, horizon in (("weights", 10), ("request", 15_000)):
        settings = {"model": model, "rate": 20, "decide": decide, "horizon": horizon}
        found = cr.evaluate("LoadBalancing", name, set=settings, episodes=8).metrics
        assert found["latency_mean"] == pytest.approx(expected.mean, rel=0.03)
        assert found["latency_p95"] == pytest.approx(expected.p95, rel=0.05)


def test_the_action_sets_the_shares_and_the_window_is_observed():
    env = gymnasium.make(ID, model=two_servers(), window=3600)
    assert env.reset(seed=0)[0][:2].tolist() == [0.75, 0.25]
    seen = env.step([-0.6, -0.4])[0]
    assert seen[:7] == pytest.approx([0.4, 0.6, 0.4, 0.6, 0.4 / 0.6, 0.6 / 0.4, 1], rel=0.08)
    assert env.step([-1, -1])[0][:2].tolist() == [0.5, 0.5]


def test_policies_meet_the_same_arrivals():
    env, rates = gymnasium.make(ID), []
    for action in ([1, -1, -1], [-1, -1, 1]):  # the second overloads, and drops
        env.reset(seed=4)
        rates.append([env.step(action)[0][-2] for _ in range(25)])
    assert rates[0] == rates[1]
    assert np.ptp(rates[0]) > 0.15


def test_overload_drops_requests_and_keeps_the_queues_bounded():
    settings = {"model": two_servers(40), "most_open": 50, "decide": "request"}
    found = cr.evaluate("LoadBalancing", "shortest-queue", set=settings).metrics
    assert (found["dropped"], found["cost"]) == pytest.approx((0.5, 49), rel=0.03)


@pytest.mark.parametrize(("decide", "horizon"), [("weights", 5), ("request", 5000)])
def test_the_controller_lowers_the_cost(decide, horizon):
    bed = cr.Testbed(time_scale=1)
    settings = {"model": bed.model(), "slo": bed.slo, "cost": bed.prices}
    settings |= {"decide": decide, "horizon": horizon}
    steady, steered = cr.evaluate(
        "LoadBalancing", ["weighted-random", "controller"], set=settings, episodes=1
    ).policies
    assert steered.metrics["cost"] < 0.87 * steady.metrics["cost"]
    assert steered.metrics["late"] < 0.06


def test_a_fitted_model_is_a_twin_of_its_application(measured):
    _, model = measured
    found = cr.evaluate(
        "LoadBalancing", "weighted-random", set={"model": model, "horizon": 10}
    ).metrics
    assert found["latency_p95"] == pytest.approx(model.recording.latency.p95, rel=0.1)


def test_a_pickle_with_an_extension_goes_on_in_another_process(tmp_path, ext):
    model = two_servers().replace(share={"a": ext.Scaled(0.9)})
    env = gymnasium.make(ID, model=model, decide="request").unwrapped
    env.reset(seed=0), env.step(0)
    (tmp_path / "env").write_bytes(pickle.dumps(env))
    code = f"""if True:
        import pickle, cloudrudder
        cloudrudder.julia.include({ext._path!r})
        print(pickle.load(open({str(tmp_path / "env")!r}, "rb")).step(0)[1])"""
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert child.stdout == f"{env.step(0)[1]}\n", child.stderr


@pytest.mark.parametrize(("decide", "horizon"), [("weights", 20), ("request", 12_000)])
def test_refused_requests_are_dropped_as_erlangs_loss_formula_says(decide, horizon):
    model = two_servers(cores=2, workers={"size": 2, "queue": 0}).replace(weights={"a": 1, "b": 1})
    settings = {"model": model, "decide": decide, "horizon": horizon}
    found = cr.evaluate("LoadBalancing", "weighted-random", set=settings, episodes=4).metrics
    assert found["dropped"] == pytest.approx(0.125 / 1.625, rel=0.06)


def test_a_limit_on_errors_is_refused():
    with pytest.raises(cr.InputError, match="give a limit on latency"):
        gymnasium.make(ID, slo="errors=1%")
