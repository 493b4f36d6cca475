"""Batches of settings through Julia. CloudRudder's `entry/batches.jl` is the other side.

A batch has a row for each case: one packed setting, or one for each time of a trajectory.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from cloudrudder import runtime
from cloudrudder.arrays import Floats, Ints, Mask
from cloudrudder.julia.values import ask
from cloudrudder.model.engine.answers import Questions
from cloudrudder.model.engine.correction import LearnedCorrection
from cloudrudder.model.engine.fluid import Array, Fluid, Populations, packed_query
from cloudrudder.model.engine.setting import Setting

_WORTH_THREADS = 16


class Differentiable(Protocol):
    def forward(self, settings: Floats) -> Floats: ...

    def backward(self, settings: Floats, wrt: Ints, weights: Floats, is_forward: bool) -> Floats:
        """The gradient of `weights` times the outputs, by the positions `wrt` of each row."""
        ...


def _plan(rows: int, is_forward: bool = False) -> Ints:
    return np.array(
        [rows, rows >= _WORTH_THREADS and runtime.thread_count() > 1, is_forward], np.int64
    )


class Stationary:
    """The outputs of `Fluid.evaluate`."""

    def __init__(self, fluid: Fluid, questions: Questions) -> None:
        self._fluid, self._query = fluid, packed_query(questions)

    def forward(self, settings: Floats) -> Floats:
        values = np.empty((len(settings), self._fluid.width + len(self._query) // 2))
        self._fluid.network.call(
            "evaluate_batch", _plan(len(settings)), settings, self._query, values
        )
        return values

    def backward(self, settings: Floats, wrt: Ints, weights: Floats, is_forward: bool) -> Floats:
        # A percentile that the loss does not use is most of the work.
        first, slopes = self._fluid.width, np.empty_like(settings)
        used = weights[:, first:].any(axis=0)
        query = np.append(self._query[0], self._query[1:].reshape(-1, 2)[used])
        weights = np.ascontiguousarray(np.hstack([weights[:, :first], weights[:, first:][:, used]]))
        plan = _plan(len(settings), is_forward)
        self._fluid.network.call("pull_back_batch", plan, settings, query, wrt + 1, weights, slopes)
        return slopes


class Phases(NamedTuple):
    """The fluid model's state: its phases, and then the states of its terms."""

    empty: Floats
    replicas: Ints
    """By phase, from 0. A delay has -1."""
    seconds: Floats
    """By phase: the time that a request spends in it on an idle system."""

    @classmethod
    def of(cls, fluid: Fluid, setting: Setting) -> "Phases":
        empty, queues, seconds = ask("describe_phases", setting.packed(), owner=fluid.network)
        return cls(empty, queues - 1, seconds)


class Course:
    """Sums of the state at each time. State i is added to the output `readout[i]`, from 0.

    With no readout they are what `populations` names.
    """

    def __init__(
        self,
        network: runtime.Handle,
        times: Floats,
        readout: Ints | None,
        *,
        from_stationary: bool,
        tolerance: float,
        most_steps: int,
        given: int = 0,
        kept: int = 0,
    ) -> None:
        """So many states may be `given` after the settings, and be `kept` after the outputs."""
        options = np.array([from_stationary, tolerance, most_steps, given, kept > 0], float)
        numbers = np.empty(0, np.int64) if readout is None else readout + 1
        self._handle = runtime.Handle("create_course", times, options, numbers, owner=network)
        self._size = len(times) * self._handle.call("course_width") + kept

    def forward(self, settings: Floats) -> Floats:
        outputs = np.empty((len(settings), self._size))
        self._handle.call("follow_batch", _plan(len(settings)), settings, outputs)
        return outputs

    def backward(self, settings: Floats, wrt: Ints, weights: Floats, is_forward: bool) -> Floats:
        plan, slopes = _plan(len(settings), is_forward), np.empty_like(settings)
        self._handle.call("pull_back_course", plan, settings, wrt + 1, weights, slopes, np.empty(0))
        return slopes

    @staticmethod
    def populations(outputs: Array, replicas: int) -> Populations[Array]:
        """Takes the first axis apart."""
        return Populations(outputs[1 : 1 + replicas], outputs[0], outputs[1 + replicas :])

    def by_network(self, settings: Floats, weights: Floats, count: int) -> Floats:
        """That gradient by the `count` weights of the network in the dynamics."""
        plan, rows = _plan(len(settings)), np.zeros((len(settings), count))
        nothing, unused = np.empty(0, np.int64), np.empty_like(settings)
        self._handle.call("pull_back_course", plan, settings, nothing, weights, unused, rows)
        return np.asarray(rows.sum(axis=0))


_MOST_STEPS = 3000


class BySetting:
    """A function at `own`, but with `values`, as [case, time, position], at those positions.

    `start` has a row for each case, of the setting that ordered a course's phases and their states.
    """

    def __init__(
        self,
        function: Differentiable,
        own: Setting,
        positions: Sequence[int],
        values: Floats,
        start: Floats,
    ) -> None:
        self._function, self._positions = function, np.array(positions, np.int64)
        settings = np.tile(own.packed(), (*values.shape[:2], 1))
        settings[..., self._positions] = values
        self._shape = settings.shape
        self._rows = np.hstack([settings.reshape(len(settings), math.prod(self._shape[1:])), start])

    def outputs(self) -> Floats:
        return self._function.forward(self._rows)

    def gradient(
        self, weights: Floats, is_needed: Mask, *, is_forward: bool, by_start: bool
    ) -> tuple[Floats, Floats]:
        """Of `weights` times the outputs: by the values that are needed, and by `start`."""
        _, times, size = self._shape
        wrt = (size * np.arange(times)[:, None] + self._positions[is_needed]).ravel()
        if by_start:
            wrt = np.append(wrt, np.arange((times + 1) * size, self._rows.shape[1]))
        slopes = self._function.backward(self._rows, wrt, weights, is_forward)
        by_settings, rest = np.split(slopes, [times * size], axis=1)
        return by_settings.reshape(self._shape)[..., self._positions], rest


class ByNetwork:
    """Populations at a horizon after an empty start, by the weights of a correction's network."""

    def __init__(
        self,
        fluid: Fluid,
        correction: LearnedCorrection,
        settings: Sequence[Setting],
        groups: Ints,
        *,
        horizon: float,
        tolerance: float,
    ) -> None:
        """`fluid` has no correction. `groups` numbers the sum that each phase is part of."""
        self._network, self._count = correction.applied_to(fluid.network), int(groups.max()) + 1
        self._settings = np.array([setting.packed() for setting in settings])
        # The states of any terms go to one further sum.
        readout = np.append(groups, np.full(len(fluid.state_names), self._count))
        self._shape = len(settings), 2, int(readout.max()) + 1
        self._course = Course(
            self._network,
            np.array([0, horizon], float),
            readout,
            from_stationary=False,
            tolerance=tolerance,
            most_steps=_MOST_STEPS,
        )

    def populations(self, network: Floats) -> Floats:
        """By setting and group."""
        self._network.call("set_network_weights", network)
        return self._course.forward(self._settings).reshape(self._shape)[:, 1, : self._count]

    def gradient(self, network: Floats, weights: Floats) -> Floats:
        """Of `weights` times the populations."""
        self._network.call("set_network_weights", network)
        padded = np.zeros(self._shape)
        padded[:, 1, : self._count] = weights
        return self._course.by_network(self._settings, padded, len(network))
