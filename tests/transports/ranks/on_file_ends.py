"""A read past the end of a file counts and changes only what the file has."""

import os

import numpy as np
import pytest
from mpi4py import MPI

import datatypes as dt
from tests.support.places import get
from tests.transports.ranks.on_blocks import spaced
from tests.transports.ranks.on_files import KINDS, file, path  # noqa: F401
from tests.transports.ranks.on_messages import RANK, SIZE, everywhere

pytestmark = pytest.mark.files

VALUES, UNSET = np.arange(1.0, 20), -7.0
# Each filetype with the places of its elements.
VIEWS = {
    "whole": (MPI.DOUBLE, np.arange(19)),
    "gaps": (dt.resized(0, 40, dt.indexed_block(1, [0, 3], "f8")), np.sort(np.r_[0:19:5, 3:19:5])),
}
views = pytest.mark.parametrize(("filetype", "places"), VIEWS.values(), ids=VIEWS)


@pytest.fixture
def filled(file, plain, path):  # noqa: F811
    if RANK == 0:
        file.Write_at(0, VALUES)
    file.Sync(), plain.Barrier(), file.Sync()
    return file


def read(file, name, offset, message):  # noqa: F811
    """The count of any read, once it is complete."""
    status, place = MPI.Status(), [offset] * ("_at" in name)
    if not (place or "shared" in name or "ordered" in name):
        file.Seek(offset)
    if name.endswith("_begin"):
        getattr(file, name)(*place, message)
        getattr(file, name.replace("_begin", "_end"))(message, status)
    elif name.startswith("I"):
        getattr(file, name)(*place, message).Wait(status)
    else:
        getattr(file, name)(*place, message, status)
    return status.Get_count(MPI.DOUBLE)


def is_clipped(got, count, available):
    wanted = [*available[: len(got)], *[UNSET] * len(got)][: len(got)]
    return get(got).tolist() == wanted and count == min(len(got), len(available))


def named(kind):
    return kind.format("read" if kind[0] == "I" else "Read")


@views
@everywhere
@pytest.mark.parametrize("kind", KINDS)
def test_each_rank_asks_for_more(filled, kind, place, filetype, places):
    filled.Set_view(0, "f8", filetype)
    offset = len(places) - 8 + 6 * RANK
    unset = np.full(6, UNSET)
    for got in spaced(unset, place), *[unset.copy()] * (place == "host"):
        count = read(filled, named(kind), offset, got)
        assert is_clipped(got, count, VALUES[places][offset:])


def test_under_a_derived_type(filled):
    got, column = np.full((6, 2), UNSET), MPI.DOUBLE.Create_vector(6, 1, 2).Commit()
    count = read(filled, "Read_at_all", 8 * 15, [got, 1, column])
    assert is_clipped(got[:, 0], count, VALUES[15:]) and (got[:, 1] == UNSET).all()


def test_a_file_that_grows_and_shrinks(filled, plain):
    for length in 19, 30, 5:
        plain.Barrier()
        filled.Set_size(8 * length)
        filled.Sync(), plain.Barrier(), filled.Sync()
        assert read(filled, "Iread_at", 0, np.zeros(25)) == min(25, length)


def test_a_rank_reads_back_its_collective_write(file):  # noqa: F811
    for step in range(20):
        offset, values = 48 * (SIZE * step + RANK), np.full(6, step + 1.0)
        file.Write_at_all(offset, values)
        assert read(file, "Read_at_all", offset, got := np.zeros(6)) == 6 and got[-1] == step + 1


@views
@pytest.mark.parametrize("name", ["Read_shared", "Iread_shared"])
def test_by_the_shared_pointer(filled, plain, name, filetype, places):
    filled.Set_view(0, "f8", filetype)
    filled.Seek_shared(len(places) - 8)
    for turn in range(SIZE):
        if turn == RANK:
            count = read(filled, name, None, got := np.full(6, UNSET))
        plain.Barrier()
    assert is_clipped(got, count, VALUES[places][len(places) - 8 + 6 * RANK :])


@views
@pytest.mark.parametrize("name", ["Read_ordered", "Read_ordered_begin"])
def test_in_order(filled, name, filetype, places):
    if filled._comm is None and name.endswith("begin") and MPI.get_vendor()[0] == "Open MPI":
        pytest.skip("it raises, and leaves a file that cannot be closed")
    filled.Set_view(0, "f8", filetype)
    filled.Seek_shared(len(places) - 8)
    try:
        count = read(filled, name, None, got := np.full(6, UNSET))
    except EOFError as error:
        assert filled._comm is None and "File.Open" in str(error)
    else:
        assert is_clipped(got, count, VALUES[places][len(places) - 8 + 6 * RANK :])


INTEGERS = np.array([5, 2**40 + 3, -(2**62)])


@pytest.mark.parametrize(
    "message",
    [lambda a: a, memoryview, lambda a: [a, 3], lambda a: [a, "l"], lambda a: a.view("u8")],
)
def test_64_bit_integers_in_external32(file, plain, path, message):  # noqa: F811
    file.Set_view(24 * RANK, "i8", datarep="external32")
    file.Write_at(0, message(INTEGERS))
    file.Sync(), plain.Barrier(), file.Sync()
    file.Read_at(0, message(got := np.zeros(3, int)))
    assert got.tolist() == INTEGERS.tolist()
    assert np.fromfile(path, ">i8").tolist() == SIZE * INTEGERS.tolist()


@pytest.mark.parametrize("lay", [np.copy, spaced])
@pytest.mark.parametrize(
    "name",
    ["I{}", "I{}_at", "I{}_all", "I{}_at_all", "{}_all_begin", "{}_at_all_begin", "{}_at_all"],
)
def test_every_call_converts_to_external32(file, plain, path, name, lay):  # noqa: F811
    def access(verb, message):
        file.Set_view(VALUES.nbytes * RANK, "f8", datarep="external32")
        method = name.format(verb).capitalize()
        if request := getattr(file, method)(*[0] * ("_at" in name), message):
            request.Wait()
        elif "begin" in name:
            getattr(file, method.replace("begin", "end"))(message)
        file.Sync(), plain.Barrier(), file.Sync()

    access("write", lay(VALUES))
    access("read", got := lay(0 * VALUES))
    assert np.array_equal(got, VALUES)
    assert np.array_equal(np.fromfile(path, ">f8"), np.tile(VALUES, SIZE))


def test_the_shared_pointer_converts_to_external32(file, plain, path):  # noqa: F811
    file.Set_view(0, "f8", datarep="external32")
    file.Iwrite_shared(VALUES).Wait()
    file.Sync(), plain.Barrier(), file.Sync()
    file.Write_ordered_begin(VALUES), file.Write_ordered_end(VALUES)
    file.Sync(), plain.Barrier(), file.Sync()
    assert np.array_equal(np.fromfile(path, ">f8"), np.tile(VALUES, 2 * SIZE))
    file.Seek_shared(0)
    file.Read_ordered_begin(got := 0 * VALUES), file.Read_ordered_end(got)
    assert np.array_equal(got, VALUES)


@pytest.mark.parametrize("lay", [np.copy, spaced])
def test_a_long_that_does_not_fit_is_refused(file, path, lay):  # noqa: F811
    file.Set_view(0, datarep="external32")
    with pytest.raises(OverflowError):
        file.Write_at(0, [lay(INTEGERS), MPI.LONG])
    assert os.path.getsize(path) == 0


@pytest.mark.parametrize("rest", ["", "000000002000000000000000"], ids=["Open MPI", "MPICH"])
def test_the_integers_that_release_0_2_wrote(file, plain, rest):  # noqa: F811
    """These are the bytes of its `Write_at(0, numpy.array([-5, 3, 7]))`."""
    if RANK == 0:
        file.Write_at(0, bytes.fromhex("fffffffb0000000300000007" + rest))
    file.Sync(), plain.Barrier(), file.Sync()
    file.Set_view(0, "i8", datarep="external32")
    file.Read_at(0, [got := np.zeros(3, int), MPI.LONG])
    assert got.tolist() == [-5, 3, 7]
