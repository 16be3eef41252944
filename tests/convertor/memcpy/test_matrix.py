"""Every module, between every pair of memories that it serves, moves the same bytes.

These are also the conformance tests of an outside module, with `--memcpy`.
"""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convertor
import datatypes as dt
from convertor.memcpy.kernels import grids, tiles
from tests.support.checks import check_datatype, check_view, cuts
from tests.support.places import get, noise, put
from tests.support.strategies import small_descriptions
from tests.support.typemap import CASES, build, expand, offsets_of

# Millions of segments, for the built-in modules' special loops. To any other they are all alike.
tuned = pytest.mark.tuned
shifts = st.sampled_from([0, 0, 0, 8, 4]) | st.integers(0, 15)


@pytest.fixture
def as_if_large(monkeypatch):
    """A device moves any fragment with the kernels for large ones, and has few blocks."""
    monkeypatch.setattr(grids, "SMALL_BYTES", 0)
    monkeypatch.setattr(tiles, "LEAST_WORDS", 0)
    monkeypatch.setattr(tiles, "ENOUGH_BLOCKS", 3)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_recorded_case(route, case):
    arguments = route, build(case["type"]), case["count"], offsets_of(case["segments"])
    check_datatype(*arguments)
    check_datatype(*arguments, fragments=cuts(case["size"] * case["count"], case["name"]))


@settings(max_examples=250)
@given(small_descriptions(), st.sampled_from([1, 2, 3, 0, 37]), shifts, shifts, st.integers())
def test_random_type_in_shuffled_fragments(route, description, count, user, packed, seed):
    offsets = expand(description).repeated(count)
    fragments = cuts(len(offsets), seed)
    check_datatype(
        route, build(description), count, offsets, shifts=(user, packed), fragments=fragments
    )


@st.composite
def views(draw):
    rank = draw(st.integers(1, 6))
    longest = [3000, 200, 40, 12, 7, 6][rank - 1]
    shape = [draw(st.integers(1, longest)) for _ in range(rank)]
    steps = st.sampled_from([1, 1, 1, 2, 3, -1, -2])
    box = [slice(draw(st.integers(0, n // 3)), n - draw(st.integers(0, n // 3))) for n in shape]
    strides = [slice(None, None, draw(steps)) for _ in shape]
    axes = draw(st.permutations(range(rank)))
    return shape, lambda array: array[tuple(box)][tuple(strides)].transpose(axes)


@settings(max_examples=200)
@given(views(), st.sampled_from(["u1", "u2", "u4", "u8", "c16"]), shifts, st.integers())
def test_random_view(route, view, dtype, shift, seed):
    shape, view = view
    check_view(route, shape, dtype, view, shift=shift, fragments=lambda size: cuts(size, seed, 2))


@tuned
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8", "c16"])
@pytest.mark.parametrize(
    ("shape", "view"),
    [
        ((515, 301), lambda a: a.T),
        ((256, 256), lambda a: a[1:, 3:].T),
        ((131, 270), lambda a: a[::-1, ::2].T),
        ((140, 150), lambda a: a[:, ::-1].T),
        ((3001, 5), lambda a: a.T),
        ((3, 3001), lambda a: a.T),
        ((19, 1201), lambda a: a.T),
        ((2100, 40), lambda a: a.T),
        ((40, 2100), lambda a: a.T),
        ((70, 90, 3), lambda a: a.transpose((1, 0, 2))),
        ((40, 7, 66), lambda a: a.transpose((2, 1, 0))),
        ((6, 45, 70), lambda a: a.transpose((0, 2, 1))),
        ((2000, 3, 5), lambda a: a.transpose((0, 2, 1))),
        ((700, 4, 8), lambda a: a[:, ::-1, ::2].transpose((0, 2, 1))),
        ((5, 4, 7, 3, 6, 9), lambda a: a.transpose((4, 0, 5, 2, 1, 3))),
        ((9, 11, 5, 4, 13), lambda a: a[1:, ::-1, :, :, ::-1].transpose((4, 3, 2, 1, 0))),
    ],
)
def test_permuted_axes(route, shape, view, dtype, as_if_large):
    check_view(route, shape, dtype, view)
    size = np.dtype(dtype).itemsize

    def on_elements(nbytes):
        return [(size * start, size * stop) for start, stop in cuts(nbytes // size, 3, 3)]

    check_view(route, shape, dtype, view, shift=size, fragments=on_elements)
    check_view(route, shape, dtype, view, shift=3, fragments=lambda nbytes: cuts(nbytes, 7, 2))


@tuned
def test_small_items_close_together(route):
    items = [dt.contiguous(length, dt.BYTE) for length in (1, 2, 3, 4, 7, 8, 12)]
    items += [dt.hindexed([1, 2], [3, 0], dt.BYTE), dt.hindexed([4, 1, 8], [0, 6, 9], dt.BYTE)]
    for item in items:
        for gap in 0, 1, 2, 5, 13, 30:
            for direction in 1, -1:
                datatype = dt.hvector(700, 1, direction * (item.extent + gap), item)
                check_datatype(route, datatype, 2, offsets_of(datatype.segments(2)), shifts=(1, 5))
                rows = dt.hvector(30, 1, 2000, dt.hvector(21, 1, direction * (17 + gap), item))
                check_datatype(route, rows, 1, offsets_of(rows.segments()))


def test_every_pair_of_shifts(route):
    datatype = dt.vector(5, 4, 6, dt.DOUBLE)
    offsets = offsets_of(datatype.segments(2))
    for user in range(16):
        for packed in range(16):
            check_datatype(route, datatype, 2, offsets, shifts=(user, packed))


def test_every_fragment(route):
    datatype = dt.hvector(2, 2, 48, dt.DOUBLE)
    offsets = offsets_of(datatype.segments())
    for start in range(33):
        for stop in range(start, 33):
            check_datatype(
                route, datatype, 1, offsets, fragments=[(stop, 32), (start, stop), (0, start)]
            )


def test_every_run_length(route):
    for length in [*range(1, 140), 255, 256, 257, 511, 1000, 4097]:
        starts = np.cumsum(length + np.arange(70) % 5 + np.arange(70) // 9)
        for datatype in (
            dt.hvector(70, length, length + 3, dt.BYTE),
            dt.hindexed_block(length, starts, dt.BYTE),
        ):
            check_datatype(route, datatype, 1, offsets_of(datatype.segments()))


def ragged(blocks, base):
    lengths = np.random.default_rng(0).integers(1, 9, blocks) ** 3
    starts = np.cumsum(lengths + 1) - lengths
    return dt.indexed(lengths[::-1], starts[::-1], base)


def many_members(count):
    types = [dt.vector(2 + i % 5, 1 + i % 3, 4 + i % 7, dt.INT) for i in range(count)]
    return dt.struct([1] * count, 256 * np.arange(count), types)


def deeply_nested(levels):
    datatype = dt.vector(2000, 1, 2, dt.SHORT)
    for _ in range(levels):
        datatype = dt.struct([1, 1], [0, 8], [dt.SHORT, datatype])
    return datatype


def long_chain(levels):
    datatype = dt.BYTE
    for _ in range(levels):
        datatype = dt.hvector(2, 1, datatype.extent + 1, datatype)
    return datatype


LARGE = {
    "ragged": (lambda: ragged(2000, dt.DOUBLE), 2),
    "ragged-with-gaps": (lambda: ragged(300, dt.SHORT_INT), 2),
    "ragged-of-ragged": (lambda: ragged(4, ragged(12, dt.SHORT)), 1),
    "many-members": (lambda: many_members(1000), 3),
    "members-of-every-kind": (
        lambda: dt.struct(
            [2, 1, 1, 3],
            [0, 1 << 19, 1 << 20, 1 << 21],
            [ragged(50, dt.SHORT_INT), ragged(90, dt.INT), many_members(200), dt.INT],
        ),
        2,
    ),
    "table-of-sequences": (lambda: dt.indexed_block(1, [7, 0, 2], many_members(200)), 2),
    "deeply-nested": (lambda: deeply_nested(120), 2),
    "long-chain": (lambda: long_chain(18), 2),
    "records": (lambda: dt.from_numpy(np.dtype("i1,f8,i2,c16", align=True)), 30_000),
    "darray": (lambda: dt.darray(6, 4, [301, 403], ["cyclic"] * 2, [7, 5], [2, 3], dt.FLOAT), 1),
}


@cache  # it takes far longer than the moves of all routes
def offsets_of_large(name):
    make, count = LARGE[name]
    return offsets_of(make().segments(count))


@pytest.mark.parametrize("name", LARGE)
def test_large_irregular_type(route, name, as_if_large):
    datatype, count = LARGE[name][0](), LARGE[name][1]
    offsets = offsets_of_large(name)
    check_datatype(route, datatype, count, offsets)
    check_datatype(route, datatype, count, offsets, fragments=cuts(len(offsets), name))


@pytest.mark.parametrize(
    ("shape", "dtype", "view"),
    [
        ((130, 130, 330), "u8", lambda a: a[1:-1, 1:-1, 1:-1]),
        pytest.param((1500, 1700), "u8", lambda a: a.T, marks=tuned),
        pytest.param((6000, 3001, 3), "u1", lambda a: a[:, :, 1], marks=tuned),
        ((20_000_003,), "u1", lambda a: a[1:]),
    ],
    ids=["interior", "transpose", "plane", "contiguous"],
)
def test_view_of_many_megabytes(route, shape, dtype, view):
    check_view(route, shape, dtype, view)
    check_view(route, shape, dtype, view, shift=8, fragments=lambda size: cuts(size, 5, 2))


@pytest.mark.parametrize("position", [2**31 - 5, 2**32 - 5, 2**40 + 1, 4 * 10**12 - 11])
def test_positions_past_32_bits(route, position):
    original = noise(8 * 1000)
    datatype = dt.hvector(10**9, 1, 0, dt.vector(1000, 1, 2, dt.INT))
    cursor = convertor.Convertor([put(original, route.user), 1, datatype], route.module)
    cursor.position, out = position, put(np.zeros(11, "u1"), route.packed)
    assert cursor.pack(out) == 11
    inside = np.arange(position, position + 11) % 4000
    assert np.array_equal(get(out), original[inside // 4 * 8 + inside % 4])


def test_fragments_by_the_default_module(route):
    original = noise((90, 70), "u2")
    source, target = put(original, route.user), put(np.zeros_like(original), route.user)
    packer, unpacker = convertor.Convertor(source.T[3:]), convertor.Convertor(target.T[3:])
    fragment, seen = put(np.zeros(5001, "u1"), route.packed), b""
    while length := packer.pack(fragment):
        seen += get(fragment[:length]).tobytes()
        assert unpacker.unpack(fragment) == length
    assert seen == original.T[3:].tobytes()
    original[:, :3] = 0
    assert np.array_equal(get(target), original)


def test_fragments_in_flight_together(route):
    original = noise((64, 100), "u4")
    source, target = put(original, route.user), put(np.zeros_like(original), route.user)
    packer = convertor.Convertor(source[:, 3:50], route.module)
    fragments = [put(np.zeros(5000, "u1"), route.packed) for _ in range(3)]
    completions = [packer.ipack(fragment) for fragment in fragments]
    assert [completion.nbytes for completion in completions] == [5000, 5000, 2032]

    unpacker = convertor.Convertor(target[:, 3:50], route.module)
    for fragment, completion in zip(fragments, completions, strict=True):
        completion.wait()
        assert completion.test()
        unpacker.iunpack(fragment).wait()
    assert np.array_equal(get(target)[:, 3:50], original[:, 3:50])
