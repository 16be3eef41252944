"""mpi4py's own types give the right bytes, also those that Open MPI mishandles."""

import numpy as np
import pytest
from mpi4py import MPI

import datatypes as dt
import transports
from tests.transports.ranks.on_blocks import IS_OPEN_MPI_4, forms
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from tests.transports.ranks.on_overlaps import numbered, swaps

COMPLEX = MPI.C_FLOAT_COMPLEX
# Each with the offsets of its bytes.
TYPES = {
    "backwards": (MPI.BYTE.Create_hvector(6, 1, -1).Create_hindexed([1], [7]), range(7, 1, -1)),
    "vector": (MPI.INT8_T.Create_vector(4, 1, -1).Create_hindexed([1], [3]), range(3, -1, -1)),
    "complex": (COMPLEX.Create_hvector(3, 1, 12), np.add.outer([0, 12, 24], range(8)).ravel()),
}
odd_types = pytest.mark.parametrize(
    ("datatype", "offsets"), [(t.Commit(), list(at)) for t, at in TYPES.values()], ids=TYPES
)


def memory(rank):
    return np.arange(40, dtype="u1") + 50 * rank


@odd_types
def test_sends_and_receives(comm, datatype, offsets):
    comm.Sendrecv(
        [memory(RANK), 1, datatype], NEXT, 0, got := np.zeros(len(offsets), "u1"), PREVIOUS, 0
    )
    assert got.tolist() == memory(PREVIOUS)[offsets].tolist()
    back = np.zeros(40, "u1")
    request = comm.Irecv([back, 1, datatype], NEXT, 1)
    comm.Send(got, PREVIOUS, 1)
    request.Wait()
    assert back[offsets].tolist() == memory(RANK)[offsets].tolist()
    assert not np.delete(back, offsets).any()


@odd_types
def test_collectives(comm, datatype, offsets):
    for broadcast in forms(comm, "Bcast"):
        got = np.zeros(len(offsets), "u1")
        broadcast(got if RANK else [memory(0), 1, datatype])
        assert not RANK or got.tolist() == memory(0)[offsets].tolist()
    got = np.zeros((SIZE, len(offsets)), "u1")
    places = [len(offsets)] * SIZE, range(0, got.size, len(offsets)), [MPI.BYTE] * SIZE
    comm.Alltoallw([memory(RANK), [datatype] * SIZE], [got, *map(list, places)])
    assert got.tolist() == [memory(rank)[offsets].tolist() for rank in range(SIZE)]


@odd_types
def test_a_windows_target(plain, datatype, offsets):
    win = transports.wrap(MPI.Win.Allocate(40, comm=plain))
    np.frombuffer(win.tomemory(), "u1")[:] = memory(RANK)
    win.Fence()
    win.Get(got := np.zeros(len(offsets), "u1"), NEXT, (0, 1, datatype))
    win.Fence()
    win.Free()
    assert got.tolist() == memory(NEXT)[offsets].tolist()


@pytest.mark.parametrize("op", ["SUM", "PROD"])
@pytest.mark.parametrize("as_view", [False, True])
def test_accumulating_complex_numbers_at_odd_distances(plain, op, as_view):
    win = transports.wrap(MPI.Win.Allocate(36, comm=plain))
    view = np.ndarray(3, "c8", win.tomemory(), 0, 12)
    view[:], values = [1j, 2j, 3j], np.full(3, 1 + 1j, "c8")
    wanted = view + values if op == "SUM" else view * values
    win.Fence()
    try:
        target = view if as_view else (0, 1, TYPES["complex"][0])
        win.Accumulate(values, NEXT, target, getattr(MPI, op))
    except TypeError as error:
        assert op == "PROD" and "multiple of their size" in str(error)
        wanted = view.copy()
    win.Fence()
    got = view.tolist()
    win.Free()
    assert got == wanted.tolist()


ROWS, SHIFT = 3000, 500
SHAPE = ROWS + SHIFT, 40
LOW, HIGH = (MPI.DOUBLE.Create_subarray(SHAPE, (ROWS, 30), (at, 0)).Commit() for at in (0, SHIFT))


def at_bottom(array, datatype):
    return [MPI.BOTTOM, 1, datatype.Create_hindexed([1], [array.ctypes.data]).Commit()]


@pytest.mark.parametrize("message", [lambda u, t: [u, 1, t], at_bottom], ids=["array", "bottom"])
def test_a_shift_within_one_array(comm, message):
    for swap in swaps(comm):
        u = numbered(RANK, *SHAPE)
        swap(message(u, LOW), message(u, HIGH))
        assert np.array_equal(u[SHIFT:, :30], numbered(PREVIOUS, *SHAPE)[:ROWS, :30])


def test_a_shift_by_a_collective(comm):
    for exchange in forms(comm, "Alltoallw"):
        u = numbered(RANK, *SHAPE)
        sent, received = ([int(rank == peer) for rank in range(SIZE)] for peer in (NEXT, PREVIOUS))
        exchange([u, sent, [0] * SIZE, [LOW] * SIZE], [u, received, [0] * SIZE, [HIGH] * SIZE])
        assert np.array_equal(u[SHIFT:, :30], numbered(PREVIOUS, *SHAPE)[:ROWS, :30])


ORDER = np.random.default_rng(0).permutation(4000).reshape(2, -1)
SENT, RECEIVED = (dt.to_mpi(dt.indexed_block(1, half, "f8")) for half in ORDER)


def test_types_that_interleave_in_one_array(comm):
    sent, received = ([int(rank == peer) for rank in range(SIZE)] for peer in (NEXT, PREVIOUS))
    for exchange in forms(comm, "Alltoallw"):
        u = numbered(RANK, ORDER.size)
        exchange([u, sent, [0] * SIZE, [SENT] * SIZE], [u, received, [0] * SIZE, [RECEIVED] * SIZE])
        assert np.array_equal(u[ORDER[1]], numbered(PREVIOUS, ORDER.size)[ORDER[0]])


@pytest.mark.skipif(IS_OPEN_MPI_4, reason="it has no persistent collectives")
def test_types_that_only_interleave_stay_mpi4pys(wrapped):
    u, ring = numbered(RANK, ORDER.size), wrapped.Create_dist_graph_adjacent([PREVIOUS], [NEXT])
    request = ring.Neighbor_alltoallw_init([u, [SENT]], [u, [RECEIVED]])
    MPI.Prequest.Startall([request])
    request.Wait(), request.Free(), ring.Free()
    assert np.array_equal(u[ORDER[1]], numbered(PREVIOUS, ORDER.size)[ORDER[0]])


def test_a_type_takes_nothing_over_from_a_freed_one_with_its_handle(comm):
    for stride in (2, 100, 3, 100) * 5:
        datatype = MPI.BYTE.Create_vector(2, 1, stride).Commit()
        message, got = [memory(RANK), 1, datatype], np.zeros(2, "u1")
        if stride < 40:
            comm.Sendrecv(message, NEXT, 0, got, PREVIOUS, 0)
            assert got.tolist() == memory(PREVIOUS)[[0, stride]].tolist()
        else:
            with pytest.raises(IndexError, match="outside a buffer"):
                comm.Sendrecv(message, NEXT, 0, got, PREVIOUS, 0)
        datatype.Free()
