"""unpack with an operation."""

import ml_dtypes
import numpy as np
import pytest

import convertor
import datatypes as dt
from convertor.memcpy.operations import OPERATIONS
from tests.support.operations import UFUNCS
from tests.support.places import HOST_AND_DEVICE, get, put, reinterpreted

pytestmark = [pytest.mark.parametrize("place", HOST_AND_DEVICE), pytest.mark.mpi]

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


def small(shape, dtype, seed):
    """Values that combine exactly in any order."""
    rng = np.random.default_rng(seed)
    values = rng.integers(-1, 3, shape)
    return (values + 1j * rng.integers(0, 2, shape) if dtype[0] == "c" else values).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPERATIONS)
def test_every_operation_as_numpy_does_it(place, op, dtype):
    expected, values = small((301, 3), dtype, 0), small((700, 2), dtype, 1)
    array, indices = put(expected, place), np.random.default_rng(2).integers(0, 301, 700)
    target = convertor.take(array[:, 1:], put(indices, place))
    if np.dtype(dtype).kind not in OPERATIONS[op].kinds:
        with pytest.raises(TypeError, match=f"'{op}' is not defined"):
            convertor.unpack(put(values, place), target, op)
    else:
        convertor.unpack(put(values, place), target, op)
        UFUNCS[op].at(expected[:, 1:], indices, values)
        convertor.unpack(put(values[:301], place), array[::-1, :2], op=op)
        expected[::-1, :2] = UFUNCS[op](expected[::-1, :2], values[:301])
    assert np.array_equal(get(array), expected)


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8"])
def test_one_place_many_times(place, dtype):
    array = put(np.zeros(3, dtype), place)
    for indices in [1] * 3001, [1, 2, 2] * 1000:
        convertor.unpack(np.ones(len(indices), dtype), convertor.take(array, indices), "sum")
    assert np.array_equal(get(array), np.array([0, 4001, 2000]).astype(dtype))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", ["sum", "prod", "min", "max"])
def test_subnormals_and_nans(place, op, dtype):
    if dtype == "c8" and op in ("min", "max"):
        return pytest.skip("complex numbers have no order")
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    old = np.array([tiny, 3 * tiny, 0, 2, np.nan, 1, 5 * tiny]).astype(dtype)
    new = np.array([2 * tiny, tiny, tiny, 4 * tiny, 1, np.nan, 2]).astype(dtype)
    raw = put(old.view("u1"), place)
    convertor.unpack(put(new.view("u1"), place), [raw, np.dtype(dtype)], op)
    with np.errstate(all="ignore"):
        wanted = UFUNCS[op](old, new).astype(complex)
    assert np.array_equal(get(raw).view(dtype).astype(complex), wanted, equal_nan=True)


@pytest.mark.parametrize("align", [True, False])
def test_records_by_field(place, align):
    fields = [("id", "i1"), ("at", "f8", 2), ("inner", [("n", "i4"), ("w", "f8")]), ("g", "g")]
    record, packed = np.dtype(fields, align=align), np.dtype(fields)
    values = [(i, (i, -i), (2 * i, 0.5), 3) for i in range(5)]
    raw = put(np.array(values, record).view("u1"), place)
    chosen = dt.indexed_block(1, [4, 1, 4], record)
    convertor.unpack(put(np.array(values[1:4], packed).view("u1"), place), [raw, 1, chosen], "sum")
    values[4], values[1] = (8, (8, -8), (16, 1.5), 9), (3, (3, -3), (6, 1.0), 6)
    assert np.array_equal(get(raw).view(record), np.array(values, record))


def test_concat_of_mixed_and_of_equal_dtypes(place):
    a, b, c = (put(np.ones((3, 2), dtype), place) for dtype in ("i1", "f8", "f8"))
    packed = bytes([1, 2, 3]) + np.array([0.5, 0.25]).tobytes()
    convertor.unpack(packed, convertor.concat(a[:, 0], b[0]), "sum")
    convertor.unpack(np.arange(5.0), convertor.concat(b[0], c[:, 1]), "max")
    assert get(a)[:, 0].tolist() == [2, 3, 4]
    assert get(b).ravel().tolist() == [1.5, 1.25, 1, 1, 1, 1]
    assert get(c).T.tolist() == [[1, 1, 1], [2, 3, 4]]


def test_a_concat_in_a_list(place):
    small, large = put(np.zeros(4), place), put(np.zeros(10**6), place)
    joined = convertor.concat(small[::2], convertor.take(large, [1, 5, 1]))
    convertor.unpack(np.ones(5), [joined, "f8"], "sum")
    assert (get(small).tolist(), get(large)[:6].tolist()) == ([1, 0, 1, 0], [0, 2, 0, 0, 0, 1])
    halves = convertor.concat(small.view("f4")[:1], large.view("f4")[:1])
    with pytest.raises(BufferError, match="no whole number of DOUBLE"):
        convertor.unpack(np.ones(1), [halves, "f8"], "sum")


def test_the_packed_buffer_may_be_the_message(place):
    array = put(np.arange(4.0).reshape(2, 2), place)
    convertor.unpack(array, array.T, "sum")
    assert get(array).tolist() == [[0, 3], [3, 6]]


def test_mpi_operations_and_bad_ones(place):
    from mpi4py import MPI

    array, counts = put(np.ones(3), place), put(np.ones(2, "i4"), place)
    convertor.unpack(np.array([0, 5.0]), array[::2], MPI.MAX)
    convertor.unpack(np.array([7.0]), array[1:2], MPI.REPLACE)
    for op, error in ("mean", ValueError), (MPI.MAXLOC, ValueError), (np.add, TypeError):
        with pytest.raises(error, match="op must be"):
            convertor.unpack(np.ones(3), array, op)
    with pytest.raises(TypeError, match="'bor' is not defined for DOUBLE"):
        convertor.unpack(np.full(32, 255, "u1"), convertor.concat(counts, array), "bor")
    with pytest.raises(TypeError, match="BYTE"):
        convertor.unpack(np.ones(3), [array, dt.BYTE], "sum")
    assert (get(array).tolist(), get(counts).tolist()) == ([1, 7, 5], [1, 1])


@pytest.mark.parametrize("dtype", ["S2", "U2", "M8[s]", "m8[s]", "f8,m8[s]"])
def test_strings_and_times_are_not_taken_for_integers(place, dtype):
    memory, packed = put(np.zeros(32, "u1"), place), np.ones(32, "u1")
    array = reinterpreted(memory, 32 // np.dtype(dtype).itemsize, np.dtype(dtype))
    for message in array, convertor.concat(array[1:], array[:1]):
        for op in "max", "sum":
            with pytest.raises(TypeError, match="strings or times"):
                convertor.unpack(packed, message, op)
    assert not get(memory).any()
