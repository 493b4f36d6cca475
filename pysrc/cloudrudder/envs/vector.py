"""Many copies of a system, as a Gymnasium `VectorEnv`. One call into Julia steps them all."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from cloudrudder.arrays import Mask
from cloudrudder.envs.base import RENDERING, BaseEnv, frame
from cloudrudder.envs.batch import LEAVE_ALONE
from cloudrudder.envs.task import Task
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
        masked: `"next"` or `"refuse"`, as for `Env`.
        max_episode_steps: Gymnasium's name for the setting `horizon`.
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
        masked: str = "next",
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        try:
            self._mode = mode = AutoresetMode(autoreset_mode)
        except ValueError:
            known = [one.value for one in AutoresetMode]
            raise unknown_name("autoreset_mode", "mode", autoreset_mode, known) from None
        if max_episode_steps and max_episode_steps != Task.named(system, settings).outline.horizon:
            settings["horizon"] = max_episode_steps
        super().__init__(system, settings, num_envs, mode, render_mode, masked, threads)
        self.metadata, self.num_envs = RENDERING | {"autoreset_mode": mode}, self._batch.count
        self.single_observation_space = self._batch.task.observation_space()
        self.single_action_space = self._batch.outline.action.space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Copy i gets `seed + i`. The option `reset_mask` picks the copies.

        Other `options` are settings for those episodes alone.
        """
        batch, settings = self._batch, dict(options or {})
        if isinstance(seed, Sequence | np.ndarray):
            seeds = list(seed)
        elif seed is None:
            seeds = [None] * batch.count
        else:
            seeds = [self._seed_or_next(seed) + i for i in range(batch.count)]
            gymnasium.vector.VectorEnv.reset(self, seed=int(seed))
        chosen = np.array(settings.pop("reset_mask", [True] * batch.count), bool)
        if len(seeds) != batch.count or chosen.shape != (batch.count,):
            raise InputError(f"reset: a list of seeds or a reset_mask needs {batch.count} values.")
        if not chosen.all():
            self._require_reset()
        numbers = np.where(chosen, [self._seed_or_next(one) for one in seeds], LEAVE_ALONE)
        batch.reset(numbers, self._task_with(settings))
        batch.terminated[chosen] = batch.truncated[chosen] = False
        self._is_seeded = True
        return self._seen(), self._info(chosen, stepped=np.zeros_like(chosen))

    def step(
        self, actions: Any
    ) -> tuple[Any, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        """Step every copy. `actions` and the results have a row for each."""
        self._require_reset()
        batch = self._batch
        if self._mode is AutoresetMode.DISABLED and (batch.terminated | batch.truncated).any():
            raise ResetNeeded("An episode is over. Call reset with the option reset_mask first.")
        batch.write(actions, (batch.count,))
        is_any_over = batch.step()
        info = self._with_endings() if is_any_over and batch.starts_again else self._info()
        return (
            self._seen(),
            batch.rewards.copy(),
            batch.terminated.copy(),
            batch.truncated.copy(),
            info,
        )

    def _info(self, shown: Mask | None = None, stepped: Mask | None = None) -> dict[str, Any]:
        """Of the copies that are `shown`. Only those that have `stepped` have costs or metrics."""
        batch, outline = self._batch, self._batch.outline
        shown = np.ones(batch.count, bool) if shown is None else shown
        costs, replaced = batch.costs.T.copy(), batch.replaced.copy()
        ended = batch.terminated | batch.truncated
        if stepped is not None:
            costs[:, ~stepped], replaced[~stepped], ended[~stepped] = 0, False, False
        if ended.any():
            metrics = {name: np.where(ended, own, 0) for name, own in batch.metrics().items()}
        else:
            names = ("reward_per_step", *outline.metrics)
            metrics = dict(zip(names, np.zeros((len(names), batch.count)), strict=True))
        info: dict[str, Any] = {"metrics": _with_masks(metrics, shown)}
        if outline.costs:
            info["costs"] = _with_masks(dict(zip(outline.costs, costs, strict=True)), shown)
        if outline.has_masks:
            info |= {"action_mask": batch.masks.view(np.int8).copy(), "replaced": replaced}
            info["action_mask"][~shown] = 0
        return _with_masks(info, shown)

    def _with_endings(self) -> dict[str, Any]:
        """Where copies have started again in the step that ended them."""
        batch = self._batch
        ended, seen = batch.terminated | batch.truncated, self._seen(final=True)
        final = np.full(batch.count, None, object)
        for copy in np.flatnonzero(ended):
            final[copy] = seen[copy]
        # The batch has moved on from the masks of those observations.
        last = {
            key: own for key, own in self._info(ended, ended).items() if "action_mask" not in key
        }
        endings = _with_masks({"final_obs": final, "final_info": last}, ended)
        return self._info(stepped=~ended) | endings

    def render(self) -> Any:
        """A picture of each copy as an RGB array, if there is a `render_mode`."""
        if not self.render_mode:
            return None
        return tuple(frame(self._batch.shapes(copy)) for copy in range(self.num_envs))


def _with_masks(values: dict[str, Any], copies: Mask) -> dict[str, Any]:
    """Gymnasium says beside each value which copies have it."""
    masks = np.repeat(copies[None], len(values), axis=0)
    return values | {f"_{key}": mask for key, mask in zip(values, masks, strict=True)}
