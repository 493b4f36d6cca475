"""Each replica's connections to each peer, and the slots of the dependencies themselves."""

from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.fit.shapes import are_proxy_waits
from cloudrudder.model.fit.slots.hidden_queue import hidden_queue
from cloudrudder.model.fit.slots.pile_up import pile_up
from cloudrudder.model.fit.slots.scene import Scene
from cloudrudder.model.fit.slots.search import Findings, Holders, Stays, search
from cloudrudder.traces.columns import number_rows

CLEARLY_MORE = 1.2
"""Pools must explain this many times the waiting that the peer's own limit does. Where both fit,
the peer's is the cautious choice, since more replicas of the caller do not lift it."""


@dataclass(frozen=True, eq=False)
class CallSearch:
    """Stays are calls. A pool's number is that of `pool_number`, and a dependency's its peer's."""

    stays: Stays
    held: Stays
    """Until their connections were given back, and with their leads."""
    pools: Holders
    before: Findings
    """Of the pools, where the wait lies before the call or in its checkout."""
    on_the_way: Findings
    """Where it lies in a call to a traced service, before that service's span."""
    inside: Findings
    """Where it lies in a call to a dependency."""
    peers: Holders
    dependencies: Findings


def pool_number(scene: Scene, replica: Ints | int, peer: Ints | int) -> Ints:
    return np.asarray(replica * len(scene.tree.peer_names) + peer)


def search_calls(scene: Scene) -> CallSearch:
    tree, checkouts, names = scene.tree, scene.checkouts, scene.tree.peer_names
    visits, calls, position = tree.visits, tree.calls, {name: n for n, name in enumerate(names)}
    caller, origin = visits.replica[calls.visit], visits.start[calls.visit]
    is_held = ~(calls.is_message | calls.is_refused | are_proxy_waits(tree))
    is_held &= np.array(
        [True] * len(tree.endpoints) + [not one.is_failure for one in tree.externals]
    )[calls.target]
    given = {
        int(pool_number(scene, replica, position[peer])): size
        for (replica, peer), size in scene.given.connections.items()
        if peer in position
    }
    pool = np.where(is_held, pool_number(scene, caller, calls.peer), -1)
    family = pool_number(scene, tree.service[caller], calls.peer)
    pools = Holders(pool, family, scene.recording[calls.visit], given, scene.traffic.is_sampled)

    has_checkout = ~np.isnan(checkouts.took)
    kind, _ = number_rows(visits.endpoint[calls.visit], calls.target, scene.shapes.lead_kind)
    lead = np.where(has_checkout, checkouts.took, 1e9 * scene.shapes.lead)
    held = scene.stays(origin + checkouts.held_from, origin + checkouts.held_until, kind, lead)
    # Calls that are timed by their callees have no common clock, and their waits no known place.
    visible = np.where(checkouts.is_further | ~calls.on_own_clock, -1, pool)
    before = search(held, replace(pools, number=visible), pile_up)

    is_open = ~np.isin(pool, [*before.sizes, *pool[has_checkout]])
    end, served = origin + calls.start + calls.duration, scene.recorded[calls.callee]
    behind = scene.stays(end - served, end, calls.target, 1.0 * (calls.duration - served))
    traced = np.where(is_open & scene.is_timed, pool, -1)
    on_the_way = search(behind, replace(pools, number=traced), pile_up)

    is_dependency = is_held & (calls.peer >= len(tree.names.services))
    stays = scene.stays(origin + checkouts.held_from, end, calls.target)
    # What was given up ends before its turn.
    is_whole = is_dependency & ~calls.is_abandoned
    hiding = replace(pools, number=np.where(is_open & is_whole, pool, -1))
    inside = search(stays, hiding, hidden_queue)
    sizes = {position[n]: size for n, size in scene.given.dependencies.items() if n in position}
    peers = replace(
        pools, number=np.where(is_whole, calls.peer, -1), family=calls.peer, given=sizes
    )
    dependencies = search(stays, peers, hidden_queue)

    by_pools, by_peer = (
        waits_by(calls.peer, one.waits, len(names)) for one in (inside, dependencies)
    )
    is_pooled = by_pools > CLEARLY_MORE * by_peer
    is_pooled[calls.peer[np.isin(pool, list(given)) & (inside.waits > 0)]] = True
    inside = inside.without(np.unique(pool[~is_pooled[calls.peer]]), pool)
    if inside.sizes:  # a call reaches the dependency once it has its connection
        dependencies = search(replace(stays, start=stays.start + inside.waits), peers, hidden_queue)
    if dependencies.sizes:  # and it has its connection while the dependency serves it
        served_calls = replace(stays, start=stays.start + inside.waits + dependencies.waits)
        inside = replace(inside, proven=search(served_calls, hiding, hidden_queue).proven)
    return CallSearch(stays, held, pools, before, on_the_way, inside, peers, dependencies)


def waits_by(numbers: Ints, waits: Floats, count: int) -> Floats:
    return np.asarray(np.bincount(numbers, waits, count), float)
