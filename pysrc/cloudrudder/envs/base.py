"""What the single and the vector environment share, and their pictures."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from cloudrudder import runtime
from cloudrudder.envs.batch import NEXT_EPISODE, Batch, State
from cloudrudder.envs.players import baseline_player
from cloudrudder.envs.settings import values_of
from cloudrudder.envs.spaces import Layout
from cloudrudder.envs.task import Task
from cloudrudder.errors import ExtensionError, InputError, unknown_name

RENDERING = {"render_modes": ["rgb_array"], "render_fps": 4}
WIDTH, HEIGHT = 640, 400
_MASKED = ("next", "refuse")


class BaseEnv:
    """`_row` picks from an array with a row for each copy what the environment shows."""

    _row: int | slice
    _spec: EnvSpec | None = None

    def __init__(
        self,
        system: str,
        settings: Mapping[str, Any],
        count: int,
        autoreset: AutoresetMode,
        render_mode: str | None,
        masked: str,
        threads: int = 0,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise unknown_name("render_mode", "mode", render_mode, ["rgb_array"])
        if masked not in _MASKED:
            raise unknown_name("masked", "choice", masked, _MASKED)
        task = Task.named(system, settings)
        self._batch = Batch(
            task, count, autoreset, threads=threads, replaces_masked=masked == "next"
        )
        self.render_mode, self._is_seeded = render_mode, False
        self._shape = task.settings.observation_shape()

    def _seen(self, *, final: bool = False) -> Any:
        rows = self._batch.seen(final=final)
        return (rows.reshape(-1, *self._shape) if self._shape else rows)[self._row]

    @property
    def settings(self) -> dict[str, Any]:
        """All of them, defaults included."""
        return self._batch.task.given_values()

    @property
    def episode_settings(self) -> Any:
        """Those of the episode under way, as drawn or as given to `reset`. A vector has a list."""
        self._require_reset()
        each = [self._batch.episode_task(copy) for copy in range(self._batch.count)]
        return [values_of(task.settings) for task in each][self._row]

    @property
    def spec(self) -> EnvSpec | None:
        """Gymnasium's, with the horizon of these settings as its `max_episode_steps`."""
        return self._spec

    @spec.setter
    def spec(self, given: EnvSpec | None) -> None:
        self._spec = given and replace(given, max_episode_steps=self.horizon)

    @property
    def action_layout(self) -> Layout:
        return self._batch.outline.action

    @property
    def horizon(self) -> int:
        """The steps after which an episode is truncated. If that varies, the most."""
        return self._batch.outline.horizon

    def to_julia(self) -> Any:
        """Its dynamics as a juliacall object: the `Environment` struct, without a running state."""
        return runtime.to_juliacall(self._batch.task.handle)

    def action_masks(self) -> np.ndarray:
        """Which options may be chosen now. Those of several choices follow one another."""
        return self._batch.masks[self._row].copy()

    def get_state(self) -> State:
        """A copy of all that changes, for `set_state`. It pickles."""
        self._require_reset()
        return self._batch.state()

    def set_state(self, state: State) -> Any:
        """Go back, or on, to a state. The same actions then give the same results.

        Returns:
            The observation there.
        """
        self._batch.restore(state)
        self._is_seeded = True
        return self._seen()

    def baseline(self, name: str) -> Callable[[], Any]:
        """A function that gives a baseline's action in the present state. Call it once a step.

        Raises:
            InputError: If there is no such baseline, or it needs other settings.
        """
        batch, known = self._batch, self._batch.task.baselines
        if name not in known:
            raise unknown_name(batch.task.system.name, "baseline", name, known, most=len(known))
        if batch.task.changed(needed := known[name].settings).fingerprint != batch.task.fingerprint:
            keywords = ", ".join(f"{key}={value!r}" for key, value in needed.items())
            raise InputError(f"The baseline {name} needs an environment made with {keywords}.")
        player = baseline_player(batch, name, known[name])

        def act() -> Any:
            self._require_reset()
            player.act()
            return batch.outline.action.joined(
                batch.choices[self._row] - 1, batch.values[self._row]
            )

        return act

    def _task_with(self, options: Mapping[str, Any] | None) -> Task | None:
        """The options of `reset` are settings."""
        if not isinstance(options or {}, Mapping):
            raise InputError("reset: give options as a dictionary of settings.")
        return self._batch.task.changed(options) if options else None

    def _seed_or_next(self, seed: int | None) -> int:
        if seed is None:
            first = self._batch.task.settings.first_in_order
            return NEXT_EPISODE if self._is_seeded else first(secrets.randbits(62))
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed: {seed!r} will not do. Use a whole number from 0.")
        return int(seed) % 2**63

    def _require_reset(self) -> None:
        if not self._is_seeded:
            raise ResetNeeded("Call reset first.")


def frame(shapes: list[list[Any]]) -> NDArray[np.uint8]:
    """Julia's shapes as pixels."""
    from PIL import Image, ImageDraw, ImageFont

    image, font = Image.new("RGB", (WIDTH, HEIGHT), "white"), ImageFont.load_default(14)
    pen = ImageDraw.Draw(image)
    for kind, numbers, text in shapes:
        points = np.nan_to_num(numbers).clip(-1, 2).reshape(-1, 2) * [WIDTH, -HEIGHT] + [0, HEIGHT]
        try:
            if kind == "text":
                pen.text(tuple(points[0]), text, fill="#222222", font=font, anchor="mm")
            elif kind == "line":
                pen.line(points.ravel().tolist(), fill=text, width=2)
            else:
                pen.rectangle(np.sort(points, axis=0).ravel().tolist(), fill=text)
        except ValueError as error:
            raise ExtensionError(f"draw!: {error}. Give a colour's name, or #rrggbb.") from None
    return np.array(image)
