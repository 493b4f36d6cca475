"""Puts the limits that the history shows into the model, and elsewhere what it has proven."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cloudrudder.model.application.call_tree import Application, Call, Wait
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.fit.from_metrics.growth import Growth, Limit, Scene
from cloudrudder.model.fit.slots.averages import fewest_slots


def with_slots(
    application: Application, scenes: Mapping[str, Scene], growths: Mapping[str, Growth]
) -> Application:
    replicas, on_dependencies = list(application.replicas), dict[str, tuple[float, float]]()
    for service, scene in scenes.items():
        members, room = application.names.services[service], growths[service].room
        for i, member in enumerate(members):
            kinds = {one.kind for one in scene.curves if i in one.members}
            curves = [one for one in scene.curves if one.kind in kinds] or scene.curves
            if not curves:
                continue
            # Where nothing times a service, a worker is held at least for its work and its calls.
            held = [
                np.fmax(one.latency, one.work + scene.calls(one, surely=True)) for one in curves
            ]
            load = max(float((one.rate * own).max()) for one, own in zip(curves, held, strict=True))
            connections = dict(replicas[member].connections)
            for peer in scene.peers:
                calls = max(
                    float((one.rate * peer.calls * scene.time_of(peer, one)).max())
                    for one in curves
                )
                connections[peer.name] = _proven(connections.get(peer.name), calls, room)
            workers = _proven(
                replicas[member].workers, load, room, is_set=replicas[member].workers != Slots()
            )
            replicas[member] = replace(replicas[member], workers=workers, connections=connections)
        for peer in (one for one in scene.peers if one.name in application.dependency_names):
            rate = max((float(one.total.max()) for one in scene.curves), default=0)
            before, least_room = on_dependencies.get(peer.name, (0.0, 0.0))
            on_dependencies[peer.name] = (
                before + rate * peer.calls * np.nan_to_num(peer.delay),
                max(room, least_room),
            )
    dependencies = application.dependencies | {
        peer: _proven(application.dependencies.get(peer), *own)
        for peer, own in on_dependencies.items()
    }
    application = replace(application, replicas=tuple(replicas), dependencies=dependencies)
    for growth in growths.values():
        if growth.limit:
            application = _limited(application, growth.limit)
    return application


def _proven(known: Slots | None, load: float, room: float, *, is_set: bool = True) -> Slots:
    if known is not None and is_set and known.source != "assumed":
        return known
    return Slots.unknown(max(fewest_slots(load, room), known.at_least if known else 0))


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

    def unqueued(caller: str, call: Call | Wait) -> Call | Wait:
        is_affected = caller == limit.service or limit.kind == "dependency"
        if isinstance(call, Wait) and call.peer == peer and is_affected:
            return replace(call, delay=call.delay.faster(1 / limit.hold))
        return call

    limited = replace(application, replicas=tuple(replicas), dependencies=dependencies)
    return limited.with_calls(unqueued)


def has_limit(application: Application, service: str) -> bool:
    """Whether slots that are known already may be what it waits for."""
    peers = application.peers[service]
    return any(
        one.peer in peers
        if one.replica is None
        else application.replicas[one.replica].service == service
        for one in application.semaphores
    )
