"""Every kind of message."""

import array
import ctypes
import gc
import mmap
import types

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI

import convertor
import datatypes as dt
from convertor.messages.arrays import cached_views
from tests.support.places import HOST_AND_DEVICE, get, needs_gpu, noise, put, reinterpreted

pytestmark = pytest.mark.mpi

VIEWS = {
    "whole": lambda a: a,
    "column": lambda a: a[:, :, 2],
    "reversed": lambda a: a[::-1, ::2, ::-3],
    "transposed": lambda a: a.T,
    "new-axis": lambda a: a[1, None, :, None],
    "0-d": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, :0],
}


def assert_round_trip(message, view, whole):
    """`message` stands for the NumPy array `view`, a part of `whole`."""
    assert convertor.pack(message).tobytes() == view.tobytes()
    incoming = noise(view.shape, view.dtype, seed=9)
    convertor.unpack(incoming.tobytes(), message)
    assert view.tobytes() == incoming.tobytes()
    written = whole.tobytes()
    view[...] = incoming
    assert whole.tobytes() == written


@pytest.mark.parametrize("place", [*HOST_AND_DEVICE, pytest.param("managed", marks=needs_gpu)])
@pytest.mark.parametrize("prepare", [lambda view: view, convertor.Region], ids=["bare", "region"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(place, prepare, view):
    original = noise((4, 5, 6), "u4")
    array = put(original, place)
    packed = convertor.pack(prepare(view(array)))
    assert (type(packed), packed.dtype, packed.ndim) == (type(array), np.uint8, 1)
    assert get(packed).tobytes() == view(original).tobytes()

    incoming = noise(view(original).shape, "u4", seed=1)
    convertor.unpack(put(incoming, place), prepare(view(array)))
    view(original)[...] = incoming
    assert np.array_equal(get(array), original)


@pytest.mark.parametrize("place", HOST_AND_DEVICE)
def test_zero_strides_pack_but_do_not_unpack(place):
    row = put(np.arange(3.0), place)
    wide = reinterpreted(row, (4, 3), row.dtype, (0, 8))
    assert get(convertor.pack(wide)).view("f8").tolist() == [0, 1, 2] * 4
    with pytest.raises(ValueError, match="overlaps itself"):
        convertor.unpack(put(np.ones(12), place), wide)
    assert get(row).tolist() == [0, 1, 2]


@pytest.mark.parametrize("strides", [(8, 8), (16, 8), (-16, 8), (16, -8), (18, 8), (-6, -8)])
def test_items_that_slide_over_a_column_do_not_unpack(strides):
    array = np.zeros(40, "i4")
    with pytest.raises(ValueError, match="overlaps itself"):
        convertor.unpack(np.ones(6, "i4"), np.ndarray((2, 3), "i4", array, 80, strides))
    assert not array.any()


@pytest.mark.parametrize("dtype", [">f8", "M8[s]", "S5", "U2", "V3", "g", ml_dtypes.bfloat16])
def test_any_dtype_travels_as_it_is_stored(dtype):
    whole = noise((6, 7), dtype)
    raw = whole.view(f"V{whole.itemsize}")
    assert_round_trip(whole[1::2, ::-2], raw[1::2, ::-2], raw)


def test_unaligned():
    whole = noise(8 * 42 + 3)
    view = whole[3:].view("u8").reshape(6, 7)[:, 1:4]
    assert not view.flags.aligned
    assert_round_trip(view, view, whole)


def test_memory_mapped(tmp_path):
    noise((6, 7), "u8").tofile(tmp_path / "data")
    mapped = np.memmap(tmp_path / "data", "u8", "r+", shape=(6, 7))
    assert_round_trip(mapped[:, 2], mapped[:, 2], mapped)
    with pytest.raises(BufferError, match="read-only"):
        convertor.unpack(bytes(48), np.memmap(tmp_path / "data", "u8", "r", shape=(6, 7))[:, 2])


@pytest.mark.parametrize("place", HOST_AND_DEVICE)
def test_records_travel_without_their_padding(place):
    padded, tight = np.dtype("i1,u8,u2", align=True), np.dtype("i1,u8,u2")
    original = noise(10 * padded.itemsize)
    raw = put(original, place)
    records = reinterpreted(raw, 10, padded)
    packed = convertor.pack(records[::-2])
    assert get(packed).tobytes() == original.view(padded)[::-2].astype(tight).tobytes()

    convertor.unpack(put(np.zeros(55, "u1"), place), records[::-2])
    original.reshape(10, 24)[::-2, [0, *range(8, 18)]] = 0
    assert np.array_equal(get(raw), original)


def test_selected_fields_of_records():
    records = noise(5, "u2,u8,u4")
    wanted = records[["f2", "f1"]].astype("u4,u8")
    assert convertor.pack(records[["f2", "f1"]]).tobytes() == wanted.tobytes()


class Interface:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


class DLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack(DLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


@pytest.mark.parametrize("protocol", [memoryview, Interface, DLPack, OldDLPack])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_host_protocols(protocol, view):
    whole = noise((4, 5, 6), "u4")
    assert_round_trip(protocol(view(whole)), view(whole), whole)


@pytest.mark.parametrize("protocol", [memoryview, Interface, DLPack])
def test_read_only_survives_each_protocol(protocol):
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    with pytest.raises(BufferError, match=r"read-?only"):  # NumPy 2.0 itself refuses to export it
        convertor.unpack(np.ones(4), protocol(frozen))
    assert not frozen.any()


@pytest.mark.parametrize(
    "buffer",
    [bytearray(16), array.array("d", [1, 2]), (ctypes.c_int * 4)(), mmap.mmap(-1, 16)],
    ids=lambda buffer: type(buffer).__name__,
)
def test_standard_buffers(buffer):
    convertor.unpack(bytes(range(16)), buffer)
    assert bytes(buffer) == convertor.pack(buffer).tobytes() == bytes(range(16))


def test_a_region_holds_its_buffer():
    buffer = bytearray(b"abcdef")
    region = convertor.Region(buffer, dt.vector(3, 1, 2, dt.BYTE))
    with pytest.raises(BufferError):
        buffer.clear()
    del buffer
    gc.collect()
    assert convertor.pack(region).tobytes() == b"ace"


@pytest.mark.parametrize(
    "rest",
    [
        [MPI.INT],
        [MPI.INT.Create_vector(2, 1, 3).Commit()],
        [3, MPI.INT],
        [3, "i"],
        ["h"],
        [np.int64(5)],
        [None, MPI.SHORT],
        [(3, 2)],
        [(3, 2), MPI.DOUBLE],
        [[None, 5], MPI.INT],
        [3, 2, MPI.INT],
        [(2, 1), MPI.INT.Create_vector(2, 1, 2).Commit()],
        [0, MPI.INT],
    ],
    ids=lambda rest: "-".join(type(item).__name__ for item in rest),
)
@pytest.mark.parametrize("order", "CF")
def test_lists_mean_what_they_mean_to_mpi4py(rest, order):
    buffer = np.arange(24, dtype="i").reshape((4, 6), order=order)
    received, status = np.zeros(96, "u1"), MPI.Status()
    MPI.COMM_SELF.Sendrecv([buffer, *rest], 0, 0, [received, MPI.BYTE], 0, 0, status)
    for message in [buffer, *rest], (buffer, *rest):
        assert convertor.pack(message).tobytes() == received[: status.count].tobytes()


def test_a_list_may_name_the_elements_of_a_view():
    whole = noise((4, 5), "u8")
    assert_round_trip([whole[:, 1], MPI.UINT64_T], whole[:, 1], whole)
    assert_round_trip([whole[:, 1], 4, np.uint64], whole[:, 1], whole)


@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(-5, 5)), max_size=5), st.sampled_from("CFK")
)
def test_a_region_has_the_order_of_numpys_ravel(axes, order):
    shape, strides = [n for n, _ in axes], [2 * step for _, step in axes]
    view = np.ndarray(shape, "u2", np.arange(200, dtype="u2"), 200, strides)
    assert (
        convertor.pack(convertor.Region(view, order=order)).tobytes() == view.ravel(order).tobytes()
    )


def test_views_of_ever_new_shapes_are_not_all_kept():
    array = np.zeros(10_000)
    for length in range(5000):
        assert convertor.Region(array[: 2 * length : 2]).size == 8 * length
    assert cached_views() <= 1024


def test_the_offset_is_the_byte_under_the_origin():
    backwards = dt.vector(3, 1, -2, dt.BYTE)
    assert convertor.pack(convertor.Region(b"abcdef", backwards, offset=5)).tobytes() == b"fdb"
    late = dt.hindexed([2], [100], dt.BYTE)
    assert convertor.pack(convertor.Region(b"abcdef", late, offset=-99)).tobytes() == b"bc"


TEN, HUGE = np.zeros(10, "i4"), np.broadcast_to(np.uint8(1), (2, 2**61))


@pytest.mark.parametrize(
    ("message", "error", "text"),
    [
        (lambda: [TEN, 11, dt.INT], IndexError, "0 to 44, outside a buffer of 40"),
        (lambda: [TEN, (10, 1), dt.INT], IndexError, "4 to 44"),
        (lambda: [TEN, (None, 11), dt.INT], IndexError, "past the end"),
        (lambda: [TEN, 1, dt.vector(2, 1, -1, dt.INT)], IndexError, "-4 to 4"),
        (lambda: [TEN, 2, dt.resized(0, 37, dt.INT)], IndexError, "0 to 41"),
        (lambda: [TEN, 1, dt.resized(0, 4, dt.contiguous(11, dt.INT))], IndexError, "0 to 44"),
        (lambda: [TEN, 2**62, dt.INT], OverflowError, "64 bits"),
        (lambda: [TEN, -1, dt.INT], ValueError, "count.*-1"),
        (lambda: [TEN, (1, -1), dt.INT], ValueError, "displacement.*-1"),
        (lambda: [TEN, 1.5, dt.INT], TypeError, "count.*1.5"),
        (lambda: [TEN, dt.contiguous(3, dt.INT)], ValueError, "cannot infer a count"),
        (lambda: [TEN[::2], 1, dt.vector(2, 1, 2, dt.INT)], BufferError, r"strides \(8,\)"),
        (lambda: [TEN[::2], 2, dt.INT], BufferError, "contiguous"),
        (lambda: [TEN], ValueError, "1 item"),
        (lambda: [1, 2, 3], TypeError, "first item.*int"),
        (lambda: "text", TypeError, "str"),
        (lambda: np.array([None]), TypeError, "Python objects"),
        (lambda: types.SimpleNamespace(), TypeError, "SimpleNamespace"),
        (lambda: convertor.Region(TEN, dt.INT, offset=37), IndexError, "37 to 41"),
        (lambda: convertor.take(TEN, [[1, 2], [3]]), ValueError, "indices.*ragged"),
        (lambda: convertor.take(HUGE, [0] * 9), OverflowError, "size"),
        (lambda: convertor.concat(HUGE, HUGE), OverflowError, "size"),
        (lambda: convertor.Region(TEN, order="A"), ValueError, "order must be"),
        (lambda: convertor.Region(TEN, dt.INT, order="F"), ValueError, "takes no datatype"),
        (lambda: convertor.Region(TEN, count=2), ValueError, "need a datatype"),
    ],
)
def test_bad_messages(message, error, text):
    with pytest.raises(error, match=text):
        convertor.pack(message())


def test_a_region_needs_a_count_in_an_array_of_its_items():
    record = dt.from_numpy("i4,f8")
    for buffer, datatype in (np.zeros(5), dt.DOUBLE), (bytes(20), "f8"), (bytes(24), record):
        with pytest.raises(ValueError, match="needs a count"):
            convertor.Region(buffer, datatype)
        assert convertor.Region(buffer, datatype, 1).size == dt.contiguous(1, datatype).size
    assert convertor.Region(np.zeros(1), dt.DOUBLE).size == 8
    assert convertor.Region(np.zeros(10), dt.vector(2, 1, 2, dt.DOUBLE)).size == 16


@pytest.mark.parametrize(
    "dtype",
    [
        np.dtype("i4,f8", align=True),
        {"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [4, 0]},
    ],
    ids=["padded", "reordered"],
)
def test_records_as_bytes_are_whole_whether_or_not_they_are_contiguous(dtype):
    records = noise(8, dtype)
    whole = records.view(f"V{records.itemsize}")
    for message, wanted in (
        (records[::2], whole[::2]),
        (convertor.take(records, [5, 0, 2]), whole[[5, 0, 2]]),
        (convertor.take(records, range(1, 8, 3)), whole[1::3]),
        (convertor.take(records.reshape(2, 4), [3, 0, 1], 1), whole[[3, 0, 1, 7, 4, 5]]),
        (convertor.concat(records[6:], records[1:2]), whole[[6, 7, 1]]),
    ):
        assert convertor.pack([message, dt.BYTE]).tobytes() == wanted.tobytes()
    convertor.unpack(whole[:4].tobytes(), [(got := np.zeros(8, dtype))[::2], dt.BYTE])
    assert got.view(whole.dtype)[::2].tobytes() == whole[:4].tobytes()


def test_a_type_for_records_with_gaps_may_be_ambiguous():
    with pytest.raises(TypeError, match="or its padding too"):
        convertor.pack([np.zeros(4, {"names": ["x"], "formats": ["f8"], "itemsize": 16})[::2], "d"])
    with pytest.raises(TypeError, match="hold other fields"):
        convertor.unpack(bytes(48), [np.ones(4, "f8,f8,f8")[["f0", "f2"]][::2], dt.BYTE])


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1.0")
@pytest.mark.parametrize("obeys", [True, False])
def test_a_producer_that_can_only_copy_is_refused(obeys):
    def export(max_version, copy=None):
        if obeys and copy is False:
            raise BufferError("there is only a copy")
        return np.zeros(4).__dlpack__(max_version=max_version, copy=True)

    producer = DLPack(np.zeros(4))
    producer.__dlpack__ = export
    with pytest.raises(BufferError, match="a copy"):
        convertor.Region(producer)
