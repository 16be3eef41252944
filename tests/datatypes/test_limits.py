"""All of the library works at the limit of nesting, and refuses beyond it."""

import copy
import pickle
from functools import reduce
from itertools import islice

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
from datatypes.datatype import members_first

pytestmark = pytest.mark.mpi

LEVELS = {
    "struct": lambda inner: dt.struct([1, 1], [0, 4], [dt.SHORT, inner]),
    "record": lambda inner: dt.resized(
        0, inner.extent + 6, dt.struct([1, 1], [0, 4], [dt.SHORT, inner])
    ),
    "indexed": lambda inner: dt.hindexed([1], [2], inner),
    "resized": lambda inner: dt.resized(0, 8, inner),
}


def nested(level, depth, innermost):
    return reduce(lambda inner, _: level(inner), range(depth), innermost)


def below(frames, call):
    """A program's own calls take a part of Python's stack."""
    return below(frames - 1, call) if frames else call()


@pytest.mark.parametrize("level", LEVELS)
def test_at_the_limit_and_past_it(level):
    def use():
        datatype = nested(LEVELS[level], 128, dt.resized(0, 4, dt.INT))
        assert pickle.loads(pickle.dumps(datatype)) == copy.deepcopy(datatype) == datatype
        assert len(repr(datatype)) < 2000 and dt.signatures_match(datatype, datatype)
        assert sum(length for _, length in datatype.segments()) == datatype.size
        theirs = dt.to_mpi(datatype)
        assert list(dt.from_mpi(theirs).segments()) == list(datatype.segments())
        theirs.free()

        message, ones = [np.zeros(2000, "u1"), 1, datatype], bytes([1]) * datatype.size
        convertor.unpack(ones, message, op="sum")
        assert convertor.pack(message).tobytes() == ones and convertor.explain(message)
        cursor, out = convertor.Convertor(message, representation="external32"), bytearray(3)
        cursor.position = cursor.size - 3
        assert cursor.pack(out) == 3 and out == ones[:3]
        with pytest.raises(ValueError, match="at most 128 deep"):
            LEVELS[level](datatype)

    below(300, use)


def test_other_libraries_types_at_the_limit_and_far_past_it():
    def record(inner):
        return np.dtype([("a", "i2"), ("b", inner)])

    assert convertor.pack(np.zeros(2, nested(record, 128, "i4"))).size == 2 * (4 + 2 * 128)
    assert dt.from_mpi(nested(lambda inner: inner.Create_contiguous(1), 128, MPI.INT)).size == 4
    for deep in nested(record, 600, "i4"), nested(lambda t: t.Create_contiguous(1), 2000, MPI.INT):
        with pytest.raises(ValueError, match="at most 128 deep"):
            dt.contiguous(1, deep)


@pytest.mark.timeout(60)  # a walk of all its paths would take days
def test_one_child_reused_at_forty_levels():
    def level(inner):
        return dt.struct([1, 1, 1], [0, 1, 2], [inner, dt.BYTE, inner])

    datatype = nested(level, 40, dt.SHORT)
    assert hash(datatype) == hash(nested(level, 40, dt.SHORT))
    assert len(repr(datatype)) < 2000 and len(pickle.dumps(datatype)) < 2000
    for module in "host", "numpy":
        cursor, out = convertor.Convertor([bytes(range(99)), 1, datatype], module), bytearray(4)
        cursor.position = datatype.size // 2 - 2
        assert cursor.pack(out) == 4 and list(out) == [78, 79, 1, 2]


@pytest.mark.timeout(60)
def test_a_member_that_recurs_in_other_libraries_types():
    dtype = nested(lambda inner: np.dtype([("a", inner), ("b", inner)]), 30, np.dtype("u1"))
    assert dt.from_numpy(dtype).size == 2**30

    def twice(inner):
        return dt.struct([1, 1], [0, inner.extent + 8], [inner, inner])

    leaf = dt.struct([1, 1], [0, 8], [dt.INT, dt.DOUBLE])
    theirs = dt.to_mpi(ours := nested(twice, 24, leaf))
    assert (theirs.size, theirs.extent) == (ours.size, ours.extent)
    assert list(islice(dt.from_mpi(theirs).segments(), 99)) == list(islice(ours.segments(), 99))
    theirs.free()

    theirs = nested(lambda t: t.Create_struct([1, 1], [0, t.extent], [t, t]), 8, MPI.INT)
    assert len(list(members_first(dt.from_mpi(theirs)))) == 9


@pytest.mark.skipif(MPI.get_vendor()[0] != "Open MPI", reason="MPICH shares a type's members")
def test_a_type_that_open_mpi_would_spell_out_is_refused():
    vast = nested(lambda t: dt.struct([1, 1, 1], [0, 1, 2], [t, dt.BYTE, t]), 40, dt.SHORT)
    with pytest.raises(ValueError, match="spell out"):
        dt.to_mpi(vast)
