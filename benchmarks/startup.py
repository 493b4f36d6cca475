"""Whole processes: the first compile into an empty cache, then warm commands."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.inputs import FACEDETECT_FIELDS, FACEDETECT_GROUP, facedetect_window
from benchmarks.timing import Row
from cloudrudder.runtime.bridges import ready_julia


def _measure(arguments: list[str], environment: dict[str, str]) -> tuple[float, float]:
    """The seconds and the peak megabytes of one command."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "cloudrudder", *arguments]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise RuntimeError(f"{' '.join(command)} failed")
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def run() -> list[Row]:
    commands = {"demo": ["demo"]}
    if window := facedetect_window():
        flags = [f"--field={ours}={theirs}" for ours, theirs in FACEDETECT_FIELDS.items()]
        flags += [f"--group={name}={members}" for name, members in FACEDETECT_GROUP.items()]
        flags += ["--slo=p95=550ms", "--cost=backend-v1=3", "--cost=backend-v2=1"]
        commands["optimize on the thesis's logs"] = ["optimize", str(window), *flags]
    with tempfile.TemporaryDirectory() as cache:
        environment = {
            **os.environ,
            "CLOUDRUDDER_CACHE": cache,
            "CLOUDRUDDER_JULIA": ready_julia().executable,
        }
        rows = [Row("first compile, no peer", _measure(["setup"], environment)[0])]
        for name, arguments in commands.items():
            seconds, megabytes = zip(
                *(_measure(arguments, environment) for _ in range(5)), strict=True
            )
            rows.append(Row(f"{name}, no peer", statistics.median(seconds)))
            rows.append(Row(f"{name}, peak memory, no peer", max(megabytes), unit="MB"))
    return rows
