"""What the agents on torch share."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import nn

from cloudrudder.agents.learner import Learner
from cloudrudder.agents.network import Array, Network
from cloudrudder.envs.batch import Batch

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
TINY = 1e-8


class NeuralLearner(Learner):
    """A subclass builds its networks in `build`, and takes one round of learning in `improve`."""

    def __init__(self, batch: Batch, parameters: Any, seed: int) -> None:
        super().__init__(batch, parameters, seed)
        self._generators = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
        )
        with self._own_globals():
            self.build()

    def build(self) -> None:
        raise NotImplementedError

    def improve(self, steps: int) -> None:
        """`steps` are left of this stretch."""
        raise NotImplementedError

    def learn(self, steps: int) -> None:
        goal = self.steps + steps
        with self._own_globals():
            while (left := goal - self.steps) > 0:
                self.improve(left)

    @contextmanager
    def _own_globals(self) -> Iterator[None]:
        """Stable-Baselines3 draws from the global generators, which are the caller's."""
        theirs, threads = _swap_generators(self._generators), torch.get_num_threads()
        checks = torch.distributions.Distribution._validate_args
        # Networks this small are slower on several threads, and would differ by their number.
        torch.set_num_threads(1)
        torch.distributions.Distribution.set_default_validate_args(False)
        try:
            yield
        finally:
            self._generators = _swap_generators(theirs)
            torch.set_num_threads(threads)
            torch.distributions.Distribution.set_default_validate_args(checks)

    @staticmethod
    def layers_of(modules: Iterable[nn.Module]) -> tuple[list[Array], list[Array]]:
        """The weights and the biases of the dense layers among these modules, in their order."""
        layers = [
            one for module in modules for one in module.modules() if isinstance(one, nn.Linear)
        ]
        return [_copied(one.weight.T) for one in layers], [_copied(one.bias) for one in layers]

    def exported(
        self, modules: Iterable[nn.Module], scale: RunningMeanStd | None, *, squashes: bool = False
    ) -> Network:
        weights, biases = self.layers_of(modules)
        return Network(
            self.batch.outline.observation,
            self.batch.outline.action,
            tuple(weights),
            tuple(biases),
            self.parameters.activation,
            squashes,
            scale.mean.copy() if scale else None,
            np.sqrt(scale.var + TINY) if scale else None,
        )


def _copied(tensor: torch.Tensor) -> Array:
    return tensor.detach().numpy().copy()


def _swap_generators(states: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    before = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])
    return before
