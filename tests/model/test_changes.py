"""What-if questions, against closed forms and against models that were written with the change."""

import pickle

import numpy as np
import pytest
from scipy.stats import binom

import cloudrudder as cr
from cloudrudder.model.predict.simulate import record


def shop(*, calls=2, query="20ms", cart=5.0, home=15.0, zones="ab", **api):
    """Nothing but `api` queues, so its load is plain arithmetic."""
    pools = {f"api-{zone}": {"pool": zone, "node": f"node-{zone}"} for zone in zones}
    endpoints = {
        "home": {"rate": home, "steps": ["1ms", {"wait": "5ms", "name": "cache"}]},
        "cart": {"rate": cart, "steps": ["1ms", {"call": "api", "count": calls}, "1ms"]},
    }
    webs = {f"web-{zone}": {"pool": zone} for zone in zones}
    steps = ["50ms", {"wait": query, "name": "SELECT", "dependency": "db"}]
    return cr.Model.from_dict(
        {
            "nodes": {f"node-{zone}": {"cores": 8} for zone in zones},
            "services": {
                "web": {"cores": "inf", "replicas": webs, "endpoints": endpoints},
                "api": {"replicas": pools, "steps": steps, **api},
            },
        }
    )


@pytest.fixture(scope="module")
def fitted_shop():
    predictor = shop(cores=4).simulating_predictor()
    spans = record(predictor, predictor.fluid.own, 200, seed=1)
    return cr.fit(spans, cores={"web": 64, "api": 4}, back_test=False)


@pytest.mark.parametrize(
    ("changes", "written"),
    [
        ({"speed": {"db": 4}}, {"query": "5ms"}),
        ({"calls": {"web:api": 0.25}}, {"calls": list(binom.pmf(range(3), 2, 0.25))}),
        ({"calls": {"api": 1.5}}, {"calls": [0, 0, 0.25, 0.5, 0.25]}),
        ({"calls": {"api": 0}}, {"calls": 0}),
        ({"rate": {"web:cart": 8}}, {"cart": 8}),
        ({"rate": {"cart": "1.2x", "*": "2x"}}, {"cart": 6, "home": 30}),
        ({"rate": {"cart": 4, "*": 50}}, {"cart": 4, "home": 46}),
        ({"rate": {"web": 10}}, {"cart": 2.5, "home": 7.5}),
        ({"without": "b"}, {"zones": "a"}),
        ({"cpu_limit": {"api": 0.5}}, {"cpu_limit": 0.5}),
        ({"workers": {"api": 2}, "speed": {"api": 2}}, {"workers": 2, "speed": 2}),
    ],
)
def test_a_change_gives_what_the_model_written_that_way_gives(changes, written):
    asked, expected = shop().predict(**changes), shop(**written).predict()
    assert asked.rate == pytest.approx(expected.rate)
    for name, entry in expected.entries.items():
        assert asked.entries[name].rate == pytest.approx(entry.rate)
        assert asked.entries[name].latency.mean == pytest.approx(entry.latency.mean, rel=0.02)
    assert asked.to_frame().utilization.to_dict() == pytest.approx(
        expected.to_frame().utilization.to_dict(), rel=0.02
    )


def test_a_node_can_be_shrunk_freed_or_lost():
    small = shop().replace(nodes={"*": 0.2})
    assert {"node-a", "node-b"} <= set(small.predict().overloaded)
    assert small.predict().nodes[0].utilization == pytest.approx(5 * 0.05 / 0.2)
    assert small.predict(nodes={"*": "inf"}).stable
    assert list(shop().predict(without="node-a").replicas) == ["web-a", "web-b", "api-b"]


@pytest.mark.parametrize("factor", [0, 0.3, 2.5])
def test_a_fitted_models_simulator_makes_as_many_calls_as_its_fluid_model(fitted_shop, factor):
    assert len(fitted_shop.estimate.replay.calls)
    changed = fitted_shop.replace(calls={"api": factor, "db": 0.5})
    predictor = changed.simulating_predictor()
    found = cr.inspect(record(predictor, predictor.fluid.own, 400, seed=2))
    carts = found.entries["web:cart"].requests
    visits = sum(found.services["api"].requests.values()) if factor else 0
    assert ("api" in found.services) == (factor > 0)
    assert visits / carts == pytest.approx(2 * factor, rel=0.06)

    expected = 0.002 + 2 * factor * (0.05 + 0.5 * 0.02)
    for method in ("auto", "fluid"):
        mean = changed.predict(method=method).entries["web:cart"].latency.mean
        assert mean == pytest.approx(expected, rel=0.08)


def test_a_changed_model_remembers_it_in_a_file_and_in_a_pickle(fitted_shop, tmp_path):
    changed = fitted_shop.replace(calls={"api": 0.5}, workers={"db": 3}, rate="2x")
    changed.save(tmp_path / "changed.model")
    for model in (cr.load(tmp_path / "changed.model"), pickle.loads(pickle.dumps(changed))):
        assert set(model.predict().changes) == {"calls api=0.5", "workers db=3"}
        assert model.predict().latency == changed.predict().latency
    assert fitted_shop.predict("2x").changes == ()
    assert np.isfinite(changed.predict(method="thesis").latency.mean)


def test_every_question_takes_the_same_changes():
    changes = {"speed": {"api": 2}, "rate": {"cart": 10}, "calls": {"db": 0}}
    changed = shop().replace(**changes)
    for ask in (
        lambda model, **given: model.simulate(requests=2000, **given).latency,
        lambda model, **given: cr.capacity(model, "p95=1s", method="fluid", **given).max_rate,
        lambda model, **given: cr.optimize(model, "p95=1s", method="fluid", **given).latency,
    ):
        assert ask(shop(), **changes) == ask(changed) != ask(shop())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"speed": {"dbb": 2}}, "service or dependency named 'dbb'. Did you mean 'db'"),
        ({"speed": {"db": 0}}, "above 0"),
        ({"speed": 2}, "give a mapping by name"),
        ({"calls": {"web:db": 0.5}}, "web does not call db"),
        ({"calls": {"web": 0.5}}, "no peer named 'web'"),
        ({"calls": {"db": 1000}}, "a factor of at most 100"),
        ({"without": ["a", "b"]}, "web would have no replica left"),
        ({"without": "c"}, "no pool, node or replica named 'c'"),
        ({"nodes": {"node-c": 4}}, "no node named 'node-c'"),
        ({"cpu_limit": {"api": 1e-9}}, "at least 0.001"),
        ({"rate": {"api": 3}}, "no entry named 'api'"),
        ({"rate": {"web": 3, "cart": 1}}, "has a rate already"),
        ({"rate": {"cart": 30, "*": 20}}, "leaves the others none"),
        ({"rate": {"web": 30, "*": "2x"}}, "every entry has a rate of its own"),
    ],
)
def test_a_wrong_change_is_explained(changes, message):
    with pytest.raises(cr.InputError, match=message):
        shop().replace(**changes)


def test_a_mistyped_keyword_is_a_type_error_with_the_nearest_one():
    with pytest.raises(TypeError, match="Did you mean 'workers'"):
        shop().predict(worker={"api": 2})
