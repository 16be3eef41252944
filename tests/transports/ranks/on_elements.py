"""No element is taken for one of another type."""

import ml_dtypes
import numpy as np
import pytest
from mpi4py import MPI

import convertor
from tests.transports.ranks.on_blocks import forms, grid, spaced
from tests.transports.ranks.on_messages import RANK, SIZE

every_layout = pytest.mark.parametrize("lay", [np.copy, spaced])


@every_layout
@pytest.mark.parametrize(
    ("sent", "received"),
    [("f4", "f8"), ("i8", "f8"), (">f8", "f8"), (">f8", ">i8"), ("U2", "U3"), ("m8[s]", "m8[ms]")],
)
def test_buffers_that_disagree_are_refused(comm, lay, sent, received):
    source, target = lay(np.ones(SIZE, sent)), lay(np.zeros(SIZE, received))
    for call in (
        lambda: comm.Allgather(source[:1], target),
        lambda: comm.Ialltoallv([source, 1], [target, [1] * SIZE]),
        lambda: comm.Gatherv(source[:1], [target[i : i + 1] for i in range(SIZE)], RANK),
        lambda: comm.Scatterv([source[:1], *[target[:1]] * (SIZE - 1)], source[:1], RANK),
        lambda: comm.Allreduce(source, convertor.take(target, range(SIZE))),
    ):
        with pytest.raises(ValueError, match="disagree"):
            call()
    assert np.array_equal(target, np.zeros(SIZE, received))


@pytest.mark.parametrize("count", [64, 40_000, 1 << 20])
def test_the_sides_of_an_allgather_may_have_types_of_different_sizes(comm, count):
    """At which of these counts Intel MPI's own gives wrong bytes depends on the machine."""
    pair, whole = MPI.DOUBLE.Create_contiguous(2).Commit(), np.arange(1.0, SIZE * count + 1)
    mine = whole[RANK * count :][:count]
    comm.Allgather([mine, count // 2, pair], got := np.zeros_like(whole))
    assert np.array_equal(got, whole)
    comm.Allgather(mine, [got := np.zeros_like(whole), count // 2, pair])
    assert np.array_equal(got, whole)
    got = np.zeros_like(whole)
    ours, theirs = (MPI.DOUBLE.Create_hindexed([count], [MPI.Get_address(a)]) for a in (mine, got))
    comm.Allgather([MPI.BOTTOM, 1, ours.Commit()], got)
    assert np.array_equal(got, whole)
    got[:] = 0
    comm.Allgather(mine, [MPI.BOTTOM, 1, theirs.Commit()])
    assert np.array_equal(got, whole)
    pair.Free(), ours.Free(), theirs.Free()


@every_layout
def test_buffers_agree_if_their_elements_do(comm, lay):
    for source, target in (
        (np.arange(2, dtype="l"), np.zeros(2 * SIZE, "q")),
        (np.array([1j]), np.zeros(2 * SIZE)),
        (np.array([(1, 2)], "f4,f4"), np.zeros(2 * SIZE, "f4")),
        (np.array([(1, 2)], "i2,f8"), np.zeros(SIZE, [("a", "i2"), ("b", "f8")])),
        (np.ones(1), np.zeros(8 * SIZE, "u1")),
    ):
        comm.Allgather(lay(source), got := lay(target))
        assert got.tobytes() == source.tobytes() * SIZE
    comm.Allgather([lay(np.ones(2, ">f4")), MPI.BYTE], [got := lay(np.zeros(SIZE)), MPI.BYTE])
    assert got.tobytes() == np.ones(2 * SIZE, ">f4").tobytes()
    comm.Allgatherv(
        np.empty(0) if RANK else np.ones(1, "i4"),
        [got := np.zeros(1, "i4"), [1] + [0] * (SIZE - 1)],
    )
    assert got == 1


@pytest.mark.parametrize(
    ("dtype", "named"), [("f8", MPI.FLOAT), ("f8", MPI.LONG), (">f8", "d"), ("u4", MPI.INT)]
)
def test_a_type_that_contradicts_a_view_is_refused(comm, dtype, named):
    view = spaced(np.ones(4, dtype))
    for message in view, convertor.concat(view, view[:1]):
        with pytest.raises(TypeError, match="does not match"):
            comm.Send([message, named], RANK)


@every_layout
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize(
    ("value", "pair"), [("f8", MPI.DOUBLE_INT), ("i4", MPI.TWOINT), ("i2", MPI.SHORT_INT)]
)
def test_pair_records(comm, lay, named, align, value, pair):
    for reduce in forms(comm, "Allreduce"):
        pairs = lay(np.zeros(4, np.dtype([("value", value), ("where", "i4")], align=align)))
        pairs["value"], pairs["where"] = [RANK, -RANK, 5, RANK % 2], RANK
        reduce(MPI.IN_PLACE, [pairs, pair] if named else pairs, MPI.MAXLOC)
        assert pairs.tolist() == [(SIZE - 1, SIZE - 1), (0, 0), (5, 0), (1, 1)]
    comm.Exscan(pairs.copy(), pairs, MPI.MINLOC)
    assert pairs[2].tolist() == (5, 0)


def test_a_record_that_is_no_pair_is_refused(comm):
    with pytest.raises(TypeError, match="a value and an int32"):
        comm.Allreduce(MPI.IN_PLACE, np.zeros(2, "f8,i8"), MPI.MAXLOC)


def tensor(values):
    torch = pytest.importorskip("torch")
    return torch.tensor(values.astype("f4")).to(getattr(torch, values.dtype.name))


@pytest.mark.parametrize("lay", [np.copy, spaced, tensor])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sums_of_half_floats(wrapped, lay, dtype):
    values = [grid(rank, SIZE) / 100 + 0.5 for rank in range(SIZE)]
    values = [(np.round(each * 4) / 4).astype(dtype) for each in values]
    for name, total in ("Allreduce", sum(values)), ("Scan", sum(values[: RANK + 1])):
        for reduce in forms(wrapped, name):
            reduce(MPI.IN_PLACE, mine := lay(values[RANK]))
            assert mine.tolist() == total.tolist()
    for reduce in forms(wrapped, "Reduce_scatter"):
        reduce(lay(np.full(2 * SIZE, RANK, dtype)), mine := np.zeros(2, dtype), [2] * SIZE, MPI.MAX)
        assert mine.tolist() == [SIZE - 1] * 2
    for named in MPI.SHORT, MPI.BYTE, MPI.FLOAT:
        with pytest.raises(TypeError, match="cannot compute"):
            wrapped.Allreduce(MPI.IN_PLACE, [lay(values[RANK]), named])


@every_layout
@pytest.mark.parametrize("dtype", ["S2", "U2", "m8[s]"])
def test_strings_and_times_are_not_reduced_as_integers(comm, lay, dtype):
    for reduce in forms(comm, "Allreduce"):
        with pytest.raises(TypeError, match="strings or times"):
            reduce(lay(np.ones(2, dtype)), lay(np.zeros(2, dtype)), MPI.MAX)
        with pytest.raises(TypeError, match="strings or times"):
            reduce(MPI.IN_PLACE, [lay(np.zeros(2, dtype)), np.dtype(dtype)], MPI.MAX)
    with pytest.raises(TypeError, match="cannot compute"):
        comm.Allreduce(MPI.IN_PLACE, [lay(np.ones(2, ">i4")), MPI.INT])
    comm.Allreduce(MPI.IN_PLACE, [times := lay(np.ones(2, "m8[s]")), MPI.INT64_T])
    assert (times.view("i8") == SIZE).all()
