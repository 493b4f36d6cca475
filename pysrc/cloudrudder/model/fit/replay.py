"""Keeps some whole requests of the recording, for the simulator to follow."""

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.fitting import KeptCalls, packed_replay
from cloudrudder.model.engine.network import sources
from cloudrudder.model.engine.replay import BY_REPLICA, Replay
from cloudrudder.model.fit.demand import Demand
from cloudrudder.model.fit.samples import MOST_KEPT, kept_positions
from cloudrudder.model.fit.stages import Stages
from cloudrudder.model.fit.survey import Survey
from cloudrudder.traces.columns import number_rows
from cloudrudder.traces.requests.traffic import FEWEST_PER_RECORDING

_MOST_VISITS = 300_000
_LEAST_MEMORY = 0.05


def keep_replay(
    survey: Survey, demand: Demand, application: Application, stages: list[Stages]
) -> Replay:
    tree, visits, random = survey.tree, survey.tree.visits, np.random.default_rng(0)
    roots = np.flatnonzero(visits.is_entry | visits.is_background)
    # A request that was refused on its way lacks some of its work and its calls.
    if len(whole := np.setdiff1d(roots, visits.root[visits.is_refused])) >= FEWEST_PER_RECORDING:
        roots = whole
    most = MOST_KEPT * max(one.more_kept for one in stages)
    part = min(most / np.bincount(visits.endpoint).max(), _MOST_VISITS / len(visits.start))
    roots = roots[kept_positions(len(roots), max(int(part * len(roots)), 1))]
    is_kept = np.isin(visits.root, roots)
    number = np.where(is_kept, np.cumsum(is_kept, dtype=np.int64) - 1, -1)

    stage_counts = np.array([len(one.numbers) for one in stages])[visits.endpoint[is_kept]]
    first_rank, ranks = np.cumsum(stage_counts) - stage_counts, np.empty(stage_counts.sum())
    for rows, one in zip(tree.visits_of, stages, strict=True):
        kept = rows[is_kept[rows]]
        for stage, work in enumerate(one.work):
            own = _ranks(work[is_kept[rows]], visits.replica[kept], random)
            follows_replica = _has_memory(own, visits.replica[kept])
            ranks[first_rank[number[kept]] + stage] = BY_REPLICA if follows_replica else own

    positions = {source: position for position, source in enumerate(sources(application))}
    table = [[positions.get((key, kind), -1) for kind in (False, True)] for key in tree.endpoints]
    source = np.array(table)[visits.endpoint[roots], visits.is_background[roots].astype(int)]
    return packed_replay(
        roots=number[roots][source >= 0],
        sources=source[source >= 0],
        stage_counts=stage_counts,
        ranks=ranks,
        calls=_calls(survey, number, random),
        gaps=demand.gaps,
        bursts=demand.bursts,
    )


def _calls(survey: Survey, number: Ints, random: np.random.Generator) -> KeptCalls:
    """`number` is each visit's among those that are kept, or -1."""
    tree, shapes = survey.tree, survey.shapes
    visits, calls = tree.visits, tree.calls
    logical = survey.logical_calls
    is_kept = number[logical.visit] >= 0
    rows, visit, branch = (column[is_kept] for column in logical[:3])
    is_borrowed = logical.is_borrowed[is_kept]
    callee = np.where(is_borrowed, -1, calls.callee[rows])
    is_traced = callee >= 0

    # A link's delay is ranked among those between the same replicas, and a wait among its site's.
    delay = calls.duration[rows] + calls.unseen[rows] - is_traced * visits.duration[callee]
    ends = (
        np.where(is_traced, visits.replica[visit], -1 - visits.endpoint[visit]),
        np.where(is_traced, visits.replica[callee], branch),
    )
    is_timed = np.where(
        is_traced,
        calls.on_own_clock[rows] & shapes.is_awaited[rows] & ~calls.is_abandoned[rows],
        (calls.target[rows] >= len(tree.endpoints)) & ~calls.is_refused[rows] & ~is_borrowed,
    )
    rank = np.full(len(rows), np.nan)
    alike, _ = number_rows(*(end[is_timed] for end in ends))
    rank[is_timed] = _ranks(delay[is_timed], alike, random)
    served_by = np.where(is_traced, number[callee], -1)
    return KeptCalls(number[visit], branch, served_by, rank, shapes.lag[rows])


def _ranks(values: Floats | Ints, group: Ints, random: np.random.Generator) -> Floats:
    """Uniform between 0 and 1 within each group. Ties, as a coarse clock makes, fall at random."""
    chance, ranks = random.uniform(0, 0.999, len(values)), np.empty(len(values))
    order = np.lexsort((chance, values, group))
    place = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    ranks[order] = (place + chance[order]) / np.bincount(group)[group[order]]
    return ranks


def _has_memory(ranks: Floats, replica: Ints) -> bool:
    """Whether slow spells belong to single replicas, so that they must not follow the requests."""
    differs = np.diff(replica) != 0
    if differs.sum() < 100:
        return False
    centred, order = (ranks - 0.5) * np.sqrt(12), np.argsort(replica, kind="stable")
    own = np.mean(centred[order][1:] * centred[order][:-1])
    across = np.mean((centred[1:] * centred[:-1])[differs])
    return bool(own - across > max(_LEAST_MEMORY, 3 * np.sqrt(2 / differs.sum())))
