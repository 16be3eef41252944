"""`connect` at a program's end, and when the machine or a pack fails it."""

import pytest

from tests.support.places import HOST_AND_DEVICE
from tests.support.processes import mpirun

PRELUDE = """
import atexit, contextlib, resource, time, tests.support.places
from tests.transports.ranks.on_connected import *
world = MPI.COMM_WORLD
"""
on_each_route = pytest.mark.parametrize("same_node", ["1", "0"])


def run(program, same_node="1"):
    variables = {"CONVERTOR_SAME_NODE": same_node, "MPIRUN_TIME_LIMIT": "40"}
    return mpirun(2, "-c", PRELUDE + program, **variables)


@on_each_route
@pytest.mark.parametrize("place", HOST_AND_DEVICE[:2])
@pytest.mark.parametrize("end", ["pass", "MPI.Finalize()"])
def test_a_sender_that_ends_first_loses_nothing_and_waits_for_no_other(place, end, same_node):
    program = f"""
comm, array = transports.connect(world, gpu_aware=False), pair({place!r})
for _ in range(2):
    comm.Sendrecv(array[:, 0], NEXT, recvbuf=pair({place!r})[:, 1], source=PREVIOUS)
if RANK == 0:
    comm.Send(array[:, 0], 1, 0), comm.Send(array[:, 0], 1, 1), comm.Free()
else:
    time.sleep(0.5)
    comm.Recv(array[:, 1], 0, 1)
    print("intact", arrived(array))
{end}
"""
    assert "intact True" in run(program, same_node)


@on_each_route
def test_handlers_that_run_later_at_exit_may_send_and_receive(same_node):
    program = """
def last():
    if RANK:
        world.Recv(bytearray(1), 0), comm.Recv(array[:, 1], 0), comm.Recv(other[:, 1], 0)
        print("intact", arrived(array), arrived(other))
    else:
        world.Send(b"q", 1), comm.Send(array[:, 0], 1)

atexit.register(last)
comm, array, other = transports.connect(world), pair(), pair()
RANK or comm.Send(array[:, 0], 1)
world.Barrier()
"""
    assert "intact True True" in run(program, same_node)


def test_without_shared_memory_or_room_a_message_goes_whole_or_raises():
    program = """
def limit(kind, soft):
    resource.setrlimit(kind, (soft, resource.RLIM_INFINITY))

def exchange(comm, array):
    comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
    return protocol(comm, array[:, 0]), bool(arrived(array))

RANK and limit(resource.RLIMIT_FSIZE, 1 << 20)
comm = transports.connect(world)
assert exchange(comm, pair()) == ("pipelined", True)
limit(resource.RLIMIT_FSIZE, resource.RLIM_INFINITY)
comm = transports.connect(world)
assert exchange(comm, pair()) == ("shared", True)

view = np.zeros(520 << 20, np.uint8)[::-1]
limit(resource.RLIMIT_AS, int(open("/proc/self/statm").read().split()[0]) * 4096 + (300 << 20))
with pytest.raises(MemoryError):
    comm.Recv(view, 0) if RANK else comm.Send(view, 1)
assert exchange(comm, pair()) == ("shared", True)
is_tight = resource.getrlimit(resource.RLIMIT_AS)[0] < 4 << 30  # a GPU's driver takes far more
assert exchange(transports.connect(world), pair()) == ("pipelined" if is_tight else "shared", True)
print("well")
"""
    assert run(program).count("well") == 2


@on_each_route
def test_an_exception_in_a_pack_loses_nothing_or_tells_the_receiver(same_node):
    program = """
from convertor.memcpy import registry
from convertor.moves.move import Module

class Failing(Module):
    def refusal(self, move):
        if move.start and failures:
            raise failures.pop()
        return "it only fails"

failures, comm = [], transports.connect(world)
registry.modules(), registry.ranked.insert(0, Failing("failing", 1000))
for count in 1, 2, 0:
    array = pair()
    if RANK == 0:
        failures += [KeyboardInterrupt()] * count
        with pytest.raises(KeyboardInterrupt) if count else contextlib.nullcontext():
            comm.Send(array[:, 0], 1)
    elif count == 2:
        with pytest.raises(MPI.Exception, match="the sender failed"):
            comm.Recv(array[:, 1], 0)
    else:
        comm.Recv(array[:, 1], 0)
        assert arrived(array)
print("well", nothing_is_unread(comm))
"""
    assert run(program, same_node).count("well True") == 2
