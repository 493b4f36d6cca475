"""How precisely the recording shows for how long slots are held. A full pool magnifies that."""

import math
from collections import defaultdict

import numpy as np

from cloudrudder.model.application.call_tree import Application, Call, EndpointKey, Group
from cloudrudder.model.application.distribution import Distribution
from cloudrudder.model.application.slots import Semaphore

_BLOCKS = 20


def held_waits(application: Application, semaphore: Semaphore) -> tuple[float, float]:
    """The seconds for which a request waits for dependencies while it holds such a slot, on any
    replica, and their standard error. That of the work is among the draws already."""
    holder = None if semaphore.replica is None else application.replicas[semaphore.replica].service
    held: dict[EndpointKey, float] = defaultdict(float)
    seconds, variance = 0.0, 0.0
    for key in application.callers_first():
        steps = application.endpoints[key].steps
        groups = (step for step in steps if isinstance(step, Group) and step.mode != "async")
        for call in (call for group in groups for call in group.calls):
            takes_slot = holder in (None, key[0]) and semaphore.peer in ("", call.peer)
            count = call.mean_count * (application.flows[key] if takes_slot else held[key])
            if isinstance(call, Call):
                held[call.callee] += count
            else:
                seconds += count * call.delay.mean
                variance += (count * _error_of_mean(call.delay)) ** 2
    return seconds, math.sqrt(variance)


def _error_of_mean(delay: Distribution) -> float:
    """From blocks of consecutive samples, since a dependency has slow spells too."""
    if delay.samples is None or len(delay.samples) < 2:
        return 0.0
    blocks = np.array_split(delay.samples, min(_BLOCKS, len(delay.samples)))
    return float(np.std([block.mean() for block in blocks], ddof=1) / math.sqrt(len(blocks)))
