"""Whole answers from the demo's recording, against the released commit. It needs git's history."""

import os
import statistics
import subprocess
import sys
import tarfile
import time
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path

from benchmarks.timing import Row, asked
from cloudrudder.runtime.bridges import ready_julia
from cloudrudder.runtime.cache import cache_folder
from cloudrudder.testbed.recording import RECORDING

RELEASED = "3f4d3f0"
_ROUNDS = 9
_WORKER = [sys.executable, str(Path(__file__).with_name("released_worker.py")), str(RECORDING)]
_JOBS = {
    "simulate": "simulating 2 million requests",
    "predict": "ten predictions",
    "optimize": "reading, fitting and optimising",
}


def _released_environment() -> dict[str, str]:
    """It has a cache of its own, so that the two do not compile over each other."""
    folder, checkout = cache_folder() / f"commit-{RELEASED}", Path(__file__).parents[1]
    if not folder.exists():
        archive = subprocess.check_output(
            ["git", "archive", RELEASED, "pysrc", "julia"], cwd=checkout
        )
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return os.environ | {
        "PYTHONPATH": str(folder / "pysrc"),
        "CLOUDRUDDER_CACHE": str(folder / "cache"),
        "CLOUDRUDDER_JULIA": ready_julia().executable,
    }


def _whole_process(environment: dict[str, str]) -> tuple[float, float]:
    began = time.perf_counter()
    output = subprocess.check_output(_WORKER, env=environment, input="optimize\n", text=True)
    return time.perf_counter() - began, float(output.split()[1])


def _row(name: str, turns: list[list[tuple[float, float]]]) -> Row:
    """Each turn has the seconds and the p95 of each version. The first only warms up."""
    seconds, p95 = (
        [statistics.median(turn[version][column] for turn in turns[1:]) for version in (0, 1)]
        for column in (0, 1)
    )
    if max(p95) > 1.05 * min(p95):
        raise RuntimeError(f"{name}: the versions disagree on the p95: {p95}")
    return Row(f"{name}, vs {RELEASED}", *seconds)


def run() -> list[Row]:
    environments, rounds, rows = [dict(os.environ), _released_environment()], range(1 + _ROUNDS), []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    for threads, jobs in {1: ["simulate", "predict"], 2: ["predict", "optimize"]}.items():
        with ExitStack() as stack:
            workers = [
                stack.enter_context(
                    subprocess.Popen(
                        _WORKER, env=one | {"JULIA_NUM_THREADS": str(threads)}, **pipes
                    )
                )
                for one in environments
            ]
            for job in jobs:
                turns = [[asked(worker, job) for worker in workers] for _ in rounds]
                rows.append(_row(f"{_JOBS[job]}, threads: {threads}", turns))
    turns = [[_whole_process(one) for one in environments] for _ in rounds]
    return [*rows, _row("the same in a new process", turns)]
