"""How the shipped policies are trained. Their parameters were chosen on seeds from 10 on."""

from dataclasses import dataclass, field
from typing import Any

from cloudrudder.agents.benchmark.tuning import tuned_parameters
from cloudrudder.agents.policy import Policy
from cloudrudder.agents.train import train
from cloudrudder.envs.scenarios import Given, between


@dataclass(frozen=True)
class Recipe:
    """It learns on the scenario of its environment, with `changes`.

    Those of the benchmark only shorten the episodes, or change what the policy sees and sets.
    """

    steps: float
    param: dict[str, Any]
    changes: Given = field(default_factory=dict)
    agent: str = "evolution"
    imitates: str | None = None
    """A baseline, as it is tuned."""

    def trained(self, env: str, seed: int) -> Policy:
        param = {"shared": True} | self.param
        if self.imitates:
            tuned = tuned_parameters(env)[self.imitates]
            param["imitate"] = f"{self.imitates}:" + ",".join(f"{k}={v}" for k, v in tuned.items())
        name = f"benchmark/{env}"
        run = train(
            name, self.agent, steps=int(self.steps), set=self.changes, param=param, seed=seed
        )
        return run.policy


_LINEAR: dict[str, Any] = {"hidden": (), "spread": 1, "population": 16}
_PPO: dict[str, Any] = {"copies": 256, "learning_rate": 0.003, "batch_size": 1024, "epochs": 2}

BENCHMARK = {
    "Autoscaling": Recipe(
        16e6,
        {"hidden": (4,), "spread": 0.03, "episodes": 8},
        {"horizon": 400},
        imitates="feed-forward",
    ),
    "LoadBalancing": Recipe(
        30e6, {"hidden": (3,), "episodes": 6, "population": 20}, {"horizon": 1500}
    ),
    "DataCenter": Recipe(
        16e6,
        {
            "imitate": "matched:margin=0.1,flow=1.03,least=0.5",
            "spread": 0.01,
            "episodes": 12,
            "population": 16,
            "relative": 0.5,
        },
        {"horizon": 700},
    ),
    "DataCenterCFD": Recipe(
        3e6,
        {"shared": False, "hidden": (32,), "spread": 0.002, "population": 12, "relative": 0.5},
        {"horizon": 1500, "fault_at": between(0, 1000)},
        imitates="compensating",
    ),
    "ResourcePacking": Recipe(30e6, {"hidden": (3,), "spread": 1, "episodes": 10, "relative": 0.7}),
    "DagPacking": Recipe(10e6, {"hidden": (3,), "spread": 1, "episodes": 32}),
    "SparkScheduling": Recipe(30e6, _LINEAR | {"episodes": 3}),
    "PacketRouting": Recipe(40e6, _LINEAR | {"episodes": 1}, {"duration": 700}),
    "VideoStreaming": Recipe(
        20e6,
        _PPO
        | {"shared": False, "rollout": 47, "discount": 0.95, "trace": 0.9, "activation": "relu"}
        | {"entropy": 0.02, "final_entropy": 0},
        agent="mixed-ppo",
    ),
    "SessionRouting": Recipe(2.5e6, {"hidden": (3,), "spread": 1, "population": 16}),
    "FlowScheduling": Recipe(
        3e5,
        _LINEAR | {"episodes": 3, "relative": 1, "imitate": "balanced"},
        {"horizon": 60, "control": "long-flows", "thresholds": (2e3, 5e3, 1e4)},
    ),
    "VmTuning": Recipe(
        1.2e6,
        _PPO
        | {"hidden": (32, 32), "critic_hidden": (32, 32), "discount": 0.3, "trace": 0.5}
        | {"rollout": 20, "batch_size": 512, "epochs": 3},
        agent="mixed-ppo",
    ),
    "DevicePower": Recipe(25e6, {"hidden": (3,), "spread": 1, "episodes": 12, "relative": 1}),
    "ClusterPower": Recipe(40e6, {"hidden": (3,), "spread": 1, "episodes": 3, "population": 20}),
}
