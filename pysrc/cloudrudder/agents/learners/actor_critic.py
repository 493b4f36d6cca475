"""Advantage actor-critic over a few steps, by one worker or by several that do not wait."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from cloudrudder.agents.learners.learner import ANY, Agent
from cloudrudder.agents.learners.neural import CriticParameters
from cloudrudder.agents.learners.policy_gradient import PolicyGradient
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.settings import Amount, Count, Fraction, setting

if TYPE_CHECKING:
    from cloudrudder.agents.learners.torch_modules import ActorAndCritic


@dataclass(frozen=True)
class ActorCriticParameters(CriticParameters):
    rollout: Count = setting(8, "Steps of each copy between updates")
    trace: Fraction = setting(1.0, "λ of the generalised advantage")
    entropy: Amount = setting(0.0, "The weight of the entropy bonus")
    final_entropy: Amount | None = setting(None, "That it falls to by four fifths of the run")

    def entropy_at(self, progress: float) -> float:
        final = self.entropy if self.final_entropy is None else self.final_entropy
        return final + (self.entropy - final) * max(1 - progress / 0.8, 0)


@dataclass(frozen=True)
class A3cParameters(ActorCriticParameters):
    workers: Annotated[int, Meta(ge=1, le=256)] = setting(
        4, "Threads, each with `copies` of its own"
    )


class ActorCritic(PolicyGradient):
    def improve(self, steps: int) -> None:
        self.find_gradients(self.networks, self.batch)
        self.descend()

    def find_gradients(self, networks: "ActorAndCritic", batch: Batch) -> None:
        rollout = self.collect(batch, networks.actor, self.parameters.rollout)
        advantages, targets = self.advantages(networks, rollout)
        likelihood, entropy = networks.actor.judge(*rollout.moves)
        error = networks.values(rollout.seen) - targets
        bonus = self.parameters.entropy_at(self.progress) * entropy
        loss = 0.5 * error**2 - likelihood * advantages - bonus
        loss.mean().backward()
        gain = (likelihood * advantages).mean()
        self.note_losses(policy=-gain, entropy=entropy.mean(), value=0.5 * (error**2).mean())


class A3c(ActorCritic):
    """Each worker plays with its own copy of the networks, and applies gradients that are by then
    a little stale. The order of the threads decides how, so runs do not repeat exactly."""

    needs_episodes = True

    def build(self) -> None:
        super().build()
        for worker in range(1, self.parameters.workers):
            self.batches.append(batch := self.batch.twin())
            batch.reset(self.first_seed + worker * batch.count + np.arange(batch.count))

    def improve(self, steps: int) -> None:
        goal, lock, stop = self.steps + steps, threading.Lock(), threading.Event()

        def work(batch: Batch) -> None:
            with lock:
                own = copy.deepcopy(self.networks)
            while self.steps < goal and not stop.is_set():
                self.find_gradients(own, batch)
                with lock:
                    for shared, local in zip(
                        self.networks.parameters(), own.parameters(), strict=True
                    ):
                        shared.grad, local.grad = local.grad, None
                    self.descend()
                    own.load_state_dict(self.networks.state_dict())

        with ThreadPoolExecutor(len(self.batches)) as pool:
            try:
                list(pool.map(work, self.batches))
            finally:
                stop.set()


AGENTS = (
    Agent("actor-critic", ActorCritic, ActorCriticParameters(), ANY, "Advantage actor-critic"),
    Agent("a3c", A3c, A3cParameters(), ANY, "Asynchronous advantage actor-critic"),
)
