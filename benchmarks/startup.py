"""Whole processes: imports, first compiles into an empty cache, then warm commands."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from benchmarks.inputs import FACEDETECT_FIELDS, FACEDETECT_GROUP, facedetect_window
from benchmarks.timing import Row
from cloudrudder.envs.registry import find_system
from cloudrudder.envs.table import BUILT_IN
from cloudrudder.runtime.bridges import ready_julia

_CLOUDRUDDER = ["-m", "cloudrudder"]
_FIRST_STEP = """
import sys, gymnasium, cloudrudder
env = gymnasium.make(f"cloudrudder/{sys.argv[1]}-v0")
env.reset(seed=0)
env.step(env.action_space.sample())
"""


def _measure(arguments: list[str], environment: Mapping[str, str]) -> tuple[float, float]:
    """The seconds and the peak megabytes of one run of Python."""
    began = time.perf_counter()
    command = [sys.executable, *arguments]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise RuntimeError(f"{' '.join(command)} failed")
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def import_rows(rounds: int = 21) -> list[Row]:
    """The processes take turns, so that a change in the machine's load meets them all."""
    processes = {
        "import gymnasium": ["-c", "import gymnasium"],
        "import cloudrudder": ["-c", "import cloudrudder"],
        "cloudrudder --help": [*_CLOUDRUDDER, "--help"],
    }
    turns = [[_measure(one, os.environ)[0] for one in processes.values()] for _ in range(rounds)]
    peer, *ours = map(statistics.median, zip(*turns, strict=True))
    rows = []
    for name, seconds in zip(list(processes)[1:], ours, strict=True):
        rows.append(Row(f"{name}, against import gymnasium", seconds, peer))
        rows.append(Row(f"{name}, as a multiple of import gymnasium", seconds / peer, unit="times"))
    return rows


def first_step_rows(environment: Mapping[str, str], core_seconds: float) -> list[Row]:
    """An environment of each family, from a cache that has only the core."""
    depot, rows = Path(environment["CLOUDRUDDER_CACHE"], "depot"), []
    only_core = shutil.copytree(depot, depot.with_name("only-core"))
    for name in {find_system(name).family: name for name in BUILT_IN}.values():
        seconds = _measure(["-c", _FIRST_STEP, name], environment)[0]
        label, multiple = f"first step of {name}", seconds / core_seconds
        rows.append(Row(f"{label}, against the first compile", seconds, core_seconds))
        rows.append(Row(f"{label}, as a multiple of the first compile", multiple, unit="times"))
        shutil.rmtree(depot)
        shutil.copytree(only_core, depot)
    return rows


def run() -> list[Row]:
    rows = import_rows()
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
        core_seconds = _measure([*_CLOUDRUDDER, "setup"], environment)[0]
        rows.append(Row("first compile, no peer", core_seconds))
        rows += first_step_rows(environment, core_seconds)
        for name, arguments in commands.items():
            seconds, megabytes = zip(
                *(_measure([*_CLOUDRUDDER, *arguments], environment) for _ in range(5)), strict=True
            )
            rows.append(Row(f"{name}, no peer", statistics.median(seconds)))
            rows.append(Row(f"{name}, peak memory, no peer", max(megabytes), unit="MB"))
    return rows
