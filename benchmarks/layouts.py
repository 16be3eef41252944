"""The benchmark layouts: what real MPI codes send, each as an MPI datatype and as array code.

`base` is the (shape, dtype) of the array that holds the data. `datatype(MPI)` builds the layout
with mpi4py's constructor names, for `count` items at the array's start. `by_hand(xp)` returns
pack(a, out) and unpack(a, packed): what a careful NumPy or CuPy user writes today, with `out` and
`packed` flat arrays of the base dtype.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Layout:
    name: str
    base: tuple[tuple[int, ...], str]
    datatype: Callable[[Any], Any]
    by_hand: Callable[[Any], tuple[Callable, Callable]]
    count: int = 1


def through_view(view):
    def by_hand(xp):
        def pack(a, out):
            v = view(a)
            xp.copyto(out.reshape(v.shape), v)

        def unpack(a, packed):
            v = view(a)
            xp.copyto(v, packed.reshape(v.shape))

        return pack, unpack

    return by_hand


def through_index(index, width):
    def by_hand(xp):
        rows = xp.asarray(index())
        unchecked = {"mode": "wrap"} if xp is np else {}

        def pack(a, out):
            xp.take(a.reshape(-1, width), rows, axis=0, out=out.reshape(-1, width), **unchecked)

        def unpack(a, packed):
            a.reshape(-1, width)[rows] = packed.reshape(-1, width)

        return pack, unpack

    return by_hand


def box(name, shape, dtype, element, subsizes, starts):
    box = tuple(slice(s, s + n) for s, n in zip(starts, subsizes, strict=True))
    return Layout(
        name,
        (shape, dtype),
        lambda MPI: getattr(MPI, element).Create_subarray(shape, subsizes, starts),
        through_view(lambda a: a[box]),
    )


def migrating():
    return np.sort(np.random.default_rng(1).choice(8 << 20, 1 << 20, replace=False))


def upper_triangle():
    return np.flatnonzero(np.triu(np.ones((4096, 4096), bool)))


def record_fields(xp):
    """Position (words 0-5) and id (word 12) of a 64-byte record."""

    def pack(a, out):
        out = out.reshape(-1, 7)
        out[:, :6], out[:, 6] = a[:, :6], a[:, 12]

    def unpack(a, packed):
        packed = packed.reshape(-1, 7)
        a[:, :6], a[:, 12] = packed[:, :6], packed[:, 6]

    return pack, unpack


LAYOUTS = [
    box("tiny-column", (128, 128), "f8", "DOUBLE", (128, 1), (0, 1)),
    box("face-x", (516, 516, 516), "f8", "DOUBLE", (512, 512, 2), (2, 2, 2)),
    box("face-y", (516, 516, 516), "f8", "DOUBLE", (512, 2, 512), (2, 2, 2)),
    box("interior", (322, 322, 322), "f4", "FLOAT", (320, 320, 320), (1, 1, 1)),
    box("fft-pencil", (256, 512, 512), "f8", "DOUBLE", (256, 512, 128), (0, 0, 128)),
    box("lattice-4d", (64, 64, 64, 16, 6), "f4", "FLOAT", (64, 64, 64, 4, 6), (0, 0, 0, 12, 0)),
    Layout(
        "colour-plane",
        ((8192, 8192, 3), "u1"),
        lambda MPI: MPI.BYTE.Create_vector(8192 * 8192, 1, 3),
        through_view(lambda a: a[:, :, 0]),
    ),
    Layout(
        "transpose",
        ((4096, 4096), "f8"),
        lambda MPI: MPI.DOUBLE.Create_vector(4096, 1, 4096).Create_resized(0, 8),
        through_view(lambda a: a.T),
        count=4096,
    ),
    Layout(
        "block-cyclic",
        ((8192, 8192), "f8"),
        lambda MPI: MPI.DOUBLE.Create_darray(
            4, 3, (8192, 8192), (MPI.DISTRIBUTE_CYCLIC,) * 2, (32, 32), (2, 2)
        ),
        through_view(lambda a: a.reshape(128, 2, 32, 128, 2, 32)[:, 1, :, :, 1, :]),
    ),
    Layout(
        "particles",
        ((8 << 20, 3), "f8"),
        lambda MPI: MPI.DOUBLE.Create_indexed_block(3, (3 * migrating()).tolist()),
        through_index(migrating, 3),
    ),
    Layout(
        "triangle",
        ((4096, 4096), "f8"),
        lambda MPI: MPI.DOUBLE.Create_indexed(range(4096, 0, -1), range(0, 4096 * 4097, 4097)),
        through_index(upper_triangle, 1),
    ),
    Layout(
        "record-fields",
        ((4 << 20, 16), "i4"),
        lambda MPI: MPI.Datatype.Create_struct(
            (3, 1), (0, 48), (MPI.DOUBLE, MPI.INT32_T)
        ).Create_resized(0, 64),
        record_fields,
        count=4 << 20,
    ),
]
