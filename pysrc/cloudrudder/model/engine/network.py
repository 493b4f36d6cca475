"""Hands an application to Julia. CloudRudder's `description/reading.jl` reads it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import tomli_w

from cloudrudder import runtime
from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError
from cloudrudder.julia.files import construction
from cloudrudder.julia.values import ask, encode
from cloudrudder.model.application.call_policy import CLIENTS
from cloudrudder.model.application.call_tree import (
    Application,
    Call,
    Compute,
    EndpointKey,
    Group,
    Wait,
)
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.application.extensions import Attachment, attachments
from cloudrudder.model.application.slots import Slots

_FEWEST_TO_DRAW_FROM = 30
"""With fewer samples, the fitted distribution has the better tail."""


def create_network(application: Application) -> runtime.Handle:
    description = Description(application, Naming.numbered(application))
    text = tomli_w.dumps(description.tables())
    samples = np.concatenate(description.samples, dtype=float)
    return runtime.Handle("create_network", np.frombuffer(text.encode(), np.uint8), samples)


@dataclass(frozen=True, eq=False)
class ExtendedNetwork:
    network: runtime.Handle
    parameters: Floats
    """The differentiable fields of all extensions, which end a setting."""
    fields: list[tuple[Attachment, str, range]]
    """Each of those fields with its positions in `parameters`."""
    states: list[str]
    """`STATE` for a term of the whole model, and `REPLICA.STATE` for one of a replica."""


def create_extended_network(application: Application) -> ExtendedNetwork:
    network, held = create_network(application), attachments(application)
    if not held:
        return ExtendedNetwork(network, np.empty(0), [], [])
    services, request = list(application.names.services), []
    for one in held:
        name = one.holder and (
            f"s{services.index(one.holder)}" if one.replica is None else f"r{one.replica}"
        )
        request.append([name, construction(one.extension, one.kind)])
    network = runtime.Handle("extend_network", encode(request), owner=network)
    parameters, rows = ask("describe_extensions", owner=network)
    fields, states, before = [], [], 0
    for one, (own_fields, own_states) in zip(held, rows, strict=True):
        for field, size in own_fields:
            fields.append((one, field, range(before, before := before + size)))
        states += [f"{one.holder}.{state}" if one.holder else state for state in own_states]
    for state, _ in filter(lambda pair: pair[1] > 1, Counter(states).items()):
        raise InputError(f"Two terms have the state {state}. Give one of them another name.")
    return ExtendedNetwork(network, parameters, fields, states)


def sources(application: Application) -> list[tuple[EndpointKey, bool]]:
    """Where requests arrive and whether they are background, in the order of Julia's numbers."""
    background = [key for key, one in application.endpoints.items() if one.background_rate > 0]
    return [(key, False) for key in application.entries] + [(key, True) for key in background]


def routes(application: Application) -> list[EndpointKey]:
    """Every endpoint, in the order of Julia's numbers."""
    position = {service: i for i, service in enumerate(application.names.services)}
    return sorted(application.endpoints, key=lambda key: position[key[0]])


def branches(application: Application) -> list[tuple[EndpointKey, Group, Call | Wait]]:
    """Every call that an endpoint may make, in the order of Julia's numbers."""
    return [
        (key, step, call)
        for key in routes(application)
        for step in application.endpoints[key].steps
        if isinstance(step, Group)
        for call in step.calls
    ]


@dataclass(frozen=True)
class Naming:
    """What Julia calls each thing."""

    services: dict[str, str]
    replicas: list[str]
    endpoints: dict[EndpointKey, str]
    dependencies: dict[str, str]
    nodes: dict[str, str]

    @classmethod
    def numbered(cls, application: Application) -> "Naming":
        """With which any text is safe."""
        return cls(
            {service: f"s{i}" for i, service in enumerate(application.names.services)},
            [f"r{i}" for i in range(len(application.replicas))],
            {key: f"e{i}" for i, key in enumerate(application.endpoints)},
            {name: f"d{i}" for i, name in enumerate(application.dependency_names)},
            {name: f"n{i}" for i, name in enumerate(application.nodes)},
        )

    @classmethod
    def real(cls, application: Application, replicas: list[str]) -> "Naming":
        return cls(
            {service: service for service in application.names.services},
            replicas,
            {key: key[1] for key in application.endpoints},
            {name: name for name in application.dependency_names},
            {name: name for name in application.nodes},
        )


class Description:
    def __init__(self, application: Application, naming: Naming) -> None:
        self._application, self._replicas = application, naming.replicas
        self._endpoints, self._nodes = naming.endpoints, naming.nodes
        self._ends: dict[tuple[str, str | None], str] = {
            (service, None): name for service, name in naming.services.items()
        }
        for replica, name in zip(application.replicas, naming.replicas, strict=True):
            self._ends[replica.service, replica.name] = name
        # A wait that is named as a service stands for calls to it, and shares their connections.
        self._peers = naming.dependencies | naming.services
        self._numbers: dict[Distribution, int] = {}
        self._times: list[dict[str, Any]] = []
        self.samples: list[Floats] = [np.empty(0)]

    def tables(self) -> dict[str, Any]:
        application, ends = self._application, self._ends
        services = {service: self._service(service) for service in application.names.services}
        for key, endpoint in application.endpoints.items():
            steps = [self._step(key[0], step) for step in endpoint.steps]
            services[key[0]]["endpoints"].append({"name": self._endpoints[key], "steps": steps})
        arrivals = []
        for key, background in sources(application):
            endpoint = application.endpoints[key]
            rate = float(endpoint.background_rate if background else endpoint.rate)
            own = self._address(key) | self._policy(CLIENTS, key[0])
            arrivals.append(own | {"rate": rate, "background": background})
        links = [
            {"from": ends[link.caller], "to": ends[link.callee], "delay": self._time(link.delay)}
            for link in application.links
        ]
        tables = {"services": list(services.values()), "arrivals": arrivals, "links": links}
        nodes = [{"name": self._nodes[n], "cores": float(k)} for n, k in application.nodes.items()]
        dependencies = self._slots(application.dependencies)
        return tables | {"times": self._times, "nodes": nodes, "dependencies": dependencies}

    def _service(self, service: str) -> dict[str, Any]:
        application, balancer = self._application, self._application.balancer(service)
        members, groups = application.names.services[service], application.names.groups(service)
        pool = {member: number for number, group in enumerate(groups, 1) for member in group}
        rule, choices = balancer.rule
        return {
            "name": self._ends[service, None],
            "replicas": [self._replica(member) for member in members],
            "balancer": {
                "rule": rule,
                "choices": choices,
                "per_caller": balancer.per_caller,
                "pools": [pool[member] for member in members] if len(groups) > 1 else [],
                "between_pools": balancer.between_pools,
            },
            "endpoints": [],
        }

    def _replica(self, number: int) -> dict[str, Any]:
        replica = self._application.replicas[number]
        own = {"name": self._replicas[number], "node": self._nodes.get(replica.node, "")}
        return own | replica.for_julia() | {"connections": self._slots(replica.connections)}

    def _slots(self, by_peer: dict[str, Slots]) -> list[dict[str, Any]]:
        return [
            {"peer": self._peers.get(peer, ""), **slots.for_julia()}
            for peer, slots in by_peer.items()
            if slots.is_limit
        ]

    def _policy(self, caller: str, peer: str) -> dict[str, Any]:
        policy = self._application.policies.get((caller, peer))
        return {"policy": policy.for_julia()} if policy else {}

    def _address(self, key: EndpointKey) -> dict[str, Any]:
        return {"peer": self._peers[key[0]], "endpoint": self._endpoints[key]}

    def _step(self, service: str, step: Compute | Group) -> dict[str, Any]:
        if isinstance(step, Group):
            calls = [self._call(call) | self._policy(service, call.peer) for call in step.calls]
            bound = {"at_once": step.at_once} if step.at_once else {}
            return {"mode": step.mode, "calls": calls, **bound}
        replicas, members = self._application.replicas, self._application.names.services[service]
        return {"work": {self._replicas[i]: self._time(step.on(replicas[i].name)) for i in members}}

    def _call(self, call: Call | Wait) -> dict[str, Any]:
        if isinstance(call, Call):
            return self._address(call.callee) | {"counts": call.counts}
        return {
            "delay": self._time(call.delay),
            "peer": self._peers[call.peer],
            "counts": call.counts,
        }

    def _time(self, time: Distribution) -> int:
        if time not in self._numbers:
            last = first = self._times[-1]["last"] if self._times else 0
            if time.samples is not None and len(time.samples) >= _FEWEST_TO_DRAW_FROM:
                self.samples.append(time.samples)
                last += len(time.samples)
            self._times.append(
                {"rates": time.rates, "advance": time.advance, "first": first + 1, "last": last}
            )
            self._numbers[time] = len(self._times)
        return self._numbers[time]
