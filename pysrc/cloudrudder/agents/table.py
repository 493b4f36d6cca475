"""The agents by name."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cloudrudder.agents import parameters as p
from cloudrudder.agents.learner import Learner
from cloudrudder.envs.settings import changed
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, listing, unknown_name
from cloudrudder.learning.needs import require_extra

_ANY = ("Box", "Discrete", "MultiDiscrete", "Mixed")
_UNMIXED, _CHOICES, _ONE_CHOICE, _NUMBERS = _ANY[:3], _ANY[1:3], _ANY[1:2], _ANY[:1]


@dataclass(frozen=True)
class Agent:
    name: str
    learner: str
    """Its module here and its class. Most of them import torch."""
    defaults: p.Parameters
    actions: tuple[str, ...]
    summary: str
    needs_states: bool = False
    """Whether the observation must be discrete."""
    system: str | None = None
    """The only one that it is for."""

    def suits(self, task: Task) -> bool:
        if self.system not in (None, task.system.name):
            return False
        has_states = bool(task.outline.observation.counts)
        return task.outline.action.kind in self.actions and (has_states or not self.needs_states)

    def tuned(self, task: Task, given: Mapping[str, Any]) -> p.Parameters:
        values = task.settings.tuning().get(self.name, {}) | {
            key.replace("-", "_"): value for key, value in given.items()
        }
        return changed(self.defaults, values, self.name)

    def require(self) -> None:
        if isinstance(self.defaults, p.Neural | p.Auto):
            require_extra(
                f"The agent {self.name}", "learn", "torch", "stable_baselines3", "sb3_contrib"
            )

    def learner_class(self) -> type[Learner]:
        self.require()
        module, name = self.learner.split(".")
        found: type[Learner] = getattr(
            importlib.import_module(f"cloudrudder.agents.{module}"), name
        )
        return found


AGENTS = {
    agent.name: agent
    for agent in (
        Agent("ppo", "stable_baselines.Ppo", p.Ppo(), _UNMIXED, "PPO, from Stable-Baselines3"),
        Agent(
            "masked-ppo",
            "stable_baselines.MaskedPpo",
            p.Ppo(),
            _CHOICES,
            "PPO with action masks, from sb3-contrib",
        ),
        Agent(
            "a2c", "stable_baselines.A2c", p.ActorCritic(), _UNMIXED, "A2C, from Stable-Baselines3"
        ),
        Agent("trpo", "stable_baselines.Trpo", p.Trpo(), _UNMIXED, "TRPO, from sb3-contrib"),
        Agent("dqn", "stable_baselines.Dqn", p.Dqn(), _ONE_CHOICE, "DQN, from Stable-Baselines3"),
        Agent("ddpg", "stable_baselines.Ddpg", p.Ddpg(), _NUMBERS, "DDPG, from Stable-Baselines3"),
        Agent("sac", "stable_baselines.Sac", p.Sac(), _NUMBERS, "SAC, from Stable-Baselines3"),
        Agent(
            "mixed-ppo",
            "mixed_ppo.MixedPpo",
            p.MixedPpo(),
            _ANY,
            "PPO for choices and numbers at once",
        ),
        Agent(
            "reinforce",
            "reinforce.Reinforce",
            p.Reinforce(),
            _ANY,
            "REINFORCE with input-dependent baselines",
        ),
        Agent(
            "actor-critic",
            "actor_critic.ActorCritic",
            p.ActorCritic(),
            _ANY,
            "Advantage actor-critic",
        ),
        Agent("a3c", "actor_critic.A3c", p.A3c(), _ANY, "Asynchronous advantage actor-critic"),
        Agent(
            "q-learning",
            "tabular.QLearning",
            p.TemporalDifference(),
            _ONE_CHOICE,
            "Tabular Q(λ)",
            True,
        ),
        Agent(
            "sarsa", "tabular.Sarsa", p.TemporalDifference(), _ONE_CHOICE, "Tabular SARSA(λ)", True
        ),
        Agent(
            "value-iteration",
            "tabular.ValueIteration",
            p.Planning(),
            _ONE_CHOICE,
            "On a model counted from random steps",
            True,
        ),
        Agent(
            "policy-iteration",
            "tabular.PolicyIteration",
            p.Planning(),
            _ONE_CHOICE,
            "On a model counted from random steps",
            True,
        ),
        Agent(
            "discounted-ucb",
            "tabular.DiscountedUcb",
            p.Bandit(),
            _ONE_CHOICE,
            "A bandit for each discrete observation",
        ),
        Agent(
            "spear",
            "reinforce.Reinforce",
            p.Spear(),
            _ONE_CHOICE,
            "Tree search, guided by a policy that is imitated and then trained",
            system="DagPacking",
        ),
        Agent(
            "decima",
            "decima.Decima",
            p.Decima(),
            _CHOICES,
            "REINFORCE for a graph policy",
            system="SparkScheduling",
        ),
        Agent(
            "pensieve",
            "pensieve.ByPpo",
            p.Pensieve(),
            _ONE_CHOICE,
            "Pensieve's network, by PPO",
            system="VideoStreaming",
        ),
        Agent(
            "pensieve-a3c",
            "pensieve.ByA3c",
            p.PensieveA3c(),
            _ONE_CHOICE,
            "Pensieve's network, by A3C",
            system="VideoStreaming",
        ),
        Agent(
            "long-flows",
            "long_flows.LongFlows",
            p.LongFlows(),
            _CHOICES,
            "REINFORCE for a network that all long flows share",
            system="FlowScheduling",
        ),
        Agent(
            "auto",
            "auto.Auto",
            p.Auto(),
            ("Mixed",),
            "DDPG for thresholds, and REINFORCE for long flows",
            system="FlowScheduling",
        ),
    )
}


def choose_agent(task: Task, name: str | None) -> Agent:
    """By default the one that the system is tuned for, or the PPO that suits it."""
    suited = [one.name for one in AGENTS.values() if one.suits(task)]
    if name is None:
        preferred = [*task.settings.tuning(), *["masked-ppo"] * task.outline.has_masks, *suited]
        name = next(one for one in preferred if one in suited)
    if name not in AGENTS:
        raise unknown_name("--agent", "agent", name, suited, most=len(suited))
    if name not in suited:
        raise InputError(
            f"--agent {name}: it does not suit {task.system.name}, which observes "
            f"{task.outline.observation} and chooses {task.outline.action}. Choose from: "
            f"{listing(suited, len(suited))}."
        )
    return AGENTS[name]
