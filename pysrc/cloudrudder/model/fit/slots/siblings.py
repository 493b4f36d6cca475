"""What one replica's slots say of its siblings'."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from cloudrudder.model.application.slots import Slots


def shared_by_siblings(
    own: Mapping[int, Slots], workload: Sequence[Hashable], is_new: Sequence[bool]
) -> dict[int, Slots]:
    """All three are by replica, and `own` has those of one service.

    The pods of one workload are set alike. Other siblings may differ, so a new one is only taken
    to be no worse than the worst of them.
    """
    together = defaultdict(list)
    for replica, slots in own.items():
        together[workload[replica]].append(slots)
    best = {name: max(members, key=_known) for name, members in together.items() if name}
    seasoned = [slots for replica, slots in own.items() if not is_new[replica]]
    worst = min(seasoned, key=_known, default=None)
    shared = {}
    for replica, slots in own.items():
        other = best.get(workload[replica], worst if is_new[replica] else None)
        shared[replica] = slots if slots.is_limit or not other else max(slots, other, key=_known)
    return shared


def _known(slots: Slots) -> tuple[float, bool]:
    return slots.size if slots.is_limit else slots.at_least, slots.is_limit
