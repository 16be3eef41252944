"""Runs the tests in `ranks/` on several ranks. A hang fails at the time limit."""

import os
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.places import NO_GPU, NO_OPENCL

ROOT = Path(__file__).parents[2]
TIME_LIMIT = 280
PYTEST = ["-m", "pytest", "-xq", "--color=no", "-pno:cacheprovider", "-opython_files=on_*.py"]


def launch(ranks, *arguments, **variables):
    command = [sys.executable, str(ROOT / "scripts/mpirun.py"), str(ranks), *arguments]
    # MPI in this process has put variables into the C environment that would confuse a new job.
    # `os.environ` is from before that.
    environment = os.environ | {"MPIRUN_TIME_LIMIT": str(TIME_LIMIT)} | variables
    # Some of Open MPI's warnings hold stray bytes.
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, errors="replace")


def mpirun(ranks, *arguments, **variables):
    job = launch(ranks, *arguments, **variables)
    assert job.returncode == 0, f"{shlex.join(job.args)}\n{job.stdout}\n{job.stderr}"
    return job.stdout


def run_on_two(program):
    return mpirun(2, "-c", f"import tests.places  # takes the GPU before MPI starts\n{program}")


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks(ranks):
    assert mpirun(ranks, *PYTEST, "tests/transports/ranks").count(" passed") == ranks


def test_the_path_between_nodes_over_tcp():
    tcp = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    tcp |= {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}
    tcp |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    tcp |= {"FI_TCP_MAX_SAVED": "4096"}  # as the manual advises
    tests = ["tests/transports/ranks/on_connected.py", "-k", "apart and not opencl"]
    assert mpirun(2, *PYTEST, *tests, **tcp).count(" passed") == 2


@pytest.mark.parametrize("failure", ["sys.exit(3)", "1 / 0"])
def test_a_rank_that_fails_ends_a_connected_job(failure):
    program = f"""
import sys, tests.places, transports
from mpi4py import MPI
comm = transports.connect(MPI.COMM_WORLD)
comm.Barrier() if comm.rank else {failure}
"""
    assert launch(2, "-c", program, MPIRUN_TIME_LIMIT="30").returncode not in (0, 124)


def test_a_rank_that_dies_leaves_no_shared_file():
    program = """
import os, signal, numpy, tests.places, transports
from mpi4py import MPI
MPI.COMM_WORLD.Barrier()
mpis_own = set(open("/proc/self/maps"))
comm = transports.connect(MPI.COMM_WORLD)
column = numpy.zeros(10**7)[::2]
if comm.rank == 0:
    send = comm.Isend(column, 1)
    print(comm.explain(column, 1), *set(open("/proc/self/maps")) - mpis_own, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
comm.Recv(column, 0)
"""
    job = launch(2, "-c", program)
    assert job.returncode not in (0, 124)
    assert "protocol shared" in job.stdout
    shared = re.findall(r" rw-s .* (/\S+)", job.stdout)
    assert shared and not [name for name in shared if Path(name).is_file()]


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_halo_example(ranks):
    output = mpirun(ranks, "examples/halo_exchange.py", "--size", "24", "--steps", "3")
    assert "matches the serial run" in output


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("example", ["fft_transpose", "particles"])
def test_other_examples(example, ranks):
    assert "matches the serial run" in mpirun(ranks, f"examples/{example}.py")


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
