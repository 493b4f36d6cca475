"""What training asks of a learner, and the entry that makes one an agent with a name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec import Meta

from cloudrudder.agents.benchmark.recipes import tuning_of
from cloudrudder.agents.contenders import contender
from cloudrudder.agents.network import Array, NativeNetwork, Network
from cloudrudder.agents.seeds import TRAINING, first_seed
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.players import Player
from cloudrudder.envs.settings import Count, as_keywords, changed, setting
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError, unknown_name
from cloudrudder.learning.needs import require_extra

Widths = tuple[Annotated[int, Meta(ge=1, le=10_000)], ...]
Copies = Annotated[int, Meta(ge=1, le=100_000)]
Several = Annotated[int, Meta(ge=2, le=10**7)]

NUMBERS, ONE_CHOICE = ("Box",), ("Discrete",)
CHOICES = (*ONE_CHOICE, "MultiDiscrete")
UNMIXED = (*NUMBERS, *CHOICES)
ANY = (*UNMIXED, "Mixed")


@dataclass(frozen=True)
class Parameters:
    """A subclass has a field for each. A system's `tuning` may change the defaults."""

    steps: Count = setting(200_000, "To train for, summed over the copies")


class DivergenceError(Exception):
    """A learner's numbers are no longer finite."""


class Learner:
    """It must pickle, with its batches: that is a checkpoint."""

    autoreset: ClassVar = AutoresetMode.SAME_STEP
    needs_episodes: ClassVar = False
    """Whether it cannot learn from one unbroken run."""

    needs_torch: ClassVar = False

    def __init__(self, batch: Batch, parameters: Any, seed: int) -> None:
        self.batch, self.batches, self.parameters = batch, [batch], parameters
        self.seed, self.first_seed = seed, first_seed(seed, TRAINING)
        self.random = np.random.default_rng(seed)
        self.progress = 0.0
        """The part of the run that is done, for schedules. Training sets it."""
        self._losses: dict[str, list[float]] = {}
        batch.reset(self.first_seed + np.arange(batch.count))
        self.build()

    @property
    def totals(self) -> Floats:
        """The reward, the steps, the returns and the episodes, so far."""
        return np.asarray(np.sum([batch.totals.sum(axis=0) for batch in self.batches], axis=0))

    @property
    def steps(self) -> int:
        return int(self.totals[1])

    def note_losses(self, **losses: Any) -> None:
        for name, value in losses.items():
            self._losses.setdefault(name, []).append(
                value.item() if hasattr(value, "item") else value
            )

    def take_losses(self) -> dict[str, float]:
        """Their means since the last time."""
        noted, self._losses = self._losses, {}
        return {name: sum(values) / len(values) for name, values in noted.items()}

    def build(self) -> None:
        """Make the tables or the networks."""
        raise NotImplementedError

    def learn(self, steps: int) -> None:
        """Go on for at least this many steps, summed over the copies."""
        raise NotImplementedError

    def network(self) -> Network | NativeNetwork:
        """The policy as it is now, without exploration."""
        raise NotImplementedError

    def as_network(self, weights: Iterable[Array], biases: Iterable[Array], **more: Any) -> Network:
        """These layers between the batch's spaces. `more` are further fields of `Network`."""
        outline = self.batch.outline
        return Network(outline.observation, outline.action, tuple(weights), tuple(biases), **more)


def teacher_for(batch: Batch, name: str | None) -> Player | None:
    """The baseline that a learner starts from, by imitation."""
    if name in (None, "none"):
        return None
    known = {key: one for key, one in batch.task.baselines.items() if not one.settings}
    if str(name).partition(":")[0] not in known:
        raise unknown_name("imitate", "baseline", name, [*known, "none"], most=99)
    if batch.outline.action.low:
        raise InputError("imitate: only choices can be imitated, and these actions have numbers.")
    return contender(batch.task, name).player(batch)


@dataclass(frozen=True)
class Agent:
    """A learner under the name that `--agent` takes."""

    name: str
    learner: type[Learner]
    defaults: Parameters
    actions: tuple[str, ...]
    """The kinds of space that it can choose from."""
    summary: str
    needs_states: bool = False
    """Whether the observation must be discrete."""
    system: str | None = None
    """The only one that it is for."""

    def suits(self, task: Task) -> bool:
        if self.system not in (None, task.system.name):
            return False
        if self.system and task.settings.feature_owners() is not None:
            return False  # its network is made for the paper's observation
        has_states = bool(task.outline.observation.counts)
        return task.outline.action.kind in self.actions and (has_states or not self.needs_states)

    def tuned(self, task: Task, given: Mapping[str, Any]) -> Parameters:
        values = tuning_of(task).get(self.name, {}) | as_keywords(given)
        return changed(self.defaults, values, self.name)

    def require(self) -> None:
        if self.learner.needs_torch:
            require_extra(
                f"The agent {self.name}", "learn", "torch", "stable_baselines3", "sb3_contrib"
            )
