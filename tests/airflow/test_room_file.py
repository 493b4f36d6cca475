"""What a room's file means, and the rooms that are refused before they run."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloudrudder as cr
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.room_file import read_room
from tests.airflow.conftest import SMALL

_LID = '[[obstacle]]\nname = "lid"\nx = [0, 0.3]\ny = [1, 1.5]\nz = [1.8, 2]\n[[obstacle]]'
_SENSOR = '[[sensor]]\nname = "s"\nat = {}\n[racks]'
_WALL = "x = [1.8, 1.85]\ny = [0, 2.4]\nz = [2.1, 2.4]"


@pytest.fixture(scope="module")
def room():
    return replace(read_room(), time_step=0.004)  # some coarse cells narrow the coolers' intakes


def test_the_default_room_is_the_thesiss(room):
    mesh = cut(room)
    assert (len(room.racks), len(room.servers), len(room.coolers)) == (12, 360, 4)
    assert (mesh.solid.shape, room.loads.sum()) == ((48, 34, 21), 72_000)
    # Servers are numbered along +y in the right row, and along -y in the left one.
    edges = [room.servers[i].intakes[0].box.spans[1][0] for i in (150, 151, 180, 181)]
    assert edges == pytest.approx([0.085, 0.235, 0.385, 0.235])
    assert room.servers[29].outlets[0].box.spans[2] == pytest.approx((1.67, 1.77))


@given(cell=st.floats(0.07, 0.3))
def test_at_any_resolution_a_device_blows_what_it_draws_where_its_file_says(room, cell):
    leaky, mesh = cut(room, cell), cut(room.sealed(), cell)
    assert np.bincount(leaky.devices, leaky.shares) == pytest.approx(0, abs=1e-12)
    assert not mesh.solid.ravel(order="F")[mesh.cells].any()
    places = (np.array(np.unravel_index(mesh.cells, mesh.solid.shape, order="F")) + 0.5) * cell
    for sign, side in ((-1, "intakes"), (1, "outlets")):
        shares = np.maximum(sign * mesh.shares, 0)
        assert np.bincount(mesh.devices, shares) == pytest.approx(1)
        found = np.transpose([np.bincount(mesh.devices, shares * axis) for axis in places])
        wanted = [np.mean(getattr(one, side)[0].box.spans, axis=1) for one in room.devices]
        assert np.abs(found - wanted).max() < 1.01 * cell


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            ("y = [1.2, 1.8]", "y = [0.5, 1.1]", "[2.4, 3.0]", "[2, 2.6]"),
            "rack 'A' and rack 'B' overlap",
        ),
        (("[[obstacle]]", _LID), "the intake of cooler 'west' is blocked by obstacle 'lid'"),
        (
            ("y = [1.2, 1.8]", "y = [1.8, 2.4]"),
            "rack 'B', chassis 1, server 1 is blocked by a wall",
        ),
        (("flow = 0.25", "flow = 4"), r"intake of cooler 'west' at 11.1 m/s.*time_step = 0.005"),
        (("cell = 0.3", "cell = 0.0005"), r"7200 x 4800 x 4800 cells needs [\d,.]+ GB.*Use a cell"),
        (("cell = 0.3", "cell = 1"), "fewer than 4 across"),
        (
            (
                _WALL,
                "x = [1.8, 1.85]\ny = [0.6, 2.4]\nz = [0, 2.4]\n"
                "[[obstacle]]\nx = [1.8, 1.85]\ny = [0, 0.6]\nz = [1.5, 2.4]",
            ),
            "rack 'A', chassis 1, server 1 draws from air that is sealed off",
        ),
        (
            ('"+x", z = [0.1', '"+x", x = 0.9, z = [0.1'),
            "supply of cooler 'west' has no solid behind",
        ),
        (("[2.4, 3.0]", "[2.4, 30]"), "rack 'B'.*30 m is outside the room"),
        (("[2.4, 3.0]", "[3.0, 2.4]"), "lower end first"),
        (("[0.2, 0.7, 1.2]", "[0.2, 0.3]"), "overlap or stick out"),
        (("columns = 2", "columns = 3"), "do not fit its width"),
        (("100, 150, ", ""), "expected 6 numbers"),
        (('name = "B"', 'name = "A"'), "already a rack 'A'"),
        (("load = 250", "lode = 250"), "Did you mean 'load'"),
        (("load = 250", "load = nan"), "load"),
        (('intake = "-x"', 'intake = "left"'), "'left'"),
        (("flow = 0.25", "flow = 0"), "Give its max_flow"),
        (("format_version = 1", "format_version = 3"), "Upgrade cloudrudder"),
        (("load = 250", "load = 250\nleak = 19"), "racks.leak"),
        (("load = 250", "load = 250\nsealed = true\ngap = 0.1"), "sealed, but has a leak or a gap"),
        (("load = 250", "load = 250\nsensors = { top = 2 }"), "sensors.top: 2 m is above the rack"),
        (("[racks]", _SENSOR.format("[1.8, 0.3, 1]")), "inside rack 'A'"),
        (("[racks]", _SENSOR.format("[1, 1, 3]")), "outside the room"),
        (("[racks]", _SENSOR.format("[1, 1, 1]") * 2, "[racks][[", "[["), "2 sensors are named"),
        (("size = [3.6, 2.4, 2.4]", "size = [3.6, 2.4"), "not valid TOML"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_room_is_refused_by_name_and_leaves_nothing(edited, tmp_path, changes, message):
    with pytest.raises(cr.InputError, match=f"edited.toml.*{message}"):
        cr.room(edited(*changes), output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_time_step_that_an_error_suggests_will_do(edited):
    room = edited("flow = 0.25", "flow = 4", "cell = 0.3", "cell = 0.3\ntime_step = 0.0054")
    assert np.isfinite(cr.room(room, seconds=10).temperature).all()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_the_same_room(tmp_path, encoding):
    (path := tmp_path / "room.toml").write_text(SMALL.read_text(), encoding, newline="\r\n")
    assert read_room(path).servers == read_room(SMALL).servers
