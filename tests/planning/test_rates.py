"""The searches over rates: what they find, and how few checks they need."""

import math

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.model.predict import by_simulation
from cloudrudder.planning.capacity import capacity_surrogate
from cloudrudder.planning.search import rates
from cloudrudder.planning.search.estimated_rate import estimated_rate
from cloudrudder.planning.search.limits import parse_limits
from cloudrudder.planning.search.rate_interval import _factor_until

FORK = {
    "web": {"rate": 5, "cores": 2, "steps": ["20ms", {"parallel": [{"call": "a"}, {"call": "b"}]}]},
    "a": {"replicas": {"x": {}, "y": {}}, "balancer": "least-request", "steps": ["100ms"]},
    "b": {"cores": 4, "workers": 2, "steps": ["90ms"]},
}


@pytest.fixture(autouse=True)
def short_simulations(monkeypatch):
    monkeypatch.setattr(by_simulation, "_LONGEST_RUN", 5000)
    monkeypatch.setattr(by_simulation, "_MOST_EVENTS", 200_000)


def surrogate(slo, services=FORK, method="auto"):
    model = cr.Model.from_dict({"services": services})
    return capacity_surrogate(model, parse_limits(slo), None, method)


def searched(slo):
    tried = []
    return rates.highest_rate(surrogate(slo), on_check=tried.append), tried


def test_guesses_spare_checks_and_leave_the_answer_of_the_bisection(monkeypatch):
    limits = ["mean=250ms", "p95=550ms", "p95=800ms", "p99=2s"]
    guided = [searched(slo) for slo in limits]
    monkeypatch.setattr(rates, "_MOST_GUESSES", 0)
    plain = [searched(slo) for slo in limits]
    assert [rate for rate, _ in guided] == [rate for rate, _ in plain]
    assert all(rate in tried for rate, tried in guided)
    assert sum(len(tried) for _, tried in guided) < 0.8 * sum(len(tried) for _, tried in plain)


def test_a_limit_that_is_looser_by_less_than_the_noise_never_gives_less():
    found = [searched(f"p95={seconds}s")[0] for seconds in np.linspace(0.7, 0.74, 12)]
    assert found == sorted(found)
    assert found[0] < found[-1]


@pytest.mark.parametrize(
    ("slo", "rate"), [("mean=4s", 0.75), ("mean=0.5s", 0), ("mean=1h", np.inf)]
)
def test_the_estimated_rate_is_that_of_an_m_m_1_queue(slo, rate):
    fluid = surrogate(slo, {"web": {"rate": 0.1, "steps": ["1s"]}}, "fluid")
    assert estimated_rate(fluid, fluid.fluid.own) == pytest.approx(rate, rel=0.003)


@pytest.mark.parametrize("slope", [0.2, 2, 20, math.nan])
@pytest.mark.parametrize("least", [0.004, 0.05, 0.8])
@pytest.mark.parametrize("shape", [float, math.expm1, lambda x: math.inf if x > 0 else -0.3])
def test_an_end_of_the_interval_lies_just_beyond_the_true_one(shape, least, slope):
    found = math.log(_factor_until(lambda factor: shape(2 * (math.log(factor) - least)), slope))
    assert least < found <= least + max(0.011, 0.16 * min(found, 0.3))


def test_a_right_slope_finds_an_end_in_one_more_check_and_none_is_found_where_there_is_none():
    tried = []
    _factor_until(lambda factor: tried.append(factor) or 2 * math.log(factor) - 0.1, 2)
    assert len(tried) == 2
    assert _factor_until(lambda factor: -1 / factor, 1) == math.inf
