"""Policies that others wrote: a function, or a model of Stable-Baselines3."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import Player
from cloudrudder.errors import InputError


def is_library_model(policy: object) -> bool:
    return all(hasattr(policy, name) for name in ("predict", "observation_space", "action_space"))


def _keywords(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # a built-in may have no signature
        return set()


class OutsidePlayer(Player):
    """It chooses for all copies at once, those that have ended included."""

    def __init__(self, batch: Batch, function: Callable[..., Any]) -> None:
        super().__init__(batch)
        self._function, self._wanted = function, _keywords(function)
        self._is_starting, self._replaced = np.ones(batch.count, bool), 0

    @property
    def replaced(self) -> int:
        return self._replaced + int(self.batch.replaced.sum())

    def act(self) -> None:
        batch, layout = self.batch, self.batch.outline.action
        is_new = batch.terminated | batch.truncated if batch.starts_again else False
        offered = {"action_mask": batch.masks.copy(), "episode_start": self._is_starting | is_new}
        self._is_starting, self._replaced = np.zeros(batch.count, bool), self.replaced
        wanted = {key: value for key, value in offered.items() if key in self._wanted}
        actions = self._function(batch.seen(), **wanted)
        if layout.kind == "Mixed" and not isinstance(actions, Mapping):
            actions = layout.from_flat(np.asarray(actions), batch.masks)
        batch.write(actions, (batch.count,))


class LibraryPolicy:
    """A model as a function: its likeliest action, with its memory and its normalisation."""

    def __init__(self, model: Any) -> None:
        self._model, self._memory = model, None
        self._scaling = getattr(model, "get_vec_normalize_env", lambda: None)()
        self._takes_masks = "action_masks" in _keywords(model.predict)

    def __call__(self, seen: Any, action_mask: Any, episode_start: Any) -> Any:
        seen = seen.reshape(len(seen), *self._model.observation_space.shape)
        actions, self._memory = self._model.predict(
            self._scaling.normalize_obs(seen) if self._scaling else seen,
            state=self._memory,
            episode_start=episode_start,
            deterministic=True,
            **({"action_masks": action_mask} if self._takes_masks else {}),
        )
        return actions


def library_player(batch: Batch, model: Any) -> Player:
    def size(space: Space[Any]) -> object:
        return int(np.prod(space.shape)) if isinstance(space, Box) else space

    seen, chosen = batch.outline.observation.space(), batch.outline.action.flat().space()
    if size(model.observation_space) != size(seen) or model.action_space != chosen:
        raise InputError(
            f"The {type(model).__name__} observes {model.observation_space} and chooses "
            f"{model.action_space}, but this {batch.task.system.name} has {seen} and {chosen}. Use "
            "the settings that it was trained with. If a wrapper changed the spaces, give a "
            "function."
        )
    return OutsidePlayer(batch, LibraryPolicy(model))
