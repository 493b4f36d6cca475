"""The chance that a server is full, against closed forms."""

import math

import pytest

import cloudrudder as cr
from cloudrudder.planning.export.connection_limits import chance_of_full


def chance(services, limit):
    predictor = cr.Model.from_dict({"services": services}).predictor()
    application = predictor.application
    setting = predictor.fluid.setting(application.rate, application.shares)
    return chance_of_full(predictor, setting, predictor.answer(setting, [(0, 0.95)]), 0, limit)


def poisson_tail(mean, limit):
    return 1 - sum(math.exp(-mean) * mean**n / math.factorial(n) for n in range(limit))


@pytest.mark.parametrize("limit", [1, 4, 12])
def test_one_core_has_a_geometric_tail(limit):
    found = chance({"api": {"rate": 7, "cores": 1, "steps": ["100ms"]}}, limit)
    assert found == pytest.approx(0.7**limit, rel=0.15)


def test_at_as_many_as_the_cores_it_is_erlangs_chance_to_wait():
    found = chance({"api": {"rate": 10, "cores": 2, "steps": ["100ms"]}}, 2)
    assert found == pytest.approx(1 / 3, rel=0.05)


@pytest.mark.parametrize("slow", [{"call": "db"}, {"wait": "100ms"}], ids=["call", "wait"])
def test_a_request_keeps_its_connection_while_it_waits_for_a_call(slow):
    services = {"api": {"rate": 50, "cores": 64, "steps": ["0.01ms", slow]}}
    if "call" in slow:
        services["db"] = {"cores": 64, "steps": ["100ms"]}
    assert chance(services, 9) == pytest.approx(poisson_tail(5, 9), rel=0.15)


@pytest.mark.parametrize("slots", [{"workers": 2}, {"connections": {"db": 2}}])
@pytest.mark.parametrize("limit", [6, 12])
def test_requests_that_wait_for_a_slot_keep_their_connections_too(slots, limit):
    steps = ["0.01ms", {"wait": "100ms", "name": "db"}]
    found = chance({"api": {"rate": 14, "cores": 64, "steps": steps, **slots}}, limit)
    assert found == pytest.approx(2 * 0.7**limit / 1.7, rel=0.15)  # M/M/2
