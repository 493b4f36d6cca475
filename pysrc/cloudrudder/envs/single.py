"""One copy of a system, as a Gymnasium `Env`."""

from typing import Any

import gymnasium
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from cloudrudder.envs.base import RENDERING, BaseEnv, frame
from cloudrudder.envs.batch import State


class Env(BaseEnv, gymnasium.Env[Any, Any]):
    """Get one from `gymnasium.make("cloudrudder/NAME-v0", **settings)`.

    `info` always has the step's `costs`, and `metrics`, which are 0 until an episode's last step.
    Where the system has masks it has `action_mask`, and says whether a masked choice was `replaced`
    by the next allowed option. An action outside the space raises `InputError` and changes nothing.

    Args:
        system: The environment's NAME, which Gymnasium passes.
        render_mode: `"rgb_array"`, or None.
        masked: `"next"`, or `"refuse"` to raise `InputError` for a masked choice.
        **settings: Those that `cloudrudder envs NAME` lists.
    """

    metadata = RENDERING
    _row = 0

    def __init__(
        self,
        system: str,
        *,
        render_mode: str | None = None,
        masked: str = "next",
        **settings: Any,
    ) -> None:
        super().__init__(system, settings, 1, AutoresetMode.DISABLED, render_mode, masked)
        self.observation_space = self._batch.task.observation_space()
        self.action_space = self._batch.outline.action.space()
        self._is_over, self._no_metrics = True, dict.fromkeys(self._batch.metrics(), 0.0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode. Without a seed, it is the next one after the last seed's.

        `options` are settings for this episode alone.
        """
        self._batch.reset([self._seed_or_next(seed)], self._task_with(options))
        gymnasium.Env.reset(self, seed=None if seed is None else int(seed))
        self._batch.terminated[0] = self._batch.truncated[0] = self._batch.replaced[0] = False
        self._batch.costs[0] = 0
        self._is_seeded, self._is_over = True, False
        return self._seen(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Gives the observation, the reward, `terminated`, `truncated` and `info`."""
        if self._is_over:
            raise ResetNeeded("No episode is under way. Call reset first.")
        batch = self._batch
        batch.write(action, ())
        if not batch.step():
            return self._seen(), batch.rewards.item(), False, False, self._info()
        self._is_over = True
        metrics = {name: column.item() for name, column in batch.metrics().items()}
        ends = batch.terminated.item(), batch.truncated.item()
        return self._seen(), batch.rewards.item(), *ends, self._info() | {"metrics": metrics}

    def _info(self) -> dict[str, Any]:
        batch, outline = self._batch, self._batch.outline
        info: dict[str, Any] = {"metrics": self._no_metrics.copy()}
        if outline.costs:
            info["costs"] = dict(zip(outline.costs, batch.costs[0].tolist(), strict=True))
        if outline.has_masks:
            info["action_mask"], info["replaced"] = (
                batch.masks[0].astype("int8"),
                batch.replaced.item(),
            )
        return info

    def details(self) -> dict[str, Any]:
        """What the system tells of its state beyond the observation."""
        self._require_reset()
        return self._batch.details(0)

    def set_state(self, state: State) -> Any:
        """Go to a state that `get_state` gave, and give the observation there."""
        observation = super().set_state(state)
        self._is_over = bool(self._batch.terminated[0] or self._batch.truncated[0])
        return observation

    def render(self) -> Any:
        """A picture of the present state as an RGB array, if there is a `render_mode`."""
        return frame(self._batch.shapes(0)) if self.render_mode else None
