"""REINFORCE with input-dependent baselines.

Arrivals that no action can change make most of a return's variance. So several copies meet the
same ones, and each is measured against the mean return of its siblings from the same step on.
It may first learn to make a baseline's choices.
"""

from dataclasses import dataclass

import numpy as np
from gymnasium.vector import AutoresetMode

from cloudrudder.agents.learners.learner import ANY, Agent, Copies, Several, teacher_for
from cloudrudder.agents.learners.neural import TINY, NeuralParameters
from cloudrudder.agents.learners.policy_gradient import PolicyGradient, summed_backwards
from cloudrudder.agents.network import Array
from cloudrudder.envs.batch import LEAVE_ALONE, NEXT_EPISODE
from cloudrudder.envs.players import Player
from cloudrudder.envs.settings import Amount, Count, Positive, setting
from cloudrudder.errors import InputError, option


@dataclass(frozen=True)
class ReinforceParameters(NeuralParameters):
    copies: Copies = setting(64, "Of the environment, stepped together")
    learning_rate: Positive = setting(1e-2, "Of Adam")
    siblings: Several = setting(
        8, "Copies that meet the same inputs, and are one another's baseline"
    )
    rollout: Count = setting(1000, "An episode is cut off after so many steps")
    entropy: Amount = setting(0.0, "The weight of the entropy bonus")
    imitate: str | None = setting(None, "A baseline to imitate first")
    imitation_steps: Count = setting(200_000, "Of `steps`, for that")

    def __post_init__(self) -> None:
        require_families(self.copies, self.siblings)


def require_families(copies: int, siblings: int) -> None:
    if copies % siblings:
        raise InputError(f"{option('param')}: make copies a multiple of siblings.")


class Reinforce(PolicyGradient):
    autoreset = AutoresetMode.DISABLED
    needs_episodes = True

    def build(self) -> None:
        super().build()
        self._teacher = teacher_for(self.batch, self.parameters.imitate)

    def improve(self, steps: int) -> None:
        if self._teacher and self.steps < self.parameters.imitation_steps:
            self._imitate(self._teacher)
        else:
            self._reinforce()

    def _imitate(self, teacher: Player) -> None:
        import torch

        batch = self.batch
        if self._scale:
            self._scale.update(batch.observations)
        teacher.act()
        moves = self._encoded(batch.seen()), batch.masks, batch.choices - 1, batch.values
        likelihood, _ = self.networks.actor.judge(*map(torch.from_numpy, moves))
        torch.autograd.backward(loss := -likelihood.mean())
        self.note_losses(imitation=loss)
        self.descend()
        if batch.step():
            batch.reset(np.where(batch.terminated | batch.truncated, NEXT_EPISODE, LEAVE_ALONE))

    def _reinforce(self) -> None:
        import torch

        own, actor, batch = self.parameters, self.networks.actor, self.batch
        groups = batch.count // own.siblings
        batch.reset(np.repeat(self.first_seed + np.arange(groups), own.siblings))
        self.first_seed += groups
        moves: list[tuple[Array, ...]] = []
        rewards, playing = [], [np.ones(batch.count, bool)]
        while playing[-1].any() and len(moves) < own.rollout:
            moves.append(self.play(batch, actor, playing[-1]))
            rewards.append(batch.rewards.astype(np.float32))
            playing.append(playing[-1] & ~(batch.terminated | batch.truncated))
        is_live = torch.from_numpy(np.stack(playing))
        returns = summed_backwards(torch.from_numpy(np.stack(rewards)), own.discount * is_live[1:])
        by_group = returns.reshape(-1, groups, own.siblings)
        advantages = (by_group - by_group.mean(2, keepdim=True)).flatten(1)[is_live[:-1]]
        columns = (torch.from_numpy(np.concatenate(one)) for one in zip(*moves, strict=True))
        likelihood, entropy = actor.judge(*columns)
        gain = likelihood * advantages / (advantages.std() + TINY)
        torch.autograd.backward(-(gain + own.entropy * entropy).mean())
        self.note_losses(policy=-gain.mean(), entropy=entropy.mean())
        self.descend()


_SUMMARY = "REINFORCE with input-dependent baselines"
AGENTS = (Agent("reinforce", Reinforce, ReinforceParameters(), ANY, _SUMMARY),)
