"""A CSV of readings, as people save it and as it goes wrong."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloudrudder as cr
from cloudrudder.airflow.readings import read_readings
from cloudrudder.airflow.room_file import read_room
from tests.airflow.conftest import SENSED

ROOM = read_room(SENSED)
NAMES = [one.name for one in ROOM.sensors]
TOP = "rackA.inlet_top_c"


def table(rows=200):
    random = np.random.default_rng(0)
    means = {"rackA.load_w": 1200, "coolersouth.supply_c": 17, "coolersouth.flow_m3s": 0.3}
    means |= {TOP: 26, "rackB.inlet_top_c": 22, "door_c": 25}
    columns = {
        name: (mean * random.uniform(0.9, 1.1, rows)).round(2) for name, mean in means.items()
    }
    return pd.DataFrame({"time": pd.date_range("2026-03-13", periods=rows, freq="min"), **columns})


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("readings") / "readings.csv"

    def from_content(content):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_readings(path, ROOM)

    return from_content


def assert_same(found, wanted):
    for key in ("seconds", "loads", "supplies", "flows", "sensors"):
        np.testing.assert_allclose(getattr(found, key), getattr(wanted, key), rtol=1e-6)


def test_each_column_goes_to_its_place_and_the_rest_is_as_in_the_room(read):
    frame = table().assign(humidity=40, **{"rackA.flow_m3s": 0.1})
    found = read(frame)
    assert found.loads[7].tolist() == [frame["rackA.load_w"][7], 900, 900]
    assert found.supplies[7].tolist() == [frame["coolersouth.supply_c"][7], 17]
    assert found.sensors[:, NAMES.index("door")].tolist() == frame.door_c.tolist()
    assert (np.isfinite(found.sensors).sum(), found.left_out) == (600, {})
    for warning, name in zip(found.warnings, ("humidity", "rackA.flow", "rackB.load"), strict=True):
        assert name in warning


@pytest.mark.parametrize(
    "saved",
    [
        lambda one: one.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
        lambda one: one.to_csv(index=False, sep="\t").encode("utf-16"),
        lambda one: ("sep=,\nHall 2\n" + one.to_csv(index=False, quoting=1)).encode("utf-8-sig"),
        lambda one: gzip.compress(one.to_csv(index=False).encode()),
        lambda one: one.to_csv(index=False, date_format="%d/%m/%Y %H:%M"),
        lambda one: one[:90].to_csv(index=False) + "\n" + one[90:].to_csv(index=False),
        lambda one: one[::-1].iloc[:, ::-1].rename(columns=str.upper),
        lambda one: one.assign(time=one.time.astype("datetime64[ms]").astype(int)),
        lambda one: one.assign(date=one.time.dt.date, time=one.time.dt.time),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, saved):
    assert_same(read(saved(table())), read(table()))


@pytest.mark.parametrize(
    ("column", "unit", "convert"),
    [
        (TOP, "f", lambda celsius: celsius * 1.8 + 32),
        (TOP, "K", lambda celsius: celsius + 273.15),
        ("rackA.load_w", "kW", lambda watts: watts / 1000),
        ("coolersouth.flow_m3s", "m3h", lambda flow: flow * 3600),
        ("coolersouth.flow_m3s", "ls", lambda flow: flow * 1000),
        ("coolersouth.flow_m3s", "cfm", lambda flow: flow * 60 / 0.3048**3),
    ],
)
def test_another_unit_is_read_by_its_name_and_refused_under_ours(read, column, unit, convert):
    frame = table().assign(**{column: convert(table()[column])})
    renamed = frame.rename(columns={column: f"{column.rpartition('_')[0]}_{unit}"})
    assert_same(read(renamed), read(table()))
    with pytest.raises(cr.InputError, match=f"{column}: its readings lie around.*_{unit.lower()}"):
        read(frame)


@given(st.sets(st.integers(0, 199), max_size=60), st.sets(st.integers(0, 199), max_size=60))
def test_gaps_are_left_out_and_counted(read, empty_sensors, empty_loads):
    frame = table()
    frame.loc[list(empty_sensors), TOP] = frame.loc[list(empty_loads), "rackA.load_w"] = np.nan
    found = read(frame)
    assert found.left_out.get("empty readings", 0) == len(empty_sensors)
    assert len(found.seconds) == 200 - len(empty_loads)
    kept = frame.dropna(subset="rackA.load_w")[TOP]
    np.testing.assert_array_equal(found.sensors[:, NAMES.index("rackA.inlet_top")], kept)


def test_stuck_and_impossible_readings_and_broken_rows_are_left_out_and_counted(read):
    frame = table().assign(door_c=-127)
    frame.loc[100:, TOP] = 25.0
    frame.loc[[3, 4], "rackB.inlet_top_c"] = 85
    frame.loc[5, "coolersouth.supply_c"] = 999
    found = read(frame.to_csv(index=False) + "2026-03-14 00:00:00,12")
    assert found.left_out == {
        "rows with too few or too many cells": 1,
        "impossible readings": 202,
        "readings of stuck sensors": 100,
        "rows that lack a possible load, supply or flow": 1,
    }
    assert "stuck: rackA.inlet_top" in found.warnings[-1]
    assert np.nanmax(found.sensors) < 29


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rackA.load_w", "rackD.load_w", "line 1: there is no load.*'rackD.load'. Did you mean"),
        ("rackA.load_w", "rackA.load_hp", "'rackA.load_hp' has no known unit.*rackA.load_kw"),
        ("door_c", "door", "'door' has no known unit"),
        ("door_c", "rackA.inlet_top_f", "rackA.inlet_top has two columns"),
        (f"{TOP},rackB.inlet_top_c,door_c", "a,b,c", "no column is one of the room's sensors"),
        ("time,", "when,", "no line names the columns"),
        ("2026-03-13 00:02:00", "noon", "line 4: 'noon' is"),
        ("00:02:00,", "00:02:00,x", r"line 4, rackA.load_w: 'x[\d.]+' is no number"),
        ("door_c", "door_c,more", "no row below has a cell for each"),
    ],
)
def test_a_bad_file_is_refused_by_name(read, old, new, message):
    with pytest.raises(cr.InputError, match=f"readings.csv.*{message}"):
        read(table().to_csv(index=False).replace(old, new))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rackA.load_w": np.nan}, "rackA.load_w: it is empty"),
        ({"time": 46_000 + np.arange(200) / 1440}, "a spreadsheet's count of days"),
        ({TOP: 20, "rackB.inlet_top_c": 20, "door_c": 20}, "600 readings of stuck sensors"),
    ],
)
def test_a_column_that_says_nothing_is_refused(read, changes, message):
    with pytest.raises(cr.InputError, match=message):
        read(table().assign(**changes))
