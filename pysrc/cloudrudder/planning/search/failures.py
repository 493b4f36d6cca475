"""Limits on failures: the one that every plan has by default, and those that mean little."""

import math
from dataclasses import replace

from cloudrudder.errors import option
from cloudrudder.planning.search.inputs import PlanInputs
from cloudrudder.planning.search.limits import ERRORS, FailureLimit, format_figure, limit_words
from cloudrudder.planning.search.surrogate import Check, Surrogate, can_fail

_RESOLUTION = 1e-4
"""The least share that a check tells from none. Failures come in runs, so this is several."""


def with_noise(failed: float) -> float:
    """The highest share that the simulation does not tell from this one. Its root is a count's."""
    return (math.sqrt(failed) + math.sqrt(_RESOLUTION)) ** 2


def failures_today(inputs: PlanInputs) -> Check | None:
    """Of today's setting at the model's own rate, which is what its users live with.

    None if no default limit applies: one is given, nothing can fail, or today is an overload.
    """
    predictor = inputs.model.predictor(inputs.method)
    if not can_fail(predictor) or any(isinstance(one, FailureLimit) for one in inputs.limits):
        return None
    for confidence in (inputs.confidence, None):
        surrogate = Surrogate(predictor, [FailureLimit(None, 0.5)], confidence)
        if math.isfinite((check := surrogate.check(predictor.fluid.own)).figures[0]):
            return check
    return None


def tolerated(check: Check) -> float:
    """The failed share of a check's last limit, with the noise of the part that load causes."""
    by_load = float(check.failed[-1])
    return float(check.figures[-1]) + with_noise(by_load) - by_load


def with_default_limit(inputs: PlanInputs, share: float) -> PlanInputs:
    """It comes last, in the place of any earlier one. No share from 1 is a limit."""
    default = [FailureLimit(None, share, is_default=True)] if share < 1 else []
    return replace(inputs, limits=[*inputs.asked, *default])


def nothing_fails(surrogate: Surrogate) -> list[str]:
    """A warning, if a limit on failures only rules out overload."""
    if surrogate.is_latency.all() or can_fail(surrogate.predictor):
        return []
    return [
        "The model has no timeout and no bounded queue, so load makes requests fail only under "
        f"overload, however long they take. Give one with {option('timeout')}."
    ]


def unrelated_failures(surrogate: Surrogate, check: Check) -> str | None:
    """The end of a sentence, if a limit is missed by what fails whatever the load."""
    for limit, figure, failed in zip(surrogate.limits, check.figures, check.failed, strict=True):
        is_known = isinstance(limit, FailureLimit) and failed < 1
        if is_known and (others := (figure - failed) / (1 - failed)) > limit.bound:
            return (
                f"{limit_words(limit)}: {format_figure(ERRORS, others)} of the recorded requests "
                "failed for reasons other than the load. Repair that, or relax the limit."
            )
    return None
