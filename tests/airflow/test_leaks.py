"""Racks that leak, the ranges of their inlets, and a room's headroom."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloudrudder as cr
from cloudrudder.airflow.description import Leaks
from cloudrudder.airflow.leaks import returned_shares
from cloudrudder.airflow.room_file import read_room
from cloudrudder.airflow.room_writer import write_room
from tests.airflow.conftest import SENSED


def with_leaks(room, leak, gap):
    return replace(room, leaks=(Leaks(leak, gap),) * len(room.racks))


@pytest.fixture
def solve(tmp_path):
    def solved(room, **keywords):
        write_room(room, path := tmp_path / "changed.toml")
        return cr.room(path, **keywords)

    return solved


@pytest.mark.parametrize("leak", [0.1, 0.35])
def test_in_pure_supply_air_an_inlet_is_the_mixture_that_its_leak_says(solve, leak):
    # inlet = (1 - leak) 22 + leak outlet, and the fan makes outlet = inlet + (60 - inlet) / 3.
    result = solve(with_leaks(read_room(), leak, 0), cell=0.2)
    wanted = 22 + leak * 38 / (3 - 2 * leak)
    assert result.to_frame().inlet.median() == pytest.approx(wanted, abs=0.2)
    assert result.removed == pytest.approx(result.load, rel=0.01)


@given(leak=st.floats(0, 0.5), gap=st.floats(0.001, 0.05), watts=st.floats(200, 500))
def test_the_gap_warms_the_top_most_and_a_busy_rack_least(leak, gap, watts):
    room = with_leaks(read_room(SENSED), leak, gap)
    calm, busy = (
        returned_shares(room.running(np.full(9, load), np.full(2, 17), np.ones(2)))[:3]
        for load in (watts, 1.2 * watts)
    )
    assert leak < calm[0] < calm[1] < calm[2] < 1
    assert (busy < calm).all()


def test_a_range_covers_the_room_that_is_solved_with_the_least_and_the_most_leaks(solve):
    room = replace(with_leaks(read_room(), None, None), margin=0)
    unknown = solve(room, cell=0.2).to_frame()
    for end, leak, gap in (("low", 0, 0.013), ("high", 0.39, 0.05)):
        solved = solve(with_leaks(room, leak, gap), cell=0.2).to_frame()
        assert solved.low.equals(solved.high)
        assert np.abs(solved.inlet - unknown[end]).max() < 1
    assert (unknown.high - unknown.low).min() > 5


def test_each_rack_has_its_own_leaks_and_each_sensor_its_place():
    result = cr.room(SENSED)
    a, b, c = result.racks.values()
    assert a.hottest > b.hottest > c.hottest + 1
    assert (c.low, c.high) == pytest.approx((c.hottest - 1, c.hottest + 1))
    assert (b.high - b.low, a.high - a.low > 8) == (pytest.approx(2), True)
    servers = result.to_frame()
    assert 17 < servers.inlet["C", 1, 1] < 18 < servers.inlet["B", 1, 1]
    assert result.sensors["rackB.inlet_top"] == servers.inlet["B", 3, 1]
    assert result.sensors["rackC.outlet_bottom"] == servers.outlet["C", 1, 1]
    assert result.sensors["coolernorth.intake"] == result.coolers["north"].intake
    assert result.sensors["door"] == result.temperature[10, 6, 5]


def test_the_headroom_is_safe_in_a_run_of_its_own_and_a_little_more_is_not(solve):
    room = replace(with_leaks(read_room(SENSED), 0.15, 0.02), calibrated=True)
    found = solve(room).headroom

    def highest(supplies, flows):
        result = solve(room.running(room.loads, supplies, flows), seconds=900)
        assert result.headroom is None
        return max(one.high for one in result.racks.values())

    warm = np.array([*found.warmest_supply.supplies.values()]), np.full(2, 0.3)
    slow = np.full(2, 17), np.array([*found.least_flow.flows.values()])
    assert max(highest(*warm), highest(*slow)) < 27.1
    assert min(highest(warm[0] + 0.4, warm[1]), highest(slow[0], 0.9 * slow[1])) > 27
    loss = found.losses["south"]
    assert loss.high == pytest.approx(highest(slow[0], np.array([0, 0.3])), abs=0.2)
    assert loss.duty == pytest.approx(2700, rel=0.02)


def test_a_room_that_is_too_warm_has_no_least_flow_and_one_cooler_no_spare(solve):
    room = with_leaks(read_room(SENSED), 0.4, 0.05)
    result = solve(room.running(room.loads, np.full(2, 22), np.array([0, 0.3])), headroom=True)
    assert (result.headroom.least_flow, result.headroom.losses) == (None, {"north": None})
    assert result.headroom.warmest_supply.supplies["north"] < 20
    assert "no cooling is left" in result._repr_html_()
