"""What the constructors accept and refuse, and how their results look."""

import copy
import pickle

import numpy as np
import pytest
from mpi4py import MPI

import datatypes as dt

pytestmark = pytest.mark.mpi

I = dt.INT  # noqa: E741


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dt.contiguous(-1, I), ValueError, "count.*-1"),
        (lambda: dt.contiguous(2.0, I), TypeError, "count.*2.0"),
        (lambda: dt.contiguous(2, None), TypeError, "base.*None"),
        (lambda: dt.contiguous(2, "nonsense"), TypeError, "base.*nonsense"),
        (lambda: dt.contiguous(2, np.zeros(3)), TypeError, "base"),
        (lambda: dt.contiguous(2, object), TypeError, "Python objects"),
        (lambda: dt.contiguous(2**62, I), OverflowError, str(2**64)),
        (lambda: dt.vector(2, -3, 1, I), ValueError, "blocklength.*-3"),
        (lambda: dt.vector(5, 1, 2**60, I), OverflowError, "64 bits"),
        (lambda: dt.hvector(2, 1, 2**64, I), OverflowError, "stride"),
        (lambda: dt.indexed([1, 2], [0], I), ValueError, "2 blocklengths, 1 displacements"),
        (lambda: dt.indexed([1, -2], [0, 4], I), ValueError, r"blocklengths\[1\].*-2"),
        (lambda: dt.indexed([1, 2], [0, 4.5], I), TypeError, r"displacements\[1\].*4.5"),
        (lambda: dt.indexed([1, [2, 3]], [0, 4], I), TypeError, r"blocklengths\[1\]"),
        (lambda: dt.indexed([1, 2], [0, 2**62], I), OverflowError, str(2**64)),
        (lambda: dt.hindexed([1, 3], [0, 2**63 - 4], I), OverflowError, "64 bits"),
        (lambda: dt.hindexed([2**62] * 4, [0] * 4, dt.BYTE), OverflowError, "size"),
        (lambda: dt.hindexed_block(1, [-(2**62), 2**62], I), OverflowError, "extent"),
        (lambda: dt.hindexed_block(1, np.array([2**63], "u8"), I), OverflowError, str(2**63)),
        (lambda: dt.indexed_block(1, 5, I), TypeError, "displacements.*5"),
        (lambda: dt.indexed_block(1, np.ones((2, 2), int), I), ValueError, r"\(2, 2\)"),
        (lambda: dt.indexed_block(1, np.array([True, False]), I), TypeError, "displacements"),
        (lambda: dt.struct([1], [0], [I, I]), ValueError, "2 types"),
        (lambda: dt.struct([1], [0], I), TypeError, "types"),
        (lambda: dt.resized(2**62, 2**62, I), OverflowError, "upper bound"),
        (lambda: dt.subarray([4], [3], [2], I), ValueError, r"2 \+ 3.*4"),
        (lambda: dt.subarray([4], [3], [-1], I), ValueError, r"starts\[0\].*-1"),
        (lambda: dt.subarray([], [], [], I), ValueError, "at least one axis"),
        (lambda: dt.subarray([4], [3], [0], I, order="K"), ValueError, "order.*'K'"),
        (lambda: dt.subarray([2**32] * 2, [1, 1], [0, 0], I), OverflowError, "64 bits"),
        (lambda: dt.darray(4, 0, [8], ["block"], [None], [3], I), ValueError, "3 processes"),
        (lambda: dt.darray(2, 2, [8], ["block"], [None], [2], I), ValueError, "rank.*2"),
        (lambda: dt.darray(2, 0, [8], ["block"], [3], [2], I), ValueError, r"dargs\[0\] is 3"),
        (lambda: dt.darray(2, 0, [8], ["cyclic"], [0], [2], I), ValueError, r"dargs\[0\].*0"),
        (lambda: dt.darray(2, 0, [8], ["none"], [None], [2], I), ValueError, r"psizes\[0\]"),
        (lambda: dt.darray(2, 0, [8], ["round"], [None], [2], I), ValueError, "'round'"),
        (lambda: dt.darray(2, 0, [8], "block", [None], [2], I), TypeError, "distribs.*'block'"),
        (lambda: dt.darray(2, 0, [8], ["block"], None, [2], I), TypeError, "dargs.*None"),
        (lambda: dt.darray(2, 0, [8], ["block"], [np.ones(2)], [2], I), TypeError, r"dargs\[0\]"),
        (lambda: dt.darray(0, 0, [8], ["block"], [None], [0], I), ValueError, "size.*0"),
        (lambda: dt.indexed_block(1, {5, 1}, I), TypeError, "displacements.*sequence"),
        (lambda: dt.contiguous(10**5000, I), OverflowError, "count.*16610 bits"),
        (lambda: dt.contiguous(2, "i4,(-1)f8"), TypeError, "base"),
        (lambda: dt.contiguous(2, MPI.DATATYPE_NULL), ValueError, "freed"),
        (lambda: I.segments(-1), ValueError, "count.*-1"),
        (lambda: I.segments(2**62), OverflowError, "64 bits"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_what_users_type():
    assert dt.vector(np.int8(3), np.uint64(2), np.int32(5), MPI.INT) == dt.vector(3, 2, 5, I)
    assert dt.indexed(range(1, 3), np.array([9, 0], "u1"), I) == dt.indexed((1, 2), [9, 0], I)
    assert dt.contiguous(2, "f8") == dt.contiguous(2, np.float64) == dt.contiguous(2, dt.DOUBLE)
    box = [4, 5], [2, 2], [1, 1], I
    assert dt.subarray(*box, "f") == dt.subarray(*box, MPI.ORDER_F) == dt.subarray(*box, "F")
    theirs = dt.darray(2, 1, [9], [MPI.DISTRIBUTE_CYCLIC], [MPI.DISTRIBUTE_DFLT_DARG], [2], I)
    assert theirs == dt.darray(2, 1, [9], ["cyclic"], [None], [2], I)


def test_different_descriptions_differ():
    types = [I, dt.FLOAT, dt.contiguous(1, I), dt.indexed([1], [2], I), dt.indexed([2], [1], I)]
    assert len({*types, *types}) == len(types)


def test_immutable():
    displacements = np.array([0, 5, 7])
    datatype = dt.hindexed_block(1, displacements, dt.BYTE)
    displacements[:] = 0
    assert list(datatype.segments()) == [(0, 1), (5, 1), (7, 1)]
    with pytest.raises(AttributeError):
        datatype.size = 1
    assert copy.deepcopy(datatype) == datatype
    assert pickle.loads(pickle.dumps(I)) is I


def test_repr():
    nested = dt.struct([1, 2], [0, 8], [dt.DOUBLE, dt.subarray([4, 4], [2, 2], [1, 0], I)])
    text = "struct([1, 2], [0, 8], [DOUBLE, subarray([4, 4], [2, 2], [1, 0], INT, 'C')])"
    assert repr(nested) == text
    assert eval(text, vars(dt)) == nested
    long = dt.indexed_block(1, range(1000), I)
    assert repr(long) == "indexed_block(1, [0, 1, 2, 3, 4, 5, 6, 7, ... 1000 in all], INT)"
