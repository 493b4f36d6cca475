"""The networks that learn in Julia: their shape, their first weights, and their way back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from cloudrudder.agents.network import Network, items_of
from cloudrudder.arrays import Floats, Ints
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.items import Items
from cloudrudder.envs.task import Outline

SHARED = (
    "One network for all servers, jobs or services. A number is how many lists begin the "
    "observation, each with a value for every option"
)
THREADS = "At most. With 0, all. They never change the result"


@dataclass(frozen=True, eq=False)
class Shape:
    """A layer is a table of its weights, with a row for each output and a last column of biases."""

    outline: Outline
    shared: bool | int
    items: list[Items | None]
    """For each of the batch's variants."""
    inputs: int
    outputs: int
    rows: Ints
    owners: Ints
    """These two are as `Items.owners` gives them."""

    @classmethod
    def of(cls, batch: Batch, shared: bool | int) -> "Shape":
        each = [items_of(variant, shared) for variant in batch.task.variants]
        inputs, options = batch.outline.observation.size, batch.outline.action.size
        rows, owners = np.arange(options), np.zeros(options, np.int64)
        if items := each[0]:
            inputs = items.columns(batch.observations).shape[2]
            rows, owners = items.owners(options)
        return cls(batch.outline, shared, each, inputs, int(rows.max()) + 1, rows, owners)

    def first_layers(
        self, hidden: Sequence[int], random: np.random.Generator, last_gain: float
    ) -> list[Floats]:
        """Orthogonal weights, and biases of 0."""
        layers, widths = [], [self.inputs, *hidden, self.outputs]
        for number, (inputs, outputs) in enumerate(pairwise(widths), 2):
            tall, _ = np.linalg.qr(random.normal(size=sorted([inputs, outputs])[::-1]))
            gain = last_gain if number == len(widths) else math.sqrt(2)
            layers.append(np.pad(gain * (tall if outputs > inputs else tall.T), [(0, 0), (0, 1)]))
        return layers

    def for_julia(self, layers: list[Floats], activation: str) -> list[Any]:
        """The arguments of `actor_and_wirings`."""
        wirings = [self._wiring(items) for items in self.items]
        return [layers, activation, self.rows + 1, self.owners + 1, wirings]

    def _wiring(self, items: Items | None) -> dict[str, Any]:
        """The fields of Julia's `Wiring`. A plain network has one item, which owns nothing."""
        none, seen = np.zeros((1, 0), np.int64), self.outline.observation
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
            "is_table": items.is_table,
        }

    def network(self, layers: Sequence[Floats], **more: Any) -> Network:
        """`more` are further fields of `Network`."""
        return Network(
            self.outline.observation,
            self.outline.action,
            tuple(layer[:, :-1].T.astype(np.float32) for layer in layers),
            tuple(layer[:, -1].astype(np.float32) for layer in layers),
            shared=self.shared,
            items=self.items[0],
            **more,
        )


def joined(layers: Sequence[Floats]) -> Floats:
    """All weights as one list, in the order of Julia's `play_members!`."""
    return np.concatenate([layer.ravel("F") for layer in layers])


def parted(weights: Floats, like: Sequence[Floats]) -> list[Floats]:
    parts = np.split(weights, np.cumsum([layer.size for layer in like])[:-1])
    return [part.reshape(one.shape, order="F") for part, one in zip(parts, like, strict=True)]
