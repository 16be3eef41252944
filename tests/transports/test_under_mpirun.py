"""Runs the tests in `ranks/` on several ranks. A hang fails at the time limit."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 240


def mpirun(ranks, *arguments):
    command = [sys.executable, str(ROOT / "scripts/mpirun.py"), str(ranks), *arguments]
    # MPI in this process has put variables into the C environment that would confuse a new job.
    # `os.environ` is from before that.
    environment = os.environ | {"MPIRUN_TIME_LIMIT": str(TIME_LIMIT)}
    # Some of Open MPI's warnings hold stray bytes.
    job = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, errors="replace")
    assert job.returncode == 0, f"{shlex.join(command)}\n{job.stdout}\n{job.stderr}"
    return job.stdout


def run_on_two(program):
    return mpirun(2, "-c", f"import tests.places  # takes the GPU before MPI starts\n{program}")


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks(ranks):
    options = ["-x", "-q", "--color=no", "-p", "no:cacheprovider", "-o", "python_files=on_*.py"]
    output = mpirun(ranks, "-m", "pytest", *options, "tests/transports/ranks")
    assert output.count(" passed") == ranks


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_halo_example(ranks):
    output = mpirun(ranks, "examples/halo_exchange.py", "--size", "24", "--steps", "3")
    assert "matches the serial run" in output


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("example", ["fft_transpose", "particles"])
def test_other_examples(example, ranks):
    assert "matches the serial run" in mpirun(ranks, f"examples/{example}.py")


def test_custom_memcpy_example():
    assert "arrived, after 16 transfers" in mpirun(2, "examples/custom_memcpy.py")


def test_a_program_may_end_with_a_freed_send():
    program = """
import numpy, transports
from mpi4py import MPI
comm = transports.wrap(MPI.COMM_WORLD)
column = numpy.arange(2e7)[::2]
if comm.rank == 0:
    comm.Isend(column, 1).Free()
    comm.Barrier()
else:
    received = numpy.empty(len(column))
    comm.Recv(received, 0)
    comm.Barrier()
    print("intact", numpy.array_equal(received, column))
"""
    assert "intact True" in run_on_two(program)
