"""How the shipped policies are trained. Their parameters were chosen on seeds from 10 on."""

from dataclasses import dataclass, field
from typing import Any

from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.envs.scenarios import Given, between, one_of
from cloudrudder.envs.task import Task


@dataclass(frozen=True)
class Recipe:
    """It learns on the scenario of its environment, with `changes`.

    Those of the benchmark stay within the scenario's ranges unless they say so, but for the length
    of an episode and what the policy sees and sets.
    """

    steps: float
    param: dict[str, Any]
    changes: Given = field(default_factory=dict)
    agent: str = "evolution"
    imitates: str | None = None
    """A baseline, as it is tuned."""

    def parameters(self, env: str) -> dict[str, Any]:
        teacher = {"imitate": tuned_rule(env, self.imitates)} if self.imitates else {}
        shared = {} if self.agent == "decima" else {"shared": True}
        return {"steps": int(self.steps)} | shared | teacher | self.param


_LINEAR: dict[str, Any] = {"hidden": (), "spread": 1, "population": 16}
_PPO: dict[str, Any] = {"copies": 256, "learning_rate": 0.003, "batch_size": 1024, "epochs": 2}
_COOLING: dict[str, Any] = {"episodes": 24, "population": 12, "relative": 1}
_ROOM = {"shared": False, "hidden": (32,), "spread": 0.001, "population": 12, "relative": 0.5}
_CORNERS = {
    "outdoors": one_of(12, 16, 18, 19, 20, 21, 22, 24, 25.5, 26.5, 27, 30, 36, 44),
    "job_duration": one_of(300, 400, 550),
    "job_chance": one_of(0.5, 1, 1),
    "horizon": 750,
}
"""Where one step too far overheats the room. The two hottest are beyond the scenario."""

BENCHMARK = {
    "Autoscaling": Recipe(
        45e6,
        {"hidden": (5,), "spread": 0.03, "episodes": 12},
        {"horizon": 400},
        imitates="feed-forward",
    ),
    "LoadBalancing": Recipe(
        30e6, {"hidden": (3,), "episodes": 6, "population": 20}, {"horizon": 1500}
    ),
    "DataCenter": Recipe(
        8e6,
        # With a hidden layer it fits the rule less closely, and stays behind it.
        _COOLING | {"hidden": (), "spread": 0.003, "imitate": "matched:flow=1.01"},
        _CORNERS,
    ),
    "DataCenterCFD": Recipe(
        3e6,
        _ROOM | {"hidden": (32, 32)},
        # Shorter episodes would end before the servers' metal has warmed. Both ranges are beyond
        # the scenario's.
        {"horizon": 2400, "fault_at": 0}
        | {"outdoors": between(14, 29), "fault_flow": between(0.45, 1)},
        imitates="compensating",
    ),
    "ResourcePacking": Recipe(30e6, {"hidden": (3,), "spread": 1, "episodes": 10, "relative": 0.7}),
    "DagPacking": Recipe(10e6, {"hidden": (3,), "spread": 1, "episodes": 32}),
    "SparkScheduling": Recipe(
        70e6, {"hidden": (3,), "spread": 0.7, "episodes": 3, "relative": 1}, {"streamed": 20}
    ),
    "PacketRouting": Recipe(40e6, _LINEAR | {"episodes": 1}, {"duration": 700}),
    "VideoStreaming": Recipe(
        30e6,
        _PPO
        | {"shared": False, "copies": 512, "rollout": 47, "batch_size": 2048, "activation": "relu"}
        | {"entropy": 0.01, "final_entropy": 0},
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
    "ClusterPower": Recipe(
        36e6,
        {"episodes": 6, "population": 16, "relative": 1},
        # The last is beyond the scenario. A policy that never met a long queue adds to the longest.
        {"utilization": one_of(0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.8)},
        imitates="least-extension",
    ),
}

_ANY_LOAD = {
    "arrival_chance": between(0.3, 0.8),
    "arrival_steps": one_of(50, 50, 50, 200, 600),
    "drop_penalty": 10,
}
_PACKING = {"hidden": (4,), "spread": 1, "episodes": 24, "relative": 1}
_BY_WEIGHTS = {
    "decide": "weights",
    "observe": "plain",
    "model": None,
    "load": None,
    "spell": 600,
    "rate": one_of("0.7x", "0.85x", "1x", "1x", "1.15x"),
    "cost": one_of(None, None, {"b1": 1, "b2": 2, "b3": 3}, {"b1": 1, "b2": 1, "b3": 1}),
}
_WITH_MEMORY = {
    "memory_classes": one_of([0.25, 0.5, 0.75, 1], [0.5, 1]),
    "batch": 20,
    "streamed": 5,
    "interval": 25,
}
_BATCHES = {"observe": "plain", "queries": 200, "batch": 20, "streamed": 0, "interval": 25}

OWN = {
    "ResourcePacking": {
        "slowdown": Recipe(40e6, _PACKING, _ANY_LOAD),
        "completion": Recipe(25e6, _PACKING, _ANY_LOAD | {"objective": "completion"}),
    },
    "DataCenterCFD": {
        "sealed": Recipe(
            1e6,
            _ROOM | {"imitate": "compensating"},
            {"horizon": 600, "fault_at": between(0, 300), "leaks": False},
        )
    },
    "LoadBalancing": {"weights": Recipe(150e3, {}, _BY_WEIGHTS, "mixed-ppo")},
    "SparkScheduling": {
        "batch": Recipe(2.5e6, {}, _BATCHES, "decima"),
        "memory": Recipe(20e6, _LINEAR | {"episodes": 3}, _WITH_MEMORY),
    },
}
"""By environment and variant, the `pretrained` of settings that its scenario is too far from."""


def tuning_of(task: Task) -> dict[str, dict[str, Any]]:
    """By agent, parameters that suit the task. The system's own are not for its features."""
    if task.settings.feature_owners() is None:
        return task.settings.tuning()
    recipe, shared = BENCHMARK[task.system.name], {"shared": True}
    own = {recipe.agent: recipe.parameters(task.system.name)}
    return own | {agent: shared for agent in ("evolution", "mixed-ppo") if agent not in own}
