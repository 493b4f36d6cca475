"""The default policy: the optimum in simulation, within a radius that shrinks when it misses."""

import math
from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np

from cloudrudder.control.entries import Figures, Measured, Window
from cloudrudder.control.observation import given_to_fit, seen_only
from cloudrudder.control.policy import Proposal, Situation
from cloudrudder.control.safeguards import SAME_RATE, floor_of, is_comparable
from cloudrudder.control.settings import Settings
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.application.names import Names
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.application.what_if import balancer_weights
from cloudrudder.model.fit.fit import fit
from cloudrudder.model.model import Model
from cloudrudder.planning.optimize import choose
from cloudrudder.planning.search.failures import (
    failures_today,
    tolerated,
    with_default_limit,
    with_noise,
)
from cloudrudder.planning.search.inputs import PlanInputs
from cloudrudder.planning.search.limits import is_on_failures
from cloudrudder.planning.search.problem import Outcome, Problem
from cloudrudder.planning.search.space import Space
from cloudrudder.traces.requests.traffic import find_traffic, thinned
from cloudrudder.traces.spans import Spans, one_after_another

LEAST_RADIUS = 0.02
_WINDOWS_FITTED = 4
"""Earlier windows ran at other weights, and so show the replicas at other loads."""
_SMALL_MISS, _SIGMAS = 0.1, 3.0
_BEYOND_PROVEN = 1.25
"""A step may need so many times the slots that were seen in use. The next window tests that."""


def has_missed(last: Window, now: Measured) -> bool | None:
    """Whether a latency was far from what `last` predicted. None where the two do not compare."""
    before, predicted = last.measured, last.decision.predicted
    if not (before and predicted and now.latency and is_comparable(before, now)):
        return None
    return any(
        abs(math.log(now.latency[label] / value))
        > max(_SMALL_MISS, _SIGMAS * math.hypot(now.noise[label], before.noise[label]))
        for label, value in predicted.latency.items()
        if value and label in now.latency and not is_on_failures(label)
    )


def next_radius(last: Window, now: Measured, missed: bool | None, settings: Settings) -> float:
    most = settings.safety.max_step
    is_over = any(now.latency.get(one.label, 0) > one.bound for one in settings.limits)
    if is_over and last.measured and now.rate > (1 + SAME_RATE) * last.measured.rate:
        return most  # the load has jumped, which is no fault of the model
    factor = {None: 1, True: 0.5, False: 2}[missed]
    return min(max(factor * last.radius, LEAST_RADIUS), most)


class TrustRegion:
    def __init__(self) -> None:
        self._recent: deque[Spans] = deque(maxlen=_WINDOWS_FITTED - 1)
        self._most_failed = 1.0

    def propose(self, situation: Situation) -> Proposal:
        settings, (model, warnings) = situation.settings, self._fitted(situation)
        inputs = PlanInputs(
            model,
            settings.limits,
            cost=seen_only(settings.cost, model.application.names, situation.present.names),
            cost_per=settings.cost_per,
            scale=_ranges(situation),
            confidence=settings.confidence,
            min_share=0,
            method=settings.method,
            narrow=partial(_narrow, situation),
        )
        choice = choose(present := Problem(self._failing_no_more(inputs)))

        after = choice.problem.predictor.application
        planned = balancer_weights(after, choice.problem.space.shares(choice.best.point).tolist())
        shares = {s: situation.permitted(s, planned[s]) for s in situation.present.weights}
        reason = choice.reason
        if choice.best.ratio > 1:
            reason = "No setting within reach is sure to meet the limit. This comes closest."
        return Proposal(
            shares,
            reason or "This is the best setting within reach that meets the limit.",
            _figures(present, choice.today),
            _figures(choice.problem, choice.best),
            {name: _count(after.names, name) for name in situation.ranges},
            warnings,
        )

    def _failing_no_more(self, inputs: PlanInputs) -> PlanInputs:
        """The allowance for noise is given once, or each step would add its own to the last."""
        if (today := failures_today(inputs)) is None:
            return inputs
        failed = float(today.figures[-1])
        if failed > with_noise(self._most_failed):  # more than the steps can have caused
            self._most_failed = 1.0
        self._most_failed = min(self._most_failed, tolerated(today))
        return with_default_limit(inputs, max(self._most_failed, (1 + 1e-6) * failed))

    def _fitted(self, situation: Situation) -> tuple[Model, tuple[str, ...]]:
        """At the weights that were asked for, of which the achieved ones are a noisy copy."""
        settings, seen, present = situation.settings, situation.seen, situation.present
        if situation.is_surprising or situation.health.failing:
            self._recent.clear()  # the system is no longer the one that they show
        windows = [*self._recent, seen.spans]
        spans = one_after_another(windows)
        if not situation.health.failing:
            self._recent.append(seen.spans)
        traffic = thinned(find_traffic(spans))
        names = Names(spans.number_replicas(traffic.visits.row[traffic.in_window])[1])
        algorithms = {
            service: weights.algorithm
            for service, weights in present.weights.items()
            if len(names.groups(service)) == 1
        }
        given = given_to_fit(settings, names, present.names)
        # Given as a list, the last window stands for today.
        model = fit(windows, balancer=algorithms, back_test=False, **given, **seen.metrics)
        assert model.recording
        # Each window has reported on its own traffic already.
        said = set(traffic.warnings) - {one.sentence for one in traffic.odd}
        warnings = tuple(text for text in model.recording.warnings if text not in said)
        names = model.application.names
        counts = {name: count.ready for name, count in present.counts.items()}
        model = model.replace(replicas={n: c for n, c in counts.items() if c != _count(names, n)})
        weights = {
            service: {name: own[name] for name in names.targets[service] if name in own}
            for service, own in present.setting.shares.items()
        }
        return _venturing(model.replace(weights=weights)), warnings


def _venturing(model: Model) -> Model:
    """With some more slots than were proven, or the recording could never show that there are."""

    def more(slots: Slots) -> Slots:
        return replace(slots, at_least=int(_BEYOND_PROVEN * slots.at_least))

    def each(by_peer: dict[str, Slots]) -> dict[str, Slots]:
        return {peer: more(slots) for peer, slots in by_peer.items()}

    def venturing(application: Application) -> Application:
        replicas = tuple(
            replace(one, workers=more(one.workers), connections=each(one.connections))
            for one in application.replicas
        )
        return replace(application, replicas=replicas, dependencies=each(application.dependencies))

    return Model.from_estimates(
        {
            method: replace(estimate, application=venturing(estimate.application))
            for method, estimate in model.estimates().items()
        }
    )


def _count(names: Names, name: str) -> int:
    return len(names.members(name, f"The target that scales {name}"))


def _ranges(situation: Situation) -> dict[str, tuple[int, int]]:
    """A step may double a count, but takes away at most a quarter, or one."""
    ranges = {}
    for name, (least, most) in situation.ranges.items():
        count = situation.present.counts[name].wanted
        low = min(max(count - max(count // 4, 1), least, 1), most)
        ranges[name] = low, max(min(2 * count, most), low)
    return ranges


def _narrow(situation: Situation, application: Application, space: Space) -> None:
    """Only the members of targets may move, and not those that fail. The suspect may only lose."""
    shares = situation.present.setting.shares
    names = [(s, name) for s in space.services for name in application.names.balanced[s]]
    failing, suspect = situation.health.failing, situation.health.suspect
    is_free = np.array(
        [shares.get(s, {}).get(n, 0) > 0 and n not in failing.get(s, ()) for s, n in names], bool
    )
    may_gain = is_free & np.array([n not in suspect.get(s, ()) for s, n in names], bool)
    safety, today = situation.settings.safety, space.today
    floors = np.array([floor_of(shares[s], safety) if s in shares else 0 for s, _ in names])
    high = np.where(may_gain, np.clip(space.high, today, today + situation.radius), today)
    low = np.where(is_free, np.clip(today - situation.radius, floors, high), today)
    # Raising members to the floor may need more than the others can give in one step.
    is_too_much = (space.sums(low) > 1 + 1e-9)[space.service]
    space.low, space.high = np.where(is_too_much, np.minimum(low, today), low), high


def _figures(problem: Problem, outcome: Outcome) -> Figures:
    surrogate, setting = problem.surrogate, problem.setting(outcome.point)
    answers = problem.predictor.answer(setting, surrogate.questions)
    failed = problem.predictor.failed_shares(setting, answers)
    shares = failed[[entry for entry, _ in surrogate.questions]]
    values = np.where(surrogate.is_latency, answers.values, shares).tolist()
    latency = {
        limit.label: value if math.isfinite(value) else None
        for limit, value in zip(problem.inputs.asked, values, strict=False)
    }
    has_cost = problem.cost is not None and math.isfinite(outcome.cost)
    return Figures(latency, outcome.cost if has_cost else None)
