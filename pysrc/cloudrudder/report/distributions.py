"""Latency by percentile: as measured, and as the plan's method predicts it."""

from dataclasses import astuple, dataclass

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import option
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.what_if import resolve_shares
from cloudrudder.model.engine.answers import ALL_ENTRIES, MEAN
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.model import Model
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.prediction import Prediction
from cloudrudder.planning.plan import Plan
from cloudrudder.planning.search.limits import Limit
from cloudrudder.traces.requests.latency import LEVELS

DRAWN_LEVELS = (
    np.array([1, 2, 5, 10, 20, 35, 50, 65, 80, 90, 95, 97, 98, 99, 99.5, 99.8, 99.9]) / 100
)


@dataclass(frozen=True, eq=False)
class Percentiles:
    levels: Floats
    seconds: Floats


@dataclass(frozen=True, eq=False)
class Distributions:
    """Of one entry, or of all. What is overloaded or was not measured is None."""

    entry: str | None
    limits: list[Limit]
    measured: Percentiles | None
    as_recorded: Percentiles | None
    """Predicted where `measured` was. None also if the model was changed since."""
    today: Percentiles | None
    planned: Percentiles | None


def limited_entries(plan: Plan) -> list[str | None]:
    """None for all entries together, and then those that have a limit of their own."""
    predictor = plan._inputs.model.predictor(plan._inputs.method)
    names: dict[int, str | None] = {ALL_ENTRIES: None}
    for limit in plan._inputs.limits:
        names.setdefault(predictor.entry_number(limit.entry, option("slo")), limit.entry)
    return list(names.values())


def as_recorded(model: Model) -> Application | None:
    """At the rate and weights of the measurement. None if the model was changed otherwise."""
    estimate = model.estimate
    application, measurement = estimate.application, estimate.measurement
    if application.changes:
        return None
    if not measurement:  # the file cannot tell
        return application
    if len(measurement.load) != len(application.replicas):
        return None
    own = application.replica_rates(application.rate, np.array(application.shares))
    weights = [{"weight": load} for load in np.maximum(measurement.load, 1e-12).tolist()]
    there = application.changed(measurement.load.sum() / own.sum(), weights)
    return there if measurement.is_of(there) else None


def distributions(plan: Plan, entry: str | None) -> Distributions:
    inputs = plan._inputs
    number_of = inputs.model.predictor(inputs.method).entry_number
    number = number_of(entry, "entry")
    limits = [
        limit
        for limit in inputs.limits
        if isinstance(limit, Limit)
        and limit.level != MEAN
        and number_of(limit.entry, option("slo")) == number
    ]
    levels = np.union1d(DRAWN_LEVELS, [limit.level for limit in limits])

    def predicted(
        model: Model, at: Prediction | Application, levels: Floats = levels
    ) -> Percentiles | None:
        predictor = model.predictor(inputs.method)
        shares = (
            at.shares
            if isinstance(at, Application)
            else resolve_shares(predictor.application, at.weights)
        )
        setting = predictor.as_met_by(number, predictor.fluid.setting(at.rate, shares))
        return predicted_percentiles(predictor, setting, number, levels)

    measured = measured_percentiles(inputs.model.estimate, number)
    there = as_recorded(inputs.model)
    return Distributions(
        entry,
        limits,
        measured,
        predicted(inputs.model, there, measured.levels) if measured and there else None,
        predicted(inputs.model, plan.today) if plan.changed else None,
        predicted(plan._resized, plan.recommended),
    )


def predicted_percentiles(
    predictor: Predictor, setting: Setting, entry: int, levels: Floats
) -> Percentiles | None:
    """Without those that lie among failed requests."""
    answers = predictor.answer(setting, [(entry, level) for level in levels.tolist()])
    served = levels <= 1 - (0 if answers.failed is None else answers.failed[entry])
    if not (answers.is_stable and served.any()):
        return None
    return Percentiles(levels[served], answers.values[served])


def measured_percentiles(estimate: Estimate, entry: int) -> Percentiles | None:
    if measurement := estimate.measurement:
        seconds = measurement.seconds[entry]
        known = np.isfinite(seconds)
        return Percentiles(measurement.levels[known], seconds[known]) if known.any() else None
    if estimate.recording and entry == ALL_ENTRIES:
        return Percentiles(np.array(LEVELS), np.array(astuple(estimate.recording.latency)[1:]))
    return None
