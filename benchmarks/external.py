"""Layouts packed and unpacked in external32. On the host, the peer is Pack_external."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor

from .layouts import LAYOUTS, Layout, record_fields
from .timing import CONTIGUOUS, OPERATIONS, Row, device_times, host_times, noise


def _contiguous(name: str, dtype: str, element: str) -> Layout:
    return Layout(name, ((1 << 20,), dtype), lambda MPI: getattr(MPI, element), None, 1 << 20)


CASES = [
    *LAYOUTS,
    Layout("tiny-records", ((32, 16), "i4"), LAYOUTS[-1].datatype, record_fields, count=32),
    _contiguous("doubles", "f8", "DOUBLE"),
    _contiguous("longs", "i8", "LONG"),
    _contiguous("long-doubles", "g", "LONG_DOUBLE"),
]
# MPICH aborts on records, and Open MPI gives other bytes than the standard for these types.
BEYOND = {"MPICH": {"record-fields", "tiny-records"}, "Open MPI": {"longs", "long-doubles"}}


def external(xp: Any) -> Iterator[Row]:
    for layout in CASES:
        if xp is np or layout.name != "long-doubles":  # which CuPy has no arrays of
            yield from _rows(xp, layout)


def _rows(xp: Any, layout: Layout) -> Iterator[Row]:
    mpi, item = MPI.get_vendor()[0], layout.datatype(MPI)
    array = noise(xp, *layout.base)
    if layout.name.startswith("long"):
        array = xp.asarray(np.arange(layout.count).astype(array.dtype) - 1000)
    cursor = convertor.Convertor([array, layout.count, item], representation="external32")
    packed, spare = xp.zeros((2, cursor.size), np.uint8)

    def ours(move: Any) -> None:
        cursor.position = 0
        move(packed)

    ours(cursor.pack)
    calls = [{"ours": partial(ours, move)} for move in (cursor.pack, cursor.unpack)]
    if xp is np and layout.name not in BEYOND.get(mpi, ()):
        whole = item.Create_contiguous(layout.count).Create_resized(0, array.nbytes).Commit()
        calls[0][mpi] = partial(whole.Pack_external, "external32", array, spare, 0)
        calls[1][mpi] = partial(whole.Unpack_external, "external32", spare, 0, array)
        calls[0][mpi]()
        if not np.array_equal(packed, spare):
            raise SystemExit(f"the external32 bytes of {layout.name} differ from {mpi}'s")

    for operation, contenders in zip(OPERATIONS, calls, strict=True):
        timed = {CONTIGUOUS: partial(xp.copyto, packed.copy(), spare)} | contenders
        times = host_times(timed, rounds=5) if xp is np else device_times(xp, timed)
        yield Row(layout.name, operation, cursor.size, times)
