"""`optimize` on many services, where trying each of them in turn would take quadratic time."""

import pytest

import cloudrudder as cr
from cloudrudder.planning.search import counts, gains
from cloudrudder.planning.search.surrogate import Surrogate

SERVICES, FOUR = 48, {name: {} for name in "abcd"}


@pytest.fixture
def estimates(monkeypatch):
    made, estimate = [], Surrogate.estimate
    monkeypatch.setattr(
        Surrogate, "estimate", lambda *given, **named: made.append(1) or estimate(*given, **named)
    )
    return made


def chain(replicas):
    services = {
        f"s{n}": {"replicas": replicas, "steps": [0.02 + 0.003 * n]} for n in range(SERVICES)
    }
    calls = [{"call": name} for name in services]
    front = {"rate": 20, "cores": "inf", "steps": ["1ms", *calls]}
    return cr.Model.from_dict({"services": {"front": front, **services}})


def test_replicas_added_in_batches_cost_no_more_than_those_added_singly(monkeypatch, estimates):
    scale = {f"s{n}": (1, 12) for n in range(SERVICES)}
    batched = cr.optimize(chain(FOUR), "mean=7s", scale=scale, method="fluid")
    few = len(estimates)
    monkeypatch.setattr(counts, "_MANY_RANGES", SERVICES)
    single = cr.optimize(chain(FOUR), "mean=7s", scale=scale, method="fluid")
    assert batched.feasible
    assert batched.cost <= 1.01 * single.cost
    assert few < (len(estimates) - few) / 2


def test_weights_that_gain_nothing_go_back_together(monkeypatch, estimates):
    def planned():
        model = chain({"a": {"cores": 8, "weight": 3}, "b": {"cores": 8, "weight": 1}})
        return cr.optimize(model, "mean=7s", {"s0/a": 1}, cost_per="request", method="fluid")

    together = planned()
    few = len(estimates)
    monkeypatch.setattr(gains, "_MANY_SERVICES", SERVICES)
    assert together.weights == planned().weights
    assert [
        name for name, own in together.weights.items() if abs(own.get("a", 0.75) - 0.75) > 1e-9
    ] == ["s0"]
    assert few < len(estimates) - few - SERVICES / 2
