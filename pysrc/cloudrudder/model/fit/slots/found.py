"""The slots of a recording, and its calls without the waits for them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.limits import GivenLimits, contradicted
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.fit.presence import Presence
from cloudrudder.model.fit.slots.averages import (
    UNNOTICED,
    UNRECORDED,
    proven_on_average,
    waits_before,
    waits_inside,
)
from cloudrudder.model.fit.slots.connections import CLEARLY_MORE, CallSearch, search_calls, waits_by
from cloudrudder.model.fit.slots.scene import Scene, set_scene
from cloudrudder.model.fit.slots.search import Findings, Holders
from cloudrudder.model.fit.slots.siblings import shared_by_siblings
from cloudrudder.model.fit.slots.waits import Unqueued, take_waits_out
from cloudrudder.model.fit.slots.workers import WorkerSearch, search_workers
from cloudrudder.model.fit.stretches import Period
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.requests.traffic import Traffic

_FEW_VISITS = 30


@dataclass(frozen=True, eq=False)
class FoundSlots:
    """The lists are by replica of the tree."""

    workers: list[Slots]
    connections: list[dict[str, Slots]]
    dependencies: dict[str, Slots]

    def applied_to(self, application: Application) -> Application:
        """It may lack what only failed requests called."""

        def called(by_peer: dict[str, Slots], peers: Iterable[str]) -> dict[str, Slots]:
            return {peer: by_peer[peer] for peer in peers if peer in by_peer}

        replicas = tuple(
            replace(one, workers=workers, connections=called(pools, application.peers[one.service]))
            for one, workers, pools in zip(
                application.replicas, self.workers, self.connections, strict=True
            )
        )
        dependencies = called(self.dependencies, application.dependency_names)
        return replace(application, replicas=replicas, dependencies=dependencies)


def find_slots(
    traffic: Traffic, tree: Tree, presence: Presence, busiest: Period, given: GivenLimits
) -> tuple[FoundSlots, Unqueued]:
    scene = set_scene(traffic, tree, given)
    workers, calls = _attributed(scene, search_workers(scene), search_calls(scene))
    _check_given(scene, workers, calls)
    visits = tree.visits
    rate = visits.weight * busiest.holds(visits.elapsed) / (busiest.ends - busiest.starts).sum()
    call_rate = rate[scene.tree.calls.visit]
    if traffic.is_sampled:
        workers, calls = _with_mean_waits(scene, workers, calls)

    by_replica = _slots(
        [workers.before, workers.inside],
        proven_on_average(workers.stays, workers.holders, rate, UNRECORDED),
    )
    by_pool = _slots(
        [calls.before, calls.on_the_way, calls.inside],
        proven_on_average(calls.stays, calls.pools, call_rate, UNNOTICED),
    )
    by_peer = _slots(
        [calls.dependencies], proven_on_average(calls.stays, calls.peers, call_rate, UNNOTICED)
    )
    found = _with_siblings(scene, presence, by_replica, by_pool, by_peer)
    return found, take_waits_out(scene, workers, calls)


def _attributed(
    scene: Scene, workers: WorkerSearch, calls: CallSearch
) -> tuple[WorkerSearch, CallSearch]:
    """A wait on the way to a service is for the caller's pool or the callee's workers, not both."""
    tree, pool, count = scene.tree, calls.pools.number, len(scene.tree.peer_names)
    peer, replica = tree.calls.peer, tree.visits.replica
    by_pools = waits_by(peer, calls.on_the_way.waits, count)
    is_pooled = by_pools > CLEARLY_MORE * waits_by(
        tree.service[replica], workers.before.waits, count
    )
    is_pooled[peer[np.isin(pool, list(calls.pools.given)) & (calls.on_the_way.waits > 0)]] = True
    waited_at = np.unique(replica[workers.before.waits > 0])
    before = workers.before.without(waited_at[is_pooled[tree.service[waited_at]]], replica)
    on_the_way = calls.on_the_way.without(np.unique(pool[~is_pooled[peer]]), pool)
    return replace(workers, before=before), replace(calls, on_the_way=on_the_way)


def _with_mean_waits(
    scene: Scene, workers: WorkerSearch, calls: CallSearch
) -> tuple[WorkerSearch, CallSearch]:
    """A sample does not show who waited, but a given size says how long they did on average."""
    rate = scene.tree.visits.weight / scene.traffic.seconds
    call_rate = rate[scene.tree.calls.visit]
    for_workers = waits_before(workers.stays, workers.holders, rate)
    for_pools = waits_before(calls.held, calls.pools, call_rate)
    for_peers = waits_inside(calls.stays, calls.peers, call_rate)
    return replace(workers, before=replace(workers.before, waits=for_workers)), replace(
        calls,
        before=replace(calls.before, waits=for_pools),
        dependencies=replace(calls.dependencies, waits=for_peers),
    )


def _check_given(scene: Scene, workers: WorkerSearch, calls: CallSearch) -> None:
    def refuted(holders: Holders, *places: Findings) -> Iterable[tuple[int, int, int]]:
        for holder, size in holders.given.items():
            needed = [one.needed[holder] for one in places if holder in one.needed]
            if min(needed, default=0) > size:
                yield holder, int(size), min(needed)

    labels, peers = scene.tree.names.labels, scene.tree.peer_names
    for replica, size, seen in refuted(workers.holders, workers.before, workers.inside):
        finding = f"the traces show {labels[replica]} serving {seen} requests at once"
        raise contradicted("workers", labels[replica], size, finding)
    for pool, size, seen in refuted(calls.pools, calls.before, calls.on_the_way, calls.inside):
        label, peer = labels[pool // len(peers)], peers[pool % len(peers)]
        finding = f"the traces show {seen} calls from {label} to {peer} at once"
        raise contradicted("connections", f"{label}:{peer}", size, finding)
    for number, size, seen in refuted(calls.peers, calls.dependencies):
        finding = f"the traces show {peers[number]} serving {seen} calls at once"
        raise contradicted("workers", peers[number], size, finding)


def _slots(places: list[Findings], on_average: Mapping[int, int]) -> dict[int, Slots]:
    """By holder. Each of the places in which its wait could lie bounds what is proven."""
    proven: dict[int, int] = {}
    for found in places:
        proven |= {one: min(n, proven.get(one, n)) for one, n in found.proven.items()}
    proven |= {one: max(n, proven.get(one, n)) for one, n in on_average.items()}
    slots = {one: Slots.unknown(count) for one, count in proven.items()}
    for found in places:
        slots |= {one: Slots(size, source="estimated") for one, size in found.sizes.items()}
    return slots


def _with_siblings(
    scene: Scene,
    presence: Presence,
    by_replica: dict[int, Slots],
    by_pool: dict[int, Slots],
    by_peer: dict[int, Slots],
) -> FoundSlots:
    tree, whereabouts = scene.tree, scene.traffic.spans.whereabouts
    count, peers = len(tree.replicas), tree.peer_names
    visits = np.bincount(tree.visits.replica, minlength=count)
    is_new = ((presence.came > 0) | (visits < _FEW_VISITS)).tolist()
    places = (whereabouts.get(key) for key in tree.keys)
    workload = [(one.namespace, one.workload) if one and one.workload else None for one in places]
    # A proxy that only passes requests on has no slots that its spans could show.
    is_working = _busy_seconds(scene, count) > 0

    families = defaultdict[tuple[int, str | None], dict[int, Slots]](dict)
    for replica, slots in by_replica.items():
        families[tree.service[replica], None][replica] = slots
    for pool, slots in by_pool.items():
        replica, peer = divmod(pool, len(peers))
        families[tree.service[replica], peers[peer]][replica] = slots
    dependencies = {peers[number]: slots for number, slots in by_peer.items()}
    found = FoundSlots([Slots()] * count, [{} for _ in range(count)], dependencies)
    for (_, name), own in families.items():
        for replica, slots in shared_by_siblings(own, workload, is_new).items():
            if not (slots.is_limit or is_working[replica]):
                continue
            if name is None:
                found.workers[replica] = slots
            elif not _is_implied(slots, dependencies.get(name)):
                found.connections[replica][name] = slots
    return found


def _busy_seconds(scene: Scene, count: int) -> Floats:
    intervals = scene.shapes.intervals
    replica: Ints = scene.tree.visits.replica[intervals.visit]
    return waits_by(replica, intervals.stop - intervals.start, count)


def _is_implied(pool: Slots, dependency: Slots | None) -> bool:
    """Behind a dependency's limit, a pool that is no smaller holds nothing up."""
    return dependency is not None and pool.at_least >= dependency.size
