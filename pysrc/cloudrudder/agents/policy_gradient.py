"""What our policy-gradient agents share: an actor, its rollouts and their advantages."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import Tensor, nn

from cloudrudder.agents.actor import Actor, dense
from cloudrudder.agents.network import CLIP, Array, Network
from cloudrudder.agents.neural import TINY, NeuralLearner
from cloudrudder.agents.parameters import WithCritic
from cloudrudder.envs.batch import Batch

LONGEST_GRADIENT = 0.5


@dataclass(frozen=True)
class Rollout:
    """Each tensor is by step and copy."""

    seen: Tensor
    masks: Tensor
    choices: Tensor
    numbers: Tensor
    rewards: Tensor
    terminated: Tensor
    ended: Tensor
    next_seen: Tensor
    """Where an episode ended, its last observation."""

    @property
    def moves(self) -> tuple[Tensor, ...]:
        """As `Actor.judge` takes them."""
        return self.seen, self.masks, self.choices, self.numbers


class Networks(nn.Module):
    def __init__(self, actor: Actor, critic: nn.Module | None) -> None:
        super().__init__()
        self.actor, self.critic = actor, critic

    def values(self, seen: Tensor) -> Tensor:
        assert self.critic
        values: Tensor = self.critic(seen)[..., 0]
        return values


class PolicyGradient(NeuralLearner):
    def build(self) -> None:
        own, seen = self.parameters, self.batch.outline.observation
        inputs, critic = sum(seen.counts) + len(seen.low), None
        if isinstance(own, WithCritic):
            critic = dense([inputs, *own.critic_hidden, 1], own.activation, 1.0)
        self.networks = Networks(self.new_actor(inputs), critic)
        self._optimizer = torch.optim.Adam(self.networks.parameters(), eps=1e-5, fused=True)
        self._scale = RunningMeanStd(shape=(inputs,)) if own.normalize and seen.low else None
        self._return_scale, self._returns = RunningMeanStd(), dict[int, Array]()

    def new_actor(self, inputs: int) -> Actor:
        own = self.parameters
        return Actor(inputs, self.batch.outline.action, own.hidden, own.activation)

    def move_to(self, batch: Batch, changes: Mapping[str, Any]) -> None:
        """Go on learning in another batch, which has been reset, and with other parameters."""
        self.batch, self.batches, self._returns = batch, [batch], {}
        self.parameters = replace(self.parameters, **changes)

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

    def play(self, batch: Batch, actor: Actor, copies: Array | slice) -> tuple[Array, ...]:
        """One step of these copies. Gives what `Actor.judge` takes."""
        middle, reach = batch.outline.action.extent
        if self._scale:
            self._scale.update(batch.observations[copies])
        seen, masks = self._encoded(batch.seen()[copies]), batch.masks[copies].copy()
        choices, numbers = (
            one.numpy() for one in actor.sample(*map(torch.from_numpy, (seen, masks)))
        )
        batch.choices[copies] = choices + 1
        batch.values[copies] = middle + reach * numbers.clip(-1, 1)
        batch.step()
        return seen, masks, choices, numbers

    def collect(self, batch: Batch, actor: Actor, steps: int) -> Rollout:
        rows = []
        for _ in range(steps):
            moves = self.play(batch, actor, slice(None))
            ended, after = batch.terminated | batch.truncated, batch.seen()
            after[ended] = batch.seen(final=True)[ended]
            outcome = self._scaled_rewards(batch, ended), batch.terminated.copy(), ended
            rows.append((*moves, *outcome, self._encoded(after)))
        return Rollout(*(torch.from_numpy(np.stack(column)) for column in zip(*rows, strict=True)))

    @torch.no_grad()
    def advantages(self, networks: Networks, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The generalised advantages and the critic's targets. A truncation bootstraps."""
        discount, values = self.parameters.discount, networks.values(rollout.seen)
        later = networks.values(rollout.next_seen) * ~rollout.terminated
        errors = rollout.rewards + discount * later - values
        advantages = summed_backwards(errors, discount * self.parameters.trace * ~rollout.ended)
        return advantages, advantages + values

    def descend(self) -> None:
        """One step along the gradients that the networks hold."""
        for part in self.networks.children():
            nn.utils.clip_grad_norm_(part.parameters(), LONGEST_GRADIENT)
        for group in self._optimizer.param_groups:
            group["lr"] = self.parameters.rate_at(self.progress)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def network(self) -> Network:
        return self.exported([self.networks.actor], self._scale)


def summed_backwards(terms: Tensor, kept: Tensor) -> Tensor:
    """Each step's term, plus `kept` times the sum at the next step."""
    sums, weights = terms.numpy().copy(), kept.numpy()
    for step in reversed(range(len(sums) - 1)):
        sums[step] += weights[step] * sums[step + 1]
    return torch.from_numpy(sums)
