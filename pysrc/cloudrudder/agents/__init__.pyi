from .benchmark.leaderboard import Leaderboard
from .contenders import TreeSearch
from .evaluate import Evaluation
from .learners.dynamic_programming import policy_iteration, value_iteration
from .policy import Policy
from .schedule import Schedule
from .state_values import monte_carlo_values, td_values
from .sweep import Sweep
from .train import Training

__all__ = [
    "Evaluation",
    "Leaderboard",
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
