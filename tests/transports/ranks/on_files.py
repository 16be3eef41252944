import os
import tempfile
import threading
import time
import tracemalloc

import numpy as np
import pytest
from mpi4py import MPI

import datatypes as dt
import transports
from tests.support.places import get, put
from tests.transports.ranks.on_blocks import grid, spaced
from tests.transports.ranks.on_messages import RANK, SIZE, everywhere
from transports.wrapped import file_access as files

pytestmark = pytest.mark.files


@pytest.fixture
def path(plain):
    with tempfile.TemporaryDirectory() as folder:
        yield os.path.join(plain.bcast(folder), "data")
        plain.Barrier()


OPENERS = {
    "wrap": lambda *given: transports.wrap(MPI.File.Open(*given)),
    "Open": transports.File.Open,
}
on_wrapped = pytest.mark.parametrize("file", ["wrap"], indirect=True)


@pytest.fixture(params=OPENERS)
def file(request, plain, path, monkeypatch):
    monkeypatch.setattr(files, "FRAGMENT_BYTES", 40)
    monkeypatch.setattr(files, "SHORTEST_RUN", 12)
    file = OPENERS[request.param](plain, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
    yield file
    file.Close()


def contents(file, plain, path, dtype="f8"):
    file.Sync(), plain.Barrier(), file.Sync()
    values = np.fromfile(path, dtype)
    plain.Barrier()
    return values


def access(file, name, offset, message, status=None):
    """Any of the calls, completed."""
    if "_at" not in name:
        file.Seek(offset)
    result = getattr(file, name)(*[offset] * ("_at" in name), message, *[status] * bool(status))
    if name.endswith("_begin"):
        getattr(file, name.replace("_begin", "_end"))(message)
    elif name.startswith("I"):
        result.Wait()


LENGTHS = [[23, 0, 7, 12][rank % 4] for rank in range(SIZE)]
KINDS = ["{}", "{}_at", "{}_all", "{}_at_all", "I{}", "I{}_at", "I{}_all", "I{}_at_all"]
KINDS += ["{}_all_begin", "{}_at_all_begin"]


@everywhere
@pytest.mark.parametrize("kind", KINDS)
def test_views_are_written_and_read(file, plain, path, place, kind):
    write, read = (kind.format(verb).capitalize() for verb in ("write", "read"))
    file.Set_view(0, MPI.DOUBLE)
    mine, offset = grid(RANK, LENGTHS[RANK] + 1), sum(LENGTHS[:RANK]) + RANK
    access(file, write, offset, mine if RANK == 1 else spaced(mine, place))
    wanted = np.concatenate([grid(rank, n + 1) for rank, n in enumerate(LENGTHS)])
    assert np.array_equal(contents(file, plain, path), wanted)
    access(file, read, offset, got := spaced(0 * mine, place))
    assert np.array_equal(get(got), mine)
    assert "_at" in kind or file.Get_position() == offset + len(mine)


@everywhere
def test_shared_pointers(file, plain, path, place):
    mine = spaced(grid(RANK, 9), place)
    file.Write_ordered(mine)
    file.Write_ordered_begin(mine[::-1]), file.Write_ordered_end(mine[::-1])
    file.Write_shared(mine), file.Iwrite_shared(mine).Wait()
    rows = contents(file, plain, path).reshape(-1, 9)
    assert sorted(rows[2 * SIZE :].tolist()) == sorted(2 * rows[:SIZE].tolist())
    file.Seek_shared(0)
    got = spaced(np.zeros((4, 9)), place)
    file.Read_ordered(got[0])
    file.Read_ordered_begin(got[1]), file.Read_ordered_end(got[1])
    file.Read_shared(got[2]), file.Iread_shared(got[3]).Wait()
    assert get(got)[:2].tolist() == [grid(RANK, 9).tolist(), grid(RANK, 9)[::-1].tolist()]
    assert all(row in rows.tolist() for row in get(got)[2:].tolist())


@everywhere
@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_a_read_stops_at_the_end_of_the_file(file, plain, path, place, dtype):
    status = MPI.Status()
    file.Write_at_all(0, spaced(grid(0, 0 if RANK else 33, dtype=dtype), place), status)
    assert status.Get_count(MPI.BYTE) == (0 if RANK else 33 * np.dtype(dtype).itemsize)
    contents(file, plain, path, dtype)
    names = ["Read_at", "Read_at_all", "Iread_at", "Read_at_all_begin"]
    for name in names[: 2 if MPI.get_vendor()[0] == "Open MPI" else 4]:  # its others never end
        access(file, name, 0, got := spaced(np.full(70, -1, dtype), place))
        access(MPI.File(file), name, 0, wanted := np.full(70, -1, dtype))
        # Where these gather a collective read on some ranks, they make up what is past the end.
        end = 33 if MPI.get_vendor()[0] in ("Open MPI", "Intel MPI") and "_all" in name else None
        assert np.array_equal(get(got)[:end], wanted[:end])
    file.Read_at(0, got, status)
    assert status.Get_count(MPI.Datatype.fromcode(np.dtype(dtype).char)) == 33


@pytest.mark.parametrize("dtype", ["f4", np.dtype("i1,f8", align=True)])
def test_a_file_view_from_a_view(file, plain, path, dtype):
    whole, columns = np.zeros((7, 3 * SIZE - 3), dtype), np.s_[:, 3 * RANK : 3 * RANK + 3]
    whole[...] = grid(0, *whole.shape)  # the last rank has none of it
    file.Set_size(whole.nbytes)
    file.Set_view(0, whole.dtype, dt.from_view(whole[columns], whole))
    file.Write_all(whole[columns])
    assert np.array_equal(contents(file, plain, path, dtype), whole.ravel())
    file.Read_at_all(0, got := spaced(np.zeros_like(whole[columns])))
    assert np.array_equal(got, whole[columns])


def test_mpi_converts_elements_of_one_type(file, plain, path):
    file.Set_view(0, MPI.DOUBLE, datarep="external32")
    file.Write_at_all(9 * RANK, spaced(grid(RANK, 9)))
    assert np.array_equal(contents(file, plain, path, ">f8")[-9:], grid(SIZE - 1, 9))
    with pytest.raises(TypeError, match="only one basic type"):
        file.Write(np.zeros(2, "i4,f8"))


@pytest.mark.parametrize("file", ["Open"], indirect=True)
def test_a_bad_message_ends_a_collective_call_on_every_rank(file):
    with pytest.raises(ValueError, match="order" if RANK else "another rank"):
        file.Write_all(np.zeros((2, 3)).T if RANK else np.zeros(40)[::2])
    whole = np.zeros((3, 3))
    for view in whole.T, whole[::-1]:
        with pytest.raises(ValueError, match="forwards"):
            file.Set_view(0, "f8", dt.from_view(view, whole))


@on_wrapped
def test_a_refusal_on_a_wrapped_file_is_local(file, plain, path):
    if RANK == 0:
        with pytest.raises(ValueError, match="order"):
            file.Write_at_all(0, np.zeros((2, 3)).T)
    file.Write_at_all(80 * RANK, spaced(grid(RANK, 10)))
    assert np.array_equal(contents(file, plain, path)[-10:], grid(SIZE - 1, 10))


@everywhere
@on_wrapped
@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("where", [np.s_[1:-1, 1:-1], np.s_[-2:0:-1, 1:-1], np.s_[1:-1, -2:0:-1]])
def test_a_peer_may_use_the_plain_file(file, plain, path, place, dtype, interleaved, where):
    whole, status = grid(0, 6, 5 * SIZE).astype(dtype), MPI.Status()
    mine = whole[:, 5 * RANK :][:, :5] if interleaved else whole.reshape(SIZE, 6, 5)[RANK]
    if interleaved:
        file.Set_view(0, whole.dtype, dt.from_view(mine, whole))
    else:
        file.Set_view(mine.nbytes * RANK)
    padded = np.zeros((8, 7), dtype)
    padded[where] = mine
    if RANK == 1:
        MPI.File(file).Write_all(mine.copy(), status)
    else:
        file.Write_all(put(padded, place)[where], status)
    assert status.Get_count(MPI.BYTE) == mine.nbytes
    assert np.array_equal(contents(file, plain, path, dtype), whole.ravel())
    got = put(0 * padded, place)
    MPI.File(file).Read_at_all(0, mine.copy()) if RANK == 1 else file.Read_at_all(0, got[where])
    assert RANK == 1 or np.array_equal(get(got), padded)


@pytest.mark.skipif(MPI.Query_thread() < MPI.THREAD_MULTIPLE, reason="this MPI has no threads")
@pytest.mark.parametrize("opener", OPENERS)
def test_a_thread_writes_while_another_reduces_on_the_world(plain, path, opener):
    def checkpoint():
        file = OPENERS[opener](plain, path, MPI.MODE_CREATE | MPI.MODE_WRONLY)
        time.sleep(0.02 * RANK)
        file.Write_at_all(80 * RANK, spaced(grid(RANK, 10)))
        file.Close()

    (thread := threading.Thread(target=checkpoint)).start()
    for step in range(30):
        MPI.COMM_WORLD.Iallreduce(MPI.IN_PLACE, total := np.full(1, step)).Wait()
        assert total == step * SIZE
        time.sleep(0.002)
    thread.join(), plain.Barrier()
    assert np.array_equal(np.fromfile(path)[-10:], grid(SIZE - 1, 10))


@pytest.mark.parametrize("opener", OPENERS)
def test_a_closed_file_says_so(plain, path, opener):
    file = OPENERS[opener](plain, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
    file.Close()
    with pytest.raises(MPI.Exception) as error:
        file.Write_all(np.ones(1))
    assert error.value.Get_error_class() == MPI.ERR_FILE


def test_the_agreement_matches_no_receive_of_the_program(path):
    file = transports.File.Open(MPI.COMM_WORLD, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
    request = MPI.COMM_WORLD.Irecv(got := np.zeros(100))
    file.Write_at_all(8 * RANK, np.ones(1))
    MPI.COMM_WORLD.Send(np.ones(100), RANK), request.Wait(), file.Close()
    assert got.all()


def test_a_file_of_some_ranks(plain, path):
    half, path = plain.Split(RANK // 2, -RANK), f"{path}{RANK // 2}"
    file = transports.wrap(MPI.File.Open(half, path, MPI.MODE_CREATE | MPI.MODE_RDWR))
    file.Write_at_all(16 * half.rank, spaced(grid(half.rank, 2)))
    assert contents(file, half, path).tolist() == [0, 1, 50, 51]
    file.Close(), half.Free()


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("kind", ["broadcast", "rows", "elements"])
def test_a_large_write_needs_little_memory(plain, path, opener, interleaved, kind):
    file = OPENERS[opener](plain, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
    view = np.broadcast_to(np.arange(1024.0), (0 if RANK else 4 << 10, 1024))
    if kind != "broadcast":
        view = np.tile(view, 2)[:, :1024] if kind == "rows" else view.repeat(2, 1)[:, ::2]
    if interleaved:
        file.Set_view(0, "f8", dt.vector(2, 2 << 20, 1 + (2 << 20), "f8"))
    tracemalloc.start()
    file.Write_all(view)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 << 20 and np.array_equal(contents(file, plain, path)[-1024:], np.arange(1024))
    file.Close()
