"""Seconds per million requests, against Ciw and LINE's LDES. Ours includes its percentiles."""

import importlib.util
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import partial

from benchmarks.simulator_peers import our_model, run_ciw, run_line
from benchmarks.timing import Row

_ROUNDS = 5
_OUR_REQUESTS = 4_000_000
Simulate = Callable[[int, int], tuple[float, float]]


def _timed(simulate: Simulate, requests: int, seed: int) -> tuple[float, float]:
    began = time.perf_counter()
    count, mean = simulate(requests, seed)
    return 1e6 * (time.perf_counter() - began) / count, mean


def serve() -> None:
    """Julia's threads are fixed when it starts, so each count has a process, which this is."""
    models = {discipline: our_model(discipline) for discipline in ("fcfs", "ps")}
    for seed, line in enumerate(sys.stdin):

        def ours(requests: int, seed: int, discipline: str = line.strip()) -> tuple[float, float]:
            result = models[discipline].simulate(requests=requests, seed=seed)
            return result.requests, result.latency.mean if result.latency else math.inf

        print(*_timed(ours, _OUR_REQUESTS, seed), flush=True)


def run() -> list[Row]:
    peers: dict[tuple[str, str], tuple[Simulate, int]] = {("Ciw", "fcfs"): (run_ciw, 20_000)}
    if importlib.util.find_spec("line_solver"):
        peers |= {("LINE", kind): (partial(run_line, kind), 500_000) for kind in ("ps", "fcfs")}
    else:
        print("LINE is left out. For it: pip install line-solver", file=sys.stderr)
    results: dict[object, list[tuple[float, float]]] = {}
    with ExitStack() as stack, redirect_stdout(sys.stderr):
        children = {
            threads: stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", "from benchmarks.simulate import serve; serve()"],
                    env=os.environ | {"JULIA_NUM_THREADS": str(threads)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for threads in (1, 2)
        }
        for seed in range(1 + _ROUNDS):
            for key in ((1, "fcfs"), (1, "ps"), (2, "fcfs")):
                child = children[key[0]]
                assert child.stdout
                print(key[1], file=child.stdin, flush=True)
                seconds, mean = map(float, child.stdout.readline().split())
                results.setdefault(key, []).append((seconds, mean))
            for name, (simulate, requests) in peers.items():
                results.setdefault(name, []).append(_timed(simulate, requests, seed))

    # The first round only warms up.
    seconds = {key: statistics.median(s for s, _ in own[1:]) for key, own in results.items()}
    means = [statistics.mean(mean for _, mean in own) for own in results.values()]
    if max(means) > 1.05 * min(means):
        raise RuntimeError(f"the simulators disagree on the mean latency: {means}")
    unit = "s per million requests"
    rows = [
        Row(f"{kind}, one thread, vs {peer}", seconds[1, kind], seconds[peer, kind], unit)
        for peer, kind in peers
    ]
    return [*rows, Row("fcfs, two threads, vs one", seconds[2, "fcfs"], seconds[1, "fcfs"], unit)]
