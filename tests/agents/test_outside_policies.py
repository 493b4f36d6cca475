"""`evaluate` with what others bring: functions, library models, several seeds; and its records."""

import json

import gymnasium
import numpy as np
import pandas as pd
import pytest

import cloudrudder as cr
from cloudrudder.agents.intervals import Interval
from cloudrudder.agents.seeds import EVALUATION, first_seed
from cloudrudder.envs.table import BUILT_IN
from cloudrudder.envs.task import Task

QUICK = {"copies": 4, "rollout": 8, "batch_size": 16}


def returns_through_gymnasium(env, act, episodes):
    totals = np.zeros(episodes)
    for episode in range(episodes):
        (seen, info), over = env.reset(seed=first_seed(0, EVALUATION) + episode), False
        while not over:
            seen, reward, terminated, truncated, info = env.step(act(seen, info))
            totals[episode], over = totals[episode] + reward, terminated or truncated
    return totals


def test_a_function_gets_the_masks_and_the_starts_if_it_names_them():
    starts = []

    def last_allowed(seen, episode_start, action_mask):
        starts.append(episode_start.tolist())
        return action_mask.shape[1] - 1 - action_mask[:, ::-1].argmax(axis=1)

    result = cr.evaluate("PacketRouting", last_allowed, set={"horizon": 20}, episodes=3)
    env = gymnasium.make("cloudrudder/PacketRouting-v0", horizon=20, masked="refuse")
    expected = returns_through_gymnasium(
        env, lambda _, info: np.flatnonzero(info["action_mask"])[-1], 3
    )
    assert result.to_frame()["return"].tolist() == expected.tolist()
    assert starts == [[True] * 3] + [[False] * 3] * 19
    assert not result.warnings


def test_masked_choices_are_replaced_and_counted(small_tasks):
    result = cr.evaluate("Corridor", lambda seen: 0 * seen + 2, episodes=3)
    assert result.returns.mean == 1
    assert "masked choice in 3 of 3 steps" in result.warnings[0]


def test_a_library_model_keeps_its_normalisation_and_its_masks(require_learning):
    from sb3_contrib import MaskablePPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def made():
        return gymnasium.make("cloudrudder/DagPacking-v0", horizon=30)

    scaling = VecNormalize(make_vec_env(made))
    model = MaskablePPO("MlpPolicy", scaling, n_steps=64, n_epochs=1, seed=0).learn(64)

    def act(seen, info):
        masks = info["action_mask"]
        return model.predict(scaling.normalize_obs(seen), action_masks=masks, deterministic=True)[0]

    result = cr.evaluate("DagPacking", model, set={"horizon": 30}, episodes=4)
    assert result.to_frame()["return"].to_numpy() == pytest.approx(
        returns_through_gymnasium(made(), act, 4)
    )
    assert (result.policies[0].name, result.warnings) == ("MaskablePPO", ())
    with pytest.raises(cr.InputError, match="settings that it was trained with"):
        cr.evaluate("DagPacking", model, set={"visible": 3})


def test_a_recurrent_model_keeps_its_memory(require_learning):
    from sb3_contrib import RecurrentPPO

    env = gymnasium.make("cloudrudder/LoadBalancing-v0", horizon=5, window=5)
    model, memory = RecurrentPPO("MlpLstmPolicy", env, seed=0), []
    model.policy.action_net.weight.data *= 1000

    def act(seen, _):
        action, state = model.predict(seen, memory[-1] if memory else None, deterministic=True)
        memory.append(state)
        return action

    result = cr.evaluate("LoadBalancing", model, set={"horizon": 5, "window": 5}, episodes=1)
    assert result.returns.mean == pytest.approx(returns_through_gymnasium(env, act, 1)[0], rel=1e-4)


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_an_interval_over_seeds_covers_the_agents_true_score(seeds):
    """The seeds differ far more than a mean over episodes does."""
    random, covered = np.random.default_rng(seeds), []
    for _ in range(150):
        episodes = random.normal(0, 1, 20)
        ours, theirs = (
            random.normal(size=(seeds, 1)) + random.normal(episodes, 0.3, (seeds, 20)) for _ in "ab"
        )
        found = Interval.over_seeds(ours + 2), Interval.over_seeds(ours + 2, theirs)
        covered.append([one.low < 2 < one.high for one in found])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.05)


def test_one_failed_seed_does_not_move_the_score():
    assert Interval.over_seeds(np.array([[-1000.0], [1], [2], [3], [4]])).mean == 2


def test_seeds_are_a_list_or_a_pattern_and_print_as_the_commands_table(tmp_path, cli):
    settings, policies = {"horizon": 20}, []
    for seed in range(3):
        policies.append(
            cr.train(
                "Autoscaling", "mixed-ppo", steps=500, set=settings, param=QUICK, seed=seed
            ).policy
        )
        policies[-1].save(tmp_path / f"{seed}.policy")
    pattern, options = str(tmp_path / "*.policy"), {"set": settings, "episodes": 4}
    result = cr.evaluate("Autoscaling", {"hpa": "hpa", pattern: policies}, **options)
    each = cr.evaluate("Autoscaling", policies, **options).to_frame()["return"].to_numpy()
    assert result.to_frame().loc[pattern, "return"].tolist() == each.tolist()
    assert (result.policies[1].seeds, result.policies[1].returns.mean) == (
        3,
        pytest.approx(each.mean()),
    )
    command = "evaluate", "Autoscaling", "--policy", "hpa", "--policy", pattern, "--episodes", 4
    assert cli(*command).out.split() == str(result).split()
    assert json.loads(cli(*command, "--json").out)["policies"][1]["seeds"] == 3
    with pytest.raises(cr.InputError, match="there is none"):
        cr.evaluate("Autoscaling", tmp_path / "*.missing")


def test_a_parameter_goes_to_the_policies_that_have_it():
    def returns(policies, **param):
        result = cr.evaluate("Autoscaling", policies, set={"horizon": 400}, param=param, episodes=2)
        return [one.returns.mean for one in result.policies]

    usual, tuned = returns(["hpa", "threshold"]), returns(["hpa", "threshold"], target=0.4)
    assert (tuned[0] != usual[0], tuned[1] == usual[1]) == (True, True)
    assert returns(["hpa:target=0.4", "hpa-thesis:window=300"]) == returns(
        ["hpa:target=0.4,period=15", "hpa-thesis-300"]
    )
    assert returns(["hpa:target=0.4"]) == tuned[:1]
    for policy, message in [
        ("hpa:traget=0.4", "Did you mean 'target'"),
        ("hpa:target=", "write it as"),
    ]:
        with pytest.raises(cr.InputError, match=message):
            returns([policy])


OTHER_VALUES = [
    ("Autoscaling", {"horizon": 400}, ["oracle:spare=2", "threshold:high=2", "threshold:low=0.1"]),
    ("Autoscaling", {"horizon": 400}, ["hpa:tolerance=0.5", "hpa:window=20", "hpa:period=3"]),
    ("LoadBalancing", {"decide": "request", "horizon": 200}, ["power-of-2:choices=5"]),
    (
        "DataCenter",
        {"horizon": 99},
        ["thesis:supply=19", "thesis:flow=0.5", "tuned:flow=2", "tuned:margin=8"],
    ),
    ("DataCenterCFD", {"horizon": 9}, ["b18:supply=20", "b22:flow=0.5"]),
    ("ResourcePacking", {}, ["tetris:packing=0.9"]),
    ("DagPacking", {}, ["graphene:cuts=[0.99]"]),
    (
        "VideoStreaming",
        {},
        ["rate-based:history=1", "rate-based:share=0.5", "bola:target=15", "robust-mpc:history=1"],
    ),
    ("SessionRouting", {"horizon": 40}, ["prediction:fewest=300"]),
    ("FlowScheduling", {"hosts": 4, "horizon": 3}, ["quantized-las:shares=[0.7,0.8,0.99]"]),
    ("VmTuning", {"horizon": 20}, ["thresholds:high=0.2", "cotuner:simplex_share=0.1"]),
    (
        "DevicePower",
        {"duration": 3000},
        ["adaptive-timeout:most=0.1", "predictor:memory=0.99", "expert-based:kept=0.1"],
    ),
]


@pytest.mark.parametrize(("env", "settings", "policies"), OTHER_VALUES)
def test_a_baselines_constants_are_parameters_that_act(env, settings, policies):
    for policy in policies:
        result = cr.evaluate(env, [policy.partition(":")[0], policy], set=settings, episodes=4)
        assert result.policies[1].difference.mean != 0, policy


def test_a_users_baseline_has_its_fields_as_parameters(small_tasks):
    assert cr.evaluate("Corridor", "walk").returns.mean == 10
    assert cr.evaluate("Corridor", "walk:until=2").returns.mean == 1


@pytest.fixture
def minari(require, tmp_path, monkeypatch):
    require("minari")
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return minari


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_minari_data_set_replays_in_the_environment_that_it_names(minari, name):
    result = cr.evaluate(name, "random", set={"horizon": 4}, episodes=2, dataset="trial/random-v0")
    data = minari.load_dataset("trial/random-v0")
    env, seeds = data.recover_environment(), data.storage.get_episode_metadata(range(2))
    assert [one.rewards.sum() for one in data] == pytest.approx(
        result.to_frame()["return"].tolist()
    )
    for episode, metadata in zip(data, seeds, strict=True):
        assert np.array_equal(env.reset(seed=metadata["seed"])[0], episode.observations[0])
        for step in range(len(episode)):
            taken = episode.actions
            action = (
                {key: taken[key][step] for key in taken} if isinstance(taken, dict) else taken[step]
            )
            seen, reward, _, truncated, info = env.step(action)
            assert seen == pytest.approx(episode.observations[step + 1], abs=1e-4)
            assert (reward, truncated) == (
                pytest.approx(episode.rewards[step], rel=1e-4),
                episode.truncations[step],
            )
            for key in Task.named(name).outline.costs:
                assert info["costs"][key] == pytest.approx(
                    episode.infos["costs"][key][step + 1], rel=1e-3, abs=1e-4
                )


def test_a_data_set_is_of_one_policy_and_replaces_none(minari, cli):
    given = {"model": cr.examples.two_backends(), "horizon": 2}
    cr.evaluate("LoadBalancing", "random", set=given, episodes=1, dataset="own-v0")
    assert minari.load_dataset("own-v0").total_steps == 2
    for name, policy, message in [
        ("own-v0", "random", "exists"),
        ("../own-v0", "random", "use an id"),
        ("own", "random", "use an id"),
        ("all-v0", ["random", "random"], "one policy"),
    ]:
        with pytest.raises(cr.InputError, match=message):
            cr.evaluate("Mdp", policy, dataset=name)
    assert "mdp-v0" in cli("evaluate", "Mdp", "--policy", "random", "--dataset", "mdp-v0").out


@pytest.mark.parametrize("agent", ["mixed-ppo", "ppo", "sac", "actor-critic"])
def test_training_logs_its_losses(agent, require_learning):
    param = (
        {"copies": 4, "warmup": 8, "batch_size": 8}
        if agent == "sac"
        else {"copies": 4, "rollout": 8}
    )
    curve = cr.train("Autoscaling", agent, steps=200, param=param).to_frame()
    assert (curve["loss.value"].dropna() > 0).all()
    assert curve[["loss.value", "loss.policy"]].iloc[-1].notna().all()


def test_tensorboard_reads_the_curve_once_also_after_a_resume(require, tmp_path):
    require("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    options = {"param": QUICK, "output": tmp_path, "tensorboard": True, "resume": True}
    for steps in (100, 200):
        cr.train("Autoscaling", "mixed-ppo", steps=steps, **options)
    events = EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()
    curve = pd.read_csv(tmp_path / "curve.csv", index_col="steps")
    for tag, column in [("loss/value", "loss.value"), ("reward/per_step", "reward_per_step")]:
        found = [(one.step, make_ndarray(one.tensor_proto).item()) for one in events.Tensors(tag)]
        assert np.array(found) == pytest.approx(np.array(list(curve[column].items())), rel=1e-4)
