"""Convertor.segments."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import convertor
import datatypes as dt
from tests.convertor.memcpy.test_matrix import LARGE
from tests.support.places import HOST_AND_DEVICE, noise, put
from tests.support.strategies import small_descriptions
from tests.support.typemap import build, expand, merged


def runs(batches):
    return [
        run for b in batches for run in zip(b.offsets.tolist(), b.lengths.tolist(), strict=True)
    ]


@given(small_descriptions(), st.integers(0, 3), st.integers(1, 9), st.floats(0, 1))
def test_from_any_position_in_any_batches(description, count, limit, share):
    offsets = np.array(expand(description).repeated(count), np.int64)
    origin = 3 - offsets.min(initial=0)
    buffer = noise(origin + offsets.max(initial=0) + 1)
    cursor = convertor.Convertor(convertor.Region(buffer, build(description), count, origin))
    cursor.position = position = int(share * cursor.size)

    batches = list(cursor.segments(limit))
    assert runs(batches) == merged((origin + offsets[position:]).tolist())
    assert all(len(batch) == limit for batch in batches[:-1])
    for batch in batches:
        assert (batch.position, batch.address) == (position, buffer.ctypes.data)
        position += batch.nbytes
        assert b"".join(batch) == buffer[origin + offsets[batch.position : position]].tobytes()
    assert position == cursor.position == cursor.size


@pytest.mark.parametrize("name", LARGE)
def test_large_irregular_types(name):
    datatype, count = LARGE[name][0](), LARGE[name][1]
    buffer = bytes(count * datatype.extent + datatype.true_extent)
    cursor = convertor.Convertor([buffer, count, datatype])
    assert runs(cursor.segments()) == list(datatype.segments(count))


def test_it_resumes_wherever_the_position_is():
    cursor = convertor.Convertor([bytes(16), 1, dt.hvector(10**15, 1, 0, dt.vector(2, 1, 2, "i4"))])
    cursor.position = 8 * 10**15 - 21
    batches = cursor.segments(2)
    assert runs([next(batches)]) == [(3, 1), (8, 4)]
    cursor.pack(bytearray(6))
    assert runs([next(cursor.clone().segments(1))]) == [(10, 2)]
    assert runs(batches) == [(10, 2), (0, 4), (8, 4)]


def test_scatter_gather_io(tmp_path):
    def message(a, b):
        return convertor.concat(a[::-1, 1:3], convertor.take(b, [4, 1]))

    sources = noise((3000, 4), "u4"), noise((5, 3), "u2")
    targets = [np.zeros_like(each) for each in sources]
    with open(tmp_path / "file", "w+b") as file:
        for call, arrays in (os.pwritev, sources), (os.preadv, targets):
            for batch in convertor.Convertor(message(*arrays)).segments():
                assert call(file.fileno(), batch, batch.position) == batch.nbytes
    wanted = sources[0][::-1, 1:3].tobytes() + sources[1][[4, 1]].tobytes()
    assert (tmp_path / "file").read_bytes() == wanted
    assert convertor.pack(message(*targets)).tobytes() == wanted
    assert not targets[0][:, ::3].any()


@pytest.mark.parametrize("place", HOST_AND_DEVICE)
def test_offsets_count_from_element_zero(place):
    array = put(np.zeros((4, 3)), place)
    (batch,) = convertor.Convertor(array[::-2, 1:]).segments()
    assert runs([batch]) == [(0, 16), (-48, 16)]
    taken = convertor.take(array, put(np.array([2, 3, 0]), place))
    assert runs(convertor.Convertor(taken).segments()) == [(48, 48), (0, 24)]
    if place != "host":
        assert batch.address == (array[3, 1:].data.ptr if place == "device" else None)
        with pytest.raises(BufferError, match="no host buffers"):
            batch[0]


def test_mistakes():
    cursor = convertor.Convertor(b"abc")
    with pytest.raises(ValueError, match=r"limit.*0"):
        cursor.segments(0)
    with pytest.raises(TypeError, match="limit"):
        cursor.segments(1.5)
    assert not next(cursor.segments())[0].flags.writeable
