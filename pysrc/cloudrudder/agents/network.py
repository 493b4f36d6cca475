"""What a policy comes down to: dense layers from an observation to its best action, or a network
of another shape, which runs in Julia."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrudder import runtime
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.items import Items, in_lists, in_rows
from cloudrudder.envs.players import NativePlayer, Player
from cloudrudder.envs.spaces import Layout
from cloudrudder.envs.task import Task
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

    With `items`, each of them goes through the layers. An output is then one item's, or their mean.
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
    shared: bool | int = False
    """As for `items_of`."""
    items: Items | None = None

    def __post_init__(self) -> None:
        width, outputs = self.observation.size, self.action.size
        if self.items:
            width = self.items.columns(np.zeros((1, width))).shape[2]
            outputs = self.items.owners(outputs)[0].max() + 1
        shapes = [None if one is None else one.shape for one in (self.mean, self.deviation)]
        fits = shapes in ([None, None], [(width,), (width,)]) and self.activation in ACTIVATIONS
        for weight, bias in zip(self.weights, self.biases, strict=True):
            fits &= bias.ndim == 1 and weight.shape == (width, len(bias))
            width = len(bias)
        if not (fits and self.weights and width == outputs):
            raise ValueError("its layers do not fit together")

    @property
    def arrays(self) -> list[Array]:
        scale = [one for one in (self.mean, self.deviation) if one is not None]
        return [*self.weights, *self.biases, *scale]

    def for_task(self, task: Task) -> "Network | None":
        """None if it does not fit. One that shares its weights fits any number of items."""
        seen, chosen = task.outline.observation, task.outline.action
        if not self.shared:
            return self if self.observation.joined_with(seen) and self.action == chosen else None
        try:
            items = items_of(task.variants[0], self.shared)
            resized = replace(self, observation=seen, action=chosen, items=items)
        except (InputError, ValueError):
            return None
        return resized if chosen.kind == self.action.kind else None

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
            if self.items:
                observations = self.items.columns(observations)
            if self.mean is not None:
                observations = np.clip((observations - self.mean) / self.deviation, -CLIP, CLIP)
            signal = observations @ self.weights[0] + self.biases[0]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            signal = ACTIVATIONS[self.activation](signal) @ weight + bias
        if not self.items:
            return np.asarray(signal)
        rows, owners = self.items.owners(self.action.size)
        return np.concatenate([signal, signal.mean(axis=1, keepdims=True)], 1)[:, owners, rows]

    def actions(self, observations: Array, masks: Array | None) -> tuple[Array, Array]:
        """The choices, from 0, and the numbers."""
        outputs, counts = self.outputs(observations), self.action.counts
        scores, numbers = outputs[:, : sum(counts)], outputs[:, sum(counts) :]
        choices = self.action.best_choices(scores, masks)
        middle, reach = self.action.extent
        bounded = np.tanh(numbers) if self.squashes else np.minimum(np.maximum(numbers, -1), 1)
        return choices, middle + reach * bounded


def items_of(task: Task, shared: bool | int) -> Items | None:
    """With `True` the system's own. A number is how many lists by option begin the observation."""
    if not shared:
        return None
    if shared is True and (owners := task.settings.feature_owners()) is not None:
        rows = in_rows(len(owners), task.outline.observation.width // len(owners))
        return Items(rows, owners, is_table=True)
    if shared is True:
        if (items := task.settings.like_parts()) is None:
            raise InputError(
                f"shared: this {task.system.name} names no servers, jobs or services to share "
                "over. Leave it out, or give the number of lists that begin the observation."
            )
        return items
    counts, seen = task.outline.action.counts, task.outline.observation
    if len(counts) != 1 or shared * counts[0] > len(seen.low):
        raise InputError(
            f"shared: it needs one choice, and {shared} observed numbers for each of its options. "
            "Lower it."
        )
    return Items(in_lists(counts[0], shared), in_lists(counts[0], 1))


class _NetworkPlayer(Player):
    """The items of a shared network may differ by episode, in their constants and links."""

    def __init__(self, batch: Batch, network: Network) -> None:
        super().__init__(batch)
        self._network, self._variants = network, np.empty(0, np.int64)
        self._groups: list[tuple[Network, Any]] = [(network, slice(None))]

    def _regroup(self) -> None:
        batch, groups = self.batch, dict[bytes, tuple[Network, list[int]]]()
        by_task = dict[Task, list[int]]()
        for copy in range(batch.count):
            by_task.setdefault(batch.episode_task(copy), []).append(copy)
        for task, copies in by_task.items():
            items = items_of(task, self._network.shared)
            if (key := pickle.dumps(items)) not in groups:
                groups[key] = replace(self._network, items=items), []
            groups[key][1].extend(copies)
        self._groups, self._variants = list(groups.values()), batch.variants.copy()

    def act(self) -> None:
        batch, seen = self.batch, self.batch.seen()
        is_mixed = (items := self._network.items) and not items.is_table and batch.task.varied
        if is_mixed and not np.array_equal(self._variants, batch.variants):
            self._regroup()
        for network, copies in self._groups:
            masks = batch.masks[copies] if batch.outline.has_masks else None
            choices, batch.values[copies] = network.actions(seen[copies], masks)
            batch.choices[copies] = choices + 1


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

    def for_task(self, task: Task) -> "NativeNetwork":
        return self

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
