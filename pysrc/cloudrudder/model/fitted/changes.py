"""What a what-if question may change in a model: each keyword, and what it does to an estimate."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.model.application.call_policy import CallPolicy
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.extensions import ByHolder, Terms, extended
from cloudrudder.model.application.limits import GivenLimits, peers_with_clients
from cloudrudder.model.application.what_if import (
    Balancers,
    Mix,
    Rate,
    Weights,
    resolve_balancers,
    resolve_mix,
    resolve_rate,
    resolve_shares,
)
from cloudrudder.model.fitted.call_counts import resolve_factors, with_call_factors
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.fitted.hangs import with_longer_hangs
from cloudrudder.model.fitted.resizing import resized
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.units import parse_number

ByName = Mapping[str, float]
Change = Callable[[Estimate], Estimate]
"""Its names are resolved already, so it suits each method's estimate and cannot fail."""
_LEAST_CPU_LIMIT, _MOST_SPEED = 0.001, 1e6


class Changes(TypedDict, total=False):
    """The keywords that `Model.replace`, `predict`, `simulate`, `capacity` and `optimize` share.

    A NAME is a service, a pool or a replica. `inf` takes a limit away.
    """

    replicas: Mapping[str, int] | None
    """By NAME. New ones are copies. A count does not choose which replicas go, so the answer is
    for the loss of those that would be missed most."""
    without: str | Iterable[str] | None
    """Pools that are lost in every service, such as a zone; or nodes, or replicas."""
    cores: ByName | None
    cpu_limit: ByName | None
    """By NAME: the cores' worth of processor that a container may use."""
    nodes: ByName | None
    """The cores of each node, or with `*` of all."""
    speed: ByName | None
    """By NAME or dependency, relative to its work or delay as fitted or written."""
    workers: ByName | None
    """By NAME: the requests that a replica serves at once. Or a dependency's own limit."""
    connections: ByName | None
    """By `[SERVICE:]PEER`, as are the next three: the calls that a replica may have under way."""
    timeout: Mapping[str, float | str] | None
    attempts: Mapping[str, int] | None
    calls: ByName | None
    """A factor on their number: 0.2 for a cache that answers 80%."""
    balancer: Balancers
    """One algorithm or dispatch rule for all services, or a mapping by service. Where a service
    changes to a load-aware one, its weights become equal."""
    share: ByHolder
    """One share law for all replicas, or a mapping by NAME in which None takes one away."""
    terms: Terms
    """A list for the whole model, or a mapping by NAME."""


_NOT_BY_NAME = ("without", "balancer", "share", "terms")


def checked(changes: Changes) -> dict[str, Any]:
    """Those that change something."""
    given = {key: value for key, value in changes.items() if value is not None and value != {}}
    for key in changes.keys() - Changes.__optional_keys__:
        raise TypeError(str(unknown_name(key, "keyword", key, Changes.__annotations__, most=20)))
    for key, value in given.items():
        is_by_name = isinstance(value, Mapping) and all(isinstance(name, str) for name in value)
        if key not in _NOT_BY_NAME and not is_by_name:
            raise InputError(f"{key}: give a mapping by name, such as {{'api': 2}}.")
    if "without" in changes:
        lost = changes["without"] or ()
        given["without"] = list(lost) if _is_several(lost) else [lost]
    return {key: value for key, value in given.items() if value != [] or key == "terms"}


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def noted(given: Mapping[str, Any]) -> Change:
    """Keeps the changes in words. A model with any is no longer the system that was measured."""
    texts: list[str] = []
    for key, value in given.items():
        if isinstance(value, Mapping):
            texts += [f"{key} {name}={own}".replace("*=", "") for name, own in value.items()]
        else:
            texts += [f"{key} {own}" for own in (value if _is_several(value) else [value])]
    return _of_application(lambda one: replace(one, changes=(*one.changes, *texts)))


def _of_application(change: Callable[[Application], Application]) -> Change:
    return lambda estimate: replace(estimate, application=change(estimate.application))


def with_extensions(
    application: Application, share: ByHolder, cost: ByHolder, terms: Terms, *, correct: bool
) -> Change:
    # The thesis's fit may be changed much later, so it takes the extensions as they are now.
    new = extended(application, share, cost, terms)
    held = [{"share": r.share, "cost": r.cost, "terms": r.terms} for r in new.replicas]
    return lambda estimate: replace(
        estimate,
        application=replace(estimate.application.changed(1, held), terms=new.terms),
        correction=estimate.correction if correct else None,
    )


def without(application: Application, lost: Iterable[str]) -> Change:
    names, replicas, gone = application.names, application.replicas, set[int]()
    for name in lost:
        place = option("without", name)
        on_node = [i for i, replica in enumerate(replicas) if name and replica.node == name]
        if not (members := names.everywhere(name) or on_node or names.services.get(name)):
            known = [*filter(None, (one.pool for one in replicas)), *application.node_names]
            raise unknown_name(place, "pool, node or replica", name, [*known, *names.labels])
        gone.update(members)
        for service, own in names.services.items():
            if gone.issuperset(own):
                raise InputError(
                    f"{place}: {service} would have no replica left, so every request that needs "
                    "it would fail. Lose only a part of a service."
                )
    return partial(resized, copies=[int(i not in gone) for i in range(len(replicas))])


def rebalanced(estimate: Estimate, balancer: Balancers) -> Estimate:
    application = estimate.application
    chosen = resolve_balancers(application.names, balancer, application.balancers)
    new = {s: one for s, one in chosen.items() if one != application.balancer(s)}
    replicas = replace(application, balancers=new).evened().replicas
    return replace(estimate, application=replace(application, replicas=replicas, balancers=chosen))


def _with_cores(application: Application, cores: ByName) -> Change:
    counts = application.names.by_replica(cores, option("cores"), infinite=True)
    sizes = {i: application.replicas[i].sizes(cores=k) for i, k in counts.items()}
    change = _of_replicas({i: own | {"cores_source": "given"} for i, own in sizes.items()})

    def changed(estimate: Estimate) -> Estimate:
        draws = None if estimate.draws is None else estimate.draws.copy()
        if draws is not None:
            draws[:, 0, list(counts)] = 1
        return change(replace(estimate, draws=draws))

    return changed


def _of_replicas(fields: Mapping[int, dict[str, Any]]) -> Change:
    return _of_application(
        lambda one: one.changed(1, [fields.get(i, {}) for i in range(len(one.replicas))])
    )


def _with_cpu_limit(application: Application, cpu_limit: ByName) -> Change:
    limits = application.names.by_replica(cpu_limit, option("cpu_limit"), infinite=True)
    if min(limits.values()) < _LEAST_CPU_LIMIT:
        raise InputError(f"{option('cpu_limit')}: give at least {_LEAST_CPU_LIMIT} cores.")
    as_given = {"cpu_limit_at_least": 0.0, "is_limit_measured": False}
    sizes = {i: application.replicas[i].sizes(cpu_limit=limit) for i, limit in limits.items()}
    return _of_replicas({i: own | as_given for i, own in sizes.items()})


def _with_nodes(application: Application, nodes: ByName) -> Change:
    if not application.node_names:
        raise InputError(
            f"{option('nodes')}: the model has no nodes. Give it with the traces, when fitting, or "
            "write each replica's `node` into the model."
        )
    cores = {n: parse_number(k, option("nodes", key=n), infinite=True) for n, k in nodes.items()}
    cores = (dict.fromkeys(application.node_names, cores.pop("*")) if "*" in cores else {}) | cores
    for name in cores.keys() - set(application.node_names):
        raise unknown_name(option("nodes", key=name), "node", name, application.node_names)
    unknown = {name: k for name, k in application.nodes_at_least.items() if name not in cores}
    limited = {name: k for name, k in (application.nodes | cores).items() if k < math.inf}
    freed = [i for i, one in enumerate(application.replicas) if cores.get(one.node) == math.inf]
    of_replicas = _of_replicas({i: {"node": ""} for i in freed})
    of_nodes = _of_application(lambda one: replace(one, nodes=limited, nodes_at_least=unknown))
    return lambda estimate: of_nodes(of_replicas(estimate))


def _with_speed(application: Application, speed: ByName) -> Change:
    names = application.names
    given = {name: _speed(value, option("speed", key=name)) for name, value in speed.items()}
    inside, factors = names.set_apart(given, application.dependency_names, "speed")
    speeds = names.spread(inside, option("speed"))

    def of_dependency(_: str, peer: str) -> float:
        return factors.get(peer, 1)

    of_replicas = _of_replicas({i: {"speed": factor} for i, factor in speeds.items()})
    of_waits = _of_application(lambda one: one.with_faster_waits(of_dependency))
    return lambda estimate: of_waits(of_replicas(estimate))


def _speed(value: float | str, place: str) -> float:
    factor = parse_number(value.removesuffix("x") if isinstance(value, str) else value, place)
    if not 1 / _MOST_SPEED <= factor <= _MOST_SPEED:
        raise InputError(f"{place}: {value} is out of range. 2 is twice as fast, and 0.5 half.")
    return factor


def _with_limit(keyword: str, application: Application, given: ByName) -> Change:
    peers = peers_with_clients(application)
    limits = GivenLimits.resolve(application.names, peers, **{keyword: given})
    # When the recording's requests were given up was the doing of the policy that goes.
    outdates_timeouts = keyword in ("timeout", "attempts") and bool(application.timeouts)

    def changed(estimate: Estimate) -> Estimate:
        estimate = with_longer_hangs(estimate, limits.timeouts)
        if (recording := estimate.recording) and outdates_timeouts:
            recording = replace(recording, timeouts={})
        limited = limits.applied_to(estimate.application)
        return replace(estimate, application=limited, recording=recording)

    return changed


def with_other_policies(estimate: Estimate, before: Application) -> Estimate:
    """What follows for the recording, where timeouts or attempts differ from those `before`."""
    policies, usual = estimate.application.policies, CallPolicy()
    pairs = {
        key: (before.policies.get(key, usual), policies.get(key, usual))
        for key in before.policies | policies
    }
    timeouts = {key: new.timeout for key, (old, new) in pairs.items() if new.timeout != old.timeout}
    estimate = with_longer_hangs(estimate, timeouts)
    is_other = timeouts or any(new.attempts != old.attempts for old, new in pairs.values())
    if is_other and before.timeouts and (recording := estimate.recording):
        return replace(estimate, recording=replace(recording, timeouts={}))
    return estimate


def _with_calls(application: Application, calls: ByName) -> Change:
    return partial(with_call_factors, factors=resolve_factors(application, calls))


BY_NAME: dict[str, Callable[[Application, Any], Change]] = {
    "cores": _with_cores,
    "cpu_limit": _with_cpu_limit,
    "nodes": _with_nodes,
    "speed": _with_speed,
    **{key: partial(_with_limit, key) for key in ("workers", "connections", "timeout", "attempts")},
    "calls": _with_calls,
}
"""The changes that keep the replicas, so that their order is free."""


def with_mix(application: Application, mix: Mix) -> Change:
    """Background traffic follows the total, as it does for one rate."""
    rates = resolve_mix(application, mix)
    total = sum(rates.values())

    def changed(estimate: Estimate) -> Estimate:
        scaled = estimate.application.changed(
            total / application.rate, [{}] * len(application.replicas)
        )
        entries = {key: replace(scaled.endpoints[key], rate=rate) for key, rate in rates.items()}
        recording = estimate.recording
        if recording and len(rates) > 1 and (failures := recording.other_failures):
            failed = sum(rate * failures.get(entry_name(*key), 0) for key, rate in rates.items())
            recording = replace(recording, other_failures=failures | {"": failed / total})
        mixed = replace(scaled, endpoints=scaled.endpoints | entries)
        return replace(estimate, application=mixed, recording=recording)

    return changed


def with_traffic(application: Application, rate: Rate, weights: Weights | None) -> Change:
    factor = resolve_rate(application, rate) / application.rate
    shares = [{"weight": share} for share in resolve_shares(application, weights)]
    return _of_application(lambda one: one.changed(factor, shares))
