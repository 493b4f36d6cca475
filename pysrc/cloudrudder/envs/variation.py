"""Settings that differ from episode to episode, or from copy to copy."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cloudrudder.errors import InputError

BETWEEN, ONE_OF, BY_COPY = KINDS = "between", "one_of", "by_copy"
_DRAWS, _FEWEST_DRAWS = 256, 16


@dataclass(frozen=True)
class Variation:
    kind: str
    values: tuple[Any, ...]

    @classmethod
    def read(cls, given: Any, check: Callable[[Any], Any], place: str) -> "Variation | None":
        """None if it is a plain value. `check` makes one of what the setting takes."""
        if not (isinstance(given, Mapping) and len(given) == 1 and (kind := min(given)) in KINDS):
            return None
        items = given[kind].tolist() if isinstance(given[kind], np.ndarray) else given[kind]
        if isinstance(items, str) or not isinstance(items, Sequence) or not items:
            raise InputError(f"{place}: give {kind} a list of values.")
        values = tuple(map(check, items))
        is_range = len(values) == 2 and {type(one) for one in values} <= {int, float}
        if kind == BETWEEN and not (is_range and -math.inf < values[0] <= values[1] < math.inf):
            raise InputError(
                f"{place}: between takes a low and then a high number. For other values, use "
                "one_of."
            )
        return cls(kind, values)

    def given(self, convert: Callable[[Any], Any] = lambda value: value) -> dict[str, list[Any]]:
        return {self.kind: [convert(value) for value in self.values]}

    @property
    def options(self) -> Sequence[Any] | None:
        """None for a range of real numbers."""
        if self.kind != BETWEEN:
            return self.values
        low, high = self.values
        return range(low, high + 1) if isinstance(low, int) and isinstance(high, int) else None

    def at(self, part: float) -> Any:
        """The value so far through its range or its list."""
        if (options := self.options) is not None:
            return options[int(part * len(options))]
        return self.values[0] + part * (self.values[1] - self.values[0])


def slot_count(varied: Mapping[str, Variation], owner: str) -> int:
    """After so many copies, the lists by copy begin again."""
    lengths = {key: len(one.values) for key, one in varied.items() if one.kind == BY_COPY}
    if len(set(lengths.values())) > 1:
        raise InputError(f"{owner}: give {' and '.join(lengths)} equally many values by_copy.")
    return max(lengths.values(), default=1)


def combinations(varied: Mapping[str, Variation], slots: int) -> list[dict[str, Any]]:
    """Equally many for each slot: all that there are, or else a Latin hypercube."""
    drawn = {key: one for key, one in sorted(varied.items()) if one.kind != BY_COPY}
    count, options = max(_DRAWS // slots, _FEWEST_DRAWS), [one.options for one in drawn.values()]
    finite = [one for one in options if one is not None]
    if len(finite) == len(options) and math.prod(map(len, finite)) <= count:
        rows: list[Any] = list(itertools.product(*finite))
    else:
        random, middles = np.random.default_rng(0), (np.arange(count) + 0.5) / count
        columns = [map(one.at, random.permutation(middles).tolist()) for one in drawn.values()]
        rows = list(zip(*columns, strict=True))
    return [
        dict(zip(drawn, row, strict=True))
        | {key: one.values[slot] for key, one in varied.items() if one.kind == BY_COPY}
        for slot in range(slots)
        for row in rows
    ]
