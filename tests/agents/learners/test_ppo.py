"""The native PPO against torch and the textbook, and on tasks whose best policies are known."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.agents.network import items_of
from cloudrudder.agents.run import Run
from cloudrudder.agents.table import AGENTS
from cloudrudder.envs.task import Task

pytestmark = pytest.mark.usefixtures("small_tasks")

SMALL = {"hidden": [16], "learning_rate": 0.02, "discount": 0.5, "rollout": 16, "copies": 32}
ODD = {"hidden": [70, 9], "critic_hidden": [17], "copies": 35, "rollout": 7, "learning_rate": 0.02}
"""Sizes that fill no block of the kernel."""
CASES = {
    "masks": ("DagPacking", {"tasks": 9}, {}),
    "several choices": ("SayTwice", {}, {"activation": "relu"}),
    "one-hot": ("Corridor", {}, {"activation": "elu", "learning_rate": 0.002}),
    "numbers": ("Autoscaling", {"horizon": 5}, {}),
    "shared, with links": ("Autoscaling", {}, {"shared": True}),
    "shared, with common numbers": ("DataCenter", {"servers": 5}, {"shared": True}),
    "shared, with a common option": ("ResourcePacking", {"slots": 3}, {"shared": True}),
}


@pytest.fixture(scope="module")
def inside():
    return cr.julia.include(Path(__file__).with_name("ppo.jl"))


@pytest.fixture
def torch(require):
    require("torch")
    import torch

    return torch


def after_an_update(env, settings, parameters):
    task, agent = Task.named(env, settings), AGENTS["mixed-ppo"]
    learner = Run(task, agent, agent.tuned(task, ODD | {"shared": False} | parameters), 0).learner
    learner.learn(1)
    return learner


class InTorch:
    def __init__(self, torch, described, activation):
        self.torch, self.described = torch, described
        self.weights = [torch.tensor(one, requires_grad=True) for one in described["weights"]]
        self.activation = getattr(torch.nn.functional, activation)

    def __call__(self, inputs):
        signal = self.torch.tensor(inputs, dtype=self.torch.float64)
        for number, layer in enumerate(self.weights[:-1]):
            signal = self.activation(signal) if number else signal
            signal = signal @ layer[:, :-1].T + layer[:, -1]
        with_means = self.torch.cat([signal, signal.mean(1, keepdim=True)], 1)
        return with_means[:, self.described["owners"].tolist(), self.described["rows"].tolist()]

    def assert_gradient_of(self, loss):
        found = self.torch.autograd.grad(loss, self.weights, materialize_grads=True)
        largest = max(float(one.abs().max()) for one in found)
        assert largest > 1e-3
        for ours, theirs in zip(self.described["gradient"], found, strict=True):
            assert ours == pytest.approx(theirs.numpy(), abs=2e-5 * largest)


@pytest.mark.parametrize("case", CASES)
def test_its_gradients_are_those_of_torch(case, inside, torch):
    learner, bonus = after_an_update(*CASES[case]), 0.05
    handles = learner.state.handle, learner.rollout
    found = inside.gradients(*handles, 0.2, bonus)
    actor, critic = (
        InTorch(torch, found[key], learner.parameters.activation) for key in ("actor", "critic")
    )
    given = {key: torch.tensor(one) for key, one in found.items() if isinstance(one, np.ndarray)}
    counts = list(learner.batch.outline.action.counts)
    *scores, means = actor(found["inputs"]).split([*counts, given["numbers"].shape[1]], 1)
    deviations = actor.weights[-1][found["actor"]["rows"][sum(counts) :].tolist()].exp()
    normal = torch.distributions.Normal(means, deviations)
    likelihood, entropy = normal.log_prob(given["numbers"]).sum(1), normal.entropy().sum(1)
    for k, own in enumerate(scores):
        allowed = given["masks"].split(counts, 1)[k]
        choice = torch.distributions.Categorical(logits=own.masked_fill(~allowed, -1e9))
        likelihood = likelihood + choice.log_prob(given["choices"][:, k])
        entropy = entropy + choice.entropy()
    ratio, advantages = (likelihood - given["likelihoods"]).exp(), given["advantages"]
    clip = (ratio - 1).abs().mean().item()  # so that some steps are clipped, and some are not
    actor.described = inside.gradients(*handles, clip, bonus)["actor"]
    assert 0.02 < ((ratio - 1).abs() > clip).double().mean() < 0.98
    gain = torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
    actor.assert_gradient_of(-(gain + bonus * entropy).mean())
    misses = critic(found["inputs"])[:, 0] - given["targets"]
    critic.assert_gradient_of((misses**2 / 2).mean())


@pytest.mark.parametrize("case", ["numbers", "one-hot"])
def test_its_targets_are_the_lambda_returns_and_only_a_truncation_bootstraps(case, inside, torch):
    learner, discount, trace = after_an_update(*CASES[case]), 0.9, 0.7
    handles = learner.state.handle, learner.rollout
    groups, rewards, ended, terminated = inside.assessed(
        *handles, learner.batch.handle, discount, trace
    )
    found = inside.gradients(*handles, 0.2, 0.0)
    critic = InTorch(torch, found["critic"], learner.parameters.activation)
    values, returns = critic(found["inputs"]).detach().numpy()[:, 0], np.empty(len(rewards))
    for samples, cut, lasts in groups:
        after = dict(zip(cut, critic(lasts[:, None]).detach().numpy()[:, 0], strict=True))
        for sample in samples[::-1]:
            later = sample + len(samples) // ODD["rollout"]
            if terminated[sample] or sample in after:
                onwards = 0 if terminated[sample] else after[sample]
            else:
                onwards = (1 - trace) * values[later] + trace * returns[later]
            returns[sample] = rewards[sample] + discount * onwards
    assert ended.any()
    assert terminated.any() == (case == "one-hot")
    assert found["targets"] == pytest.approx(returns, abs=1e-4)
    advantages = returns - values
    expected = (advantages - advantages.mean()) / advantages.std(ddof=1)
    assert found["advantages"] == pytest.approx(expected, abs=1e-3)


def test_julia_and_the_policy_file_give_each_variants_items_the_same_inputs(inside):
    graphs = [[{"path": path, "rate": [1, 3]}] for path in ([1, 2, 3], [3, 1, 2, 1])]
    learner = after_an_update("Autoscaling", {"workloads": {"by_copy": graphs}}, {"shared": True})
    batch, each = learner.batch, []
    for copy in range(2):
        each.append(inside.columns(learner.state.handle, batch.handle, copy + 1))
        expected = items_of(batch.episode_task(copy), True).columns(batch.observations[[copy]])
        assert each[-1] == pytest.approx(expected[0], abs=1e-6)
    assert [own[:, -1].tolist() for own in each] == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("env", ["SayBoth", "SayTwice"])
def test_it_learns_to_echo(env):
    """A random policy gets at most 0.5 a step, and the best 1."""
    policy = cr.train(env, steps=12_000, param=SMALL).policy
    assert policy.agent == "mixed-ppo"
    assert cr.evaluate(env, policy, episodes=200).metrics["reward_per_step"] > 0.88


def test_it_waits_for_a_late_reward_and_heeds_masks():
    param = SMALL | {"discount": 0.95}
    policy = cr.train("Corridor", "mixed-ppo", steps=8000, set={"cells": 3}, param=param).policy
    assert cr.evaluate("Corridor", policy).returns.low == 10


def test_threads_change_nothing():
    def weights(threads):
        param = ODD | {"threads": threads, "batch_size": 200}
        policy = cr.train("Autoscaling", "mixed-ppo", steps=2000, param=param).policy
        return np.concatenate([one.ravel() for one in policy._network.arrays])

    assert np.array_equal(weights(1), weights(2))


def test_a_divergence_is_said():
    with pytest.raises(cr.CloudRudderError, match=r"diverged.*Lower learning_rate"):
        cr.train("SayNumber", "mixed-ppo", steps=12_000, param=SMALL | {"learning_rate": 1e12})


def servers(*speeds):
    replicas = {f"s{i}": {"speed": speed, "weight": speed} for i, speed in enumerate(speeds)}
    service = {
        "rate": 8 * sum(speeds),
        "discipline": "fcfs",
        "replicas": replicas,
        "steps": ["100ms"],
    }
    return {"decide": "request", "model": cr.Model.from_dict({"services": {"s": service}})}


def test_shared_weights_carry_over_to_more_servers_of_other_speeds(tmp_path):
    few = servers(0.3, 0.8, 1.3, 2.0) | {"horizon": 500}
    cr.train("LoadBalancing", steps=400_000, set=few).policy.save(file := tmp_path / "p.policy")
    many = servers(*np.linspace(0.4, 1.8, 15)) | {"horizon": 3000}
    result = cr.evaluate("LoadBalancing", ["shortest-queue", file], set=many, episodes=10)
    assert result.policies[1].difference.low > 0
    assert "model differs" in result.warnings[0]

    env = gymnasium.make("cloudrudder/LoadBalancing-v0", **many)
    with pytest.raises(cr.InputError, match="observes 4 numbers"):
        cr.load_policy(file)(env.reset(seed=0)[0])
    adapted = cr.load_policy(file).adapted_to(env)
    assert adapted(np.array([5] * 9 + [0] + [5] * 5)) == 9


def test_options_that_share_linear_weights_are_scored_alike():
    settings = {"servers": 3, "job_duration": 45}
    param = {"steps": 20_000, "copies": 16, "shared": 2, "hidden": []}
    policy = cr.train("DataCenter", set=settings, param=param).policy
    seen = np.array([0.1, 0.2, 0.3, 0.5, -0.5, 0.0, 1, 1])
    scores = policy.scores(seen)
    assert scores.argmax() == 1
    assert policy.scores(seen[[2, 0, 1, 5, 3, 4, 6, 7]]) == pytest.approx(scores[[2, 0, 1]])


@pytest.mark.parametrize(
    ("env", "shared", "message"),
    [("DataCenter", 3, "3 observed numbers"), ("Mdp", True, "names no servers")],
)
def test_what_cannot_be_shared_is_refused(env, shared, message):
    with pytest.raises(cr.InputError, match=message):
        cr.train(env, "mixed-ppo", param={"shared": shared})


@pytest.mark.parametrize(("env", "size"), [("ClusterPower", "servers"), ("VmTuning", "hosts")])
def test_a_shared_policy_acts_at_another_size(env, size):
    param, given = ODD | {"shared": True}, {size: 2, "horizon": 5}
    policy = cr.train(env, "mixed-ppo", steps=1, set=given, param=param).policy
    result = cr.evaluate(env, policy, set={size: 3}, episodes=2)
    assert result.warnings == (f"mixed-ppo is used outside its training: {size} is 3, not 2.",)
