"""What training asks of an agent."""

from typing import Any, ClassVar

import numpy as np
from gymnasium.vector import AutoresetMode

from cloudrudder.agents.native import NativeNetwork
from cloudrudder.agents.network import Network
from cloudrudder.agents.seeds import TRAINING, first_seed
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import Batch


class Learner:
    """It must pickle, with its batches: that is a checkpoint."""

    autoreset: ClassVar = AutoresetMode.SAME_STEP
    needs_episodes: ClassVar = False
    """Whether it cannot learn from one unbroken run."""

    def __init__(self, batch: Batch, parameters: Any, seed: int) -> None:
        self.batch, self.batches, self.parameters = batch, [batch], parameters
        self.first_seed = first_seed(seed, TRAINING)
        self.random = np.random.default_rng(seed)
        self.progress = 0.0
        """The part of the run that is done, for schedules. Training sets it."""
        batch.reset(self.first_seed + np.arange(batch.count))

    @property
    def totals(self) -> Floats:
        """The reward, the steps, the returns and the episodes, so far."""
        return np.asarray(np.sum([batch.totals.sum(axis=0) for batch in self.batches], axis=0))

    @property
    def steps(self) -> int:
        return int(self.totals[1])

    def learn(self, steps: int) -> None:
        """Go on for at least this many steps, summed over the copies."""
        raise NotImplementedError

    def network(self) -> Network | NativeNetwork:
        """The policy as it is now, without exploration."""
        raise NotImplementedError
