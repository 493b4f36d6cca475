"""Decima: REINFORCE for a graph policy. Its network, rollouts and gradients are in Julia.

It may first imitate a baseline. Siblings then meet the same jobs and are one another's baseline.
Their episodes end together at a random time, whose mean grows over the run.
"""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from cloudrudder.agents.learner import Learner
from cloudrudder.agents.native import NativeNetwork
from cloudrudder.agents.teachers import teacher_for
from cloudrudder.arrays import Ints
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import NativePlayer
from cloudrudder.julia.values import ask

_IMITATED_AT_ONCE = 2
_IMITATION_RATE, _MOST_STRAYING = 3e-3, 0.3
_MOMENTUM, _MEMORY = 0.9, 0.999


class Decima(Learner):
    autoreset = AutoresetMode.DISABLED
    needs_episodes = True

    def __init__(self, batch: Batch, parameters: Any, seed: int) -> None:
        super().__init__(batch, parameters, seed)
        shape = {key: np.array(getattr(parameters, key), np.int64) for key in ("hidden", "head")}
        options = shape | {"embedding": parameters.embedding, "seed": seed}
        spaces = batch.outline.observation, batch.outline.action
        self._blank = NativeNetwork(*spaces, "GraphPolicy", options)
        self._weights = ask("observer_weights", owner=self._blank.built()).astype(np.float32)
        self._teacher = teacher_for(batch, parameters.imitate)
        self._forget_gradients()

    def _forget_gradients(self) -> None:
        self._updates, self._moments = 0, np.zeros((2, len(self._weights)))

    def learn(self, steps: int) -> None:
        goal = self.steps + steps
        while self.steps < goal:
            if isinstance(self._teacher, NativePlayer):
                self._imitate(self._teacher)
            else:
                self._reinforce()

    def _imitate(self, teacher: NativePlayer) -> None:
        done = self.steps / self.parameters.imitation_steps
        method = [self.parameters.last_episodes, _MOST_STRAYING * done]
        self._ascend([teacher.number], self._seeds(_IMITATED_AT_ONCE), method, _IMITATION_RATE)
        if self.steps >= self.parameters.imitation_steps:
            self._teacher = None
            self._forget_gradients()

    def _reinforce(self) -> None:
        own, progress = self.parameters, min(self.progress, 1)
        mean_length = np.interp(progress, [0, 0.5], [own.first_episodes, own.last_episodes])
        cutoff = mean_length * (0.5 + self.random.exponential(0.5))
        seeds = np.repeat(self._seeds(own.copies // own.siblings), own.siblings)
        method = [cutoff, own.foresight, own.entropy * max(1 - progress / 0.8, 0)]
        self._ascend([], seeds, method, own.learning_rate * (1 - 0.95 * progress * own.anneal))

    def _seeds(self, count: int) -> Ints:
        self.first_seed += count
        return np.arange(self.first_seed - count, self.first_seed)

    def _ascend(self, others: list[int], seeds: Ints, method: list[float], rate: float) -> None:
        """A step of Adam."""
        policy, gradient = self.network().built(), np.zeros_like(self._weights)
        objects = np.array([policy.number, *others])
        self.batch.handle.call("graph_gradient", objects, seeds, np.array(method, float), gradient)
        self._updates += 1
        kept = np.array([[_MOMENTUM], [_MEMORY]])
        self._moments = kept * self._moments + (1 - kept) * [gradient, gradient**2]
        mean, square = self._moments / (1 - kept**self._updates)
        self._weights = (self._weights + rate * mean / (np.sqrt(square) + 1e-8)).astype(np.float32)

    def network(self) -> NativeNetwork:
        return self._blank.with_weights(self._weights)
