"""The twelve layouts, packed and unpacked."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor
import datatypes as dt
from transports.awareness import is_cuda_aware

from .layouts import LAYOUTS, Layout
from .timing import DENSE, Call, Row, device_times, noise, wall_times

# On a GPU, MPI_Pack takes over 10 us a segment. It runs once, and only on layouts up to this many.
MOST_SEGMENTS_FOR_MPI = 300_000


class Case:
    """A layout's arrays, and each contender's pack and unpack."""

    def __init__(self, xp: ModuleType, layout: Layout) -> None:
        self.xp, self.layout = xp, layout
        self.array = array = noise(xp, *layout.base)
        item = layout.datatype(MPI)
        self.region = region = convertor.Region(array, item, layout.count)
        self.packed = packed = xp.empty(region.size // array.itemsize, array.dtype)

        pack, unpack = layout.by_hand(xp)
        self.by_hand = partial(pack, array, packed), partial(unpack, array, packed)
        self.ours = (
            partial(convertor.pack, region, packed),
            partial(convertor.unpack, packed, region),
        )
        # mpi4py's Pack takes its count from the buffer's length, so one item spans the buffer.
        self.whole = item.Create_contiguous(layout.count).Create_resized(0, array.nbytes).Commit()
        self.mpi = (
            partial(self.whole.Pack, array, packed, 0, MPI.COMM_SELF),
            partial(self.whole.Unpack, packed, 0, array, MPI.COMM_SELF),
        )

    def check(self, name: str, pack: Call, unpack: Call) -> tuple[float, float]:
        """Stop unless both move the bytes that the array code moves. Returns their wall times."""
        self.by_hand[0]()
        wanted = self.packed.copy()
        self.packed.fill(0)
        packing = self._timed(pack)
        right = self.xp.array_equal(self.packed, wanted)

        original = self.array.copy()
        self.packed.fill(0)
        self.by_hand[1]()
        self.packed[...] = wanted
        unpacking = self._timed(unpack)
        if not (right and self.xp.array_equal(self.array, original)):
            raise SystemExit(f"{name} moves the wrong bytes for {self.layout.name}")
        return packing, unpacking

    def dense_copy(self) -> Call:
        source, target = self.packed.copy(), self.packed.copy()
        return partial(self.xp.copyto, target, source)

    def _timed(self, call: Call) -> float:
        if self.xp is not np:
            self.xp.cuda.Device().synchronize()
        start = time.perf_counter()
        call()
        return 1e6 * (time.perf_counter() - start)


def layouts(xp: Any) -> Iterator[Row]:
    mpi = MPI.get_vendor()[0]
    for layout in LAYOUTS:
        case = Case(xp, layout)
        contenders = {"ours": case.ours, xp.__name__: case.by_hand}
        once = {}
        if xp is np:
            contenders[mpi] = case.mpi
        elif is_cuda_aware() and _has_few_segments(case):
            once[mpi] = case.check(mpi, *case.mpi)
        for name, calls in contenders.items():
            case.check(name, *calls)

        for i, operation in enumerate(["pack", "unpack"]):
            calls = {DENSE: case.dense_copy()} | {name: c[i] for name, c in contenders.items()}
            times = wall_times(calls) if xp is np else device_times(xp, calls)
            times |= {name: pair[i] for name, pair in once.items()}
            yield Row(layout.name, operation, case.region.size, times)


def _has_few_segments(case: Case) -> bool:
    segments = dt.from_mpi(case.whole).segments()
    return next(islice(segments, MOST_SEGMENTS_FOR_MPI, None), None) is None
