"""The global tier of the hierarchical power manager: deep Q-learning that places jobs.

Servers form groups. One encoder compresses each group, and learns to keep what a decoder needs to
restore it. One network scores a group's servers from its own state, the job and the other groups'
codes. Rewards are discounted by the time between jobs.

Q is a value of the state plus those scores, and rewards are counted from their mean rate. Neither
changes which server is best, and both spare the scores from learning what no action decides.
"""

import copy
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from cloudrudder.agents.learners.learner import ONE_CHOICE, Agent, Several, Widths
from cloudrudder.agents.learners.neural import NeuralLearner, NeuralParameters
from cloudrudder.agents.network import Array, Network
from cloudrudder.envs.settings import Count, Fraction, setting
from cloudrudder.envs.systems.cluster_power import GAP_UNIT, SERVER_FEATURES
from cloudrudder.errors import InputError

_JOB_FEATURES, _REWARD_SCALE, _DISCOUNT_SECONDS = 4, 10.0, 1000
_WARMUP, _STEPS_PER_UPDATE = 2000, 32


@dataclass(frozen=True)
class GlobalTierParameters(NeuralParameters):
    discount: Fraction = setting(0.4, "Of a reward that comes 1,000 s later")
    hidden: Widths = setting((128,), "The layers that score a group's servers")
    activation: Literal["relu", "elu"] = setting("elu", "Between layers")
    normalize: bool = setting(False, "Must be false: groups share their weights")
    groups: Annotated[int, Meta(ge=1, le=100)] | None = setting(
        None, "Of servers. Else 3, 4 or 2 if that divides them"
    )
    encoder: Widths = setting((30, 15), "The layers that compress a group")
    batch_size: Several = setting(256, "Steps in a gradient step")
    buffer: Annotated[int, Meta(ge=1, le=10**7)] = setting(200_000, "Steps that are remembered")
    target_period: Count = setting(100, "Gradient steps between copies to the target network")
    exploration: Fraction = setting(
        0.1, "The chance of a random server, which falls to a tenth of that"
    )

    def __post_init__(self) -> None:
        if self.normalize or not self.encoder:
            raise InputError("global-tier: leave normalize false, and give encoder a layer.")


class GlobalTier(NeuralLearner):
    def build(self) -> None:
        import torch

        from cloudrudder.agents.learners.torch_modules import ServerGroups

        own, (servers,) = self.parameters, self.batch.outline.action.counts
        if self.batch.task.given_values()["local"] == "chosen":
            raise InputError("global-tier: it only places jobs. Use another local, or mixed-ppo.")
        groups = own.groups or next(count for count in (3, 4, 2, 1) if servers % count == 0)
        if servers % groups:
            raise InputError(f"global-tier, groups: use a divisor of the {servers} servers.")
        features = SERVER_FEATURES, _JOB_FEATURES
        self._online = ServerGroups(
            servers, groups, features, own.encoder, own.hidden, own.activation
        )
        self._target, self._updates, self._due = copy.deepcopy(self._online), 0, 0.0
        self._optimizer = torch.optim.Adam(self._online.parameters(), fused=True)
        rows, batch = max(own.buffer // self.batch.count, 2), self.batch
        kept = (batch.observations, batch.masks, batch.choices, batch.rewards, batch.terminated)
        self._memory = [np.zeros((rows, *one.shape), one.dtype) for one in kept]
        self._rounds, self._seconds = 0, 0.0

    def improve(self, steps: int) -> None:
        import torch

        own, batch, row = self.parameters, self.batch, self._rounds % len(self._memory[0])
        seen, masks, choices, rewards, ended = (one[row] for one in self._memory)
        with torch.no_grad():
            scores = self._online(torch.from_numpy(batch.observations)).numpy()
        chance = own.exploration * (1 - 0.9 * self.progress)
        explores = self.random.random((batch.count, 1)) < chance
        scores = np.where(explores, self.random.random(scores.shape), scores)
        batch.choices[:, 0] = np.where(batch.masks, scores, -np.inf).argmax(axis=1) + 1
        seen[:], masks[:], choices[:] = batch.observations, batch.masks, batch.choices - 1
        batch.step()
        rewards[:], ended[:] = batch.rewards, batch.terminated | batch.truncated
        self._rounds += 1
        self._seconds += GAP_UNIT * float(batch.observations[:, -1].sum())
        if self.steps > _WARMUP and self._rounds > 1:
            self._due += batch.count / _STEPS_PER_UPDATE
        while self._due >= 1:
            self._due -= 1
            self._update()

    def _update(self) -> None:
        import torch
        from torch.nn.functional import huber_loss, mse_loss

        own, (seen, masks, choices, rewards, ended) = self.parameters, self._memory
        ages = self.random.integers(2, min(self._rounds, len(seen)) + 1, own.batch_size)
        copies = self.random.integers(self.batch.count, size=own.batch_size)
        now, after = ((self._rounds - ages + later) % len(seen) for later in (0, 1))
        first, second = torch.from_numpy(seen[now, copies]), torch.from_numpy(seen[after, copies])
        seconds = GAP_UNIT * second[:, -1]
        usual = seconds * self.totals[0] / max(self._seconds, 1)
        surplus = torch.from_numpy(rewards[now, copies]).float() - usual
        with torch.no_grad():
            is_masked = ~torch.from_numpy(masks[after, copies])
            best = self._online(second).masked_fill(is_masked, -torch.inf).argmax(1, keepdim=True)
            kept = own.discount ** (seconds / _DISCOUNT_SECONDS)
            later = kept * self._target(second).gather(1, best)[:, 0]
        values = self._online(first).gather(1, torch.from_numpy(choices[now, copies]))[:, 0]
        errors = huber_loss(values, _REWARD_SCALE * surplus + later, reduction="none")
        states = self._online.states(first)
        restoring = mse_loss(self._online.decoder(self._online.encoder(states)), states)
        # An episode's last reward covers all that is left to run, and has no gap to go with it.
        error = (errors * ~torch.from_numpy(ended[now, copies])).mean()
        torch.autograd.backward(error + restoring)
        self.note_losses(value=error, restoring=restoring)
        self.apply_gradients(self._optimizer)
        self._updates += 1
        if self._updates % own.target_period == 0:
            self._target.load_state_dict(self._online.state_dict())

    def network(self) -> Network:
        """As dense layers. No observation is negative, so it passes the encoder's unchanged."""
        from scipy.linalg import block_diag

        groups, outline = self._online.groups, self.batch.outline
        passing = np.eye(seen := outline.observation.width, dtype=np.float32)
        weights, biases = list[Array](), list[Array]()
        for weight, bias in zip(*self.layers_of([self._online.encoder]), strict=True):
            own = block_diag(*[weight] * groups)
            weights.append(
                block_diag(passing, own)
                if weights
                else np.hstack([passing, np.pad(own, [(0, seen - len(own)), (0, 0)])])
            )
            biases.append(np.concatenate([0 * passing[0], np.tile(bias, groups)]))
        (first, *rest), own_biases = self.layers_of([self._online.scorer])
        states = np.arange(groups * self._online.width).reshape(groups, -1)
        codes = np.arange(seen, len(biases[-1])).reshape(groups, -1)
        job = states.size + np.arange(_JOB_FEATURES)
        gathering = np.zeros((len(biases[-1]), groups, first.shape[1]), np.float32)
        for group, others in enumerate(self._online.others.numpy()):
            gathering[np.concatenate([states[group], job, *codes[others]]), group] = first
        weights += [
            gathering.reshape(len(gathering), -1),
            *(block_diag(*[one] * groups) for one in rest),
        ]
        biases += [np.tile(one, groups) for one in own_biases]
        return self.as_network(weights, biases, activation=self.parameters.activation)


_SUMMARY = "Deep Q-learning with an autoencoder and shared weights"
_DEFAULTS = GlobalTierParameters(copies=32)
AGENTS = (Agent("global-tier", GlobalTier, _DEFAULTS, ONE_CHOICE, _SUMMARY, system="ClusterPower"),)
