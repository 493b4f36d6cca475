"""A model in sentences and tables. From its data alone, since showing it must not start Julia."""

import math

from cloudrudder.display import (
    FIGURES,
    Block,
    Table,
    duration,
    latency_cells,
    number,
    replica_label,
)
from cloudrudder.errors import listing
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.fitted.estimate import Estimate, Recording
from cloudrudder.model.fitted.history import History, HistoryTest
from cloudrudder.model.predict.prediction import (
    cores_cell,
    percentage,
    size_cell,
    timeouts_of,
    timeouts_table,
)
from cloudrudder.traces.times import SECOND, shown


def model_blocks(estimate: Estimate) -> list[Block]:
    application, recording = estimate.application, estimate.recording
    data = "with no recording"
    if recording:
        data = f"fitted to {recording.requests:,} requests over {recording.seconds:,.1f} s"
    blocks: list[Block] = [f"A model at {application.rate:.4g} requests a second, {data}."]
    if application.changes:
        blocks.append(f"Changed since: {listing(application.changes, 12)}.")
    tables = _replicas(application), _limits(application), timeouts_table(timeouts_of(application))
    blocks += [table for table in tables if table.rows]
    if recording:
        rows = [
            ["measured", *latency_cells(recording.latency)],
            ["fitted, before scaling", *latency_cells(recording.fitted_latency)],
        ]
        blocks.append(Table(["latency as recorded", *FIGURES], rows))
        blocks += [*recorded_failures(recording), *history_blocks(recording.history)]
    return blocks


def history_sentence(history: History) -> str:
    since, until = (shown(round(time) * SECOND) for time in (history.since, history.until))
    counted = (
        f", with requests counted by {listing(history.producers)}" if history.producers else ""
    )
    return f"The metrics are from {since} to {until}{counted}."


def history_blocks(history: History | None) -> list[Block]:
    if not history:
        return []
    text, shares = history_sentence(history), history.processor_shares.items()
    partly = [f"{share:.0%} in {service}" for service, share in shares if share < 1]
    if partly and history.has_traces:  # without, the rest may be calls that overlap less
        text += f" Of a service's own time, the processor's part is {listing(partly, 8)}."
    return [text, history_table(history.test)] if history.test else [text]


def history_table(test: HistoryTest) -> Table:
    def cell(seconds: float | None) -> str:
        return duration(math.inf if seconds is None else seconds)

    rows = [
        [
            "quiet, fitted on" if one.is_quiet else "busy, held out",
            number(one.rate),
            *map(cell, (one.measured, one.predicted, one.low, one.high)),
        ]
        for one in test.loads
    ]
    return Table(
        ["back-test: hours", "req/s", "measured p95", "predicted", "90%: from", "to"], rows
    )


def recorded_failures(recording: Recording) -> list[str]:
    """A sentence, if there were any."""
    if not recording.failed:
        return []
    return [f"In the recording, {percentage(recording.failed)} of requests failed."]


def _replicas(application: Application) -> Table:
    rows = [
        [
            replica.service,
            replica_label(replica.name, replica.pool),
            application.balancer(replica.service).algorithm
            if len(application.names.services[replica.service]) > 1
            else "",
            cores_cell(replica.cores, replica.cores_source),
            f"{share:.1%}",
            number(application.rate * application.visits[replica.service] * share),
        ]
        for replica, share in zip(application.replicas, application.shares, strict=True)
    ]
    return Table(["service", "replica", "balancer", "cores", "share", "req/s"], rows, names=3)


def _limits(application: Application) -> Table:
    replicas = zip(application.names.labels, application.replicas, strict=True)
    limits: list[tuple[str, str, str, float]] = [
        *((one.kind, one.name, one.slots.source, one.slots.size) for one in application.semaphores),
        *(("processor", name, one.cpu_limit_source, one.cpu_limit) for name, one in replicas),
        *(("node", n, application.node_source(n), cores) for n, cores in application.nodes.items()),
    ]
    rows = [[*words, size_cell(size)] for *words, size in limits if size < math.inf]
    return Table(["limit", "of", "source", "size"], rows, names=3)
