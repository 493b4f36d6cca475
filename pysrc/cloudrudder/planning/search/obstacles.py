"""Why no setting meets the limits."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cloudrudder.errors import listing, option
from cloudrudder.planning.search.failures import unrelated_failures
from cloudrudder.planning.search.limits import ERRORS, FailureLimit, format_figure, limit_words
from cloudrudder.planning.search.problem import Outcome, Problem
from cloudrudder.planning.search.resources import (
    Resource,
    busiest_user,
    how_to_tell,
    limiting,
    resources,
    storming,
    without,
)
from cloudrudder.planning.search.rounds import verified_search

_AT_THE_FLOOR = 0.011
_IDLE = 0.01


class Obstacle(NamedTuple):
    replica: str
    """The one that is most in the way."""
    reason: str
    resource: Resource | None = None
    """What runs out, if that is the cause."""


def find_refusals(problem: Problem, best: Outcome) -> Obstacle | None:
    """A failing replica that would keep enough traffic to break a limit."""
    application, space = problem.predictor.application, problem.space
    shares, names = space.shares(best.point), application.names
    allowed = min(limit.tail for limit in problem.inputs.asked)
    for service, members in names.services.items():
        kept = [
            member
            for member in members
            if application.replicas[member].is_failing and shares[member] > _AT_THE_FLOOR
        ]
        refused = sum(shares[m] * (application.replicas[m].refuses or 0) for m in kept)
        if refused > allowed:
            labels = [names.labels[member] for member in kept]
            reason = (
                f"No weights within reach keep traffic from {listing(labels)}, so {refused:.0%} of "
                f"the requests to {service} would still fail. Repair what fails, or take it out of "
                "the balancer, and record again."
            )
            return Obstacle(labels[0], reason)
    return None


def find_obstacle(problem: Problem, closest: Outcome) -> Obstacle:
    """At the closest point, which misses a limit."""
    setting, surrogate = problem.setting(closest.point), problem.surrogate
    levels = surrogate.cautious.utilization(setting).tolist()
    choices = f"replica counts within {option('scale')}" if problem.inputs.ranges else "weights"

    def obstacle(resource: Resource | None, reason: str) -> Obstacle:
        replica = busiest_user(surrogate.cautious.application, resource, levels)
        return Obstacle(replica, reason, resource)

    check = problem.check(closest.point)
    if unrelated := unrelated_failures(surrogate, check):
        return obstacle(None, f"No {choices} meet {unrelated}")
    if full := [one for one in resources(surrogate.central(), setting) if one.utilization >= 1]:
        # What is shared comes first, since nothing else helps until it is lifted.
        resource = max(full, key=lambda one: one.is_shared)
        return obstacle(
            resource,
            f"No {choices} carry this load: {_named(resource)} would be at "
            f"{resource.utilization:.0%} of {_its(resource)} capacity. {_cure(resource)}, or stay "
            f"below {problem.rate / problem.predictor.loads(setting).peak:.3g} requests a second.",
        )
    cause = storming(surrogate, setting) or limiting(surrogate, setting)
    if cause and cause.is_unproven:
        if without(surrogate, cause).holds(setting):
            return obstacle(
                cause,
                f"No {choices} are sure to meet the limit with only {cause.description}. "
                + how_to_tell(cause),
            )
        cause = limiting(without(surrogate, cause), setting)
    if surrogate.is_cautious and (central := _central_answer(problem, closest, choices)):
        return obstacle(cause, central)
    if cause and math.isinf(closest.ratio):
        return obstacle(cause, _instability(problem, closest, cause, choices))
    unqueued = _unqueued(problem, closest)
    if not cause or unqueued or (cause.keyword == "cores" and _is_late(problem, closest)):
        return _slowest(problem, closest, choices, unqueued)._replace(
            resource=None if unqueued else cause
        )
    return obstacle(
        cause,
        f"{_miss(problem, closest, choices)} The cause is {cause.description}, at "
        f"{cause.utilization:.0%} utilisation. {_cure(cause)}.{_allowance(problem, closest)}",
    )


def _named(resource: Resource) -> str:
    return resource.place if resource.keyword == "cores" else resource.description


def _its(resource: Resource) -> str:
    return "its" if resource.keyword == "cores" or resource.size == 1 else "their"


def _cure(resource: Resource) -> str:
    """A sentence without its full stop."""
    if resource.kind == "dependency":
        return (
            "More replicas do nothing for that, and more callers can make it worse. Call "
            f"{resource.name} less, make it faster or raise its limit"
        )
    if resource.is_shared:
        return "More replicas there share the same cores. Add nodes or move replicas"
    if resource.kind == "retries":
        return f"Make fewer attempts or wait longer: try {option('attempts', {resource.name: 1})}"
    if resource.kind == "cores":
        return (
            "Add cores or replicas"
            if resource.keyword == "cores"
            else "Raise that limit or add replicas"
        )
    return f"Add {resource.kind} or replicas"


def _instability(problem: Problem, closest: Outcome, cause: Resource, choices: str) -> str:
    answers = problem.check(closest.point).answers
    if answers.has_tipped or cause.kind == "retries":
        return (
            f"No {choices} are sure to carry this load: calls time out, and the work that nobody "
            f"waits for any more tips the system over. The cause is {cause.description}. "
            f"{_cure(cause)}."
        )
    return (
        f"No {choices} are sure to carry this load: {_named(cause)} would be at "
        f"{cause.utilization:.0%} of {_its(cause)} capacity, and may be overloaded. {_cure(cause)}."
    )


def _is_late(problem: Problem, closest: Outcome) -> bool:
    """Whether the worst miss is by a latency, and not by failures."""
    worst = int(np.argmax(closest.ratios))
    limit, failed = problem.surrogate.limits[worst], problem.check(closest.point).failed[worst]
    return not isinstance(limit, FailureLimit) and failed <= limit.tail


def _miss(problem: Problem, closest: Outcome, choices: str) -> str:
    worst, check = int(np.argmax(closest.ratios)), problem.check(closest.point)
    limit = problem.surrogate.limits[worst]
    verdict = (
        f"No {choices} meet"
        if closest.is_converged
        else f"The search ran out of steps before it found {choices} that meet"
    )
    result = f"the closest give {format_figure(limit.label, check.figures[worst])}"
    if math.isinf(check.figures[worst]) and check.answers.is_stable:
        result = f"with the closest, {format_figure(ERRORS, check.failed[worst])} of requests fail"
    return f"{verdict} {limit_words(limit)}; {result}."


def _allowance(problem: Problem, closest: Outcome) -> str:
    limit = problem.surrogate.limits[int(np.argmax(closest.ratios))]
    if not (isinstance(limit, FailureLimit) and limit.is_default):
        return ""
    return (
        " No plan raises the failed share unless it is allowed to, as by "
        f"{option('slo', 'errors=1%')}."
    )


def _unqueued(problem: Problem, closest: Outcome) -> float | None:
    """The worst figure on an idle system, if it misses the limit even there."""
    worst, setting = int(np.argmax(closest.ratios)), problem.setting(closest.point)
    application = problem.surrogate.cautious.application
    idle = replace(setting, cores=np.full(len(setting.cores), math.inf))
    if (
        application.semaphores
        or application.nodes
        or any(replica.cpu_limit < math.inf for replica in application.replicas)
    ):
        idle = replace(idle, rate=_IDLE * setting.rate)
    check = problem.surrogate.check(idle)
    return float(check.figures[worst]) if check.ratios[worst] > 1 else None


def _slowest(problem: Problem, closest: Outcome, choices: str, unqueued: float | None) -> Obstacle:
    """The replica whose speed the worst figure depends on most."""
    setting, surrogate = problem.setting(closest.point), problem.surrogate
    labels, worst = problem.predictor.application.names.labels, int(np.argmax(closest.ratios))
    problem.learn(closest.point)
    slopes = surrogate.estimate(setting, np.zeros(len(labels))).slopes[1 + worst]
    replica = int(np.argmin(slopes.speed * setting.speed))
    cure = "More cores or replicas can close the gap."
    if unqueued:
        shown = format_figure(surrogate.limits[worst].label, unqueued)
        result = "too many would still time out" if math.isinf(unqueued) else f"it would be {shown}"
        cure = (
            f"With these weights and no queueing at all {result}, so the work or the network "
            "must get faster."
        )
    level = problem.predictor.utilization(setting)[replica]
    return Obstacle(
        labels[replica],
        f"{_miss(problem, closest, choices)} Most in the way is {labels[replica]}, at {level:.0%} "
        f"utilisation. {cure}",
    )


def _central_answer(problem: Problem, closest: Outcome, choices: str) -> str | None:
    """An explanation, if it is only the margin for uncertainty that is missing."""
    surrogate = problem.surrogate
    central = problem.varied(confidence=None, ignores_cost=True)
    if (best := central.verified(closest.point)).ratio > 1:
        best = verified_search(central)
    if best.ratio > 1:
        return None
    limit = surrogate.limits[worst := int(np.argmax(closest.ratios))]
    cautious = problem.check(closest.point).figures[worst]
    result = "may be overloaded"
    if math.isfinite(cautious):
        result = f"give {format_figure(limit.label, cautious)}"
    return (
        f"Only the central prediction meets {limit_words(limit)}: it gives "
        f"{format_figure(limit.label, central.check(best.point).figures[worst])}, but with "
        f"{surrogate.confidence:.0%} confidence the closest {choices} {result}. Add replicas, "
        f"narrow the interval with a longer recording or {option('cores')}, or accept an even "
        f"chance of a miss with {option('confidence', 0.5)}."
    )
