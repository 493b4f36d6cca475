"""A prediction, and its sentences and tables. Times are seconds and rates are per second."""

import math
from dataclasses import asdict, astuple, dataclass, field
from typing import TYPE_CHECKING

from cloudrudder.display import (
    FIGURES,
    Block,
    Table,
    latency_cells,
    notebook_html,
    number,
    replica_label,
)
from cloudrudder.errors import listing
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.traces.requests.latency import Latency
from cloudrudder.units import format_duration

if TYPE_CHECKING:
    import pandas as pd

_MOST_LIMITS_SHOWN = 20


@dataclass(frozen=True)
class LatencyInterval:
    """The 90% interval of each figure. Its high end is infinite if the fit allows overload."""

    mean: tuple[float, float]
    p50: tuple[float, float]
    p95: tuple[float, float]
    p99: tuple[float, float]


@dataclass(frozen=True)
class ReplicaPrediction:
    service: str
    pool: str | None
    share: float
    """The part of its service's traffic that it gets."""
    rate: float
    utilization: float
    """The load as a fraction of the cores, workers or connections, whichever is most. From 1, it
    is overload."""
    in_flight: float
    """The mean number of requests computing or queueing here. Infinite under overload."""
    cores: float
    cores_source: str
    workers: float
    """Infinite if no limit is known."""
    workers_source: str
    """`given`, `estimated`, or `assumed` where the recording showed no limit."""
    processor_utilization: float
    """Of its cores alone, or of its processor limit if that is less."""
    cpu_limit: float
    """In cores. Infinite if no limit is known."""
    cpu_limit_source: str
    node: str | None
    refuses: float | None
    """The share of its requests that it refused, unlike its siblings. 0 if it was only too fast to
    be serving them, and None if it is like them."""


@dataclass(frozen=True)
class SlotsPrediction:
    name: str
    """`REPLICA` for workers, `REPLICA:PEER` for connections, and `PEER` for a dependency's own."""
    kind: str
    """`workers`, `connections` or `dependency`."""
    size: int
    source: str
    utilization: float
    """The part that is in use on average. From 1, it is overload."""


@dataclass(frozen=True)
class NodePrediction:
    name: str
    cores: float
    source: str
    utilization: float
    """What its replicas are offered together. From 1, it is overload."""


@dataclass(frozen=True)
class Timeout:
    caller: str | None
    """A service, or None for the clients outside."""
    peer: str
    seconds: float
    """Infinite where only failed attempts are repeated."""
    attempts: int
    source: str


@dataclass(frozen=True)
class EntryPrediction:
    rate: float
    latency: Latency | None
    latency_interval: LatencyInterval | None
    failed: float


@dataclass(frozen=True)
class Prediction:
    """The long-run behaviour at one setting. Under overload, latency is None.

    An entry that waits for no overloaded replica keeps its own.
    """

    latency: Latency | None
    """Of all entries together, in seconds."""
    latency_interval: LatencyInterval | None
    failed: float
    """The share of requests that fail. Those that the load makes fail also count as the slowest."""
    stable: bool
    """False if a replica, a dependency or a node gets too much work, or retries tip over."""
    overloaded: tuple[str, ...]
    """The names of such replicas, dependencies and nodes."""
    rate: float
    """Requests a second over all entries."""
    weights: dict[str, dict[str, float]]
    """Shares of the traffic by service, and then by pool or replica."""
    balancers: dict[str, str]
    """The algorithm of each service that has several replicas."""
    replicas: dict[str, ReplicaPrediction]
    slots: tuple[SlotsPrediction, ...]
    """Every limit on workers, on connections and inside a dependency."""
    nodes: tuple[NodePrediction, ...]
    """Those whose cores are known."""
    timeouts: tuple[Timeout, ...]
    in_transit: float
    """The mean number of requests on links or waiting for external calls."""
    entries: dict[str, EntryPrediction]
    background_share: float
    """The fraction of all arriving requests that add load but that `latency` does not cover."""
    cost: float | None
    """By the cost that the model holds, if it holds one. Infinite under overload."""
    states: dict[str, float]
    """The value of each state of the model's terms."""
    method: str
    """`simulation`, `fluid` or `thesis`."""
    extensions: tuple[str, ...]
    """The extensions that took part, and where they act."""
    changes: tuple[str, ...] = field(compare=False)
    """What was changed in the model since it was fitted or written, such as `workers api=8`."""
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """One row per replica."""
        import pandas as pd

        rows = {name: asdict(replica) for name, replica in self.replicas.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("replica")

    def _repr_html_(self) -> str:
        return notebook_html(prediction_blocks(self), self.warnings)


def attach_estimate(prediction: Prediction, estimate: Estimate) -> Prediction:
    """For a report to ask further questions of. As no field, it stays out of `asdict` and JSON."""
    vars(prediction)["_estimate"] = estimate
    return prediction


def attached_estimate(prediction: Prediction) -> Estimate | None:
    """None unless `Model.predict` gave it."""
    return vars(prediction).get("_estimate")


def coverage(prediction: Prediction) -> str:
    text = f"{prediction.rate:.4g} requests a second"
    if prediction.background_share > 0:
        share = prediction.background_share
        shown = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        text += f"; other traffic ({shown} of all) adds load only"
    return text


def cores_cell(cores: float, source: str) -> str:
    return f"{cores:.3g}?" if source in ("assumed", "sibling") else f"{cores:.3g}"


def prediction_blocks(prediction: Prediction, label: str = "predicted") -> list[Block]:
    entries = prediction.entries if len(prediction.entries) > 1 else {}
    rows = interval_rows(
        "all entries" if entries else label, prediction.latency, prediction.latency_interval
    )
    for name, entry in entries.items():
        rows += interval_rows(name, entry.latency, entry.latency_interval)
    return [
        f"At {coverage(prediction)}.",
        *replica_blocks(prediction),
        Table(["latency", *FIGURES], rows),
        *failures(prediction),
    ]


def can_fail(prediction: Prediction) -> bool:
    """Whether its failed share is worth showing."""
    return prediction.stable and bool(prediction.failed or prediction.timeouts)


def failures(prediction: Prediction) -> list[str]:
    """A sentence, if any requests fail or could."""
    if not can_fail(prediction):
        return []
    ranked = sorted(prediction.entries.items(), key=lambda item: -item[1].failed)
    shares = [f"{percentage(one.failed)} of {name}" for name, one in ranked if one.failed]
    by_entry = f" ({listing(shares, 3)})" if shares and len(ranked) > 1 else ""
    return [f"Failed: {percentage(prediction.failed)} of requests{by_entry}."]


def percentage(share: float) -> str:
    if 0 < share < 0.0001:
        return "under 0.01%"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def limit_tables(prediction: Prediction) -> list[Table]:
    """Slots, processor limits and nodes, of which the busiest if there are many; and timeouts."""
    limits = [
        *((s.kind, s.name, s.source, s.size, s.utilization) for s in prediction.slots),
        *(
            ("processor", name, r.cpu_limit_source, r.cpu_limit, r.processor_utilization)
            for name, r in prediction.replicas.items()
            if r.cpu_limit < math.inf
        ),
        *(("node", n.name, n.source, n.cores, n.utilization) for n in prediction.nodes),
    ]
    shown = sorted(limits, key=lambda row: -row[-1])[:_MOST_LIMITS_SHOWN]
    rows = [[*row[:3], size_cell(row[3]), f"{row[4]:.0%}"] for row in limits if row in shown]
    hidden = (
        [[f"and {len(limits) - len(rows)} more", "", "", "", ""]] if limits[len(rows) :] else []
    )
    tables = [
        Table(["limit", "of", "source", "size", "busy"], rows + hidden, names=3),
        timeouts_table(prediction.timeouts),
    ]
    return [table for table in tables if table.rows]


def size_cell(size: float) -> str:
    return f"{size:.0f}" if size >= 100 else f"{size:.3g}"


def timeouts_of(application: Application) -> tuple[Timeout, ...]:
    return tuple(
        Timeout(caller or None, peer, policy.timeout, policy.attempts, policy.source)
        for (caller, peer), policy in application.policies.items()
        if policy.timeout < math.inf or policy.attempts > 1
    )


def timeouts_table(timeouts: tuple[Timeout, ...]) -> Table:
    rows = [
        [
            one.caller or "clients",
            one.peer,
            one.source,
            format_duration(one.seconds) if one.seconds < math.inf else "none",
            str(one.attempts),
        ]
        for one in timeouts
    ]
    return Table(["calls from", "to", "source", "timeout", "attempts"], rows, names=3)


def replica_blocks(prediction: Prediction) -> list[Block]:
    rows = [
        [
            replica.service,
            replica_label(name, replica.pool),
            cores_cell(replica.cores, replica.cores_source),
            f"{replica.share:.1%}",
            number(replica.rate),
            f"{replica.utilization:.0%}",
            number(replica.in_flight),
        ]
        for name, replica in prediction.replicas.items()
    ]
    headings = ["service", "replica", "cores", "share", "req/s", "busy", "in\nflight"]
    blocks: list[Block] = [Table(headings, rows, names=2), *limit_tables(prediction)]
    blocks += assumptions(prediction)
    figures = prediction.states | ({} if prediction.cost is None else {"Cost": prediction.cost})
    if figures and prediction.stable:
        blocks.append("; ".join(f"{name}: {number(one)}" for name, one in figures.items()) + ".")
    return blocks


def assumptions(prediction: Prediction) -> list[str]:
    """A sentence on its balancers, and one on its extensions, where it has any."""
    services: dict[str, list[str]] = {}
    for service, algorithm in prediction.balancers.items():
        services.setdefault(algorithm, []).append(service)
    parts = [f"{algorithm} for {listing(names)}" for algorithm, names in services.items()]
    sentences = [f"Balancing: {'; '.join(parts)}."] if parts else []
    if prediction.extensions:
        method = "the simulator" if prediction.method == "simulation" else "the fluid model"
        sentences.append(f"By {method}, with {'; '.join(prediction.extensions)}.")
    return sentences


def interval_rows(
    name: str, latency: Latency | None, interval: LatencyInterval | None
) -> list[list[str]]:
    rows, pairs = [[name, *latency_cells(latency)]], astuple(interval) if interval else ()
    if any(low < high for low, high in pairs):
        for end, label in enumerate(("  90%: from", "       to")):
            rows.append([label, *(format_duration(pair[end]) for pair in pairs)])
    return rows
