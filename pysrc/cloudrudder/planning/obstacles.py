"""Why no setting meets the limits."""

import math

import numpy as np

from cloudrudder.planning.problem import Outcome, Problem
from cloudrudder.units import format_duration


def find_obstacle(problem: Problem, closest: Outcome, *, is_scaled: bool) -> tuple[str, str]:
    """The replica that is most in the way at the closest point, and an explanation."""
    fluid, setting, gauge = problem.fluid, problem.setting(closest.point), problem.gauge
    labels = problem.predictor.application.names.labels
    utilization = problem.predictor.utilization(setting)
    choices = "replica counts within --scale" if is_scaled else "weights"
    replica = int(np.argmax(utilization))
    if utilization[replica] >= 1:
        return labels[replica], (
            f"No {choices} carry this load: {labels[replica]} would be at "
            f"{utilization[replica]:.0%} of its capacity. Add cores or replicas, or stay below "
            f"{problem.rate / utilization[replica]:.3g} requests a second."
        )
    if math.isinf(closest.strain):
        return labels[replica], (
            f"No {choices} are sure to carry this load: {labels[replica]} would be at "
            f"{utilization[replica]:.0%} of its capacity, and may be overloaded. Add cores or "
            "replicas."
        )

    # The replica whose speed the worst figure depends on most.
    worst = int(np.argmax(closest.strains))
    problem.learn(closest.point)
    slopes = gauge.estimate(setting, np.zeros(len(labels)))[2][1 + worst, fluid.speed]
    replica = int(np.argmin(slopes * setting[fluid.speed]))
    setting[fluid.cores] = math.inf
    unqueued, limit = gauge.check(setting).strains[worst], gauge.limits[worst]
    cure = "More cores or replicas can close the gap."
    if unqueued > 1:
        cure = (
            "With these weights and no queueing at all it would be "
            f"{format_duration(unqueued * limit.seconds)}, so the work or the network must get "
            "faster."
        )
    return labels[replica], (
        f"No {choices} meet {limit.label} <= {format_duration(limit.seconds)}; the closest give "
        f"{format_duration(closest.strain * limit.seconds)}. Most in the way is "
        f"{labels[replica]}, at {utilization[replica]:.0%} utilisation. {cure}"
    )
