"""What one window of traces shows, before any model is fitted."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.control.entries import Measured
from cloudrudder.control.settings import Settings
from cloudrudder.errors import InputError
from cloudrudder.metrics.recordings import MetricsOptions
from cloudrudder.model.application.names import Names
from cloudrudder.model.engine.answers import figures_with_errors
from cloudrudder.model.fit.windows import measure_in_flight
from cloudrudder.planning.search.limits import AnyLimit, FailureLimit, Limit
from cloudrudder.traces.columns import rows_by_number
from cloudrudder.traces.requests.entries import are_health_checks, entry_name
from cloudrudder.traces.requests.outcomes import OddReplica
from cloudrudder.traces.requests.resampling import equally_weighted
from cloudrudder.traces.requests.traffic import Traffic, find_traffic
from cloudrudder.traces.spans import Spans

T = TypeVar("T")


@dataclass
class Served:
    """By one pool or replica. Health checks are left out: a broken member may still answer them."""

    visits: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    replicas: int = 0
    odd: list[tuple[OddReplica, int]] = field(default_factory=list)
    """Each with its number of requests."""

    @property
    def requests(self) -> int:
        return len(self.visits)

    @property
    def oddly_refused(self) -> float:
        """The part of its requests that odd replicas fail or refuse."""
        return sum(one.refused * requests for one, requests in self.odd) / max(self.requests, 1)


class Observation:
    def __init__(self, spans: Spans, metrics: MetricsOptions | None = None) -> None:
        self.metrics: dict[str, Any] = (
            {"metrics": metrics.source, "workload": metrics.workload} if metrics else {}
        )
        """Keywords of `fit`."""
        self.spans, self.traffic = spans, (traffic := equally_weighted(find_traffic(spans)))
        visits, calls, inside = traffic.visits, traffic.calls, traffic.in_window
        numbers, replicas = traffic.spans.number_replicas(visits.row[inside])
        self.names, self._replicas = Names(replicas), replicas
        self._rates = np.bincount(numbers, traffic.weight[inside]) / traffic.seconds
        self.served: dict[str, dict[str, Served]] = defaultdict(dict)
        """By service, then by pool or replica."""
        is_real = ~are_health_checks(spans, visits.row[inside])
        real = np.flatnonzero(inside)[is_real]
        odd = {(one.service, one.name): one for one in traffic.odd}
        for number, rows in rows_by_number(numbers[is_real]).items():
            service, pool, name = replicas[number]
            own = self.served[service].setdefault(pool or name, Served())
            own.visits = np.append(own.visits, real[rows])
            own.replicas += 1
            if (service, name) in odd:
                own.odd.append((odd[service, name], len(rows)))
        self.unanswered = int((calls.is_lost & inside[calls.visit]).sum())
        """Calls that succeeded, but whose callee left no span."""
        self.newest = float(np.quantile(spans.end, 0.99)) / 1e9

    @property
    def population(self) -> float:
        """The mean number of the entries' requests that were anywhere in the application."""
        traffic = self.traffic
        return traffic.rate(traffic.is_entry) * float(traffic.durations[traffic.is_entry].mean())

    def working(self, service: str, member: str) -> float:
        """The part of its requests that succeed. None do where none arrive."""
        own = self.served[service].get(member, Served())
        if not own.requests:
            return 0.0
        return 1 - max(own.oddly_refused, float(self.traffic.is_refused[own.visits].mean()))

    def counted(self, services: Iterable[str]) -> Measured:
        """What needs no successful request."""
        traffic = self.traffic
        late = int(traffic.is_timed_out.sum())
        good, bad = int(traffic.is_entry.sum()) - late, int(traffic.is_failed_entry.sum()) + late
        shares = {
            service: {
                name: one.requests / sum(each.requests for each in self.served[service].values())
                for name, one in self.served[service].items()
            }
            for service in services
        }
        rate = traffic.rate(traffic.is_entry | traffic.is_failed_entry) if good + bad > 1 else 0.0
        return Measured(traffic.seconds, good, rate, bad / max(good + bad, 1), shares)

    def figure(self, limit: AnyLimit) -> tuple[float, float]:
        """What the limit is on, and the standard error of its logarithm."""
        return self._failures(limit) if isinstance(limit, FailureLimit) else self.latency(limit)

    def latency(self, limit: Limit) -> tuple[float, float]:
        chosen = _covered(self.traffic, limit)
        durations, entries = self.traffic.durations[chosen], np.ones(chosen.sum(), np.int64)
        value, noise = figures_with_errors(durations, entries, [(1, limit.level)])[:, 0]
        return max(float(value), 1e-9), float(noise)

    def _failures(self, limit: FailureLimit) -> tuple[float, float]:
        traffic = self.traffic
        chosen = _covered(
            replace(traffic, is_entry=traffic.is_entry | traffic.is_failed_entry), limit
        )
        failed = int((traffic.is_failed_entry | traffic.is_timed_out)[chosen].sum())
        return failed / int(chosen.sum()), 1 / math.sqrt(max(failed, 1))

    def cost(
        self, settings: Settings, scaled: Collection[str] = (), members: Collection[str] = ()
    ) -> float | None:
        """As `optimize` counts it. `scaled` and `members` are names that the targets have."""
        names, basis = self.names, settings.cost_per or ("replica" if scaled else "in-flight")
        named = dict.fromkeys(scaled, 1.0) if basis == "replica" else {}
        prices = names.by_replica(seen_only(named, names, scaled), "cost")
        prices |= names.by_replica(seen_only(settings.cost, names, members), "cost", zero=True)
        if not prices:
            return None
        amounts = self._rates if basis == "request" else np.ones(len(self._replicas))
        if basis == "in-flight":
            in_flight = measure_in_flight(self.traffic)
            amounts = np.array([in_flight.get(replica, 0.0) for replica in self._replicas])
        return float(sum(price * amounts[replica] for replica, price in prices.items()))


def _covered(traffic: Traffic, limit: AnyLimit) -> Mask:
    chosen = traffic.is_entry.copy()
    if limit.entry:
        for (service, operation), visits in traffic.by_entry().items():
            chosen[visits] = limit.entry in (service, entry_name(service, operation))
    if not chosen.any():
        raise InputError(f"No request of this window is one that {limit.label} covers.")
    return chosen


def given_to_fit(settings: Settings, names: Names, members: Collection[str]) -> dict[str, Any]:
    """The keywords of `fit` that the settings give, without the `members` that a window lacks."""
    absent = set(members) - seen_only(dict.fromkeys(members), names, members).keys()
    connections = {
        key: size
        for key, size in settings.connections.items()
        if not any(key.startswith(f"{name}:") for name in absent)
    }
    return {
        "cores": seen_only(settings.cores, names, members),
        "workers": seen_only(settings.workers, names, members),
        "connections": connections,
        "timeout": settings.timeout,
        "attempts": settings.attempts,
    }


def seen_only(values: Mapping[str, T], names: Names, members: Collection[str]) -> dict[str, T]:
    """Without the `members` that a window lacks. Any other unknown name stays, to be refused."""

    def is_seen(name: str) -> bool:
        try:
            return bool(names.members(name, ""))
        except InputError:
            return False

    return {name: one for name, one in values.items() if name not in members or is_seen(name)}
