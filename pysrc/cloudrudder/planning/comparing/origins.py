"""For `validate`: which of a model's replicas each one of a new recording is, or is like."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from cloudrudder.arrays import Floats
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.fit.from_metrics.processors import mean_work

_WORK, _CORES, _GUESSED_CORES, _SHARE = 0.08, 0.2, 0.7, 0.4
"""How far the logarithm of each differs between two recordings of one replica."""
_UNLIKE = 1.35
_MOST_CORES = 1e3


@dataclass(frozen=True)
class Seen:
    """A replica of the recording. What no trace shows is NaN."""

    name: str
    pool: str = ""
    visits: float = 0.0
    work: float = math.nan
    cores: float = math.nan
    are_cores_known: bool = False


def find_origins(
    application: Application, members: list[int], seen: list[Seen]
) -> tuple[list[int], bool]:
    """By name, or else within its pool by likeness. And whether that chose between unlike ones."""
    replicas, distances = application.replicas, _distances(application, members, seen)
    named = {replicas[member].name: column for column, member in enumerate(members)}
    origins = {row: named[one.name] for row, one in enumerate(seen) if one.name in named}
    is_guess = False
    for pool in dict.fromkeys(one.pool for row, one in enumerate(seen) if row not in origins):
        new = [row for row, one in enumerate(seen) if one.pool == pool and row not in origins]
        kin = [i for i, m in enumerate(members) if replicas[m].pool == pool] or [*named.values()]
        kin = [i for i in kin if not replicas[members[i]].is_odd] or kin
        free = [i for i in kin if i not in origins.values()]
        rows, columns = scipy.optimize.linear_sum_assignment(distances[np.ix_(new, free)])
        origins |= {new[row]: free[column] for row, column in zip(rows, columns, strict=True)}
        origins |= {row: kin[distances[row, kin].argmin()] for row in new if row not in origins}
        speeds = [_cores(replicas[members[i]].cores) / _work(application, members[i]) for i in kin]
        is_guess |= max(speeds) > _UNLIKE * min(speeds)
    return [members[origins[row]] for row in range(len(seen))], is_guess


def _cores(count: float) -> float:
    return min(count, _MOST_CORES)


def _work(application: Application, member: int) -> float:
    return max(mean_work(application, member), 1e-9)


def _distances(application: Application, members: list[int], seen: list[Seen]) -> Floats:
    """[seen, member]. Work is relative to the service's, which new code may have changed."""

    def gaps(new: list[float], old: list[float], *, is_relative: bool) -> Floats:
        sides = [np.log(np.maximum(one, 1e-9)) for one in (new, old)]
        if is_relative and not np.isnan(sides[0]).all():
            sides = [one - np.nanmean(one) for one in sides]
        return np.asarray(np.nan_to_num(sides[0][:, None] - sides[1]))

    replicas = [application.replicas[member] for member in members]
    work = [_work(application, member) for member in members]
    shares = [max(application.shares[member], 0.01) for member in members]
    is_known = np.outer([s.are_cores_known for s in seen], [not r.is_guessed for r in replicas])
    cores = gaps(
        [_cores(s.cores) for s in seen], [_cores(r.cores) for r in replicas], is_relative=False
    )
    terms = (
        gaps([one.work for one in seen], work, is_relative=True) / _WORK,
        gaps([one.visits for one in seen], shares, is_relative=True) / _SHARE,
        cores / np.where(is_known, _CORES, _GUESSED_CORES),
    )
    # Any one of them may have changed for good, which must not outweigh the others.
    return np.asarray(sum(np.log1p(one**2 / 4) for one in terms))
