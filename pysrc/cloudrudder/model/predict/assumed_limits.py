"""Which of the limits that a recording left open hold an answer back, and how to settle them."""

from typing import NamedTuple

import numpy as np

from cloudrudder.errors import listing, option
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.fluid import Loads
from cloudrudder.model.predict.warnings import slots_words

_PART_OF_THE_LONGEST_LINE = 0.25
_MOST_ASSUMED = 4


class _Assumed(NamedTuple):
    words: str
    flag: str
    waiting: float
    """Roughly how many would wait for it, which is its part in the mean latency."""


def assumed_limits(application: Application, proven_loads: Loads) -> list[str]:
    """One sentence on the limits that hold the cautious end back, if the application has any.

    `proven_loads` are those of `application.as_proven()`.
    """
    found = sorted(_assumed(application, proven_loads), key=lambda one: -one.waiting)
    if not found:
        return []
    most = [one for one in found if one.waiting >= _PART_OF_THE_LONGEST_LINE * found[0].waiting]
    flags = " ".join(list(dict.fromkeys(one.flag for one in most))[:_MOST_ASSUMED])
    return [
        "The cautious end of this answer assumes no more than the recording showed in use: "
        f"{listing((one.words for one in most), _MOST_ASSUMED)}. Settle it with the real limit, or "
        f"inf for none: {flags}"
    ]


def _assumed(application: Application, loads: Loads) -> list[_Assumed]:
    def assumed(words: str, keyword: str, name: str, size: float, load: float) -> _Assumed:
        # Sakasegawa's approximation for a queue with several servers.
        waiting = load ** np.sqrt(2 * size + 2) / (1 - load) if load < 1 else np.inf
        return _Assumed(words, option(keyword, {name: "N"}), waiting)

    proven, names, found = application.as_proven(), application.names, []
    known = {(one.kind, one.name) for one in application.semaphores}
    for one, load in zip(proven.semaphores, loads.slots.tolist(), strict=True):
        if (one.kind, one.name) not in known:
            service = "" if one.replica is None else names.service_of[one.replica]
            keyword = "connections" if one.kind == "connections" else "workers"
            name = ":".join(filter(None, (service, one.peer)))
            found.append(assumed(slots_words(proven, one), keyword, name, one.slots.size, load))
    for i, replica in enumerate(application.replicas):
        if 0 < (limit := replica.cpu_limit_at_least) < replica.cores:
            words = f"a processor limit of {limit:.2g} cores on {names.labels[i]}"
            found.append(assumed(words, "cpu_limit", replica.service, limit, loads.processors[i]))
    for (node, cores), load in zip(proven.nodes.items(), loads.nodes.tolist(), strict=True):
        if node in application.nodes_at_least:
            words = f"{cores:.2g} cores on the node {node}"
            found.append(assumed(words, "nodes", node, cores, load))
    return found
