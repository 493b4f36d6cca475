"""The slots and timeouts that the user gives to a fit, numbered as a tree numbers its replicas."""

from dataclasses import dataclass

import numpy as np

from cloudrudder.model.application.call_policy import CLIENTS
from cloudrudder.model.application.limits import ByName, GivenLimits, Peers
from cloudrudder.model.fit.tree import Tree
from cloudrudder.traces.columns import number_rows


@dataclass(frozen=True)
class LimitOptions:
    """As they were written."""

    workers: ByName = None
    connections: ByName = None
    timeout: ByName = None
    attempts: ByName = None

    def resolve(self, tree: Tree) -> GivenLimits:
        if not any(vars(self).values()):
            return GivenLimits()
        return GivenLimits.resolve(tree.names, _peers(tree), **vars(self))


def carried_over(given: GivenLimits, whole: Tree, part: Tree) -> GivenLimits:
    """For a part of the recording, which may lack some of what was named."""
    if given == GivenLimits():
        return given
    position = {key: number for number, key in enumerate(part.keys)}
    new = {old: position[key] for old, key in enumerate(whole.keys) if key in position}
    return GivenLimits(
        {new[old]: size for old, size in given.workers.items() if old in new},
        given.dependencies,
        {(new[old], peer): size for (old, peer), size in given.connections.items() if old in new},
        given.timeouts,
        given.attempts,
    )


def _peers(tree: Tree) -> Peers:
    visits, calls, names = tree.visits, tree.calls, tree.peer_names
    peers: dict[str, dict[str, None]] = {name: {} for name in (*tree.names.services, CLIENTS)}
    service = tree.service[visits.replica]
    for call in number_rows(service[calls.visit], calls.peer)[1]:
        peers[names[service[calls.visit[call]]]][names[calls.peer[call]]] = None
    peers[CLIENTS] = {names[number]: None for number in np.unique(service[visits.is_entry])}
    return peers
