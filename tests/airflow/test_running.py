"""Runs of a room: its physics, its files and its checkpoints."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cloudrudder as cr
from cloudrudder.airflow.room_file import read_room
from cloudrudder.airflow.solver import Solver
from tests.airflow.conftest import SENSED, SMALL

CAPACITY = 1183


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return folder, cr.room(SMALL, seconds=100, output=folder)


@contextmanager
def interrupted_at(seconds):
    advance = Solver.advance

    def stopping(solver):
        if solver.seconds == seconds:
            raise KeyboardInterrupt
        advance(solver)

    with patch.object(Solver, "advance", stopping), pytest.raises(KeyboardInterrupt):
        yield


def test_the_default_room_closes_its_heat_balance_and_its_fans_find_their_flow():
    result = cr.room()
    rise = np.mean([one.intake - one.supply for one in result.coolers.values()])
    assert rise == pytest.approx(72_000 / (CAPACITY * 4 * 1.68), rel=0.01)
    assert result.removed == pytest.approx(72_000, rel=0.01)
    servers = result.to_frame()
    assert servers.flow.to_numpy() == pytest.approx(600 / CAPACITY / (60 - servers.inlet), rel=0.01)
    assert servers.inlet.mean() > 24.5
    assert servers.inlet.groupby("chassis").mean().idxmax() == 10
    assert (result.seconds, result.steady, result.warnings) == (90, True, ())


def test_with_sealed_racks_it_is_the_thesiss_ideal_room(tmp_path):
    (path := tmp_path / "ideal.toml").write_text(
        read_room().text.replace("[racks]", "[racks]\nsealed = true")
    )
    assert cr.room(path).to_frame().inlet.mean() == pytest.approx(22.04, abs=0.1)


def test_the_air_before_a_cooler_moves_as_its_flow_and_opening_say(small):
    speed = small[1].velocity[1, :4, 1:3, 0].mean()
    assert speed == pytest.approx(0.25 / (1.2 * 0.9), rel=0.25)


def test_too_little_supply_brings_exhaust_back_and_says_so(edited):
    room = edited("flow = 0.25", "flow = 0.06", "flow = 0.15", "flow = 0.04")
    result = cr.room(room, seconds=2000)
    assert result.removed == pytest.approx(result.load, rel=0.01)
    assert all(rack.over for rack in result.racks.values())
    assert "own exhaust" in " ".join(result.warnings)
    early, usual = cr.room(room, seconds=90), cr.room(room)
    assert (early.steady, "not steady" in early.warnings[0], usual.steady) == (False, True, True)
    assert early.racks["A"].mean < result.racks["A"].mean - 3
    assert usual.racks["A"].mean == pytest.approx(result.racks["A"].mean, abs=1)


def test_the_tables_and_pictures_hold_the_result(small):
    folder, result = small
    assert all(Path(file).is_file() for file in result.files)
    table = pd.read_csv(folder / "servers.csv")
    assert table.groupby("rack").inlet.max().to_dict() == pytest.approx(
        {name: rack.hottest for name, rack in result.racks.items()}, abs=1e-3
    )
    assert table.load.tolist() == [250] * 6 + [100, 150, 200, 250, 300, 350]
    assert Image.open(folder / "animation.gif").n_frames == 50
    assert Image.open(folder / "slices.png").width > 1000


def test_vtks_own_reader_finds_each_value_at_its_place(small, require):
    require("vtkmodules")
    from vtkmodules.vtkIOXML import vtkXMLImageDataReader

    folder, result = small
    reader = vtkXMLImageDataReader()
    reader.SetFileName(str(folder / "room.vti"))
    reader.Update()
    image, data = reader.GetOutput(), reader.GetOutput().GetCellData()
    assert image.GetBounds() == pytest.approx((0, 3.6, 0, 2.4, 0, 2.4))
    air, rack = image.ComputeCellId((8, 1, 3)), image.ComputeCellId((5, 0, 2))
    assert data.GetArray("temperature").GetValue(air) == result.temperature[8, 1, 3]
    assert data.GetArray("velocity").GetTuple3(air) == tuple(result.velocity[8, 1, 3])
    assert [data.GetArray("solid").GetValue(cell) for cell in (air, rack)] == [0, 1]


def test_a_run_that_is_killed_resumes_exactly(small, tmp_path):
    folder, whole = small
    with interrupted_at(47):
        cr.room(SMALL, seconds=100, output=tmp_path, checkpoint_every=0)
    with pytest.raises(cr.InputError, match=r"stopped at 47 of 100 s\. Add resume=True"):
        cr.room(SMALL, output=tmp_path)
    assert cr.room(SMALL, output=tmp_path, resume=True).racks == whole.racks
    for name in ("room.vti", "servers.csv", "animation.gif"):
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


def test_a_run_until_steady_still_is_one_after_a_resume(edited, tmp_path, checkpoint_only):
    room = edited("flow = 0.25", "flow = 0.1")
    with interrupted_at(3):
        cr.room(room, output=tmp_path, checkpoint_every=0)
    with pytest.raises(cr.InputError, match=r"stopped at 3 s\. Add resume=True"):
        cr.room(room, output=tmp_path)
    result = cr.room(room, output=tmp_path, resume=True)
    assert (result.steady, result.seconds > 90) == (True, True)


def test_a_checkpoint_is_of_one_room_and_whole(small, tmp_path, edited):
    checkpoint = Path(shutil.copy(small[0] / "checkpoint", tmp_path))
    for change in ("load = 251", "load = 250\nleak = 0.1", "load = 250\nsealed = true"):
        with pytest.raises(cr.InputError, match="another room or cell size"):
            cr.room(edited("load = 250", change), output=tmp_path, resume=True)
    with pytest.raises(cr.InputError, match="already at 100 s"):
        cr.room(SMALL, seconds=50, output=tmp_path, resume=True)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-500])
    with pytest.raises(cr.InputError, match="cut off or damaged"):
        cr.room(SMALL, output=tmp_path, resume=True)


def test_a_stored_checkpoint_of_format_1_goes_on_sealed_as_it_began(
    tmp_path, edited, checkpoint_only
):
    shutil.copy(SMALL.with_name("format1.checkpoint"), tmp_path / "checkpoint")
    resumed = cr.room(SMALL, seconds=8, output=tmp_path, resume=True)
    sealed = cr.room(edited("[racks]", "[racks]\nsealed = true"), seconds=8)
    assert np.abs(resumed.temperature - sealed.temperature).max() < 1e-3
    assert "began with sealed racks" in resumed.warnings[0]
    assert resumed.racks["A"].high > cr.room(SMALL, seconds=8).racks["A"].hottest


def test_a_stored_checkpoint_of_a_leaky_room_goes_on(tmp_path, checkpoint_only):
    shutil.copy(SMALL.with_name("format1-leaky.checkpoint"), tmp_path / "checkpoint")
    resumed = cr.room(SENSED, seconds=8, output=tmp_path, resume=True)
    assert np.abs(resumed.temperature - cr.room(SENSED, seconds=8).temperature).max() < 1e-3


def test_a_run_that_diverges_says_where_and_when(edited, tmp_path):
    room = edited("cell = 0.3", "cell = 0.3\nsmagorinsky = 0", "flow = 0.25", "flow = 1.5")
    where = r"diverged after \d+\.\d+ s, at x = \d\.\d+, y = \d\.\d+, z = \d\.\d+ m"
    with pytest.raises(cr.CloudRudderError, match=where):
        cr.room(room, output=tmp_path / "out")
    assert not (tmp_path / "out/servers.csv").exists()


def test_a_name_stays_text_in_the_pictures_the_table_and_a_notebook(edited, tmp_path):
    room = edited('name = "A"', 'name = "<b>$x_{$</b>"', 'name = "B"', 'name = "=1+1"')
    result = cr.room(room, seconds=1, output=tmp_path / "out")
    assert set(pd.read_csv(tmp_path / "out/servers.csv").rack) == {"<b>$x_{$</b>", "'=1+1"}
    assert "<b>$" not in result._repr_html_()
