"""Arrays for the tests of patterns. All ranks draw the same cases, and fail together."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mpi4py import MPI

from tests.support.places import HOST_AND_DEVICE, get, put, reinterpreted
from tests.support.plans import world

SIZE = MPI.COMM_WORLD.size
RECORD = np.dtype("i2,f8", align=True)
dtypes = st.sampled_from(["f8", "i1", "c8", RECORD])
on_all_places = pytest.mark.parametrize("place", HOST_AND_DEVICE)
seeds = st.integers(0, 2**32)


def together(examples, **strategies):
    """Nothing is shrunk, since that depends on the clock."""
    return lambda test: settings(max_examples=examples, phases=[Phase.generate])(
        given(**strategies)(test)
    )


def values(rng, shape, dtype):
    return rng.integers(1, 9, shape).astype(dtype)


def laid(array, place, rng):
    """In a random order of axes, and perhaps with gaps."""
    order, step = rng.permutation(array.ndim), int(rng.integers(1, 3))
    if not array.size:
        return put(array, place)
    wide = np.zeros((*array.transpose(order).shape, step), array.dtype)
    wide[..., 0] = array.transpose(order)
    strides = wide[..., 0].transpose(np.argsort(order)).strides
    memory = put(wide.reshape(-1).view("u1"), place)
    return reinterpreted(memory, array.shape, array.dtype, strides)


def indices(numbers, place, rng):
    """As a list, or as an array of some dtype on the host or in `place`."""
    if rng.random() < 0.3 or not len(numbers):
        return numbers.tolist()
    unsigned = ["u2"] * bool(0 <= numbers.min() <= numbers.max() < 2**16)
    dtype = rng.choice(["i4", "i8", "f8", *unsigned])
    return put(numbers.astype(dtype), rng.choice(["host", place, place]))


def fetched(array):
    if hasattr(array, "data") and hasattr(array.data, "ptr") and array.size:  # CuPy gets no records
        flat = type(array)(
            array.data.mem.size - (array.data.ptr - array.data.mem.ptr), "u1", array.data
        )
        return np.ndarray(array.shape, array.dtype, flat.get(), 0, array.strides)
    return get(array) if array.size else np.empty(array.shape, array.dtype)


def assert_all_equal(arrays, wanted):
    pairs = zip(map(fetched, arrays), wanted, strict=True)
    right = all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs)
    assert world().allgather(right) == [True] * SIZE


def flat(blocks):
    return np.concatenate([block.ravel() for block in blocks], dtype=blocks[0].dtype)


def numbered(blocks):
    """For each block, the numbers of its cells among those of all."""
    ends = np.cumsum([block.size for block in blocks])
    return [np.arange(e - b.size, e).reshape(b.shape) for e, b in zip(ends, blocks, strict=True)]


def added_back(blocks, origins):
    """All cells, flat, once each has been added to the one whose number `origins` has for it."""
    cells, origins = flat(blocks), flat(origins)
    is_ghost = origins != np.arange(len(cells))
    for each in [cells[name] for name in cells.dtype.names] if cells.dtype.names else [cells]:
        np.add.at(each, origins[is_ghost], each[is_ghost])
    return cells
