"""Seconds per million requests, against Ciw, LINE's LDES and a loop for this one network.

Ours includes its percentiles.
"""

import importlib.util
import math
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from subprocess import PIPE

from benchmarks.simulator_peers import our_model, run_ciw, run_line
from benchmarks.timing import Row, asked
from cloudrudder.runtime.bridges import ready_julia

_ROUNDS = 5
_DISCIPLINES, _LOOP = ("ps", "fcfs"), "the hard-wired loop"
_OUR_REQUESTS = 4_000_000
Simulate = Callable[[int, int], tuple[float, float]]


def _timed(simulate: Simulate, requests: int, seed: int) -> tuple[float, float]:
    began = time.perf_counter()
    count, mean = simulate(requests, seed)
    return 1e6 * (time.perf_counter() - began) / count, mean


def serve() -> None:
    """Julia's threads are fixed when it starts, so each count has a process, which this is."""
    models = {discipline: our_model(discipline) for discipline in _DISCIPLINES}
    for seed, line in enumerate(sys.stdin):

        def ours(requests: int, seed: int, discipline: str = line.strip()) -> tuple[float, float]:
            result = models[discipline].simulate(requests=requests, seed=seed)
            return result.requests, result.latency.mean if result.latency else math.inf

        print(*_timed(ours, _OUR_REQUESTS, seed), flush=True)


def run() -> list[Row]:
    peers: dict[tuple[str, str], tuple[Simulate, int]] = {("Ciw", "fcfs"): (run_ciw, 20_000)}
    if importlib.util.find_spec("line_solver"):
        peers |= {("LINE", kind): (partial(run_line, kind), 500_000) for kind in _DISCIPLINES}
    else:
        print("LINE is left out. For it: pip install line-solver", file=sys.stderr)
    results: dict[object, list[tuple[float, float]]] = defaultdict(list)
    with ExitStack() as stack, redirect_stdout(sys.stderr):

        def started(command: list[str], threads: int) -> "subprocess.Popen[str]":
            environment = os.environ | {"JULIA_NUM_THREADS": str(threads)}
            return stack.enter_context(
                subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True)
            )

        server = [sys.executable, "-c", "from benchmarks.simulate import serve; serve()"]
        ours = {threads: started(server, threads) for threads in (1, 2)}
        script = Path(__file__).with_name("hard_wired.jl")
        loop = started([ready_julia().executable, "--startup-file=no", str(script)], 1)
        for seed in range(1 + _ROUNDS):
            for kind in _DISCIPLINES:
                for threads, child in ours.items():
                    results[threads, kind].append(asked(child, kind))
                seconds, mean = asked(loop, f"{kind} {_OUR_REQUESTS} {seed}")
                results[_LOOP, kind].append((1e6 * seconds / _OUR_REQUESTS, mean))
            for name, (simulate, requests) in peers.items():
                results[name].append(_timed(simulate, requests, seed))

    # The first round only warms up.
    seconds = {key: statistics.median(s for s, _ in own[1:]) for key, own in results.items()}
    means = [statistics.mean(mean for _, mean in own) for own in results.values()]
    if max(means) > 1.05 * min(means):
        raise RuntimeError(f"the simulators disagree on the mean latency: {means}")
    unit = "s per million requests"
    return [
        Row(f"{kind}, one thread, vs {peer}", seconds[1, kind], seconds[peer, kind], unit)
        for peer, kind in [*((_LOOP, kind) for kind in _DISCIPLINES), *peers]
    ] + [
        Row(f"{kind}, two threads, vs one", seconds[2, kind], seconds[1, kind], unit)
        for kind in _DISCIPLINES
    ]
