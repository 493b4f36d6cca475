"""Simulates a band, and times each service's requests as its metrics do."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.model.predict.by_simulation import SimulatingPredictor
from cloudrudder.traces.columns import rows_by_number

_EVENTS, _FEWEST_REQUESTS, _MOST_REQUESTS = 400_000, 1500, 50_000


def simulated_latencies(estimate: Estimate, with_wait: Collection[str]) -> dict[str, Floats]:
    """By service, in order of time. Those of `with_wait` include the wait for a worker."""
    predictor = SimulatingPredictor(estimate, is_rough=True)
    setting, simulator = predictor.fluid.own, predictor.simulator
    requests = int(np.clip(_EVENTS / simulator.events, _FEWEST_REQUESTS, _MOST_REQUESTS))
    if predictor.is_overloaded(setting):
        requests = _FEWEST_REQUESTS
    schedule = replace(predictor.schedule(setting), requests=requests)
    log = simulator.run(setting, [0], schedule, spans=True).log
    assert log is not None
    replica, inside, since_arrival = log.latencies()
    services = list(estimate.application.names.services)
    service = np.array([services.index(one) for one in estimate.application.names.service_of])
    return {
        services[number]: (since_arrival if services[number] in with_wait else inside)[rows]
        for number, rows in rows_by_number(service[replica]).items()
    }
