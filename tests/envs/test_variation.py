"""Settings by episode, by copy and through `reset`."""

import pickle

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.envs.table import BUILT_IN

ID = "cloudrudder/Autoscaling-v0"
RANGES = {"boot": {"between": [1, 4]}, "cost": {"between": [0.1, 2]}, "horizon": 12}


def rewards_of(env, seed, **options):
    env.reset(seed=seed, options=options), env.action_space.seed(0)
    return [env.step(env.action_space.sample())[1] for _ in range(10)]


def test_an_episode_is_that_of_the_settings_that_it_drew():
    env, drawn = gymnasium.make(ID, **RANGES), []
    for seed in range(8):
        rewards = rewards_of(env, seed)
        drawn.append(env.unwrapped.episode_settings)
        assert rewards == rewards_of(gymnasium.make(ID, **drawn[-1]), seed)
    assert len({one["cost"] for one in drawn}) > 6


def test_draws_cover_a_range_evenly_and_whole_numbers_include_both_ends():
    envs = gymnasium.make_vec(ID, 4000, **RANGES)
    envs.reset(seed=0)
    boots, costs = np.array([[one["boot"], one["cost"]] for one in envs.episode_settings]).T
    assert np.bincount(boots.astype(int)) / 4000 == pytest.approx([0, *[0.25] * 4], abs=0.03)
    assert np.quantile(costs, [0, 0.5, 1]) == pytest.approx([0.1, 1.05, 2], abs=0.06)
    assert abs(np.corrcoef(boots, costs)[0, 1]) < 0.15


def test_a_list_by_copy_stays_with_its_copy_while_the_others_are_drawn():
    settings = {"horizon": {"by_copy": [2, 3]}, "scenario": {"one_of": ["double", "changing"]}}
    envs, seen = gymnasium.make_vec(ID, 3, autoreset_mode="SameStep", **settings), set()
    envs.reset(seed=0)
    for step in range(1, 19):
        truncated = envs.step(envs.action_space.sample())[3]
        assert truncated.tolist() == [step % horizon == 0 for horizon in (2, 3, 2)]
        seen |= {(one["horizon"], one["scenario"]) for one in envs.episode_settings}
    assert len(seen) == 4
    assert envs.spec.max_episode_steps == 3


def test_options_of_reset_are_settings_for_one_episode_and_survive_a_pickle():
    env, usual = gymnasium.make(ID).unwrapped, rewards_of(gymnasium.make(ID), 0)
    assert rewards_of(env, 0, cost=3) == rewards_of(gymnasium.make(ID, cost=3), 0) != usual
    copy, action = pickle.loads(pickle.dumps(env)), env.action_space.sample()
    assert copy.episode_settings["cost"] == 3
    assert copy.step(action)[1] == env.step(action)[1]
    assert rewards_of(env, 0) == usual


def test_options_go_to_the_copies_that_are_reset():
    envs = gymnasium.make_vec(ID, 3)
    envs.reset(seed=0, options={"cost": {"by_copy": [1, 2, 3]}})
    envs.reset(options={"reset_mask": np.array([False, True, False]), "cost": 7})
    assert [one["cost"] for one in envs.episode_settings] == [1, 7, 3]
    assert envs.step(-np.ones((3, 4)))[1].tolist() == [-4, -28, -12]


def test_a_baseline_is_prepared_for_each_episodes_settings():
    most = [6, 9]
    mixed = cr.evaluate(
        "DataCenter", "tuned", set={"outdoors": {"by_copy": most}, "horizon": 50}, episodes=2
    )
    alone = [
        cr.evaluate("DataCenter", "tuned", set={"outdoors": one, "horizon": 50}, episodes=1)
        for one in most
    ]
    assert mixed.to_frame()["return"].tolist() == [one.returns.mean for one in alone]
    settings = {"max_replicas": {"by_copy": [3, 20]}, "horizon": 300}
    returns = cr.evaluate("Autoscaling", "hpa", set=settings, episodes=2).to_frame()["return"]
    large = cr.evaluate("Autoscaling", "hpa", set=settings | {"max_replicas": 20}, episodes=2)
    assert returns.iloc[1] == large.to_frame()["return"].iloc[1] != returns.iloc[0]


def test_a_policy_keeps_its_ranges_and_evaluate_says_when_they_are_left(tmp_path, cli):
    given = RANGES | {"load": {"one_of": ["walk", "constant"]}}
    cr.train("Autoscaling", "mixed-ppo", steps=1, set=given).policy.save(file := tmp_path / "p")
    policy = cr.load_policy(file)
    assert (
        gymnasium.make(policy.env_id, **policy.settings).unwrapped.settings["boot"]
        == RANGES["boot"]
    )

    def warnings(**settings):
        return cr.evaluate("Autoscaling", policy, set=settings, episodes=2).warnings

    assert not warnings() + warnings(boot=4, cost="{between=[0.5,1]}", load="walk", horizon=20)
    (warning,) = warnings(boot=10, load="sinusoid", value={"between": [8, 9]})
    assert "boot is 10, not 1 to 4; load is sinusoid, not walk" in warning
    assert "value is 8 to 9, not 8" in warning
    assert "boot is 5" in cli("evaluate", "Autoscaling", "--policy", file, "--set", "boot=5").err


@pytest.mark.parametrize(
    ("name", "settings", "is_warned"),
    [
        ("VideoStreaming", {}, False),
        ("Autoscaling", {"scenario": "changing", "day": 1}, True),
        ("Autoscaling", {"scenario": "changing", "horizon": 5}, False),
    ],
)
def test_a_pretrained_policy_is_for_its_scenarios_defaults(name, settings, is_warned):
    assert bool(cr.evaluate(name, "pretrained", set=settings, episodes=1).warnings) == is_warned


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"boot": {"between": [4, 1]}}, "a low and then a high"),
        ({"load": {"between": ["walk", "constant"]}}, "use one_of"),
        ({"boot": {"one_of": []}}, "a list of values"),
        ({"boot": {"one_of": [1, 0]}}, "boot: 0 will not do"),
        ({"boot": [1, 2]}, "one_of"),
        ({"boot": {"by_copy": [1, 2]}, "cost": {"by_copy": [1]}}, "equally many"),
        ({"scenario": {"one_of": ["single", "double"]}}, "changes the size"),
    ],
)
def test_a_wrong_variation_is_refused(settings, message):
    with pytest.raises(cr.InputError, match=message):
        gymnasium.make(ID, **settings)


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_unknown_option_of_reset_is_refused(name):
    with pytest.raises(cr.InputError, match="no setting named 'horzon'"):
        gymnasium.make(f"cloudrudder/{name}-v0").reset(options={"horzon": 3})


@pytest.mark.parametrize(
    "options", [{"scenario": "single"}, {"horizon": 10**6}, {"max_replicas": 99}]
)
def test_options_cannot_leave_the_spaces_or_the_horizon(options):
    with pytest.raises(cr.InputError, match=r"Give them to gymnasium\.make"):
        gymnasium.make(ID).reset(options=options)
