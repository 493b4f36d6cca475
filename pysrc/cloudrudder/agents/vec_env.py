"""A native batch as Stable-Baselines3's `VecEnv`."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from cloudrudder.envs.batch import NEXT_EPISODE, Batch
from cloudrudder.envs.task import Task


class BatchVecEnv(VecEnv):
    """One call into Julia steps all copies. A masked choice becomes the next allowed one.

    If `is_centred`, an action's numbers run from -1 to 1, where a Gaussian policy starts out.
    """

    def __init__(
        self, batch: Batch, reward_scale: float = 1.0, *, is_centred: bool = False
    ) -> None:
        self._batch, self._reward_scale, self.render_mode = batch, reward_scale, None
        self._is_centred, action = is_centred, batch.outline.action.flat()
        if is_centred:
            action = replace(action, low=(-1.0,) * len(action.low), high=(1.0,) * len(action.low))
        super().__init__(batch.count, batch.outline.observation.space(), action.space())

    def reset(self) -> np.ndarray:
        self._batch.reset([NEXT_EPISODE if seed is None else seed for seed in self._seeds])
        self._reset_seeds()
        return self._batch.seen()

    def step_async(self, actions: np.ndarray) -> None:
        layout = self._batch.outline.action
        own = layout.from_flat(actions, self._batch.masks) if layout.kind == "Mixed" else actions
        self._batch.write(own, (self.num_envs,))
        if self._is_centred:
            middle, reach = self._batch.outline.action.extent
            self._batch.values[:] = middle + reach * self._batch.values

    def step_wait(self) -> VecEnvStepReturn:
        batch, infos = self._batch, [dict[str, Any]() for _ in range(self.num_envs)]
        ended, done = batch.step(), batch.terminated | batch.truncated
        if ended:
            final = batch.seen(final=True)
            for copy in np.flatnonzero(done):
                infos[copy] = {
                    "terminal_observation": final[copy],
                    "TimeLimit.truncated": bool(batch.truncated[copy]),
                    "episode": {"r": batch.outcomes[copy, 0], "l": int(batch.outcomes[copy, 1])},
                }
        return batch.seen(), (self._reward_scale * batch.rewards).astype(np.float32), done, infos

    def action_masks(self) -> np.ndarray:
        return self._batch.masks.copy()

    def env_method(
        self, method_name: str, *_: Any, indices: VecEnvIndices = None, **__: Any
    ) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"the copies are in Julia, and have no method {method_name}")
        return list(self.action_masks()[list(self._get_indices(indices))])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError("the copies are in Julia. Give settings to make_vec_env instead")

    def env_is_wrapped(
        self,
        wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]],
        indices: VecEnvIndices = None,
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [None] * self.num_envs

    def close(self) -> None:
        """The batch goes with this object."""


class PicklingNormalize(VecNormalize):
    """Pickles with the environment inside it, which the original leaves out."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "class_attributes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, class_attributes=dict(inspect.getmembers(type(self))))


def make_vec_env(env: str, num_envs: int = 1, **settings: Any) -> VecEnv:
    """An environment for any algorithm of Stable-Baselines3 or sb3-contrib.

    One call into Julia steps all copies. A masked choice becomes the next allowed one, and a `Dict`
    action is a `Box` as in `FlatActions`.

    Args:
        env: The environment's NAME.
        num_envs: The number of copies.
        **settings: The environment's settings.
    """
    task = Task.named(env, settings)
    return BatchVecEnv(Batch(task, num_envs, AutoresetMode.SAME_STEP, replaces_masked=True))
