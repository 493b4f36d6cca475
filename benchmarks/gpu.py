"""The Triton back end against the card's memory, and a room against the clock, with no Julia."""

import statistics

import torch

import cloudrudder as cr
from benchmarks.timing import Row, median_seconds
from cloudrudder.airflow.backends import start_solver
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.room_file import read_room
from cloudrudder.airflow.solver import SLOTS

_FINE_CELL = 0.015
"""It gives the default room 30 million cells, which is 3 GB and far more than any cache holds."""
_STEP_BYTES = 2 * SLOTS * 4
"""A step reads and writes each population of each cell of air."""
_COPY_BYTES, _COPIES = 2**30, 100


def _copy_bandwidth() -> float:
    """Bytes read and written in a second."""
    source = torch.rand(_COPY_BYTES // 4, device="cuda")
    target = torch.empty_like(source)

    def copy() -> None:
        for _ in range(_COPIES):
            target.copy_(source)
        torch.cuda.synchronize()

    return 2 * _COPY_BYTES * _COPIES / median_seconds(copy, 5)


def _update_rate() -> float:
    """Cells of air a second, with all that a simulated second takes: openings, servers and fans."""
    room = read_room()
    mesh = cut(room, _FINE_CELL)
    solver = start_solver(room, mesh, "triton", None)
    return int((~mesh.solid).sum()) / mesh.time_step / median_seconds(solver.advance, 3)


def run() -> list[Row]:
    speed = statistics.median(cr.room(backend="triton").speed for _ in range(5))
    rate, bandwidth, card = _update_rate(), _copy_bandwidth(), torch.cuda.get_device_name()
    moving = f"thermal step, vs copying its bytes at {bandwidth / 1e9:,.0f} GB/s"
    return [
        Row(f"thermal step, {card}", rate / 1e9, unit="billion cells a second"),
        Row(moving, 1e12 / rate, 1e12 * _STEP_BYTES / bandwidth, "ps a cell"),
        Row("the default room", speed, unit="times real time"),
    ]
