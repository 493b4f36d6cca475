"""Learners, and what trains and compares them. See docs/agents.md. torch is loaded on demand."""

from cloudrudder.agents.contenders import TreeSearch
from cloudrudder.agents.dynamic_programming import policy_iteration, value_iteration
from cloudrudder.agents.evaluating import Evaluation
from cloudrudder.agents.policy import Policy
from cloudrudder.agents.schedules import Schedule
from cloudrudder.agents.state_values import monte_carlo_values, td_values
from cloudrudder.agents.sweeping import Sweep
from cloudrudder.agents.training import Training

__all__ = [
    "Evaluation",
    "Policy",
    "Schedule",
    "Sweep",
    "Training",
    "TreeSearch",
    "monte_carlo_values",
    "policy_iteration",
    "td_values",
    "value_iteration",
]
