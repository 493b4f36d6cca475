"""An application's fluid model in Julia. CloudRudder's `entry/fluid.jl` is its other side."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tomli_w

from cloudrudder import runtime
from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.application import Application, Call, Compute, Group, Wait
from cloudrudder.model.distribution import Distribution

ALL_ENTRIES = 0
MEAN = 0.0
_TIMES_PER_SLICE = 200


def make_query(questions: Sequence[tuple[int, float]], horizon: float = math.inf) -> Floats:
    """Latency questions: an entry's number from 1 or `ALL_ENTRIES`, and a level or `MEAN`.

    With a horizon they are answered that long after an empty start, else at the stationary point.
    """
    return np.array([horizon, *(value for question in questions for value in question)], float)


class Fluid:
    """A setting and its answers are flat vectors, which the slices below take apart.

    Under overload, the answers that have no value are infinite.
    """

    def __init__(self, application: Application) -> None:
        text = tomli_w.dumps(_Description(application).tables())
        self._network = runtime.Handle("create_network", np.frombuffer(text.encode(), np.uint8))
        replicas, n = application.replicas, len(application.replicas)
        self.weights, self.cores, self.smoothing, self.speed = (
            slice(1 + i * n, 1 + (i + 1) * n) for i in range(4)
        )
        self.utilization, self.in_flight = slice(0, n), slice(n, 2 * n)
        self.in_transit, self.latencies = 2 * n, slice(2 * n + 1, None)

        cores = [replica.cores for replica in replicas]
        defaults = poisson_smoothing(np.array(cores, float)).tolist()
        smoothing = [r.smoothing or default for r, default in zip(replicas, defaults, strict=True)]
        speed = [replica.speed for replica in replicas]
        self._own = np.array([application.rate, *application.shares, *cores, *smoothing, *speed])

    def setting(self, rate: float, shares: Sequence[float] | Floats) -> Floats:
        setting = self._own.copy()
        setting[0], setting[self.weights] = rate, shares
        return setting

    def evaluate(self, setting: Floats, query: Floats) -> Floats:
        answers = np.empty(self.in_transit + 1 + len(query) // 2)
        self._network.call("evaluate", setting, query, answers)
        return answers

    def differentiate(self, setting: Floats, query: Floats, positions: Ints) -> Floats:
        """A row of answers, then a row of their derivatives for each position in the setting."""
        rows = np.empty((1 + len(positions), self.in_transit + 1 + len(query) // 2))
        self._network.call("differentiate", setting, query, positions + 1, rows)
        return rows

    def survival(self, setting: Floats, entry: int, times: Floats) -> Floats:
        tails = np.empty_like(times)
        self._network.call("latency_survival", setting, np.array([entry], np.int64), times, tails)
        return tails

    def trajectory(
        self, setting: Floats, times: Floats, rates: Floats, *, stationary: bool
    ) -> Floats:
        """A row for each time: the requests in flight at each replica, then those in transit."""
        start = np.array([stationary], np.int64)
        run = runtime.Handle("start_trajectory", setting, start, owner=self._network)
        path = np.empty((len(times), self.utilization.stop + 1))
        # In slices, so that Ctrl-C gets through.
        for first in range(0, max(len(times) - 1, 1), _TIMES_PER_SLICE):
            part = slice(first, first + _TIMES_PER_SLICE + 1)
            run.call("advance_trajectory", times[part], rates[part], path[part])
        return path


def poisson_smoothing(cores: Floats) -> Floats:
    smoothing = np.empty_like(cores)
    runtime.call("smoothing_for_poisson", cores, smoothing)
    return smoothing


class _Description:
    """The call tree as Julia reads it. Names are replaced by numbers, so that any text is safe."""

    def __init__(self, application: Application) -> None:
        self._application = application
        self._ends: dict[tuple[str, str | None], str] = {
            (service, None): f"s{i}" for i, service in enumerate(application.names.services)
        }
        self._ends |= {(r.service, r.name): f"r{i}" for i, r in enumerate(application.replicas)}
        self._endpoints = {key: f"e{i}" for i, key in enumerate(application.endpoints)}

    def tables(self) -> dict[str, Any]:
        application, ends = self._application, self._ends
        services: dict[str, dict[str, Any]] = {
            service: {
                "name": ends[service, None],
                "replicas": [f"r{i}" for i in members],
                "endpoints": [],
            }
            for service, members in application.names.services.items()
        }
        arrivals = []
        for key, endpoint in application.endpoints.items():
            steps = [self._step(key[0], step) for step in endpoint.steps]
            services[key[0]]["endpoints"].append({"name": self._endpoints[key], "steps": steps})
            arrivals += [
                self._address(key) | {"rate": float(rate), "background": background}
                for rate, background in ((endpoint.rate, False), (endpoint.background_rate, True))
                if rate > 0
            ]
        links = [
            {"from": ends[link.caller], "to": ends[link.callee], "delay": _time(link.delay)}
            for link in application.links
        ]
        return {"services": list(services.values()), "arrivals": arrivals, "links": links}

    def _address(self, key: tuple[str, str]) -> dict[str, Any]:
        return {"service": self._ends[key[0], None], "endpoint": self._endpoints[key]}

    def _step(self, service: str, step: Compute | Group) -> dict[str, Any]:
        if isinstance(step, Group):
            return {"mode": step.mode, "calls": [self._call(call) for call in step.calls]}
        replicas, members = self._application.replicas, self._application.names.services[service]
        return {"work": {f"r{i}": _time(step.on(replicas[i].name)) for i in members}}

    def _call(self, call: Call | Wait) -> dict[str, Any]:
        target = (
            self._address(call.callee) if isinstance(call, Call) else {"delay": _time(call.delay)}
        )
        return target | {"counts": call.counts}


def _time(distribution: Distribution) -> dict[str, Any]:
    return {"rates": distribution.rates, "advance": distribution.advance}
