"""What our policy-gradient agents share: an actor, its rollouts and their advantages."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cloudrudder.agents.learners.neural import TINY, CriticParameters, NeuralLearner
from cloudrudder.agents.network import CLIP, Array, Network
from cloudrudder.envs.batch import Batch

if TYPE_CHECKING:
    from torch import Tensor

    from cloudrudder.agents.learners.torch_modules import Actor, ActorAndCritic


LONGEST_GRADIENT = 0.5


@dataclass(frozen=True)
class Rollout:
    """Each tensor is by step and copy."""

    seen: "Tensor"
    masks: "Tensor"
    choices: "Tensor"
    numbers: "Tensor"
    rewards: "Tensor"
    terminated: "Tensor"
    ended: "Tensor"
    next_seen: "Tensor"
    """Where an episode ended, its last observation."""

    @property
    def moves(self) -> "tuple[Tensor, ...]":
        """As `Actor.judge` takes them."""
        return self.seen, self.masks, self.choices, self.numbers


class PolicyGradient(NeuralLearner):
    def build(self) -> None:
        import torch
        from stable_baselines3.common.running_mean_std import RunningMeanStd

        from cloudrudder.agents.learners.torch_modules import ActorAndCritic, dense

        own, seen = self.parameters, self.batch.outline.observation
        inputs, critic = sum(seen.counts) + len(seen.low), None
        if isinstance(own, CriticParameters):
            critic = dense([inputs, *own.critic_hidden, 1], own.activation, 1.0)
        self.networks = ActorAndCritic(self.new_actor(inputs), critic)
        self._optimizer = torch.optim.Adam(self.networks.parameters(), eps=1e-5, fused=True)
        self._scale = RunningMeanStd(shape=(inputs,)) if own.normalize and seen.low else None
        self._return_scale, self._returns = RunningMeanStd(), dict[int, Array]()

    def new_actor(self, inputs: int) -> "Actor":
        from cloudrudder.agents.learners.torch_modules import Actor

        own = self.parameters
        return Actor(inputs, self.batch.outline.action, own.hidden, own.activation)

    def _encoded(self, seen: Array) -> Array:
        if counts := self.batch.outline.observation.counts:
            return np.asarray(seen[:, None] == np.arange(counts[0]), np.float32)
        if self._scale is None:
            return seen
        scaled = (seen - self._scale.mean) / np.sqrt(self._scale.var + TINY)
        return np.asarray(scaled.clip(-CLIP, CLIP), np.float32)

    def _scaled_rewards(self, batch: Batch, ended: Array) -> Array:
        """Over the running deviation of the discounted return, for the critic's sake."""
        if not (self.parameters.normalize and self.networks.critic):
            return batch.rewards.astype(np.float32)
        which = self.batches.index(batch)
        returns = self._returns.get(which, 0) * self.parameters.discount + batch.rewards
        self._return_scale.update(returns)
        self._returns[which] = returns * ~ended
        scaled = batch.rewards / np.sqrt(self._return_scale.var + TINY)
        return np.asarray(scaled.clip(-CLIP, CLIP), np.float32)

    def play(self, batch: Batch, actor: "Actor", copies: Array | slice) -> tuple[Array, ...]:
        """One step of these copies. Gives what `Actor.judge` takes."""
        middle, reach = batch.outline.action.extent
        if self._scale:
            self._scale.update(batch.observations[copies])
        seen, masks = self._encoded(batch.seen()[copies]), batch.masks[copies].copy()
        choices, numbers = actor.sample(seen, masks)
        batch.choices[copies] = choices + 1
        batch.values[copies] = middle + reach * numbers.clip(-1, 1)
        batch.step()
        return seen, masks, choices, numbers

    def collect(self, batch: Batch, actor: "Actor", steps: int) -> Rollout:
        import torch

        rows = []
        for _ in range(steps):
            moves = self.play(batch, actor, slice(None))
            ended, after = batch.terminated | batch.truncated, batch.seen()
            after[ended] = batch.seen(final=True)[ended]
            outcome = self._scaled_rewards(batch, ended), batch.terminated.copy(), ended
            rows.append((*moves, *outcome, self._encoded(after)))
        return Rollout(*(torch.from_numpy(np.stack(column)) for column in zip(*rows, strict=True)))

    def advantages(self, networks: "ActorAndCritic", rollout: Rollout) -> "tuple[Tensor, Tensor]":
        """The generalised advantages and the critic's targets. A truncation bootstraps."""
        import torch

        with torch.no_grad():
            discount, values = self.parameters.discount, networks.values(rollout.seen)
            later = networks.values(rollout.next_seen) * ~rollout.terminated
        errors = rollout.rewards + discount * later - values
        advantages = summed_backwards(errors, discount * self.parameters.trace * ~rollout.ended)
        return advantages, advantages + values

    def descend(self) -> None:
        """One step along the gradients that the networks hold."""
        from torch import nn

        for part in self.networks.children():
            nn.utils.clip_grad_norm_(part.parameters(), LONGEST_GRADIENT)
        self.apply_gradients(self._optimizer)

    def network(self) -> Network:
        return self.exported([self.networks.actor], self._scale)


def summed_backwards(terms: "Tensor", kept: "Tensor") -> "Tensor":
    """Each step's term, plus `kept` times the sum at the next step."""
    sums, weights = terms.numpy().copy(), kept.numpy()
    for step in reversed(range(len(sums) - 1)):
        sums[step] += weights[step] * sums[step + 1]
    return terms.new_tensor(sums)
