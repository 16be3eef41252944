"""Hypothesis strategies for descriptions of nested datatypes."""

import math

from hypothesis import strategies as st

from tests.support.typemap import BASIC, PAIRS, build


@st.composite
def descriptions(draw, depth=3, tame=False):
    """Any legal type or, if `tame`, one of those on which the MPI libraries follow the standard."""
    if depth == 0 or draw(st.integers(0, 7)) == 0:
        names = ["INT8_T", "SHORT", "INT", "DOUBLE"] if tame else [*BASIC, *PAIRS]
        return draw(st.sampled_from(names))

    inner = descriptions(depth - 1, tame)
    counts = st.integers(1, 4) if tame else st.sampled_from([1, 2, 3, 2, 3, 4, 5, 0])
    items = st.integers(-6, 12)
    distances = st.integers(-8, 24).map(lambda n: 8 * n) if tame else st.integers(-60, 200)
    extents = distances.filter(lambda n: n > 0) if tame else distances
    blocks = draw(counts)

    def some(values):
        return draw(st.lists(values, min_size=blocks, max_size=blocks))

    name = draw(st.sampled_from(CONSTRUCTORS))
    places = distances if name.startswith("h") else items
    match name.removeprefix("h"):
        case "contiguous":
            return [name, blocks, draw(inner)]
        case "vector":
            strides = places.filter(lambda n: n != -1) if tame else places
            return [name, blocks, draw(counts), draw(strides), draw(inner)]
        case "indexed":
            return [name, some(counts), some(places), draw(inner)]
        case "indexed_block":
            return [name, draw(counts), some(places), draw(inner)]
        case "resized":
            return [name, draw(distances), draw(extents), draw(inner)]
        case "struct":
            record = [name, some(counts), some(distances), some(inner)]
            return ["resized", draw(distances), draw(extents), record] if tame else record
    grid = _subarray(draw, tame) if name == "subarray" else _darray(draw, tame)
    return [name, *grid, draw(st.sampled_from("CF")), draw(inner)]


CONSTRUCTORS = [
    *("struct", "vector", "indexed", "hindexed", "hvector", "indexed_block", "hindexed_block"),
    *("subarray", "darray", "resized", "contiguous"),
]


def small_descriptions(**options):
    def is_small(description):
        datatype = build(description)
        return datatype.size <= 20_000 and datatype.true_extent + abs(datatype.extent) <= 1 << 20

    return descriptions(**options).filter(is_small)


@st.composite
def views(draw, shape, lengths=None):
    """A function that slices an array of this shape, to these `lengths`, and permutes its axes."""
    where = []
    for size, length in zip(shape, lengths or [None] * len(shape), strict=True):
        length = length or draw(st.integers(1, size))
        step = draw(st.integers(1, (size - 1) // max(1, length - 1) or 1))
        start = draw(st.integers(0, size - 1 - (length - 1) * step))
        last = start + (length - 1) * step
        backwards = slice(last, start - 1 if start else None, -step)
        where.append(draw(st.sampled_from([slice(start, last + 1, step), backwards])))
    order = tuple(draw(st.permutations(range(len(shape)))))
    return lambda array: array[tuple(where)].transpose(order)


def _subarray(draw, tame):
    sizes = draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    subsizes = [draw(st.integers(int(tame), size)) for size in sizes]
    starts = [draw(st.integers(0, size - n)) for size, n in zip(sizes, subsizes, strict=True)]
    return sizes, subsizes, starts


def _darray(draw, tame):
    axes = []
    for _ in range(draw(st.integers(1, 2))):
        kind = draw(st.sampled_from(["cyclic", "block", "none"]))
        processes = 1 if kind == "none" else draw(st.integers(1, 3))
        darg = draw(st.sampled_from([None, 2, 3])) if kind == "cyclic" else None
        size = (
            processes * (darg or 1) * draw(st.integers(1, 2)) if tame else draw(st.integers(1, 11))
        )
        if kind == "block" and not tame and draw(st.booleans()):
            darg = math.ceil(size / processes) + draw(st.integers(0, 2))
        axes.append((size, kind, darg, processes))
    sizes, kinds, dargs, grid = map(list, zip(*axes, strict=True))
    return math.prod(grid), draw(st.integers(0, math.prod(grid) - 1)), sizes, kinds, dargs, grid
