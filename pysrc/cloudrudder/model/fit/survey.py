"""What a period of traffic shows before anything is estimated. Every step of a fit reads it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.errors import InputError, option
from cloudrudder.model.application.limits import GivenLimits
from cloudrudder.model.fit.failures import FailedRequests, Failures, explain_failures
from cloudrudder.model.fit.given_limits import LimitOptions, carried_over
from cloudrudder.model.fit.logical_calls import LogicalCalls, find_logical_calls
from cloudrudder.model.fit.presence import Presence, find_presence
from cloudrudder.model.fit.shapes import Shapes
from cloudrudder.model.fit.slots.found import FoundSlots, find_slots
from cloudrudder.model.fit.stretches import Stretches, find_stretches
from cloudrudder.model.fit.tree import Tree, build_tree
from cloudrudder.traces.edge_log import with_logs_joined
from cloudrudder.traces.requests.resampling import equally_weighted
from cloudrudder.traces.requests.summary import no_entries_advice
from cloudrudder.traces.requests.traffic import Traffic, find_traffic, several
from cloudrudder.traces.spans import Spans, one_after_another

_FEWEST_REQUESTS = 5


@dataclass(frozen=True, eq=False)
class Survey:
    traffic: Traffic
    """As it was recorded."""
    tree: Tree
    """With the time that requests which timed out would have taken. Its calls wait for no slot."""
    recorded: Floats
    """By visit of the tree: the seconds that it did take, with its `entry_wait`."""
    entry_wait: Floats
    """By visit: the seconds that an entry is estimated to have waited before its span began."""
    spanned: Ints
    """By call: the nanoseconds until its answer, with any wait for a slot."""
    shapes: Shapes
    stretches: Stretches
    presence: Presence
    slots: FoundSlots
    given: GivenLimits
    failures: Failures
    failed_requests: FailedRequests

    @cached_property
    def logical_calls(self) -> LogicalCalls:
        return find_logical_calls(self.tree, self.shapes)

    def of_part(self, traffic: Traffic) -> "Survey":
        part = _survey(traffic, partial(carried_over, self.given, self.tree))
        return replace(part, failures=part.failures.knowing(self.failures))

    def as_arrived(self, traffic: Traffic) -> Traffic:
        """With each `entry_wait` before its span, since a queue evens out when the spans begin.

        `traffic` is the survey's own, or the whole of which that is a part.
        """
        if not self.entry_wait.any():
            return traffic
        wait, start = np.zeros(len(traffic.elapsed)), traffic.spans.start.copy()
        wait[self.traffic.in_window] = self.entry_wait
        start[traffic.visits.row] -= (1e9 * wait).astype(np.int64)
        earliest = np.minimum(
            traffic.starts[traffic.recording_at(traffic.elapsed)], traffic.elapsed
        )
        elapsed = np.maximum(traffic.elapsed - wait, earliest)
        return replace(traffic, spans=replace(traffic.spans, start=start), elapsed=elapsed)


def take_survey(traffic: Traffic, limits: LimitOptions | None = None) -> Survey:
    return _survey(traffic, (limits or LimitOptions()).resolve)


def _survey(traffic: Traffic, given_for: Callable[[Tree], GivenLimits]) -> Survey:
    given = given_for(plain := build_tree(traffic))
    tree, failures, failed_requests = explain_failures(traffic, plain, given.timeouts)
    stretches, presence = find_stretches(traffic), find_presence(traffic, tree)
    slots, unqueued = find_slots(traffic, tree, presence, stretches.busiest(), given)
    return Survey(
        traffic,
        unqueued.tree,
        traffic.durations[traffic.in_window] + unqueued.entry_wait,
        unqueued.entry_wait,
        unqueued.spanned,
        unqueued.shapes,
        stretches,
        presence,
        slots,
        given,
        failures,
        failed_requests,
    )


def as_recordings(spans: Spans | Sequence[Spans]) -> list[Spans]:
    recordings = list(spans) if isinstance(spans, list | tuple) else [spans]
    tables = [one for one in recordings if isinstance(one, Spans)]
    if not tables or len(tables) < len(recordings):
        raise InputError("fit takes a span table, or a list of them. Call fit(read_traces(files)).")
    return tables


def usable_traffic(spans: Spans | Sequence[Spans]) -> Traffic:
    """Of all the recordings together, with equal weights, unless it cannot be fitted."""
    table = one_after_another(with_logs_joined(as_recordings(spans)))
    traffic = equally_weighted(find_traffic(table))
    if traffic.wrong_units:
        raise InputError(
            f"{table.source}: {traffic.wrong_units[0].sentence} Mend the exporter or the "
            f"conversion that wrote them, or keep only one of the two with {option('service')}."
        )
    requests = int(traffic.is_entry.sum())
    if requests == 0:
        raise InputError(f"{table.source}: {no_entries_advice(traffic)}")
    if requests < _FEWEST_REQUESTS or traffic.seconds < 1e-6:
        raise InputError(
            f"{table.source}: {several(requests, 'request')} over {traffic.seconds:.3g} s is too "
            "little to fit. Record a few minutes of traffic, ideally some thousands of requests."
        )
    return traffic
