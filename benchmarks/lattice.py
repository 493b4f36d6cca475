"""The lattice's steps against lbmpy's and the memory's speed, and a room against the clock."""

import importlib.util
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import cloudrudder as cr
from benchmarks.timing import Row, timings
from cloudrudder import runtime
from cloudrudder.julia.values import encode
from cloudrudder.runtime.package import AIRFLOW

_SIDE, _PAIRS, _ROUNDS = 128, 5, 9
_FLOW = {"viscosity": 0.04}
_THERMAL = _FLOW | {"diffusivity": 0.05, "smagorinsky": 0.1, "buoyancy": 1e-5}
_THERMAL_BYTES = 2 * 26 * 4
"""A step reads and writes each of a cell's populations."""

Work = Callable[[int], object]


def _ours(solid: np.ndarray, fluid: dict[str, float], threads: int) -> Work:
    lattice = runtime.Handle("create_lattice", encode([solid, fluid]))
    return lambda pairs: lattice.call("advance_lattice", np.array([pairs, threads]))


def _streaming(pool: ThreadPoolExecutor, threads: int) -> Work:
    """Reads and writes the bytes of a thermal step, in place, and computes next to nothing."""
    parts = np.ones((threads, _SIDE**3 * _THERMAL_BYTES // 8 // threads), np.float32)

    def passes(part: np.ndarray, pairs: int) -> None:
        for _ in range(2 * pairs):
            np.multiply(part, 1, out=part)

    return lambda pairs: list(pool.map(partial(passes, pairs=pairs), parts))


def _cell_times(works: dict[str, Work]) -> dict[str, float]:
    """Nanoseconds for a cell and step. In turns, so that a drift in speed treats all alike."""
    rounds = [[timings(one, [_PAIRS])[0] for one in works.values()] for _ in range(_ROUNDS + 1)]
    medians = map(statistics.median, zip(*rounds[1:], strict=True))
    return {
        name: 1e9 * seconds / (2 * _PAIRS * _SIDE**3)
        for name, seconds in zip(works, medians, strict=True)
    }


def _peers(threads: int) -> dict[str, Work]:
    if not importlib.util.find_spec("lbmpy"):
        print("lbmpy is not installed: pip install -e '.[bench]'", file=sys.stderr)
        return {}
    from benchmarks.lbmpy_peer import PATTERNS, compile_peer

    return {pattern: compile_peer(_SIDE, pattern, threads) for pattern in PATTERNS}


def _rows(threads: int) -> Iterator[Row]:
    box, label = np.zeros((_SIDE,) * 3, bool), f"{threads} thread{'s' * (threads > 1)}"
    times = _cell_times({"ours": _ours(box, _FLOW, threads)} | _peers(threads))
    own, best = times.pop("ours"), min(times, key=times.__getitem__, default=None)
    yield Row(f"D3Q19 step, {label}, vs lbmpy's best ({best})", own, times.get(best), "ns a cell")
    with ThreadPoolExecutor(threads) as pool:
        works = {"ours": _ours(box, _THERMAL, threads), "memory": _streaming(pool, threads)}
        own, limit = _cell_times(works).values()
    name = f"thermal step, {label}, vs moving its bytes at {_THERMAL_BYTES / limit:.3g} GB/s"
    yield Row(name, own, limit, "ns a cell")
    speed = statistics.median(cr.room(seconds=30, threads=threads).speed for _ in range(3))
    yield Row(f"the default room, {label}", speed, unit="times real time")


def run() -> list[Row]:
    runtime.load_package(AIRFLOW)
    return [row for threads in (1, 2)[: runtime.thread_count()] for row in _rows(threads)]
