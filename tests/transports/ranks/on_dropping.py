"""A request that nobody waits for keeps its buffers until MPI is done, and no longer."""

import time
import weakref

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE

COUNT = 20_000  # doubles, which no MPI sends eagerly
endings = pytest.mark.parametrize("end", [lambda r: None, lambda r: r.Free()], ids=["drop", "free"])


def started(request):
    request.Start()
    return request


def is_released(reference, comm):
    deadline = time.monotonic() + 10
    while reference() is not None and time.monotonic() < deadline:
        comm.Iprobe()
    return reference() is None


SENDS = {
    "Isend": lambda c, a: c.Isend(a, NEXT),
    "Issend": lambda c, a: c.Issend([a, MPI.DOUBLE], NEXT),
    "Send_init": lambda c, a: started(c.Send_init(a, NEXT)),
}


@endings
@pytest.mark.parametrize("send", SENDS.values(), ids=SENDS)
def test_a_send(comm, send, end):
    reference = weakref.ref(array := np.full(COUNT, RANK + 1.0))
    end(send(comm, array))
    del array
    others = [np.zeros(COUNT) + 0.5 for _ in range(8)]  # which would take its memory
    comm.Barrier()
    comm.Recv(got := np.zeros(COUNT), PREVIOUS)
    comm.Barrier()
    assert (got == PREVIOUS + 1).all() and np.all(others) and is_released(reference, comm)


@endings
@pytest.mark.parametrize("persistent", [False, True])
def test_a_receive(comm, persistent, end):
    reference = weakref.ref(array := np.zeros(COUNT))
    end(started(comm.Recv_init(array, PREVIOUS)) if persistent else comm.Irecv(array, PREVIOUS))
    del array
    assert reference() is not None
    comm.Barrier()
    comm.Send(np.ones(COUNT), NEXT)
    assert is_released(reference, comm)
    comm.Barrier()


@endings
def test_an_object(comm, end):
    end(comm.isend(bytes([RANK + 1]) * 8 * COUNT, NEXT))
    others = [b"\xff" * 8 * COUNT for _ in range(8)]
    comm.Barrier()
    assert comm.recv(source=PREVIOUS) == bytes([PREVIOUS + 1]) * len(others[0])
    comm.Barrier()


def test_the_request_of_a_reduction_holds_its_buffers(comm):
    reference = weakref.ref(array := np.ones(COUNT))
    request = comm.Iallreduce(array, total := np.zeros(COUNT))
    del array
    assert reference() is not None
    request.Wait()
    assert (total == SIZE).all()


def test_a_collective(comm):
    reference = weakref.ref(array := np.ones(COUNT))
    total = np.zeros(COUNT)
    comm.Iallreduce(array, total)
    del array
    assert is_released(reference, comm) and (total == SIZE).all()


@pytest.mark.parametrize(
    "other", [MPI.Request, transports.Request, lambda r: MPI.Request.f2py(r.py2f())]
)
def test_another_object_may_take_over_a_request(wrapped, other):
    got = np.zeros(COUNT)
    request = other(wrapped.Irecv(got, PREVIOUS, 3))
    wrapped.Send(np.ones(COUNT), NEXT, 3)
    wrapped.Barrier()
    request.Wait(status := MPI.Status())
    assert got.all() and status.tag == 3


@pytest.mark.parametrize("name", ["Put", "Rput"])
def test_the_origin_of_a_one_sided_call(plain, name):
    win = transports.wrap(MPI.Win.Allocate(8 * COUNT, comm=plain))
    (target := np.frombuffer(win)).fill(0), plain.Barrier()
    reference = weakref.ref(array := np.ones(COUNT))
    win.Lock(NEXT)
    getattr(win, name)(array, NEXT)
    del array
    assert name == "Rput" or reference() is not None
    win.Unlock(NEXT)
    plain.Barrier()
    assert target.all() and reference() is None
    win.Free()


def test_mpi4pys_waitall_names_ours(comm):
    requests = [comm.Irecv(np.zeros((3, 2))[:, 0], PREVIOUS), comm.Isend(np.ones(3), NEXT)]
    with pytest.raises(TypeError, match=r"transports\.Request"):
        MPI.Request.Waitall(requests)
    transports.Request.Waitall(requests)
