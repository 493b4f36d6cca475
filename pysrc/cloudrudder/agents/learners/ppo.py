"""PPO whose rollouts and updates stay in Julia. CloudRudderEnvs' `ppo` folder has the algorithm."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from cloudrudder import runtime
from cloudrudder.agents.learners.actor_critic import ActorCriticParameters
from cloudrudder.agents.learners.learner import ANY, Agent, DivergenceError, Learner, Several
from cloudrudder.agents.network import Network, items_of
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.items import Items
from cloudrudder.envs.packed import Packed
from cloudrudder.envs.settings import Count, Fraction, Positive, Whole, setting
from cloudrudder.envs.spaces import Layout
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
    shared: bool | Whole = setting(
        False,
        "One network for all servers, jobs or services. A number is how many lists begin the "
        "observation, each with a value for every option",
    )
    threads: Whole = setting(0, "At most. With 0, all. They never change the result")


class MixedPpo(Learner):
    def build(self) -> None:
        runtime.load_package(PPO)
        own, outline = self.parameters, self.batch.outline
        each = [items_of(variant, own.shared) for variant in self.batch.task.variants]
        self._items, inputs, options = each[0], outline.observation.size, outline.action.size
        rows, owners = np.arange(options), np.zeros(options, np.int64)
        if self._items:
            inputs = self._items.columns(self.batch.observations).shape[2]
            rows, owners = self._items.owners(options)
        request = [
            self._first_layers([inputs, *own.hidden, rows.max() + 1], 0.01),
            self._first_layers([inputs, *own.critic_hidden, 1], 1.0),
            own.activation,
            rows + 1,
            owners + 1,
            [_wiring(items, outline.observation) for items in each],
            own.normalize,
            self.seed,
        ]
        self.state = Packed(runtime.Handle("create_ppo", encode(request)))
        self.rollout: runtime.Handle | None = None

    def _first_layers(self, widths: Sequence[int], last_gain: float) -> list[Floats]:
        """Orthogonal weights, and then a column of biases that are 0."""
        layers = []
        for number, (inputs, outputs) in enumerate(pairwise(widths), 2):
            tall, _ = np.linalg.qr(self.random.normal(size=sorted([inputs, outputs])[::-1]))
            gain = last_gain if number == len(widths) else math.sqrt(2)
            layers.append(np.pad(gain * (tall if outputs > inputs else tall.T), [(0, 0), (0, 1)]))
        return layers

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
        return self.as_network(
            (layer[:, :-1].T.astype(np.float32) for layer in layers),
            (layer[:, -1].astype(np.float32) for layer in layers),
            activation=self.parameters.activation,
            mean=mean,
            deviation=deviation,
            shared=self.parameters.shared,
            items=self._items,
        )

    def __getstate__(self) -> dict[str, Any]:
        """A rollout holds nothing that the next one needs."""
        return vars(self) | {"rollout": None}


def _wiring(items: Items | None, seen: Layout) -> dict[str, Any]:
    """The fields of Julia's `Wiring`. A plain network has one item, which owns nothing."""
    none = np.zeros((1, 0), np.int64)
    items = items or Items(none, none)
    return {
        "own": items.seen.T + 1,
        "links": np.zeros((2, 0), np.int64) if items.links is None else items.links.T + 1,
        "has_links": items.links is not None,
        "common": items.common(len(seen.low)) + 1,
        "constants": np.zeros((0, len(items.seen)))
        if items.constants is None
        else items.constants.T,
        "states": sum(seen.counts),
    }


_SUMMARY = "PPO in Julia, on all threads, for any action"
AGENTS = (Agent("mixed-ppo", MixedPpo, MixedPpoParameters(), ANY, _SUMMARY),)
