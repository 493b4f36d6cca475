"""`capacity`: the highest rate that meets the limits, with all replicas and with one lost."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from cloudrudder.display import Block, Table, notebook_html, number
from cloudrudder.errors import InputError, option
from cloudrudder.model.application.what_if import Mix, Rate, Weights
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.fitted.changes import Changes
from cloudrudder.model.model import Model
from cloudrudder.model.predict.assumed_limits import assumed_limits
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.predict import predict
from cloudrudder.model.predict.prediction import Prediction
from cloudrudder.model.predict.warnings import cores_flags, said_once
from cloudrudder.planning.search.estimated_rate import IDLE
from cloudrudder.planning.search.failures import nothing_fails, unrelated_failures, with_noise
from cloudrudder.planning.search.limits import (
    ERRORS,
    AnyLimit,
    format_figure,
    limit_words,
    parse_limits,
)
from cloudrudder.planning.search.losses import rates_without_one
from cloudrudder.planning.search.rate_interval import rate_interval
from cloudrudder.planning.search.rates import CLEAR_MARGIN, at_rate, highest_rate, saturating_rate
from cloudrudder.planning.search.resources import (
    Kind,
    Resource,
    busiest_user,
    can_lift,
    how_to_tell,
    limiting,
    storming,
    without,
)
from cloudrudder.planning.search.surrogate import (
    Surrogate,
    can_fail,
    margin_words,
    require_known_rate,
    usual_confidence,
)
from cloudrudder.runtime.progress import showing_progress

if TYPE_CHECKING:
    import pandas as pd


_FURTHEST = 10
"""Times the highest rate. No next resource is looked for beyond that."""
_WIDE_RANGE = 1.5


@dataclass(frozen=True)
class Capacity:
    """Rates are requests a second over all entries, in today's mix and with today's weights."""

    max_rate: float
    """The rate to plan on, at `confidence`.

    0 if even an idle system misses a limit. Infinite if no replica ever queues.
    """
    max_rate_interval: tuple[float, float]
    """The 90% interval of the true highest rate."""
    confidence: float | None
    rate: float
    """Today's rate, for comparison."""
    bottleneck: str
    """The replica that fills first. Where a node or a dependency does, its busiest user."""
    limited_by: Kind | None
    """`cores`, `workers`, `connections`, `dependency` or `retries`. None if nothing runs out."""
    resource: Resource | None
    """What runs out, where, and how it is known."""
    next_resource: Resource | None
    """What runs out once that is lifted. Limits that are only assumed are all lifted together."""
    next_max_rate: float | None
    """`max_rate` then, within 3%. Infinite if over ten times as high. None if unknown."""
    explanation: tuple[str, ...]
    """The same in sentences."""
    without_one: dict[str, float]
    """By service: `max_rate` once it has lost the replica in `lost`. 0 if that is its only one.

    With over 12 such losses, it is a few percent lower than a search of its own would find.
    Empty for a model with a learned correction, whose replicas cannot change.
    """
    lost: dict[str, str]
    """Each service's replica that would be missed most."""
    at_max_rate: Prediction | None
    """The prediction at that rate. None if the rate is 0 or infinite."""
    warnings: tuple[str, ...]
    _model: Model = field(repr=False, compare=False)
    """With the changes that were asked about."""
    _limits: Sequence[AnyLimit] = field(repr=False, compare=False)
    _method: str = field(repr=False, compare=False)

    def to_frame(self) -> "pd.DataFrame":
        """One row per service."""
        import pandas as pd

        return pd.DataFrame({"lost": self.lost, "max_rate": self.without_one}).rename_axis(
            "service"
        )

    def _repr_html_(self) -> str:
        return notebook_html(capacity_blocks(self), self.warnings)


def capacity(
    model: Model,
    slo: str | Iterable[str],
    *,
    weights: Weights | None = None,
    rate: Rate | Mix = None,
    confidence: float | None = None,
    method: str = "auto",
    **changes: Unpack[Changes],
) -> Capacity:
    """The highest rate that meets `slo`, what limits it, and what losing one replica does.

    The arguments are as for `optimize` and `Model.predict`.
    """
    if not isinstance(model, Model):
        raise InputError("capacity takes a model. Call capacity(fit(read_traces(files)), ...).")
    model, rate = model.what_if(rate, changes)
    if weights or rate is not None:
        model = model.replace(rate=rate, weights=weights)
    surrogate = capacity_surrogate(model, limits := parse_limits(slo), confidence, method)
    predictor = surrogate.predictor
    with showing_progress("Finding the capacity") as report:
        highest = highest_rate(
            surrogate, on_check=lambda tried: report(None, f"{number(tried)} a second")
        )
        is_bounded = 0 < highest < math.inf
        idle = IDLE * min(saturating_rate(surrogate), 1e3)
        setting = at_rate(surrogate, highest if is_bounded else idle)
        report(None, "its interval")
        there, interval = predict(predictor, setting), rate_interval(surrogate, highest)
        report(None, "what runs out")
        resource = _running_out(surrogate, highest) if is_bounded else None
        following, next_rate = _after(surrogate, resource, highest) if resource else (None, None)
    lost, without_one = rates_without_one(surrogate, highest)
    levels = [replica.utilization for replica in there.replicas.values()]
    warnings = _warnings(surrogate, setting, highest, interval)
    warnings += _failure_warnings(surrogate, there) if is_bounded else []
    if resource and resource.is_unproven:
        warnings += assumed_limits(predictor.application, surrogate.cautious.loads(setting))
    return Capacity(
        max_rate=highest,
        max_rate_interval=interval,
        confidence=surrogate.confidence,
        rate=predictor.application.rate,
        bottleneck=busiest_user(predictor.application, resource, levels),
        limited_by=resource.kind if resource else None,
        resource=resource,
        next_resource=following,
        next_max_rate=next_rate,
        explanation=(
            (_cause(resource), *_outlook(resource, following, next_rate)) if resource else ()
        ),
        without_one=without_one,
        lost=lost,
        at_max_rate=there if is_bounded else None,
        warnings=said_once([*warnings, *there.warnings]),
        _model=model,
        _limits=limits,
        _method=method,
    )


def max_rate(
    model: Model, limits: Sequence[AnyLimit], confidence: float | None, method: str
) -> tuple[float, tuple[float, float]]:
    """That of `capacity`, and its interval."""
    highest = highest_rate(surrogate := capacity_surrogate(model, limits, confidence, method))
    return highest, rate_interval(surrogate, highest)


def capacity_surrogate(
    model: Model, limits: Sequence[AnyLimit], confidence: float | None, method: str
) -> Surrogate:
    predictor = _as_served(model.predictor(method))
    require_known_rate(predictor)
    return Surrogate(predictor, limits, usual_confidence(predictor, confidence))


def _as_served(predictor: Predictor) -> Predictor:
    """Refusing is no capacity: the others must serve what an odd replica turns away."""
    application = predictor.application
    if not any(replica.refuses for replica in application.replicas):
        return predictor
    # Not quite 0, so that a service whose other replicas have no weight still has shares.
    served = [1e-9 if one.is_failing else 1 - (one.refuses or 0) for one in application.replicas]
    weights = [{"weight": float(weight)} for weight in np.multiply(application.shares, served)]
    return predictor.like(replace(predictor.estimate, application=application.changed(1, weights)))


def _running_out(surrogate: Surrogate, highest: float) -> Resource | None:
    beyond = at_rate(surrogate, CLEAR_MARGIN * highest)
    found = storming(surrogate, beyond) or limiting(surrogate, beyond)
    return found and replace(found, utilization=found.utilization / CLEAR_MARGIN)


def _after(
    surrogate: Surrogate, resource: Resource, highest: float
) -> tuple[Resource | None, float | None]:
    """What runs out next, and at which rate."""
    if not can_lift(surrogate.predictor):
        return None, None
    lifted, furthest = without(surrogate, resource), _FURTHEST * highest
    # Slots may have shielded what lies behind them, so the rate may also fall.
    known = highest if lifted.decide_as_proven(at_rate(lifted, highest)).is_met else 0
    if (rate := highest_rate(lifted, at_least=known, at_most=furthest, is_rough=True)) >= furthest:
        return None, math.inf
    return (_running_out(lifted, rate), rate) if rate else (None, None)


def _cause(resource: Resource) -> str:
    stated = {"given": "as given", "measured": "as the metrics say"}
    known = stated.get(resource.source, "as found in the recording")
    if resource.kind == "retries":
        return (
            f"It is limited by retries: {resource.description} ({known}). Beyond this rate, "
            "attempts that time out add so much work that more of them do."
        )
    opening = f"It is limited by {resource.description}"
    if resource.is_shared:
        opening += f", {resource.utilization:.0%} busy there"
    if resource.source == "assumed":
        return f"{opening}. {how_to_tell(resource)}"
    shared = " More replicas bring no more of that." if resource.is_shared else ""
    return f"{opening} ({known}).{shared}"


def _outlook(resource: Resource, following: Resource | None, rate: float | None) -> list[str]:
    if rate is None:
        return []
    lifted = f"With no limit on the {resource.kind} of {resource.name}"
    if resource.is_unproven:
        lifted = "With no limit but those that are known"
    elif resource.kind == "retries":
        lifted = "If those calls were waited for and never retried"
    elif resource.is_shared:
        lifted = f"With no limit in {resource.name}"
    elif resource.kind == "connections":
        lifted = f"With no limit on the connections from {resource.service} to {resource.peer}"
    elif resource.keyword == "cpu_limit":
        lifted = f"With no processor limit on {resource.name}"
    if following is None:
        return [f"{lifted}, the rate could be over {_FURTHEST} times as high."]
    guess = " (assumed)" if following.source == "assumed" else ""
    return [f"{lifted}, next would be {following.description}{guess}, at {number(rate)} a second."]


def _failure_warnings(surrogate: Surrogate, there: Prediction) -> list[str]:
    predictor = surrogate.predictor
    if not (surrogate.is_latency.all() and can_fail(predictor)):
        return nothing_fails(surrogate)
    today = predict(predictor, surrogate.fluid.own, interval=False).failed
    if there.failed <= with_noise(today):
        return []
    return [
        f"At that rate {format_figure(ERRORS, there.failed)} of the requests fail, against "
        f"{format_figure(ERRORS, today)} today. To limit that, add {option('slo', 'errors=0.1%')}."
    ]


def _why_no_rate(surrogate: Surrogate, idle: Setting) -> str:
    check = surrogate.check(idle)
    if unrelated := unrelated_failures(surrogate, check):
        return f"No rate meets {unrelated}"
    limit, figure = surrogate.limits[worst := int(check.ratios.argmax())], check.figures[worst]
    named, shown = limit_words(limit), format_figure(limit.label, figure)
    if check.answers.is_stable and math.isinf(figure) and check.failed[worst] > limit.tail:
        failed = format_figure(ERRORS, check.failed[worst])
        return f"No rate meets {named}: {failed} of the requests fail on an idle system."
    if surrogate.is_cautious and (central := highest_rate(surrogate.central())):
        return (
            f"Only the central prediction meets {named}, up to {central:.3g} requests a "
            f"second. With {surrogate.confidence:.0%} confidence it is {shown} "
            "on an idle system. Narrow the interval with a longer recording, or accept an even "
            f"chance of a miss with {option('confidence', 0.5)}."
        )
    return f"No rate meets {named}: it is {shown} on an idle system."


def _warnings(
    surrogate: Surrogate, setting: Setting, highest: float, interval: tuple[float, float]
) -> list[str]:
    if highest == 0:
        return [_why_no_rate(surrogate, setting)]
    loads, replicas = (
        surrogate.cautious.loads(setting),
        surrogate.predictor.application.replicas,
    )
    guessed = [
        r.service
        for r, level in zip(replicas, loads.processors, strict=True)
        if r.is_guessed and level > loads.peak / 2
    ]
    if not guessed or interval[1] < _WIDE_RANGE * interval[0]:
        return []
    return [
        "The highest rate depends on core counts that the data does not show: it may be anywhere "
        f"from {interval[0]:.3g} to {interval[1]:.3g} a second. Narrow it by fitting with "
        f"{cores_flags(guessed)}"
    ]


def capacity_blocks(found: Capacity) -> list[Block]:
    """Empty if no rate meets the limit, which its warnings explain."""
    if math.isinf(found.max_rate):
        return ["The limit holds at any rate, since no replica of this model ever queues."]
    if not found.at_max_rate:
        return []
    low, high = map(number, found.max_rate_interval)
    blocks: list[Block] = [
        f"The limit holds up to {number(found.max_rate)} requests a second"
        + margin_words(found.confidence, " with {:.0%} confidence")
        + (f" (90% interval: {low} to {high})" if low != high else "")
        + f". That is {found.max_rate / found.rate:.2f} times today's {number(found.rate)}.",
    ]
    if not (found.resource and found.resource.is_shared):
        level = found.at_max_rate.replicas[found.bottleneck].utilization
        blocks.append(f"The bottleneck is {found.bottleneck}, at {level:.0%} utilisation there.")
    blocks += found.explanation
    counts = Counter(replica.service for replica in found.at_max_rate.replicas.values())
    rows = [
        [
            service,
            found.lost[service],
            number(rate) if rate else "0",
            "holds" if rate >= found.rate else "breaks",
        ]
        for service, rate in found.without_one.items()
        if counts[service] > 1
    ]
    if rows:
        headings = ["service", "without", "highest rate", "limit at today's rate"]
        blocks.append(Table(headings, rows, names=2))
    return blocks
