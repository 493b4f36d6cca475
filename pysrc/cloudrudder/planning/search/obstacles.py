"""Why no setting meets the limits."""

import math
from dataclasses import replace

import numpy as np

from cloudrudder.errors import listing, option
from cloudrudder.planning.search.problem import Outcome, Problem
from cloudrudder.planning.search.rounds import verified_search
from cloudrudder.units import format_duration

_AT_THE_FLOOR = 0.011


def find_refusals(problem: Problem, best: Outcome) -> tuple[str, str] | None:
    """A failing replica that would keep enough traffic to break a limit, and an explanation."""
    application, space = problem.predictor.application, problem.space
    shares, names = space.shares(best.point), application.names
    allowed = min(limit.tail for limit in problem.surrogate.limits)
    for service, members in names.services.items():
        kept = [
            member
            for member in members
            if application.replicas[member].is_failing and shares[member] > _AT_THE_FLOOR
        ]
        refused = sum(shares[m] * (application.replicas[m].refuses or 0) for m in kept)
        if refused > allowed:
            labels = [names.labels[member] for member in kept]
            return labels[0], (
                f"No weights within reach keep traffic from {listing(labels)}, so {refused:.0%} of "
                f"the requests to {service} would still fail. Repair what fails, or take it out of "
                "the balancer, and record again."
            )
    return None


def find_obstacle(problem: Problem, closest: Outcome) -> tuple[str, str]:
    """The replica that is most in the way at the closest point, and an explanation."""
    setting, surrogate = problem.setting(closest.point), problem.surrogate
    labels = problem.predictor.application.names.labels
    utilization = problem.predictor.utilization(setting)
    choices = f"replica counts within {option('scale')}" if problem.inputs.ranges else "weights"
    replica = int(np.argmax(utilization))
    if utilization[replica] >= 1:
        return labels[replica], (
            f"No {choices} carry this load: {labels[replica]} would be at "
            f"{utilization[replica]:.0%} of its capacity. Add cores or replicas, or stay below "
            f"{problem.rate / utilization[replica]:.3g} requests a second."
        )
    if surrogate.is_cautious and (central := _central_answer(problem, closest, choices)):
        return labels[replica], central
    if math.isinf(closest.ratio):
        return labels[replica], (
            f"No {choices} are sure to carry this load: {labels[replica]} would be at "
            f"{utilization[replica]:.0%} of its capacity, and may be overloaded. Add cores or "
            "replicas."
        )

    # The replica whose speed the worst figure depends on most.
    worst = int(np.argmax(closest.ratios))
    problem.learn(closest.point)
    slopes = surrogate.estimate(setting, np.zeros(len(labels))).slopes[1 + worst]
    replica = int(np.argmin(slopes.speed * setting.speed))
    boundless = replace(setting, cores=np.full(len(labels), math.inf))
    unqueued, limit = surrogate.check(boundless).ratios[worst], surrogate.limits[worst]
    cure = "More cores or replicas can close the gap."
    if unqueued > 1:
        cure = (
            "With these weights and no queueing at all it would be "
            f"{format_duration(unqueued * limit.seconds)}, so the work or the network must get "
            "faster."
        )
    verdict = (
        f"No {choices} meet"
        if closest.is_converged
        else f"The search ran out of steps before it found {choices} that meet"
    )
    return labels[replica], (
        f"{verdict} {limit.label} <= {format_duration(limit.seconds)}; the closest give "
        f"{format_duration(closest.ratio * limit.seconds)}. Most in the way is "
        f"{labels[replica]}, at {utilization[replica]:.0%} utilisation. {cure}"
    )


def _central_answer(problem: Problem, closest: Outcome, choices: str) -> str | None:
    """An explanation, if it is only the margin for uncertainty that is missing."""
    surrogate = problem.surrogate
    central = problem.varied(confidence=None, ignores_cost=True)
    if (best := central.verified(closest.point)).ratio > 1:
        best = verified_search(central)
    if best.ratio > 1:
        return None
    worst = int(np.argmax(closest.ratios))
    limit = surrogate.limits[worst]
    cautious = closest.ratio * limit.seconds
    return (
        f"Only the central prediction meets {limit.label} <= {format_duration(limit.seconds)}: it "
        f"gives {format_duration(best.ratios[worst] * limit.seconds)}, but with "
        f"{surrogate.confidence:.0%} confidence the closest {choices} "
        + ("may be overloaded" if math.isinf(cautious) else f"give {format_duration(cautious)}")
        + f". Add replicas, narrow the interval with a longer recording or {option('cores')}, or "
        f"accept an even chance of a miss with {option('confidence', 0.5)}."
    )
