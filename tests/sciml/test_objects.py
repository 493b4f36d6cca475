"""Models, environments and rooms as juliacall objects."""

import gc

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from tests.airflow.conftest import SMALL


def test_a_fitted_model_gives_the_same_numbers_and_takes_a_numpy_setting_back(jl, fitted):
    network, setting = fitted.to_julia()
    gc.collect()
    assert [one.name for one in network.replicas] == fitted.application.names.labels
    p95 = jl.latency_quantile(jl.Latency(network, setting), 0.95)
    assert p95 == pytest.approx(fitted.predict(method="fluid").latency.p95, rel=1e-12)

    other = jl.Setting(network, setting, rate=12, weights=np.array([1, 3, 1]), speed=[1, 1, 1])
    shares = dict(zip(fitted.application.names.labels, other.weights, strict=True))
    back = cr.Model.from_julia(network, other)
    assert back.predict().latency == fitted.replace(rate=12, weights=shares).predict().latency


def test_numpy_arrays_and_lists_are_taken_where_vectors_are(jl):
    work = jl.Compute(jl.Coxian(np.array([20.0, 20]), [1]))
    service = jl.Service("s", [jl.Replica("a", cores=np.inf)], work)
    network = jl.Network([service], [jl.Arrival("s", 5)])
    setting = jl.CloudRudder.unpack_setting(
        network, np.asarray(jl.CloudRudder.pack(jl.Setting(network)))
    )
    path = jl.trajectory(network, setting, np.arange(0, 20, 5), rate=[5, 5, 10, 10], start="empty")
    assert [point.in_flight[0] for point in path] == pytest.approx([0, 0.5, 0.5, 1], abs=1e-5)
    traffic = jl.Traffic(times=np.array([0.0]), rates=np.array([10.0]))
    assert np.mean(jl.simulate(network, traffic=traffic).latencies) == pytest.approx(0.1, rel=0.02)
    samples = np.random.default_rng(0).exponential(0.1, 2000).astype(np.float32)
    assert jl.CloudRudder.mean_time(jl.fit_coxian(samples)) == pytest.approx(samples.mean(), 1e-3)
    assert cr.Model.from_julia(network).predict(method="fluid").latency.mean == pytest.approx(0.1)


@pytest.mark.parametrize("given", [(3,), ("network", None), (None, None)])
def test_what_is_no_network_is_refused(jl, given):
    with pytest.raises(cr.InputError, match="Give a Network"):
        cr.Model.from_julia(*given)


def test_changed_dynamics_are_the_environment_with_that_setting(jl):
    dynamics = gymnasium.make("cloudrudder/Autoscaling-v0").unwrapped.to_julia()
    slower = cr.envs.from_julia(jl.changed(dynamics, horizon=37), "Shorter")
    ours = cr.evaluate(slower, "oracle", episodes=3)
    theirs = cr.evaluate("Autoscaling", "oracle", episodes=3, set={"horizon": 37})
    assert ours.metrics == theirs.metrics


def test_a_room_runs_in_julia_and_comes_back_changed(jl, tmp_path):
    hall = cr.airflow.to_julia(SMALL)
    gc.collect()
    np.asarray(hall.coolers.supply)[:] = 15
    np.asarray(hall.servers.load)[0] = 900
    for _ in range(20):
        cr.julia.using("CloudRudderThermal").advance_b(hall)
    assert np.argmax(hall.servers.outlet) == 0
    cr.airflow.from_julia(hall, tmp_path / "hot.toml")
    table = cr.room(tmp_path / "hot.toml", seconds=2).to_frame()
    assert (table["load"].iloc[0], table["inlet"].max() < 16) == (900, True)
