"""The hyperparameters of each agent. A system's file may tune them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from cloudrudder.envs.settings import Amount, Count, Finite, Fraction, Positive, Whole, setting
from cloudrudder.errors import InputError

Widths = tuple[Annotated[int, Meta(ge=1, le=10_000)], ...]
Copies = Annotated[int, Meta(ge=1, le=100_000)]
Several = Annotated[int, Meta(ge=2, le=10**7)]
Discount = Annotated[float, Meta(ge=0, lt=1)]


@dataclass(frozen=True)
class Parameters:
    steps: Count = setting(200_000, "To train for, summed over the copies")


@dataclass(frozen=True)
class Neural(Parameters):
    copies: Copies = setting(16, "Of the environment, stepped together")
    discount: Fraction = setting(0.99, "Of each later step's reward")
    learning_rate: Positive = setting(1e-3, "Of Adam")
    anneal: bool = setting(True, "Lower the learning rate to a twentieth over the run")
    hidden: Widths = setting((64, 64), "The policy's layers")
    activation: Literal["tanh", "relu", "elu"] = setting("tanh", "Between layers")
    normalize: bool = setting(True, "Scale observations and rewards by their running statistics")

    def rate_at(self, progress: float) -> float:
        return self.learning_rate * (1 - 0.95 * min(progress, 1) * self.anneal)


@dataclass(frozen=True)
class WithCritic(Neural):
    critic_hidden: Widths = setting((64, 64), "The critic's layers")


@dataclass(frozen=True)
class ActorCritic(WithCritic):
    rollout: Count = setting(8, "Steps of each copy between updates")
    trace: Fraction = setting(1.0, "λ of the generalised advantage")
    entropy: Amount = setting(0.0, "The weight of the entropy bonus")
    final_entropy: Amount | None = setting(None, "That it falls to by four fifths of the run")

    def entropy_at(self, progress: float) -> float:
        final = self.entropy if self.final_entropy is None else self.final_entropy
        return final + (self.entropy - final) * max(1 - progress / 0.8, 0)


@dataclass(frozen=True)
class A3c(ActorCritic):
    workers: Annotated[int, Meta(ge=1, le=256)] = setting(
        4, "Threads, each with `copies` of its own"
    )


@dataclass(frozen=True)
class Ppo(ActorCritic):
    rollout: Several = setting(128, "Steps of each copy between updates")
    trace: Fraction = setting(0.95, "λ of the generalised advantage")
    batch_size: Several = setting(256, "Steps in a gradient step")
    epochs: Count = setting(5, "Passes over each rollout")
    clip: Positive = setting(0.2, "Of the probability ratio")


@dataclass(frozen=True)
class MixedPpo(Ppo):
    shared: Whole = setting(
        0, "Lists that begin the observation, with a number for each option. Options share weights"
    )

    def __post_init__(self) -> None:
        if self.shared and self.hidden:
            raise InputError("mixed-ppo: shared is for a linear policy. Use hidden=[] or shared=0.")


@dataclass(frozen=True)
class Branched(ActorCritic):
    discount: Fraction = setting(0.95, "Of each later step's reward")
    filters: Annotated[int, Meta(ge=1, le=1000)] = setting(16, "For each input. Published: 128")
    hidden: Widths = setting((128,), "The policy's layers after those")
    critic_hidden: Widths = setting((128, 128), "The critic's layers")
    activation: Literal["tanh", "relu", "elu"] = setting("relu", "Between layers")


@dataclass(frozen=True)
class Pensieve(Branched, Ppo):
    steps: Count = setting(5_000_000, "To train for, summed over the copies")
    copies: Copies = setting(256, "Of the environment, stepped together")
    rollout: Several = setting(47, "Steps of each copy between updates")
    trace: Fraction = setting(0.9, "λ of the generalised advantage")
    learning_rate: Positive = setting(2e-3, "Of Adam")
    batch_size: Several = setting(1024, "Steps in a gradient step")
    epochs: Count = setting(2, "Passes over each rollout")
    entropy: Amount = setting(0.03, "The weight of the entropy bonus")
    final_entropy: Amount | None = setting(0.0, "That it falls to by four fifths of the run")


@dataclass(frozen=True)
class PensieveA3c(Branched, A3c):
    steps: Count = setting(5_000_000, "To train for, summed over the copies")
    learning_rate: Positive = setting(2e-3, "Of Adam")
    copies: Copies = setting(128, "Of the environment, stepped together")
    workers: Annotated[int, Meta(ge=1, le=256)] = setting(
        2, "Threads, each with `copies` of its own"
    )
    entropy: Amount = setting(0.03, "The weight of the entropy bonus")
    final_entropy: Amount | None = setting(0.0, "That it falls to by four fifths of the run")


@dataclass(frozen=True)
class Auto(Parameters):
    steps: Count = setting(200_000, "To train for, summed over the copies and the two agents")
    threshold_steps: Count = setting(30_000, "Of `steps`, for DDPG, which learns first")
    hidden: Widths = setting((64, 64), "DDPG's layers. Published: 600 and 600")
    long_hidden: Annotated[int, Meta(ge=1, le=1000)] = setting(
        32, "The other's layer. Published: 300"
    )

    def __post_init__(self) -> None:
        if not self.hidden:
            raise InputError("auto: give hidden at least one layer.")


@dataclass(frozen=True)
class Trpo(WithCritic):
    rollout: Several = setting(128, "Steps of each copy between updates")
    trace: Fraction = setting(0.95, "λ of the generalised advantage")
    batch_size: Several = setting(256, "Steps in a gradient step of the critic")
    target_kl: Positive = setting(0.01, "The size of the trust region")


@dataclass(frozen=True)
class Reinforce(Neural):
    copies: Copies = setting(64, "Of the environment, stepped together")
    learning_rate: Positive = setting(1e-2, "Of Adam")
    siblings: Several = setting(
        8, "Copies that meet the same inputs, and are one another's baseline"
    )
    rollout: Count = setting(1000, "An episode is cut off after so many steps")
    entropy: Amount = setting(0.0, "The weight of the entropy bonus")
    imitate: str | None = setting(None, "A baseline to imitate first")
    imitation_steps: Count = setting(200_000, "Of `steps`, for that")

    def __post_init__(self) -> None:
        _require_families(self.copies, self.siblings)


def _require_families(copies: int, siblings: int) -> None:
    if copies % siblings:
        raise InputError("--param: make copies a multiple of siblings.")


@dataclass(frozen=True)
class Spear(Reinforce):
    steps: Count = setting(4_000_000, "To train for, summed over the copies")
    discount: Fraction = setting(1.0, "Of each later step's reward")
    learning_rate: Positive = setting(2e-3, "Of Adam")
    hidden: Widths = setting((256, 32, 32), "The policy's layers")
    activation: Literal["relu"] = setting("relu", "Between layers")
    normalize: bool = setting(False, "Must be false: the search takes observations as they are")
    imitate: str | None = setting("critical-path", "A baseline to imitate first, or none")
    imitation_steps: Count = setting(20_000, "Of `steps`, for that")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.normalize:
            raise InputError("spear: its search cannot normalize. Leave that false.")


@dataclass(frozen=True)
class LongFlows(Reinforce):
    copies: Copies = setting(16, "Of the environment, stepped together")
    discount: Fraction = setting(0.8, "Of each later step's reward")
    hidden: Widths = setting((32,), "The layers for one flow")
    activation: Literal["tanh", "relu", "elu"] = setting("relu", "Between layers")
    normalize: bool = setting(False, "Must be false: all flows share one scale")
    rollout: Count = setting(40, "An episode is cut off after so many steps")
    imitation_steps: Count = setting(3000, "Of `steps`, for that")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.normalize:
            raise InputError("long-flows: it cannot normalize. Leave that false.")


@dataclass(frozen=True)
class Decima(Parameters):
    steps: Count = setting(2_500_000, "To train for, summed over the copies")
    copies: Annotated[int, Meta(ge=2, le=1000)] = setting(8, "Episodes in an update")
    siblings: Several = setting(8, "Copies that meet the same jobs, and are one another's baseline")
    learning_rate: Positive = setting(1e-3, "Of Adam")
    anneal: bool = setting(True, "Lower the learning rate to a twentieth over the run")
    entropy: Amount = setting(0.0, "The weight of the entropy bonus. It falls to 0")
    first_episodes: Positive = setting(100.0, "Mean seconds after which an episode is cut off")
    last_episodes: Positive = setting(500.0, "The same, from half way on")
    foresight: Positive = setting(500.0, "Seconds over which a later cost counts for less by e")
    imitate: str | None = setting("weighted-fair", "A baseline to imitate first, or none")
    imitation_steps: Count = setting(200_000, "Of `steps`, for that")
    hidden: Widths = setting((16, 8), "The layers of each network of the embedding")
    embedding: Annotated[int, Meta(ge=1, le=1000)] = setting(8, "Its width")
    head: Widths = setting((32, 16, 8), "The layers that score stages, and those for limits")

    def __post_init__(self) -> None:
        _require_families(self.copies, self.siblings)


@dataclass(frozen=True)
class OffPolicy(Neural):
    steps: Count = setting(100_000, "To train for, summed over the copies")
    copies: Copies = setting(8, "Of the environment, stepped together")
    activation: Literal["tanh", "relu", "elu"] = setting("relu", "Between layers")
    batch_size: Several = setting(128, "Steps in a gradient step")
    buffer: Annotated[int, Meta(ge=1, le=10**8)] = setting(500_000, "Steps that are remembered")
    warmup: Whole = setting(2000, "Steps with random actions, before any update")
    steps_per_update: Count = setting(8, "Summed over the copies")
    lookahead: Count = setting(1, "Steps of real rewards in a target, before the critic's guess")
    reward_scale: Positive = setting(1.0, "Multiplies the rewards that it learns from")


@dataclass(frozen=True)
class Dqn(OffPolicy):
    target_period: Count = setting(1000, "Steps between copies to the target network")
    exploration: Fraction = setting(
        0.05, "The chance of a random action, once it has fallen from 1"
    )
    exploring_part: Annotated[float, Meta(gt=0, le=1)] = setting(
        0.2, "Of the run, in which it falls"
    )


@dataclass(frozen=True)
class GlobalTier(Neural):
    steps: Count = setting(200_000, "To train for, summed over the copies")
    copies: Copies = setting(32, "Of the environment, stepped together")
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


@dataclass(frozen=True)
class Continuous(OffPolicy):
    critic_hidden: Widths = setting((64, 64), "The critic's layers")
    tau: Fraction = setting(0.01, "How far an update moves the target networks")


@dataclass(frozen=True)
class Ddpg(Continuous):
    noise: Amount = setting(0.2, "The deviation of exploration, on a scale from -1 to 1")


@dataclass(frozen=True)
class Sac(Continuous):
    temperature: Positive = setting(0.2, "The weight of the entropy at the start")
    target_entropy: Finite | None = setting(
        None, "That it is tuned towards. Else -1 for each number"
    )
    entropy_fall: Amount = setting(0.0, "How far that target falls over the run")


@dataclass(frozen=True)
class Planning(Parameters):
    discount: Discount = setting(0.9, "Of each later step's reward")


@dataclass(frozen=True)
class TemporalDifference(Parameters):
    steps: Count = setting(2_000_000, "To train for")
    discount: Fraction = setting(0.9, "Of each later step's reward")
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = setting(1.0, "At an entry's first visit")
    decay: Fraction = setting(0.7, "At its n-th visit the rate is over n to this power")
    trace: Fraction = setting(0.0, "λ of the eligibility traces")
    exploration: Fraction = setting(0.3, "The chance of a random action at the start")
    final_exploration: Fraction = setting(0.01, "The same, from half way on")


@dataclass(frozen=True)
class Bandit(Parameters):
    copies: Copies = setting(1, "Choices in a round, before any of their rewards is known")
    discount: Fraction = setting(0.999, "Of what was learned, in each round")
    exploration: Amount = setting(1.0, "The weight of the confidence bound, in units of reward")
