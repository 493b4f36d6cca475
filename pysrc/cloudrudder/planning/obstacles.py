"""Why no weights meet the limits."""

import math

import numpy as np

from cloudrudder.planning.problem import Outcome, Problem
from cloudrudder.units import format_duration


def find_obstacle(problem: Problem, closest: Outcome) -> tuple[str, str]:
    """The replica that is most in the way at the closest point, and an explanation."""
    fluid, setting = problem.fluid, problem.setting(closest.point)
    labels = problem.predictor.application.names.labels
    utilization = problem.predictor.utilization(setting)
    if math.isinf(closest.strain):
        replica = int(np.argmax(utilization))
        return labels[replica], (
            f"No weights carry this load: {labels[replica]} would be at "
            f"{utilization[replica]:.0%} of its capacity. Add cores or replicas, or stay below "
            f"{problem.rate / utilization[replica]:.3g} requests a second."
        )

    # The replica whose speed the worst figure depends on most.
    worst = int(np.argmax(closest.strains))
    speeds = np.arange(fluid.speed.start, fluid.speed.stop)
    slopes = fluid.differentiate(setting, problem.query, speeds)[1:, fluid.latencies][:, worst]
    replica = int(np.argmin(slopes * setting[fluid.speed]))
    setting[fluid.cores] = math.inf
    unqueued, limit = problem.outcome(closest.point, setting).strains[worst], problem.limits[worst]
    cure = "More cores or replicas can close the gap."
    if unqueued > 1:
        cure = (
            "With these weights and no queueing at all it would be "
            f"{format_duration(unqueued * limit.seconds)}, so the work or the network must get "
            "faster."
        )
    return labels[replica], (
        f"No weights meet {limit.label} <= {format_duration(limit.seconds)}; the closest give "
        f"{format_duration(closest.strain * limit.seconds)}. Most in the way is "
        f"{labels[replica]}, at {utilization[replica]:.0%} utilisation. {cure}"
    )
