"""Plans when the machine or a peer fails them."""

import pytest

from tests.support.places import needs_cuda, needs_gpu
from tests.support.processes import launch, mpirun, run_on_two

PRELUDE = """
import gc, os, resource, signal, sys, time, tests.support.places
from tests.transports.ranks.on_plans import *
"""


def test_an_edge_that_cannot_be_shared_takes_mpi_on_both_ends():
    program = """
u = field(RANK, (1 << 21, 3))
ring(field(RANK)).Free()

def limited(kind, soft):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (soft, before[1]))
    return lambda: resource.setrlimit(kind, before)

def no_descriptors():
    os.close(lowest := os.dup(0))
    return limited(resource.RLIMIT_NOFILE, lowest)

def little_address_space():  # enough for MPI's buffers, which the pool has, but not for the slots
    [scratch(None, 1 << 24) for _ in "io"]
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    return limited(resource.RLIMIT_AS, size + (16 << 20))

from convertor.memory.pool import scratch
for fault, why, rank in (
    (lambda: limited(resource.RLIMIT_FSIZE, 1 << 20), "File too large", 0),
    *((no_descriptors, "Too many open files", rank) for rank in (0, 1)),
    *((little_address_space, "Cannot allocate memory", rank) for rank in (0, 1)),
):
    comm = transports.wrap(MPI.COMM_WORLD.Dup())
    comm.Barrier(), pending.give_back_idle_memory()
    u[:, 0], undo = 0, fault() if RANK == rank else lambda: None
    plan = ring(u, comm)
    undo()
    plan()
    assert (u[:, 0] == field(PREVIOUS, u.shape)[:, 1]).all()
    assert plan.explain().count(why) == plan.explain().count("mpi (rank") == 2, plan.explain()
print("all arrived")
"""
    assert run_on_two(PRELUDE + program).count("all arrived") == 2


def test_a_killed_rank_ends_the_job_and_its_shared_memory_has_no_name():
    """So the kernel frees that with the last process that maps it."""
    program = """
def shared_files():
    return {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps") if "w-s" in line}

MPI.COMM_WORLD.Dup().Barrier()
of_mpi, plan = shared_files(), ring(field(RANK))
plan()
print("files", sorted(name.split(":")[0] for name in shared_files() - of_mpi), flush=True)
plan() if RANK else os.kill(os.getpid(), signal.SIGKILL)
"""
    job = launch(2, "-c", PRELUDE + program, MPIRUN_TIME_LIMIT="60")
    assert job.returncode not in (0, 124) and "files ['/memfd']" in job.stdout, job.stdout


def test_signals_end_a_wait_and_no_sum_is_lost_or_doubled():
    program = """
def interrupt(*_):
    if armed:
        armed.clear()
        raise KeyboardInterrupt

armed, caught = [], 0
signal.signal(signal.SIGALRM, interrupt)
for via in None, "mpi":
    ones, sums = np.ones((9, 50)), np.zeros((9, 50))
    receives = [(row[::-1], PREVIOUS) for row in sums] + [(convertor.take(sums, [3, 3]), PREVIOUS)]
    sends = [(each, NEXT) for each in (*ones, ones[:2])]
    plan = world().Exchange_init(sends, receives, op="sum", via=via)
    plan(), plan()  # these prepare each slot's sums, which takes longer than the timer's period
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    for step in range(2, 2000):
        time.sleep(0.05) if RANK and step == 2 else None
        plan.Start()
        while True:
            try:
                armed.append(True)
                plan.Wait()
                armed.clear()
                break
            except KeyboardInterrupt:
                caught += 1
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert caught and sums[:, 7].tolist() == [2000] * 3 + [6000] + [2000] * 5
print("all arrived")
"""
    assert run_on_two(PRELUDE + program).count("all arrived") == 2


def test_memory_and_descriptors_stay_flat():
    program = """
def held():
    pages = int(open("/proc/self/statm").read().split()[1])
    segments = open("/proc/self/maps").read().count("memfd")
    return np.array([pages, len(os.listdir("/proc/self/fd")), segments])

gc.disable()  # a dropped plan must go at once
u, v = field(RANK), field(RANK)
for via in None, "mpi":
    plan = ring(u, arrays=[u], via=via)
    for work, times in (lambda: plan(v), 100_000), (lambda: ring(u, via=via)(), 1000):
        seen = []
        for count in 2000, times, times:  # Intel MPI grows for the first 2000 plans
            for _ in range(count):
                work()
            seen.append(held())
        # A leak of pages shows in both rounds, and a heap that settles in one.
        grown = np.diff(seen, axis=0)
        assert grown[:, 0].min() <= 64 and (grown[:, 1:] <= 0).all(), (via, times, seen)
MPI.Finalize()
print("flat")
"""
    # UCX, under MPICH, would keep a record of each unmapping.
    assert mpirun(2, "-c", PRELUDE + program, UCX_MEM_EVENTS="no").count("flat") == 2


@needs_cuda
@pytest.mark.parametrize("steps", [1, 3])
def test_a_program_ends_though_its_stream_waits_for_a_peer(steps):
    program = f"""
plan = ring(put(field(RANK), "device"))
plan()
world().Barrier()
for _ in range(0 if RANK else {steps}):
    plan()
world().Barrier()
print("ending")
"""
    assert mpirun(2, "-c", PRELUDE + program, MPIRUN_TIME_LIMIT="40").count("ending") == 2


@needs_gpu
def test_a_rank_that_ends_first_still_sends_what_it_has_queued():
    program = """
plan = ring(u := put(field(RANK), "device"))
plan()
u[:, 1:] += 1
time.sleep(RANK)
for _ in range(3):
    u[:, 1:] += 1
    plan()
if RANK:
    print("intact", has_arrived(u, 4))
"""
    assert "intact True" in mpirun(2, "-c", PRELUDE + program, MPIRUN_TIME_LIMIT="40")


@needs_cuda
def test_a_rank_whose_peer_has_cancelled_ends_at_once():
    program = """
plan = ring(put(field(RANK), "device"))
plan()
world().Barrier()
if RANK == 0:
    plan(), plan.Cancel()
world().Barrier()
print("ending")
"""
    job = launch(2, "-c", PRELUDE + program, MPIRUN_TIME_LIMIT="40")
    assert job.stdout.count("ending") == 2 and job.returncode == 0


@needs_cuda
def test_nccl_says_why_it_refuses_ranks_that_share_a_gpu():
    program = """
u = put(field(RANK), "device")
with pytest.raises(ValueError, match="a GPU for each rank"):
    ring(u, via="nccl")
ring(u)()
print(has_arrived(u))
"""
    one_card = {"CUDA_VISIBLE_DEVICES": "0", "NCCL_HOSTID": "both"}
    assert mpirun(2, "-c", PRELUDE + program, **one_card).count("True") == 2


def test_a_plan_takes_very_many_arrays():
    """A cost that grew with the square of their number would run past the job's limit."""
    program = """
old, new = ([np.arange(3.0) + k for _ in range(300_000)] for k in (0, 10))
sends, receives = ([(u[k : k + 1], 0) for u in old[::20]] for k in (0, 2))
plan = world().Exchange_init(sends, receives, arrays=old)
plan(new), plan(new[::-1])
print(new[20], new[-21], new[1], old[20])
"""
    output = mpirun(1, "-c", PRELUDE + program, MPIRUN_TIME_LIMIT="90")
    assert "[10. 11. 10.] [10. 11. 10.] [10. 11. 12.] [0. 1. 2.]" in output


def test_a_signal_in_a_sum_leaves_numpys_error_state_alone():
    program = """
cart = MPI.COMM_SELF.Create_cart([1], periods=[True])
plan = transports.halo(cart, u := np.zeros((3, 200_000))).reversed(op="sum")
u[0] = 1
np.seterr(all="raise")
armed = False

def handler(*_):
    global armed, interrupted
    if armed:
        armed, interrupted = False, interrupted + 1
        raise TimeoutError

signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
steps = interrupted = 0
while interrupted < 100:
    plan.Start()
    steps += 1
    try:
        armed = True
        plan.Wait()
        armed = False
    except TimeoutError:
        plan.Wait()
signal.setitimer(signal.ITIMER_REAL, 0)
print(set(np.geterr().values()), (u[1] == steps).all())
"""
    assert "{'raise'} True" in mpirun(1, "-c", PRELUDE + program)
