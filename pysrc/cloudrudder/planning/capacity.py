"""`capacity`: the highest rate that meets the limits, with all replicas and with one lost."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.display import (
    Block,
    Table,
    notebook_html,
    number,
)
from cloudrudder.errors import InputError, option
from cloudrudder.model.application.what_if import Weights
from cloudrudder.model.engine.answers import middle_90
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.fitted.resizing import most_missed_first, resized
from cloudrudder.model.model import Model
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.predict import predict
from cloudrudder.model.predict.prediction import Prediction
from cloudrudder.model.predict.warnings import cores_flags, said_once
from cloudrudder.planning.search.limits import Limit, parse_limits
from cloudrudder.planning.search.surrogate import (
    Surrogate,
    margin_words,
    require_known_rate,
    usual_confidence,
)
from cloudrudder.units import format_duration

if TYPE_CHECKING:
    import pandas as pd


_IDLE, _FULL = 0.01, 0.99
"""Utilisations of the busiest replica, between which rates are tried first."""
_BOUNDLESS = 1000
"""Times the rate that fills a replica. Only a term that sheds load holds a limit there."""
_CLEAR_MARGIN = 1.03
"""So much more than the answer misses the limit, whatever the noise of the simulation."""
_SIMULATED_STEPS, _EXACT_STEPS = 4, 3000
"""The rates that are tried lie on a fixed geometric grid, with so many steps to that margin."""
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
    """The replica that fills first."""
    without_one: dict[str, float]
    """By service: `max_rate` once it has lost the replica in `lost`. 0 if that is its only one.

    Empty for a model with a learned correction, whose replicas cannot change.
    """
    lost: dict[str, str]
    """Each service's replica that would be missed most."""
    at_max_rate: Prediction | None
    """The prediction at that rate. None if the rate is 0 or infinite."""
    warnings: tuple[str, ...]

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
    replicas: dict[str, int] | None = None,
    confidence: float | None = None,
    method: str = "auto",
) -> Capacity:
    """The highest rate that meets `slo`, what limits it, and what losing one replica does.

    The arguments are as for `optimize` and `Model.predict`.
    """
    if not isinstance(model, Model):
        raise InputError("capacity takes a model. Call capacity(fit(read_traces(files)), ...).")
    if weights or replicas:
        model = model.replace(weights=weights, replicas=replicas)
    surrogate = _surrogate(model, parse_limits(slo), confidence, method)
    predictor = surrogate.predictor
    names, highest = predictor.application.names, highest_rate(surrogate)
    is_bounded = 0 < highest < math.inf
    setting = _at(
        surrogate, highest if is_bounded else _IDLE * min(_saturating_rate(surrogate), 1e3)
    )
    there = predict(predictor, setting)
    utilization = [replica.utilization for replica in there.replicas.values()]
    interval = _rate_interval(surrogate, setting) if is_bounded else (highest, highest)

    lost, without_one = {}, {}
    for service, members in () if predictor.estimate.correction else names.services.items():
        working = [m for m in members if not predictor.application.replicas[m].is_failing]
        missed = most_missed_first(predictor.application, working or members, predictor.capacities)
        lost[service], without_one[service] = names.labels[missed[0]], 0.0
        if len(working) > 1 and highest > 0:
            copies = [int(replica != missed[0]) for replica in range(len(names.labels))]
            smaller = surrogate.on(predictor.like(resized(predictor.estimate, copies)))
            without_one[service] = highest_rate(smaller, at_most=highest)
    return Capacity(
        max_rate=highest,
        max_rate_interval=interval,
        confidence=surrogate.confidence,
        rate=predictor.application.rate,
        bottleneck=names.labels[int(np.argmax(utilization))],
        without_one=without_one,
        lost=lost,
        at_max_rate=there if is_bounded else None,
        warnings=said_once([*_warnings(surrogate, setting, highest, interval), *there.warnings]),
    )


def max_rate(
    model: Model, limits: Sequence[Limit], confidence: float | None, method: str
) -> tuple[float, tuple[float, float]]:
    """That of `capacity`, and its interval."""
    surrogate = _surrogate(model, limits, confidence, method)
    if not 0 < (highest := highest_rate(surrogate)) < math.inf:
        return highest, (highest, highest)
    return highest, _rate_interval(surrogate, _at(surrogate, highest))


def _surrogate(
    model: Model, limits: Sequence[Limit], confidence: float | None, method: str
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


def _at(surrogate: Surrogate, rate: float) -> Setting:
    return surrogate.fluid.setting(rate, surrogate.predictor.application.shares)


def _saturating_rate(surrogate: Surrogate, setting: Setting | None = None) -> float:
    setting = surrogate.predictor.fluid.own if setting is None else setting
    busiest = surrogate.cautious.loads(setting).peak
    return float(setting.rate / busiest) if busiest > 0 else math.inf


def _last_within(ratio: Callable[[float], float], low: float, high: float) -> float:
    """By bisection. `low` if there is none."""
    while high - low > 1e-5 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if ratio(middle) <= 1 else (low, middle)
    return low


def highest_rate(surrogate: Surrogate, at_most: float = math.inf) -> float:
    """A rate that a check found within the limits, where the next one and 3% more are not.

    The bisection tries the same rates for every limit, so a looser one never gives less.
    """
    if math.isinf(full := _saturating_rate(surrogate)):
        return at_most if surrogate.holds(surrogate.predictor.fluid.own) else 0.0
    steps = _EXACT_STEPS if surrogate.is_exact else _SIMULATED_STEPS
    factor = _CLEAR_MARGIN ** (1 / steps)

    def place(rate: float) -> int:
        return math.floor(math.log(rate, factor) + 1e-6)

    @cache
    def holds(step: int) -> bool:
        return surrogate.holds(_at(surrogate, factor**step))

    idle, ceiling = place(_IDLE * full), place(min(at_most, _BOUNDLESS * full))
    if at_most < full and holds(ceiling):
        return at_most
    low, high = idle, min(place(_FULL * full), ceiling) + 1
    while True:
        while high - low > 1:
            middle = min(max(place((factor**low + factor**high) / 2), low + 1), high - 1)
            low, high = (middle, high) if holds(middle) else (low, middle)
        if not holds(low):
            return 0.0
        if low >= ceiling:
            return at_most
        if not holds(further := min(low + steps, ceiling)):
            return float(factor**low)
        low, high = further, min(place(2 * factor**further), ceiling) + 1


def _rate_interval(surrogate: Surrogate, setting: Setting) -> tuple[float, float]:
    """Over the other fits, each with its part of the errors that they do not cover."""
    predictor, own = surrogate.predictor, surrogate.central()
    check = own.check(setting)
    own.learn(setting, check)
    drawn = list(predictor.redrawn(setting)) or [setting] * 19
    errors = predictor.other_errors(setting, own.questions, check.answers)
    rates = []
    for position, other in enumerate(drawn, 1):
        full = _saturating_rate(own, other)
        luck = np.exp(errors * NormalDist().inv_cdf(position / (len(drawn) + 1)))

        def ratio(rate: float, other: Setting = other, luck: Floats = luck) -> float:
            return float((own.estimate(replace(other, rate=rate)).ratios * luck).max())

        rates.append(
            _last_within(ratio, _IDLE * full, _FULL * full)
            if errors.any() or predictor.estimate.draws is not None
            else setting.rate
        )
    low, high = middle_90(np.array(rates)).tolist()
    return min(low, setting.rate), max(high, setting.rate)


def _warnings(
    surrogate: Surrogate, setting: Setting, highest: float, interval: tuple[float, float]
) -> list[str]:
    if highest == 0:
        ratios = surrogate.check(setting).ratios
        limit = surrogate.limits[int(ratios.argmax())]
        named, idle = (
            f"{limit.label} <= {format_duration(limit.seconds)}",
            ratios.max() * limit.seconds,
        )
        if surrogate.is_cautious and (central := highest_rate(surrogate.central())):
            return [
                f"Only the central prediction meets {named}, up to {central:.3g} requests a "
                f"second. With {surrogate.confidence:.0%} confidence it is {format_duration(idle)} "
                "on an idle system. Narrow the interval with a longer recording, or accept an even "
                f"chance of a miss with {option('confidence', 0.5)}."
            ]
        return [f"No rate meets {named}: it is {format_duration(idle)} on an idle system."]
    levels, replicas = (
        surrogate.predictor.utilization(setting),
        surrogate.predictor.application.replicas,
    )
    guessed = [
        r.service
        for r, level in zip(replicas, levels, strict=True)
        if r.is_guessed and level > levels.max() / 2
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
    utilization = found.at_max_rate.replicas[found.bottleneck].utilization
    blocks: list[Block] = [
        f"The limit holds up to {number(found.max_rate)} requests a second"
        + margin_words(found.confidence, " with {:.0%} confidence")
        + (f" (90% interval: {low} to {high})" if low != high else "")
        + f". That is {found.max_rate / found.rate:.2f} times today's {number(found.rate)}.",
        f"The bottleneck is {found.bottleneck}, at {utilization:.0%} utilisation there.",
    ]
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
