"""Fits a small network to a baseline's actions: choices by likelihood, numbers by squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from cloudrudder.agents.contenders import contender
from cloudrudder.agents.learners.native_layers import Shape, joined, parted
from cloudrudder.agents.network import ACTIVATIONS, Array
from cloudrudder.agents.seeds import TRAINING, first_seed
from cloudrudder.arrays import Floats
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.task import Task
from cloudrudder.errors import InputError

_MOST_STEPS, _ROWS, _ITERATIONS = 2000, 20_000, 1000
_COPIES, _FEWEST_LOOKS = (128, 1024), 8
"""Many episodes teach more than many moments of one."""
_DECAY = 1e-4
"""Without it the scores of a rule that never hesitates would grow without end."""
_PRECISION = 100
"""The weight of a number's squared error, against a choice's logarithm."""
_SLOPES = {
    "tanh": lambda y: 1 - y**2,
    "relu": lambda y: y > 0,
    "elu": lambda y: np.minimum(y + 1, 1),
}


@dataclass(frozen=True)
class Lessons:
    inputs: Array
    """By step, item and input."""
    masks: Array
    choices: Array
    """Among all options, from 0."""
    numbers: Array
    """From -1 to 1."""


def imitated(
    shape: Shape, layers: list[Floats], activation: str, task: Task, teacher: str, seed: int
) -> Floats:
    """All weights as one list."""
    from scipy.optimize import minimize

    lessons = _watched(shape, task, teacher, seed)

    def judged(weights: Floats) -> tuple[float, Floats]:
        return loss(shape, parted(weights, layers), activation, lessons)

    options: Any = {"maxiter": _ITERATIONS}
    found = minimize(judged, joined(layers), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x)


def _watched(shape: Shape, task: Task, teacher: str, seed: int) -> Lessons:
    rule, action = contender(task, teacher), task.outline.action
    if task.viewed(rule.settings).outline != task.outline or task.outline.observation.counts:
        raise InputError(
            f"imitate: {teacher} needs other settings, or the observation is no list of numbers. "
            "Name another baseline, or none."
        )
    items = len(shape.items[0].seen) if shape.items[0] else 1
    copies = int(np.clip(_ROWS // (items * _FEWEST_LOOKS), *_COPIES))
    batch = Batch(task.viewed(rule.settings), copies, AutoresetMode.SAME_STEP)
    batch.reset(first_seed(seed, TRAINING) - 1 - np.arange(copies))
    player, (middle, reach), seen = rule.player(batch), action.extent, []
    times = max(_ROWS // (items * copies), _FEWEST_LOOKS)
    # Closer together at first, where a system is least like its later self.
    steps = np.linspace(0, 1, times) ** 2 * max(min(task.outline.horizon, _MOST_STEPS) - times, 0)
    for gap in np.diff(steps.astype(int), prepend=0).tolist():
        player.play(gap)
        player.act()
        inputs = [
            own.columns(row[None])[0] if (own := shape.items[variant - 1]) else row[None]
            for row, variant in zip(batch.seen(), batch.variants, strict=True)
        ]
        choices = batch.choices - 1 + np.cumsum([0, *action.counts])[:-1]
        seen.append((inputs, batch.masks.copy(), choices, (batch.values - middle) / reach))
        batch.step()
    return Lessons(*map(np.concatenate, zip(*seen, strict=True)))


def loss(
    shape: Shape, layers: Sequence[Floats], activation: str, lessons: Lessons
) -> tuple[float, Floats]:
    """With its gradient by all weights."""
    steps, items, _ = lessons.inputs.shape
    signals = [lessons.inputs.reshape(steps * items, -1)]
    for number, layer in enumerate(layers, 1):
        sums = signals[-1] @ layer[:, :-1].T + layer[:, -1]
        signals.append(ACTIVATIONS[activation](sums) if number < len(layers) else sums)
    last = signals.pop().reshape(steps, items, -1)
    with_mean = np.concatenate([last, last.mean(axis=1, keepdims=True)], axis=1)
    total, by_output = _misses(shape, with_mean[:, shape.owners, shape.rows], lessons)
    (by_row := np.zeros_like(with_mean))[:, shape.owners, shape.rows] = by_output
    slopes = (by_row[:, :-1] + by_row[:, -1:] / items).reshape(steps * items, -1)
    gradients = list[Floats]()
    for layer, signal in zip(reversed(layers), reversed(signals), strict=True):
        gradients.insert(0, np.column_stack([slopes.T @ signal, slopes.sum(axis=0)]))
        if len(gradients) < len(layers):
            slopes = slopes @ layer[:, :-1] * _SLOPES[activation](signal)
    weights = joined(layers)
    return total / steps + _DECAY * weights @ weights, joined(
        gradients
    ) / steps + 2 * _DECAY * weights


def _misses(shape: Shape, outputs: Floats, lessons: Lessons) -> tuple[float, Floats]:
    """Summed over the steps, and their slopes by the outputs."""
    from scipy.special import log_softmax

    counts, slopes = shape.outline.action.counts, np.zeros_like(outputs)
    total, steps = 0.0, np.arange(len(outputs))
    for head, end in enumerate(np.cumsum(counts)):
        own = slice(end - counts[head], end)
        scores = np.where(lessons.masks[:, own], outputs[:, own], -np.inf)
        chances = log_softmax(scores, axis=1)
        total -= chances[steps, lessons.choices[:, head] - own.start].sum()
        slopes[:, own] = np.exp(chances)
        slopes[steps, lessons.choices[:, head]] -= 1
    errors = outputs[:, sum(counts) :] - lessons.numbers
    # Numbers are clipped, so going beyond a bound that the teacher is at is no miss.
    errors *= (np.abs(lessons.numbers) < 1) | (errors * lessons.numbers < 0)
    slopes[:, sum(counts) :] = 2 * _PRECISION * errors
    return total + _PRECISION * float((errors**2).sum()), slopes
