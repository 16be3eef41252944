"""A message that is too long raises, and writes nothing outside its receive."""

import numpy as np
import pytest
from mpi4py import MPI

import transports
from convertor.memory import pool
from tests.support.places import get, needs_gpu, put
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK

LONG = 30_000  # doubles, which no MPI sends eagerly
PAIR = MPI.DOUBLE.Create_contiguous(2).Commit()
MESSAGES = {
    "array": lambda a, n: a[2 : 2 + n],
    "buffer": lambda a, n: memoryview(a[2 : 2 + n]),
    "count": lambda a, n: [a[2:], n],
    "displacement": lambda a, n: [a, (n, 2), "d"],
    "derived": lambda a, n: [a, (n // 2, 1), PAIR],
    "view": lambda a, n: a[2 : 2 + n][::-1],
}


def persistent(comm, message):
    request = comm.Recv_init(message, PREVIOUS)
    request.Start()
    request.Wait()


BLOCKING = {
    "Recv": lambda c, m: c.Recv(m, PREVIOUS),
    "Sendrecv": lambda c, m: c.Sendrecv(None, MPI.PROC_NULL, 0, m, PREVIOUS),
    "Sendrecv_replace": lambda c, m: c.Sendrecv_replace(m, MPI.PROC_NULL, 0, PREVIOUS),
    "Message.Recv": lambda c, m: c.Mprobe(PREVIOUS).Recv(m),
    "Message.Irecv": lambda c, m: c.Mprobe(PREVIOUS).Irecv(m).Wait(),
}
NONBLOCKING = {"Irecv": lambda c, m: c.Irecv(m, PREVIOUS).Wait(), "Recv_init": persistent}


def truncate(comm, receive, message, place="host"):
    request = comm.Isend(put(np.ones(LONG), place), NEXT)
    with pytest.raises(MPI.Exception) as error:
        receive(comm, message)
    assert error.value.Get_error_class() == MPI.ERR_TRUNCATE
    request.Wait()


@pytest.mark.parametrize("room", [0, 10, 5000])
@pytest.mark.parametrize("message", MESSAGES.values(), ids=MESSAGES)
@pytest.mark.parametrize("receive", BLOCKING.values(), ids=BLOCKING)
def test_a_blocking_receive(comm, receive, message, room):
    memory = np.zeros(2 * LONG)
    truncate(comm, receive, message(memory, room))
    assert not (memory[:2].any() or memory[2 + room :].any())


@pytest.mark.parametrize("room", [0, 10])
@pytest.mark.parametrize("message", MESSAGES.values(), ids=MESSAGES)
@pytest.mark.parametrize("receive", NONBLOCKING.values(), ids=NONBLOCKING)
def test_a_small_nonblocking_receive(comm, receive, message, room):
    memory = np.zeros(2 * LONG)
    truncate(comm, receive, message(memory, room))
    assert not (memory[:2].any() or memory[2 + room :].any())


@pytest.mark.parametrize("receive", NONBLOCKING.values(), ids=NONBLOCKING)
def test_nothing_lands_behind_the_staging_buffer(comm, receive):
    """The pool hands out the block that it got back last, which is larger than the receive.

    That is prepared after the send, which between nodes may pack into a block of the same size.
    """
    room, nbytes, prepared = 20_000, 1 << 18, []

    def receive_into_the_block(comm, message):
        lease = pool.scratch(None, nbytes)
        block = np.frombuffer(MPI.buffer.fromaddress(lease.address, nbytes))
        block[:] = 0
        prepared.extend([block, lease.owner.owner])
        del lease
        receive(comm, message)

    truncate(comm, receive_into_the_block, np.zeros((room, 2))[:, 0])
    block, keeper = prepared
    assert len(keeper) > nbytes and not block[room:].any()


@needs_gpu
@pytest.mark.parametrize("receive", BLOCKING.values(), ids=BLOCKING)
def test_a_blocking_receive_on_a_device(comm, receive):
    memory = put(np.zeros(2 * LONG), "device")
    truncate(comm, receive, memory[:5000], "device")
    assert not get(memory)[5000:].any()


@needs_gpu
def test_from_the_host_to_a_device_buffer_of_the_same_rank(comm):
    for count in 1000, LONG:
        got = put(np.zeros(count), "device")
        comm.Sendrecv(np.ones(count), RANK, 0, got, RANK)
        transports.Request.Waitall(
            [comm.Irecv(got[:900], RANK), comm.Isend(np.ones(900) * 2, RANK)]
        )
        assert get(got).sum() == count + 900


def test_an_object_that_is_too_large_for_its_buffer(comm):
    memory = bytearray(8 * LONG)
    sends = [comm.isend(b"x" * 4 * LONG, NEXT) for _ in range(2)]
    for receive in lambda *given: comm.irecv(*given).wait(), comm.recv:
        try:  # a message that is matched first gets the room that it needs
            assert receive(memoryview(memory)[:1000], PREVIOUS) == b"x" * 4 * LONG
        except MPI.Exception as error:
            assert error.Get_error_class() == MPI.ERR_TRUNCATE
    MPI.Request.waitall(sends)
    assert not any(memory[1000:])


@pytest.mark.parametrize("buf", [None, 5000, np.int64(5000), bytearray(5000)], ids=type)
def test_mpi4pys_waits_give_the_objects(comm, buf):
    requests = [comm.irecv(buf, PREVIOUS), comm.isend({"rank": RANK}, NEXT)]
    assert MPI.Request.waitall(requests) == [{"rank": PREVIOUS}, None]


@pytest.mark.parametrize(
    "message",
    [bytes(8 * LONG), [np.zeros(LONG), -1, "d"], [np.zeros(8 * LONG + 1, "u1"), MPI.DOUBLE]],
    ids=["read-only", "negative", "remainder"],
)
def test_a_refused_buffer_loses_no_message(wrapped, message):
    request = wrapped.Isend(np.ones(LONG), NEXT)
    with pytest.raises((BufferError, TypeError, ValueError)):
        wrapped.Recv(message, PREVIOUS)
    wrapped.Recv(got := np.zeros(LONG + 1), status=(status := MPI.Status()))
    request.Wait()
    assert (got.sum(), status.source, status.Get_count(MPI.DOUBLE)) == (LONG, PREVIOUS, LONG)
