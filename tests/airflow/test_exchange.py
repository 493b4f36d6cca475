"""A room to Julia and back. Handles stand in for juliacall's wrappers."""

import pytest

import cloudrudder as cr
from cloudrudder.airflow.exchange import open_hall, write_hall
from cloudrudder.airflow.room_file import read_room
from cloudrudder.runtime import Handle
from tests.airflow.conftest import SMALL


def test_a_changed_hall_is_a_room_file_with_only_those_changes(in_julia, edited, tmp_path):
    room, file = (
        read_room(edited("cell = 0.3", "cell = 0.3\ntime_step = 0.01")),
        tmp_path / "hot.toml",
    )
    write_hall(Handle.numbered(in_julia.heated(open_hall(room, 0.15), 900, 15)), file)
    back = read_room(file)
    assert back.loads.tolist() == [900, *room.loads[1:]]
    assert [(one.temperature, one.flow) for one in back.coolers] == [(20, 0.25), (15, 0.15)]
    assert (back.model.cpu_target, back.model.coupling) == (70, room.model.coupling)
    assert (back.cell, back.time_step, back.solids) == (0.15, 0.005, room.solids)


def test_what_a_room_file_cannot_say_is_refused_and_nothing_is_written(in_julia, tmp_path):
    room, file = read_room(SMALL), tmp_path / "hot.toml"
    for hall, words in (
        (in_julia.walled(open_hall(room, None)), "no longer those of its room"),
        (in_julia.heated(open_hall(room, None), -5, 15), "load"),
        (in_julia.same((1, 2)), "Give a Hall"),
    ):
        with pytest.raises(cr.InputError, match=words):
            write_hall(Handle.numbered(hall), file)
    assert not file.exists()
    file.write_text("mine")
    with pytest.raises(cr.InputError, match="left alone"):
        write_hall(open_hall(room, None), file)
