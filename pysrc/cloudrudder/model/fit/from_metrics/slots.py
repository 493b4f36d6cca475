"""Puts the limits that the history shows into the model, and elsewhere what it has proven."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.replica import Replica
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.fit.from_metrics.curves import Curve, Peer
from cloudrudder.model.fit.from_metrics.growth import Growth, Limit, Scene
from cloudrudder.model.fit.slots.averages import UNRECORDED, fewest_slots

_BEFORE_AN_ENTRY = 0.3
"""In holding times: the mean wait for a worker that may be there when nothing times it."""


def with_slots(
    application: Application, scenes: Mapping[str, Scene], growths: Mapping[str, Growth]
) -> Application:
    replicas, entries = list(application.replicas), {service for service, _ in application.entries}
    for service, scene in scenes.items():
        room = growths[service].room
        unseen = (
            0 if scene.includes_queueing else _BEFORE_AN_ENTRY if service in entries else UNRECORDED
        )
        for i, member in enumerate(application.names.services[service]):
            kinds = {one.kind for one in scene.curves if i in one.members}
            if curves := [one for one in scene.curves if one.kind in kinds] or scene.curves:
                replicas[member] = _with_proven(replicas[member], scene, curves, room, unseen)
    dependencies = application.dependencies | {
        peer: _proven(application.dependencies.get(peer), fewest)
        for peer in application.dependency_names
        if (fewest := _fewest_in_dependency(peer, scenes, growths))
    }
    application = replace(application, replicas=tuple(replicas), dependencies=dependencies)
    for growth in growths.values():
        if growth.limit:
            application = _limited(application, growth.limit)
    return application


def _with_proven(
    replica: Replica, scene: Scene, curves: list[Curve], room: float, unseen: float
) -> Replica:
    """`unseen` is the room for a wait before its clock starts."""

    def fewest(held: Callable[[Curve], Floats], variation: float, wait: float = room) -> int:
        return max(
            fewest_slots(one.rate * held(one), scene.arrivals(one), min(variation, 1), wait)
            for one in curves
        )

    def on_a_worker(curve: Curve) -> Floats:
        # Where nothing times a service, a worker is held at least for its work and its calls.
        return np.fmax(curve.latency, curve.work + scene.calls(curve, surely=True))

    def on_a_connection(peer: Peer, curve: Curve) -> Floats:
        return peer.calls * scene.time_of(peer, curve)

    connections = replica.connections | {
        peer.name: _proven(
            replica.connections.get(peer.name),
            fewest(partial(on_a_connection, peer), scene.variation_of(peer)),
        )
        for peer in scene.peers
    }
    known = None if replica.workers == Slots() else replica.workers
    workers = _proven(known, fewest(on_a_worker, scene.variation, max(room, unseen)))
    return replace(replica, workers=workers, connections=connections)


def _fewest_in_dependency(
    name: str, scenes: Mapping[str, Scene], growths: Mapping[str, Growth]
) -> int:
    """0 if no measured service calls it."""
    callers = [
        (scene, peer)
        for scene in scenes.values()
        for peer in scene.peers
        if peer.name == name and scene.curves
    ]
    if not callers:
        return 0
    load = sum(
        max(float(one.total.max()) for one in scene.curves) * peer.calls * np.nan_to_num(peer.delay)
        for scene, peer in callers
    )
    variation = min(scene.variation_of(peer) for scene, peer in callers)
    room = max(growths[scene.service].room for scene, _ in callers)
    return fewest_slots(load, 1.0, variation, room)


def _proven(known: Slots | None, fewest: int) -> Slots:
    if known is not None and known.source != "assumed":
        return known
    return Slots.unknown(max(fewest, known.at_least if known else 0))


def _limited(application: Application, limit: Limit) -> Application:
    replicas, dependencies = list(application.replicas), dict(application.dependencies)
    members, peer = application.names.services[limit.service], limit.peer
    for position, size in limit.sizes.items():
        slots = Slots(size, source="estimated")
        if limit.kind == "dependency":
            dependencies[peer] = slots
        elif limit.kind == "callee":
            for member in application.names.services[peer]:
                replicas[member] = replace(replicas[member], workers=slots)
        elif limit.kind == "workers":
            replicas[members[position]] = replace(replicas[members[position]], workers=slots)
        elif limit.kind == "connections":
            own = replicas[members[position]]
            replicas[members[position]] = replace(own, connections=own.connections | {peer: slots})

    def unqueued(caller: str, dependency: str) -> float:
        is_affected = caller == limit.service or limit.kind == "dependency"
        return 1 / limit.hold if dependency == peer and is_affected else 1

    limited = replace(application, replicas=tuple(replicas), dependencies=dependencies)
    return limited.with_faster_waits(unqueued)


def has_limit(application: Application, service: str) -> bool:
    """Whether slots that are known already may be what it waits for."""
    peers = application.peers[service]
    return any(
        one.peer in peers
        if one.replica is None
        else application.replicas[one.replica].service == service
        for one in application.semaphores
    )
