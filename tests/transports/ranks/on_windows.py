import gc
import tracemalloc

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
import transports
from tests.support.places import HOST_AND_DEVICE, get, needs_opencl, put
from tests.transports.ranks.on_blocks import IS_OPEN_MPI_4, PARTICLE, grid, particles, spaced
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE, everywhere


@pytest.fixture
def window(plain):
    """Makes a window that holds some values, and the array over its memory."""
    made = []

    def make(values, unit=None, **options):
        theirs = MPI.Win.Allocate(values.nbytes, unit or values.itemsize, comm=plain)
        made.append(win := transports.wrap(theirs, **options))
        array = np.frombuffer(win.tomemory(), values.dtype).reshape(values.shape)
        array[...] = values
        plain.Barrier()
        return win, array

    yield make
    for win in made:
        win.Free()


VIEWS = {
    "column": lambda a: a[:, 0],
    "reversed": lambda a: a[::-1, -1],
    "backwards": lambda a: a[2, :1:-1],
    "box": lambda a: a[1:3, 1::3],
}


@everywhere
@pytest.mark.parametrize("dtype", ["f8", "i1", "c8"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_put_and_get_with_a_view_as_the_target(window, place, dtype, view):
    win, u = window(expected := grid(RANK % 2, 4, 6, dtype=dtype), unit=1 + RANK)
    got = spaced(np.zeros(4, dtype), place)
    win.Fence()
    win.Get(got, NEXT, view(u))
    win.Fence()
    assert get(got).tolist() == view(grid(NEXT % 2, 4, 6)).ravel().tolist()
    win.Put(spaced(-grid(RANK % 2, 4, dtype=dtype), place), NEXT, target=view(u))
    win.Put(got, MPI.PROC_NULL, target=view(u))
    gc.collect()
    win.Fence()
    view(expected).flat = -grid(PREVIOUS % 2, 4)
    assert np.array_equal(u, expected)


@everywhere
def test_targets_are_mpi4pys(window, place):
    column = MPI.DOUBLE.Create_vector(2, 1, 3).Commit()
    for origin, target, places in (
        (lambda a: a[:4:2], None, [0, 1]),
        (lambda a: a[:4:2], np.int32(3), [3, 4]),
        (lambda a: a[:4:2], (1, 2), [1, 2]),
        (lambda a: a[:4:2], (1, 1, column), [1, 4]),
        (lambda a: a[:2], [1, 1, dt.vector(2, 1, 4, "f8")], [1, 5]),
        (lambda a: [a, 1, column], 2, [2, 5]),
    ):
        win, u = window(np.zeros(6))
        win.Fence()
        win.Put(origin(put(np.ones(6), place)), NEXT, target)
        win.Fence()
        assert np.flatnonzero(u).tolist() == places
    column.Free()


def passive(call, one=True, after=None):
    def epoch(win, access):
        win.Lock(NEXT, MPI.LOCK_SHARED) if one else win.Lock_all()
        access()
        yield getattr(transports.wrap(win), call)(*[NEXT] * one)  # through another wrapper
        if after:
            getattr(win, after)(*[NEXT] * one)

    return epoch


def general(win, access):
    group = win.Get_group()
    win.Post(group.Incl([PREVIOUS])), win.Start(group.Incl([NEXT]))
    access()
    yield win.Complete()
    win.Wait()


EPOCHS = {
    "Unlock": passive("Unlock"),
    "Unlock_all": passive("Unlock_all", False),
    "Flush": passive("Flush", after="Unlock"),
    "Flush_local": passive("Flush_local", after="Unlock"),
    "Flush_all": passive("Flush_all", False, "Unlock_all"),
    "Flush_local_all": passive("Flush_local_all", False, "Unlock_all"),
    "Complete": general,
}


@everywhere
@pytest.mark.parametrize("name", EPOCHS)
def test_results_are_in_place_after_each_synchronisation_and_only_once(window, place, name):
    (win, _), got, requests = window(grid(RANK, 6)), spaced(np.full((2, 4), -1.0), place), []

    def access():
        win.Get(got[0], NEXT, (1, 3))
        if name != "Complete":
            requests.append(win.Rget(got[1], NEXT, (2, 3)))

    for _ in EPOCHS[name](win, access):
        assert get(got)[0].tolist() == [*grid(NEXT, 6)[1:4], -1]
        assert not requests or get(got)[1].tolist() == [*grid(NEXT, 6)[2:5], -1]
        convertor.unpack(np.zeros(8), got)
    transports.Request.Waitall(requests)
    assert not get(got).any()


@everywhere
def test_accumulations(window, plain, place):
    win, u = window(np.zeros((3, 4), "l"))
    ones, old = spaced(np.ones(3, "l"), place), spaced(np.full(3, -1, "l"), place)
    win.Lock(0, MPI.LOCK_SHARED)
    win.Accumulate(ones, 0, u[:, 0])
    win.Accumulate(np.ones(3, "l"), 0, u[:, 0])
    MPI.Request.Waitall([win.Raccumulate(ones, 0, u[:, 0]), win.Rput(ones[:0], 0)])
    win.Rget_accumulate(ones, old, 0, (1, 3, MPI.LONG)).Wait()
    assert get(old).min() >= 0 and get(old).max() < SIZE
    win.Fetch_and_op(ones[:1], old[:1], 0, 5)
    win.Unlock(0)
    assert sorted(plain.allgather(get(old)[0])) == list(range(SIZE))
    win.Lock(0, MPI.LOCK_SHARED)
    win.Get_accumulate(None, old, 0, u[:, 0], MPI.NO_OP)
    win.Unlock(0)
    assert get(old).tolist() == [3 * SIZE] * 3


@everywhere
@pytest.mark.skipif(IS_OPEN_MPI_4, reason="it crashes in this call on shared memory")
def test_compare_and_swap(window, plain, place):
    (win, _), values = window(np.zeros(2, "l")), put(np.array([1 + RANK, 0, -1]), place)
    win.Lock(0, MPI.LOCK_SHARED)
    win.Compare_and_swap(values[:1], values[1:2], values[2:], 0, 1)
    win.Unlock(0)
    seen = plain.allgather(get(values)[2])
    assert set(seen) == {0, 1 + seen.index(0)} and seen.count(0) == 1


def test_records_keep_their_padding_at_the_target(window):
    win, u = window(np.zeros(6, PARTICLE))
    win.Fence()
    win.Put(particles(RANK, 4)[::2], NEXT, 4)
    win.Put(convertor.take(particles(RANK, 4), [3, 1]), NEXT, u[:4:2])
    win.Fence()
    assert (u[[4, 5, 0, 2]] == particles(PREVIOUS, 4)[[0, 2, 3, 1]]).all()
    win.Get(x := np.zeros((3, 3)), NEXT, u["x"][::2])
    win.Fence()
    assert np.array_equal(x, particles(RANK, 4)["x"][[3, 1, 0]])


def test_pairs(window):
    win, u = window(np.zeros(4, np.dtype("f8,i4", align=True)))
    win.Fence()
    win.Accumulate(np.array([(RANK + 1, RANK), (1, RANK + 1)], u.dtype), 0, u[::2], MPI.MAXLOC)
    win.Fence()
    assert RANK or u[::2].tolist() == [(SIZE, SIZE - 1), (1, 1)]


def test_the_order_rule(window):
    win, u = window(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="order"):
        win.Put(grid(0, 3, 2).T, NEXT)
    win.Fence()
    transports.wrap(win, order="C").Put(grid(0, 3, 2), NEXT, u.T)
    win.Fence()
    assert np.array_equal(u.T, grid(0, 3, 2))


def test_bad_calls_are_refused(window):
    win, u = window(np.zeros((4, 4)))
    for error, text, origin, target in (
        (ValueError, "outside", u[0], np.zeros(4)),
        (ValueError, "32 bytes, but the target has 16", u[0], u[0, :2]),
        (ValueError, "32 bytes, but the target has 16", u[:, 0], (0, 2)),
        (ValueError, "disagree", np.zeros(8, "f4"), u[:, 0]),
        (TypeError, "must be a view", u[0], convertor.take(u[0], [3, 0, 1, 2])),
        (IndexError, "outside", [u[0], 5], None),
    ):
        for call in win.Put, win.Accumulate:
            with pytest.raises(error, match=text):
                call(origin, NEXT, target)
    with pytest.raises(TypeError, match="no type to reduce"):
        win.Accumulate(np.zeros(4, ">f8"), NEXT)


def test_host_memory_may_be_kept(window, plain):
    win, _ = window(np.zeros(4))
    try:
        MPI.Win.Create(bytearray(8), comm=plain).Free()
    except MPI.Exception:
        pytest.skip("this MPI makes no window over a program's memory")
    for memory in MPI.BOTTOM, None, bytearray(8), np.zeros(1, "i2,f8"):
        made = win.Create(memory, comm=plain)
        assert isinstance(made, transports.Window)
        made.Free()


@needs_opencl
def test_memory_that_mpi_would_keep_must_be_in_its_reach(window, comm):
    (win, _), array = window(np.zeros(4)), put(np.zeros(4), "opencl")
    for call in win.Create, win.Attach, comm.Attach_buffer:
        with pytest.raises(BufferError, match="can reach"):
            call(array)


@pytest.mark.skipif(MPI.Get_version() < (4, 0), reason="there are no persistent collectives")
def test_requests_after_persistent_collectives(window, plain):
    """Intel MPI reuses those requests, and its `Test` then follows a stale pointer."""
    (win, _), got = window(grid(RANK, 6)), np.zeros((20, 3, 2))
    rows = np.zeros((60, 4))  # which mpi4py would not keep
    sums = [plain.Allreduce_init(MPI.IN_PLACE, each) for each in rows]
    MPI.Prequest.Startall(sums), MPI.Request.Waitall(sums), [each.Free() for each in sums]
    win.Lock(NEXT, MPI.LOCK_SHARED)
    requests = [win.Rget(each[:, 0], NEXT, (2, 3)) for each in got]
    transports.Request.Waitall(requests + [win.Rget(np.zeros(3), NEXT) for _ in got])
    win.Unlock(NEXT)
    assert (got[:, :, 0] == grid(NEXT, 6)[2:5]).all()


def test_an_accumulation_into_an_empty_view_does_nothing(window):
    win, u = window(grid(0, 4, 6))
    nothing = np.ones((4, 6))[2:2, 1:3]
    win.Lock(NEXT)
    win.Accumulate(nothing, NEXT, u[2:2, 1:3])
    win.Get_accumulate(nothing, nothing.copy(), NEXT, u[2:2, 1:3])
    win.Raccumulate(nothing, NEXT, u[2:2, 1:3]).Wait()
    win.Unlock(NEXT)
    assert np.array_equal(u, grid(0, 4, 6))


RESULTS = {
    "column": (lambda a: a[::-1, 1], lambda a: a[::-1, 1]),
    "part": (lambda a: [a[:, :2], 4], lambda a: a[:2, :2].ravel()),
    "take": (lambda a: convertor.take(a[:, 0], [3, 0, 2, 1]), lambda a: a[[3, 0, 2, 1], 0]),
    "concat": (lambda a: convertor.concat(a[1, :3], a[0, :1]), lambda a: [*a[1, :3], a[0, 0]]),
}


@pytest.mark.parametrize("opens", ["plain", "wrapped"])
@pytest.mark.parametrize(("message", "chosen"), RESULTS.values(), ids=RESULTS)
def test_the_plain_window_may_synchronize(plain, opens, message, chosen):
    theirs = MPI.Win.Allocate(64, 8, comm=plain)
    np.frombuffer(theirs.tomemory())[:] = grid(RANK, 8) + 1
    ours, (got, fetched) = transports.wrap(theirs), np.zeros((2, 4, 3))
    (theirs if opens == "plain" else ours).Fence()
    ours.Get(message(got), NEXT)
    ours.Get_accumulate(spaced(np.ones(4)), message(fetched), NEXT, 4)
    theirs.Fence()
    ours.Get(sums := np.zeros(4), NEXT, 4)
    theirs.Fence()
    theirs.Free()
    assert [*chosen(got), *chosen(fetched)] == (grid(NEXT, 8) + 1).tolist()
    assert np.count_nonzero(got) == 4 and (sums == np.add(chosen(fetched), 1)).all()


def test_puts_under_plain_fences_keep_no_staging(plain):
    theirs = MPI.Win.Allocate(8 * 4000, 8, comm=plain)
    ours, column = transports.wrap(theirs), spaced(np.ones(4000))
    theirs.Fence()
    tracemalloc.start()
    for _ in range(300):
        ours.Put(column[:], NEXT)
        theirs.Fence()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert np.frombuffer(theirs.tomemory()).all() and grown < 10 * column.nbytes
    theirs.Free()


@pytest.mark.parametrize("place", HOST_AND_DEVICE[1:])
def test_a_result_on_a_device_needs_an_epoch_of_the_wrapped_window(plain, place):
    theirs = MPI.Win.Allocate(32, 8, comm=plain)
    theirs.Fence()
    with pytest.raises(BufferError, match="wrapped window"):
        transports.wrap(theirs).Get(put(np.zeros(4), place), NEXT)
    theirs.Fence()
    theirs.Free()
