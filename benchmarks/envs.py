"""Steps a second through Gymnasium's interface, on one thread, observations and resets included.

`ONLY=TEXT` in the environment keeps the cases whose label has that text.
"""

import os
import statistics
import time

import gymnasium

import cloudrudder as cr
from benchmarks.timing import Row, timings
from cloudrudder.agents.contenders import contender
from cloudrudder.agents.shipped import pretrained_file
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.task import Task

_COPIES, _ROUNDS = 256, 5
_STEPS_OF_SEVERAL_EPISODES = 600
_CASES = {
    "Autoscaling": ("Autoscaling", {}, "threshold"),
    "LoadBalancing by request, 10 servers": ("LoadBalancing", {"decide": "request"}, "power-of-2"),
    "LoadBalancing by weights": ("LoadBalancing", {"balancer": "round-robin"}, "round-robin"),
    "DataCenter": ("DataCenter", {}, "tuned"),
    "DataCenterCFD by racks": ("DataCenterCFD", {"observe": "racks", "horizon": 1200}, "b22"),
    "ResourcePacking, compact": ("ResourcePacking", {}, "sjf"),
    "ResourcePacking, image": ("ResourcePacking", {"observe": "image"}, "sjf"),
    "DagPacking": ("DagPacking", {}, "critical-path"),
    "SparkScheduling, 50 executors": ("SparkScheduling", {}, "fair"),
    "PacketRouting": ("PacketRouting", {}, "q-routing"),
    "VideoStreaming": ("VideoStreaming", {}, "bola"),
    "SessionRouting, 100 views a step": ("SessionRouting", {"horizon": 100}, "pytheas"),
    "VmTuning": ("VmTuning", {}, "thresholds"),
    "DevicePower": ("DevicePower", {"duration": 150}, "adaptive-dpm"),
    "ClusterPower": ("ClusterPower", {}, "best-fit"),
    "ClusterPower, with the local tier": ("ClusterPower", {"local": "learned"}, "best-fit"),
}
_SMALL_BATCH, _TURNS = 32, 9
_IN_BOTH_SIZES = ("LoadBalancing by request, 10 servers", "SparkScheduling, 50 executors")
_PLAYED_IN_JULIA = {
    "PacketRouting, Q-routing in Julia": ("PacketRouting", {}, "q-routing", 16, "hops/s"),
    "FlowScheduling, 32 hosts, web search": (
        "FlowScheduling",
        {"horizon": 100},
        "given",
        2,
        "flows/s",
    ),
    "FlowScheduling, 32 hosts, data mining": (
        "FlowScheduling",
        {"sizes": "data-mining", "horizon": 600},
        "given",
        2,
        "flows/s",
    ),
}


def _play(env, actions, seed: int = 0) -> list:
    """A vector starts its next episodes by itself."""
    env.reset(seed=seed)
    is_single, played = not hasattr(env, "num_envs"), []
    for action in actions:
        _, _, terminated, *_ = env.step(action)
        played.append(action)
        if is_single and terminated:
            env.reset()
    return played


def _steps_per_second(env, baseline: str, steps: int) -> float:
    """It replays a sensible policy's actions: random ones would make other queues."""
    act = env.unwrapped.baseline(baseline)
    actions = _play(env, (act() for _ in range(steps)))
    seconds = statistics.median(timings(lambda _: _play(env, actions), range(_ROUNDS)))
    return steps * getattr(env, "num_envs", 1) / seconds


def _size_rows(label: str, large, small, baseline: str, steps: int) -> list[Row]:
    """CPU time for the same episodes, which the small batch plays in several goes."""
    act = large.unwrapped.baseline(baseline)
    actions = _play(large, (act() for _ in range(steps)))
    goes = {
        first: [one[first : first + _SMALL_BATCH] for one in actions]
        for first in range(0, _COPIES, _SMALL_BATCH)
    }

    def microseconds(env, goes: dict[int, list]) -> float:
        began = time.process_time()
        for seed, own in goes.items():
            _play(env, own, seed)
        return 1e6 * (time.process_time() - began) / (steps * _COPIES)

    turns = [(microseconds(large, {0: actions}), microseconds(small, goes)) for _ in range(_TURNS)]
    name = f"{label}, a step in a batch of {_COPIES}"
    ours, peer = map(statistics.median, zip(*turns, strict=True))
    multiple = statistics.median(one / other for one, other in turns)
    return [
        Row(f"{name}, against one of {_SMALL_BATCH}", ours, peer, unit="µs"),
        Row(f"{name}, as a multiple of that in one of {_SMALL_BATCH}", multiple, unit="times"),
    ]


def _events_per_second(name: str, settings: dict, baseline: str, copies: int) -> float:
    """Flows where there are any, and else steps. Whole episodes, with the policy's own time."""
    task = Task.named(name, settings)
    player = contender(task, baseline).player(batch := Batch(task, copies, threads=1))

    def play(_) -> None:
        batch.reset(range(copies))
        player.play(task.outline.horizon)

    seconds = statistics.median(timings(play, range(_ROUNDS)))
    return batch.metrics().get("flows", batch.outcomes[:, 1]).sum() / seconds


def _decima_decisions() -> list[Row]:
    """From Python, over an episode of 20 jobs and 50 executors."""
    policy = cr.load_policy(pretrained_file(Task.named("SparkScheduling")))
    env, situations, over = gymnasium.make(policy.env_id), [], False
    seen, info = env.reset(seed=0)
    while not over:
        situations.append((seen, info["action_mask"]))
        seen, _, over, _, info = env.step(policy(*situations[-1]))
    seconds = timings(lambda one: policy(*one), situations)
    return [
        Row("A decision of Decima, median", statistics.median(seconds)),
        Row("A decision of Decima, 99th percentile", statistics.quantiles(seconds, n=100)[-1]),
    ]


def run() -> list[Row]:
    rows, wanted = [], os.environ.get("ONLY", "")
    for label, (name, settings, baseline) in _CASES.items():
        if wanted not in label:
            continue
        identifier, terminates = f"cloudrudder/{name}-v0", Task.named(name).system.terminates
        batch = gymnasium.make_vec(identifier, num_envs=_COPIES, threads=1, **settings)
        steps = _STEPS_OF_SEVERAL_EPISODES if terminates else batch.horizon
        for env, form in (
            (batch, f"a batch of {_COPIES}"),
            (gymnasium.make(identifier, **settings), "a single Env"),
        ):
            rows.append(
                Row(f"{label}, {form}", _steps_per_second(env, baseline, steps), unit="steps/s")
            )
        if label in _IN_BOTH_SIZES:
            small = gymnasium.make_vec(identifier, num_envs=_SMALL_BATCH, threads=1, **settings)
            rows += _size_rows(label, batch, small, baseline, steps)
    for label, (*case, unit) in _PLAYED_IN_JULIA.items():
        if wanted in label:
            rows.append(Row(label, _events_per_second(*case), unit=unit))
    return rows + (_decima_decisions() if wanted in "SparkScheduling" else [])
