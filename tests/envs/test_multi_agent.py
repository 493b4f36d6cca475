"""PettingZoo's interfaces, against its own tests and against the Gymnasium environments."""

from collections import Counter

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # advice on the spaces


@pytest.fixture
def zoo(require):
    require("pettingzoo")
    from cloudrudder.envs import multi_agent

    return multi_agent


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("PacketRouting", {}),
        ("PacketRouting", {"duration": 20}),
        ("ClusterPower", {}),
        ("ClusterPower", {"jobs": 40, "servers": 3}),
    ],
)
def test_the_systems_in_turns_pass_pettingzoos_tests(zoo, name, settings):
    from pettingzoo.test import api_test, seed_test

    api_test(getattr(zoo, name)(**settings), num_cycles=20)
    seed_test(lambda: getattr(zoo, name)(**settings), num_cycles=20)


def test_the_machines_pass_pettingzoos_tests(zoo):
    from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
    from pettingzoo.utils import parallel_to_aec

    parallel_api_test(zoo.VmTuning(), num_cycles=310)
    parallel_seed_test(lambda: zoo.VmTuning(hosts=2), num_cycles=5)
    api_test(parallel_to_aec(zoo.VmTuning(horizon=5)), num_cycles=10)


def test_a_machine_sets_and_sees_its_own_knobs(zoo):
    env = zoo.VmTuning(hosts=2, noise=0)
    env.reset(seed=0)
    actions = {agent: -np.ones(env.action_space(agent).shape) for agent in env.agents}
    actions["host1_database0"] = np.array([1.0, -1, -1, 1])
    seen, rewards, *_ = env.step(actions)
    assert seen["host1_database0"][:4].tolist() == [1, 0, 0, 1]
    assert env.env.details()["levels"].max() == 1  # of the first host
    assert np.count_nonzero(env.state().reshape(2, -1)[:, :18]) == 2
    assert np.array_equal(seen["host1_database0"][-2:], seen["host1_web0"][-2:])
    assert len(set(rewards.values())) == 1
    with pytest.raises(cr.InputError, match="host0_web0 an action of 5"):
        env.step({})


def earnings(env, act):
    """What `last` tells each agent, summed."""
    totals, turns = Counter(), Counter()
    for agent in env.agent_iter():
        _, reward, terminated, truncated, info = env.last()
        totals[agent] += reward
        turns[agent] += not (terminated or truncated)
        env.step(None if terminated or truncated else act(agent))
    return totals, turns, info["metrics"]


def whole_return(name, baseline, **settings):
    (env := gymnasium.make(f"cloudrudder/{name}-v0", **settings)).reset(seed=1)
    act, total, over = env.unwrapped.baseline(baseline), 0, False
    while not over:
        _, reward, over, _, _ = env.step(act())
        total += reward
    return total


def test_the_nodes_rewards_sum_to_the_networks(zoo):
    (env := zoo.PacketRouting(duration=50)).reset(seed=1)
    route = env.env.baseline("shortest-path")
    totals, turns, _ = earnings(env, lambda _: route())
    assert totals.total() == pytest.approx(
        whole_return("PacketRouting", "shortest-path", duration=50)
    )
    assert len(+turns) > 30


def test_servers_that_all_choose_one_timeout_are_the_cluster_with_that_timeout(zoo):
    settings = {"jobs": 300, "servers": 4, "sleep_time": 20, "wake_time": 25, "change_power": 87}
    (env := zoo.ClusterPower(**settings)).reset(seed=1)
    place = env.env.baseline("best-fit")
    totals, turns, metrics = earnings(env, lambda agent: place() if agent == "broker" else 5)
    expected = whole_return("ClusterPower", "best-fit", timeout=2 * 45, **settings)
    assert totals.pop("broker") == pytest.approx(expected)
    assert totals.total() == pytest.approx(expected, rel=1e-6)
    assert turns.pop("broker") == 300
    assert turns.total() >= metrics["wakes"] > 5
