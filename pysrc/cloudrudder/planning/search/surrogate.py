"""How near a setting is to the limits: checked by the predictor, or estimated on the fluid model.

The fluid model is fast and has gradients, but is wrong about tails, balancers and parallel calls.
Adjusted by a check, it agrees with the simulation there and roughly nearby, and so stands in for
it in the search. A limit ratio is a latency over its limit: at most 1 meets it. For a failed share
it is log(allowed) / log(failed). With an exponential tail that is a percentile over the timeout, so
it moves like a latency.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, option
from cloudrudder.model.engine.answers import ALL_ENTRIES, NORMAL_95, Answers
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.planning.search.limits import AnyLimit, FailureLimit, Limit
from cloudrudder.units import parse_number

DEFAULT_CONFIDENCE, _CENTRAL = 0.9, 0.5
_TAIL_POWER = 1.25
"""A slow request is one that met a crowd, so a tail grows with about this power of the stretch."""
_POWER_RANGE = (0.6, 2.2)
_RIDGE = 0.1
_BEYOND_OVERLOAD = 2.0
"""How far over its limit a figure is taken to be, if the check gives it no finite value."""
_FAR_OFF = 1e6
"""Seconds. Until a check has missed a limit on failures, its percentile is held only to this."""
_NONE_FAILED = 0.8
"""The highest ratio that is estimated where a check saw no failure."""


@dataclass(frozen=True, eq=False)
class Adjustment:
    """All that checks have taught the fluid model."""

    powers: Floats
    """By limit: the power to which queueing is raised."""
    factors: Floats
    """By limit: the factor that is still missing then."""
    critical: Floats
    """By branch, as in `Answers`. Empty until measured."""
    in_flight: Floats
    """By replica: the requests in flight in the latest check, over the fluid model's."""


@dataclass(frozen=True, eq=False)
class Check:
    answers: Answers
    figures: Floats
    """By limit, at the confidence asked for, as are the next two."""
    ratios: Floats
    failed: Floats
    """The share of the limit's requests that fail through load."""

    @property
    def is_met(self) -> bool:
        return bool(self.ratios.max() <= 1)


class Estimated(NamedTuple):
    """By the adjusted fluid model."""

    ratios: Floats
    in_flight: Floats
    slopes: list[Setting]
    """With prices: those of the cost, and then of each ratio."""


class Surrogate:
    def __init__(
        self, predictor: Predictor, limits: Sequence[AnyLimit], confidence: float | None
    ) -> None:
        """With no `confidence`, the limits are for the central prediction."""
        self.confidence = _parse_confidence(confidence)
        self.is_cautious = has_margin(self.confidence)
        self.predictor, self.cautious = predictor, predictor
        """With a margin, the second has no more slots than were proven. It leads the search."""
        if self.is_cautious:
            self.cautious = predictor.cautious
        self.fluid = self.cautious.fluid
        self.questions = [
            (predictor.entry_number(limit.entry, option("slo", limit.label)), limit.level)
            for limit in limits
        ]
        self.limits = [
            limit.within(predictor.timeout(entry)) if isinstance(limit, Limit) else limit
            for limit, (entry, _) in zip(limits, self.questions, strict=True)
        ]
        self.is_latency = np.array([isinstance(limit, Limit) for limit in limits])
        self.seconds = np.where(self.is_latency, [limit.bound for limit in self.limits], _FAR_OFF)
        self.is_simulated = predictor.is_simulated
        if not self.is_simulated:
            _refuse_failure_limits(limits, predictor)
        tails = np.array([self.is_simulated and limit.level >= 0.9 for limit in limits])
        self._usual_powers = np.where(tails, _TAIL_POWER, 1.0)
        self.adjustment = Adjustment(
            self._usual_powers,
            np.ones(len(limits)),
            np.empty(0),
            np.ones(len(predictor.application.replicas)),
        )

    @property
    def is_exact(self) -> bool:
        """Whether a check can only repeat the estimate."""
        return not self.is_simulated and not self.is_cautious

    def on(self, predictor: Predictor) -> "Surrogate":
        """For other replica counts, starting from what this one has learned."""
        surrogate = Surrogate(predictor, self.limits, self.confidence)
        surrogate.adopt(self)
        return surrogate

    def adopt(self, other: "Surrogate") -> None:
        """What it has learned of latency, which holds for other replicas too."""
        self.adjustment = replace(other.adjustment, in_flight=self.adjustment.in_flight)

    def central(self) -> "Surrogate":
        return Surrogate(self.predictor, self.limits, None)

    def estimate(
        self, setting: Setting, prices: Floats | None = None, *, trial: Adjustment | None = None
    ) -> Estimated:
        """`prices` are for a request in flight, by replica."""
        own = trial or self.adjustment
        prices = None if prices is None else prices * own.in_flight
        found, slopes = self.fluid.steer(
            self.cautious.levelled(setting), self.questions, own.powers, own.critical, prices
        )
        in_flight = found.in_flight
        if self.cautious is not self.predictor and np.isfinite(in_flight).all():
            # Limits need the caution. Nobody pays for waits that are only assumed.
            likely, slopes[:1] = self.predictor.fluid.steer(
                self.predictor.levelled(setting), [], np.empty(0), own.critical, prices
            )
            in_flight = likely.in_flight
        scales = own.factors / self.seconds
        by_ratio = (one.scaled(scale) for one, scale in zip(slopes[1:], scales, strict=False))
        return Estimated(
            found.latencies * scales, in_flight * own.in_flight, [*slopes[:1], *by_ratio]
        )

    def check(self, setting: Setting) -> Check:
        answers = self._answers(setting)
        if not (self.confidence and self.is_cautious and answers.is_stable):
            return self._judged(setting, answers, answers.values)
        if (poor := self._poor_answers(setting)) is not None:
            if not poor.is_stable:
                return self._judged(setting, answers, poor.values)
            answers = replace(answers, failed=_most_failed(answers, poor))
        values = answers.values
        if self.is_latency.any():
            own = (predictor := self._as_proven(setting)).answer(setting, self.questions)
            margins = predictor.interval(setting, self.questions, own)[1] / own.values
            values = values * margins ** (NormalDist().inv_cdf(self.confidence) / NORMAL_95)
        return self._judged(setting, answers, values)

    def holds(self, setting: Setting) -> bool:
        return self.decide(setting).is_met

    def decide(self, setting: Setting) -> Check:
        """As `check`. Where one simulation misses, it is the result, and the others are spared."""
        if missed := self._missed_by_poor_fit(setting, is_hasty=True):
            return missed
        for predictor in dict.fromkeys([self._as_proven(setting), self.predictor]):
            answers = predictor.answer(setting, self.questions, is_hasty=True)
            if not (check := self._judged(setting, answers, answers.values)).is_met:
                return check
        return self._missed_by_poor_fit(setting, is_hasty=False) or self.check(setting)

    def _missed_by_poor_fit(self, setting: Setting, *, is_hasty: bool) -> Check | None:
        if (poor := self._poor_answers(setting, is_hasty=is_hasty)) is None:
            return None
        is_met = poor.is_stable and self._judged(setting, poor, np.zeros_like(poor.values)).is_met
        return None if is_met else self._judged(setting, poor, poor.values)

    def decide_as_proven(self, setting: Setting) -> Check:
        """Half the work of `decide`, and nearly always its verdict."""
        return Surrogate(self._as_proven(setting), self.limits, self.confidence).decide(setting)

    def poor_fit(self, setting: Setting) -> Setting:
        """The setting under the fit that is as full as the confidence allows for."""
        drawn = list(self.cautious.redrawn(setting))
        if not (self.confidence and self.is_cautious and drawn):
            return setting
        drawn.sort(key=lambda other: self.cautious.loads(other).peak)
        return drawn[min(math.ceil(self.confidence * (len(drawn) + 1)), len(drawn)) - 1]

    def _poor_answers(self, setting: Setting, *, is_hasty: bool = False) -> Answers | None:
        """An interval knows only latency, so failures and storms get their margin from this."""
        if not can_fail(self.predictor) and self.is_latency.all():
            return None
        if (poor := self.poor_fit(setting)) is setting:
            return None
        return self._as_proven(poor).answer(poor, self.questions, is_hasty=is_hasty)

    def _answers(self, setting: Setting) -> Answers:
        """The worse of both models. Fewer slots may also shorten a tail, by serving in order."""
        proven = (predictor := self._as_proven(setting)).answer(setting, self.questions)
        if predictor is self.predictor or not proven.is_stable:
            return proven
        own = self.predictor.answer(setting, self.questions)
        values = np.maximum(own.values, proven.values)
        return replace(own, values=values, failed=_most_failed(own, proven))

    def _as_proven(self, setting: Setting) -> Predictor:
        return self.predictor.cautious_at(setting) if self.is_cautious else self.predictor

    def _judged(self, setting: Setting, answers: Answers, latencies: Floats) -> Check:
        entries = [entry for entry, _ in self.questions]
        if not (answers.is_stable and np.isfinite(latencies).any()):
            unbounded = np.full(len(entries), np.inf)
            return Check(answers, unbounded, unbounded, np.ones(len(entries)))
        failed = np.zeros(len(entries)) if answers.failed is None else answers.failed[entries]
        # Only a limit on failures counts those that have nothing to do with the load.
        others = self.predictor.failed_shares(setting, replace(answers, failed=None))[entries]
        others = np.where(self.is_latency, 0, np.minimum(others, 0.999))
        tails = np.array([limit.tail for limit in self.limits])
        shares, allowed = others + (1 - others) * failed, (tails - others) / (1 - others)
        with np.errstate(divide="ignore"):
            by_load = np.log(np.maximum(allowed, 1e-9)) / np.log(np.minimum(failed, 0.999))
        failing = np.where(allowed > 0, by_load, shares / tails)
        # A percentile that lies among the failed requests has no value.
        is_lost, late = failed > tails, latencies / self.seconds
        return Check(
            answers,
            np.where(self.is_latency, np.where(is_lost, np.inf, latencies), shares),
            np.where(self.is_latency, np.where(is_lost, np.maximum(late, failing), late), failing),
            failed,
        )

    def learn(self, setting: Setting, check: Check) -> None:
        self.learn_latency(setting, check)
        expected = self.predictor.fluid_answer(setting, [])
        if check.answers.is_stable and expected.is_stable:
            # The constant keeps a nearly idle replica's noise out.
            in_flight = (check.answers.in_flight + 0.05) / (expected.in_flight + 0.05)
            self.adjustment = replace(self.adjustment, in_flight=in_flight)

    def learn_latency(self, setting: Setting, check: Check) -> None:
        """The check may be of other replicas, for which the setting stands."""
        if not self.cautious.fluid_answer(setting, []).is_stable:
            return
        powers, critical = self._usual_powers, self._blended(check.answers.critical)
        plain = replace(self.adjustment, factors=np.ones(len(powers)), critical=critical)

        def logs(powers: Floats) -> Floats:
            return np.log(self.estimate(setting, trial=replace(plain, powers=powers)).ratios)

        if self.is_simulated and check.answers.is_stable:
            # The miss goes to the queueing as far as there is any, since that part grows with load.
            here = logs(powers)
            slope = logs(powers + 1) - here
            miss = np.log(check.answers.values / self.seconds) - here
            powers = np.clip(powers + slope * miss / (slope**2 + _RIDGE**2), *_POWER_RANGE)
        estimated = np.exp(logs(powers))
        wanted = np.where(
            np.isfinite(check.ratios), check.ratios, _BEYOND_OVERLOAD * np.maximum(estimated, 1)
        )
        if (is_met := ~self.is_latency & (wanted <= 1)).any():
            # Some failures do not grow with the load, so only a miss narrows the search.
            most = np.where(wanted > 0, wanted, _NONE_FAILED)
            wanted = np.where(is_met, np.minimum(self.estimate(setting).ratios, most), wanted)
        self.adjustment = replace(plain, powers=powers, factors=wanted / estimated)

    def _blended(self, critical: Floats | None) -> Floats:
        """With the earlier ones, or each step would overload the branch that mattered least."""
        before = self.adjustment.critical
        if critical is None or not critical.any():
            return before
        now = critical / critical.sum()
        return np.asarray((now + before) / 2 if len(before) else now)


def can_fail(predictor: Predictor) -> bool:
    """Whether its requests may time out or be refused, short of overload."""
    application = predictor.application
    gives_up = bool(application.timeouts) or predictor.timeout(ALL_ENTRIES) < math.inf
    return predictor.is_simulated and (gives_up or application.sheds_load)


def _most_failed(one: Answers, other: Answers) -> Floats | None:
    if one.failed is None or other.failed is None:
        return None
    return np.maximum(one.failed, other.failed)


def _refuse_failure_limits(limits: Sequence[AnyLimit], predictor: Predictor) -> None:
    for limit in limits:
        if isinstance(limit, FailureLimit):
            cure = predictor.note or f"Leave out {option('method')}."
            raise InputError(
                f"{option('slo', limit.label)}: only the simulator knows what fails. {cure}"
            )


def require_known_rate(predictor: Predictor) -> None:
    if predictor.recording and not predictor.recording.is_rate_known:
        raise InputError(
            "The traces are a sample of unknown size, so the real load may be any multiple of "
            f"theirs, and no advice is safe. Read them with {option('sample_rate')}: 0.01 is "
            "Istio's default, and 1 says that all were kept."
        )


def usual_confidence(predictor: Predictor, confidence: float | None) -> float | None:
    """A model that was written by hand has no uncertainty to leave a margin for."""
    return DEFAULT_CONFIDENCE if confidence is None and predictor.recording else confidence


def has_margin(confidence: float | None) -> bool:
    return confidence is not None and confidence > _CENTRAL


def margin_words(confidence: float | None, words: str) -> str:
    """`words` with the confidence in them, or nothing for the central prediction."""
    return words.format(confidence) if has_margin(confidence) else ""


def _parse_confidence(confidence: float | None) -> float | None:
    if confidence is None:
        return None
    if not 0.5 <= (level := parse_number(confidence, option("confidence"))) < 1:
        raise InputError(
            f"{option('confidence')}: {level:g} is out of range. Use 0.5 to just under 1, such as "
            "0.95."
        )
    return level
