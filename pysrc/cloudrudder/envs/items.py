"""The like parts of a system, such as its servers, over which a network can share its weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrudder.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Items:
    """Each table has a row for each item. What is no item's own is common to all."""

    seen: Ints
    """Positions in the observation."""
    chosen: Ints
    """Positions among the action's options and then its numbers."""
    constants: Floats | None = None
    """What tells the items apart, and is not observed."""
    links: Ints | None = None
    """Rows of an item and one that it sends work to."""
    is_table: bool = False
    """Whether the observation has a row for each item, which is all that the item sees."""

    def common(self, width: int) -> Ints:
        return np.setdiff1d(np.arange(width), self.seen)

    def columns(self, observations: NDArray[Any]) -> NDArray[Any]:
        """By observation and item, the network's inputs. `Wiring` in Julia makes the same."""
        if self.is_table:
            return observations.reshape(len(observations), *self.seen.shape)
        own = observations[:, self.seen]
        parts = [own, own.mean(axis=1, keepdims=True)]
        if self.links is not None:
            parts.insert(1, upstream := np.zeros_like(own))
            for source, target in self.links:
                upstream[:, target] += own[:, source]
        parts.append(observations[:, None, self.common(observations.shape[1])])
        if self.constants is not None:
            parts.append(self.constants[None])
        return np.concatenate([np.broadcast_to(p, (*own.shape[:2], p.shape[2])) for p in parts], 2)

    def owners(self, outputs: int) -> tuple[Ints, Ints]:
        """For each output: the network's row, and its item, or -1 for the mean over all."""
        rows, owners = np.empty(outputs, np.int64), np.full(outputs, -1)
        owners[self.chosen], rows[self.chosen] = np.indices(self.chosen.shape)
        rows[owners < 0] = self.chosen.shape[1] + np.arange(outputs - self.chosen.size)
        return rows, owners


def in_lists(count: int, lists: int, first: int = 0) -> Ints:
    """Positions where each of so many lists has a number for every item."""
    return first + np.arange(count * lists).reshape(lists, count).T


def in_rows(count: int, width: int, first: int = 0) -> Ints:
    """Positions where each item has so many numbers together."""
    return first + np.arange(count * width).reshape(count, width)
