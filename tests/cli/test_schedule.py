import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/pipeline.json"


def test_it_prints_the_schedule_and_draws_the_chart(cli):
    result = cli("schedule", EXAMPLE, "--budget", "0.5")
    assert all(
        text in result.out
        for text in ("compact-archive", "16 cpu, 64 memory", "Wrote schedule.png")
    )
    assert Path("schedule.png").read_bytes()[:4] == b"\x89PNG"
    wider = cli(
        "schedule", EXAMPLE, "--capacity", "cpu=99", "--capacity", "memory=999", "--json"
    ).json
    assert (wider["makespan"], wider["lower_bound"], wider["optimal"]) == (2100, 2100, True)
    assert wider["tasks"][-1] == {"name": "publish", "start": 2040, "end": 2100, "count": 1}


def test_names_stay_text(cli):
    name = "<b>$x^$\x1b[31m名"
    Path("odd.json").write_text(json.dumps({"tasks": [{"name": name, "duration": 1}]}))
    result = cli("schedule", "odd.json", "-o", "odd.svg")
    assert (result.code, result.err) == (0, "")
    assert "<b>$x^$\\x1b[31m名" in result.out
    assert not [one for one in ElementTree.parse("odd.svg").iter() if one.tag.endswith("}b")]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--capacity cpu=9", "task 'train': it needs 10 of 'cpu', and the cluster has 9"),
        ("--capacity cpus=9", "no task needs 'cpus'"),
        ("--capacity cpu=0", "above 0"),
        ("--job night", "Did you mean 'nightly'"),
        ("--budget soon", "not a time"),
        ("-o chart.bmp", "end it in .png"),
        ("-o nowhere/chart.png", "no such folder"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(cli, flags, message):
    result = cli("schedule", EXAMPLE, *flags.split())
    assert (result.code, list(Path().iterdir())) == (2, [])
    assert message in result.err
