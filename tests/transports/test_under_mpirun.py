"""Whole programs under mpirun: the examples, and how a job starts and ends."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from tests.support.places import NO_GPU, NO_OPENCL, needs_cuda
from tests.support.processes import ROOT, launch, mpirun, python, run_on_two


@needs_cuda
def test_an_mpi_that_moves_device_memory_need_not_reduce_it():
    """Open MPI's builds for ROCm come without these components."""
    program = """
import cupy
ones = cupy.ones(1000)
import transports
from mpi4py import MPI
comm = transports.wrap(MPI.COMM_WORLD)
comm.Allreduce(ones * (comm.rank + 1), total := cupy.zeros(1000))
print("right", bool((total == 3).all()))
"""
    assert mpirun(2, "-c", program, OMPI_MCA_coll="^cuda,accelerator").count("right True") == 2


@pytest.mark.parametrize("failure", ["sys.exit(3)", "1 / 0"])
def test_a_rank_that_fails_ends_a_connected_job(failure):
    program = f"""
import sys, tests.support.places, transports
from mpi4py import MPI
comm = transports.connect(MPI.COMM_WORLD)
comm.Barrier() if comm.rank else {failure}
"""
    assert launch(2, "-c", program, MPIRUN_TIME_LIMIT="30").returncode not in (0, 124)


@pytest.mark.example
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_halo_example(ranks):
    output = mpirun(ranks, "examples/halo_exchange.py", "--size", "24", "--steps", "3")
    assert "matches the serial run" in output


@pytest.mark.example
@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize(
    "example",
    [
        "blocks",
        "cubed_sphere",
        "fft_transpose",
        "molecular_dynamics",
        "particles",
        "shallow_water",
        "sparse_cg",
    ],
)
def test_other_examples(example, ranks):
    assert "matches the serial run" in mpirun(ranks, f"examples/{example}.py")


@pytest.mark.example
def test_checkpoint_example(tmp_path):
    output = mpirun(4, "examples/checkpoint.py", "--file", str(path := tmp_path / "field.npy"))
    assert "written on 4 rank(s) and read on 3: the field matches" in output
    assert np.array_equal(np.load(path), np.arange(50 * 47 * 32).reshape(50, 47, 32) + 0.5)


@pytest.mark.example
@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize(
    ("example", "absence"),
    [
        *((example, None) for example in ("copy_anywhere", "pin_existing")),
        *((example, NO_GPU) for example in ("texture_feedback", "peer_buffer", "device_ring")),
        ("mirror", NO_GPU and NO_OPENCL),
    ],
)
def test_memory_examples(example, absence, ranks):
    path = f"examples/{example}.py"
    alone = partial(subprocess.check_output, cwd=ROOT, env=os.environ, text=True)
    output = mpirun(ranks, path) if ranks else alone([sys.executable, path])
    assert ("needs a GPU" if absence else "intact") in output


@pytest.mark.example
def test_custom_memcpy_example():
    assert "arrived, after 16 transfers" in mpirun(2, "examples/custom_memcpy.py")


@pytest.mark.parametrize(
    ("make", "end"), [("wrap", "pass"), ("connect", "pass"), ("connect", "MPI.Finalize()")]
)
def test_a_program_may_end_with_a_freed_send(make, end):
    program = f"""
import time, numpy, transports
from mpi4py import MPI
comm = transports.{make}(MPI.COMM_WORLD)
column = numpy.arange(2e7)[::2]
if comm.rank == 0:
    comm.Isend(column, 1).Free()
    comm.Barrier()
else:
    received = numpy.empty(len(column))
    comm.Barrier()
    time.sleep(0.2)
    comm.Recv(received, 0)
    print("intact", numpy.array_equal(received, column))
{end}
"""
    assert "intact True" in run_on_two(program)


def test_objects_that_outlive_the_modules_end_quietly():
    program = """
import numpy, transports
from mpi4py import MPI
comm, u = transports.connect(MPI.COMM_WORLD), numpy.ones((9, 2))
request, plan = comm.Recv_init(u[:, 0], 0), comm.Exchange_init([(u[:, 0], 0)], [(u[:, 1], 0)])
numpy.linalg.keeps_these_globals = lambda: None
"""
    job = launch(1, "-c", program)
    assert job.returncode == 0 and "Error" not in job.stderr


def test_the_package_may_be_imported_before_mpi_starts():
    program = """
import mpi4py, numpy
mpi4py.rc.initialize = False
import transports
from mpi4py import MPI
MPI.Init()
comm, u = transports.wrap(MPI.COMM_WORLD), numpy.ones((4, 3))
comm.Allreduce(MPI.IN_PLACE, [u, MPI.DOUBLE])
comm.Exchange_init([(u[:, 0], 1 - comm.rank)], [(u[:, 1], 1 - comm.rank)], op="sum")()
win = transports.wrap(MPI.Win.Allocate(32, 8, comm=comm))
win.Fence(), win.Put(u[:, 1], 1 - comm.rank), win.Fence()
print(numpy.frombuffer(win.tomemory()).tolist())
win.Free(), MPI.Finalize()
"""
    assert run_on_two(program).count("[4.0, 4.0, 4.0, 4.0]") == 2


def test_a_preloaded_profiler_sees_the_calls_that_skip_mpi4py(tmp_path):
    (tmp_path / "profiler.c").write_text("""
#include <stdio.h>
int MPI_Allreduce(void) { return puts("profiled") < 0; }
""")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-oprofiler.so", "profiler.c"], cwd=tmp_path, check=True
    )
    program = """
import numpy, transports
from mpi4py import MPI
transports.wrap(MPI.COMM_WORLD).Allreduce(numpy.ones(4), numpy.ones(4))
"""
    assert "profiled" in python(program, LD_PRELOAD=str(tmp_path / "profiler.so"))
