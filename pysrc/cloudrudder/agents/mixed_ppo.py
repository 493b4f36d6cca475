"""PPO with one clipped ratio for the whole action, be it choices, numbers or both."""

import torch

from cloudrudder.agents.neural import TINY
from cloudrudder.agents.policy_gradient import PolicyGradient
from cloudrudder.errors import InputError


class Ppo(PolicyGradient):
    def improve(self, steps: int) -> None:
        own, networks = self.parameters, self.networks
        rollout = self.collect(self.batch, networks.actor, own.rollout)
        advantages, targets = (one.flatten() for one in self.advantages(networks, rollout))
        advantages = (advantages - advantages.mean()) / (advantages.std() + TINY)
        moves = [one.flatten(0, 1) for one in rollout.moves]
        with torch.no_grad():
            before, _ = networks.actor.judge(*moves)
        for _ in range(own.epochs):
            for part in torch.split(torch.randperm(len(targets)), own.batch_size):
                likelihood, entropy = networks.actor.judge(*(one[part] for one in moves))
                ratio = (likelihood - before[part]).exp()
                clipped = ratio.clamp(1 - own.clip, 1 + own.clip)
                gain = torch.minimum(ratio * advantages[part], clipped * advantages[part])
                error = networks.values(moves[0][part]) - targets[part]
                torch.autograd.backward(
                    (0.5 * error**2 - gain - own.entropy_at(self.progress) * entropy).mean()
                )
                self.descend()


class MixedPpo(Ppo):
    def build(self) -> None:
        super().build()
        if not (lists := self.parameters.shared):
            return
        counts, seen = self.batch.outline.action.counts, self.batch.outline.observation
        if len(counts) != 1 or lists * counts[0] > len(seen.low):
            raise InputError(
                f"mixed-ppo, shared: it needs one choice, and {lists} observed numbers for each of "
                "its options. Lower it."
            )
        weights, _ = self.networks.actor.layers.parameters()
        torch.nn.init.zeros_(weights[: counts[0]])

    def descend(self) -> None:
        if self.parameters.shared:
            self._share_gradients(self.batch.outline.action.counts[0], self.parameters.shared)
        super().descend()

    def _share_gradients(self, options: int, lists: int) -> None:
        """An option is scored by its own numbers alone. Like gradients keep the weights alike."""
        gradients = [one.grad for one in self.networks.actor.layers.parameters()]
        weights, biases = (one[:options] for one in gradients if one is not None)
        diagonals = [weights.diagonal(number * options) for number in range(lists)]
        means = [one.mean() for one in diagonals]
        weights.zero_()
        biases.zero_()
        for diagonal, mean in zip(diagonals, means, strict=True):
            diagonal.fill_(mean)
