"""Each collective gives on any message what plain mpi4py gives on contiguous host arrays."""

import itertools

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
import transports
from tests.support.intel import IS_INTEL
from tests.support.places import NO_GPU, NO_OPENCL, get, put
from tests.transports.ranks.on_messages import RANK, SIZE, everywhere

ROOT = SIZE - 1
RAGGED = [(rank + 1) % 3 for rank in range(SIZE)]
PLACES = [3 * (SIZE - 1 - rank) + 1 for rank in range(SIZE)]
SENT, RECEIVED = (
    [(RANK + peer) % 3 for peer in range(SIZE)],
    [(peer + RANK) % 3 for peer in range(SIZE)],
)
PAIR = MPI.DOUBLE.Create_contiguous(2).Commit()

# Each takes a communicator and two arrays of 4 * SIZE elements.
CALLS = {
    "bcast": lambda c, a, b: c.Bcast(a, ROOT),
    "gather": lambda c, a, b: c.Gather(a[:4], b, ROOT),
    "gather-none": lambda c, a, b: c.Gather(a[:4], b if RANK == ROOT else None, root=ROOT),
    "gather-in-place": lambda c, a, b: c.Gather(MPI.IN_PLACE if RANK == ROOT else a[:4], b, ROOT),
    "gatherv": lambda c, a, b: c.Gatherv(a[: RAGGED[RANK]], [b, RAGGED, PLACES, MPI.DOUBLE], ROOT),
    "gatherv-counts": lambda c, a, b: c.Gatherv(a[: RAGGED[RANK]], [b, RAGGED], ROOT),
    "gatherv-bare": lambda c, a, b: c.Gatherv(a[:4], b),
    "gatherv-strided": lambda c, a, b: c.Gatherv(a[:2], [b, (2, 3), MPI.DOUBLE]),
    "gatherv-pairs": lambda c, a, b: c.Gatherv(a[:2], [b, (1, 2), PAIR]),
    "scatter": lambda c, a, b: c.Scatter([a, 4, MPI.DOUBLE], b[:4], ROOT),
    "scatter-in-place": lambda c, a, b: c.Scatter(a, MPI.IN_PLACE if RANK == 0 else b[:4]),
    "scatterv": lambda c, a, b: c.Scatterv([a, (RAGGED, PLACES)], b[: RAGGED[RANK]], ROOT),
    "allgather": lambda c, a, b: c.Allgather(a[:4], b),
    "allgather-in-place": lambda c, a, b: c.Allgather(MPI.IN_PLACE, b),
    "allgather-in-place-list": lambda c, a, b: c.Allgather([MPI.IN_PLACE, 0, MPI.DOUBLE], b),
    "allreduce-in-place-list": lambda c, a, b: c.Allreduce([MPI.IN_PLACE, MPI.DOUBLE], b),
    "allgatherv": lambda c, a, b: c.Allgatherv(a[: RAGGED[RANK]], [b, RAGGED, PLACES, "d"]),
    "allgatherv-in-place": lambda c, a, b: c.Allgatherv(MPI.IN_PLACE, [b, (RAGGED, PLACES)]),
    "alltoall": lambda c, a, b: c.Alltoall(a, b),
    "alltoall-in-place": lambda c, a, b: c.Alltoall(MPI.IN_PLACE, b),
    "alltoallv": lambda c, a, b: c.Alltoallv([a, SENT], [b, (RECEIVED, PLACES), MPI.DOUBLE]),
    "alltoallv-in-place": lambda c, a, b: c.Alltoallv(MPI.IN_PLACE, [b, (RECEIVED, PLACES)]),
    "reduce": lambda c, a, b: c.Reduce(a, b, MPI.MAX, ROOT),
    "reduce-in-place": lambda c, a, b: c.Reduce(a if RANK else MPI.IN_PLACE, None if RANK else a),
    "allreduce": lambda c, a, b: c.Allreduce(a, b),
    "allreduce-in-place": lambda c, a, b: c.Allreduce(MPI.IN_PLACE, b, op=MPI.MIN),
    "keywords": lambda c, a, b: c.Reduce(recvbuf=b, root=ROOT, sendbuf=a, op=MPI.PROD),
    "scan": lambda c, a, b: c.Scan(a, b),
    "exscan": lambda c, a, b: c.Exscan(a, b, MPI.MAX),
    "reduce-scatter": lambda c, a, b: c.Reduce_scatter(a, b[:4], [4] * SIZE),
    "reduce-scatter-block": lambda c, a, b: c.Reduce_scatter_block([a, 4, MPI.DOUBLE], b[:4]),
    "ibcast": lambda c, a, b: c.Ibcast(buf=a, root=ROOT).Wait(),
    "igatherv": lambda c, a, b: c.Igatherv(a[: RAGGED[RANK]], [b, (RAGGED, PLACES)], ROOT).Wait(),
    "iscatter": lambda c, a, b: c.Iscatter(a, b[:4], ROOT).Wait(),
    "ialltoall": lambda c, a, b: c.Ialltoall(a, b).Wait(),
    "iallreduce": lambda c, a, b: c.Iallreduce(MPI.IN_PLACE, b).Wait(),
}
KINDS = [
    (place, step)
    for place, absence in [("host", None), ("device", NO_GPU), ("opencl", NO_OPENCL)]
    for step in (() if absence else (2, 1))
]


def numbers(*shape, seed=0):
    return np.random.default_rng([RANK, seed]).integers(1, 1000, shape).astype(float)


@pytest.mark.parametrize("name", CALLS)
def test_ranks_may_differ_in_contiguity_and_memory(comm, plain, name):
    for turn in range(3 * len(KINDS)):
        kinds = [KINDS[(turn + turn // len(KINDS) * (RANK + i)) % len(KINDS)] for i in (0, 1)]
        expected = [numbers(4 * SIZE * step, seed=i) for i, (_, step) in enumerate(kinds)]
        arrays = [put(each, place) for each, (place, _) in zip(expected, kinds, strict=True)]
        CALLS[name](comm, *(each[::step] for each, (_, step) in zip(arrays, kinds, strict=True)))

        contiguous = [each[::step].copy() for each, (_, step) in zip(expected, kinds, strict=True)]
        CALLS[name](plain, *contiguous)
        for array, whole, part, (_, step) in zip(arrays, expected, contiguous, kinds, strict=True):
            whole[::step] = part
            assert np.array_equal(get(array), whole), kinds


@everywhere
@pytest.mark.skipif(MPI.get_vendor() < ("Open MPI", (5,)) and MPI.VERSION < 4, reason="needs MPI 4")
def test_a_persistent_collective_packs_on_each_start(comm, place):
    array = put(np.zeros((3, 2)), place)
    request = comm.Allreduce_init(array[:, 0], array[:, 1])
    own = comm.Bcast_init(flag := np.full(1, RANK))
    for step in 1.0, 2.0:
        convertor.unpack(np.full(3, step), array[:, 0])
        transports.Prequest.Startall([request, own]), transports.Request.Waitall([own, request])
        assert get(array).tolist() == [[step, step * SIZE]] * 3 and flag == 0
    request.Free(), own.Free()


@everywhere
@pytest.mark.parametrize("name", ["Neighbor_allgather", "Neighbor_alltoall", "Ineighbor_alltoallv"])
def test_nothing_is_written_where_there_is_no_neighbour(comm, plain, place, name):
    expected, sent = numbers(4, 2), np.full(2 if name.endswith("gather") else 4, -RANK - 1.0)
    array, column = put(expected, place), expected[:, 1].copy()
    for each, target in (comm, array[:, 1]), (plain, column):
        cart = each.Create_cart([SIZE], [False])
        if request := getattr(cart, name)(sent, target):
            request.Wait()
        cart.Free()
    expected[:, 1] = column
    assert np.array_equal(get(array), expected)


def boxes(shape, axis):
    """The subarray types that split an axis among the ranks."""
    edges = np.linspace(0, shape[axis], SIZE + 1).astype(int)
    for start, stop in itertools.pairwise(edges):
        sizes, starts = list(shape), [0] * len(shape)
        sizes[axis], starts[axis] = stop - start, start
        yield MPI.DOUBLE.Create_subarray(shape, sizes, starts).Commit()


@everywhere
@pytest.mark.parametrize("ours", [False, True])
def test_alltoallw_with_subarrays(comm, plain, place, ours):
    mine = np.diff(np.linspace(0, 9, SIZE + 1).astype(int))[RANK]
    source, expected = numbers(mine, 9, 5), numbers(9, mine, 5)
    sent, received = list(boxes(source.shape, 1)), list(boxes(expected.shape, 0))
    target, layout = put(expected, place), ([1] * SIZE, [0] * SIZE)
    given = [dt.from_mpi(each) for each in sent] if ours and RANK else sent
    comm.Alltoallw([put(source, place), layout, given], [target, received])
    plain.Alltoallw([source, layout, sent], [expected, received])
    assert np.array_equal(get(target), expected)


@everywhere
def test_alltoallw_in_place_with_a_type_for_each_peer(comm, plain, place):
    types = [[MPI.DOUBLE, MPI.INT32_T][(RANK + peer) % 2] for peer in range(SIZE)]
    expected = numbers(4 * SIZE)
    array, rest = put(expected, place), ([2] * SIZE, [8 * at for at in PLACES], types)
    comm.Alltoallw(MPI.IN_PLACE, [array, *rest])
    plain.Alltoallw(MPI.IN_PLACE, [expected, *rest])
    assert get(array).tobytes() == expected.tobytes()


@everywhere
@pytest.mark.parametrize("periodic", [False, True])
def test_neighbor_alltoallw(comm, plain, place, periodic):
    expected = numbers(5, 6)
    array, theirs = put(expected, place), plain.Create_cart([SIZE], [periodic])
    columns = [MPI.DOUBLE.Create_subarray((5, 6), (5, 1), (0, i)).Commit() for i in range(6)]
    ours = comm.Create_cart([SIZE], [periodic])
    for cart, u in (ours, array), (theirs, expected):
        cart.Neighbor_alltoallw([u, [columns[1], columns[4]]], [u, [columns[0], columns[5]]])
        cart.Free()
    if IS_INTEL and periodic and SIZE <= 2:  # where the plain call swaps the blocks
        expected[:, [0, 5]] = expected[:, [5, 0]]
    assert np.array_equal(get(array), expected)


@everywhere
def test_a_selection_in_blocks(comm, place):
    rows = put(np.full((3 * SIZE, 2), RANK) + np.arange(3.0 * SIZE)[:, None] * 10, place)
    chosen, arrived = (
        convertor.take(rows, range(3 * SIZE - 3, -1, -3)),
        put(np.zeros((SIZE, 2)), place),
    )
    comm.Alltoallv([chosen, [2] * SIZE], arrived)
    assert get(arrived)[:, 1].tolist() == [30 * (SIZE - 1 - RANK) + peer for peer in range(SIZE)]


@everywhere
def test_records(comm, place):
    record = np.dtype("i1,f8", align=True)
    gathered = put(np.zeros(SIZE, record).view("u1"), place)
    comm.Allgather(np.array([(RANK, 0.5)], record), [gathered, 1, record])
    assert get(gathered).view(record).tolist() == [(rank, 0.5) for rank in range(SIZE)]


@everywhere
def test_reductions_of_pairs_and_by_the_user(comm, place):
    record = np.dtype("f8,i4", align=True)
    pairs = put(np.array([(-RANK, RANK), (RANK, RANK)], record).view("u1"), place)
    comm.Allreduce(MPI.IN_PLACE, [pairs, dt.DOUBLE_INT], MPI.MAXLOC)
    assert get(pairs).view(record).tolist() == [(0, 0), (ROOT, ROOT)]

    def add(incoming, total, _):
        np.frombuffer(total)[:] += np.frombuffer(incoming)

    op, array = MPI.Op.Create(add, commute=True), put(np.ones((3, 2)), place)
    comm.Allreduce(MPI.IN_PLACE, array[:, 0], op)
    assert get(array).tolist() == [[SIZE, 1]] * 3
    op.Free()


@everywhere
def test_across_an_intercommunicator(comm, place):
    half = comm.Split(RANK == 0)
    inter = half.Create_intercomm(0, comm, int(RANK == 0))
    root, array = MPI.ROOT if RANK == 0 else 0, put(np.full((SIZE, 2), RANK + 1.0), place)
    inter.Gather(array[:1, 0], array[1:, 1], root)
    inter.Reduce(array[:1, 0], array[:1, 1], root=root)
    inter.Bcast(array[:, 1], root)
    assert get(array)[:, 1].tolist() == [sum(range(2, SIZE + 1)), *range(2, SIZE + 1)]
    inter.Free(), half.Free()


def test_fortran_arrays_bare_and_in_lists(make, plain):
    comm, mine = make(plain, order="F"), np.asfortranarray(numbers(2, 3))
    ours, theirs = (np.zeros((2, 3 * SIZE), order="F") for _ in range(2))
    comm.Allgatherv(mine, [ours, [6] * SIZE])
    plain.Allgatherv(mine, [theirs, [6] * SIZE])
    assert np.array_equal(ours, theirs)


def test_bad_collectives_are_refused(make, plain):
    comm, view = make(plain), np.zeros(4 * SIZE + 2)[::2]
    with pytest.raises(ValueError, match=f"among {SIZE} ranks"):
        comm.Alltoall(MPI.IN_PLACE, view)
    with pytest.raises(IndexError, match="outside"):
        comm.Allgatherv(MPI.IN_PLACE, [view, [3] * SIZE])
    with pytest.raises(ValueError, match=f"expected {SIZE} counts"):
        comm.Alltoallv(MPI.IN_PLACE, [view, [1]])
    with pytest.raises(IndexError, match="outside"):
        comm.Alltoallw(MPI.IN_PLACE, [np.zeros(1), [dt.contiguous(2, "f8")] * SIZE])
    with pytest.raises(TypeError, match="no type to reduce"):
        comm.Allreduce(MPI.IN_PLACE, np.zeros(4, ">f8"))
