"""Other people's tools on every environment, with no setting changed."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import cloudrudder as cr
from cloudrudder.envs.table import BUILT_IN

WITH_DICTS = ("DataCenter", "FlowScheduling")


def made(name, **settings):
    return gymnasium.make(f"cloudrudder/{name}-v0", **settings)


def outline(info):
    return {
        key: outline(one) if isinstance(one, dict) else np.shape(one) for key, one in info.items()
    }


@pytest.mark.parametrize("name", BUILT_IN)
def test_gymnasiums_checker_passes(name):
    env = made(name)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
    assert env.spec.max_episode_steps == env.unwrapped.horizon
    assert isinstance(env.action_space, gymnasium.spaces.Dict) == (name in WITH_DICTS)


@pytest.mark.parametrize("name", BUILT_IN)
def test_stock_ppo_starts(name, require_learning):
    from stable_baselines3 import PPO

    env = cr.envs.FlatActions(made(name)) if name in WITH_DICTS else made(name)
    model = PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8)
    assert np.isfinite(cr.evaluate(name, model, set={"horizon": 3}, episodes=2).returns.mean)


@pytest.mark.parametrize("name", BUILT_IN)
def test_info_has_the_same_keys_at_every_step(name):
    env = made(name, horizon=3)
    infos = [env.reset(seed=0)[1], *(env.step(env.action_space.sample())[4] for _ in range(3))]
    assert all(outline(info) == outline(infos[0]) for info in infos)
    assert not any(infos[-2]["metrics"].values())
    assert name == "Mdp" or ("costs" in infos[0] and any(infos[-1]["metrics"].values()))


@pytest.mark.parametrize(
    ("name", "settings", "cost", "total"),
    [
        ("Autoscaling", {}, "replicas", lambda metrics, steps: metrics["replicas"] * steps),
        ("VideoStreaming", {}, "stall", lambda metrics, steps: metrics["stall"] * steps),
        ("VmTuning", {}, "violations", lambda metrics, steps: 2 * metrics["violations"] * steps),
        ("ClusterPower", {}, "energy", lambda metrics, _: 3.6e6 * metrics["energy"]),
        ("DagPacking", {}, "seconds", lambda metrics, _: metrics["makespan"]),
    ],
)
def test_a_steps_costs_add_up_to_the_episodes_metric(name, settings, cost, total):
    (env := made(name, horizon=30, **settings)).reset(seed=0), env.action_space.seed(0)
    infos = [env.step(env.action_space.sample())[4] for _ in range(30)]
    found = sum(info["costs"][cost] for info in infos)
    assert 0 < found == pytest.approx(total(infos[-1]["metrics"], 30))


def test_the_costs_are_what_the_reward_is_penalised_for():
    def played(name, action, **settings):
        (env := made(name, **settings)).reset(seed=0)
        steps = [env.step(action) for _ in range(200)]
        return np.array([one[1] for one in steps]), [one[4]["costs"] for one in steps]

    limited = {"decide": "request", "slo": "p95=1s", "most_open": 30}
    (free, _), (fined, costs) = (played("LoadBalancing", 0, penalty=p, **limited) for p in (0, 1))
    assert free - fined == pytest.approx([one["late"] + one["dropped"] for one in costs])
    assert (free > fined).any()

    warm = {"choices": np.array([0]), "values": np.array([1.0, 1.0])}
    over = [
        played("DataCenter", warm, limit=limit)[1][-1]["degrees_over"] for limit in (20, 25, 40)
    ]
    assert over == pytest.approx([7, 2, 0], abs=0.01)


def test_a_masked_choice_is_replaced_and_info_says_so():
    env, twin, strict = (
        made("PacketRouting"),
        made("PacketRouting"),
        made("PacketRouting", masked="refuse"),
    )
    for seed in range(100):
        if not (mask := env.reset(seed=seed)[1]["action_mask"]).all():
            break
    twin.reset(seed=seed), strict.reset(seed=seed)
    with pytest.raises(cr.InputError, match="masked"):
        strict.step(mask.argmin())
    replaced, allowed = env.step(mask.argmin()), twin.step(0)
    assert data_equivalence(replaced[:4], allowed[:4])
    assert (replaced[4]["replaced"], allowed[4]["replaced"]) == (True, False)


def test_a_rounding_error_is_clipped():
    env, twin = made("Autoscaling"), made("Autoscaling")
    env.reset(seed=0), twin.reset(seed=0)
    assert data_equivalence(env.step(np.full(4, 1.0001)), twin.step(np.ones(4)))


def test_a_flat_action_takes_each_choices_best_option():
    env, twin = cr.envs.FlatActions(made("DataCenter", servers=3)), made("DataCenter", servers=3)
    env.reset(seed=0), twin.reset(seed=0)
    assert env.action_space == gymnasium.spaces.Box(-1, 1, (5,))
    expected = twin.step({"choices": np.array([1]), "values": np.array([0.5, -0.25])})
    assert data_equivalence(env.step([-1, 0.2, 0.1, 0.5, -0.25]), expected)
    with pytest.raises(cr.InputError, match=r"shape \(5,\)"):
        env.step([0.0, 1.0])
    assert gymnasium.make(env.spec).action_space == env.action_space


def test_an_asynchronous_vector_works_by_spawn():
    identifier, keywords = "cloudrudder/ResourcePacking-v0", {"context": "spawn"}
    theirs = gymnasium.make_vec(identifier, 2, "async", vector_kwargs=keywords, horizon=3)
    ours = gymnasium.make_vec(identifier, 2, horizon=3)
    try:
        assert data_equivalence(theirs.reset(seed=1), ours.reset(seed=1))
        for _ in range(5):
            assert data_equivalence(theirs.step([0, 1]), ours.step([0, 1]))
    finally:
        theirs.close()


def test_minaris_own_collector_records_it(require, tmp_path, monkeypatch):
    require("minari"), require("jax")
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(
        made("ResourcePacking", horizon=4), record_infos=True, data_format="arrow"
    )
    env.reset(seed=0)
    rewards = [env.step(0)[1] for _ in range(4)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (episode,) = env.create_dataset("packing-v0")
    assert episode.rewards.tolist() == rewards
    assert len(episode.infos["costs"]["dropped"]) == 5
