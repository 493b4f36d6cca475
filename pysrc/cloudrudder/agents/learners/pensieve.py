"""Pensieve's policy network: a layer of its own for each input, and then shared layers."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from cloudrudder.agents.learners.actor_critic import A3c, A3cParameters
from cloudrudder.agents.learners.learner import ONE_CHOICE, Agent, Widths
from cloudrudder.agents.learners.neural import TINY
from cloudrudder.agents.learners.policy_gradient import PolicyGradient
from cloudrudder.agents.learners.ppo import PpoParameters
from cloudrudder.agents.network import Network
from cloudrudder.envs.settings import setting
from cloudrudder.envs.systems.video_streaming import HISTORY

if TYPE_CHECKING:
    from cloudrudder.agents.learners.torch_modules import Actor


@dataclass(frozen=True)
class _Shape:
    filters: Annotated[int, Meta(ge=1, le=1000)] = setting(16, "For each input. Published: 128")
    hidden: Widths = setting((128,), "The policy's layers after those")


@dataclass(frozen=True)
class PensieveParameters(_Shape, PpoParameters):
    pass


@dataclass(frozen=True)
class PensieveA3cParameters(_Shape, A3cParameters):
    pass


class _Branched(PolicyGradient):
    def new_actor(self, inputs: int) -> "Actor":
        from torch import nn

        from cloudrudder.agents.learners.torch_modules import ACTIVATIONS, Branches

        (bitrates,), own = self.batch.outline.action.counts, self.parameters
        branches = Branches([1, 1, HISTORY, HISTORY, bitrates, 1], own.filters)
        actor = super().new_actor(branches.outputs)
        actor.layers = nn.Sequential(branches, ACTIVATIONS[own.activation](), *actor.layers)
        return actor

    def network(self) -> Network:
        from cloudrudder.agents.learners.torch_modules import Branches

        branches, *shared = self.networks.actor.layers
        assert isinstance(branches, Branches)
        return self.exported([branches.as_dense(), *shared], self._scale)


class ByPpo(_Branched):
    """In torch, since the native PPO has no convolutions."""

    def improve(self, steps: int) -> None:
        import torch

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
                miss = 0.5 * (networks.values(moves[0][part]) - targets[part]) ** 2
                (miss - gain - own.entropy_at(self.progress) * entropy).mean().backward()
                self.note_losses(policy=-gain.mean(), entropy=entropy.mean(), value=miss.mean())
                self.descend()


class ByA3c(_Branched, A3c):
    pass


_SHARED: dict[str, Any] = {
    "steps": 5_000_000,
    "discount": 0.95,
    "learning_rate": 2e-3,
    "activation": "relu",
    "critic_hidden": (128, 128),
    "entropy": 0.03,
    "final_entropy": 0.0,
}
_BY_PPO = replace(
    PensieveParameters(copies=256, rollout=47, batch_size=1024, epochs=2, **_SHARED),
    discount=0.99,
    entropy=0.01,
)
_BY_A3C = PensieveA3cParameters(copies=128, workers=2, **_SHARED)
_ENV = "VideoStreaming"
AGENTS = (
    Agent("pensieve", ByPpo, _BY_PPO, ONE_CHOICE, "Pensieve's network, by PPO", system=_ENV),
    Agent("pensieve-a3c", ByA3c, _BY_A3C, ONE_CHOICE, "Pensieve's network, by A3C", system=_ENV),
)
