"""pack, unpack and explain."""

import ctypes
import mmap

import numpy as np
import pytest

import convertor
import datatypes as dt
from tests.support.places import HOST_AND_DEVICE, QUEUE, get, noise, put
from tests.support.threads import together

everywhere = pytest.mark.parametrize("place", HOST_AND_DEVICE)


@everywhere
@pytest.mark.parametrize("other", HOST_AND_DEVICE)
def test_out_is_any_contiguous_buffer_with_room(place, other):
    original = noise((5, 4), "u8")
    column, out = put(original, place)[:, 1], put(np.full((2, 4), -1.0), other)
    packed = convertor.pack(column, out)
    assert (packed.shape, packed.dtype) == ((40,), np.uint8)
    assert get(out).tobytes() == original[:, 1].tobytes() + np.full(3, -1.0).tobytes()
    packed[:] = 0
    assert get(out).ravel().tolist() == [0] * 5 + [-1] * 3

    exact = put(np.zeros(40, "u1"), other)
    assert convertor.pack(column, exact) is exact


def test_the_result_keeps_out_alive():
    for out in np.zeros, lambda n: bytearray(8 * n):
        packed = convertor.pack(np.arange(6.0)[::2], out(10**6))
        assert packed.view("f8").tolist() == [0, 2, 4]


@everywhere
def test_wrong_packed_buffers_move_nothing(place):
    array, ones = put(np.zeros((4, 4)), place), put(np.ones(8), place)
    with pytest.raises(ValueError, match=r"24 bytes.*32"):
        convertor.pack(array[:, 0], ones[:3])
    for length in 3, 5:
        with pytest.raises(ValueError, match=rf"{8 * length} bytes.*32"):
            convertor.unpack(ones[:length], array[:, 0])
    with pytest.raises(BufferError, match="out must be contiguous"):
        convertor.pack(array[:, 0], ones[::2])
    with pytest.raises(BufferError, match="packed must be contiguous"):
        convertor.unpack(ones[::2], array[:, 0])
    with pytest.raises(BufferError, match="out must be contiguous in C order"):
        convertor.pack(array[:, 0], ones.reshape(2, 4).T)
    with pytest.raises(BufferError, match="out must be writable"):
        convertor.pack(array[:, 0], bytes(32))
    with pytest.raises(TypeError, match="Python objects"):
        convertor.pack(array[:, 0], np.empty(4, object))
    assert not get(array).any()
    assert get(ones).all()


@everywhere
def test_a_packed_buffer_inside_the_message(place):
    original = noise((300, 300), "u4")
    array = put(original, place)
    convertor.pack(array.T, out=array)
    assert np.array_equal(get(array), original.T)
    convertor.unpack(array, array.T)
    assert np.array_equal(get(array), original)


@everywhere
def test_offsets_past_32_bits(place):
    size = 2**32 + 4096
    if place == "host":
        buffer = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)  # never touched
    elif place == "opencl":
        if QUEUE.device.max_mem_alloc_size < size:
            pytest.skip("this OpenCL device has no buffers of 4 GiB")
        buffer = pytest.importorskip("pyopencl.array").empty(QUEUE, size, np.uint8)
    else:
        buffer = pytest.importorskip("cupy").zeros(size, np.uint8)
    for datatype in (
        dt.hvector(3, 8, 2**31 + 8, dt.BYTE),
        dt.hindexed_block(8, [2**32 + 64, 16, 2**31 + 32], dt.BYTE),
        dt.hindexed([4, 8, 12], [2**32 + 128, 48, 2**31 - 6], dt.BYTE),
    ):
        convertor.unpack(put(noise(24), place), [buffer, 1, datatype])
        runs = [get(buffer[at : at + n].copy()) for at, n in datatype.segments()]
        assert np.array_equal(np.concatenate(runs), noise(24))
        assert np.array_equal(get(convertor.pack([buffer, 1, datatype])), noise(24))


@everywhere
def test_threads_share_a_region(place):
    original = noise((200, 300), "u8")
    region, results = convertor.Region(put(original, place)[:, 5:200]), []

    def work(_):
        results.extend(get(convertor.pack(region)).tobytes() for _ in range(20))

    together(work)
    assert results == [original[:, 5:200].tobytes()] * 80


def test_formats_that_numpy_lacks_and_unions():
    pointers = (ctypes.c_void_p * 2)(5, 6)
    assert convertor.pack(pointers).view(np.uintp).tolist() == [5, 6]
    union = np.zeros(4, (np.int32, {"names": ["a"], "formats": ["i2"], "itemsize": 4}))
    assert len(convertor.pack(union)) == convertor.Region(union).size == 8
    assert len(convertor.pack([np.zeros((3, 2), complex)[:, 0], "Zd"])) == 48


def test_explain():
    assert convertor.explain(np.zeros((4, 5, 6))[:, 1:3, :2]).splitlines() == [
        "message  128 bytes of float64 in host memory",
        "layout   repeat 4 times, 240 bytes apart",
        "           repeat 2 times, 48 bytes apart",
        "             run of 16 bytes",
        "module   host",
        "copies   one pass of compiled loops",
    ]


def test_explain_stays_short():
    members = [dt.indexed([1, 2], [0, 3 + i], dt.SHORT_INT) for i in range(100)]
    record = dt.struct([1] * 100, range(0, 100_000, 1000), members)
    lines = convertor.explain([bytes(100_000), 1, record]).splitlines()
    assert len(lines) < 30
    assert "sequence of 100 members" in lines[1]
