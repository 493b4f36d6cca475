"""The baselines that an agent can start from, by imitation."""

from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import Player, baseline_player
from cloudrudder.errors import InputError, unknown_name


def teacher_for(batch: Batch, name: str | None) -> Player | None:
    if name in (None, "none"):
        return None
    known = {key: one for key, one in batch.task.baselines.items() if not one.settings}
    if name not in known:
        raise unknown_name("imitate", "baseline", name, [*known, "none"], most=99)
    if batch.outline.action.low:
        raise InputError("imitate: only choices can be imitated, and these actions have numbers.")
    return baseline_player(batch, name, known[name])
