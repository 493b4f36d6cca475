"""The algorithms of Stable-Baselines3 and sb3-contrib as learners."""

from dataclasses import dataclass
from operator import attrgetter
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from cloudrudder.agents.learners.actor_critic import ActorCriticParameters
from cloudrudder.agents.learners.learner import (
    CHOICES,
    NUMBERS,
    ONE_CHOICE,
    UNMIXED,
    Agent,
    Copies,
    Several,
    Widths,
)
from cloudrudder.agents.learners.neural import (
    TINY,
    Activation,
    CriticParameters,
    NeuralLearner,
    NeuralParameters,
)
from cloudrudder.agents.learners.ppo import PpoParameters
from cloudrudder.agents.network import CLIP, Network
from cloudrudder.envs.settings import Amount, Count, Finite, Fraction, Positive, Whole, setting

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

_KEYWORDS = {
    "discount": "gamma",
    "rollout": "n_steps",
    "trace": "gae_lambda",
    "batch_size": "batch_size",
    "epochs": "n_epochs",
    "clip": "clip_range",
    "target_kl": "target_kl",
    "warmup": "learning_starts",
    "lookahead": "n_steps",
    "target_period": "target_update_interval",
    "tau": "tau",
}
"""The parameters that the library takes as they are, and its names for them."""
_LOSSES = {
    "policy_gradient_loss": "policy",
    "policy_loss": "policy",
    "actor_loss": "policy",
    "policy_objective": "policy_objective",
    "value_loss": "value",
    "critic_loss": "value",
    "entropy_loss": "negative_entropy",
    "approx_kl": "divergence",
    "kl_divergence_loss": "divergence",
    "clip_fraction": "clipped",
    "ent_coef": "temperature",
    "loss": "total",
}
"""What the library logs of its last update, and our names for it."""


@dataclass(frozen=True)
class TrpoParameters(CriticParameters):
    rollout: Several = setting(128, "Steps of each copy between updates")
    trace: Fraction = setting(0.95, "λ of the generalised advantage")
    batch_size: Several = setting(256, "Steps in a gradient step of the critic")
    target_kl: Positive = setting(0.01, "The size of the trust region")


@dataclass(frozen=True)
class OffPolicyParameters(NeuralParameters):
    steps: Count = setting(100_000, "To train for, summed over the copies")
    copies: Copies = setting(8, "Of the environment, stepped together")
    activation: Activation = setting("relu", "Between layers")
    batch_size: Several = setting(128, "Steps in a gradient step")
    buffer: Annotated[int, Meta(ge=1, le=10**8)] = setting(500_000, "Steps that are remembered")
    warmup: Whole = setting(2000, "Steps with random actions, before any update")
    steps_per_update: Count = setting(8, "Summed over the copies")
    lookahead: Count = setting(1, "Steps of real rewards in a target, before the critic's guess")
    reward_scale: Positive = setting(1.0, "Multiplies the rewards that it learns from")


@dataclass(frozen=True)
class DqnParameters(OffPolicyParameters):
    target_period: Count = setting(1000, "Steps between copies to the target network")
    exploration: Fraction = setting(
        0.05, "The chance of a random action, once it has fallen from 1"
    )
    exploring_part: Annotated[float, Meta(gt=0, le=1)] = setting(
        0.2, "Of the run, in which it falls"
    )


@dataclass(frozen=True)
class ContinuousParameters(OffPolicyParameters):
    critic_hidden: Widths = setting((64, 64), "The critic's layers")
    tau: Fraction = setting(0.01, "How far an update moves the target networks")


@dataclass(frozen=True)
class DdpgParameters(ContinuousParameters):
    noise: Amount = setting(0.2, "The deviation of exploration, on a scale from -1 to 1")


@dataclass(frozen=True)
class SacParameters(ContinuousParameters):
    temperature: Positive = setting(0.2, "The weight of the entropy at the start")
    target_entropy: Finite | None = setting(
        None, "That it is tuned towards. Else -1 for each number"
    )
    entropy_fall: Amount = setting(0.0, "How far that target falls over the run")


class _Library(NeuralLearner):
    algorithm: ClassVar[str]
    """Its module and its class."""
    actor: ClassVar[tuple[str, ...]]
    """The attributes of its model that hold the policy's layers."""
    squashes = False
    _scale: Any = None

    def keywords(self) -> dict[str, Any]:
        own = vars(self.parameters)
        return {theirs: own[ours] for ours, theirs in _KEYWORDS.items() if ours in own}

    def policy_keywords(self) -> dict[str, Any]:
        raise NotImplementedError

    def environment(self) -> "VecEnv":
        from cloudrudder.agents.vec_env import BatchVecEnv, PicklingNormalize

        own, has_numbers = self.parameters, not self.batch.outline.observation.counts
        # Off policy, rewards that are scaled anew all the time would move the critic's targets.
        is_on_policy = not isinstance(own, OffPolicyParameters)
        env = BatchVecEnv(
            self.batch, 1.0 if is_on_policy else own.reward_scale, is_centred=is_on_policy
        )
        if not (own.normalize and (has_numbers or is_on_policy)):
            return env
        scaling = PicklingNormalize(
            env, True, has_numbers, is_on_policy, CLIP, gamma=own.discount, epsilon=TINY
        )
        self._scale = scaling.obs_rms if has_numbers else None
        return scaling

    def build(self) -> None:
        from stable_baselines3.common.logger import Logger

        from cloudrudder.agents.learners.torch_modules import ACTIVATIONS

        own, env = self.parameters, self.environment()
        self.model = resolve_name(self.algorithm)(
            "MlpPolicy",
            env,
            learning_rate=self._learning_rate,
            policy_kwargs=self.policy_keywords() | {"activation_fn": ACTIVATIONS[own.activation]},
            device="cpu",
            **self.keywords(),
        )
        self.model.set_logger(Logger(None, []))
        self.model.action_space.seed(int(self.random.integers(2**32)))
        env.seed(self.first_seed)

    def _learning_rate(self, _: float) -> float:
        """The library's own progress is that of one stretch."""
        return float(self.parameters.rate_at(self.progress))

    def improve(self, steps: int) -> None:
        self.model.learn(steps, log_interval=None, reset_num_timesteps=False)
        logged = self.model.logger.name_to_value
        self.note_losses(
            **{
                ours: logged.pop(f"train/{key}")
                for key, ours in _LOSSES.items()
                if f"train/{key}" in logged
            }
        )

    def network(self) -> Network:
        layers = [attrgetter(path)(self.model) for path in self.actor]
        return self.exported(layers, self._scale, squashes=self.squashes)


class _OnPolicy(_Library):
    actor = ("policy.mlp_extractor.policy_net", "policy.action_net")

    def keywords(self) -> dict[str, Any]:
        found = super().keywords()
        if "batch_size" in found:
            found["batch_size"] = min(found["batch_size"], found["n_steps"] * self.batch.count)
        return found

    def improve(self, steps: int) -> None:
        if isinstance(self.parameters, ActorCriticParameters):
            self.model.ent_coef = self.parameters.entropy_at(self.progress)
        super().improve(steps)

    def policy_keywords(self) -> dict[str, Any]:
        own = self.parameters
        layers = {"pi": list(own.hidden), "vf": list(own.critic_hidden)}
        adam = {"eps": 1e-5, "fused": True}
        # The library's first deviation is 1, with which a third of the numbers are clipped.
        return {"net_arch": layers, "optimizer_kwargs": adam, "log_std_init": -0.5}


class A2c(_OnPolicy):
    algorithm = "stable_baselines3:A2C"

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {"use_rms_prop": False}


class Ppo(_OnPolicy):
    algorithm = "stable_baselines3:PPO"


class MaskedPpo(_OnPolicy):
    algorithm = "sb3_contrib:MaskablePPO"

    def policy_keywords(self) -> dict[str, Any]:
        return {key: one for key, one in super().policy_keywords().items() if key != "log_std_init"}


class Trpo(_OnPolicy):
    algorithm = "sb3_contrib:TRPO"


class _OffPolicy(_Library):
    def keywords(self) -> dict[str, Any]:
        own, copies = self.parameters, self.batch.count
        return super().keywords() | {
            "buffer_size": max(own.buffer, copies),
            "train_freq": max(round(own.steps_per_update / copies), 1),
            "gradient_steps": max(round(copies / own.steps_per_update), 1),
        }

    def policy_keywords(self) -> dict[str, Any]:
        own = self.parameters
        layers = {"pi": list(own.hidden), "qf": list(own.critic_hidden)}
        return {"net_arch": layers, "optimizer_kwargs": {"fused": True}}


class Dqn(_OffPolicy):
    algorithm = "stable_baselines3:DQN"
    actor = ("q_net",)

    def policy_keywords(self) -> dict[str, Any]:
        return {"net_arch": list(self.parameters.hidden), "optimizer_kwargs": {"fused": True}}

    def build(self) -> None:
        super().build()
        self.model.exploration_schedule = self._exploration

    def _exploration(self, _: float) -> float:
        own = self.parameters
        return float(np.interp(self.progress, [0, own.exploring_part], [1, own.exploration]))


class Ddpg(_OffPolicy):
    algorithm = "stable_baselines3:DDPG"
    actor = ("actor.mu",)
    squashes = True

    def keywords(self) -> dict[str, Any]:
        from stable_baselines3.common.noise import NormalActionNoise

        zeros = np.zeros(self.batch.outline.action.width)
        noise = NormalActionNoise(zeros, zeros + self.parameters.noise)
        return super().keywords() | {"action_noise": noise}


class Sac(_OffPolicy):
    algorithm = "stable_baselines3:SAC"
    actor = ("actor.latent_pi", "actor.mu")
    squashes = True

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {"ent_coef": f"auto_{self.parameters.temperature}"}

    def improve(self, steps: int) -> None:
        own = self.parameters
        usual = -self.batch.outline.action.width
        first = usual if own.target_entropy is None else own.target_entropy
        self.model.target_entropy = float(first - own.entropy_fall * self.progress)
        super().improve(steps)


DDPG = Agent("ddpg", Ddpg, DdpgParameters(), NUMBERS, "DDPG, from Stable-Baselines3")
AGENTS = (
    Agent("ppo", Ppo, PpoParameters(), UNMIXED, "PPO, from Stable-Baselines3"),
    Agent(
        "masked-ppo", MaskedPpo, PpoParameters(), CHOICES, "PPO with action masks, from sb3-contrib"
    ),
    Agent("a2c", A2c, ActorCriticParameters(), UNMIXED, "A2C, from Stable-Baselines3"),
    Agent("trpo", Trpo, TrpoParameters(), UNMIXED, "TRPO, from sb3-contrib"),
    Agent("dqn", Dqn, DqnParameters(), ONE_CHOICE, "DQN, from Stable-Baselines3"),
    DDPG,
    Agent("sac", Sac, SacParameters(), NUMBERS, "SAC, from Stable-Baselines3"),
)
