"""The graph policy in Julia, against one written with torch from the same equations."""

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder import runtime
from cloudrudder.agents.policy import network_of
from cloudrudder.agents.seeds import EVALUATION, first_seed
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import baseline_player
from cloudrudder.envs.task import Task

SMALL = {"batch": 3, "executors": 6, "queries": 3, "memory_classes": [0.5, 1]}


class Peer:
    def __init__(self, weights):
        import torch

        self.torch, self.weights = (
            torch,
            torch.tensor(weights, dtype=torch.float64, requires_grad=True),
        )
        self.parts, used = {}, 0
        inputs = {
            "prepare": 8,
            "f": 8,
            "g": 8,
            "summarise": 16,
            "gather": 8,
            "stage": 32,
            "limit": 24,
        }
        for name, width in inputs.items():
            self.parts[name] = []
            for outputs in (32, 16, 8, 1) if name in ("stage", "limit") else (16, 8, 8):
                own = self.weights[used : (used := used + (width + 1) * outputs)].reshape(
                    width + 1, outputs
                )
                self.parts[name].append((own[:-1], own[-1]))
                width = outputs
        assert used == len(weights)

    def apply(self, name, *signals):
        signal = self.torch.cat(signals, -1)
        for matrix, bias in self.parts[name]:
            signal = signal @ matrix + bias
            signal = signal if len(bias) == 1 else self.torch.maximum(signal, 0.2 * signal)
        return signal

    def log_chance(self, seen, mask, rows, executors, row, limit):
        torch = self.torch

        def tame(values):
            return values / (1 + values.abs()).sqrt()

        table = torch.tensor(seen[: 9 * rows].reshape(rows, 9), dtype=torch.float64)
        table = table[table[:, 0] > 0]
        jobs, x, edges = (
            table[:, 0].long() - 1,
            table[:, 1:],
            seen[9 * rows :].reshape(-1, 2).astype(int) - 1,
        )
        e = list(self.apply("prepare", x))
        for parent in reversed(range(len(x))):
            if children := [e[child] for child in edges[edges[:, 0] == parent, 1]]:
                e[parent] = e[parent] + self.apply(
                    "g", self.apply("f", torch.stack(children)).sum(0)
                )
        e = torch.stack(e)
        y = tame(
            torch.zeros(int(jobs.max()) + 1, 8)
            .double()
            .index_add(0, jobs, self.apply("summarise", x, e))
        )
        z = tame(self.apply("gather", y).sum(0))
        resting = self.apply(
            "stage", x[0] * torch.tensor([0, 0, 1, 0, 0, 0, 0, 1]), torch.zeros(16), z
        )
        scores = torch.cat(
            [self.apply("stage", tame(x), tame(e), y[jobs], z.expand(len(x), 8))[:, 0], resting]
        )
        allowed = torch.tensor([*mask[: len(x)], mask[rows]])
        total = scores[min(row, len(x))] - scores[allowed].logsumexp(0)
        if row == rows:
            return total
        held, offered, tasks = (
            round(float(x[row, k]) * unit) for k, unit in ((0, 20), (2, 20), (4, 200))
        )
        highest = min(held + min(offered, tasks), executors)
        limits = torch.arange(min(held + 1, highest), highest + 1).double()
        own = x[row].repeat(len(limits), 1)
        own[:, 3], own[:, 4], own[:, 6] = limits / 5, limits.log(), limits == highest
        scores = self.apply(
            "limit", own, *(one.expand(len(limits), 8) for one in (y[jobs[row]], z))
        )[:, 0]
        return total + scores.log_softmax(0)[int((limits - limit).abs().argmin())]


def test_the_gradient_is_that_of_torch(require):
    require("torch")
    network = network_of(
        cr.train("SparkScheduling", steps=300, set=SMALL, param={"imitate": "fair"}).policy
    )
    batch = Batch(task := Task.named("SparkScheduling", SMALL), 1)
    teacher, policy = baseline_player(batch, "fair", task.baselines["fair"]), network.built()
    ours = np.zeros_like(network.options["weights"])
    runtime.call_in_slices(
        "graph_gradient",
        np.array([policy.number, teacher.number]),
        np.array([5]),
        np.array([600.0, 0]),
        ours,
        owner=batch.handle,
    )

    peer, chances, (rows, executors) = (
        Peer(network.options["weights"]),
        [],
        task.outline.action.counts,
    )
    batch.reset([5])
    while batch.details(0)["now"] < 600 and not batch.terminated[0]:
        teacher.act()
        row, limit = batch.choices[0]
        chances.append(
            peer.log_chance(batch.seen()[0], batch.masks[0], rows - 1, executors, row - 1, limit)
        )
        batch.step()
    (sum(chances) / len(chances)).backward()
    assert len(chances) > 10
    assert np.count_nonzero(ours) > 0.8 * len(ours)
    assert ours == pytest.approx(peer.weights.grad.numpy(), abs=1e-5, rel=1e-3)


def test_reinforce_alone_finds_the_optimal_order_for_one_executor():
    """That is the shortest job first."""
    jobs = [
        {"name": seconds, "tasks": [{"name": "t", "duration": seconds}]} for seconds in (4, 12, 36)
    ]
    settings = {"batch": 6, "executors": 1, "jobs": {"jobs": jobs}}
    param = {"imitate": "none", "learning_rate": 0.003}
    policy = cr.train("SparkScheduling", steps=8000, set=settings, param=param).policy
    result = cr.evaluate("SparkScheduling", ["sjf-cp", policy, "fifo"], episodes=100)
    best, learned, in_order = (-one.returns.mean for one in result.policies)
    assert learned < 1.02 * best < 0.85 * in_order


def test_a_run_resumes_exactly_and_its_file_acts_the_same_from_python(tmp_path):
    param = {
        "imitation_steps": 500,
        "anneal": False,
        "first_episodes": 300,
        "last_episodes": 300,
        "entropy": 0,
    }
    whole = cr.train("SparkScheduling", steps=4000, set=SMALL, param=param).policy
    cr.train("SparkScheduling", steps=300, set=SMALL, param=param, output=tmp_path)
    cr.train("SparkScheduling", steps=4000, output=tmp_path, resume=True)
    policy = cr.load_policy(tmp_path / "trained.policy")
    assert (network_of(policy).options["weights"] == network_of(whole).options["weights"]).all()

    env, over, total = gymnasium.make(policy.env_id, **policy.settings), False, 0
    seen, info = env.reset(seed=first_seed(0, EVALUATION))
    with pytest.raises(cr.InputError, match="action_mask"):
        policy(seen)
    with pytest.raises(cr.InputError, match="no observation of SparkScheduling"):
        policy(seen + 1, info["action_mask"])
    while not over:
        seen, reward, over, _, info = env.step(policy(seen, info["action_mask"]))
        total += reward
    assert total == pytest.approx(cr.evaluate("SparkScheduling", policy, episodes=1).returns.mean)
