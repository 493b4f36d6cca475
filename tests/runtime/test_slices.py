from functools import partial

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder import runtime
from cloudrudder.agents.contenders import TreeSearch, contender
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.task import Task
from cloudrudder.runtime import slices
from cloudrudder.studies.lattice import channel_error

SMALL_SPARK = {"batch": 2, "executors": 5}


def searched(threads):
    batch = Batch(task := Task.named("Mdp"), 4, threads=threads)
    batch.reset(range(4))
    contender(task, TreeSearch(simulations=20)).player(batch).play(1)
    return batch.choices


def tuned():
    return cr.evaluate("SparkScheduling", "weighted-fair", set=SMALL_SPARK, episodes=1).returns.mean


def learned():
    training = cr.train("SparkScheduling", steps=1, set=SMALL_SPARK, param={"imitate": "fair"})
    return cr.evaluate("SparkScheduling", training.policy, episodes=1).returns.mean


def planned():
    (env := gymnasium.make("cloudrudder/DagPacking-v0")).reset(seed=0)
    return env.unwrapped.baseline("tree-search")()


def scheduled():
    tasks = [{"name": f"t{i}", "duration": 1 + i % 7} for i in range(2000)]
    return cr.schedule({"tasks": tasks}, budget=0).makespan


@pytest.mark.parametrize(
    ("entry", "work"),
    [
        ("start_runs", lambda: cr.examples.two_backends().simulate(requests=10**6).latency.p95),
        ("advance_hall", lambda: cr.room(seconds=1).temperature),
        ("write_actions", planned),
        ("schedule_greedily", scheduled),
        ("play_batch", partial(searched, threads=1)),
        ("play_batch", partial(searched, threads=2)),
        ("create_player", tuned),
        ("graph_gradient", learned),
        ("solve_reference_flow", partial(channel_error, 8, 1.0)),
    ],
)
def test_long_work_returns_to_python_on_its_way_and_gives_the_same(entry, work, monkeypatch):
    whole, pauses = work(), []

    def counted(name, *arrays, owner=None, report=None):
        return slices.call_in_slices(
            name, *arrays, owner=owner, report=lambda *_: pauses.append(name)
        )

    monkeypatch.setattr(slices, "_SECONDS_PER_SLICE", 0.0)
    monkeypatch.setattr(runtime, "call_in_slices", counted)
    assert np.array_equal(work(), whole)
    assert pauses.count(entry) > 10


def test_interrupted_work_goes_no_further(monkeypatch):
    batch = Batch(task := Task.named("Mdp"), 1, horizon=10**9)
    player = contender(task, "random").player(batch)

    def interrupt(*_):
        if batch.totals[0, 1] > 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(slices, "_SECONDS_PER_SLICE", 0.0)
    plan = np.array([player.number, 10**6])
    with pytest.raises(KeyboardInterrupt):
        runtime.call_in_slices("play_batch", plan, owner=batch.handle, report=interrupt)
    taken = batch.totals[0, 1]
    player.play(5)
    assert batch.totals[0, 1] == taken + 5 < 100
