"""The flags for limits and for what-if questions."""

import pytest

import cloudrudder as cr
from tests.report.pages import Page

MODEL = """
nodes.n1.cores = 8
[services.web]
cores = 4
node = "n1"
replicas = { w1 = { pool = "east" }, w2 = { pool = "west" } }
endpoints."GET /a=b" = { rate = 10, steps = ["2ms", { call = "api" }] }
endpoints.ping = { rate = 5, steps = ["1ms"] }
[services.api]
cores = 4
steps = ["5ms", { wait = "80ms", name = "SELECT", dependency = "db:5432" }]
"""
CHANGES = {
    "workers": ("db:5432=3", {"db:5432": "3"}),
    "connections": ("api:db:5432=4", {"api:db:5432": "4"}),
    "timeout": ("web:api=9s", {"web:api": "9s"}),
    "attempts": ("api=2", {"api": "2"}),
    "cpu_limit": ("api=500m", {"api": 0.5}),
    "nodes": ("*=2", {"*": "2"}),
    "speed": ("db:5432=2", {"db:5432": "2"}),
    "calls": ("api=1.5", {"api": "1.5"}),
    "without": ("west", ["west"]),
    "rate": ("web:GET /a=b=20", {"web:GET /a=b": "20"}),
}
FLAGS = [word for k, (text, _) in CHANGES.items() for word in (f"--{k.replace('_', '-')}", text)]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "app.toml").write_text(MODEL)
    return cr.load(tmp_path / "app.toml")


@pytest.mark.parametrize(
    ("command", "key"),
    [
        (["predict", "--method", "fluid"], None),
        (["simulate", "--requests", "500"], None),
        (["optimize", "--slo", "p95=1s", "--method", "fluid"], "today"),
        (["capacity", "--slo", "p95=1s", "--method", "fluid"], "at_max_rate"),
    ],
)
def test_every_flag_is_the_keyword_of_its_name(cli, model, command, key):
    result = cli(command[0], "app.toml", *command[1:], *FLAGS, "--json").json
    shown = result[key] if key else result
    expected = model.predict(method="fluid", **{k: value for k, (_, value) in CHANGES.items()})
    assert sorted(shown["changes"]) == sorted(expected.changes)
    assert len(expected.changes) == len(CHANGES)
    assert [(one["name"], one["size"]) for one in shown["slots"]] == [
        ("api:db:5432", 4),
        ("db:5432", 3),
    ]
    assert list(shown["replicas"]) == ["w1", "api"]
    assert shown["entries"]["web:ping"]["rate"] / shown["rate"] == pytest.approx(5 / 25)
    assert not any(name.startswith("_") for name in shown)


def test_a_plain_rate_beside_one_by_entry_is_for_the_others(cli, model):
    arguments = ("predict", "app.toml", "--method", "fluid", "--json")
    entries = cli(*arguments, "--rate", "2x", "--rate", "ping=1").json["entries"]
    assert [one["rate"] for one in entries.values()] == pytest.approx([20, 1])


def test_with_traces_a_limit_is_a_fact_and_with_their_model_a_question(cli, model):
    model.simulate(requests=1500, spans="spans.json")
    refused = cli("predict", "spans.json", "--workers", "api=1", "--method", "fluid")
    assert refused.code == 2
    assert "predict on that model with --workers api=1" in refused.err

    fitted = cli("fit", "spans.json", "-o", "app.model", "--workers", "api=32", "--json").json
    api = fitted["fitted"]["replicas"]["api"]
    assert (api["workers"], api["workers_source"], fitted["fitted"]["changes"]) == (32, "given", [])
    asked = cli("predict", "app.model", "--workers", "api=1", "--json").json
    assert asked["replicas"]["api"]["utilization"] == pytest.approx(0.85, rel=0.1)


@pytest.mark.parametrize("command", [["predict"], ["capacity", "--slo", "p95=1s"]])
def test_a_report_is_written_and_replaces_only_a_report(cli, model, tmp_path, command):
    arguments = (command[0], "app.toml", *command[1:], "--method", "fluid", "--report")
    assert cli(*arguments, "page.html", "--workers", "api=4").code == 0
    assert "workers api=4" in Page((tmp_path / "page.html").read_text("utf-8")).text("#what-if")
    assert cli(*arguments, "app.toml", "--force").code == 2
    assert (tmp_path / "app.toml").read_text() == MODEL


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workers 4", "--workers 4: expected a name, = and a value, such as api=8."),
        ("--workers api=1.5", "--workers api: 1.5 will not do. Use a whole number"),
        ("--workers db=2", "Did you mean 'db:5432'?"),
        ("--timeout api=5", "has no unit. Write 5ms or 5s."),
        ("--cpu-limit 2", "--cpu-limit 2: expected a name"),
        ("--speed db:5432=1e-300", "out of range. 2 is twice as fast"),
        ("--rate 2x --rate 3x", "--rate is given twice, as 2x and 3x."),
        ("--rate pong=3", "--rate pong: there is no entry named 'pong'. Did you mean"),
        ("--without api", "--without api: api would have no replica left"),
    ],
)
def test_a_wrong_flag_is_explained(cli, model, flags, message):
    result = cli("predict", "app.toml", *flags.split())
    assert result.code == 2
    assert message in result.err
