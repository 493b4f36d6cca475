"""An application as a call tree, with tables of replicas and links. Plain data, never changed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter
from math import inf
from typing import Any, Literal

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.julia.extensions import Extension
from cloudrudder.model.application.balancer import Balancer
from cloudrudder.model.application.call_policy import CallPolicy
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.application.names import Members, Names
from cloudrudder.model.application.replica import Replica
from cloudrudder.model.application.slots import Semaphore, Slots, SlotsSource

Mode = Literal["sequential", "parallel", "async"]
EndpointKey = tuple[str, str]
"""A service and the name of one of its endpoints."""


@dataclass(frozen=True)
class Compute:
    """`work` holds on every replica that `by_replica` does not name."""

    work: Distribution | None
    by_replica: dict[str, Distribution] = field(default_factory=dict)

    def on(self, replica: str) -> Distribution:
        work = self.by_replica.get(replica, self.work)
        assert work is not None
        return work


class _Counted:
    counts: tuple[float, ...]
    """The probabilities of 0, 1, 2, ... calls."""

    @property
    def mean_count(self) -> float:
        return sum(n * p for n, p in enumerate(self.counts))


def nearest_counts(mean: float) -> tuple[float, ...]:
    """2.3 is two calls, and a third at 30%."""
    always, chance = divmod(mean, 1)
    return (0.0,) * int(always) + ((1 - chance, chance) if chance else (1.0,))


@dataclass(frozen=True)
class Call(_Counted):
    callee: EndpointKey
    counts: tuple[float, ...] = (0.0, 1.0)

    @property
    def peer(self) -> str:
        return self.callee[0]


@dataclass(frozen=True)
class Wait(_Counted):
    """A call to a dependency that is not traced. Its delay is without any wait for a slot."""

    name: str
    delay: Distribution
    counts: tuple[float, ...] = (0.0, 1.0)
    dependency: str = ""
    """What it calls, if that is not its name. Waits for one dependency share its slots."""

    @property
    def peer(self) -> str:
        return self.dependency or self.name


@dataclass(frozen=True)
class Group:
    """A sequential group has one call, whose repeats follow each other."""

    mode: Mode
    calls: tuple[Call | Wait, ...]
    at_once: int | None = None
    """The most calls of a parallel group that are under way."""


@dataclass(frozen=True)
class Endpoint:
    steps: tuple[Compute | Group, ...]
    rate: float = 0.0
    """Requests a second from outside that predictions cover. Above 0, this is an entry."""
    background_rate: float = 0.0
    """Requests a second from outside that only add load."""

    def calls(self) -> Iterator[Call]:
        for step in self.steps:
            if isinstance(step, Group):
                yield from (call for call in step.calls if isinstance(call, Call))


@dataclass(frozen=True)
class Link:
    """The one-way delay between two ends, each a service and a replica (None for all of them)."""

    caller: tuple[str, str | None]
    callee: tuple[str, str | None]
    delay: Distribution


@dataclass(frozen=True)
class Application:
    replicas: tuple[Replica, ...]
    """Those of one service are next to each other."""
    endpoints: dict[EndpointKey, Endpoint]
    links: tuple[Link, ...] = ()
    balancers: dict[str, Balancer] = field(default_factory=dict)
    """By service. The others choose at random."""
    terms: tuple[Extension, ...] = ()
    """Those that act on the model as a whole."""
    dependencies: dict[str, Slots] = field(default_factory=dict)
    """By the peer of a wait: the slots that all of its callers share."""
    policies: dict[tuple[str, str], CallPolicy] = field(default_factory=dict)
    """By the calling service or `CLIENTS`, and the peer."""
    nodes: dict[str, float] = field(default_factory=dict)
    """The cores of each."""
    nodes_at_least: dict[str, float] = field(default_factory=dict)
    """The cores that a recording proved of those not given. One that never filled is only here."""
    changes: tuple[str, ...] = ()
    """What a what-if question changed, such as `workers api=8`, since it was fitted or written."""

    def balancer(self, service: str) -> Balancer:
        return self.balancers.get(service, Balancer())

    @cached_property
    def has_terms(self) -> bool:
        return bool(self.terms) or any(replica.terms for replica in self.replicas)

    @cached_property
    def has_laws(self) -> bool:
        return any(replica.share for replica in self.replicas)

    @cached_property
    def peers(self) -> dict[str, list[str]]:
        """What each service calls."""
        found: dict[str, dict[str, None]] = {service: {} for service in self.names.services}
        for (service, _), endpoint in self.endpoints.items():
            groups = (step for step in endpoint.steps if isinstance(step, Group))
            found[service] |= {call.peer: None for group in groups for call in group.calls}
        return {service: list(own) for service, own in found.items()}

    @cached_property
    def dependency_names(self) -> list[str]:
        """The peers of the waits."""
        steps = (step for endpoint in self.endpoints.values() for step in endpoint.steps)
        calls = (call for step in steps if isinstance(step, Group) for call in step.calls)
        return list(dict.fromkeys(call.peer for call in calls if isinstance(call, Wait)))

    @cached_property
    def semaphores(self) -> list[Semaphore]:
        """In the order of Julia's numbers."""
        found = []
        for i, (label, replica) in enumerate(zip(self.names.labels, self.replicas, strict=True)):
            found.append(Semaphore(label, "workers", replica.workers, i, ""))
            for peer, slots in replica.connections.items():
                found.append(Semaphore(f"{label}:{peer}", "connections", slots, i, peer))
        for peer, slots in self.dependencies.items():
            found.append(Semaphore(peer, "dependency", slots, None, peer))
        return [one for one in found if one.slots.is_limit]

    @cached_property
    def sheds_load(self) -> bool:
        """Whether too much load may end in failures, and not in queues that grow."""
        is_bounded = any(one.slots.queue < inf for one in self.semaphores)
        return is_bounded or any(policy.cancels for policy in self.policies.values())

    @property
    def is_plain(self) -> bool:
        """Whether requests only ever wait for their replica's cores, shared in the usual way."""
        return not (
            self.semaphores or self.timeouts or self.nodes or self.sheds_load or self.has_laws
        )

    @cached_property
    def timeouts(self) -> list[float]:
        return [policy.timeout for policy in self.policies.values() if policy.timeout < inf]

    def as_proven(self) -> "Application":
        """With no more slots or processor anywhere than the recording showed in use."""

        def proven(by_peer: dict[str, Slots]) -> dict[str, Slots]:
            return {peer: slots.as_proven() for peer, slots in by_peer.items()}

        replicas = tuple(
            replace(
                one,
                workers=one.workers.as_proven(),
                connections=proven(one.connections),
                cpu_limit=one.cpu_limit_at_least or one.cpu_limit,
            )
            for one in self.replicas
        )
        return replace(
            self,
            replicas=replicas,
            dependencies=proven(self.dependencies),
            nodes=self.nodes | self.nodes_at_least,
            policies={key: policy.as_proven() for key, policy in self.policies.items()},
        )

    @property
    def node_names(self) -> list[str]:
        return list(self.nodes | self.nodes_at_least)

    def node_source(self, node: str) -> SlotsSource:
        if node not in self.nodes_at_least:
            return "given"
        return "estimated" if node in self.nodes else "assumed"

    @cached_property
    def has_cost(self) -> bool:
        return any(replica.cost for replica in self.replicas)

    @cached_property
    def load_aware_groups(self) -> list[Members]:
        """Replicas that split their traffic by their load, whatever their weights."""
        return [
            group
            for service, balancer in self.balancers.items()
            for group in self.names.groups(service)
            if balancer.is_load_aware and len(group) > 1
        ]

    def evened(self) -> "Application":
        """A copy with equal weights in each of those groups, but for replicas that have none."""
        weights = self.shares.copy()
        for group in self.load_aware_groups:
            used = [member for member in group if weights[member] > 0]
            for member in used:
                weights[member] = sum(self.shares[other] for other in used) / len(used)
        return self.changed(1, [{"weight": weight} for weight in weights])

    @cached_property
    def names(self) -> Names:
        return Names([(replica.service, replica.pool, replica.name) for replica in self.replicas])

    @cached_property
    def entries(self) -> list[EndpointKey]:
        return [key for key, endpoint in self.endpoints.items() if endpoint.rate > 0]

    @cached_property
    def rate(self) -> float:
        return sum(endpoint.rate for endpoint in self.endpoints.values())

    @cached_property
    def background_share(self) -> float:
        background = sum(endpoint.background_rate for endpoint in self.endpoints.values())
        return background / (background + self.rate)

    @cached_property
    def shares(self) -> list[float]:
        """Each replica's part of its service's traffic."""
        totals = {
            service: sum(self.replicas[member].weight for member in members)
            for service, members in self.names.services.items()
        }
        return [replica.weight / totals[replica.service] for replica in self.replicas]

    def changed(self, rate_factor: float, changes: list[dict[str, Any]]) -> "Application":
        """A copy with all arrivals scaled, and with new values for some fields of each replica."""
        pairs = zip(self.replicas, changes, strict=True)
        endpoints = {
            key: replace(
                e, rate=e.rate * rate_factor, background_rate=e.background_rate * rate_factor
            )
            for key, e in self.endpoints.items()
        }
        replicas = tuple(replace(replica, **new) for replica, new in pairs)
        return replace(self, replicas=replicas, endpoints=endpoints)

    def with_calls(self, change: Callable[[str, Call | Wait], Call | Wait]) -> "Application":
        """`change` is given each call or wait, and the service that makes it."""

        def changed(service: str, step: Compute | Group) -> Compute | Group:
            if isinstance(step, Compute):
                return step
            return replace(step, calls=tuple(change(service, call) for call in step.calls))

        return self._with_steps(changed)

    def with_faster_waits(self, speed: Callable[[str, str], float]) -> "Application":
        """`speed` is given a service and a dependency of it, and divides that delay."""

        def faster(service: str, call: Call | Wait) -> Call | Wait:
            if isinstance(call, Wait) and (factor := speed(service, call.peer)) != 1:
                return replace(call, delay=call.delay.faster(factor))
            return call

        return self.with_calls(faster)

    def with_computes(self, change: Callable[[str, Compute], Compute]) -> "Application":
        """As `with_calls`, for each stage of work."""
        return self._with_steps(
            lambda service, step: change(service, step) if isinstance(step, Compute) else step
        )

    def _with_steps(self, change: Callable[[str, Any], Compute | Group]) -> "Application":
        endpoints = {
            key: replace(endpoint, steps=tuple(change(key[0], step) for step in endpoint.steps))
            for key, endpoint in self.endpoints.items()
        }
        return replace(self, endpoints=endpoints)

    def awaited(self, entry: EndpointKey) -> set[str]:
        """The services that a request to this endpoint may wait for."""
        reached = {entry}
        for key in self.callers_first():
            for step in self.endpoints[key].steps if key in reached else ():
                if isinstance(step, Group) and step.mode != "async":
                    reached |= {call.callee for call in step.calls if isinstance(call, Call)}
        return {service for service, _ in reached}

    def callers_first(self) -> list[EndpointKey]:
        """Raises `graphlib.CycleError` if endpoints call each other in a circle."""
        callees = {key: [call.callee for call in e.calls()] for key, e in self.endpoints.items()}
        return list(TopologicalSorter(callees).static_order())[::-1]

    def services_callees_first(self) -> list[str]:
        return list(dict.fromkeys(service for service, _ in self.callers_first()[::-1]))

    @cached_property
    def flows(self) -> dict[EndpointKey, float]:
        """The requests that each endpoint gets for one request to the entries."""
        flows = {key: (e.rate + e.background_rate) / self.rate for key, e in self.endpoints.items()}
        for key in self.callers_first():
            for call in self.endpoints[key].calls():
                flows[call.callee] += flows[key] * call.mean_count
        return flows

    def replica_rates(self, rate: float, shares: Floats) -> Floats:
        """The requests a second that each replica is sent."""
        return np.asarray(rate * shares * [self.visits[r.service] for r in self.replicas])

    @cached_property
    def visits(self) -> dict[str, float]:
        """Likewise by service."""
        visits = dict.fromkeys(self.names.services, 0.0)
        for (service, _), flow in self.flows.items():
            visits[service] += flow
        return visits
