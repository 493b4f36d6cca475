"""The time that PPO takes to reach a rule's score: in Julia, and in Stable-Baselines3.

Both have two layers of 64 for the actor and the critic, and step the same native batch. Each has
the parameters that were quickest for it in a search on other seeds than these.
"""

import statistics
from typing import Any, NamedTuple

from benchmarks.timing import Row
from cloudrudder.agents.contenders import contender
from cloudrudder.agents.evaluate import compare
from cloudrudder.agents.learners.learner import Parameters
from cloudrudder.agents.policy import Policy
from cloudrudder.agents.run import Run
from cloudrudder.agents.table import AGENTS
from cloudrudder.envs.settings import changed
from cloudrudder.envs.task import Task

SEEDS = (0, 1, 2)
_STEPS_PER_LOOK = 16_384
"""Scoring is off the clock."""


class Case(NamedTuple):
    settings: dict[str, Any]
    rule: str
    share: float
    """The score to reach, as a multiple of the rule's return."""
    episodes: int
    ours: tuple[float, ...]
    """The values of `_TUNED`, as is the next."""
    theirs: tuple[float, ...]


_TUNED = (
    "copies",
    "rollout",
    "batch_size",
    "epochs",
    "learning_rate",
    "steps",
    "discount",
    "trace",
)
CASES = {
    "Autoscaling": Case(
        {"horizon": 1000},
        "threshold",
        1,
        20,
        (512, 8, 512, 3, 0.008, 400_000, 0.6, 0.95),
        (128, 16, 512, 4, 0.003, 300_000, 0.6, 0.95),
    ),
    "VideoStreaming": Case(
        {},
        "bola",
        1,
        400,
        (64, 32, 256, 2, 0.004, 300_000, 0.9, 0.6),
        (256, 16, 1024, 3, 0.005, 500_000, 0.9, 0.8),
    ),
    "LoadBalancing": Case(
        {"decide": "request", "horizon": 500},
        "shortest-queue",
        1.25,
        40,
        (64, 32, 512, 2, 0.003, 600_000, 0.95, 0.9),
        (256, 16, 1024, 2, 0.005, 700_000, 0.97, 0.95),
    ),
}


def _parameters(agent: str, values: tuple[float, ...]) -> Parameters:
    """From the agent's own defaults, whatever the system's tuning says."""
    return changed(AGENTS[agent].defaults, dict(zip(_TUNED, values, strict=True)), agent)


class Effort(NamedTuple):
    seconds: float
    steps: int
    has_reached: bool


def time_to_score(name: str, agent: str, parameters: tuple[float, ...], seed: int) -> Effort:
    """A run that has missed the score after twice its steps is cut off."""
    case = CASES[name]
    task = Task.named(name, case.settings)

    def score(policy: Policy | str) -> float:
        return compare(task, [[contender(task, policy)]], case.episodes, 0, quiet=True).returns.mean

    goal, run = (
        case.share * score(case.rule),
        Run(task, AGENTS[agent], _parameters(agent, parameters), seed),
    )
    for steps in range(_STEPS_PER_LOOK, 2 * run.goal, _STEPS_PER_LOOK):
        while run.learner.steps < steps:
            run.advance()
        if score(run.policy()) >= goal:
            return Effort(run.curve[-1].seconds, run.learner.steps, True)
    return Effort(run.curve[-1].seconds, run.learner.steps, False)


def run() -> list[Row]:
    rows = []
    for name, case in CASES.items():
        sides = ("mixed-ppo", case.ours), ("ppo", case.theirs)
        for agent, parameters in sides:  # so that no import or compiling is timed
            task = Task.named(name, case.settings)
            Run(task, AGENTS[agent], _parameters(agent, parameters), 0).advance()
        found = [[time_to_score(name, *side, seed) for side in sides] for seed in SEEDS]
        for seed, (ours, theirs) in zip(SEEDS, found, strict=True):
            # Cutting the peer off can only understate its time. Cutting ours off would flatter us.
            if not ours.has_reached:
                raise RuntimeError(f"the native PPO missed the score on {name} with seed {seed}")
            peer = "Stable-Baselines3" if theirs.has_reached else "Stable-Baselines3, cut off"
            rows.append(Row(f"{name}, seed {seed}, vs {peer}", ours.seconds, theirs.seconds))
        seconds, steps = (
            [statistics.mean(one[side][k] for one in found) for side in (0, 1)] for k in (0, 1)
        )
        paces = [1e6 * one / other for one, other in zip(seconds, steps, strict=True)]
        rows += [
            Row(f"{name}, mean, vs Stable-Baselines3", *seconds),
            Row(f"{name}, a step of those runs", *paces, unit="µs"),
        ]
    return rows
