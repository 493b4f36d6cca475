import pickle
import re
from pathlib import Path

import pytest

import cloudrudder as cr
from cloudrudder.studies import side_by_side
from cloudrudder.studies.datacenter_cfd import experiment

PAGE = Path(__file__).parents[2] / "docs/studies.md"


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    """A process for each run would start Julia and torch anew. tests/studies covers those."""

    def one_after_another(jobs):
        def piped(value):
            return pickle.loads(pickle.dumps(value))

        return [piped(piped(job)()) for job in jobs]

    for module in (side_by_side, experiment):
        monkeypatch.setattr(module, "side_by_side", one_after_another)


def test_with_no_argument_it_lists_the_studies(cli):
    assert "load-balancing" in cli("reproduce").out
    assert list(cli("reproduce", "--json").json["studies"]) == [
        "datacenter",
        "datacenter-cfd",
        "autoscaling",
        "load-balancing",
        "live-control",
        "real-service",
        "learned-corrections",
        "lattice",
        "real-room",
        "deeprm",
        "spear",
        "decima",
        "q-routing",
        "pensieve",
        "pytheas",
        "auto",
        "vm-tuning",
        "device-power",
        "cluster-power",
    ]


def plots_of(result):
    """Their names. Each must be a picture with its numbers, and each policy must open."""
    files = [Path(file) for file in result["files"]]
    plots = [file for file in files if file.suffix == ".png"]
    for plot in plots:
        assert plot.read_bytes().startswith(b"\x89PNG")
        assert plot.with_suffix(".csv") in files
        assert len(plot.with_suffix(".csv").read_text("utf-8").splitlines()) > 1, plot
    assert all(cr.load_policy(file).steps for file in files if file.suffix == ".policy")
    return [plot.stem for plot in plots]


def test_a_quick_run_writes_its_plots_and_the_claims_of_the_docs(cli):
    result = cli("reproduce", "load-balancing", "--quick", "--json").json
    claims = {claim["name"]: claim for claim in result["claims"]}
    section = PAGE.read_text().split("## load-balancing")[1]
    assert list(claims) == re.findall(r"^\| ((?:\w+ sweep|Online):.*?) \|", section, re.M)
    for name, claim in claims.items():
        assert (
            (claim["measured"] is None) == (claim["holds"] is None) == name.startswith("Recorded")
        )
    assert claims["Online: p95 at the load jump"]["holds"]
    assert claims["Online: cost after the price swap"]["holds"]
    assert all(name in Path(result["files"][0]).read_text() for name in claims)
    assert len(plots_of(result)) == 2


def test_the_live_study_runs_on_the_testbed(cli, require_testbed):
    require_testbed()
    result = cli("reproduce", "live-control", "--quick", "--json").json
    assert all(f"| {claim['name']} |" in PAGE.read_text() for claim in result["claims"])
    assert plots_of(result) == ["online"]
    assert result["claims"][0]["measured"].startswith("0.78 to 0.")


# By study: its settings and its number of figures; the claims that hold after any run, because they
# rest on theory, on a reference or on a policy that comes trained; and those that need a run of
# full length, so that a verdict of yes here would be a wrong one.
TINY = {
    "datacenter": ("steps=20000 horizon=2000", 5, ["PUE of `thesis`"], ["PPO's PUE"]),
    "datacenter-cfd": (
        "steps=20000 hours=1 episodes=1 stretch=10 filter_steps=100 solver_steps=4",
        8,
        ["Fault: it pushes `tuned`"],
        ["Generated weather: PPO's reward beats"],
    ),
    "autoscaling": ("steps=2000", 6, [], ["SAC's reward"]),
    "lattice": ("cells=64", 2, ["Poiseuille", "The thesis's room"], []),
    "deeprm": ("steps=1000 episodes=50", 2, ["Minus the return"], ["DeepRM"]),
    "spear": (
        "steps=1000 graphs=3 tasks=12 budget=1",
        2,
        ["Schedules that are feasible", "Graphs of 8 tasks"],
        ["Layered: Spear is below the best"],
    ),
    "decima": ("steps=500 episodes=2", 2, [], ["Generated: batches of 10"]),
    "q-routing": ("seeds=2", 3, ["Delivery time of `shortest-path`"], ["At a load of 2.5"]),
    "pytheas": ("seeds=6 tuning_seeds=1 rounds=60", 2, ["Less regret than `global"], []),
    "auto": ("steps=50 long_steps=50 episodes=2 flows=100", 3, ["One link"], ["Both agents"]),
    "vm-tuning": ("seeds=3 training=200 hosts=1", 2, [], ["Its performance"]),
    "device-power": ("duration=2000", 2, ["The break-even timeout"], ["Bursts: `adaptive-dpm`"]),
    "cluster-power": (
        "steps=4000 episodes=16 jobs=1000",
        1,
        [],
        ["Daily wave: cheaper than the best rule"],
    ),
}
NEEDS_DATA = re.compile("Luleå|TPC-H|NASA|World Cup|The same on a telephone network")


@pytest.mark.parametrize("study", TINY)
def test_a_tiny_study_makes_the_claims_of_the_docs_and_judges_them(cli, require_learning, study):
    settings, figures, sure, out_of_reach = TINY[study]
    flags = [part for one in settings.split() for part in ("--set", one)]
    result = cli("reproduce", study, "--quick", *flags, "--json").json
    assert len(plots_of(result)) == figures
    holds = {claim["name"]: claim["holds"] for claim in result["claims"]}
    for name, verdict in holds.items():
        assert f"| {name} |" in PAGE.read_text()
        assert (verdict is None) == bool(NEEDS_DATA.match(name)), name
    for start in (*sure, *out_of_reach):
        verdicts = {verdict for name, verdict in holds.items() if name.startswith(start)}
        assert verdicts == {start in sure}, start


def test_on_the_norway_traces_the_rules_match_and_an_untrained_network_fails(
    cli, require_learning, real_traces
):
    flags = ["--quick", "--data", real_traces.parent, "--set", "steps=1000", "--json"]
    result = cli("reproduce", "pensieve", *flags).json
    assert all(f"| {claim['name']} |" in PAGE.read_text() for claim in result["claims"])
    assert [claim["holds"] for claim in result["claims"][:3]] == [True, True, False]
    assert len(plots_of(result)) == 3


@pytest.mark.parametrize("has_data", [False, True])
def test_the_real_room_is_matched_even_on_a_coarse_lattice(cli, request, has_data):
    data = ["--data", request.getfixturevalue("real_traces").parent] if has_data else []
    result = cli("reproduce", "real-room", "--quick", *data, "--json").json
    assert all(f"| {claim['name']} |" in PAGE.read_text() for claim in result["claims"])
    # Each sensor's earlier mean is an aim, which docs/studies.md reports as missed at one height.
    holds = [claim["holds"] for claim in result["claims"] if "earlier mean" not in claim["name"]]
    assert holds == [True] + [has_data or None] * 6
    assert len(plots_of(result)) == (3 if has_data else 1)


def test_the_recorded_sweep_has_the_values_measured_separately(cli, real_traces):
    flags = ["--quick", "--data", real_traces.parent, "--set", "window=30", "-o", "out", "--json"]
    claims = cli("reproduce", "load-balancing", *flags).json["claims"]
    recorded = [claim["measured"] for claim in claims if claim["name"].startswith("Recorded")]
    assert [float(text.split()[0]) for text in recorded[:2]] == pytest.approx([1021, 628], rel=0.01)
    assert recorded[-1] == "0.20"


@pytest.mark.parametrize("source", ["Simulated", "Recorded"])
def test_the_quick_run_already_shows_chapter_9s_main_claims(cli, require, request, source):
    require("torch")
    data = ["--data", request.getfixturevalue("real_traces")] if source == "Recorded" else []
    result = cli("reproduce", "learned-corrections", "--quick", *data, "--json").json
    holds = {
        claim["name"].removeprefix(f"{source}: "): claim["holds"] for claim in result["claims"]
    }
    assert all(f"| {name} |" in PAGE.read_text() for name in holds)
    for name in (
        "F+NN_W's population error",
        *(f"lower boundary of the limit by {v}" for v in ("F", "F+NN_W with less weight decay")),
    ):
        assert holds[name], name
    assert [name[:3] for name in plots_of(result)] == ["9.2", "9.3", "9.4", "9.5"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("load-balancer", "Did you mean 'load-balancing'"),
        ("load-balancing --quick --full", "exclude each other"),
        ("load-balancing --set rns=1", "Did you mean 'runs'"),
        ("load-balancing --set runs=many", "will not do"),
        ("load-balancing --data nowhere", "no such folder"),
        ("load-balancing --data .", "recording is not here"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    result = cli("reproduce", *arguments.split())
    assert result.code == 2
    assert message in result.err
