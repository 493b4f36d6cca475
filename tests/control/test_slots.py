"""The controller on applications that run out of workers and connections."""

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.control.evacuating import trusted
from cloudrudder.control.settings import Settings, parse_settings
from cloudrudder.control.telling import latency_text
from cloudrudder.validation import Location
from tests.control.rig import Proxy, Rig, failing_fast


def waiting(rate, replicas):
    steps = ["1ms", {"wait": "100ms", "name": "SELECT", "dependency": "db"}]
    web = {"rate": rate, "cores": 4, "steps": ["1ms", {"call": "api"}]}
    api = {"cores": 4, "replicas": replicas, "steps": steps}
    return cr.Model.from_dict({"services": {"web": web, "api": api}})


def test_it_moves_traffic_off_a_short_queue_until_few_are_refused(tmp_path):
    replicas = {"a": {"workers": {"size": 2, "queue": 2}}, "b": {"workers": 8}}
    model = waiting(24, replicas)
    history = cr.simulate_control(model, "errors=1%", windows=4, window=120, workers={"a": 2})
    first, last = history.windows[0], history.windows[-1]
    assert first.measured.latency["errors"] == first.measured.failed > 0.03
    assert latency_text(first).endswith("% (over)")
    assert model.predict(weights=last.setting.shares["api"]).failed < 0.01
    history.write_report(tmp_path / "page.html")
    assert "errors, in %" in (tmp_path / "page.html").read_text()


def test_it_moves_in_steps_onto_a_replica_that_has_proven_few_slots():
    model = waiting(200, {"dear": {"weight": 97}, "cheap": {"weight": 3}})
    history = cr.simulate_control(model, "p95=400ms", {"dear": 9, "cheap": 1}, windows=5, window=20)
    shares = history.to_frame()["weight.api.cheap"].to_numpy()
    assert (np.diff(shares) > 0.03).all()
    assert shares[-1] > 10 * shares[0]


def test_an_evacuation_goes_by_the_workers():
    """By their cores, a and b would get half each."""
    rig = Rig(Proxy(a=10, b=10, c=80), cores={"api": 8}, workers={"a": 2, "b": 8})
    rig.world.rate, rig.world.cores = 30, dict.fromkeys("abc", 8)
    rig.world.spoil = failing_fast("c")
    rig.decide()
    assert rig.proxy.values["c"] == 2
    assert rig.proxy.values["a"] == pytest.approx(20, abs=5)


def test_doubt_about_one_member_does_not_overload_one_that_is_known():
    assert trusted({"a": [1, 9], "b": [2, 2]}) == {"a": 1, "b": 2}
    stretched = trusted({"doubted": [0.2, 9], "known": [0.3, 0.3]})
    assert stretched["known"] == 0.3
    assert 0.7 * sum(stretched.values()) == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"workers": {"api": 2.5}}, "at workers.api"),
        ({"connections": {"db": 0}}, "at connections.db"),
        ({"timeout": {"api": 5}}, "at timeout.api: '5' has no unit"),
        ({"attempts": {"api": 0}}, "at attempts.api"),
        ({"slo": "errors=1%", "policy": "thesis"}, "at slo: only the simulator"),
    ],
)
def test_a_mistaken_limit_is_refused_with_its_place(tables, message):
    with pytest.raises(cr.InputError, match=message):
        parse_settings({"slo": "p95=1s"} | tables, Settings, Location("file"))
