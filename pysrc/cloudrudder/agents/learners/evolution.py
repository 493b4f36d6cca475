"""CMA-ES over the weights of a small network. Its members play in Julia, on the same episodes.

It needs no critic, no discount and no exploring, so it suits systems where a choice pays off
hundreds of steps later. What it scores is the very policy that it gives. It may first imitate a
baseline.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec import Meta

from cloudrudder import runtime
from cloudrudder.agents.learners.imitation import imitated
from cloudrudder.agents.learners.learner import ANY, Agent, Learner, Parameters, Widths
from cloudrudder.agents.learners.native_layers import SHARED, THREADS, Shape, joined, parted
from cloudrudder.agents.learners.neural import Activation
from cloudrudder.agents.network import Network
from cloudrudder.arrays import Floats
from cloudrudder.envs.packed import Packed
from cloudrudder.envs.settings import Count, Fraction, Positive, Whole, setting
from cloudrudder.errors import InputError
from cloudrudder.julia.values import encode
from cloudrudder.runtime.package import PPO

_MOST_WEIGHTS = 2000
_AVERAGED = 0.2
"""The last part of the generations, whose means make the policy. Each alone is led by its luck."""


@dataclass(frozen=True)
class EvolutionParameters(Parameters):
    steps: Count = setting(10_000_000, "To train for, summed over the copies")
    population: Annotated[int, Meta(ge=4, le=1000)] = setting(24, "Networks in a generation")
    episodes: Annotated[int, Meta(ge=1, le=1000)] = setting(4, "That each of them plays")
    hidden: Widths = setting((4,), "The policy's layers")
    activation: Activation = setting("relu", "Between layers")
    spread: Positive = setting(0.3, "The first deviation of the weights")
    relative: Fraction = setting(
        0.0,
        "A return is divided by this power of its median size. With 1, all episodes count alike",
    )
    imitate: str | None = setting(None, "A baseline to imitate first, such as hpa:target=0.6")
    shared: bool | Whole = setting(False, SHARED)
    threads: Whole = setting(0, THREADS)

    @property
    def copies(self) -> int:
        return self.population * self.episodes


class Evolution(Learner):
    autoreset = AutoresetMode.DISABLED
    needs_episodes = True

    def build(self) -> None:
        from cmaes import CMA

        runtime.load_package(PPO)
        own = self.parameters
        self._shape = shape = Shape.of(self.batch, own.shared)
        self._first = layers = shape.first_layers(own.hidden, self.random, 0.01)
        weights = joined(layers)
        if len(weights) > _MOST_WEIGHTS:
            raise InputError(
                f"evolution: {len(weights):,} weights are more than its {_MOST_WEIGHTS:,}. "
                "Use smaller hidden layers, observe=features with shared=true, or mixed-ppo."
            )
        if own.imitate:
            weights = imitated(
                shape, layers, own.activation, self.batch.task, own.imitate, self.seed
            )
        request = encode(shape.for_julia(layers, own.activation))
        self._population = Packed(runtime.Handle("create_population", request))
        self._search = CMA(weights, own.spread, population_size=own.population)
        self._means = [weights]

    def learn(self, steps: int) -> None:
        goal = self.steps + steps
        while self.steps < goal:
            # Its generator is not pickled with it.
            self._search.reseed_rng(int(self.random.integers(2**32)))
            members = np.array([self._search.ask() for _ in range(self.parameters.population)])
            self._search.tell(list(zip(members, -self._fitness(members), strict=True)))
            self._means.append(self._search.mean.copy())
            self.note_losses(spread=members.std(axis=0).mean())

    def _fitness(self, members: Floats) -> Floats:
        own, batch = self.parameters, self.batch
        runtime.load_package(PPO)
        batch.reset(np.tile(self.first_seed + np.arange(own.episodes), len(members)))
        self.first_seed += own.episodes
        plan = [batch.handle.number, len(members), min(own.threads, runtime.thread_count())]
        arrays = np.array(plan), members.ravel()
        runtime.call_in_slices("play_population", *arrays, owner=self._population.handle)
        returns = batch.outcomes[:, 0].reshape(len(members), -1)
        sizes = (np.median(np.abs(returns), axis=0) + 1e-12) ** own.relative
        return np.asarray((returns / sizes).mean(axis=1))

    def network(self) -> Network:
        weights = np.mean(self._means[int((1 - _AVERAGED) * len(self._means)) :], axis=0)
        layers = parted(weights, self._first)
        return self._shape.network(layers, activation=self.parameters.activation)


_SUMMARY = "CMA-ES for a small network, whose members play in Julia"
AGENTS = (Agent("evolution", Evolution, EvolutionParameters(), ANY, _SUMMARY),)
