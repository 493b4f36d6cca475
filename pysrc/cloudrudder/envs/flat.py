"""An action of choices and numbers as one list of numbers, for libraries that take no `Dict`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from cloudrudder.envs.single import Env
from cloudrudder.errors import InputError


class FlatActions(gymnasium.ActionWrapper[Any, Any, Any], RecordConstructorArgs):
    """Makes a `Dict` action a `Box`: a score in -1..1 for each option, and then the `values`.

    Each choice takes its allowed option with the highest score. Any other action stays as it is.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        RecordConstructorArgs.__init__(self)
        if not isinstance(getattr(env, "unwrapped", None), Env):
            raise InputError(
                "FlatActions wraps what gymnasium.make gives for one of cloudrudder's ids. For "
                "many copies, give make_vec wrappers=[FlatActions] and vectorization_mode='sync'."
            )
        super().__init__(env)
        self._layout = env.get_wrapper_attr("action_layout")
        self.action_space = self._layout.flat().space()

    def action(self, action: Any) -> Any:
        """The environment's own action."""
        if self._layout.kind != "Mixed":
            return action
        return self._layout.from_flat(np.asarray(action), self.get_wrapper_attr("action_masks")())
