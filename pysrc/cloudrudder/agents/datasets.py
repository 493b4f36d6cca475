"""An evaluation's episodes as a Minari data set, for offline learning."""

import json
import shutil
import warnings
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from cloudrudder.agents.contenders import Contender
from cloudrudder.arrays import Ints
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import Player
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, option
from cloudrudder.learning.needs import require_extra

_MOST_BYTES = 4e9


class _Recording(Player):
    """It keeps the batch's arrays as they are after the reset, and after each step."""

    def __init__(self, inner: Player) -> None:
        super().__init__(inner.batch)
        self._inner, self._rows, self._bytes = inner, list[tuple[Any, ...]](), 0
        self._note()

    @property
    def replaced(self) -> int:
        return self._inner.replaced

    def _note(self) -> None:
        own = self.batch
        arrays = own.choices, own.values, own.rewards, own.terminated, own.truncated, own.masks
        self._rows.append(row := (own.seen(), *(one.copy() for one in (*arrays, own.costs))))
        self._bytes += sum(one.nbytes for one in row)
        if self._bytes > _MOST_BYTES:
            raise InputError(
                f"{option('dataset')}: it would take over {_MOST_BYTES / 1e9:g} GB of memory. "
                f"Lower {option('episodes')}, or the horizon."
            )

    def play(self, steps: int) -> None:
        for _ in range(steps):
            if self.batch.totals[:, 3].all():
                return
            self._inner.act()
            self.batch.step()
            self._note()

    def episodes(self) -> list[dict[str, Any]]:
        """The fields of Minari's `EpisodeBuffer`. An action is the one that was carried out."""
        outline, columns = self.batch.outline, list(map(np.stack, zip(*self._rows, strict=True)))
        shape, found = self.batch.task.settings.observation_shape(), []
        for copy, length in enumerate(self.batch.outcomes[:, 1].astype(int)):
            seen, *moves, masks, costs = (column[: length + 1, copy] for column in columns)
            choices, values, rewards, terminated, truncated = (one[1:] for one in moves)
            infos: dict[str, Any] = (
                {"action_mask": masks.astype(np.int8)} if outline.has_masks else {}
            )
            if outline.costs:
                # As lists, since Minari 0.6 cannot read back an array of single numbers.
                infos["costs"] = dict(zip(outline.costs, costs.T.tolist(), strict=True))
            found.append(
                {
                    "observations": seen.reshape(-1, *shape) if shape else seen,
                    "actions": outline.action.joined(choices - 1, values),
                    "rewards": rewards,
                    "terminations": terminated,
                    "truncations": truncated,
                    "infos": infos,
                }
            )
        return found


class Dataset:
    """Its name is checked before any episode is played."""

    def __init__(self, name: str) -> None:
        require_extra(option("dataset"), "research", "minari")
        from minari.dataset.minari_dataset import DATASET_ID_RE
        from minari.storage import get_dataset_path

        if not (found := DATASET_ID_RE.fullmatch(name)) or not found["version"]:
            raise InputError(f"{option('dataset', name)}: use an id such as autoscaling/hpa-v0.")
        self.name, self.folder, self._recordings = name, get_dataset_path(name), list[_Recording]()
        if self.folder.exists():
            raise InputError(f"{self.folder}: this data set exists. Give it a higher version.")

    def watching(self, contender: Contender) -> Contender:
        def player(batch: Batch) -> Player:
            self._recordings.append(_Recording(contender.player(batch)))
            return self._recordings[-1]

        return replace(contender, player=player)

    def write(self, task: Task, policy: str, seeds: Ints) -> None:
        import minari
        from minari.data_collector import EpisodeBuffer

        episodes = [one for recording in self._recordings for one in recording.episodes()]
        numbered = enumerate(zip(episodes, seeds.tolist() * len(episodes), strict=False))
        buffers = [EpisodeBuffer(id=i, seed=seed, **own) for i, (own, seed) in numbered]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # of an author, and the like
                minari.create_dataset_from_buffers(
                    self.name,
                    buffers,
                    _spec(task),
                    algorithm_name=policy,
                    observation_space=task.observation_space(),
                    action_space=task.outline.action.space(),
                    description=f"{policy} on cloudrudder's {task.system.name}",
                    data_format="arrow",
                    requirements=["cloudrudder"],
                )
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise


def _spec(task: Task) -> Any:
    """None where a setting is a model or a table, which Minari's JSON cannot hold."""
    spec = gymnasium.spec(f"cloudrudder/{task.system.name}-v0")
    try:
        settings = json.loads(json.dumps(task.given_values()))
    except TypeError:
        return None
    return None if task.system.dynamics else replace(spec, kwargs=spec.kwargs | settings)
