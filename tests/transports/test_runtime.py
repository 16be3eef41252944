"""What plans and `connect` share: their memory, their waits, and their end."""

import os
import subprocess
import sys

import pytest

from tests.support.places import needs_cuda
from tests.support.processes import ROOT, launch, mpirun

PRELUDE = """
import atexit, gc, os, resource, sys, threading, time, tests.support.places
from tests.transports.ranks.on_plans import *
from tests.transports.ranks.on_connected import arrived, pair, protocol
plain = MPI.COMM_WORLD
"""


def run(program, ranks=2, before="", **variables):
    """Each rank must come to its end."""
    whole = f"{before}\n{PRELUDE}{program}\nprint('at the end', flush=True)"
    output = mpirun(ranks, "-c", whole, MPIRUN_TIME_LIMIT="90", **variables)
    assert output.count("at the end") == ranks
    return output


def test_a_forked_child_leaves_its_parents_messages_and_plans_alone():
    run("""
garbage = [transports.connect(plain), ring(field(RANK)), ring(field(RANK), via="mpi")]
garbage.append(garbage)
plan = ring(u := field(RANK))
gc.disable()
del garbage
if RANK == 0:
    if (child := os.fork()) == 0:
        time.sleep(0.3)
        del plan
        gc.collect()
        convertor.copy(u[1:], u[:-1]), pending.sweep(thorough=True), atexit._run_exitfuncs()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert [plain.recv(source=1)[0] for _ in range(5)] == [*range(5)]
    time.sleep(0.1)
else:
    for number in range(5):
        plain.send((number, bytes(3000)), 0)
plan()
assert has_arrived(u)
""")


@pytest.mark.parametrize("via", [None, "mpi"])
def test_a_plan_that_cannot_fit_is_refused_before_it_takes_memory(via):
    run(f"""
from transports.node.room import available_bytes
length = plain.bcast(available_bytes()) // 8  # NumPy would promise so much
for peer in 1 - RANK, RANK:
    piece = np.lib.stride_tricks.as_strided(np.zeros(1), [length], [0])
    with pytest.raises(MemoryError, match="there is room for"):
        world().Exchange_init([(piece, peer)], [(piece, peer)], op="sum", via={via!r})
assert committed() < 1 << 20
ring(u := field(RANK))()
assert has_arrived(u)
""")


@pytest.mark.parametrize("place", ["host", pytest.param("device", marks=needs_cuda)])
def test_thousands_of_plans_take_few_mappings(place):
    run(f"""
def count():
    return np.array([len(open("/proc/self/maps").readlines()), len(os.listdir("/proc/self/fd"))])

ring(u := put(field(RANK), {place!r}))()
before, plans = count(), [ring(u) for _ in range(5000)]
mappings, descriptors = count() - before
assert mappings <= 100 and descriptors <= 8, (mappings, descriptors)
assert "mpi" not in plans[-1].explain()
u[:, 0] = 0
plans[-1]()
assert has_arrived(u)
""")


def test_steps_give_back_what_has_been_idle():
    run("""
import tracemalloc
tracemalloc.start()
plan, comm, array = ring(field(RANK)), transports.connect(plain), pair()
comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
large = field(RANK, (1 << 21, 3))
plans = [ring(eighth) for eighth in np.split(large, 8)]  # each is too small for a ring
world().Sendrecv(large[:, 1], NEXT, recvbuf=large[:, 0], source=PREVIOUS)
del large, array, plans
assert plain.allreduce(committed()) > 32 << 20 and tracemalloc.get_traced_memory()[0] > 32 << 20
time.sleep(pending.IDLE_SECONDS + 1)
plan(), plain.Barrier(), plan()
assert committed() < 1 << 20 and tracemalloc.get_traced_memory()[0] < 2 << 20
assert open("/proc/self/maps").read().count("memfd:convertor") == 3  # two arenas and a chunk
""")


def test_a_plan_works_in_a_handler_that_was_registered_before_the_import():
    first = """
import atexit, time

@atexit.register
def checkpoint():
    time.sleep(0.2 * RANK)
    plan()
    comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
    print("arrived", has_arrived(u), arrived(array), protocol(comm, array[:, 0]))
"""
    program = "plan, comm, array = ring(u := field(RANK)), transports.connect(plain), pair()"
    assert run(program, before=first).count("arrived True True shared") == 2


@pytest.mark.parametrize("end", ["pass", "MPI.Finalize()"])
def test_a_wait_for_a_rank_that_has_ended_raises(end):
    run(f"""
plan = ring(field(RANK))
if RANK:
    with pytest.raises(MPI.Exception, match="too early"):
        plan()
{end}
plan.Free()
""")


@pytest.mark.parametrize("end", ["pass", "plan.Free()", "MPI.Finalize()"])
def test_a_peer_finishes_the_step_of_a_rank_that_has_started_it_and_ended(end):
    run(f"""
plan = ring(u := field(RANK, (1 << 19, 3)), via="mpi")
if RANK:
    time.sleep(0.2), plan()
    assert (u[:, 0] == field(0, u.shape)[:, 1]).all()
else:
    plan.Start()
{end}
""")


def test_a_rank_that_has_ended_warns_of_a_slow_peer_and_goes_on_waiting():
    program = """
import warnings
from transports.node import pending
pending.WARNING_SECONDS = 0
warnings.showwarning = lambda message, *_: print(message, flush=True)
plan = ring(u := field(RANK, (1 << 19, 3)), via="mpi")
if RANK:
    time.sleep(0.5), print("came", flush=True), time.sleep(0.1), plan()
    assert (u[:, 0] == field(0, u.shape)[:, 1]).all()
else:
    plan.Start(), MPI.Finalize(), print("left")
"""
    output = mpirun(2, "-c", PRELUDE + program)
    assert output.index("still waiting") < output.index("came") < output.index("left")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
@pytest.mark.parametrize("crowded", ["no", "by the launcher", "by binding"])
def test_a_wait_yields_only_where_ranks_outnumber_cores(crowded):
    cpus = sorted(os.sched_getaffinity(0))
    ranks = len(cpus) + 1 if crowded == "by the launcher" else 2
    if ranks > 5:
        pytest.skip("it would take too many ranks")
    program = f"""
from transports.node import waiting
if {crowded == "by binding"}:
    os.sched_setaffinity(0, {cpus[:1]})
assert waiting.is_yielding() == {crowded == "by the launcher"}
ring(field(RANK))()
assert waiting.is_yielding() == {crowded != "no"}
"""
    run(program, ranks)


def test_private_communicators_are_freed_once_all_their_ranks_have_done():
    run("""
from transports.node.context import Context, retirement

def new_context():
    comm = transports.wrap(plain.Dup())
    plan, private = ring(field(RANK), comm), Context.of(comm).comm
    comm.Free()
    return plan, private

plan, private = new_context()
kept, plan = [plan] * RANK, None
new_context()
assert private
del kept
new_context()
assert not private
for _ in range(1100):  # MPICH would run out
    transports.connect(plain).Free()
assert len(retirement.waiting) <= 2
""")


def can_unshare():
    return subprocess.run(["unshare", "--map-root-user", "true"]).returncode == 0


def test_ranks_in_user_namespaces_of_their_own_share_memory(tmp_path):
    if not can_unshare():
        pytest.skip("this machine allows no user namespaces")
    program = """
plan, comm, array = ring(u := field(RANK)), transports.connect(plain), pair()
plan(), comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
assert has_arrived(u) and arrived(array)
assert len(set(plain.allgather(os.readlink("/proc/self/ns/user")))) == 2
print(plan.explain().count("shared"), protocol(comm, array[:, 0]))
"""
    command = ["unshare", "--map-current-user", sys.executable, "-c", PRELUDE + program]
    (tmp_path / "start.py").write_text(f"import os; os.execvp('unshare', {command!r})")
    # The MPIs' own copies between processes need one namespace too.
    plainly = {"OMPI_MCA_smsc": "^cma", "OMPI_MCA_btl_vader_single_copy_mechanism": "none"}
    plainly |= {"UCX_TLS": "self,sysv", "MPIR_CVAR_CH4_CMA_ENABLE": "0", "PYTHONPATH": str(ROOT)}
    job = launch(2, str(tmp_path / "start.py"), MPIRUN_TIME_LIMIT="60", **plainly)
    assert job.stdout.count("2 shared") == 2, job.stderr


def test_a_file_and_a_plan_are_shared_with_a_spawned_process(tmp_path):
    program = f"""
import sys, time, numpy as np, transports
from mpi4py import MPI
path = {str(tmp_path / "data")!r}
is_child = bool(inter := MPI.Comm.Get_parent())
inter = inter or MPI.COMM_SELF.Spawn(sys.executable, [__file__], 1)
both = inter.Merge(is_child)
u = np.full((3, 2), both.rank + 1.0)
plan = transports.wrap(both).Exchange_init([(u[:, 0], 1 - both.rank)], [(u[:, 1], 1 - both.rank)])
large = np.zeros(1 << 20)  # which moves only if the parent's wait moves MPI
request = time.sleep(0.1) or both.Ssend(large, 0) if is_child else both.Irecv(large, 1)
plan(), request and request.Wait()
for number, opener in enumerate([MPI.File.Open, transports.File.Open]):
    file = transports.wrap(opener(both, path, MPI.MODE_CREATE | MPI.MODE_RDWR))
    file.Write_at_all(48 * number + 24 * both.rank, u[:, 1]), file.Close()
both.Barrier()
both.Free(), inter.Disconnect()  # or else Open MPI 4.1 may hang at exit
if not is_child:
    print(np.fromfile(path).tolist())
"""
    (tmp_path / "both.py").write_text(program)
    output = mpirun(1, str(tmp_path / "both.py"), MPIRUN_TIME_LIMIT="60", PYTHONPATH=str(ROOT))
    assert str(([2.0] * 3 + [1.0] * 3) * 2) in output


@pytest.mark.parametrize(
    ("level", "allowed"),
    [("multiple", [1, 1, 1]), ("serialized", [1, 0, 0]), ("funneled", [1, 0, 1])],
)
def test_a_wait_for_a_device_moves_mpi_where_the_thread_level_allows(level, allowed):
    """In the only thread, in a second one, and beside a second one. Never in the collector."""
    program = f"""
from convertor.memory import watching
from transports.node import pending

def is_moved():
    seen.append(int(pending.may_call_mpi_anywhere()))
    watching.pause()

seen, done = [], threading.Event()
is_moved()
(thread := threading.Thread(target=lambda: (is_moved(), done.wait()))).start()
while len(seen) < 2:
    time.sleep(0.01)
is_moved(), done.set()
assert seen == {allowed}, seen

class Waits:
    def __del__(self):
        watching.pause()

watching.watch_collector()
watching.watchers[:] = [type("Counting", (), {{"pause": lambda _: seen.append("moved")}})()]
garbage = Waits()
garbage.itself, garbage = garbage, None
gc.collect()
assert "moved" not in seen
Waits()
assert "moved" in seen
"""
    run(program, 1, before=f"import mpi4py; mpi4py.rc.thread_level = {level!r}")


@needs_cuda
@pytest.mark.parametrize("first", ["plan", "connect"])
def test_device_memory_is_staged_for_a_peer_that_cuda_cannot_map(first):
    """MPI is said to read the device. Where it cannot, it crashes if it is given device memory."""
    run(f"""
from convertor.memcpy import gpus
from transports.plans.mpi import Mpi
type(gpus.current()).attach = lambda *_: None
buffer_of, buffers = Mpi._buffer, []
Mpi._buffer = lambda *given: buffers.append(buffer_of(*given)) or buffers[-1]
comm, array = transports.connect(plain, gpu_aware=True), pair("device")

def by_connect():
    for length in len(array), len(array), 70_000:
        array[:, 1] = 0
        comm.Sendrecv(array[:length, 0], NEXT, recvbuf=(got := pair())[:length, 1], source=PREVIOUS)
        assert (got[:length, 1] == PREVIOUS + 1).all()
    assert protocol(comm, array[:, 0]) == "pipelined"

def by_plans():
    for via in None, "mpi":
        plan = ring(u := put(field(RANK), "device"), comm, via=via)
        plan()
        assert has_arrived(u) and (via or "cannot map" in plan.explain())
    assert len(buffers) == 4 and not any(each.device for each in buffers)
    assert not watching.is_stream_held()

from convertor.memory import watching
for each in [by_plans, by_connect][:: 1 if {first == "plan"} else -1]:
    each()
""")


@needs_cuda
def test_nccl_plans_end_while_their_graphs_live():
    run("""
import cupy
from cupy.cuda import nccl

def captured(plan):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        plan()
        stream.begin_capture()
        plan()
        (graph := stream.end_capture()).launch()
        stream.synchronize()
    return graph

u, comm = put(field(RANK), "device"), transports.wrap(plain.Dup())
freed = ring(u, comm, via="nccl")
graph, old = captured(freed), freed._table.origin.context.nccl.comm
freed.Free(), comm.Free()
del freed, comm
gc.collect()
plan, sibling = ring(u, via="nccl"), ring(u, via="nccl")
u[:, 0] = 0
graph.launch()
assert has_arrived(u) and not old.is_closed

graph = captured(plan)
if RANK == 0:  # whose peer never comes
    graph.launch()
plan.Cancel()
cupy.cuda.Device().synchronize()
with pytest.raises(MPI.Exception, match="has been cancelled"):
    sibling()
with pytest.raises(nccl.NcclError, match="INVALID_USAGE"):  # no group is open
    nccl.groupEnd()

del graph
time.sleep(0.2), gc.collect()
transports.wrap(plain.Dup()).Exchange_init([], [])
ring(u := put(field(RANK), "device"), via="nccl")()
assert has_arrived(u) and old.is_closed
""")
