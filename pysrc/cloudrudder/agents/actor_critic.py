"""Advantage actor-critic over a few steps, by one worker or by several that do not wait."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from cloudrudder.agents.policy_gradient import Networks, PolicyGradient
from cloudrudder.envs.batch import Batch


class ActorCritic(PolicyGradient):
    def improve(self, steps: int) -> None:
        self.find_gradients(self.networks, self.batch)
        self.descend()

    def find_gradients(self, networks: Networks, batch: Batch) -> None:
        rollout = self.collect(batch, networks.actor, self.parameters.rollout)
        advantages, targets = self.advantages(networks, rollout)
        likelihood, entropy = networks.actor.judge(*rollout.moves)
        error = networks.values(rollout.seen) - targets
        bonus = self.parameters.entropy_at(self.progress) * entropy
        loss = 0.5 * error**2 - likelihood * advantages - bonus
        torch.autograd.backward(loss.mean())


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
