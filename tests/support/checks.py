"""Checks of one message on one route, with canaries in every gap and around both buffers."""

import itertools
import random

import numpy as np

import convertor
from tests.support.places import get, noise, put

MARGIN = 64


def cuts(size, seed, most=6):
    """Fragments that cover `size` bytes, in shuffled order."""
    rng = random.Random(seed)
    edges = [0, *sorted(rng.randint(0, size) for _ in range(rng.randint(0, most))), size]
    fragments = list(itertools.pairwise(edges))
    rng.shuffle(fragments)
    return fragments


def check_datatype(route, datatype, count, offsets, *, shifts=(0, 0), fragments=None):
    """Pack and unpack `count` items, whose bytes stand at `offsets` from their origin."""
    offsets = np.asarray(offsets, np.int64)
    origin = MARGIN + shifts[0] + -(offsets.min(initial=0) // 16 * 16)
    offsets, size = offsets + origin, len(offsets)
    original = noise(offsets.max(initial=origin) + MARGIN, seed=1)
    buffer = put(original, route.user)
    cursor = convertor.Convertor(convertor.Region(buffer, datatype, count, origin), route.module)
    assert cursor.size == size

    at = MARGIN + shifts[1]
    expected = noise(at + size + MARGIN, seed=2)
    packed = put(expected, route.packed)
    for start, stop in fragments or [(0, size)]:
        cursor.position = start
        assert cursor.pack(packed[at + start : at + stop]) == stop - start
    expected[at : at + size] = original[offsets]
    assert np.array_equal(get(packed), expected)
    assert np.array_equal(get(buffer), original)

    if np.bincount(offsets).max(initial=0) > 1:
        return  # a type that overlaps itself is for packing only
    incoming = noise(len(expected), seed=3)
    packed = put(incoming, route.packed)
    for start, stop in fragments or [(0, size)]:
        cursor.position = start
        assert cursor.unpack(packed[at + start : at + stop]) == stop - start
    original[offsets] = incoming[at : at + size]
    assert np.array_equal(get(buffer), original)


def check_view(route, shape, dtype, view, *, shift=0, fragments=None):
    """Pack and unpack `view(array)`, with NumPy as the oracle."""
    original = noise(shape, dtype, seed=1)
    array = put(original, route.user)
    wanted = view(original).tobytes()
    cursor = convertor.Convertor(view(array), route.module)
    fragments = fragments(len(wanted)) if fragments else [(0, len(wanted))]

    at, expected = MARGIN + shift, noise(len(wanted) + shift + 2 * MARGIN, seed=2)
    packed = put(expected, route.packed)
    for start, stop in fragments:
        cursor.position = start
        cursor.pack(packed[at + start : at + stop])
    expected[at : at + len(wanted)] = np.frombuffer(wanted, np.uint8)
    assert np.array_equal(get(packed), expected)

    incoming = noise(len(expected), seed=3)
    packed = put(incoming, route.packed)
    for start, stop in fragments:
        cursor.position = start
        cursor.unpack(packed[at + start : at + stop])
    view(original)[...] = incoming[at : at + len(wanted)].view(dtype).reshape(view(original).shape)
    assert np.array_equal(get(array).view(np.uint8), original.view(np.uint8))
