"""One unbroken run in which a cooler fails: a learner goes on learning, beside frozen policies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from cloudrudder.agents.contenders import contender
from cloudrudder.agents.learners.ppo import MixedPpo
from cloudrudder.agents.seeds import EVALUATION, first_seed
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import ENDLESS, Batch
from cloudrudder.envs.players import Player
from cloudrudder.envs.task import Task
from cloudrudder.runtime.progress import showing_progress

HOUR, PERIOD = 3600, 600
LEARNING, FROZEN, TUNED = "PPO, learning", "PPO, frozen at the fault", "tuned"
_COPIES = 8
"""As in the thesis. They meet the same weather and jobs, and differ in how they explore."""
_ONLINE = {
    "rollout": 100,
    "batch_size": 800,
    "epochs": 8,
    "learning_rate": 1e-3,
    "anneal": False,
    "discount": 0.95,
    "trace": 0.95,
}

Stretch = list[dict[str, Any]]
"""The environment's details, second by second."""


def _details(player: Player, times: int, steps: int) -> list[dict[str, Any]]:
    """Of the first copy, after each of so many spans of steps."""
    found = []
    for _ in range(times):
        player.play(steps)
        found.append(player.batch.details(0))
    return found


@dataclass(frozen=True, eq=False)
class Course:
    """A row for each period. The first two are means over it, and the others as it ended."""

    excess: Floats
    cooling: Floats
    hottest: Floats
    flows: Floats
    outdoors: Floats

    @classmethod
    def of(cls, periods: list[dict[str, Any]]) -> "Course":
        def mean(*keys: str) -> Floats:
            totals = [sum(one["totals"][key] for key in keys) for one in periods]
            return np.diff(totals, prepend=0) / PERIOD

        return cls(
            mean("excess"),
            mean("server_fans", "cooler_fans", "compressors"),
            np.array([one["servers"]["inlet"].max() for one in periods]),
            np.array([one["coolers"]["flow"] for one in periods]),
            np.array([one["outdoors"] for one in periods]),
        )


def run_through_fault(
    learner: MixedPpo, task: Task, seed: int, fault_at: int, stretches: list[range]
) -> tuple[dict[str, Course], list[Stretch]]:
    """It lasts twice as long as the fault takes to come.

    Each of the stretches is played beside the learner, by its policy as it is then.
    """
    own = Batch(task, _COPIES, AutoresetMode.SAME_STEP, horizon=ENDLESS)
    tuned, learning, played = Batch(task, 1, horizon=ENDLESS), list[dict[str, Any]](), []
    for batch in (own, tuned):
        batch.reset([first_seed(seed, EVALUATION)] * batch.count)
    learner.move_to(own, _ONLINE)
    with showing_progress("Learning online") as report:
        for steps in range(0, 2 * fault_at, PERIOD):
            if steps == fault_at:
                later = _details(learner.network().player(own.twin()), fault_at // PERIOD, PERIOD)
                frozen = learning + later
            for stretch in [one for one in stretches if steps < one.start <= steps + PERIOD]:
                (player := learner.network().player(own.twin())).play(stretch.start - steps - 1)
                played.append(_details(player, len(stretch), 1))
            learner.learn(PERIOD * _COPIES)
            learning.append(own.details(0))
            report(steps / 2 / fault_at, f"hour {steps // HOUR}")
    rule = _details(contender(task, TUNED).player(tuned), len(learning), PERIOD)
    found = {LEARNING: learning, FROZEN: frozen, TUNED: rule}
    return {name: Course.of(one) for name, one in found.items()}, played
