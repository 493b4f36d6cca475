"""A learning curve as TensorBoard's files."""

import math
from collections.abc import Sequence
from pathlib import Path

from cloudrudder.agents.curves import Point
from cloudrudder.errors import option
from cloudrudder.learning.needs import require_extra

FOLDER = "tensorboard"


def require_tensorboard() -> None:
    require_extra(option("tensorboard", True), "research", "tensorboard")


class Board:
    """It begins anew with the curve so far, since a stopped run wrote past its checkpoint."""

    def __init__(self, folder: Path, curve: Sequence[Point]) -> None:
        from tensorboard.summary import Writer

        for file in folder.glob("events.out.tfevents.*"):
            file.unlink()
        self._writer = Writer(str(folder))
        for point in curve:
            self.add(point)

    def add(self, point: Point) -> None:
        values = {"reward/per_step": point.reward_per_step, "reward/return": point.episode_return}
        values |= {f"beside/{name}": value for name, value in point.others.items()}
        values |= {f"loss/{name}": value for name, value in point.losses.items()}
        for tag, value in values.items():
            if not math.isnan(value):
                self._writer.add_scalar(tag, value, point.steps)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
