"""What least-request balancing would do, which most proxies offer with no weights to maintain."""

import math
from dataclasses import dataclass, replace

from cloudrudder.model.application.balancer import Balancer
from cloudrudder.model.predict.predict import predict
from cloudrudder.model.predict.prediction import LatencyInterval
from cloudrudder.planning.search.problem import Problem
from cloudrudder.traces.requests.latency import Latency


@dataclass(frozen=True)
class LeastRequest:
    """Every service with Envoy's least request and equal weights, at the plan's replica counts."""

    latency: Latency | None
    latency_interval: LatencyInterval | None
    limited: tuple[float, ...]
    """The figure of each limit."""
    cost: float | None
    feasible: bool


def least_request_problem(problem: Problem) -> Problem | None:
    """None if the method cannot simulate, no service has a choice, or a replica is odd.

    One that refuses at once is never busy, so it would draw the traffic.
    """
    estimate = problem.predictor.estimate
    application = estimate.application
    balancers = {
        service: Balancer("least-request", application.balancer(service).per_caller)
        for service, members in application.names.services.items()
        if len(members) > 1
    }
    has_odd = any(replica.is_odd for replica in application.replicas)
    if not balancers or not problem.surrogate.is_simulated or has_odd:
        return None
    even = application.changed(1, [{"pool": "", "weight": 1.0}] * len(application.replicas))
    predictor = problem.predictor.like(
        replace(estimate, application=replace(even, balancers=balancers))
    )
    return Problem(replace(problem.inputs, min_share=None, max_change=None), predictor)


def with_least_request(problem: Problem) -> LeastRequest | None:
    if (other := least_request_problem(problem)) is None:
        return None
    even = other.space.today
    outcome, prediction = other.verified(even), predict(other.predictor, other.setting(even))
    return LeastRequest(
        prediction.latency,
        prediction.latency_interval,
        tuple(other.check(even).figures.tolist()),
        None if problem.cost is None else outcome.cost if prediction.stable else math.inf,
        feasible=outcome.ratio <= 1,
    )
