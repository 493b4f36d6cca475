import random

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.agents.run import Run
from cloudrudder.agents.table import AGENTS
from cloudrudder.envs.task import Task

pytestmark = pytest.mark.usefixtures("small_tasks", "require_learning")

SMALL = {"hidden": [16], "learning_rate": 0.02, "discount": 0.5}
ON_POLICY = SMALL | {"rollout": 16, "copies": 32, "steps": 12_000}
OFF_POLICY = SMALL | {"warmup": 300, "steps": 3000, "copies": 16, "learning_rate": 0.01}
FREQUENT = SMALL | {"rollout": 4, "copies": 32, "steps": 25_000}
RECIPES = {
    "ppo": ON_POLICY,
    "masked-ppo": ON_POLICY,
    "trpo": ON_POLICY | {"target_kl": 0.05},
    "a2c": FREQUENT,
    "actor-critic": FREQUENT,
    "a3c": FREQUENT | {"workers": 2, "steps": 40_000},
    "reinforce": SMALL | {"steps": 60_000, "learning_rate": 0.05},
    "dqn": OFF_POLICY | {"target_period": 100},
    "ddpg": OFF_POLICY,
    "sac": OFF_POLICY | {"temperature": 0.05},
}


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        *((agent, "SayBoth") for agent in ("reinforce", "actor-critic", "a3c")),
        *((agent, "SayNumber") for agent in ("ppo", "trpo", "ddpg", "sac")),
        *((agent, "SaySign") for agent in ("a2c", "dqn")),
        ("masked-ppo", "SayTwice"),
    ],
)
def test_an_agent_learns_to_echo(agent, env):
    """A random policy gets at most 0.5 a step, and the best 1."""
    policy = cr.train(env, agent, param=RECIPES[agent]).policy
    assert cr.evaluate(env, policy, episodes=200).metrics["reward_per_step"] > 0.88


@pytest.mark.parametrize("agent", ["masked-ppo", "reinforce", "actor-critic", "a3c"])
def test_an_agent_waits_for_a_late_reward_and_heeds_masks(agent):
    param = RECIPES[agent] | {"discount": 0.95, "steps": 8000}
    policy = cr.train("Corridor", agent, set={"cells": 3}, param=param).policy
    assert cr.evaluate("Corridor", policy).returns.low == 10


def test_reinforces_baseline_cancels_noise_that_comes_with_the_inputs():
    """An arm is better by a thousandth of the noise, which 2,500 steps could not show alone."""
    settings, param = (
        {"means": [0, 0, 1, 0], "noise": 1000},
        RECIPES["reinforce"] | {"steps": 2500, "copies": 16},
    )
    assert [
        cr.train("Arms", "reinforce", set=settings, param=param, seed=seed).policy(0)
        for seed in range(5)
    ] == [2] * 5


def test_a_time_limit_bootstraps_and_a_terminal_state_does_not():
    import torch

    def value_at_the_start(env, settings):
        task, param = Task.named(env, settings), FREQUENT | {"normalize": False, "discount": 0.8}
        run = Run(task, AGENTS["actor-critic"], AGENTS["actor-critic"].tuned(task, param), 0)
        run.learner.learn(20_000)
        return run.learner.networks.values(torch.eye(task.outline.observation.counts[0]))[0].item()

    assert value_at_the_start("Arms", {"means": [1], "noise": 0, "horizon": 1}) == pytest.approx(
        5, rel=0.05
    )
    assert value_at_the_start("Corridor", {"cells": 1, "prize": 1}) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        *((agent, "SayNumber") for agent in ("ppo", "trpo", "ddpg", "sac")),
        ("a2c", "SayTwice"),
        ("dqn", "Arms"),
        ("masked-ppo", "SaySign"),
    ],
)
def test_the_stored_policy_acts_as_the_librarys_own(agent, env):
    task = Task.named(env)
    run = Run(task, AGENTS[agent], AGENTS[agent].tuned(task, RECIPES[agent]), 0)
    run.learner.learn(500)
    space, model = task.outline.observation.space(), run.learner.model
    space.seed(0)
    seen = np.array([space.sample() for _ in range(50)])
    scaling = model.get_vec_normalize_env()
    theirs, _ = model.predict(scaling.normalize_obs(seen) if scaling else seen, deterministic=True)
    if env == "SayNumber" and agent in ("ppo", "trpo"):
        theirs = 20 + 10 * theirs
    assert run.policy()(seen) == pytest.approx(theirs, abs=1e-4)


def test_training_leaves_the_global_generators_alone():
    import torch

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    cr.train("SayNumber", "sac", param=RECIPES["sac"] | {"steps": 400})
    assert states() == before


def test_divergence_is_reported():
    with pytest.raises(cr.CloudRudderError, match="diverged.*Lower learning_rate"):
        cr.train("SayNumber", "actor-critic", param=FREQUENT | {"learning_rate": 1e12})
