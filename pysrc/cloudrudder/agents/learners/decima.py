"""Decima: REINFORCE for a graph policy. Its network, rollouts and gradients are in Julia.

It may first imitate a baseline. Siblings then meet the same jobs and are one another's baseline.
Their episodes end together at a random time, whose mean grows over the run.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec import Meta

from cloudrudder import runtime
from cloudrudder.agents.learners.learner import (
    CHOICES,
    Agent,
    Learner,
    Parameters,
    Several,
    Widths,
    teacher_for,
)
from cloudrudder.agents.learners.reinforce import require_families
from cloudrudder.agents.network import NativeNetwork
from cloudrudder.arrays import Ints
from cloudrudder.envs.players import NativePlayer
from cloudrudder.envs.settings import Amount, Count, Positive, setting
from cloudrudder.julia.values import ask

_IMITATED_AT_ONCE = 2
_IMITATION_RATE, _MOST_STRAYING = 3e-3, 0.3
_MOMENTUM, _MEMORY = 0.9, 0.999


@dataclass(frozen=True)
class DecimaParameters(Parameters):
    steps: Count = setting(2_500_000, "To train for, summed over the copies")
    copies: Annotated[int, Meta(ge=2, le=1000)] = setting(8, "Episodes in an update")
    siblings: Several = setting(8, "Copies that meet the same jobs, and are one another's baseline")
    learning_rate: Positive = setting(1e-3, "Of Adam")
    anneal: bool = setting(True, "Lower the learning rate to a twentieth over the run")
    entropy: Amount = setting(0.0, "The weight of the entropy bonus. It falls to 0")
    first_episodes: Positive = setting(100.0, "Mean seconds after which an episode is cut off")
    last_episodes: Positive = setting(500.0, "The same, from half way on")
    foresight: Positive = setting(500.0, "Seconds over which a later cost counts for less by e")
    imitate: str | None = setting("weighted-fair", "A baseline to imitate first, or none")
    imitation_steps: Count = setting(200_000, "Of `steps`, for that")
    hidden: Widths = setting((16, 8), "The layers of each network of the embedding")
    embedding: Annotated[int, Meta(ge=1, le=1000)] = setting(8, "Its width")
    head: Widths = setting((32, 16, 8), "The layers that score stages, and those for limits")

    def __post_init__(self) -> None:
        require_families(self.copies, self.siblings)


class Decima(Learner):
    autoreset = AutoresetMode.DISABLED
    needs_episodes = True

    def build(self) -> None:
        batch, own = self.batch, self.parameters
        shape = {key: np.array(getattr(own, key), np.int64) for key in ("hidden", "head")}
        options = shape | {"embedding": own.embedding, "seed": self.seed}
        spaces = batch.outline.observation, batch.outline.action
        self._blank = NativeNetwork(*spaces, "GraphPolicy", options)
        self._weights = ask("observer_weights", owner=self._blank.built()).astype(np.float32)
        self._teacher = teacher_for(batch, own.imitate)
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
        rate = own.learning_rate * (1 - 0.95 * progress if own.anneal else 1)
        self._ascend([], seeds, method, rate)

    def _seeds(self, count: int) -> Ints:
        self.first_seed += count
        return np.arange(self.first_seed - count, self.first_seed)

    def _ascend(self, others: list[int], seeds: Ints, method: list[float], rate: float) -> None:
        """A step of Adam."""
        policy, gradient = self.network().built(), np.zeros_like(self._weights)
        objects = np.array([policy.number, *others])
        arrays = objects, seeds, np.array(method, float), gradient
        runtime.call_in_slices("graph_gradient", *arrays, owner=self.batch.handle)
        self._updates += 1
        self.note_losses(gradient=np.linalg.norm(gradient))
        kept = np.array([[_MOMENTUM], [_MEMORY]])
        self._moments = kept * self._moments + (1 - kept) * [gradient, gradient**2]
        mean, square = self._moments / (1 - kept**self._updates)
        self._weights = (self._weights + rate * mean / (np.sqrt(square) + 1e-8)).astype(np.float32)

    def network(self) -> NativeNetwork:
        return self._blank.with_weights(self._weights)


_SUMMARY = "REINFORCE for a graph policy"
AGENTS = (Agent("decima", Decima, DecimaParameters(), CHOICES, _SUMMARY, system="SparkScheduling"),)
