from pathlib import Path

import pytest

from tests.airflow.conftest import SMALL


def test_the_template_is_a_room_to_start_from(cli):
    Path("mine.toml").write_text(cli("room", "--template").out)
    result = cli("room", "mine.toml", "--seconds", 2, "--cell", 0.29, "--json").json
    assert (result["cells"], result["seconds"], len(result["racks"])) == ([24, 17, 10], 2, 12)
    assert set(result["racks"]["1"]) == {"mean", "hottest", "over", "low", "high", "may_be_over"}
    assert all(Path(file).parent == Path("rooms/mine") for file in result["files"])
    assert "not steady" in result["warnings"][0]


def test_a_fit_says_how_to_use_it(cli):
    printed = cli("room", SMALL, "--fit", "--settings", 10, "-o", "out").out
    command = printed.split("To use it: cloudrudder ")[1].split()
    assert "tuned" in cli(*command, "--set", "horizon=5").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.toml", "cannot read it"),
        ("--backend cuda", "julia"),
        ("--seconds 0", "--seconds"),
        ("--cell 0.001", "GB of memory"),
        ("--cell 0.001 --fit", "GB of memory"),
        ("--settings 20", "goes with --fit"),
        ("--calibrate", "goes with --measured"),
        ("--measured none.csv --held-out 0.2", "goes with --calibrate"),
        ("--measured none.csv --resume", "goes without --fit and --measured"),
        ("--measured none.csv", "cannot read it"),
        ("--backend triton --threads 2", "Leave it out"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(cli, arguments, message):
    result = cli("room", *arguments.split())
    assert (result.code, message in result.err) == (2, True), result.err
    assert not Path("rooms").exists()
