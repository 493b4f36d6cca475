"""Whatever acts in a batch."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np

from cloudrudder import runtime
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.packed import Packed
from cloudrudder.envs.settings import values_of
from cloudrudder.envs.system import Baseline
from cloudrudder.errors import InputError
from cloudrudder.julia.values import encode
from cloudrudder.runtime.progress import showing_progress


class Player:
    """It is given a batch whose finished copies stand still, or start again by themselves."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    @property
    def replaced(self) -> int:
        """The steps in which a choice of its was masked. Ours make none."""
        return 0

    def act(self) -> None:
        """Write an action for every copy into the batch's arrays."""
        raise NotImplementedError

    def play(self, steps: int) -> None:
        for _ in range(steps):
            self.act()
            self.batch.step()


class NativePlayer(Player):
    """A policy in Julia, with `options` for its fields; or a tree search that rolls out with it."""

    def __init__(
        self,
        batch: Batch,
        name: str,
        options: Mapping[str, Any] | None = None,
        search: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(batch)
        request = encode([name, options or {}, search])
        with showing_progress("Preparing the policy") as report:
            number = runtime.call_in_slices(
                "create_player", request, owner=batch.handle, report=report
            )
        self._player = Packed(runtime.Handle.numbered(number))

    @property
    def number(self) -> int:
        """Its handle's."""
        return self._player.handle.number

    def act(self) -> None:
        runtime.call_in_slices("write_actions", np.array([self.number]), owner=self.batch.handle)

    def play(self, steps: int) -> None:
        plan = np.array([self.number, steps])
        runtime.call_in_slices("play_batch", plan, owner=self.batch.handle)


def baseline_player(batch: Batch, name: str, baseline: Baseline, **more: Any) -> Player:
    """`more` are further fields of its Julia struct."""
    if baseline.player:
        kind: type[Player] = resolve_name(baseline.player)
        if batch.task.varied:
            raise InputError(f"The baseline {name} needs settings that do not vary.")
        return kind(batch)
    given = values_of(baseline.parameters) if baseline.parameters else {}
    options = {
        key: np.array(value) if isinstance(value, tuple) else value
        for key, value in given.items()
        if value is not None
    }
    return NativePlayer(batch, baseline.native or name.replace("-", "_"), options | more)
