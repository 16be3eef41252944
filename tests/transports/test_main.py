"""`python -m transports` runs programs that know only mpi4py, and checks the routes."""

import os
import re
import subprocess
import sys

import pytest

from convertor.awareness import is_gpu_aware
from tests.support.places import NO_GPU, NO_OPENCL
from tests.support.processes import ROOT, launch, mpirun

PROGRAM = """
import copy, pickle, sys
import mpi4py
mpi4py.rc.initialize = False
import numpy as np
from convertor.awareness import is_gpu_aware
from tests.support.places import get, put
from mpi4py import MPI
from mpi4py.MPI import COMM_WORLD as comm, Request
from mpi4py.util import pkl5
MPI.Init()
place, path, peer = *sys.argv[1:], 1 - comm.rank
u = put(np.full((3, 4), comm.rank + 1.0), place)

requests = [comm.Irecv(u[:, 0], peer), comm.Isend(u[:, 1], peer), comm.isend("word", peer, 1)]
assert all(isinstance(each, Request) for each in [*requests, MPI.REQUEST_NULL])
assert Request.waitall([*requests, comm.irecv(source=peer, tag=1)])[-1] == "word"
Request.Wait(comm.Iallreduce(MPI.IN_PLACE, u[:, 1]))
requests = [comm.Recv_init(u[:, 2], peer), comm.Send_init(np.arange(3.0), peer)]
MPI.Prequest.Startall(requests)
while Request.Waitsome(requests) is not None:
    pass
assert get(u)[2].tolist() == [peer + 1, 3, 2, comm.rank + 1]
send = comm.Isend(u[:, 3], comm.rank)
MPI.Message.Probe(comm, comm.rank).Recv(u[:, 0]), send.Wait()
assert get(u)[0, 0] == comm.rank + 1

fortran = np.arange(6.0).reshape(2, 3).T
MPI.COMM_SELF.Dup().Sendrecv(fortran, 0, recvbuf=(flat := np.zeros(6)))
assert flat.tolist() == [0, 1, 2, 3, 4, 5]

win = MPI.Win.Allocate(24, 8, comm=comm)
win.Fence(), win.Put(u[:, 2], peer), win.Fence()
assert np.frombuffer(win.tomemory()).tolist() == [0, 1, 2]
win.Free()
file = MPI.File.Open(comm, path, MPI.MODE_CREATE | MPI.MODE_WRONLY)
file.Write_at_all(24 * comm.rank, u[:, 3]), file.Close(), comm.Barrier()
assert np.fromfile(path).tolist() == [1, 1, 1, 2, 2, 2] and isinstance(MPI.FILE_NULL, MPI.File)

assert pkl5.Intracomm(comm).irecv and pkl5.Intracomm(comm).allgather(peer) == [1, 0]
for each in comm, MPI.COMM_SELF:
    assert pickle.loads(stored := pickle.dumps(each)) == copy.deepcopy(each) == each
    assert b"mpi4py.MPI:COMM_" in stored  # and not by way of a module that has the original
MPI.Finalize()
print(f"{__name__} is done")
"""
DEVICE = "device" if not NO_GPU else "opencl" if not NO_OPENCL else "host"


@pytest.mark.parametrize(("as_module", "place"), [(False, DEVICE), (True, "host")])
def test_an_unedited_program(tmp_path, as_module, place):
    (path := tmp_path / "solver.py").write_text(PROGRAM)
    program = ["-m", "solver"] if as_module else [str(path)]
    arguments = "-m", "transports", *program, place, str(tmp_path / "data")
    assert mpirun(2, *arguments, PYTHONPATH=f".:{tmp_path}").count("__main__ is done") == 2


def test_an_object_that_is_too_long_for_irecv_overwrites_nothing():
    program = """
import pytest
from mpi4py import MPI
comm, memory = MPI.COMM_WORLD, memoryview(bytearray(1 << 20))
receive, send = comm.irecv(memory[:32768], 1 - comm.rank), comm.isend(b"x" * 500_000, 1 - comm.rank)
with pytest.raises(MPI.Exception, match="(?i)truncate"):
    receive.wait()
send.wait()
print("intact", not any(memory[32768:]))
"""
    assert mpirun(2, "-m", "transports", "-c", program).count("intact True") == 2


@pytest.mark.parametrize("first", ["mpi4py.MPI", "transports", "mpi4py.util.pkl5"])
def test_the_program_starts_mpi(first):
    program = f"""
import importlib.util, sys, mpi4py, numpy
importlib.util.find_spec("{first}")
assert "mpi4py.MPI" not in sys.modules
import tests.support.places  # takes the GPU
mpi4py.rc.thread_level = "funneled"
import {first}
from mpi4py import MPI
import transports
assert MPI.Query_thread() == MPI.THREAD_FUNNELED
comm, u = transports.connect(MPI.COMM_WORLD), numpy.ones((4, 3))
MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, u[:, 0])
transports.halo(comm.Create_cart([2], [True]), u)()
MPI.Request.Waitall([comm.Irecv(u[:, 1]), comm.Isend(u[:, 0], 1 - comm.rank)])
print(u[0].tolist())
"""
    assert mpirun(2, "-m", "transports", "-c", program).count("[2.0, 2.0, 1.0]") == 2


@pytest.mark.parametrize(("option", "has_started"), [("-m", False), ("-um", True)])
def test_a_program_is_wrapped_whether_or_not_mpi_has_started(option, has_started):
    program = """
import sys
print("mpi4py.MPI" in sys.modules)
from mpi4py import MPI
print(MPI.COMM_WORLD.Exchange_init([], []).explain())
"""
    command = sys.executable, option, "transports", "-c", program
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ, text=True, timeout=60)
    assert f"{has_started}\nnothing to exchange" in output


def test_the_exit_status_is_the_programs():
    assert launch(1, "-m", "transports", "-c", "raise SystemExit(3)").returncode == 3
    assert "usage: python -m transports" in launch(1, "-m", "transports").stdout


def test_check_tries_each_route_and_says_why_not():
    output = mpirun(3, "-m", "transports", "check", CONVERTOR_SAME_NODE="0")
    assert len(re.findall(r"rank \d: .*, CPUs \d", output)) == 3
    for route in "plan: local", "wrap", "plan: shared", "plan: mpi":
        assert re.search(rf"host +{route} +ok +[\d.]+ us +[\d.]+ GB/s", output)
    assert re.search("connect: shared +closed: CONVERTOR_SAME_NODE is 0", output)
    assert "Between nodes: not tried, since no rank is on another node" in output
    assert "to the next, in host memory: ok" in output


def test_check_fails_on_wrong_bytes():
    program = """
import sys, convertor
from transports import check
from tests.support.outside import Plain

class Lossy(Plain):
    name, priority = "lossy", 1000
    def copy(self, *arguments):
        pass

convertor.memcpy.register(Lossy)
sys.exit(check.main())
"""
    result = launch(1, "-c", program)
    assert result.returncode == 1 and "WRONG BYTES" in result.stdout


@pytest.mark.parametrize("setting", ["THREADS=abc", "MEMCPY=hots", "FORCE_HIP=yes"])
def test_check_names_a_bad_setting(setting):
    name, value = setting.split("=")
    # Without a GPU, which a bad setting may deny it, Open MPI cannot use its CUDA transport.
    variables = {f"CONVERTOR_{name}": value, "OMPI_MCA_btl": "^smcuda"}
    result = launch(2, "-m", "transports", "check", **variables)
    assert result.returncode == 2 and repr(value) in result.stdout
    assert "Traceback" not in result.stderr


@pytest.mark.skipif(not (NO_GPU or is_gpu_aware("cuda")), reason="this MPI would crash")
def test_check_may_be_told_that_mpi_reads_the_device():
    output = mpirun(2, "-m", "transports", "check", "--gpu-aware")
    assert "in host memory: ok" in output and (NO_GPU or "wrap: GPU-aware" in output)


def test_check_takes_no_other_arguments():
    result = launch(1, "-m", "transports", "check", "all")
    assert result.returncode == 2 and "usage:" in result.stdout
