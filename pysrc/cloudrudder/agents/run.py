"""One training run, from its recipe to its policy and its curve. It pickles, as a checkpoint."""

import math
import time
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np
from gymnasium.vector import AutoresetMode

from cloudrudder.agents.contenders import Contender
from cloudrudder.agents.parameters import Parameters
from cloudrudder.agents.policy import Policy
from cloudrudder.agents.table import Agent
from cloudrudder.envs.batch import ENDLESS, Batch, Changes
from cloudrudder.envs.players import Player
from cloudrudder.envs.settings import values_of
from cloudrudder.envs.task import Task
from cloudrudder.errors import CloudRudderError, InputError

FROZEN = "frozen"
_POINTS = 200


@dataclass(frozen=True)
class Online:
    """One unbroken run of one copy."""

    changes: Changes = field(default_factory=dict)
    freeze: int | None = None
    beside: tuple[Contender, ...] = ()


@dataclass(frozen=True)
class Point:
    """Means over the steps since the point before."""

    steps: int
    seconds: float
    reward_per_step: float
    episode_return: float
    """NaN if no episode ended."""
    others: dict[str, float]
    """The reward per step of the policies beside an online run."""


class Run:
    def __init__(
        self,
        task: Task,
        agent: Agent,
        parameters: Parameters,
        seed: int,
        online: Online | None = None,
    ) -> None:
        self.task, self.agent, self.seed, self.online = task, agent, seed, online
        self.curve: list[Point] = []
        self._others: dict[str, Player] = {}
        kind = agent.learner_class()
        if online and kind.needs_episodes:
            raise InputError(
                f"--online: {agent.name} needs several runs at once. Choose another agent."
            )
        if online and hasattr(parameters, "copies"):
            parameters = replace(parameters, copies=1)  # type: ignore[call-arg]
        self.parameters = parameters
        self.learner = kind(self._batch(task, kind.autoreset), parameters, seed)
        for one in online.beside if online else ():
            batch = self._batch(task.changed(one.settings), AutoresetMode.SAME_STEP)
            batch.reset([self.learner.first_seed])
            self._others[one.name] = one.player(batch)
        self._freeze = (
            (online.freeze or [*self.turning_points, self.goal // 2][0]) if online else None
        )

    def _batch(self, task: Task, autoreset: AutoresetMode) -> Batch:
        return Batch(
            task,
            getattr(self.parameters, "copies", 1),
            autoreset,
            horizon=ENDLESS if self.online else None,
            replaces_masked=True,
            changes=self.online.changes if self.online else None,
        )

    @property
    def goal(self) -> int:
        return self.parameters.steps

    @property
    def is_done(self) -> bool:
        return self.learner.steps >= self.goal

    @property
    def turning_points(self) -> list[int]:
        """The steps at which an online run's environment changes."""
        points = {*self.task.settings.turning_points(), *self.online.changes} if self.online else ()
        return sorted(point for point in points if 0 < point < self.goal)

    def advance(self) -> Point:
        """Learn up to the curve's next point."""
        learner, began, before = self.learner, time.monotonic(), self.learner.totals
        stride, done = math.ceil(self.goal / _POINTS), learner.steps
        stops = [(done // stride + 1) * stride, self.goal, *self.turning_points, self._freeze or 0]
        learner.progress = done / self.goal
        try:
            learner.learn(min(stop for stop in stops if stop > done) - done)
        except InputError:
            if np.isnan(learner.batch.values).any():
                raise self._divergence() from None
            raise
        reward, steps, returns, episodes = (learner.totals - before).tolist()
        others = {name: _mean_reward(one, int(steps)) for name, one in self._others.items()}
        if self._freeze is not None and learner.steps >= self._freeze and FROZEN not in others:
            twin = self._batch(self.task, AutoresetMode.SAME_STEP)
            twin.restore(learner.batch.state())
            self._others[FROZEN] = learner.network().player(twin)
        seconds = time.monotonic() - began + (self.curve[-1].seconds if self.curve else 0)
        mean_return = returns / episodes if episodes else math.nan
        self.curve.append(Point(learner.steps, seconds, reward / steps, mean_return, others))
        return self.curve[-1]

    def _divergence(self) -> CloudRudderError:
        return CloudRudderError(
            f"{self.agent.name} diverged after {self.learner.steps:,} steps. Lower learning_rate."
        )

    def policy(self) -> Policy:
        system, network = self.task.system, self.learner.network()
        if not all(np.isfinite(array).all() for array in network.arrays):
            raise self._divergence()
        return Policy(
            system.name,
            self.task.stored_settings(),
            PurePath(system.file).name,
            self.agent.name,
            values_of(self.parameters),
            self.learner.steps,
            self.seed,
            network,
        )


def _mean_reward(player: Player, steps: int) -> float:
    before = player.batch.totals[0, 0]
    player.play(steps)
    return float(player.batch.totals[0, 0] - before) / steps
