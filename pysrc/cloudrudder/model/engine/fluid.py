"""An application's fluid model in Julia. CloudRudder's `entry/fluid.jl` is its other side."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from cloudrudder import runtime
from cloudrudder.arrays import Floats, Ints
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.julia.values import ask
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.engine.answers import Questions
from cloudrudder.model.engine.correction import LearnedCorrection
from cloudrudder.model.engine.network import create_extended_network
from cloudrudder.model.engine.setting import Setting
from cloudrudder.text import as_bytes

Array = TypeVar("Array", bound=Any)
"""NumPy's or torch's."""
_TIMES_PER_SLICE = 200


class Outputs(NamedTuple, Generic[Array]):
    """Under overload, those that have no value are infinite."""

    utilization: Array
    in_flight: Array
    in_transit: Array
    cost: Array | None
    """None unless the model holds one."""
    states: Array
    """Of the terms."""
    latencies: Array
    """By question."""


class Populations(NamedTuple, Generic[Array]):
    in_flight: Array
    in_transit: Array
    states: Array


class Loads(NamedTuple):
    """What is offered, as a part of the capacity. Each grows in proportion to the rate."""

    processors: Floats
    """By replica: of its cores, or of its processor limit if that is less."""
    slots: Floats
    """By semaphore, if nothing that a slot is held over had to queue."""
    nodes: Floats

    @property
    def peak(self) -> float:
        return float(np.concatenate(self).max())


class HeldCosts(NamedTuple):
    """By replica: the cost that it holds, and the slopes of that."""

    values: Floats
    by_in_flight: Floats
    by_utilization: Floats
    by_rate: Floats


def packed_query(questions: Questions, horizon: float = math.inf) -> Floats:
    return np.array([horizon, *(value for question in questions for value in question)], float)


class Fluid:
    """With a `horizon`, answers are for that long after an empty start, and else stationary."""

    def __init__(
        self, application: Application, correction: LearnedCorrection | None = None
    ) -> None:
        extended = create_extended_network(application)
        self.network = correction.applied_to(extended.network) if correction else extended.network
        self.fields, self.state_names = extended.fields, extended.states
        replicas = application.replicas
        self._count, self._has_cost = len(replicas), application.has_cost
        self._semaphores, self._nodes = len(application.semaphores), len(application.nodes)
        self.width = 2 * self._count + 1 + self._has_cost + len(extended.states)
        """Of the outputs, without the latencies."""
        self.own = replace(own_setting(application), parameters=extended.parameters)

    def setting(self, rate: float, shares: Sequence[float] | Floats) -> Setting:
        own, weights = self.own, np.array(shares, float)
        return Setting(float(rate), weights, own.cores, own.smoothing, own.speed, own.parameters)

    def named(self, outputs: Array) -> Outputs[Array]:
        """Takes the first axis apart."""
        n, first_state = self._count, self.width - len(self.state_names)
        return Outputs(
            outputs[:n],
            outputs[n : 2 * n],
            outputs[2 * n],
            outputs[2 * n + 1] if self._has_cost else None,
            outputs[first_state : self.width],
            outputs[self.width :],
        )

    def evaluate(
        self, setting: Setting, questions: Questions, horizon: float = math.inf
    ) -> Outputs[Floats]:
        outputs = np.empty(self.width + len(questions))
        self.network.call("evaluate", setting.packed(), packed_query(questions, horizon), outputs)
        return self.named(outputs)

    def offered_load(self, setting: Setting) -> Loads:
        """Terms may add to it or shed it."""
        n, first_node = self._count, self._count + self._semaphores
        levels = np.empty(first_node + self._nodes)
        self.network.call("offered_load", setting.packed(), levels)
        return Loads(levels[:n], levels[n:first_node], levels[first_node:])

    def costs(
        self, setting: Setting, in_flight: Floats, utilization: Floats, rates: Floats
    ) -> HeldCosts:
        state, result = np.array([in_flight, utilization, rates]), np.empty((self._count, 4))
        self.network.call("replica_costs", setting.packed(), state, result)
        return HeldCosts(*result.T)

    def differentiate(
        self,
        setting: Setting,
        questions: Questions,
        horizon: float,
        positions: Ints,
        autodiff: str | None = None,
    ) -> Outputs[Floats]:
        """Along a last axis: each output, and then its derivative by each of the positions."""
        rows = np.empty((1 + len(positions), self.width + len(questions)))
        query = packed_query(questions, horizon)
        if autodiff:
            runtime.use_packages([autodiff])
        entry = "forward_differentiate" if autodiff else "differentiate"
        self.network.call(entry, setting.packed(), query, positions + 1, rows)
        return self.named(rows.T)

    def steer(
        self,
        setting: Setting,
        questions: Questions,
        powers: Floats,
        critical: Floats,
        prices: Floats | None = None,
    ) -> tuple[Outputs[Floats], list[Setting]]:
        """With each question's queueing raised to a power. See `entry/steering.jl`.

        With prices for requests in flight there are slopes: the cost's, then each latency's.
        """
        packed, query = setting.packed(), np.column_stack([questions, powers])
        outputs = np.empty(self.width + len(query))
        slopes = np.zeros((0 if prices is None else 1 + len(query), len(packed)))
        unpriced = np.empty(0) if prices is None else prices
        self.network.call("steer", packed, query, critical, unpriced, outputs, slopes)
        return self.named(outputs), [setting.unpacked(row) for row in slopes]

    def survival(self, setting: Setting, entry: int, times: Floats) -> Floats:
        tails, number = np.empty_like(times), np.array([entry], np.int64)
        self.network.call("latency_survival", setting.packed(), number, times, tails)
        return tails

    def trajectory(
        self,
        setting: Setting,
        times: Floats,
        rates: Floats,
        *,
        stationary: bool,
        solver: object = None,
    ) -> Populations[Floats]:
        """The last axis is time."""
        start, n = np.array([stationary], np.int64), self._count
        run = runtime.Handle("start_trajectory", setting.packed(), start, owner=self.network)
        path = np.empty((len(times), n + 1 + len(self.state_names)))
        advance = partial(run.call, "advance_trajectory")
        if solver is not None:
            chosen = _solver(solver)
            advance = partial(run.call, "solve_trajectory", np.array([chosen.number]))
        # In slices, so that Ctrl-C gets through.
        for first in range(0, max(len(times) - 1, 1), _TIMES_PER_SLICE):
            part = slice(first, first + _TIMES_PER_SLICE + 1)
            advance(times[part], rates[part], path[part])
        return Populations(path.T[:n], path.T[n], path.T[n + 1 :])


def own_setting(application: Application) -> Setting:
    """Without the parameters of its extensions."""
    replicas = application.replicas
    cores = np.array([replica.cores for replica in replicas], float)
    defaults = poisson_smoothing(cores).tolist()
    smoothing = [r.smoothing or default for r, default in zip(replicas, defaults, strict=True)]
    return Setting(
        application.rate,
        np.array(application.shares, float),
        cores,
        np.array(smoothing, float),
        np.array([replica.speed for replica in replicas], float),
        np.empty(0),
    )


def _solver(given: object) -> runtime.Handle:
    """From its name, or from juliacall's object."""
    if not isinstance(given, str) and type(given).__module__ != "juliacall":
        raise InputError(f"solver: {given!r:.60} will not do. Give a name, such as 'Rodas5P'.")
    runtime.use_packages(["OrdinaryDiffEq"])
    if not isinstance(given, str):
        return runtime.from_juliacall(given)
    found = ask("find_solver", np.frombuffer(as_bytes(given), np.uint8))
    if isinstance(found, list):
        raise unknown_name("solver", "solver of OrdinaryDiffEq", given, found)
    return runtime.Handle.numbered(found)


def poisson_smoothing(cores: Floats) -> Floats:
    smoothing = np.empty_like(cores)
    runtime.call("smoothing_for_poisson", cores, smoothing)
    return smoothing
