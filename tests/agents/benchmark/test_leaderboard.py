import hashlib

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.agents.benchmark.entrants import ENTRANTS, Entrant
from cloudrudder.agents.benchmark.tuned import tuned_parameters, tuned_rule
from cloudrudder.agents.benchmark.tuning import tune
from cloudrudder.agents.shipped import SEEDS, benchmark_file
from cloudrudder.envs.scenarios import scenario_of
from cloudrudder.envs.table import SCENARIO_VERSIONS
from cloudrudder.envs.task import Task

FINGERPRINTS = {
    ("Autoscaling", 1): "1e8c8c30",
    ("LoadBalancing", 1): "0556a646",
    ("DataCenter", 1): "d494717b",
    ("DataCenterCFD", 1): "1cc28f59",
    ("ResourcePacking", 1): "a58db8ea",
    ("DagPacking", 1): "3be81867",
    ("SparkScheduling", 1): "eb7988c9",
    ("PacketRouting", 1): "fd3ae304",
    ("VideoStreaming", 1): "a3ecac94",
    ("SessionRouting", 1): "284eb4a6",
    ("FlowScheduling", 1): "9806d281",
    ("VmTuning", 1): "b750898d",
    ("DevicePower", 1): "c5a9f6ab",
    ("ClusterPower", 1): "21152519",
}
"""Of each scenario and its shift. A change needs a new version, and new policies."""


@pytest.fixture(scope="module")
def board():
    return cr.leaderboard("ClusterPower", episodes=12)


@pytest.mark.parametrize("env", SCENARIO_VERSIONS)
def test_a_scenario_is_the_one_that_its_version_names(env):
    tasks = [Task.named(f"benchmark/{env}{part}") for part in ("", "Shifted")]
    assert tasks[0].outline.action == tasks[1].outline.action
    assert tasks[0].outline.observation.width == tasks[1].outline.observation.width
    scenario = scenario_of(env)
    plain = repr([scenario.training, scenario.shift]).encode()
    assert hashlib.sha256(plain).hexdigest()[:8] == FINGERPRINTS[env, SCENARIO_VERSIONS[env]]


@pytest.mark.parametrize("env", SCENARIO_VERSIONS)
def test_each_entrant_is_tuned_within_its_ranges_and_each_seed_is_its_own(env):
    tuned = tuned_parameters(env)
    assert tuned.keys() == {one.name for one in ENTRANTS[env] if one.ranges}
    for one in ENTRANTS[env]:
        for key, value in tuned.get(one.name, {}).items():
            assert one.ranges[key][0] <= value <= one.ranges[key][1]
    policies = [cr.load_policy(benchmark_file(env, seed)) for seed in range(SEEDS)]
    assert [(one.env, one.seed) for one in policies] == [(env, seed) for seed in range(SEEDS)]


def test_the_search_finds_the_timeout_that_theory_gives():
    """With Poisson arrivals it is best to sleep at once if gaps are long, and else never."""
    entrant = Entrant("timeout", {"multiple": (0.0, 2.0)})
    found = [
        tune(
            Task.named("DevicePower", {"arrivals": "poisson", "rate": rate, "duration": 3000}),
            entrant,
            4,
        )
        for rate in (0.01, 0.2)
    ]
    assert found[0]["multiple"] < 0.05
    assert found[1]["multiple"] > 1.5


def test_the_scores_are_those_of_evaluate_and_the_interval_is_paired(board):
    ranking, rule = board.scenarios["ClusterPower"], tuned_rule("ClusterPower", "least-extension")
    seeds = [benchmark_file("ClusterPower", seed) for seed in range(SEEDS)]
    theirs, ours = cr.evaluate(ranking.id, [rule, seeds], episodes=12).policies
    best, learner = ranking.best("rule"), ranking.best("learned")
    assert (best.name, best.low, best.high) == ("least-extension", best.score, best.score)
    assert (best.score, learner.score) == pytest.approx((theirs.returns.mean, ours.returns.mean))
    assert learner.low - best.score == pytest.approx(ours.difference.low)
    assert ranking.is_won == (ours.difference.low > 0)
    shifted = cr.evaluate("benchmark/ClusterPowerShifted", rule, episodes=12)
    assert best.shifted == pytest.approx(shifted.returns.mean)
    scores = [one.score for one in ranking.policies]
    assert [ranking.bound, *scores] == sorted([ranking.bound, *scores], reverse=True)


def test_it_prints_and_converts(board):
    assert all(text in repr(board) for text in ("ClusterPower-v1", "bound", "learned, 5 seeds"))
    assert board.to_frame().loc["ClusterPower", "best-fit"].kind == "rule"


def test_a_function_sees_the_features_and_joins_the_table():
    def fullest(observations, action_mask):
        claims = observations.reshape(len(observations), action_mask.shape[1], -1)[:, :, 1]
        return np.where(action_mask, claims, -1).argmax(axis=1)

    ranking = cr.leaderboard("ClusterPower", fullest, episodes=4).scenarios["ClusterPower"]
    scores = {one.name: one.score for one in ranking.policies}
    assert scores["fullest"] == pytest.approx(scores["best-fit"], rel=0.05)


def test_one_flag_adds_the_seeds_of_a_policy_with_its_own_observation(cli):
    for seed in range(2):
        cr.train("DevicePower", steps=100, set={"decide": "events"}, seed=seed).policy.save(
            f"{seed}.policy"
        )
    found = cli("leaderboard", "--policy", "./*.policy", "--episodes", "2", "--json").json
    ((name, own),) = found["scenarios"].items()
    (added,) = [one for one in own["policies"] if one["name"] == "./*.policy"]
    assert (name, added["kind"], added["seeds"]) == ("DevicePower", "learned", 2)
    assert added["low"] < added["score"] < min(added["high"], own["bound"])
    assert added["shifted"] < own["shifted_bound"]
    assert added["recorded"] is own["recorded_bound"] is None


def test_on_a_real_network_only_policies_that_fit_it_are_scored(real_traces):
    def first(observations, action_mask):
        return action_mask.argmax(axis=1)

    board = cr.leaderboard("PacketRouting", first, data=real_traces.parent, episodes=1)
    recorded = {one.name: one.recorded for one in board.scenarios["PacketRouting"].policies}
    assert recorded["first"] is None
    assert recorded["evolution"] > recorded["q-routing"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("leaderboard Mdp", "Choose from: Autoscaling"),
        ("leaderboard --policy hpa", "name the one environment"),
        ("leaderboard ClusterPower --policy hpa", "least-extension"),
        ("leaderboard ClusterPower --policy absent.policy", "cannot read it"),
        ("leaderboard ClusterPower --data nowhere", "no such folder"),
        ("leaderboard ClusterPower --data .", "worldcup98"),
        ("leaderboard ClusterPower --episodes 0", "--episodes"),
        (
            f"leaderboard ClusterPower --policy {benchmark_file('DevicePower', 0)}",
            "is for DevicePower",
        ),
        ("evaluate benchmark/ClusterPower-v9", "no such version"),
        ("train benchmark/ClusterPower --agent global-tier", "does not suit"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    result = cli(*arguments.split())
    assert (result.code, message in result.err) == (2, True), result.err


def test_gymnasium_makes_a_scenario_and_takes_other_settings():
    env = gymnasium.make("cloudrudder-benchmark/ClusterPowerShifted-v1", servers=3)
    assert env.reset(seed=0)[0].shape == (30,)
    assert env.unwrapped.episode_settings["wake_time"] == 90
