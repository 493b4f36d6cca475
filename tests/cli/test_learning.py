import re
import shlex
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/admission.jl"


def test_envs_lists_and_describes(cli):
    assert {"Autoscaling", "LoadBalancing"} <= cli("envs", "--json").json["envs"].keys()
    found = cli("envs", "LoadBalancing", "--set", "decide=request", "--agent", "dqn", "--json").json
    assert (found["action"], found["horizon"]) == ("one of 10", 5000)
    assert {"controller", "tree-search", "power-of-2"} <= found["policies"].keys()
    assert "target_period" in [one["name"] for one in found["parameters"]]
    assert "single, double, changing" in cli("envs", "cloudrudder/Autoscaling-v0").out


def test_evaluate_gives_the_figure_of_the_scenario(cli):
    found = cli(
        "evaluate", "Autoscaling", "--policy", "oracle", "--set", "scenario=double", "--json"
    ).json
    assert found["metrics"]["reward_per_step"] == pytest.approx(18.2, abs=0.4)
    assert found["return"]["low"] < found["return"]["mean"] < found["return"]["high"]


def test_evaluate_compares_every_quick_baseline_by_default(cli):
    result = cli("evaluate", "LoadBalancing", "--set", "slo=p99=1s", "--set", "horizon=2")
    assert all(text in result.out for text in ("paired 95% interval", "round-robin", "pretrained"))
    assert "controller" not in result.out


def test_one_episode_has_no_interval(cli):
    assert cli("evaluate", "Mdp", "--episodes", 1, "--json").json["return"]["low"] is None


def test_train_on_ones_own_file_says_how_to_score_it(cli):
    result = cli("train", "Admission", "--extend", EXAMPLE, "--agent", "sarsa", "--steps", "2e5")
    assert Path("runs/Admission/curve.png").read_bytes().startswith(b"\x89PNG")
    words = shlex.split(result.out.splitlines()[-1].partition("cloudrudder ")[2])
    trained, greedy = cli(*words, "--policy", "admit-all", "--json").json["policies"]
    assert greedy["difference"]["high"] < 0 < trained["metrics"]["admitted"]


def test_train_online_takes_changes(cli, require_learning):
    options = [
        "--agent",
        "mixed-ppo",
        "--param",
        "rollout=50",
        "--param",
        "epochs=1",
        "--steps",
        600,
    ]
    changes = ["--change", "300:rate_scale=0", "--change", "300:cost=1", "--beside", "threshold"]
    curve = cli("train", "Autoscaling", "--online", *options, *changes, "--json").json["curve"]
    assert curve[-1]["others"]["threshold"] == -4
    assert ["frozen" in point["others"] for point in curve] == [False] * 6 + [True] * 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate Autoscale", "Did you mean 'Autoscaling'"),
        (
            "evaluate Autoscaling --policy best",
            "oracle, threshold, hpa-thesis, hpa-thesis-300, hpa, feed-forward, constant, random",
        ),
        ("evaluate Autoscaling --policy absent.policy", "absent.policy: cannot read it"),
        ("evaluate Autoscaling --set speed=1", "Choose from: scenario, workloads"),
        ("evaluate Autoscaling --set scenario", "expected KEY=VALUE"),
        ("evaluate Autoscaling --set boot=1 --set boot=2", "given twice"),
        (
            "evaluate VideoStreaming --policy pretrained --set quality=hd",
            "no policy",
        ),
        ("evaluate Autoscaling --episodes 0", "--episodes"),
        ("evaluate Mdp --policy tree-search --param width=2", "simulations, depth"),
        ("evaluate LoadBalancing --set decide=request --policy controller", "needs a limit"),
        ("train Autoscaling --agent dqn", "does not suit.*Choose from: ppo"),
        ("train Mdp --agent best", "Choose from: ppo"),
        ("train Mdp --param gamma=1", "discount"),
        ("train Mdp --change 5:horizon=3", "Add --online"),
        ("train Mdp --online --change 5:horizon=3", "These can: rewards"),
        ("train Mdp --online --change horizon=3", "STEP:KEY=VALUE"),
        ("train Mdp --online --steps 5 --change 9:horizon=3", "Raise --steps"),
        ("sweep Mdp --range decay=1", "a low and a high"),
        ("sweep Mdp --grid decay=0.5,7", "decay: '7' will not do"),
    ],
)
def test_a_mistake_exits_2_lists_the_choices_and_writes_nothing(cli, arguments, message):
    result = cli(*arguments.split())
    assert (result.code, result.out, list(Path().iterdir())) == (2, "", [])
    assert re.search(message, result.err), result.err
