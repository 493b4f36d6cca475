"""What was measured in a period, in the form in which a simulation of it can be compared."""

from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.answers import MEAN, Answers, Questions, figures_with_errors
from cloudrudder.model.fit.stretches import Period
from cloudrudder.model.fit.survey import Survey
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.predict.by_simulation import SimulatingPredictor

_TAIL_OF_MEAN = 0.01
"""Half as many failures, ranked as the slowest, begin to move the mean."""


@dataclass(frozen=True, eq=False)
class Observed:
    """The requests of one period, and the setting that they were served at."""

    period: Period
    arrivals: Floats
    latencies: Floats
    """Ranked as a simulation ranks them: one that it would fail is no faster than any served."""
    failed: float
    """The share of those."""
    recorded: Floats
    entries: Ints
    rate: float
    served: Floats
    """By replica: the visits that it served."""
    strange: frozenset[str]
    """The services in which replicas that the application lacks served some."""

    def figures(self, questions: Questions, simulated: Answers) -> Floats:
        """Two rows, as from `figures_with_errors`. One among the failures is the simulation's."""
        measured, errors = figures_with_errors(self.latencies, self.entries, questions)
        if simulated.is_stable:
            # The slowest request of a recording says nothing of that of a longer simulation.
            failed = max(self.failed, 0 if simulated.failed is None else simulated.failed[0])
            beyond = np.array([_TAIL_OF_MEAN if one == MEAN else 1 - one for _, one in questions])
            measured = np.where(beyond < 2 * failed, simulated.values, measured)
        return np.array([measured, errors])


def observe(survey: Survey, period: Period, application: Application) -> Observed:
    tree, visits = survey.tree, survey.tree.visits
    numbers = {key: n for n, key in enumerate(application.entries, 1)}
    is_within = period.holds(visits.elapsed)
    is_failed, overshoot, unserved = survey.failed_requests
    rows = (visits.is_entry | is_failed) & is_within
    took = visits.duration[rows] / 1e9 + overshoot[rows] + survey.entry_wait[rows]
    unserved = unserved[period.holds(unserved)]
    slowest = took.max(where=~is_failed[rows], initial=0)
    ranked = np.where(is_failed[rows], np.maximum(took, slowest), took)
    entries = np.array([numbers.get(key, 0) for key in tree.endpoints])[visits.wanted[rows]]
    # What a proxy refused has no visit, and takes its place among the others by its time.
    places = np.minimum(
        np.maximum.accumulate(visits.elapsed[rows]).searchsorted(unserved), len(took) - 1
    )
    is_served = is_within & ~visits.is_refused
    counts = np.bincount(visits.replica[is_served], visits.weight[is_served], len(tree.replicas))
    seen = {key: count for key, count in zip(tree.keys, counts, strict=True) if count}
    served = np.array([seen.pop((r.service, r.name), 0.0) for r in application.replicas])
    return Observed(
        period,
        np.insert(visits.elapsed[rows] - survey.entry_wait[rows], places, unserved),
        np.insert(ranked, places, slowest),
        (is_failed[rows].sum() + len(unserved)) / max(len(took) + len(unserved), 1),
        np.insert(survey.recorded[rows], places, slowest),
        np.insert(entries, places, entries[places]),
        period.rate(
            np.r_[visits.elapsed[rows], unserved],
            np.r_[visits.weight[rows], visits.weight[rows][places]],
        ),
        served,
        frozenset(service for service, _ in seen if service in application.names.services),
    )


def served_shares(application: Application, observed: Observed) -> Floats:
    shares = np.array(application.shares)
    for service, members in application.names.services.items():
        if (own := observed.served[list(members)]).any() and service not in observed.strange:
            shares[list(members)] = own / own.sum()
    for group in application.load_aware_groups:
        working = [member for member in group if not application.replicas[member].is_failing]
        shares[working] = shares[working].mean() if working else 0
    return shares


def as_recorded(estimate: Estimate, *, is_paced: bool, is_rough: bool) -> SimulatingPredictor:
    """With the arrivals that were measured, even where predictions take others."""
    if is_paced and estimate.recording:
        estimate = replace(estimate, recording=replace(estimate.recording, arrivals="recorded"))
    return SimulatingPredictor(estimate, is_rough=is_rough)
