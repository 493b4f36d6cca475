"""The cost and the limits at a point: estimated with gradients, or verified."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError
from cloudrudder.model.application.what_if import resolve_rate
from cloudrudder.model.engine.answers import Answers, middle_90, standard_questions
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.predict import as_prediction, predict
from cloudrudder.model.predict.prediction import Prediction
from cloudrudder.planning.search.costs import CostFunction, HeldCost, Prices
from cloudrudder.planning.search.inputs import PlanInputs
from cloudrudder.planning.search.space import Space
from cloudrudder.planning.search.surrogate import Check, Estimated, Surrogate

_DIFFERENCE_STEP = 1e-6
_LEVELLINGS = 30


@dataclass(frozen=True, eq=False)
class Outcome:
    point: Floats
    cost: float
    """Without prices, the highest ratio of a latency limit."""
    ratios: Floats
    """By limit: its limit ratio. At most 1 meets it."""
    is_converged: bool = True
    """False if the search that found it ran out of steps."""

    @property
    def ratio(self) -> float:
        return float(self.ratios.max())

    @property
    def rank(self) -> tuple[float, ...]:
        """The lowest is the best: the cheapest within the limits, else the closest to them."""
        return (0, self.cost, self.ratio) if self.ratio <= 1 else (1, self.ratio)


class Problem:
    def __init__(
        self, inputs: PlanInputs, predictor: Predictor | None = None, pinned: Collection[str] = ()
    ) -> None:
        """`predictor` has other replicas or balancers than the model. `pinned` services keep
        their shares."""
        self.inputs, self._pinned = inputs, pinned
        self.predictor = predictor or inputs.model.predictor(inputs.method)
        application, self.fluid = self.predictor.application, self.predictor.fluid
        self.rate, self.cost = resolve_rate(application, inputs.rate), inputs.cost_in(application)
        self.surrogate = Surrogate(self.predictor, inputs.limits, inputs.confidence)
        self.space = Space(application, inputs.min_share, inputs.max_change)
        if inputs.narrow:
            inputs.narrow(application, self.space)
        self.space.pin(pinned)
        self._checks: dict[bytes, Check] = {}

    def varied(self, **inputs: Any) -> "Problem":
        """With the same replicas, and nothing learned."""
        return Problem(replace(self.inputs, **inputs), self.predictor, self._pinned)

    @property
    def has_cost(self) -> bool:
        """Whether the weights change it."""
        return self.cost is not None and not (
            isinstance(self.cost, Prices) and self.cost.ignores_weights
        )

    def setting(self, point: Floats) -> Setting:
        return self.fluid.setting(self.rate, self.space.shares(point))

    @cached_property
    def _parts(self) -> Floats:
        """By replica: the part of its target's traffic that the fluid model gives it."""
        whole = self.setting(np.ones_like(self.space.today))
        return self.surrogate.cautious.levelled(whole).weights

    @cached_property
    def capacity(self) -> Floats:
        """By target: the share that fills its busiest replica.

        In a poor fit, that is, where the cores are a guess or a confidence is asked for.
        """
        space, replicas = self.space, self.predictor.application.replicas
        levels = self.rate * self._parts / self.surrogate.cautious.capacities
        if (draws := self.predictor.estimate.draws) is not None:
            is_cautious = [one.is_guessed or self.surrogate.is_cautious for one in replicas]
            poorest = np.minimum(middle_90(draws[:, 0] * draws[:, 2])[0], 1)
            whole = self.fluid.setting(self.rate, self._parts)
            computing = self.fluid.offered_load(whole).processors
            levels = np.maximum(levels, computing / np.where(is_cautious, poorest, 1))
        busiest = np.full(len(space.today), 1e-9)
        np.maximum.at(busiest, space.target, levels[space.replicas])
        return np.asarray(1 / busiest)

    @cached_property
    def level(self) -> Floats:
        """The point at which each service's replicas are equally busy, their nodes included."""
        space, predictor = self.space, self.surrogate.cautious
        point, application = space.nearest(self.capacity, space.high), predictor.application
        places = {node: place for place, node in enumerate(application.nodes)}
        nodes = np.array([places.get(replica.node, -1) for replica in application.replicas])
        for _ in range(_LEVELLINGS if places and space.freedom else 0):
            on_nodes = np.append(predictor.loads(self.setting(point)).nodes, 0)[nodes]
            busiest = np.maximum(point / self.capacity, 1e-9)
            np.maximum.at(busiest, space.target, on_nodes[space.replicas])
            point = space.nearest(point / np.sqrt(busiest), space.high)
        return point

    def outcome(self, point: Floats, setting: Setting | None = None) -> Outcome:
        """On the surrogate. `setting` tries the point under another fit."""
        setting = self.setting(point) if setting is None else setting
        found = self.surrogate.estimate(setting)
        return Outcome(point, self._estimated_cost(setting, found), found.ratios)

    def verified(self, point: Floats) -> Outcome:
        check = self.check(point)
        answers, ratio = check.answers, self._lateness(check.ratios)
        if self.cost is None or not answers.is_stable:
            return Outcome(point, ratio, check.ratios)
        if isinstance(self.cost, Prices):
            return Outcome(point, self.cost.cost(answers.in_flight, answers.shares), check.ratios)
        if isinstance(self.cost, HeldCost):
            costs = self.predictor.held_costs(self.setting(point), answers)
            return Outcome(point, float(costs.values.sum()), check.ratios)
        prediction = predict(self.predictor, self.setting(point), interval=False)
        return Outcome(point, _users_cost(self.cost, prediction), check.ratios)

    def learn(self, point: Floats) -> None:
        """Adjust the fluid model by the check of this point."""
        self.surrogate.learn(self.setting(point), self.check(point))

    def check(self, point: Floats) -> Check:
        if (key := point.tobytes()) not in self._checks:
            self._checks[key] = self.surrogate.check(self.setting(point))
        return self._checks[key]

    def _lateness(self, ratios: Floats) -> float:
        """The aim where there is no cost. Failures are one only if no latency is limited."""
        is_latency = self.surrogate.is_latency
        return float((ratios[is_latency] if is_latency.any() else ratios).max())

    def _estimated_cost(self, setting: Setting, found: Estimated) -> float:
        if self.cost is None or not np.isfinite(found.ratios).all():
            return self._lateness(found.ratios)
        if isinstance(self.cost, Prices):
            return self.cost.cost(found.in_flight, self.predictor.levelled(setting).weights)
        if isinstance(self.cost, HeldCost):
            return float(self.predictor.held_costs(setting, self._adjusted(setting)).values.sum())
        questions = standard_questions(len(self.predictor.application.entries))
        fluid = self.predictor.fluid_answer(setting, questions)
        return _users_cost(self.cost, as_prediction(self.predictor, setting, fluid, None))

    def _adjusted(self, setting: Setting) -> Answers:
        answers = self.surrogate.cautious.fluid_answer(setting, [])
        return replace(answers, in_flight=answers.in_flight * self.surrogate.adjustment.in_flight)

    def _marginal_prices(self, setting: Setting) -> Prices | None:
        """Prices with the same slopes as the cost has here. None if they are not known."""
        if isinstance(self.cost, Prices):
            return self.cost
        application = self.predictor.application
        # Under terms the utilisation is no longer in proportion to the share.
        if not isinstance(self.cost, HeldCost) or application.has_terms:
            return None
        if not (answers := self._adjusted(setting)).is_stable:
            return None
        _, in_flight, utilization, rate = self.predictor.held_costs(setting, answers)
        share = utilization * self.rate / self.predictor.capacities
        return Prices(in_flight, share + application.replica_rates(self.rate, rate), 0 * share)

    def with_slopes(self, point: Floats, *, of_cost: bool) -> tuple[Outcome, Floats]:
        """A row for the cost, and one for the logarithm of each ratio. The point is normalised."""
        prices = self._marginal_prices(setting := self.setting(point))
        per_request = np.zeros_like(setting.weights) if prices is None else prices.in_flight
        found = self.surrogate.estimate(setting, per_request)
        outcome = Outcome(point, self._estimated_cost(setting, found), found.ratios)
        by_replica = np.array([slopes.weights for slopes in found.slopes])
        by_replica[0] += 0 if prices is None else prices.share
        by_replica[1:] /= found.ratios[:, None]
        rows = np.array([self.space.by_target(row * self._parts) for row in by_replica])
        if of_cost and prices is None and math.isfinite(outcome.cost):
            rows[0] = self._cost_differences(outcome)
        return outcome, rows

    def _cost_differences(self, here: Outcome) -> Floats:
        """A Python function has no exact gradient, so move a little traffic to each target."""
        space, moved = self.space, here.point + _DIFFERENCE_STEP * np.eye(len(here.point))
        costs = [self.outcome(near / space.sums(near)[space.service]).cost for near in moved]
        slopes = (np.array(costs) - here.cost) / _DIFFERENCE_STEP
        return np.asarray(np.minimum(slopes, 1e9))  # a term may tip a neighbour into overload

    def bending(self, point: Floats) -> Floats:
        """By target: the second derivative of its requests in flight, by its share.

        It only shapes the steps, so plain processor sharing stands in for any share law.
        """
        setting = self.setting(point)
        full = self.rate * self._parts / self.surrogate.cautious.capacities
        busy = np.clip(self.surrogate.cautious.utilization(setting), 0.05, 0.9999)
        cores, z = np.minimum(setting.cores, 1e6), setting.smoothing
        bends = cores * full**2 * (1 + z) * busy ** (z - 1) * (1 - busy**z) ** (-2 - 1 / z)
        return self.space.by_target(bends)


def _users_cost(function: CostFunction, prediction: Prediction) -> float:
    cost = float(function(prediction))
    if not math.isfinite(cost):
        raise InputError(
            f"cost: the function gave {cost} for a stable prediction. Return a finite number."
        )
    return cost
