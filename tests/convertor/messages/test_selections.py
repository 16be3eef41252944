"""take and concat."""

import numpy as np
import pytest

import convertor
import datatypes as dt
from tests.support.places import GPU, HOST_AND_DEVICE, get, needs_gpu, noise, put

everywhere = pytest.mark.parametrize("place", HOST_AND_DEVICE)

CHOSEN = [5, 0, 7, 2]
INDICES = {
    "list": CHOSEN,
    "negative": [-1, 3, -9],
    "empty": [],
    "one": 4,
    "range": range(7, 0, -3),
    "negative-range": range(-3, 2),
    "empty-range": range(20, 20),
    "nested": [[1, 8], [6, 3]],
    "mask": [True, False, True] * 3,
}


def check_take(place, indices, given, axis):
    original = noise((9, 18, 9), "u2")
    array = put(original, place)
    region = convertor.take(array[:, ::-2], given, axis)
    where = (slice(None),) * (axis % 3) + (np.array(indices).ravel() if np.size(indices) else [],)
    wanted = original[:, ::-2][where]
    assert get(convertor.pack(region)).tobytes() == wanted.tobytes()

    incoming = noise(wanted.shape, "u2", seed=1)
    convertor.unpack(put(incoming, place), region)
    original[:, ::-2][where] = incoming
    assert np.array_equal(get(array), original)


@everywhere
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("name", INDICES)
def test_take(place, name, axis):
    check_take(place, INDICES[name], INDICES[name], axis)


@everywhere
@pytest.mark.parametrize("home", HOST_AND_DEVICE)
def test_indices_in_an_array(place, home):
    for dtype in "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8":
        check_take(place, CHOSEN, put(np.repeat(CHOSEN, 2).astype(dtype), home)[::2], 0)
    for name in "negative", "nested", "mask":
        for axis in range(3):
            check_take(place, INDICES[name], put(np.array(INDICES[name]), home), axis)
    check_take(place, [], put(np.zeros(9, bool), home), 1)
    check_take(place, [], put(np.zeros(0, int), home), 1)


@everywhere
@pytest.mark.parametrize("home", HOST_AND_DEVICE)
def test_bad_indices(place, home):
    array = put(np.zeros((300, 2)), place)
    for bad in np.array([1, 300]), np.array([-301, 0]), np.array([2**64 - 1], "u8"):
        with pytest.raises(IndexError, match=f"index {max(bad.tolist(), key=abs)} .* length 300"):
            convertor.take(array, put(bad, home))
    with pytest.raises(IndexError, match="mask"):
        convertor.take(array, put(np.ones(299, bool), home))
    with pytest.raises(TypeError, match="float64"):
        convertor.take(array, put(np.zeros(2), home))
    assert convertor.take(array, put(np.array([-128], "i1"), home)).size == 16


def test_bad_arguments():
    array = np.zeros((3, 2))
    for indices in [3], range(4), range(-4, 0), range(10**15):
        with pytest.raises(IndexError, match="length 3"):
            convertor.take(array, indices)
    with pytest.raises(IndexError, match="axis 2"):
        convertor.take(array, [0], 2)
    with pytest.raises(TypeError, match=r"1\.5"):
        convertor.take(array, [1.5])
    with pytest.raises(OverflowError, match=str(2**63)):
        convertor.take(array, [2**63, -1])


@everywhere
def test_indices_may_change_afterwards(place):
    array, indices = put(np.arange(5.0), place), put(np.array([3, 1, 2]), place)
    region = convertor.take(array, indices)
    indices[:] = 10**9
    assert get(convertor.pack(region)).view("f8").tolist() == [3, 1, 2]


TUPLES = {
    "nonzero": np.nonzero(noise((9, 9, 9)) > 200),
    "two-axes": ([1, 8, -3], [0, -1, 4]),
    "broadcast": (np.array([[1], [7]], "u1"), np.array([0, 5, 2], "i2")),
    "with-an-integer": (3, [4, 0]),
    "one": (np.array([2, 6]),),
    "empty": (np.zeros(0, int), np.zeros(0, int)),
    "mask": (noise((9, 9)) > 128,),
    "mask-and-array": (np.arange(9) % 3 == 0, [5, 1, 2]),
}


@everywhere
@pytest.mark.parametrize("home", HOST_AND_DEVICE)
@pytest.mark.parametrize("name", TUPLES)
def test_a_tuple_of_arrays_selects_what_indexing_does(place, home, name):
    indices = TUPLES[name]
    given = tuple(put(each, home) if isinstance(each, np.ndarray) else each for each in indices)
    for axis in range(1 if name == "nonzero" else 2):
        original, where = noise((9, 18, 9), "u2"), (slice(None),) * axis + indices
        array, wanted = put(original, place), original[:, ::-2][where]
        region = convertor.take(array[:, ::-2], given, axis)
        assert get(convertor.pack(region)).tobytes() == wanted.tobytes()
        convertor.unpack(put(np.ascontiguousarray(~wanted), place), region)
        original[:, ::-2][where] = ~wanted
        assert np.array_equal(get(array), original)


@everywhere
def test_bad_tuples(place):
    array, (good, bad) = put(np.zeros((3, 4)), place), put(np.array([[0, 1], [0, 4]]), place)
    for indices, text in [
        ((good, bad), "index 4 .* length 4"),
        ((good, good, good), "too many"),
        ((good, [0, 1, 2]), "broadcast"),
        ((np.ones((3, 5), bool),), "mask"),
    ]:
        with pytest.raises(IndexError, match=text):
            convertor.take(array, indices)
    assert convertor.take(array, (2, 0)).size == 64  # integers alone are rows, as in numpy.take


@everywhere
def test_a_concat_of_hundreds_of_parts_in_several_widths(place):
    originals, arrays = fields(place)
    boxes = [(i % 4, np.s_[i % 37 : i % 37 + 3, i % 5 :: 1 + i % 3]) for i in range(300)]
    for chosen in boxes, boxes[::4], boxes[1:30:4]:
        region = convertor.concat(*(arrays[i][box] for i, box in chosen))
        wanted = b"".join(originals[i][box].tobytes() for i, box in chosen)
        assert get(convertor.pack(region)).tobytes() == wanted
        assert convertor.pack(region, bytearray(region.size)).tobytes() == wanted


@everywhere
def test_a_copy_keeps_the_order_of_equal_parts(place):
    source, target = put(np.arange(16.0).reshape(2, 8), place), put(np.zeros((2, 8)), place)
    convertor.copy(convertor.concat(target[1, ::2], target[0, ::2]), source[:, ::2])
    assert get(target)[:, ::2].tolist() == [[8, 10, 12, 14], [0, 2, 4, 6]]


def test_take_of_records():
    records = noise(6, np.dtype("i1,f8", align=True))
    wanted = b"".join(convertor.pack(records[i : i + 1]).tobytes() for i in (4, 0, 1))
    assert convertor.pack(convertor.take(records, [4, 0, 1])).tobytes() == wanted


def fields(place):
    originals = [
        noise((40, 30), dtype, seed) for seed, dtype in enumerate(["u8", "u4", "u1", "u8"])
    ]
    return originals, [put(each, place) for each in originals]


@everywhere
@pytest.mark.parametrize("fragments", [1, 7])
def test_concat(place, fragments):
    originals, (a, b, c, d) = fields(place)
    rows = put(np.array([33, 2, 17]), place)
    region = convertor.concat(
        a[:, 1],
        convertor.concat(b.T[3:20], c[:0]),
        [c, 1, dt.vector(40, 3, 30, "u1")],
        convertor.take(d, rows),
    )
    where = [np.s_[:, 1], np.s_[:, 3:20], np.s_[:, :3], np.s_[[33, 2, 17]]]

    def wanted():
        parts = [each[at] for each, at in zip(originals, where, strict=True)]
        return b"".join((each.T if i == 1 else each).tobytes() for i, each in enumerate(parts))

    assert get(convertor.pack(region)).tobytes() == wanted()
    before, incoming = [each.copy() for each in originals], noise(region.size, seed=9)
    cursor = convertor.Convertor(region)
    for part in np.array_split(incoming, fragments):
        cursor.unpack(put(part, place))
    originals = [get(each) for each in (a, b, c, d)]
    assert wanted() == incoming.tobytes()
    for old, new, at in zip(before, originals, where, strict=True):
        old[at] = new[at]
        assert np.array_equal(old, new)


@everywhere
def test_concat_with_the_packed_buffer_between_or_among_its_parts(place):
    original = noise((5, 64), "u8")
    for row in 2, 4:
        array = put(original, place)
        convertor.pack(convertor.concat(array[4, ::2], array[0, 1::2]), array[row])
        assert np.array_equal(get(array)[row], np.append(original[4, ::2], original[0, 1::2]))


def test_concat_edges():
    assert convertor.pack(convertor.concat()).size == 0
    assert convertor.pack(convertor.concat(b"ab")).tobytes() == b"ab"
    mixed = convertor.concat(bytearray(2), b"cd")
    assert "4 bytes of 2 messages" in convertor.explain(mixed)
    with pytest.raises(BufferError, match="read-only"):
        convertor.unpack(bytes(4), mixed)
    assert convertor.pack(convertor.concat(np.ones(9**5)[::2], np.ones(3))).view("f8").all()


@needs_gpu
def test_concat_needs_one_memory():
    with pytest.raises(ValueError, match=f"host memory.*{GPU}"):
        convertor.concat(np.ones(2), put(np.ones(2), "device"))


@pytest.mark.torch
@needs_gpu
def test_concat_of_several_libraries():
    torch = pytest.importorskip("torch")
    array, tensor = put(np.arange(6.0), "device"), torch.arange(6.0, device="cuda")
    region = convertor.concat(array[::2], convertor.take(tensor, torch.tensor([5, 1]).cuda()))
    wanted = np.array([0, 2, 4.0]).tobytes() + np.array([5, 1], "f4").tobytes()
    assert get(convertor.pack(region)).tobytes() == wanted


@everywhere
def test_a_mask_of_several_axes(place):
    original = noise((5, 6, 2), "u2")
    region = convertor.take(put(original, place), put(original[..., 0] > 30000, place))
    assert get(convertor.pack(region)).tobytes() == original[original[..., 0] > 30000].tobytes()


def test_mistakes_name_their_remedy():
    a = np.zeros((3, 4))
    with pytest.raises(TypeError, match="axis="):
        convertor.take(a, (slice(None), [1]))
    with pytest.raises(TypeError, match=r"concat\(a, b\)"):
        convertor.concat([a, a])
    for columns in [4], [-5]:
        with pytest.raises(IndexError, match=f"index {columns[0]} is out of range"):
            convertor.take(a, (np.array([0]), np.array(columns)))
