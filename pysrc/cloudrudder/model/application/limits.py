"""Slots and timeouts as the user gives them, for a fit or for a what-if question."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.model.application.call_policy import CLIENTS, MOST_ATTEMPTS, CallPolicy
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.names import Names
from cloudrudder.model.application.slots import MOST_SLOTS, Slots
from cloudrudder.units import parse_count, parse_duration, parse_number

T = TypeVar("T")
ByName = Mapping[str, float | str] | None
Peers = Mapping[str, Collection[str]]
"""What each service calls. Those of `CLIENTS` are the services with an entry."""


@dataclass(frozen=True)
class GivenLimits:
    workers: dict[int, float] = field(default_factory=dict)
    """By replica."""
    dependencies: dict[str, float] = field(default_factory=dict)
    connections: dict[tuple[int, str], float] = field(default_factory=dict)
    """By replica and peer."""
    timeouts: dict[tuple[str, str], float] = field(default_factory=dict)
    """By the calling service or `CLIENTS`, and the peer. So are the attempts."""
    attempts: dict[tuple[str, str], int] = field(default_factory=dict)

    @classmethod
    def resolve(
        cls,
        names: Names,
        peers: Peers,
        workers: ByName = None,
        connections: ByName = None,
        timeout: ByName = None,
        attempts: ByName = None,
    ) -> "GivenLimits":
        """A dependency's own limit is its `workers`."""
        called = dict.fromkeys(peer for own in peers.values() for peer in own)
        sizes = {n: _size(v, option("workers", key=n)) for n, v in (workers or {}).items()}
        inside, outside = names.set_apart(sizes, called, "workers")
        by_caller: dict[tuple[int, str], float] = {}
        for (caller, peer), value, place in by_peer(connections, "connections", peers, names):
            if caller != CLIENTS:
                size = _size(value, place)
                by_caller |= {(member, peer): size for member in names.members(caller, place)}
        return cls(
            names.spread(inside, option("workers")),
            outside,
            by_caller,
            {k: _seconds(value, place) for k, value, place in by_peer(timeout, "timeout", peers)},
            {
                key: _attempts(value, place)
                for key, value, place in by_peer(attempts, "attempts", peers)
            },
        )

    def applied_to(self, application: Application) -> Application:
        def sized(slots: Slots | None, size: float) -> Slots:
            return Slots(size, slots.queue if slots else math.inf)

        replicas = list(application.replicas)
        for i, size in self.workers.items():
            replicas[i] = replace(replicas[i], workers=sized(replicas[i].workers, size))
        for (i, peer), size in self.connections.items():
            own = replicas[i].connections
            replicas[i] = replace(replicas[i], connections=own | {peer: sized(own.get(peer), size)})
        dependencies, policies = dict(application.dependencies), dict(application.policies)
        for peer, size in self.dependencies.items():
            dependencies[peer] = sized(dependencies.get(peer), size)
        changes: dict[tuple[str, str], dict[str, Any]] = {}
        for name, given in (("timeout", self.timeouts), ("attempts", self.attempts)):
            for key, value in given.items():
                changes.setdefault(key, {"source": "given"})[name] = value
        for key in self.attempts:
            changes[key]["may_try_more"] = False
        for key, new in changes.items():
            policies[key] = replace(policies.get(key, CallPolicy()), **new)
        return replace(
            application, replicas=tuple(replicas), dependencies=dependencies, policies=policies
        )


def check_values(given: Mapping[str, Mapping[str, object]]) -> None:
    """By keyword, where the peers are not known yet."""
    parsers = {"workers": _size, "connections": _size, "timeout": _seconds, "attempts": _attempts}
    for keyword, parse in parsers.items():
        for name, value in given.get(keyword, {}).items():
            parse(value, option(keyword, key=name))


def contradicted(keyword: str, name: str, value: object, finding: str) -> InputError:
    """For a fact that the traces rule out. It was probably meant as a question."""
    given = option(keyword, {name: value})
    return InputError(
        f"{given}: {finding}. With traces, {option(keyword)} says how the system was. To ask what "
        f"a change would do, fit a model without it, and then predict on that model with {given}."
    )


def peers_with_clients(application: Application) -> Peers:
    return application.peers | {CLIENTS: list(dict.fromkeys(s for s, _ in application.entries))}


def _size(value: object, place: str) -> float:
    is_infinite = math.isinf(parse_number(value, place, infinite=True))
    return math.inf if is_infinite else parse_count(value, place, 1, MOST_SLOTS)


def _attempts(value: object, place: str) -> int:
    parse_number(value, place)
    return parse_count(value, place, 1, MOST_ATTEMPTS)


def _seconds(value: object, place: str) -> float:
    if isinstance(value, str) and value != "inf":
        return parse_duration(value, place)
    return parse_number(value, place, infinite=True)


def by_peer(
    given: Mapping[str, T] | None, argument: str, peers: Peers, names: Names | None = None
) -> list[tuple[tuple[str, str], T, str]]:
    """Each `[SERVICE:]PEER` as callers and a peer, with its value and place. The narrowest is last.

    With `names`, a caller may also be a pool or a replica, and the clients are none.
    """
    found = []
    for text, value in (given or {}).items():
        place = option(argument, key=text)
        callers = [c for c, own in peers.items() if text in own and not (names and c == CLIENTS)]
        if callers:
            found += [(-math.inf, (caller, text), value, place) for caller in callers]
            continue
        # Either name may hold a colon of its own.
        known = {peer for own in peers.values() for peer in own}
        peer = max((one for one in known if text.endswith(f":{one}")), key=len, default="")
        if not peer:
            called = [one for c, own in peers.items() for one in own if not names or c != CLIENTS]
            raise unknown_name(place, "peer", text.partition(":")[2] or text, called)
        caller = service = text.removesuffix(f":{peer}")
        members = names.members(caller, place) if names else ()
        if names:
            service = names.service_of[members[0]]
        if service not in peers:
            raise unknown_name(place, "service", service, filter(None, peers))
        if peer not in peers[service]:
            raise InputError(f"{place}: {service} does not call {peer}. Leave out `{caller}:`.")
        found.append((-len(members), (caller, peer), value, place))
    return [row[1:] for row in sorted(found, key=lambda row: row[0])]
