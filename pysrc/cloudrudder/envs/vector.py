"""Many copies of a system, as a Gymnasium `VectorEnv`. One call into Julia steps them all."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from cloudrudder.envs.base import RENDERING, BaseEnv, frame
from cloudrudder.envs.batch import LEAVE_ALONE
from cloudrudder.errors import InputError, unknown_name


class VectorEnv(BaseEnv, gymnasium.vector.VectorEnv[Any, Any, NDArray[Any]]):
    """Get one from `gymnasium.make_vec("cloudrudder/NAME-v0", num_envs=n, **settings)`.

    It gives what Gymnasium's `SyncVectorEnv` of single ones would, in any `autoreset_mode`.

    Args:
        system: The environment's NAME, which Gymnasium passes.
        num_envs: The number of copies.
        autoreset_mode: When a copy whose episode has ended starts again.
        threads: How many share a step. By default all do, if steps are long enough to gain.
        render_mode: `"rgb_array"`, or None.
        masked: `"refuse"` or `"next"`, as for `Env`.
        **settings: Those that `cloudrudder envs NAME` lists.
    """

    _row = slice(None)

    def __init__(
        self,
        system: str,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int = 0,
        render_mode: str | None = None,
        masked: str = "refuse",
        **settings: Any,
    ) -> None:
        try:
            self._mode = mode = AutoresetMode(autoreset_mode)
        except ValueError:
            known = [one.value for one in AutoresetMode]
            raise unknown_name("autoreset_mode", "mode", autoreset_mode, known) from None
        super().__init__(system, settings, num_envs, mode, render_mode, masked, threads)
        self.metadata, self.num_envs = RENDERING | {"autoreset_mode": mode}, self._batch.count
        self.single_observation_space = self._space()
        self.single_action_space = self._batch.outline.action.space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Copy i gets `seed + i`. The option `reset_mask` picks the copies."""
        batch = self._batch
        if isinstance(seed, Sequence | np.ndarray):
            seeds = list(seed)
        elif seed is None:
            seeds = [None] * batch.count
        else:
            seeds = [self._seed_or_next(seed) + i for i in range(batch.count)]
            gymnasium.vector.VectorEnv.reset(self, seed=int(seed))
        chosen = np.array((options or {}).get("reset_mask", [True] * batch.count), bool)
        if len(seeds) != batch.count or chosen.shape != (batch.count,):
            raise InputError(f"reset: a list of seeds or a reset_mask needs {batch.count} values.")
        if not chosen.all():
            self._require_reset()
        batch.reset(np.where(chosen, [self._seed_or_next(one) for one in seeds], LEAVE_ALONE))
        batch.terminated[chosen] = batch.truncated[chosen] = False
        self._is_seeded = True
        return self._seen(), self._info(chosen)

    def step(
        self, actions: Any
    ) -> tuple[Any, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        """Step every copy. `actions` and the results have a row for each."""
        self._require_reset()
        batch = self._batch
        if self._mode is AutoresetMode.DISABLED and (batch.terminated | batch.truncated).any():
            raise ResetNeeded("An episode is over. Call reset with the option reset_mask first.")
        batch.write(actions, (batch.count,))
        ended = batch.step()
        info = self._info() | self._endings() if ended else self._info()
        return (
            self._seen(),
            batch.rewards.copy(),
            batch.terminated.copy(),
            batch.truncated.copy(),
            info,
        )

    def _info(self, copies: NDArray[np.bool_] | None = None) -> dict[str, Any]:
        if not self._batch.outline.has_masks:
            return {}
        masks = self._batch.masks.view(np.int8).copy()
        if copies is None:
            copies = np.ones(self.num_envs, bool)
        else:
            masks[~copies] = 0
        return {"action_mask": masks, "_action_mask": copies}

    def _endings(self) -> dict[str, Any]:
        batch, metrics = self._batch, dict[str, Any]()
        ended = batch.terminated | batch.truncated
        for name, column in batch.metrics().items():
            metrics |= {name: np.where(ended, column, 0), f"_{name}": ended.copy()}
        info = {"metrics": metrics, "_metrics": ended.copy()}
        if self._mode is not AutoresetMode.SAME_STEP:
            return info
        final, seen = np.full(batch.count, None, object), self._seen(final=True)
        for copy in np.flatnonzero(ended):
            final[copy] = seen[copy]
        return {
            "final_obs": final,
            "_final_obs": ended,
            "final_info": info,
            "_final_info": ended.copy(),
        }

    def render(self) -> Any:
        """A picture of each copy as an RGB array, if there is a `render_mode`."""
        if not self.render_mode:
            return None
        return tuple(frame(self._batch.shapes(copy)) for copy in range(self.num_envs))
