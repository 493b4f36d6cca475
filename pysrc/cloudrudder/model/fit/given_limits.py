"""The slots and timeouts that the user gives to a fit, numbered as a tree numbers its replicas."""

from dataclasses import dataclass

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


def target_peers(tree: Tree) -> list[str]:
    """By target of a call: the service or the dependency."""
    return [service for service, _ in tree.endpoints] + [one.peer for one in tree.externals]


def _peers(tree: Tree) -> Peers:
    visits, calls, names = tree.visits, tree.calls, target_peers(tree)
    peers: dict[str, dict[str, None]] = {name: {} for name in (*tree.names.services, CLIENTS)}
    caller = visits.endpoint[calls.visit]
    for call in number_rows(caller, calls.target)[1]:
        peers[names[caller[call]]][names[calls.target[call]]] = None
    for endpoint in sorted(set(visits.endpoint[visits.is_entry].tolist())):
        peers[CLIENTS][names[endpoint]] = None
    return peers
