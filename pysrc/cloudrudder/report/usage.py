"""How busy all cores, slots and nodes are, in one or two settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cloudrudder.display import Table
from cloudrudder.model.application.what_if import resolve_shares
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.prediction import Prediction, size_cell, timeouts_table

_MOST_ROWS = 16
_UNITS = {"workers": "worker", "connections": "connection", "dependency": "slot"}


class Resource(NamedTuple):
    name: str
    size: str
    """With its unit and its source."""
    level: float
    is_assumed: bool = False


class Row(NamedTuple):
    resource: Resource
    levels: list[float | None]
    """By setting. None where it does not exist."""


@dataclass(frozen=True)
class Usage:
    labels: list[str]
    rows: list[Row]
    """The busiest first."""
    hidden: int
    timeouts: Table
    has_limits: bool
    """Whether there is more to it than cores."""

    @classmethod
    def of(cls, settings: Mapping[str, tuple[Predictor, Prediction]]) -> "Usage":
        each = [{one.name: one for one in _resources(*own)} for own in settings.values()]
        resources = {name: one for own in each for name, one in own.items()}
        rows = [
            Row(one, [own[name].level if name in own else None for own in each])
            for name, one in resources.items()
        ]
        rows.sort(key=lambda row: -max(level or 0 for level in row.levels))
        _, last = list(settings.values())[-1]
        is_all_cores = all(one.name.startswith("cores of") for one in resources.values())
        return cls(
            list(settings),
            rows[:_MOST_ROWS],
            len(rows[_MOST_ROWS:]),
            timeouts_table(last.timeouts),
            bool(last.timeouts) or not is_all_cores,
        )

    @property
    def has_assumed(self) -> bool:
        return any(row.resource.is_assumed for row in self.rows)


def _resources(predictor: Predictor, prediction: Prediction) -> Iterator[Resource]:
    for name, one in prediction.replicas.items():
        if one.cpu_limit < one.cores:
            size = _size(one.cpu_limit, "core", one.cpu_limit_source)
            yield Resource(f"processor limit of {name}", size, one.processor_utilization)
        elif one.processor_utilization > 0:
            source = "guessed" if one.cores_source in ("assumed", "sibling") else one.cores_source
            size = _size(one.cores, "core", source)
            yield Resource(f"cores of {name}", size, one.processor_utilization)
    for node in prediction.nodes:
        size = _size(node.cores, "core", node.source)
        yield Resource(f"node {node.name}", size, node.utilization)

    # Where no limit was found, those of the cautious end are shown, with what they are offered.
    cautious = predictor.cautious
    proven, shares = cautious.application, resolve_shares(cautious.application, prediction.weights)
    offered = cautious.loads(cautious.fluid.setting(prediction.rate, shares))
    predicted = {(one.kind, one.name): one.utilization for one in prediction.slots}
    for semaphore, load in zip(proven.semaphores, offered.slots.tolist(), strict=True):
        name, kind, slots, holder, peer = semaphore
        words = f"workers of {name}" if kind == "workers" else f"inside {name}"
        if kind == "connections" and holder is not None:
            words = f"connections from {proven.names.labels[holder]} to {peer}"
        size = _size(slots.size, _UNITS[kind], slots.source)
        yield Resource(words, size, predicted.get((kind, name), load), slots.source == "assumed")
    known = {node.name for node in prediction.nodes}
    for (name, cores), load in zip(proven.nodes.items(), offered.nodes.tolist(), strict=True):
        if name not in known:
            yield Resource(f"node {name}", _size(cores, "core", "assumed"), load, is_assumed=True)


def _size(size: float, unit: str, source: str) -> str:
    return f"{size_cell(size)} {unit if size == 1 else unit + 's'}, {source}"
