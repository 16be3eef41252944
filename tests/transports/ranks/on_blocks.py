"""Counts, lists with a message for each rank, and blocks that come short."""

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from tests.support.places import get, put
from tests.support.plans import on_one_node
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE, everywhere

PARTICLE = np.dtype(
    [("alive", "?"), ("x", "f8", 3), ("cell", [("i", "i2"), ("t", "M8[s]")]), ("tag", "S3")],
    align=True,
)
IS_OPEN_MPI_4 = MPI.get_vendor()[0] == "Open MPI" and MPI.get_vendor()[1] < (5,)
RANKS = range(SIZE)
ROWS = [slice(2 * rank, 2 * rank + 2) for rank in range(SIZE)]


def grid(rank, *shape, dtype="f8"):
    return (np.arange(np.prod(shape)).reshape(shape) + 50 * rank).astype(dtype)


def spaced(values, place="host"):
    """The same values in a view with gaps, which hold zeros."""
    both = np.zeros((*values.shape, 2), values.dtype)
    both[..., 0] = values
    return put(both, place)[..., 0]


def particles(rank, n):
    p = np.zeros(n, PARTICLE)
    p["alive"], p["x"], p["tag"] = True, grid(rank, n, 3), b"ab"
    p["cell"]["i"], p["cell"]["t"] = grid(rank, n), grid(rank, n, dtype="i8")
    return p


def finished(request):
    if isinstance(request, MPI.Prequest | transports.Prequest):
        request.Start(), request.Wait(), request.Free()
    elif request is not None:
        request.Wait()


def forms(comm, name):
    """A collective's blocking, nonblocking and persistent forms, as far as this MPI has them."""
    names = [name, f"I{name.lower()}"] + [f"{name}_init"] * (not IS_OPEN_MPI_4)
    return [lambda *given, name=name: finished(getattr(comm, name)(*given)) for name in names]


@everywhere
@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_a_view_for_each_rank(comm, place, dtype):
    blocks = [np.s_[1:-1, rank::SIZE] for rank in range(SIZE)]
    whole = grid(0, 5, 2 * SIZE + 1, dtype=dtype)
    for gather, scatter, allgather in zip(
        *(forms(comm, name) for name in ("Gatherv", "Scatterv", "Allgatherv")), strict=True
    ):
        source, mine = put(whole, place), spaced(0 * whole[blocks[RANK]], place)
        scatter([source[b] for b in blocks] if RANK == 0 else None, mine)
        assert np.array_equal(get(mine), whole[blocks[RANK]])
        for call, has_all in (gather, RANK == 0), (allgather, True):
            target = put(0 * whole, place)
            call(mine, [target[b] for b in blocks])
            assert np.array_equal(get(target)[1:-1], whole[1:-1] * has_all)
            assert not get(target)[[0, -1]].any()


@everywhere
@pytest.mark.parametrize("name", ["Alltoallv", "Alltoallw"])
def test_a_transpose_by_lists_of_views(comm, place, name):
    whole = grid(0, 2 * SIZE, 2 * SIZE, dtype="i8")
    for call in forms(comm, name):
        rows, columns = put(whole[ROWS[RANK]], place), put(0 * whole[:, ROWS[RANK]], place)
        call([rows[:, each] for each in ROWS], tuple(columns[each] for each in ROWS))
        assert np.array_equal(get(columns), whole[:, ROWS[RANK]])


def test_each_pair_of_ranks_has_its_own_type_in_a_w_form(comm):
    dtypes = [["f8", "i2", PARTICLE][(RANK + peer) % 3] for peer in range(SIZE)]
    sent = [particles(RANK, 3) if d is PARTICLE else grid(RANK, 3, dtype=d) for d in dtypes]
    arrived = [np.zeros(6, each)[::2] for each in dtypes]
    comm.Alltoallw(sent, arrived)
    for peer, each in enumerate(arrived):
        assert np.array_equal(each["x"][0] if each.dtype.names else each, grid(peer, 3))


def test_a_list_may_hold_any_messages_and_empty_ones(comm):
    whole, mine = grid(0, 3 * SIZE), np.zeros(2 * (RANK > 0))
    listed = [convertor.take(whole, [rank, -1]) for rank in range(SIZE)]
    comm.Scatterv([np.empty(0, "f4"), *listed[1:-1], [whole[SIZE - 1 :: 2 * SIZE], "d"]], mine)
    assert mine.tolist() == [RANK, 3 * SIZE - 1] * (RANK > 0)


@pytest.mark.skipif(SIZE != 2, reason="only a list of two can be read both ways")
def test_two_integers_are_counts_unless_they_are_part_of_the_first_array(comm):
    target, mine = np.zeros(4, int), np.full(2, RANK + 1)
    comm.Allgatherv(mine, [target, np.array([2, 2])])
    assert target.tolist() == [1, 1, 2, 2]
    comm.Allgatherv(mine, [target[2:], target[:2]])
    assert target.tolist() == [2, 2, 1, 1]
    with pytest.raises(ValueError, match=r"only 0.*Region\(b\)"):
        comm.Allgatherv(mine, [np.zeros(2, int), np.zeros(2, int)])
    with pytest.raises(IndexError, match=r"outside.*Region\(b\)"):
        comm.Scatterv([mine, mine + 7], target, RANK)


def test_nothing_needs_to_come(comm):
    u, alone = grid(RANK, 3, 4), transports.wrap(MPI.COMM_SELF).Create_cart([1], [False])
    alone.Neighbor_alltoallv([u[:, 1], u[:, 2]], [u[:, 0], u[:, 3]])
    comm.Alltoallw([u[:0, 0]] * SIZE, [u[:0, 1]] * SIZE)
    comm.Allgatherv(u[:0, 0], [None, 0, np.float64])
    assert np.array_equal(u, grid(RANK, 3, 4))
    alone.Free()


@on_one_node  # between nodes, Open MPI 5.0 fails on this Allgather
def test_absolute_addresses(comm):
    mine, out = grid(RANK, 2), spaced(np.zeros(2 * SIZE))
    absolute = MPI.DOUBLE.Create_hindexed([2], [MPI.Get_address(mine)]).Commit()
    comm.Allgather([MPI.BOTTOM, 1, absolute], out)
    comm.Bcast([MPI.BOTTOM, 1, absolute])
    assert out[-2:].tolist() == grid(SIZE - 1, 2).tolist() and mine.tolist() == [0, 1]
    absolute.Free()


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("name", ["Neighbor_alltoallv", "Neighbor_alltoallw"])
@everywhere
def test_a_halo_by_lists_of_views(comm, place, name, periodic):
    expected = grid(RANK, 3, 6, dtype="i4")
    u, cart = put(expected, place), comm.Create_cart([SIZE], [periodic])
    getattr(cart, name)([u[:, 1], u[:, 4]], [u[:, 0], u[:, 5]])
    for peer, ghost, source in zip(cart.Shift(0, 1), (0, 5), (4, 1), strict=True):
        if peer != MPI.PROC_NULL:
            expected[:, ghost] = grid(peer, 3, 6)[:, source]
    assert np.array_equal(get(u), expected)
    cart.Free()


@everywhere
@pytest.mark.parametrize("named", [None, MPI.DOUBLE])
def test_part_of_a_view(comm, place, named):
    for start in 0, 1:
        got = spaced(np.full(6, -1.0), place)
        sent = [spaced(grid(RANK, 6), place), (4, 2 * start), named]
        comm.Sendrecv(sent, NEXT, recvbuf=[got, (4, start), named], source=PREVIOUS)
        wanted = np.full(6, -1.0)
        wanted[start:][:4] = grid(PREVIOUS, 6)[2 * start :][:4]
        assert np.array_equal(get(got), wanted)
        requests = [
            comm.Recv_init([got, (2, 4), named], PREVIOUS),
            comm.Send_init([got, (2, 1), named], NEXT),
        ]
        transports.Prequest.Startall(requests), transports.Request.Waitall(requests)
        wanted[4:] = wanted[1:3] - 50 * PREVIOUS + 50 * ((RANK - 2) % SIZE)
        assert np.array_equal(get(got), wanted)

    got = spaced(np.ones(3 * SIZE), place)
    comm.Allgather([spaced(grid(RANK, 6), place), 2, named], [got, 2, named])
    comm.Allreduce(MPI.IN_PLACE, [got, (1, 2 * SIZE), named])
    comm.Sendrecv(np.ones(2), RANK, recvbuf=[got, 2, named], source=RANK, op="sum")
    wanted = [1, 2, *np.ravel([grid(rank, 2) for rank in range(1, SIZE)]), SIZE, *[1] * (SIZE - 1)]
    assert get(got).tolist() == wanted


def test_counts_are_in_records_and_strings(comm):
    out, counts = np.zeros(6 * SIZE, PARTICLE)[::2], [3 - rank % 2 for rank in range(SIZE)]
    comm.Allgatherv(particles(RANK, counts[RANK]), [out, counts])
    assert (out[: sum(counts)] == np.concatenate(list(map(particles, range(SIZE), counts)))).all()

    order, mine = np.arange(2 * SIZE)[::-1], np.zeros(2, PARTICLE)
    source = particles(0, 2 * SIZE)
    for message in (
        convertor.take(source, order),
        convertor.concat(source[::-1][:1], source[-2::-1]),
    ):
        comm.Scatterv([message, [2] * SIZE], mine)
        assert (mine == source[order][ROWS[RANK]]).all()

    names = np.array([f"n{number}" for number in range(2 * SIZE + 1)], "U4")
    mine = np.zeros(2 + (RANK == 0), "U4")
    comm.Scatterv(names if RANK == 0 else None, mine)
    assert (mine == np.array_split(names, SIZE)[RANK]).all()
    with pytest.raises(ValueError, match=f"cannot split {2 * SIZE + 1} elements"):
        comm.Alltoall(MPI.IN_PLACE, names)

    points, total = np.ones(2 * SIZE, "f8,f8,f8"), np.zeros(2, "f8,f8,f8")
    comm.Reduce_scatter(points, total, [2] * SIZE)
    assert total.tolist() == [(SIZE,) * 3] * 2


@everywhere
@pytest.mark.parametrize("lay", [spaced, put])
def test_counts_on_a_device(comm, place, lay):
    counts, places = put(np.full(SIZE, 2, "i4"), place), put(np.arange(SIZE)[::-1] * 2, place)
    out = lay(np.zeros(2 * SIZE), "host")
    comm.Allgatherv([grid(RANK, 3), counts[0]], [out, (counts, places)])
    assert out.tolist() == np.ravel([grid(rank, 2) for rank in reversed(range(SIZE))]).tolist()
    comm.Reduce_scatter(out, total := np.zeros(2), counts, MPI.MAX)
    assert np.array_equal(total, out[ROWS[RANK]])
    comm.Alltoallw(
        MPI.IN_PLACE, [out := grid(RANK, 2 * SIZE), counts, places * 8, [MPI.DOUBLE] * SIZE]
    )
    assert out[-2:].tolist() == grid(0, 2 * SIZE)[ROWS[SIZE - 1 - RANK]].tolist()


def short(rank):
    return 3 - rank % 2


# Each takes a communicator and two arrays of 3 * SIZE elements.
SHORT = {
    "Gatherv": lambda c, a, b: c.Gatherv(a[: short(RANK)], [b, [3] * SIZE]),
    "Igatherv": lambda c, a, b: c.Igatherv(a[: short(RANK)], [b, [3] * SIZE]).Wait(),
    "Allgatherv": lambda c, a, b: c.Allgatherv(a[: short(RANK)], [b, [3] * SIZE]),
    "Scatterv": lambda c, a, b: c.Scatterv([a, list(map(short, RANKS))], b[:3]),
    "Alltoallv": lambda c, a, b: c.Alltoallv(
        [a, [short(RANK - r) for r in RANKS]], [b, [3] * SIZE]
    ),
    "Gather": lambda c, a, b: c.Gather(a[: short(RANK)], b),
    "Bcast": lambda c, a, b: c.Bcast(b[:3] if RANK else a[:2]),
    "Exscan": lambda c, a, b: c.Exscan(a, b, MPI.MAX),
}


@everywhere
@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
@pytest.mark.parametrize("name", SHORT)
def test_only_what_arrives_is_unpacked(wrapped, plain, place, dtype, name):
    if name in ("Allgatherv", "Gather", "Bcast") and (
        SIZE > 2 or MPI.get_vendor()[0] != "Open MPI"
    ):
        pytest.skip("MPI itself refuses short blocks here, or passes on its own scratch memory")
    sent, expected = grid(RANK, 3 * SIZE, dtype=dtype), np.full(3 * SIZE, 222, dtype)
    target = spaced(expected, place)
    SHORT[name](wrapped, spaced(sent, place), target)
    SHORT[name](plain, sent, expected)
    assert np.array_equal(get(target), expected)


def test_counts_past_the_end_are_refused(make, plain):
    comm, memory, column = make(plain), np.zeros(40), MPI.DOUBLE.Create_vector(2, 1, 8).Commit()
    for buffer in memory[:4], memory[:8:2]:
        for call in (
            lambda b: comm.Send([b, 5, MPI.DOUBLE], RANK),
            lambda b: comm.Irecv([b, (2, 3)], RANK),
            lambda b: comm.Bcast([b, np.int32(5), "d"], RANK),
            lambda b: comm.Allreduce(MPI.IN_PLACE, [b, 5, MPI.DOUBLE]),
            lambda b: comm.Allgather(np.zeros(3), [b, 3, MPI.DOUBLE]),
            lambda b: comm.Allgatherv(np.zeros(3), [b, np.full(SIZE, 3)]),
            lambda b: comm.Allgatherv(np.zeros(1), [b, 1, [4] * SIZE, MPI.DOUBLE]),
        ):
            with pytest.raises(IndexError, match="outside"):
                call(buffer)
    with pytest.raises(IndexError, match="outside"):
        comm.Recv([memory[:8], 1, column], RANK)
    with pytest.raises(IndexError, match="outside"):
        comm.Alltoallw(MPI.IN_PLACE, [memory[:8], [column] * SIZE])
    with pytest.raises(ValueError, match=f"for each of {SIZE} peers, got {SIZE + 3}"):
        comm.Allgatherv(memory[:1], [memory[i : i + 1] for i in range(SIZE + 3)])
    with pytest.raises(ValueError, match="24 bytes, but its block only 16"):
        comm.Allgather(np.ones(3), memory[: 4 * SIZE : 2])
    with pytest.raises(TypeError, match="v and w forms"):
        comm.Alltoall([memory[:1], memory[1:2]], memory[2 : 2 + SIZE])
    assert not memory.any()
    column.Free()
