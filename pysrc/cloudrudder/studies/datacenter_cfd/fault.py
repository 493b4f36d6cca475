"""Unbroken runs: with a cooler that fails, against the solver, and of a policy as it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from cloudrudder.agents.contenders import Named, contender
from cloudrudder.agents.learners.ppo import MixedPpo
from cloudrudder.agents.seeds import EVALUATION, first_seed
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import ENDLESS, Batch
from cloudrudder.envs.players import Player
from cloudrudder.envs.task import Task
from cloudrudder.runtime.progress import showing_progress

HOUR, PERIOD = 3600, 600
LEARNING, FROZEN, TUNED = "PPO, learning", "PPO, frozen at the fault", "tuned"
FAST = "PPO, from the fast model"
_COPIES = 8
"""As in the thesis. They meet the same weather and jobs, and differ in how they explore."""
_ONLINE: dict[str, Any] = {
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
    """A row for each period. The first three are means over it, and the others as it ended."""

    excess: Floats
    cooling: Floats
    compressors: Floats
    load: Floats
    inlets: Floats
    flows: Floats
    outdoors: Floats

    @property
    def hottest(self) -> Floats:
        return np.asarray(self.inlets.max(axis=1))

    @classmethod
    def of(cls, periods: list[dict[str, Any]]) -> "Course":
        def mean(*keys: str) -> Floats:
            totals = [sum(one["totals"][key] for key in keys) for one in periods]
            return np.diff(totals, prepend=0) / PERIOD

        return cls(
            mean("excess"),
            mean("server_fans", "cooler_fans", "compressors"),
            mean("compressors"),
            np.array([one["servers"]["load"].sum() for one in periods]),
            np.array([one["servers"]["inlet"] for one in periods]),
            np.array([one["coolers"]["flow"] for one in periods]),
            np.array([one["outdoors"] for one in periods]),
        )


def course_of(task: Task, policy: Named, seed: int) -> Course:
    """Over one episode."""
    (batch := Batch(task, 1)).reset([first_seed(seed, EVALUATION)])
    periods = task.outline.horizon // PERIOD
    return Course.of(_details(contender(task, policy).player(batch), periods, PERIOD))


def learn_in_solver(learner: MixedPpo, task: Task, seed: int, steps: int) -> dict[str, float]:
    """It goes on learning there. Gives the mean rewards of the next steps, from the same state."""
    rollout = min(_ONLINE["rollout"], steps // 4 + 2)
    batch = Batch(task.changed({"air": "solver"}), 1, AutoresetMode.SAME_STEP, horizon=ENDLESS)
    batch.reset([first_seed(seed, EVALUATION)])
    before = learner.network()
    learner.move_to(batch, _ONLINE | {"rollout": rollout, "learning_rate": 1e-4})
    learner.learn(steps)
    rewards, scored = {}, steps // 10 + 1
    for name, network in {LEARNING: learner.network(), FAST: before}.items():
        network.player(twin := batch.twin()).play(scored)
        rewards[name] = float(twin.totals[0, 0] - batch.totals[0, 0]) / scored
    return rewards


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
