"""Julia's spaces as Gymnasium's, and actions as the two tables that a batch keeps them in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cloudrudder.arrays import Floats, Ints
from cloudrudder.errors import InputError


@dataclass(frozen=True)
class Layout:
    """A space: choices with so many options each, and then numbers between bounds."""

    kind: str
    counts: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def from_julia(cls, kind: str, counts: Ints, low: Floats, high: Floats) -> "Layout":
        return cls(kind, tuple(counts.tolist()), tuple(low.tolist()), tuple(high.tolist()))

    @property
    def width(self) -> int:
        return len(self.counts) + len(self.low)

    @property
    def size(self) -> int:
        """With a place for each option, as a network has it."""
        return sum(self.counts) + len(self.low)

    def joined_with(self, other: "Layout") -> "Layout | None":
        """The least that holds both. None if they differ in more than their bounds."""
        if (self.kind, self.counts, self.width) != (other.kind, other.counts, other.width):
            return None
        low, high = map(min, self.low, other.low), map(max, self.high, other.high)
        return replace(self, low=tuple(low), high=tuple(high))

    def flat(self) -> "Layout":
        """Choices with numbers become numbers alone: a score for each option, and the others."""
        if self.kind != "Mixed":
            return self
        options = sum(self.counts)
        return Layout("Box", (), (-1.0,) * options + self.low, (1.0,) * options + self.high)

    def from_flat(self, actions: NDArray[Any], masks: NDArray[Any]) -> dict[str, Any]:
        shape = (*masks.shape[:-1], self.size)
        if actions.shape != shape or actions.dtype.kind not in "fiu" or np.isnan(actions).any():
            raise InputError(
                f"The action {actions!r:.200} will not do. A flat one is numbers of shape {shape}."
            )
        options = sum(self.counts)
        choices = self.best_choices(actions[..., :options], masks)
        return {"choices": choices, "values": actions[..., options:]}

    def best_choices(self, scores: NDArray[Any], masks: NDArray[Any] | None) -> Ints:
        """From 0. The last axis has a score for each option."""
        if masks is not None and self.counts:
            scores = np.where(masks, scores, -np.inf)
        choices, first = np.empty((*scores.shape[:-1], len(self.counts)), np.int64), 0
        for column, count in enumerate(self.counts):
            choices[..., column] = scores[..., first : (first := first + count)].argmax(axis=-1)
        return choices

    @cached_property
    def extent(self) -> tuple[Floats, Floats]:
        """The middle of each number's range, and how far its ends are from that."""
        low, high = np.array(self.low), np.array(self.high)
        return (low + high) / 2, (high - low) / 2

    def space(self) -> spaces.Space[Any]:
        if self.kind == "Discrete":
            return spaces.Discrete(self.counts[0])
        if self.kind == "MultiDiscrete":
            return spaces.MultiDiscrete(list(self.counts))
        box = spaces.Box(np.array(self.low, np.float32), np.array(self.high, np.float32))
        if self.kind == "Box":
            return box
        return spaces.Dict(choices=spaces.MultiDiscrete(list(self.counts)), values=box)

    def joined(self, choices: NDArray[Any], values: NDArray[Any]) -> Any:
        """A member of the space, or a row of them for each row of the tables."""
        if self.kind == "Discrete":
            return choices[..., 0][()]
        if self.kind == "MultiDiscrete":
            return choices
        numbers = values.astype(np.float32)
        return numbers if self.kind == "Box" else {"choices": choices, "values": numbers}

    def __str__(self) -> str:
        parts = [f"{len(self.low)} numbers"] if self.low else []
        if self.counts:
            parts.insert(0, f"one of {' and one of '.join(map(str, self.counts))}")
        return ", and ".join(parts)
