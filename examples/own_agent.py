"""An agent of your own: evolution strategies in NumPy, which choose a video's bitrates.

Each copy of the vector environment plays one perturbed policy. The agent trains on a range of
settings, and its three seeds are scored against the baselines.

Run: python examples/own_agent.py
It writes own_agent.png, and prints:

    VideoStreaming: 300 episodes, ...
    buffer-based  1  31.6  25.7 to 37.4
    bola          1  43.7  39.2 to 48.3  +12.2  +10.1 to +14.3
    robust-mpc    1  46.8  41.5 to 52.1  +15.2  +13.2 to +17.2
    evolved       3  ...
"""

import gymnasium
import matplotlib.pyplot as plt
import numpy as np

import cloudrudder as cr
from cloudrudder.plots import style

PAIRS, VIDEOS, ROUNDS, HIDDEN, NOISE, RATE = 32, 6, 120, 8, 0.1, 0.02
envs = gymnasium.make_vec(
    "cloudrudder/VideoStreaming-v0", 2 * PAIRS * VIDEOS, missing_chance={"between": [0, 0.1]}
)
INPUTS, OPTIONS = envs.single_observation_space.shape[0] + 1, envs.single_action_space.n


def choose(weights, seen, action_mask):
    """The bitrate nearest to the network's output. Each argument has a row for each policy."""
    first, second = np.split(weights, [INPUTS * HIDDEN], axis=1)
    inputs = np.concatenate([np.log1p(seen), np.ones_like(seen[..., :1])], axis=-1)
    hidden = np.tanh(inputs @ first.reshape(-1, INPUTS, HIDDEN))
    distances = np.abs(np.arange(OPTIONS) - 1 - 2 * hidden @ second[..., None])
    return np.where(action_mask, distances, np.inf).argmin(axis=-1).ravel()


def play(population, seeds):
    """Each policy's mean return, on the same videos."""
    seen, info = envs.reset(seed=np.tile(seeds, len(population)))
    returns, over, shape = 0, False, (len(population), VIDEOS, -1)
    while not np.all(over):
        actions = choose(population, seen.reshape(shape), info["action_mask"].reshape(shape))
        seen, rewards, over, _, info = envs.step(actions)
        returns += rewards
    return returns.reshape(-1, VIDEOS).mean(axis=1)


def train(seed):
    random = np.random.default_rng(seed)
    weights, momentum, curve = random.normal(0, 0.1, (INPUTS + 1) * HIDDEN), 0, []
    for _ in range(ROUNDS):
        noise = random.normal(size=(PAIRS, len(weights)))
        noise = np.vstack([noise, -noise])
        returns = play(weights + NOISE * noise, random.integers(2**32, size=VIDEOS))
        ranks = returns.argsort().argsort() / len(returns) - 0.5
        momentum = 0.8 * momentum + ranks @ noise / len(ranks) / NOISE
        weights = weights + RATE * momentum
        curve.append(np.median(returns))
    return lambda seen, action_mask: choose(weights[None], seen[None], action_mask), curve


policies, curves = zip(*map(train, range(3)), strict=True)
rivals = {name: name for name in ("buffer-based", "bola", "robust-mpc")}
print(cr.evaluate("VideoStreaming", rivals | {"evolved": policies}, episodes=300))

with style():
    figure, axes = plt.subplots(figsize=(7, 3.6))
    axes.plot(np.transpose(curves), linewidth=1)
    axes.set(title="Median return of the population, by seed", xlabel="round", ylim=(-100, 120))
    figure.savefig("own_agent.png")
