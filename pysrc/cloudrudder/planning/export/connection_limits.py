"""How often a server is at its limit of connections, where a proxy sends requests elsewhere.

The simulator's requests wait for the replica that they were sent to, so weights are only taken if
that limit would rarely matter. Requests at one queue are counted as in an M/M/c system, which holds
for processor sharing with any work, and all others that are under way as Poisson. That queue is the
one that makes a crowd likeliest: the replica's cores, its slots, or slots further down.
"""

import math
from collections.abc import Iterator

import numpy as np

from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.answers import Answers
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.predict.by_fluid import Predictor

RARELY = 0.01
_LONGEST = 10**6
"""Counts beyond this are not told apart."""


def chance_of_full(
    predictor: Predictor, setting: Setting, answers: Answers, replica: int, limit: int
) -> float:
    """That a request finds `limit` or more under way there. The answers are stable."""
    application = predictor.application
    own, downstream = application.replicas[replica], _downstream(application, replica)
    beyond = answers.in_flight[downstream].sum() + answers.in_transit
    under_way = float(answers.in_flight[replica] + answers.shares[replica] * beyond)
    load = answers.utilization[replica]
    if any(one.replica == replica for one in application.semaphores):
        load = predictor.loads(setting).processors[replica]  # the other includes its slots
    queues = [(min(own.cores, own.cpu_limit), float(load)), *_slots(application, answers, replica)]
    return max(_chance(servers, level, under_way, limit) for servers, level in queues)


def _slots(
    application: Application, answers: Answers, replica: int
) -> Iterator[tuple[float, float]]:
    """The size and the utilisation of each. Of shared ones, it is the replica's part."""
    downstream = _downstream(application, replica)
    callers = {application.replicas[i].service for i in (replica, *downstream)}
    called = {peer for service in callers for peer in application.peers[service]}
    part = float(answers.shares[replica])
    for one, level in zip(application.semaphores, answers.slots.tolist(), strict=True):
        if one.replica == replica:
            yield one.slots.size, level
        elif one.replica in downstream or (one.replica is None and one.peer in called):
            yield math.ceil(part * one.slots.size), part * level / (1 - level + part * level)


def _chance(servers: float, load: float, under_way: float, limit: int) -> float:
    from scipy.special import logsumexp
    from scipy.stats import poisson

    counts = np.arange(min(limit, _LONGEST))
    at_queue, mean = (counts == 0).astype(float), 0.0
    if load >= 1:
        return 1.0
    if load > 0 and servers < _LONGEST:
        # Beyond the servers, each count is `load` times as likely as the one before.
        every = np.arange(max(len(counts), int(servers) + 1) + 1)
        steps = np.log(load * servers / np.minimum(every[1:], servers))
        logs = np.concatenate([[0], np.cumsum(steps)])
        logs[-1] -= np.log1p(-load)
        chances = np.exp(logs - logsumexp(logs))
        at_queue, mean = chances[: len(counts)], chances @ every + chances[-1] * load / (1 - load)
    return float(1 - at_queue @ poisson.cdf(counts[::-1], max(under_way - mean, 0)))


def _downstream(application: Application, caller: int) -> list[int]:
    """The replicas of the other services that its requests reach."""
    service = application.replicas[caller].service
    reached = [key for key in application.endpoints if key[0] == service]
    for key in reached:
        callees = dict.fromkeys(call.callee for call in application.endpoints[key].calls())
        reached += [callee for callee in callees if callee not in reached]
    services = {name for name, _ in reached} - {service}
    return [i for i, replica in enumerate(application.replicas) if replica.service in services]
