"""A model's fluid equations as a differentiable function of tensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cloudrudder.errors import InputError, unknown_name
from cloudrudder.learning.arguments import Arguments, Values, stacked
from cloudrudder.model.engine.answers import FIGURES
from cloudrudder.model.engine.batches import BySetting, Course, Differentiable, Phases, Stationary
from cloudrudder.model.engine.fluid import Outputs
from cloudrudder.model.engine.setting import Setting
from cloudrudder.model.model import Model
from cloudrudder.model.predict.by_fluid import Predictor
from cloudrudder.model.predict.gradient import MOST_FORWARD, percentile_level
from cloudrudder.model.predict.methods import require_fluid
from cloudrudder.model.predict.trajectory import checked_times
from cloudrudder.units import parse_number

_MODES = ("auto", "forward", "adjoint")
_MOST_STEPS = 1_000_000


@dataclass(frozen=True, eq=False)
class TensorLatency:
    """In seconds. Each tensor has the batch's shape."""

    mean: Tensor
    p50: Tensor
    p95: Tensor
    p99: Tensor


@dataclass(frozen=True, eq=False)
class TensorState:
    """The stationary point. Each tensor has the batch's shape, and the mappings are by replica.

    Where `stable` is false, what has no value is infinite and has no gradient. `utilization` still
    has both, so a loss can push away from overload with it.

    Attributes:
        stable: Whether the setting has a stationary point.
        latency: Of the entry that was asked for, or of all.
        in_flight: The mean number of requests that each replica is computing.
        utilization: The part of each replica's capacity that is used.
        rate: The requests a second that each replica is sent.
        in_transit: The mean number of requests on the network, or waiting for what is not traced.
        states: Those of the model's terms, by name.
        cost: By the cost that the model holds, if it holds one.
    """

    stable: Tensor
    latency: TensorLatency
    in_flight: dict[str, Tensor]
    utilization: dict[str, Tensor]
    rate: dict[str, Tensor]
    in_transit: Tensor
    states: dict[str, Tensor]
    cost: Tensor | None


@dataclass(frozen=True, eq=False)
class FluidState:
    """Where a trajectory ended. Another goes on from it, and gradients flow through both.

    Attributes:
        values: The batch's axes, and then the requests in each phase and the terms' states.
    """

    values: Tensor
    _ordering: Tensor = field(repr=False)
    """The setting by which parallel calls were ranked, which decides what each phase is."""

    def detach(self) -> "FluidState":
        """The same state, at which gradients stop."""
        return FluidState(self.values.detach(), self._ordering)


@dataclass(frozen=True, eq=False)
class TensorTrajectory:
    """The fields are as in `TensorState`. Each tensor has the batch's axes, then one for time.

    Attributes:
        end: The whole state at the last time, to `start` from.
    """

    in_flight: dict[str, Tensor]
    in_transit: Tensor
    states: dict[str, Tensor]
    end: FluidState


class TorchModel:
    """The fluid model of a `Model`, with its extensions and its correction, for torch.

    Every argument is a number or a tensor, and they broadcast to one batch:

    - `rate`: requests a second over all entries.
    - `weights`: by pool or replica, as for `Model.predict`. Under a service's name, the last axis
      has a weight for each of its pools or replicas, in the order of `Prediction.weights`.
    - `cores`, `speed`, `service_time`: by service, pool or replica. A service time is the mean
      work of a visit in seconds, and another way to give the speed.
    - `fields`: those of extensions, by `"Struct.field"` or `"REPLICA:Struct.field"`.

    Args:
        model: From `fit`, `load` or `Model.from_dict`.
        method: `"auto"` and `"fluid"` are the same here; or `"thesis"`.
        mode: `"forward"`, `"adjoint"`, or `"auto"` for forward mode up to eight inputs a case.
    """

    def __init__(self, model: Model, *, method: str = "auto", mode: str = "auto") -> None:
        if not isinstance(model, Model):
            raise InputError("TorchModel takes a model. Call TorchModel(fit(read_traces(files))).")
        if mode not in _MODES:
            raise unknown_name("mode", "mode", mode, _MODES)
        require_fluid(model.estimate, "TorchModel")
        model.predictor(method)
        self._model, self._method, self._mode = model, method, mode

    @property
    def _predictor(self) -> Predictor:
        return self._model.predictor(self._method)

    def stationary(
        self,
        rate: Any = None,
        weights: Values = None,
        *,
        cores: Values = None,
        speed: Values = None,
        service_time: Values = None,
        fields: Values = None,
        entry: str | None = None,
    ) -> TensorState:
        """Populations and latency in the long run. The latency is of one `entry`, or of all."""
        arguments = self._arguments(rate, weights, cores, speed, service_time, fields)
        fluid, application = self._predictor.fluid, self._predictor.application
        found, labels = self._ask(arguments, entry, FIGURES), application.names.labels
        rates = [arguments.rate_to(replica) for replica in range(len(labels))]
        return TensorState(
            stable=found.latencies[-1].isfinite(),
            latency=TensorLatency(*found.latencies),
            in_flight=dict(zip(labels, found.in_flight, strict=True)),
            utilization=dict(zip(labels, found.utilization, strict=True)),
            rate={
                label: rate.to(found.in_transit).expand(found.in_transit.shape)
                for label, rate in zip(labels, rates, strict=True)
            },
            in_transit=found.in_transit,
            states=dict(zip(fluid.state_names, found.states, strict=True)),
            cost=found.cost,
        )

    def percentile(
        self,
        percentile: float,
        rate: Any = None,
        weights: Values = None,
        *,
        cores: Values = None,
        speed: Values = None,
        service_time: Values = None,
        fields: Values = None,
        entry: str | None = None,
    ) -> Tensor:
        """Any one percentile of the stationary latency, such as 99.9."""
        arguments = self._arguments(rate, weights, cores, speed, service_time, fields)
        return self._ask(arguments, entry, (percentile_level(percentile),)).latencies[0]

    def trajectory(
        self,
        times: Any,
        rate: Any = None,
        weights: Values = None,
        *,
        cores: Values = None,
        speed: Values = None,
        service_time: Values = None,
        fields: Values = None,
        start: str | FluidState | Mapping[str, Any] = "empty",
        tolerance: float = 1e-6,
    ) -> TensorTrajectory:
        """Mean requests in flight at `times`, from an `"empty"` or `"stationary"` start.

        `start` may also be the `end` of another trajectory, or the requests in flight by replica.

        The last axis of the batch is time. It has one value for all `times`, or one for each,
        which holds until the next. Without a stationary point to start from, all is infinite.
        """
        moments = times.detach().cpu().numpy() if isinstance(times, Tensor) else times
        seconds = checked_times(moments, start if isinstance(start, str) else "empty")
        arguments = self._arguments(rate, weights, cores, speed, service_time, fields)
        values = torch.atleast_2d(stacked(list(arguments.changes.values())))  # type: ignore[no-untyped-call]
        *batch, steps, count = values.shape
        if steps not in (1, len(seconds)):
            raise InputError(
                f"The last axis is time, so it must have 1 or {len(seconds)} values, not {steps}. "
                "For a batch of constant settings, add one: rate[:, None]."
            )
        fluid, labels = self._predictor.fluid, self._predictor.application.names.labels
        given = None if isinstance(start, str) else self._state(start)
        if given:
            batch = list(_broadcast(batch, given.values.shape[:-1]))
            values = values.expand(*batch, steps, count)
            parts = given._ordering, given.values.to("cpu", torch.float64)
            first = torch.cat([one.expand(*batch, -1) for one in parts], dim=-1)
            ordering = given._ordering.expand(*batch, -1)
        else:
            first = values.new_empty((*batch, 0))
            ordering = torch.from_numpy(arguments.own.packed()).repeat(*batch, 1)
            ordering[..., list(arguments.changes)] = values.detach()[..., 0, :]
        size = len(self._phases.empty)
        course = Course(
            fluid.network,
            seconds,
            None,
            from_stationary=isinstance(start, str) and start == "stationary",
            tolerance=parse_number(tolerance, "tolerance"),
            most_steps=_MOST_STEPS,
            given=size if given else 0,
            kept=size,
        )
        cases = math.prod(batch)
        rows = values.reshape(cases, steps, count), first.reshape(cases, first.shape[-1])
        outputs = _InJulia.apply(*rows, arguments, course, self._mode)  # type: ignore[no-untyped-call]
        path, end = outputs.split([outputs.shape[-1] - size, size], dim=-1)
        shaped = path.reshape(*batch, len(seconds), path.shape[-1] // len(seconds))
        found = course.populations(_as_given(shaped, arguments).movedim(-1, 0), len(labels))
        return TensorTrajectory(
            dict(zip(labels, found.in_flight, strict=True)),
            found.in_transit,
            dict(zip(fluid.state_names, found.states, strict=True)),
            FluidState(end.reshape(*batch, size), ordering),
        )

    @cached_property
    def _even(self) -> Setting:
        """With these weights, every replica's phases have some traffic."""
        fluid, names = self._predictor.fluid, self._predictor.application.names
        weights = [1 / len(names.services[service]) for service in names.service_of]
        return fluid.setting(fluid.own.rate, np.array(weights))

    @cached_property
    def _phases(self) -> Phases:
        return Phases.of(self._predictor.fluid, self._even)

    def _state(self, start: FluidState | Mapping[str, Any]) -> FluidState:
        """Requests in flight are spread over a replica's phases as they are in the long run."""
        phases, labels = self._phases, self._predictor.application.names.labels
        if isinstance(start, FluidState) and start.values.shape[-1] == len(phases.empty):
            return start
        if not isinstance(start, Mapping):
            raise InputError(
                "start: give the end of one of this model's trajectories, the requests in flight "
                "by replica, empty or stationary."
            )
        values = torch.tensor(phases.empty)
        for name, given in start.items():
            if name not in labels:
                raise unknown_name("start", "replica", name, labels)
            count = torch.as_tensor(given, dtype=torch.float64).cpu()
            shares = np.where(phases.replicas == list(labels).index(name), phases.seconds, 0)
            if not (count.isfinite() & (count >= 0)).all() or (count.any() and not shares.any()):
                raise InputError(
                    f"start, {name}: give a count from 0, for a replica that computes."
                )
            shares = np.pad(shares / (shares.sum() or 1), (0, values.shape[-1] - len(shares)))
            _broadcast(values.shape[:-1], count.shape)
            values = values + count[..., None] * torch.from_numpy(shares)
        return FluidState(values, torch.from_numpy(self._even.packed()))

    def _arguments(
        self, rate: Any, weights: Values, cores: Values, speed: Values, time: Values, fields: Values
    ) -> Arguments:
        arguments = Arguments(self._predictor)
        arguments.set_rate(rate)
        arguments.set_weights(weights)
        arguments.set_cores(cores)
        arguments.set_speed(speed, time)
        arguments.set_fields(fields)
        return arguments

    def _ask(
        self, arguments: Arguments, entry: str | None, levels: tuple[float, ...]
    ) -> Outputs[Tensor]:
        number = self._predictor.entry_number(entry, "entry")
        questions = Stationary(self._predictor.fluid, [(number, one) for one in levels])
        values = stacked(list(arguments.changes.values()))
        *batch, count = values.shape
        rows = values.reshape(cases := math.prod(batch), 1, count), values.new_empty((cases, 0))
        answers = _InJulia.apply(*rows, arguments, questions, self._mode)  # type: ignore[no-untyped-call]
        shaped = _as_given(answers.reshape(*batch, answers.shape[-1]), arguments)
        return self._predictor.fluid.named(shaped.movedim(-1, 0))


def _broadcast(one: Sequence[int], other: Sequence[int]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(tuple(one), tuple(other))
    except ValueError:
        raise InputError(
            f"start: batches of the shapes {tuple(one)} and {tuple(other)} do not fit together. "
            "Give the other arguments a last axis for time, as in rate[:, None]."
        ) from None


def _as_given(result: Tensor, arguments: Arguments) -> Tensor:
    """Julia works in double precision on the processor, whatever the tensors are."""
    if not (floats := [one for one in arguments.given if one.is_floating_point()]):
        return result
    return result.to(floats[0].device, reduce(torch.promote_types, (one.dtype for one in floats)))


class _InJulia(torch.autograd.Function):
    """Each pass is one call into Julia."""

    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        start: Tensor,
        arguments: Arguments,
        function: Differentiable,
        mode: str,
    ) -> Tensor:
        """`values` is [case, time, change], in the order of `arguments.changes`."""
        arrays = values.detach().numpy(), start.detach().numpy()
        batch = BySetting(function, arguments.own, list(arguments.changes), *arrays)
        is_needed = np.array([one.requires_grad for one in arguments.changes.values()], bool)
        is_few = bool(values.shape[1] * is_needed.sum() <= MOST_FORWARD) and not start.requires_grad
        context.call = batch, is_needed, is_few if mode == "auto" else mode == "forward"
        return torch.from_numpy(batch.outputs())

    @staticmethod
    @once_differentiable
    def backward(context: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        (batch, is_needed, is_forward), by_start = context.call, context.needs_input_grad[1]
        own = weights.contiguous().numpy()
        slopes = batch.gradient(own, is_needed, is_forward=is_forward, by_start=by_start)
        return *map(torch.from_numpy, slopes), None, None, None
