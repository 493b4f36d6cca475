"""A learned correction as plain data. `cloudrudder.learning` trains one, and Julia applies it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cloudrudder import runtime
from cloudrudder.arrays import Floats, Ints
from cloudrudder.julia.values import ask

VARIANTS = ("F", "NN", "F+NN", "F+NN_mean", "F+NN_W")
"""The thesis's names, in the order of CloudRudder's `Variant`."""


@dataclass(frozen=True, eq=False)
class Perceptron:
    """As in CloudRudder's `numerics/perceptron.jl`."""

    sizes: Ints
    weights: Floats

    @classmethod
    def from_stored(cls, table: dict[str, Any] | None) -> "Perceptron | None":
        if table is None:
            return None
        sizes, weights = np.array(table["sizes"], np.int64), np.array(table["weights"], float)
        needed = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes.tolist()))
        if sizes.min() < 1 or weights.shape != (needed,) or not np.isfinite(weights).all():
            raise ValueError("a network of its correction has the wrong weights")
        return cls(sizes, weights)


class Phases(NamedTuple):
    """What a variant's network sees and gives."""

    classes: Ints
    """A row for each phase, as the keys of `Window.classes`."""
    queues: Ints
    """By phase."""
    inputs: int
    outputs: int


def phases_of(network: runtime.Handle, variant: str) -> Phases:
    number = np.array([VARIANTS.index(variant)], np.int64)
    keys, queues, ends = ask("describe_correction", number, owner=network)
    return Phases(keys.reshape(-1, 3), queues - 1, *ends.tolist())


@dataclass(frozen=True, eq=False)
class LearnedCorrection:
    variant: str
    dynamics: Perceptron | None
    percentile: Perceptron | None
    seen: Floats
    """Two rows, the least and the most in training: the rate, then each replica's share."""
    error: float | None = None
    """The standard error of the p95's logarithm on recordings that were held out."""

    @classmethod
    def from_stored(cls, table: dict[str, Any], replicas: int) -> "LearnedCorrection":
        seen, error = np.array(table["seen"], float), table["error"]
        if table["variant"] not in VARIANTS or seen.shape != (2, 1 + replicas):
            raise ValueError("its correction is for another model")
        dynamics, percentile = map(Perceptron.from_stored, (table["dynamics"], table["percentile"]))
        return cls(table["variant"], dynamics, percentile, seen, error and float(error))

    def for_julia(self) -> dict[str, Any]:
        """As a model's file for Julia holds it."""
        networks = {
            key: {"sizes": one.sizes.tolist(), "weights": one.weights.tolist()}
            for key, one in (("dynamics", self.dynamics), ("percentile", self.percentile))
            if one
        }
        return {"variant": self.variant, "seen": self.seen.tolist(), **networks}

    def applied_to(self, network: runtime.Handle) -> runtime.Handle:
        arrays: list[Any] = [np.array([VARIANTS.index(self.variant)], np.int64)]
        for one in (self.dynamics, self.percentile):
            arrays += (one.sizes, one.weights) if one else (np.empty(0, np.int64), np.empty(0))
        return runtime.Handle("correct_network", *arrays, owner=network)
