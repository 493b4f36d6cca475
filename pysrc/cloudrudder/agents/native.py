"""A policy that is no stack of dense layers, and so runs in Julia."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cloudrudder import runtime
from cloudrudder.agents.network import Array
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import NativePlayer, Player
from cloudrudder.envs.spaces import Layout
from cloudrudder.envs.task import Outline
from cloudrudder.errors import InputError
from cloudrudder.julia.values import encode
from cloudrudder.runtime.package import ENVIRONMENTS


@dataclass(frozen=True, eq=False)
class NativeNetwork:
    """`kind` is an `Observer` in Julia, and `options` its keywords. It suits spaces of any size."""

    observation: Layout
    action: Layout
    kind: str
    options: Mapping[str, Any]

    @property
    def arrays(self) -> list[Array]:
        return [np.asarray(one) for one in self.options.values()]

    def fits(self, outline: Outline) -> bool:
        return True

    def with_weights(self, weights: Array) -> "NativeNetwork":
        return replace(self, options={**self.options, "weights": weights})

    def built(self) -> runtime.Handle:
        runtime.load_package(ENVIRONMENTS)
        return runtime.Handle("create_observer", encode([self.kind, self.options]))

    def player(self, batch: Batch) -> Player:
        return NativePlayer(batch, self.kind, self.options)

    def outputs(self, observations: Array) -> Array:
        raise InputError("This policy scores one choice after another. Call it for its action.")

    def actions(self, observations: Array, masks: Array | None) -> tuple[Array, Array]:
        if masks is None:
            raise InputError("This policy needs the action_mask too. It is in `info`.")
        choices = np.zeros((len(observations), len(self.action.counts)), np.int64)
        seen, allowed = np.ascontiguousarray(observations, np.float32), masks.astype(np.uint8, "C")
        self.built().call("observer_choices", np.array(self.action.counts), seen, allowed, choices)
        return choices - 1, np.empty((len(choices), 0))
