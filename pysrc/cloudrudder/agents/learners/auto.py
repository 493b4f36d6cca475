"""AuTO's two agents, one after the other, and their policies joined into one.

DDPG learns the thresholds while long flows are left alone. REINFORCE then learns to steer those,
under the median of the thresholds that DDPG sets.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from cloudrudder.agents.learners.learner import Agent, Learner, Parameters, Widths
from cloudrudder.agents.learners.long_flows import LONG_FLOWS
from cloudrudder.agents.learners.stable_baselines import DDPG
from cloudrudder.agents.network import Network
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.settings import Count, setting
from cloudrudder.envs.systems.flow_scheduling import thresholds_of
from cloudrudder.errors import InputError


@dataclass(frozen=True)
class AutoParameters(Parameters):
    steps: Count = setting(200_000, "To train for, summed over the copies and the two agents")
    threshold_steps: Count = setting(30_000, "Of `steps`, for DDPG, which learns first")
    hidden: Widths = setting((64, 64), "DDPG's layers. Published: 600 and 600")
    long_hidden: Annotated[int, Meta(ge=1, le=1000)] = setting(
        32, "The other's layer. Published: 300"
    )

    def __post_init__(self) -> None:
        if not self.hidden:
            raise InputError("auto: give hidden at least one layer.")


class Auto(Learner):
    needs_episodes = needs_torch = True

    def build(self) -> None:
        own = self.parameters
        self._long: Learner | None = None
        given = {"hidden": own.hidden, "warmup": own.threshold_steps // 6}
        self._short = self._part(DDPG, {"control": "thresholds"}, given)
        self.batches = list(self._short.batches)

    def _part(
        self, agent: Agent, settings: Mapping[str, Any], parameters: Mapping[str, Any]
    ) -> Learner:
        task = self.batch.task.changed(settings)
        own = agent.tuned(task, parameters)
        batch = Batch(task, vars(own)["copies"], agent.learner.autoreset)
        return agent.learner(batch, own, self.seed)

    def _long_agent(self) -> Learner:
        own = self.parameters
        _, values = self._short.network().actions(self._short.batch.seen(), None)
        return self._part(
            LONG_FLOWS,
            {"control": "long-flows", "thresholds": thresholds_of(np.median(values, axis=0))},
            {"hidden": [own.long_hidden]},
        )

    def learn(self, steps: int) -> None:
        goal, switch = self.steps + steps, self.parameters.threshold_steps
        if self.steps < switch:
            self._short.progress = self.steps / switch
            self._short.learn(min(goal, switch) - self.steps)
        if self.steps < goal:
            if self._long is None:
                self._long = self._long_agent()
                self.batches += self._long.batches
            self._long.progress = self.progress
            self._long.learn(goal - self.steps)

    def take_losses(self) -> dict[str, float]:
        long = self._long.take_losses() if self._long else {}
        return self._short.take_losses() | {f"long_{name}": one for name, one in long.items()}

    def network(self) -> Network:
        """Each agent sees its own part of the observation. Layers that change nothing make them
        equally deep, and until the second has begun, it leaves the long flows alone."""
        from scipy.linalg import block_diag

        short, outline = self._short.network(), self.batch.outline
        assert isinstance(short, Network)
        if self._long:
            long = self._long.network()
            assert isinstance(long, Network)
            (first, last), (first_bias, last_bias) = long.weights, long.biases
        else:
            first = np.zeros((outline.observation.width - short.observation.width, 1), np.float32)
            last = np.zeros((1, sum(outline.action.counts)), np.float32)
            first_bias, last_bias = first[0], last[0]
        between = len(short.weights) - 2
        own = [first, *[np.eye(len(last), dtype=np.float32)] * between, last]
        own_biases = [first_bias, *[0 * first_bias] * between, last_bias]
        weights = [block_diag(*pair) for pair in zip(short.weights, own, strict=True)]
        biases = [np.concatenate(pair) for pair in zip(short.biases, own_biases, strict=True)]
        # Scores come before numbers.
        numbers = len(outline.action.low)
        weights[-1], biases[-1] = np.roll(weights[-1], -numbers, 1), np.roll(biases[-1], -numbers)
        return self.as_network(weights, biases, activation="relu", squashes=short.squashes)


_SUMMARY = "DDPG for thresholds, and REINFORCE for long flows"
AGENTS = (Agent("auto", Auto, AutoParameters(), ("Mixed",), _SUMMARY, system="FlowScheduling"),)
