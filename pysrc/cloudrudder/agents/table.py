"""The agents by name."""

from importlib import import_module

from cloudrudder.agents.benchmark.recipes import tuning_of
from cloudrudder.agents.learners.learner import Agent
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, listing, option, unknown_name

_LEARNERS = (
    "stable_baselines",
    "ppo",
    "evolution",
    "reinforce",
    "actor_critic",
    "temporal_difference",
    "dynamic_programming",
    "bandit",
    "spear",
    "decima",
    "pensieve",
    "long_flows",
    "global_tier",
    "auto",
)
"""The modules of `learners` that have `AGENTS`."""

AGENTS: dict[str, Agent] = {
    agent.name: agent
    for module in _LEARNERS
    for agent in import_module(f"cloudrudder.agents.learners.{module}").AGENTS
}


def choose_agent(task: Task, name: str | None) -> Agent:
    """By default the one that the system is tuned for, or else the native PPO."""
    suited = [one.name for one in AGENTS.values() if one.suits(task)]
    if name is None:
        name = next(one for one in [*tuning_of(task), "mixed-ppo"] if one in suited)
    if name not in AGENTS:
        raise unknown_name(option("agent"), "agent", name, suited, most=len(suited))
    if name not in suited:
        raise InputError(
            f"{option('agent', name)}: it does not suit {task.system.name}, which observes "
            f"{task.outline.observation} and chooses {task.outline.action}. Choose from: "
            f"{listing(suited, len(suited))}."
        )
    return AGENTS[name]
