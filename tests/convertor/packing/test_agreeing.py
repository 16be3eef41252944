"""No element is taken for another, nor any shape."""

import numpy as np
import pytest

import convertor
import datatypes as dt
from convertor import Region, concat, copy, take, unpack

both_calls = pytest.mark.parametrize(
    "move", [copy, lambda target, source: unpack(source, target)], ids=["copy", "unpack"]
)


def values(shape, dtype="f8"):
    return np.arange(1, 1 + np.prod(shape)).astype(dtype).reshape(shape)


@both_calls
@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("i8", "f8"),
        ("f8", "f4"),
        ("f8", ">f8"),
        ("i4", "u4"),
        ("m8[s]", "m8[ms]"),
        ("U2", "U1"),
        ("i4,f4", "f4,i4"),
        ("c8,i8", "f4,i8"),
    ],
)
def test_other_elements_are_refused(move, written, read):
    target, source = np.zeros(48, "u1").view(written), np.ones(48, "u1").view(read)
    for message in target, take(target, range(len(target))), concat(target[:1], target[1:]):
        with pytest.raises(ValueError, match=r"elements of .* disagree"):
            move(message, source)
    assert not target.view("u1").any()


@both_calls
@pytest.mark.parametrize(
    ("written", "read"),
    [("l", "q"), ("f8", "u1"), ("u1", ">f8"), ("V8", "f4"), ("c16", "f8"), ("f4,f4", "f4")],
)
def test_bytes_and_the_same_numbers_are_accepted(move, written, read):
    target, source = np.zeros(48, "u1").view(written), values(48, "u1").view(read)
    move(target, source)
    assert target.tobytes() == source.tobytes()


def test_each_part_of_a_concat_meets_its_own_bytes():
    ids, x = np.zeros(2, "i8"), np.zeros(3)
    with pytest.raises(ValueError, match="disagree"):
        copy(concat(ids, x), concat(values(2), values(3, "i8")))
    copy(concat(ids, x), concat(values(2, "i8"), values(1), values(2).view("u1")))
    assert (ids.tolist(), x.tolist()) == ([1, 2], [1, 1, 2])
    memory = bytearray(40)
    copy([memory, 1, dt.struct([2, 3], [0, 16], [dt.INT64_T, dt.DOUBLE])], concat(ids, x))
    assert memory == ids.tobytes() + x.tobytes()


def test_records_match_however_they_are_grouped():
    record = np.dtype("i4,f8")
    target, source = np.zeros(4, record), values(4, record)
    copy(target, [source, 2, dt.contiguous(2, record)])
    assert np.array_equal(target, source)


def test_a_fragment_of_other_elements_is_refused():
    x = np.zeros(4)
    cursor = convertor.Convertor(x)
    with pytest.raises(ValueError, match="disagree"):
        cursor.unpack(values(2, "f4"))
    assert cursor.unpack(values(2)) == cursor.unpack(values(2).view("u1")) == 16
    assert x.tolist() == [1, 2, 1, 2]


@both_calls
@pytest.mark.parametrize("shape", [(4, 6), (2, 12), (3, 2, 4), (8, 3)])
def test_another_shape_is_refused(move, shape):
    target = np.zeros((3, 8))
    with pytest.raises(ValueError, match=r"shapes of .* disagree"):
        move(target, values(shape))
    assert not target.any()
    move(Region(target), values(shape))
    assert np.array_equal(target, values((3, 8)))


@both_calls
@pytest.mark.parametrize(
    "alike",
    [np.ravel, lambda a: a[:, None], lambda a: a.reshape(-1, 1), lambda a: a.view("u1")],
)
def test_flat_arrays_and_axes_of_one_are_accepted(move, alike):
    target = np.zeros((3, 4, 2))
    move(target, alike(values((3, 4, 2))))
    move(alike(again := np.zeros((3, 4, 2))), target)
    move(numbers := np.zeros((3, 4), complex), again)
    assert numbers.tobytes() == values(24).tobytes()


def test_packed_records_must_lie_as_they_are_packed():
    source = values(2, "f8,f8")[["f1", "f0"]]
    target = np.zeros(2, source.dtype)
    for call in lambda: unpack(source, target), lambda: convertor.Convertor(target).unpack(source):
        with pytest.raises(ValueError, match="do not lie in order"):
            call()


@pytest.mark.parametrize(("dtype", "named"), [("f8", dt.FLOAT), ("f4", dt.INT), (">i4", dt.INT)])
def test_no_op_computes_in_a_type_that_contradicts_the_array(dtype, named):
    array = np.ones(2, dtype)
    for message in [array, named], Region(array, named, array.nbytes // 4):
        with pytest.raises(TypeError, match="cannot compute"):
            unpack(array.tobytes(), message, "sum")
    assert array.tolist() == [1, 1]


def test_an_array_keeps_its_dtype_under_a_count():
    times, text = np.ones(3, "m8[s]"), np.array(["1", "2"], ">U1")
    for message in [times, 2], Region(times, times.dtype, 2):
        with pytest.raises(TypeError, match="strings or times"):
            unpack(bytes(16), message, "sum")
    convertor.Convertor([text, 1], representation="external32").pack(out := bytearray(2))
    assert out.hex() == "0031"


@both_calls
def test_a_datatype_over_words_takes_the_same_words(move):
    record = dt.struct([1, 1], [0, 12], [dt.DOUBLE, dt.INT])
    move([words := np.zeros(4, "i4"), 1, record], values(3, "i4"))
    assert words.tolist() == [1, 2, 0, 3]
    for memory in np.zeros(2), bytearray(16):
        with pytest.raises(ValueError, match="disagree"):
            move([memory, 1, record], values(3, "i4"))


def test_wrong_elements_are_named_before_a_wrong_size():
    records = np.zeros((4, 4), np.dtype("f8,i4", align=True))
    with pytest.raises(ValueError, match="without gaps"):
        convertor.unpack(records.copy(), records.T)
    with pytest.raises(ValueError, match="float64 and float32"):
        convertor.unpack(np.zeros(10, "f4"), np.zeros(10, "c16").real)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5])
def test_a_list_of_arrays_points_to_concat(count):
    with pytest.raises((TypeError, ValueError), match=r"concat\(a, b\)"):
        convertor.pack([np.zeros(3)] * count)
