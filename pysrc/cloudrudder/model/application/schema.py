"""The description that people write: read into an application, and written back."""

import math
from collections.abc import Collection
from dataclasses import replace
from graphlib import CycleError
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from cloudrudder.documents import check_version
from cloudrudder.errors import unknown_name
from cloudrudder.julia.extensions import Extension
from cloudrudder.model.application.balancer import Balancer
from cloudrudder.model.application.call_policy import CLIENTS, CallPolicy
from cloudrudder.model.application.call_tree import (
    Application,
    Call,
    Compute,
    Endpoint,
    EndpointKey,
    Group,
    Link,
    Wait,
    nearest_counts,
)
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.application.names import Names
from cloudrudder.model.application.place import Place
from cloudrudder.model.application.replica import SERVICE_KEYS, Replica, Terms, write_terms
from cloudrudder.model.application.slots import MOST_SLOTS, WrittenSlots
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.validation import AboveZero, Location, Seconds, ZeroOrMore, choice

FORMAT_VERSION = 2

_TOP_KEYS = ("phases", "services", "links", "terms", "dependencies", "nodes", "changes")
_ENDPOINT_KEYS = ("steps", "rate", "background_rate")
_SERVICE_KEYS = ("replicas", "endpoints", "balancer", "calls", "clients", *SERVICE_KEYS)
_STEP_KEYS = ("call", "wait", "parallel", "async", "work", "by_replica")
_TIME_KEYS = ("mean", "cv", "phases", "rates", "advance")
_MOST_PHASES = 400
_Phases = Annotated[int, Meta(ge=1, le=_MOST_PHASES)]
_Spread = Annotated[float, Meta(ge=_MOST_PHASES**-0.5, le=100)]
_Calls = Annotated[float, Meta(ge=0, le=10_000)]
_AtOnce = Annotated[int, Meta(ge=1, le=MOST_SLOTS)]
_Chances = tuple[Annotated[float, Meta(ge=0, le=1)], ...]
_BetweenPools = Annotated[str, choice("way", ("random", "round-robin"))]


def parse_application(description: Any, file: str) -> Application:
    top = Place(description, Location(file))
    check_version(top.table().value, FORMAT_VERSION, file)
    top.table("format_version", *_TOP_KEYS)
    return _Parser(top).application()


class _Parser:
    def __init__(self, top: Place) -> None:
        self._top = top
        self._phases = top.get("phases", 1).read(_Phases)
        self._replicas: list[Replica] = []
        self._endpoints: dict[EndpointKey, Place] = {}
        for name, service in top["services"].items():
            service.table(*_SERVICE_KEYS, *_ENDPOINT_KEYS)
            self._replicas += _replicas(name, service)
            self._endpoints |= {(name, label): place for label, place in _endpoints(service)}
        self._names = Names([(r.service, r.pool, r.name) for r in self._replicas])
        self._pairs = dict.fromkeys((r.service, r.name) for r in self._replicas)

    def application(self) -> Application:
        endpoints = {key: self._endpoint(key[0], place) for key, place in self._endpoints.items()}
        links = [
            link for place in self._top.get("links", []).elements() for link in self._links(place)
        ]
        services = self._top["services"].items()
        balancers = {
            name: _balancer(own["balancer"]) for name, own in services if "balancer" in own
        }
        terms = self._top.get("terms", []).read(Terms)
        changes = self._top.get("changes", []).read(tuple[str, ...])
        application = Application(
            tuple(self._replicas), endpoints, tuple(links), balancers, terms, changes=changes
        )
        application = _with_limits(application, self._top)
        if not application.entries:
            raise self._top.error("no requests arrive. Give a service or an endpoint a `rate`.")
        try:
            application.callers_first()
        except CycleError as error:
            circle = " -> ".join(entry_name(*key) for key in reversed(error.args[1]))
            raise self._top.error(
                f"calls go in a circle: {circle}. Give the inner call an endpoint of its own."
            ) from None
        return application

    def _endpoint(self, service: str, place: Place) -> Endpoint:
        steps = tuple(self._step(service, step) for step in place["steps"].elements())
        if not any(isinstance(step, Compute) for step in steps):
            raise place["steps"].error(
                'an endpoint needs some work of its own. Add a step like "1ms".'
            )
        rates = (place.get(key, 0).read(ZeroOrMore) for key in ("rate", "background_rate"))
        return Endpoint(steps, *rates)

    def _step(self, service: str, step: Place) -> Compute | Group:
        if "call" in step or "wait" in step:
            return Group("sequential", (self._call(step),))
        for mode in ("parallel", "async"):
            if mode in step:
                allowed = (mode, "at_once") if mode == "parallel" else (mode,)
                calls = step.table(*allowed)[mode].elements()
                if not calls:
                    raise step.error(f"`{mode}` is empty. List its calls, or remove it.")
                at_once = step["at_once"].read(_AtOnce) if "at_once" in step else None
                return Group(mode, tuple(self._call(call) for call in calls), at_once)
        if "work" in step or "by_replica" in step:
            return self._compute(service, step.table("work", "by_replica"))
        if isinstance(step.value, dict):
            step.table(*_STEP_KEYS, *_TIME_KEYS)
        return Compute(self._distribution(step))

    def _compute(self, service: str, step: Place) -> Compute:
        work = self._distribution(step["work"]) if "work" in step else None
        own = [self._replicas[member] for member in self._names.services[service]]
        given = {name: self._distribution(p) for name, p in step.get("by_replica", {}).items()}
        known = [name for replica in own for name in (replica.name, replica.pool) if name]
        for name in given.keys() - set(known):
            raise unknown_name(str(step["by_replica"]), f"replica of {service}", name, known)
        by_replica = {r.name: time for r in own if (time := given.get(r.name) or given.get(r.pool))}
        for replica in own:
            if work is None and replica.name not in by_replica:
                raise step.error(
                    f"{replica.name} has no work. Name it in `by_replica`, or add `work`."
                )
        return Compute(work, by_replica)

    def _call(self, place: Place) -> Call | Wait:
        if isinstance(place.value, str):
            place = Place({"call": place.value}, place.at)
        counts = _counts(place.table().get("count", 1))
        if "wait" in place:
            place.table("wait", "name", "dependency", "count")
            name, dependency = (place.get(key, "").read(str) for key in ("name", "dependency"))
            return Wait(name, self._distribution(place["wait"]), counts, dependency)
        service = place.table("call", "endpoint", "count")["call"].read(str)
        if service not in self._names.services:
            raise unknown_name(str(place), "service", service, self._names.services)
        offered = [label for owner, label in self._endpoints if owner == service]
        if "endpoint" not in place and len(offered) > 1:
            raise place.error(
                f"{service} has several endpoints. Add one: endpoint = {offered[0]!r}."
            )
        endpoint = place.get("endpoint", offered[0]).read(str)
        if endpoint not in offered:
            raise unknown_name(str(place), f"endpoint of {service}", endpoint, offered)
        return Call((service, endpoint), counts)

    def _distribution(self, place: Place) -> Distribution:
        if "rates" in place:
            return _coxian(place.table("rates", "advance", "samples"))
        if "cv" in place:
            mean = place.table("mean", "cv")["mean"].read(Seconds)
            return Distribution.with_spread(mean, place["cv"].read(_Spread))
        if isinstance(place.value, dict):
            phases = place.table("mean", "phases", "cv").get("phases", self._phases)
            return Distribution.erlang(place["mean"].read(Seconds), phases.read(_Phases))
        return Distribution.erlang(place.read(Seconds), self._phases)

    def _links(self, place: Place) -> list[Link]:
        delay = self._distribution(place.table("from", "to", "delay")["delay"])
        return [
            Link(a, b, delay) for a in self._ends(place["from"]) for b in self._ends(place["to"])
        ]

    def _ends(self, place: Place) -> list[tuple[str, str | None]]:
        """A NAME, or the pair [service, replica], which no character in a name can confuse."""
        if place.is_list:
            pair = place.read(tuple[str, ...])
            if pair not in self._pairs:
                known = map("/".join, self._pairs)
                raise unknown_name(str(place), "replica", "/".join(pair), known)
            return [(pair[0], pair[1])]
        if place.read(str) in self._names.services:
            return [(place.value, None)]
        members = self._names.part(place.value, str(place))
        return [(self._replicas[member].service, self._replicas[member].name) for member in members]


def _with_limits(application: Application, top: Place) -> Application:
    """Reads the dependencies, the nodes and the policies, and checks the names that they use."""

    def require(place: Place, noun: str, name: str, known: Collection[str]) -> None:
        if name not in known:
            raise unknown_name(str(place), noun, name, known)

    dependencies, nodes, at_least, policies = {}, {}, {}, {}
    for name, place in top.get("dependencies", {}).items():
        require(place, "name of a wait", name, application.dependency_names)
        dependencies[name] = place.table("slots")["slots"].read(WrittenSlots)
    for name, place in top.get("nodes", {}).items():
        if "at_least" in place.table("cores", "at_least"):
            at_least[name] = place["at_least"].read(AboveZero)
        if "cores" in place or name not in at_least:
            nodes[name] = place["cores"].read(AboveZero)
    for service, place in top["services"].items():
        for peer, own in place.get("calls", {}).items():
            require(own, f"peer of {service}", peer, application.peers[service])
            policies[service, peer] = CallPolicy.read(own)
        if "clients" in place:
            policies[CLIENTS, service] = CallPolicy.read(place["clients"])
    for replica in application.replicas:
        place, peers = top["services"][replica.service], application.peers[replica.service]
        for peer in replica.connections:
            require(place.get("connections", {}), f"peer of {replica.service}", peer, peers)
        if replica.node and replica.node not in nodes and replica.node not in at_least:
            raise place.error(
                f"there is no node {replica.node!r}. Give its `cores` in the table `nodes`."
            )
    application = replace(application, nodes=nodes, nodes_at_least=at_least)
    return replace(application, dependencies=dependencies, policies=policies)


def _replicas(service: str, place: Place) -> list[Replica]:
    """Without `replicas` a service has one, of its own name. Its settings are their defaults."""
    listed = place.get("replicas", {service: {}})
    if listed.is_list:
        names = listed.read(list[str])
        if len(set(names)) < len(names):
            raise listed.error("a name is listed twice. Give every replica its own.")
        listed = Place({name: {} for name in names}, listed.at)
    replicas = [Replica.read(service, name, own, place) for name, own in listed.items()]
    if not any(replica.weight for replica in replicas):
        raise listed.error("no replica takes traffic. Give at least one a weight above 0.")
    weighted = ["weight" in own for _, own in listed.items()]
    if any(weighted) and not all(weighted):
        raise listed.error("only some replicas have a weight. Give one to all of them, or to none.")
    return replicas


def _balancer(place: Place) -> Balancer:
    if isinstance(place.value, str | Extension) or "type" in place:
        return Balancer.named(place.value, str(place))
    place.table("algorithm", "per_caller", "between_pools")
    per_caller = place.get("per_caller", False).read(bool)
    balancer = Balancer.named(place["algorithm"].value, str(place), per_caller=per_caller)
    between = place.get("between_pools", balancer.between_pools)
    return replace(balancer, between_pools=between.read(_BetweenPools))


def _endpoints(service: Place) -> list[tuple[str, Place]]:
    """A service without `endpoints` is its own, unnamed one."""
    if "endpoints" not in service:
        return [("", service)]
    for key in _ENDPOINT_KEYS:
        if key in service:
            raise service.error(f"`{key}` stands beside `endpoints`. Move it into one of them.")
    endpoints = [
        (name, place.table(*_ENDPOINT_KEYS)) for name, place in service["endpoints"].items()
    ]
    if not endpoints:
        raise service["endpoints"].error("it is empty. Add an endpoint with `steps`.")
    return endpoints


def _counts(place: Place) -> tuple[float, ...]:
    """A list is the probabilities of 0, 1, 2, ... calls, and a number is their mean."""
    if place.is_list:
        probabilities: tuple[float, ...] = place.read(_Chances)
        if not math.isclose(total := sum(probabilities), 1, abs_tol=1e-6):
            raise place.error(
                f"the probabilities of 0, 1, 2, ... calls add up to {total:g}, not 1."
            )
        return tuple(p / total for p in probabilities) if abs(total - 1) > 1e-12 else probabilities
    return nearest_counts(place.read(_Calls))


def _coxian(place: Place) -> Distribution:
    rates = place["rates"].read(tuple[AboveZero, ...])
    advance = place.get("advance", []).read(_Chances)
    if len(advance) != len(rates) - 1:
        raise place.error("`advance` must have one value fewer than `rates`.")
    samples = place.get("samples", None)
    if samples.value is not None and not isinstance(samples.value, np.ndarray):
        raise samples.error("only a saved model holds samples. Remove the key.")
    return Distribution(rates, advance, samples.value)


Table = dict[str, Any]


def describe_application(application: Application, *, samples: bool) -> Table:
    """With `samples`, it keeps its measurements, as arrays, and what was changed since."""

    def time(distribution: Distribution) -> Table:
        table: Table = {"rates": list(distribution.rates), "advance": list(distribution.advance)}
        if samples and distribution.samples is not None:
            table["samples"] = distribution.samples
        return table

    def call(one: Call | Wait) -> Table:
        count = {} if one.counts == (0, 1) else {"count": list(one.counts)}
        if isinstance(one, Wait):
            peer = {"dependency": one.dependency} if one.dependency else {}
            return {"wait": time(one.delay), "name": one.name, **peer, **count}
        return {"call": one.callee[0], "endpoint": one.callee[1], **count}

    def step(one: Compute | Group) -> Table:
        if isinstance(one, Group):
            calls = [call(member) for member in one.calls]
            bound = {"at_once": one.at_once} if one.at_once else {}
            return calls[0] if one.mode == "sequential" else {one.mode: calls, **bound}
        own = {name: time(work) for name, work in one.by_replica.items()}
        return ({"work": time(one.work)} if one.work else {}) | ({"by_replica": own} if own else {})

    services: Table = {
        name: {"replicas": {}, "endpoints": {}} for name in application.names.services
    }
    for name, balancer in application.balancers.items():
        services[name]["balancer"] = {
            "algorithm": balancer.extension.to_dict() if balancer.extension else balancer.algorithm,
            "per_caller": balancer.per_caller,
            "between_pools": balancer.between_pools,
        }
    for (caller, peer), policy in application.policies.items():
        if caller == CLIENTS:
            services[peer]["clients"] = policy.described()
        else:
            services[caller].setdefault("calls", {})[peer] = policy.described()
    for replica in application.replicas:
        services[replica.service]["replicas"][replica.name] = replica.described()
    for (service, name), endpoint in application.endpoints.items():
        rates = {"rate": endpoint.rate, "background_rate": endpoint.background_rate}
        table = {key: rate for key, rate in rates.items() if rate}
        services[service]["endpoints"][name] = table | {"steps": [step(s) for s in endpoint.steps]}
    links = [
        {"from": _end(*link.caller), "to": _end(*link.callee), "delay": time(link.delay)}
        for link in application.links
    ]
    sizes = {"cores": application.nodes, "at_least": application.nodes_at_least}
    shared = {
        "terms": write_terms(application.terms),
        "dependencies": {
            name: {"slots": slots.described()} for name, slots in application.dependencies.items()
        },
        "nodes": {
            name: {key: cores[name] for key, cores in sizes.items() if name in cores}
            for name in application.node_names
        },
        "changes": list(application.changes) if samples else [],
    }
    used = {key: table for key, table in shared.items() if table}
    return {"format_version": FORMAT_VERSION, **used, "services": services, "links": links}


def _end(service: str, replica: str | None) -> str | list[str]:
    return service if replica is None else [service, replica]
