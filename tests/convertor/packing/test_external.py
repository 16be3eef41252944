"""external32, against fixed bytes and a naive conversion. A round trip can hide a wrong format."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI

import convertor
import datatypes as dt
from convertor.memcpy.host import engine
from tests.support.checks import cuts
from tests.support.places import HOST_AND_DEVICE, ROUTES, get, noise, put, reinterpreted
from tests.support.strategies import small_descriptions
from tests.support.typemap import build, expand, signature

pytestmark = pytest.mark.mpi

everywhere = pytest.mark.parametrize("place", HOST_AND_DEVICE)
on_every_route = pytest.mark.parametrize("route", ROUTES)
x87 = pytest.mark.skipif(np.finfo("g").nmant != 63, reason="long double is not the x87's here")


def external(message, memcpy=None):
    return convertor.Convertor(message, memcpy, representation="external32")


def move_all(cursor, move, buffer, fragments):
    for start, stop in fragments:
        cursor.position = start
        assert move(buffer[start:stop]) == stop - start


def record(dtype, *values):
    array = np.zeros(1, np.dtype(dtype, align=True))
    array[0] = values
    return array


FIXED = [
    (dt.LONG, np.array([-2, 2**31 - 1, -(2**31)], "l"), "fffffffe 7fffffff 80000000"),
    (dt.UNSIGNED_LONG, np.array([2**32 - 1, 5], "L"), "ffffffff 00000005"),
    (dt.LONG_LONG, np.array([-2], "q"), "fffffffffffffffe"),
    (dt.AINT, np.array([258], np.intp), "0000000000000102"),
    (dt.WCHAR, np.array([0x41, 0xFFEE], "i4"), "0041 ffee"),
    (dt.C_BOOL, np.array([True, False]), "01 00"),
    (dt.FLOAT16_T, np.array([1.5], "f2"), "3e00"),
    (dt.DOUBLE, np.array([1.5]), "3ff8000000000000"),
    (dt.C_FLOAT_COMPLEX, np.array([1.5 - 2j], "c8"), "3fc00000 c0000000"),
    (dt.LONG_DOUBLE, np.array([1.5], "g"), "3fff8000" + 12 * "00"),
    (dt.C_LONG_DOUBLE_COMPLEX, np.array([-2 + 1j], "G"), f"c000{14 * '00'} 3fff{14 * '00'}"),
    (dt.SHORT_INT, record("i2,i4", 3, 7), "0003 00000007"),
    (dt.LONG_INT, record("l,i4", -3, 7), "fffffffd 00000007"),
    (dt.LONG_DOUBLE_INT, record("g,i4", 1.5, 7), f"3fff8000{12 * '00'} 00000007"),
]


@on_every_route
@pytest.mark.parametrize(("datatype", "values", "text"), FIXED, ids=[str(row[0]) for row in FIXED])
def test_fixed_bytes_whole_and_byte_by_byte(route, datatype, values, text):
    wanted = np.frombuffer(bytes.fromhex(text), np.uint8)
    size = len(wanted)
    for fragments in [(0, size)], [(at, at + 1) for at in reversed(range(size))]:
        cursor = external([put(values.view("u1"), route.user), datatype], route.module)
        packed = put(np.zeros(size, "u1"), route.packed)
        assert cursor.size == size
        move_all(cursor, cursor.pack, packed, fragments)
        assert get(packed).tobytes() == wanted.tobytes()

        target = put(noise(values.nbytes), route.user)
        cursor = external([target, datatype], route.module)
        move_all(cursor, cursor.unpack, packed, fragments)
        assert get(target).view(values.dtype).tolist() == values.tolist()


def quad(native):
    """An x87 number's binary128 bytes."""
    bits = int.from_bytes(native, "little")
    return ((bits >> 64 & 0xFFFF) << 112 | (bits & 2**63 - 1) << 49).to_bytes(16)


def converted(names, native):
    result, at = b"", 0
    for name in names:
        element = native[at : at + getattr(dt, name).size]
        halves = [element[:4], element[4:]] if name == "C_FLOAT_COMPLEX" else [element]
        result += quad(element) if name == "LONG_DOUBLE" else b"".join(h[::-1] for h in halves)
        at += len(element)
    return result


@x87
@on_every_route
@settings(max_examples=60)
@given(small_descriptions(), st.sampled_from([1, 2, 3, 0]), st.integers(0, 9), st.integers())
def test_random_type_in_shuffled_fragments(route, description, count, shift, seed):
    datatype, names = build(description), count * signature(description)
    offsets = np.array(expand(description).repeated(count), np.int64)
    origin = 16 + shift - offsets.min(initial=0)
    offsets += origin
    original = noise(offsets.max(initial=origin) + 16, seed=1)
    buffer = put(original, route.user)
    cursor = external(convertor.Region(buffer, datatype, count, origin), route.module)

    expected = noise(len(offsets) + 32, seed=2)
    packed = put(expected, route.packed)
    move_all(cursor, cursor.pack, packed[shift + 1 :], cuts(cursor.size, seed, 3))
    expected[shift + 1 :][: len(offsets)] = list(converted(names, original[offsets].tobytes()))
    assert np.array_equal(get(packed), expected)

    if np.bincount(offsets).max(initial=0) < 2:
        blank = noise(len(original), seed=3)
        target = put(blank, route.user)
        cursor = external(convertor.Region(target, datatype, count, origin), route.module)
        move_all(cursor, cursor.unpack, packed[shift + 1 :], cuts(cursor.size, seed + 1, 3))
        blank[offsets] = get(target)[offsets]
        assert np.array_equal(get(target), blank), "a gap was written"
        assert converted(names, blank[offsets].tobytes()) == converted(
            names, original[offsets].tobytes()
        )


@given(small_descriptions(tame=True))
def test_the_bytes_of_pack_external(description):
    datatype = build(description)
    if len(set(signature(description))) == 1 and datatype.true_lb >= 0:  # else MPICH may abort
        buffer = noise(datatype.true_lb + datatype.true_extent)
        (ours, theirs), native = (
            np.zeros((2, datatype.size), "u1"),
            convertor.pack([buffer, 1, datatype]),
        )
        external([buffer, 1, datatype]).pack(ours)
        getattr(MPI, signature(description)[0]).Pack_external("external32", native, theirs, 0)
        assert np.array_equal(ours, theirs)


NATIVE = np.dtype("i1,3f8,i2,c8,9u4", align=True)
BIG = np.dtype("i1,>3f8,>i2,>c8,>9u4")


@on_every_route
@pytest.mark.parametrize(
    ("dtype", "big", "shape", "view"),
    [
        ("u8", ">u8", (700, 900), lambda a: a.T),
        ("u2", ">u2", (900, 3000), lambda a: a[::-1, 5:]),
        ("u4", ">u4", (10**6,), lambda a: a),
        (NATIVE, BIG, (40_000,), lambda a: a[::-2]),
    ],
    ids=["transpose", "rows", "contiguous", "records"],
)
def test_views_of_megabytes(route, dtype, big, shape, view):
    original = noise(shape, dtype)
    wanted = view(original).astype(big).tobytes()
    for fragments in [(0, len(wanted))], cuts(len(wanted), 1):
        source = put(original.view("u1"), route.user)
        target = put(np.zeros_like(original.view("u1")), route.user)
        packer, unpacker = (
            external(view(reinterpreted(each, shape, dtype)), route.module)
            for each in (source, target)
        )
        packed = put(np.zeros(len(wanted), "u1"), route.packed)
        move_all(packer, packer.pack, packed, fragments)
        assert get(packed).tobytes() == wanted
        move_all(unpacker, unpacker.unpack, packed, fragments)
        assert view(get(target).view(dtype)).astype(big).tobytes() == wanted


def test_long_runs_of_every_kind_of_node():
    row = dt.contiguous(300, dt.INT)
    ragged = dt.indexed([400, 900, 300], [2000, 0, 1000], dt.INT)
    spaced = dt.indexed([1, 3, 2], [7, 0, 4], dt.resized(0, 1300, row))
    table = dt.hindexed_block(1, [5000, 0, 2000], row)
    for datatype in ragged, spaced, table, dt.struct([2, 1], [0, 30_000], [ragged, spaced]):
        message = [noise(30_000, "i4"), 2, datatype]
        cursor, wanted = external(message), convertor.pack(message).view("i4")
        packed = np.zeros(cursor.size, "u1")
        move_all(cursor, cursor.pack, packed, cuts(cursor.size, 1))
        assert np.array_equal(packed.view(">i4"), wanted)
        move_all(cursor, cursor.unpack, ~packed, cuts(cursor.size, 2))
        assert np.array_equal(convertor.pack(message).view("i4"), ~wanted)


@pytest.mark.parametrize("path", engine.paths())
def test_every_vector_path_on_threads(path, monkeypatch):
    monkeypatch.setenv("CONVERTOR_THREADS", "3")
    engine.use(path, scale=2**14)
    try:
        for count in range(1, 70, 3):
            for datatype, native, big in (dt.LONG, "l", ">i4"), (dt.WCHAR, "i4", ">u2"):
                values = noise(count * 50, big).astype(native)
                packed, back = np.zeros(len(values), big), np.zeros_like(values)
                external([values, datatype]).pack(packed)
                external([back, datatype]).unpack(packed)
                assert packed.tolist() == back.tolist() == values.tolist()
    finally:
        engine.use(engine.paths()[0])


@everywhere
def test_take_and_concat(place):
    a, b = np.arange(12.0).reshape(4, 3), np.arange(-3, 3, dtype="l")
    wanted = a[[3, 0]].astype(">f8").tobytes() + b.astype(">i4").tobytes()

    def cursor(a, b):
        return external(
            convertor.concat(convertor.take(a, put(np.array([3, 0]), place)), [b, dt.LONG])
        )

    packer, packed = cursor(put(a, place), put(b, place)), put(np.zeros(72, "u1"), place)
    for start, stop in (50, 72), (0, 50):
        packer.position = start
        assert packer.ipack(packed[start:stop]).wait() == stop - start
    assert get(packed).tobytes() == wanted
    c, d = put(0 * a, place), put(0 * b, place)
    cursor(c, d).iunpack(packed).wait()
    assert (get(c).sum(), get(d).tolist()) == (33, b.tolist())


@on_every_route
@pytest.mark.parametrize(
    ("datatype", "dtype", "value"),
    [
        (dt.LONG, "l", 2**31),
        (dt.LONG, "l", -(2**31) - 1),
        (dt.UNSIGNED_LONG, "L", 2**32),
        (dt.WCHAR, "u4", 0x1F600),
    ],
)
def test_a_value_that_does_not_fit(route, datatype, dtype, value):
    values = np.ones(3000, dtype)
    values[2000] = value
    cursor = external([put(values, route.user), datatype], route.module)
    packed, width = put(np.zeros(cursor.size, "u1"), route.packed), cursor.size // 3000
    assert cursor.pack(packed[: 2000 * width]) == 2000 * width
    for room in 1, width, 1000 * width:
        with pytest.raises(OverflowError, match=f"^{value} does not fit"):
            cursor.pack(packed[:room])
        assert cursor.position == 2000 * width


def from_quad(bits, fragments=((0, 16),)):
    value = np.full(1, np.pi, "g")
    cursor = external(value)
    move_all(cursor, cursor.unpack, bits.to_bytes(16), fragments)
    return value[0]


@x87
@given(st.integers(0, 2**112 - 1) | st.sampled_from([2**48, 3 << 48, 2**112 - 1]), st.integers())
def test_long_doubles_round_to_the_nearest(fraction, seed):
    for exponent, scale in (0x3FFF, 0), (0, 16382):
        value = from_quad(exponent << 112 | fraction, cuts(16, seed))
        exact = bool(exponent) + Fraction(fraction, 2**112)
        assert Fraction(*value.as_integer_ratio()) * 2 ** (63 + scale) == round(exact * 2**63)


@x87
def test_long_doubles_at_the_edges():
    assert from_quad(0xFFFF << 112) == -np.inf
    assert np.isnan(from_quad(0x7FFF << 112 | 1))
    assert from_quad((0x7FFF << 112) - 1) == np.finfo("g").max
    assert np.signbit(from_quad(1 << 127))


@everywhere
def test_separate_convertors_may_share_an_element(place):
    target = put(np.zeros(32, "u1"), place)
    halves = [external([target, dt.LONG_DOUBLE]) for _ in range(2)]
    for values in np.array([1, 2], "g") / 3, np.array([-5, 1], "g") / 7:
        packed = np.zeros(32, "u1")
        external(values).pack(packed)
        with ThreadPoolExecutor(2) as pool:
            jobs = [
                pool.submit(move_all, cursor, cursor.unpack, packed, [fragment])
                for cursor, fragment in zip(halves, [(0, 21), (21, 32)], strict=True)
            ]
        assert [job.result() for job in jobs] == [None, None]
        assert get(target).view("g").tolist() == values.tolist()


@everywhere
def test_in_place(place):
    values = np.arange(-5000, 5000, dtype="l")
    array = put(values, place)
    external([array, dt.LONG]).pack(array)
    assert get(array).view(">i4")[: len(values)].tolist() == values.tolist()
    external([array, dt.LONG]).unpack(array)
    assert np.array_equal(get(array), values)


@everywhere
def test_positions_past_32_bits(place):
    pair = record("i2,i4", 0x0102, 0x03040506)
    cursor = external([put(pair.view("u1"), place), 1, dt.hvector(10**15, 1, 0, dt.SHORT_INT)])
    cursor.position, out = 6 * 10**15 - 15, bytearray(20)
    assert cursor.pack(out) == 15
    assert list(out[:15]) == [4, 5, 6] + 2 * [1, 2, 3, 4, 5, 6]


@everywhere
def test_a_named_element_may_not_lie_across_a_gap(place):
    array = put(np.zeros((4, 260), "V4"), place)
    for view in array[0, ::2], array[:, :257]:
        with pytest.raises(BufferError, match="8 bytes lie across"):
            external([view, dt.DOUBLE])
        with pytest.raises(BufferError, match="8 bytes lie across"):
            convertor.unpack(np.ones(view.size // 2), [view, dt.DOUBLE], "sum")
    assert external([array[:, 1:257], dt.DOUBLE]).size == 4096


def test_edges_and_mistakes():
    out = bytearray(8)
    assert external(np.array([1.5], ">f8")).pack(out) == 8
    assert out.hex() == "3ff8000000000000"
    assert external(np.zeros(0)).pack(out) == 0
    with pytest.raises(ValueError, match=r"representation.*'xdr'"):
        convertor.Convertor(out, representation="xdr")
    with pytest.raises(BufferError, match="read-only"):
        external([bytes(8), dt.INT]).unpack(np.zeros(2, "i4"))
    with pytest.raises(ValueError, match="'cuda'"):
        external(np.zeros(1), "cuda").pack(out)
    with pytest.raises(ValueError, match="not external32"):
        external(out).segments()


@everywhere
@pytest.mark.parametrize("fragment", [1000, 3])
def test_byte_order_in_memory_changes_nothing(place, fragment):
    native = np.zeros(3, [("text", "U3"), ("x", "g"), ("z", "G"), ("n", "i4"), ("more", "U1")])
    native[:] = "abé", 1.5, 2 - 3j, 7, "z"
    mixed = [("text", ">U3"), ("x", ">g"), ("z", ">G"), ("n", ">i4"), ("more", "U1")]
    for values, dtype in (
        (native, mixed),
        (native["text"].copy(), ">U3"),
        (native["x"].copy(), ">g"),
    ):
        wanted = np.zeros(external(values).size, "u1")
        external(values).pack(wanted)
        fragments = [
            (at, min(at + fragment, len(wanted))) for at in range(0, len(wanted), fragment)
        ]
        memory = put(values.astype(dtype).view("u1"), place)
        cursor, got = external(reinterpreted(memory, 3, np.dtype(dtype))), np.zeros_like(wanted)
        move_all(cursor, cursor.pack, got, fragments)
        assert np.array_equal(got, wanted)
        memory.fill(0)
        move_all(cursor, cursor.unpack, wanted, fragments)
        assert np.array_equal(get(memory).view(dtype), values)
