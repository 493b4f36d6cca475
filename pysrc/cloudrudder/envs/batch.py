"""Copies of a task in Julia, over NumPy's arrays. Its `entry/batches.jl` is the other side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from cloudrudder import runtime
from cloudrudder.envs.packed import Packed
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, listing, option
from cloudrudder.julia.values import ask, encode
from cloudrudder.units import parse_count

Changes = Mapping[int, Mapping[str, Any]]
"""Settings that hold after so many steps."""

NEXT_EPISODE, LEAVE_ALONE = -1, -2
ENDLESS = 2**62
_MODES = (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED)
_MOST_COPIES = 1_000_000


@dataclass(frozen=True)
class State:
    """All that changes in an environment, its random numbers included.

    `get_state` gives one, and `set_state` takes it any number of times. It pickles.
    """

    _task: Task  # first, so that unpickling has loaded the task's types before it meets them
    _given: tuple[Task | None, ...]
    _snapshot: Packed
    _arrays: tuple[NDArray[Any], ...]


class Batch:
    """Julia writes the arrays in place, a row for each copy. Choices count from 1 in them."""

    def __init__(
        self,
        task: Task,
        count: int,
        autoreset: AutoresetMode = AutoresetMode.DISABLED,
        *,
        horizon: int | None = None,
        threads: int = 0,
        replaces_masked: bool = False,
        changes: Changes | None = None,
    ) -> None:
        """With 0 `threads`, all are used whenever a step is long enough to gain from them."""
        self.task, self.count = task, parse_count(count, "num_envs", 1, _MOST_COPIES)
        self.outline = outline = task.outline
        self._again = partial(
            Batch,
            task,
            count,
            autoreset,
            horizon=horizon,
            threads=threads,
            replaces_masked=replaces_masked,
            changes=changes,
        )

        def rows(width: int, dtype: Any) -> NDArray[Any]:
            return np.zeros((self.count, width), dtype)

        self.choices = rows(len(outline.action.counts), np.int64)
        self.values = rows(len(outline.action.low), np.float64)
        self.observations = rows(outline.observation.width, np.float32)
        self.final_observations = np.zeros_like(self.observations)
        self.rewards = np.zeros(self.count)
        self.terminated, self.truncated = np.zeros((2, self.count), bool)
        self.masks = ~rows(sum(outline.action.counts), bool)
        self.outcomes = rows(2 + len(outline.metrics), np.float64)
        """Of the last whole episode: its return, its length and its metrics."""
        self.totals = rows(4, np.float64)
        """Of all time: the reward, the steps, the returns and the episodes."""
        self.costs = rows(len(outline.costs), np.float64)
        self.replaced = np.zeros(self.count, bool)
        self.variants = np.zeros(self.count, np.int64)
        """Of each episode, from 1. One of those given to `reset` is negative."""
        self._given: list[Task | None] = [None] * self.count
        self.starts_again = autoreset is AutoresetMode.SAME_STEP
        self._arrays = (
            *(self.choices, self.values, self.observations, self.final_observations, self.rewards),
            *(flags.view(np.uint8) for flags in (self.terminated, self.truncated, self.masks)),
            *(self.outcomes, self.totals, self.costs, self.replaced.view(np.uint8), self.variants),
        )
        tasks = parse_count(threads, "threads", 0, 1024) if runtime.thread_count() > 1 else 1
        plan = [_MODES.index(autoreset), horizon or 0, tasks, replaces_masked, *_variants(task)]
        later = _phases(task, changes or {})
        self.handle = runtime.Handle(
            "create_batch",
            np.array(plan, np.int64),
            encode([[after, one.handle] for after, one in later.items()]),
            *self._arrays,
            owner=task.variants[0].handle,
        )
        self._step = self.handle.bound("step_batch")

    def reset(self, seeds: Sequence[int] | NDArray[Any], task: Task | None = None) -> None:
        """A seed for each copy, or `NEXT_EPISODE` or `LEAVE_ALONE`. A `task` is for these only."""
        numbers = np.array(seeds, np.int64).reshape(self.count)
        if task and self.outline.joined(task.outline) != self.outline:
            raise InputError(
                f"{task.system.name}, reset: those options change the spaces, or lengthen the "
                "episode. Give them to gymnasium.make."
            )
        self.handle.call(
            "reset_batch", numbers, np.array(_variants(task) if task else [], np.int64)
        )
        for copy in np.flatnonzero(numbers != LEAVE_ALONE) if task else ():
            self._given[copy] = task

    def episode_task(self, copy: int) -> Task:
        given, variant = self._given[copy], int(self.variants[copy])
        return (given if given and variant < 0 else self.task).variants[abs(variant) - 1]

    def write(self, actions: Any, rows: tuple[int, ...]) -> None:
        """Actions as Gymnasium has them. `rows` is the count, or empty for a single action."""
        kind = self.outline.action.kind
        if kind == "Box":
            self.values[:] = self._checked(actions, rows + self.values.shape[1:], "fiu")
        elif kind == "Discrete":
            self.choices[:, 0] = self._checked(actions, rows, "iu").astype(np.int64) + 1
        else:
            if kind == "Mixed":
                if not isinstance(actions, Mapping) or actions.keys() != {"choices", "values"}:
                    self._refuse(actions, "it needs the keys choices and values")
                shape = rows + self.values.shape[1:]
                self.values[:] = self._checked(actions["values"], shape, "fiu")
                actions = actions["choices"]
            chosen = self._checked(actions, rows + self.choices.shape[1:], "iu")
            self.choices[:] = chosen.astype(np.int64) + 1

    def _checked(self, actions: Any, shape: tuple[int, ...], kinds: str) -> NDArray[Any]:
        try:
            array = np.asarray(actions)
        except ValueError:
            self._refuse(actions, "its rows differ in length")
        if array.shape != shape:
            self._refuse(actions, f"its shape is {array.shape}, not {shape}")
        if array.dtype.kind not in kinds:
            self._refuse(actions, "it needs numbers" if "f" in kinds else "it needs integers")
        return array

    def _refuse(self, action: Any, reason: str) -> NoReturn:
        raise InputError(
            f"{self.task.system.name}: the action {action!r:.200} will not do: {reason}. "
            f"An action is of {self.outline.action.space()}."
        )

    def step(self) -> int:
        """With the actions in the arrays. Gives the number of episodes that ended."""
        ended, is_refused = divmod(self._step(), 2)
        if is_refused:
            action = self.outline.action.joined(self.choices[ended] - 1, self.values[ended])
            is_masked = self.outline.has_masks and action in self.outline.action.space()
            whose = f"for copy {ended} " if self.count > 1 else ""
            self._refuse(action, f"{whose}it is {'masked' if is_masked else 'out of range'}")
        return ended

    def seen(self, *, final: bool = False) -> NDArray[Any]:
        """The observations as Gymnasium has them, in an array of their own."""
        rows = self.final_observations if final else self.observations
        return rows[:, 0].astype(np.int64) - 1 if self.outline.observation.counts else rows.copy()

    def metrics(self) -> dict[str, NDArray[np.float64]]:
        """Of each copy's last whole episode."""
        returns, lengths, *figures = self.outcomes.T.copy()
        own = dict(zip(self.outline.metrics, figures, strict=True))
        return {"reward_per_step": returns / np.maximum(lengths, 1)} | own

    def details(self, copy: int) -> dict[str, Any]:
        return dict(ask("copy_details", np.array([copy + 1]), owner=self.handle))

    def shapes(self, copy: int) -> list[list[Any]]:
        return list(ask("draw_copy", np.array([copy + 1]), owner=self.handle))

    def state(self) -> State:
        snapshot = Packed(runtime.Handle("take_snapshot", owner=self.handle))
        arrays = tuple(array.copy() for array in self._arrays)
        return State(self.task, tuple(self._given), snapshot, arrays)

    def restore(self, state: State) -> None:
        is_ours = isinstance(state, State) and len(state._arrays[0]) == self.count
        if not is_ours or (
            state._task is not self.task and state._task.fingerprint != self.task.fingerprint
        ):
            raise InputError(
                "set_state takes what get_state gave, of an environment with the same settings "
                "and number of copies."
            )
        self.handle.call("restore_snapshot", np.array([state._snapshot.handle.number]))
        self._given = list(state._given)
        for array, saved in zip(self._arrays, state._arrays, strict=True):
            array[...] = saved

    def twin(self) -> "Batch":
        """One that is where this one is, and will draw the same random numbers."""
        return _restored(self._again, self.state())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._again, self.state())


def _variants(task: Task) -> list[int]:
    """Its slots, and their handles."""
    return [task.slots, *(one.handle.number for one in task.variants)]


def _restored(make: "partial[Batch]", state: State) -> Batch:
    batch = make()
    batch.restore(state)
    return batch


def _phases(task: Task, changes: Changes) -> dict[int, Task]:
    phases, system, latest = {}, task.system, task
    for after in sorted(changes):
        latest = phases[after] = latest.changed(changes[after])
        if task.varied or latest.varied:
            raise InputError(f"{option('change')}: one unbroken run has no settings that vary.")
        for key in {key.replace("-", "_") for key in changes[after]} - set(system.changeable):
            raise InputError(
                f"{option('change')}: {key} cannot change during a run of {system.name}. These "
                f"can: {listing(system.changeable, 20) or 'none'}."
            )
        before, now = task.outline, latest.outline
        if (now.observation, now.action) != (before.observation, before.action):
            raise InputError(
                f"{option('change')} at {after}: that changes the spaces. Leave it out."
            )
    return phases
