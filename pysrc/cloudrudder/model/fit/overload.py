"""Recordings of a system that could not keep up. A model of one would mislead."""

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, option
from cloudrudder.model.fit.survey import Survey

_SECTIONS = 10
_FULL = 0.97
"""Of the workers, on average over a section."""


def refuse_overload(survey: Survey) -> None:
    """With an entry's workers always taken, the demand is hidden, and no call is seen unhindered.

    Clients that wait for each answer keep as many under way too, but do not run into timeouts.
    """
    tree, visits = survey.tree, survey.tree.visits
    if not any(policy.timeout < np.inf for policy in survey.failures.policies.values()):
        return
    intervals, count = survey.shapes.intervals, len(visits.start)
    began, ended = np.full(count, np.inf), (visits.start + visits.duration) / 1e9
    np.minimum.at(began, intervals.visit, intervals.start)
    for replica in np.unique(visits.replica[visits.is_entry]):
        own, workers = visits.replica == replica, survey.slots.workers[replica]
        if workers.is_limit and _mostly_full(began[own], ended[own], workers.size):
            raise InputError(
                f"{survey.traffic.spans.source}: this is a recording of an overload. All "
                f"{workers.size:.0f} workers of {tree.names.labels[replica]} were taken for most "
                "of it, and calls timed out, so work cannot be told from waiting. Fit a calmer "
                f"period, with {option('since')} and {option('until')}, and ask that model about "
                f"the higher load with {option('rate')}."
            )


def _mostly_full(began: Floats, ended: Floats, size: float) -> bool:
    edges = np.quantile(began, np.linspace(0, 1, _SECTIONS + 1))
    held = np.diff([(np.minimum(ended, edge) - np.minimum(began, edge)).sum() for edge in edges])
    return bool(2 * (held >= _FULL * size * np.diff(edges)).sum() >= _SECTIONS)
