"""The back end for GPUs: on one if there is any, and else under Triton's interpreter.

On a GPU the rooms are far larger. Only the tests with Julia in their names need it.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.airflow.mesh import Mesh
from cloudrudder.airflow.room_file import THESIS
from cloudrudder.airflow.triton_tables import VELOCITIES, tables_of
from tests.airflow.conftest import SMALL

_WITHOUT_JULIA = """
import sys, cloudrudder
from cloudrudder.airflow import running
from cloudrudder.cli import main
running._write = lambda *_: ()
try:
    main(sys.argv[1:])
finally:
    assert cloudrudder.runtime.calls._runtime.bridge is None
"""
_RESUMING = """
import sys, cloudrudder as cr
from cloudrudder.airflow import running
running._write = lambda *_: ()

file, cell, seconds, folder = sys.argv[1:]
shared = {"cell": float(cell), "backend": "triton"}
cr.room(file, seconds=int(seconds) // 2, output=folder, **shared)
resumed = cr.room(file, seconds=int(seconds), output=folder, resume=True, **shared)
whole = cr.room(file, seconds=int(seconds), **shared)
assert whole.velocity.any()
assert resumed.velocity.tobytes() == whole.velocity.tobytes()
assert resumed.temperature.tobytes() == whole.temperature.tobytes()
assert resumed.to_frame().equals(whole.to_frame())
"""
_ON_SOLID_GROUND = """
import dataclasses, sys, numpy as np, pytest, torch
from cloudrudder import InputError
from cloudrudder.airflow.backends import start_solver
from cloudrudder.airflow.mesh import cut
from cloudrudder.airflow.room_file import read_room

def fields_after_a_second(mesh):
    solver = start_solver(room, mesh, "triton", None)
    solver.advance()
    return solver.fields()

room, has_gpu = read_room(sys.argv[1]), torch.cuda.is_available()
mesh, cells = cut(room), min(1e8, torch.cuda.mem_get_info()[0] / 160) if has_gpu else 1000
columns, rows, _ = mesh.solid.shape
layers = int(cells / ((columns + 2) * (rows + 2)))
solid = np.pad(mesh.solid, [(0, 0), (0, 0), (layers, 0)], constant_values=True)
raised = dataclasses.replace(mesh, solid=solid, cells=mesh.cells + layers * columns * rows)
assert np.array_equal(fields_after_a_second(raised)[:, :, layers:], fields_after_a_second(mesh))
if has_gpu:
    torch.cuda.mem_get_info = lambda: (torch.cuda.max_memory_reserved(), None)
    with pytest.raises(InputError, match="of memory, and the GPU has"):
        start_solver(room, raised, "triton", None)
"""
_COMPILING = """
import triton
from triton.backends.compiler import GPUTarget
from cloudrudder.airflow import triton_kernels as kernels

for kernel, types, constants in [
    (kernels.update_cells, "*fp32 *i32 *i32 i32 i32 i32 i32 fp32 fp32 fp32 fp32", (0, 128)),
    (kernels.update_cells, "*fp32 *i32 *i32 i32 i64 i32 i32 fp32 fp32 fp32 fp32", (1, 128)),
    (kernels.take_moments, "*fp32 *i32 *fp32 *fp32 i32", (5, 128)),
    (kernels.pass_through_devices, "*fp32 i32 *i64 *i64" + " *fp64" * 5 + " i32 fp32", (128, 1)),
    (kernels.apply_links, "*fp32 *i64 *fp64 *i64 *i64 *fp64 *fp64 *i32 i32 i32", (4, 128)),
]:
    kinds = types.split() + ["constexpr"] * len(constants)
    signature = dict(zip(kernel.arg_names, kinds, strict=True))
    fixed = dict(zip(kernel.arg_names[-len(constants):], constants))
    source = triton.compiler.ASTSource(kernel, signature, fixed)
    print(len(triton.compile(source, GPUTarget("cuda", 80, 32)).asm["cubin"]))
"""


@pytest.fixture
def has_gpu(require):
    require("triton")
    import torch

    return torch.cuda.is_available()


@pytest.fixture
def run(has_gpu, tmp_path):
    def call(code, *arguments, interpret=not has_gpu):
        variables = {"TRITON_INTERPRET": str(int(interpret)), "TRITON_HOME": str(tmp_path)}
        # NVIDIA's containers set this, and PyTorch's matrix products then keep three digits.
        variables["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = "1"
        command = [sys.executable, "-c", code, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    return call


@pytest.fixture
def few_steps(edited):
    """The small room with a quarter of its steps, since the interpreter is slow."""
    return edited("[racks]", "time_step = 0.06\n[racks]")


def assert_agree(found, expected):
    assert np.abs(found.temperature - expected.temperature).max() < 1e-4
    assert np.abs(found.velocity - expected.velocity).max() < 1e-5
    assert found.to_frame().to_numpy() == pytest.approx(expected.to_frame().to_numpy(), rel=1e-6)
    assert found.removed == pytest.approx(expected.removed, rel=1e-5)


def test_it_takes_over_from_julia_and_hands_back_with_the_same_result(
    run, tmp_path, checkpoint_only
):
    cr.room(SMALL, seconds=20, output=tmp_path)
    flags = "--backend triton --seconds 22 --resume -o"
    done = run(_WITHOUT_JULIA, "room", SMALL, *flags.split(), tmp_path)
    assert done.returncode == 0, done.stderr
    mixed = cr.room(SMALL, seconds=23, output=tmp_path, resume=True)
    assert_agree(mixed, cr.room(SMALL, seconds=23))


def test_a_run_from_still_air_agrees_with_julia(run, has_gpu, few_steps, tmp_path, checkpoint_only):
    room, seconds = (THESIS, 5) if has_gpu else (few_steps, 3)
    flags = f"--backend triton --seconds {seconds} -o"
    done = run(_WITHOUT_JULIA, "room", room, *flags.split(), tmp_path / "out")
    assert done.returncode == 0, done.stderr
    found = cr.room(room, output=tmp_path / "out", resume=True)
    assert_agree(found, cr.room(room, seconds=seconds))


def test_it_stops_where_and_when_julia_does(run, edited, tmp_path):
    room = edited(
        "load = 250", "load = 1e6", "[racks]", "smagorinsky = 0\ntime_step = 0.06\n[racks]"
    )
    done = run(_WITHOUT_JULIA, "room", room, "--backend", "triton", "-o", tmp_path / "out")
    with pytest.raises(cr.CloudRudderError, match=r"diverged after 0\.") as failure:
        cr.room(room)
    assert str(failure.value) in done.stderr
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)


def test_a_resumed_run_repeats_an_unbroken_one_to_the_last_bit(run, has_gpu, few_steps, tmp_path):
    room, cell, seconds = (THESIS, 0.05, 10) if has_gpu else (few_steps, 0.3, 2)
    done = run(_RESUMING, room, cell, seconds, tmp_path / "out")
    assert done.returncode == 0, done.stderr


def test_a_room_at_the_far_end_of_a_large_lattice_is_the_same_if_it_fits(run, few_steps):
    """On a GPU, the places of its populations are beyond 2^31."""
    done = run(_ON_SOLID_GROUND, few_steps)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("seed", range(5))
def test_no_two_links_race_for_a_slot_even_where_every_wall_is_open(seed):
    solid = np.random.default_rng(seed).random((7, 6, 5)) < 0.15 * (seed + 1)
    walled = np.pad(solid, 1, constant_values=True)
    behind = [np.roll(walled, normal, (0, 1, 2))[1:-1, 1:-1, 1:-1] for normal in VELOCITIES[1:7]]
    normals, cells = np.nonzero([(one & ~solid).ravel(order="F") for one in behind])
    mesh = Mesh(solid, 0.1, 1, 20, 0.1, 0 * cells, cells, normals, np.ones(len(cells)))
    tables = tables_of(mesh, 128)
    assert len(set(tables.near)) == len(set(tables.far)) == len(tables.weights) >= 2 * len(cells)


def test_the_kernels_compile_for_a_gpu(run):
    done = run(_COMPILING, interpret=False)
    assert [int(size) > 1000 for size in done.stdout.split()] == [True] * 5, done.stderr


def test_without_a_gpu_it_says_so(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = run(_WITHOUT_JULIA, "room", "--backend", "triton", "-o", tmp_path, interpret=False)
    assert "found no GPU" in done.stderr
    assert "Traceback" not in done.stderr
