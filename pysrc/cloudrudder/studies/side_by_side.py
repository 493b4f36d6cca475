"""Jobs in processes of their own, one on each core. They and their results are pickled on pipes.

It is not multiprocessing, which would run a caller's unguarded script again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from cloudrudder.agents.table import AGENTS
from cloudrudder.agents.train import Training, complete, new_run, train
from cloudrudder.envs.task import Task
from cloudrudder.errors import CloudRudderError

T = TypeVar("T")


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    if len(jobs) == 1:  # a process takes seconds to start
        return [jobs[0]()]
    children: list[subprocess.Popen[bytes]] = []

    def work(job: Callable[[], T]) -> T:
        variables = os.environ | {"JULIA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        child = subprocess.Popen([sys.executable, "-m", __name__], env=variables, **pipes)
        children.append(child)
        reply, _ = child.communicate(pickle.dumps(job))
        if child.returncode:
            raise CloudRudderError("One of the study's runs failed, as it says above.")
        result: T = pickle.loads(reply)
        return result

    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        return list(threads.map(work, jobs))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for child in children:
            child.kill()


def train_each(
    env: str, agent: str, runs: Iterable[Mapping[str, Any]], **shared: Any
) -> list[Training]:
    """Each run has keywords for `train`, over the shared ones."""
    AGENTS[agent].require()
    Task.named(env).system.load()  # compiles once, before the children would each try
    return side_by_side([partial(train, env, **{"agent": agent, **shared, **own}) for own in runs])


@dataclass(frozen=True)
class Watched:
    training: Training
    details: list[dict[str, Any]]
    """Of the first copy, at each point of the curve."""


def watch_each(env: str, agent: str, runs: Iterable[Mapping[str, Any]]) -> list[Watched]:
    """Each run has a `seed` and a `param`, and may have a `set` and policies `beside` it online."""
    AGENTS[agent].require()
    Task.named(env).system.load()
    return side_by_side([partial(_watched, env, agent, own) for own in runs])


def _watched(env: str, agent: str, own: Mapping[str, Any]) -> Watched:
    online = (dict[int, Any](), None, own["beside"]) if "beside" in own else None
    run = new_run(Task.named(env, own.get("set")), agent, own["param"], own["seed"], online)
    details = []
    complete(run, on_point=lambda _: details.append(run.learner.batch.details(0)))
    return Watched(Training(run.policy(), tuple(run.curve), ()), details)


def by_seed(first: int, count: int, **shared: Any) -> list[dict[str, Any]]:
    """Runs for `train_each`."""
    return [shared | {"seed": seed} for seed in range(first, first + count)]


if __name__ == "__main__":
    try:
        outcome = pickle.load(sys.stdin.buffer)()
    except (CloudRudderError, KeyboardInterrupt) as error:
        sys.exit(str(error))
    pickle.dump(outcome, sys.stdout.buffer)
