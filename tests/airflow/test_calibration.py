"""A room against readings that runs of a known room made."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec import structs
from PIL import Image

import cloudrudder as cr
from cloudrudder.airflow.description import SEALED, Leaks
from cloudrudder.airflow.room_file import read_room
from cloudrudder.airflow.room_writer import write_room
from tests.airflow.conftest import SENSED

NOISE = 0.2
POINTS = [(1, 17, 0.3), (0.7, 19, 0.25), (1.2, 16, 0.35), (0.9, 20, 0.3)]
"""The load's factor, the supply and the flow."""


def readings_of(room, folder):
    frames, random = [], np.random.default_rng(0)
    for factor, supply, flow in POINTS:
        running = room.running(factor * room.loads, np.full(2, supply), np.full(2, flow))
        write_room(running, folder / "true.toml")
        read = cr.room(folder / "true.toml", seconds=400).sensors
        row = {f"{name}_c": random.normal(value, NOISE, 10) for name, value in read.items()}
        row |= {f"rack{name}.load_w": 900 * factor for name in "ABC"}
        for name in ("south", "north"):
            row |= {f"cooler{name}.supply_c": supply, f"cooler{name}.flow_m3s": flow}
        frames.append(pd.DataFrame(row))
    return pd.concat(frames).round(2).set_index(pd.RangeIndex(0, 2400, 60, name="seconds"))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return readings_of(read_room(SENSED), tmp_path_factory.mktemp("own"))


@pytest.fixture(scope="module")
def leakier(tmp_path_factory):
    room = read_room(SENSED)
    leaks = Leaks(0.32, 0.045), Leaks(0.22, 0.045), SEALED
    true = replace(room, leaks=leaks, model=structs.replace(room.model, cpu_target=68.0))
    return readings_of(true, tmp_path_factory.mktemp("leakier"))


@pytest.fixture
def saved(tmp_path):
    def save(frame):
        frame.to_csv(path := tmp_path / "readings.csv")
        return path

    return save


def test_a_room_matches_its_own_readings_up_to_their_noise(own, saved):
    result = cr.airflow.compare_room(SENSED, saved(own))
    assert (result.rows, result.states, result.warnings, len(result.sensors)) == (40, 4, (), 21)
    assert [one.rmse for one in result.groups.values()] == pytest.approx([NOISE] * 8, abs=0.07)
    assert (result.groups["inlet top"].covered, result.groups["door"].covered) == (1, None)
    frame = result.to_frame().xs("door", level="sensor")
    assert frame.measured.tolist() == own.door_c.tolist()
    assert cr.airflow.compare_room(SENSED, saved(own), states=1).groups["door"].rmse > 2 * NOISE


def test_a_calibration_finds_the_room_that_made_the_readings(leakier, saved, tmp_path):
    result = cr.airflow.calibrate_room(SENSED, saved(leakier))
    found = {(one.key, *one.racks): one.after for one in result.parameters}
    assert found == {
        ("leak", "A"): pytest.approx(0.32, abs=0.04),
        ("leak", "B"): pytest.approx(0.22, abs=0.04),
        ("gap", "A", "B"): pytest.approx(0.045, abs=0.01),
        ("cpu_target",): pytest.approx(68, abs=3),
        ("flow_factor",): pytest.approx(1, abs=0.1),
    }
    assert result.after.inlet_rmse < 0.4 < 2 < result.before.inlet_rmse
    assert min(one.covered for one in result.after.sensors.values() if one.high) >= 0.95
    result.save(path := tmp_path / "calibrated.toml")
    back = read_room(path)
    assert back.leaks[1:] == (Leaks(found["leak", "B"], found["gap", "A", "B"]), SEALED)
    assert (back.calibrated, back.margin, back.sensors) == (
        True,
        result.margin,
        read_room(SENSED).sensors,
    )
    assert (back.loads.tolist(), back.coolers[0].temperature) == ([360] * 9, 16)


def test_coolers_that_blow_less_than_they_report_are_found_out(leakier, saved, tmp_path):
    flows = leakier.filter(like="flow").columns
    result = cr.airflow.calibrate_room(SENSED, saved(leakier.assign(**leakier[flows] / 0.7)))
    assert result.parameters[-1].after == pytest.approx(0.7, abs=0.05)
    result.save(path := tmp_path / "calibrated.toml")
    assert read_room(path).coolers[0].flow == pytest.approx(0.35, abs=0.03)
    assert cr.airflow.compare_room(path, tmp_path / "readings.csv").inlet_rmse < 0.5


def test_the_held_out_rows_have_no_say_in_the_fit(leakier, own, saved):
    mixed = pd.concat([leakier[:20], own[20:]])
    one, other = (cr.airflow.calibrate_room(SENSED, saved(each)) for each in (leakier, mixed))
    assert one.parameters == other.parameters
    assert (one.is_better, other.is_better) == (True, False)


def test_what_no_sensor_shows_stays_unknown(leakier, saved, tmp_path):
    result = cr.airflow.calibrate_room(SENSED, saved(leakier.filter(regex="load|cool|A.inlet_b")))
    assert [(one.key, one.racks) for one in result.parameters[:-1]] == [("leak", ("A",))]
    assert "racks A, so their ranges stay wide" in result.warnings[-1]
    result.save(path := tmp_path / "calibrated.toml")
    assert read_room(path).leaks[0].gap is None


def test_the_command_writes_the_table_the_plot_and_a_room_with_headroom(cli, leakier, saved):
    printed = cli("room", SENSED, "--measured", saved(leakier), "--calibrate").out
    assert Image.open("rooms/format2/compared.png").width > 1000
    assert len(pd.read_csv("rooms/format2/compared.csv")) == 20 * 21
    room = printed.split("cloudrudder room ")[1].strip()
    assert Path(room).read_text().startswith("# Three racks in a row")
    assert cli("room", room, "--json").json["headroom"]["losses"].keys() == {"south", "north"}
    again = cli("room", room, "--measured", saved(leakier), "--json").json
    assert (again["inlet_rmse"] < 0.4, len(again["files"])) == (True, 2)


def test_a_calibration_that_is_no_better_is_not_written(cli, leakier, own, saved):
    mixed = saved(pd.concat([leakier[:20], own[20:]]))
    result = cli("room", SENSED, "--measured", mixed, "--calibrate")
    assert (result.code, "is not written" in result.err) == (1, True)
    assert not list(Path("rooms").rglob("*.toml"))


@pytest.mark.parametrize(
    ("columns", "keywords", "message"),
    [
        ("door", {}, "0 of its earlier rows have a reading of a rack's inlet"),
        ("inlet", {"held_out": 0.05}, "2 of its later rows"),
        ("inlet", {"held_out": 1}, "between 0 and 1"),
        ("C.inlet", {}, "show nothing that a calibration fits"),
    ],
)
def test_readings_that_cannot_calibrate_are_refused(own, saved, columns, keywords, message):
    with pytest.raises(cr.InputError, match=message):
        cr.airflow.calibrate_room(SENSED, saved(own.filter(regex=columns)), **keywords)
