"""PPO whose rollouts and updates stay in Julia. CloudRudderEnvs' `ppo` folder has the algorithm."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cloudrudder import runtime
from cloudrudder.agents.learners.actor_critic import ActorCriticParameters
from cloudrudder.agents.learners.learner import ANY, Agent, DivergenceError, Learner, Several
from cloudrudder.agents.learners.native_layers import SHARED, THREADS, Shape
from cloudrudder.agents.network import Network
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.packed import Packed
from cloudrudder.envs.settings import Count, Fraction, Positive, Whole, setting
from cloudrudder.julia.values import ask, encode
from cloudrudder.runtime.package import PPO

_LOSSES = ("policy", "entropy", "divergence", "clipped", "value")
_METHOD = ("discount", "trace", "batch_size", "epochs", "clip")


@dataclass(frozen=True)
class PpoParameters(ActorCriticParameters):
    rollout: Several = setting(128, "Steps of each copy between updates")
    trace: Fraction = setting(0.95, "λ of the generalised advantage")
    batch_size: Several = setting(256, "Steps in a gradient step")
    epochs: Count = setting(5, "Passes over each rollout")
    clip: Positive = setting(0.2, "Of the probability ratio")


@dataclass(frozen=True)
class MixedPpoParameters(PpoParameters):
    shared: bool | Whole = setting(False, SHARED)
    threads: Whole = setting(0, THREADS)


class MixedPpo(Learner):
    def build(self) -> None:
        runtime.load_package(PPO)
        own = self.parameters
        self._shape = shape = Shape.of(self.batch, own.shared)
        actor = shape.for_julia(shape.first_layers(own.hidden, self.random, 0.01), own.activation)
        critic = replace(shape, outputs=1).first_layers(own.critic_hidden, self.random, 1.0)
        self.state = Packed(
            runtime.Handle("create_ppo", encode([actor, critic, own.normalize, self.seed]))
        )
        self.rollout: runtime.Handle | None = None

    def move_to(self, batch: Batch, changes: Mapping[str, Any]) -> None:
        """Go on learning in another batch, which has been reset, and with other parameters."""
        self.batch, self.batches, self.rollout = batch, [batch], None
        self.parameters = replace(self.parameters, **changes)

    def learn(self, steps: int) -> None:
        own, batch = self.parameters, self.batch
        if self.rollout is None:
            runtime.load_package(PPO)
            plan = np.array([batch.handle.number, own.rollout])
            self.rollout = runtime.Handle("create_rollout", plan, owner=self.state.handle)
        method = {key: getattr(own, key) for key in _METHOD} | {
            "learning_rate": own.rate_at(self.progress),
            "entropy": own.entropy_at(self.progress),
        }
        rounds = math.ceil(steps / (own.rollout * batch.count))
        threads = min(own.threads, runtime.thread_count())
        plan = np.array([batch.handle.number, self.rollout.number, rounds, threads])
        arrays = plan, encode(method), (losses := np.zeros(len(_LOSSES)))
        if runtime.call_in_slices("improve_ppo", *arrays, owner=self.state.handle):
            raise DivergenceError
        self.note_losses(**dict(zip(_LOSSES, losses, strict=True)))

    def network(self) -> Network:
        layers, mean, deviation = ask("ppo_policy", owner=self.state.handle)
        scale = {"mean": mean, "deviation": deviation}
        return self._shape.network(layers, activation=self.parameters.activation, **scale)

    def __getstate__(self) -> dict[str, Any]:
        """A rollout holds nothing that the next one needs."""
        return vars(self) | {"rollout": None}


_SUMMARY = "PPO in Julia, on all threads, for any action"
AGENTS = (Agent("mixed-ppo", MixedPpo, MixedPpoParameters(), ANY, _SUMMARY),)
