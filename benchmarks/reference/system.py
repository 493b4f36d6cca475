"""What the reference can simulate. Times are seconds, and a size of `inf` is no limit."""

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, Self

Weights = dict[str, float]


@dataclass(frozen=True)
class Host:
    """A replica."""

    name: str
    cores: int
    speed: float = 1.0
    weight: float = 1.0
    delay: float = 0.0
    """The mean time on its link, each way."""
    price: float = 0.0
    workers: float = inf
    """Held from a visit's start to its end, calls included."""
    queue: float = inf
    """So many may wait for a worker. One more is refused."""
    limit: float = inf
    """In cores: it stalls once it has used that much of a period of 100 ms."""
    node: str = ""
    """A key of `Application.nodes`. Otherwise it has a machine to itself."""
    request: float = 1.0
    """Its claim on a full node."""


@dataclass(frozen=True)
class Peer:
    """How one service calls another."""

    connections: float = inf
    """Of each calling replica."""
    queue: float = inf
    """So many may wait for a connection."""
    timeout: float = inf
    """From when an attempt has its connection."""
    attempts: int = 1
    pause: float = 0.0
    cancels: bool = False
    """An attempt that has timed out stops at its next step. Otherwise it goes on working."""
    optional: bool = False
    """The caller goes on if the call fails."""


@dataclass(frozen=True)
class Service:
    name: str
    hosts: list[Host]
    visits: float
    """For each request."""
    round_robin: bool
    worker_pool: bool
    """The cores serve first come, first served. Otherwise they are shared."""
    memory: float
    """Half of the variance of log work has this correlation from one stage to the next."""
    means: list[float]
    sigma: float
    """Work is lognormal."""
    calls: list[list[dict[str, float]]]
    """After each stage but the last, made at once: a `service`'s position, and a `chance`."""
    peers: dict[str, Peer] = field(default_factory=dict)
    """By the name of the service called."""
    fan_out: float = inf
    """So many calls of one step may be under way."""
    sync: bool = False
    """Each worker is a process. Otherwise they are threads of one."""
    system: str = ""
    """`postgresql`, `redis` or `http` for a dependency, which writes no spans."""


@dataclass(frozen=True)
class Application:
    """Requests arrive at the first service."""

    seed: int
    kind: str
    rate: float
    services: list[Service]
    nodes: dict[str, float] = field(default_factory=dict)
    """The cores of those that are shared."""
    outside: Peer = field(default_factory=Peer)
    """How requests call the first service."""
    clients: int = 0
    """If there are any, they replace `rate`. Each thinks for an exponential time, then asks."""
    think: float = 0.0

    # The rest only shapes a recording.
    load: tuple[float, ...] = (1.0,)
    """Multiples of `rate`, for equal parts of it."""
    edge_log: bool = False
    """HAProxy stands before the first service."""
    maxconn: bool = False
    """The first service's workers are that proxy's `maxconn`, so it logs the wait as queueing."""
    pool_wait_in_span: bool = False
    """A client span includes the wait for its connection."""
    process_ids: bool = False
    bare_spans: bool = False
    """Spans have no attributes, and a resource names only its service and host."""

    @property
    def hosts(self) -> list[Host]:
        return [host for service in self.services for host in service.hosts]

    @property
    def weights(self) -> Weights:
        """Of the hosts that have siblings."""
        return {h.name: h.weight for s in self.services for h in s.hosts if len(s.hosts) > 1}

    @property
    def peak_utilization(self) -> float:
        return max(
            self.rate * s.visits * h.weight * sum(s.means) / (h.speed * h.cores)
            for s in self.services
            for h in s.hosts
        )

    def at(self, rate: float, weights: Weights) -> Self:
        services = [
            replace(s, hosts=[replace(h, weight=weights.get(h.name, h.weight)) for h in s.hosts])
            for s in self.services
        ]
        return replace(self, rate=rate, services=services)

    def with_hosts(self, rate: float, weights: dict[str, Weights]) -> Self:
        """Just these, by service. `api-0+1` is a copy of `api-0`."""
        hosts = {host.name: host for host in self.hosts}
        services = [
            replace(
                service,
                hosts=[
                    replace(hosts[name.partition("+")[0]], name=name, weight=weight)
                    for name, weight in weights[service.name].items()
                ],
            )
            for service in self.services
        ]
        return replace(self, rate=rate, services=services)


def service(
    name: str,
    hosts: list[Host],
    means: list[float],
    calls: list[list[int]] | None = None,
    sigma: float = 0.5,
    **more: Any,
) -> Service:
    """With equal weights, chosen at random. `calls` are positions, and are always made."""
    hosts = [replace(host, weight=1 / len(hosts)) for host in hosts]
    groups = [[{"service": callee, "chance": 1.0} for callee in group] for group in calls or []]
    return replace(Service(name, hosts, 1.0, False, False, 0.0, means, sigma, groups), **more)


def dependency(
    name: str, mean: float, limit: float = inf, sigma: float = 0.5, system: str = "postgresql"
) -> Service:
    """A wait, of which `limit` may be under way for all callers together. A lock is 1."""
    return service(
        name, [Host(name, cores=10**6, workers=limit)], [mean], None, sigma, system=system
    )
