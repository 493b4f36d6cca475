"""Whole episodes, with what happened in them."""

import numpy as np

from cloudrudder.agents.contenders import contender
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.task import Task


def played(name, settings, policy, episodes=4, seed=0, **param):
    """For each episode its details, with its return and its metrics."""
    task = Task.named(name, settings)
    own = contender(task, policy, param)
    batch = Batch(task.changed(own.settings), episodes)
    batch.reset(seed + np.arange(episodes))
    player = own.player(batch)
    while not batch.totals[:, 3].all():
        player.play(100)
    figures = batch.metrics() | {"return": batch.outcomes[:, 0]}
    return [
        batch.details(copy) | {key: column[copy] for key, column in figures.items()}
        for copy in range(episodes)
    ]


def random_job(random, size, name="job", most=3):
    """As a file has it, with the tasks in no order."""
    tasks = [
        {
            "name": f"t{k}",
            "duration": int(random.integers(1, 9)),
            "count": int(random.integers(1, most + 1)),
            "demand": {
                "cpu": int(random.integers(1, 9)),
                "memory": int(random.integers(0, 11)) / 10,
            },
            "parents": [f"t{j}" for j in range(k) if random.random() < 1.5 / size],
        }
        for k in range(size)
    ]
    return {"name": name, "tasks": [tasks[k] for k in random.permutation(size)]}
