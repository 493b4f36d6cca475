"""What a policy comes down to: dense layers from an observation to its best action, or a network
of another shape, which runs in Julia."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrudder import runtime
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import NativePlayer, Player
from cloudrudder.envs.spaces import Layout
from cloudrudder.envs.task import Outline
from cloudrudder.errors import InputError
from cloudrudder.julia.values import encode
from cloudrudder.runtime.package import FAMILIES

Array = NDArray[Any]
CLIP = 10.0
"""Of a normalised observation."""
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
}


@dataclass(frozen=True, eq=False)
class Network:
    """A discrete observation is one-hot, so a table is a network of one layer.

    The outputs are a score for each option and then the action's numbers. Those are clipped to
    -1..1, or if `squashes` taken through tanh, and then stretched to their bounds.
    """

    observation: Layout
    action: Layout
    weights: tuple[Array, ...]
    """Each has a row per input."""
    biases: tuple[Array, ...]
    activation: str = "tanh"
    squashes: bool = False
    mean: Array | None = None
    deviation: Array | None = None

    def __post_init__(self) -> None:
        width = sum(self.observation.counts) + len(self.observation.low)
        shapes = [None if one is None else one.shape for one in (self.mean, self.deviation)]
        fits = shapes in ([None, None], [(width,), (width,)]) and self.activation in ACTIVATIONS
        for weight, bias in zip(self.weights, self.biases, strict=True):
            fits &= bias.ndim == 1 and weight.shape == (width, len(bias))
            width = len(bias)
        if not (fits and self.weights and width == sum(self.action.counts) + len(self.action.low)):
            raise ValueError("its layers do not fit together")

    @property
    def arrays(self) -> list[Array]:
        scale = [one for one in (self.mean, self.deviation) if one is not None]
        return [*self.weights, *self.biases, *scale]

    def fits(self, outline: Outline) -> bool:
        sizes = [(one.counts, one.width) for one in (self.observation, outline.observation)]
        return sizes[0] == sizes[1] and self.action == outline.action

    def player(self, batch: Batch) -> Player:
        return _NetworkPlayer(batch, self)

    def as_layers(self) -> dict[str, Array]:
        """The widths and the weights, as `layers.jl` has them."""
        parts = [
            part.ravel() for pair in zip(self.weights, self.biases, strict=True) for part in pair
        ]
        widths = [len(self.weights[0]), *map(len, self.biases)]
        return {"widths": np.array(widths), "weights": np.concatenate(parts)}

    def outputs(self, observations: Array) -> Array:
        """A row for each row of observations. Discrete ones count from 0."""
        if self.observation.counts:
            signal = self.weights[0][observations] + self.biases[0]
        else:
            if self.mean is not None:
                observations = np.clip((observations - self.mean) / self.deviation, -CLIP, CLIP)
            signal = observations @ self.weights[0] + self.biases[0]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            signal = ACTIVATIONS[self.activation](signal) @ weight + bias
        return np.asarray(signal)

    def actions(self, observations: Array, masks: Array | None) -> tuple[Array, Array]:
        """The choices, from 0, and the numbers."""
        outputs, counts = self.outputs(observations), self.action.counts
        scores, numbers = outputs[:, : sum(counts)], outputs[:, sum(counts) :]
        if masks is not None and counts:
            scores = np.where(masks, scores, -np.inf)
        choices, first = np.empty((len(outputs), len(counts)), np.int64), 0
        for column, count in enumerate(counts):
            choices[:, column] = scores[:, first : (first := first + count)].argmax(axis=1)
        middle, reach = self.action.extent
        bounded = np.tanh(numbers) if self.squashes else np.minimum(np.maximum(numbers, -1), 1)
        return choices, middle + reach * bounded


class _NetworkPlayer(Player):
    def __init__(self, batch: Batch, network: Network) -> None:
        super().__init__(batch)
        self._network = network

    def act(self) -> None:
        batch = self.batch
        masks = batch.masks if batch.outline.has_masks else None
        choices, batch.values[:] = self._network.actions(batch.seen(), masks)
        batch.choices[:] = choices + 1


@dataclass(frozen=True, eq=False)
class NativeNetwork:
    """`kind` is an `Observer` in Julia, and `options` its keywords. It suits spaces of any size."""

    observation: Layout
    action: Layout
    kind: str
    options: Mapping[str, Any]

    @property
    def arrays(self) -> list[Array]:
        return [np.asarray(one) for one in self.options.values()]

    def fits(self, outline: Outline) -> bool:
        return True

    def with_weights(self, weights: Array) -> "NativeNetwork":
        return replace(self, options={**self.options, "weights": weights})

    def built(self) -> runtime.Handle:
        runtime.load_package(FAMILIES["spark"])  # of the only native network
        return runtime.Handle("create_observer", encode([self.kind, self.options]))

    def player(self, batch: Batch) -> Player:
        return NativePlayer(batch, self.kind, self.options)

    def outputs(self, observations: Array) -> Array:
        raise InputError("This policy scores one choice after another. Call it for its action.")

    def actions(self, observations: Array, masks: Array | None) -> tuple[Array, Array]:
        if masks is None:
            raise InputError("This policy needs the action_mask too. It is in `info`.")
        choices = np.zeros((len(observations), len(self.action.counts)), np.int64)
        seen, allowed = np.ascontiguousarray(observations, np.float32), masks.astype(np.uint8, "C")
        self.built().call("observer_choices", np.array(self.action.counts), seen, allowed, choices)
        return choices - 1, np.empty((len(choices), 0))
